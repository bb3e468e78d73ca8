"""A move of the locations with every other tier's utilities integrated out.

Given the utilities, a location is held in place by its most precise rankers, and by the sheer number of
rankings even if all of them put the item first. Yet what such a ranking really says is only that the utility
lies between its neighbours'. Utilities of alternate tiers are independent given the rest, so that is all that
this move conditions on. It costs as much as a sweep, so it runs as often as warm-up found it to pay.
"""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from rankjax.data.lattice import Lattice
from rankjax.kernels import latent as latents
from rankjax.kernels import slots
from rankjax.kernels.priors import Population, Prior
from rankjax.kernels.random import Stream
from rankjax.kernels.slots import Slots
from rankjax.kernels.truncated import log_mass
from rankjax.kernels.walks import adapted, jumps, once

_LEAST_RATE = 0.04


class Tuning(eqx.Module):
    #: The random walk's widths with the even, and with the odd tiers integrated out.
    width: Float[Array, "2 item"]
    #: How many times wider than its plain conditional the walk of the most pinned location is, squared.
    gain: Float[Array, ""]


def start(lattice: Lattice) -> Tuning:
    width = jnp.minimum(3 * jax.lax.rsqrt(slots.sum_by_item(lattice, jnp.ones((1, lattice.cell.shape[1])))), 0.1)
    return Tuning(jnp.stack([width, width]), jnp.ones(()))


def update(
    stream: Stream,
    lattice: Lattice,
    latent: Slots,
    mean: Slots,
    noise: Slots,
    kappa: Float[Array, ""] | None,
    bound: float | None,
    prior: Prior,
    location: Population,
    tuning: Tuning,
    adaptation: ArrayLike,
    batch: str | None,
) -> tuple[Slots, Slots, Population, Tuning]:
    """New utilities, means, locations and tuning."""
    item_of_cell, items = lattice.item_of_cell, len(location.values)
    coin = stream.uniform(2)
    parity = (coin[0] < 0.5).astype(int)

    def by_item(values: Slots) -> Array:
        return slots.sum_by_item(lattice, slots.held(values))

    def move(latent: Slots, mean: Slots, values: Array, tuning: Tuning) -> tuple[Slots, Slots, Array, Tuning]:
        shared, (distribution, _) = stream.fork(), prior.at(location.hyper)
        # A learnt spread is the locations' own scale. A fixed one may be vague.
        unit = jnp.minimum(prior.rough_normal(distribution)[1], jnp.inf if prior.hyper_size else 1.0)
        u = shared.uniform(2, items)
        proposal = unit * jumps(u[0], tuning.width[parity])

        def weigh(own: Stream, lattice: Lattice, latent: Slots, mean: Slots, noise: Slots) -> tuple[Slots, ...]:
            floor, ceiling, loose = latents.room(own, lattice, latent, kappa, bound)
            # Integrating out a narrow interval gains nothing, and its mass would be lost to rounding.
            free = loose & (slots.tier_of(lattice) % 2 == parity) & (ceiling - floor > 0.1 * noise)
            shift = slots.from_cells(lattice, slots.take(proposal, item_of_cell))
            masses = log_mass(*((x[None] - jnp.stack([mean, mean + shift])) / noise[None] for x in (floor, ceiling)))
            gain = jnp.where(free, masses[1] - masses[0], shift * (latent - mean - shift / 2) / noise**2)
            return gain, jnp.where(free, floor, latent), jnp.where(free, ceiling, latent)

        def redraw(own: Stream, lattice: Lattice, mean: Slots, noise: Slots, *room: Slots) -> tuple[Slots, Slots]:
            mean += slots.from_cells(lattice, slots.take(change, item_of_cell))
            return latents.between(own.uniform(*mean.shape), mean, noise, *room), mean

        gains, *room = slots.in_strips(shared, lattice, weigh, latent, mean, noise)
        gain = by_item(gains) + prior.log_prob(distribution, values + proposal) - prior.log_prob(distribution, values)
        accept = gain > jnp.log(u[1])
        change = jnp.where(accept, proposal, 0.0)
        latent, mean = slots.in_strips(shared, lattice, redraw, mean, noise, *room)
        width = adapted(tuning.width[parity], accept, adaptation)
        pinning = jnp.max((unit * width) ** 2 * by_item(noise**-2)) / 6
        tuning = Tuning(tuning.width.at[parity].set(width), tuning.gain * (pinning / tuning.gain) ** (adaptation / 4))
        return latent, mean, values + change, tuning

    rate = jnp.where(jnp.asarray(adaptation) > 0, 1.0, jnp.maximum((tuning.gain - 3) / 30, _LEAST_RATE))
    chance = coin[1]
    if batch is not None:
        # A batch computes both branches of a condition that differs within it, so its chains decide together.
        chance, rate = jax.lax.psum(once(chance, batch), batch), jax.lax.pmean(rate, batch)
    operands = (latent, mean, location.values, tuning)
    latent, mean, values, tuning = jax.lax.cond(chance < rate, move, lambda *same: same, *operands)
    return latent, mean, replace(location, values=values), tuning
