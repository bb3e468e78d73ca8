"""Johnson et al.'s own scheme for their full model, corrected to sample equation 4, and compiled by Numba.

Every quantity is updated on its own. The biases' prior is counted once for each (item, group) pair, the means
of the precisions move by Metropolis, and a tied utility may pass the others of its tie.

With `printed`, it follows the paper's steps 4 to 6 instead. A bias then counts once for each procedure in its group's
precision, and the prior on each mean of precisions is multiplied by that mean to the power -2. That is improper, so the
means are kept above 1.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

import rankjax as rj

compiled = numba.njit(nogil=True)


@compiled
def truncated(mean: float, sd: float, lower: float, upper: float) -> float:
    """By rejection from a normal, a uniform or an exponential, whichever fits the interval (Robert, 1995)."""
    a, b, sign = (lower - mean) / sd, (upper - mean) / sd, 1.0
    if a + b < 0:
        a, b, sign = -b, -a, -1.0
    while True:
        if (b - a) * max(a, 1.0) < 2:
            x = a + (b - a) * np.random.random()
            kept = np.random.random() < math.exp((max(a, 0.0) ** 2 - x * x) / 2)
        elif a > 0.4:
            rate = (a + math.sqrt(a * a + 4)) / 2
            x = a + np.random.exponential(1 / rate)
            kept = x < b and np.random.random() < math.exp(-((x - rate) ** 2) / 2)
        else:
            x = np.random.normal()
            kept = a < x < b
        if kept:
            return mean + sign * sd * x


@compiled
def tie_terms(z: np.ndarray, tier: np.ndarray, start: int, end: int, kappa: float) -> float:
    """The log of equation 2 over the entries from `start` to `end`, which are whole tiers."""
    total, floor, at = 0.0, math.inf, start
    while at < end:
        top, bottom, level = z[at], z[at], tier[at]
        while at < end and tier[at] == level:
            top, bottom, at = max(top, z[at]), min(bottom, z[at]), at + 1
        total += math.log(max(-math.expm1((top - floor) / kappa), 1e-300)) - (top - bottom) / kappa
        floor = bottom
    return total


@compiled
def hyper_density(values: np.ndarray, mean: float, shape: float, printed: bool) -> float:
    """Of the precisions, and of the logarithms of their mean and shape."""
    if printed and mean < 1:
        return -math.inf
    gamma = (
        len(values) * (shape * math.log(shape / mean) - math.lgamma(shape))
        + shape * np.log(values).sum()
        - shape / mean * values.sum()
    )
    return gamma + (-1 if printed else 1) * math.log(mean) - 0.05 * mean - 1.17 * math.log(shape) - 0.65 / shape


@compiled
def chain(
    seed: int,
    sweeps: int,
    thin: int,
    start: np.ndarray,
    item: np.ndarray,
    tier: np.ndarray,
    cell: np.ndarray,
    cells: np.ndarray,
    span: np.ndarray,
    printed: bool,
) -> np.ndarray:
    np.random.seed(seed)
    rankings, items, groups = len(start) - 1, item.max() + 1, cells.max() + 1
    z, theta, eta = -0.3 * tier, np.zeros(items), np.zeros(len(cells))
    gamma, tau, hyper, kappa = (
        np.full(rankings, 5.0),
        np.full(groups, 20.0),
        np.array([20.0, 1.0, 20.0, 1.0]),
        0.25,
    )
    kept = np.empty((sweeps // thin, items + rankings + groups + len(cells) + 5))
    for sweep in range(sweeps):
        c, d = np.zeros(items), np.ones(items)
        for j in range(rankings):
            for e in range(start[j], start[j + 1]):
                c[item[e]] += gamma[j] * (z[e] - eta[cell[e]])
                d[item[e]] += gamma[j]
        theta = c / d + np.random.standard_normal(items) / np.sqrt(d)
        c, d = np.zeros(len(cells)), tau[cells]
        for j in range(rankings):
            for e in range(start[j], start[j + 1]):
                c[cell[e]] += gamma[j] * (z[e] - theta[item[e]])
                d[cell[e]] += gamma[j]
        eta = c / d + np.random.standard_normal(len(cells)) / np.sqrt(d)
        for j in range(rankings):
            squares = 0.0
            for e in range(start[j], start[j + 1]):
                squares += (z[e] - theta[item[e]] - eta[cell[e]]) ** 2
            gamma[j] = np.random.gamma(
                hyper[1] + (start[j + 1] - start[j]) / 2, 1 / (hyper[1] / hyper[0] + squares / 2)
            )
        counted = cell if printed else np.arange(len(cells))
        counts, sums = np.bincount(cells[counted]), np.bincount(cells[counted], eta[counted] ** 2)
        for k in range(groups):
            tau[k] = np.random.gamma(hyper[3] + counts[k] / 2, 1 / (hyper[3] / hyper[2] + sums[k] / 2))
        for index in range(4):
            values, first, proposal = (gamma, 0, hyper.copy()) if index < 2 else (tau, 2, hyper.copy())
            proposal[index] *= math.exp(np.random.normal() * (0.7 if index < 2 else 1.2))
            gain = hyper_density(values, proposal[first], proposal[first + 1], printed) - hyper_density(
                values, hyper[first], hyper[first + 1], printed
            )
            hyper = proposal if math.log(np.random.random()) < gain else hyper
        proposed, gain = kappa * math.exp(np.random.normal() * 0.6), 0.0
        for j in range(rankings):
            for e in range(start[j], start[j + 1]):
                lower, upper, old = -math.inf, math.inf, z[e]
                for other in range(span[e, 0], span[e, 1]):
                    lower = max(lower, z[other]) if tier[other] > tier[e] else lower
                    upper = min(upper, z[other]) if tier[other] < tier[e] else upper
                before = tie_terms(z, tier, span[e, 0], span[e, 1], kappa)
                z[e] = truncated(theta[item[e]] + eta[cell[e]], gamma[j] ** -0.5, lower, upper)
                if math.log(np.random.random()) > tie_terms(z, tier, span[e, 0], span[e, 1], kappa) - before:
                    z[e] = old
            gain += tie_terms(z, tier, start[j], start[j + 1], proposed) - tie_terms(
                z, tier, start[j], start[j + 1], kappa
            )
        kappa = proposed if math.log(np.random.random()) < gain + math.log(proposed / kappa) else kappa
        if sweep % thin == 0:
            kept[sweep // thin] = np.concatenate((theta, gamma, tau, eta, hyper, np.array([kappa])))
    return kept


def run(data: rj.Rankings, sweeps: int, chains: int, *, printed: bool = False) -> np.ndarray:
    """(chain, draw, parameter): locations, precisions, the groups' precisions, biases, hyperparameters and kappa."""
    pairs, cell = np.unique(data.group[data.row] * len(data.items) + data.item, return_inverse=True)
    place = data.row * 1000 + data.tier
    span = np.stack([np.searchsorted(place, place - 1), np.searchsorted(place, place + 2)], axis=1)
    arrays = (data.start, data.item, data.tier, cell, pairs // len(data.items), span, printed)
    with ThreadPoolExecutor(chains) as pool:
        return np.stack(
            list(pool.map(lambda seed: chain(seed, sweeps, max(sweeps // 5000, 1), *arrays), range(chains)))
        )
