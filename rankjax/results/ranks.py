"""Ranks from locations, within each set of compared items."""

import numpy as np

from rankjax.data import ragged
from rankjax.data.threads import in_threads


def ranks_within(location: np.ndarray, item_set: np.ndarray) -> np.ndarray:
    """Ranks from 1 of (sample, item) locations."""
    ranks = np.empty(location.shape, np.min_scalar_type(-location.shape[1] - 1))
    places = ragged.positions(np.bincount(item_set)) + 1
    batch = max(2**16 // location.shape[1], 1)

    def rank(at: int) -> None:
        order = _descending(location[at : at + batch])
        if item_set.any():
            order = np.take_along_axis(order, np.argsort(item_set[order], axis=1, kind="stable"), axis=1)
        np.put_along_axis(ranks[at : at + batch], order, places, axis=1)

    in_threads(rank, range(0, len(location), batch))
    return ranks


def _descending(values: np.ndarray) -> np.ndarray:
    """The order of each row. A sort is several times as fast as an argsort, so each value carries its column."""
    bits = (-values.astype(np.float32, copy=False)).view(np.int32)
    # As whole numbers, the bits of negative floats are in reverse order.
    keys = (bits ^ ((bits >> 31) & (2**31 - 1))).astype(np.int64) << 32
    keys |= np.arange(values.shape[1])
    keys.sort(axis=1)
    return keys & (2**32 - 1)


def rank_intervals(ranks: np.ndarray) -> np.ndarray:
    """The (2, item) ends of the central 95% of (sample, item) ranks."""
    ends = np.quantile(np.arange(len(ranks)), [0.025, 0.975], method="inverted_cdf").astype(int)

    def some(first: int) -> np.ndarray:
        """Every processor has a vectorised sort for 32 bits."""
        return np.sort(ranks[:, first : first + 64].T.astype(np.int32, order="C"))[:, ends]

    return np.concatenate(in_threads(some, range(0, ranks.shape[1], 64))).T


def superiority(ranks: np.ndarray) -> np.ndarray:
    """The share of (sample, item) ranks that put the row's item ahead of the column's, within one set."""
    by_item = np.ascontiguousarray(np.pad(ranks, ((0, -len(ranks) % 64), (0, 0))).T)
    ahead = np.zeros((len(by_item), len(by_item)))
    for at, own in enumerate(by_item[:-1], 1):
        ahead[at - 1, at:] = (
            np.bitwise_count(np.packbits(own < by_item[at:]).view(np.uint64)).reshape(len(by_item) - at, -1).sum(axis=1)
        )
    return (ahead + np.tril(len(ranks) - ahead.T, -1)) / len(ranks)


def discordant_pairs(ranks: np.ndarray, item_set: np.ndarray) -> np.ndarray:
    """Kendall's distance from each row of (sample, item) ranks to the order of the columns, within sets."""
    by_item, total = np.ascontiguousarray(ranks.T), np.zeros(len(ranks), np.int64)
    for index in np.unique(item_set):
        total += _inversions(by_item[item_set == index])
    return total


def _inversions(ranks: np.ndarray) -> np.ndarray:
    """Of (item, sample) ranks that differ within each sample, in time that grows as items^1.5.

    The pairs within a block of items are compared one by one. Those with earlier blocks are counted in a histogram.
    """
    size, total = max(128, int(4 * len(ranks) ** 0.5)), np.zeros(ranks.shape[1], np.int64)
    taken = np.zeros((int(ranks.max()) + 1 if len(ranks) > size else 0, ranks.shape[1]), bool)
    for first in range(0, len(ranks), size):
        block = ranks[first : first + size]
        for at in range(len(block) - 1):
            total += (block[at] > block[at + 1 :]).sum(axis=0, dtype=np.int32)
        if first:
            total += (first - np.take_along_axis(taken.cumsum(axis=0, dtype=np.int32), block, axis=0)).sum(axis=0)
        if len(taken):
            np.put_along_axis(taken, block, True, axis=0)
    return total
