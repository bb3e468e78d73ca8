"""The built-in priors: NumPyro models like those that a user would write."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from jaxtyping import Array
from numpyro.distributions import constraints, transforms

from rankjax.data.errors import InputError


def learnt_spread() -> dist.Distribution:
    return dist.Normal(0.0, numpyro.sample("spread", dist.LogNormal(0.0, 1.0)))


def learnt_diversity() -> dist.Distribution:
    return dist.LogNormal(0.0, numpyro.sample("diversity", dist.HalfNormal(1.0)))


class _CutHalfNormal(dist.Distribution):
    """HalfNormal(1) below 1.5. NumPyro's truncated normal would add its special functions to every compiled move."""

    support = constraints.interval(0.0, 1.5)
    _MASS = math.erf(1.5 / 2**0.5)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return jax.random.truncated_normal(key, 0.0, 1.5, sample_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return -(value**2) / 2 - math.log(self._MASS * math.sqrt(math.pi / 2))


def bounded_diversity() -> dist.Distribution:
    """Without the bound, a few rankers who agree could be found so precise that nobody else counts."""
    return dist.LogNormal(0.0, numpyro.sample("diversity", _CutHalfNormal()))


def log_normal_kappa() -> dist.Distribution:
    return dist.LogNormal(-1.0, 1.0)


def half_normal_bias_scale() -> dist.Distribution:
    return dist.HalfNormal(0.5)


def learnt_habits() -> dist.Distribution:
    return dist.LogNormal(0.0, numpyro.sample("tie_diversity", dist.HalfNormal(1.0)))


def taste_scale() -> dist.Distribution:
    return dist.HalfNormal(1.0)


def residual_scales() -> dist.Distribution:
    return dist.LogNormal(0.0, 0.4)


def inconsistency() -> dist.Distribution:
    """Many rankers never contradict themselves. A learnt width would follow their noises towards 0, and very slowly."""
    return dist.LogNormal(0.0, 0.75)


def own_scales() -> dist.Distribution:
    return dist.LogNormal(numpyro.sample("_own_level", dist.Normal(-0.5, 1.0)), 0.4)


def effect_diversity() -> dist.Distribution:
    return dist.HalfNormal(0.5)


def trend_scale() -> dist.Distribution:
    return dist.LogNormal(0.0, 1.0)


#: Every prior that is or was a setting's default, by the name that stored files know it by. None may change or go.
DEFAULTS = {
    prior.__name__: prior
    for prior in (learnt_spread, learnt_diversity, bounded_diversity, log_normal_kappa, half_normal_bias_scale)
}


def flat_kappa() -> dist.Distribution:
    return dist.ImproperUniform(constraints.positive, (), ())


class _Gamma(dist.Gamma):
    """With a density that stays accurate in float32 for large shapes, where NumPyro's terms cancel."""

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        shape = jnp.asarray(self.concentration)
        small, excess = jnp.minimum(shape, 8.0), jnp.log(value * self.rate / shape)
        stirling = jnp.log(shape / (2 * jnp.pi)) / 2 - 1 / (12 * shape) + 1 / (360 * shape**3)
        peak = jnp.where(shape < 8, small * jnp.log(small) - small - gammaln(small), stirling)
        return peak + shape * (excess - jnp.expm1(excess)) - jnp.log(value)


class GammaPrecision(eqx.Module):
    """Johnson et al.'s hierarchy for a standard deviation whose precision is Gamma(shape, shape / mean).

    The mean (their mu) is Exponential(alpha), and the shape (their nu) is InverseGamma(delta, beta).
    """

    prefix: str
    alpha: float
    beta: float
    delta: float

    def __check_init__(self) -> None:
        if not all(isinstance(value, (int, float)) and value > 0 for value in (self.alpha, self.beta, self.delta)):
            raise InputError("alpha, beta and delta must be positive numbers")

    def __call__(self) -> dist.Distribution:
        mean = numpyro.sample(f"{self.prefix}precision_mean", dist.Exponential(self.alpha))
        shape = numpyro.sample(f"{self.prefix}precision_shape", dist.InverseGamma(self.delta, self.beta))
        return dist.TransformedDistribution(_Gamma(shape, shape / mean), transforms.PowerTransform(-0.5))
