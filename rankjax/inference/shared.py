"""A likelihood on trees of rankings, where they share their parameters, and its derivatives by differences."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rankjax.data.threads import cores
from rankjax.data.to_tree import by_row
from rankjax.inference.vector import Vector
from rankjax.layout.tree import Tree
from rankjax.runtime import progress
from rankjax.runtime.backend import Backend, default_device

# Large enough for float32. One-sided differences of this size would make some standard errors 6% too small.
_STEP = 0.01


class Shared(eqx.Module):
    trees: Tree
    #: `kernel(tree, level, **parameters)` gives each leaf's log-probability. A higher level is more accurate.
    kernel: Callable[..., Array] = eqx.field(static=True)
    level: int = eqx.field(static=True)
    #: The highest level that it may be refined to, or None if the blocks' kernel is quick enough to check it.
    last_level: int | None = eqx.field(static=True)

    def shard(self, index: int, count: int) -> "Shared":
        return replace(self, trees=jax.tree.map(lambda x: x[index::count], self.trees))

    def with_gradient(self, parameters: dict[str, Array]) -> tuple[Float[Array, "tree ranking"], dict[str, Array]]:
        """Also the gradient of the log-likelihood."""

        def one(tree: Tree) -> tuple[Array, dict[str, Array]]:
            found, pull_back = jax.vjp(lambda each: self.kernel(tree, self.level, **each), parameters)
            return found, pull_back(tree.weight.astype(found.dtype))[0]

        found, gradients = jax.lax.map(one, self.trees)
        return found, jax.tree.map(lambda x: jnp.sum(x, axis=0), gradients)


class Derivatives(NamedTuple):
    value: float
    gradient: np.ndarray
    information: np.ndarray
    #: (row, parameter).
    scores: np.ndarray


def log_probs(shared: Shared, vector: Vector, values: np.ndarray, backend: Backend) -> np.ndarray:
    """For each row of the data."""
    found = backend.compile(_log_probs, one_core=True)(shared, vector.split(values))
    return by_row(shared.trees, np.asarray(found, float))


def is_accurate(shared: Shared, vector: Vector, values: np.ndarray, backend: Backend) -> bool:
    """Whether a higher level would hardly change the log-probabilities at these values."""
    return agree(*(log_probs(replace(shared, level=shared.level + x), vector, values, backend) for x in (0, 1)))


def agree(coarse: np.ndarray, fine: np.ndarray) -> bool:
    """Whether a grid's log-probabilities are as good as a finer one's."""
    error = np.abs(coarse - fine)
    return bool(error.max() < 0.02 and error.mean() < 1e-4 * (10 + np.abs(fine).mean()))


def derivatives(shared: Shared, vector: Vector, values: np.ndarray, backend: Backend, *, observed: bool) -> Derivatives:
    """With the `observed` information, or else the outer product of the rankings' gradients."""
    weight, placed = by_row(shared.trees, np.asarray(shared.trees.weight, float)), jax.device_put(shared)
    wide, device = jax.config.values["jax_enable_x64"], default_device()

    def at(point: np.ndarray) -> np.ndarray:
        """The rows' log-probabilities, and then perhaps the gradient."""
        with jax.enable_x64(wide), jax.default_device(device):
            if not observed:
                return log_probs(placed, vector, point, backend)
            found, gradient = jax.device_get(
                backend.compile(_with_gradient, one_core=True)(placed, vector.split(point))
            )
        return np.append(by_row(shared.trees, found), vector.join(gradient))

    centre, rows, slopes = at(values), len(weight), []
    progress.begin("finding the standard errors", "parameters")
    with ThreadPoolExecutor(cores()) as pool:
        for slope in pool.map(lambda x: (at(values + x) - at(values - x)) / (2 * _STEP), _STEP * np.eye(len(values))):
            slopes.append(slope)
            progress.advance(len(slopes), len(values))
    scores, curvature = np.split(np.transpose(slopes), [rows])
    if observed:
        return Derivatives(weight @ centre[:rows], centre[rows:], -(curvature + curvature.T) / 2, scores)
    return Derivatives(weight @ centre, weight @ scores, scores.T @ (weight[:, None] * scores), scores)


def _log_probs(shared: Shared, parameters: dict[str, Array]) -> Array:
    return jax.lax.map(lambda tree: shared.kernel(tree, shared.level, **parameters), shared.trees)


def _with_gradient(shared: Shared, parameters: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
    return shared.with_gradient(parameters)
