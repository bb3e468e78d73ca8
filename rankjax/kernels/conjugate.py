"""Exact draws from gamma, Wishart and normal distributions, each in a fixed amount of work."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from rankjax.kernels.truncated import normal_quantile
from rankjax.layout.memory import materialise, scan
from rankjax.runtime.random import Stream

einsum = partial(jnp.einsum, precision="highest")
# Each try is accepted with a chance of over 95%, so all fail less than once in 10^7 draws.
_TRIES = 6


def normal(stream: Stream, *shape: int) -> Array:
    return materialise(normal_quantile(stream.uniform(*shape)))


def log_gamma(stream: Stream, shape: Float[Array, " draw"]) -> Float[Array, " draw"]:
    """The logarithms of Gamma(shape, 1) draws, by Marsaglia and Tsang (2000). Tiny shapes do not underflow."""
    u, size = stream.uniform(2 * _TRIES + 1, len(shape)), shape[None] + 2 / 3
    x = normal_quantile(u[:_TRIES])
    log_cube = 3 * jnp.log1p(x / jnp.sqrt(9 * size))
    accepted = jnp.log(u[_TRIES:-1]) < x**2 / 2 + size * (log_cube - jnp.expm1(log_cube))
    first = jnp.take_along_axis(jnp.where(accepted, log_cube, 0.0), accepted.argmax(axis=0)[None], axis=0)[0]
    return jnp.log(size[0]) + first + jnp.log(u[-1]) / shape


def wishart(stream: Stream, freedom: Array | float, scatter: Float[Array, "size size"]) -> Float[Array, "size size"]:
    """A precision matrix with the mean freedom * inverse(scatter), by Bartlett's decomposition."""
    size = len(scatter)
    diagonal = jnp.sqrt(2.0) * jnp.exp(log_gamma(stream, (freedom - jnp.arange(size)) / 2) / 2)
    root = solve_triangular(
        jnp.linalg.cholesky(scatter).T, jnp.tril(normal(stream, size, size), -1) + jnp.diag(diagonal)
    )
    return einsum("ik,jk->ij", root, root)


def normal_step(
    stream: Stream, precision: Float[Array, "*batch size size"], gradient: Float[Array, "*batch size"]
) -> Float[Array, "*batch size"]:
    """The way from here to a draw from a normal distribution, given its log-density's gradient here."""
    lower = jnp.linalg.cholesky(precision)
    standard = solve_triangular(lower, gradient[..., None], lower=True) + normal(stream, *gradient.shape, 1)
    return solve_triangular(lower, standard, lower=True, trans=1)[..., 0]


def inverse_roots(precision: Float[Array, "size size batch"]) -> Float[Array, "size size batch"]:
    """The inverses of Cholesky's lower factors. For very many small matrices, this is vectorised and LAPACK is not."""
    size = len(precision)
    row = jnp.arange(size)[:, None, None]

    def eliminate(both: Array, at: Array) -> tuple[Array, None]:
        pivot = materialise(both[at] * jax.lax.rsqrt(both[at, at])[None])
        return jnp.where(row == at, pivot[None], both - (row > at) * pivot[:size, None] * pivot[None]), None

    identity = jnp.broadcast_to(jnp.eye(size, dtype=precision.dtype)[..., None], precision.shape)
    return scan(eliminate, jnp.concatenate([precision, identity], axis=1), jnp.arange(size))[0][:, size:]
