"""The pairs of items that rankings compare."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from rankjax.data.limits import check_pair_table
from rankjax.data.rankings import Rankings

# A pair costs about this many times as much when it is indexed as when it is compared in a table of all items.
_INDEXING_COST = 5


def _tables(data: Rankings) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of rankings of one length: their rows, and a (place, ranking) table of their entries."""
    for length in np.unique(data.length):
        every = np.flatnonzero(data.length == length)
        for rows in np.array_split(every, min(-(-len(every) * int(length) // 2**17), len(every))):
            yield rows, data.start[rows] + np.arange(length)[:, None]


def _pairs(tier: np.ndarray, values: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """From (place, ranking) tables, at each distance: the earlier value, the later one, and whether they are untied."""
    for distance in range(1, len(tier)):
        yield values[:-distance], values[distance:], tier[:-distance] != tier[distance:]


def wins(data: Rankings, items: np.ndarray | None = None) -> np.ndarray:
    """The total weight of the rankings that put item i strictly before item j, among all items or some."""
    items = np.arange(len(data.items)) if items is None else items
    count = len(items)
    check_pair_table(count, bytes_each=24)
    # Items that are not wanted share a spare last position.
    position = np.full(len(data.items), count)
    position[items] = np.arange(count)
    dense = count**2 * len(data) < _INDEXING_COST * float(data.length.astype(float) @ data.length)
    return (_dense_wins if dense else _sparse_wins)(data, position, count)


def _sparse_wins(data: Rankings, position: np.ndarray, count: int) -> np.ndarray:
    item, total = position[data.item], np.zeros((count + 1) ** 2)
    for rows, entries in _tables(data):
        weight = data.weight[rows]
        for earlier, later, untied in _pairs(data.tier[entries], item[entries]):
            np.add.at(total, (earlier * (count + 1) + later).ravel(), (weight * untied).ravel())
    result = total.reshape(count + 1, -1)
    if data.below and not data.complete:
        # A listed item also beats every item that its ranking leaves out.
        listed = sparse.csr_array((np.ones(len(item)), item, data.start), shape=(len(data), count + 1))
        together = (listed.T @ (listed * data.weight[:, None])).toarray()
        result += np.diag(together)[:, None] - together
    return result[:count, :count]


def _dense_wins(data: Rankings, position: np.ndarray, count: int) -> np.ndarray:
    total, rows = np.zeros((count, count)), max(2**18 // count, 1)
    for low in range(0, len(data), rows):
        weight = data.weight[low : low + rows]
        entries = slice(data.start[low], data.start[low + len(weight)])
        tier = np.full((count + 1, len(weight)), np.inf if data.below else np.nan, np.float32)
        tier[position[data.item[entries]], data.row[entries] - low] = data.tier[entries]
        plain = (weight == 1).all()
        for item in range(count):
            ahead = tier[item] < tier[:count]
            total[item] += (
                ahead.view(np.uint8).sum(axis=1, dtype=np.uint32) if plain else np.einsum("ir,r", ahead, weight)
            )
    return total


def agreement(data: Rankings, location: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each ranking, how many of its untied pairs are in the order of `location`, and how many against it.

    An item whose location is NaN is in no pair.
    """
    data = data.with_tails()
    value, counts = location[data.item], np.zeros((2, len(data)))
    for rows, entries in _tables(data):
        found = np.zeros((2, *entries.shape), np.int32)
        for earlier, later, untied in _pairs(data.tier[entries], value[entries]):
            found[0, : len(untied)] += untied & (earlier > later)
            found[1, : len(untied)] += untied & (earlier < later)
        counts[:, rows] = found.sum(axis=1)
    return counts[0], counts[1]
