"""The β-VAE (Higgins et al. 2017): a VAE whose posterior is pulled β times as hard towards its prior."""

from collections.abc import Callable

from numpy.typing import NDArray
from torch import Tensor

from identbox.common.progress import Progress, no_progress
from identbox.dataset.base import Dataset
from identbox.learners.examples import number_of_codes, read_observations, single_views
from identbox.learners.networks import VAE_DEFAULTS, Autoencoder
from identbox.learners.training import Trainer, check_positive


def beta_vae(
    train: Dataset,
    seed: int,
    *,
    dim: int | None = None,
    beta: float = 4,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    device: str = "auto",
    progress: Progress = no_progress,
) -> Callable[[NDArray], NDArray]:
    """Train a β-VAE on single observations, and return its encoder.

    `beta` weighs the KL divergence. `identbox.baseline` describes the options that all learners share.
    """
    codes, beta = number_of_codes(train, dim), check_positive("beta", beta)
    trainer = Trainer.from_options(train, VAE_DEFAULTS, steps, batch_size, learning_rate, device, views=1)
    examples = single_views(read_observations(train, progress))
    model = trainer.fit(lambda: BetaVae(examples, codes, beta), [examples], seed, progress)
    return lambda observations: trainer.encode(model, observations)


class BetaVae(Autoencoder):
    """A VAE whose KL divergence is weighted by β."""

    def __init__(self, examples: NDArray, codes: int, beta: float) -> None:
        super().__init__(examples, codes)
        self.beta = beta

    def loss(self, observations: Tensor) -> Tensor:
        """Return the mean negative ELBO of a batch, with the weighted KL divergence."""
        return self.plain_loss(observations, self.beta)
