"""Loops and intermediate values, shaped for the device that a program is lowered for. None of this changes a result."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
from jaxtyping import Array

# The longest loop that an accelerator unrolls, and about how many additions it may pile on one address.
_MOST_UNROLLED, _PILE = 48, 64
# The kind of device that is being traced for, if that is known. JAX keeps the traces of each kind apart.
_on_cpu = jax.make_user_context()


def by_device[Result](cpu: Callable[..., Result], accelerator: Callable[..., Result], *arguments: Any) -> Result:
    """One of two ways to the same result. Under a user's own `jit`, both are traced and one is compiled."""
    if _on_cpu.value is not None:
        return (cpu if _on_cpu.value else accelerator)(*arguments)
    return jax.lax.platform_dependent(
        *arguments, cpu=shaped(cpu, on_cpu=True), default=shaped(accelerator, on_cpu=False)
    )


def shaped[**Arguments, Result](function: Callable[Arguments, Result], *, on_cpu: bool) -> Callable[Arguments, Result]:
    """`function`, traced for one kind of device alone."""

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with _on_cpu(on_cpu):
            return function(*arguments, **keywords)

    return call


@partial(jax.jit, inline=True)
def materialise(values: Any) -> Any:
    """`values`, behind an optimisation barrier if the program is lowered for a CPU.

    Left alone, XLA copies cheap operations into each of their users, and on a CPU a user that takes in a
    concatenation or a gather is no longer vectorised. An accelerator would rather save the memory traffic.
    """
    return by_device(jax.lax.optimization_barrier, lambda same: same, values)


def materialised[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function`, with `materialise` applied to each array that it returns."""

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return jax.tree.map(materialise, function(*arguments, **keywords))

    return call


def scan(turn: Callable[..., Any], carry: Any, *arguments: Any, **options: Any) -> Any:
    """`lax.scan`, for light turns. An accelerator unrolls it, so that they fuse into few kernels."""
    loop = partial(jax.lax.scan, turn, carry, *arguments, **options)
    length = options["length"] if "length" in options else len(jax.tree.leaves(arguments)[0])
    return by_device(loop, partial(loop, unroll=True if length <= _MOST_UNROLLED else 8))


def with_copies(function: Callable[[int], Array], entries: int, addresses: int) -> Array:
    """`function(copies)` for a sum of so many entries by index, or for a gather, whose gradient is such a sum.

    An accelerator's additions to one address wait for each other, so it gets enough copies of each to keep them few.
    """
    copies = entries // (_PILE * max(addresses, 1))
    return function(1) if copies < 2 else by_device(partial(function, 1), partial(function, copies))


def spread(index: Array, copies: int) -> Array:
    """Indices into an array in which each element is repeated. Neighbours along the last axis get different copies."""
    if copies == 1:
        return index
    return index * copies + jax.lax.broadcasted_iota(index.dtype, index.shape, index.ndim - 1) % copies
