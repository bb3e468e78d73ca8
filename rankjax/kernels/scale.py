"""Moves of the offset and scale of everything at once, about which rankings say nothing."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from rankjax.kernels import slots
from rankjax.kernels.priors import Population
from rankjax.kernels.random import Stream
from rankjax.kernels.state import Posterior, State
from rankjax.kernels.truncated import normal_quantile
from rankjax.kernels.walks import metropolis, once


def update_offsets(stream: Stream, state: State, posterior: Posterior) -> State:
    """Shift each set's locations, and each group's biases, with their utilities. Only the priors object."""
    lattice, cells = posterior.lattice, posterior.lattice.cells

    def draw(deviation: Array, width: Array, index: Array, count: int) -> Array:
        precision = jnp.broadcast_to(width**-2, deviation.shape)
        total = jnp.maximum(slots.add_up(precision, index, count), 1e-30)
        return (
            normal_quantile(stream.uniform(count)) * total**-0.5
            - slots.add_up(precision * deviation, index, count) / total
        )

    shift = jnp.zeros(len(lattice.tier_count))
    if posterior.location.normal:
        centre, width = posterior.location.rough_normal(posterior.location.at(state.location.hyper)[0])
        offset = draw(state.location.values - centre, width, lattice.item_set, lattice.set_count)
        state = replace(
            state,
            location=replace(state.location, values=state.location.values + slots.take(offset, lattice.item_set)),
        )
        shift += slots.take(offset, lattice.ranking_set)
    if cells is not None and state.bias is not None and state.bias_scale is not None:
        offset = draw(state.bias, jnp.exp(state.bias_scale.values)[cells.group], cells.group, cells.groups)
        state = replace(state, bias=state.bias + slots.take(offset, cells.group))
        shift += slots.take(offset, cells.of_ranking)
    return replace(state, latent=state.latent + slots.from_rankings(lattice, shift))


def scale_directions(posterior: Posterior) -> np.ndarray:
    """Directions in (log scale of the utilities, log scale of the noises, offset)."""
    wanted = [True, posterior.noise is not None, not posterior.location.normal]
    return np.array([[1, 0, 0], [1, 1, 0], [0, 0, 1]])[wanted]


def update_scale(stream: Stream, state: State, posterior: Posterior, squares: Array, adaptation: ArrayLike) -> State:
    """Stretch all utilities with their means, with and without the noises. Every order and tie is kept."""
    lattice = posterior.lattice
    count = slots.filled(lattice).sum()
    present = lattice.present if posterior.noise_per == "ranker" else True

    def stretched(position: Array) -> State:
        def positive(population: Population | None, amount: Array) -> Population | None:
            if population is None:
                return None
            return replace(
                population,
                values=population.values + amount,
                hyper=population.hyper + amount * population.stretch,
            )

        amount, factor, location = position[0], jnp.exp(position[0]), state.location
        noise = positive(state.noise, position[1])
        return replace(
            state,
            latent=jnp.where(slots.filled(lattice), factor * state.latent + position[2], 0.0),
            location=replace(
                location,
                values=factor * location.values + position[2],
                hyper=location.hyper + amount * location.stretch,
            ),
            noise=noise and replace(noise, values=jnp.where(present, noise.values, 0.0)),
            kappa=positive(state.kappa, amount),
            bias_scale=positive(state.bias_scale, amount),
            effects=None if state.effects is None else factor * state.effects,
            bias=None if state.bias is None else factor * state.bias,
        )

    def log_density(position: Array) -> list[Array]:
        moved, change = stretched(position), position[0] - position[1]
        own = [count * change - squares * jnp.expm1(2 * change) / 2]
        shared = [len(state.location.values) * position[0]]
        if moved.effects is not None:
            shared.append(position[0] - (moved.effects / posterior.effect_sd) ** 2 / 2)
        for name in ("location", "noise", "kappa", "bias_scale"):
            prior, population = getattr(posterior, name), getattr(moved, name)
            if prior is not None:
                distribution, hyper_density = prior.at(population.hyper)
                log_prob = prior.log_prob(distribution, population.values)
                shared.append(hyper_density)
                if name == "noise" and posterior.noise_per == "ranker":
                    own.append(jnp.where(present, log_prob, 0.0))
                else:
                    shared.append(log_prob)
        return own + [once(term, lattice.axis) for term in shared]

    directions = scale_directions(posterior)
    u = stream.uniform(2, len(directions))
    position, width = metropolis(u, log_density, jnp.zeros(3), directions, state.scale_width, adaptation, lattice.axis)
    return replace(stretched(position), scale_width=width)
