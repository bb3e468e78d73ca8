"""Building the `Lattice` of some rankings, or one for each device's shard of the rankers. Arrays stay on the host."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rankjax.data import ragged, rankers
from rankjax.data.errors import InputError
from rankjax.data.ragged import padded
from rankjax.data.rankings import Rankings
from rankjax.data.shapes import room
from rankjax.data.threads import in_threads
from rankjax.layout.lattice import RANKER_AXIS, Closeness, Features, ItemGroups, Lattice, Members

# The number of slots that a CPU core works on best at once, because they stay in its cache.
STRIP_SLOTS = 2**15
# A long ranking has over so many tiers, which no column holds, and over so many times the typical number.
_LONG, _LONG_RATIO = 64, 4


class _Sizes(NamedTuple):
    rankings: int
    rankers: int
    tier_columns: int
    member_columns: int
    runs: int
    long_columns: int


class Shard(NamedTuple):
    """One device's part of the data: consecutive rankers, and the rows of their rankings."""

    rankers: range
    rows: np.ndarray | slice


def shards(data: Rankings, count: int) -> list[Shard]:
    """`count` runs of rankers with about equally many entries. Every row of the data must count once."""
    if count == 1:
        return [Shard(range(data.ranker_count), slice(None))]
    ranker = rankers.ranker_of(data)
    entries = np.bincount(ranker, data.length)
    if len(active := np.flatnonzero(entries)) < count:
        raise InputError(f"{len(active)} rankers cannot be split between {count} devices; use fewer devices")
    turn = np.arange(count)
    first = np.searchsorted(np.cumsum(entries[active]), turn * entries.sum() / count, side="right")
    # However uneven the rankers are, each device gets one.
    first = np.minimum(np.maximum.accumulate(first - turn), len(active) - count) + turn
    ends = [0, *active[first[1:]].tolist(), data.ranker_count]
    return [Shard(range(low, high), np.flatnonzero((ranker >= low) & (ranker < high))) for low, high in pairwise(ends)]


def mostly_tails(data: Rankings) -> bool:
    """Whether tails hold over two thirds of the entries, so that integrating them out is worth its cost."""
    ranked = len(data.item) - (data.in_tail.sum() if data.tailed.any() else 0)
    return bool(3 * ranked < data.entries_with_tails)


