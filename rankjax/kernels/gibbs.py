"""The Gibbs sampler for every Thurstonian model, as `init` and `step` for one chain.

utility[item, ranking] = location[item] + bias[item, group] + features . effects + noise * Normal(0, 1)
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from rankjax.data.lattice import Lattice
from rankjax.kernels import collapsed, rankers, slots
from rankjax.kernels import latent as latents
from rankjax.kernels.effects import update_effects
from rankjax.kernels.means import slot_means, stretch_biases, update_means
from rankjax.kernels.priors import Population, Prior, update_hyper, update_values
from rankjax.kernels.random import Stream, offset_key
from rankjax.kernels.scale import scale_directions, update_offsets, update_scale
from rankjax.kernels.slots import Slots
from rankjax.kernels.state import Posterior, State
from rankjax.kernels.walks import metropolis, once


def init(key: PRNGKeyArray, posterior: Posterior) -> State:
    """A valid start, dispersed by the key."""
    stream, lattice = Stream(key), posterior.lattice
    items = len(lattice.item_set)

    def start(prior: Prior | None, size: int, directions: int) -> Population | None:
        return None if prior is None else prior.start(stream, size, directions)

    if posterior.noise_per == "ranker":
        noise = start(posterior.noise, len(lattice.present), len(rankers.directions(lattice)))
    else:
        noise = start(posterior.noise, items, 2)
    scales = start(posterior.bias_scale, 0 if lattice.cells is None else lattice.cells.groups, 2)
    reach = (1 + 2 * stream.uniform()) * (1.0 if posterior.bound is None else posterior.bound / 4)
    return State(
        latent=latents.start(lattice, reach),
        location=posterior.location.start(stream, items, 4),
        effects=None if lattice.features is None else jnp.zeros(lattice.features.item.shape[1]),
        noise=noise,
        kappa=start(posterior.kappa, 1, 1),
        bias_scale=scales,
        bias=None if lattice.cells is None else jnp.zeros(lattice.cell_count),
        scale_width=jnp.full(len(scale_directions(posterior)), float(lattice.cell.size) ** -0.5, float),
        bias_widths=None if scales is None else (scales.width[:1], scales.hyper_width),
        collapsed=collapsed.start(lattice),
    )


def settle(key: PRNGKeyArray, state: State, posterior: Posterior, sweeps: int = 30) -> State:
    """Bring the utilities into line with parameters that were set by hand."""
    lattice, bound = posterior.lattice, posterior.bound
    mean, noise = slot_means(state, lattice), _slot_noises(state, posterior)
    kappa = None if state.kappa is None else jnp.exp(state.kappa.values[0])

    def sweep(number: Array, latent: Slots) -> Slots:
        stream = Stream(offset_key(key, number + 1), lattice.axis)
        latent = rankers.shift_rankings(stream.own(), lattice, latent, mean, noise, bound)
        return latents.sweep(stream, lattice, latent, mean, noise, kappa, bound)

    return replace(state, latent=jax.lax.fori_loop(0, sweeps, sweep, state.latent))


def step(
    key: PRNGKeyArray,
    state: State,
    posterior: Posterior,
    adaptation: Float[ArrayLike, ""] = 0.0,
    *,
    batch: str | None = None,
) -> State:
    """One sweep of everything. During warm-up, an `adaptation` below 1 tunes the random walks' widths.

    Under `vmap` over chains, giving its `axis_name` as `batch` lets them skip a costly move together.
    """
    stream, lattice, bound = Stream(key, posterior.lattice.axis), posterior.lattice, posterior.bound
    state = _update_kappa(stream, state, posterior, adaptation)
    kappa = None if state.kappa is None else jnp.exp(state.kappa.values[0])
    mean = slot_means(state, lattice)
    noise = _slot_noises(state, posterior)
    latent = latents.sweep(stream, lattice, state.latent, mean, noise, kappa, bound)
    if not posterior.location.joint:
        latent, mean, location, tuning = collapsed.update(
            stream,
            lattice,
            latent,
            mean,
            noise,
            kappa,
            bound,
            posterior.location,
            state.location,
            state.collapsed,
            adaptation,
            batch,
        )
        state = replace(state, location=location, collapsed=tuning)
    prior, noises = posterior.noise, state.noise
    if posterior.noise_per == "ranker" and prior is not None and noises is not None:
        latent, noises = rankers.update_noises(stream, lattice, latent, mean, prior, noises, kappa, bound, adaptation)
    else:
        latent = rankers.shift_rankings(stream.own(), lattice, latent, mean, noise, bound)
        if prior is not None and noises is not None:
            noises = _update_item_noises(stream, lattice, latent - mean, prior, noises, adaptation)
    state = replace(state, latent=latent, noise=noises)
    precision = _slot_noises(state, posterior) ** -2
    if state.effects is not None:
        state = update_effects(stream, state, posterior, state.latent - mean, precision)
        mean = slot_means(state, lattice)
    state, squares = update_means(stream, state, posterior, state.latent - mean, precision, adaptation)
    # The next move loops until all devices accept, so they must start it from the same numbers.
    state = stretch_biases(
        stream, state if state.bias is None else _agreed(state, posterior), posterior, kappa, adaptation
    )
    # Bounds hold the overall offset and scale in place, and the other moves then suffice.
    if bound is None:
        state = update_scale(stream, update_offsets(stream, state, posterior), posterior, squares, adaptation)
    return _agreed(state, posterior)


def _agreed(state: State, posterior: Posterior) -> State:
    """Every device computes the shared parameters, and a GPU's sums may round differently on each."""
    if posterior.lattice.axis is None:
        return state
    noise = state.noise if posterior.noise_per == "ranker" else None
    flat, unravel = ravel_pytree(replace(state, latent=None, noise=None if noise else state.noise))  # type: ignore[arg-type]
    shared = unravel(jax.lax.pmax(flat, posterior.lattice.axis))
    return replace(shared, latent=state.latent, noise=noise or shared.noise)


