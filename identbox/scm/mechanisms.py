"""A variable's mechanism as a stack of layers: its equation at the bottom, and each intervention on top."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np

from identbox.scm.environments import Group
from identbox.scm.evaluator import OWN_ENVIRONMENT, Rows, SamplingFailures, Scope, Values, evaluate
from identbox.scm.expression import MOVED, Conditional, Expression, Moved, Variable
from identbox.scm.model import Equations, Intervene, Model, Timeline, View
from identbox.scm.operations import Column, Mask


@dataclass(frozen=True)
class Layer:
    """An equation or an intervention in the mechanism of one variable."""

    expression: Expression
    scope: Scope
    # If true, the layer acts only on the rows where `intervene` picked the variable.
    on_picked: bool = False
    # An intervention may read its own variable, and gets the result of the layers below. An equation may not.
    is_intervention: bool = False
    # A mask of the environments in which the layer acts, or None for all.
    members: Mask | None = None
    # For an intervention on a whole vector: the mechanisms that give the vector's old values.
    before: "Mechanisms | None" = None
    # For a `do` in a sequence: whether it sets the start, from which the variable keeps its value.
    is_initial: bool = False

    def reads_below(self, name: str) -> bool:
        """Return whether this layer of the variable `name` needs the result of the layers below it."""
        return self.before is None and name in self.expression.variables

    @property
    def is_do(self) -> bool:
        """Whether the layer comes from `do`, rather than from an equation or from `intervene`."""
        return self.is_intervention and not self.on_picked

    @property
    def is_repeated(self) -> bool:
        """Whether the layer is a `do` that acts afresh at each step, so that its result is not kept."""
        return self.is_do and not self.is_initial

    @property
    def is_conditional(self) -> bool:
        """Whether the layer is a `do` with `when`."""
        return isinstance(self.expression.root, Conditional)

    @cached_property
    def condition(self) -> Expression:
        """The `when` of a conditional layer."""
        assert isinstance(self.expression.root, Conditional)
        return replace(self.expression, root=self.expression.root.when)


Mechanisms = dict[str, tuple[Layer, ...]]
Graph = dict[str, list[str]]


def base_mechanisms(model: Model, group: Group) -> Mechanisms:
    """Return the mechanisms that every view, and the first step of a sequence, starts from."""
    plain: Mechanisms = {
        name: (Layer(equation, Scope("model")),) for name, equation in model.equations.items()
    }
    return with_row_interventions(plain, model, group)


def with_row_interventions(
    mechanisms: Mechanisms, model: Model, group: Group, later: bool = False
) -> Mechanisms:
    """Add the interventions that hold for a whole row: those of its environment, then the top-level `do`.

    Those on actions are left out where `mechanisms` has none, as at the first step. `later` is true for the
    other steps.
    """
    changed, before = dict(mechanisms), _vector_lookup(mechanisms)
    for name, expression, owner, members in group.changes:
        if name not in mechanisms:
            continue
        scope = _do_scope(Scope("environment", owner or OWN_ENVIRONMENT), model.timeline, name, expression)
        layer = Layer(
            expression, scope, is_intervention=True, members=members, before=before(expression.joint)
        )
        if _sets_only_the_start(model, name, expression):
            # At later steps, it passes the kept value on, and still marks the target.
            kept = replace(expression, root=Variable(name)) if later else expression
            layer = replace(layer, expression=kept, is_initial=True)
        changed[name] += (layer,)
    return _with_do(changed, model.do, Scope("do"), model.timeline)


def _sets_only_the_start(model: Model, name: str, value: Expression) -> bool:
    """Return whether an environment's `do` must give way to a top-level `do` with `when`.

    One that gives the same value at every step would undo that intervention as soon as its condition ends.
    """
    timeline = model.timeline
    if not (timeline and name in model.do and isinstance(model.do[name].root, Conditional)):
        return False
    kept = (
        model.equations.keys()
        - timeline.moving
        - set(timeline.intervene.targets if timeline.intervene else ())
    )
    dos = [model.do, *(environment.do for environment in model.environments)]

    def is_fixed(each: Expression) -> bool:
        redraws = each.contents.draws and not timeline.draws_once
        return not (redraws or each.joint or isinstance(each.root, Conditional))

    def is_steady(parent: str) -> bool:
        changes = (do[parent] for do in dos if parent in do)
        return parent in kept and all(is_fixed(each) and each.variables <= {parent} for each in changes)

    return name in kept and is_fixed(value) and all(map(is_steady, value.variables - {name}))


def _do_scope(scope: Scope, timeline: Timeline | None, name: str, value: Expression) -> Scope:
    """Return the scope of a `do`. On a variable without a transition, it may draw only once."""
    if not timeline or name in timeline.moving or name in timeline.actions:
        return scope
    if isinstance(value.root, Conditional):
        return scope._replace(lasts=True, conditional_target=name)
    return scope._replace(lasts=timeline.draws_once)


def _vector_lookup(mechanisms: Mechanisms) -> Callable[[frozenset[str]], Mechanisms | None]:
    """Return a function that gives the mechanisms of a vector's variables.

    It is cached, so that all entries of a vector share one object.
    """
    return cache(lambda names: {name: mechanisms[name] for name in sorted(names & mechanisms.keys())} or None)


def view_mechanisms(base: Mechanisms, view: View) -> Mechanisms:
    """Add a view's `do` and `intervene` to the base mechanisms."""
    mechanisms = _with_do(base, view.do, Scope("do", view.name))
    return with_intervene(mechanisms, view.intervene, Scope("intervene", view.name), mechanisms)


