"""Entries, the (ranking, item, rank) triples that all input becomes, and the steps that all ways to them share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data.cells import encode, labels, read_flags, read_numbers
from rankjax.data.errors import InputError, Remedy, listing

NOT_A_RANK = "is not a rank; leave the cell blank (NaN) if the item is unranked"


@dataclass(frozen=True)
class Entries:
    """Rankings before validation: one element for each mention of an item, in any order."""

    items: tuple[str, ...]
    rankings: int
    row: np.ndarray
    item: np.ndarray
    #: Smaller is earlier, equal is tied, and `TAIL` is the tail.
    rank: np.ndarray
    #: Each entry's row in the input, from 0, where that is not its ranking's.
    source: np.ndarray | None = None
    #: Whether the input's shape already rules out an item that appears twice in a ranking.
    distinct: bool = False
    #: Whether the input listed its items, as opposed to their being gathered from its cells.
    declared: bool = False
    #: For messages: the heading of the one column of items, or of the column for each rank.
    headings: tuple[str, ...] = ()
    #: Each entry's value of each feature within its ranking.
    features: dict[str, np.ndarray] = field(default_factory=dict)
    #: Whether the ranks come from scores. An item's first mention is then the first in the input, not its best.
    scored: bool = False
    #: The number of entries in each ranking, if they are known to be sorted by ranking, and then by rank.
    length: np.ndarray | None = None
    #: What was left out or changed on the way, in words.
    notes: tuple[str, ...] = ()
    #: As in `Rankings`.
    tasks: tuple[tuple[str, str], ...] = ()

    def select(self, kept: np.ndarray) -> "Entries":
        return replace(
            self,
            length=None,
            row=self.row[kept],
            item=self.item[kept],
            rank=self.rank[kept],
            source=None if self.source is None else self.source[kept],
            features={name: values[kept] for name, values in self.features.items()},
        )

    def without(self, items: np.ndarray) -> "Entries":
        """Less the items that this mask marks."""
        kept = self.select(~items[self.item])
        names = tuple(np.array(self.items, object)[~items])
        return replace(kept, items=names, item=(np.cumsum(~items, dtype=np.int32) - 1)[kept.item])

    def refuse(self, bad: np.ndarray, problem: str, *remedies: Remedy) -> None:
        """Raise an error about the first of these ranks, if there is any. It may be a code for no answer."""
        if bad.any():
            at = int(bad.argmax())
            row, column = (self.row, self.items[self.item[at]]) if self.source is None else (self.source, None)
            text = f"{self.rank[at]:.10g}"
            raise InputError(f"{text} {problem}", *remedies, row=int(row[at]) + 1, column=column, cell=text)


def with_plausible_ranks(entries: Entries) -> Entries:
    """Negative numbers are codes for "not ranked", and so is 0 unless the rankings count from it."""
    if entries.rank.min(initial=1) <= 0:
        zero = entries.rank == 0
        from_zero = count_from_zero(np.bincount(entries.row[zero], minlength=entries.rankings)[np.unique(entries.row)])
        entries.refuse((entries.rank < 0) | (zero & (not from_zero)), NOT_A_RANK)
    return entries


def count_from_zero(zeros: np.ndarray) -> bool:
    """Whether ranks can count from 0, given how many zeros each ranking has."""
    return bool(zeros.all() and 2 * np.count_nonzero(zeros == 1) >= len(zeros))


def as_frame(table: Any) -> pd.DataFrame:
    """A pandas frame from a pandas, Polars or Arrow one, a dict of columns, or rows."""
    if hasattr(table, "to_pandas"):
        return table.to_pandas()
    if isinstance(table, np.ma.MaskedArray):
        table = np.ma.filled(table.astype(float), np.nan)
    if hasattr(table, "__array__") and not isinstance(table, (pd.DataFrame, pd.Series)):
        table = np.asarray(table)
    if isinstance(table, list) and table and all(isinstance(row, (list, tuple)) for row in table):
        lengths = np.array([len(row) for row in table])
        if (uneven := lengths != lengths[0]).any():
            cause = f"this row has {lengths[uneven][0]} values, and the first has {lengths[0]}"
            raise InputError(cause, row=int(uneven.argmax()) + 1)
    try:
        return pd.DataFrame(table, copy=False)
    except (ValueError, TypeError) as error:
        raise InputError(f"expected a table with rows and columns ({error})") from error


def as_series(values: Any) -> pd.Series:
    """A pandas series numbered from 0."""
    series = pd.Series(
        values
        if isinstance(values, (pd.Series, list, tuple, pd.api.extensions.ExtensionArray))
        else np.asarray(values),
        copy=False,
    )
    return series.reset_index(drop=True)


def feature_values(column: pd.Series, name: str, rows: np.ndarray | None = None) -> np.ndarray:
    """Numbers, or yes and no, with NaN for blanks. `rows` holds each cell's row, for messages."""
    if not pd.api.types.is_numeric_dtype(column):
        codes, words = encode(column)
        if words and {word.casefold() for word in words} <= {"yes", "no", "true", "false"}:
            return np.where(codes < 0, np.nan, read_flags(column))
    try:
        return read_numbers(column, "feature", name)
    except InputError as error:
        error.cause += "; write plain numbers, give a category as columns of 0 and 1, or leave the column out"
        error.row = error.row if rows is None else int(rows[(error.row or 1) - 1]) + 1
        raise


def from_mentions(count: int, row: np.ndarray, values: Any, rank: np.ndarray, items: Sequence[Any] | None) -> Entries:
    """Entries from labels or indices with their rows and ranks. Blank values are dropped."""
    codes, names = item_codes(as_series(values), items, row)
    listed = codes >= 0
    return Entries(names, count, row[listed], codes[listed], rank[listed], declared=items is not None)


def item_codes(
    values: pd.Series, items: Sequence[Any] | None, row: np.ndarray | int
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Item indices, -1 for blanks, and item names. `row` holds each value's row, or the number of rows."""
    codes, seen = encode(values)
    if items is None:
        return codes, seen
    names = labels(items)
    indexed = pd.api.types.is_numeric_dtype(values)
    known = pd.Index([str(index) for index in range(len(names))] if indexed else names)
    if not known.is_unique:
        raise InputError(f"the item {known[known.duplicated()][0]!r} is named twice")
    found = known.get_indexer(pd.Index(seen))
    if (found < 0).any():
        at = int(np.isin(codes, np.flatnonzero(found < 0)).argmax())
        expected = f"an index from 0 to {len(names) - 1}" if indexed else f"one of {listing(names)}"
        place = at % row if isinstance(row, int) else int(row[at])
        raise InputError(f"unknown item {seen[codes[at]]!r}; expected {expected}", row=place + 1)
    return np.append(found, np.intp(-1)).astype(np.int32)[codes], names
