"""Priors written in NumPyro, in the form that the Gibbs sampler needs."""

from collections.abc import Callable
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float
from numpyro import handlers
from numpyro.distributions import constraints, transforms

from rankjax.data.errors import InputError
from rankjax.kernels.random import Stream
from rankjax.kernels.walks import metropolis, once, slice_sample

#: A distribution, or a NumPyro model without arguments that samples hyperparameters and returns one.
PriorSource: TypeAlias = dist.Distribution | Callable[[], dist.Distribution]
#: The gradient of a log-likelihood and its Fisher information, at given values.
Score = Callable[[Array], tuple[Array, Array]]

# The logarithms of positive values stay where float32 resolves the utilities and holds the precisions.
_LOG_RANGE = (-10.0, 30.0)
# Values closer together than this round to the same number, whose density would trap the hyperparameters.
_NARROWEST = 2e-4


class Population(eqx.Module):
    """Values that share a prior, such as the locations. Positive ones are held as logarithms."""

    values: Float[Array, " member"]
    #: The prior's hyperparameters, unconstrained and end to end.
    hyper: Float[Array, " hyper"]
    #: The change in `hyper` that goes with multiplying the values by e.
    stretch: Float[Array, " hyper"]
    width: Float[Array, "direction *member"]
    hyper_width: Float[Array, " hyper"]


class Prior(eqx.Module):
    source: PriorSource
    positive: bool = eqx.field(static=True)
    hyper_size: int = eqx.field(static=True)
    #: The distribution's own shape: () if it treats all members alike.
    shape: tuple[int, ...] = eqx.field(static=True)
    #: Whether the members are dependent even given the hyperparameters.
    joint: bool = eqx.field(static=True)
    normal: bool = eqx.field(static=True)

    def __init__(self, source: PriorSource, name: str, *, positive: bool) -> None:
        self.source, self.positive = source, positive
        found: list[Any] = []

        def inspect() -> None:
            distribution, _, _, size = _run(source, None, name)
            support, normal = distribution.support, isinstance(_base(distribution), dist.Normal)
            found.extend([size, distribution.shape(), bool(distribution.event_shape), normal])
            found.extend([support.is_discrete, support is constraints.real_vector])

        jax.eval_shape(inspect)
        self.hyper_size, self.shape, self.joint, self.normal, discrete, unconstrained = found
        if discrete:
            raise InputError(f"the {name} prior must be continuous")
        if self.joint and (positive or not unconstrained):
            raise InputError(
                f"the {name} prior cannot tie its values together; only unconstrained locations may be dependent"
            )

    def at(self, hyper: Array) -> tuple[dist.Distribution, Array]:
        """The members' distribution, and the log-density of the unconstrained hyperparameters."""
        distribution, log_density, _, _ = _run(self.source, hyper)
        return distribution, log_density

    def named(self, hyper: Array) -> dict[str, Array]:
        """The hyperparameters and deterministic sites, by name."""
        return _run(self.source, hyper)[2]

    def log_prob(self, distribution: dist.Distribution, values: Array) -> Array:
        """The log-density of values as they are held, that is, of the logarithms of positive ones."""
        natural = jnp.exp(values) if self.positive else values
        allowed = distribution.support(natural)
        log_prob = distribution.log_prob(natural)
        if self.positive:
            allowed &= (values > _LOG_RANGE[0]) & (values < _LOG_RANGE[1])
            log_prob += values
        return jnp.where(allowed, log_prob, -jnp.inf)

    def rough_normal(self, distribution: dist.Distribution) -> tuple[Array, Array]:
        """A centre and a width for the values as they are held. They affect speed, never correctness."""
        base = _base(distribution)
        centre, width = _rough_log_normal(base) if self.positive else _rough_normal(base)
        return jnp.asarray(centre, float), jnp.asarray(width, float)

    def start(self, stream: Stream, size: int, directions: int) -> Population:
        """Dispersed values inside the support."""
        hyper = stream.uniform(self.hyper_size) * 2 - 1
        distribution, _ = self.at(hyper)
        jitter = stream.uniform(size) * 2 - 1
        centre, width = self.rough_normal(distribution)
        values = centre + jnp.minimum(width, 1.0) * jitter
        fallback = transforms.biject_to(distribution.support)(jitter)
        fallback = jnp.log(jnp.abs(fallback)) if self.positive else fallback
        values = jnp.where(distribution.support(jnp.exp(values) if self.positive else values), values, fallback)

        def log_size(hyper: Array) -> Array:
            centre, width = self.rough_normal(self.at(hyper)[0])
            return jnp.mean(centre if self.positive else jnp.log(width))

        slope = jnp.nan_to_num(jax.grad(log_size)(jnp.zeros_like(hyper)), posinf=0.0, neginf=0.0)
        shape = (size,) if self.joint else (directions, size)
        return Population(
            values,
            hyper,
            slope / jnp.maximum(slope @ slope, 1e-6),
            jnp.full(shape, 0.5, float),
            jnp.full_like(hyper, min(1.0, 20 / size**0.5)),
        )


