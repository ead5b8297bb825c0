"""The schema of a config.

The JSON Schema for editors is generated from these classes, and shows their docstrings.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    PlainValidator,
    Tag,
    model_validator,
)

from identbox.common import limits
from identbox.config.scalars import ArrayText, Boolean, ExpressionText, NameList, Real, Whole, one_of, within
from identbox.scm.random_models import FAMILIES, MECHANISMS

LANGUAGE_VERSION = 1
DEFAULT_SCENE = "teapot"

Equations = dict[str, ExpressionText]
Pattern: Any = one_of("single", "disjoint", "cyclic", "combinations")
Apply: Any = one_of("one", "all")
Family: Any = one_of(*FAMILIES)
Mechanism: Any = one_of(*MECHANISMS)
Seed = Annotated[Whole, within(0, 2**64 - 1)]
Count = Annotated[Whole, within(1, limits.VARIABLES)]
# The keys of a modality or a dynamics depend on its type, so `validate` replaces it with a function that
# validates it.
Plugin = Annotated[Any, PlainValidator(lambda read: read())]


def _shape_tag(value: object) -> str:
    return "(mapping)" if isinstance(value, dict) else "(list)" if isinstance(value, list) else "(text)"


def _check_version(version: int) -> int:
    if version != LANGUAGE_VERSION:
        raise ValueError(f"this identbox reads language version {LANGUAGE_VERSION} only. Upgrade identbox.")
    return version


def _check_range(ends: list[float]) -> list[float]:
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise ValueError("expected [low, high], with low below high.")
    return ends


def _check_storable(text: str) -> str:
    if stray := re.search("[\0\ud800-\udfff]", text):
        raise ValueError(f"{stray[0]!a} is no character that a file can store. Remove it.")
    return text


@dataclass(frozen=True)
class UnknownKey:
    """A placeholder for the value of an unknown key. It carries the valid keys to the error message."""

    known: tuple[str, ...]


# The base of every mapping in a config. It has no docstring, because the JSON Schema would show it.
class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", use_attribute_docstrings=True, defer_build=True, protected_namespaces=()
    )
    # The key whose value may stand for the whole mapping.
    shorthand: ClassVar[str | None] = None
    # The keys for which null is a value, and not the default.
    nullable: ClassVar[Collection[str]] = ()
    # For a scene's settings: the dataclass that they are built into.
    built_as: ClassVar[Any] = None

    @model_validator(mode="before")
    @classmethod
    def _normalise(cls, value: Any) -> Any:
        if isinstance(value, str) and cls.shorthand:
            return {cls.shorthand: value}
        if not isinstance(value, dict):
            return {} if value is None else value
        fields = cls.model_fields
        return {
            key: item if key in fields else UnknownKey(tuple(fields))
            for key, item in value.items()
            if item is not None or key not in fields or key in cls.nullable
        }


class ConditionalSpec(Section):
    """An intervention that acts only where a condition holds."""

    value: ExpressionText
    """The new equation."""
    when: ExpressionText
    """The condition, such as 'step == 10'."""


Interventions = dict[
    str,
    Annotated[
        Annotated[ConditionalSpec, Tag("(mapping)")] | Annotated[ExpressionText, Tag("(text)")],
        Discriminator(lambda value: "(mapping)" if isinstance(value, dict | ConditionalSpec) else "(text)"),
    ],
]


class SplitSpec(Section):
    """A named set of rows. A plain number gives its size."""

    shorthand = "size"

    size: Annotated[Whole, within(1, limits.ROWS)] = 0
    """The number of rows."""
    environments: NameList = []
    """The environments of the rows, or 'all'. Each row draws one by weight. By default there are none."""
    balanced: Boolean = False
    """Let the environments take turns, so that their row counts are exact."""
    where: ExpressionText = None
    """A condition. Each row is drawn again until it is true in all views, before the top-level `do`."""
    table: str | None = None
    """A CSV, .npy, .npz or Parquet file with your own latents, which are used instead of sampling."""
    columns: NameList = []
    """The variables in the columns of an array, or the columns to read from a table with a header."""


class EnvironmentSpec(Section):
    """A named set of interventions that applies to whole rows."""

    do: Interventions = {}
    """New equations for some variables, which apply to the rows of this environment."""
    weight: Annotated[Real, within(1e-12, 1e12)] = 1.0
    """How often rows are in this environment, relative to the others of their split."""


class InterveneSpec(Section):
    """Interventions whose targets are picked at random for each row."""

    targets: Annotated[
        Annotated[list[NameList], Field(min_length=1), Tag("(list)")] | Annotated[str, Tag("(text)")],
        Discriminator(_shape_tag),
    ]
    """The choices of target. Each is a variable, or a list of variables that may be empty."""
    probability: Annotated[Real, within(0, 1)] | None = None
    """Pick each choice independently with this probability. By default, each row picks exactly one."""
    value: Annotated[
        Annotated[Equations, Tag("(mapping)")] | Annotated[ExpressionText, Tag("(text)")],
        Discriminator(lambda value: "(mapping)" if isinstance(value, dict) else "(text)"),
    ] = None
    """The new equation, for all targets or for each. By default, a target is redrawn with fresh noise."""


class PerturbSpec(Section):
    """Offsets that are added to the latents of a view."""

    offsets: Annotated[list[Equations], Field(min_length=1)] | None = None
    """A list of offsets, each a mapping from factors to amounts. Use this or a pattern."""
    factors: NameList | None = None
    """The factors that a pattern moves. By default, all continuous factors that are not constant."""
    pattern: (
        Annotated[
            Annotated[Pattern, Tag("(text)")] | Annotated[list[NameList], Field(min_length=1), Tag("(list)")],
            Discriminator(_shape_tag),
        ]
        | None
    ) = None
    """How factors form the blocks that move together, or a list of blocks. The default is 'single'."""
    block_size: Annotated[Whole, within(1, limits.VARIABLES)] | None = None
    """The number of factors in a block. The default is 2, except with the pattern 'single'."""
    step: ExpressionText = None
    """The size of a pattern's offsets."""
    noise: ExpressionText = None
    """An expression that is added to each moved factor, drawn separately for each."""
    apply: Apply = "one"
    """With 'one', each row gets one random offset. With 'all', each offset makes a view of its own."""
    propagate: Boolean = False
    """Recompute the descendants of the moved factors."""


