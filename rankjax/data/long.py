"""Entries from a long table, which has a row for each item of each ranking."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data import roles
from rankjax.data.cells import encode, label, read_numbers
from rankjax.data.entries import Entries, as_frame, as_series, feature_values, with_plausible_ranks
from rankjax.data.errors import InputError, Remedy, likely_names, listing

Columns = dict[str, pd.Series]


def from_long(table: Any, given: dict[str, Any], features: Any, repeats: str) -> tuple[Entries, dict[str, Any]]:
    """`entries`, where each role is a heading, the values themselves, None for the usual column, or False for none."""
    frame = pd.DataFrame() if table is None else as_frame(table)
    features = [features] if isinstance(features, str) else features
    named = dict(features) if isinstance(features, Mapping) else dict(zip(features, features, strict=True))
    extra = {label(name): _column(frame, "features", value) for name, value in named.items()}
    parts = given["ranking"]
    several = isinstance(parts, (list, tuple)) and len(parts) < len(frame) and set(parts) <= set(frame.columns)
    found = {
        role: [_column(frame, role, part) for part in (value if role == "ranking" and several else [value])]
        for role, value in given.items()
        if value is not None and value is not False
    }
    if len({len(column) for column in (*(x for each in found.values() for x in each), *extra.values())}) > 1:
        raise InputError("the columns of a long table must have the same length")
    used = {column.name for each in (*found.values(), extra.values()) for column in each}
    taken = {at for at, heading in enumerate(frame.columns) if heading in used}
    for role, value in given.items():
        if value is None and (at := usual(role, frame, found, taken)) is not None:
            found[role] = [as_series(frame.iloc[:, at])]
            taken.add(at)
    for role in ("item", "rank", "ranker" if "ranker" in found else "ranking"):
        if role not in found:
            raise InputError(f"no column is called {role!r}; {likely_names(role, frame.columns)}")
    others = [as_series(frame.iloc[:, at]) for at in range(frame.shape[1]) if at not in taken]
    result, shared = entries(found, extra, others if repeats == "error" else [])
    return with_plausible_ranks(result), shared


def usual(role: str, table: pd.DataFrame, found: Mapping[str, list[pd.Series]], taken: set[int]) -> int | None:
    """`roles.usual`, given the columns found so far. A weight that varies within most rankings is the items' own."""
    if role != "weight":
        return roles.usual(role, table, taken)
    keys = [*found.get("ranking", []), *found.get("ranker", [])]
    if not keys or not roles.is_conventional(table) or (at := roles.usual(role, table, taken)) is None:
        return None
    row = combined(keys)[0]
    return at if 2 * len(np.unique(row[_departures(as_series(table.iloc[:, at]), row)[1]])) <= row.max() + 1 else None


def entries(
    found: Mapping[str, list[pd.Series]], features: Columns, others: Sequence[pd.Series], *, scored: bool = False
) -> tuple[Entries, dict[str, Any]]:
    """The entries, and the rankers, groups and weights of the rankings.

    `others` are columns without a role. It is an error if they show that several rankings were taken for one.
    """
    columns = {role: each[0] for role, each in found.items()}
    ranks = read_numbers(columns["rank"], "rank", str(columns["rank"].name))
    # Rankers may share the names of their tasks, so a ranking is one ranker's rows for one of them.
    keys = [(role, column) for role in ("ranking", "ranker") for column in found.get(role, [])]
    row, parts = combined([column for _, column in keys])
    codes, names = encode(columns["item"])
    for (role, column), (index, _) in zip([*keys, ("item", columns["item"])], [*parts, (codes, names)], strict=True):
        if (stray := (index < 0) & ~np.isnan(ranks)).any():
            raise InputError(f"this row has a rank but no {role}", row=int(stray.argmax()) + 1, column=str(column.name))
    for _, seen in parts[: len(found.get("ranking", [None]))]:
        if (again := pd.Index(seen, dtype=object).str.casefold().duplicated()).any():
            raise InputError(
                f"the ranking {seen[again.argmax()]!r} is also spelt with other capitals; spell it one way"
            )
    source = np.flatnonzero(~np.isnan(ranks))
    values = {name: feature_values(column.iloc[source], name, source) for name, column in features.items()}
    result = Entries(
        names,
        int(row.max(initial=-1)) + 1,
        row[source],
        codes[source],
        ranks[source],
        source,
        headings=(str(columns["item"].name),),
        features=values,
        scored=scored,
    )
    labelled = [*parts[: len(found.get("ranking", []))], *map(encode, found.get("group", []))]
    result = replace(result, tasks=next(filter(None, (_tasks(result, *each) for each in labelled)), ()))
    if others:
        _check_not_merged(result, found, others)
    shared = {f"{role}s": _of_each(role, columns[role], row) for role in ("ranker", "group", "weight") if role in found}
    if "ranker" not in found and "weight" not in found:
        names_of = [_of_each("ranking", column, row) for column in found["ranking"]]
        spelt = (" ".join(map(label, each)) for each in zip(*names_of, strict=True))
        shared["rankers"] = names_of[0] if len(names_of) == 1 else pd.Series(list(spelt))
    return result, shared


