"""The latent sweep: new utilities for every ranking, given their means and noises.

Each tier moves as one, by a truncated normal between its neighbours: first the even tiers, then the odd
ones. The members of ties and tails are then redrawn between their tier's neighbours.

Under the model for close ties, neighbours a gap apart are tied with probability exp(-gap / kappa). Auxiliary
variables turn both outcomes into bounds, so every draw stays an exact truncated normal. Untied neighbours
keep an exponential margin between them. A tie has an edge an exponential distance past each of its ends.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from rankjax.data.lattice import Lattice
from rankjax.kernels import slots
from rankjax.kernels.random import Stream
from rankjax.kernels.slots import Slots, Tiers
from rankjax.kernels.truncated import truncated_from_uniform

Halves = tuple[Tiers, Tiers]

#: Utilities that rounding has put this far out of order, or out of bounds, still count as valid.
ROUNDING = 4e-6
_MAX_REFLECTIONS = 16


def start(lattice: Lattice, reach: ArrayLike) -> Slots:
    """Valid utilities: each ranking's tiers, evenly spaced between -reach and reach."""
    count = slots.from_rankings(lattice, jnp.maximum(lattice.tier_count, 1))
    return jnp.where(slots.filled(lattice), reach * (1 - (2 * slots.tier_of(lattice) + 1) / count), 0.0).astype(float)


def sweep(
    stream: Stream,
    lattice: Lattice,
    latent: Slots,
    mean: Slots,
    noise: Slots,
    kappa: Float[Array, ""] | None = None,
    bound: float | None = None,
) -> Slots:
    """One update of every latent utility. With `bound`, all stay between -bound and bound."""
    return slots.in_strips(stream, lattice, partial(_sweep, kappa=kappa, bound=bound), latent, mean, noise)


def _sweep(
    stream: Stream, lattice: Lattice, latent: Slots, mean: Slots, noise: Slots, kappa: Array | None, bound: float | None
) -> Slots:
    top, bottom = slots.edges(lattice, latent)
    gap = _free_gaps(stream, lattice, top, bottom, kappa)
    residual, scale = (values[:, : lattice.tier_columns] for values in (latent - mean, noise))
    if lattice.closeness is not None:
        precision = jnp.where(slots.filled(lattice), noise**-2, 0.0)
        total = slots.sum_by_tier(lattice, precision)
        total = jnp.where(total > 0, total, 1.0)
        residual, scale = (
            slots.sum_by_tier(lattice, precision * (latent - mean)) / total,
            jax.lax.rsqrt(total),
        )
    limits = None if bound is None else (jnp.minimum(-bound - bottom, 0.0), jnp.maximum(bound - top, 0.0))
    if lattice.members is not None and lattice.closeness is None:
        # Members that are free to spread out need no help from a shift, so their tiers stay put.
        reach = jnp.where(slots.filled(lattice)[:, : lattice.tier_columns], jnp.inf, 0.0)
        limits = (-reach, reach) if limits is None else (jnp.maximum(limits[0], -reach), jnp.minimum(limits[1], reach))
    shift = _shift_tiers(stream, lattice, gap, residual, jnp.broadcast_to(scale, gap.shape), limits)

    moved = latent[:, : lattice.tier_columns] + shift
    if lattice.members is not None:
        ceiling = top + gap + slots.above(lattice, shift)
        floor = bottom + slots.below(lattice, shift - gap)
        if bound is not None:
            floor, ceiling = jnp.maximum(floor, -bound), jnp.minimum(ceiling, bound)
        room = (floor, bottom + shift, top + shift, ceiling)
        members = _redraw_members(stream, lattice, latent, mean, noise, kappa, shift, room)
        moved = slots.join([moved, members], axis=1)
    return slots.held(jnp.where(slots.filled(lattice), moved, 0.0))


def room(
    stream: Stream, lattice: Lattice, latent: Slots, kappa: Float[Array, ""] | None, bound: float | None
) -> tuple[Slots, Slots, Slots]:
    """Each utility's floor and ceiling while the neighbouring tiers stay, and whether nothing else binds it."""
    top, bottom = slots.edges(lattice, latent)
    gap = _free_gaps(stream, lattice, top, bottom, kappa)
    limit = jnp.inf if bound is None else bound
    floor = slots.from_tiers(lattice, jnp.maximum(bottom - slots.below(lattice, gap), -limit))
    ceiling = slots.from_tiers(lattice, jnp.minimum(top + gap, limit))
    tied = False if lattice.closeness is None else slots.from_tiers(lattice, lattice.closeness.tied)
    return floor, ceiling, slots.filled(lattice) & jnp.logical_not(tied)


def _free_gaps(stream: Stream, lattice: Lattice, top: Tiers, bottom: Tiers, kappa: Float[Array, ""] | None) -> Tiers:
    """The gaps between tiers, less a fresh draw of the margins that untied neighbours keep."""
    gap = jnp.maximum(slots.gaps(lattice, top, bottom), 0.0)
    if lattice.closeness is not None:
        assert kappa is not None
        margin = -kappa * jnp.log(1 - stream.uniform(*gap.shape) * _untied_probability(gap / kappa))
        gap = jnp.where(lattice.closeness.untied, jnp.maximum(gap - margin, 0.0), gap)
    return slots.held(gap)


