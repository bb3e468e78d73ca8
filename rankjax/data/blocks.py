"""Rankings laid out for likelihoods, which walk each ranking from end to end: blocks of similar lengths."""

from __future__ import annotations

from functools import lru_cache
from itertools import chain, pairwise, permutations, product
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import special

from rankjax.data import ragged
from rankjax.data.features import centred

if TYPE_CHECKING:
    from rankjax.data.rankings import Rankings

#: Marks a slot that holds no item. It is out of range, so that it cannot be mistaken for the last item.
EMPTY = np.iinfo(np.int32).max
# Up to this many orders of a ranking's ties, summing over them is cheaper than an integral.
_MAX_ORDERS = 250


class Block(eqx.Module):
    """A column for each ranking. Its first `tiers * members` rows hold its tiers, first to last.

    The remaining rows hold its last tier if that has several items: they only have to come after the others.
    """

    item: Int[Array, "slot column"]
    #: Each column's ranking and weight. Padding repeats the last column, with weight 0.
    row: Int[Array, " column"]
    weight: Float[Array, " column"]
    tiers: int = eqx.field(static=True)
    members: int = eqx.field(static=True)
    #: Small ties are listed as if they were strict. These are then all the orders of the rows that they allow,
    #: of which each column has `order_count`.
    orders: Int[Array, "order tier column"] | None = None
    order_count: Int[Array, " column"] | None = None
    #: Whether no slot is empty, which saves all masking.
    full: bool = eqx.field(default=False, static=True)
    #: Features within rankings, centred in each.
    features: Float[Array, "feature slot column"] | None = None

    @property
    def filled(self) -> Bool[Array, "slot column"]:
        return jnp.ones(self.item.shape, bool) if self.full else self.item != EMPTY

    def split(self, values: Array) -> tuple[Float[Array, "tier member column"], Float[Array, "rest column"]]:
        ranked = self.tiers * self.members
        return values[:ranked].reshape(self.tiers, self.members, -1), values[ranked:]


class Blocks(eqx.Module):
    blocks: tuple[Block, ...]
    #: Each ranking's column among all blocks. A ranking with one tier is in no block, and points past the end.
    column: Int[Array, " ranking"]
    items: int = eqx.field(static=True)


def lay_out(data: Rankings, block_cost: float = 30_000) -> Blocks:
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


def table_block(data: Rankings, rows: np.ndarray) -> Block:
    """Some rankings, as if they were strict, of data in which all have one length."""
    (rows, weight), features = _padded(data, rows), _features(data)

    def table(values: np.ndarray) -> Any:
        return np.ascontiguousarray(values.reshape(*values.shape[:-1], len(data), -1).take(rows, -2).swapaxes(-1, -2))

    item = table(data.item)
    return Block(item, rows, weight, len(item), 1, full=True, features=None if features is None else table(features))


def _features(data: Rankings) -> np.ndarray | None:
    return None if data.features is None else centred(data.features, data).T.astype(np.float32)


def _padded(data: Rankings, rows: np.ndarray) -> tuple[Any, Any]:
    extra = ragged.padded(len(rows)) - len(rows)
    return np.pad(rows, (0, extra), mode="edge").astype(np.int32), np.pad(data.weight[rows], (0, extra))


def _blocks(data: Rankings, rows: np.ndarray, block_cost: float) -> list[Block]:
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
