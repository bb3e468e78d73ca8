"""The Gibbs sampler for every Thurstonian model, as `init` and `step` for one chain.

utility[item, ranking] = location[item] + bias[item, group] + noise * Normal(0, 1)
"""

from dataclasses import replace
from typing import Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from rankjax.data.lattice import Lattice
from rankjax.kernels import collapsed, rankers, slots
from rankjax.kernels import latent as latents
from rankjax.kernels.priors import Population, Prior, update_hyper, update_values
from rankjax.kernels.random import Stream
from rankjax.kernels.slots import Slots
from rankjax.kernels.truncated import normal_quantile
from rankjax.kernels.walks import metropolis

# Drawing a location on the far side of its conditional mean doubles its effective sample (Adler, 1981).
_OVERRELAXATION = 0.6


class Posterior(eqx.Module):
    """What is sampled: the data and the priors. A prior is None where the model lacks that part."""

    lattice: Lattice
    location: Prior
    noise: Prior | None
    kappa: Prior | None
    bias_scale: Prior | None
    noise_per: Literal["ranker", "item", "shared"] = eqx.field(static=True)
    #: Utilities stay between -bound and bound.
    bound: float | None = eqx.field(static=True)


class State(eqx.Module):
    latent: Slots
    location: Population
    noise: Population | None
    kappa: Population | None
    bias_scale: Population | None
    bias: Float[Array, " cell"] | None
    scale_width: Float[Array, " direction"]
    #: The widths of `_stretch_biases`: for the scales, and for their hyperparameters.
    bias_widths: tuple[Array, Array] | None
    collapsed: collapsed.Tuning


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
        noise=noise,
        kappa=start(posterior.kappa, 1, 1),
        bias_scale=scales,
        bias=None if lattice.cells is None else jnp.zeros(lattice.cell_count),
        scale_width=jnp.full(len(_scale_directions(posterior)), float(lattice.cell.size) ** -0.5, float),
        bias_widths=scales and (scales.width[:1], scales.hyper_width),
        collapsed=collapsed.start(items),
    )


def step(key: PRNGKeyArray, state: State, posterior: Posterior, adaptation: Float[ArrayLike, ""] = 0.0) -> State:
    """One sweep of everything. During warm-up, an `adaptation` below 1 tunes the random walks' widths."""
    stream, lattice, bound = Stream(key), posterior.lattice, posterior.bound
    state = _update_kappa(stream, state, posterior, adaptation)
    kappa = None if state.kappa is None else jnp.exp(state.kappa.values[0])
    mean = slots.from_cells(lattice, _cell_means(state, lattice))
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
        )
        state = replace(state, location=location, collapsed=tuning)
    state = replace(state, latent=rankers.shift_rankings(stream, lattice, latent, mean, noise, bound))
    if posterior.noise is not None and state.noise is not None:
        if posterior.noise_per == "ranker":
            latent, noises = rankers.update_noises(
                stream, lattice, state.latent, mean, posterior.noise, state.noise, kappa, bound, adaptation
            )
            state = replace(state, latent=latent, noise=noises)
        else:
            noises = _update_item_noises(stream, lattice, state.latent - mean, posterior.noise, state.noise, adaptation)
            state = replace(state, noise=noises)
    precision = _slot_noises(state, posterior) ** -2
    state, squares = _update_means(stream, state, posterior, state.latent - mean, precision, adaptation)
    state = _stretch_biases(stream, state, posterior, kappa, adaptation)
    if bound is not None:
        # The bounds hold the overall offset and scale in place, and the other moves then suffice.
        return state
    return _update_scale(stream, _update_offsets(stream, state, posterior), posterior, squares, adaptation)


def _cell_means(state: State, lattice: Lattice) -> Float[Array, " cell"]:
    location = state.location.values
    return location if lattice.cells is None else slots.take(location, lattice.cells.item) + state.bias


def _slot_noises(state: State, posterior: Posterior) -> Slots:
    lattice = posterior.lattice
    if state.noise is None:
        return jnp.ones((1, lattice.cell.shape[1]))
    noise = jnp.exp(state.noise.values)
    if posterior.noise_per == "ranker":
        return slots.from_rankers(lattice, noise)
    return slots.from_cells(lattice, slots.take(noise, lattice.cells and lattice.cells.item), empty=1.0)


