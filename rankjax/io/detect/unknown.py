"""The error for a table whose layout is not certain, with the readings that it may have."""

from collections import Counter

import numpy as np
import pandas as pd

from rankjax.data import long
from rankjax.data.cells import encode
from rankjax.data.errors import InputError, Remedy, joined, listing
from rankjax.io.detect import orders, pairs, ranks
from rankjax.io.detect.columns import spans
from rankjax.io.detect.draft import Draft
from rankjax.io.detect.headings import questions
from rankjax.io.options import missing
from rankjax.io.table import Table, is_number

_HINT = """Other layouts need their columns named:
  a row for each item of each ranking: --ranking COL --item COL, and --rank COL or --score COL
  a row for each comparison: --left COL --right COL, and --winner COL or --score COL,COL
  a row for each best-worst task: --shown COL,COL,COL --best COL --worst COL"""


def matches_without_winners(table: Table) -> InputError | None:
    if (found := pairs.sides(table)) and not table.is_numeric(found[0]):
        named = {"left": table.reference(found[0]), "right": table.reference(found[1])}
        if remedies := [Remedy(named | each.options, each.meaning) for each in pairs.score_remedies(table, *found)]:
            return InputError("this table seems to hold matches, but not their winners", *remedies, hint=_HINT)
    return None


def error(draft: Draft, columns: list[int]) -> InputError:
    """`read` tries each remedy, and keeps those that work."""
    table = draft.table
    numeric = [at for at in columns if table.is_numeric(at)]
    for at in columns:
        if orders.holds_lists(table, at):
            return InputError(
                f"the lists under {listing([table.names[at]])} never disagree about an order, so they look like ticked "
                "boxes, which a form lists in its own order",
                Remedy({"layout": "orders", "columns": spans([at])}, "they are orders all the same"),
            )
    for block in [*questions(table, numeric), numeric]:
        if len(block) > 1 and ranks.are_ticks(table, block):
            return InputError(
                f"{listing((table.names[at] for at in block), 3)} look like ticked boxes, which have no order",
                Remedy({"layout": "ranks", "columns": spans(block), "missing": "0"}, "the ticked items tie for first"),
                hint=_HINT,
            )
    odd = Counter(
        text for at in numeric for text in table.values(at) if not is_number(text) or text.strip("-9") in ("", "0")
    )
    remedies = [missing(text) for text, _ in odd.most_common(2)]
    remedies += _long_readings(table, columns) or _wide_readings(draft, columns, numeric)
    cause = f"cannot tell how this table holds rankings; its columns are {listing(table.names)}"
    return InputError(cause, *remedies, hint=_HINT)


def _wide_readings(draft: Draft, columns: list[int], numeric: list[int]) -> list[Remedy]:
    table, remedies = draft.table, []
    turnable = "transpose" not in draft.plan.options and len(table.body) <= 10_000
    if len(numeric) > 1:
        numbers = ranks.sample_ranks(table, numeric)
        numbers = numbers[np.isfinite(numbers)]
        largest = np.inf if (numbers % 0.5).any() else np.quantile(np.append(numbers, 1), 0.9)
        remedies.append(Remedy({"layout": "scores"}, "each column of numbers is an item, and holds its scores"))
        if largest <= len(numeric):
            remedies.append(Remedy({"layout": "ranks"}, "each column of numbers is an item, and holds its ranks"))
        if turnable and not table.is_numeric(0):
            remedies.append(
                Remedy({"transpose": True, "layout": "scores"}, "each row is an item, and holds its scores")
            )
            remedies.append(Remedy({"transpose": True}, "each row is an item, and holds its ranks"))
    words = Counter(text for at in columns if at not in numeric for text in set(table.values(at)))
    if len(columns) == 1 or max(words.values(), default=0) > 1:
        remedies.append(Remedy({"layout": "orders"}, "each row lists items, first to last"))
        if turnable and len(columns) > 1:
            remedies.append(Remedy({"transpose": True, "layout": "orders"}, "each column lists items, first to last"))
    return remedies


def _long_readings(table: Table, columns: list[int]) -> list[Remedy]:
    """Given a column of ranks, the rankings are what keeps equal ranks apart, and an item comes once in each."""
    rank = table.named("rank", "position", "pos", "place", "finish")
    if rank is None or rank not in columns or not table.is_numeric(rank):
        return []
    others = [at for at in columns if at != rank]
    codes, texts = encode(table.column(rank).iloc[:20_000])
    placed = np.flatnonzero(np.array([*map(str.isdecimal, texts), False])[codes])
    cells = [table.column(at).iloc[placed] for at in others]
    remedies = []
    for by in long.telling_apart(np.zeros(len(placed), int), codes[placed], cells)[:1] if len(placed) else ():
        row, ranking = long.combined([cells[at] for at in by])[0], [table.reference(others[at]) for at in by]
        for at, column in zip(others, cells, strict=True):
            once = not pd.DataFrame({"row": row, "item": encode(column)[0]}).duplicated().any()
            if once and not table.is_numeric(at) and column.nunique() < 0.8 * len(column):
                options = {"ranking": joined(ranking), "item": table.reference(at), "rank": table.reference(rank)}
                remedies.append(Remedy(options, "each row is one item in one ranking"))
    return remedies[:3]
