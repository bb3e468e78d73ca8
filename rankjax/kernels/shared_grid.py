"""The probabilities of rankings that share their normal utilities' parameters, on one grid and along a `Tree`.

Let U(x) be the probability that a node's tiers are in order and all above x. One more item has the density f(x) U(x)
as the lowest utility so far, and the next U is the integral of that from x upwards: a product with a matrix. A tie's
lowest member has the density

    integral over z > x of  U(z) exp(-(z - x) / kappa) sum over members i != j of f_i(z) f_j(x) prod over the others of
    (Phi(z) - Phi(x))

where kappa is infinite for unordered ties. Small ties are instead built up a member at a time, in every order. Under
close ties, each U also has the chance 1 - exp(-gap / kappa) of not being tied. A ranking's probability is the integral
of its last density times the product of its tail's Phi(x).
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rankjax.data.rankings import Rankings
from rankjax.kernels import product_rules
from rankjax.kernels.conjugate import einsum
from rankjax.kernels.likelihood import map_in_chunks
from rankjax.kernels.truncated import log_cdf
from rankjax.layout.memory import materialise
from rankjax.layout.tree import MEMBERS, TAIL, TIER, Steps, Tree

Rows = Float[Array, "row point"]


#: The most items in a ranking that are not in its tail.
MAX_LENGTH = 100
#: A grid's points, at each level of refinement.
POINTS = (32, 48, 64, 96, 128, 192, 256, 384, 512, 768)


class Grid(NamedTuple):
    level: int
    #: Whether to narrow gaps between neighbouring means that a utility crosses with a chance of about 10^-8 or less.
    #: That suits a mixture, in which noisier components outweigh such chances.
    narrow: bool = False
    #: Whether to walk the tree in single precision, even if the tables by item are made in double.
    single: bool = False


class _Operators(NamedTuple):
    #: Each item's density times the spacing, each tie's map from U to its density, and the map from that to the next U.
    density: Float[Array, "item point"]
    ties: Float[Array, "tie upper lower"]
    integral: Float[Array, "upper lower"]
    #: The map to the U of a subset of a close tie.
    within: Float[Array, "upper lower"] | None


def takes(data: Rankings) -> bool:
    """Whether the rankings are short enough for their probabilities to stay within range."""
    return bool(data.length.max() <= MAX_LENGTH or np.bincount(data.row, ~data.in_tail).max() <= MAX_LENGTH)


def usual_level(longest: float, *, tied: bool) -> int:
    """For rankings of so many items, whose means and scales are alike."""
    return int(np.searchsorted(POINTS, max((14 if tied else 10) * longest**0.5, 3 * longest)))


def seconds(trees: Tree, level: int) -> float:
    """About what one pass over all the trees takes on a core, in single precision."""
    points, (count, _, items) = POINTS[level], trees.members.shape
    steps = trees.steps
    ties = (steps.tie.size + trees.size.size * (2 + items / 16) + 12 * count * items) * bool(trees.largest_tie)
    rows = 0.6 * steps.parent.size + (steps.item.size + steps.follows.size) * points / 128
    rows += trees.row.size + trees.tails.size / 2
    return 1.1e-9 * points * (rows + points * ties / 2 + count * (10 * items + 2 * points))


def probabilities(
    tree: Tree, grid: Grid, mean: Float[Array, " item"], scale: Float[Array, " item"], kappa: Array | None = None
) -> tuple[Float[Array, " ranking"], Float[Array, " ranking"]]:
    """For each leaf of one tree, a value and an exponent: its probability is value * exp(exponent).

    Only the value carries a gradient. Where the probability is far below the grid's error, the value may be negative.
    """
    dtype, points = jnp.float32 if grid.single else mean.dtype, POINTS[grid.level]
    x, spacing, narrowed, removed = _narrowed(grid, tree.depth, mean, scale, even=kappa is not None)
    standard = (x[None] - narrowed[:, None]) / scale[:, None]
    log_density = jnp.log(spacing)[None] - jnp.log(scale * math.sqrt(2 * math.pi))[:, None] - standard**2 / 2
    density = materialise(jnp.exp(log_density).astype(dtype))
    log_below, standard, log_density = (y.astype(dtype) for y in (log_cdf(standard)[0], standard, log_density))
    in_points = None if kappa is None else kappa / spacing[0]
    weights = product_rules.as_matrix(product_rules.tie_weights(points, tree.largest_tie, in_points), points)
    integral = product_rules.as_matrix(product_rules.plain_weights(points), points)
    if kappa is not None:
        weights *= jnp.exp(-jnp.maximum(removed[:, None] - removed[None], 0) / kappa)[None]
        integral -= weights[0]
    ties = jnp.zeros((0, points, points), dtype)
    if tree.largest_tie:
        kind = product_rules.tie_kind(tree.size, tree.largest_tie, kappa is not None)
        ties = _ties(tree.members.astype(dtype), weights.astype(dtype), kind, standard, log_density, log_below)
    nothing, within = jnp.zeros((1, points), dtype), None if kappa is None else weights[0].astype(dtype)
    operators = _Operators(materialise(jnp.concatenate([density, nothing])), ties, integral.astype(dtype), within)
    rows, exponent = _walk(operators, tree.steps)

    terms = materialise(jnp.concatenate([log_below, -log_below, log_below.sum(axis=0)[None], nothing]))
    tails = materialise(jnp.exp(_take(terms, tree.tails).sum(axis=0)))
    factors = rows, materialise(jnp.concatenate([density, nothing + 1])), tails
    above, own, below = (_take(table, index) for table, index in zip(factors, tree.leaf, strict=True))
    return (above * own * below).sum(axis=1), exponent[tree.leaf[0]]


def log_probabilities(tree: Tree, grid: Grid, mean: Array, scale: Array) -> Float[Array, " ranking"]:
    """With ties unordered. The floor differs between levels, so that two which both reach it do not seem to agree."""
    value, exponent = probabilities(tree, grid, mean, scale)
    return jnp.log(jnp.maximum(value, 1e-30 / 2**grid.level)) + exponent


def _take(table: Array, index: Array) -> Array:
    return materialise(table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False))


def _narrowed(grid: Grid, depth: int, mean: Array, scale: Array, *, even: bool) -> tuple[Array, ...]:
    """The points, their spacing, the means with wide gaps narrowed, and the distance that was removed below each point.

    Unless they must be even, the points lie further apart the further they are from the means.
    """
    order = jnp.argsort(jax.lax.stop_gradient(mean))
    ascending, largest = mean[order], jax.lax.stop_gradient(scale.max())
    # The grid extends so many scales past the means. It grows with the level, so that refining checks it too.
    scales = math.sqrt(22 + 2 * math.log(len(mean))) + 0.12 * (grid.level - 1)
    excess = grid.narrow * jnp.maximum(jnp.diff(ascending) - (2 * scales - 2) * largest, 0)
    gaps = jnp.diff(ascending) - excess
    # From the top, where the utilities of short rankings are and float32 should be most precise.
    ascending = jnp.append(-jnp.cumsum(gaps[::-1])[::-1], 0).astype(mean.dtype)
    narrowed = jnp.zeros_like(mean).at[order].set(ascending)
    fixed, reach = jax.lax.stop_gradient((narrowed, scales * scale))
    low, high = jnp.sort(fixed - reach)[len(mean) - 1 - depth], (fixed + reach).max()
    bottom = jnp.maximum(fixed.min(), low)
    core = 2.5 * jnp.exp(jnp.log(reach).mean()) / scales - bottom / 2
    low, high = (end if even else jnp.arcsinh((end - bottom / 2) / core) for end in (low, high))
    x, step = jnp.linspace(low, high, POINTS[grid.level], dtype=mean.dtype, retstep=True)
    x, spacing = (x, step + 0 * x) if even else (bottom / 2 + core * jnp.sinh(x), step * core * jnp.cosh(x))
    return x, spacing, narrowed, ((x[:, None] > (ascending[1:] - gaps / 2)[None]) * excess[None]).sum(axis=1)


def _ties(members: Array, weights: Array, kind: Array, standard: Rows, log_density: Rows, log_below: Rows) -> Array:
    """With D = |Phi(z) - Phi(x)|, the integrand is prod D (sum f(z) / D sum f(x) / D - sum f(z) f(x) / D^2).

    Each product or sum over the members is then a product with their matrix.
    """
    points, log_above = standard.shape[1], log_cdf(-standard)[0]
    # The difference is taken in the smaller tail.
    right = standard[:, :, None] + standard[:, None] > 0
    first, second = (jnp.where(right, log_above[index], log_below[index]) for index in _PAIRS)
    same = jnp.eye(points, dtype=bool)[None]
    apart = jnp.where(same, 1.0, jnp.maximum(jnp.abs(first - second), 1e-6))
    between = jnp.where(first > second, first, second) + jnp.log(1 - jnp.exp(-apart))
    upper, lower = (log_density[index] for index in _PAIRS)
    between = materialise(jnp.where(same, upper, between))
    upper, lower = jnp.exp(upper - between), jnp.exp(lower - between)
    tables = materialise([between, upper, lower, upper * lower])

    def some(members: Array, kind: Array) -> Array:
        log_product, first, second, both = (einsum("it,izx->tzx", members, table) for table in tables)
        return _take(weights, kind) * jnp.exp(log_product) * (first * second - both)

    return map_in_chunks(jax.checkpoint(some), max(2**17 // points**2, 16), 2**25 // points**2, members.T, kind)


_PAIRS = ((slice(None), slice(None), None), (slice(None), None))


def _step(operators: _Operators, step: Steps, share: Float[Array, "tied fan"], above: Rows) -> Rows:
    """From the parents' rows. `share` brings those of one node to a common exponent."""
    singles = len(step.item)
    density = above[:singles] * _take(operators.density, step.item)
    if not len(step.tie):
        return einsum("rz,zx->rx", density, operators.integral)
    if len(operators.ties):
        tied = einsum("rz,rzx->rx", above[singles:], _take(operators.ties, step.tie[:, 0]))
    else:
        tied = (above[singles:].reshape(*share.shape, -1) * _take(operators.density, step.tie) * share[..., None]).sum(
            1
        )
    found, own = einsum("rz,zx->rx", jnp.concatenate([density, tied]), operators.integral), tied
    if operators.within is not None and not len(operators.ties):
        own = jnp.where(step.follows[:, None] == MEMBERS, einsum("rz,zx->rx", tied, operators.within), tied)
    apart = step.follows == TAIL if operators.within is None else step.follows != TIER
    return jnp.where(jnp.pad(apart, (singles, 0))[:, None], jnp.pad(own, ((singles, 0), (0, 0))), found)


