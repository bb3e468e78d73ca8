"""`Rankings`: validated, labelled rankings of any lengths."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd

from rankjax.data import build, ragged
from rankjax.data.blocks import Blocks, lay_out
from rankjax.data.build import Entries
from rankjax.data.cells import labels
from rankjax.data.errors import InputError, listing
from rankjax.data.features import with_entry_features, with_item_features, with_tables
from rankjax.data.limits import check_memory
from rankjax.data.markup import display
from rankjax.data.validate import validated

Ties = Literal["close", "unordered"]


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, repr=False)
class Rankings:
    """Rankings with their counts, rankers and groups. Build them with `read` or a `from_` method.

    A ranking is a sequence of tiers, first to last; a tier with several items is a tie. It may end in a
    tail: items that come after the rest, in unknown order. The rankings' entries are stored end to end.

    Every `from_` method also takes these keywords:
        unranked: what leaving an item out means, "absent" or "below". Required if any is left out.
        ties: what a tie means, "close" or "unordered". By default the model decides.
        weights, rankers, groups: one value for each ranking.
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
    #: Whether the items that a ranking leaves out form its tail. If so, no tail is stored.
    below: bool = False
    ties: Ties | None = None
    #: Each ranking's index into `ranker_names`, or None where every ranking has a ranker of its own.
    ranker: np.ndarray | None = None
    ranker_names: tuple[str, ...] = ()
    group: np.ndarray | None = None
    group_names: tuple[str, ...] = ()
    #: The number of blank responses that were left out.
    skipped: int = 0
    #: How the rankings were read, in words.
    notes: tuple[str, ...] = ()
    #: (entry, feature) values within rankings, and (item, feature) values.
    features: np.ndarray | None = None
    feature_names: tuple[str, ...] = ()
    item_features: np.ndarray | None = None
    item_feature_names: tuple[str, ...] = ()

    @classmethod
    def from_entries(cls, entries: Entries, **options: Any) -> Rankings:
        """The constructor behind all others."""
        fields, kept = validated(entries, **options)
        if not entries.features:
            return cls(**fields)
        values, source = np.stack(list(entries.features.values()), axis=1), entries.source
        source = entries.row if source is None else source
        return with_entry_features(cls(**fields), tuple(entries.features), values[kept], source[kept])

    @classmethod
    def from_ranks(
        cls, ranks: Any, items: Sequence[Any] | None = None, *, tail: Any = None, **options: Any
    ) -> Rankings:
        """From a table with a row for each ranking and a column for each item. Rank 1 is first.

        Equal ranks are ties, and NaN is unranked. `tail` is a boolean table of the same shape that marks
        items which took part, and came after the rest in unknown order.
        """
        return cls.from_entries(build.from_table(ranks, items, tail=tail), **options)

    @classmethod
    def from_scores(
        cls, scores: Any, items: Sequence[Any] | None = None, *, higher_is_better: bool = True, **options: Any
    ) -> Rankings:
        """From a table with a row for each ranking and a column for each item. NaN is absent."""
        entries = build.from_table(scores, items, kind="score", descending=higher_is_better)
        return cls.from_entries(entries, **build.always_absent("score tables", options))

    @classmethod
    def from_orders(
        cls, orders: Any, items: Sequence[Any] | None = None, *, tails: Any = None, **options: Any
    ) -> Rankings:
        """From rows that list items, first to last. A list, tuple or set within a row is a tie.

        Values are labels; with `items`, whole numbers are indices into it, from 0. `tails` lists, for
        each row, the items which took part, and came after the rest in unknown order.
        """
        return cls.from_entries(build.from_orders(orders, items, tails), **options)

    @classmethod
    def from_long(
        cls,
        table: Any = None,
        *,
        ranking: Any = None,
        item: Any = "item",
        rank: Any = "rank",
        ranker: Any = None,
        group: Any = None,
        weight: Any = None,
        features: Sequence[str] | Mapping[str, Any] = (),
        **options: Any,
    ) -> Rankings:
        """From a table with a row for each item of each ranking.

        Each keyword names a column of `table` or holds the values themselves. Without `ranking`, a ranker's
        rows are one ranking. A rank such as "DNF" puts an item in the tail, and "DNS" leaves it out.
        `features` lists columns, or maps names to values.
        """
        entries, columns = build.from_long(table, ranking, item, rank, ranker, group, weight, features=features)
        return cls.from_entries(entries, **columns, **options)

    @classmethod
    def from_pairs(
        cls,
        winners: Any,
        losers: Any = None,
        items: Sequence[Any] | None = None,
        *,
        tied: Any = None,
        features: Mapping[str, tuple[Any, Any]] | None = None,
        **options: Any,
    ) -> Rankings:
        """From the winner and loser of each comparison, or from rows of (winner, loser).

        `tied` marks the comparisons that were drawn. Values are read as in `from_orders`. `features` maps
        each name to its values for the winners and for the losers.
        """
        entries = build.from_pairs(winners, losers, items, tied, features)
        return cls.from_entries(entries, **build.always_absent("pairs", options))

    def with_item_features(self, table: Any) -> Rankings:
        """With features of the items, from a table with a row for each.

        An index or a column called "item" names the rows; without names they follow `items`. Further rows add
        items that nobody ranked, which a fit predicts.
        """
        return with_item_features(self, table)

    def with_features(self, tables: Mapping[str, Any]) -> Rankings:
        """With features of each item within each ranking, from a (ranking, item) table for each name."""
        return with_tables(self, tables)

    def without_features(self) -> Rankings:
        return replace(self, features=None, feature_names=(), item_features=None, item_feature_names=())

    def __len__(self) -> int:
        return len(self.weight)

    def tree_flatten(self) -> tuple[tuple[Blocks, np.ndarray], None]:
        """As a pytree, rankings are their `blocks` and `weight`. Labels stay behind, so they never cause a compile."""
        return (self.blocks, self.weight), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: tuple[Blocks, np.ndarray]) -> Rankings:
        traced = object.__new__(cls)
        traced.__dict__.update(blocks=leaves[0], weight=leaves[1])
        return traced

    @cached_property
    def blocks(self) -> Blocks:
        return lay_out(self)

    def __repr__(self) -> str:
        if "items" not in self.__dict__:
            return "Rankings(unlabelled, as a pytree)"
        kinds = [
            *(["with ties"] if self.has_ties else []),
            *([] if self.complete else ["unranked below" if self.below else "unranked absent"]),
            *([f"{len(self.ranker_names):,} rankers"] if self.ranker_names else []),
            *([f"{len(self.group_names):,} groups"] if self.group_names else []),
            *([f"features {listing(names)}"] if (names := self.item_feature_names + self.feature_names) else []),
        ]
        return f"Rankings({', '.join([f'{self.total:,} rankings of {len(self.items):,} items', *kinds])})"

    def _repr_html_(self) -> str:
        first = self.take(slice(10))
        people = {"ranker": (first.ranker, self.ranker_names), "group": (first.group, self.group_names)}
        table = {role: [names[at] for at in index] for role, (index, names) in people.items() if index is not None}
        table |= {"count": [f"{x:g}" for x in first.weight]} if (self.weight != 1).any() else {}
        table["first to last"] = [textwrap.shorten(first.in_words(row), 300) for row in range(len(first))]
        rest = f"... and {len(self) - len(first):,} more rows" * (len(self) > len(first))
        return display(repr(self), pd.DataFrame(table), rest, "; ".join(self.notes))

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
        return self.tier[self.start[1:] - 1] + 1

    @cached_property
    def in_tail(self) -> np.ndarray:
        """Whether each entry is in its ranking's tail."""
        return self.tier == np.repeat(np.where(self.tailed, self.tier_count - 1, -1), self.length)

    @cached_property
    def has_ties(self) -> bool:
        strict = np.array_equal(self.tier_count, self.length)
        return not strict and bool((~ragged.changes(self.row, self.tier) & ~self.in_tail).any())

    @property
    def complete(self) -> bool:
        """Whether every ranking lists every item."""
        return len(self.item) == len(self) * len(self.items)

    @property
    def total(self) -> int | float:
        """The number of rankings, counting repeats."""
        total = float(self.weight.sum())
        return int(total) if total.is_integer() else total

    @property
    def whole_counts(self) -> bool:
        return bool((self.weight == np.round(self.weight)).all())

    @property
    def ranker_count(self) -> int:
        if self.ranker is not None:
            return len(self.ranker_names)
        return int(self.total) if self.whole_counts else len(self)

    def ranker_labels(self) -> tuple[str, ...]:
        """The rankers' names. Without given names they are numbered from 1, and a count of 7 is seven rankers."""
        return self.ranker_names or tuple(map(str, range(1, self.ranker_count + 1)))

    def ranker_label(self, index: int) -> str:
        return self.ranker_names[index] if self.ranker_names else str(index + 1)

    def index_of(self, names: Sequence[Any]) -> np.ndarray:
        """The positions of `names` in `items`."""
        position = {name: index for index, name in enumerate(self.items)}
        wanted = labels(names)
        if unknown := [name for name in wanted if name not in position]:
            raise InputError(f"unknown item {listing(unknown)}; the items are {listing(self.items)}")
        return np.array([position[name] for name in wanted], np.int32)

    def order_of(self, names: Sequence[Any]) -> np.ndarray:
        """`index_of`, for names that must form an order."""
        index = self.index_of(names)
        if (counts := np.bincount(index, minlength=1)).max() > 1:
            raise InputError(f"the order names {self.items[counts.argmax()]!r} twice")
        if len(index) < 2:
            raise InputError("an order must name at least two items")
        return index

    def take(self, rows: Any) -> Rankings:
        """The rankings at these row indices, slice or mask. Items, rankers and groups keep their labels."""
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.arange(len(self))[rows]
        entries = ragged.ranges(self.start[rows], self.length[rows])
        return replace(
            self,
            length=self.length[rows],
            item=self.item[entries],
            tier=self.tier[entries],
            tailed=self.tailed[rows],
            weight=self.weight[rows],
            ranker=None if self.ranker is None else self.ranker[rows],
            group=None if self.group is None else self.group[rows],
            features=None if self.features is None else self.features[entries],
        )

    def over(self, items: Sequence[str]) -> Rankings:
        """The same rankings among these items only, which may include some that they never mention.

        A ranking that is left without items keeps one, so that rows stay aligned; it then compares nothing.
        """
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

    def expanded(self) -> Rankings:
        """The same data with a row of weight 1 for each count."""
        if not self.whole_counts:
            raise InputError(
                "this model takes whole counts, and some weights are fractional; "
                "round them, or use a likelihood model such as plackett-luce"
            )
        if (self.weight == 1).all():
            return self
        check_memory(f"repeating the {self.total:,} rankings", 32 * float(self.weight @ self.length))
        repeated = self.take(ragged.owners(self.weight.astype(np.int64)))
        return replace(repeated, weight=np.ones(len(repeated)))

    def with_tails(self) -> Rankings:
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

    def to_ranks(self) -> np.ndarray:
        """A (ranking, item) table of midranks, with NaN for absent items."""
        data = self.with_tails()
        check_memory("a table of ranks", 8 * len(data) * len(data.items))
        ranks = np.full((len(data), len(data.items)), np.nan)
        ranks[data.row, data.item] = data.midranks()
        return ranks

    def to_orders(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For `rankjax.distributions`: (ranking, item) orders padded with -1, their `top`, and `offered`."""
        if self.has_ties:
            raise InputError("an order cannot hold ties; the likelihoods in rankjax.functional take these rankings")
        check_memory("a table of orders", 5 * len(self) * len(self.items))
        order = np.full((len(self), len(self.items)), -1, np.int32)
        order[self.row, ragged.positions(self.length)] = np.where(self.in_tail, -1, self.item)
        offered = np.full(order.shape, self.below)
        offered[self.row, self.item] = True
        return order, (order >= 0).sum(axis=1), offered

    def in_words(self, row: int) -> str:
        """One ranking as text, such as `a > b = c > (d, e)`. Brackets hold the tail."""
        span = slice(self.start[row], self.start[row + 1])
        tiers = np.split(self.item[span], np.flatnonzero(np.diff(self.tier[span])) + 1)
        names = [[self.items[index] for index in tier] for tier in tiers]
        words = [" = ".join(tier) for tier in names]
        if self.tailed[row]:
            words[-1] = f"({', '.join(names[-1])})"
        if self.below and self.length[row] < len(self.items):
            words.append("(the rest)")
        return " > ".join(words)
