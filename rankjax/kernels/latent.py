"""The latent sweep: new utilities for every ranking, given their means and noises.

Each tier moves as one, by a truncated normal between its neighbours: first the even tiers, then the odd
ones. The members of ties and tails are then redrawn between their tier's neighbours.

Under the model for close ties, neighbours a gap apart are tied with probability exp(-gap / kappa). Auxiliary
variables turn both outcomes into bounds, so every draw stays an exact truncated normal. Untied neighbours
keep an exponential margin between them. A tie has an edge an exponential distance past each of its ends.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from rankjax.kernels.observation import Observation, untied_probability
from rankjax.kernels.truncated import between
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice, Slots, Tiers
from rankjax.layout.memory import materialise, materialised

#: Values of the even tiers, and of the odd ones.
Halves = tuple[Tiers, Tiers]
#: The least and the greatest shift of each tier, if anything but its neighbours binds it.
Limits = tuple[Tiers, Tiers] | None

_MAX_REFLECTIONS = 16
# Rankings that are far longer than most hold few of the slots, so they can afford more.
_LONG_REFLECTIONS = 64


class Uniforms(NamedTuple):
    """All the random numbers of one sweep, uniform on (0, 1). None where the lattice has no use for them."""

    margins: Tiers | None
    #: For the even and the odd tiers' draws, and then for their slices if there are reflections. Cut from one
    #: array, they would pass through an accelerator's memory.
    tiers: tuple[Float[Array, "half_height tier_column"], ...]
    #: For the members of ties and tails, and then, under close ties, for the two edges of each tie.
    members: Float[Array, "use member_column"] | None
    #: Decides which of two neighbouring tiers of members is redrawn.
    turn: Float[Array, ""] | None
    #: Like `tiers`, for the second pass over the long rankings.
    long: Float[Array, "4 half_height long_column"] | None


def uniforms(uniform: Callable[..., Array], lattice: Lattice) -> Uniforms:
    """`uniform(*shape)` gives fresh numbers."""
    (height, columns), members, close = lattice.follows.shape, lattice.members, lattice.closeness is not None
    return Uniforms(
        margins=uniform(height, columns) if close else None,
        tiers=tuple(uniform(height // 2, columns) for _ in range(4 if _reflections(lattice) else 2)),
        members=None if members is None else uniform(height + 2 if close else height, len(members.slot)),
        turn=None if members is None else uniform(),
        long=None if lattice.long is None else uniform(4, height // 2, len(lattice.long)),
    )


def start(lattice: Lattice, reach: ArrayLike) -> Slots:
    """Valid utilities: each ranking's tiers, evenly spaced between -reach and reach."""
    count = slots.from_rankings(lattice, jnp.maximum(lattice.tier_count, 1))
    return slots.masked(lattice, (1 - (2 * slots.tier_of(lattice) + 1) / count) * reach).astype(float)


def sweep(u: Uniforms, lattice: Lattice, latent: Slots, mean: Slots, noise: Slots, observation: Observation) -> Slots:
    """One update of every latent utility."""
    bound, (top, bottom) = observation.bound, slots.edges(lattice, latent)
    gap = _free_gaps(u.margins, lattice, top, bottom, observation)
    residual, scale = (values[:, : lattice.tier_columns] for values in (latent - mean, noise))
    if lattice.closeness is not None:
        precision = jnp.where(lattice.filled, noise**-2, 0.0)
        total = slots.sum_by_tier(lattice, precision)
        total = jnp.where(total > 0, total, 1.0)
        residual, scale = slots.sum_by_tier(lattice, precision * (latent - mean)) / total, jax.lax.rsqrt(total)
    limits = None if bound is None else (jnp.minimum(-bound - bottom, 0.0), jnp.maximum(bound - top, 0.0))
    if lattice.members is not None and lattice.closeness is None:
        # The members of unordered ties are redrawn freely below, so only tiers of one item are shifted.
        reach = jnp.where(lattice.filled[:, : lattice.tier_columns], jnp.inf, 0.0)
        limits = (-reach, reach) if limits is None else (jnp.maximum(limits[0], -reach), jnp.minimum(limits[1], reach))
    scale = jnp.broadcast_to(scale, gap.shape)
    shift = _shift_tiers(u.tiers, lattice, gap, residual, scale, limits, _reflections(lattice))
    if u.long is not None:
        shift = _shift_long_tiers(u.long, lattice, gap, residual, scale, limits, shift)

    moved = latent[:, : lattice.tier_columns] + shift
    if lattice.members is not None:
        ceiling = top + gap + slots.above(lattice, shift)
        floor = bottom + slots.below(lattice, shift - gap, -jnp.inf)
        if bound is not None:
            floor, ceiling = jnp.maximum(floor, -bound), jnp.minimum(ceiling, bound)
        ends = (floor, bottom + shift, top + shift, ceiling)
        moved = slots.join([moved, _redraw_members(u, lattice, latent, mean, noise, observation, shift, ends)], axis=1)
    return slots.masked(lattice, moved)


def intervals(
    margins: Tiers | None, lattice: Lattice, latent: Slots, observation: Observation
) -> tuple[Slots, Slots, Slots]:
    """Each utility's floor and ceiling while the neighbouring tiers stay, and whether nothing else binds it.

    `margins` are as in `Uniforms`.
    """
    top, bottom = slots.edges(lattice, latent)
    gap = _free_gaps(margins, lattice, top, bottom, observation)
    limit = jnp.inf if observation.bound is None else observation.bound
    floor = slots.from_tiers(lattice, jnp.maximum(bottom - slots.below(lattice, gap, jnp.inf), -limit))
    ceiling = slots.from_tiers(lattice, jnp.minimum(top + gap, limit))
    tied = False if lattice.closeness is None else slots.from_tiers(lattice, lattice.closeness.tied)
    return floor, ceiling, lattice.filled & jnp.logical_not(tied)


