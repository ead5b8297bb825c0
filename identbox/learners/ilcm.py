"""The implicit latent causal model (Brehmer et al. 2022): a VAE for pairs before and after an intervention.

The VAE encodes each variable's noise e, so that an intervention changes one code or none. A solution function
gives the variable as zᵢ = (eᵢ − mᵢ) / sᵢ, where mᵢ and sᵢ read the other noises. After an intervention on it,
zᵢ is standard normal. The targets are unknown, and no graph is trained.

The paper makes the unchanged noises equal by averaging them, and guesses the target from the codes' change.
Here, they may differ by a Laplace error whose learnt width shrinks, and the likelihood sums over the targets.
A penalty keeps the solution functions sparse, where the paper masks them by an inferred order. The graph is
read from them, like that of the paper's heuristic.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from identbox.common.errors import InputError
from identbox.common.progress import Progress, no_progress
from identbox.dataset.base import Dataset
from identbox.learners.examples import number_of_codes, read_observations, single_views
from identbox.learners.flows import LOG_SPEED, FlowAutoencoder, fit_flow_autoencoder, normal_loss
from identbox.learners.networks import SHARP_DEFAULTS
from identbox.learners.training import Trainer, check_has_pairs

# Each code has a network of its own, and the graph takes a pass of all of them for each pair of codes.
_MAX_CODES = 50
_HIDDEN, _SPARSITY = 32, 0.02
_INITIAL_WEIGHT, _INITIAL_LOG_WIDTH = 0.3, -0.5
_EXAMPLES_FOR_GRAPH = 2000
_THRESHOLD = 0.1


def ilcm(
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
    """Train an implicit latent causal model on two views, and return its encoder of the causal variables.

    `encode.graph` is the graph between the codes, and `encode.targets` gives the probability that each code
    of a row is the target. `identbox.baseline` describes the options that all learners share.
    """
    check_has_pairs("ilcm", train)
    if len(train.views) > 2:
        raise InputError(
            f"the data has {len(train.views)} views, and 'ilcm' takes one before and one after an "
            "intervention.\n  Use data with two views, or another learner."
        )
    if (codes := number_of_codes(train, dim)) > _MAX_CODES:
        raise InputError(f"'ilcm' would have {codes} codes, and its limit is {_MAX_CODES}.\n  Lower --dim.")
    trainer = Trainer.from_options(train, SHARP_DEFAULTS, steps, batch_size, learning_rate, device)
    pairs = read_observations(train, progress)
    model = fit_flow_autoencoder(
        trainer, lambda examples: Ilcm(examples, codes), pairs, np.asarray, [], seed, progress
    )

    def encode(observations: NDArray) -> NDArray:
        return trainer.encode(lambda batch: model.variables(model(batch)), observations)

    def targets(rows: NDArray) -> NDArray:
        return trainer.encode(
            lambda batch: model.targets(model(batch).unflatten(0, (-1, 2))), single_views(rows)
        )

    before = pairs[np.random.default_rng(seed).permutation(len(pairs))[:_EXAMPLES_FOR_GRAPH], 0]
    graph = trainer.encode(lambda batch: model.graph(model(batch)), before)
    vars(encode).update(graph=graph, threshold=_THRESHOLD, targets=targets)
    return encode


class Ilcm(FlowAutoencoder):
    """A VAE of the noises, with a solution function for each variable. Calling it gives the noises."""

    def __init__(self, examples: NDArray, codes: int) -> None:
        super().__init__(examples, codes)
        self.log_widths = nn.Parameter(torch.full((codes,), _INITIAL_LOG_WIDTH / LOG_SPEED))
        self.inner = nn.Parameter(_INITIAL_WEIGHT * torch.randn(codes, codes, _HIDDEN))
        self.inner_bias = nn.Parameter(_INITIAL_WEIGHT * torch.randn(codes, 1, _HIDDEN))
        self.outer = nn.Parameter(torch.zeros(codes, _HIDDEN, 2))
        self.outer_bias = nn.Parameter(torch.zeros(codes, 1, 2))
        self.linear = nn.Parameter(torch.zeros(codes, codes))

    def solution(self, noises: Tensor) -> Tensor:
        """Return m and log s for noises [rows, codes], as [2, rows, codes]. Code i does not read noise i."""
        others = 1 - torch.eye(noises.shape[1], device=noises.device)
        hidden = nn.functional.silu(noises @ (self.inner * others[:, :, None]) + self.inner_bias)
        mean, log_scale = torch.baddbmm(self.outer_bias, hidden, self.outer, alpha=_INITIAL_WEIGHT).permute(
            2, 1, 0
        )
        return torch.stack([mean + noises @ (self.linear * others), log_scale])

    def variables(self, noises: Tensor) -> Tensor:
        """Return the causal variables for noises [rows, codes]."""
        mean, log_scale = self.solution(noises)
        return (noises - mean) * (-log_scale).exp()

    def log_likelihoods(self, noises: Tensor) -> Tensor:
        """Return log p(after | before, target) for pairs of noises, as [pairs, 1 + codes]. 0 is no target."""
        (before, after), log_widths = noises.unbind(dim=1), LOG_SPEED * self.log_widths
        unchanged = (after - before).abs() * (-log_widths).exp() + log_widths + math.log(2)
        gains = unchanged - normal_loss(after, *self.solution(before))
        return nn.functional.pad(gains, (1, 0)) - unchanged.sum(dim=1, keepdim=True)

    def divergence(self, codes: Tensor, entropy: Tensor, *labels: Tensor) -> Tensor:
        """Return the divergence, plus a penalty on each noise that a solution function reads."""
        before = codes[:, 0].square().sum(dim=1) / 2
        sizes = self.inner.norm(dim=2).sum() + self.outer.norm(dim=1).sum() + self.linear.abs().sum()
        return (
            before
            - self.log_likelihoods(codes).logsumexp(dim=1)
            - entropy.sum(dim=1)
            + _SPARSITY * sizes / codes.shape[2]
        )

    def targets(self, noises: Tensor) -> Tensor:
        """Return the probability that each code is a target, for pairs of noises, as [pairs, 2, codes]."""
        after = self.log_likelihoods(noises).softmax(dim=1)[:, 1:]
        return torch.stack([torch.zeros_like(after), after], dim=1)

    def graph(self, noises: Tensor) -> Tensor:
        """Return at [i, j] how far variable j moves if variable i is drawn again, and the others are held.

        `noises` are those of random examples. The unit is chosen so that, for a linear model, the entry is
        the absolute weight between variables of unit variance.
        """
        variables, order = self.variables(noises), self._causal_order(noises)
        changes = noises.new_zeros(len(order), len(order))
        for position, cause in enumerate(order):
            changed = noises.clone()
            for effect in order[position:]:
                mean, log_scale = self.solution(changed)[:, :, effect]
                wanted = variables[:, effect].roll(int(effect == cause))
                changed[:, effect] = mean + log_scale.exp() * wanted
                # With its own noise unchanged, the effect would have moved by this much.
                moved = (noises[:, effect] - changed[:, effect]) * (-log_scale).exp()
                changes[cause, effect] = moved.square().mean() if effect != cause else 0
        return (changes / (2 * variables.var(dim=0)).clamp(min=1e-12)).sqrt()

    def _causal_order(self, noises: Tensor) -> list[int]:
        """Return the codes in an order in which each reads the later ones' noises least."""
        variables = self.variables(noises)
        redrawn = (
            self.variables(torch.lerp(noises, noises.roll(1, dims=0), replaced))
            for replaced in torch.eye(noises.shape[1], device=noises.device)
        )
        influence = torch.stack([(one - variables).square().mean(dim=0) for one in redrawn]).fill_diagonal_(0)
        order, left = [], list(range(len(influence)))
        while left:
            order.append(left.pop(int(influence[left][:, left].sum(dim=0).argmin())))
        return order
