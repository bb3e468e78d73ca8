"""A move of the locations with every other tier's utilities integrated out.

Given the utilities, a location is held in place by its most precise rankers, and by the sheer number of
rankings even if all of them put the item first. Yet what such a ranking really says is only that the utility
lies between its neighbours'. Utilities of alternate tiers are independent given the rest, so that is all that
this move conditions on. It costs as much as a sweep, so it runs as often as warm-up found it to pay.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from rankjax.kernels import latent as latents
from rankjax.kernels.metropolis import adapted, jumps, sometimes
from rankjax.kernels.observation import Observation
from rankjax.kernels.priors import Parameter, Prior
from rankjax.kernels.truncated import between, log_mass
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice, Slots
from rankjax.layout.memory import by_device, materialise
from rankjax.runtime.random import Stream
from rankjax.runtime.strips import in_strips

_LEAST_RATE = 0.04
# Where most entries are in tails, this share of the moves integrates those out.
_TAIL_RATE = 0.85


class Steps(NamedTuple):
    #: The step sizes with the even, and with the odd tiers integrated out.
    step: Float[Array, "2 item"]
    #: The largest ratio, over the items, of the variance that this move sees to that of the plain Gibbs draw.
    gain: Float[Array, ""]


def start(lattice: Lattice) -> Steps:
    step = jnp.minimum(3 * jax.lax.rsqrt(slots.sum_by_item(lattice, jnp.ones((1, lattice.shape[1])))), 0.1)
    return Steps(jnp.stack([step, step]), jnp.ones(()))


def _alternate(lattice: Lattice, parity: Array) -> Array:
    """Whether a slot's tier is even, or odd. Where tails matter, the odd are counted so that each last tier is one."""
    tier = slots.tier_of(lattice)
    if lattice.tails is not None:
        tier += parity * slots.from_rankings(lattice, lattice.tier_count).astype(int)
    return tier % 2 == parity


def update(
    stream: Stream,
    lattice: Lattice,
    latent: Slots,
    means: Callable[[], Slots],
    noise: Slots,
    attention: Slots,
    observation: Observation,
    prior: Prior,
    location: Parameter,
    tuning: Steps,
    adaptation: ArrayLike,
    batch: str | None,
) -> tuple[Slots, Float[Array, " item"], Steps]:
    """New utilities, locations and tuning. `means()` gives the means, in which a location counts times `attention`."""
    coin = stream.uniform(2)
    parity = (coin[0] < (0.5 if lattice.tails is None else _TAIL_RATE)).astype(int)

    def move(latent: Slots, values: Array, tuning: Steps) -> tuple[Slots, Array, Steps]:
        shared, mean, (distribution, _) = stream.fork(), means(), prior.at(location.hyper)
        # Steps are in units of a learnt spread. A fixed spread may be vague, so it counts as 1 at most.
        unit = jnp.minimum(prior.rough_normal(distribution)[1], jnp.inf if prior.hyper_size else 1.0)
        u = shared.uniform(2, len(values))
        proposal = unit * jumps(u[0], tuning.step[parity])

        def weigh(
            own: Stream, lattice: Lattice, latent: Slots, mean: Slots, noise: Slots, attention: Slots
        ) -> tuple[Slots, ...]:
            """Each utility's log acceptance ratio, and the interval in which it will be redrawn."""
            margins = None if lattice.closeness is None else own.uniform(*lattice.follows.shape)
            floor, ceiling, loose = latents.intervals(margins, lattice, latent, observation)
            # Integrating out a narrow interval gains nothing, and its mass would be lost to rounding.
            free = loose & _alternate(lattice, parity) & (ceiling - floor > 0.1 * noise)
            shift = attention * slots.from_items(lattice, proposal)
            masses = log_mass(*((x[None] - jnp.stack([mean, mean + shift])) / noise[None] for x in (floor, ceiling)))
            ratio = jnp.where(free, masses[1] - masses[0], shift * (latent - mean - shift / 2) / noise**2)
            return ratio, jnp.where(free, floor, latent), jnp.where(free, ceiling, latent)

        def redraw(
            own: Stream, lattice: Lattice, mean: Slots, noise: Slots, attention: Slots, *interval: Slots
        ) -> Slots:
            mean += attention * slots.from_items(lattice, change)
            return between(own.uniform(*mean.shape), mean, noise, *interval)

        ratios, *interval = in_strips(shared, lattice, weigh, latent, mean, noise, attention)
        prior_ratio = prior.log_prob(distribution, values + proposal) - prior.log_prob(distribution, values)
        accept = slots.sum_by_item(lattice, materialise(ratios)) + prior_ratio > jnp.log(u[1])
        change = jnp.where(accept, proposal, 0.0)
        latent = in_strips(shared, lattice, redraw, mean, noise, attention, *interval)
        # Were the old utilities still read as the result is written, XLA would copy them whenever it skips the move.
        latent = by_device(
            lambda new: new, lambda new: slots.masked(lattice, jax.lax.optimization_barrier(new)), latent
        )
        step = adapted(tuning.step[parity], accept, adaptation)
        gain = jnp.max((unit * step) ** 2 * slots.sum_by_item(lattice, attention * noise**-2)) / 6
        tuning = Steps(tuning.step.at[parity].set(step), tuning.gain * (gain / tuning.gain) ** (adaptation / 4))
        return latent, values + change, tuning

    rate = jnp.where(jnp.asarray(adaptation) > 0, 1.0, jnp.maximum((tuning.gain - 3) / 30, _LEAST_RATE))
    return sometimes(coin[1], rate, batch, move, latent, location.values, tuning)