class LatticeBuilder:
    """The choices that all shards' lattices have in common, for data in which every row counts once."""

    def __init__(
        self,
        data: Rankings,
        item_set: np.ndarray | None = None,
        *,
        close: bool = False,
        biased: bool = False,
        personal: bool = False,
        pad_rankers: bool = True,
        devices: int = 1,
    ) -> None:
        data = data.with_tails()
        self.shards, self._close = shards(data, devices), close and data.has_ties
        self._item_set = _pad(np.zeros(len(data.items)) if item_set is None else item_set, len(data.items))
        self._one_each = data.ranker is None or np.array_equal(data.ranker, np.arange(data.ranker_count))
        data, self._item_features = _split_features(data)
        self._item_groups = np.arange(len(data.items))
        if biased:
            assert data.group is not None
            pairs = data.group[data.row].astype(np.int64) * len(data.items) + data.item
            self._item_groups, item_group = np.unique(pairs, return_inverse=True)
            data = replace(data, item=item_group.astype(np.int32))
        # From here on, an entry's item is its item-group.
        self._data, self._biased, self._personal = data, biased, personal
        self._height = _height(data.tier_count, _large_tiers(data))
        self._wrapped = bool(data.tier_count.max() > self._height)
        # The runs' shape follows from the size of the data alone, so that other subsets of that size share the code.
        self._even, each = data.complete and not biased, len(data.item) / (len(self._item_groups) * devices)
        self._run_length = 2 ** round(np.clip(np.log2(min(6 * each, each**2)) / 2, 1, 7))
        if self._even:
            each = room(math.ceil(each), "rankings")
            self._run_length = _cheapest(np.full(len(self._item_groups), each), range(2, 130, 2), 6)
        self._typical_tiers = 2 ** round(np.log2(np.average(data.tier_count, weights=data.tier_count)))
        self._tailed = mostly_tails(data)
        sizes = _Sizes(*np.max([self._measure(shard) for shard in self.shards], axis=0).tolist())
        self._sizes = _Sizes(*(room(size, axis) if size else 0 for axis, size in sizes._asdict().items()))
        if not pad_rankers:
            rankings = sizes.rankings if self._one_each else self._sizes.rankings
            self._sizes = self._sizes._replace(rankers=sizes.rankers, rankings=rankings)
        if not self._wrapped:
            self._sizes = self._sizes._replace(tier_columns=self._sizes.rankings)

        self._strip, (_, _, columns, members, *_) = 0, self._sizes
        if not self._wrapped and not members and columns * self._height > 4 * STRIP_SLOTS:
            # The number of columns is padded, so it has a large power of two as a factor.
            strip = math.gcd(columns, 2 ** round(np.log2(max(STRIP_SLOTS / self._height, columns / 2**13, 16))))
            self._strip = strip if strip >= 16 else 0

    def _part(self, shard: Shard) -> Rankings:
        return self._data if len(self.shards) == 1 else self._data.take(shard.rows)

    def _measure(self, shard: Shard) -> _Sizes:
        data = self._part(shard)
        columns = (int((-(-lengths // self._height)).sum()) for lengths in (data.tier_count, _large_tiers(data)))
        count, length = len(self._item_groups), self._run_length
        runs = count * -(-len(data) // length) if self._even else len(data.item) // length + count
        return _Sizes(len(data), len(shard.rankers), next(columns), next(columns), runs, len(self._long_columns(data)))

    def _long_columns(self, data: Rankings) -> np.ndarray:
        long = data.tier_count > max(_LONG, _LONG_RATIO * self._typical_tiers)
        return np.flatnonzero(np.repeat(long, -(-data.tier_count // self._height)))

    def lattice(self, index: int = 0) -> Lattice:
        shard, sizes, height, items = self.shards[index], self._sizes, self._height, len(self._item_set)
        data, columns = self._part(shard), sizes.tier_columns + sizes.member_columns
        column_count = -(-data.tier_count // height)
        first_tier, ranking = ragged.positions(column_count) * height, ragged.owners(column_count)
        follows: Any = np.arange(height, dtype=np.int32)[:, None] < _pad(
            data.tier_count[ranking] - first_tier, sizes.tier_columns
        )
        follows[0, : len(ranking)] &= first_tier > 0
        first_column = ragged.starts(column_count)[:-1].astype(np.int32)
        # Each entry's tier has this flat index among all slots.
        slot = data.tier % height * columns + data.tier // height if self._wrapped else data.tier * columns
        if width := ragged.common(data.length):
            slot.reshape(-1, width)[:] += first_column[:, None]
        else:
            slot += np.repeat(first_column, data.length)
        first_tier, ranking = (_pad(values, columns) for values in (first_tier, ranking))
        members = closeness = None
        tails: Any = None
        if sizes.member_columns:
            members, closeness = self._place_members(data, slot, first_tier, ranking, follows)
            if self._tailed:
                tails = np.zeros(columns, bool)
                tails[slot[data.in_tail & (data.tier > 0)] % columns] = True
                # A tail of one item has no column of its own.
                tails[: sizes.tier_columns] = False

        def table(values: np.ndarray, fill: int) -> Any:
            flat = np.full((height * columns, *values.shape[1:]), fill, values.dtype)

            def place(part: slice) -> None:
                flat[slot[part]] = values[part]

            def transpose(rows: slice) -> None:
                flat.reshape(height, columns)[:width, : len(data)][:, rows] = values.reshape(-1, width)[rows].T

            if width and values.ndim == 1 and not (self._wrapped or members):
                in_threads(transpose, _parts(len(data), max(2**16 // width, 1)))
            else:
                in_threads(place, _parts(len(slot), 2**18))
            return np.ascontiguousarray(flat.T).reshape(*values.shape[1:], height, columns)

        item_groups = features = None
        if self._biased:
            assert data.group is not None
            item, group = (
                _pad(values, len(self._item_groups))
                for values in (self._item_groups % items, self._item_groups // items)
            )
            item_groups = ItemGroups(item, group, _pad(data.group, sizes.rankings), len(data.group_names))
        if self._item_features is not None:
            features = Features(self._item_features, None if data.features is None else table(data.features, 0))
        ranker_item: Any = None
        if self._personal:
            own = rankers.ranker_items(replace(data, item=self._item_groups[data.item] % items))
            _, first, same = np.unique(own, return_index=True, return_inverse=True)
            ranker_item = np.arange(height * columns, dtype=np.int32).reshape(height, columns)
            ranker_item.flat[slot] = slot[first][same]
        run_slots, run_item_group = self._runs(data, slot, height * columns)
        own_ranker = None if self._one_each or data.ranker is None else data.ranker - shard.rankers.start
        return Lattice(
            item_group=table(data.item, len(self._item_groups)),
            follows=follows,
            ranking=ranking if self._wrapped or members else None,  # type: ignore[arg-type]
            ranker=None if own_ranker is None else _pad(own_ranker, sizes.rankings),
            present=_pad(np.ones(len(shard.rankers)), sizes.rankers) > 0,
            run_slots=run_slots,
            run_item_group=run_item_group,
            first_tier=first_tier,  # type: ignore[arg-type]
            tier_count=_pad(data.tier_count, sizes.rankings).astype(np.float32),
            item_set=self._item_set,
            ranking_set=_pad(self._item_set[self._item_groups[data.item[data.start[:-1]]] % items], sizes.rankings),
            members=members,
            closeness=closeness,
            item_groups=item_groups,
            features=features,
            ranker_item=ranker_item,
            long=_pad(self._long_columns(data), sizes.long_columns, sizes.tier_columns) if sizes.long_columns else None,
            tails=tails,
            axis=RANKER_AXIS if len(self.shards) > 1 else None,
            strip=self._strip,
            set_count=int(self._item_set.max()) + 1,
            wrapped=self._wrapped,
            complete=self._data.complete and not (self._wrapped or members or item_groups),
            typical_tiers=self._typical_tiers,
        )

    def _place_members(
        self, data: Rankings, slot: np.ndarray, first_tier: np.ndarray, ranking: np.ndarray, follows: np.ndarray
    ) -> tuple[Members, Closeness | None]:
        """Give the members of ties and tails columns of their own, by changing the three arrays in place."""
        height, (_, _, tier_columns, member_columns, *_) = self._height, self._sizes
        columns, size = tier_columns + member_columns, data.tier_sizes()
        several, head = size > 1, ragged.starts(size)[:-1]
        tier, tier_slot = data.tier[head], slot[head] // columns * tier_columns + slot[head] % columns
        place, column_tier = _wrap(size[several], height)
        slot[np.repeat(several, size)] = place % height * columns + place // height + tier_columns
        owner = np.flatnonzero(several)[column_tier]
        first_tier[tier_columns:], ranking[tier_columns:] = (
            _pad(x[owner], member_columns) for x in (tier, data.row[head])
        )
        touches = several[1:] & several[:-1] & (tier[1:] > 0)
        turn = (np.append(touches, False) | np.append(False, touches)) * (2 * (tier % 2) - 1)
        members = Members(
            _pad(tier_slot[owner], member_columns, tier_columns * height),
            _pad(np.searchsorted(owner, owner), member_columns),
            _pad(turn[owner], member_columns),
        )
        if not self._close:
            return members, None
        marks: Any = np.zeros((2, follows.size), bool)
        marks[:, tier_slot] = ~data.in_tail[head] & np.stack([several, tier > 0])
        return members, Closeness(*marks.reshape(2, *follows.shape))

    def _runs(self, data: Rankings, slot: np.ndarray, end: int) -> tuple[Any, Any]:
        """Index arrays that turn a sum by item-group into a gather and a reduction, which beats a scatter."""
        if self._even:
            return self._even_runs(data, slot, end)
        count, length = np.bincount(data.item, minlength=len(self._item_groups)), self._run_length
        runs = -(-count // length)
        by_item_group = np.argsort(data.item.astype(np.min_scalar_type(len(count))), kind="stable")
        taken = np.minimum(np.repeat(count, runs) - ragged.positions(runs) * length, length)
        slots = np.full((self._sizes.runs, length), end, np.int32)
        slots[: len(taken)][np.arange(length) < taken[:, None]] = slot[by_item_group]
        # Runs from nearby rankings go together, so that the gather stays in the cache.
        order = np.argsort(by_item_group[ragged.starts(taken)[:-1]])
        slots[: len(taken)] = slots[order]
        return slots, _pad(ragged.owners(runs)[order], self._sizes.runs)

    def _even_runs(self, data: Rankings, slot: np.ndarray, end: int) -> tuple[Any, Any]:
        """The same without a sort, where every ranking holds every item."""
        items, length = len(self._item_groups), self._run_length
        # The run of an entry is that of its item, among those of its block of rankings.
        ranking = np.arange(len(data), dtype=np.int64)[:, None]
        first = ranking // length * items * length + ranking % length
        slots = np.full(self._sizes.runs * length, end, np.int32)
        item, slot = data.item.reshape(-1, items), slot.reshape(-1, items)

        def place(rows: slice) -> None:
            slots[first[rows] + item[rows] * length] = slot[rows]

        in_threads(place, _parts(len(data), max(2**17 // items, 1)))
        return slots.reshape(-1, length), _pad(np.arange(self._sizes.runs) % items, self._sizes.runs)


def _split_features(data: Rankings) -> tuple[Rankings, Any]:
    """The data less each item's mean of the features within rankings, and all features' values for each item."""
    by_item = [] if data.item_features is None else [data.item_features]
    if data.features is not None:
        by_item.append(np.transpose([np.bincount(data.item, x) / np.bincount(data.item) for x in data.features.T]))
        data = replace(data, features=(data.features - by_item[-1][data.item]).astype(np.float32))
    return data, np.hstack(by_item).astype(np.float32) if by_item else None


def _parts(count: int, size: int) -> list[slice]:
    return [slice(first, first + size) for first in range(0, count, size)]


def _large_tiers(data: Rankings) -> np.ndarray:
    """The sizes of the tiers with several items."""
    size = np.zeros(0, int) if np.array_equal(data.tier_count, data.length) else data.tier_sizes()
    return size[size > 1]


def _pad(values: np.ndarray, size: int, fill: int = 0) -> Any:
    return np.pad(values.astype(np.int32), (0, size - len(values)), constant_values=fill)


def _wrap(length: np.ndarray, height: int) -> tuple[np.ndarray, np.ndarray]:
    """Start each list in a new column. Returns each entry's place, counted down the columns, and each column's list."""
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
