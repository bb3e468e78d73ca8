"""L-BFGS for float32."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

_MAX_EVALUATIONS, _MAX_REJECTIONS = 3000, 40
# The largest step, and the step and scaled gradient below which the optimum is reached, in the parameters' units.
_MAX_STEP, _STEP_TOLERANCE, _GRADIENT_TOLERANCE = 2.0, 3e-4, 1e-4
_LBFGS = optax.scale_by_lbfgs(memory_size=20)


class Optimum(NamedTuple):
    position: PyTree
    converged: Bool[Array, ""]
    evaluations: Int[Array, ""]


class Search(NamedTuple):
    #: The best parameters so far. All else is in units in which the curvature is about 1.
    position: Array
    value: Array
    gradient: Array
    direction: Array
    length: Array
    memory: optax.ScaleByLBFGSState
    evaluations: Array
    rejections: Array
    converged: Array


def stored(search: Search) -> dict[str, Any]:
    """The search's arrays, by their names in checkpoints."""
    memory = search.memory
    return {
        "position": search.position,
        "value": search.value,
        "gradient": search.gradient,
        "direction": search.direction,
        "length": search.length,
        "evaluations": search.evaluations,
        "rejections": search.rejections,
        "converged": search.converged,
        "memory.count": memory.count,
        "memory.position": memory.params,
        "memory.gradient": memory.updates,
        "memory.position_changes": memory.diff_params_memory,
        "memory.gradient_changes": memory.diff_updates_memory,
        "memory.weights": memory.weights_memory,
    }


def minimise(function: Callable[[Any], Float[Array, ""]], start: PyTree) -> Optimum:
    """Minimise a smooth function of a pytree by L-BFGS. Give it a mean over the rankings, not their sum."""
    flat, unravel = ravel_pytree(jax.tree.map(lambda x: jnp.asarray(x, float), start))
    both = jax.value_and_grad(lambda flat: function(unravel(flat)))
    last, _ = proceed(both, begin(flat), jnp.ones_like(flat), jnp.inf, _MAX_EVALUATIONS)
    return Optimum(unravel(last.position), last.converged, last.evaluations)


def begin(start: Any) -> Search:
    """The first attempt is a step of zero, so that the function is compiled once. This computes nothing."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    zero, count = np.zeros(len(start), dtype), np.zeros((), np.int32)
    memory = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(_LBFGS.init, zero))
    parts: Any = (np.array(np.inf, dtype), zero, zero, np.ones((), dtype), memory, count, count, np.array(False))
    return Search(start.astype(dtype), *parts)


def proceed(
    function: Callable[[Array], tuple[Array, Array]],
    search: Search,
    curvature: Float[Array, " parameter"],
    limit: Float[ArrayLike, " #parameter"],
    steps: Int[ArrayLike, ""],
) -> tuple[Search, Bool[Array, ""]]:
    """Up to `steps` more evaluations of a value and its gradient, and whether more are wanted.

    `curvature` is a rough diagonal of the Hessian. The search gives up if a parameter passes its limit.

    Near the optimum of a large sum, float32 no longer resolves changes in the value, though it does resolve the
    gradient. So a step is judged by its slope (Hager and Zhang, 2005), not by the usual line search.
    """
    unit, lbfgs, until = jax.lax.rsqrt(curvature / curvature.mean()), _LBFGS, search.evaluations + steps

    def attempt(search: Search) -> Search:
        values = search.position - search.length * search.direction * unit
        value, gradient = function(values)
        scaled, value, gradient = values / unit, value / curvature.mean(), gradient * unit / curvature.mean()
        before, after = (jnp.sum(g * search.direction) for g in (search.gradient, gradient))
        accept = (value <= search.value + 1e-5 * (jnp.abs(search.value) + 1)) & (after >= -0.8 * before)
        direction, memory = lbfgs.update(gradient, search.memory, scaled)
        # Where the function curves the wrong way, the memory would point uphill, so it is dropped.
        downhill = jnp.sum(direction * gradient) > 0
        direction, memory = jax.tree.map(
            lambda a, b: jnp.where(downhill, a, b), (direction, memory), (gradient, lbfgs.init(scaled))
        )
        reach = jnp.abs(direction * unit).max()
        converged = (reach < _STEP_TOLERANCE) & (jnp.abs(gradient * unit).max() < _GRADIENT_TOLERANCE)
        moved = Search(
            values,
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

    def going(search: Search) -> Array:
        within = (jnp.abs(search.position) < limit).all()
        return (
            ~search.converged
            & within
            & (search.evaluations < _MAX_EVALUATIONS)
            & (search.rejections < _MAX_REJECTIONS + search.evaluations // 10)
        )

    last = jax.lax.while_loop(lambda search: going(search) & (search.evaluations < until), attempt, search)
    return last, going(last)
