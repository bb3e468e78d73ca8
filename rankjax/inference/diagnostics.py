"""Rank-normalised split R-hat and effective sample sizes (Vehtari et al., 2021), for many quantities at once."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy import fft, special

from rankjax.data.threads import cores

#: From this many chains, they start in nests that share a starting point, chain k in nest k mod NESTS. R-hat then
#: compares the nests (Margossian et al., 2024), which does not need each chain to be long.
MANY_CHAINS, NESTS = 32, 8


class Diagnostics(NamedTuple):
    """One value for each quantity. A quantity that never varies has an R-hat of 1 and a full sample."""

    rhat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray

    @property
    def ess(self) -> np.ndarray:
        return np.minimum(self.ess_bulk, self.ess_tail)


def diagnose(draws: np.ndarray) -> Diagnostics:
    """Diagnostics of (chain, draw, ...) values, flattened over the trailing axes."""
    chains, length = draws.shape[:2]
    flat = draws.reshape(chains, length, -1)
    batch = max(1, 2**18 // (chains * length))
    with ThreadPoolExecutor(cores()) as pool:
        parts = pool.map(lambda at: _diagnose(flat[:, :, at : at + batch]), range(0, flat.shape[2], batch))
        return Diagnostics(*(np.concatenate(values) for values in zip(*parts, strict=True)))


def classic_rhat(draws: np.ndarray) -> np.ndarray:
    """Gelman and Rubin's R-hat of (chain, draw, quantity) values, neither split nor rank-normalised."""
    return _rhat(np.moveaxis(draws, 2, 0).astype(np.float32))


def _diagnose(draws: np.ndarray) -> Diagnostics:
    half = draws.shape[1] // 2
    by_quantity = np.moveaxis(draws, 2, 0)
    split = np.concatenate([by_quantity[..., :half], by_quantity[..., -half:]], axis=1)
    scores, ordered = _normal_scores(split)
    last = ordered.shape[1] - 1

    def quantile(share: float) -> np.ndarray:
        return ordered[:, int(share * last), None, None]

    median = (quantile(0.5) + ordered[:, (last + 1) // 2, None, None]) / 2
    folded, _ = _normal_scores(np.abs(split - median))
    tails = [_ess((split <= quantile(share)).astype(np.float32)) for share in (0.05, 0.95)]
    rhat = _rhat if len(draws) < MANY_CHAINS else _nested_rhat
    return Diagnostics(np.maximum(rhat(scores), rhat(folded)), _ess(scores), np.minimum(*tails))


def _nested_rhat(split: np.ndarray) -> np.ndarray:
    """The halves of a nest stay apart, so that a drift which all nests share still shows."""
    quantities, chains, length = len(split), split.shape[1] // 2, split.shape[2]
    halves = split.reshape(quantities, 2, chains, length)[:, :, : chains // NESTS * NESTS]
    return _rhat(halves.reshape(quantities, 2, -1, NESTS, length).swapaxes(2, 3).reshape(quantities, 2 * NESTS, -1))


def _normal_scores(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's normal score among those of its quantity, and the sorted values. Ties share their mean rank."""
    flat = values.reshape(len(values), -1)
    count = flat.shape[1]
    order = np.argsort(flat, axis=1) + np.arange(len(flat))[:, None] * count
    ordered = flat.ravel()[order]
    distinct = np.ones(flat.shape, bool)
    distinct[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    first = np.flatnonzero(distinct)
    size = np.diff(first, append=flat.size)
    table = special.ndtri((np.arange(2 * count - 1) / 2 + 0.625) / (count + 0.25)).astype(np.float32)
    scores = np.empty(flat.size, np.float32)
    scores[order.ravel()] = np.repeat(table[2 * (first % count) + size - 1], size)
    return scores.reshape(values.shape), ordered


def _rhat(values: np.ndarray) -> np.ndarray:
    length = values.shape[2]
    within, between = values.var(axis=2, ddof=1).mean(axis=1), values.mean(axis=2).var(axis=1, ddof=1)
    return np.where(within + between > 1e-12, np.sqrt((length - 1) / length + between / np.maximum(within, 1e-12)), 1.0)


def _ess(values: np.ndarray) -> np.ndarray:
    _, chains, length = values.shape
    means = values.mean(axis=2, keepdims=True)
    size = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(values - means, size)
    covariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), size)[:, :length] / length
    variance = covariance[:, :1] + means.var(axis=1, ddof=1)
    correlation = 1 - (covariance[:, :1] * length / (length - 1) - covariance) / np.maximum(variance, 1e-12)
    correlation[:, 0] = 1

    # Geyer's initial monotone sequence, and the even lag that follows it.
    pairs = correlation[:, : (length - 1) // 2 * 2].reshape(len(values), -1, 2)
    sums = pairs.sum(axis=2)
    sums[:, -1] = -1
    stop = (sums <= 0).argmax(axis=1)
    monotone = np.maximum(np.minimum.accumulate(sums, axis=1), 0)
    time = 2 * monotone.sum(axis=1) - 1 + np.maximum(pairs[np.arange(len(values)), stop, 0], 0)
    total = chains * length
    return np.where(variance[:, 0] > 1e-12, total / np.maximum(time, 1 / np.log10(total)), total)
