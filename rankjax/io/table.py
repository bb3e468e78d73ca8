"""A table of cells under headings, and ways to find and read its columns."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from os.path import commonprefix

import numpy as np
import pandas as pd

from rankjax.data.cells import label, labels, parse_number
from rankjax.data.errors import InputError, listing

#: The number of rows that are looked at to tell what a column holds.
SAMPLE = 500

_THOUSANDS = r"\s*[1-9]\d{0,2}[.]\d{3}\s*"


@dataclass(frozen=True)
class Table:
    """Columns are known by position. `body` is indexed by row in the file, and has no blank rows."""

    body: pd.DataFrame
    #: Each column's heading, or its position from 1 if there is no header.
    names: list[str]
    #: All the text above each column.
    headings: list[str]
    has_header: bool
    delimiter: str | None = None

    @cached_property
    def sample(self) -> list[list[str]]:
        """For each column, the text of evenly spaced rows."""
        rows = np.linspace(0, len(self.body) - 1, min(len(self.body), SAMPLE)).round().astype(int)
        return texts(self.body.iloc[rows]).T.tolist()

    @cached_property
    def decimal_commas(self) -> bool:
        """Whether some number has a comma that cannot mark thousands."""
        return any(
            re.fullmatch(r"-?(\d+,(\d{1,2}|\d{4,})|0,\d+)", text) for column in self.sample for text in set(column)
        )

    def values(self, column: int) -> list[str]:
        """Some of a column's cells that are not blank. There are none only if the whole column is blank."""
        found = [text for text in self.sample[column] if text]
        return found or [text for text in labels(self.body.iloc[:, column].dropna().unique()[:SAMPLE]) if text]

    def is_numeric(self, column: int) -> bool:
        """Whether most of a column is numbers. A few that are not should be reported, not explained away."""
        return mostly_numbers(self.values(column))

    def is_index(self, column: int) -> bool:
        """Whether a column numbers the rows, and further than any rank could go."""
        values = self.sample[column]
        numbers = [int(text) for text in values if re.fullmatch("[0-9]{1,18}", text)]
        steps = set(np.diff(numbers)) if len(self.body) <= SAMPLE else set(np.sign(np.diff(numbers)))
        return (
            column == 0
            and self.has_header
            and len(numbers) == len(values) > 2
            and steps == {1}
            and numbers[-1] >= len(self.names)
        )

    def column(self, column: int) -> pd.Series:
        values = self.body.iloc[:, column].rename(self.names[column]).reset_index(drop=True)
        if (
            values.dtype == object
            and (nested := values.map(lambda cell: isinstance(cell, (list, dict, np.ndarray)))).any()
        ):
            return values.mask(nested, values.astype(str))
        return values

    def numbers(self, column: int) -> pd.Series:
        """A column with its decimal commas made points."""
        values = self.column(column)
        if pd.api.types.is_numeric_dtype(values):
            return values
        present = values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else values.dropna().unique()
        if self.delimiter == ";" and not self.decimal_commas:
            cells = pd.Series(np.asarray(present, object)).astype(str)
            dotted = cells[cells.str.contains(".", regex=False)]
            if len(dotted) and dotted.str.fullmatch(_THOUSANDS).all() and cells.str.fullmatch(r"\s*\d{3}\s*").any():
                raise self._doubtful(values, dotted.iloc[0])
        if not self.decimal_commas and not any("," in str(text) for text in present):
            return values
        distinct = pd.Series(np.asarray(values.dropna().unique(), object)).astype(str)
        commas = distinct[distinct.str.contains(",", regex=False)]
        doubtful = distinct[distinct.str.fullmatch(_THOUSANDS)] if self.decimal_commas else commas[:0]
        if (
            self.delimiter != ";"
            and commas.str.fullmatch(r"\s*[1-9]\d{0,2},\d{3}\s*").all()
            and not self.decimal_commas
        ):
            doubtful = commas
        if len(doubtful):
            raise self._doubtful(values, doubtful.iloc[0])
        return (
            values.astype("str").str.replace(r"^(\s*[+-]?\d*),(\d+\s*)$", r"\1.\2", regex=True)
            if len(commas)
            else values
        )

    def _doubtful(self, values: pd.Series, text: str) -> InputError:
        cause = f"the mark in {text!r} could mean thousands or decimals; write it without that"
        return InputError(cause, row=int((values.astype(str) == text).argmax()) + 1, column=str(values.name))

    def find(self, name: str, option: str) -> int:
        """The column with this heading, whatever its case."""
        wanted = label(name)
        for matches in (lambda text: text == wanted, lambda text: text.casefold() == wanted.casefold()):
            found = [column for column, text in enumerate(self.names) if matches(text)]
            if len(found) > 1:
                raise InputError(f"--{option}: {len(found)} columns are called {wanted!r}; rename all but one")
            if found:
                return found[0]
        raise InputError(f"--{option}: no column is called {wanted!r}; the columns are {listing(self.names, 20)}")

    def named(self, *names: str) -> int | None:
        """The first column with one of these lower-case headings."""
        return next((column for column, text in enumerate(self.names) if text.casefold() in names), None)

    def select(self, text: str) -> list[int]:
        """The columns that `--columns` picks."""
        if span := re.fullmatch(r"(\d{1,9})-(\d{1,9})", text):
            if not 1 <= int(span[1]) <= int(span[2]) <= len(self.names):
                raise InputError(f"--columns {text} is not a range within the {len(self.names)} columns")
            return list(range(int(span[1]) - 1, int(span[2])))
        found = [column for column, heading in enumerate(self.headings) if label(text).casefold() in heading.casefold()]
        if not found:
            raise InputError(f"--columns: no heading holds {text!r}; the columns are {listing(self.names, 20)}")
        return found

    def questions(self, columns: list[int]) -> dict[str, list[int]]:
        """The columns that share a question, as in `question [item]` or `question - item`."""
        groups: dict[str, list[int]] = {}
        for column in columns:
            name = self.names[column]
            if match := re.fullmatch(r"(.*?) ?\[.+\]", name) or re.fullmatch(r"(.+?) - .+", name):
                groups.setdefault(match[1], []).append(column)
        return {question: members for question, members in groups.items() if len(members) > 1}

    def item_names(self, columns: list[int]) -> list[str]:
        """The headings, less any question that they all share."""
        names = [self.names[column] for column in columns]
        shared = commonprefix(names)  # noqa: RUF071 - these are headings, not paths
        if not self.has_header:
            return [str(number + 1) for number in range(len(names))]
        if all(name.endswith("]") and "[" in name for name in names):
            inner = [name[(shared if "[" in shared else name).rindex("[") + 1 : -1].strip() for name in names]
            return inner if len(set(inner)) == len(inner) else names
        return [name[shared.rindex(" - ") + 3 :] for name in names] if " - " in shared else names


def texts(cells: pd.DataFrame) -> np.ndarray:
    cells = cells.astype(object)
    return np.frompyfunc(label, 1, 1)(np.where(cells.isna(), "", cells.to_numpy()))


@lru_cache(maxsize=4096)
def is_number(text: str) -> bool:
    return parse_number(text.replace(",", ".", 1), "rank") is not None


def mostly_numbers(cells: list[str]) -> bool:
    return bool(cells) and 2 * sum(map(is_number, cells)) >= len(cells)
