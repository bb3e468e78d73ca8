"""Slice sampling (Neal, 2003), one coordinate at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from rankjax.kernels.metropolis import log_ratio, zero_terms
from rankjax.layout.memory import by_device, materialise
from rankjax.runtime.random import Stream

# The number of tries that a slice's width is tuned to need, and the number after which the update stays put.
_TRIES, _MAX_TRIES = 2.5, 12
# This share of the updates start from an interval so many times wider than the tuned one.
_WIDE_SHARE, _WIDE = 0.15, 30


class _Tries(NamedTuple):
    """For each coordinate: the ends of its first interval, relative to the position, and the level of its slice."""

    brackets: Float[Array, "dimension 3"]
    #: Where in the interval each try falls.
    u: Float[Array, "dimension try"]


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
    u = stream.uniform(len(position), 3 + _MAX_TRIES)
    wide = u[:, -1] < _WIDE_SHARE
    reach = jnp.where(wide, jnp.minimum(_WIDE * step, 10.0), step)
    tries = _Tries(jnp.stack([-u[:, 0] * reach, (1 - u[:, 0]) * reach, jnp.log(u[:, 1])], axis=1), u[:, 2:-1])
    log_density = jax.jit(log_density, inline=True)
    position, needed = by_device(*(partial(way, log_density, axis) for way in (_in_turn, _at_once)), tries, position)
    return position, jnp.minimum(step * jnp.exp(adaptation * ~wide * (_TRIES - jnp.minimum(needed, 8)) / 5), 10.0)


def _jump(left: Array, right: Array, u: Array) -> tuple[Array, Array, Array]:
    """A try, and the interval that is left if it fails."""
    jump = left + u * (right - left)
    return jump, jnp.where(jump > 0, left, jump), jnp.where(jump > 0, jump, right)


class _Search(NamedTuple):
    coordinate: Array
    needed: Array
    brackets: Array
    position: Array
    terms: Any


def _in_turn(log_density: Callable[[Array], Any], axis: str | None, tries: _Tries, start: Array) -> tuple[Array, Array]:
    """The new position, and each coordinate's number of tries. It stops at the first that lies in the slice."""
    count = len(start)

    # One loop serves all coordinates. Its first turn evaluates the start, as in `metropolis`.
    def attempt(carry: _Search) -> _Search:
        index = jnp.maximum(carry.coordinate, 0)
        done, (left, right, level) = carry.needed[index], carry.brackets[index]
        resting = (carry.coordinate < 0) | (done == _MAX_TRIES)
        jump, *ends = _jump(left, right, tries.u[index, done])
        jump, current = materialise(jnp.where(resting, 0.0, jump)), jnp.arange(count) == carry.coordinate
        proposal = materialise(carry.position + current * jump)
        proposed = materialise(log_density(proposal))
        accept = materialise((jump == 0) | (log_ratio(proposed, carry.terms, axis, joint=True) > level))
        brackets = jnp.where(current[:, None], jnp.stack([*ends, level])[None], carry.brackets)
        kept = jax.tree.map(partial(jnp.where, accept), (proposal, proposed), (carry.position, carry.terms))
        return _Search(carry.coordinate + accept, carry.needed + current, brackets, *kept)

    first = _Search(jnp.array(-1), jnp.zeros(count, int), tries.brackets, start, zero_terms(log_density, start))
    last = jax.lax.while_loop(lambda carry: carry.coordinate < count, attempt, first)
    return last.position, last.needed


def _at_once(log_density: Callable[[Array], Any], axis: str | None, tries: _Tries, start: Array) -> tuple[Array, Array]:
    """The same in a fixed amount of work. Where a try falls does not depend on the density, so all go together."""
    count, order = len(start), jnp.arange(_MAX_TRIES)

    def add(number: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        jump, left, right = _jump(carry[1], carry[2], jax.lax.dynamic_slice_in_dim(tries.u, number, 1, axis=1))
        return jnp.where(order[None] == number, jump, carry[0]), left, right

    ends = (jnp.broadcast_to(tries.brackets[:, end, None], tries.u.shape) for end in (0, 1))
    jumps = jax.lax.fori_loop(0, _MAX_TRIES, add, (tries.u, *ends), unroll=True)[0]

    def move(position: Array, index: Array) -> tuple[Array, Array]:
        along, terms, own = jnp.arange(count) == index, log_density(position), jumps[index]
        gain = jax.vmap(lambda jump: log_ratio(log_density(position + along * jump), terms, axis, joint=True))(own)
        first = jnp.where((own == 0) | (gain > tries.brackets[index, 2]), order, _MAX_TRIES).min()
        return position + along * jnp.append(own, 0.0)[first], first + 1

    return jax.lax.scan(move, start, jnp.arange(count))
