"""Moves of the utilities' means: the locations, the biases, and the biases' scales."""

from dataclasses import replace

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from rankjax.data.lattice import Lattice
from rankjax.kernels import latent as latents
from rankjax.kernels import slots
from rankjax.kernels.priors import Population, Prior, update_hyper, update_values
from rankjax.kernels.random import Stream
from rankjax.kernels.slots import Slots
from rankjax.kernels.state import Posterior, State
from rankjax.kernels.truncated import normal_quantile
from rankjax.kernels.walks import once

# Drawing a location on the far side of its conditional mean doubles its effective sample (Adler, 1981).
_OVERRELAXATION = 0.6


def slot_means(state: State, lattice: Lattice) -> Slots:
    mean, features = _cell_means(state, lattice), lattice.features
    if features is None or state.effects is None:
        return slots.from_cells(lattice, mean)
    mean += slots.take((features.item * state.effects[None]).sum(axis=1), lattice.item_of_cell)
    if features.slot is None:
        return slots.from_cells(lattice, mean)
    within = (state.effects[-len(features.slot) :, None, None] * features.slot).sum(axis=0)
    return slots.held(slots.from_cells(lattice, mean) + within)


def _cell_means(state: State, lattice: Lattice) -> Float[Array, " cell"]:
    """Without the features' effects."""
    location = state.location.values
    return location if state.bias is None else slots.take(location, lattice.item_of_cell) + state.bias


def update_means(
    stream: Stream,
    state: State,
    posterior: Posterior,
    residual: Slots,
    precision: Slots,
    adaptation: ArrayLike,
) -> tuple[State, Float[Array, ""]]:
    """Update the locations and biases. Also returns this device's part of the sum of squared standardised residuals."""
    lattice, cells = posterior.lattice, posterior.lattice.cells
    information = slots.sum_by_cell(lattice, precision)
    excess = slots.sum_by_cell(lattice, precision * residual) / information
    before = _cell_means(state, lattice)
    peak = before + excess
    if cells is None:
        state = replace(
            state,
            location=_update_locations(stream, posterior.location, state.location, peak, information, adaptation),
        )
    else:
        state = _update_with_biases(stream, state, posterior, peak, information, adaptation)
    # The means move little beside the residuals, so correcting the old sum cancels nothing.
    change = _cell_means(state, lattice) - before
    correction = once(jnp.sum(information * change * (change - 2 * excess)), lattice.axis)
    return state, jnp.sum(precision * residual**2) + correction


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


def stretch_biases(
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
        by_ranking = slots.sum_by_ranking(lattice, slots.held(seen))
        return slots.total(lattice, slots.add_up(by_ranking, cells.of_ranking, cells.groups))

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
