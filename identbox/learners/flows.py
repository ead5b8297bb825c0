"""A VAE whose encoder ends in a normalising flow, for the learners that differ only in their prior.

A diagonal posterior prefers codes along which the decoder moves in orthogonal directions (Rolinek et al.
2019). That preference can outweigh the prior, and then the prior does not choose the axes. Here, the
posterior is diagonal only before the flow, so the flow is free to follow the prior.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from identbox.common.progress import Progress
from identbox.learners.examples import single_views
from identbox.learners.networks import SharpAutoencoder
from identbox.learners.training import Trainer

Model = TypeVar("Model", bound="FlowAutoencoder")

_LAYERS, _UNITS = 4, 32
# How sharply a unit bends, for inputs of unit variance.
_SHARPNESS = 4.0
# Adam moves every number at about one speed, and a logarithm has further to go than a weight.
LOG_SPEED = 4
# The second stage's steps for each one of the first, its examples in a batch, and its peak learning rate.
_FLOW_STEPS, _FLOW_BATCH, _FLOW_RATE = 1.5, 256, 2e-2
# With more codes than this, that stage grows in proportion, up to a limit.
_FEW_CODES, _MAX_GROWTH = 5, 4
# The last stage's steps and learning rate, as fractions of those of the first.
_JOINT_STEPS, _JOINT_RATE = 0.25, 0.1


class ConvexLayer(nn.Module):
    """The gradient of a strictly convex function, which is invertible (Huang et al. 2021), and a matrix."""

    def __init__(self, codes: int) -> None:
        super().__init__()
        self.units = nn.Linear(codes, _UNITS)
        self.log_gains = nn.Parameter(torch.full((_UNITS,), -2 / LOG_SPEED))
        self.matrix, self.shift = nn.Parameter(torch.eye(codes)), nn.Parameter(torch.zeros(codes))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs for [rows, codes], and each row's log-determinant of the Jacobian."""
        sums, gains, weights = self.units(inputs), (LOG_SPEED * self.log_gains).exp(), self.units.weight
        at_origin = nn.functional.softplus(self.units.bias, _SHARPNESS)
        bent = torch.addmm(
            inputs, nn.functional.softplus(sums, _SHARPNESS) - at_origin, gains[:, None] * weights
        )
        # The Jacobian is the identity outside the span of the weights, so many codes cost no more than a few.
        basis = weights if weights.shape[1] <= _UNITS else torch.linalg.qr(weights.T).R.T
        identity = torch.eye(basis.shape[1], device=inputs.device, dtype=inputs.dtype)
        products = (gains[:, None, None] * basis[:, :, None] * basis[:, None]).flatten(1)
        jacobians = torch.addmm(identity.flatten(), (_SHARPNESS * sums).sigmoid(), products)
        log_determinants = jacobians.unflatten(1, identity.shape).slogdet()[1] + self.matrix.slogdet()[1]
        return torch.addmm(self.shift, bent, self.matrix), log_determinants


class Flow(nn.Module):
    """An invertible map of the codes, which starts near a fixed whitening."""

    mean: Tensor
    whitening: Tensor

    def __init__(self, codes: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(codes))
        self.register_buffer("whitening", torch.eye(codes))
        self.matrix = nn.Parameter(torch.eye(codes) / 2)
        self.layers = nn.ModuleList(ConvexLayer(codes) for _ in range(_LAYERS))

    def whiten(self, means: Tensor, scales: Tensor) -> None:
        """Set the whitening to that of a mixture of Gaussians, given as two arrays [rows, codes]."""
        self.mean = means.mean(dim=0)
        centred = (means - self.mean).double()
        variances, axes = torch.linalg.eigh(centred.T @ centred / len(means) + scales.square().mean(0).diag())
        self.whitening = (axes / variances.sqrt()).float()

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs for [rows, codes], and each row's log-determinant, up to a constant."""
        values, total = (inputs - self.mean) @ (self.whitening @ self.matrix), self.matrix.slogdet()[1]
        for layer in self.layers:
            values, log_determinants = layer(values)
            total = total + log_determinants
        return values, total