@materialised
def _free_gaps(u: Tiers | None, lattice: Lattice, top: Tiers, bottom: Tiers, observation: Observation) -> Tiers:
    """The gaps between tiers, less a fresh draw of the margins that untied neighbours keep."""
    gap = jnp.maximum(slots.gaps(lattice, top, bottom), 0.0)
    if lattice.closeness is None:
        return gap
    assert u is not None
    kappa, _ = observation.kappas(lattice)
    margin = -kappa * jnp.log(1 - u * untied_probability(gap / kappa))
    return jnp.where(lattice.closeness.untied, jnp.maximum(gap - margin, 0.0), gap)


def _reflections(lattice: Lattice) -> int:
    return min(lattice.typical_tiers // 16, _MAX_REFLECTIONS) if lattice.typical_tiers >= 32 else 0


def _halves(values: Tiers) -> Halves:
    return values[0::2], values[1::2]


def _shift_long_tiers(
    u: Array, lattice: Lattice, gap: Tiers, residual: Tiers, scale: Tiers, limits: Limits, shift: Tiers
) -> Tiers:
    """`shift`, after a second pass over the long rankings alone."""

    def own(values: Tiers, padding: float = 0.0) -> Tiers:
        return materialise(values.at[:, lattice.long].get(mode="fill", fill_value=padding))

    done = own(shift)
    gap = jnp.maximum(own(gap, jnp.inf) + slots.above(lattice, done) - done, 0.0)
    limits = None if limits is None else (own(limits[0]) - done, own(limits[1]) - done)
    more = _shift_tiers(u, lattice, gap, own(residual) + done, own(scale, 1.0), limits, _LONG_REFLECTIONS)
    return shift.at[:, lattice.long].add(more, mode="drop")


def _shift_tiers(
    u: Any, lattice: Lattice, gap: Tiers, residual: Tiers, scale: Tiers, limits: Limits, reflections: int
) -> Tiers:
    """How far each tier moves."""
    gaps, residuals, scales = _halves(gap), _halves(residual), _halves(scale)
    gaps_below = (gaps[1], slots.below(lattice, gaps[0], jnp.inf))
    box = None if limits is None else (_halves(limits[0]), _halves(limits[1]))

    def alternate(move: Callable[..., Tiers], shifts: Halves, box: tuple[Halves, Halves] | None) -> Halves:
        @materialised
        def half(parity: int, over: Tiers, under: Tiers) -> Tiers:
            lower, upper = under - gaps_below[parity], over + gaps[parity]
            if box is not None:
                lower, upper = jnp.maximum(lower, box[0][parity]), jnp.minimum(upper, box[1][parity])
            return move(parity, shifts[parity], lower, upper)

        even = half(0, slots.above(lattice, shifts[1]), shifts[1])
        return even, half(1, even, slots.below(lattice, even))

    def draw(parity: int, _: Tiers, lower: Tiers, upper: Tiers) -> Tiers:
        return between(u[parity], -residuals[parity], scales[parity], lower, upper)

    shifts = alternate(draw, (jnp.zeros_like(gaps[0]),) * 2, box)

    if reflections:
        # Under a slice of the normal density a tier is uniform on an interval, and may be mirrored within it.
        # Mirroring swaps neighbouring gaps, which carries them along a ranking instead of diffusing them.
        radius = [jnp.sqrt((residuals[p] + shifts[p]) ** 2 - 2 * scales[p] ** 2 * jnp.log(u[2 + p])) for p in (0, 1)]
        low, high = ([sign * radius[p] - residuals[p] for p in (0, 1)] for sign in (-1, 1))
        if box is not None:
            low, high = jax.tree.map(jnp.maximum, low, list(box[0])), jax.tree.map(jnp.minimum, high, list(box[1]))
        sliced = ((low[0], low[1]), (high[0], high[1]))

        def mirror(_: int, shift: Tiers, lower: Tiers, upper: Tiers) -> Tiers:
            return jnp.clip(lower + upper - shift, lower, upper)

        shifts = jax.lax.fori_loop(0, reflections, lambda _, shifts: alternate(mirror, shifts, sliced), shifts)
    return slots.join(list(shifts), axis=1).reshape(gap.shape)


def _redraw_members(
    u: Uniforms,
    lattice: Lattice,
    latent: Slots,
    mean: Slots,
    noise: Slots,
    observation: Observation,
    shift: Tiers,
    ends: tuple[Tiers, Tiers, Tiers, Tiers],
) -> Float[Array, "height member_column"]:
    """`ends` are each shifted tier's floor, lowest utility, highest utility and ceiling."""
    members = lattice.members
    assert members is not None and u.members is not None and u.turn is not None  # noqa: PT018

    of_tier = partial(slots.of_members, lattice)
    latent, mean, noise = (values[:, lattice.tier_columns :] for values in (latent, mean, noise))
    floor, bottom, top, ceiling = map(of_tier, ends)
    if lattice.closeness is not None:
        tied = of_tier(lattice.closeness.tied)
        reach = -observation.kappas(lattice)[1] * jnp.log(u.members[-2:, members.head])
        floor = jnp.where(tied, jnp.maximum(floor, bottom - reach[:1]), floor)
        ceiling = jnp.where(tied, jnp.minimum(ceiling, top + reach[1:]), ceiling)
    drawn = between(u.members[: len(latent)], mean, noise, floor, jnp.maximum(floor, ceiling))
    resting = members.turn == jnp.where(u.turn < 0.5, -1, 1)
    return jnp.where(resting[None], latent + of_tier(shift), drawn)
