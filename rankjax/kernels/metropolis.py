"""Random-walk Metropolis, for whatever has no exact draw."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

# Jumps are never tiny, which beats a Gaussian walk by half and is best near this rate (Yang and Rodriguez, 2013).
_ACCEPTANCE = 0.33


def jumps(u: Array, step: Array) -> Array:
    """Symmetric jumps, between a half and one and a half steps long."""
    signed = 2 * u - 1
    return step * (signed + jnp.sign(signed) / 2)


def adapted(step: Array, accepted: Array, adaptation: ArrayLike) -> Array:
    return step * (1 + adaptation * (accepted - _ACCEPTANCE))


def metropolis(
    u: Float[Array, "2 direction *batch"],
    log_density: Callable[[Array], Any],
    position: Float[Array, "dimension *batch"],
    directions: Float[ArrayLike, "direction dimension"],
    step: Float[Array, "direction *batch"],
    adaptation: Float[ArrayLike, ""],
    axis: str | None = None,
) -> tuple[Float[Array, "dimension *batch"], Float[Array, "direction *batch"]]:
    """One step along each direction in turn. Returns the new position and the adapted step sizes.

    With a batch axis, its elements are independent problems and `log_density` gives a value for each.
    Without one, it gives any tree of terms. These are subtracted before they are summed, which keeps
    float32 accurate over millions of them. A density of NaN is a rejection. With `axis`, each device gives
    its own terms; see `counted_once`.
    """
    batch = position.shape[1:]
    lengths, thresholds = jax.lax.optimization_barrier((jumps(u[0], step), jnp.log(u[1])))
    directions = jnp.asarray(directions, float).reshape(len(step), -1, *(1,) * len(batch))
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
        accept = (turn == 0) | (log_ratio(proposed, terms, axis, joint=not batch) > threshold)
        accept = jax.lax.optimization_barrier(accept.astype(float))
        terms = jax.tree.map(lambda new, old: jnp.where(accept > 0, new, old), proposed, terms)
        return (
            jnp.where(accept[None] > 0, proposal, position),
            terms,
            jax.lax.dynamic_update_index_in_dim(accepted, accept, index, 0),
        )

    blank = zero_terms(log_density, position)
    position, _, accepted = jax.lax.fori_loop(0, len(step) + 1, update, (position, blank, jnp.zeros_like(step)))
    return position, adapted(step, accepted, adaptation)


def sometimes(u: Array, rate: Array, batch: str | None, move: Callable[..., Any], *state: Any) -> Any:
    """`move(*state)` with the chance `rate`, and otherwise the state as it is."""
    if batch is not None:
        # A batch computes both branches of a condition that differs within it, so its chains decide together.
        u, rate = jax.lax.psum(counted_once(u, batch), batch), jax.lax.pmean(rate, batch)
    return jax.lax.cond(u < rate, move, lambda *same: same, *state)


def counted_once(term: Array, axis: str | None) -> Array:
    """A term of a density that all devices compute, so that their sum counts it once."""
    return term if axis is None else jnp.where(jax.lax.axis_index(axis) == 0, term, 0.0)


def log_ratio(proposed: Any, terms: Any, axis: str | None, *, joint: bool) -> Array:
    """The proposed log-density less the present one: summed over all elements if `joint`, and otherwise for each."""
    gains = jax.tree.leaves(jax.tree.map(jnp.subtract, proposed, terms))
    gain = jnp.asarray(sum(gain.sum() if joint else gain for gain in gains))
    return gain if axis is None else jax.lax.psum(gain, axis)


def zero_terms(log_density: Callable[[Array], Any], position: Array) -> Any:
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(log_density, position))
