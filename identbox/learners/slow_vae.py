"""The SlowVAE (Klindt et al. 2021): a VAE whose codes take a Laplace step from one view to the next.

The paper's posterior is a diagonal Gaussian, and its KL terms are in closed form. This posterior ends in a
flow, so they are estimated from a sample. The decoder is Gaussian, where the paper's is Bernoulli.
"""

from collections.abc import Callable

from numpy.typing import NDArray
from torch import Tensor

from identbox.common.progress import Progress, no_progress
from identbox.dataset.base import Dataset
from identbox.learners.examples import Pairs, number_of_codes, read_observations
from identbox.learners.flows import FlowAutoencoder, fit_flow_autoencoder
from identbox.learners.networks import SHARP_DEFAULTS
from identbox.learners.training import Trainer, check_has_pairs, check_positive


def slow_vae(
    train: Dataset,
    seed: int,
    *,
    dim: int | None = None,
    gamma: float = 10,
    rate: float = 6,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    device: str = "auto",
    progress: Progress = no_progress,
) -> Callable[[NDArray], NDArray]:
    """Train a SlowVAE on pairs of consecutive views, and return its encoder.

    `gamma` weighs the Laplace prior on the codes' step, and `rate` is that prior's λ. `identbox.baseline`
    describes the options that all learners share.
    """
    check_has_pairs("slow_vae", train, rows=1)
    codes, gamma, rate = (
        number_of_codes(train, dim),
        check_positive("gamma", gamma),
        check_positive("rate", rate),
    )
    trainer = Trainer.from_options(train, SHARP_DEFAULTS, steps, batch_size, learning_rate, device, views=2)
    rows = read_observations(train, progress)
    model = fit_flow_autoencoder(
        trainer, lambda examples: SlowVae(examples, codes, gamma, rate), rows, Pairs, [], seed, progress
    )
    return lambda observations: trainer.encode(model, observations)


class SlowVae(FlowAutoencoder):
    """A VAE with a Laplace prior on the step of the codes between two views."""

    # The KL terms weigh 1 + gamma, and would blur the codes at the usual noise.
    vector_noise, pixel_noise = 0.01, 0.05

    def __init__(self, examples: NDArray, codes: int, gamma: float, rate: float) -> None:
        super().__init__(examples, codes)
        self.gamma, self.rate = gamma, rate

    def divergence(self, codes: Tensor, entropy: Tensor, *labels: Tensor) -> Tensor:
        """Return each view's divergence from N(0, 1), plus gamma times that from its partner's step."""
        from_normal = codes.square().sum(dim=2) / 2 - entropy
        from_step = self.rate * (codes - codes.flip(1)).abs().sum(dim=2) - entropy
        return (from_normal + self.gamma * from_step).sum(dim=1)
