"""Rows that list items, first to last."""

import ast
import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rankjax.data import build, ragged
from rankjax.data.cells import encode, encode_together, label
from rankjax.data.entries import Entries
from rankjax.data.errors import InputError
from rankjax.io.plan import Plan
from rankjax.io.table import Table

#: A list as JSON, Python, NumPy or R writes it.
BRACKETED = re.compile(r"""\[\s*[\["'\d].*\]|c?\(\s*["'].*\)|\[[^\[\]]+,[^\[\]]+\]""", re.DOTALL)
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_MARKS = {"space": " ", "line": "\n"}


def entries(table: Table, plan: Plan) -> Entries:
    found = mentions(table, plan.columns["columns"], plan.separator)
    found = replace(found, rank=-found.rank) if plan.descending else found
    return found.without(np.isin(np.array(found.items, object), plan.no_choice)) if plan.no_choice else found


def mentions(table: Table, columns: list[int], separator: str | None) -> Entries:
    """Every name in these columns, with its row and place, including those that stand for no choice."""
    if (key := ("mentions", *columns, separator)) not in table.memo:
        if len(columns) == 1 and separator is not None:
            found = _within_cells(table, columns[0], separator)
        else:
            found = (
                _by_place(table, columns)
                if separator is None
                else _with_ties(mentions(table, columns, None), separator)
            )
        table.memo[key] = replace(found, headings=tuple(table.names[at] for at in columns))
    return table.memo[key]


def split_cell(text: str, separator: str) -> list[str]:
    return [name for part in text.split(_MARKS.get(separator, separator)) if (name := label(part))]


def _by_place(table: Table, columns: list[int]) -> Entries:
    item, names = encode_together([table.answers(at) for at in columns])
    listed = item >= 0
    place = np.broadcast_to(np.arange(len(columns), dtype=np.float32), item.shape)[listed]
    return Entries(names, len(item), ragged.owners(listed.sum(axis=1)), item[listed], place)


def _with_ties(found: Entries, mark: str) -> Entries:
    parts = [split_cell(name, mark) for name in found.items]
    codes, names = encode(pd.Series([name for each in parts for name in each], dtype=object))
    count = np.array(list(map(len, parts)), int)
    times = count[found.item]
    item = codes[ragged.ranges(ragged.starts(count)[found.item], times)]
    return Entries(names, found.rankings, np.repeat(found.row, times), item, np.repeat(found.rank, times))


def _within_cells(table: Table, column: int, separator: str) -> Entries:
    if separator == "list":
        return build.from_orders(
            [_as_list(cell, row) for row, cell in enumerate(table.body.iloc[:, column], 1)], None, None
        )
    cells = table.column(column).astype(object)
    texts = pa.array(
        [cell if isinstance(cell, str) else "" if pd.isna(cell) else label(cell) for cell in cells], pa.large_string()
    )
    texts = pc.replace_substring(texts, "->", ">") if separator == ">" else texts
    tiers = pc.split_pattern(texts, _MARKS.get(separator, separator))
    length = pc.list_value_length(tiers).to_numpy()
    row, place, names = ragged.owners(length), ragged.positions(length).astype(np.float32), tiers.flatten()
    if separator == ">":
        tied = pc.split_pattern(names, "=")
        size, names = pc.list_value_length(tied).to_numpy(), tied.flatten()
        row, place = np.repeat(row, size), np.repeat(place, size)
    item, items = encode(names.dictionary_encode().to_pandas())
    return Entries(items, len(cells), row, item, place).select(item >= 0)


def _as_list(cell: Any, row: int) -> Any:
    if isinstance(cell, (list, tuple, np.ndarray)):
        return cell
    if not isinstance(cell, str) or not (text := cell.strip()).startswith(("[", "(", "c(")):
        return [cell]
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    inner = text.removeprefix("c")[1:-1]
    if text.endswith("]") and not re.search(r"""["'\[\]]""", inner):
        return inner.split("," if "," in inner else None)
    # NumPy writes no commas, and Python would join the names.
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval("[" + re.sub(rf"({_QUOTED})\s*,?", r"\1,", inner) + "]")
    raise InputError(f'{cell[:60]!r} is not a list such as ["a", "b"]', row=row)
