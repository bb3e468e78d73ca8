"""Moves of whole rankings: their common shift, and their ranker's noise together with their utilities.

Given its utilities a noise is known too well to move far, so it also moves with them. Within a ranking, write
the utilities as `signal * mean + scatter * residual`, both centred, with factors that start at 1. Three
directions then cover every kind of ranker:

- the noise and the scatter, which suits rankers who are nearly perfect. The order must be checked;
- the noise alone, with the utilities fixed;
- the noise and both factors, which keeps the order and suits noisy rankers and long rankings.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from rankjax.data.lattice import Lattice
from rankjax.kernels import slots
from rankjax.kernels.latent import ROUNDING, tie_log_prob
from rankjax.kernels.priors import Population, Prior, update_hyper
from rankjax.kernels.random import Stream
from rankjax.kernels.slots import Slots
from rankjax.kernels.truncated import normal_quantile, truncated_from_uniform
from rankjax.kernels.walks import metropolis

#: Each ranking's mean of the means, and of the residuals.
Centres = tuple[Array, ...]


def directions(lattice: Lattice) -> np.ndarray:
    """Directions in (log noise, log signal, log scatter).

    The first holds the standardised residuals fixed only while the signal is still 1, so it must stay first.
    It is left out where there are ties or tails, whose ends it would reshuffle.
    """
    return np.array([[1, 0, 1], [1, 0, 0], [1, 1, 1]][0 if lattice.members is None else 1 :])


class _Moments(NamedTuple):
    """Per ranker: the degrees of freedom, and centred sums of products of means (m) and residuals (r)."""

    freedom: Array
    mm: Array
    mr: Array
    rr: Array


def shift_rankings(
    stream: Stream, lattice: Lattice, latent: Slots, mean: Slots, noise: Slots, bound: float | None
) -> Slots:
    """Draw the common offset of each ranking's utilities, about which its order says nothing.

    The stream must be this device's own.
    """
    precision = jnp.where(slots.filled(lattice), noise**-2, 0.0)
    total = slots.sum_by_ranking(lattice, precision)
    scale = jax.lax.rsqrt(jnp.where(total > 0, total, 1.0))
    centre = slots.sum_by_ranking(lattice, precision * (mean - latent)) * scale**2
    u = stream.uniform(len(total))
    if bound is None:
        standard = normal_quantile(u)
    else:
        lower = jnp.minimum(slots.max_by_ranking(lattice, -latent) - bound, 0.0)
        upper = jnp.maximum(bound - slots.max_by_ranking(lattice, latent), 0.0)
        standard = truncated_from_uniform(u, (lower - centre) / scale, (upper - centre) / scale)
    shift = slots.from_rankings(lattice, centre + scale * standard)
    return slots.held(jnp.where(slots.filled(lattice), latent + shift, 0.0))


class _Walked(NamedTuple):
    """What the rankers' own moves leave for the move of their hyperparameters."""

    latent: Slots
    moments: _Moments
    centres: Centres
    position: Float[Array, "3 ranker"]
    width: Float[Array, "direction ranker"]


def update_noises(
    stream: Stream,
    lattice: Lattice,
    latent: Slots,
    mean: Slots,
    prior: Prior,
    noise: Population,
    kappa: Float[Array, ""] | None,
    bound: float | None,
    adaptation: ArrayLike,
) -> tuple[Slots, Population]:
    """Shift the rankings. Then update the noises and their hyperparameters, rescaling the utilities to match."""

    def walk(stream: Stream, lattice: Lattice, latent: Slots, mean: Slots, start: Array, width: Array) -> _Walked:
        latent = shift_rankings(stream, lattice, latent, mean, slots.from_rankers(lattice, jnp.exp(start)), bound)
        moments, centres = _moments(lattice, latent, mean)
        log_likelihood = _likelihood(lattice, latent, mean, moments, centres, start, kappa, bound)
        distribution, _ = prior.at(noise.hyper)

        def log_density(position: Array) -> Array:
            return prior.log_prob(distribution, start + position[0]) + log_likelihood(position, lattice.members is None)

        # Steps follow the prior's width, or the noises would freeze whenever the hyperparameters pull them together.
        unit = jax.lax.rsqrt(prior.rough_normal(distribution)[1] ** -2 + 1 + moments.freedom / 4)[None]
        u, origin = stream.uniform(2, *width.shape), jnp.zeros((3, len(start)))
        position, tuned = metropolis(u, log_density, origin, directions(lattice), width * unit, adaptation)
        return _Walked(latent, moments, centres, position, jnp.where(jnp.asarray(adaptation) > 0, tuned / unit, width))

    # Strips of columns are strips of rankers only where each gave one ranking and all have the same prior.
    separate = lattice.ranker is None and not prior.shape
    latent, moments, centres, position, width = slots.in_strips(
        stream, lattice if separate else replace(lattice, strip=0), walk, latent, mean, noise.values, noise.width
    )
    log_likelihood = _likelihood(lattice, latent, mean, moments, centres, noise.values, kappa, bound)
    position = jnp.where(lattice.present[None], position, 0.0)
    walked = noise.values + position[0]

    # The hyperparameters carry the noises along the last direction, on which this product is constant.
    alignment = jnp.exp(position[1] - walked) * moments.mm + jnp.exp(position[2] - walked) * moments.mr

    def carried(values: Array) -> Array:
        return position + (values - walked)[None]

    def score(values: Array) -> tuple[Array, Array]:
        sharpness = jnp.exp(-values)
        information = sharpness**2 * moments.mm
        return information - sharpness * alignment, information

    noise = update_hyper(
        stream,
        prior,
        replace(noise, values=walked, width=width),
        lambda values: log_likelihood(carried(values), False),
        score,
        adaptation,
        lattice.present,
        lattice.axis,
    )
    moved, _, _ = _rescaled(lattice, latent, mean, centres, jnp.exp(carried(noise.values)))
    return slots.held(jnp.where(slots.filled(lattice), moved, 0.0)), noise