def normal_loss(values: Tensor, mean: Tensor, log_scale: Tensor) -> Tensor:
    """Return the negative log-density of a normal distribution, for each value."""
    return ((values - mean) * (-log_scale).exp()).square() / 2 + log_scale + math.log(2 * math.pi) / 2


class FlowAutoencoder(SharpAutoencoder):
    """A VAE whose codes are a flow of a Gaussian sample. Its decoder starts with the flow's inverse.

    A subclass adds the prior, as `divergence`. An example is one or more views, as [examples, views, ...].
    """

    # The views that the ELBO explains. The prior may be conditional on the others.
    explained = slice(None)

    def __init__(self, examples: NDArray, codes: int) -> None:
        super().__init__(examples, codes)
        self.flow = Flow(codes)

    def forward(self, observations: Tensor) -> Tensor:
        return self.flow(self.posterior(observations).mean)[0]

    def divergence(self, codes: Tensor, entropy: Tensor, *labels: Tensor) -> Tensor:
        """Return an estimate of each example's KL divergence from the posterior to the prior.

        `codes` is a sample [examples, views, codes], and `entropy` the posterior's, as [examples, views].
        """
        raise NotImplementedError

    def prior_loss(self, posteriors: Tensor, *labels: Tensor) -> Tensor:
        """Return the ELBO's mean KL term, for posterior parameters [examples, views, 2, codes]."""
        return self._sample(posteriors, labels)[1].mean()

    def loss(self, observations: Tensor, *labels: Tensor) -> Tensor:
        """Return the mean negative ELBO of a batch of examples."""
        posteriors = self.posterior_parameters(observations.flatten(0, 1)).unflatten(
            0, observations.shape[:2]
        )
        samples, divergence = self._sample(posteriors, labels)
        errors = self.reconstruction_loss(
            *(one[:, self.explained].flatten(0, 1) for one in (observations, samples))
        )
        return errors.sum() / len(observations) + divergence.mean()

    def _sample(self, posteriors: Tensor, labels: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return a sample before the flow, and the divergence that it gives."""
        mean, scale = posteriors.unbind(dim=2)
        samples = torch.addcmul(mean, scale, torch.randn_like(mean))
        codes, log_determinants = self.flow(samples.flatten(0, 1))
        entropy = scale.log().sum(dim=2) + log_determinants.view(samples.shape[:2])
        return samples, self.divergence(codes.view(samples.shape), entropy, *labels)


def fit_flow_autoencoder(
    trainer: Trainer,
    build: Callable[[NDArray], Model],
    observations: NDArray,
    as_examples: Callable[[NDArray], Any],
    labels: Sequence[NDArray],
    seed: int,
    progress: Progress,
) -> Model:
    """Train a model in three stages, and return it.

    First the encoder and the decoder learn as a plain VAE. Then the flow and the prior maximise the model's
    own ELBO on stored posteriors, which is cheap. At last, all parts maximise that ELBO together.

    `build` takes single observations. `as_examples` turns an array [rows, views, ...] into examples, for each
    of which the arrays of `labels` have an entry.
    """
    singles, examples = single_views(observations), as_examples(observations)
    views = examples[np.arange(1)].shape[1]
    with trainer.seeded(seed):
        model = build(singles).to(trainer.device)
        networks = {*model.encoder.parameters(), *model.decoder.parameters()}
        plain = replace(trainer, batch_size=trainer.batch_size * views)
        posteriors = model.pretrain(plain, singles, progress)
        model.flow.whiten(*posteriors.unbind(dim=1))

        stored = as_examples(posteriors.unflatten(0, observations.shape[:2]).cpu().numpy())
        rest = [parameter for parameter in model.parameters() if parameter not in networks]
        steps = _FLOW_STEPS * trainer.steps * np.clip(posteriors.shape[2] / _FEW_CODES, 1, _MAX_GROWTH)
        flow = Trainer(math.ceil(steps), _FLOW_BATCH, _FLOW_RATE, trainer.device)
        flow.minimise(model.prior_loss, rest, [stored, *labels], progress, "Training the flow")

        steps, rate = math.ceil(_JOINT_STEPS * trainer.steps), _JOINT_RATE * trainer.learning_rate
        joint = replace(trainer, steps=steps, learning_rate=rate)
        joint.minimise(model.loss, model.parameters(), [examples, *labels], progress)
    return model
