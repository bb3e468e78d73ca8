"""Normal likelihoods on trees of rankings: when that pays, and the log-probabilities of a mixture."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rankjax.data import graph
from rankjax.data.rankings import Rankings
from rankjax.data.to_tree import by_row, to_tree
from rankjax.inference import shared
from rankjax.inference.shared import Shared
from rankjax.kernels import normal, shared_grid
from rankjax.layout.blocks import Block
from rankjax.layout.tree import Tree
from rankjax.runtime.backend import Backend
from rankjax.runtime.placement import Placement

_MOST_ITEMS = 500
# A pass over the blocks must take so many seconds for trees to be worth compiling. One tree's ties may take so many.
_LEAST, _MOST_FOR_A_TREE = 2e-3, 2.0
_LONG_HESSIAN = 15.0


def for_fitting(data: Rankings, blocks: tuple[Block, ...], placement: Placement) -> Shared | None:
    """The Normal RUM's likelihood on trees, if they are faster. With many ties or long tails, on those alone."""
    slow = normal.seconds(blocks)
    # An accelerator walks a tree no faster than a core does, so it needs one only for large ties.
    worthwhile = slow > _LEAST and (placement.backend.is_host or any(block.members > 1 for block in blocks))
    if worthwhile and (found := _trees(data, placement.shards)) is not None:
        trees, level = found
        tied = slow > 0.02 and bool(trees.steps.tie.size)
        # The Hessian takes several passes for each slot, and a long tail fills many slots.
        tailed = data.below and slow * 8 * len(data.items) > _LONG_HESSIAN
        if slow > 3 * shared_grid.seconds(trees, level):
            return Shared(trees, _kernel, level, _last_level(trees, level) if tied or tailed else None)
    normal.check_ties(blocks, lambda slots: 100 + 8 * slots)
    return None


def mixture_log_prob(location: np.ndarray, scale: np.ndarray, data: Rankings) -> np.ndarray | None:
    """Each ranking's, under equally likely (component, item) parameters. None if trees are no faster, or too coarse."""
    distinct, copy = graph.merged(data.without_features())
    ordered = (distinct.tier_count > 1) | (distinct.below & (distinct.length < len(data.items)))
    slow = len(location) * normal.seconds(data.blocks.blocks)
    if slow < 0.5 or not ordered.any():
        return None
    if (found := _trees(replace(distinct, weight=np.ones(len(distinct))).take(ordered), 1)) is None:
        return None
    (trees, level), coarse = found, None
    while level <= _last_level(trees, found[1]) and len(location) * shared_grid.seconds(trees, level) < slow:
        grid = shared_grid.Grid(level, narrow=len(location) > 1)
        sums = Backend.default().on_each_core(_summed, (location, scale), trees, grid)
        fine = by_row(trees, np.logaddexp.reduce(sums, dtype=float)) - np.log(len(location))
        if coarse is not None and shared.agree(coarse, fine):
            values = np.zeros(len(distinct))
            values[ordered] = np.minimum(fine, 0)
            return values[copy]
        coarse, level = fine, level + 1
    return None


def _trees(data: Rankings, devices: int) -> tuple[Tree, int] | None:
    """With the level to start from."""
    if data.features is not None or len(data.items) > _MOST_ITEMS or not shared_grid.takes(data):
        return None
    longest = int(data.length.max()) + (min(len(data.items) // 8, 10) if data.below else 0)
    level = shared_grid.usual_level(longest, tied=data.has_ties)
    return to_tree(data, shared_grid.POINTS[level], multiple=devices), level


def _last_level(trees: Tree, first: int) -> int:
    levels = range(first + 2, len(shared_grid.POINTS) - 1)
    return max([first + 1, *(x for x in levels if shared_grid.seconds(trees, x) < _MOST_FOR_A_TREE * len(trees.row))])


def _kernel(tree: Tree, level: int, location: Array, effects: Array, log_scale: Array | None = None) -> Array:
    scale = jnp.ones_like(location) if log_scale is None else jnp.exp(log_scale)
    return shared_grid.log_probabilities(tree, shared_grid.Grid(level), location, scale)


def _summed(components: tuple[Array, Array], trees: Tree, grid: shared_grid.Grid) -> Array:
    """The logarithm of each leaf's probability, summed over the components."""

    def of_tree(tree: Tree) -> Array:
        def add(total: Array, component: tuple[Array, Array]) -> tuple[Array, None]:
            return jnp.logaddexp(total, shared_grid.log_probabilities(tree, grid, *component)), None

        return jax.lax.scan(add, jnp.full(len(tree.row), -jnp.inf, components[0].dtype), components)[0]

    return jax.lax.map(of_tree, trees)
