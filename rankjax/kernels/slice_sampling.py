"""Slice sampling (Neal, 2003), one coordinate at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from rankjax.kernels.metropolis import log_ratio, zero_terms
from rankjax.runtime.random import Stream

# The number of tries that a slice's width is tuned to need, and the number after which the update stays put.
_TRIES, _MAX_TRIES = 2.5, 20
# This share of the updates start from an interval so many times wider than the tuned one.
_WIDE_SHARE, _WIDE = 0.15, 30


class _Slice(NamedTuple):
    coordinate: Array
    tries: Array
    #: For each coordinate: its interval's ends, relative to the position, and the level of its slice.
    brackets: Array
    position: Array
    terms: Any


def slice_sample(
    stream: Stream,
    log_density: Callable[[Array], Any],
    position: Float[Array, " dimension"],
    step: Float[Array, " dimension"],
    adaptation: Float[ArrayLike, ""],
    axis: str | None = None,
) -> tuple[Float[Array, " dimension"], Float[Array, " dimension"]]:
    """One update of each coordinate, with `log_density` as in `metropolis`.

    It shrinks its interval to fit, so it does not stall where the density narrows, as a random walk would.
    Now and then it starts far wider than it was tuned to, so that it does not crawl where the density widens.
    """
    log_density = jax.jit(log_density, inline=True)
    count = len(position)
    u = stream.uniform(count, 3 + _MAX_TRIES)
    wide = u[:, -1] < _WIDE_SHARE
    reach = jnp.where(wide, jnp.minimum(_WIDE * step, 10.0), step)
    brackets = jnp.stack([-u[:, 0] * reach, (1 - u[:, 0]) * reach, jnp.log(u[:, 1])], axis=1)

    # One loop serves all coordinates. Its first turn evaluates the start, as in `metropolis`.
    def attempt(carry: _Slice) -> _Slice:
        index = jnp.maximum(carry.coordinate, 0)
        tries, (left, right, level) = carry.tries[index], carry.brackets[index]
        resting = (carry.coordinate < 0) | (tries == _MAX_TRIES)
        jump = jax.lax.optimization_barrier(jnp.where(resting, 0.0, left + u[index, 2 + tries] * (right - left)))
        current = jnp.arange(count) == carry.coordinate
        proposal = jax.lax.optimization_barrier(carry.position + current * jump)
        proposed = jax.lax.optimization_barrier(log_density(proposal))
        accept = jax.lax.optimization_barrier(
            (jump == 0) | (log_ratio(proposed, carry.terms, axis, joint=True) > level)
        )
        shrunk = current[:, None] & (jnp.arange(3) == (jump > 0))[None]
        kept = jax.tree.map(
            lambda new, old: jnp.where(accept, new, old), (proposal, proposed), (carry.position, carry.terms)
        )
        return _Slice(carry.coordinate + accept, carry.tries + current, jnp.where(shrunk, jump, carry.brackets), *kept)

    first = _Slice(jnp.array(-1), jnp.zeros(count, int), brackets, position, zero_terms(log_density, position))
    last = jax.lax.while_loop(lambda carry: carry.coordinate < count, attempt, first)
    return last.position, jnp.minimum(
        step * jnp.exp(adaptation * ~wide * (_TRIES - jnp.minimum(last.tries, 8)) / 5), 10.0
    )