def seen_log_prob(lattice: Lattice, latent: Slots, kappa: Float[Array, ""] | None, bound: float | None) -> Tiers:
    """For each tier, the log-probability of what was seen given the utilities: -inf if they contradict it."""
    top, bottom = slots.edges(lattice, latent)
    gap = slots.gaps(lattice, top, bottom)
    invalid = (gap < -ROUNDING) | (bound is not None and jnp.maximum(top, -bottom) > bound + ROUNDING)
    return jnp.where(invalid, -jnp.inf, 0.0 if kappa is None else tie_log_prob(lattice, gap, top - bottom, kappa))


def tie_log_prob(lattice: Lattice, gap: Tiers, ranges: Tiers, kappa: Array) -> Tiers:
    """For each tier, the log-probability that its items were tied, and not tied with the tier a gap above."""
    assert lattice.closeness is not None
    apart = jnp.where(lattice.closeness.untied, _untied_probability(jnp.maximum(gap / kappa, 1e-12)), 1.0)
    return slots.held(jnp.log(apart) - jnp.where(lattice.closeness.tied, ranges / kappa, 0.0))


def _untied_probability(x: Array) -> Array:
    """1 - exp(-x), at half the cost of `expm1`."""
    return jnp.where(x < 0.03, x * (1 - x / 2 * (1 - x / 3)), 1 - jnp.exp(-x))


def _halves(values: Tiers) -> Halves:
    return values[0::2], values[1::2]


def _shift_tiers(
    stream: Stream,
    lattice: Lattice,
    gap: Tiers,
    residual: Tiers,
    scale: Tiers,
    limits: tuple[Tiers, Tiers] | None,
) -> Tiers:
    """How far each tier moves."""
    gaps, residuals, scales = _halves(gap), _halves(residual), _halves(scale)
    gaps_below = (gaps[1], slots.below(lattice, gaps[0]))
    box = None if limits is None else (_halves(limits[0]), _halves(limits[1]))

    def alternate(move: Callable[..., Tiers], shifts: Halves, box: tuple[Halves, Halves] | None) -> Halves:
        def half(parity: int, over: Tiers, under: Tiers) -> Tiers:
            lower, upper = under - gaps_below[parity], over + gaps[parity]
            if box is not None:
                lower, upper = jnp.maximum(lower, box[0][parity]), jnp.minimum(upper, box[1][parity])
            return slots.held(move(parity, shifts[parity], lower, upper))

        even = half(0, slots.above(lattice, shifts[1]), shifts[1])
        return even, half(1, even, slots.below(lattice, even))

    reflections = min(lattice.typical_tiers // 16, _MAX_REFLECTIONS) if lattice.typical_tiers >= 32 else 0
    u = stream.uniform(4 if reflections else 2, *gaps[0].shape)

    def draw(parity: int, _: Tiers, lower: Tiers, upper: Tiers) -> Tiers:
        return between(u[parity], -residuals[parity], scales[parity], lower, upper)

    shifts = alternate(draw, (jnp.zeros_like(gaps[0]),) * 2, box)

    if reflections:
        # Under a slice of the normal density a tier is uniform on an interval, and may be mirrored within it.
        # Mirroring swaps neighbouring gaps, which carries them along a ranking instead of diffusing them.
        radius = [jnp.sqrt((residuals[p] + shifts[p]) ** 2 - 2 * scales[p] ** 2 * jnp.log(u[2 + p])) for p in (0, 1)]
        low, high = ([sign * radius[p] - residuals[p] for p in (0, 1)] for sign in (-1, 1))
        if box is not None:
            low, high = (
                jax.tree.map(jnp.maximum, low, list(box[0])),
                jax.tree.map(jnp.minimum, high, list(box[1])),
            )
        sliced = ((low[0], low[1]), (high[0], high[1]))

        def mirror(_: int, shift: Tiers, lower: Tiers, upper: Tiers) -> Tiers:
            return jnp.clip(lower + upper - shift, lower, upper)

        shifts = jax.lax.fori_loop(0, reflections, lambda _, shifts: alternate(mirror, shifts, sliced), shifts)
    return slots.join(list(shifts), axis=1).reshape(gap.shape)


def between(u: Array, mean: Array, scale: Array, lower: Array, upper: Array) -> Array:
    """A normal between bounds, from u that is uniform on (0, 1)."""
    standard = truncated_from_uniform(u, (lower - mean) / scale, (upper - mean) / scale)
    return jnp.clip(mean + scale * standard, lower, upper)


def _redraw_members(
    stream: Stream,
    lattice: Lattice,
    latent: Slots,
    mean: Slots,
    noise: Slots,
    kappa: Float[Array, ""] | None,
    shift: Tiers,
    room: tuple[Tiers, Tiers, Tiers, Tiers],
) -> Float[Array, "height member_column"]:
    members = lattice.members
    assert members is not None

    of_tier = partial(slots.of_members, lattice)
    latent, mean, noise = (values[:, lattice.tier_columns :] for values in (latent, mean, noise))
    floor, bottom, top, ceiling = map(of_tier, room)
    u = stream.uniform(len(latent) + (0 if lattice.closeness is None else 2), len(members.slot))
    if lattice.closeness is not None:
        assert kappa is not None
        tied = of_tier(lattice.closeness.tied)
        reach = -kappa * jnp.log(u[-2:, members.head])
        floor = jnp.where(tied, jnp.maximum(floor, bottom - reach[:1]), floor)
        ceiling = jnp.where(tied, jnp.minimum(ceiling, top + reach[1:]), ceiling)
    drawn = between(u[: len(latent)], mean, noise, floor, jnp.maximum(floor, ceiling))
    resting = members.turn == jnp.where(stream.uniform() < 0.5, -1, 1)
    return jnp.where(resting[None], latent + of_tier(shift), drawn)
