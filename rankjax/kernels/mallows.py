"""The probability of a ranking under Mallows's model.

A ranking is built place by place. With m items left, it skips v of the best of them with probability
phi^v / (1 + phi + ... + phi^(m - 1)), and the skips add up to Kendall's distance from the central order.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from rankjax.kernels.orders import overtakers
from rankjax.layout.blocks import Block, BlockValues
from rankjax.runtime.random import uniform


def block_log_prob(block: Block, place: BlockValues, log_phi: BlockValues) -> Float[Array, " column"]:
    """For strict and top-k rankings, given each item's place in the central order."""
    filled, log_phi = block.filled, log_phi[:1]
    skips = overtakers(jnp.where(filled, place, jnp.inf), block.tiers)
    left = jnp.maximum(jnp.cumsum(filled[::-1], axis=0)[::-1][: block.tiers], 1)
    log_totals = jnp.log(jnp.cumsum(jnp.exp(jnp.arange(len(filled))[:, None] * log_phi), axis=0))
    terms = skips * log_phi - jnp.take_along_axis(log_totals, left - 1, axis=0)
    return jnp.sum(terms, axis=0, where=filled[: block.tiers])


@jax.jit(static_argnames="items", inline=True)
def sample_places(key: PRNGKeyArray, log_phi: Float[Array, "*batch"], items: int) -> Int[Array, "*batch item"]:
    """The places that a ranking gives to the first, second, ... item of the central order.

    Each item in turn is inserted ahead of a truncated geometric number of those before it.
    """
    index = jnp.broadcast_to(jnp.arange(items), (*log_phi.shape, items))
    totals = jnp.cumsum(jnp.exp(index * log_phi[..., None]), axis=-1)

    def insert(place: Array, turn: tuple[Array, Array]) -> tuple[Array, None]:
        at, u = turn
        own = at - jnp.minimum((totals < (u * totals[..., at])[..., None]).sum(axis=-1, keepdims=True), at)
        return jnp.where(index == at, own, place + ((index < at) & (place >= own))), None

    return jax.lax.scan(insert, index, (jnp.arange(items), uniform(key, (items, *log_phi.shape))))[0]
