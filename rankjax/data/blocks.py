"""Rankings laid out for likelihoods, which walk each ranking from end to end: blocks of similar lengths."""

from __future__ import annotations

from typing import TYPE_CHECKING

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, Int

from rankjax.data import ragged

if TYPE_CHECKING:
    from rankjax.data.rankings import Rankings

#: Marks a slot that holds no item. It is out of range, so that it cannot be mistaken for the last item.
EMPTY = np.iinfo(np.int32).max
# Compiling one more block takes as long as computing about this many slots throughout a fit.
_BLOCK_COST = 30_000


class Block(eqx.Module):
    """A column for each ranking. Its first `tiers * members` rows hold its tiers, first to last.

    The remaining rows hold its last tier if that has several items: they only have to come after the others.
    """

    item: Int[Array, "slot column"]
    #: Each column's ranking and weight. Padding repeats the first column, with weight 0.
    row: Int[Array, " column"]
    weight: Float[Array, " column"]
    tiers: int = eqx.field(static=True)
    members: int = eqx.field(static=True)

    def split(self, values: Array) -> tuple[Float[Array, "tier member column"], Float[Array, "rest column"]]:
        ranked = self.tiers * self.members
        return values[:ranked].reshape(self.tiers, self.members, -1), values[ranked:]


class Blocks(eqx.Module):
    blocks: tuple[Block, ...]
    #: Each ranking's column among all blocks. A ranking with one tier is in no block, and points past the end.
    column: Int[Array, " ranking"]
    items: int = eqx.field(static=True)


def lay_out(data: Rankings) -> Blocks:
    data = data.with_tails()
    rows = np.flatnonzero(data.tier_count > 1)
    column, blocks, used = np.zeros(len(data), np.int32), [], 0
    if len(data.item) == len(data) * int(data.tier_count.min()):
        # Strict rankings of one length are a table already.
        tables = [(rows, data.item.reshape(len(data), -1).T, int(data.length[0]), 1)] if len(rows) else []
    else:
        tables = _tables(data, rows)
    for members, item, tiers, size in tables:
        extra = ragged.padded(len(members)) - len(members)
        column[members] = used + np.arange(len(members))
        used += len(members) + extra
        item = np.concatenate([item, np.repeat(item[:, :1], extra, axis=1)], axis=1)
        row = np.pad(members, (0, extra), constant_values=members[0]).astype(np.int32)
        blocks.append(
            Block(np.ascontiguousarray(item), row, np.pad(data.weight[members], (0, extra)), tiers, size)
        )
    column[data.tier_count == 1] = used
    return Blocks(tuple(blocks), column, len(data.items))


def _tables(data: Rankings, rows: np.ndarray) -> list[tuple[np.ndarray, np.ndarray, int, int]]:
    size = np.diff(np.flatnonzero(ragged.changes(data.row, data.tier)), append=len(data.item))
    member, first = ragged.positions(size), ragged.starts(data.tier_count)
    last = first[1:] - 1
    rest = np.where(size[last] > 1, size[last], 0)
    size[last] = 1
    shapes = np.stack([data.tier_count - (rest > 0), np.maximum.reduceat(size, first[:-1]), rest], axis=1)
    tables = []
    for chosen in _similar(shapes[rows]):
        members = rows[chosen]
        tiers, width, depth = shapes[members].max(axis=0).tolist()
        entries, column = (
            ragged.ranges(data.start[members], data.length[members]),
            ragged.owners(data.length[members]),
        )
        tier = data.tier[entries]
        item = np.full((tiers * width + depth, len(members)), EMPTY, np.int32)
        item[np.where(tier == shapes[members, 0][column], tiers, tier) * width + member[entries], column] = (
            data.item[entries]
        )
        tables.append((members, item, tiers, width))
    return tables


def _similar(shapes: np.ndarray) -> list[np.ndarray]:
    """Group (tiers, members, rest) shapes by powers of two, and merge the groups where that wastes little."""
    sizes = np.ceil(np.log2(shapes + 0.5)).astype(np.int64) + 1
    codes = sizes @ [1, 1 << 12, 1 << 6]
    groups = [np.flatnonzero(codes == code) for code in np.unique(codes)]

    def cost(group: tuple[int, np.ndarray]) -> float:
        count, (tiers, members, rest) = group
        return count * (float(tiers) * members * (1 if members == 1 else 100) + rest)

    def joined(a: int, b: int) -> tuple[int, np.ndarray]:
        return bounds[a][0] + bounds[b][0], np.maximum(bounds[a][1], bounds[b][1])

    bounds = [(len(group), shapes[group].max(axis=0)) for group in groups]
    while len(groups) > 1:
        pairs = [
            (a, b)
            for b in range(len(groups))
            for a in range(b)
            if (bounds[a][1][1] == 1) == (bounds[b][1][1] == 1)
        ]
        waste, a, b = min(
            ((cost(joined(a, b)) - cost(bounds[a]) - cost(bounds[b]), a, b) for a, b in pairs),
            default=(np.inf, 0, 0),
        )
        if waste > max(_BLOCK_COST, 0.1 * sum(map(cost, bounds))):
            break
        bounds[a], groups[a] = joined(a, b), np.concatenate([groups[a], groups[b]])
        del bounds[b], groups[b]
    return groups
