"""Turning arrays, lists and data frames into entries: (ranking, item, rank) triples."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data import ragged
from rankjax.data.cells import TAIL, encode, label, labels, read_flags, read_numbers
from rankjax.data.errors import InputError, listing

_TIE_TYPES = (list, tuple, set, frozenset, np.ndarray)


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


def always_absent(what: str, options: dict[str, Any]) -> dict[str, Any]:
    if options.get("unranked") == "below":
        raise InputError(f"in {what}, items left out are always absent; drop the option unranked")
    return {**options, "unranked": "absent"}


def from_table(
    table: Any, items: Sequence[Any] | None, *, kind: str = "rank", descending: bool = False, tail: Any = None
) -> Entries:
    """Entries from a (ranking, item) table of ranks or scores."""
    frame = as_frame(table)
    names = labels(frame.columns if items is None else items)
    if len(frame) and len(names) != frame.shape[1]:
        raise InputError(f"the table has {frame.shape[1]} columns, but there are {len(names)} item names")
    if (
        sorted(names) == sorted(headings := labels(frame.columns))
        and not isinstance(frame.columns, pd.RangeIndex)
        and len(set(names)) == len(names)
    ):
        frame = frame.iloc[:, pd.Index(headings).get_indexer(pd.Index(names))]
    values = np.empty(frame.shape, order="F")
    for index, name in enumerate(names[: frame.shape[1]]):
        values[:, index] = read_numbers(frame.iloc[:, index], kind, name)
    if descending:
        values = -values
    if tail is not None:
        if np.shape(tail) != values.shape:
            raise InputError(f"tail has shape {np.shape(tail)}, but the ranks have shape {values.shape}")
        values[np.asarray(tail, bool)] = TAIL
    values = np.ascontiguousarray(values)
    item = np.argsort(values, axis=1).astype(np.int32).ravel()
    values.sort(axis=1)
    entries = _listed(names, values.shape, item, values.ravel(), ~np.isnan(values.ravel()), declared=True)
    return _plausible_ranks(entries) if kind == "rank" else entries


def _listed(
    names: tuple[str, ...],
    shape: tuple[int, ...],
    item: np.ndarray,
    rank: np.ndarray,
    listed: np.ndarray,
    *,
    declared: bool,
) -> Entries:
    """Entries from the cells of a table in which no row repeats an item."""
    kept = slice(None) if listed.all() else listed
    row = np.repeat(np.arange(shape[0], dtype=np.int32), shape[1])
    return Entries(names, shape[0], row[kept], item[kept], rank[kept], distinct=True, declared=declared)


def _plausible_ranks(entries: Entries) -> Entries:
    """Negative numbers are codes for "not ranked", and so is 0 unless all rankings count from it."""
    if entries.rank.min(initial=1) <= 0:
        zero = entries.rank == 0
        zeros = np.bincount(entries.row[zero], minlength=entries.rankings)[entries.row]
        from_zero = zeros.all() and np.median(zeros) == 1
        refuse_ranks(
            entries,
            (entries.rank < 0) | (zero & ~from_zero),
            "is not a rank; leave it blank (NaN) if the item is unranked",
        )
    return entries


def refuse_ranks(entries: Entries, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        at = int(bad.argmax())
        row, column = (
            (entries.row, entries.items[entries.item[at]]) if entries.source is None else (entries.source, None)
        )
        raise InputError(f"{entries.rank[at]:g} {problem}", row=int(row[at]) + 1, column=column)


def from_orders(orders: Any, items: Sequence[Any] | None, tails: Any) -> Entries:
    if hasattr(orders, "columns"):
        frame = as_frame(orders)
        numeric = all(map(pd.api.types.is_numeric_dtype, frame.dtypes))
        orders = (
            frame.to_numpy(float, na_value=np.nan)
            if numeric
            else frame.iloc[:, 0]
            if frame.shape[1] == 1
            else frame.to_numpy()
        )
    if getattr(orders, "ndim", None) == 2 and tails is None:
        count, width = orders.shape
        row, rank = ragged.owners(np.full(count, width)), np.tile(np.arange(width, dtype=float), count)
        return from_mentions(count, row, np.asarray(orders).ravel(), rank, items)
    orders = list(orders)
    if tails is not None and len(tails) != len(orders):
        raise InputError(f"there are {len(orders)} orders, but {len(tails)} tails")
    rows, values, ranks = [], [], []
    for index, order in enumerate(orders):
        if isinstance(order, (str, set, frozenset, dict)) or not isinstance(order, Iterable):
            raise InputError(f"an order is a list of items, first to last, not {order!r}", row=index + 1)
        tiers: list[tuple[float, Any]] = list(enumerate(order))
        for place, tier in (
            tiers if tails is None else [*tiers, (TAIL, [] if tails[index] is None else list(tails[index]))]
        ):
            for value in tier if isinstance(tier, _TIE_TYPES) and getattr(tier, "shape", None) != () else [tier]:
                rows.append(index)
                values.append(value.item() if hasattr(value, "item") else value)
                ranks.append(place)
    mentions = pd.Series(values, dtype=object).infer_objects()
    return from_mentions(len(orders), np.array(rows, np.int32), mentions, np.array(ranks, float), items)


def from_pairs(
    winners: Any, losers: Any, items: Sequence[Any] | None, tied: Any, features: Mapping[str, Any] | None = None
) -> Entries:
    if losers is None:
        frame = as_frame(winners)
        if {"winner", "loser"} <= set(frame.columns):
            frame = frame[["winner", "loser"]]
        if frame.shape[1] != 2:
            raise InputError(f"pairs are rows of (winner, loser), and these have {frame.shape[1]} values")
        winners, losers = frame.iloc[:, 0], frame.iloc[:, 1]
    if isinstance(winners, str):
        raise InputError(f"expected a list of winners, not {winners!r}")
    count = len(winners)
    for name, values in {"losers": losers, "values of tied": tied}.items():
        if values is not None and len(values) != count:
            raise InputError(f"there are {count} winners, but {len(values)} {name}")
    rank = np.zeros((count, 2), np.float32)
    rank[:, 1] = 1 if tied is None else ~read_flags(as_series(tied))
    codes, names = item_codes(pd.concat([as_series(winners), as_series(losers)], ignore_index=True), items, count)
    item = codes.reshape(2, count).T
    if (same := (item[:, 0] == item[:, 1]) & (item[:, 0] >= 0)).any():
        raise InputError(f"{names[item[same.argmax(), 0]]!r} is compared with itself", row=int(same.argmax()) + 1)
    if (half := (item[:, 0] < 0) != (item[:, 1] < 0)).any():
        raise InputError("a comparison needs two items, and one is blank", row=int(half.argmax()) + 1)
    listed = item.ravel() >= 0
    entries = _listed(names, (count, 2), item.ravel(), rank.ravel(), listed, declared=items is not None)
    return replace(entries, features={name: _by_side(name, x, count)[listed] for name, x in (features or {}).items()})


def _by_side(name: str, sides: Any, count: int) -> np.ndarray:
    if not isinstance(sides, tuple) or len(sides) != 2 or any(np.shape(side) != (count,) for side in sides):
        raise InputError(
            f"the feature {name!r} must be a tuple: {count} values for the winners, and as many for the losers"
        )
    return np.stack([feature_values(as_series(side), name) for side in sides], axis=1).ravel()


def from_long(
    table: Any,
    ranking: Any,
    item: Any,
    rank: Any,
    ranker: Any,
    group: Any,
    weight: Any,
    *,
    scored: bool = False,
    features: Any = (),
) -> tuple[Entries, dict[str, Any]]:
    """Entries from a long table, and the rankers, groups and weights of its rankings."""
    frame = pd.DataFrame() if table is None else as_frame(table)
    usual = {"ranker": ranker, "group": group, "weight": weight} if "ranking" in frame.columns else {"ranker": ranker}
    ranker, group, weight = (
        role if value is None and role in usual and role in frame.columns else value
        for role, value in (("ranker", ranker), ("group", group), ("weight", weight))
    )
    if weight is None and "weight" in usual and "count" in frame.columns and "count" not in features:
        weight = "count"
    if ranking is None:
        ranking = "ranking" if ranker is None or "ranking" in frame.columns else ranker
    if ranker is None and weight is None:
        ranker = ranking
    given = {
        "ranking": ranking,
        "item": item,
        "rank": rank,
        "ranker": ranker,
        "group": group,
        "weight": weight,
    }
    columns = {role: column_of(frame, role, value) for role, value in given.items() if value is not None}
    features = [features] if isinstance(features, str) else features
    named = features.items() if isinstance(features, Mapping) else zip(features, features, strict=True)
    extra = {label(name): column_of(frame, "features", value) for name, value in named}
    if len({len(column) for column in (*columns.values(), *extra.values())}) > 1:
        raise InputError("the columns of a long table must have the same length")
    ranks = read_numbers(columns["rank"], "rank", str(columns["rank"].name))
    row, rankings = encode(columns["ranking"], by_value=False)
    _check_spelling(rankings)
    if "ranker" in columns:
        # Rankers may share the names of their tasks, so a ranking is one ranker's rows for one of them.
        who, people = encode(columns["ranker"])
        blank = (row < 0) | (who < 0)
        if (
            (stray := (who < 0) & ~np.isnan(ranks)).any()
            and columns["ranker"] is not columns["ranking"]
            and (row[stray] >= 0).any()
        ):
            raise InputError(
                "this row has a rank but no ranker",
                row=int(stray.argmax()) + 1,
                column=str(columns["ranker"].name),
            )
        row, pairs = pd.factorize(np.where(blank, np.nan, row.astype(float) * len(people) + who))
        rankings = tuple(np.array(rankings, object)[(pairs // max(len(people), 1)).astype(int)])
    codes, names = encode(columns["item"])
    for role, blank in (("ranking", row < 0), ("item", codes < 0)):
        if (stray := blank & ~np.isnan(ranks)).any():
            cause = f"this row has a rank but no {role}"
            raise InputError(cause, row=int(stray.argmax()) + 1, column=str(columns[role].name))
    source = np.flatnonzero(~np.isnan(ranks))
    values = {name: feature_values(column.iloc[source], name, source) for name, column in extra.items()}
    entries = Entries(names, len(rankings), row[source], codes[source], ranks[source], source, features=values)
    shared = [role for role in ("ranker", "group", "weight") if role in columns]
    return entries if scored else _plausible_ranks(entries), {
        f"{role}s": _per_ranking(role, columns[role], row, rankings) for role in shared
    }


def _check_spelling(rankings: Sequence[str]) -> None:
    if (again := pd.Index(rankings, dtype=object).str.casefold().duplicated()).any():
        raise InputError(
            f"the ranking {rankings[again.argmax()]!r} is also spelt with other capitals; spell it one way"
        )


def _per_ranking(role: str, column: pd.Series, row: np.ndarray, rankings: Sequence[str]) -> pd.Series:
    """The one value that a column holds in each ranking."""
    inside = np.flatnonzero(row >= 0)
    first = np.zeros(len(rankings), np.int64)
    first[row[inside][::-1]] = inside[::-1]
    codes, names = encode(column)
    if (differs := codes[inside] != codes[first][row[inside]]).any():
        at = inside[differs.argmax()]
        seen = listing(names[code] if code >= 0 else "" for code in (codes[first[row[at]]], codes[at]))
        cause = f"ranking {rankings[row[at]]!r} has more than one {role}: {seen}"
        raise InputError(cause, row=int(at) + 1, column=str(column.name))
    return column.iloc[first].set_axis(first)


def as_series(values: Any) -> pd.Series:
    """A pandas series numbered from 0."""
    series = pd.Series(
        values
        if isinstance(values, (pd.Series, list, tuple, pd.api.extensions.ExtensionArray))
        else np.asarray(values),
        copy=False,
    )
    return series.reset_index(drop=True)


def column_of(frame: pd.DataFrame, role: str, value: Any) -> pd.Series:
    """The column that `value` names, or `value` itself if it holds the values."""
    if not np.isscalar(value):
        series = as_series(value)
        return series.rename(role) if series.name is None else series
    found = list(frame.columns).count(value)
    if found != 1:
        problem = "more than one column" if found else "no column"
        raise InputError(f"{problem} is called {value!r} (for {role}); the columns are {listing(frame.columns, 20)}")
    return as_series(frame[value])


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
