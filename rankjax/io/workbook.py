"""An Excel workbook's sheet as a grid."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import zip_longest
from typing import Any

import pandas as pd

from rankjax.data.errors import InputError, Remedy, listing
from rankjax.data.limits import check_memory
from rankjax.io.plan import Plan
from rankjax.io.table import Grid

#: The bytes of a workbook once it is unpacked.
MAX_EXPANDED = 500_000_000
#: The empty rows above a filled cell, and the empty columns before one.
MAX_EMPTY_ROWS, MAX_EMPTY_COLUMNS = 10_000, 1000
#: The cells that are passed on the way to formatted empty ones, where a row counts as 16.
_MOST_PASSED = 10**8


def grid(content: bytes, archive: zipfile.ZipFile, sheet: Any, plan: Plan) -> Grid:
    # Faster readers turn an error such as #DIV/0! into a blank, which would pass for an unranked item.
    from openpyxl import load_workbook

    expanded = sum(member.file_size for member in archive.infolist())
    if expanded > MAX_EXPANDED:
        raise InputError(
            f"this workbook unpacks to {expanded / 1e6:,.0f} MB, past the limit of {MAX_EXPANDED / 1e6:.0f} MB; "
            "save the sheet as CSV"
        )
    check_memory("reading this workbook", 4 * expanded)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            closing(load_workbook(io.BytesIO(content), read_only=True, data_only=True)) as book,
        ):
            sheets = {page.title: page for page in book.worksheets}
            name = _only_sheet(sheets) if sheet is None else chosen(list(sheets), sheet)
            rows = dict(_filled_rows(sheets[name]))
    except (InputError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook fails in whichever parser meets the damage.
        raise InputError(f"this is not a readable .xlsx file; save it as .xlsx or CSV ({error})") from error
    _check_gaps(rows)
    plan.say(f"sheet {name!r}", sheet=name)
    numbers = pd.RangeIndex(1, max(rows, default=0) + 1)
    check_memory("this sheet", 16 * len(numbers) * max(map(len, rows.values()), default=0))
    columns = zip_longest(*(rows.get(number, ()) for number in numbers))
    return Grid(pd.DataFrame(dict(enumerate(columns)), numbers, dtype=object), named=False)


def chosen(names: list[str], wanted: Any) -> str:
    known = {str(number): name for number, name in enumerate(names, 1)} | {name: name for name in names}
    if str(wanted) not in known:
        raise InputError(f"--sheet: there is no {wanted!r}, only {listing(names, 20)}")
    return known[str(wanted)]


def _only_sheet(sheets: dict[str, Any]) -> str:
    used = [name for name, page in sheets.items() if len(sheets) == 1 or next(_filled_rows(page), None)]
    if len(used) > 1:
        raise InputError("several sheets hold data", *(Remedy({"sheet": name}, "read this one") for name in used[:20]))
    return (used or list(sheets))[0]


def _filled_rows(page: Any) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Each with its number, and up to its last value."""
    page.reset_dimensions()
    passed = 0
    for number, row in enumerate(page.values, 1):
        empty = row.count(None)
        if (passed := passed + empty + 16) > _MOST_PASSED:
            raise InputError(
                "this sheet has formatted cells far outside its table; clear them, or save the sheet as CSV", row=number
            )
        if empty < len(row):
            filled = (at for at, cell in enumerate(row) if cell is not None)
            yield (
                number,
                row[: 1 + max(at for _, at in zip(range(len(row) - empty), filled, strict=False))] if empty else row,
            )


def _check_gaps(rows: dict[int, tuple[Any, ...]]) -> None:
    from openpyxl.utils import get_column_letter

    above, reached = 0, 0
    for number, row in rows.items():
        beyond = row[reached:]
        if number - above > MAX_EMPTY_ROWS + 1 or beyond.count(None) > max(MAX_EMPTY_COLUMNS, 0.99 * len(beyond)):
            raise InputError(
                f"the cell {get_column_letter(len(row))}{number} is far outside the table, past the limit of "
                f"{MAX_EMPTY_ROWS:,} empty rows or {MAX_EMPTY_COLUMNS:,} empty columns; delete it"
            )
        above, reached = number, max(reached, len(row))
