"""Building the `Tree` of some rankings. Arrays stay on the host."""

from typing import Any

import jax
import numpy as np

from rankjax.data import ragged
from rankjax.data.paths import Nodes, Paths, paths, with_subsets
from rankjax.data.rankings import Rankings
from rankjax.data.shapes import room
from rankjax.layout.tree import Steps, Tree

# A tree holds about this many entries, where a tied one counts as so many. Its rows then stay in the cache.
_ENTRIES, _TIED = 60_000, 12
# Starting a step costs as much as computing this many of its single items, and so does a whole tie.
_STEP_COST = 24


def to_tree(data: Rankings, points: int = 48, *, close: bool = False, multiple: int = 1) -> Tree:
    """As trees whose number is a `multiple`, for a grid of about so many points.

    Under `close` ties a last tier differs from a tail. Otherwise every ranking must order something.
    """
    order, items = _by_beginning(data), len(data.items)
    load = np.cumsum((data.length + (_TIED - 1) * (data.length - data.tier_count))[order])
    count = multiple * -(-int(load[-1]) // (_ENTRIES * multiple))
    parts = np.split(order, np.searchsorted(load, np.arange(1, count) * load[-1] / count, side="right"))
    found = [paths(data.take(rows if len(rows) else order[:1]), close) for rows in parts]
    largest, fan = max(int(each.size.max(initial=0)) for each in found), 1
    if largest and _subsets_pay(found, items, points):
        found, fan, largest = [with_subsets(each, items, largest) for each in found], largest, 0
    widths = _widths(np.concatenate([_level_sizes(each.nodes) for each in found]), _STEP_COST if largest else fan)
    depth, trees = min(int(data.length.max()), items - 1) if data.below else items - 1, []
    for each, rows in zip(found, parts, strict=True):
        steps, place = _steps(each.nodes, widths)
        members = np.zeros((len(each.size), items), np.float32)
        members[ragged.owners(each.size), each.members] = 1
        own = (rows, data.weight[rows]) if len(rows) else (order[:1], np.zeros(1))
        leaf = np.vstack([place[each.leaf[:1]], each.leaf[1:]])
        fields: Any = (steps, members, each.size, each.tails, leaf, *own, depth, largest)
        trees.append(Tree(*fields))
    return _stacked(trees, items)


def by_row(trees: Tree, values: np.ndarray) -> np.ndarray:
    """From (..., tree, ranking) values to one for each row of the data."""
    used = np.asarray(trees.weight) > 0
    return values[..., used][..., np.argsort(np.asarray(trees.row)[used])]


def _by_beginning(data: Rankings) -> np.ndarray:
    first = data.start[:-1]
    return np.lexsort([data.item[first + np.minimum(at, data.length - 1)] for at in (3, 2, 1, 0)])


def _subsets_pay(found: list[Paths], items: int, points: int) -> bool:
    """A subset costs a row for each parent. A whole tie costs a square of the grid, as do several tables by item."""
    size = np.concatenate([each.size[each.nodes.content[each.nodes.tied, 0]] for each in found])
    squares = len(size) + sum(len(each.size) * (2 + items / 16) + 12 * items for each in found)
    return bool(np.sum(2.0**size) * (0.5 * size.max() + points / 128) < points * squares)


def _level_sizes(nodes: Nodes) -> np.ndarray:
    """(level, 2): the numbers of single items and of ties."""
    return np.bincount(2 * nodes.level + nodes.tied, minlength=2 * nodes.level.max(initial=0) + 2).reshape(-1, 2)


def _widths(sizes: np.ndarray, tie_cost: int) -> np.ndarray:
    """The single items and the ties in a step."""
    choices = [np.array([x, y]) for x in 2 ** np.arange(2, 10) for y in 2 ** np.arange(8) * sizes[:, 1].any()]
    return min(choices, key=lambda x: _step_counts(sizes, x).sum() * (_STEP_COST + x[0] + tie_cost * x[1]))


def _step_counts(sizes: np.ndarray, widths: np.ndarray) -> np.ndarray:
    return (-(-sizes // np.maximum(widths, 1))).max(axis=-1)


def _steps(nodes: Nodes, widths: np.ndarray) -> tuple[Steps, np.ndarray]:
    """Also the row of the root and of each node."""
    sizes, (singles, ties), tied, fan = _level_sizes(nodes), widths, nodes.tied, nodes.parent.shape[1]
    first, number = ragged.starts(_step_counts(sizes, widths)), np.empty(len(tied), np.int64)
    number[np.argsort(2 * nodes.level + tied, kind="stable")] = ragged.positions(sizes.ravel())
    turn, column = np.divmod(number, widths[tied * 1])
    step, count = first[nodes.level] + turn, max(first[-1], 1)
    place = np.append(0, 1 + step * (singles + ties) + column + singles * tied)

    def table(values: np.ndarray, chosen: np.ndarray, width: int) -> Any:
        found = np.zeros((count, width, *values.shape[1:]), np.int64)
        found[step[chosen], column[chosen]] = values[chosen]
        return found

    parent = place[nodes.parent]
    parents = table(parent[:, 0], ~tied, singles), table(parent, tied, ties).reshape(count, ties * fan)
    contents = table(nodes.content[:, 0], ~tied, singles), table(nodes.content, tied, ties)
    return Steps(np.hstack(parents), *contents, table(nodes.follows, tied, ties)), place  # type: ignore[arg-type]


def _stacked(trees: list[Tree], items: int) -> Tree:
    """Padded to one shape, which similar data then shares."""

    def stack(path: Any, *arrays: np.ndarray) -> np.ndarray:
        name, shape = path[-1].name, np.max([x.shape for x in arrays], axis=0)
        along = -1 if name in ("tails", "leaf") else 0
        # In eighths, so that a few steps are not padded to eight.
        shape[along] = room(8 * int(shape[along]), name) // 8 if shape[along] else 0
        fill = {"tails": 2 * items + 1, "members": 1, "size": items}.get(name, 0)
        padded = [np.pad(x, np.outer(shape - x.shape, [0, 1]), constant_values=fill) for x in arrays]
        return np.stack(padded).astype({"members": np.float32, "weight": float}.get(name, np.int32))

    return jax.tree_util.tree_map_with_path(stack, *trees)
