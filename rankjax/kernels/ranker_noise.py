"""The move of each ranker's noise, together with their utilities.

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

from rankjax.kernels.hierarchy import update_hyper
from rankjax.kernels.metropolis import metropolis
from rankjax.kernels.observation import ROUNDING, Observation, tie_log_prob, utility_spread
from rankjax.kernels.priors import Parameter, Prior
from rankjax.kernels.utilities import draw_shifts
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice, Slots
from rankjax.layout.memory import materialise
from rankjax.runtime.random import Stream
from rankjax.runtime.strips import in_strips

#: For each ranker, the logarithms of the factors on the noise, the signal and the scatter.
_Position = tuple[Array, ...]


class _Centres(NamedTuple):
    """Per ranking: the mean of the means and of the residuals, and a shift that the utilities are yet to get."""

    mean: Array
    residual: Array
    shift: Array


def directions(lattice: Lattice) -> np.ndarray:
    """Directions in (log noise, log signal, log scatter).

    The first keeps residual / noise fixed only while the signal is still 1, so it must stay first.
    It is left out where there are ties or tails, whose ends it would reshuffle.
    """
    return np.array([[1, 0, 1], [1, 0, 0], [1, 1, 1]][0 if lattice.members is None else 1 :])


def _turns(lattice: Lattice, observation: Observation) -> np.ndarray:
    """The directions, in the order in which they are taken. Close ties make each turn a costly pass over the gaps.

    Otherwise turns are cheap beside the rest of a sweep, and three rounds about double the noises' effective size.
    """
    *first, alone, together = range(len(directions(lattice)))
    return np.array(first * 2 + [alone, together] * 3 if observation.kappa is None else [*first, alone, together])


class _Moments(NamedTuple):
    """Per ranker: the degrees of freedom, and centred sums of products of means (m) and residuals (r)."""

    freedom: Array
    mm: Array
    mr: Array
    rr: Array


class _Moved(NamedTuple):
    """What the rankers' own moves leave for the move of their hyperparameters."""

    moments: _Moments
    centres: _Centres
    position: _Position
    step: Float[Array, "direction ranker"]


def update_noises(
    stream: Stream,
    lattice: Lattice,
    latent: Slots,
    mean: Slots,
    prior: Prior,
    noise: Parameter,
    steps: tuple[Array, Array],
    observation: Observation,
    adaptation: ArrayLike,
) -> tuple[Slots, Parameter, tuple[Array, Array]]:
    """Shift the rankings. Then update the noises and their hyperparameters, rescaling the utilities to match.

    `steps` are the step sizes of the noises and of the hyperparameters.
    """

    def move(stream: Stream, lattice: Lattice, latent: Slots, mean: Slots, start: Array, step: Array) -> _Moved:
        moments, centres, size = _moments(lattice, latent, mean)
        scale = slots.take(jnp.exp(start), lattice.ranker) * jax.lax.rsqrt(size)
        centres = centres._replace(shift=draw_shifts(stream, lattice, latent, -centres.residual, scale, observation))
        log_likelihood = _likelihood(lattice, latent, mean, moments, centres, start, observation)
        keeps_order = _order_check(lattice, latent, mean)
        distribution, _ = prior.at(noise.hyper)

        def log_density(position: _Position) -> Array:
            value = prior.log_prob(distribution, start + position[0]) + log_likelihood(position)
            return jnp.where(keeps_order(position), value, -jnp.inf)

        # Steps follow the prior's width, or the noises would freeze whenever the hyperparameters pull them together.
        unit = jax.lax.rsqrt(prior.rough_normal(distribution)[1] ** -2 + 1 + moments.freedom / 4)[None]
        turns, origin = _turns(lattice, observation), (jnp.zeros_like(start),) * 3
        # Cut from one array, the two would pass through an accelerator's memory.
        u, steps = [stream.uniform(len(turns), len(start)) for _ in range(2)], step[turns] * unit
        position, tuned = metropolis(u, log_density, origin, directions(lattice)[turns], steps, adaptation)
        tuned = tuned[np.unique(turns, return_index=True)[1]]
        return _Moved(moments, centres, position, jnp.where(jnp.asarray(adaptation) > 0, tuned / unit, step))

    # Strips of columns are strips of rankers only where each gave one ranking and all have the same prior.
    separate = lattice.ranker is None and not prior.shape
    moments, centres, position, step = in_strips(
        stream, lattice if separate else replace(lattice, strip=0), move, latent, mean, noise.values, steps[0]
    )
    log_likelihood = _likelihood(lattice, latent, mean, moments, centres, noise.values, observation)
    position = tuple(jnp.where(lattice.present, x, 0.0) for x in position)
    log_noise = noise.values + position[0]

    # The hyperparameters carry the noises along the last direction, which keeps every utility / noise. So it keeps
    # this sum of (utility / noise) * mean too, and the log-likelihood is alignment / noise - mm / (2 noise^2).
    alignment = jnp.exp(position[1] - log_noise) * moments.mm + jnp.exp(position[2] - log_noise) * moments.mr

    def carried(values: Array) -> _Position:
        return tuple(x + (values - log_noise) for x in position)

    def score(values: Array) -> tuple[Array, Array]:
        sharpness = jnp.exp(-values)
        information = sharpness**2 * moments.mm
        return information - sharpness * alignment, information

    noise, hyper_step = update_hyper(
        stream,
        prior,
        Parameter(log_noise, noise.hyper),
        steps[1],
        lambda values: log_likelihood(carried(values)),
        score,
        adaptation,
        lattice.present,
        lattice.axis,
    )
    moved, _ = _rescaled(lattice, latent, mean, centres, jax.tree.map(jnp.exp, carried(noise.values)))
    return slots.masked(lattice, moved), noise, (step, hyper_step)


