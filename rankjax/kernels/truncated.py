"""The truncated standard normal, accurate in float32 however narrow or far out the interval is.

Sampling inverts the upper tail Q(x) = exp(-x^2 / 2) R(x). The exponential is carried as its logarithm, so
nothing underflows, and one formula without branches or rejection serves every interval. Two least-squares
fits to SciPy's `erfcx` and `ndtri_exp` stand in for special functions, which cost three times as much.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from rankjax.runtime.random import uniform

# R(x) / t as a polynomial in t = 1 / (1 + x / 4), for x >= 0. Relative error 2e-7.
_TAIL = (
    0.0200778951, -0.0820927731, 0.09766040861, -0.03358936779, 0.06467932459,
    0.0586765004, 0.08165383706, 0.09346203562, 0.09973657834, 0.09973556563,
)  # fmt: skip
# s - x as a ratio of polynomials in s = sqrt(-2 log Q(x)), for x >= 0. Error 4e-7 times max(1, s / 2).
_NUMERATOR = (0.0008111789648, 7.69335599, 1253.605358, 27643.16924, 103980.6154, 40573.74295)
_DENOMINATOR = (1.0, 237.0685504, 7728.675797, 50512.3468, 65205.93887, 12866.60407)


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    value = coefficients[0] * x + coefficients[1]
    for coefficient in coefficients[2:]:
        value = value * x + coefficient
    return value


def _scaled_tail(x: Array) -> Array:
    t = 4 / (4 + x)
    return t * _polynomial(_TAIL, t)


def _inverse_tail(deviance: Array) -> Array:
    """The x >= 0 at which -2 log Q(x) equals `deviance`."""
    root = jnp.sqrt(deviance)
    bounded = jnp.minimum(root, 3000.0)
    return root - _polynomial(_NUMERATOR, bounded) / _polynomial(_DENOMINATOR, bounded)


@jax.jit
def normal_quantile(u: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """The standard normal's quantile, for u in (0, 1)."""
    size = _inverse_tail(-2 * jnp.log(jnp.minimum(u, 1 - u)))
    return jnp.where(u < 0.5, -size, size)


def log_cdf(x: Float[Array, "*batch"]) -> tuple[Float[Array, "*batch"], Float[Array, "*batch"]]:
    """The logarithm of the standard normal's distribution function, and its derivative."""
    scaled, bell = _scaled_tail(jnp.where(x < 0, -x, x)), jnp.exp(-(x**2) / 2)
    body = jnp.where(x < 0, scaled, 1 - bell * scaled)
    return jnp.log(body) - jnp.where(x < 0, x**2 / 2, 0.0), jnp.where(x < 0, 1.0, bell) / (
        body * math.sqrt(2 * math.pi)
    )


def _masses(lower: Array, upper: Array) -> tuple[Array, ...]:
    # Mirror the interval so that its far end is on the right. No mass lies 15 past the mode.
    mirrored = -lower > upper
    near = jnp.maximum(jnp.where(mirrored, -upper, lower), -15.0)
    mode = jnp.where(near < 0, 0.0, near)
    far = jnp.minimum(jnp.where(mirrored, -lower, upper), mode + 15.0)

    # The masses past each end and between them, divided by exp(-mode^2 / 2).
    outside = jnp.exp(-0.5 * (near - mode) ** 2) * _scaled_tail(jnp.where(near < 0, -near, near))
    beyond = jnp.exp(-0.5 * (far - mode) * (far + mode)) * _scaled_tail(far)
    return mirrored, near, far, mode, outside, beyond, jnp.where(near < 0, 1 - outside, outside) - beyond


def log_mass(lower: Float[Array, "*#batch"], upper: Float[Array, "*#batch"]) -> Float[Array, "*batch"]:
    """The log-probability that a standard normal lies between bounds that are not nearly equal."""
    *_, mode, _, _, mass = _masses(lower, upper)
    return jnp.log(mass) - mode**2 / 2


@jax.jit
def truncated_from_uniform(
    u: Float[Array, "*batch"], lower: Float[Array, "*#batch"], upper: Float[Array, "*#batch"]
) -> Float[Array, "*batch"]:
    """A standard normal between the bounds, from u that is uniform on (0, 1)."""
    mirrored, near, far, mode, outside, beyond, mass = _masses(lower, upper)
    right = beyond + u * mass
    negative = (near < 0) & (right > 0.5)
    tail = jnp.where(negative, outside + (1 - u) * mass, right)
    size = _inverse_tail(mode**2 - 2 * jnp.log(jnp.maximum(tail, 1e-30)))

    # Across a very narrow interval the density is flat, and the two tail masses are equal but for rounding.
    narrow = (far - near) * (1 + far) < 1e-3
    x = jnp.where(narrow, far - u * (far - near), jnp.where(negative, -size, size))
    return jnp.clip(jnp.where(mirrored, -x, x), lower, upper)


def between(u: Array, mean: Array, scale: Array, lower: Array | float, upper: Array) -> Array:
    """A normal between bounds, from u that is uniform on (0, 1)."""
    standard = truncated_from_uniform(u, (lower - mean) / scale, (upper - mean) / scale)
    return jnp.clip(mean + scale * standard, lower, upper)


def truncated_normal(
    key: PRNGKeyArray, lower: Float[ArrayLike, "*#batch"], upper: Float[ArrayLike, "*#batch"]
) -> Float[Array, "*batch"]:
    """Standard normal draws between broadcast bounds, which may be infinite. Differentiable in the bounds."""
    low, high = jnp.broadcast_arrays(jnp.asarray(lower, float), jnp.asarray(upper, float))
    return truncated_from_uniform(uniform(key, low.shape), low, high)
