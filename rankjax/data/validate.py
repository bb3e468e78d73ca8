"""The checks that all rankings pass, whatever they were built from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data import ragged
from rankjax.data.cells import TAIL, encode, read_numbers, spelling
from rankjax.data.entries import Entries, as_series
from rankjax.data.errors import InputError, Remedy, check_choice, listing
from rankjax.data.limits import MAX_WEIGHT

BLANK_GROUP = "(blank)"
#: So many rankings of a first item, a tie and a last item, and none with another kind of tie, are no accident.
_FEWEST_BEST_WORST = 10


def validated(
    entries: Entries,
    *,
    unranked: str | None = None,
    ties: str | None = None,
    weights: Any = None,
    weights_are: str | None = None,
    rankers: Any = None,
    groups: Any = None,
    repeats: str = "error",
    notes: Sequence[str] = (),
) -> tuple[dict[str, Any], np.ndarray | slice]:
    """The fields of a `Rankings`, with entries sorted and checked and blank rankings skipped, and those entries."""
    check_choice("unranked", unranked, (None, "absent", "below"))
    check_choice("ties", ties, (None, "close", "unordered"))
    check_choice("weights_are", weights_are, (None, "counts", "survey"))
    if weights_are and weights is None:
        raise InputError("there are no weights for --weights-are (weights_are=) to describe; name them with --weight")
    check_choice("repeats", repeats, ("error", "first"))
    notes = [*notes, *entries.notes, *_check_names(entries.items, entries.declared)]
    order, repeated = _ordered(entries, repeats)
    row, item, rank = entries.row[order], entries.item[order], entries.rank[order]
    notes += [f"{repeated:,} repeated mentions dropped; the first was kept"] if repeated else []

    # Where each ranking starts in the input, for messages.
    source = np.arange(entries.rankings, dtype=np.int32)
    if entries.source is not None:
        source[entries.row[::-1]] = entries.source[::-1]
    if (length := entries.length) is None:
        length = np.diff(np.searchsorted(row, np.arange(entries.rankings + 1, dtype=row.dtype)))
    length = length.astype(np.int32, copy=False)
    in_tail = rank == TAIL
    answered = length > (np.bincount(row[in_tail], minlength=entries.rankings) if in_tail.any() else 0)
    weight = _weights(weights, answered, source)
    kept = answered & (weight > 0)
    if not kept.any():
        cause = "; ".join(entries.notes) or "every row is blank"
        raise InputError(f"there are no rankings: {cause}" if len(kept) else "there are no rankings")
    if len(entries.items) < 2:
        raise InputError(f"a ranking needs at least two items, and there is only {entries.items[0]!r}")
    if unranked is None:
        _check_complete(entries, length, kept, source, notes)

    if length[~kept].any() or (unranked == "below" and in_tail.any()):
        listed = kept[row] & ~(in_tail & (unranked == "below"))
        row, item, rank = row[listed], item[listed], rank[listed]
        order = np.arange(len(entries.row))[order][listed]
        length = np.bincount(row, minlength=entries.rankings).astype(np.int32)
    del in_tail
    survey = weights_are == "survey" if weights_are else weights is not None and bool((weight[kept] % 1).any())
    skipped = int((~answered).sum() if survey else np.ceil(np.nan_to_num(weight[~answered], nan=1).sum()))
    notes += ["survey weights, whose scale does not matter"] if survey else []
    length, weight = (length, weight) if kept.all() else (length[kept], weight[kept])
    ranker, ranker_names = _people("ranker", rankers, kept, source)
    group, group_names = _people("group", groups, kept, source)
    tier, tailed = ragged.runs(length, rank), rank[ragged.lasts(length)] == TAIL
    if ties is None and not tailed.any() and _are_best_worst(tier, length):
        ties = "unordered"
        notes.append("best-worst answers, so the items between are unordered")
    return {
        "items": entries.items,
        "length": length,
        "item": item.astype(np.int32, copy=False),
        "tier": tier,
        "tailed": tailed,
        "weight": weight,
        "survey": survey,
        "below": unranked == "below",
        "ties": ties,
        "ranker": ranker,
        "ranker_names": ranker_names,
        "group": group,
        "group_names": group_names,
        "skipped": skipped,
        "notes": tuple(notes),
        "features": None,
        "feature_names": (),
        "item_features": None,
        "item_feature_names": (),
        "attributes": None,
        "attribute_names": (),
        "attribute_categories": (),
        "tasks": entries.tasks,
    }, order


def _are_best_worst(tier: np.ndarray, length: np.ndarray) -> bool:
    """Whether every tie lies between one first item and one last. A few answers may give only one of the two."""
    tiers = tier[ragged.lasts(length)] + 1
    tied = np.flatnonzero(tiers < length)
    if len(tied) < _FEWEST_BEST_WORST or length.max() < 4:
        return False
    start = ragged.starts(length)
    tiers, first_alone, last_alone = (
        tiers[tied],
        tier[start[tied] + 1] == 1,
        tier[start[tied + 1] - 2] < tiers[tied] - 1,
    )
    whole = (tiers == 3) & first_alone & last_alone
    halves = (tiers == 1) | ((tiers == 2) & (first_alone | last_alone))
    enough = max(_FEWEST_BEST_WORST, 0.8 * np.count_nonzero(length > 3))
    return bool((whole | halves).all() and whole.sum() >= enough)


def _check_names(items: Sequence[str], declared: bool) -> list[str]:
    """Refuse names that may be slips for each other. If the input declared them as distinct items, say so."""
    seen: dict[str, str] = {}
    notes = []
    if len(set(items)) < len(items):
        raise InputError(f"the item {items[pd.Index(items).duplicated().argmax()]!r} is named twice")
    for position, name in enumerate(items, 1):
        if not name:
            raise InputError(f"item {position} has no name")
        if (other := seen.setdefault(spelling(name), name)) != name:
            alike = f"the names {other!r} and {name!r} differ only by case or spacing, or the like"
            if not declared:
                raise InputError(f"{alike}; spell them alike if they are one item, or more distinctly if they are two")
            notes.append(f"{alike}, and are kept as two items")
    return notes[:5] + ([f"so are {len(notes) - 5:,} more such names"] if len(notes) > 5 else [])


def _ordered(entries: Entries, repeats: str) -> tuple[np.ndarray | slice, int]:
    """The entries to keep, by ranking and rank, and the number of repeated mentions that were dropped."""
    row, rank = entries.row, entries.rank
    is_sorted = (
        entries.length is not None or ((row[1:] > row[:-1]) | ((row[1:] == row[:-1]) & (rank[1:] >= rank[:-1]))).all()
    )
    order = slice(None) if is_sorted else np.lexsort((rank, row))
    if entries.distinct:
        return order, 0
    mention = row[order].astype(np.int64) * len(entries.items) + entries.item[order]
    if ragged.changes(np.sort(mention)).all():
        return order, 0
    indices = np.arange(len(row))[order]
    by_precedence = np.argsort(indices) if entries.scored else np.arange(len(row))
    again = np.empty(len(row), bool)
    again[by_precedence] = pd.Series(mention[by_precedence]).duplicated()
    if repeats == "first":
        return indices[~again], int(again.sum())
    at = indices[again].min()
    raise InputError(
        f"the item {entries.items[entries.item[at]]!r} appears more than once in a ranking",
        Remedy(
            {"repeats": "first"},
            f"only first mentions count, as on ballots, and {again.sum():,} of {len(row):,} are dropped",
        ),
        row=int((row if entries.source is None else entries.source)[at]) + 1,
        column=entries.headings[int(rank[at]) if len(entries.headings) > 1 else 0] if entries.headings else None,
    )


def _check_complete(
    entries: Entries, length: np.ndarray, kept: np.ndarray, source: np.ndarray, notes: list[str]
) -> None:
    offered: Any = len(entries.items)
    if entries.tasks:
        task = pd.Series(dict(entries.tasks)).reindex(entries.items)
        offered = np.zeros(entries.rankings)
        offered[entries.row] = task.map(task.value_counts()).to_numpy(float)[entries.item]
    if (short := kept & (length < offered)).any():
        missing = np.delete(np.array(entries.items, object), entries.item[entries.row == short.argmax()])
        read_as = f" (read as: {'; '.join(notes)})" if notes else ""
        raise InputError(
            f"this ranking leaves out {listing(missing, 4)}, and {short.sum():,} of {kept.sum():,} rankings "
            f"leave items out{read_as}. Say what that means:",
            Remedy({"unranked": "absent"}, "they were not on offer, as in races and studies"),
            Remedy({"unranked": "below"}, "they come after the listed ones, as in ballots and top-k lists"),
            row=int(source[short][0]) + 1,
        )


def _column(role: str, values: Any, count: int) -> tuple[pd.Series, str | None]:
    column = as_series(values)
    if len(column) != count:
        raise InputError(f"there are {count} rankings, but {len(column)} {role}s")
    return column, None if column.name is None else str(column.name)


def _weights(values: Any, answered: np.ndarray, source: np.ndarray) -> np.ndarray:
    if values is None:
        return np.ones(len(answered))
    column, name = _column("weight", values, len(answered))
    try:
        weight = read_numbers(column, "weight", name or "weight")
    except InputError as error:
        error.row = int(source[(error.row or 1) - 1]) + 1
        raise
    for bad, problem in (
        (np.isnan(weight) & answered, "the weight is blank"),
        (weight < 0, "the weight {:g} is negative"),
        (weight > MAX_WEIGHT, f"the weight {{:g}} is past the limit of {MAX_WEIGHT:g}"),
    ):
        if bad.any():
            raise InputError(problem.format(weight[bad][0]), row=int(source[bad][0]) + 1, column=name)
    return weight.copy()


def _people(role: str, values: Any, kept: np.ndarray, source: np.ndarray) -> tuple[np.ndarray | None, tuple[str, ...]]:
    """Indices and names of the rankers or groups of the kept rankings."""
    if values is None:
        return None, ()
    column, name = _column(role, values, len(kept))
    codes, names = encode(column[kept])
    if codes.min() >= 0:
        return codes, names
    if role == "group" and BLANK_GROUP not in names:
        return np.where(codes < 0, np.int32(len(names)), codes), (*names, BLANK_GROUP)
    raise InputError(f"the {role} is blank", row=int(source[kept][codes.argmin()]) + 1, column=name)
