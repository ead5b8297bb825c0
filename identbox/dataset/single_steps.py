"""Compares a file that a dynamics made with its config, one step at a time.

Collisions amplify rounding, so another processor may give other trajectories. It still gives nearly the same
step from the same state.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from identbox.scm.engine import step_differs
from identbox.scm.episodes import Episodes


def wrong_steps(
    episodes: Episodes, rows: range, stored: Mapping[str, NDArray], has_burn_in: bool
) -> dict[str, NDArray[np.bool_]]:
    """Return, for each stored array, the rows with a step that does not follow from the stored one before."""
    wrong = {name: np.zeros(len(rows), bool) for name in stored}
    state = episodes.start(rows)
    for step in range(stored["latents"].shape[1]):
        if step:
            state = episodes.advance(state)
        own = {name: array if name == "environment" else array[:, step] for name, array in stored.items()}
        if step or not has_burn_in:
            for name, array in episodes.arrays(state).items():
                wrong[name] |= step_differs(own[name], array)
        state = episodes.with_arrays(state, own)
    return wrong
