"""Random-walk Metropolis along fixed directions: the one update for everything without an exact draw."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

# Jumps are never tiny, which beats a Gaussian walk by half and is best near this rate (Yang and Rodriguez, 2013).
_ACCEPTANCE = 0.33


def metropolis(
    u: Float[Array, "2 direction *batch"],
    log_density: Callable[[Array], Any],
    position: Float[Array, "dimension *batch"],
    directions: Float[ArrayLike, "direction dimension"],
    width: Float[Array, "direction *batch"],
    adaptation: Float[ArrayLike, ""],
) -> tuple[Float[Array, "dimension *batch"], Float[Array, "direction *batch"]]:
    """One step along each direction in turn. Returns the new position and the adapted widths.

    With a batch axis, its elements are independent problems and `log_density` gives a value for each.
    Without one, it gives any tree of terms. These are subtracted before they are summed, which keeps
    float32 accurate over millions of them. A density of NaN is a rejection.
    """
    batch = position.shape[1:]
    signed = 2 * u[0] - 1
    jumps = width * (signed + jnp.sign(signed) / 2)

    def update(carry: tuple[Array, Any], inputs: tuple[Array, ...]) -> tuple[tuple[Array, Any], Array]:
        position, terms = carry
        direction, jump, threshold = inputs
        proposal = position + direction.reshape(-1, *(1,) * len(batch)) * jump[None]
        proposed = log_density(proposal)
        gains = jax.tree.leaves(jax.tree.map(jnp.subtract, proposed, terms))
        accept = (threshold == -jnp.inf) | (sum(gain if batch else gain.sum() for gain in gains) > threshold)
        terms = jax.tree.map(lambda new, old: jnp.where(accept, new, old), proposed, terms)
        return (jnp.where(accept[None], proposal, position), terms), accept

    # A first jump of zero, always accepted, evaluates the start, so that the density is compiled once.
    log_density = jax.jit(log_density, inline=True)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(log_density, position))
    inputs = (_prepend(0, jnp.asarray(directions, float)), _prepend(0, jumps), _prepend(-jnp.inf, jnp.log(u[1])))
    (position, _), accepted = jax.lax.scan(update, (position, blank), inputs)
    return position, width * (1 + adaptation * (accepted[1:] - _ACCEPTANCE))


def _prepend(value: float, rows: Array) -> Array:
    return jnp.concatenate([jnp.full_like(rows[:1], value), rows])
