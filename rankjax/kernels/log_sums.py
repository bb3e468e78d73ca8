"""Running sums of numbers that are held as logarithms, without a serial loop."""

import math
from functools import reduce
from operator import add

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

#: Stands for the logarithm of 0, whose gradient would be NaN.
NOTHING = -1e30
_MOST_AT_ONCE = 12


def running_log_sum(terms: Float[Array, "row column"]) -> Float[Array, "row column"]:
    """log(cumsum(exp(terms))) down the rows, in a few passes.

    Each pass adds up several shifted copies of the last one's result, and so multiplies the rows that a sum covers.
    """
    rows = len(terms)
    passes = math.ceil(math.log(rows, _MOST_AT_ONCE) - 1e-9)
    width = math.ceil(rows ** (1 / max(passes, 1)) - 1e-9)
    for covered in (width**done for done in range(passes)):
        shifts = range(0, min(rows, width * covered), covered)
        copies = [jnp.pad(terms[: rows - by], ((by, 0), (0, 0)), constant_values=NOTHING) for by in shifts]
        peak = reduce(jnp.maximum, map(jax.lax.stop_gradient, copies))
        terms = peak + jnp.log(reduce(add, (jnp.exp(copy - peak) for copy in copies)))
    return terms
