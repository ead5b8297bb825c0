"""LeJEPA (Balestriero and LeCun 2025): align the codes of two views, and keep them standard normal.

If Gaussian latents take an Ornstein-Uhlenbeck step, the optimum is a rotation of them (Klindt, LeCun and
Balestriero 2026). So the score is the linear R², and not MCC. As in that second paper, the views are pairs
from the data and not augmentations, and there is no projector. The penalty uses fewer directions and
frequencies than the papers do.
"""

from collections.abc import Callable

from numpy.typing import NDArray
from torch import Tensor, nn

from identbox.common.errors import InputError
from identbox.common.progress import Progress, no_progress
from identbox.dataset.base import Dataset
from identbox.learners.examples import Pairs, number_of_codes, read_observations
from identbox.learners.gaussianity import distance_from_normal
from identbox.learners.networks import build_encoder
from identbox.learners.training import Trainer, check_has_pairs, check_positive

_DEFAULTS = ((3000, 512, 1e-2), (800, 96, 6e-3))


def lejepa(
    train: Dataset,
    seed: int,
    *,
    dim: int | None = None,
    weight: float = 0.01,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    device: str = "auto",
    progress: Progress = no_progress,
) -> Callable[[NDArray], NDArray]:
    """Train LeJEPA on pairs of consecutive views, and return its encoder.

    `weight` is the paper's λ: the penalty has this weight, and the alignment 1 - λ. `identbox.baseline`
    describes the options that all learners share.
    """
    check_has_pairs("lejepa", train)
    codes = number_of_codes(train, dim)
    if check_positive("weight", weight) >= 1:
        raise InputError(f"weight: expected a number below 1, found {weight!r}.")
    trainer = Trainer.from_options(train, _DEFAULTS, steps, batch_size, learning_rate, device, views=2)
    pairs = Pairs(read_observations(train, progress))
    model = trainer.fit(lambda: LeJepa(pairs.examples, codes, weight), [pairs], seed, progress)
    return lambda observations: trainer.encode(model.encoder, observations)


class LeJepa(nn.Module):
    """An encoder with LeJEPA's loss."""

    def __init__(self, examples: NDArray, codes: int, weight: float) -> None:
        super().__init__()
        self.encoder, self.weight = build_encoder(examples, codes), weight

    def loss(self, pairs: Tensor) -> Tensor:
        """Return the loss of a batch of [pairs, 2, ...]."""
        codes = self.encoder(pairs.flatten(0, 1)).unflatten(0, (-1, 2))
        alignment = (codes - codes.mean(dim=1, keepdim=True)).square().mean()
        penalty = len(codes) * (distance_from_normal(codes[:, 0]) + distance_from_normal(codes[:, 1])) / 2
        return (1 - self.weight) * alignment + self.weight * penalty
