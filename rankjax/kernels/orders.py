"""Rankings given as arrays of item indices, which may be traced, and what follows from orders alone."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from rankjax.layout.blocks import EMPTY, Block


@jax.jit(static_argnames="items", inline=True)
def places(order: Int[Array, "*batch place"], items: int) -> Int[Array, "*batch item"]:
    """Each item's place in an order, from 0. Items that it leaves out get `items`; -1 pads the order."""
    flat = order.reshape(-1, order.shape[-1])
    rows, place = jnp.indices(flat.shape)
    found = jnp.full((len(flat), items), items).at[rows, jnp.where(flat < 0, items, flat)].set(place, mode="drop")
    return found.reshape(*order.shape[:-1], items)


@jax.jit(static_argnames=("kernel", "partial"), inline=True)
def order_log_prob(
    kernel: Callable[..., Array],
    order: Int[Array, "*#batch place"],
    offered: Bool[Array, "*#batch item"] | None,
    *values: Float[Array, "*#batch item"],
    partial: bool,
) -> Float[Array, "*batch"]:
    """A block's kernel, for orders. If `partial`, items on offer that an order leaves out come after it."""
    items = values[0].shape[-1]
    batch = jnp.broadcast_shapes(*(x.shape[:-1] for x in (order, offered, *values) if x is not None))

    def flat(x: Array, width: int = items) -> Array:
        return jnp.broadcast_to(x, (*batch, width)).reshape(-1, width).T

    item = flat(order, order.shape[-1])
    tiers, full = len(item), offered is None and not partial
    if partial:
        rest = flat(places(order, items) == items) & (True if offered is None else flat(offered))
        item = jnp.concatenate([item, jnp.where(rest, jnp.arange(items)[:, None], -1)])
    informative = (item[0] >= 0) & ((item >= 0).sum(axis=0) > 1)
    # Kernels want a first slot that is filled, and its values in the empty ones.
    item = item.at[0].max(0)
    index = jnp.where(item < 0, item[:1], item)
    block = Block(jnp.where(item < 0, EMPTY, item), item[0], informative, tiers, 1, full=full)
    log_prob = kernel(block, *(jnp.take_along_axis(flat(x), index, axis=0) for x in values))
    return jnp.where(informative, log_prob, 0.0).reshape(batch)


def kendall_distance(
    first: Int[ArrayLike, "*#batch item"], second: Int[ArrayLike, "*#batch item"]
) -> Int[Array, "*batch"]:
    """The number of pairs that two complete orders of item indices put the other way round."""
    first, second = jnp.broadcast_arrays(first, second)
    place = jnp.take_along_axis(places(second, second.shape[-1]), first, axis=-1)
    return overtakers(jnp.moveaxis(place, -1, 0), len(place.T)).sum(axis=0)


def overtakers(place: Float[Array, "slot *batch"], count: int) -> Int[Array, "ranked *batch"]:
    """For each of the first `count` slots, how many later slots have a smaller place. Memory stays linear."""
    slot = jnp.arange(len(place)).reshape(-1, *(1,) * (place.ndim - 1))
    return jax.lax.map(lambda at: ((slot > at) & (place < place[at][None])).sum(axis=0), jnp.arange(count))


def _differences(values: Array, sign: int) -> Array:
    return values[..., :, None] + sign * values[..., None, :]


def normal_pairwise(
    location: Float[ArrayLike, "*#batch item"], scale: Float[ArrayLike, "..."] = 1.0
) -> Float[Array, "*batch item item"]:
    """P(the row's item comes before the column's) when utilities are independent Normal(location, scale)."""
    location, scale = jnp.broadcast_arrays(jnp.asarray(location, float), jnp.asarray(scale, float))
    return ndtr(_differences(location, -1) * jax.lax.rsqrt(_differences(scale**2, 1)))


def plackett_luce_pairwise(location: Float[ArrayLike, "*batch item"]) -> Float[Array, "*batch item item"]:
    """P(the row's item comes before the column's) under Plackett-Luce."""
    return jax.nn.sigmoid(_differences(jnp.asarray(location, float), -1))
