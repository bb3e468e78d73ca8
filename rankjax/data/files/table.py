"""From a grid to a table: the header is found, and what lies above it is set aside."""

import re
from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix

import numpy as np
import pandas as pd

from rankjax.data.cells import label, labels, parse_number
from rankjax.data.errors import InputError, listing
from rankjax.data.files.sources import Grid

_SAMPLE = 500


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
        rows = np.linspace(0, len(self.body) - 1, min(len(self.body), _SAMPLE)).round().astype(int)
        return _texts(self.body.iloc[rows]).T.tolist()

    def values(self, column: int) -> list[str]:
        """Some of a column's cells that are not blank. There are none only if the whole column is blank."""
        found = [text for text in self.sample[column] if text]
        return found or [text for text in labels(self.body.iloc[:, column].dropna().unique()[:_SAMPLE]) if text]

    def is_numeric(self, column: int) -> bool:
        """Whether most of a column is numbers. A few that are not should be reported, not explained away."""
        return _mostly_numbers(self.values(column))

    def is_index(self, column: int) -> bool:
        """Whether a column numbers the rows, and further than any rank could go."""
        values = self.sample[column]
        numbers = [int(text) for text in values if re.fullmatch("[0-9]{1,18}", text)]
        steps = set(np.diff(numbers)) if len(self.body) <= _SAMPLE else set(np.sign(np.diff(numbers)))
        return column == 0 and len(numbers) == len(values) > 2 and steps == {1} and numbers[-1] >= len(self.names)

    def column(self, column: int) -> pd.Series:
        values = self.body.iloc[:, column].rename(self.names[column]).reset_index(drop=True)
        if values.dtype == object and (nested := values.map(lambda cell: isinstance(cell, (list, dict, np.ndarray)))).any():
            return values.mask(nested, values.astype(str))
        return values

    def numbers(self, column: int) -> pd.Series:
        """A column with its decimal commas made points."""
        values = self.column(column)
        if pd.api.types.is_numeric_dtype(values):
            return values
        distinct = pd.Series(np.asarray(values.dropna().unique(), object)).astype(str)
        commas = distinct[distinct.str.contains(",", regex=False)]
        thousands = r"\s*[1-9]\d{0,2}[,.]\d{3}\s*"
        if len(commas) and self.delimiter != ";" and commas.str.fullmatch(thousands).all():
            at = int((values.astype(str) == commas.iloc[0]).argmax())
            cause = f"the comma in {commas.iloc[0]!r} could mark thousands or decimals; write the number without it"
            raise InputError(cause, row=at + 1, column=self.names[column])
        return values.astype("str").str.replace(r"^(\s*[+-]?\d*),(\d+\s*)$", r"\1.\2", regex=True) if len(commas) else values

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
        shared = commonprefix(names)
        if "[" in shared and all(name.endswith("]") for name in names):
            return [name[shared.rindex("[") + 1 : -1].strip() for name in names]
        return [name[shared.rindex(" - ") + 3 :] for name in names] if " - " in shared else names


def make_table(grid: Grid, header: bool | None, transpose: bool) -> tuple[Table, list[str], int]:
    """The table, notes on how it was found, and the number of blank rows among its data."""
    cells, notes = grid.cells, list(grid.notes)
    if cells.empty:
        raise InputError("there are no rankings: the table is empty")
    filled = pd.DataFrame({at: _filled(cells.iloc[:, at]) for at in range(cells.shape[1])}).to_numpy()
    used = filled.any(axis=1)
    if not used.any():
        raise InputError("there are no rankings: every row is blank")
    width = cells.shape[1] if grid.named else int(np.flatnonzero(filled.any(axis=0))[-1]) + 1
    blank_rows = cells.index[~used]
    cells = cells.iloc[:, :width] if used.all() else cells.iloc[used, :width]
    if not grid.named and (titles := _title_rows(cells)):
        notes.append(f"{titles} title row{'s' * (titles > 1)} skipped ({label(_first_text(cells))[:40]!r})")
        cells = cells.iloc[titles:]
    if transpose:
        top = [pd.DataFrame([list(cells.columns)], columns=cells.columns)] if grid.named else []
        cells = pd.DataFrame(pd.concat([*top, cells.astype(object)]).to_numpy().T, index=pd.RangeIndex(1, width + 1))
        notes.append("transposed")
    if grid.named and not transpose:
        rows = [] if isinstance(cells.columns, pd.RangeIndex) else [list(labels(cells.columns))]
    else:
        rows = _header_rows(cells, header)
        cells = cells.iloc[len(rows) :]
        notes += [] if len(rows) == 1 else [f"{len(rows)} header rows" if rows else "no header"]
    if cells.empty:
        raise InputError("there are no rankings: nothing follows the header (if there is no header, say --header no)")
    names = _merged(rows) if rows else [str(column + 1) for column in range(cells.shape[1])]
    headings = [" ".join([name, *(row[at] for row in rows if not row[at].startswith("{"))]) for at, name in enumerate(names)]
    blanks = 0 if transpose else int((blank_rows > cells.index[0]).sum())
    return Table(cells, names, headings, bool(rows), grid.delimiter), notes, blanks


