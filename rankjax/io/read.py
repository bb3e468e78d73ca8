"""`read`: rankings from a file, standard input or a data frame."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rankjax.data import build
from rankjax.data.cells import labels
from rankjax.data.errors import InputError, check_choice, listing
from rankjax.data.limits import check_memory
from rankjax.data.rankings import Rankings
from rankjax.io import layouts, preflib, sources
from rankjax.io.header import make_table
from rankjax.io.item_features import with_feature_table
from rankjax.io.options import CHOICES, OPTIONS


def read(source: Any, **options: Any) -> Rankings:
    """Read rankings. The result's `notes` say how they were read.

    Args:
        source: the path of a CSV, TSV, Excel, Parquet, JSON Lines or PrefLib file; "-" for standard input; an
            open file; or a pandas, Polars or Arrow table.
        options: the command line's reading options, such as `unranked="below"` or `layout="orders"`.
    """
    if unknown := sorted(options.keys() - OPTIONS.keys()):
        raise InputError(f"unknown reading option {listing(unknown)}; the options are {listing(OPTIONS, 30)}")
    options = {
        name: value for name, value in options.items() if value is not None and (value is not False or name == "header")
    }
    for name in options.keys() & CHOICES.keys():
        check_choice(name, options[name], CHOICES[name])
    with _naming(source):
        found = _open(source, options)
        return (
            _from_grid(found, options)
            if isinstance(found, sources.Grid)
            else _finish(*preflib.parse(found), options, "a PrefLib file")
        )


def _open(source: Any, options: dict[str, Any]) -> sources.Grid | str:
    """A table's cells, or the text of a PrefLib file."""
    is_path = isinstance(source, (str, os.PathLike))
    if not is_path and not hasattr(source, "read"):
        return sources.from_frame(build.as_frame(source), "a data frame")
    content = _content(source)
    if sources.is_workbook(content):
        return sources.from_workbook(content, options.pop("sheet", None))
    if sources.is_parquet(content):
        return sources.from_parquet(content)
    text = sources.decode(content)
    if not text or text.isspace():
        raise InputError("the file is empty")
    if preflib.looks_like(text) or (is_path and Path(source).suffix.lower() in preflib.SUFFIXES):
        return text
    return sources.from_json_lines(text) if sources.is_json_lines(text) else sources.from_delimited(text)


@contextmanager
def _naming(source: Any) -> Iterator[None]:
    """Add a file's name to the errors that do not have one yet."""
    try:
        yield
    except InputError as error:
        if error.file is None and isinstance(source, (str, os.PathLike)):
            error.file = "standard input" if source == "-" else str(source)
        raise


def _with_item_features(data: Rankings, source: Any, *, declared: bool) -> Rankings:
    if not isinstance(source, (str, os.PathLike)) and not hasattr(source, "read"):
        return data.with_item_features(source)
    with _naming(source):
        try:
            grid = _open(source, {})
            if not isinstance(grid, sources.Grid):
                raise InputError("expected a table with a row for each item")
            table, _, _ = make_table(grid, None if grid.named else True, False, {"layout": "long"})
        except InputError as error:
            raise InputError(
                f"item features need a file with one table, a header, and a row for each item ({error.cause})"
            ) from error
        try:
            return with_feature_table(data, table, declared=declared)
        except InputError as error:
            error.row = error.row and int(table.body.index[error.row - 1])
            error.file = str(source) if isinstance(source, (str, os.PathLike)) else "the item features"
            raise


def read_names(path: str, data: Rankings) -> list[str]:
    """An order of the data's items, from a file with a name on each line."""
    with _naming(path):
        names = [name for name in labels(sources.decode(_content(path)).split("\n")) if name]
        # A spreadsheet puts quotes around a name that holds a comma.
        names = [name if name in data.items else name.removeprefix('"').removesuffix('"') for name in names]
        data.order_of(names)
    return names


def _content(source: Any) -> bytes:
    if isinstance(source, str) and source == "-":
        source = sys.stdin.buffer
    if hasattr(source, "read"):
        content = source.read()
        return content.encode() if isinstance(content, str) else content
    try:
        check_memory("reading this file", 10 * Path(source).stat().st_size)
        return Path(source).read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})") from error


def _from_grid(grid: sources.Grid, options: dict[str, Any]) -> Rankings:
    transpose = options.pop("transpose", False)
    header = None if grid.named and not transpose else options.pop("header", None)
    table, notes, blanks = make_table(grid, None if header is None else header in ("yes", True), transpose, options)
    reading = layouts.Reading(table, options)
    try:
        layout = options.pop("layout", None) or layouts.layout_of(reading)
        entries = layouts.READERS[layout](reading)
        unused = [
            at
            for at in range(len(table.names))
            if at not in reading.used and (table.values(at) or (table.has_header and table.names[at]))
        ]
        notes += reading.notes
        if unused:
            notes.append(f"not used: {listing((table.names[at][:30] for at in unused), 6)}")
        data = _finish(entries, reading.found | {"notes": notes}, options, f"this table of {layout}")
    except InputError as error:
        if error.file is None:
            error.row, error.transposed = error.row and int(table.body.index[error.row - 1]), transpose
        raise
    return data if layout == "long" else replace(data, skipped=data.skipped + blanks)


def _finish(entries: build.Entries, found: dict[str, Any], options: dict[str, Any], kind: str) -> Rankings:
    meaning: dict[str, Any] = {
        name: options.pop(name) for name in ("unranked", "ties", "weights_are") if name in options
    }
    if not entries.distinct:
        meaning["repeats"] = options.pop("repeats", "error")
    item_features = options.pop("item_features", None)
    if options:
        raise InputError(f"the option --{next(iter(options)).replace('_', '-')} does not apply to {kind}")
    if found.get("unranked", meaning.get("unranked")) != meaning.get("unranked", found.get("unranked")):
        raise InputError(f"in {kind}, items left out are always {found['unranked']}; drop the option --unranked")
    data = Rankings.from_entries(entries, **(found | meaning))
    notes = [*data.notes]
    if not data.complete:
        notes.append("items left out come after the listed ones" if data.below else "items left out were absent")
    if data.tailed.any():
        notes.append(f"{np.count_nonzero(data.in_tail):,} entries such as DNF finish behind the rest in unknown order")
    data = replace(data, notes=tuple(notes))
    return data if item_features is None else _with_item_features(data, item_features, declared=entries.declared)
