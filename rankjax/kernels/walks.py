"""Updates for everything without an exact draw: random-walk Metropolis, and slice sampling."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from rankjax.kernels.random import Stream

# Jumps are never tiny, which beats a Gaussian walk by half and is best near this rate (Yang and Rodriguez, 2013).
_ACCEPTANCE = 0.33
# The number of tries that a slice's width is tuned to need, and the number after which the update stays put.
_TRIES, _MAX_TRIES = 2.5, 20
_WIDE_SHARE, _WIDE = 0.15, 30


class _Slice(NamedTuple):
    coordinate: Array
    tries: Array
    #: For each coordinate: its interval's ends, relative to the position, and the level of its slice.
    brackets: Array
    position: Array
    terms: Any


def jumps(u: Array, width: Array) -> Array:
    """Symmetric jumps, between a half and one and a half widths long."""
    signed = 2 * u - 1
    return width * (signed + jnp.sign(signed) / 2)


def adapted(width: Array, accepted: Array, adaptation: ArrayLike) -> Array:
    return width * (1 + adaptation * (accepted - _ACCEPTANCE))


def metropolis(
    u: Float[Array, "2 direction *batch"],
    log_density: Callable[[Array], Any],
    position: Float[Array, "dimension *batch"],
    directions: Float[ArrayLike, "direction dimension"],
    width: Float[Array, "direction *batch"],
    adaptation: Float[ArrayLike, ""],
    axis: str | None = None,
) -> tuple[Float[Array, "dimension *batch"], Float[Array, "direction *batch"]]:
    """One step along each direction in turn. Returns the new position and the adapted widths.

    With a batch axis, its elements are independent problems and `log_density` gives a value for each.
    Without one, it gives any tree of terms. These are subtracted before they are summed, which keeps
    float32 accurate over millions of them. A density of NaN is a rejection. With `axis`, each device gives
    its own terms; see `once`.
    """
    batch = position.shape[1:]
    lengths, thresholds = jax.lax.optimization_barrier((jumps(u[0], width), jnp.log(u[1])))
    directions = jnp.asarray(directions, float).reshape(len(width), -1, *(1,) * len(batch))
    log_density = jax.jit(log_density, inline=True)

    # A first jump of zero, always accepted, evaluates the start, so that the density is compiled only once.
    def update(turn: Array, carry: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
        position, terms, accepted = carry
        index = jnp.maximum(turn - 1, 0)
        direction, jump, threshold = jax.lax.optimization_barrier(
            (directions[index] * (turn > 0), lengths[index], thresholds[index])
        )
        proposal = position + direction * jump[None]
        proposed = jax.lax.optimization_barrier(log_density(proposal))
        accept = (turn == 0) | (_gain(proposed, terms, axis, joint=not batch) > threshold)
        accept = jax.lax.optimization_barrier(accept.astype(float))
        terms = jax.tree.map(lambda new, old: jnp.where(accept > 0, new, old), proposed, terms)
        return (
            jnp.where(accept[None] > 0, proposal, position),
            terms,
            jax.lax.dynamic_update_index_in_dim(accepted, accept, index, 0),
        )

    blank = _blank(log_density, position)
    position, _, accepted = jax.lax.fori_loop(0, len(width) + 1, update, (position, blank, jnp.zeros_like(width)))
    return position, adapted(width, accepted, adaptation)


def slice_sample(
    stream: Stream,
    log_density: Callable[[Array], Any],
    position: Float[Array, " dimension"],
    width: Float[Array, " dimension"],
    adaptation: Float[ArrayLike, ""],
    axis: str | None = None,
) -> tuple[Float[Array, " dimension"], Float[Array, " dimension"]]:
    """One slice-sampling update of each coordinate (Neal, 2003), with `log_density` as in `metropolis`.

    It shrinks its interval to fit, so it does not stall where the density narrows, as a random walk would.
    Now and then it starts far wider than it was tuned to, so that it does not crawl where the density widens.
    """
    log_density = jax.jit(log_density, inline=True)
    count = len(position)
    u = stream.uniform(count, 3 + _MAX_TRIES)
    wide = u[:, -1] < _WIDE_SHARE
    reach = jnp.where(wide, jnp.minimum(_WIDE * width, 10.0), width)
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
        accept = jax.lax.optimization_barrier((jump == 0) | (_gain(proposed, carry.terms, axis, joint=True) > level))
        shrunk = current[:, None] & (jnp.arange(3) == (jump > 0))[None]
        kept = jax.tree.map(
            lambda new, old: jnp.where(accept, new, old), (proposal, proposed), (carry.position, carry.terms)
        )
        return _Slice(carry.coordinate + accept, carry.tries + current, jnp.where(shrunk, jump, carry.brackets), *kept)

    first = _Slice(jnp.array(-1), jnp.zeros(count, int), brackets, position, _blank(log_density, position))
    last = jax.lax.while_loop(lambda carry: carry.coordinate < count, attempt, first)
    return last.position, jnp.minimum(
        width * jnp.exp(adaptation * ~wide * (_TRIES - jnp.minimum(last.tries, 8)) / 5), 10.0
    )


def once(term: Array, axis: str | None) -> Array:
    """A term of a density that all devices compute, so that their sum counts it once."""
    return term if axis is None else jnp.where(jax.lax.axis_index(axis) == 0, term, 0.0)


def _gain(proposed: Any, terms: Any, axis: str | None, *, joint: bool) -> Array:
    gains = jax.tree.leaves(jax.tree.map(jnp.subtract, proposed, terms))
    gain = jnp.asarray(sum(gain.sum() if joint else gain for gain in gains))
    return gain if axis is None else jax.lax.psum(gain, axis)


def _blank(log_density: Callable[[Array], Any], position: Array) -> Any:
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(log_density, position))
