"""The networks of the reference learners: small encoders, and the VAE that several of them extend."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence

from identbox.common.progress import Progress
from identbox.learners.examples import IMAGE_SIDE
from identbox.learners.training import Defaults, Trainer

_ROWS_FOR_STATISTICS = 2000
# Channels in and out, kernel size, stride and padding. Together they shrink the image's side 16 times.
_CONVOLUTIONS = ((3, 24, 4, 4, 0), (24, 48, 3, 2, 1), (48, 64, 3, 2, 1))
_BACKGROUND_REMOVED = 0.8
_WIDTH = 100
# Longer vectors are cut down to their principal components.
_MAX_VECTOR_LENGTH, _COMPONENTS = 1024, 128
_TINY = 1e-6
VAE_DEFAULTS: Defaults = ((3000, 256, 5e-3), (800, 32, 6e-3))
SHARP_DEFAULTS: Defaults = ((1000, 256, 5e-3), (800, 32, 6e-3))
_EXAMPLES_PER_BATCH = 256
_VAE_HIDDEN = (200,)
# A posterior that starts as wide as the prior tells the decoder nothing, and may stay so.
_INITIAL_LOG_SCALE = -1.5
# Pixels tell nothing of how far a small object is misplaced. Errors of window means do, and weigh more.
_COARSE_WINDOW, _COARSE_WEIGHT = 8, 300


def build_encoder(
    observations: NDArray,
    codes: int,
    *,
    pooled: bool = False,
    hidden: Sequence[int] = (_WIDTH, _WIDTH),
    whitened: int | None = None,
) -> "VectorEncoder | ImageEncoder":
    """Return a new encoder that suits the observations.

    Parameters
    ----------
    observations
        Examples of the input, as [rows, ...]. The encoder takes its scaling from them.
    codes
        The number of outputs.
    pooled
        For images: whether to give up exact positions, in order to recognise a thing wherever it is.
    hidden
        For vectors: the widths of the hidden layers.
    whitened
        For vectors: how many principal components get unit variance. The others are scaled like the last of
        those. More than there are factors would magnify the directions in which a mixing only bends.
    """
    examples = torch.tensor(observations[:_ROWS_FOR_STATISTICS], dtype=torch.float32)
    if examples.ndim > 2:
        return ImageEncoder(examples, codes, pooled)
    # Bags of words stay as they are: whitened, rare words would swamp the rest.
    whitening = (
        _whitening(examples - examples.mean(dim=0), whitened) if observations.dtype.kind == "f" else None
    )
    return VectorEncoder(examples, codes, hidden, whitening)


def perceptron(inputs: int, hidden: Sequence[int], outputs: int) -> nn.Sequential:
    """Return a multilayer perceptron with ReLU activations."""
    layers = nn.Sequential()
    for before, after in pairwise((inputs, *hidden)):
        layers.extend([nn.Linear(before, after), nn.ReLU(inplace=True)])
    return layers.append(nn.Linear(hidden[-1], outputs))


class VectorEncoder(nn.Module):
    """A perceptron on centred vectors, which are whitened too if `whitening` is given."""

    mean: Tensor
    whitening: Tensor | None

    def __init__(self, vectors: Tensor, codes: int, hidden: Sequence[int], whitening: Tensor | None) -> None:
        super().__init__()
        self.register_buffer("mean", vectors.mean(dim=0))
        self.register_buffer("whitening", whitening)
        self.width = self.scaled(vectors[:1]).shape[1]
        self.layers = perceptron(self.width, hidden, codes)

    def scaled(self, vectors: Tensor) -> Tensor:
        """Return the vectors as the layers see them, and as a decoder must reproduce them."""
        centred = vectors - self.mean
        return centred if self.whitening is None else centred @ self.whitening

    def forward(self, vectors: Tensor) -> Tensor:
        return self.layers(self.scaled(vectors))


def _whitening(centred: Tensor, whitened: int | None) -> Tensor:
    """Return the matrix that maps centred vectors to their scaled principal components."""
    if centred.shape[1] <= _MAX_VECTOR_LENGTH:
        variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
    else:
        _, lengths, axes = torch.pca_lowrank(centred, min(_COMPONENTS, len(centred) - 1))
        variances = lengths.square() / len(centred)
    last_variance = float(variances.sort(descending=True).values[:whitened][-1])
    floor = max(last_variance, _TINY * float(variances.max())) or 1.0
    return axes / variances.clamp(min=floor).sqrt()


class ImageEncoder(nn.Module):
    """An encoder of images: three strided convolutions, then one hidden layer."""

    mean: Tensor

    def __init__(self, images: Tensor, codes: int, pooled: bool) -> None:
        super().__init__()
        self.register_buffer("mean", images.mean(dim=0))
        self.layers = nn.Sequential()
        for before, after, size, stride, padding in _CONVOLUTIONS:
            convolution = nn.Conv2d(before, after, size, stride, padding, bias=False)
            self.layers.extend([convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)])
        head, features = (
            (_Pooling(), 5 * after) if pooled else (nn.Flatten(), after * (IMAGE_SIDE // 16) ** 2)
        )
        self.layers.extend([head, nn.Linear(features, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, codes)])

    def scaled(self, images: Tensor) -> Tensor:
        """Return the centred images at half their size, as a decoder must reproduce them."""
        return nn.functional.avg_pool2d(images.float().sub_(self.mean).permute(0, 3, 1, 2), 2) / 255

    def forward(self, images: Tensor) -> Tensor:
        centred = images.float().sub_(self.mean)
        # The background's colour would drown out small things. Some of it stays, so it can still be read.
        centred -= _BACKGROUND_REMOVED * centred[:, ::4, ::4].mean(dim=(1, 2), keepdim=True)
        return self.layers(centred.div_(255).permute(0, 3, 1, 2))


class _Pooling(nn.Module):
    """A pooling layer. Each channel's maximum says what is there, and its quadrants' means say where."""

    def forward(self, maps: Tensor) -> Tensor:
        quadrants = nn.functional.adaptive_avg_pool2d(maps, 2)
        return torch.cat([maps.amax(dim=(2, 3)), quadrants.flatten(1)], dim=1)


def gaussian(mean: Tensor, scale: Tensor) -> Normal:
    """Return a normal distribution without checks, so that a NaN reaches the loss and is reported."""
    return Normal(mean, scale, validate_args=False)


def kl_to_standard_normal(posterior: Normal) -> Tensor:
    """Return each example's KL divergence from its posterior to the standard normal."""
    return kl_divergence(posterior, gaussian(posterior.loc.new_zeros(()), posterior.loc.new_ones(()))).sum(-1)