def _update_kappa(stream: Stream, state: State, posterior: Posterior, adaptation: ArrayLike) -> State:
    if posterior.kappa is None or state.kappa is None:
        return state
    top, bottom = slots.edges(posterior.lattice, state.latent)
    gap, ranges = slots.gaps(posterior.lattice, top, bottom), top - bottom

    prior, kappa = posterior.kappa, state.kappa

    def log_density(values: Array) -> tuple[Array, Array]:
        seen = latents.tie_log_prob(posterior.lattice, gap, ranges, jnp.exp(values[0]))
        return prior.log_prob(prior.at(kappa.hyper)[0], values), seen.sum(axis=0)

    values, width = metropolis(
        stream.uniform(2, 1), log_density, kappa.values, np.ones((1, 1)), kappa.width[0], adaptation
    )
    return replace(state, kappa=replace(kappa, values=values, width=width[None]))


def _update_item_noises(
    stream: Stream, lattice: Lattice, residual: Slots, prior: Prior, noise: Population, adaptation: ArrayLike
) -> Population:
    count, squares = (
        slots.add_up(slots.sum_by_cell(lattice, values), lattice.cells and lattice.cells.item, len(noise.values))
        for values in (jnp.ones((1, 1)), residual**2)
    )
    peak = jnp.log(squares / count) / 2

    def log_likelihood(values: Array) -> Array:
        return -count * (values - peak + jnp.expm1(2 * (peak - values)) / 2)

    noise = update_hyper(
        stream, prior, noise, log_likelihood, lambda x: (2 * count * (peak - x), 2 * count), adaptation
    )
    return update_values(stream, prior, noise, log_likelihood, adaptation)


def _update_means(
    stream: Stream,
    state: State,
    posterior: Posterior,
    residual: Slots,
    precision: Slots,
    adaptation: ArrayLike,
) -> tuple[State, Float[Array, ""]]:
    """Update the locations and biases. Also returns the sum of the squared standardised residuals."""
    lattice, cells = posterior.lattice, posterior.lattice.cells
    information = slots.sum_by_cell(lattice, precision)
    excess = slots.sum_by_cell(lattice, precision * residual) / information
    peak = _cell_means(state, lattice) + excess
    if cells is None:
        state = replace(
            state,
            location=_update_locations(stream, posterior.location, state.location, peak, information, adaptation),
        )
    else:
        state = _update_with_biases(stream, state, posterior, peak, information, adaptation)
    mean = slots.from_cells(lattice, _cell_means(state, lattice))
    return state, jnp.sum(precision * (state.latent - mean) ** 2)


def _update_locations(
    stream: Stream, prior: Prior, location: Population, peak: Array, information: Array, adaptation: ArrayLike
) -> Population:
    def log_likelihood(values: Array) -> Array:
        return -information * (values - peak) ** 2 / 2

    location = update_hyper(
        stream, prior, location, log_likelihood, lambda x: (information * (peak - x), information), adaptation
    )
    if not prior.normal:
        return update_values(stream, prior, location, log_likelihood, adaptation)
    centre, width = prior.rough_normal(prior.at(location.hyper)[0])
    precision = information + width**-2
    mode = peak + (centre - peak) / (width**2 * precision)
    fresh = normal_quantile(stream.uniform(len(peak))) * jnp.sqrt((1 - _OVERRELAXATION**2) / precision)
    return replace(location, values=mode - _OVERRELAXATION * (location.values - mode) + fresh)