class ViewSpec(Section):
    """One view of each row. The scene may add options of its own to these keys."""

    do: Interventions = {}
    """New equations for some variables. Their descendants are recomputed with the same noise."""
    intervene: InterveneSpec | None = None
    """Interventions on targets that are picked at random for each row."""
    set: Equations = {}
    """New values for some variables. Their descendants do not change."""
    perturb: PerturbSpec | None = None
    """Offsets to add to the latents."""


class ActionSpec(Section):
    """Something that an agent chooses at each step. Give `range` or `choices`."""

    range: Annotated[list[Real], AfterValidator(_check_range)] | None = None
    """The lowest and the highest value, as [low, high]."""
    choices: Annotated[Whole, within(1, limits.CHOICES)] | None = None
    """The number of choices, which are counted from 0."""
    policy: ExpressionText = None
    """The equation that chooses the action in a dataset. It may read prev.x. The default is uniform."""


class SequenceSpec(Section):
    """A sequence of time steps for each row."""

    steps: Annotated[Whole, within(1, limits.VIEWS)]
    """The number of steps that are stored."""
    transition: Equations = {}
    """Equations for the steps after the first, which may read prev.x. Other variables keep their values."""
    intervene: InterveneSpec | None = None
    """Interventions on targets that are picked at random at each step after the first."""
    burn_in: Annotated[Whole, within(0, limits.BURN_IN)] = 0
    """The number of steps to run before the first stored one."""
    actions: Annotated[dict[str, ActionSpec], Field(max_length=limits.VARIABLES)] = {}
    """What an agent chooses on the way to each step, by name. `transition` reads an action by its name."""
    reward: ExpressionText = None
    """The reward for reaching a step."""
    terminated: ExpressionText = None
    """The condition that ends a sequence. It then holds its last state, with no reward."""
    dynamics: Plugin = None
    """A simulator that advances several variables at once: a name, or a mapping with `type` and settings."""


