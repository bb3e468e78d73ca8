"""Uniform random numbers for kernels that need many small batches of them."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, UInt32

from rankjax.layout.memory import materialise

#: The generator that fits use. On a CPU its numbers cost a third of those of JAX's default.
GENERATOR = "philox4x32"
# A key's last word is offset by _ODD * (call + _TURN * turn + _DEVICE * device). No two offsets are equal while
# call < _TURN and turn < _DEVICE / _TURN.
_ODD, _TURN, _DEVICE = 0x85EBCA6B, 2**7, 2**21


def key_from(seed: UInt32[Array, " 2"]) -> PRNGKeyArray:
    """A key for a fit. XLA cannot compile Philox's multiplication inside `shard_map`, so there it is Threefry's."""
    if jax.sharding.get_abstract_mesh().manual_axes:
        return jax.random.wrap_key_data(jnp.tile(seed, 2), impl="threefry4x32")
    return jax.random.wrap_key_data(seed, impl=GENERATOR)


def host_generator(key: PRNGKeyArray) -> np.random.Generator:
    """A NumPy generator seeded by a key, for work too small to be worth compiling."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)).tolist())


def draw_seeds(generator: np.random.Generator, *shape: int) -> UInt32[np.ndarray, "*shape 2"]:
    """Seeds for `key_from`."""
    return generator.integers(2**32, size=(*shape, 2), dtype=np.uint32)


def uniform(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "..."]:
    """Uniform on the open interval (0, 1), and symmetric about one half."""
    draws = jax.random.uniform(key, shape)
    return draws + jnp.finfo(draws.dtype).eps / 2


def offset_key(key: PRNGKeyArray, offset: ArrayLike, *, word: int = 0) -> PRNGKeyArray:
    """Another key, without the hash of `fold_in`, which is slow to compile.

    JAX's generators are counter-based, so any two distinct keys give independent numbers.
    """
    words = jax.random.key_data(key)
    step = np.eye(len(words), dtype=np.uint32)[word] * jnp.asarray(offset, jnp.uint32)
    return jax.random.wrap_key_data(words + step, impl=jax.random.key_impl(key))


class Stream:
    """Hands out uniform numbers from one key, for use within one trace.

    Every call of a generator compiles its own copy of the hash, which takes longer than most moves do. Small
    requests are therefore cut from a shared block.
    """

    _BLOCK = 192

    def __init__(self, key: PRNGKeyArray, axis: str | None = None, calls: Iterator[int] | None = None) -> None:
        self._key, self._axis, self._calls = key, axis, calls or itertools.count(1)
        self._block, self._used = jnp.zeros(0), 0

    def fork(self, turn: ArrayLike | None = None) -> "Stream":
        """An independent stream for a branch, or for one turn of a loop, whose block must not escape it."""
        return Stream(self._key if turn is None else self._offset(turn, _TURN), self._axis, self._calls)

    def for_shard(self) -> "Stream":
        """A stream for this device's own rankers. The devices along `axis` get the same numbers from `self`."""
        if self._axis is None:
            return self
        return Stream(self._offset(jax.lax.axis_index(self._axis) + 1, _DEVICE), None, self._calls)

    def _offset(self, number: Any, unit: int) -> PRNGKeyArray:
        return offset_key(self._key, jnp.asarray(number, jnp.uint32) * np.uint32(unit * _ODD % 2**32), word=-1)

    def uniform(self, *shape: int) -> Float[Array, "..."]:
        size = math.prod(shape)
        if size > self._BLOCK:
            return materialise(self._generate(shape))
        if self._used + size > len(self._block):
            self._block, self._used = jax.lax.optimization_barrier(self._generate((self._BLOCK,))), 0
        self._used += size
        return self._block[self._used - size : self._used].reshape(shape)

    def _generate(self, shape: tuple[int, ...]) -> Float[Array, "..."]:
        if (call := next(self._calls)) >= _TURN:
            raise RuntimeError(f"a stream and its forks may call the generator {_TURN - 1} times, or numbers repeat")
        key = offset_key(self._key, np.uint32(call * _ODD % 2**32), word=-1)
        return uniform(key, shape)
