"""Moves of the latent utilities alone, with their random numbers drawn from a stream."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rankjax.kernels import latent as latents
from rankjax.kernels.observation import Observation
from rankjax.kernels.truncated import between, normal_quantile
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
    """Draw the common offset of each ranking's utilities, about which its order says nothing."""
    precision = jnp.where(lattice.filled, noise**-2, 0.0)
    total = slots.sum_by_ranking(lattice, precision)
    scale = jax.lax.rsqrt(jnp.where(total > 0, total, 1.0))
    centre = slots.sum_by_ranking(lattice, precision * (mean - latent)) * scale**2
    shift = draw_shifts(stream, lattice, latent, centre, scale, observation)
    return slots.masked(lattice, latent + slots.from_rankings(lattice, shift))


def draw_shifts(
    stream: Stream, lattice: Lattice, latent: Slots, centre: Array, scale: Array, observation: Observation
) -> Float[Array, " ranking"]:
    """Normal(centre, scale), as far as the bound allows. The stream must be the shard's own."""
    u, bound = stream.uniform(len(centre)), observation.bound
    if bound is None:
        return centre + scale * normal_quantile(u)
    lower = jnp.minimum(slots.max_by_ranking(lattice, -latent) - bound, 0.0)
    upper = jnp.maximum(bound - slots.max_by_ranking(lattice, latent), 0.0)
    return between(u, centre, scale, lower, upper)
