"""The arrays that hold rankings, and the index arithmetic on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from rankjax.data import ragged
from rankjax.data.cells import labels
from rankjax.data.errors import InputError, likely_names, listing
from rankjax.data.limits import check_memory

Ties = Literal["close", "unordered"]


@dataclass(frozen=True, eq=False, repr=False)
class RankingArrays:
    """The contents of `Rankings`. An entry is one item in one ranking, and entries are stored end to end.

    No field has a default: a default is a class attribute, and would answer for a `Rankings` that has lost its fields
    by passing through JAX as a pytree.
    """

    items: tuple[str, ...]
    #: The number of entries in each ranking.
    length: np.ndarray
    #: Each entry's index into `items`.
    item: np.ndarray
    #: Each entry's tier within its ranking, from 0.
    tier: np.ndarray
    #: Whether each ranking's last tier is a tail.
    tailed: np.ndarray
    weight: np.ndarray
    #: Whether the weights are survey weights, whose scale means nothing. If not, they are counts.
    survey: bool
    #: Whether the items that a ranking leaves out form its tail. If so, no tail is stored.
    below: bool
    ties: Ties | None
    #: Each ranking's index into `ranker_names`, or None where every ranking has a ranker of its own.
    ranker: np.ndarray | None
    ranker_names: tuple[str, ...]
    group: np.ndarray | None
    group_names: tuple[str, ...]
    #: The number of blank responses that were left out.
    skipped: int
    #: How the rankings were read, in words.
    notes: tuple[str, ...]
    #: (entry, feature) values within rankings, and (item, feature) values.
    features: np.ndarray | None
    feature_names: tuple[str, ...]
    item_features: np.ndarray | None
    item_feature_names: tuple[str, ...]
    #: (ranking, attribute) values of each ranking's ranker, with NaN for blanks. They are numbers where an attribute
    #: has no categories, and otherwise indices into those.
    attributes: np.ndarray | None
    attribute_names: tuple[str, ...]
    attribute_categories: tuple[tuple[str, ...], ...]
    #: (item, task) pairs of names, if a long table had several tasks, each with items of its own.
    tasks: tuple[tuple[str, str], ...]

    def without_features(self) -> Self:
        return replace(self, features=None, feature_names=(), item_features=None, item_feature_names=())

    def normalised(self) -> Self:
        """With survey weights scaled to a mean of 1."""
        return replace(self, weight=self.weight / self.weight.mean()) if self.survey else self

    @property
    def design_effect(self) -> float:
        """Kish's (1965) factor by which the spread of survey weights raises a variance. It is 1 for counts."""
        return float(np.mean((self.weight / self.weight.mean()) ** 2)) if self.survey else 1.0

    def __len__(self) -> int:
        return len(self.weight)

    @cached_property
    def start(self) -> np.ndarray:
        """Where each ranking's entries start, followed by the number of entries."""
        return ragged.starts(self.length)

    @cached_property
    def row(self) -> np.ndarray:
        """Each entry's ranking."""
        return ragged.owners(self.length)

    @cached_property
    def tier_count(self) -> np.ndarray:
        """The number of stored tiers in each ranking."""
        return self.tier[ragged.lasts(self.length)] + 1

    @cached_property
    def in_tail(self) -> np.ndarray:
        """Whether each entry is in its ranking's tail."""
        return self.tier == np.repeat(np.where(self.tailed, self.tier_count - 1, -1), self.length)

    @cached_property
    def has_ties(self) -> bool:
        return bool(self.tied.any())

    @property
    def tied(self) -> np.ndarray:
        """Whether each ranking has a tie outside its tail."""
        tail = np.bincount(self.row[self.in_tail], minlength=len(self)) if self.tailed.any() else 0
        return self.length - tail > self.tier_count - self.tailed

    @property
    def complete(self) -> bool:
        """Whether every ranking lists every item."""
        return len(self.item) == len(self) * len(self.items)

    @property
    def entries_with_tails(self) -> int:
        """The number of entries in `with_tails()`, each of which has a latent utility."""
        return len(self) * len(self.items) if self.below else len(self.item)

    @property
    def total(self) -> int | float:
        """The number of rankings, counting repeats."""
        total = float(len(self) if self.survey else self.weight.sum())
        return int(total) if total.is_integer() else total

    @property
    def whole_counts(self) -> bool:
        return not self.survey and bool((self.weight == np.round(self.weight)).all())

    @property
    def ranker_count(self) -> int:
        if self.ranker is not None:
            return len(self.ranker_names)
        return int(self.total) if self.whole_counts else len(self)

    def ranker_labels(self, most: int | None = None) -> tuple[str, ...]:
        """The rankers' names. Without given names they are numbered from 1, and a count of 7 is seven rankers."""
        return self.ranker_names[:most] or tuple(map(str, range(1, (most or self.ranker_count) + 1)))

    def ranker_label(self, index: int) -> str:
        return self.ranker_names[index] if self.ranker_names else str(index + 1)

    def index_of(self, names: Sequence[Any]) -> np.ndarray:
        """The positions of `names` in `items`."""
        position = {name: index for index, name in enumerate(self.items)}
        wanted = labels(names)
        if unknown := [name for name in wanted if name not in position]:
            raise InputError(f"unknown item {listing(unknown)}; {likely_names(unknown[0], self.items, 'items')}")
        return np.array([position[name] for name in wanted], np.int32)

    def order_of(self, names: Sequence[Any]) -> np.ndarray:
        """`index_of`, for names that must form an order."""
        index = self.index_of(names)
        if (counts := np.bincount(index, minlength=1)).max() > 1:
            raise InputError(f"the order names {self.items[counts.argmax()]!r} twice")
        if len(index) < 2:
            raise InputError("an order must name at least two items")
        return index

    def take(self, rows: Any) -> Self:
        """The rankings at these row indices, slice or mask. Items, rankers and groups keep their labels."""
        entries: np.ndarray | slice | None = None
        if isinstance(rows, slice) and rows.step is None:
            first, last, _ = rows.indices(len(self))
            entries = slice(self.start[first], self.start[last])
        else:
            rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.arange(len(self))[rows]
            entries = None if ragged.common(self.length) else ragged.ranges(self.start[rows], self.length[rows])

        def of_entries(values: np.ndarray) -> np.ndarray:
            if entries is None:
                return values.reshape(len(self), -1).take(rows, axis=0).reshape(-1, *values.shape[1:])
            return values[entries]

        return replace(
            self,
            length=self.length[rows],
            item=of_entries(self.item),
            tier=of_entries(self.tier),
            tailed=self.tailed[rows],
            weight=self.weight[rows],
            ranker=None if self.ranker is None else self.ranker[rows],
            group=None if self.group is None else self.group[rows],
            attributes=None if self.attributes is None else self.attributes[rows],
            features=None if self.features is None else of_entries(self.features),
        )

    def chunks(self, entries: int = 2**20) -> Iterator[Self]:
        """Runs of rankings with about so many entries, for sums that would need arrays as long as the data."""
        if len(self.item) <= entries:
            yield self
            return
        cuts = np.unique(np.append(np.searchsorted(self.start, np.arange(0, len(self.item), entries)), len(self)))
        yield from (self.take(slice(first, last)) for first, last in pairwise(cuts))

    def listed_in(self) -> np.ndarray:
        """The number of rows that list each item."""
        parts = np.array_split(self.item, len(self.item) // 2**20 + 1)
        return np.sum([np.bincount(part, minlength=len(self.items)) for part in parts], axis=0)

    def over(self, items: Sequence[Any]) -> Self:
        """The same rankings among these of their items only.

        A ranking that is left without items keeps one, so that rows stay aligned; it then compares nothing.
        """
        return self.reindexed([self.items[index] for index in self.order_of(items)])

    def reindexed(self, items: Sequence[str]) -> Self:
        """`over`, for names that may be new. Those are absent from every ranking."""
        if tuple(items) == self.items:
            return self
        data, position = self.with_tails(), {name: index for index, name in enumerate(items)}
        item = np.array([position.get(name, -1) for name in data.items], np.int32)[data.item]
        kept = item >= 0
        kept[data.start[:-1]] |= np.bincount(data.row[kept], minlength=len(data)) == 0
        length = np.bincount(data.row[kept]).astype(np.int32)
        tier, tailed = ragged.runs(length, data.tier[kept]), data.in_tail[kept][np.cumsum(length) - 1]
        return replace(
            data,
            items=tuple(items),
            length=length,
            item=np.maximum(item[kept], 0),
            tier=tier,
            tailed=tailed,
            features=None if data.features is None else data.features[kept],
            item_features=None
            if data.item_features is None
            else pd.DataFrame(data.item_features, list(data.items)).reindex(items).to_numpy(),
        )

    def expanded(self) -> Self:
        """The same data with a row of weight 1 for each count."""
        if not self.whole_counts:
            raise InputError(
                f"this model takes whole counts, not {'survey weights' if self.survey else 'fractional ones'}; "
                "plackett-luce, normal-rum, mallows, kemeny, borda and the method 'marginal' take any weights"
            )
        if (self.weight == 1).all():
            return self
        check_memory(f"repeating the {self.total:,} rankings", 32 * float(self.weight @ self.length))
        repeated = self.take(ragged.owners(self.weight.astype(np.int64)))
        return replace(repeated, weight=np.ones(len(repeated)))

    def with_tails(self) -> Self:
        """The same data with the items unranked below stored as tails."""
        if not self.below or self.complete:
            return replace(self, below=False) if self.below else self
        count = len(self.items)
        check_memory(f"listing all {count:,} items in each of {len(self):,} rankings", 24 * count * len(self))
        tier = np.repeat(self.tier_count[:, None], count, axis=1)
        tier[self.row, self.item] = self.tier
        order = np.argsort(tier, axis=1, kind="stable").astype(np.int32)
        return replace(
            self,
            length=np.full(len(self), count, np.int32),
            item=order.ravel(),
            tier=np.take_along_axis(tier, order, axis=1).ravel(),
            tailed=self.length < count,
            below=False,
        )

    def tier_sizes(self) -> np.ndarray:
        """The number of entries in each stored tier, ranking after ranking."""
        return np.diff(np.flatnonzero(ragged.changes(self.row, self.tier)), append=len(self.item))

    def midranks(self) -> np.ndarray:
        """Each entry's rank, where tied items share the mean of their places."""
        size = self.tier_sizes()
        return ragged.positions(self.length) - ragged.positions(size) + (np.repeat(size, size) + 1) / 2
