"""Datasets with exact ground truth for causal representation learning.

A *config* (YAML) describes a causal model over named *factors*, and a *scene* that turns their values, the
*latents*, into *observations* such as images. identbox makes datasets from a config, and scores how well a
learnt representation recovers the factors.

Make and read data:

- `generate` writes a dataset file, and `load` opens one split of it as a `Dataset`.
- `stream` gives the same rows with no file, and `RowSampler` shuffles them for PyTorch.
- `sample` gives only the ground truth, as a `Sample`.
- `render` renders a table of factor values that you supply.
- `make_env` turns a sequence into a Gymnasium environment.
- `convert` makes a dataset file from other people's images and labels.

Score a method:

- `evaluate` scores a representation with the functions in `identbox.metrics`.
- `evaluate_counterfactuals` scores a model's counterfactuals.
- `baseline` trains a built-in learner, and `bench` runs a suite of learners and configs.
- `supervision` declares the labels that your own learner trains on.

To add a scene, subclass `Scene` and describe it with `Factor`, `Output` and `Backend`. To add a simulator,
subclass `Dynamics`. identbox's own errors derive from `IdentboxError`. The names in `__all__` are the public
interface, and other modules are internal.
On the command line, start with `identbox --help` and `identbox list`.

Examples
--------
>>> import identbox
>>> data = identbox.stream("hues_content", n=100, resolution=64)
>>> data[0]["images"].shape  # [views, height, width, 3]
(2, 64, 64, 3)
"""

import importlib
from typing import TYPE_CHECKING, Any

from identbox.common.errors import DamagedFileError, IdentboxError, IdentboxWarning, InputError
from identbox.version import __version__

if TYPE_CHECKING:
    from identbox import metrics
    from identbox.benchmarking.bench import bench
    from identbox.common.factors import Factor
    from identbox.dataset.base import Dataset
    from identbox.dataset.file_dataset import load
    from identbox.dataset.render import render
    from identbox.dataset.sampler import RowSampler
    from identbox.dataset.samples import Sample, sample
    from identbox.dataset.streams import stream
    from identbox.exchange.convert import convert
    from identbox.generation.generate import generate
    from identbox.gym.make import make_env
    from identbox.learners.baseline import baseline
    from identbox.learners.supervision import supervision
    from identbox.rendering.dynamics import Dynamics
    from identbox.rendering.scene import Backend, Output, Scene
    from identbox.scoring.counterfactuals.evaluate import evaluate_counterfactuals
    from identbox.scoring.evaluate import evaluate

__all__ = [
    "Backend",
    "DamagedFileError",
    "Dataset",
    "Dynamics",
    "Factor",
    "IdentboxError",
    "IdentboxWarning",
    "InputError",
    "Output",
    "RowSampler",
    "Sample",
    "Scene",
    "__version__",
    "baseline",
    "bench",
    "convert",
    "evaluate",
    "evaluate_counterfactuals",
    "generate",
    "load",
    "make_env",
    "metrics",
    "render",
    "sample",
    "stream",
    "supervision",
]

# The module that defines each name. It is imported on first use, so that workers and commands start fast.
_MODULES = {
    "Backend": "rendering.scene",
    "Dynamics": "rendering.dynamics",
    "Factor": "common.factors",
    "Output": "rendering.scene",
    "Scene": "rendering.scene",
    "Dataset": "dataset.base",
    "RowSampler": "dataset.sampler",
    "Sample": "dataset.samples",
    "baseline": "learners.baseline",
    "bench": "benchmarking.bench",
    "convert": "exchange.convert",
    "evaluate": "scoring.evaluate",
    "evaluate_counterfactuals": "scoring.counterfactuals.evaluate",
    "generate": "generation.generate",
    "load": "dataset.file_dataset",
    "make_env": "gym.make",
    "render": "dataset.render",
    "sample": "dataset.samples",
    "stream": "dataset.streams",
    "supervision": "learners.supervision",
}


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return importlib.import_module("identbox.metrics")
    if name not in _MODULES:
        raise AttributeError(f"module 'identbox' has no attribute '{name}'")
    return getattr(importlib.import_module(f"identbox.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
