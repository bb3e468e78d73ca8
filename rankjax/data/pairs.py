"""The pairs of items that rankings compare."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from rankjax.data.limits import check_pair_table
from rankjax.data.rankings import Rankings


def entry_pairs(data: Rankings) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of (earlier, later) entries of the same ranking, in different tiers. Stored entries only."""
    end = data.start[1:][data.row]
    first = np.arange(len(data.item))
    for distance in range(1, int(data.length.max())):
        first = first[first + distance < end[first]]
        apart = first[data.tier[first] != data.tier[first + distance]]
        yield apart, apart + distance


def wins(data: Rankings) -> np.ndarray:
    """The total weight of the rankings that put item i strictly before item j."""
    count = len(data.items)
    check_pair_table(count, bytes_each=24)
    weight, total = data.weight[data.row], np.zeros(count * count)
    for first, second in entry_pairs(data):
        np.add.at(total, data.item[first].astype(np.int64) * count + data.item[second], weight[first])
    result = total.reshape(count, count)
    if data.below and not data.complete:
        listed = sparse.csr_array((np.ones(len(weight)), data.item, data.start), shape=(len(data), count))
        together = (listed.T @ (listed * data.weight[:, None])).toarray()
        result += np.diag(together)[:, None] - together
    return result


def agreement(data: Rankings, location: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each ranking, how many of its untied pairs are in the order of `location`, and how many against it.

    An item whose location is NaN is in no pair.
    """
    data = data.with_tails()
    value, same, opposite = location[data.item], np.zeros(len(data)), np.zeros(len(data))
    for first, second in entry_pairs(data):
        same += np.bincount(data.row[first], value[first] > value[second], len(data))
        opposite += np.bincount(data.row[first], value[first] < value[second], len(data))
    return same, opposite
