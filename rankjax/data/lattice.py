"""Rankings laid out for the latent sweep: one (height, column) array with a slot for each latent utility.

A ranking's tiers run down a column, first to last, and carry on in the next column if there are more of
them than the height. Work along a row is therefore vectorised over rankings, even slots are independent
given odd ones, and memory follows the number of entries whatever their lengths. A tier with several items,
a tie or a tail, keeps an empty slot in its ranking's column, and its members get columns further right.
"""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from rankjax.data import ragged
from rankjax.data.ragged import padded
from rankjax.data.rankings import Rankings


class Members(eqx.Module):
    """The columns that hold the members of ties and tails."""

    #: The flat index of each column's tier among the tier columns. Padding points past the end.
    slot: Int[Array, " member_column"]
    #: The first of the columns of the same tier.
    head: Int[Array, " member_column"]
    #: Neighbouring tiers cannot be redrawn at once, so they take turns, -1 or 1. Other tiers have 0.
    turn: Int[Array, " member_column"]


class Closeness(eqx.Module):
    """Where the model for close ties applies. A tail is neither tied nor untied."""

    tied: Bool[Array, "height tier_column"]
    #: Whether a slot was seen not to be tied with the one above it.
    untied: Bool[Array, "height tier_column"]


class Cells(eqx.Module):
    """The (item, group) pairs that occur, each with a bias."""

    item: Int[Array, " cell"]
    group: Int[Array, " cell"]
    #: The group of each ranking.
    of_ranking: Int[Array, " ranking"]
    groups: int = eqx.field(static=True)


class Lattice(eqx.Module):
    """See the module's description. Rankings and rankers are padded, so that similar data shares compiled code."""

    #: Each slot's cell, which is its item unless there are groups. An empty slot holds `cell_count`.
    cell: Int[Array, "height column"]
    #: Whether a slot holds a tier that comes after another.
    follows: Bool[Array, "height tier_column"]
    #: Each column's ranking, or None if column k holds all of ranking k.
    ranking: Int[Array, " column"] | None
    #: Each ranking's ranker, or None if ranker k gave ranking k.
    ranker: Int[Array, " ranking"] | None
    #: Whether a ranker is real, not padding.
    present: Bool[Array, " ranker"]
    #: The flat indices of the slots, gathered in runs of one cell, and the cell of each run.
    run_slots: Int[Array, "run run_length"]
    run_cell: Int[Array, " run"]
    #: The tier in each column's first slot, and the number of tiers in each ranking.
    first_tier: Int[Array, " column"]
    tier_count: Float[Array, " ranking"]
    #: The set of mutually compared items that each item, and each ranking, belongs to.
    item_set: Int[Array, " item"]
    ranking_set: Int[Array, " ranking"]
    members: Members | None
    closeness: Closeness | None
    cells: Cells | None
    set_count: int = eqx.field(static=True)
    #: Whether any ranking's tiers carry on in a second column.
    wrapped: bool = eqx.field(static=True)
    #: Whether every column that is not padding holds every cell.
    complete: bool = eqx.field(static=True)
    #: The number of tiers in a typical entry's ranking, rounded to a power of two.
    typical_tiers: int = eqx.field(static=True)

    @property
    def cell_count(self) -> int:
        return (self.item_set if self.cells is None else self.cells.item).shape[-1]

    @property
    def item_of_cell(self) -> Int[Array, " cell"] | None:
        """None where cells are items."""
        return None if self.cells is None else self.cells.item

    @property
    def tier_columns(self) -> int:
        return self.follows.shape[-1]


