"""Building the `Tree` of some rankings. Arrays stay on the host."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from rankjax.data import graph, ragged
from rankjax.data.rankings import Rankings
from rankjax.data.shapes import room
from rankjax.layout.tree import Steps, Tree

# A tree holds about this many entries, where a tied one counts as so many. Its rows then stay in the cache.
_ENTRIES, _TIED = 60_000, 12
# Starting a step costs as much as computing this many of its single items.
_STEP_COST = 24


class _Level(NamedTuple):
    """The nodes at one depth: each one's parent among all nodes, its item or tie, and whether it is a last tie."""

    parent: np.ndarray
    content: np.ndarray
    last: np.ndarray


class _Paths(NamedTuple):
    levels: list[_Level]
    members: np.ndarray
    tails: np.ndarray
    leaf: np.ndarray
    depth: int


def to_tree(data: Rankings, *, close: bool = False, multiple: int = 1) -> Tree:
    """As trees whose number is a `multiple`. Under `close` ties a last tier differs from a tail.

    Every ranking must order something, unless ties are close.
    """
    load = np.cumsum((data.length + (_TIED - 1) * (data.length - data.tier_count))[order := _by_beginning(data)])
    count = multiple * -(-int(load[-1]) // (_ENTRIES * multiple))
    parts = np.split(order, np.searchsorted(load, np.arange(1, count) * load[-1] / count, side="right"))
    paths = [_paths(data.take(rows if len(rows) else order[:1]), close) for rows in parts]
    items, depth = len(data.items), max(each.depth for each in paths)
    sizes = [np.array([np.bincount(x.content >= items, minlength=2) for x in each.levels]) for each in paths]
    widths = _widths(np.concatenate([x.reshape(-1, 2) for x in sizes]))
    largest = max(int(each.members.sum(axis=1).max(initial=0)) for each in paths)
    trees = []
    for each, rows in zip(paths, parts, strict=True):
        steps, place = _steps(each.levels, items, widths)
        leaf, size = np.vstack([place[each.leaf[:1]], each.leaf[1:]]), each.members.sum(axis=1)
        own = (rows, data.weight[rows]) if len(rows) else (order[:1], np.zeros(1))
        fields: Any = (steps, each.members, size, each.tails, leaf, *own, depth, largest)
        trees.append(Tree(*fields))
    return _stacked(trees, items)


def by_row(trees: Tree, values: np.ndarray) -> np.ndarray:
    """From (..., tree, ranking) values to one for each row of the data."""
    used = np.asarray(trees.weight) > 0
    return values[..., used][..., np.argsort(np.asarray(trees.row)[used])]


def _by_beginning(data: Rankings) -> np.ndarray:
    first = data.start[:-1]
    return np.lexsort([data.item[first + np.minimum(at, data.length - 1)] for at in (3, 2, 1, 0)])


def _paths(data: Rankings, close: bool) -> _Paths:
    items, size = len(data.items), data.tier_sizes()
    head, first = ragged.starts(size)[:-1], ragged.starts(data.tier_count)[:-1]
    unlisted = data.below & (data.length < items)
    stored_tail = data.tailed if close else ~unlisted
    ranked = data.tier_count - stored_tail
    is_ranked = ragged.positions(data.tier_count) < np.repeat(ranked, data.tier_count)
    hashes = graph.hash_factors(data)[0][data.item]

    tied, content = np.flatnonzero(is_ranked & (size > 1)), data.item[head].astype(np.int64)
    tie, example = numbered(np.add.reduceat(hashes, head)[tied])
    content[tied], example = items + tie, tied[example]
    members = np.zeros((len(example), items), np.float32)
    members[ragged.owners(size[example]), data.item[ragged.ranges(head[example], size[example])]] = 1

    # A last single item needs no node, because nothing is put below it but the tail.
    final = content[first + ranked - 1]
    length, node, levels, nodes = ranked - (final < items), np.zeros(len(data), np.int64), [], 1
    for level in range(length.max()):
        rows = np.flatnonzero(length > level)
        own, last = content[first[rows] + level], ranked[rows] == level + 1
        number, example = numbered((node[rows] * (items + len(members)) + own) * 2 + last)
        levels.append(_Level(node[rows[example]], own[example], last[example]))
        node[rows], nodes = nodes + number, nodes + len(example)

    # What is unlisted is all items less the listed ones, unless it is quicker to name.
    count = np.where(unlisted, data.length, stored_tail * size[first + data.tier_count - 1])
    before = np.append(np.uint64(0), np.cumsum(hashes))
    tail, example = numbered(before[data.start[1:]] - before[data.start[1:] - count] + unlisted)
    tails = _tails(data, example, count[example], unlisted[example])
    depth = int(data.length.max()) if data.below else items
    return _Paths(levels, members, tails, np.stack([node, np.minimum(final, items), tail]), min(depth, items - 1))


def _tails(data: Rankings, rows: np.ndarray, count: np.ndarray, unlisted: np.ndarray) -> np.ndarray:
    """The terms of these rankings' tails, which are their last `count` entries or all other items."""
    items, tail = len(data.items), ragged.owners(count)
    item = data.item[ragged.ranges(data.start[rows + 1] - count, count)]
    named = unlisted & (2 * count >= items)
    others = np.ones((named.sum(), items), bool)
    others[(np.cumsum(named) - 1)[tail[named[tail]]], item[named[tail]]] = False
    which, other = np.nonzero(others)
    whole, kept = np.flatnonzero(unlisted & ~named), ~named[tail]
    term = np.concatenate([(item + items * unlisted[tail])[kept], other, np.full(len(whole), 2 * items)])
    owner = np.concatenate([tail[kept], np.flatnonzero(named)[which], whole])
    order, length = np.argsort(owner, kind="stable"), np.bincount(owner, minlength=len(rows))
    table = np.full((max(length.max(), 1), len(rows)), 2 * items + 1)
    table[ragged.positions(length), owner[order]] = term[order]
    return table


def numbered(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A number from 0 for each key, and a position of each number."""
    number, different = pd.factorize(keys)
    example = np.empty(len(different), np.int64)
    example[number] = np.arange(len(keys))
    return number, example


def _widths(sizes: np.ndarray) -> np.ndarray:
    """The single items and the ties in a step, for levels with these (level, 2) numbers of each."""
    choices = [np.array([x, y]) for x in 2 ** np.arange(2, 10) for y in 2 ** np.arange(7) * sizes[:, 1].any()]
    return min(choices, key=lambda x: _step_counts(sizes, x).sum() * (_STEP_COST + x[0] + _STEP_COST * x[1]))


def _step_counts(sizes: np.ndarray, widths: np.ndarray) -> np.ndarray:
    return (-(-sizes // np.maximum(widths, 1))).max(axis=-1)


def _steps(levels: list[_Level], items: int, widths: np.ndarray) -> tuple[Steps, np.ndarray]:
    """Also each node's row."""
    width, places, done = widths.sum(), [np.full(1, -1)], 0
    for level in levels:
        tied = level.content >= items
        turn, column = np.divmod(np.where(tied, np.cumsum(tied), np.cumsum(~tied)) - 1, widths[tied * 1])
        places.append((done + turn) * width + column + widths[0] * tied)
        done += turn.max() + 1
    place = np.concatenate(places)
    table: Any = np.zeros((3, max(done, 1) * width), np.int64)
    for level, own in zip(levels, places[1:], strict=True):
        content = np.where(level.content < items, level.content, level.content - items)
        table[:, own] = place[level.parent] + 1, content, level.last
    parent, content, last = table.reshape(3, -1, width)
    return Steps(parent, content[:, : widths[0]], content[:, widths[0] :], last[:, widths[0] :] > 0), place + 1


def _stacked(trees: list[Tree], items: int) -> Tree:
    """Padded to one shape, which similar data then shares."""

    def stack(path: Any, *arrays: np.ndarray) -> np.ndarray:
        name, shape = path[-1].name, np.max([x.shape for x in arrays], axis=0)
        along = -1 if name in ("tails", "leaf") else 0
        # In eighths, so that a few steps are not padded to eight.
        shape[along] = room(8 * int(shape[along]), name) // 8 if shape[along] else 0
        fill = {"tails": 2 * items + 1, "members": 1, "size": items}.get(name, 0)
        padded = [np.pad(x, [(0, more) for more in shape - x.shape], constant_values=fill) for x in arrays]
        return np.stack(padded).astype({"last": bool, "members": np.float32, "weight": float}.get(name, np.int32))

    return jax.tree_util.tree_map_with_path(stack, *trees)
