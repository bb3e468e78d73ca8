"""Finding a table in a grid: which rows are titles, which are the header, and which are data."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data.cells import label, labels, parse_number
from rankjax.data.errors import InputError, listing
from rankjax.io.headings import is_role, place_of
from rankjax.io.sources import Grid
from rankjax.io.table import SAMPLE, Table, is_number, mostly_numbers, texts

_SUMMARIES = ("total", "totals", "sum", "mean", "average", "median", "mean rank", "average rank")


def make_table(
    grid: Grid, header: bool | None, transpose: bool, options: Mapping[str, Any]
) -> tuple[Table, list[str], int]:
    """The table, notes on how it was found, and the number of blank rows among its data."""
    cells, notes = grid.cells, list(grid.notes)
    filled = np.array([_filled(cells.iloc[:, at]) for at in range(cells.shape[1])]).T
    if not filled.any():
        raise InputError("there are no rankings: every row is blank")
    used, columns = filled.any(axis=1), np.flatnonzero(filled.any(axis=0))
    width = cells.shape[1] if grid.named else int(columns[-1]) + 1
    blank_rows = cells.index[~used]
    cells = cells.iloc[:, :width] if used.all() else cells.iloc[used, :width]
    if not grid.named and header is not False and (titles := _title_rows(cells, int(columns[0]))):
        first = " ".join(texts(cells.iloc[:1])[0]).strip()[:40]
        notes.append(f"{titles} title row{'s' if titles > 1 else ''} skipped ({first!r})")
        cells = cells.iloc[titles:]
    if transpose:
        top = [pd.DataFrame([list(cells.columns)], columns=cells.columns)] if grid.named else []
        cells = pd.DataFrame(pd.concat([*top, cells.astype(object)]).to_numpy().T, index=pd.RangeIndex(1, width + 1))
        notes.append("transposed")
        header = True if header is None and not is_number(texts(cells.iloc[:1, :1])[0, 0] or "blank") else header
    if grid.named and not transpose:
        rows = [] if isinstance(cells.columns, pd.RangeIndex) else [list(labels(cells.columns))]
    else:
        rows = _header_rows(cells, header, options)
        cells = cells.iloc[len(rows) :]
        notes += [] if len(rows) == 1 else [f"{len(rows)} header rows" if rows else "no header"]
    if cells.empty:
        raise InputError("there are no rankings: nothing follows the header (if there is no header, say --header no)")
    if len(rows) == 1 and not grid.named and not transpose:
        rows = [_aligned(rows[0], cells)]
    if (
        rows
        and (last := texts(cells.iloc[-1:, :1])[0, 0]).casefold().rstrip(":") in _SUMMARIES
        and last not in texts(cells.iloc[:-1, :1][:SAMPLE])
    ):
        raise InputError(
            f"{last!r} looks like a summary of the rankings, not one of them; delete it",
            row=int(cells.index[-1]),
        )
    names = _merged(rows) if rows else [str(column + 1) for column in range(cells.shape[1])]
    headings = [
        " ".join([name, *(row[at] for row in rows if not row[at].startswith("{"))]) for at, name in enumerate(names)
    ]
    blanks = 0 if transpose else int((blank_rows > cells.index[0]).sum())
    return Table(cells, names, headings, bool(rows), grid.delimiter), notes, blanks


def _filled(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        present = np.asarray(column.cat.categories.astype(str).str.strip() != "")
        return np.append(present, False)[column.cat.codes]
    present = column.notna()
    return (
        present if pd.api.types.is_numeric_dtype(column) else present & (column.astype(str).str.strip() != "")
    ).to_numpy()


def _later_names(cells: pd.DataFrame) -> set[str]:
    """The cells of these rows, and the parts of those that hold lists."""
    found = set(texts(cells.iloc[:SAMPLE]).ravel())
    return found | {part.strip() for text in found for part in re.split("[;>=]", text)}


def _title_rows(cells: pd.DataFrame, margin: int) -> int:
    """Titles are short rows of words above the first wide row, and their text appears nowhere below."""
    top = texts(cells.iloc[:30, margin:])
    counts = (top != "").sum(axis=1)
    for index, (row, count) in enumerate(zip(top[:-1], counts, strict=False)):
        short = (
            counts.max() > 1 and bool(row[0]) and (count == 1 or (count == 2 and row[0].endswith(":") and bool(row[1])))
        )
        if not short or is_number(row[0]) or row[0] in _later_names(cells.iloc[index + 1 :]):
            return index
    return 0


def _header_rows(cells: pd.DataFrame, header: bool | None, options: Mapping[str, Any]) -> list[list[str]]:
    top = texts(cells.iloc[:SAMPLE])
    rows: list[list[str]] = top[:4].tolist()
    later = top[min(3, len(top) - 1) :] if len(top) > 1 else top[:0]
    numeric = [at for at in range(top.shape[1]) if mostly_numbers([text for text in later[:, at] if text])]
    if header is False or (header is None and not _is_header(rows[0], numeric, cells.iloc[1:], options)):
        return []

    # Survey tools add rows of question text, of items under a question, and of import codes.
    count = 1
    while count < min(3, len(rows)):
        row = rows[count]
        words = [row[at] for at in numeric if row[at] and not is_number(row[at])]
        codes = all(text.startswith('{"') for text in row if text)
        no_numbers = len(words) > 1 and not any(is_number(row[at]) for at in numeric if row[at] and rows[0][at])
        fills_gaps = count == 1 and any(row[at] and not rows[0][at] for at in numeric[1:])
        if not (codes or (no_numbers and (fills_gaps or sum(" - " in word for word in words) > 1))):
            break
        count += 1
    return rows[:count]


def _is_header(row: list[str], numeric: list[int], rest: pd.DataFrame, options: Mapping[str, Any]) -> bool:
    """Whether the first row is a header. Where that cannot be told and a ranking is at stake, ask."""
    cells, layout = [text for text in row if text], options.get("layout")
    over_numbers = [row[at] for at in numeric if row[at]]
    named = {
        label(value).casefold()
        for name, value in options.items()
        if name not in ("layout", "unranked", "ties", "repeats")
    }
    # "1st" and "Rank 1" are headings above plain numbers, but ranks above more of their kind.
    lettered = any(
        re.search("[a-z] ?[0-9]|[0-9][a-z]", text.lower()) for text in texts(rest.iloc[:SAMPLE, numeric]).ravel()
    )
    words = [
        text for text in over_numbers if not is_number(text) or (not lettered and re.search("[a-df-z#]", text.lower()))
    ]
    if 2 * len(words) > len(over_numbers):
        return True
    later = _later_names(rest)
    fresh = [text for text in cells if text not in later]
    if any(is_role(text) or (text.casefold() in named and not is_number(text)) for text in fresh):
        return True
    if sum(
        place_of(text) is not None for at, text in enumerate(row) if text in fresh and at not in numeric
    ) > 1 and len(rest):
        return True
    if len(over_numbers) > 1:
        if _like_data(over_numbers, texts(rest.iloc[:SAMPLE, numeric])):
            return False
        if (
            layout not in ("orders", "scores")
            or over_numbers == list(map(str, range(len(over_numbers))))
            or not row[0]
            or not is_number(row[0])
        ):
            return True
    elif any(
        part.strip() in later
        for text in cells
        for part in re.split("[;>=]", text)
        if part.strip() and (len(cells) < 3 or not is_number(part))
    ):
        return False
    elif len(rest) == 0:
        return layout != "orders" and not any(re.search("[;>]", text) for text in cells)
    elif layout != "orders" or len(cells) == 1 or any(re.search("[;>,]", text) for text in later):
        return True
    raise InputError(
        f"cannot tell whether the first row ({listing(cells, 4)}) is a header; say --header yes or --header no"
    )


def _aligned(row: list[str], body: pd.DataFrame) -> list[str]:
    """R writes no heading above its row names. Any other cell past the header's end is a mistake."""
    end = max(at for at, text in enumerate(row) if text) + 1
    if end == len(row):
        return row
    past = np.array([_filled(body.iloc[:, at]) for at in range(end, len(row))]).any(axis=0)
    if (
        end == len(row) - 1
        and 2 * past.sum() > past.size
        and row[0]
        and not mostly_numbers(texts(body.iloc[:SAMPLE, :1]).ravel().tolist())
    ):
        return ["", *row[:-1]]
    raise InputError(f"this row has more cells than the header's {end}", row=int(body.index[past.argmax()]))