def _tasks(entries: Entries, codes: np.ndarray, names: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """Each item with its value in an encoded column, if no item has two, and values have several rankings each."""
    if not 2 <= len(names) <= entries.rankings / 2:
        return ()
    own, of_item = codes[entries.source], np.full(len(entries.items), -1)
    of_item[entries.item] = own
    if (of_item[entries.item] != own).any():
        return ()
    return tuple(sorted((item, names[at]) for item, at in zip(entries.items, of_item, strict=True) if at >= 0))


def combined(columns: Sequence[pd.Series]) -> tuple[np.ndarray, list[tuple[np.ndarray, tuple[str, ...]]]]:
    """Each row's combination of values, numbered as first seen or -1 where any is blank; and each column encoded."""
    parts = [encode(column, by_value=False) for column in columns]
    row = parts[0][0]
    for codes, names in parts[1:]:
        row = pd.factorize(np.where((row < 0) | (codes < 0), np.nan, row.astype(float) * len(names) + codes))[0]
    return row, parts


def telling_apart(row: np.ndarray, same: np.ndarray, others: Sequence[pd.Series]) -> list[tuple[int, ...]]:
    """The columns, or else the pairs of them, that split rankings so that none holds the same value twice.

    A column that leaves most entries on their own, such as a time or a row number, does not count. Those that leave
    the fewest rankings come first.
    """
    coded = {at: encode(column)[0] for at, column in enumerate(others[:200])}
    coded = {at: codes for at, codes in coded.items() if codes.min(initial=0) == 0 < codes.max(initial=0)}

    def split(by: tuple[int, ...]) -> np.ndarray:
        return combined([pd.Series(codes) for codes in (row, *(coded[at] for at in by))])[0]

    coarse = [at for at in coded if (np.bincount(split((at,))) > 1).mean() > 0.8]
    for choices in (combinations(coarse, 1), combinations(coarse[:8], 2)):
        count = {}
        for by in choices:
            sizes = np.bincount(parts := split(by))
            if (sizes > 1).mean() > 0.8 and not pd.DataFrame({"row": parts, "same": same}).duplicated().any():
                count[by] = len(sizes)
        if count:
            return sorted(count, key=count.__getitem__)
    return []


def _check_not_merged(result: Entries, found: Mapping[str, list[pd.Series]], others: Sequence[pd.Series]) -> None:
    assert result.source is not None
    same, ties = result.item, []
    again = pd.Series(result.row.astype(np.int64) * len(result.items) + same).duplicated()
    if not again.any() and "ranking" not in found and not result.scored:
        same, ties = result.rank, [Remedy({"ranking": str(found["ranker"][0].name)}, "they are ties")]
        again = pd.DataFrame({"row": result.row, "rank": same}).duplicated()
    if again.any() and (choices := telling_apart(result.row, same, [column.iloc[result.source] for column in others])):
        remedies, at = [], int(again.argmax())
        for names in ([str(others[at].name) for at in by] for by in choices[:3]):
            every = [*(str(column.name) for column in found.get("ranking", [])), *names]
            remedies.append(
                Remedy(
                    {"ranking": every if len(every) > 1 else every[0]},
                    f"they are several rankings, told apart by {listing(names)}",
                )
            )
        what = f"rank {same[at]:g}" if ties else f"item {result.items[same[at]]!r}"
        cause = f"the {what} appears more than once in a ranking"
        raise InputError(cause, *remedies, *ties, row=int(result.source[at]) + 1)


def _departures(column: pd.Series, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each ranking, and the rows where the column differs from that."""
    inside = np.flatnonzero(row >= 0)
    first = np.zeros(row.max(initial=-1) + 1, np.int64)
    first[row[inside][::-1]] = inside[::-1]
    codes = encode(column)[0]
    return first, inside[codes[inside] != codes[first][row[inside]]]


def _of_each(role: str, column: pd.Series, row: np.ndarray) -> pd.Series:
    """The one value that a column holds in each ranking."""
    first, differing = _departures(column, row)
    if len(differing):
        seen = listing(
            "" if pd.isna(cell) else label(cell) for cell in column.iloc[[first[row[differing[0]]], differing[0]]]
        )
        remedy = Remedy({role: False}, f"the column is not the ranking's {role}")
        cause = f"this ranking has more than one {role}: {seen}"
        raise InputError(cause, remedy, row=int(differing[0]) + 1, column=str(column.name))
    return column.iloc[first].set_axis(first)


def _column(frame: pd.DataFrame, role: str, value: Any) -> pd.Series:
    """The column that `value` names, or `value` itself if it holds the values."""
    if not np.isscalar(value):
        series = as_series(value)
        return series.rename(role) if series.name is None else series
    found = list(frame.columns).count(value)
    if found != 1:
        problem = "more than one column" if found else "no column"
        raise InputError(f"{problem} is called {value!r} (for {role}); {likely_names(value, frame.columns)}")
    return as_series(frame[value])
