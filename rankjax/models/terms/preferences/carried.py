"""Moves of rankers' own tastes that carry their utilities along.

A ranker who never contradicts themselves has little noise. Their tastes then pin their utilities and those pin the
tastes, though their orders leave both plenty of room.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rankjax.kernels import latent as latents
from rankjax.kernels.metropolis import metropolis
from rankjax.kernels.priors import Parameter
from rankjax.kernels.truncated import between
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice, Slots
from rankjax.layout.memory import materialise
from rankjax.models.gibbs.parts import Sweep
from rankjax.runtime.random import Stream

Cells = Float[Array, "item ranker"]
# The number of sets of tastes that can move at once, and how many of them do in a sweep.
_SETS, _SETS_IN_A_SWEEP = 8, 3


def independent_sets(stream: Stream, lattice: Lattice) -> Cells:
    """Bit k marks set k, in which no two of a ranker's items are neighbours in any ranking (Luby, 1986)."""
    shape = (lattice.item_count, len(lattice.present))

    def among_neighbours(values: Cells) -> Cells:
        top, _ = slots.edges(lattice, slots.from_table(lattice, values))
        largest = jnp.maximum(lattice.follows * slots.above(lattice, top), slots.below(lattice, lattice.follows * top))
        return slots.max_into_table(lattice, slots.from_tiers(lattice, largest), 0.0)

    def add(number: Array, sets: Cells) -> Cells:
        # Items that are in no set yet go first.
        priority = stream.fork(number).for_shard().uniform(*shape) + (sets == 0)

        def grow(_: Array, chosen: Array) -> Array:
            free = priority * ~chosen * (among_neighbours(chosen * 1.0) == 0)
            return chosen | (free > among_neighbours(free))

        return sets + 2**number * jax.lax.fori_loop(0, 3, grow, jnp.zeros(shape, bool))

    return jax.lax.fori_loop(0, _SETS, add, jnp.zeros(shape))


def shift(sweep: Sweep, scale: Float[Array, " item"]) -> None:
    """Draw tastes from their prior, as far as the orders allow with the residuals fixed."""
    lattice, observation, sets = sweep.lattice, sweep.observation, sweep.tuning["own_sets"].astype(int)
    first = (sweep.stream.uniform() * _SETS).astype(int)

    def move(turn: Array, state: tuple[Slots, Cells]) -> tuple[Slots, Cells]:
        (latent, tastes), stream = state, sweep.stream.fork(turn).for_shard()
        margins = None if lattice.closeness is None else stream.uniform(*lattice.follows.shape)
        floor, ceiling, free = latents.intervals(margins, lattice, latent, observation)
        lower, upper = (
            jnp.minimum(slots.max_into_table(lattice, jnp.where(free, room, 0.0), -jnp.inf), 0.0)
            for room in (floor - latent, latent - ceiling)
        )
        chosen = ((sets >> (first + turn) % _SETS) & 1 > 0) & lattice.present[None]
        change = between(
            stream.uniform(*tastes.shape), -tastes, jnp.broadcast_to(scale[:, None], tastes.shape), lower, -upper
        )
        change = materialise(jnp.where(chosen, change, 0.0))
        return latent + slots.from_table(lattice, change), tastes + change

    latent, tastes = jax.lax.fori_loop(0, _SETS_IN_A_SWEEP, move, (sweep.latent, sweep["own_tastes"].values))
    sweep.set(latent=latent, own_tastes=Parameter(tastes))


def stretch(sweep: Sweep, scale: Float[Array, " item"], mean: Cells, seen: Array) -> None:
    """Multiply a ranker's utilities, noise and whole `mean` by one factor, through their tastes for `seen` items."""
    lattice, tastes, noise, prior = (
        sweep.lattice,
        sweep["own_tastes"].values,
        sweep["noise"],
        sweep.posterior.priors["noise"],
    )
    mean, precision, (distribution, _) = materialise(seen * mean), scale[:, None] ** -2, prior.at(noise.hyper)
    count, cross, square = materialise(
        [x.sum(axis=0, dtype=float) for x in (seen, precision * tastes * mean, precision * mean**2)]
    )

    def log_density(position: tuple[Array]) -> Array:
        growth = jnp.expm1(log_factor := position[0])
        return (
            count * log_factor
            - growth * (cross + growth * square / 2)
            + prior.log_prob(distribution, noise.values + log_factor)
        )

    u, step = sweep.stream.for_shard().uniform(2, 2, len(count)), jnp.tile(1.2 * jax.lax.rsqrt(count + 4), (2, 1))
    (log_factor,), _ = metropolis(u, log_density, (jnp.zeros_like(count),), np.ones((2, 1)), step, 0.0)
    log_factor = lattice.present * log_factor
    sweep.set(
        latent=sweep.latent * slots.from_rankers(lattice, jnp.exp(log_factor)),
        noise=Parameter(noise.values + log_factor, noise.hyper),
        own_tastes=Parameter(tastes + jnp.expm1(log_factor)[None] * mean),
    )


def scatter(sweep: Sweep) -> None:
    """Multiply a ranker's noise and residuals by one factor, which only their orders and the prior restrain.

    The noise's own move does this where there are no ties. Here it is worth a pass for each step.
    """
    lattice, posterior, noise, mean = sweep.lattice, sweep.posterior, sweep["noise"], sweep.mean
    residual, prior = materialise(sweep.latent - mean), posterior.priors["noise"]
    distribution, _ = prior.at(noise.hyper)

    def moved(log_factor: Array) -> Slots:
        return slots.masked(lattice, sweep.latent + residual * slots.from_rankers(lattice, jnp.expm1(log_factor)))

    def log_density(position: tuple[Array]) -> Array:
        log_noise = noise.values + position[0]
        observation = posterior.observation.at(sweep.state.parameters | {"noise": Parameter(log_noise)}, lattice)
        seen = slots.total_by_ranker(lattice, materialise(observation.log_prob(lattice, moved(position[0]))))
        return seen + prior.log_prob(distribution, log_noise)

    u, step = (
        sweep.stream.for_shard().uniform(2, 2, len(noise.values)),
        jnp.array([[1.0], [0.4]]) + 0 * noise.values[None],
    )
    (log_factor,), _ = metropolis(u, log_density, (jnp.zeros_like(noise.values),), np.ones((2, 1)), step, 0.0)
    log_factor = lattice.present * log_factor
    sweep.set(latent=moved(log_factor), noise=Parameter(noise.values + log_factor, noise.hyper))
