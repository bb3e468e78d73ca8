"""Rankings as paths from one root, in which equal beginnings and equal tails are found once."""

from typing import NamedTuple

import numpy as np

from rankjax.data import graph, ragged
from rankjax.data.rankings import Rankings
from rankjax.layout.tree import MEMBERS, TAIL


class Nodes(NamedTuple):
    """All but the root, which has the number 0. The others are numbered from 1. See `layout.tree.Steps`."""

    #: (node, fan).
    parent: np.ndarray
    content: np.ndarray
    tied: np.ndarray
    follows: np.ndarray
    #: Higher than that of any of its parents.
    level: np.ndarray


class Paths(NamedTuple):
    nodes: Nodes
    #: The items of the different ties, end to end, and the size of each.
    members: np.ndarray
    size: np.ndarray
    #: See `layout.tree.Tree`.
    tails: np.ndarray
    leaf: np.ndarray


def paths(data: Rankings, close: bool) -> Paths:
    items, size = len(data.items), data.tier_sizes()
    head, first = ragged.starts(size)[:-1], ragged.starts(data.tier_count)[:-1]
    unlisted = data.below & (data.length < items)
    stored_tail = data.tailed if close else ~unlisted
    ranked = data.tier_count - stored_tail
    is_ranked = ragged.positions(data.tier_count) < np.repeat(ranked, data.tier_count)
    hashes = graph.hash_factors(data)[0][data.item]

    tied, content = np.flatnonzero(is_ranked & (size > 1)), data.item[head].astype(np.int64)
    tie, example = graph.numbered(np.add.reduceat(hashes, head)[tied])
    content[tied], example = items + tie, tied[example]
    members, sizes = data.item[ragged.ranges(head[example], size[example])], size[example]

    # A last single item needs no node, because nothing is put below it but the tail.
    final = content[first + ranked - 1]
    length, node, levels, nodes = ranked - (final < items), np.zeros(len(data), np.int64), [np.zeros((4, 0), int)], 1
    for level in range(length.max()):
        rows = np.flatnonzero(length > level)
        own, last = content[first[rows] + level], ranked[rows] == level + 1
        number, example = graph.numbered((node[rows] * (items + len(sizes)) + own) * 2 + last)
        levels.append(np.array([node[rows], own, last * TAIL, 0 * own + level])[:, example])
        node[rows], nodes = nodes + number, nodes + len(example)
    parent, own, follows, depth = np.hstack(levels)
    found = Nodes(parent[:, None], (own - items * (own >= items))[:, None], own >= items, follows, depth)

    # What is unlisted is all items less the listed ones, unless it is quicker to name.
    count = np.where(unlisted, data.length, stored_tail * size[first + data.tier_count - 1])
    before = np.append(np.uint64(0), np.cumsum(hashes))
    tail, example = graph.numbered(before[data.start[1:]] - before[data.start[1:] - count] + unlisted)
    tails = _tails(data, example, count[example], unlisted[example])
    return Paths(found, members, sizes, tails, np.stack([node, np.minimum(final, items), tail]))


def with_subsets(whole: Paths, items: int, fan: int) -> Paths:
    """With a node for each subset of a tie. A node's level is then the number of items that come before its last."""
    nodes, tied = whole.nodes, np.flatnonzero(whole.nodes.tied)
    size = np.ones(len(nodes.tied), int)
    size[tied] = whole.size[nodes.content[tied, 0]]
    placed = np.append(0, size)
    for own in np.split(np.arange(len(size)), np.flatnonzero(np.diff(nodes.level)) + 1):
        placed[own + 1] += placed[nodes.parent[own, 0]]
    parent, content = np.tile(nodes.parent, fan), np.tile(nodes.content, fan)
    parts, count = [Nodes(parent, content, nodes.tied, nodes.follows, placed[1:] - 1)], len(placed)
    for members in np.unique(size[tied]):
        own, subset = np.flatnonzero(size == members), np.arange(1, 2**members)[:, None]
        number = count + np.arange(len(own) * (len(subset) - 1)).reshape(len(own), -1)
        count, number = count + number.size, np.column_stack([nodes.parent[own, 0], number, own + 1])
        # In place of a member that it lacks, a subset repeats its first, with no item.
        bit = 1 << np.arange(fan)
        has, first = subset & bit > 0, ragged.starts(whole.size)[nodes.content[own]]
        parents = number[:, subset ^ np.where(has, bit, subset & -subset)]
        contents = np.where(has, whole.members[first + np.minimum(np.arange(fan), members - 1)][:, None], items)
        parent[own], content[own] = parents[:, -1], contents[:, -1]
        level = (placed[own + 1, None] - members - 1 + has[:-1].sum(axis=1)).ravel()
        inner = (x[:, :-1].reshape(-1, fan) for x in (parents, contents))
        parts.append(Nodes(next(inner), next(inner), level >= 0, np.full(len(level), MEMBERS), level))
    joined = Nodes(*map(np.concatenate, zip(*parts, strict=True)))
    return whole._replace(nodes=joined, members=whole.members[:0], size=whole.size[:0])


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
    table = np.full((int(length.max(initial=1)), len(rows)), 2 * items + 1)
    table[ragged.positions(length), owner[order]] = term[order]
    return table
