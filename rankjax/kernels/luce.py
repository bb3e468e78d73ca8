"""The probability of a ranking under the Plackett-Luce model, and under Davidson's for pairs with ties."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, ArrayLike, Bool, Float

from rankjax.data.rankings import Rankings
from rankjax.kernels.likelihood import map_in_chunks, over_orders, per_ranking
from rankjax.kernels.log_sums import NOTHING, running_log_sum
from rankjax.layout.blocks import Block, BlockValues
from rankjax.layout.memory import by_device


def plackett_luce_log_prob(
    location: Float[ArrayLike, "*ranking item"], data: Rankings, *, effects: Float[ArrayLike, " feature"] | None = None
) -> Float[Array, " ranking"]:
    """The log-probability of each ranking when each place goes to a remaining item in proportion to exp(location).

    Ties are unordered, and counts are not applied. `effects` are those of the data's features within rankings.
    """
    return per_ranking(block_log_prob, data, effects, location=location)


def block_log_prob(block: Block, location: BlockValues) -> Float[Array, " column"]:
    if block.orders is not None:
        return over_orders(block_log_prob, block, location)
    if len(location) == 2:
        return jax.nn.log_sigmoid(location[0] - location[1])

    def log_prob(location: BlockValues, filled: Array) -> Array:
        (ranked, rest), (present, _) = block.split(jnp.where(filled, location, NOTHING)), block.split(filled)
        worth = ranked[:, 0] if block.members == 1 else logsumexp(ranked, axis=1)
        behind = logsumexp(rest, axis=0) if len(rest) else jnp.full_like(location[0], NOTHING)

        behind, remaining = by_device(_remaining_in_turn, _remaining_at_once, behind, worth)
        terms = jnp.where(present[:, 0], worth - remaining, 0.0)
        if block.members > 1:
            tied = present[:, 1]
            relative = jnp.where(present & tied[:, None], ranked - behind[:, None], 0.0)
            terms = jnp.where(tied, _tie_log_prob(relative, present), terms)
        return terms.sum(axis=0)

    if block.members == 1:
        return log_prob(location, block.filled)
    return map_in_chunks(
        jax.checkpoint(log_prob), max(2**11 // len(location), 16), 2**18 // len(location), location, block.filled
    )


def _remaining_in_turn(rest: Array, worth: Float[Array, "tier column"]) -> tuple[Array, Array]:
    """The log of the total worth behind each tier, and of that with the tier's own."""

    def add(behind: Array, worth: Array) -> tuple[Array, Any]:
        larger = jax.lax.stop_gradient(jnp.maximum(behind, worth))
        total = larger + jnp.log(jnp.exp(behind - larger) + jnp.exp(worth - larger))
        return total, (behind, total)

    return jax.lax.scan(add, rest, worth, reverse=True)[1]


def _remaining_at_once(rest: Array, worth: Float[Array, "tier column"]) -> tuple[Array, Array]:
    totals = running_log_sum(jnp.concatenate([worth, rest[None]])[::-1])[::-1]
    return totals[1:], totals[:-1]


def _tie_log_prob(relative: Float[Array, "tier member column"], present: Bool[Array, "tier member column"]) -> Array:
    """The log-probability that all members come before the rest, given their log-worths relative to its total.

    With exponential arrival times it is the integral over u > 0 of exp(-u) prod(1 - exp(-worth u)). That costs
    one pass over the members for each node, where a sum over their orders would cost 2^size.
    """

    def log_integrand(log_time: Array, relative: Array) -> Array:
        rate = relative[None] + log_time[:, :, None]
        arrived = jnp.where(rate < -15, rate, jnp.log(-jnp.expm1(-jnp.exp(jnp.clip(rate, -15, 15)))))
        return log_time - jnp.exp(log_time) + jnp.where(present[None], arrived, 0.0).sum(axis=2)

    # The integrand is log-concave in log u, with its peak between u = 1 and the size plus 1.
    fixed = jax.lax.stop_gradient(relative)
    slope = jax.grad(lambda log_time: log_integrand(log_time, fixed).sum())
    span = np.log(relative.shape[1] + 1.0)
    peak = jax.lax.fori_loop(
        2,
        10,
        lambda turn, peak: peak + jnp.sign(slope(peak)) * span * 0.5**turn,
        jnp.full_like(fixed[None, :, 0], span / 2),
    )
    width = jax.lax.rsqrt((slope(peak - 0.05) - slope(peak + 0.05)) / 0.1)
    nodes, step = np.linspace(-2.4, 1.6, 41, retstep=True)
    log_time = peak + width * 3 * np.sinh(nodes)[:, None, None]
    log_weight = jnp.log(width * 3 * step * np.cosh(nodes)[:, None, None])
    return logsumexp(log_integrand(log_time, relative) + log_weight, axis=0)


def davidson_log_prob(location: Float[Array, "2 pair"], log_tie: Array, tied: ArrayLike) -> Float[Array, " pair"]:
    """Davidson (1970): the first wins, the second wins, or they tie, as w1 : w2 : tie * sqrt(w1 w2)."""
    half = (location[0] - location[1]) / 2
    return jnp.where(tied, log_tie, half) - jnp.logaddexp(jnp.logaddexp(half, -half), log_tie)
