"""Parsing: from a table and a plan to entries. Nothing here guesses; a cell that does not fit the plan is an error."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data import build, long
from rankjax.data.cells import TAIL, read_numbers
from rankjax.data.entries import NOT_A_RANK, Entries
from rankjax.data.errors import Remedy
from rankjax.io.parse import best_worst, orders, pairs
from rankjax.io.plan import Plan
from rankjax.io.table import Table


def parse(table: Table, plan: Plan) -> tuple[Entries, dict[str, Any]]:
    """The entries, and the keywords that the table implies for the constructor."""
    if plan.layout == "long":
        return _long(table, plan)
    found: dict[str, Any] = {f"{role}s": column for role, column in _people(table, plan).items()}
    if plan.layout == "ranks":
        return _ranks(table, plan), found
    if plan.layout == "orders":
        return orders.entries(table, plan), found
    if plan.layout == "scores":
        entries = build.from_table(_numbers(table, plan), plan.items, kind="score", descending=plan.descending)
    else:
        entries, found = (pairs.entries if plan.layout == "pairs" else best_worst.entries)(table, plan, found)
    return entries, found | {"unranked": "absent"}


def _people(table: Table, plan: Plan) -> dict[str, pd.Series]:
    found = {role: table.column(at[0]) for role, at in plan.columns.items() if role in ("ranker", "group")}
    if "weight" in plan.columns:
        found["weight"] = table.numbers(plan.columns["weight"][0], answers=False)
    return found


def _numbers(table: Table, plan: Plan) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(map(table.numbers, plan.columns["columns"]))), copy=False).set_axis(
        pd.RangeIndex(len(plan.items)), axis=1
    )


def _ranks(table: Table, plan: Plan) -> Entries:
    entries = build.from_table(_numbers(table, plan), plan.items, descending=plan.descending)
    _check_ranks(replace(entries, rank=_negated(entries.rank)) if plan.descending else entries, plan)
    return entries


def _negated(rank: np.ndarray) -> np.ndarray:
    return np.where(rank == TAIL, rank, -rank)


def _check_ranks(entries: Entries, plan: Plan) -> None:
    rank, count = entries.rank, len(entries.items)
    if rank.min(initial=1) <= 0:
        entries.refuse(rank < 0, NOT_A_RANK)
        entries.refuse(
            rank < plan.lowest_rank * np.finfo(np.float32).tiny,
            NOT_A_RANK,
            Remedy({"first_rank": "0"}, "ranks count from 0"),
        )
    for start in range(0, len(rank) if plan.places_only else 0, 2**17):
        doubled = 2 * rank[start : start + 2**17]
        if ((doubled != np.rint(doubled)) | ((doubled > 2 * count) & (doubled != TAIL))).any():
            odd = (2 * rank != np.rint(2 * rank)) | ((rank > count) & (rank != TAIL))
            entries.refuse(odd, f"is not a rank among {count} items; leave the cell blank if the item is unranked")


def _long(table: Table, plan: Plan) -> tuple[Entries, dict[str, Any]]:
    columns, marked = plan.columns, plan.marks is not None or "best" in plan.columns
    found = {role: [column] for role, column in _people(table, plan).items()}
    found |= {"ranking": list(map(table.column, columns["ranking"]))} if "ranking" in columns else {}
    found["item"] = [table.answers(columns["item"][0]) if table.whole_names else table.column(columns["item"][0])]
    if marked:
        found["rank"] = [best_worst.long_ranks(table, plan, found["item"][0])]
    else:
        kind = "score" if "score" in columns else "rank"
        values = table.numbers(columns[kind][0])
        found["rank"] = [
            pd.Series(read_numbers(values, kind, str(values.name)), name=values.name) if kind == "score" else values
        ]
    features = {name: table.numbers(at, answers=False) for name, (at,) in plan.features.items()}
    others = [table.column(at) for at in columns["others"] if plan.meaning.get("repeats") != "first"]
    entries, implied = long.entries(found, features, others, scored="rank" not in columns)
    if "rank" in columns:
        _check_ranks(entries, plan)
    entries = replace(entries, rank=_negated(entries.rank)) if plan.descending else entries
    implied |= {} if "rank" in columns else {"unranked": "absent"}
    return best_worst.answered(entries) if marked else entries, implied