def with_intervene(
    mechanisms: Mechanisms, intervene: Intervene | None, scope: Scope, redraw_from: Mechanisms
) -> Mechanisms:
    """Add the layers of `intervene`.

    A target without a value is drawn again from its mechanism in `redraw_from`, with fresh noise.
    """
    changed, before = dict(mechanisms), _vector_lookup(mechanisms)
    for name in intervene.targets if intervene else ():
        if intervene and name in intervene.values:
            value = intervene.values[name]
            layer = Layer(value, scope, on_picked=True, is_intervention=True, before=before(value.joint))
            changed[name] += (layer,)
        else:
            changed[name] += tuple(
                replace(_with_fresh_noise(layer, scope), on_picked=True)
                for layer in live_layers(name, redraw_from[name])
            )
    return changed


def _with_fresh_noise(layer: Layer, scope: Scope) -> Layer:
    before = layer.before and {
        name: tuple(_with_fresh_noise(each, scope) for each in layers)
        for name, layers in layer.before.items()
    }
    return replace(layer, scope=scope._replace(section=_redraw_section(layer.scope)), before=before)


def _redraw_section(original: Scope) -> str:
    return f"redraw {original.section}" + (f" {original.owner}" if original.owner else "")


def _with_do(
    mechanisms: Mechanisms, do: Equations, scope: Scope, timeline: Timeline | None = None
) -> Mechanisms:
    changed, before = dict(mechanisms), _vector_lookup(mechanisms)
    for name, value in do.items():
        if name in mechanisms:
            own = _do_scope(scope, timeline, name, value)
            changed[name] += (Layer(value, own, is_intervention=True, before=before(value.joint)),)
    return changed


