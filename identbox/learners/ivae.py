"""The identifiable VAE (Khemakhem et al. 2020): a VAE with a learnt, factorised prior for each environment.

The paper's encoder also reads the environment. This one does not, so that it encodes any observation.
It ends in a flow, so the KL term is estimated from a sample.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from identbox.common.progress import Progress, no_progress
from identbox.dataset.base import Dataset
from identbox.learners.examples import number_of_codes, read_environments, read_observations
from identbox.learners.flows import LOG_SPEED, FlowAutoencoder, fit_flow_autoencoder, normal_loss
from identbox.learners.networks import SHARP_DEFAULTS
from identbox.learners.training import Trainer


def ivae(
    train: Dataset,
    seed: int,
    *,
    dim: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    device: str = "auto",
    progress: Progress = no_progress,
) -> Callable[[NDArray], NDArray]:
    """Train an iVAE on the first view and the environments, and return its encoder.

    `identbox.baseline` describes the options that all learners share.
    """
    environment, codes = read_environments("ivae", train), number_of_codes(train, dim)
    trainer = Trainer.from_options(train, SHARP_DEFAULTS, steps, batch_size, learning_rate, device, views=1)
    first, count = read_observations(train, progress)[:, :1], len(train.metadata.environment_names)
    model = fit_flow_autoencoder(
        trainer,
        lambda examples: IVae(examples, codes, count),
        first,
        np.asarray,
        [environment],
        seed,
        progress,
    )
    return lambda observations: trainer.encode(model, observations)


class IVae(FlowAutoencoder):
    """A VAE with a learnt Gaussian prior for each environment."""

    def __init__(self, examples: NDArray, codes: int, environments: int) -> None:
        super().__init__(examples, codes)
        self.priors = nn.Parameter(torch.zeros(environments, 2 * codes))

    def divergence(self, codes: Tensor, entropy: Tensor, *labels: Tensor) -> Tensor:
        [environment] = labels
        mean, log_scale = (LOG_SPEED * nn.functional.embedding(environment, self.priors)).chunk(2, dim=1)
        return normal_loss(codes[:, 0], mean, log_scale).sum(dim=1) - entropy[:, 0]
