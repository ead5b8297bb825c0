"""The training loop that the reference learners share, and their choice of a device."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from identbox.common.errors import IdentboxError, InputError, check_whole_number, suggest
from identbox.common.formatting import shorten
from identbox.common.progress import Progress, notify
from identbox.dataset.base import Dataset
from identbox.learners.examples import are_images, preprocess
from identbox.learners.training_data import choose_advice

# (steps, observations in a batch, peak learning rate), first for vectors and then for images.
Defaults = tuple[tuple[int, int, float], tuple[int, int, float]]

_DEVICES = ("auto", "cpu", "cuda")
_MIN_DEFAULT_BATCH = 32
_MAX_BATCH = 16_384
_MAX_STEPS = 10**9
_MAX_GRADIENT_NORM = 2.0
_WARM_UP_FRACTION = 0.05


def check_has_pairs(name: str, train: Dataset, arrays: int = 1, rows: int = 2) -> None:
    """Raise `InputError` unless each row has two observations to compare, and there are enough rows."""
    if len(train.views) * arrays < 2:
        fix = choose_advice(
            train, "Add a view to the config.", "Convert the data again with views, as in --column row=NAME."
        )
        raise InputError(f"the data has one view, and '{name}' compares views.\n  {fix}")
    if len(train) < rows:
        raise InputError(f"the data has one row in '{train.split}'.\n  Generate more, with -n.")


def check_positive(option: str, value: object) -> float:
    """Return an option as a float, or raise `InputError` unless it is a finite number above 0."""
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise InputError(f"{option}: expected a number above 0, found {value!r}.")
    return float(value)


@dataclass(frozen=True)
class Trainer:
    """The settings of a training run with Adam, and the loop that runs it."""

    steps: int
    batch_size: int
    learning_rate: float
    device: torch.device

    @classmethod
    def from_options(
        cls,
        train: Dataset,
        defaults: Defaults,
        steps: int | None,
        batch_size: int | None,
        learning_rate: float | None,
        device: str,
        arrays: Sequence[str] = (),
        views: int | None = None,
    ) -> "Trainer":
        """Return a trainer from a user's options, with the learner's defaults for the missing ones.

        `arrays` names the observations that are used, by default the main ones. One example holds `views`
        observations, by default all those of a row.
        """
        has_images = any(are_images(np.asarray(train[0][name])) for name in arrays or train.array_names[:1])
        default_steps, observations, default_rate = defaults[has_images]
        if batch_size is None:
            batch_size = max(observations // (views or len(train.views)), _MIN_DEFAULT_BATCH)
        return cls(
            check_whole_number("--steps", default_steps if steps is None else steps, 1, _MAX_STEPS),
            check_whole_number("--batch-size", batch_size, 2, _MAX_BATCH),
            check_positive("--learning-rate", default_rate if learning_rate is None else learning_rate),
            choose_device(device),
        )

    def fit(
        self, build: Callable[[], nn.Module], arrays: Sequence[Any], seed: int, progress: Progress
    ) -> Any:
        """Build a model, minimise its `loss`, and return it. `loss` takes one batch from each array."""
        with self.seeded(seed):
            model: Any = build().to(self.device)
            self.minimise(model.loss, model.parameters(), arrays, progress)
        return model.eval()

    @contextlib.contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Seed PyTorch's random numbers, and give the caller's back afterwards."""
        gpus = [torch.cuda.current_device()] if self.device.type == "cuda" else []
        with torch.random.fork_rng(devices=gpus):
            for generator in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
                generator.manual_seed(seed)
            yield

    def minimise(
        self,
        loss: Callable[..., Tensor],
        parameters: Iterable[Tensor],
        arrays: Sequence[Any],
        progress: Progress,
        stage: str = "Training",
    ) -> None:
        """Minimise a loss, which takes one batch from each array, over the given parameters."""
        parameters = list(parameters)
        optimiser = torch.optim.Adam(parameters, fused=True)
        queue = np.empty(0, np.int64)
        for step in range(self.steps):
            if len(queue) < self.batch_size:
                queue = torch.randperm(len(arrays[0])).numpy()
            rows, queue = queue[: self.batch_size], queue[self.batch_size :]
            optimiser.param_groups[0]["lr"] = self.learning_rate * _learning_rate_factor(
                (step + 0.5) / self.steps
            )
            optimiser.zero_grad()
            value = loss(*(torch.from_numpy(array[rows]).to(self.device) for array in arrays))
            if not math.isfinite(value.item()):
                raise IdentboxError(f"training diverged at step {step + 1:,}.\n  Lower --learning-rate.")
            value.backward()
            torch.nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM, foreach=True)
            optimiser.step()
            progress(stage, step + 1, self.steps)

    def encode(self, encoder: Callable[[Tensor], Tensor], observations: NDArray) -> NDArray:
        """Return a trained encoder's codes for a batch of stored observations."""
        with torch.no_grad():
            return encoder(torch.from_numpy(preprocess(observations)).to(self.device)).cpu().numpy()


def choose_device(name: str) -> torch.device:
    """Return the device that `--device` asks for, or raise `InputError` if it cannot be used."""
    if name not in _DEVICES:
        raise InputError(f"unknown device '{name}'. {suggest(name, _DEVICES)}")
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError(f"--device cuda: PyTorch {torch.__version__} finds no GPU.\n  Use --device cpu.")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    if failure := _first_failure("cuda"):
        if name == "cuda":
            raise InputError(f"--device cuda: the GPU cannot be used ({failure}).\n  Use --device cpu.")
        notify(f"Using the CPU, since the GPU cannot be used ({failure}).")
        return torch.device("cpu")
    notify("Using CUDA.")
    return torch.device("cuda")


def gpu_failures() -> Iterator[str | None]:
    """Yield for each GPU why it cannot be used, or None if it can."""
    return (_first_failure(f"cuda:{index}") for index in range(torch.cuda.device_count()))


def _first_failure(device: str) -> str | None:
    """Return why a small computation fails on a device, or None if it works.

    PyTorch also reports a GPU that is full, taken, or too old for its kernels as available.
    """
    try:
        square = torch.ones(2, 2, device=device)
        (square @ square).sum().item()
    except Exception as error:  # its errors at start-up share no narrower base
        return shorten(error, 200) or type(error).__name__
    return None


def _learning_rate_factor(fraction_done: float) -> float:
    """Return the learning rate as a fraction of its peak: it rises and then falls linearly."""
    return min(fraction_done / _WARM_UP_FRACTION, (1 - fraction_done) / (1 - _WARM_UP_FRACTION))
