"""Which intermediate values a CPU keeps in memory. None of this changes a result."""

from collections.abc import Callable
from functools import partial, wraps

import jax
from jaxtyping import Array


@partial(jax.jit, inline=True)
def materialise(values: Array) -> Array:
    """`values`, behind an optimisation barrier if the program is lowered for a CPU.

    Left alone, XLA copies cheap operations into each of their users, and on a CPU a user that takes in a
    concatenation or a gather is no longer vectorised. An accelerator would rather save the memory traffic.
    """
    return jax.lax.platform_dependent(values, cpu=jax.lax.optimization_barrier, default=lambda same: same)


def materialised[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function`, with `materialise` applied to each array that it returns."""

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return jax.tree.map(materialise, function(*arguments, **keywords))

    return call
