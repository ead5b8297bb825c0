"""What tests in several folders need."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

import identbox
from identbox.cli.main import cli

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"


def run_cli(*arguments):
    """Run a command in this process. The result has exit_code, stdout and stderr."""
    return CliRunner().invoke(cli, [str(argument) for argument in arguments], catch_exceptions=False)


def peak_memory(action):
    """Return the peak bytes that `action(attempt)` allocates, in the smaller of two attempts.

    Now and then Python rebuilds its table of interned strings, which alone can take 15 MB.
    """
    peaks = []
    for attempt in range(2):
        tracemalloc.start()
        action(attempt)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return min(peaks)


def psnr(a, b):
    return 10 * np.log10(255**2 / max(np.mean((a.astype(float) - b) ** 2), 1e-12))


def reference_set(name):
    """The table of factors and materials, the converged images and the object masks."""
    folder = DATA / name
    table = pd.read_csv(folder / "latents.csv")
    images = np.array([Image.open(folder / f"{row:06}.png").convert("RGB") for row in table.index])
    masks = np.array([Image.open(folder / f"{row:06}.mask.png").convert("L") for row in table.index]) > 0
    return table, images, masks


def config(model, rows=2000, scene=None, **sections):
    """A config dict. Its scene is unbounded unless the model names the teapot's factors."""
    scene = scene or ({"type": "mlp", "dim": 8} if all(name.startswith("z") for name in model) else "teapot")
    return {"scene": scene, "splits": {"train": rows}, "model": model, **sections}


def column(sample, factor, view=0):
    return sample.values[:, view, sample.factors.index(factor)]


def draw(expression, rows=2000, **hidden):
    return column(identbox.sample(config({"z0": expression}, rows, hidden=hidden)), "z0")


def refusal(scm, **options):
    with pytest.raises(identbox.InputError) as caught:
        identbox.sample(scm, **options)
    return str(caught.value)


def world(**sequence):
    """Return a small config in which an agent pushes a cube of hidden mass, with a reward and an end."""
    return {
        "scene": {"shapes": ["cube"], "object_scale": 0.55, "resolution": 32, "ranges": {"pos_z": [-6, 0]}},
        "splits": {"train": 3},
        "model": {"pos_x": "uniform(-0.5, 0)", "pos_z": -0.8},
        "hidden": {"mass": "uniform(1, 2)"},
        "sequence": {
            "steps": 13,
            "actions": {"force_x": {"range": [-20, 20], "policy": "uniform(10, 20)"}},
            "dynamics": "rigid_body",
            "reward": "pos_x",
            "terminated": "pos_x > 0.5",
            **sequence,
        },
    }
