"""Ground truth without observations: `sample`, the adjacency matrix and the DataFrame of latents."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from identbox.common import limits
from identbox.common.errors import InputError
from identbox.common.factors import factors_to_fields
from identbox.common.notebooks import notebook_html
from identbox.config.inheritance import row_count
from identbox.config.loader import Config, ConfigSource, load_config
from identbox.config.overrides import Assignments, Overrides
from identbox.dataset.metadata import Graph, Metadata
from identbox.execution.resources import check_memory
from identbox.scm.expression import PREVIOUS
from identbox.scm.graphs import causal_graph, possible_edges, transition_graph
from identbox.scm.model import offset_matrix
from identbox.scm.sampling import sample_rows, values_per_row

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Graphs:
    """A model's causal graphs: that of a view or first step, and that of a sequence's later steps."""

    first: Graph
    transition: Graph | None
    burn_in: int | None
    # The edges of `transition` that a dynamics only declares as possible.
    possible: Graph | None = field(default=None, repr=False)

    @classmethod
    def from_metadata(cls, metadata: Metadata) -> "Graphs":
        """Return the graphs that a dataset records."""
        return cls(metadata.graph, metadata.transition_graph, metadata.burn_in, metadata.possible_edges)

    def adjacency(self, factors: Sequence[str], lagged: bool, possible: bool = False) -> NDArray[np.bool_]:
        """Return the adjacency matrix over `factors`, as `Dataset.adjacency` describes it."""
        matrix = self._all_edges(factors, lagged)
        if self.possible and self.transition and not possible:
            known = {
                name: [parent for parent in parents if parent not in self.possible.get(name, ())]
                for name, parents in self.transition.items()
            }
            if (matrix != replace(self, transition=known)._all_edges(factors, lagged)).any():
                raise InputError(
                    "a dynamics makes the steps of this dataset, so its true graph is not known.\n"
                    "  adjacency(..., possible=True) gives the edges that may exist. Do not score against it."
                )
        return matrix

    def _all_edges(self, factors: Sequence[str], lagged: bool) -> NDArray[np.bool_]:
        if not self.first:
            raise InputError("this dataset does not say what its causal graph is.")
        if lagged and self.transition is None:
            raise InputError("only a sequence has edges from the step before.\n  Leave out lagged=True.")
        graphs = [] if self.burn_in else [self.first]  # after a burn-in, the first step is not stored
        if self.transition:
            graphs.append(self.transition)
        index = {name: position for position, name in enumerate(factors)}
        matrix = np.zeros((len(factors), len(factors)), bool)
        for name, child in index.items():
            if lagged:
                read = _causes(self.transition or {}, [name], index)
                before = {parent.removeprefix(PREVIOUS) for parent in read if parent.startswith(PREVIOUS)}
                hidden = list(before - index.keys())
                causes = before.union(*(_causes(graph, hidden, index) for graph in graphs))
            else:
                causes = set().union(*(_causes(graph, [name], index) for graph in graphs))
            matrix[[index[cause] for cause in causes if cause in index], child] = True
        return matrix


def _causes(graph: Graph, names: list[str], factors: dict[str, int]) -> set[str]:
    """Return the parents of `names` and, recursively, the parents of any hidden variable among those."""
    found: set[str] = set()
    pending = list(names)
    while pending:
        new = set(graph.get(pending.pop(), ())) - found
        found |= new
        pending += (name for name in new if name not in factors)
    return found


@dataclass(frozen=True, eq=False)
class Sample:
    """The ground truth of some rows, as `sample` returns it. `len()` gives the number of rows.

    Attributes
    ----------
    values : numpy.ndarray
        The latents, as float64 of shape [rows, views, factors].
    factors, views : list of str
        The names along the last two axes of `values`.
    targets : numpy.ndarray
        Which latents were intervened on or perturbed, as bool in the shape of `values`.
    blocks : dict
        The factors in each named block.
    circular_factors : list of str
        The factors that wrap around, such as angles and hues.
    categorical_factors : dict
        The names of the classes of each categorical factor.
    hidden_names, environment_names : list of str
        The names of the hidden variables and of the environments.
    hidden : numpy.ndarray or None
        The hidden variables, as [rows, views, variables]. None if the config has none.
    hidden_targets : numpy.ndarray or None
        Which hidden values were intervened on. None if the config intervenes on none.
    environment : numpy.ndarray or None
        Each row's index into `environment_names`, or -1. None without `environments`.
    perturbation : numpy.ndarray or None
        The index of the offset in each row and view, or -1. None without `perturb`.
    action_names : list of str
        The names along the last axis of `actions`.
    actions : numpy.ndarray or None
        The actions that led to each step, as [rows, steps, actions]. None without `actions`.
    reward, terminated : numpy.ndarray or None
        The reward for reaching each step, and whether the sequence has ended there or before, as
        [rows, steps]. None if the config lacks that key.
    outputs : dict
        The further arrays of a dynamics, such as `contacts`, as [rows, steps, ...]. Each is an attribute too.
    """

    values: NDArray[np.float64] = field(repr=False)
    factors: list[str]
    views: list[str]
    targets: NDArray[np.bool_] = field(repr=False)
    blocks: dict[str, list[str]]
    circular_factors: list[str]
    categorical_factors: dict[str, list[str]]
    hidden_names: list[str]
    environment_names: list[str]
    hidden: NDArray[np.float64] | None = field(default=None, repr=False)
    hidden_targets: NDArray[np.bool_] | None = field(default=None, repr=False)
    environment: NDArray[np.int64] | None = field(default=None, repr=False)
    perturbation: NDArray[np.int64] | None = field(default=None, repr=False)
    _graphs: Graphs = field(default=Graphs({}, None, None), repr=False)
    _offsets: NDArray[np.float64] | None = field(default=None, repr=False)
    _conditions: dict[str, str] = field(default_factory=dict, repr=False)
    _environment_targets: dict[str, list[str]] = field(default_factory=dict, repr=False)
    _split: str | None = field(default=None, repr=False)
    _config_text: str = field(default="", repr=False)
    action_names: list[str] = field(default_factory=list)
    actions: NDArray[np.float64] | None = field(default=None, repr=False)
    reward: NDArray[np.float64] | None = field(default=None, repr=False)
    terminated: NDArray[np.bool_] | None = field(default=None, repr=False)
    outputs: dict[str, NDArray] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.values)

    if not TYPE_CHECKING:  # it would hide misspelt attributes from a type checker

        def __getattr__(self, name):
            if name not in vars(self).get("outputs", ()):
                raise AttributeError(f"'Sample' object has no attribute '{name}'")
            return self.outputs[name]

    def adjacency(self, lagged: bool = False, possible: bool = False) -> NDArray[np.bool_]:
        """Return the causal graph as an adjacency matrix over the factors.

        A path through hidden variables counts as an edge. Dependence that a split's `where` creates does not.

        Parameters
        ----------
        lagged : bool
            For a sequence, return the edges from the previous step instead of those within a step.
        possible : bool
            Also count the edges that a dynamics only declares as possible. The result is then an upper bound.

        Returns
        -------
        numpy.ndarray
            A bool array of shape [factors, factors], in which [i, j] is true for an edge i -> j.

        Raises
        ------
        InputError
            If the graph is not known, as with a dynamics unless `possible` is true, or if `lagged` is given
            for data that is not a sequence.
        """
        return self._graphs.adjacency(self.factors, lagged, possible)

    def to_frame(self) -> "pd.DataFrame":
        """Return the latents as a table.

        Returns
        -------
        pandas.DataFrame
            A column for each factor, indexed by (row, view).
        """
        return latents_frame(self.values, self.views, self.factors)

    def _repr_html_(self) -> str:
        return notebook_html(self)


def sample(
    scm: ConfigSource,
    split: str = "train",
    n: int | None = None,
    *,
    seed: int | None = None,
    do: Assignments | None = None,
    overrides: Assignments | None = None,
) -> Sample:
    """Sample the ground truth of a split, without rendering anything.

    Parameters
    ----------
    scm : str, path-like or dict
        The config: a YAML file, the name of a bundled config, or a dict.
    split : str
        The name of the split.
    n : int, optional
        The number of rows, from the first. The default is the split's size, which `n` may exceed.
    seed : int, optional
        The seed, in place of the config's.
    do : dict or list of str, optional
        Interventions on every row, such as `{"pos_x": 0.5}` or `["pos_x=0.5"]`. With a condition,
        write `{"pos_x": {"value": 0.5, "when": "step == 10"}}`.
    overrides : dict or list of str, optional
        Changes to the config by dotted key, such as `{"scene.dim": 20}`. A value of None removes the key.

    Returns
    -------
    Sample
        The latents, targets and other ground truth. They equal those that `generate` and `stream` give.

    Raises
    ------
    InputError
        If the config is not valid, or the rows would not fit in memory.

    Examples
    --------
    >>> truth = identbox.sample("hues_content", n=1000)
    >>> truth.values.shape[:2]  # [rows, views]
    (1000, 2)
    >>> table = truth.to_frame()
    """
    config = load_config(scm, Overrides(seed=seed, do=do, overrides=overrides))
    return sample_split(config, split, config.split(split).size if n is None else row_count(n))


def sample_split(config: Config, split: str, count: int) -> Sample:
    """Sample the first `count` rows of a split of a loaded config."""
    model = config.model
    if count * values_per_row(model) > limits.VALUES_IN_MEMORY:
        raise InputError(
            f"{count:,} rows of this config exceed the {limits.VALUES_IN_MEMORY:,} values that are held in "
            f"memory.\n  Ask for at most {limits.VALUES_IN_MEMORY // values_per_row(model):,} rows, "
            "or write them to a file with --latents-only."
        )
    check_memory(8 * count * values_per_row(model), f"{count:,} rows of this config", "Ask for fewer rows.")
    arrays: dict[str, Any] = sample_rows(model, config.split(split), 0, count)
    offsets = [offset_matrix(perturb, list(model.factors)) for perturb in model.perturbs]
    return Sample(
        values=arrays.pop("latents"),
        factors=list(model.factors),
        views=list(model.view_names),
        blocks={name: list(members) for name, members in model.blocks.items()},
        hidden_names=list(model.hidden),
        environment_names=[environment.name for environment in model.environments],
        _graphs=Graphs(
            causal_graph(model),
            transition_graph(model),
            model.timeline.burn_in if model.timeline else None,
            possible_edges(model),
        ),
        action_names=list(model.timeline.actions) if model.timeline else [],
        outputs={name: arrays.pop(name) for name in (model.engine.outputs if model.engine else ())},
        _split=split,
        _config_text=config.text,
        _offsets=np.concatenate(offsets) if offsets else None,
        _conditions=model.conditions,
        _environment_targets={environment.name: list(environment.do) for environment in model.environments},
        **factors_to_fields(model.factors.values(), list),
        **arrays,
    )


def latents_frame(
    values: NDArray[np.float64], views: Sequence[str], factors: Sequence[str]
) -> "pd.DataFrame":
    """Return latents of shape [rows, views, factors] as a DataFrame indexed by (row, view)."""
    import pandas as pd  # slow to import, and most commands never need it

    index = pd.MultiIndex.from_product([range(len(values)), list(views)], names=["row", "view"])
    return pd.DataFrame(values.reshape(-1, len(factors)), index=index, columns=list(factors))
