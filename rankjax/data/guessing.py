"""A quick look at whether any rankers answer at random or in reverse, to spare other data the cost of allowing for it.

Take the correlation r between a ranker's ranks and the other rankings' mean ranks, with n degrees of freedom. Then
atanh(r) is about Normal(atanh(rho), 1 / (n - 2)). For an honest ranker rho = ceiling * signal / hypot(signal, noise),
with a log-normal noise, for one who guesses it is 0, and for one who answers in reverse it is negative.
"""

from dataclasses import replace

import numpy as np
from scipy import optimize, special

from rankjax.data import rankers
from rankjax.data.rankings import Rankings

# The gain in log-likelihood that counts as a sign of guessing. It is low, since a false alarm costs only time, and
# grows with the number of rankers, since the approximation's own error does.
_LEAST_GAIN, _GAIN_EACH = 0.4, 5e-4
_MOST_ENTRIES = 100_000


def suspected(data: Rankings, may_guess: np.ndarray) -> bool:
    """Whether such rankers, among those who `may_guess`, explain the correlations better than noise alone does."""
    length = len(data.items) if data.below else data.length.mean()
    if not data.survey and (data.weight != 1).any():
        size = int(min(np.ceil(data.total), _MOST_ENTRIES // length))
        rows = np.searchsorted(np.cumsum(data.weight), (np.arange(size) + 0.5) / size * data.weight.sum())
        may_guess = may_guess[rankers.ranker_of(data)[rows]]
        data = replace(data.take(rows), weight=np.ones(size), ranker=None, ranker_names=())
    stride = int(np.ceil(len(data) * length / _MOST_ENTRIES))
    data = data.take(rankers.ranker_of(data) % stride == 0) if stride > 1 and data.ranker_count > 100 * stride else data
    may_guess = may_guess if data.ranker is not None or len(data) == len(may_guess) else may_guess[::stride]
    correlation, freedom = _correlations(data.with_tails())
    known = may_guess & (freedom > 2)
    if not known.any():
        return False
    # Rounded, so that few different cases are left.
    cases = np.round([20 * np.arctanh(np.clip(correlation[known], -0.99, 0.99)), 5 * np.log(freedom[known] - 2)])
    (score, precision), count = np.unique(cases, axis=1, return_counts=True)
    score, precision = score / 20, np.exp(precision / 5)
    nodes, weights = special.roots_hermitenorm(21)

    def loss(parameters: np.ndarray, allowed: bool) -> float:
        log_signal, diversity, ceiling = parameters[:3]
        signal, (guessing, reversing) = np.exp(log_signal + diversity * nodes), allowed * parameters[3:]
        centre = np.arctanh(ceiling * signal / np.hypot(1, signal))
        honest, mirrored = (
            np.exp(-precision[:, None] * (x[:, None] - centre) ** 2 / 2) @ (weights / weights.sum())
            for x in (score, -score)
        )
        careless = guessing * np.exp(-precision * score**2 / 2) + reversing * mirrored
        return -count @ np.log((1 - guessing - reversing) * honest + careless + 1e-30) + diversity**2 / 2

    start = [np.log(np.sinh(max(np.median(score), 0.1))), 0.4, 0.97, 0.05, 0.05]
    bounds = [(-4, 4), (0, 3), (0.9, 0.999), (0, 0.4), (0, 0.3)]
    without, mixed = (optimize.minimize(loss, start, (x,), bounds=bounds, tol=1e-7).fun for x in (False, True))
    return bool(without - mixed > _LEAST_GAIN + _GAIN_EACH * count.sum())


def _correlations(data: Rankings) -> tuple[np.ndarray, np.ndarray]:
    ranker, length = rankers.ranker_of(data), data.length[data.row]
    own = data.midranks() / (length + 1) - 0.5
    others = (np.bincount(data.item, own)[data.item] - own) / np.maximum(np.bincount(data.item)[data.item] - 1, 1)
    others -= np.bincount(data.row, others)[data.row] / length
    informative = data.tier_count > 1
    count = len(data) if data.ranker is None else data.ranker_count
    product, first, second = (
        np.bincount(ranker, informative * np.bincount(data.row, x), count) for x in (own * others, own**2, others**2)
    )
    return product / np.sqrt(first * second + 1e-30), np.bincount(ranker, informative * (data.length - 1), count)
