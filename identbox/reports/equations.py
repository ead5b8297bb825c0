"""The equations that decide each variable, and where each applies, for the explorer and the report."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from identbox.common.errors import Place
from identbox.config.nodes import Node, expand_ranges
from identbox.config.serialization import split_entry
from identbox.config.yaml_files import parse_yaml
from identbox.dataset.metadata import Metadata
from identbox.scm.expression import PREVIOUS, expand_range

_NAME_OR_RANGE = re.compile(r"(prev\.)?([^\W\d]\w*(?: ?\.\. ?\w+)?)")
_FRESH_DRAW, _KEPT = "a fresh draw from its own equation", "the value that it had"
_JOINT_STEP = "the joint step of "

Kind = Literal["model", "transition", "policy", "environment", "do", "intervene", "set", "offset"]


@dataclass(frozen=True)
class Rule:
    """One equation for a variable. An `intervene` rule applies only to rows that pick the variable."""

    variable: str
    kind: Kind
    # Where it applies, in words. Empty for the model's own equation.
    label: str
    expression: str
    # The range of variables, such as z0..z2, if the expression is a vector.
    span: str
    # The variables that the expression uses.
    reads: tuple[str, ...]
    # Whether this rule overrides the variable's earlier rules.
    replaces: bool
    # If set, these limit the rule to one environment, some views, some time steps, or rows with one offset.
    environment: str | None = None
    views: tuple[str, ...] | None = None
    steps: Literal["first", "later"] | None = None
    offset: int | None = None


def list_rules(metadata: Metadata) -> list[Rule]:
    """Return the rules of all variables, in the order in which sampling applies them."""
    tree = Node({}, Place(""))
    if metadata.config:
        tree = expand_ranges(parse_yaml(metadata.config, "the stored config", []), [])
    known = {*metadata.factor_names, *metadata.hidden_names, *(metadata.action_names or ())}

    def rules(kind: Kind, label: str, equations: Mapping[str, str], **scope: Any) -> Iterator[Rule]:
        for name, text in equations.items():
            span, expression = split_entry(text)
            is_prose = text in (_FRESH_DRAW, _KEPT) or text.startswith(_JOINT_STEP)
            reads = () if is_prose else _variables_in(expression, known)
            builds_on_earlier = name in reads or text == _FRESH_DRAW or kind == "offset"
            yield Rule(name, kind, label, expression, span, reads, not builds_on_earlier, **scope)

    # Files from the first release have their equations only in the stored config.
    model = metadata.equations or _equations(tree, "model") | _equations(tree, "hidden")
    transition = metadata.transition_equations or _equations(tree, "sequence", "transition")
    environments = metadata.environment_equations or {
        name: _equations(tree, "environments", name, "do") for name in metadata.environment_names
    }
    intervened = _intervention_values(_descend(tree, "sequence", "intervene"))
    transition = transition | dict.fromkeys(
        metadata.possible_edges or (), f"{_JOINT_STEP}{metadata.dynamics}"
    )
    policies = {name: action["policy"] for name, action in (metadata.actions or {}).items()}
    transition = transition | {name: _KEPT for name in intervened if name not in transition | policies}
    found = [
        *rules("model", "", {n: text for n, text in model.items() if n not in transition}),
        *rules(
            "model", "first step", {n: text for n, text in model.items() if n in transition}, steps="first"
        ),
        *rules("transition", "later steps", transition, steps="later"),
        *rules("policy", "policy", policies, steps="later"),
        *rules("intervene", "if picked", intervened, steps="later"),
    ]
    for name, do in environments.items():
        found += rules("environment", f"in {name}", do, environment=name)
    found += rules("do", "do", _equations(tree, "do"))
    declared_views = _children(tree, "views")
    for name, view in declared_views.items():
        views: tuple[str, ...] = (name,)
        if _descend(view, "perturb", "apply").value == "all":
            numbered = re.compile(rf"{re.escape(name)}_\d+")
            views = tuple(v for v in metadata.view_names if numbered.fullmatch(v) and v not in declared_views)
        found += rules("do", f"{name} does", _equations(view, "do"), views=views)
        found += rules(
            "intervene", f"{name}, if picked", _intervention_values(_descend(view, "intervene")), views=views
        )
        found += rules("set", f"{name} sets", _equations(view, "set"), views=views)
    for index, amounts in enumerate(metadata.offset_expressions or ()):
        found += rules("offset", f"offset {index}", amounts, offset=index)
    return found


def _descend(node: Node, *path: str) -> Node:
    """Return the node at a path of keys, or an empty node if there is none."""
    for key in path:
        node = node.child(key) or Node(None, node.place)
    return node


def _children(node: Node, *path: str) -> dict[str, Node]:
    value = _descend(node, *path).value
    return value if isinstance(value, dict) else {}


def _equations(node: Node, *path: str) -> dict[str, str]:
    equations = {}
    for name, child in _children(node, *path).items():
        text = str(child.value)
        if isinstance(child.value, dict):  # an intervention with a condition
            text = f"({child.at('value').value}) if ({child.at('when').value}) else {child.span or name}"
        equations[name] = f"{child.span} = {text}" if child.span else text
    return equations


def _intervention_values(intervene: Node) -> dict[str, str]:
    """Return the value that each target of an `intervene` section gets."""

    def names(entry: Any) -> list[str]:
        if isinstance(entry, str):
            return expand_range(entry, intervene.place)
        return [name for item in entry or () for name in names(item)]

    shared, per_target = _descend(intervene, "value").value, _equations(intervene, "value")
    default = shared if isinstance(shared, str) else _FRESH_DRAW
    return {name: per_target.get(name, default) for name in names(_descend(intervene, "targets").plain())}


def _variables_in(expression: str, known: set[str]) -> tuple[str, ...]:
    reads = (
        PREVIOUS + name if previous else name
        for previous, word in _NAME_OR_RANGE.findall(expression)
        for name in expand_range(word, Place(""))
        if name in known
    )
    return tuple(dict.fromkeys(reads))
