"""Tables with a row for each item of each ranking."""

import numpy as np
import pandas as pd

from rankjax.data import long
from rankjax.data.cells import read_numbers
from rankjax.data.errors import InputError, Remedy
from rankjax.io.detect import ranks
from rankjax.io.detect.draft import Draft
from rankjax.io.detect.headings import NAME_HEADINGS, end_named
from rankjax.io.detect.names import unify_names
from rankjax.io.detect.people import plan_weight
from rankjax.io.table import Table, code

_TASKS = ("task", "set", "block", "question", "screen", "trial")


def is_long(table: Table) -> bool:
    if table.named("item") is None:
        return False
    return table.named("rank") is not None or (table.named("ranking", *_TASKS) is not None and _has_marks(table))


def plan(draft: Draft) -> None:
    table, options, plan = draft.table, draft.options, draft.plan
    plan.say("a row for each item of each ranking", layout="long")
    given = options.keys() & {"rank", "score", "best", "worst"} or table.named("rank") is not None
    # Without options, best-worst answers are found whole: each ranker has several tasks.
    if found_whole := not given and _has_marks(table):
        if (marked := _marked_column(table)) is not None:
            options["score"] = table.reference(marked)
        else:
            options |= {
                role: table.reference(at) for role in ("best", "worst") if (at := table.named(role)) is not None
            }
        for role, headings in (("ranking", ("ranking", *_TASKS)), ("ranker", NAME_HEADINGS)):
            if (at := table.named(*headings)) is not None:
                options.setdefault(role, table.reference(at))
    if not draft.roles("ranking"):
        draft.role("ranking", draft.usual("ranking"))
    if draft.role("ranker", draft.usual("ranker")) is None and "ranking" not in plan.columns:
        _ask_for_rankings(draft)
    unify_names(draft, [draft.required("item")])
    if "score" not in options and options.keys() & {"best", "worst"}:
        draft.required("best")
        draft.role("worst")
        draft.plan_unordered_middle()
    elif "score" in options or (
        "rank" not in options and table.named("rank") is None and table.named("score") is not None
    ):
        _plan_scores(draft, draft.required("score"))
    else:
        column = draft.required("rank")
        ranks.plan_first_rank(draft, [column], _zeros(draft, column))
    if found_whole and "score" in plan.columns and plan.marks is None:
        raise InputError(
            "these look like best-worst answers, but some task has more than one best or worst",
            *(Remedy({"ranker": table.reference(at)}, "this column says who answered") for at in draft.unused()[:8]),
            hint="Name the columns with --ranker, --ranking, --item and --score.",
        )
    draft.plan_features(1)
    draft.role("group", draft.usual("group"))
    found = {role: list(map(table.column, plan.columns.get(role, []))) for role in ("ranking", "ranker")}
    plan_weight(draft, None if "weight" in options else long.usual("weight", table.frame, found, draft.used))
    plan.columns["others"] = draft.unused()


def _ask_for_rankings(draft: Draft) -> None:
    table = draft.table
    found = {"ranker": table.named(*NAME_HEADINGS), "ranking": table.named(*_TASKS)}
    if options := {role: table.reference(at) for role, at in found.items() if at is not None and at not in draft.used}:
        raise InputError("say which rows form a ranking:", Remedy(options, "a ranking is the rows that share these"))
    draft.required("ranking")


def _plan_scores(draft: Draft, column: int) -> None:
    options, table = draft.options, draft.table
    marks: tuple[str, str] | None
    if options.keys() & {"best", "worst"}:
        marks = str(options.pop("best", "")), str(options.pop("worst", ""))
    elif (marks := _marks(table, column)) is None or (marks[0] == "1" and not _marks_one_each(draft, column)):
        ranks.plan_direction(draft)
        return
    elif options.pop("lower_is_better", False):
        marks = marks[::-1]
    draft.plan_marks(*marks)


def _marks(table: Table, column: int) -> tuple[str, str] | None:
    """The codes of the best and the worst, if the column holds those and at most one other."""
    seen = set(map(code, table.values(column)))
    if {"1", "-1"} <= seen <= {"1", "0", "-1"}:
        return "1", "-1"
    ends = {end_named(text): text for text in seen}
    return (ends["best"], ends["worst"]) if len(ends) == len(seen) and ends.keys() >= {"best", "worst"} else None


def _marked_column(table: Table) -> int | None:
    found = [at for at in range(len(table.names)) if at != table.named("item") and _marks(table, at)]
    return found[0] if len(found) == 1 else None


def _has_marks(table: Table) -> bool:
    return _marked_column(table) is not None or None not in (table.named("best"), table.named("worst"))


def _rankings(draft: Draft) -> np.ndarray:
    keys = [*draft.plan.columns.get("ranking", []), *draft.plan.columns.get("ranker", [])]
    return long.combined(list(map(draft.table.column, keys)))[0]


def _marks_one_each(draft: Draft, column: int) -> bool:
    """Ratings may be -1, 0 and 1 too, but then some ranking has two at an end."""
    values, row = read_numbers(draft.table.numbers(column), "score", draft.table.names[column]), _rankings(draft)
    return all(np.bincount(row[(values == end) & (row >= 0)], minlength=1).max() == 1 for end in (1, -1))


def _zeros(draft: Draft, column: int) -> np.ndarray:
    """How many ranks are 0 in each ranking that has any ranks."""
    values = read_numbers(draft.table.numbers(column), "rank", draft.table.names[column])
    if values.all():
        return np.zeros(0)
    row = _rankings(draft)
    kept = (row >= 0) & ~np.isnan(values)
    return pd.Series(values[kept] == 0).groupby(row[kept]).sum().to_numpy()