def lay_out(
    data: Rankings,
    item_set: np.ndarray | None = None,
    *,
    close: bool = False,
    biased: bool = False,
    pad_rankers: bool = True,
) -> Lattice:
    """The lattice of data in which every row counts once. Its arrays stay on the host."""
    data = data.with_tails()
    item_set = np.zeros(len(data.items), np.int32) if item_set is None else item_set
    rankers = data.ranker_count
    one_each = data.ranker is None or np.array_equal(data.ranker, np.arange(rankers))
    rankings = len(data) if one_each and not pad_rankers else padded(len(data))
    cell, cells = _cells(data, rankings) if biased else (data.item, None)
    cell_count = len(data.items) if cells is None else len(cells.item)

    size = data.tier_sizes()
    several = size > 1
    height = _height(data.tier_count, size[several])
    tier_slot, column_ranking = _wrap(data.tier_count, height)
    member_slot, column_tier = _wrap(size[several], height)
    wrapped = len(column_ranking) > len(data)
    tier_columns = padded(len(column_ranking)) if wrapped else rankings
    columns = tier_columns + (padded(len(column_tier)) if several.any() else 0)

    # Slots are numbered down the columns here, and along the rows on the device.
    def table(slots: np.ndarray, values: np.ndarray, fill: int, width: int) -> Any:
        flat = np.full(width * height, fill, values.dtype)
        flat[slots] = values
        return np.ascontiguousarray(flat.reshape(width, height).T)

    def by_column(tiers: np.ndarray, members: np.ndarray) -> Any:
        return np.concatenate([_pad(tiers, tier_columns), _pad(members, columns - tier_columns)]).astype(np.int32)

    slot = np.repeat(tier_slot, size)
    slot[np.repeat(several, size)] = member_slot + tier_columns * height
    tier, tier_ranking = ragged.positions(data.tier_count), ragged.owners(data.tier_count)
    member_tier = np.flatnonzero(several)[column_tier]
    members = closeness = None
    if several.any():
        place = tier_slot[member_tier]
        slots = _pad(place % height * tier_columns + place // height, padded(len(place)), tier_columns * height)
        members = _members(several, tier, member_tier, slots)
    if close and data.has_ties:
        ranked = ~(data.tailed[tier_ranking] & (tier == data.tier_count[tier_ranking] - 1))
        closeness = Closeness(
            table(tier_slot, ranked & several, False, tier_columns),
            table(tier_slot, ranked & (tier > 0), False, tier_columns),
        )
    run_slots, run_cell = _runs(cell, slot % height * columns + slot // height, cell_count, height * columns)
    column_tier_start = ragged.positions(-(-data.tier_count // height)) * height
    return Lattice(
        cell=table(slot, cell, cell_count, columns),
        follows=table(tier_slot, tier > 0, False, tier_columns),
        ranking=by_column(column_ranking, tier_ranking[member_tier]) if wrapped or members else None,
        ranker=None if one_each or data.ranker is None else _pad(data.ranker, rankings),
        present=_pad(np.ones(rankers), padded(rankers) if pad_rankers else rankers) > 0,
        run_slots=run_slots,
        run_cell=run_cell,
        first_tier=by_column(column_tier_start, tier[member_tier]),
        tier_count=_pad(data.tier_count, rankings).astype(np.float32),
        item_set=_pad(item_set, len(item_set)),
        ranking_set=_pad(item_set[data.item[data.start[:-1]]], rankings),
        members=members,
        closeness=closeness,
        cells=cells,
        set_count=int(item_set.max()) + 1,
        wrapped=wrapped,
        complete=data.complete and not (wrapped or members or cells),
        typical_tiers=2 ** round(np.log2(np.average(data.tier_count, weights=data.tier_count))),
    )


def _pad(values: np.ndarray, size: int, fill: int = 0) -> Any:
    return np.pad(values.astype(np.int32), (0, size - len(values)), constant_values=fill)


def _wrap(length: np.ndarray, height: int) -> tuple[np.ndarray, np.ndarray]:
    """Start each list in a new column. Returns each entry's slot, and each column's list."""
    columns = -(-length // height)
    return ragged.ranges(ragged.starts(columns)[:-1] * height, length), ragged.owners(columns)


def _cheapest(lengths: np.ndarray, heights: range, column_cost: float) -> int:
    """The height that wastes least, where a column costs as much as `column_cost` more slots."""
    count = np.bincount(lengths)
    length = np.flatnonzero(count)
    return min(heights, key=lambda height: padded(int(count[length] @ -(-length // height))) * (height + column_cost))


def _height(tier_count: np.ndarray, sizes: np.ndarray) -> int:
    longest = int(tier_count.max())
    if not len(sizes) and len(tier_count) >= 16 and longest <= 1.25 * tier_count.mean():
        return longest + longest % 2
    return _cheapest(np.concatenate([tier_count, sizes]), range(2, 66, 2), 1.5)


def _members(several: np.ndarray, tier: np.ndarray, member_tier: np.ndarray, slot: Array) -> Members:
    touches = several[1:] & several[:-1] & (tier[1:] > 0)
    crowded = np.append(touches, False) | np.append(False, touches)
    turn = (crowded * (2 * (tier % 2) - 1))[member_tier]
    columns = padded(len(member_tier))
    return Members(slot, _pad(np.searchsorted(member_tier, member_tier), columns), _pad(turn, columns))


def _cells(data: Rankings, rankings: int) -> tuple[np.ndarray, Cells]:
    assert data.group is not None
    count = len(data.items)
    pairs, cell = np.unique(data.group[data.row].astype(np.int64) * count + data.item, return_inverse=True)
    item, group = (_pad(values, len(pairs)) for values in (pairs % count, pairs // count))
    return cell.astype(np.int32), Cells(item, group, _pad(data.group, rankings), len(data.group_names))


def _runs(cell: np.ndarray, slot: np.ndarray, cell_count: int, end: int) -> tuple[Any, Any]:
    """Index arrays that turn a sum by cell into a gather and a reduction, which beats a scatter on any device."""
    count = np.bincount(cell, minlength=cell_count)
    length = _cheapest(count, range(2, 130, 2), 6)
    place, run_cell = _wrap(count, length)
    by_cell = np.argsort(cell.astype(np.min_scalar_type(cell_count)), kind="stable")
    entry = np.full((len(run_cell), length), len(cell))
    entry.flat[place] = by_cell
    # Runs from nearby rankings go together, so that the gather stays in the cache.
    order = np.argsort(entry[:, 0])
    runs = padded(len(order))
    slots = np.append(slot, end).astype(np.int32)[entry[order]]
    return np.pad(slots, ((0, runs - len(order)), (0, 0)), constant_values=end), _pad(run_cell[order], runs)
