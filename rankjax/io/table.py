"""Cells under headings, and ways to find and read their columns."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rankjax.data.cells import factorize, label, labels, parse_number, plain
from rankjax.data.errors import InputError, Remedy, likely_names

#: The number of rows that are looked at to tell what a column holds.
SAMPLE = 500
#: A whole number as a program writes it from a column of floats.
DOTTED = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")


@dataclass(frozen=True)
class Grid:
    """Cells, indexed by their row in the file, from 1. Blank cells are missing values or blank text."""

    cells: pd.DataFrame
    #: Whether the format names its columns. If not, any header is still among the cells.
    named: bool
    delimiter: str | None = None


@dataclass(frozen=True)
class Table:
    """Columns are known by position. `body` is indexed by row in the file, and has no blank rows."""

    body: pd.DataFrame
    #: Each column's heading, or its position from 1 if there is no header.
    names: list[str]
    #: The rows of the header as they stand in the file.
    header: list[list[str]]
    delimiter: str | None = None
    #: The number of responses that were left out of the body.
    skipped: int = 0
    #: The codes of the cells that mean no answer.
    missing: frozenset[str] = frozenset()
    #: Whether `2.0` is the name `2`.
    whole_names: bool = False
    #: "point" or "comma". Without it, a number with either mark must leave no doubt.
    decimal: str | None = None
    #: Work that both detection and parsing need.
    memo: dict[Any, Any] = field(default_factory=dict, init=False)

    @cached_property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.body, copy=False).set_axis(self.names, axis=1)

    @cached_property
    def sample(self) -> list[list[str]]:
        """For each column, the answers in evenly spaced rows."""
        rows = np.linspace(0, len(self.body) - 1, min(len(self.body), SAMPLE)).round().astype(int)
        found = texts(self.body.iloc[rows]).T.tolist()
        return [list(map(self._answer, column)) for column in found] if self.missing or self.whole_names else found

    def sample_rows(self, columns: Iterable[int]) -> list[tuple[str, ...]]:
        """The sample of these columns, row by row."""
        return list(zip(*(self.sample[at] for at in columns), strict=True))

    def values(self, column: int) -> list[str]:
        """Some of a column's answers that are not blank. There are none only if the whole column is blank."""
        found = [text for text in self.sample[column] if text]
        return found or [text for text in labels(self.answers(column).dropna().unique()[:SAMPLE]) if text]

    def is_numeric(self, column: int) -> bool:
        """Whether most of a column is numbers. A few that are not should be reported, not explained away."""
        return mostly_numbers(self.values(column))

    def column(self, column: int) -> pd.Series:
        values = self.body.iloc[:, column].rename(self.names[column]).reset_index(drop=True)
        if (
            values.dtype == object
            and (nested := values.map(lambda cell: isinstance(cell, (list, dict, np.ndarray)))).any()
        ):
            return values.mask(nested, values.astype(str))
        return values

    def answers(self, column: int) -> pd.Series:
        """A column with blanks for the cells that mean no answer."""
        values = self.column(column)
        return _mapped(values, self._answer) if self.missing or self.whole_names else values

    def _answer(self, text: str) -> str:
        if code(text) in self.missing:
            return ""
        return whole[1] if self.whole_names and (whole := DOTTED.fullmatch(text)) else text

    def numbers(self, column: int, *, answers: bool = True) -> pd.Series:
        """A column with decimal points and no marks for thousands."""
        values = self.answers(column) if answers else self.column(column)
        if pd.api.types.is_numeric_dtype(values):
            return values
        cells = distinct_texts(values)

        def matching(pattern: str) -> list[str]:
            return cells.filter(pc.match_substring_regex(cells, rf"^\s*[+-]?{pattern}\s*$")).to_pylist()

        commas = matching(r"\d*,\d+") if pc.any(pc.match_substring(cells, ",")).as_py() else []
        thousands = r"[1-9]\d{0,2}%s\d{3}"
        if self.decimal is None:
            doubtful = [] if self.delimiter == ";" or not commas or commas != matching(thousands % ",") else commas
            if self.delimiter == ";" and not commas and len(dots := matching(thousands % r"\.")):
                doubtful = dots if dots == matching(r"\d*\.\d+") and matching(r"\d{3}") else []
            if self.decimal_commas:
                doubtful = matching(thousands % r"\.")
            if doubtful and len(rows := np.flatnonzero(values.astype(str).isin(doubtful))):
                raise InputError(
                    f"the mark in {label(values.iloc[rows[0]])!r} could mean thousands or decimals",
                    Remedy({"decimal": "point"}, "1.234 is a fraction, and 1,234 is over a thousand"),
                    Remedy({"decimal": "comma"}, "1,234 is a fraction, and 1.234 is over a thousand"),
                    row=int(rows[0]) + 1,
                    column=str(values.name),
                )
        elif (mark := {"point": ",", "comma": r"\."}[self.decimal]) and matching(
            rf"\d{{1,3}}({mark}\d{{3}})+([.,]\d+)?"
        ):
            values = _mapped(values, lambda text: re.sub(rf"(?<=\d){mark}(?=\d{{3}}(?!\d))", "", text))
            commas = [","]
        if self.decimal == "point" or not commas:
            return values
        return _mapped(values, lambda text: re.sub(r"^([+-]?\d*),(\d+)$", r"\1.\2", text))

    @cached_property
    def decimal_commas(self) -> bool:
        """Whether some number has a comma that cannot mark thousands."""
        return any(
            re.fullmatch(r"-?(\d+,(\d{1,2}|\d{4,})|0,\d+)", text)
            for column in self.sample
            for text in set(column)
            if "," in text
        )

    def find(self, name: str, option: str) -> int:
        """The column with this heading in any case, or with this text in any row of the header, or at this position."""
        wanted = label(name)
        for row in (self.names, *self.header):
            for fold in (str, str.casefold):
                found = [column for column, text in enumerate(row) if fold(text) == fold(wanted)]
                if len(found) > 1:
                    remedies = (Remedy({option: self._position(at)}, f"the one in column {at + 1}") for at in found[:6])
                    raise InputError(f"--{option}: {len(found)} columns are called {wanted!r}", *remedies)
                if found:
                    return found[0]
        if (position := re.fullmatch("#?([0-9]{1,9})", wanted)) and 1 <= int(position[1]) <= len(self.names):
            return int(position[1]) - 1
        raise InputError(f"--{option}: no column is called {wanted!r}; {likely_names(wanted, self.names)}")

    def reference(self, column: int) -> str:
        """What `find` takes for this column."""
        choices = (row[column] for row in (self.names, *self.header) if row.count(row[column]) == 1)
        return next((text for text in choices if 0 < len(text) < 60 and text != "none"), self._position(column))

    def _position(self, column: int) -> str:
        number = str(column + 1)
        return f"#{number}" if any(number in row for row in self.header) else number

    def named(self, *names: str) -> int | None:
        """The first column with one of these lower-case headings, in any row of the header."""
        rows = (self.names, *self.header[:1])
        return next((column for row in rows for column, text in enumerate(row) if text.casefold() in names), None)


