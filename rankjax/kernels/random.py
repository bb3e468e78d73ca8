"""Uniform random numbers for kernels that need many small batches of them."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

#: The generator that fits use. On a CPU its numbers cost a third of those of JAX's default.
GENERATOR = "philox4x32"


def uniform(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "..."]:
    """Uniform on the open interval (0, 1), and symmetric about one half."""
    draws = jax.random.uniform(key, shape)
    return draws + jnp.finfo(draws.dtype).eps / 2


class Stream:
    """Hands out uniform numbers from one key, for use within one trace.

    Every call of a generator compiles its own copy of the hash, which takes longer than most moves do.
    Small requests are therefore cut from a shared block.
    """

    _BLOCK = 128
    _MAX_CALLS = 24

    def __init__(self, key: PRNGKeyArray) -> None:
        self._keys = jax.random.split(key, self._MAX_CALLS)
        self._calls = 0
        self._block = jnp.zeros(0)
        self._used = 0

    def uniform(self, *shape: int) -> Float[Array, "..."]:
        size = math.prod(shape)
        if size > self._BLOCK:
            return self._generate(shape)
        if self._used + size > len(self._block):
            self._block, self._used = self._generate((self._BLOCK,)), 0
        self._used += size
        return self._block[self._used - size : self._used].reshape(shape)

    def _generate(self, shape: tuple[int, ...]) -> Float[Array, "..."]:
        assert self._calls < self._MAX_CALLS, "JAX would clamp the index and reuse the last key"
        self._calls += 1
        return jax.lax.optimization_barrier(uniform(self._keys[self._calls - 1], shape))
