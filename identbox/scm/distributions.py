"""The distributions of the expression language.

Each turns one uniform number `u` into a draw, most of them through the inverse CDF. The von Mises functions
are written out here because the concentration may differ from row to row.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy  # it loads `special`, which is slow to import, on first use

from identbox.scm.noise import as_uniform, philox
from identbox.scm.operations import ORDERED_BOUNDS, UNIT_INTERVAL, Column, Operation, Rule, wrap

_LOG_HALF = float(np.log(0.5))
# If the density changes by less than this fraction across the interval, it is treated as uniform. Rounding
# would outweigh the change.
_FLAT = 1e-8

_Curve = Callable[[Column], Column]


_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)
# The number of steps is fixed. Stopping when a whole block has converged would make a row depend on the
# others.
_NEWTON_STEPS = 5
# The density is integrated until it has fallen by e to this power.
_NEGLIGIBLE_DROP = 36


def von_mises_angle(u: Column, kappa: Column) -> Column:
    """Return the quantile `u` of the von Mises distribution with mean 0, as an angle in (-pi, pi)."""
    tail = np.minimum(u, 1 - u)
    kappa = np.maximum(kappa, 1e-20)
    log_wanted = np.log(tail * 2 * np.pi * scipy.special.i0e(kappa))
    angle = _first_guess(tail, kappa, log_wanted)
    for _ in range(_NEWTON_STEPS):
        ratio = _tail_over_density(angle, kappa)
        log_mass = np.log(ratio) - 2 * kappa * np.sin(angle / 2) ** 2
        # Newton's step on the logarithm, kept from jumping over pi, where the tail ends.
        angle = np.minimum(angle + (log_mass - log_wanted) * ratio, angle + 0.99 * (np.pi - angle))
        angle = np.clip(angle, 0, np.nextafter(np.pi, 0))
    return np.where(u < 0.5, -angle, angle)


def fisher_angle(u: Column, kappa: Column, dim: Column) -> Column:
    """Return the angle between a von Mises-Fisher draw and its mean direction.

    This uses the rejection sampler of Wood (1994). `u` seeds the attempts of each row.
    """
    kappa, half = np.where(kappa > 0, kappa, 0), (dim - 1) / 2
    b = half / (kappa + np.hypot(kappa, half))
    keys = np.array([u * 2.0**53, np.zeros_like(u)]).astype(np.uint64)
    angle, waiting, attempt = np.zeros_like(u), np.arange(len(u)), 0
    while len(waiting):
        proposal, test, *_ = as_uniform(philox(keys[:, waiting], np.full(len(waiting), attempt)))
        c, h = b[waiting], half[waiting]
        z = scipy.special.betaincinv(h, h, proposal)
        # Wood's terms, rearranged so that nothing cancels at a large kappa.
        divisor = 1 - z + c * z
        log_ratio = 2 * (kappa[waiting] * c) * (1 - 2 * z) / ((1 + c) * divisor) + 2 * h * np.log(
            (1 + c) / (2 * divisor)
        )
        angle[waiting] = 2 * np.arctan2(np.sqrt(c * z), np.sqrt(1 - z))
        waiting, attempt = waiting[~(log_ratio >= np.log(test))], attempt + 1
    return angle


def _first_guess(tail: Column, kappa: Column, log_wanted: Column) -> Column:
    # 2 sqrt(kappa) sin(angle / 2) is nearly normal, and the density is nearly flat around pi.
    spread = 2 * np.sqrt(kappa)
    cut = scipy.special.ndtr(-spread)
    as_normal = 2 * np.arcsin(np.minimum(-scipy.special.ndtri(cut + tail * (1 - 2 * cut)) / spread, 1))
    as_flat = np.pi - np.exp(np.minimum(log_wanted + 2 * kappa, 2))
    return np.clip(np.maximum(as_normal, as_flat), 0, np.nextafter(np.pi, 0))


def _tail_over_density(angle: Column, kappa: Column) -> Column:
    """Return the mass beyond `angle` divided by the density there, by Gauss-Legendre quadrature."""
    level = np.sin(angle / 2) ** 2
    end = 2 * np.arcsin(np.sqrt(np.minimum(level + _NEGLIGIBLE_DROP / (2 * kappa), 1)))
    half = (end - angle) / 2
    total = np.zeros_like(angle)
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        total += weight * np.exp(2 * kappa * (level - np.sin((angle + half * (1 + node)) / 2) ** 2))
    return total * half


def pick_index(u: Column, count: int) -> Column:
    """Return a whole number from 0 to `count - 1`, each equally likely."""
    return np.minimum(np.floor(u * count), count - 1)


def categorical(u: Column, *weights: Column) -> Column:
    """Return an index with a probability in proportion to its weight."""
    cumulative = np.array(weights).cumsum(axis=0)
    index = (cumulative <= u * cumulative[-1]).sum(axis=0)
    return np.where(np.isfinite(cumulative[-1]), index, np.nan)


def _uniform(u: Column, low: Column, high: Column) -> Column:
    return low + u * (high - low)


def _laplace(u: Column, mean: Column, scale: Column) -> Column:
    return mean + scale * np.where(u < 0.5, np.log(2 * u), -np.log(2 * (1 - u)))


def _laplace_log_cdf(z: Column) -> Column:
    return np.where(z < 0, z + _LOG_HALF, np.log1p(-0.5 * np.exp(-np.abs(z))))


def _truncated(
    log_cdf: _Curve, lower_quantile: _Curve, u: Column, mean: Column, scale: Column, low: Column, high: Column
) -> Column:
    """Return the quantile `u` of a truncated symmetric distribution.

    It works in logarithms, from the nearer tail, so that far tails stay accurate.
    """
    a, b = (low - mean) / scale, (high - mean) / scale
    log_u, log_rest = np.log(u), np.log(1 - u)
    log_mass = np.logaddexp(log_cdf(a) + log_rest, log_cdf(b) + log_u)
    upper = log_mass > _LOG_HALF
    log_mass[upper] = np.logaddexp(log_cdf(-a[upper]) + log_rest[upper], log_cdf(-b[upper]) + log_u[upper])
    value = mean + scale * np.where(upper, -1, 1) * lower_quantile(log_mass)
    if np.count_nonzero(is_flat := (b - a) * np.maximum(1, np.abs(a)) < _FLAT):
        value = np.where(is_flat, _uniform(u, low, high), value)
    value = np.where(scale == 0, mean, value)
    # The exact value lies inside the interval: this removes rounding only.
    return np.where(np.isfinite(value), np.clip(value, low, high), np.nan)


def _not_negative(name: str) -> Rule:
    return Rule(f"{name} must not be negative", lambda *arguments: arguments[1] < 0)


def _truncated_operation(spread: str, log_cdf: _Curve, lower_quantile: _Curve) -> Operation:
    no_mass = Rule(
        f"with a {spread} of 0, the mean must lie between low and high",
        lambda mean, scale, low, high: (scale == 0) & ((mean < low) | (mean > high)),
    )
    return Operation(
        partial(_truncated, log_cdf, lower_quantile),
        ("mean", spread, "low", "high"),
        UNIT_INTERVAL,
        (_not_negative(spread), ORDERED_BOUNDS, no_mass),
    )


DRAWS = {
    "uniform": Operation(_uniform, ("low", "high"), rules=(ORDERED_BOUNDS,)),
    "normal": Operation(
        lambda u, mean, std: mean + std * scipy.special.ndtri(u),
        ("mean", "std"),
        rules=(_not_negative("std"),),
    ),
    "truncnormal": _truncated_operation(
        "std", lambda z: scipy.special.log_ndtr(z), lambda log_mass: scipy.special.ndtri_exp(log_mass)
    ),
    "laplace": Operation(_laplace, ("mean", "scale"), rules=(_not_negative("scale"),)),
    "trunclaplace": _truncated_operation("scale", _laplace_log_cdf, lambda log_mass: log_mass - _LOG_HALF),
    "beta": Operation(
        lambda u, a, b: scipy.special.betaincinv(a, b, u),
        ("a", "b"),
        rules=(Rule("a and b must be positive", lambda a, b: (a <= 0) | (b <= 0)),),
    ),
    "vonmises": Operation(
        lambda u, mean, kappa: wrap(mean + von_mises_angle(u, kappa) / np.pi),
        ("mean", "kappa"),
        rules=(_not_negative("kappa"),),
    ),
    "bernoulli": Operation(
        lambda u, p: u >= 1 - p, ("p",), rules=(Rule("p must lie in [0, 1]", lambda p: (p < 0) | (p > 1)),)
    ),
    "categorical": Operation(
        categorical,
        ("weights",),
        rules=(
            Rule("weights must not be negative", lambda *weights: (np.array(weights) < 0).any(axis=0)),
            Rule("a weight must be positive", lambda *weights: (np.array(weights) == 0).all(axis=0)),
        ),
        takes_list=True,
    ),
    # The parser turns choice([a, b]) into [a, b][index], and this draws the index.
    "choice": Operation(pick_index, ("values",), takes_list=True),
    # Its noise comes from `Rows.balanced_noise`, under which the classes take turns.
    "balanced": Operation(pick_index, ("classes",)),
}

# Internal steps of the joint draws, which no expression can call. Their names appear in errors.
JOINT_STEPS = {
    "vmf": Operation(
        fisher_angle,
        ("kappa", "dim"),
        rules=(Rule("kappa must not be negative", lambda kappa, _: kappa < 0),),
    ),
    "mvnormal": Operation(
        np.sqrt, ("x",), rules=(Rule("the cov is not positive definite", lambda x: x <= 0),)
    ),
    "length of a direction": Operation(
        lambda x: x, ("x",), rules=(Rule("the direction of vmf() has no length", lambda x: x == 0),)
    ),
}
