"""The columns beside the rankings: who gave each, their group, and its count or weight."""

import re

import numpy as np

from rankjax.data import roles
from rankjax.data.cells import encode, read_numbers
from rankjax.data.errors import InputError, Remedy
from rankjax.io.detect.columns import is_index, spans
from rankjax.io.detect.draft import Draft
from rankjax.io.detect.headings import LOOSE_COUNTS, NAME_HEADINGS


def take_wide(draft: Draft, columns: list[int], what: str) -> None:
    """Note that these columns hold the rankings, and find the rankers' names and counts among the rest."""
    table, plan, named = draft.table, draft.plan, "ranker" in draft.options
    draft.options.pop("columns", None)
    draft.used.update(columns)
    plan.columns["columns"] = columns
    where = f"columns {spans(columns)}" if len(columns) > 1 else f"column {columns[0] + 1}"
    plan.say(f"{what} in {where}", layout=plan.layout, columns=spans(columns))
    plan_people(draft, weighted=plan.layout != "scores")
    if named or plan.columns.keys() & {"ranker", "weight"}:
        return
    column = table.named(*NAME_HEADINGS)
    column = 0 if column is None and min(columns) == 1 else column
    if column is not None and column not in draft.used:
        if not table.header and table.is_numeric(column):
            raise InputError(
                "the first column could hold counts or rankers",
                Remedy({"weight": "1"}, "each says how many gave that ranking"),
                Remedy({"ranker": "1"}, "each says who gave it"),
            )
        codes, names = encode(table.column(column))
        if len(names) == len(codes):
            draft.assign("ranker", [column])


def plan_people(draft: Draft, *, weighted: bool = True) -> None:
    """The ranker, group and weight of each row. If `weighted`, a heading may be enough for the weight."""
    for role in ("ranker", "group"):
        draft.role(role, draft.usual(role))
    plan_weight(draft, _likely_weight(draft) if weighted and "weight" not in draft.options else None)


def plan_weight(draft: Draft, usual: int | None) -> None:
    """Survey weights are often multiplied up to whole numbers, so a heading that says weight leaves those open."""
    if (column := draft.role("weight", usual)) is None or "weights_are" in draft.plan.meaning:
        return
    heading = draft.table.names[column]
    if not re.search(r"weight|wgt|wght|(?<![a-z])p?wt", heading.casefold()) or "count" in heading.casefold():
        return
    values = _numbers(draft, column)
    survey = Remedy({"weights_are": "survey"}, "they are survey weights")
    other = [] if usual is None else [Remedy({"weight": False}, "they are something else")]
    items = draft.plan.columns.get("columns", [])
    if other and {column - 1, column + 1} & set(items) and values.max(initial=0) <= len(items) + 1:
        other.append(Remedy({"columns": spans(sorted([*items, column]))}, "they are an item's ranks"))
    if (values > 1).any() and not (values % 1 > 0).any():
        counts = Remedy({"weights_are": "counts"}, "each says how many gave that ranking")
        cause = f"the column {heading!r} holds whole numbers, so it needs --weights-are counts or --weights-are survey"
        raise InputError(cause, counts, survey, *other)
    # Survey weights mostly average 1. Others are taken only if the table measures nothing else.
    if other and len(values) and not 0.2 < values.mean() < 5 and any(map(draft.table.is_numeric, _unnamed(draft))):
        raise InputError(f"the column {heading!r} averages {values.mean():.3g}", survey, *other)


def _unnamed(draft: Draft) -> list[int]:
    return [at for at in draft.unused() if draft.table.names[at].casefold() not in ("", *NAME_HEADINGS)]


def _numbers(draft: Draft, column: int) -> np.ndarray:
    values = read_numbers(draft.table.numbers(column, answers=False), "weight", draft.table.names[column])
    return values[~np.isnan(values)]


def _likely_weight(draft: Draft) -> int | None:
    table = draft.table
    numeric = [at for at in draft.unused() if table.is_numeric(at)]
    if (column := roles.usual("weight", table.frame, set(range(len(table.names))) - set(numeric))) is not None:
        return column
    loose = [at for at in numeric if table.names[at].casefold() in LOOSE_COUNTS and not is_index(draft, at, True)]
    if not loose:
        return None
    # A tally lists each ranking once, with nothing but its count.
    if draft.unused() == loose[:1] and "columns" in draft.plan.columns and len(set(_numbers(draft, loose[0]))) > 1:
        rows = table.sample_rows(draft.plan.columns["columns"])
        if len(set(rows)) == len(rows):
            return loose[0]
    raise InputError(
        f"the column {table.names[loose[0]]!r} could hold counts",
        *(Remedy({"weight": table.reference(at)}, "each says how many gave that ranking") for at in loose),
        Remedy({"weight": False}, "it holds something else"),
    )