def update_hyper(
    stream: Stream,
    prior: Prior,
    population: Population,
    log_likelihood: Callable[[Array], Array],
    score: Score,
    adaptation: ArrayLike,
    present: ArrayLike = True,
    axis: str | None = None,
) -> Population:
    """Move the hyperparameters, and carry the values along.

    Each value keeps its standardised place in a normal approximation of its conditional posterior. A value
    that the data pins down stays put, as in a centred update, and one that it says little about follows the
    prior, as in a non-centred one. Where the approximation is exact, the values are integrated out.
    With `axis`, each device holds some of the values.
    """
    if not prior.hyper_size:
        return population

    @jax.jit
    def approximate(hyper: Array) -> tuple[Array, Array]:
        centre, width = prior.rough_normal(prior.at(hyper)[0])
        mode = jnp.broadcast_to(centre, population.values.shape)
        for _ in range(2 if prior.positive else 1):
            gradient, information = score(mode)
            precision = information + width**-2
            step = (gradient + (centre - mode) / width**2) / precision
            mode += jnp.clip(step, -1.5, 1.5) if prior.positive else step
        return mode, jax.lax.rsqrt(precision)

    mode, width = approximate(population.hyper)
    standardised = (population.values - mode) / width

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
            else (once(hyper_density, axis), jnp.where(present, log_prior + rest, 0))
        )

    hyper, hyper_width = slice_sample(stream, log_density, population.hyper, population.hyper_width, adaptation, axis)
    mode, width = approximate(hyper)
    values = jnp.where(present & (hyper != population.hyper).any(), mode + width * standardised, population.values)
    return Population(values, hyper, population.stretch, population.width, hyper_width)


def update_values(
    stream: Stream,
    prior: Prior,
    population: Population,
    log_likelihood: Callable[[Array], Array],
    adaptation: ArrayLike,
) -> Population:
    """Random-walk steps for values whose likelihood has a factor for each."""
    distribution, _ = prior.at(population.hyper)
    width = population.width

    def log_density(position: Array) -> tuple[Array, Array]:
        values = position.reshape(population.values.shape)
        return prior.log_prob(distribution, values), log_likelihood(values)

    position = population.values if prior.joint else population.values[None]
    directions = np.eye(len(width)) if prior.joint else np.ones((len(width), 1))
    position, width = metropolis(stream.uniform(2, *width.shape), log_density, position, directions, width, adaptation)
    return eqx.tree_at(lambda p: (p.values, p.width), population, (position.ravel(), width))


def _run(
    source: PriorSource, hyper: Array | None, name: str = ""
) -> tuple[dist.Distribution, Array, dict[str, Array], int]:
    """Run a prior with its hyperparameters read from `hyper`, or set to zero if that is None."""
    used, log_density = 0, jnp.zeros(())

    def value_of(site: dict[str, Any]) -> Array | None:
        nonlocal used, log_density
        if site["type"] != "sample" or site["is_observed"]:
            return None
        if site["fn"].support.is_discrete:
            raise InputError(f"the hyperparameter {site['name']!r} is discrete; only continuous ones can be sampled")
        transform = transforms.biject_to(site["fn"].support)
        shape = transform.inverse_shape(site["fn"].shape(site["kwargs"].get("sample_shape", ())))
        size = int(np.prod(shape))
        free = jnp.zeros(shape) if hyper is None else hyper[used : used + size].reshape(shape)
        value = transform(free)
        used, log_density = used + size, log_density + transform.log_abs_det_jacobian(free, value).sum()
        return value

    with handlers.block(), handlers.trace() as sites, handlers.substitute(substitute_fn=value_of):
        distribution = source if isinstance(source, dist.Distribution) else source()
    if not isinstance(distribution, dist.Distribution):
        raise InputError(f"the {name} prior must be a NumPyro distribution, or a function that returns one")
    for site in sites.values():
        if site["type"] == "sample":
            scale = 1.0 if site["scale"] is None else site["scale"]
            log_density += jnp.sum(scale * site["fn"].log_prob(site["value"]))
    named = {
        key: site["value"]
        for key, site in sites.items()
        if site["type"] == "deterministic" or (site["type"] == "sample" and not site["is_observed"])
    }
    while isinstance(distribution, dist.Independent):
        distribution = distribution.base_dist
    return distribution, log_density, named, used


def _base(distribution: dist.Distribution) -> Any:
    return distribution.base_dist if isinstance(distribution, dist.ExpandedDistribution) else distribution


def _rough_normal(distribution: Any) -> tuple[Any, Any]:
    if hasattr(distribution, "loc") and hasattr(distribution, "scale") and distribution.support is constraints.real:
        return distribution.loc, distribution.scale
    try:
        mean, variance = distribution.mean, distribution.variance
    except NotImplementedError:
        return 0.0, 1.0
    known = jnp.isfinite(mean) & jnp.isfinite(variance)
    return jnp.where(known, mean, 0.0), jnp.sqrt(jnp.where(known, variance, 1.0))


def _rough_log_normal(distribution: Any) -> tuple[Any, Any]:
    if isinstance(distribution, dist.LogNormal):
        return distribution.loc, distribution.scale
    steps = getattr(distribution, "transforms", [])
    if len(steps) == 1 and isinstance(steps[0], transforms.PowerTransform):
        centre, width = _rough_log_normal(distribution.base_dist)
        return steps[0].exponent * centre, abs(steps[0].exponent) * width
    mean, deviation = _rough_normal(distribution)
    mean = jnp.where(mean > 0, mean, 1.0)
    return jnp.log(mean), deviation / mean
