"""The pairs of items that rankings compare."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from rankjax.data.limits import check_pair_table
from rankjax.data.rankings import Rankings


def entry_pairs(data: Rankings, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of (earlier, later) entries of the same ranking, in different tiers, among the wanted stored ones."""
    entry = np.flatnonzero(wanted)
    row, tier = np.append(data.row[entry], np.int32(-1)), data.tier[entry]
    first, distance = np.arange(len(entry)), 1
    while len(first := first[row[first] == row[first + distance]]):
        apart = first[tier[first] != tier[first + distance]]
        yield entry[apart], entry[apart + distance]
        distance += 1


def wins(data: Rankings, items: np.ndarray | None = None) -> np.ndarray:
    """The total weight of the rankings that put item i strictly before item j, among all items or some."""
    items = np.arange(len(data.items)) if items is None else items
    count = len(items)
    check_pair_table(count, bytes_each=24)
    position = np.full(len(data.items), count)
    position[items] = np.arange(count)
    if count**2 * len(data) < 30 * float(data.length.astype(float) @ data.length):
        return _dense_wins(data, position, count)
    weight, item, total = data.weight[data.row], position[data.item], np.zeros((count + 1) ** 2)
    for first, second in entry_pairs(data, item < count):
        np.add.at(total, item[first] * (count + 1) + item[second], weight[first])
    result = total.reshape(count + 1, -1)
    if data.below and not data.complete:
        listed = sparse.csr_array((np.ones(len(weight)), item, data.start), shape=(len(data), count + 1))
        together = (listed.T @ (listed * data.weight[:, None])).toarray()
        result += np.diag(together)[:, None] - together
    return result[:count, :count]


def _dense_wins(data: Rankings, position: np.ndarray, count: int) -> np.ndarray:
    """From a table of tiers, whose comparisons are some thirty times cheaper than indexing pair by pair."""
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
    # Rankings of one length form a table, in which a pair's later entry is so many rows further down.
    for length in np.unique(data.length):
        every = np.flatnonzero(data.length == length)
        for rows in np.array_split(every, -(-len(every) * int(length) // 2**17)):
            entries = data.start[rows] + np.arange(length)[:, None]
            own, tier, found = value[entries], data.tier[entries], np.zeros((2, length, len(rows)), np.int32)
            for distance in range(1, length):
                apart = tier[:-distance] != tier[distance:]
                found[0, distance:] += apart & (own[:-distance] > own[distance:])
                found[1, distance:] += apart & (own[:-distance] < own[distance:])
            counts[:, rows] = found.sum(axis=1)
    return counts[0], counts[1]