def _update_with_biases(
    stream: Stream, state: State, posterior: Posterior, peak: Array, information: Array, adaptation: ArrayLike
) -> State:
    """The biases' scales and the locations, both with the biases integrated out, and then the biases."""
    cells, prior, scales = posterior.lattice.cells, posterior.bias_scale, state.bias_scale
    assert cells is not None and prior is not None and scales is not None  # noqa: PT018
    deviation = peak - state.location.values[cells.item]

    def variances(values: Array) -> tuple[Array, Array]:
        own = slots.take(jnp.exp(2 * values), cells.group)
        return own, own + 1 / information

    def log_likelihood(values: Array) -> Array:
        _, total = variances(values)
        return slots.add_up(-(jnp.log(total) + deviation**2 / total) / 2, cells.group, cells.groups)

    def score(values: Array) -> tuple[Array, Array]:
        own, total = variances(values)
        gradient = slots.add_up(own / total * (deviation**2 / total - 1), cells.group, cells.groups)
        return gradient, slots.add_up(2 * (own / total) ** 2, cells.group, cells.groups)

    scales = update_hyper(stream, prior, scales, log_likelihood, score, adaptation)
    scales = update_values(stream, prior, scales, log_likelihood, adaptation)
    own, total = variances(scales.values)
    items = len(state.location.values)
    item_information = slots.add_up(1 / total, cells.item, items)
    item_peak = slots.add_up(peak / total, cells.item, items) / item_information
    location = _update_locations(stream, posterior.location, state.location, item_peak, item_information, adaptation)
    share = own / total
    fresh = jnp.sqrt(share / information) * normal_quantile(stream.uniform(len(peak)))
    return replace(
        state, location=location, bias_scale=scales, bias=share * (peak - location.values[cells.item]) + fresh
    )


def _stretch_biases(
    stream: Stream, state: State, posterior: Posterior, kappa: Array | None, adaptation: ArrayLike
) -> State:
    """Rescale each group's biases and their scale, with the residuals fixed.

    A small group's order may be explained by biases of almost any size, and only this move travels that far.
    """
    lattice, cells, prior, scales = (
        posterior.lattice,
        posterior.lattice.cells,
        posterior.bias_scale,
        state.bias_scale,
    )
    if cells is None or prior is None or scales is None or state.bias is None or state.bias_widths is None:
        return state
    bias, start = state.bias, scales.values
    slot_bias = slots.from_cells(lattice, bias)

    def moved(values: Array) -> Slots:
        return state.latent + slot_bias * slots.from_rankings(
            lattice, slots.take(jnp.expm1(values - start), cells.of_ranking)
        )

    def log_likelihood(values: Array) -> Array:
        seen = latents.seen_log_prob(lattice, moved(values), kappa, posterior.bound)
        return slots.add_up(slots.sum_by_ranking(lattice, slots.held(seen)), cells.of_ranking, cells.groups)

    walked = replace(scales, width=state.bias_widths[0], hyper_width=state.bias_widths[1])
    walked = update_hyper(stream, prior, walked, log_likelihood, lambda x: (0 * x, 0 * x), adaptation)
    walked = update_values(stream, prior, walked, log_likelihood, adaptation)
    return replace(
        state,
        latent=moved(walked.values),
        bias=bias * slots.take(jnp.exp(walked.values - start), cells.group),
        bias_scale=replace(scales, values=walked.values, hyper=walked.hyper),
        bias_widths=(walked.width, walked.hyper_width),
    )


def _update_offsets(stream: Stream, state: State, posterior: Posterior) -> State:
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


def _scale_directions(posterior: Posterior) -> np.ndarray:
    """Directions in (log scale of the utilities, log scale of the noises, offset)."""
    wanted = [True, posterior.noise is not None, not posterior.location.normal]
    return np.array([[1, 0, 0], [1, 1, 0], [0, 0, 1]])[wanted]


def _update_scale(stream: Stream, state: State, posterior: Posterior, squares: Array, adaptation: ArrayLike) -> State:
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
            bias=None if state.bias is None else factor * state.bias,
        )

    def log_density(position: Array) -> list[Array]:
        moved, change = stretched(position), position[0] - position[1]
        terms = [count * change - squares * jnp.expm1(2 * change) / 2 + len(state.location.values) * position[0]]
        for name in ("location", "noise", "kappa", "bias_scale"):
            prior, population = getattr(posterior, name), getattr(moved, name)
            if prior is not None:
                distribution, hyper_density = prior.at(population.hyper)
                log_prob = prior.log_prob(distribution, population.values)
                terms += [hyper_density, jnp.where(present, log_prob, 0.0) if name == "noise" else log_prob]
        return terms

    directions = _scale_directions(posterior)
    u = stream.uniform(2, len(directions))
    position, width = metropolis(u, log_density, jnp.zeros(3), directions, state.scale_width, adaptation)
    return replace(stretched(position), scale_width=width)
