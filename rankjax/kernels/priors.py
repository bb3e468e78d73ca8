"""Priors written in NumPyro, in the form that the Gibbs sampler needs."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Float
from numpyro import handlers
from numpyro.distributions import constraints, transforms

from rankjax.data.errors import InputError
from rankjax.runtime.random import Stream

#: A distribution, or a NumPyro model without arguments that samples hyperparameters and returns one.
type PriorSource = dist.Distribution | Callable[[], dist.Distribution]

# The logarithms of positive values stay where float32 resolves the utilities and holds the precisions.
_LOG_RANGE = (-10.0, 30.0)


class Parameter(eqx.Module):
    """Values that share a prior, such as the locations. Positive ones are held as logarithms."""

    values: Float[Array, " member"]
    #: The prior's hyperparameters, unconstrained and end to end.
    hyper: Float[Array, " hyper"] = eqx.field(default_factory=lambda: jnp.zeros(0))


class Prior(eqx.Module):
    source: PriorSource
    positive: bool = eqx.field(static=True)
    hyper_size: int = eqx.field(static=True)
    #: The distribution's own shape: () if it treats all members alike.
    shape: tuple[int, ...] = eqx.field(static=True)
    #: Whether the members are dependent even given the hyperparameters.
    joint: bool = eqx.field(static=True)
    #: Whether the values, as they are held, are normal; and whether their support is less than all real numbers.
    normal: bool = eqx.field(static=True)
    bounded: bool = eqx.field(static=True)
    #: Whether it was given while JAX was in double precision.
    wide: bool = eqx.field(static=True)

    def __init__(self, source: PriorSource, name: str, *, positive: bool) -> None:
        self.source, self.positive, self.wide = source, positive, jax.config.values["jax_enable_x64"]
        found: list[Any] = []

        def inspect() -> None:
            distribution, _, _, size = _run(source, None, name)
            support = distribution.support
            normal = isinstance(_base(distribution), dist.LogNormal if positive else dist.Normal)
            whole = (constraints.real, constraints.positive if positive else constraints.real_vector)
            found.extend([size, distribution.shape(), bool(distribution.event_shape), normal])
            found.extend(
                [all(support is not x for x in whole), support.is_discrete, support is constraints.real_vector]
            )

        jax.eval_shape(inspect)
        self.hyper_size, self.shape, self.joint, self.normal, self.bounded, discrete, unconstrained = found
        if discrete:
            raise InputError(f"the {name} prior must be continuous")
        if self.joint and (positive or not unconstrained):
            raise InputError(
                f"the {name} prior cannot tie its values together; only unconstrained locations may be dependent"
            )

    def at(self, hyper: Array) -> tuple[dist.Distribution, Array]:
        """The members' distribution, and the log-density of the unconstrained hyperparameters."""
        distribution, log_density, _, _ = self._run(hyper)
        return distribution, log_density

    def named(self, hyper: Array) -> dict[str, Array]:
        """The hyperparameters and deterministic sites, by name."""
        return self._run(hyper)[2]

    def _run(self, hyper: Array) -> tuple[dist.Distribution, Array, dict[str, Array], int]:
        """A user's function runs in the precision that it was given in.

        JAX remembers the type of a NumPy array that a trace closed over, and would fail on it in the other precision.
        """
        module = getattr(self.source, "__module__", None) or ""
        own = isinstance(self.source, dist.Distribution) or module.startswith("rankjax.")
        if own or self.wide or not jax.config.values["jax_enable_x64"]:
            return _run(self.source, hyper)
        hyper = hyper.astype(jnp.float32)
        with jax.enable_x64(False):
            distribution, *rest = _run(self.source, hyper)
            return jax.tree.map(jnp.asarray, distribution), *rest  # type: ignore[return-value]

    def log_prob(self, distribution: dist.Distribution, values: Array) -> Array:
        """The log-density of values as they are held, that is, of the logarithms of positive ones."""
        natural = jnp.exp(values) if self.positive else values
        allowed = distribution.support(natural)
        log_prob = distribution.log_prob(natural)
        if self.positive:
            allowed &= (values > _LOG_RANGE[0]) & (values < _LOG_RANGE[1])
            log_prob += values
        return jnp.where(allowed, log_prob, -jnp.inf)

    def constrained(self, distribution: dist.Distribution, free: Array) -> tuple[Array, Array]:
        """From any real numbers to values as they are held, within the support, with each one's log-Jacobian."""
        if not self.bounded:
            return free, jnp.zeros_like(free)
        transform = transforms.biject_to(distribution.support)
        natural = transform(free)
        jacobian = transform.log_abs_det_jacobian(free, natural)
        return (jnp.log(natural), jacobian - jnp.log(natural)) if self.positive else (natural, jacobian)

    def rough_normal(self, distribution: dist.Distribution) -> tuple[Array, Array]:
        """A centre and a width for the values as they are held. They affect speed, never correctness."""
        base = _base(distribution)
        centre, width = _rough_log_normal(base) if self.positive else _rough_normal(base)
        return jnp.asarray(centre, float), jnp.asarray(width, float)

    def start(self, stream: Stream, size: int) -> Parameter:
        """Dispersed values inside the support."""
        hyper = stream.uniform(self.hyper_size) * 2 - 1
        distribution, _ = self.at(hyper)
        jitter = stream.uniform(size) * 2 - 1
        centre, width = self.rough_normal(distribution)
        values = centre + jnp.minimum(width, 1.0) * jitter
        fallback = transforms.biject_to(distribution.support)(jitter)
        fallback = jnp.log(jnp.abs(fallback)) if self.positive else fallback
        inside = distribution.support(jnp.exp(values) if self.positive else values)
        return Parameter(jnp.where(inside, values, fallback), hyper)

    def scaling_direction(self) -> Float[Array, " hyper"]:
        """The change in the hyperparameters that goes with multiplying the values by e. It affects only speed."""

        def log_size(hyper: Array) -> Array:
            centre, width = self.rough_normal(self.at(hyper)[0])
            return jnp.mean(centre if self.positive else jnp.log(width))

        slope = jnp.nan_to_num(jax.grad(log_size)(jnp.zeros(self.hyper_size)), posinf=0.0, neginf=0.0)
        return slope / jnp.maximum(slope @ slope, 1e-6)

    def fingerprint(self) -> Float[Array, " 2"]:
        """Densities at an uneven point, which tell apart priors whose functions have the same name."""
        hyper, values = (np.sin(np.arange(size) + 1.0) for size in (self.hyper_size, math.prod(self.shape)))
        distribution, hyper_density = self.at(jnp.asarray(hyper))
        terms = jnp.nan_to_num(self.log_prob(distribution, jnp.asarray(values)), neginf=-7.0)
        return jnp.stack([hyper_density, terms.mean()])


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
