"""The built-in priors: NumPyro models like those that a user would write."""

import equinox as eqx
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

from rankjax.data.errors import InputError


def learnt_spread() -> dist.Distribution:
    return dist.Normal(0.0, numpyro.sample("spread", dist.LogNormal(0.0, 1.0)))


def learnt_diversity() -> dist.Distribution:
    return dist.LogNormal(0.0, numpyro.sample("diversity", dist.HalfNormal(1.0)))


def log_normal_kappa() -> dist.Distribution:
    return dist.LogNormal(-1.0, 1.0)


def half_normal_bias_scale() -> dist.Distribution:
    return dist.HalfNormal(0.5)


def flat_kappa() -> dist.Distribution:
    return dist.ImproperUniform(constraints.positive, (), ())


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
        return dist.TransformedDistribution(dist.Gamma(shape, shape / mean), transforms.PowerTransform(-0.5))