class Autoencoder(nn.Module):
    """A VAE with a Gaussian posterior and decoder. Calling it gives the posterior's mean."""

    # The decoder's standard deviation, for whitened vectors and for pixels from 0 to 1.
    vector_noise, pixel_noise = 0.15, 0.3

    def __init__(self, examples: NDArray, codes: int) -> None:
        super().__init__()
        self.encoder = build_encoder(examples, 2 * codes, hidden=_VAE_HIDDEN, whitened=codes)
        if isinstance(self.encoder, ImageEncoder):
            self.decoder, self.noise = _image_decoder(codes), self.pixel_noise
        else:
            self.decoder, self.noise = perceptron(codes, _VAE_HIDDEN, self.encoder.width), self.vector_noise

    def forward(self, observations: Tensor) -> Tensor:
        return self.posterior(observations).mean

    def posterior(self, observations: Tensor) -> Normal:
        """Return the distribution of each observation's codes."""
        mean, log_scale = self.encoder(observations).chunk(2, dim=1)
        return gaussian(mean, (log_scale + _INITIAL_LOG_SCALE).exp())

    def reconstruction_loss(self, observations: Tensor, codes: Tensor) -> Tensor:
        """Return -log p(observation | codes) for each example, up to a constant."""
        errors = self.decoder(codes) - self.encoder.scaled(observations)
        squares = errors.square().flatten(1).sum(dim=1)
        if errors.ndim > 2:
            coarse = nn.functional.avg_pool2d(errors, _COARSE_WINDOW, _COARSE_WINDOW // 4)
            squares = squares + _COARSE_WEIGHT * coarse.square().flatten(1).sum(dim=1)
        return squares / (2 * self.noise**2)

    def plain_loss(self, observations: Tensor, beta: float = 1) -> Tensor:
        """Return the mean negative ELBO under a standard normal prior, with the KL divergence times β."""
        posterior = self.posterior(observations)
        return (
            self.reconstruction_loss(observations, posterior.rsample())
            + beta * kl_to_standard_normal(posterior)
        ).mean()


class SharpAutoencoder(Autoencoder):
    """A VAE whose decoder has little noise, so that its codes lose little. Other learners build on it."""

    vector_noise, pixel_noise = 0.03, 0.15

    def pretrain(self, trainer: Trainer, examples: NDArray, progress: Progress) -> Tensor:
        """Train as a plain VAE, and return the examples' `posterior_parameters`."""
        trainer.minimise(self.plain_loss, self.parameters(), [examples], progress, "Training the autoencoder")
        self.eval()  # from here on, an observation's posterior does not depend on its batch
        with torch.no_grad():
            batches = torch.from_numpy(examples).split(_EXAMPLES_PER_BATCH)
            return torch.cat([self.posterior_parameters(batch.to(trainer.device)) for batch in batches])

    def posterior_parameters(self, observations: Tensor) -> Tensor:
        """Return the posterior's mean and scale, as [observations, 2, codes]."""
        posterior = self.posterior(observations)
        return torch.stack([posterior.loc, posterior.scale], dim=1)


class _ChannelsLast(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.contiguous(memory_format=torch.channels_last)


def _image_decoder(codes: int) -> nn.Sequential:
    side = IMAGE_SIDE // 16
    return nn.Sequential(
        *perceptron(codes, _VAE_HIDDEN, 32 * side**2),
        nn.Unflatten(1, (32, side, side)),
        _ChannelsLast(),
        nn.ReLU(),
        nn.ConvTranspose2d(32, 32, 4, 2, 1),
        nn.ReLU(inplace=True),
        nn.ConvTranspose2d(32, 3, 4, 4),
    )