def _texts(cells: pd.DataFrame) -> np.ndarray:
    cells = cells.astype(object)
    return np.frompyfunc(label, 1, 1)(np.where(cells.isna(), "", cells.to_numpy()))


def _first_text(cells: pd.DataFrame) -> str:
    return next(text for text in _texts(cells.iloc[:1])[0] if text)


def _filled(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        present = np.asarray(column.cat.categories.astype(str).str.strip() != "")
        return np.append(present, False)[column.cat.codes]
    present = column.notna()
    return (present if pd.api.types.is_numeric_dtype(column) else present & (column.astype(str).str.strip() != "")).to_numpy()


def _is_number(text: str) -> bool:
    return parse_number(text.replace(",", ".", 1), "rank") is not None


def _mostly_numbers(texts: list[str]) -> bool:
    return bool(texts) and 2 * sum(map(_is_number, texts)) >= len(texts)


def _recurs(texts: list[str], cells: pd.DataFrame) -> list[bool]:
    """Whether each text is a cell further down."""
    later = set(_texts(cells.iloc[:_SAMPLE]).ravel())
    return [text in later for text in texts]


def _title_rows(cells: pd.DataFrame) -> int:
    """Titles are short rows of words above the first wide row, and their text appears nowhere below."""
    top = _texts(cells.iloc[:30])
    counts = (top != "").sum(axis=1)
    for index, (row, count) in enumerate(zip(top[:-1], counts, strict=False)):
        texts = [text for text in row if text]
        first_only = count == 1 and bool(row[0])
        short = counts.max() > 1 and (first_only or (count == 2 and row[0].endswith(":") and bool(row[1])))
        if not short or _is_number(texts[0]) or any(_recurs(texts[:1], cells.iloc[index + 1 :])):
            return index
    return 0


def _header_rows(cells: pd.DataFrame, header: bool | None) -> list[list[str]]:
    top = _texts(cells.iloc[:_SAMPLE])
    rows: list[list[str]] = top[:4].tolist()
    if header is False:
        return []
    later = top[min(3, len(top) - 1) :] if len(top) > 1 else top[:0]
    numeric = [at for at in range(top.shape[1]) if _mostly_numbers([text for text in later[:, at] if text])]

    def words_over_numbers(row: list[str]) -> list[str]:
        return [row[at] for at in numeric if row[at] and not _is_number(row[at])]

    if header is None and 2 * len(words_over_numbers(rows[0])) <= sum(bool(rows[0][at]) for at in numeric):
        texts = [text for text in rows[0] if text]
        numbers, words = [text for text in texts if _is_number(text)], [text for text in texts if not _is_number(text)]
        mostly_numbers = 2 * len(numbers) > len(texts)
        if mostly_numbers and _like_data(numbers, top[1:, numeric]):
            return []
        if not mostly_numbers and not words_over_numbers(rows[0]) and any(_recurs(words, cells.iloc[1:])):
            return []
        if all(re.search(r"[;>]", word) for word in words) and len(texts) == len(words) == 1:
            return []

    # Survey tools add rows of question text, of items under a question, and of import codes.
    count = 1
    while count < min(3, len(rows) - 1):
        row, words = rows[count], words_over_numbers(rows[count])
        codes = all(text.startswith('{"') for text in row if text)
        no_numbers = len(words) > 1 and not any(_is_number(row[at]) for at in numeric if row[at] and rows[0][at])
        fills_gaps = count == 1 and any(row[at] and not rows[0][at] for at in numeric[1:])
        if not (codes or (no_numbers and (fills_gaps or sum(" - " in word for word in words) > 1))):
            break
        count += 1
    return rows[:count]


def _like_data(numbers: list[str], below: np.ndarray) -> bool:
    """Whether a first row of numbers is like the rows below, as opposed to years or ids that name the columns."""
    def values(texts: list[str]) -> np.ndarray:
        found = np.array([parse_number(text.replace(",", ".", 1), "rank") for text in texts], float)
        return found[np.isfinite(found)]

    first, rest = values(numbers), values([text for text in below.ravel() if text])
    if not len(first) or not len(rest):
        return True
    if (first != first.round()).any():
        return True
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
