"""`Rankings`: validated, labelled rankings of any lengths."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import jax
import numpy as np
import pandas as pd

from rankjax.data import build, long, ragged
from rankjax.data.arrays import RankingArrays
from rankjax.data.attributes import with_rows, with_table
from rankjax.data.entries import Entries, with_plausible_ranks
from rankjax.data.errors import InputError, listing
from rankjax.data.features import with_entry_features, with_item_features, with_tables
from rankjax.data.limits import check_memory
from rankjax.data.markup import display
from rankjax.data.rankers import ranker_of
from rankjax.data.to_blocks import to_blocks
from rankjax.data.validate import validated
from rankjax.layout.blocks import Blocks


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, repr=False)
class Rankings(RankingArrays):
    """Rankings with their counts, rankers and groups. Build them with `read` or a `from_` method.

    A ranking is a sequence of tiers, first to last; a tier with several items is a tie. It may end in a
    tail: items that come after the rest, in unknown order.

    Every `from_` method also takes these keywords:
        unranked: what leaving an item out means, "absent" or "below". Required if any is left out.
        ties: what a tie means, "close" or "unordered". By default the model decides, but the middle of best-worst
            answers is unordered.
        weights, rankers, groups: one value for each ranking.
        weights_are: "counts", or "survey" for weights whose scale means nothing. By default whole numbers are counts.
    """

    @classmethod
    def from_entries(cls, entries: Entries, *, attributes: pd.DataFrame | None = None, **options: Any) -> Rankings:
        """The constructor behind all others. `attributes` has a row for each row of the input."""
        fields, kept = validated(entries, **options)
        data, source = cls(**fields), entries.row if entries.source is None else entries.source
        if attributes is not None:
            ranker = ranker_of(data)[data.row]
            firsts = ragged.changes(source[kept], ranker)
            data = with_rows(data, attributes, source[kept][firsts], ranker[firsts])
        if not entries.features:
            return data
        values = np.stack(list(entries.features.values()), axis=1)
        return with_entry_features(data, tuple(entries.features), values[kept], source[kept])

    @classmethod
    def from_ranks(
        cls, ranks: Any, items: Sequence[Any] | None = None, *, tail: Any = None, **options: Any
    ) -> Rankings:
        """From a table with a row for each ranking and a column for each item. Rank 1 is first.

        Equal ranks are ties, and NaN is unranked. `tail` is a boolean table of the same shape that marks
        items which took part, and came after the rest in unknown order.
        """
        return cls.from_entries(with_plausible_ranks(build.from_table(ranks, items, tail=tail)), **options)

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
        item: Any = None,
        rank: Any = None,
        ranker: Any = None,
        group: Any = None,
        weight: Any = None,
        features: Sequence[str] | Mapping[str, Any] = (),
        **options: Any,
    ) -> Rankings:
        """From a table with a row for each item of each ranking.

        Each keyword names a column of `table` or holds the values themselves. By default it is the column of its
        own name, as in `read`, and False means none. `ranking` may list several columns; without it, a ranker's
        rows are one ranking. A rank such as "DNF" puts an item in the tail, and "DNS" leaves it out.
        `features` lists columns, or maps names to values.
        """
        roles = {"ranking": ranking, "item": item, "rank": rank, "ranker": ranker, "group": group, "weight": weight}
        entries, columns = long.from_long(table, roles, features, options.get("repeats", "error"))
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
        each name to its values for the winners and for the losers. As in `read`, a table with the columns
        `winner` and `loser` may also have `tie`, `ranker`, `group`, and `count` or `weight`.
        """
        if losers is None:
            columns = build.usual_pair_columns(winners)
            winners, losers = columns.pop("winner"), columns.pop("loser")
            flagged = columns.pop("tie", None)
            tied = flagged if tied is None else tied
            options = {f"{role}s": column for role, column in columns.items()} | options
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

    def with_ranker_attributes(self, table: Any) -> Rankings:
        """With numbers or categories that describe the rankers, from a table that may have blanks.

        A column or an index called "ranker" names the rows. Without one, they follow the rankers' order.
        """
        return with_table(self, table)

    def tree_flatten(self) -> tuple[tuple[Blocks, np.ndarray, Any], None]:
        """As a pytree, rankings are `blocks`, `weight` and `below`. Labels stay behind, and never cause a compile."""
        return (self.blocks, self.weight, np.bool_(self.below) if "items" in self.__dict__ else self.below), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: tuple[Blocks, np.ndarray, Any]) -> Rankings:
        traced = object.__new__(cls)
        traced.__dict__.update(blocks=leaves[0], weight=leaves[1], below=leaves[2])
        return traced

    if not TYPE_CHECKING:  # The type checker would otherwise accept any attribute.

        def __getattr__(self, name: str) -> NoReturn:
            if "items" in self.__dict__ or name.startswith("_"):
                raise AttributeError(f"'Rankings' object has no attribute {name!r}")
            raise AttributeError(
                f"these Rankings passed through JAX as a pytree, which keeps only what the likelihoods need, and "
                f"not {name!r}; use the original"
            )

    @cached_property
    def blocks(self) -> Blocks:
        return to_blocks(self)

    def __repr__(self) -> str:
        if "items" not in self.__dict__:
            return "Rankings(unlabelled, as a pytree)"
        kinds = [
            *(["with ties"] if self.has_ties else []),
            *([] if self.complete else ["unranked below" if self.below else "unranked absent"]),
            *([f"{len(self.ranker_names):,} rankers"] if self.ranker_names else []),
            *([f"{len(self.group_names):,} groups"] if self.group_names else []),
            *([f"features {listing(names)}"] if (names := self.item_feature_names + self.feature_names) else []),
            *([f"attributes {listing(self.attribute_names)}"] if self.attribute_names else []),
        ]
        return f"Rankings({', '.join([f'{self.total:,} rankings of {len(self.items):,} items', *kinds])})"

    def _repr_html_(self) -> str:
        first = self.take(slice(10))
        people = {"ranker": (first.ranker, self.ranker_names), "group": (first.group, self.group_names)}
        table = {role: [names[at] for at in index] for role, (index, names) in people.items() if index is not None}
        table |= (
            {"weight" if self.survey else "count": [f"{x:g}" for x in first.weight]} if (self.weight != 1).any() else {}
        )
        table["first to last"] = [textwrap.shorten(first.in_words(row), 300) for row in range(len(first))]
        rest = f"... and {len(self) - len(first):,} more rows" if len(self) > len(first) else ""
        return display(repr(self), pd.DataFrame(table), rest, "; ".join(self.notes))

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