def _like_data(numbers: list[str], below: np.ndarray) -> bool:
    """Whether a first row of numbers is like the rows below, as opposed to years or ids that name the columns."""

    def values(cells: list[str]) -> np.ndarray:
        found = np.array([parse_number(text.replace(",", ".", 1), "rank") for text in cells], float)
        return found[np.isfinite(found)]

    first, rest = values(numbers), values([text for text in below.ravel() if text])
    if not len(first) or not len(rest):
        return True
    if (first != first.round()).any():
        return True
    if first.min() > rest.max() > len(first) - 1 and rest.max() <= len(first):
        return False
    increasing = (np.diff(first) > 0).all()
    padded_or_ordinal = any(re.match(r"0\d", text) for text in numbers) or (
        not numbers[0].isdigit() and not any(map(str.isalpha, "".join(below.ravel())))
    )
    return not padded_or_ordinal and not (increasing and (first.min() < rest.min() or first.max() > rest.max()))


def _merged(rows: list[list[str]]) -> list[str]:
    """One heading for each column."""
    rows = [row for row in rows if not all(text.startswith('{"') for text in row if text)] or rows
    if len(rows) == 1 or all(rows[0]):
        return [last or first for first, last in zip(rows[0], rows[-1], strict=True)]
    names, question = [], ""
    for above, item in zip(*rows[:2], strict=True):
        question = above or question
        names.append(f"{question} [{item}]" if item else above)
    return names