def code(text: str) -> str:
    """A cell as codes are compared: `-99.0` is `-99`, and case does not matter."""
    return whole[1] if (whole := DOTTED.fullmatch(word := plain(text))) else word


def distinct_texts(values: pd.Series) -> pa.Array:
    """Those of the header, or of other rows that were left out, may be among them."""
    distinct = pd.Index(values) if isinstance(values.dtype, pd.StringDtype) else factorize(values)[1]
    cells = pa.array(distinct if distinct.inferred_type == "string" else list(map(str, distinct)), pa.large_string())
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def _mapped(values: pd.Series, change: Callable[[str], str]) -> pd.Series:
    """The work is done once for each distinct cell."""
    codes, distinct = factorize(values)
    recode, changed = pd.factorize(np.array([change(text) or None for text in labels(distinct)], object))
    codes = np.append(recode, -1).astype(np.promote_types(codes.dtype, np.int8))[codes]
    return pd.Series(
        pd.Categorical.from_codes(codes, pd.Index(changed, dtype=object), validate=False), name=values.name
    )


def texts(cells: pd.DataFrame) -> np.ndarray:
    values = cells.to_numpy(object)
    return np.frompyfunc(lambda cell: _label(cell) if type(cell) is str else label(cell), 1, 1)(
        np.where(pd.isna(values), "", values)
    )


_label = lru_cache(maxsize=4096)(label)


@lru_cache(maxsize=4096)
def is_number(text: str) -> bool:
    return parse_number(text.replace(",", ".", 1), "rank") is not None


def mostly_numbers(cells: list[str]) -> bool:
    """`T3` is a tied third place among other ranks, but `t1`, `t2`, `t3` on their own are names."""
    if len(set(cells)) == len(cells) and all(re.fullmatch(r"[tT]-?\d+", text) for text in cells):
        return False
    return 2 * sum(map(is_number, cells)) >= len(cells)
