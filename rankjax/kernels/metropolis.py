"""Random-walk Metropolis, for whatever has no exact draw."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from rankjax.layout.memory import materialise, scan

# Jumps are never tiny, which beats a Gaussian walk by half and is best near this rate (Yang and Rodriguez, 2013).
_ACCEPTANCE = 0.33


def jumps(u: Array, step: Array) -> Array:
    """Symmetric jumps, between a half and one and a half steps long."""
    signed = 2 * u - 1
    return step * (signed + jnp.sign(signed) / 2)


def adapted(step: Array, accepted: Array, adaptation: ArrayLike) -> Array:
    return step * (1 + adaptation * (accepted - _ACCEPTANCE))


def metropolis[Position: Array | tuple[Array, ...]](
    u: Float[Array, "2 direction *batch"] | Sequence[Array],
    log_density: Callable[[Position], Any],
    position: Position,
    directions: Float[ArrayLike, "direction dimension"],
    step: Float[Array, "direction *batch"],
    adaptation: Float[ArrayLike, ""],
    axis: str | None = None,
) -> tuple[Position, Float[Array, "direction *batch"]]:
    """One step along each direction in turn. Returns the new position and the adapted step sizes.

    With a batch axis, its elements are independent problems, the position is a tuple with an array for each
    dimension, and `log_density` gives a value for each element. Without one, the position is a vector and
    `log_density` gives any tree of terms. These are subtracted before they are summed, which keeps
    float32 accurate over millions of them. A density of NaN is a rejection. With `axis`, each device gives
    its own terms; see `counted_once`.
    """
    joint, along = step.ndim == 1, jnp.asarray(directions, float)
    lengths, thresholds = materialise((jumps(u[0], step), jnp.log(u[1])))
    log_density = jax.jit(log_density, inline=True)

    # A first jump of zero, always accepted, evaluates the start, so that the density is compiled only once.
    def update(carry: tuple[Any, ...], _: None) -> tuple[tuple[Any, ...], None]:
        turn, position, terms, accepted = carry
        index = jnp.maximum(turn - 1, 0)
        direction, jump, threshold = materialise((along[index] * (turn > 0), lengths[index], thresholds[index]))
        proposal = jax.tree.map(lambda x, part: x + part * jump, position, direction if joint else tuple(direction))
        proposed = materialise(log_density(proposal))
        accept = materialise(((turn == 0) | (log_ratio(proposed, terms, axis, joint=joint) > threshold)).astype(float))
        kept = jax.tree.map(partial(jnp.where, accept > 0), (proposal, proposed), (position, terms))
        return (turn + 1, *kept, jax.lax.dynamic_update_index_in_dim(accepted, accept, index, 0)), None

    # The last array is overwritten. Were it a constant, XLA would spend seconds on folding it.
    first = (0, position, zero_terms(log_density, position), step)
    # A joint prior takes a step for each value, too many to unroll.
    loop: Any = scan if len(step) <= (4 if joint else 8) else jax.lax.scan
    (_, position, _, accepted), _ = loop(update, first, length=len(step) + 1)
    return position, adapted(step, accepted, adaptation)


def sometimes(u: Array, rate: Array, batch: str | None, move: Callable[..., Any], *state: Any) -> Any:
    """`move(*state)` with the chance `rate`, and otherwise the state as it is."""
    if batch is not None:
        # A batch computes both branches of a condition that differs within it, so its chains decide together.
        u, rate = jax.lax.psum(counted_once(u, batch), batch), jax.lax.pmean(rate, batch)
    # XLA spares only the last branch a copy of what it passes on.
    return jax.lax.cond(u >= rate, lambda *same: same, move, *state)


def counted_once(term: Array, axis: str | None) -> Array:
    """A term of a density that all devices compute, so that their sum counts it once."""
    return term if axis is None else jnp.where(jax.lax.axis_index(axis) == 0, term, 0.0)


def log_ratio(proposed: Any, terms: Any, axis: str | None, *, joint: bool) -> Array:
    """The proposed log-density less the present one: summed over all elements if `joint`, and otherwise for each."""
    gains = jax.tree.leaves(jax.tree.map(jnp.subtract, proposed, terms))
    gain = jnp.asarray(sum(gain.sum() if joint else gain for gain in gains))
    return gain if axis is None else jax.lax.psum(gain, axis)


def zero_terms(log_density: Callable[[Any], Any], position: Any) -> Any:
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(log_density, position))
