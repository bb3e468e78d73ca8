"""Running a move over a lattice in strips of columns that stay in a CPU's cache."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rankjax.layout.lattice import Lattice
from rankjax.layout.memory import by_device, materialise
from rankjax.runtime.random import Stream


def in_strips(stream: Stream, lattice: Lattice, move: Callable[..., Any], *arrays: Any) -> Any:
    """`move(stream, lattice, *arrays)` for this device's rankings, where every array's last axis is the columns.

    A program that is lowered for an accelerator takes all columns at once.
    """
    if not lattice.strip:
        return move(stream.for_shard(), lattice, *arrays)
    return by_device(
        partial(_strip_by_strip, stream, lattice, move, arrays),
        lambda: move(stream.fork().for_shard(), lattice, *arrays),
    )


def _strip_by_strip(stream: Stream, lattice: Lattice, move: Callable[..., Any], arrays: Any) -> Any:
    width, columns = lattice.strip, lattice.shape[1]
    names = ["item_group", "follows", "first_tier", "tier_count"]
    if lattice.present.shape == lattice.tier_count.shape:
        names.append("present")
    whole = ({name: getattr(lattice, name) for name in names}, arrays)

    @partial(jax.jit, inline=True)
    def strip(number: Array, whole: Any) -> Any:
        own, parts = jax.tree.map(
            lambda x: materialise(jax.lax.dynamic_slice_in_dim(x, number * width, width, -1)), whole
        )
        narrow = replace(lattice, strip=0, axis=None, **own)
        return jax.tree.map(materialise, move(stream.fork(number).for_shard(), narrow, *parts))

    def add(number: Array, results: Any) -> Any:
        found = strip(number, whole)
        return jax.tree.map(
            lambda x, part: jax.lax.dynamic_update_slice_in_dim(x, part, number * width, -1), results, found
        )

    shapes = jax.eval_shape(strip, jnp.zeros((), int), whole)
    empty = jax.tree.map(lambda x: jax.lax.empty((*x.shape[:-1], columns), x.dtype), shapes)
    return jax.lax.fori_loop(jnp.zeros((), int), columns // width, add, empty)
