"""Draws the graph and the equations of a random model.

A seed must give the same model in every release. The equations are made as text, so that a config could have
listed them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from identbox.common.errors import Place
from identbox.common.factors import Factor
from identbox.scm.evaluator import Rows, Scope, evaluate
from identbox.scm.expression import PREVIOUS
from identbox.scm.mechanisms import Graph
from identbox.scm.noise import uniforms
from identbox.scm.operations import Column
from identbox.scm.parser import ParseContext, Translator

MECHANISMS = ("linear", "polynomial", "mlp", "location_scale")
_HIDDEN_UNITS = 8
# Squares are capped at this value. Squares of squares would overflow within ten generations.
_MAX_SQUARE = 16
# The cap on the sum of a variable's absolute weights on the previous step. It makes a step a contraction.
_MAX_GAIN = 0.9
# The width that is assumed for a factor with only one bound.
_OPEN_WIDTH = 10
_ATTEMPTS_FOR_NEW_TARGETS = 32
_TERMS_IN_BRACKETS = 50
_PILOT_ROWS, _PILOT_VALUES, _PILOT_STEPS = 50_000, 16_000_000, 30


FAMILIES = ("erdos_renyi", "scale_free", "chain", "complete", "empty")


def model_noise(seed: int, purpose: str, name: str, count: int) -> Column:
    """Return `count` uniform numbers for one purpose and one variable of a random model."""
    return uniforms((seed, "random model", purpose, name), 0, count)


def expected_edges(family: str, count: int, degree: float) -> float:
    """Return the expected number of edges in a random graph of `count` variables."""
    fixed = {"chain": count - 1, "complete": count * (count - 1) / 2, "empty": 0}
    return fixed.get(family, count * min(degree, count - 1) / 2)


def random_graph(seed: int, family: str, names: Sequence[str], degree: float) -> Graph:
    """Return each variable's parents in a random acyclic graph.

    The keys are in causal order, which is itself random.
    """
    order = sorted(names, key=lambda name: model_noise(seed, "order", name, 1)[0])
    count, graph = len(order), {}
    edges = expected_edges(family, count, degree)
    # The first variables of a scale-free graph have too few before them, so the others take more.
    quota = np.interp(edges, np.cumsum([0, *range(count - 1, 0, -1)]), range(count))
    neighbours = np.zeros(count)
    for position, name in enumerate(order):
        noise = model_noise(seed, "edges", name, position + 1)
        if family == "scale_free":
            # A sample without replacement, in proportion to each variable's neighbours plus 1.
            ranked = np.argsort(-np.log(noise[1:]) / (neighbours[:position] + 1), kind="stable")
            parents = ranked[: int(quota + noise[0])]
        elif family == "chain":
            parents = np.arange(position)[-1:]
        else:
            parents = np.flatnonzero(noise[1:] * count * (count - 1) / 2 < edges)
        neighbours[parents] += 1
        neighbours[position] = len(parents)
        graph[name] = [order[parent] for parent in sorted(parents)]
    return graph


def random_targets(
    seed: int, variables: Sequence[str], count: int, fewest: int, most: int
) -> list[list[str]]:
    """Return `count` sets of `fewest` to `most` variables, each in the order of `variables`.

    The variables take turns, in a random order, at being in a set. So with a set for each variable, every
    variable is a target. A set is drawn again if it repeats an earlier one, up to a limit.
    """
    size = len(variables)
    turns = np.argsort(uniforms((seed, "target order"), 0, size))
    drawn: list[tuple[int, ...]] = []
    for number in range(count):
        for attempt in range(_ATTEMPTS_FOR_NEW_TARGETS):
            noise = uniforms((seed, "targets", number, attempt), 0, size + 1)
            noise[turns[number % size]] = 0
            chosen = tuple(
                sorted(np.argsort(noise[:size])[: fewest + int(noise[size] * (most - fewest + 1))])
            )
            if chosen not in drawn:
                break
        drawn.append(chosen)
    return [[variables[index] for index in targets] for targets in drawn]


def lagged_graph(seed: int, family: str, names: Sequence[str], degree: float) -> Graph:
    """Return each variable's parents at the previous step.

    Each variable is its own parent. Erdos-Renyi edges may point either way, so there can be feedback.
    """
    graph = {name: [name] for name in names}
    for child, parents in random_graph(seed, family, names, degree).items():
        for parent, u in zip(parents, model_noise(seed, "direction", child, len(parents)), strict=True):
            effect, cause = (parent, child) if family == "erdos_renyi" and u < 0.5 else (child, parent)
            graph[effect].append(cause)
    return graph


def finite_bounds(factor: Factor) -> tuple[float, float] | None:
    """Return the finite range into which a factor is squashed, or None if it is unbounded."""
    if math.isinf(factor.low) and math.isinf(factor.high):
        return None
    low = factor.high - _OPEN_WIDTH if math.isinf(factor.low) else factor.low
    return float(low), float(low + _OPEN_WIDTH if math.isinf(factor.high) else factor.high)


@dataclass
class RandomEquations:
    """The equations of a random model as text, given its weights and its noise."""

    seed: int
    mechanism: str
    factors: Mapping[str, Factor]
    # Child -> parent -> weight, with the children in causal order.
    weights: dict[str, dict[str, float]]
    noise: Mapping[str, str]
    lagged: bool
    # The number that each variable is divided by. `standardise` sets these.
    scales: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for child, weights in self.weights.items() if self.lagged and self.mechanism != "mlp" else ():
            if (gain := math.fsum(map(abs, weights.values()))) > _MAX_GAIN:
                self.weights[child] = {name: w * _MAX_GAIN / gain for name, w in weights.items()}

    def equation(self, name: str) -> str:
        """Return a variable's equation or, in a lagged model, its transition."""
        return self.squash(name, self._unbounded(name))

    def first_step(self, name: str) -> str:
        """Return a variable's equation for the first step of a lagged model, which is noise alone."""
        return self.squash(name, self._scaled(name, self.noise[name]))

    def squash(self, name: str, text: str, function: str = "squash") -> str:
        """Wrap `text` in a call of `function` with the factor's range, unless the factor is unbounded."""
        bounds = finite_bounds(self.factors[name])
        limits = "" if bounds in (None, (-1, 1)) else ", {!r}, {!r}".format(*bounds or ())
        return f"{function}({text}{limits})" if bounds else text

    def linear_weights(self, child: str) -> dict[str, float]:
        """Return the weights of a variable's parents as they stand in its equation, after scaling."""
        scale = self.scales.get(child, 1)
        return {name: weight * self._gain(name) / scale for name, weight in self.weights[child].items()}

    def without_noise(self, name: str) -> str:
        """Return the part of a variable's equation that depends on its parents."""
        weights = self.weights[name]
        if self.mechanism == "mlp" and weights:
            return self._network(name)
        terms = [
            (weight, self._normalised_parent(parent)) for parent, weight in self.linear_weights(name).items()
        ]
        if self.mechanism == "polynomial":
            sizes = self._signed_weights(name, "squares", len(weights)) / 3 / self.scales.get(name, 1)
            terms += [
                (_round(weight * size), f"min({self._input(parent)} ** 2, {_MAX_SQUARE})")
                for (parent, weight), size in zip(weights.items(), sizes, strict=True)
            ]
        return _sum_text(terms)

    def _unbounded(self, name: str) -> str:
        noise, parents = self._scaled(name, self.noise[name]), self.weights[name]
        if self.mechanism == "location_scale" and parents:
            slopes = map(_round, self._signed_weights(name, "slopes", len(parents)))
            noise = (
                f"exp(tanh({_sum_text(list(zip(slopes, map(self._input, parents), strict=True)))})) * {noise}"
            )
        return f"{self.without_noise(name)} + {noise}" if parents else noise

    def _network(self, name: str) -> str:
        parents = self.weights[name]
        inner = self._signed_weights(name, "inner", _HIDDEN_UNITS * len(parents)).reshape(
            _HIDDEN_UNITS, -1
        ) * list(parents.values())
        biases = scipy.special.ndtri(model_noise(self.seed, "biases", name, _HIDDEN_UNITS))
        outer = self._signed_weights(name, "outer", _HIDDEN_UNITS) / 2 / self.scales.get(name, 1)
        inputs = [*map(self._input, parents), ""]
        units = [
            f"tanh({_sum_text(list(zip(map(_round, [*row, bias]), inputs, strict=True)))})"
            for row, bias in zip(inner, biases, strict=True)
        ]
        return _sum_text(list(zip(map(_round, outer), units, strict=True)))

    def _signed_weights(self, name: str, purpose: str, count: int) -> Column:
        """Return random weights of size 0.5 to 1.5 and either sign, so that no edge is too weak to find."""
        centred = 2 * model_noise(self.seed, purpose, name, count) - 1
        return centred + np.copysign(0.5, centred)

    def _scaled(self, name: str, text: str) -> str:
        return f"{text} / {self.scales[name]!r}" if name in self.scales else text

    def _gain(self, parent: str) -> float:
        """Return the multiplier by which a child undoes its parent's scale in a lagged model.

        Scaling then changes only the units, so the dynamics stay stable.
        """
        return self.scales.get(parent, 1) if self.lagged else 1

    def _normalised_parent(self, parent: str) -> str:
        """Return the text that reads a parent, mapped onto [-1, 1] if it is bounded."""
        name, bounds = (PREVIOUS + parent if self.lagged else parent), finite_bounds(self.factors[parent])
        if bounds is None or bounds == (-1, 1) or bounds[0] == bounds[1]:
            return name
        return f"(({name} - {sum(bounds) / 2!r}) / {(bounds[1] - bounds[0]) / 2!r})"

    def _input(self, parent: str) -> str:
        return (
            self._normalised_parent(parent)
            if self._gain(parent) == 1
            else f"({self._gain(parent)!r} * {self._normalised_parent(parent)})"
        )

    def standardise(self, context: ParseContext, place: Place) -> None:
        """Set `scales` from a pilot sample, so that each variable has variance 1.

        The pilot rows belong to no split.
        """
        count = min(_PILOT_ROWS, _PILOT_VALUES // len(self.weights)) // (4 if self.lagged else 1)
        rows = Rows.create(self.seed, "", np.arange(count))
        values: dict[str, Column] = {}

        def run(text: str, name: str) -> Column:
            [expression] = Translator(text, place, context).entries()
            return evaluate(expression, values, rows, Scope("pilot"), name)

        def set_scale(name: str, column: Column) -> None:
            with np.errstate(all="ignore"):
                if 0 < (spread := float(column.std())) < math.inf:  # if not, sampling will say why
                    self.scales[name] = _round(spread)

        if not self.lagged:
            for name in self.weights:
                set_scale(name, run(self._unbounded(name), name))
                values[name] = run(self.equation(name), name)
            return
        steps = {name: Translator(self.equation(name), place, context).entries()[0] for name in self.weights}
        values = {PREVIOUS + name: run(self.first_step(name), name) for name in steps}
        for step in range(1, _PILOT_STEPS):
            rows, scope = replace(rows, step=step), Scope("pilot")
            values = {PREVIOUS + name: evaluate(steps[name], values, rows, scope, name) for name in steps}
        for name in steps:
            if not finite_bounds(self.factors[name]):
                set_scale(name, values[PREVIOUS + name])


def _round(number: float) -> float:
    """Round to four significant digits.

    This keeps an equation readable, and the same on a CPU whose last bits differ.
    """
    return float(f"{number:.4g}")


def _sum_text(terms: Sequence[tuple[float, str]]) -> str:
    """Return the text of a weighted sum. An empty term stands for the constant 1."""
    if len(terms) > _TERMS_IN_BRACKETS:  # a sum nests as deep as it is long
        starts = range(0, len(terms), _TERMS_IN_BRACKETS)
        return " + ".join(f"({_sum_text(terms[start : start + _TERMS_IN_BRACKETS])})" for start in starts)
    text = " + ".join(f"{weight!r} * {term}" if term else repr(weight) for weight, term in terms)
    return text.replace("+ -", "- ") or "0"
