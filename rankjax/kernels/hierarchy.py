"""Moves of values that share a prior, and of that prior's hyperparameters. Each also returns its adapted step sizes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from rankjax.kernels.metropolis import counted_once, metropolis
from rankjax.kernels.priors import Parameter, Prior
from rankjax.kernels.slice_sampling import slice_sample
from rankjax.runtime.random import Stream

#: The gradient of a log-likelihood and its Fisher information, at given values.
Score = Callable[[Array], tuple[Array, Array]]

# Values closer together than this round to the same number, whose density would trap the hyperparameters.
_NARROWEST = 2e-4


def first_steps(prior: Prior, size: int, directions: int) -> tuple[Array, Array]:
    """The step sizes that `update_values` and `update_hyper` start from, for so many values."""
    shape = (size,) if prior.joint else (directions, size)
    return jnp.full(shape, 0.5, float), jnp.full(prior.hyper_size, min(1.0, 20 / size**0.5), float)


def update_hyper(
    stream: Stream,
    prior: Prior,
    parameter: Parameter,
    step: Array,
    log_likelihood: Callable[[Array], Array],
    score: Score,
    adaptation: ArrayLike,
    present: ArrayLike = True,
    axis: str | None = None,
) -> tuple[Parameter, Array]:
    """Move the hyperparameters, and carry the values along.

    Each value keeps its standardised place in a normal approximation of its conditional posterior. A value
    that the data pins down stays put, as in a centred update, and one that it says little about follows the
    prior, as in a non-centred one. Where the approximation is exact, the values are integrated out.
    With `axis`, each device holds some of the values.
    """
    if not prior.hyper_size:
        return parameter, step

    @jax.jit
    def approximate(hyper: Array) -> tuple[Array, Array]:
        centre, width = prior.rough_normal(prior.at(hyper)[0])
        mode = jnp.broadcast_to(centre, parameter.values.shape)
        for _ in range(2 if prior.positive else 1):
            gradient, information = score(mode)
            precision = information + width**-2
            newton = (gradient + (centre - mode) / width**2) / precision
            mode += jnp.clip(newton, -1.5, 1.5) if prior.positive else newton
        return mode, jax.lax.rsqrt(precision)

    mode, width = approximate(parameter.hyper)
    standardised = (parameter.values - mode) / width

    def log_density(hyper: Array) -> tuple[Array, Array]:
        distribution, hyper_density = prior.at(hyper)
        if prior.positive:
            narrow, usual = (prior.rough_normal(prior.at(x)[0])[1].min() for x in (hyper, jnp.zeros_like(hyper)))
            hyper_density = jnp.where(narrow < jnp.minimum(_NARROWEST, usual / 2), -jnp.inf, hyper_density)
        mode, width = approximate(hyper)
        values = mode + width * standardised
        log_prior = prior.log_prob(distribution, values)
        rest = log_likelihood(values) + jnp.log(width)
        return (
            (hyper_density + log_prior, rest)
            if prior.joint
            else (counted_once(hyper_density, axis), jnp.where(present, log_prior + rest, 0))
        )

    hyper, step = slice_sample(stream, log_density, parameter.hyper, step, adaptation, axis)
    mode, width = approximate(hyper)
    values = jnp.where(present & (hyper != parameter.hyper).any(), mode + width * standardised, parameter.values)
    return Parameter(values, hyper), step


def update_values(
    stream: Stream,
    prior: Prior,
    parameter: Parameter,
    step: Array,
    log_likelihood: Callable[[Array], Array],
    adaptation: ArrayLike,
) -> tuple[Parameter, Array]:
    """Random-walk steps for values whose likelihood has a factor for each."""
    distribution, _ = prior.at(parameter.hyper)

    def log_density(position: Any) -> tuple[Array, Array]:
        values = position if prior.joint else position[0]
        return prior.log_prob(distribution, values), log_likelihood(values)

    position: Any = parameter.values if prior.joint else (parameter.values,)
    directions = np.eye(len(step)) if prior.joint else np.ones((len(step), 1))
    position, step = metropolis(stream.uniform(2, *step.shape), log_density, position, directions, step, adaptation)
    return Parameter(position if prior.joint else position[0], parameter.hyper), step
