"""The `Dynamics` base class, for plug-ins that advance several variables of a sequence in one joint step."""

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from identbox.common.plugins import PluginError, load_plugin
from identbox.rendering.scene import Output, Scene


class Dynamics:
    """The base class of simulators, which a config names under `sequence.dynamics`.

    A subclass is a dataclass whose fields are its settings in a config. It must define `state` and `step`.
    It may define `causes`, `parents`, `outputs`, `check` and `warnings`. Raise `ValueError` in `state` to
    refuse a scene. If it has a setting `fps`, the steps in one second, then animations play at that rate.

    Attributes
    ----------
    version : int or str
        Change it when the trajectories change. It is part of a dataset's fingerprint.
    scene : Scene
        The config's scene. It is set after the constructor has run, and before any member is used.

    Examples
    --------
    >>> @dataclass(frozen=True)
    ... class Drift(identbox.Dynamics):
    ...     fps: float = 10
    ...     state = {"pos_x": 0, "speed": 0}
    ...     causes = {"push": 0}
    ...
    ...     def step(self, values):
    ...         speed = values["speed"] + values["push"] / self.fps
    ...         return {"pos_x": values["pos_x"] + speed / self.fps, "speed": speed}
    """

    version: ClassVar[int | str] = 1
    scene: Scene

    @property
    def state(self) -> Mapping[str, float]:
        """The variables that `step` advances, each with its value at step 0 if the config leaves it out.

        All are stored: as factors if the scene has factors of these names, and else as hidden variables.
        """
        raise NotImplementedError("a dynamics must define 'state'")

    @property
    def causes(self) -> Mapping[str, float]:
        """The other inputs of `step`, each with its value if no variable or action has that name."""
        return {}

    @property
    def parents(self) -> Mapping[str, Sequence[str]]:
        """The inputs that can change each variable of `state`. For one that is left out, all inputs can.

        A dataset stores them as possible edges. An input that is not listed must have no effect.
        """
        return {}

    @property
    def outputs(self) -> Mapping[str, Output]:
        """The further arrays that `step` returns, by name. They are ground truth, and 0 at step 0."""
        return {}

    def step(self, values: Mapping[str, NDArray[np.float64]]) -> Mapping[str, NDArray]:
        """Advance a batch of rows by one step.

        A row's result must depend on its values alone: not on other rows, earlier calls or random numbers.
        For noise, take a cause that the config draws under `transition`.

        Parameters
        ----------
        values : mapping of str to ndarray of float64, shape (n,)
            Each name of `state` and `causes`. A variable has its value at the previous step, after any
            intervention. An action has the value that leads to the new step.

        Returns
        -------
        mapping of str to ndarray
            For each of `state`, its new values, of shape `(n,)`. For each of `outputs`, an array of shape
            `(n, *shape)`. A value that is not finite is reported as a simulation that diverged.
        """
        raise NotImplementedError("a dynamics must define 'step'")

    def check(
        self, values: Mapping[str, NDArray[np.float64]], placed: Mapping[str, NDArray[np.bool_]]
    ) -> Iterable[tuple[NDArray[np.bool_], str, str]]:
        """Find the rows that cannot be advanced. It is called before each step.

        Parameters
        ----------
        values : mapping of str to ndarray of float64, shape (n,)
            What `step` is about to receive.
        placed : mapping of str to ndarray of bool, shape (n,)
            For each name, the rows whose value the config has just set: all rows at the start, and later
            those where an intervention has set the state, or where a variable among `causes` has changed.

        Returns
        -------
        iterable of (ndarray of bool, str, str)
            For each fault: a mask of its rows, its cause, such as "the mass is not positive", and a sentence
            with the fix. The error adds the fraction of rows.
        """
        return ()

    def warnings(self, constants: Mapping[str, float]) -> Iterable[tuple[str, str]]:
        """Find what a config may do, but is unlikely to mean. It is called when the config is loaded.

        Parameters
        ----------
        constants : mapping of str to float
            Each of `causes` that has one value in all rows and steps.

        Returns
        -------
        iterable of (str, str)
            For each warning: a sentence with its cause, and one with the fix.
        """
        return ()


def dynamics_class(name: str) -> type[Dynamics]:
    """Load the dynamics class that is registered under this name."""
    found = load_plugin("dynamics", name)
    if not (isinstance(found, type) and issubclass(found, Dynamics)):
        cause = "is no subclass of identbox.Dynamics.\n  Point its entry point at one."
        raise PluginError("dynamics", name, cause)
    return found
