"""Entries from tables of ranks or scores, from orders and from pairs."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rankjax.data import ragged, roles
from rankjax.data.cells import TAIL, coded_numbers, labels, read_flags
from rankjax.data.entries import Entries, as_frame, as_series, feature_values, from_mentions, item_codes
from rankjax.data.errors import InputError

_TIE_TYPES = (list, tuple, set, frozenset, np.ndarray)
#: A table is sorted so many cells at a time, which stay in the processor's cache.
_BLOCK = 2**18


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
    if tail is not None and np.shape(tail) != frame.shape:
        raise InputError(f"tail has shape {np.shape(tail)}, but the ranks have shape {frame.shape}")
    order = _positions(names, frame, np.arange(frame.shape[1]))
    tail = None if tail is None else np.asarray(tail, bool)[:, _positions(names, tail, order)]
    columns = [coded_numbers(frame.iloc[:, at], kind, name) for at, name in zip(order, names, strict=False)]
    # Ranks are whole numbers or halves, which take half the memory in single precision.
    exact = kind == "rank" and all(_fits_single_precision(numbers) for numbers, _ in columns)
    item, rank = np.empty(frame.shape, np.int32), np.empty(frame.shape, np.float32 if exact else float)
    step = max(_BLOCK // max(len(columns), 1), 1024)

    def sort(start: int) -> None:
        rows = slice(start, start + step)
        values = np.empty(rank[rows].shape[::-1], rank.dtype)
        for at, (numbers, codes) in enumerate(columns):
            values[at] = numbers[rows] if codes is None else numbers.take(codes[rows])
        rank[rows] = values.T
        if descending:
            np.negative(rank[rows], out=rank[rows], where=rank[rows] != TAIL)
        if tail is not None:
            rank[rows][tail[rows]] = TAIL
        item[rows] = _sort_rows(rank[rows])

    with ThreadPoolExecutor(min(pa.cpu_count(), 8)) as pool:
        list(pool.map(sort, range(0, len(frame), step)))
    listed = ~np.isnan(rank.ravel()) if np.isnan(rank[:, -1:]).any() else None
    return _listed(names, frame.shape, item.ravel(), rank.ravel(), listed, declared=True)


def _sort_rows(values: np.ndarray) -> np.ndarray:
    """Sort each row in place, and return its order.

    Ranks leave the low bits of a float32 at 0. With the column's number there, one sort gives both the values and
    the order. Ties take the order of `argsort`, which the digests of stored checkpoints depend on.
    """
    low = np.int32(2 ** (values.shape[1] - 1).bit_length() - 1)
    if values.dtype == np.float32 and not np.bitwise_or.reduce(values.view(np.int32), axis=None) & (
        low | np.int32(-(2**31))
    ):
        keys = values.view(np.int32) | np.arange(values.shape[1], dtype=np.int32)[None]
        keys.sort(axis=1)
        ordered = (keys & ~low).view(np.float32)
        if not (ordered[:, 1:] == ordered[:, :-1]).any():
            values[:] = ordered
            return keys & low
    order = np.argsort(values.astype(float, copy=False), axis=1)
    values.sort(axis=1)
    return order


def _positions(names: tuple[str, ...], table: Any, otherwise: np.ndarray) -> np.ndarray:
    """Where a table has each name, if its headings are those names."""
    if not hasattr(table, "columns") or isinstance(table.columns, pd.RangeIndex):
        return otherwise
    headings = pd.Index(labels(table.columns))
    return (
        headings.get_indexer(pd.Index(names)) if headings.is_unique and sorted(headings) == sorted(names) else otherwise
    )


def _fits_single_precision(numbers: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(numbers.astype(np.float32), numbers, equal_nan=True)


def _listed(
    names: tuple[str, ...],
    shape: tuple[int, ...],
    item: np.ndarray,
    rank: np.ndarray,
    listed: np.ndarray | None,
    *,
    declared: bool,
) -> Entries:
    """Entries from the cells of a table whose rows are in order of rank, and repeat no item."""
    length = np.full(shape[0], shape[1], np.int32)
    if listed is not None and not listed.all():
        length, item, rank = listed.reshape(shape).sum(axis=1, dtype=np.int32), item[listed], rank[listed]
    return Entries(names, shape[0], ragged.owners(length), item, rank, distinct=True, declared=declared, length=length)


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


def usual_pair_columns(table: Any) -> dict[str, pd.Series]:
    """The columns of a table of pairs, by role."""
    frame = as_frame(table)
    found = {role: roles.usual(role, frame) for role in ("winner", "loser", "tie", "ranker", "group", "weight")}
    if found["winner"] is None or found["loser"] is None:
        if frame.shape[1] != 2:
            raise InputError(f"pairs are rows of (winner, loser), and these have {frame.shape[1]} values")
        found = {"winner": 0, "loser": 1}
    return {role: frame.iloc[:, at] for role, at in found.items() if at is not None}


def from_pairs(
    winners: Any, losers: Any, items: Sequence[Any] | None, tied: Any, features: Mapping[str, Any] | None = None
) -> Entries:
    """An item that is compared with itself tells nothing, so that row is left blank."""
    if isinstance(winners, str):
        raise InputError(f"expected a list of winners, not {winners!r}")
    count = len(winners)
    for name, values in {"losers": losers, "values of tied": tied}.items():
        if values is not None and len(values) != count:
            raise InputError(f"there are {count} winners, but {len(values)} {name}")
    rank = np.zeros((count, 2), np.float32)
    rank[:, 1] = 1 if tied is None else ~read_flags(as_series(tied))
    sides = [as_series(winners), as_series(losers)]
    if all(isinstance(side.dtype, pd.CategoricalDtype) for side in sides):
        # Joined as they are, columns with different categories would become one of objects.
        shared = sides[0].cat.categories.union(sides[1].cat.categories, sort=False)
        sides = [side.cat.set_categories(shared) for side in sides]
    codes, names = item_codes(pd.concat(sides, ignore_index=True), items, count)
    winner, loser = codes.reshape(2, count)
    if (same := (winner == loser) & (winner >= 0)).any() and (winner == loser).all():
        raise InputError(f"{names[winner[same.argmax()]]!r} is compared with itself", row=int(same.argmax()) + 1)
    if (half := (winner < 0) != (loser < 0)).any():
        raise InputError("a comparison needs two items, and one is blank", row=int(half.argmax()) + 1)
    item = np.stack([winner, loser], axis=1)
    item[same] = -1
    listed = item.ravel() >= 0
    entries = _listed(names, (count, 2), item.ravel(), rank.ravel(), listed, declared=items is not None)
    return replace(
        entries,
        features={name: _by_side(name, sides, count)[listed] for name, sides in (features or {}).items()},
        notes=(f"{same.sum():,} skipped for comparing an item with itself",) if same.any() else (),
    )


def _by_side(name: str, sides: Any, count: int) -> np.ndarray:
    if not isinstance(sides, tuple) or len(sides) != 2 or any(np.shape(side) != (count,) for side in sides):
        raise InputError(
            f"the feature {name!r} must be a tuple: {count} values for the winners, and as many for the losers"
        )
    return np.stack([feature_values(as_series(side), name) for side in sides], axis=1).ravel()
