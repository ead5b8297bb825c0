"""The causal graphs of a model, and the checks that need no sampling: cycles and likely mistakes."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError

import numpy as np

from identbox.common.errors import Place, Problem
from identbox.scm.environments import Group, group_environments
from identbox.scm.evaluator import Rows, Scope, evaluate
from identbox.scm.expression import PREVIOUS, STEP, Conditional, noise_owner
from identbox.scm.mechanisms import (
    KEPT,
    Graph,
    Layer,
    Mechanisms,
    base_mechanisms,
    causal_order,
    parent_graph,
    step_mechanisms,
    view_mechanisms,
)
from identbox.scm.model import Environment, Equations, Model

_IN_A_STEP = " in a time step"


def causal_graph(model: Model, environment: Environment | None = None) -> Graph:
    """Return each variable's parents before any view changes them, or at step 0 of a sequence."""
    if not model.knows_graph:
        return {}
    index = model.environments.index(environment) if environment else None
    return _parents(_mechanisms_at(model, index, 0), index, 0)


def transition_graph(model: Model) -> Graph | None:
    """Return each variable's parents at the later steps of a sequence, or None if there is no sequence."""
    if not model.timeline:
        return None
    return _parents(_mechanisms_at(model, None, 1), None, 1) if model.knows_graph else {}


def possible_edges(model: Model) -> Graph | None:
    """Return the parents that a dynamics declares, or None without one.

    They may act in some rows and steps and not in others, or never, so they are not known edges.
    """
    return {name: sorted(parents) for name, parents in model.engine.parents.items()} if model.engine else None


def separate_possible_edges(
    graph: Graph, possible: Graph | None
) -> tuple[Graph, dict[tuple[str, ...], list[str]]]:
    """Return a graph's known edges, and for each set of possible parents the variables that have it."""
    known: Graph = {}
    children: dict[tuple[str, ...], list[str]] = {}
    for name, parents in graph.items():
        declared = set((possible or {}).get(name, ()))
        known[name] = [parent for parent in parents if parent not in declared]
        if uncertain := tuple(parent for parent in parents if parent in declared):
            children.setdefault(uncertain, []).append(name)
    return known, children


def environment_graphs(model: Model, step: int = 0) -> dict[str, Graph]:
    """Return each environment's graph at step 0 or 1.

    For speed, only the variables that an environment can change are examined again.
    """
    if not model.knows_graph:
        return {}
    plain = _mechanisms_at(model, None, step)
    usual, graphs = _parents(plain, None, step), {}
    switched = [
        name
        for name, layers in plain.items()
        if any(layer.expression.variables and layer.expression.contents.reads_environment for layer in layers)
    ]
    for index, environment in enumerate(model.environments):
        if any(expression.joint for do in (model.do, environment.do) for expression in do.values()):
            graphs[environment.name] = _parents(_mechanisms_at(model, index, step), index, step)
            continue
        do = {name: expression for name, expression in environment.do.items() if name in plain}
        own = {name: plain[name] for name in (*switched, *do)}
        for name, expression in do.items():
            below = len(own[name]) - (name in model.do)  # the top-level `do` stays on top
            layer = Layer(expression, Scope("environment"), is_intervention=True)
            own[name] = (*own[name][:below], layer, *own[name][below:])
        graphs[environment.name] = usual | _parents(own, index, step, plain)
    return graphs


def _mechanisms_at(model: Model, environment: int | None, step: int) -> Mechanisms:
    group = group_environments(model, [] if environment is None else [environment])
    if step and model.timeline:
        return step_mechanisms(model, model.timeline, group)
    return base_mechanisms(model, group)


def _parents(
    mechanisms: Mechanisms, environment: int | None, step: int, nodes: Collection[str] = ()
) -> Graph:
    """Return the graph of some mechanisms. At step 0, it has only `nodes`, which default to theirs."""
    nodes = nodes or mechanisms
    graph = parent_graph(mechanisms, lambda expression: expression.causes(environment))
    return {
        name: sorted({p.replace(KEPT, PREVIOUS) for p in parents if step or p in nodes})
        for name, parents in graph.items()
    }


def shared_noise_groups(equations: Equations) -> list[list[str]]:
    """Return the groups of variables that share noise through one joint draw, or through a chain of them."""
    groups: list[tuple[set[tuple[str, int]], list[str]]] = []
    for name, expression in equations.items():
        draws = {(noise_owner(address, name), ordinal) for address, ordinal in expression.contents.draws}
        tied = [group for group in groups if not draws.isdisjoint(group[0])]
        groups = [group for group in groups if draws.isdisjoint(group[0])]
        groups.append((draws.union(*(d for d, _ in tied)), [*(n for _, names in tied for n in names), name]))
    return [[name for name in equations if name in names] for _, names in groups if len(names) > 1]


def sampling_groups(model: Model, environments: tuple[int, ...]) -> list[Group]:
    """Divide environments into a few groups, each with a causal order that suits all of its members."""
    if environments not in model.groups:
        model.groups[environments] = list(_acyclic_groups(model, environments))
    return model.groups[environments]