def _moments(lattice: Lattice, latent: Slots, mean: Slots) -> tuple[_Moments, _Centres, Array]:
    """Also the size of each ranking, or 1 in padding."""
    residual, filled = latent - mean, lattice.filled
    size = slots.sum_by_ranking(lattice, filled * 1.0)
    centres = [slots.sum_by_ranking(lattice, x) / jnp.maximum(size, 1) for x in (mean, residual)]
    # Centring after summing would cancel, when a vague prior lets the locations wander far from 0.
    m, r = (
        jnp.where(filled, x - slots.from_rankings(lattice, c), 0.0)
        for x, c in zip((mean, residual), centres, strict=True)
    )
    centred = (jnp.maximum(size - 1, 0), *(slots.sum_by_ranking(lattice, x) for x in (m**2, m * r, r**2)))
    moments = _Moments(*(slots.sum_by_ranker(lattice, values) for values in centred))
    return moments, _Centres(centres[0], centres[1], jnp.zeros_like(size)), jnp.maximum(size, 1)


def _order_check(lattice: Lattice, latent: Slots, mean: Slots) -> Callable[[_Position], ArrayLike]:
    """Whether each ranker's utilities are still in order at a position.

    A gap becomes scatter * (gap + excess * the gap between the means), where excess = signal / scatter - 1. That is
    linear in the excess, so one pass finds the least and the greatest that each ranker allows.
    """
    if lattice.members is not None:
        return lambda _: True
    gap, mean_gap = slots.gaps(lattice, latent, latent), materialise(slots.above(lattice, mean) - mean)
    room = materialise(jnp.maximum(gap, 0.0) + ROUNDING)
    down, up = (jnp.maximum(materialise(slots.max_by_ranker(lattice, x / room)), 0.0) for x in (mean_gap, -mean_gap))

    def keeps_order(position: _Position) -> Array:
        excess = jnp.expm1(position[1] - position[2])
        return (-excess * down <= 1) & (excess * up <= 1)

    return keeps_order


def _rescaled(
    lattice: Lattice, latent: Slots, mean: Slots, centres: _Centres, factors: _Position
) -> tuple[Slots, Slots]:
    """The utilities after a move, and the scatter."""
    ratio, signal, scatter = (slots.take(factor, lattice.ranker) for factor in factors)
    offset = centres.mean * (1 - signal) + centres.residual * (ratio - scatter) + centres.shift * ratio
    offset, scatter, excess = (slots.from_rankings(lattice, x) for x in (offset, scatter, signal - scatter))
    return scatter * latent + excess * mean + offset, scatter


def _likelihood(
    lattice: Lattice,
    latent: Slots,
    mean: Slots,
    moments: _Moments,
    centres: _Centres,
    start: Array,
    observation: Observation,
) -> Callable[[_Position], Array]:
    """Each ranker's log-likelihood at a position that keeps their orders."""
    precision, kappa, bound = jnp.exp(-2 * start), observation.kappa, observation.bound
    top, bottom = slots.edges(lattice, latent)
    gap, ranges = materialise(slots.gaps(lattice, top, bottom)), top - bottom

    def log_likelihood(position: _Position) -> Array:
        factors = ratio, signal, scatter = materialise(jax.tree.map(jnp.exp, position))
        shrink = position[2] - position[0]
        misfit = (signal - 1) * ((signal - 1) * moments.mm + 2 * scatter * moments.mr) / ratio**2
        value = moments.freedom * shrink - (misfit + moments.rr * jnp.expm1(2 * shrink)) * precision / 2
        moved, scatter = _rescaled(lattice, latent, mean, centres, factors)
        seen = []
        if kappa is not None:
            own = kappa / scatter
            if observation.follows_noise:
                noise = jnp.exp(start)
                own *= slots.from_rankers(lattice, utility_spread(ratio * noise) / utility_spread(noise))
            seen.append(tie_log_prob(lattice, gap, ranges, own[:, : lattice.tier_columns]))
        if bound is not None:
            seen.append(jnp.where(lattice.filled & (jnp.abs(moved) > bound + ROUNDING), -jnp.inf, 0.0))
        return value + sum(slots.total_by_ranker(lattice, x) for x in seen)

    return log_likelihood
