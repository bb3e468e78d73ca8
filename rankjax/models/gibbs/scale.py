"""Moves of the offset and scale of everything at once. Rankings say nothing about them, so only priors decide."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rankjax.kernels.metropolis import counted_once, metropolis
from rankjax.kernels.truncated import normal_quantile
from rankjax.layout import slots
from rankjax.models.gibbs.parts import Posterior, Rescaled, Rescaling, Sweep
from rankjax.runtime.random import Stream


def draw_offsets(
    stream: Stream, deviation: Array, width: Array, index: Int[Array, " member"], count: int
) -> Float[Array, " count"]:
    """An offset for the values of each index, which lie `deviation` from the centres of normal priors so wide."""
    precision = jnp.broadcast_to(width**-2, deviation.shape)
    total = jnp.maximum(slots.add_up(precision, index, count), 1e-30)
    centre = -slots.add_up(precision * deviation, index, count) / total
    return centre + normal_quantile(stream.uniform(count)) * total**-0.5


def directions(posterior: Posterior) -> np.ndarray:
    """Of a `Rescaling`: the utilities alone, the utilities and noises, and the offset unless it has an exact draw."""
    wanted = [True, bool(posterior.noise.priors), not posterior.priors["location"].normal]
    return np.array([[1, 0, 0], [1, 1, 0], [0, 0, 1]])[wanted]


def update_scale(sweep: Sweep) -> None:
    """Stretch all utilities with their means, with and without the noises. Every order and tie is kept."""
    lattice, state, squares = sweep.lattice, sweep.state, sweep.squares
    count = lattice.filled.sum()

    def rescaled(position: Array) -> list[Rescaled]:
        return [part.rescale(state, lattice, Rescaling(*position)) for part in sweep.posterior.parts]

    def log_density(position: Array) -> list[Array]:
        # Each residual / noise is multiplied by exp(growth), and each utility's Jacobian over its noise is that too.
        growth = position[0] - position[1]
        terms = [count * growth - squares * jnp.expm1(2 * growth) / 2]
        for part in rescaled(position):
            terms += [*part.shard_log_density, *(counted_once(term, lattice.axis) for term in part.log_density)]
        return terms

    along = directions(sweep.posterior)
    u, step = sweep.stream.uniform(2, len(along)), sweep.tuning["scale_step"]
    position, sweep.tuning["scale_step"] = metropolis(
        u, log_density, jnp.zeros(3), along, step, sweep.adaptation, lattice.axis
    )
    change = Rescaling(*position)
    sweep.set(
        latent=jnp.where(
            lattice.filled, jnp.exp(change.log_factor) * state.latent + change.offset * sweep.attention, 0.0
        ),
        mean=None,
        **{name: parameter for part in rescaled(position) for name, parameter in part.parameters.items()},
    )
