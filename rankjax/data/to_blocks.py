"""Building the `Blocks` of some rankings. Arrays stay on the host."""

from dataclasses import replace
from functools import lru_cache
from itertools import chain, pairwise, permutations, product
from typing import Any

import jax
import numpy as np
from scipy import special

from rankjax.data import ragged
from rankjax.data.arrays import RankingArrays
from rankjax.data.features import centred
from rankjax.data.shapes import room
from rankjax.layout.blocks import EMPTY, Block, Blocks

# Up to this many orders of a ranking's ties, summing over them is cheaper than an integral.
_MAX_ORDERS = 250


def to_blocks(data: RankingArrays, block_cost: float = 30_000) -> Blocks:
    """Compiling one more block takes as long as computing `block_cost` slots throughout a fit."""
    data = data.with_tails()
    rows = np.flatnonzero(data.tier_count > 1)
    if len(data.item) == len(data) * int(data.tier_count.min()) and len(rows):
        blocks = [table_block(data, rows)]
    else:
        blocks = _blocks(data, rows, block_cost)
    every = np.concatenate([np.zeros(0, np.int32), *(block.row for block in blocks)])
    column: Any = np.full(len(data), len(every), np.int32)
    column[every[::-1]] = np.arange(len(every))[::-1]
    return Blocks(tuple(blocks), column, len(data.items))


def table_block(data: RankingArrays, rows: np.ndarray) -> Block:
    """Some rankings, as if they were strict, of data in which all have one length."""
    (rows, weight), features = _padded(data, rows), _features(data)

    def table(values: np.ndarray) -> Any:
        return np.ascontiguousarray(values.reshape(*values.shape[:-1], len(data), -1).take(rows, -2).swapaxes(-1, -2))

    item = table(data.item)
    return Block(item, rows, weight, len(item), 1, full=True, features=None if features is None else table(features))


def _features(data: RankingArrays) -> np.ndarray | None:
    return None if data.features is None else centred(data.features, data).T.astype(np.float32)


def _padded(data: RankingArrays, rows: np.ndarray) -> tuple[Any, Any]:
    extra = room(len(rows), "columns") - len(rows)
    return np.pad(rows, (0, extra), mode="edge").astype(np.int32), np.pad(data.weight[rows], (0, extra))


def split_block(block: Block, shard: int, shards: int, slots: int) -> Block:
    """One shard of a block, cut into equal chunks of about so many slots along a new first axis.

    Padding has weight 0.
    """
    columns = -(-len(block.row) // shards)
    count = -(-columns * len(block.item) // slots)
    width = -(-columns // (8 * count)) * 8
    wanted = shard * count * width + np.arange(count * width)

    def cut(values: np.ndarray) -> np.ndarray:
        taken = values.take(wanted, axis=-1, mode="clip").reshape(*values.shape[:-1], count, width)
        return np.ascontiguousarray(np.moveaxis(taken, -2, 0))

    chunks = jax.tree.map(cut, block)
    return replace(chunks, weight=chunks.weight * (wanted < len(block.row)).reshape(count, width))


def _blocks(data: RankingArrays, rows: np.ndarray, block_cost: float) -> list[Block]:
    size, features = data.tier_sizes(), _features(data)
    member, first = ragged.positions(size), ragged.starts(data.tier_count)
    last = first[1:] - 1
    rest = np.where(size[last] > 1, size[last], 0)
    size[last] = 1
    orders = np.exp(np.minimum(np.add.reduceat(special.gammaln(size + 1), first[:-1]), 10)).round().astype(int)
    listed = orders <= _MAX_ORDERS
    shapes = np.where(
        listed,
        [data.length - rest, np.ones_like(rest), rest, orders],
        [data.tier_count - (rest > 0), np.maximum.reduceat(size, first[:-1]), rest, np.ones_like(rest)],
    ).T
    blocks = []
    for chosen in _similar(shapes[rows], block_cost):
        own, weight = _padded(data, rows[chosen])
        tiers, width, depth, count = shapes[own].max(axis=0).tolist()
        entries, column = ragged.ranges(data.start[own], data.length[own]), ragged.owners(data.length[own])
        place, ranked = ragged.positions(data.length[own]), (data.length - rest)[own]
        slot = place if width == 1 else data.tier[entries] * width + member[entries]
        item: Any = np.full((tiers * width + depth, len(own)), EMPTY, np.int32)
        slot = np.where(place < ranked[column], slot, tiers * width + member[entries])
        item[slot, column] = data.item[entries]
        values: Any = None
        if features is not None:
            values = np.zeros((len(features), *item.shape), np.float32)
            values[:, slot, column] = features[:, entries]
        extra: list[Any] = [None, None]
        if count > 1:
            tables = [_orders(tuple(size[first[row] : last[row]]), tiers, count) for row in own]
            extra = [np.stack(tables, axis=2), orders[own].astype(np.int32)]
        blocks.append(Block(item, own, weight, tiers, width, extra[0], extra[1], features=values))
    return blocks


@lru_cache(maxsize=1024)
def _orders(sizes: tuple[int, ...], rows: int, count: int) -> np.ndarray:
    """All orders of the rows that keep tiers of these sizes in place, repeated to fill `count`."""
    ends = np.cumsum([0, *sizes]).tolist()
    within = [permutations(range(start, end)) for start, end in pairwise(ends)]
    found = [[*chain(*parts), *range(ends[-1], rows)] for parts in product(*within)]
    return np.resize(np.array(found, np.int32), (count, rows))


def _similar(shapes: np.ndarray, block_cost: float) -> list[np.ndarray]:
    """Group (tiers, members, rest, orders) shapes by powers of two, and merge groups where that wastes little."""
    codes = np.ceil(np.log2(shapes + 0.5)).astype(np.int64) @ [1, 1 << 6, 1 << 12, 1 << 18]
    groups = [np.flatnonzero(codes == code) for code in np.unique(codes)]
    bounds = [(len(group), shapes[group].max(axis=0)) for group in groups]

    def cost(group: tuple[int, np.ndarray]) -> float:
        count, (tiers, members, rest, orders) = group
        return count * float(orders) * (float(tiers) * members * (1 if members == 1 else 300) + rest)

    def joined(a: int, b: int) -> tuple[int, np.ndarray]:
        return bounds[a][0] + bounds[b][0], np.maximum(bounds[a][1], bounds[b][1])

    while True:
        pairs = [
            (a, b) for b in range(len(groups)) for a in range(b) if (bounds[a][1][1] == 1) == (bounds[b][1][1] == 1)
        ]
        waste, a, b = min(
            ((cost(joined(a, b)) - cost(bounds[a]) - cost(bounds[b]), a, b) for a, b in pairs),
            default=(np.inf, 0, 0),
        )
        if waste > max(block_cost, 0.1 * sum(map(cost, bounds))):
            return groups
        bounds[a], groups[a] = joined(a, b), np.concatenate([groups[a], groups[b]])
        del bounds[b], groups[b]
