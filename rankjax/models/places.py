"""The chances of coming first, last, or among the first few, under random utilities.

Utilities are simulated at quasi-random points. Given the others, an item's chance of beating them is known exactly, and
the mean of that is far more precise than a count of wins. It is also never 0.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

#: Chances by the name of their column, each with a last axis over the items.
Chances = dict[str, np.ndarray]


class Law(NamedTuple):
    """Of a standard utility: its quantiles, and the chances that it lies below and above a value."""

    quantile: Callable[[np.ndarray], np.ndarray]
    below: Callable[[np.ndarray], np.ndarray]
    above: Callable[[np.ndarray], np.ndarray]


NORMAL = Law(special.ndtri, special.ndtr, lambda x: special.ndtr(-x))
GUMBEL = Law(
    lambda u: -np.log(-np.log(u)),
    lambda x: np.exp(-np.exp(-np.maximum(x, -50))),
    lambda x: -np.expm1(-np.exp(-np.maximum(x, -50))),
)


def points(count: int, dimensions: int) -> np.ndarray:
    """So many points, a power of two, spread evenly inside the unit cube."""
    # Imported late, because it is slow to import.
    from scipy.stats import qmc

    sequence = qmc.Sobol if dimensions <= 1000 else qmc.LatinHypercube
    return np.clip(sequence(dimensions, rng=0).random(count), 1e-9, 1 - 1e-9)


def chance_in_first(utility: np.ndarray, count: int, exceeds: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """From (point, item) utilities, and each one's chance of exceeding a level. The chances add up to `count`."""
    if count >= utility.shape[1]:
        return np.ones(utility.shape[1])
    ordered = np.sort(utility, axis=1)
    inside, outside = ordered[:, -count, None], ordered[:, -count - 1, None]
    chances = exceeds(np.where(utility >= inside, outside, inside)).mean(axis=0)
    # The sum's error is shared out in proportion to each chance's variance, which keeps them between 0 and 1.
    variance = chances * (1 - chances)
    return np.clip(chances + (count - chances.sum()) * variance / max(variance.sum(), 1e-300), 0, 1)


def with_interval(chance: np.ndarray, draws: np.ndarray, centre: np.ndarray) -> Chances:
    """The central 95% of (draw, item) chances, whose common error is their `centre`'s departure from `chance`."""
    ends, now, wanted = (
        special.logit(np.clip(x, 1e-300, 1 - 1e-15))
        for x in (np.quantile(draws, [0.025, 0.975], axis=0), centre, chance)
    )
    low, high = special.expit(ends - now + wanted)
    return {"first": chance, "first_low": np.minimum(low, chance), "first_high": np.maximum(high, chance)}
