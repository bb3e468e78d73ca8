"""L-BFGS for float32."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

_MAX_EVALUATIONS, _MAX_REJECTIONS = 3000, 40
# The largest step, and the step and scaled gradient below which the optimum is reached, in the parameters' units.
_MAX_STEP, _STEP_TOLERANCE, _GRADIENT_TOLERANCE = 2.0, 3e-4, 1e-4


class Optimum(NamedTuple):
    position: Float[Array, " parameter"]
    converged: Bool[Array, ""]
    evaluations: Int[Array, ""]


class _Search(NamedTuple):
    position: Array
    value: Array
    gradient: Array
    direction: Array
    length: Array
    memory: optax.OptState
    evaluations: Array
    rejections: Array
    converged: Array


def minimise(
    function: Callable[[Array], Array],
    start: Float[Array, " parameter"],
    curvature: Float[Array, " parameter"],
    limit: Float[Array, " parameter"],
) -> Optimum:
    """Minimise from `start`, given a rough diagonal of the Hessian. Gives up if a parameter passes its limit.

    Near the optimum of a large sum, float32 no longer resolves changes in the value, though it does resolve the
    gradient. So a step is judged by its slope (Hager and Zhang, 2005), not by the usual line search.
    """
    unit = jax.lax.rsqrt(curvature / curvature.mean())
    value_and_gradient = jax.value_and_grad(lambda scaled: function(scaled * unit) / curvature.mean())
    lbfgs = optax.scale_by_lbfgs(memory_size=20)

    def attempt(search: _Search) -> _Search:
        position = search.position - search.length * search.direction
        value, gradient = value_and_gradient(position)
        before, after = (jnp.sum(g * search.direction) for g in (search.gradient, gradient))
        accept = (value <= search.value + 1e-5 * (jnp.abs(search.value) + 1)) & (after >= -0.8 * before)
        direction, memory = lbfgs.update(gradient, search.memory, position)
        # Where the function curves the wrong way, the memory would point uphill, so it is dropped.
        downhill = jnp.sum(direction * gradient) > 0
        direction, memory = jax.tree.map(
            lambda a, b: jnp.where(downhill, a, b), (direction, memory), (gradient, lbfgs.init(position))
        )
        reach = jnp.abs(direction * unit).max()
        converged = (reach < _STEP_TOLERANCE) & (jnp.abs(gradient * unit).max() < _GRADIENT_TOLERANCE)
        moved = _Search(
            position,
            value,
            gradient,
            direction,
            jnp.minimum(1.0, _MAX_STEP / reach),
            memory,
            search.evaluations,
            search.rejections,
            converged,
        )
        shrink = jnp.clip(jnp.nan_to_num(before / (before - after), nan=0.1), 0.1, 0.5)
        search = jax.tree.map(
            lambda a, b: jnp.where(accept, a, b), moved, search._replace(length=search.length * shrink)
        )
        return search._replace(evaluations=search.evaluations + 1, rejections=search.rejections + ~accept)

    def going(search: _Search) -> Array:
        within = (jnp.abs(search.position * unit) < limit).all()
        return (
            ~search.converged
            & within
            & (search.evaluations < _MAX_EVALUATIONS)
            & (search.rejections < _MAX_REJECTIONS + search.evaluations // 10)
        )

    # The first attempt is a step of zero, so that the function is compiled once.
    scaled, zero = start / unit, jnp.zeros_like(start)
    first = _Search(
        scaled,
        jnp.array(jnp.inf),
        zero,
        zero,
        jnp.array(1.0),
        lbfgs.init(scaled),
        jnp.array(0),
        jnp.array(0),
        jnp.array(False),
    )
    last = jax.lax.while_loop(going, attempt, first)
    return Optimum(last.position * unit, last.converged, last.evaluations)