def _moments(lattice: Lattice, latent: Slots, mean: Slots) -> tuple[_Moments, Centres]:
    residual, filled = latent - mean, slots.filled(lattice)
    size = slots.sum_by_ranking(lattice, filled * 1.0)
    centres = [slots.sum_by_ranking(lattice, x) / jnp.maximum(size, 1) for x in (mean, residual)]
    # Centring after summing would cancel, when a vague prior lets the locations wander far from 0.
    m, r = (
        jnp.where(filled, x - slots.from_rankings(lattice, c), 0.0)
        for x, c in zip((mean, residual), centres, strict=True)
    )
    centred = (jnp.maximum(size - 1, 0), *(slots.sum_by_ranking(lattice, x) for x in (m**2, m * r, r**2)))
    return _Moments(*(slots.sum_by_ranker(lattice, values) for values in centred)), tuple(centres)


def _rescaled(
    lattice: Lattice, latent: Slots, mean: Slots, centres: Centres, factors: Array
) -> tuple[Slots, Slots, Slots]:
    """The utilities after a move, and the scatter and the excess of the signal over it."""
    ratio, signal, scatter = (slots.take(factor, lattice.ranker) for factor in factors)
    offset = centres[0] * (1 - signal) + centres[1] * (ratio - scatter)
    offset, scatter, excess = (slots.from_rankings(lattice, x) for x in (offset, scatter, signal - scatter))
    return scatter * latent + excess * mean + offset, scatter, excess


def _likelihood(
    lattice: Lattice,
    latent: Slots,
    mean: Slots,
    moments: _Moments,
    centres: Centres,
    start: Array,
    kappa: Array | None,
    bound: float | None,
) -> Callable[[Array, bool], Array]:
    """Each ranker's log-likelihood at a position, given whether the way there may have changed an order."""
    precision = jnp.exp(-2 * start)
    top, bottom = slots.edges(lattice, latent)
    gap = slots.held(slots.gaps(lattice, top, bottom))
    ranges, mean_gap = top - bottom, slots.held(slots.above(lattice, mean) - mean)

    def log_likelihood(position: Array, may_reorder: bool) -> Array:
        factors = ratio, signal, scatter = slots.held(jnp.exp(position))
        shrink = position[2] - position[0]
        misfit = (signal - 1) * ((signal - 1) * moments.mm + 2 * scatter * moments.mr) / ratio**2
        value = moments.freedom * shrink - (misfit + moments.rr * jnp.expm1(2 * shrink)) * precision / 2
        moved, scatter, excess = _rescaled(lattice, latent, mean, centres, factors)
        seen = []
        if kappa is not None:
            seen.append(tie_log_prob(lattice, gap, ranges, kappa / scatter[:, : lattice.tier_columns]))
        if may_reorder:
            seen.append(jnp.where(scatter * gap + excess * mean_gap < -ROUNDING, -jnp.inf, 0.0))
        if bound is not None:
            seen.append(jnp.where(slots.filled(lattice) & (jnp.abs(moved) > bound + ROUNDING), -jnp.inf, 0.0))
        return value + sum(slots.sum_by_ranker(lattice, slots.sum_by_ranking(lattice, x)) for x in seen)

    return log_likelihood
