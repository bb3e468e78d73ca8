"""Weights for running integrals on an even grid, as matrices.

Between two points a function is taken to be the polynomial through the 2 * HALF_WIDTH nearest ones. The integral of
that times any kernel g, from a point upwards, is then a weighted sum of the values. A weight more than HALF_WIDTH
points below is exactly 0, so a tiny integral keeps its relative accuracy.
"""

from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

HALF_WIDTH = 7
#: Of a close tie's factor distance^(size - 2), up to this power goes into the kernel.
_MOST_POWER = 10


@cache
def _rule(points: int) -> tuple[np.ndarray, np.ndarray]:
    """Distances s, and a table: g(s) @ table gives the weights of the points from HALF_WIDTH below to `points` above.

    The first panel is graded towards 0, for a kernel that is far narrower than the grid's spacing.
    """
    nodes, weights = np.polynomial.legendre.leggauss(8)
    edges = np.concatenate([[0], 4.0 ** np.arange(-10, 0), np.arange(1, points + HALF_WIDTH)])
    half = np.diff(edges)[:, None] / 2
    distance, weight = (edges[:-1, None] + half * (nodes + 1)).ravel(), (half * weights).ravel()
    panel, near = distance.astype(int), np.arange(1 - HALF_WIDTH, HALF_WIDTH + 1)
    table = np.zeros((len(distance), points + 3 * HALF_WIDTH))
    for point in near:
        others = near[near != point]
        basis = (((distance - panel)[:, None] - others) / (point - others)).prod(axis=1)
        table[np.arange(len(distance)), panel + point + HALF_WIDTH] = weight * basis
    return distance, table[:, : points + HALF_WIDTH]


def _offsets(points: int) -> np.ndarray:
    return np.arange(-HALF_WIDTH, points)


def as_matrix(weights: Any, points: int) -> Float[Array, "*kind upper lower"]:
    """From weights by offset, to the matrix that gives the integral from each lower point."""
    above = jnp.arange(points)[:, None] - jnp.arange(points)[None]
    return jnp.asarray(weights)[..., jnp.maximum(above + HALF_WIDTH, 0)]


def plain_weights(points: int) -> np.ndarray:
    """For g = 1."""
    return _rule(points)[1].sum(axis=0)


def tie_weights(points: int, largest: int, kappa: Array | None) -> Float[Array, "kind offset"]:
    """For g(s) = exp(-s / kappa), or 1, and a function that vanishes as |s|^power at 0 and is signed as s^power.

    They apply to its magnitude, and at 0 to the limit of that over |s|^power. `tie_kind` gives the row for a tie, whose
    power is its size less 2. With a narrow kernel, the function's smooth factor must be interpolated, not the function.
    """
    (distance, table), offsets = _rule(points), _offsets(points)
    powers = np.arange(_powers(largest, kappa is not None) + 1)[:, None]
    weights: Any = plain_weights(points)[None]
    if kappa is not None:
        kernel = jnp.exp(powers * np.log(distance)[None] - distance[None] / kappa)
        weights = jnp.matmul(kernel, table, precision="highest") / np.maximum(np.abs(offsets), 1.0) ** powers
    return jnp.concatenate([weights, weights[-1:] * np.stack([np.sign(offsets), offsets != 0])])


def tie_kind(size: Array, largest: int, close: bool) -> Array:
    most = _powers(largest, close)
    return jnp.where(size - 2 <= most, size - 2, most + 2 - (size - 2 - most) % 2)


def _powers(largest: int, close: bool) -> int:
    return int(np.clip(largest - 2, 0, _MOST_POWER)) if close else 0
