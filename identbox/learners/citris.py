"""CITRIS (Lippe et al. 2022): a VAE for sequences in which the targets of the interventions are known.

Each code is assigned to a factor. Its prior depends on all codes of the previous step, and on whether its
factor is a target. A target classifier also rewards a factor's codes for telling whether that factor is a
target, and for hiding this of the others. As in the paper's CITRIS-NF, a flow follows a trained autoencoder.

Here, each factor has one code for certain, and only the assignment of further codes is learnt. The codes of
one factor are independent given the past, and the autoencoder trains again at the end. The paper gives no
graph. Here, the lagged graph is read from the trained prior.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from identbox.common.errors import InputError
from identbox.common.progress import Progress, no_progress
from identbox.dataset.base import Dataset
from identbox.learners.examples import Pairs, number_of_codes, read_observations, single_views
from identbox.learners.flows import LOG_SPEED, FlowAutoencoder, fit_flow_autoencoder, normal_loss
from identbox.learners.networks import SHARP_DEFAULTS, perceptron
from identbox.learners.supervision import supervision
from identbox.learners.training import Trainer, check_has_pairs

_HIDDEN = (64,)
_CLASSIFIER_WEIGHT = 2
_EXAMPLES_FOR_GRAPH = 2000
_THRESHOLD = 0.1


@supervision("targets")
def citris(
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
    """Train CITRIS on pairs of consecutive steps and their targets, and return its encoder.

    `encode.lagged_graph` is the graph between the codes of one step and the next. `identbox.baseline`
    describes the options that all learners share.
    """
    check_has_pairs("citris", train)
    targets = single_views(train.array("targets")[:, 1:]).astype(np.float32)
    if not np.ptp(targets, axis=0).any():
        raise InputError(
            "no factor is a target in only some steps, which 'citris' learns from.\n"
            "  Add 'intervene' to the config's sequence."
        )
    trainer = Trainer.from_options(train, SHARP_DEFAULTS, steps, batch_size, learning_rate, device, views=2)
    codes, rows = number_of_codes(train, dim), read_observations(train, progress)
    model = fit_flow_autoencoder(
        trainer,
        lambda examples: Citris(examples, codes, targets.shape[1]),
        rows,
        Pairs,
        [targets],
        seed,
        progress,
    )

    def encode(observations: NDArray) -> NDArray:
        return trainer.encode(model, observations)

    examples = single_views(rows)
    chosen = examples[np.random.default_rng(seed).permutation(len(examples))[:_EXAMPLES_FOR_GRAPH]]
    graph = trainer.encode(lambda batch: model.lagged_graph(model(batch)), chosen)
    encode.lagged_graph, encode.threshold = graph, _THRESHOLD  # type: ignore[attr-defined]
    return encode


class Citris(FlowAutoencoder):
    """A VAE with a transition prior, an assignment of codes to factors, and a target classifier."""

    explained = slice(1, None)
    fixed: Tensor

    def __init__(self, examples: NDArray, codes: int, factors: int) -> None:
        super().__init__(examples, codes)
        self.transition = perceptron(codes, _HIDDEN, 4 * codes)
        self.linear = nn.Linear(codes, 4 * codes, bias=False)
        self.classifier = perceptron(2 * codes + factors, _HIDDEN, factors)
        # Each factor keeps one code. If all codes could choose, two often settle on one factor.
        self.register_buffer("fixed", torch.eye(min(codes, factors), factors))
        # The factors start by taking turns at the spare codes. The last column is for codes of no factor.
        self.logits = nn.Parameter(torch.eye(factors, factors + 1)[torch.arange(codes)[factors:] % factors])

    def prior(self, previous: Tensor) -> Tensor:
        """Return the next codes' means and log-scales as [2, rows, 2, codes]: as usual, and as a target."""
        return (self.linear(previous) + self.transition(previous)).unflatten(1, (2, 2, -1)).transpose(0, 1)

    def divergence(self, codes: Tensor, entropy: Tensor, *labels: Tensor) -> Tensor:
        """Return the second step's divergence, averaged over the assignment, plus the classifier's losses."""
        [targets], (previous, current) = labels, codes.unbind(dim=1)
        assignment = torch.cat([self.fixed, (LOG_SPEED * self.logits).softmax(dim=1)[:, :-1]]).T
        usual, intervened = normal_loss(current[:, None], *self.prior(previous)).unbind(dim=1)
        divergence = torch.lerp(usual, intervened, targets @ assignment).sum(dim=1) - entropy[:, 1]
        return divergence + _CLASSIFIER_WEIGHT * self.classifier_loss(previous, current, targets, assignment)

    def classifier_loss(
        self, previous: Tensor, current: Tensor, targets: Tensor, assignment: Tensor
    ) -> Tensor:
        """Return the loss that trains the classifier, plus the one with which it trains the codes.

        The classifier predicts all targets from the previous step and the current codes of one factor, which
        is drawn for each example. These should reveal their own target, and leave the prediction of the
        others as it is without any current code.
        """
        count = len(assignment)
        shown = nn.functional.one_hot(
            torch.randint(count, (len(current),), device=current.device), count
        ).float()
        inputs = torch.cat([previous, current * (shown @ assignment), shown], dim=1)
        blind = nn.functional.pad(previous, (0, inputs.shape[1] - previous.shape[1]))
        logits = self.classifier(torch.stack([inputs, blind]).detach())
        frozen = {name: value.detach() for name, value in self.classifier.named_parameters()}
        wanted = torch.lerp(logits[1].detach().sigmoid(), targets, shown)
        cross_entropy = nn.functional.binary_cross_entropy_with_logits
        return count * (
            cross_entropy(logits, targets.expand_as(logits))
            + cross_entropy(torch.func.functional_call(self.classifier, frozen, inputs), wanted)
        )

    def lagged_graph(self, codes: Tensor) -> Tensor:
        """Return at [i, j] how far the prior's mean of code j moves if the previous code i is drawn again.

        `codes` are those of random examples. The unit is chosen so that, for linear dynamics, the entry is
        the absolute weight between codes of unit variance.
        """
        usual, changes = self.prior(codes)[0, :, 0], []
        for replaced in torch.eye(codes.shape[1], device=codes.device):
            moved = self.prior(torch.lerp(codes, codes.roll(1, dims=0), replaced))[0, :, 0]
            changes.append((moved - usual).square().mean(dim=0))
        return (torch.stack(changes) / (2 * codes.var(dim=0)).clamp(min=1e-12)).sqrt()
