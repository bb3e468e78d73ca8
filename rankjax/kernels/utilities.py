"""Moves of the latent utilities alone, with their random numbers drawn from a stream."""

import jax
import jax.numpy as jnp

from rankjax.kernels import latent as latents
from rankjax.kernels.observation import Observation
from rankjax.kernels.truncated import normal_quantile, truncated_from_uniform
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice, Slots
from rankjax.runtime.random import Stream
from rankjax.runtime.strips import in_strips


def redraw(
    stream: Stream, lattice: Lattice, latent: Slots, mean: Slots, noise: Slots, observation: Observation
) -> Slots:
    """The latent sweep, over this device's rankings."""

    def sweep(stream: Stream, lattice: Lattice, latent: Slots, mean: Slots, noise: Slots) -> Slots:
        return latents.sweep(latents.uniforms(stream.uniform, lattice), lattice, latent, mean, noise, observation)

    return in_strips(stream, lattice, sweep, latent, mean, noise)


def shift_rankings(
    stream: Stream, lattice: Lattice, latent: Slots, mean: Slots, noise: Slots, observation: Observation
) -> Slots:
    """Draw the common offset of each ranking's utilities, about which its order says nothing.

    The stream must be the shard's own.
    """
    precision = jnp.where(lattice.filled, noise**-2, 0.0)
    total = slots.sum_by_ranking(lattice, precision)
    scale = jax.lax.rsqrt(jnp.where(total > 0, total, 1.0))
    centre = slots.sum_by_ranking(lattice, precision * (mean - latent)) * scale**2
    u, bound = stream.uniform(len(total)), observation.bound
    if bound is None:
        standard = normal_quantile(u)
    else:
        lower = jnp.minimum(slots.max_by_ranking(lattice, -latent) - bound, 0.0)
        upper = jnp.maximum(bound - slots.max_by_ranking(lattice, latent), 0.0)
        standard = truncated_from_uniform(u, (lower - centre) / scale, (upper - centre) / scale)
    return slots.masked(lattice, latent + slots.from_rankings(lattice, centre + scale * standard))
