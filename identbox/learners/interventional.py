"""Learning from interventions (Buchholz et al. 2023): tell each environment from the observational one.

If the codes h follow a linear-Gaussian model, an intervention on code k has the log-odds
bₖ + ηₖhₖ − (λₖhₖ)²/2 + (sₖhₖ − Σⱼ Wₖⱼhⱼ)²/2. Each environment is given a code of its own, so its target need
not be known, and |W| is the graph. The paper fits each log-odds alone. One softmax over all of them has the
same optimum, and lets every row teach every code.

That loss does not ask the codes to follow the model, so a code can be its environment's log-odds. A penalty
that the paper lacks asks the model's noise to be standard normal. The penalty on cycles grows from 0, since
an early one fixes a causal order before the codes have found their variables. The encoder's first part is
trained as an autoencoder and then frozen, because a row's environment says too little to train it.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from identbox.common.errors import InputError
from identbox.common.progress import Progress, no_progress
from identbox.learners.examples import read_environments, read_observations
from identbox.learners.gaussianity import distance_from_normal
from identbox.learners.networks import SHARP_DEFAULTS, SharpAutoencoder
from identbox.learners.training import Trainer
from identbox.learners.training_data import TrainingData, choose_advice

# With no spare codes, an autoencoder curls its data up.
_SPARE_FEATURES = 4
# The classifier's steps for each one of the autoencoder, with up to ten environments, and its batch.
_STEPS, _ROWS_PER_ENVIRONMENT, _MAX_SIZE = 2, 70, 40
_LEARNING_RATE, _INITIAL_ETA = 1e-2, 1.0
_MIN_HIDDEN = 64
_ROWS_FOR_SPREAD = 1000
_SPARSITY, _ACYCLICITY, _GAUSSIANITY = 1e-3, 1.0, 3.0
# The penalty shrinks the weights of absent edges, but never to exactly 0.
_THRESHOLD = 0.1


def interventional(
    train: TrainingData,
    seed: int,
    *,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    device: str = "auto",
    progress: Progress = no_progress,
) -> Callable[[NDArray], NDArray]:
    """Train a classifier of single-target environments, and return its encoder.

    `encode.graph` is |W| for codes of unit variance, since their own scale is arbitrary. `identbox.baseline`
    describes the options that all learners share.
    """
    labels = _labels(train)
    trainer = Trainer.from_options(train, SHARP_DEFAULTS, steps, batch_size, learning_rate, device, views=1)
    examples, codes = read_observations(train, progress)[:, 0], int(labels.max())
    size = min(codes, _MAX_SIZE)
    steps = math.ceil(_STEPS * trainer.steps * max(size / 10, 1))
    classifier = Trainer(steps, _ROWS_PER_ENVIRONMENT * (size + 1), _LEARNING_RATE, trainer.device)
    with trainer.seeded(seed):
        autoencoder = SharpAutoencoder(examples, 2 * max(codes, len(train.factors)) + _SPARE_FEATURES)
        features = autoencoder.to(trainer.device).pretrain(trainer, examples, progress)[:, 0].cpu().numpy()
        model = InterventionalLearner(features, labels, steps).to(trainer.device)
        classifier.minimise(model.loss, model.parameters(), [features, labels], progress)

    def encode(observations: NDArray) -> NDArray:
        return trainer.encode(lambda batch: model(autoencoder(batch)), observations)

    spread = trainer.encode(model, features[labels == 0][:_ROWS_FOR_SPREAD]).std(axis=0)
    encode.graph = (abs(model.edges().detach().cpu().numpy()) * spread).T  # type: ignore[attr-defined]
    encode.threshold = _THRESHOLD  # type: ignore[attr-defined]
    return encode


def _labels(train: TrainingData) -> NDArray[np.int64]:
    """Return each row's class: 0 if it is observational, and else its environment's code, from 1."""
    environment, counts = read_environments("interventional", train), train.target_counts()
    fix = choose_advice(
        train,
        "Give the split an environment without 'do', and one for each variable that has only it in 'do'.",
        "Convert the data again, with --targets ENVIRONMENT=FACTOR for each environment but the "
        "observational one.",
    )
    for index, count in counts.items():
        if count > 1:
            name = train.metadata.environment_names[index]
            cause = f"the environment '{name}' has {count} targets, and 'interventional' allows one."
            raise InputError(f"{cause}\n  {fix}")
    for count, kind in enumerate(("observational", "intervened")):
        if count not in counts.values():
            raise InputError(
                f"'{train.split}' has no {kind} environment, which 'interventional' needs.\n  {fix}"
            )
    intervened = np.array([counts.get(index, 0) for index in range(max(counts) + 1)], np.int64)
    return (intervened.cumsum() * intervened)[environment]


class InterventionalLearner(nn.Module):
    """A network from an autoencoder's features to the codes, and the parameters of the log-odds."""

    observational: Tensor

    def __init__(self, features: NDArray, labels: NDArray, steps: int) -> None:
        super().__init__()
        rows = torch.tensor(np.bincount(labels))
        codes, width = len(rows) - 1, features.shape[1]
        self.steps, self.steps_done, self.scale = steps, 0, float(features.std()) or 1.0
        hidden = max(_MIN_HIDDEN, 3 * width)
        self.linear = nn.Linear(width, codes)
        self.inner, self.outer = nn.Linear(width, hidden), nn.Parameter(torch.zeros(hidden, codes))
        self.register_buffer("observational", torch.from_numpy(features[labels == 0]))
        self.b = nn.Parameter((rows[1:] / rows[0]).log())
        self.eta = nn.Parameter(torch.full((codes,), _INITIAL_ETA))
        self.lam, self.s = nn.Parameter(torch.ones(codes)), nn.Parameter(torch.ones(codes))
        self.weights = nn.Parameter(torch.zeros(codes, codes))

    def forward(self, features: Tensor) -> Tensor:
        scaled = features / self.scale
        return self.linear(scaled) + nn.functional.silu(self.inner(scaled)) @ self.outer / 2

    def edges(self) -> Tensor:
        """Return W without its diagonal, with [k, j] for the edge j -> k."""
        return self.weights - self.weights.diagonal().diag()

    def centred_codes(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the codes of a batch and of random observational rows, minus the mean of the latter.

        hₖ stands for its variable alone only if that mean is 0. The paper uses a penalty, which often gets
        stuck.
        """
        chosen = torch.randint(len(self.observational), (len(features) // 2,))
        codes = self(torch.cat([features, self.observational[chosen]]))
        batch, observational = codes[: len(features)], codes[len(features) :]
        mean = observational.mean(dim=0)
        return batch - mean, observational - mean

    def noise(self, codes: Tensor, edges: Tensor) -> Tensor:
        """Return sₖhₖ − Σⱼ Wₖⱼhⱼ, which is each variable's noise in the observational model."""
        return self.s * codes - codes @ edges.T

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        """Return the cross-entropy, plus penalties on non-normal noise and on dense or cyclic graphs."""
        (h, observational), edges = self.centred_codes(features), self.edges()
        noise, self.steps_done = self.noise(h, edges), self.steps_done + 1
        log_odds = self.b + self.eta * h - (self.lam * h).square() / 2 + noise.square() / 2
        # In its own environment, a code has the mean η / λ² and the spread 1 / λ.
        is_target = nn.functional.one_hot(labels, len(edges) + 1)[:, 1:].bool()
        noise = torch.where(is_target, self.lam * h - self.eta / self.lam, noise)
        return (
            nn.functional.cross_entropy(nn.functional.pad(log_odds, (1, 0)), labels)
            + _GAUSSIANITY * distance_from_normal(torch.cat([noise, self.noise(observational, edges)]))
            + _SPARSITY * edges.abs().sum()
            + _ACYCLICITY * (self.steps_done / self.steps) ** 2 * edges.square().matrix_exp().trace()
        )
