"""The bundled settings do not give their answers away."""

from pathlib import Path

import numpy as np
import pytest
import yaml

import identbox

SUITES = Path(__file__).parents[2] / "suites"


def random_models():
    """Return each config of a bundled suite that draws a graph within one step, with the suite's changes."""
    runs = [run for path in sorted(SUITES.iterdir()) for run in yaml.safe_load(path.read_text())["runs"]]
    named = [run for run in runs if isinstance(run["scm"], str) and run["scm"].startswith("random_")]
    found = {(run["scm"], str(run.get("set"))): run for run in named if run["scm"] != "random_dynamics"}
    return [(run["scm"], run.get("set", {})) for run in found.values()]


@pytest.mark.slow
@pytest.mark.parametrize(("scm", "changes"), random_models())
def test_a_random_model_is_sparse_and_its_variances_are_equal(scm, changes):
    for seed in (1000, 1001):
        data = identbox.sample(scm, "test", n=5000, seed=seed, overrides=changes)
        edges, count = np.count_nonzero(data.adjacency()), len(data.factors)
        assert 0 < edges < count * (count - 1) / 2
        assert data.values[:, 0].std(axis=0) == pytest.approx(1, abs=0.05)