def live_layers(name: str, layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
    """Return the layers that no hard intervention above them has replaced."""
    cuts = [
        n
        for n, layer in enumerate(layers)
        if not layer.on_picked and layer.members is None and not layer.reads_below(name)
    ]
    return layers[cuts[-1] if cuts else 0 :]


def _all_variables(expression: Expression) -> frozenset[str]:
    return expression.variables


def parent_graph(
    mechanisms: Mechanisms, reads: Callable[[Expression], frozenset[str]] = _all_variables
) -> Graph:
    """Return the parents of each variable. `reads` gives the variables that one expression reads."""
    graph = {}
    outside: dict[int, dict[str, set[str]] | None] = {}
    for name, layers in mechanisms.items():
        parents: set[str] = set()
        for layer in live_layers(name, layers):
            read = reads(layer.expression)
            if layer.before and reads is _all_variables:  # all old values are computed together
                read = read.union(layer.before)
            if layer.before and id(layer.before) not in outside:
                outside[id(layer.before)] = _causes_from_outside(parent_graph(layer.before, reads))
            if layer.before and (causes := outside[id(layer.before)]):
                parents.update(*(causes.get(each, {each}) for each in read))
            else:
                parents |= read - ({name} if layer.is_intervention else set())
        graph[name] = sorted(parents)
    return graph


def _causes_from_outside(vector: Graph) -> dict[str, set[str]] | None:
    """Return the other variables that each entry of a vector depends on, or None if they form a cycle."""
    causes: dict[str, set[str]] = {}
    try:
        for name in causal_order(vector):
            causes[name] = set().union(*(causes.get(parent, {parent}) for parent in vector[name]))
    except CycleError:
        return None
    return causes


def causal_order(graph: Graph) -> list[str]:
    """Return the variables with parents before children. Raise `graphlib.CycleError` on a cycle."""
    return [name for name in TopologicalSorter(graph).static_order() if name in graph]


def with_descendants(graph: Graph, names: Iterable[str]) -> list[str]:
    """Return `names` and all their descendants, in causal order."""
    reached, ordered = set(names), []
    for name in causal_order(graph):
        if name in reached or not reached.isdisjoint(graph[name]):
            reached.add(name)
            ordered.append(name)
    return ordered


def run_mechanism(
    name: str,
    layers: tuple[Layer, ...],
    values: Values,
    rows: Rows,
    picked: Mapping[str, Mask],
    below_do: bool = False,
) -> Column:
    """Return the values of the variable `name` on `rows`.

    `picked` marks the rows where `intervene` picked each variable. With `below_do`, the `do` layers are
    skipped. A layer runs only on the rows that use its result, so a replaced equation cannot fail.
    """
    if len(layers) == 1 and not layers[0].is_intervention:
        return evaluate(layers[0].expression, values, rows, layers[0].scope, name)
    needed, plan = np.ones(len(rows), bool), []
    for layer in reversed(layers):
        active = needed & picked[name] if layer.on_picked else needed
        if layer.members is not None:
            active = active & layer.members[rows.environment]
        if np.count_nonzero(active) and not (below_do and layer.is_repeated and layer.before is None):
            plan.append((layer, active))
        if not layer.reads_below(name):
            needed = needed & ~active
    result = np.full(len(rows), np.nan)
    for layer, active in reversed(plan):
        old = _values_before(layer.before, values, rows, picked) if layer.before else {name: result.copy()}
        if layer.before and below_do and layer.is_do:
            below = run_mechanism(name, layer.before[name], {**values, **old}, rows, picked, below_do)
            result[active] = below[active]
            continue
        inputs = {read: old[read] if read in old else values[read] for read in layer.expression.variables}
        result[active] = evaluate(layer.expression, inputs, rows, layer.scope, name, active)
    return result


def where_intervened(
    name: str,
    layers: tuple[Layer, ...],
    values: Values,
    rows: Rows,
    picked: Mapping[str, Mask],
    among: Callable[[Layer], bool] | None = None,
) -> Mask:
    """Return the rows on which an intervention acts on the variable `name`, after its mechanism has run.

    With `among`, only the `do` layers that it accepts count.
    """
    acted = picked[name] if name in picked and not among else np.zeros(len(rows), bool)
    layers = live_layers(name, layers) if any(layer.is_do for layer in layers) else ()
    for position, layer in enumerate(layers):
        if not layer.is_do or (among and not among(layer)):
            continue
        acts = np.ones(len(rows), bool) if layer.members is None else layer.members[rows.environment]
        if layer.is_conditional and acts.any():
            quiet = replace(rows, faults=SamplingFailures())  # the mechanism has reported any fault
            when, old = layer.condition, {}
            if layer.before:
                old = dict(_values_before(layer.before, values, quiet, picked))
            elif name in when.variables:
                old = {name: run_mechanism(name, layers[:position], values, quiet, picked)}
            acts = acts & (evaluate(when, {**values, **old}, quiet, layer.scope.of_condition, name) != 0)
        acted = acted | acts
    return acted


def _values_before(vector: Mechanisms, values: Values, rows: Rows, picked: Mapping[str, Mask]) -> Values:
    """Return what a vector's old mechanisms give. It is computed once for all of its entries."""
    graph = parent_graph(vector)
    inputs = {name: values[name] for parents in graph.values() for name in parents if name not in vector}
    owner, old = rows.cache.get(id(vector), (None, {}))
    if owner is not vector or any(old[name] is not column for name, column in inputs.items()):
        old = inputs
        for name in causal_order(graph):
            old[name] = run_mechanism(name, vector[name], old, rows, picked)
        rows.cache[id(vector)] = vector, old
    return {name: old[name] for name in vector}


# A variable without a transition keeps its value under this prefix. The value is taken before any `do`, so
# that a shift does not add up over the steps.
KEPT = "kept."


def step_mechanisms(model: Model, timeline: Timeline, group: Group) -> Mechanisms:
    """Return the mechanisms of every step after the first, including those of the actions.

    `do` lies on top of `intervene`, because it holds at every step.
    """
    scope = Scope("transition")
    equations = {**model.equations, **timeline.transition}
    drawn: Mechanisms = {name: (Layer(equation, scope),) for name, equation in equations.items()}
    drawn |= {name: (Layer(action.policy, Scope("policy")),) for name, action in timeline.actions.items()}
    usual = dict(drawn)
    for name in equations.keys() - timeline.moving:
        usual[name] = (Layer(Expression(KEPT + name, Variable(KEPT + name), equations[name].place), scope),)
    if engine := timeline.engine:
        inputs = tuple(Variable(read) for name, read in engine.inputs.items() if name in drawn)
        for name, parents in engine.parents.items():
            root = Moved(Variable(MOVED + name), inputs, tuple(map(Variable, parents)))
            usual[name] = (Layer(Expression(engine.name, root, engine.place), scope),)
    intervened = with_intervene(usual, timeline.intervene, Scope("intervene"), drawn)
    return with_row_interventions(intervened, model, group, later=True)
