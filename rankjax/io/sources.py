"""From bytes to a grid of cells, whatever the file's format."""

import csv
import io
import json
import re
import warnings
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data.errors import InputError, listing
from rankjax.data.limits import check_memory

_DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars"}


@dataclass(frozen=True)
class Grid:
    """Cells, indexed by their row in the file, from 1. Blank cells are missing values or blank text."""

    cells: pd.DataFrame
    #: Whether the format names its columns. If not, any header is still among the cells.
    named: bool
    notes: list[str] = field(default_factory=list)
    delimiter: str | None = None


def is_workbook(content: bytes) -> bool:
    return content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def is_parquet(content: bytes) -> bool:
    return content.startswith(b"PAR1")


def decode(content: bytes) -> str:
    from charset_normalizer import from_bytes

    match = from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in (text := str(match)):
        raise InputError("this is not text in UTF-8, UTF-16 or Windows-1252, nor an Excel or Parquet file")
    return (
        io.StringIO(text.removeprefix("\ufeff"), newline=None).read() if "\r" in text else text.removeprefix("\ufeff")
    )


def from_frame(frame: pd.DataFrame, note: str) -> Grid:
    """An index that holds labels becomes a column."""
    labelled = frame.index.name is not None or not pd.api.types.is_integer_dtype(frame.index)
    frame = frame.reset_index(allow_duplicates=True) if labelled else frame
    return Grid(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), True, [note])


def from_parquet(content: bytes) -> Grid:
    import pyarrow

    try:
        return from_frame(pd.read_parquet(io.BytesIO(content)), "a Parquet table")
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"this Parquet file cannot be read ({error})") from error


def from_workbook(content: bytes, sheet: str | int | None) -> Grid:
    # Faster readers turn an error such as #DIV/0! into a blank, which would pass for an unranked item.
    from openpyxl import load_workbook

    try:
        with (
            warnings.catch_warnings(action="ignore"),
            closing(load_workbook(io.BytesIO(content), read_only=True, data_only=True)) as book,
        ):
            sheets = {page.title: page for page in book.worksheets}
            for page in sheets.values():
                page.reset_dimensions()
            used = [
                name
                for name, page in sheets.items()
                if any(any(cell is not None for cell in row) for row in page.values)
            ]
            name = _sheet_name(list(sheets), used, sheet)
            columns = list(zip_longest(*sheets[name].values))
    except InputError:
        raise
    except Exception as error:  # A damaged workbook fails in whichever parser meets the damage.
        raise InputError(f"this is not a readable .xlsx file; save it as .xlsx or CSV ({error})") from error
    cells = pd.DataFrame(dict(enumerate(columns)), dtype=object)
    return Grid(cells.set_axis(cells.index + 1), False, [f"sheet {name!r}"])


def _sheet_name(names: list[str], used: list[str], wanted: str | int | None) -> str:
    if wanted is None and len(used) > 1:
        raise InputError(f"several sheets hold data: {listing(used, 20)}; choose one with --sheet")
    known = {str(number): name for number, name in enumerate(names, 1)} | {name: name for name in names}
    if wanted is not None and str(wanted) not in known:
        raise InputError(f"there is no sheet {wanted!r}; the sheets are {listing(names, 20)}")
    return (used or names)[0] if wanted is None else known[str(wanted)]


def is_json_lines(text: str) -> bool:
    return bool(re.match(r'\s*(\{\s*"|\[\s*[\["\d{])', text[:1000]))


def from_json_lines(text: str) -> Grid:
    """One value on each line, or one array of them all."""
    records: dict[int, Any] = {}
    with suppress(ValueError, RecursionError):
        whole = json.loads(text)
        if isinstance(whole, list) and all(isinstance(value, (dict, list)) for value in whole):
            text = "\n".join(map(json.dumps, whole))
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                record = json.loads(line)
                records[number] = record if isinstance(record, dict) else {"order": record}
        except (ValueError, RecursionError) as error:
            raise InputError(f"expected JSON Lines, with one whole value on each line ({error})", row=number) from error
    return Grid(pd.DataFrame(list(records.values()), index=list(records), dtype=object), True, ["JSON Lines"])


def from_delimited(text: str) -> Grid:
    """Cells stay text, so that `007` and `NA` can be names. Rows may have any lengths."""
    try:
        # A cell may itself hold a list or a decimal comma, so the delimiter is the one that splits the most rows.
        widths = {delimiter: _widths(text[:200_000], delimiter) for delimiter in _DELIMITERS}
        delimiter = max(
            widths,
            key=lambda key: (widths[key].total() - widths[key][1], max(widths[key].values(), default=0)),
        )
        content = text.encode()
        characters = np.frombuffer(content, np.uint8)
        line_starts = np.append(0, np.flatnonzero(characters[:-1] == ord("\n")) + 1)
        per_line = np.diff(
            np.searchsorted(np.flatnonzero(characters == ord(delimiter)), line_starts),
            append=text.count(delimiter),
        )
        width = max([int(per_line.max()) + 1, *widths[delimiter]])
        check_memory(f"a table of {len(line_starts):,} rows and {width:,} columns", 8 * width * len(line_starts))
        # The parser takes its width from the first row, and makes numbers of a column that holds nothing else.
        # Two rows of our own prevent both.
        ours = "\n".join([delimiter.join(map(str, range(width))), delimiter.join(["(text)"] * width), ""])
        options = {
            "dtype": "category",
            "na_filter": False,
            "skip_blank_lines": False,
            "skipinitialspace": True,
        }
        cells = pd.read_csv(
            io.BytesIO(ours.encode() + content), sep=delimiter, index_col=False, low_memory=False, **options
        )[1:]
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(
            f"this is not a well-formed table; check its quotation marks ({str(error).strip()})"
        ) from error
    note = f"text separated by {_DELIMITERS[delimiter]}" if width > 1 else "text"
    # An empty line is no response at all, unlike a row of empty cells.
    empty = characters[line_starts] == ord("\n")
    return Grid(cells[~empty] if empty.any() and len(empty) == len(cells) else cells, False, [note], delimiter)


def _widths(text: str, delimiter: str) -> Counter[int]:
    rows = csv.reader(io.StringIO(text[:131_000]), delimiter=delimiter, skipinitialspace=True)
    return Counter(len(row) for row in islice(rows, 300) if row)
