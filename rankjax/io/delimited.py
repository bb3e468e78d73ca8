"""Delimited text as a grid. Cells stay text, so that `007` and `NA` can be names, and rows may have any lengths."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from rankjax.data.errors import InputError
from rankjax.data.limits import check_memory
from rankjax.io.plan import Plan
from rankjax.io.table import Grid

_DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars"}
_WORDS = {"tab": "\t", "\\t": "\t", "space": " "}


def grid(content: bytes, delimiter: str | None, plan: Plan) -> Grid:
    """From UTF-8 with line feeds."""
    delimiter = delimiter and _WORDS.get(delimiter, delimiter)
    if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\n\r\0'):
        raise InputError(f"--delimiter takes one character, tab or space, not {delimiter!r}")
    if delimiter == " ":
        content = re.sub(rb"(?m)^[ \t]+|[ \t]+$", b"", content)
        content = re.sub(rb'("[^"]*")|[ \t]+', lambda found: found[1] or b" ", content)
    try:
        # A cell may itself hold a list or a decimal comma, so the delimiter is the one that splits the most rows.
        starts = {mark: _first_rows(content, mark) for mark in delimiter or _DELIMITERS}
        widths = {mark: Counter(map(len, rows)) for mark, rows in starts.items()}
        mark = max(widths, key=lambda key: (widths[key].total() - widths[key][1], max(widths[key].values(), default=0)))
        if b'"' in content and f'{mark} "'.encode() in content:
            content = re.sub(rf'("[^"]*")|(?<={re.escape(mark)}) +(?=")'.encode(), rb"\1", content)
        width = max(widths[mark], key=widths[mark].__getitem__, default=1)
        columns = zip(*(row for row in starts[mark] if len(row) == width), strict=True)
        varied = {at for at, column in enumerate(columns) if len(set(column)) > max(100, 0.95 * len(column))}
        cells = _cells(content, mark, width, varied)
    except (csv.Error, pa.ArrowInvalid) as error:
        raise InputError(f"this is not a well-formed table; check its quotation marks ({str(error)[:100]})") from error
    words = f"text separated by {_DELIMITERS.get(mark, repr(mark))}" if cells.shape[1] > 1 else "text"
    plan.say(words, delimiter={"\t": "tab", " ": "space"}.get(mark, mark))
    # An empty line is no response at all, unlike a row of empty cells.
    if (
        (cells.iloc[:, 0] == "").any()
        and b"\n\n" in content
        and len(lines := content.removesuffix(b"\n").split(b"\n")) == len(cells)
    ):
        cells = cells[np.fromiter(map(bool, lines), bool)]
    return Grid(cells, named=False, delimiter=mark)


def _first_rows(content: bytes, delimiter: str) -> list[list[str]]:
    rows = csv.reader(
        io.StringIO(content[:131_000].decode(errors="ignore")), delimiter=delimiter, skipinitialspace=True
    )
    return [row for row in islice(rows, 300) if row]


def _cells(content: bytes, delimiter: str, width: int, varied: set[int]) -> pd.DataFrame:
    """Columns are categorical, but for the `varied` ones, whose cells seldom repeat.

    Arrow wants rows of one width. Others are set aside, padded, parsed on their own, and put back in place.
    """
    _check_size(content, width)
    quoted = b'"' in content
    # An open quotation mark swallows the rest of the file, and with it this last row.
    last = f"{delimiter * (width - 1)}end\n".encode() if quoted else b""
    content, aside = content + (last if content.endswith(b"\n") else b"\n" + last), []
    try:
        table = _parse(content, delimiter, width, varied, None)
    except pa.ArrowInvalid:
        table = _parse(content, delimiter, width, varied, lambda row: aside.append(row) or "skip")  # type: ignore[func-returns-value]
    count = len(table) + len(aside)
    if quoted and ((aside and aside[-1].number == count) or table[width - 1][-1].as_py() != "end"):
        raise InputError("a quotation mark opens here and is never closed", row=count)
    if aside:
        widest = max(width, *(row.actual_columns for row in aside))
        _check_size(content, widest)
        padded = "".join(f"{row.text}{delimiter * (widest - row.actual_columns)}\n" for row in aside)
        place = np.array([row.number - 1 for row in aside])
        table = pa.concat_tables(
            [table, _parse(padded.encode(), delimiter, widest, varied, None)], promote_options="default"
        )
        table = table.take(np.argsort(np.concatenate([np.delete(np.arange(count), place), place])))
    cells = table.slice(0, count - quoted).to_pandas(types_mapper={pa.large_string(): pd.StringDtype("pyarrow")}.get)
    del table
    pa.default_memory_pool().release_unused()
    return cells.set_axis(pd.RangeIndex(1, len(cells) + 1))


def _check_size(content: bytes, columns: int) -> None:
    """A narrow table takes memory in step with its text, which has been checked."""
    rows = content.count(b"\n") + 1 if columns > 50 else 0
    check_memory(f"a table of {rows:,} rows and {columns:,} columns", 8 * rows * columns)


def _parse(content: bytes, delimiter: str, width: int, varied: set[int], set_aside: Any) -> pa.Table:
    names = [str(at) for at in range(width)]
    coded = pa.dictionary(pa.int32(), pa.string())
    types = {name: pa.large_string() if at in varied else coded for at, name in enumerate(names)}
    # Arrow knows the number of a row only on one thread.
    reading = pa.csv.ReadOptions(column_names=names, use_threads=set_aside is None, block_size=max(2**21, 2000 * width))
    return pa.csv.read_csv(
        pa.BufferReader(content),
        reading,
        pa.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=b'"' in content,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pa.csv.ConvertOptions(check_utf8=False, column_types=types),
    )
