"""Slow float64 references that share no code with rankjax."""

from itertools import permutations, product

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import cumulative_trapezoid

from rankjax.inference.diagnostics import diagnose


def normal_order_log_prob(location, scale, points=40_001):
    """log P(utility 0 > utility 1 > ...), by Richardson's extrapolation of a very fine trapezoid rule."""
    location, scale = np.asarray(location, float), np.asarray(scale, float)

    def trapezoid(points):
        x = np.linspace((location - 8 * scale).min(), (location + 8 * scale).max(), points).astype(np.longdouble)
        below = np.ones_like(x)
        for mean, sd in zip(location[::-1], scale[::-1], strict=True):
            below = cumulative_trapezoid(
                np.exp(stats.norm.logpdf(np.float64(x), mean, sd).astype(np.longdouble)) * below, x, initial=0
            )
        return float(np.log(below[-1]))

    return (4 * trapezoid(points) - trapezoid(points // 2 + 1)) / 3


def luce_order_log_prob(location):
    location = np.asarray(location, float)
    return float((location - np.logaddexp.accumulate(location[::-1])[::-1]).sum())


def over_tie_orders(log_prob, tiers):
    """The log of the sum, over all orders within tiers, of a function of a strict order."""
    return np.logaddexp.reduce(
        [log_prob([item for tier in order for item in tier]) for order in product(*map(permutations, tiers))]
    )


def kendall(order, other):
    place = {item: index for index, item in enumerate(other)}
    return sum(place[a] > place[b] for index, a in enumerate(order) for b in order[index + 1 :])


def assert_same_posterior(found, expected, names):
    for name in names:
        first, second = (
            np.log(x.draws[name]) if name in ("noise", "trend_scale") else x.draws[name] for x in (found, expected)
        )
        deviation = second.std(axis=(0, 1))
        error = np.sqrt(1 / diagnose(first).ess_bulk + 1 / diagnose(second).ess_bulk)
        error = deviation * error.reshape(deviation.shape)
        assert (abs(first.mean(axis=(0, 1)) - second.mean(axis=(0, 1))) < 4.5 * error).all(), name
        assert np.median(first.std(axis=(0, 1)) / deviation) == pytest.approx(1, abs=0.15), name
