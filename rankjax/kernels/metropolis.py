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
    jumps, thresholds = jax.lax.optimization_barrier((width * (signed + jnp.sign(signed) / 2), jnp.log(u[1])))
    directions = jnp.asarray(directions, float).reshape(len(width), -1, *(1,) * len(batch))
    log_density = jax.jit(log_density, inline=True)

    # A first jump of zero, always accepted, evaluates the start, so that the density is compiled only once.
    def update(turn: Array, carry: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
        position, terms, accepted = carry
        index = jnp.maximum(turn - 1, 0)
        direction, jump, threshold = jax.lax.optimization_barrier(
            (directions[index] * (turn > 0), jumps[index], thresholds[index])
        )
        proposal = position + direction * jump[None]
        proposed = jax.lax.optimization_barrier(log_density(proposal))
        gains = jax.tree.leaves(jax.tree.map(jnp.subtract, proposed, terms))
        accept = (turn == 0) | (sum(gain if batch else gain.sum() for gain in gains) > threshold)
        accept = jax.lax.optimization_barrier(accept.astype(float))
        terms = jax.tree.map(lambda new, old: jnp.where(accept > 0, new, old), proposed, terms)
        return jnp.where(accept[None] > 0, proposal, position), terms, jax.lax.dynamic_update_index_in_dim(accepted, accept, index, 0)

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(log_density, position))
    position, _, accepted = jax.lax.fori_loop(0, len(width) + 1, update, (position, blank, jnp.zeros_like(width)))
    return position, width * (1 + adaptation * (accepted - _ACCEPTANCE))
