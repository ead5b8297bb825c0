"""Two controls with the encoder that the other learners use: a ceiling and a floor."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from identbox.common.progress import Progress, no_progress
from identbox.dataset.base import Dataset
from identbox.learners.examples import number_of_codes, preprocess, read_observations, single_views
from identbox.learners.networks import build_encoder
from identbox.learners.supervision import supervision
from identbox.learners.training import Trainer

_DEFAULTS = ((1500, 256, 1e-2), (400, 64, 3e-3))


@supervision("latents")
def supervised(
    train: Dataset,
    seed: int,
    *,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    device: str = "auto",
    progress: Progress = no_progress,
) -> Callable[[NDArray], NDArray]:
    """Train the encoder to predict the latents of all views, and return it.

    This is the ceiling: it shows how much of a low score is the encoder's fault. Each factor has one code.
    `identbox.baseline` describes the options that all learners share.
    """
    trainer = Trainer.from_options(train, _DEFAULTS, steps, batch_size, learning_rate, device, views=1)
    examples = single_views(read_observations(train, progress))
    latents, count = single_views(train.array("latents")).astype(np.float64), len(train.factors)
    # An angle jumps where it wraps around, so its cosine is regressed in its place, and its sine at the end.
    circular = [train.factors.index(name) for name in train.metadata.circular_factors]
    angles = np.pi * latents[:, circular]
    latents[:, circular] = np.cos(angles)
    latents = np.hstack([latents, np.sin(angles)])
    classes = [len(train.metadata.categorical_factors.get(name, ())) for name in train.factors]
    classes += [0] * len(circular)
    mean, spread = latents.mean(axis=0), np.where(np.ptp(latents, axis=0), latents.std(axis=0), 1)
    labels = np.where(classes, latents, (latents - mean) / spread).astype(np.float32)
    model = trainer.fit(lambda: SupervisedLearner(examples, classes), [examples, labels], seed, progress)

    def encode(observations: NDArray) -> NDArray:
        codes = trainer.encode(model, observations)
        unscaled = codes * spread + mean
        codes[:, circular] = np.arctan2(unscaled[:, count:], unscaled[:, circular]) / np.pi
        return codes[:, :count]

    return encode


class SupervisedLearner(nn.Module):
    """An encoder that classifies the categorical factors, and regresses the others."""

    def __init__(self, examples: NDArray, classes: list[int]) -> None:
        """Build the model. `classes` has each factor's number of classes, or 0 if it is not categorical."""
        super().__init__()
        self.widths = [count or 1 for count in classes]
        self.encoder = build_encoder(examples, sum(self.widths))

    def forward(self, observations: Tensor) -> Tensor:
        outputs = self.encoder(observations).split(self.widths, dim=1)
        return torch.stack([one.argmax(dim=1) if one.shape[1] > 1 else one[:, 0] for one in outputs], dim=1)

    def loss(self, observations: Tensor, labels: Tensor) -> Tensor:
        """Return the mean over the factors of the cross-entropy or the squared error."""
        losses = [
            nn.functional.cross_entropy(output, label.long())
            if output.shape[1] > 1
            else nn.functional.mse_loss(output[:, 0], label)
            for output, label in zip(self.encoder(observations).split(self.widths, 1), labels.T, strict=True)
        ]
        return torch.stack(losses).mean()


def untrained(
    train: Dataset, seed: int, *, dim: int | None = None, progress: Progress = no_progress
) -> Callable[[NDArray], NDArray]:
    """Return the encoder with its random initial weights. Only the scaling of its input is fitted.

    This is a floor: it shows how much of a score needs no training.
    """
    codes, examples = number_of_codes(train, dim), single_views(read_observations(train, progress))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        encoder = build_encoder(examples, codes).eval().requires_grad_(False)
    return lambda observations: encoder(torch.from_numpy(preprocess(observations))).numpy()


untrained.is_floor = True  # type: ignore[attr-defined]