class RandomModelSpec(Section):
    """A causal model whose graph and equations are drawn at random."""

    variables: NameList | None = None
    """The factors of the model. By default, the scene's continuous factors that are not under `model`."""
    graph: Family = "erdos_renyi"
    """The family that the graph is drawn from."""
    degree: Annotated[Real, within(0, limits.VARIABLES)] | None = None
    """The expected number of neighbours in an erdos_renyi or scale_free graph. The default is 2."""
    mechanism: Mechanism = "linear"
    """The form of each variable's equation."""
    weight: ExpressionText = "choice([-1, 1]) * uniform(0.5, 1)"
    """The expression for an edge's weight, drawn once for each edge."""
    noise: ExpressionText = "normal(0, 1)"
    """The expression for a variable's noise, drawn for each row."""
    standardise: Boolean = False
    """Scale each variable to variance 1 before its children read it."""
    interventions: Equations = {}
    """Named expressions that may read `self` and `parents`. Each makes one environment per variable."""
    targets: (
        Annotated[
            Annotated[Count, Tag("(text)")]
            | Annotated[list[Count], Field(min_length=2, max_length=2), Tag("(list)")],
            Discriminator(lambda value: "(list)" if isinstance(value, list) else "(text)"),
        ]
        | None
    ) = None
    """How many variables each environment intervenes on: a number, or [fewest, most]. They are drawn."""
    environments: Annotated[Whole, within(1, limits.ENVIRONMENTS)] | None = None
    """With `targets`, the number of environments for each intervention. The default is one per variable."""
    lag: Boolean = False
    """Let the edges lead from one step of the sequence to the next."""


class ConfigSpec(Section):
    """An identbox config: a causal model, a scene and the splits to sample."""

    version: Annotated[Whole, AfterValidator(_check_version)] = LANGUAGE_VERSION
    """The version of the config language."""
    description: Annotated[str, AfterValidator(_check_storable)] = ""
    """A description that is stored with the dataset."""
    extends: str | None = None
    """A config to inherit from: a path relative to this file, or a bundled name."""
    seed: Seed = 0
    """The seed of the random draws."""
    parameter_seed: Seed | None = None
    """The seed for `parameters`, once() and `random_model`. The default is `seed`."""
    scene: Section
    modalities: Annotated[dict[str, Plugin], Field(max_length=limits.MODALITIES)] = {}
    """More observations of each row. Each is a scene with the variables that it reads as `inputs`."""
    splits: Annotated[dict[str, SplitSpec], Field(max_length=limits.SPLITS)] = {}
    """The splits of the dataset, by name."""
    parameters: Annotated[dict[str, ArrayText], Field(max_length=limits.VARIABLES)] = {}
    """Constants of the dataset: numbers, lists, or expressions whose draws are made once."""
    random_model: RandomModelSpec | None = None
    """A random graph and random equations for some of the factors."""
    hidden: Annotated[Equations, Field(max_length=limits.VARIABLES)] = {}
    """Equations for variables that are stored, but that the scene does not show."""
    model: Annotated[Equations, Field(max_length=limits.VARIABLES)] = {}
    """An equation for each of the scene's factors that the dataset uses."""
    environments: Annotated[dict[str, EnvironmentSpec], Field(max_length=limits.ENVIRONMENTS)] = {}
    """Named sets of interventions, which splits draw their rows from."""
    do: Interventions = {}
    """Interventions on every row of every split. They apply after those of the row's environment."""
    views: Annotated[dict[str, ViewSpec], Field(max_length=limits.VIEWS)] = {}
    """The views of each row, by name. By default there is one."""
    sequence: SequenceSpec | None = None
    """Time steps for each row. Use this or `views`."""
    graph: dict[str, NameList] | None = None
    """The parents of each variable, if the latents come from tables."""
    blocks: dict[str, NameList] = {}
    """Named groups of factors, for scores and plots. They do not change the data."""