def _acyclic_groups(model: Model, indices: Sequence[int]) -> Iterator[Group]:
    group = group_environments(model, indices)
    try:
        for _, mechanisms in _all_mechanisms(model, group) if len(indices) > 1 else ():
            causal_order(parent_graph(mechanisms))
    except CycleError:
        yield from _acyclic_groups(model, indices[: len(indices) // 2])
        yield from _acyclic_groups(model, indices[len(indices) // 2 :])
    else:
        yield group


def find_cycles(model: Model) -> list[Problem]:
    """Return a problem for each cycle in any environment, view or step."""
    found: dict[frozenset[str], Problem] = {}
    alone = [g for g in sampling_groups(model, tuple(range(len(model.environments)))) if len(g.indices) == 1]
    for context, mechanisms in (
        pair for group in (Group(), *alone) for pair in _all_mechanisms(model, group)
    ):
        graph = parent_graph(mechanisms)
        while True:
            try:
                causal_order(graph)
                break
            except CycleError as error:
                cycle = error.args[1]
            place = max(mechanisms[name][-1].expression.place for name in cycle)
            fix = (
                "A variable cannot cause itself. Remove an arrow, or give them a common cause under 'hidden'."
            )
            if context is _IN_A_STEP:
                fix = "Read the step before with prev.x."
            cause = f"the variables form a cycle{context}: {' -> '.join(cycle)}."
            found.setdefault(frozenset(cycle), Problem(place, cause, fix))
            graph |= {name: [] for name in cycle}
    return list(found.values())


def _all_mechanisms(model: Model, group: Group) -> Iterator[tuple[str, Mechanisms]]:
    """Yield each set of mechanisms that a group uses, after the words that locate it in a message."""
    base = base_mechanisms(model, group)
    yield f" in environment '{model.environments[group.indices[0]].name}'" if group.indices else "", base
    if model.timeline:
        yield _IN_A_STEP, step_mechanisms(model, model.timeline, group)
    for view in model.views:
        if view.do or view.intervene:
            yield f" in view '{view.name}'", view_mechanisms(base, view)


def _do_after_selection(model: Model) -> Iterator[Problem]:
    """Yield a warning if the top-level `do` can change what a split's condition reads."""
    conditions = {name: split.where for name, split in model.splits.items() if split.where}
    if not (conditions and model.do):
        return
    graphs = [
        parent_graph(mechanisms)
        for group in sampling_groups(model, tuple(range(len(model.environments))))
        for _, mechanisms in _all_mechanisms(model, group)
    ]
    reads = [(child, parents) for graph in graphs for child, parents in graph.items()]
    reads += [(child, list(value.variables)) for view in model.views for child, value in view.set.items()]
    changed, count = set(model.do), 0
    while len(changed) > count:
        count = len(changed)
        changed.update(
            child for child, parents in reads if any(p.removeprefix(PREVIOUS) in changed for p in parents)
        )
    for name, condition in conditions.items():
        if not changed.isdisjoint(condition.variables):
            yield Problem(
                condition.place,
                f"split '{name}' selects its rows before 'do' acts, so they may no longer meet 'where'.",
                "Each row stays the counterfactual of the row without 'do'. To select after the "
                "intervention, put it in an environment.",
            )
            return


def _steps_never_reached(model: Model) -> Iterator[Problem]:
    """Yield a warning for each `when` that reads only `step`, and holds at none of the steps."""
    if not (timeline := model.timeline):
        return
    for do in (model.do, *(environment.do for environment in model.environments)):
        for name, expression in do.items():
            if not isinstance(expression.root, Conditional):
                continue
            when = replace(expression, root=expression.root.when)
            if when.variables != {STEP} or when.is_random:
                continue
            steps = np.arange(-timeline.burn_in, timeline.steps, dtype=float)
            rows = Rows.create(model.seed, "", np.arange(len(steps)))
            if not evaluate(when, {STEP: steps}, rows, Scope("when"), name).any():
                cause = f"the intervention on {name} never acts, because its 'when' holds at no step."
                yield Problem(expression.place, cause, f"The steps are 0 to {timeline.steps - 1}.")


def model_warnings(model: Model) -> Iterator[Problem]:
    """Yield warnings about things that a config may do, but rarely means to."""
    used = {index for split in model.splits.values() for index in split.environments}
    environments = {f"environment '{model.environments[i].name}'": model.environments[i].do for i in used}
    for view in model.views:
        own = [*view.do, *(view.intervene.targets if view.intervene else ())]
        # A `set` that reads its own variable, as a noisy copy does, passes on an environment's new mechanism.
        copied = {name for name, expression in view.set.items() if name in expression.causes()}
        lost = {
            label: [name for name, value in do.items() if name not in copied or value.constant is not None]
            for label, do in environments.items()
        }
        for intervener, targets in {"--do": list(model.do), **lost, "the same view": own}.items():
            for name in view.set:
                if name in targets:
                    yield Problem(
                        view.set[name].place,
                        f"view '{view.name}' sets {name}, which overwrites the intervention of {intervener}.",
                        "It stays marked as a target. To keep the intervened value, take it out of 'set'.",
                    )
    yield from _do_after_selection(model)
    yield from _steps_never_reached(model)
    if any(split.table for split in model.splits.values()):
        return  # its rows may be in any environment
    unused: dict[Place, list[str]] = {}  # one line may make many environments
    for index, environment in enumerate(model.environments):
        if index not in used and environment.do:
            unused.setdefault(next(iter(environment.do.values())).place, []).append(environment.name)
    for place, (name, *others) in unused.items():
        more = f" The same goes for {len(others)} more." if others else ""
        yield Problem(
            place,
            f"no split uses environment '{name}', so no row has it.{more}",
            f"Name it in a split: 'test: {{size: 100, environments: [{name}]}}', or 'all'.",
        )
