"""Rankings laid out for likelihoods, which walk each ranking from end to end: blocks of similar lengths."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from rankjax.layout.memory import spread, with_copies

#: A value for each slot of a block.
BlockValues = Float[Array, "slot column"]

#: Marks a slot that holds no item. It is out of range, so that it cannot be mistaken for the last item.
EMPTY = np.iinfo(np.int32).max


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

    @property
    def some_item(self) -> Int[Array, "slot column"]:
        """Each slot's item. An empty slot gets its column's first."""
        return self.item if self.full else jnp.where(self.filled, self.item, self.item[:1])

    def split(self, values: Array) -> tuple[Float[Array, "tier member column"], Float[Array, "rest column"]]:
        ranked = self.tiers * self.members
        return values[:ranked].reshape(self.tiers, self.members, -1), values[ranked:]


class Blocks(eqx.Module):
    blocks: tuple[Block, ...]
    #: Each ranking's column among all blocks. A ranking with one tier is in no block, and points past the end.
    column: Int[Array, " ranking"]
    items: int = eqx.field(static=True)


def gather(values: Array, block: Block) -> BlockValues:
    """Values of shape (), (item,) or (ranking, item), by slot. An empty slot gets its column's first."""
    item = block.some_item
    if values.ndim == 0:
        return jnp.broadcast_to(values, item.shape)
    options: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
    if values.ndim == 2:
        return values.at[jnp.broadcast_to(block.row[None], item.shape), item].get(**options)

    def from_copies(copies: int) -> BlockValues:
        return jnp.repeat(values, copies).at[spread(item, copies)].get(**options)

    return with_copies(from_copies, item.size, len(values))