def _slot_noises(state: State, posterior: Posterior) -> Slots:
    lattice = posterior.lattice
    if state.noise is None:
        return jnp.ones((1, lattice.cell.shape[1]))
    noise = jnp.exp(state.noise.values)
    if posterior.noise_per == "ranker":
        return slots.from_rankers(lattice, noise)
    return slots.from_cells(lattice, slots.take(noise, lattice.item_of_cell), empty=1.0)


def _update_kappa(stream: Stream, state: State, posterior: Posterior, adaptation: ArrayLike) -> State:
    if posterior.kappa is None or state.kappa is None:
        return state
    top, bottom = slots.edges(posterior.lattice, state.latent)
    gap, ranges = slots.gaps(posterior.lattice, top, bottom), top - bottom

    prior, kappa = posterior.kappa, state.kappa

    def log_density(values: Array) -> tuple[Array, Array]:
        seen = latents.tie_log_prob(posterior.lattice, gap, ranges, jnp.exp(values[0]))
        return once(prior.log_prob(prior.at(kappa.hyper)[0], values), posterior.lattice.axis), seen.sum(axis=0)

    values, width = metropolis(
        stream.uniform(2, 1),
        log_density,
        kappa.values,
        np.ones((1, 1)),
        kappa.width[0],
        adaptation,
        posterior.lattice.axis,
    )
    return replace(state, kappa=replace(kappa, values=values, width=width[None]))


def _update_item_noises(
    stream: Stream, lattice: Lattice, residual: Slots, prior: Prior, noise: Population, adaptation: ArrayLike
) -> Population:
    count, squares = (slots.sum_by_item(lattice, values) for values in (jnp.ones((1, 1)), residual**2))
    peak = jnp.log(squares / count) / 2

    def log_likelihood(values: Array) -> Array:
        return -count * (values - peak + jnp.expm1(2 * (peak - values)) / 2)

    noise = update_hyper(
        stream, prior, noise, log_likelihood, lambda x: (2 * count * (peak - x), 2 * count), adaptation
    )
    return update_values(stream, prior, noise, log_likelihood, adaptation)