def _forward(operators: _Operators, steps: Steps) -> tuple[tuple[Rows, Array], tuple]:
    """Each row is divided by its size, whose logarithm is carried apart, so that nothing underflows."""
    (count, singles), dtype = steps.item.shape, operators.density.dtype
    width = singles + steps.follows.shape[1]

    def put(carry: Any, turn: Any) -> tuple[Any, tuple[Array, Array]]:
        (rows, exponent), (start, step) = carry, turn
        exponent = exponent[step.parent]
        tied = exponent[singles:].reshape(step.tie.shape)
        share, exponent = jnp.exp(tied - tied.max(axis=1)[:, None]), jnp.append(exponent[:singles], tied.max(axis=1))
        found = _step(operators, step, materialise(share), _take(rows, step.parent))
        size = materialise(1e-30 + (jnp.abs(found).max(axis=1) if len(step.tie) else jnp.abs(found[:, 0])))
        more = (found * materialise(1 / size)[:, None], exponent + jnp.log(size))
        update = partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return tuple(map(update, carry, more)), (share, size)

    first = jnp.ones((1 + count * width, operators.density.shape[1]), dtype), jnp.zeros(1 + count * width, dtype)
    found, kept = jax.lax.scan(put, first, (1 + width * jnp.arange(count), steps))
    return found, (operators, steps, found[0], *kept)


@jax.custom_vjp
def _walk(operators: _Operators, steps: Steps) -> tuple[Rows, Array]:
    return _forward(operators, steps)[0]


def _backward(saved: tuple, cotangents: tuple[Rows, Array]) -> tuple[_Operators, None]:
    """From the leaves to the root. Left to itself, JAX would add a whole table of rows in every step."""
    operators, steps, rows, shares, sizes = saved
    (count, width), above = sizes.shape, _take(rows, steps.parent)

    def lift(pulls: Rows, turn: tuple[Array, Steps, Array, Array]) -> tuple[Rows, Rows]:
        start, step, share, size = turn
        own = materialise(jax.lax.dynamic_slice_in_dim(pulls, start, width) / size[:, None])
        (lifted,) = jax.linear_transpose(partial(_step, operators, step, share), above[0])(own)
        return pulls.at[step.parent].add(materialise(lifted), mode="promise_in_bounds"), own

    _, pulls = jax.lax.scan(lift, cotangents[0], (1 + width * jnp.arange(count), steps, shares, sizes), reverse=True)
    return jax.vjp(lambda each: jax.vmap(partial(_step, each))(steps, shares, above), operators)[1](pulls)[0], None


_walk.defvjp(_forward, _backward)
