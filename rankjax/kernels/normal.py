"""The probability of a ranking under independent normal utilities.

Let G(x) be the probability that the items from some place onwards are in order and all below x. Putting one
more item on top replaces G by the running integral of that item's density times G, and the ranking's
probability is the last G at infinity. The same pass from the other end gives each utility's distribution given
the ranking, and with it the gradient.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, ArrayLike, Bool, Float

from rankjax.data.errors import InputError
from rankjax.data.rankings import Rankings
from rankjax.kernels import quadrature
from rankjax.kernels.likelihood import map_in_chunks, over_orders, per_ranking
from rankjax.kernels.quadrature import Curve
from rankjax.kernels.truncated import log_cdf
from rankjax.layout.blocks import Block, BlockValues
from rankjax.layout.memory import scan

#: log G, and its slope.
Below = tuple[Curve, Curve]
Filled = Bool[Array, "slot column"]

_MAX_TIE_SECONDS = 120
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def normal_log_prob(
    location: Float[ArrayLike, "*ranking item"],
    scale: Float[ArrayLike, "..."],
    data: Rankings,
    *,
    effects: Float[ArrayLike, " feature"] | None = None,
    points: int | None = None,
) -> Float[Array, " ranking"]:
    """The log-probability of each ranking when utilities are independent Normal(location, scale).

    Ties are unordered, and counts are not applied. `effects` are those of the data's features within
    rankings. `points` overrides the size of the integration grid.
    """
    return per_ranking(partial(block_log_prob, points=points), data, effects, location=location, scale=scale)


def block_log_prob(
    block: Block, location: BlockValues, scale: BlockValues, *, points: int | None = None
) -> Float[Array, " column"]:
    if block.orders is not None:
        return over_orders(partial(block_log_prob, points=points), block, location, scale)
    filled = block.filled
    if len(filled) == 2:
        return log_cdf((location[0] - location[1]) * jax.lax.rsqrt(scale[0] ** 2 + scale[1] ** 2))[0]
    # Only differences matter, and float32 resolves them best near 0.
    location = location - jax.lax.stop_gradient(location[:1])
    location += _gap_closing_shifts(block, *jax.lax.stop_gradient((location, scale)))
    points = points or _default_points(block)
    if block.members == 1:
        size = points * len(filled)
        sizes = max(min(512, 2**22 // size), 16), 2**27 // size
        return map_in_chunks(partial(_strict, block.tiers, points), *sizes, location, scale, filled)
    tied = jax.checkpoint(partial(_tied, block.tiers, block.members, points))
    size = points**2 * block.members
    return map_in_chunks(tied, max(2**19 // size, 1), 2**25 // size, location, scale, filled)


def _gap_closing_shifts(block: Block, location: BlockValues, scale: BlockValues) -> BlockValues:
    """Shifts of the locations that close any gap too wide for a utility to cross, so the grid need not span it."""
    reach = _reach(len(location)) + 1
    low, high = (block.split(jnp.where(block.filled, sign * location + reach * scale, -jnp.inf)) for sign in (-1, 1))
    rest = high[1].max(axis=0, initial=-jnp.inf)

    def before(extreme: Array, own: Array) -> tuple[Array, Array]:
        return jnp.maximum(extreme, own), extreme

    lowest, above = scan(before, jnp.full_like(rest, -jnp.inf), low[0].max(axis=1))
    _, below = scan(before, rest, high[0].max(axis=1), reverse=True)
    gaps = -jnp.concatenate([above + jnp.maximum(below, high[0].max(axis=1)), (lowest + rest)[None]])
    shift = jnp.cumsum(jnp.where((gaps > 0) & (gaps < jnp.inf), gaps, 0.0), axis=0)
    shift = shift[np.minimum(np.arange(len(location)) // block.members, block.tiers)]
    return jnp.where(block.filled, shift, 0.0)


def _default_points(block: Block) -> int:
    length = len(block.item) - (block.tiers - 1) * (block.members - 1)
    return 8 * math.ceil((22 + 5.5 * math.sqrt(length)) / 8)


def seconds(blocks: Sequence[Block]) -> float:
    """About what one pass over the blocks takes on a core."""

    def work(block: Block) -> float:
        points, orders = _default_points(block), 1 if block.orders is None else len(block.orders)
        return (
            block.item.size * orders * (2 if len(block.item) == 2 else points if block.members == 1 else 3 * points**2)
        )

    return 5e-9 * sum(map(work, blocks))


def check_ties(blocks: Sequence[Block], passes: Callable[[int], int]) -> None:
    """Refuse large ties that would take hours. `passes` gives a job's evaluations from a block's number of slots."""
    tied = [block for block in blocks if block.members > 1]
    if (total := sum(seconds([block]) * passes(len(block.item)) for block in tied)) > _MAX_TIE_SECONDS:
        raise InputError(
            f"the normal likelihood of these ties, of up to {max(block.members for block in tied)} items, would take "
            f"{total / 60:,.0f} minutes or more, past the limit of {_MAX_TIE_SECONDS / 60:.0f}. Large ties are quick "
            "only in rankings of up to 100 among 500 items, without features within rankings; plackett-luce and "
            "thurstonian fit such data"
        )


def _reach(count: int) -> float:
    """The number of scales past which none of `count` utilities lies, but for a chance of a few in a million."""
    return math.sqrt(20 + 2 * math.log(count))


def _strict_grid(tiers: int, points: int, location: BlockValues, scale: BlockValues, filled: Filled) -> Curve:
    """A grid from the lowest to the highest utility that the ranking allows.

    Items ranked against their locations are squeezed together at their precision-weighted mean. So the top utility is
    near the largest such mean of the first k items, and the bottom one near the smallest of the last k.
    """
    location, scale = jax.lax.stop_gradient((location, scale))
    precision, reach = jnp.where(filled, scale**-2, 0.0)[:tiers], _reach(len(filled))

    def extreme(sign: float) -> tuple[Array, Array]:
        def pool(
            carry: tuple[Array, Array, Array], slot: tuple[Array, Array]
        ) -> tuple[tuple[Array, Array, Array], None]:
            total, moment = carry[0] + slot[0], carry[1] + slot[0] * slot[1]
            edge = jnp.where(total > 0, sign * moment / total + reach * jax.lax.rsqrt(total), -jnp.inf)
            return (total, moment, jnp.maximum(carry[2], edge)), None

        zero = jnp.zeros_like(location[0])
        (total, _, edge), _ = scan(pool, (zero, zero, zero - jnp.inf), (precision, location[:tiers]), reverse=sign < 0)
        return sign * edge, jax.lax.rsqrt(total)

    (low, _), (high, pooled) = extreme(-1.0), extreme(1.0)
    if len(filled) > tiers:
        pushed = jnp.where(filled, location + reach * jnp.minimum(scale, 2 * pooled[None]), -jnp.inf)[tiers:]
        high = jnp.maximum(high, pushed.max(axis=0) + pooled)
    return quadrature.grid(location, scale, low, high, points)


def _all_below(x: Curve, location: BlockValues, scale: BlockValues, filled: Filled) -> Below:
    """The probability that items in no order are all below x."""

    def add(below: Below, slot: tuple[Array, ...]) -> tuple[Below, None]:
        location, scale, filled = (values[None] for values in slot)
        value, hazard = log_cdf((x - location) / scale)
        return (
            below[0] + jnp.where(filled, value, 0.0),
            below[1] + jnp.where(filled, hazard / scale, 0.0),
        ), None

    return jax.lax.scan(add, (jnp.zeros_like(x), jnp.zeros_like(x)), (location, scale, filled))[0]


def _stack_items(
    x: Curve, below: Below, location: BlockValues, scale: BlockValues, filled: Filled
) -> tuple[Below, Below]:
    """Put the items on top, last slot first. Returns the end result, and what each item was put on."""

    def put(below: Below, slot: tuple[Array, ...]) -> tuple[Below, Below]:
        location, scale, filled = (values[None] for values in slot)
        standard = (x - location) / scale
        value = below[0] - standard**2 / 2 - (jnp.log(scale) + _LOG_ROOT_TWO_PI)
        total = quadrature.running_integral(x, value, below[1] - standard / scale)
        return (
            jnp.where(filled, total, below[0]),
            jnp.where(filled, jnp.exp(jnp.minimum(value - total, 30.0)), below[1]),
        ), below

    return jax.lax.scan(put, below, (location, scale, filled), reverse=True)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _strict(tiers: int, points: int, location: BlockValues, scale: BlockValues, filled: Filled) -> Array:
    x = _strict_grid(tiers, points, location, scale, filled)
    rest = _all_below(x, location[tiers:], scale[tiers:], filled[tiers:])
    return jnp.minimum(_stack_items(x, rest, location[:tiers], scale[:tiers], filled[:tiers])[0][0][-1], 0.0)


@_strict.defjvp
def _strict_jvp(
    tiers: int, points: int, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    """Fisher's identity: the gradient is that of the utilities' log-density, averaged given the ranking."""
    location, scale, filled = primals
    x = _strict_grid(tiers, points, location, scale, filled)
    rest = _all_below(x, location[tiers:], scale[tiers:], filled[tiers:])
    ranked = location[:tiers], scale[:tiers], filled[:tiers]
    (total, _), below = _stack_items(x, rest, *ranked)
    _, above = _stack_items(
        -x[::-1], (jnp.zeros_like(x), jnp.zeros_like(x)), -ranked[0][::-1], ranked[1][::-1], ranked[2][::-1]
    )
    on_value, on_slope = quadrature.node_weights(x)

    def ranked_slot(last: Below, slot: tuple[Array, Array, Array, Array]) -> tuple[Below, tuple[Array, Array]]:
        index, location, scale, filled = slot[0], slot[1][None], slot[2][None], slot[3][None]
        standard = (x - location) / scale
        over, under = (curve[tiers - 1 - index, ::-1] for curve in above), (curve[index] for curve in below)
        (log_over, slope_over), (log_under, slope_under) = over, under
        log_density = log_over + log_under - standard**2 / 2
        density = jnp.exp(log_density - jax.lax.stop_gradient(log_density.max(axis=0))[None])
        weight = density * (on_value + on_slope * (slope_under - slope_over - standard / scale))
        tilt = density * on_slope / scale
        norm = weight.sum(axis=0)[None]
        first, second = (
            (weight * standard + tilt).sum(axis=0),
            (standard * (weight * standard + 2 * tilt)).sum(axis=0),
        )
        if len(primals[2]) > tiers:
            last = (
                jnp.where(filled, weight / norm, last[0]),
                jnp.where(filled, density * on_slope / norm, last[1]),
            )
        # E[z] and E[z^2] - 1 nearly cancel for an item that its neighbours hardly constrain. By parts they are E[p] and
        # E[p z], where p is the slope in z of the log-probability of the other items, and then nothing cancels.
        slope = (slope_under - slope_over) * scale
        mean, product, square = ((weight * x).sum(axis=0) / norm[0] for x in (slope, slope * standard, slope**2))
        free = jnp.abs(square) < 0.01
        return last, (jnp.where(free, mean, first / norm[0]), jnp.where(free, product, second / norm[0] - 1))

    (weight, tilt), scores = jax.lax.scan(ranked_slot, (x, x), (jnp.arange(tiers), *ranked))

    def rest_slot(slot: tuple[Array, Array]) -> tuple[Array, Array]:
        """An item of the rest only has to be below the last of the ranked."""
        standard = (x - slot[0][None]) / slot[1][None]
        hazard = log_cdf(standard)[1]
        change = -hazard * (standard + hazard)
        shift = weight * hazard + tilt * change / slot[1][None]
        return -shift.sum(axis=0), -(shift * standard + tilt * hazard / slot[1][None]).sum(axis=0)

    rest_scores = jax.lax.map(rest_slot, (location[tiers:], scale[tiers:]))
    by_location, by_scale = (
        jnp.where(filled, jnp.concatenate(parts) / scale, 0.0) for parts in zip(scores, rest_scores, strict=True)
    )
    return jnp.minimum(total[-1], 0.0), (by_location * tangents[0] + by_scale * tangents[1]).sum(axis=0)


def _tied(tiers: int, members: int, points: int, location: BlockValues, scale: BlockValues, filled: Filled) -> Array:
    """A tie integrates, for each x, over the top y of what is below: each member must lie between y and x."""
    fixed, spread = jax.lax.stop_gradient((location, scale))
    reach, ranked = _reach(len(filled)) + 0.5, tiers * members
    x = quadrature.grid(
        fixed, spread, (fixed - reach * spread).min(axis=0), (fixed + reach * spread).max(axis=0), points
    )
    nodes, weights = np.polynomial.legendre.leggauss(3)
    t = (nodes[:, None, None] + 1) / 2
    width = x[1:] - x[:-1]
    y = (x[None, :-1] + t * width[None]).reshape(-1, x.shape[1])
    log_weight = jnp.log(weights[:, None, None] / 2 * width[None]).reshape(y.shape)
    inside = (np.tile(np.arange(points - 1), 3)[None] < np.arange(points)[:, None])[..., None]

    def interpolated_density(below: Below) -> Array:
        """log G' at y, from G and its slope at the points."""
        _, rise, a, b = (
            values[None]
            for values in quadrature.bends(*((x[part], below[0][part], below[1][part]) for part in np.s_[:-1, 1:]))
        )
        value = below[0][None, :-1] + rise * t + t * (1 - t) * (a * (1 - t) + b * t)
        # The slope's own logarithm is nearly quadratic even where G has levelled off, unlike the cubic's slope.
        # The floor's square must not underflow, or second derivatives would be NaN.
        log_slope = jnp.log(jnp.maximum(below[1], 1e-18))
        return (value + _interpolate(x, log_slope, t)).reshape(y.shape)

    @jax.checkpoint
    def put(below: Below, tier: tuple[BlockValues, BlockValues, Filled]) -> tuple[Below, None]:
        location, scale, filled = (values[:, None] for values in tier)
        upper, lower = ((z[None] - location) / scale for z in (x, y))
        between = _log_between(lower[:, None], upper[:, :, None])
        terms = (interpolated_density(below) + log_weight)[None] + jnp.where(filled[:, None], between, 0.0).sum(axis=0)
        terms = jnp.where(inside, terms, -1e30)
        total = logsumexp(terms, axis=1)
        density = -(upper**2) / 2 - jnp.log(scale) - _LOG_ROOT_TWO_PI
        hazards = jnp.where(filled[:, None], jnp.exp(jnp.minimum(density[:, :, None] - between, 30.0)), 0.0).sum(axis=0)
        slope = (jnp.exp(terms - total[:, None]) * hazards).sum(axis=1)
        # Nothing lies below the first point, so its values are carried down from the second.
        total = total.at[0].set(total[1] - slope[1] * width[0])
        on_top = (total, slope.at[0].set(slope[1]))
        alone = _stack_items(x, below, *(values[:1] for values in tier))[0]
        several = tier[2][1:2]
        return (jnp.where(several, on_top[0], alone[0]), jnp.where(several, on_top[1], alone[1])), None

    rest = _all_below(x, location[ranked:], scale[ranked:], filled[ranked:])
    by_tier = tuple(values[:ranked].reshape(tiers, members, -1) for values in (location, scale, filled))
    return jnp.minimum(jax.lax.scan(put, rest, by_tier, reverse=True)[0][0][-1], 0.0)


def _interpolate(x: Curve, value: Curve, t: np.ndarray) -> Array:
    """Cubic interpolation at these fractions of each panel, with slopes from the neighbouring points."""
    width = x[1:] - x[:-1]
    secant = (value[1:] - value[:-1]) / width
    inner = (secant[1:] * width[:-1] + secant[:-1] * width[1:]) / (width[1:] + width[:-1])
    slope = jnp.concatenate([secant[:1], inner, secant[-1:]])
    a, b = (jnp.clip(bend * width, -4.0, 4.0)[None] for bend in (slope[:-1] - secant, secant - slope[1:]))
    return value[None, :-1] + (secant * width)[None] * t + t * (1 - t) * (a * (1 - t) + b * t)


def _log_between(lower: Array, upper: Array) -> Array:
    """log(Phi(upper) - Phi(lower)), from whichever tail is smaller. Finite even if the bounds are reversed."""
    right = lower > 0
    near = jnp.where(right, log_cdf(-lower)[0], log_cdf(upper)[0])
    far = jnp.where(right, log_cdf(-upper)[0], log_cdf(lower)[0])
    return near + jnp.log(1 - jnp.exp(jnp.minimum(far - near, -1e-6)))
