"""Finding a table in a grid: which rows are titles, which are the header, and which are data."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data.cells import label, labels, parse_number
from rankjax.data.errors import InputError, Remedy, joined, listing
from rankjax.io.detect.headings import common_start, is_usual, place_of, tag_of
from rankjax.io.options import CHOICES, several
from rankjax.io.plan import Plan
from rankjax.io.table import SAMPLE, Grid, Table, code, is_number, mostly_numbers, texts

_SUMMARIES = ("total", "totals", "sum", "mean", "average", "median", "mean rank", "average rank")
_ROWS = {"no": 0, "yes": 1, "2": 2, "3": 3}
_IMPORT_CODE = ('{"', "{'")


def table_in(grid: Grid, options: dict[str, Any], plan: Plan) -> Table:
    """The options that are used are removed."""
    transpose = options.pop("transpose", False)
    in_cells = transpose or not grid.named
    count = _ROWS.get(options.pop("header", None)) if in_cells else None
    cells, blank_rows = _trimmed(grid, count == 0, options, plan)
    if transpose:
        cells, count = _transposed(cells, grid.named, count, options, plan)
    if in_cells:
        rows = _header_rows(cells, count, options)
        cells = cells.iloc[len(rows) :]
        words = {0: "no header", 1: "a header"}.get(len(rows), f"{len(rows)} header rows")
        given = {} if options.get("layout") == "orders" and transpose else {"header": list(_ROWS)[len(rows)]}
        plan.say(words, usual=len(rows) == 1, **given)
    else:
        rows = [] if isinstance(cells.columns, pd.RangeIndex) else [list(labels(cells.columns))]
    if cells.empty:
        raise InputError("there are no rankings: nothing follows the header", Remedy({"header": "no"}, "it is none"))
    if len(rows) == 1 and not grid.named and not transpose:
        rows = [_aligned(rows[0], cells)]
    if rows:
        _check_no_summary(cells, several(options.get("names", [])))
    missing, decimal = several(options.pop("missing", [])), options.pop("decimal", None)
    if missing:
        plan.say(f"{listing(missing)} for no answer", missing=joined(missing))
    if decimal:
        plan.say(f"decimal {decimal}s", decimal=decimal)
    return Table(
        cells,
        _merged(rows) if rows else [str(column + 1) for column in range(cells.shape[1])],
        rows,
        grid.delimiter,
        skipped=0 if transpose else int((blank_rows > cells.index[0]).sum()),
        missing=frozenset(map(code, labels(missing))),
        decimal=decimal,
    )


def _trimmed(grid: Grid, headerless: bool, options: dict[str, Any], plan: Plan) -> tuple[pd.DataFrame, pd.Index]:
    """The cells without titles, blank rows and blank columns at the right; and the numbers of the blank rows."""
    cells = grid.cells
    used, columns = np.zeros(len(cells), bool), []
    for at in range(cells.shape[1]):
        used |= (filled := _filled(cells.iloc[:, at]))
        columns += [at] if filled.any() else []
    if not columns:
        raise InputError("there are no rankings: every row is blank")
    width, blank_rows = cells.shape[1] if grid.named else columns[-1] + 1, cells.index[~used]
    cells = cells.iloc[:, :width] if used.all() else cells.iloc[used, :width]
    if grid.named:
        return cells, blank_rows
    titles = options.pop("skip_rows", None)
    if titles is not None and not (str(titles).isdecimal() and int(titles) < len(cells)):
        raise InputError(f"--skip-rows takes a number from 0 to {len(cells) - 1}, not {titles!r}")
    if titles := int(titles) if titles is not None else 0 if headerless else _title_rows(cells, columns[0]):
        first = " ".join(texts(cells.iloc[:1])[0]).strip()[:40]
        plan.say(f"{titles} title row{'s' if titles > 1 else ''} skipped ({first!r})", skip_rows=titles)
    return cells.iloc[titles:], blank_rows


def _transposed(
    cells: pd.DataFrame, named: bool, count: int | None, options: dict[str, Any], plan: Plan
) -> tuple[pd.DataFrame, int | None]:
    """The cells, and the number of their header rows if that is known."""
    plan.say("transposed", transpose=True)
    top = [pd.DataFrame([list(cells.columns)], columns=cells.columns)] if named else []
    turned = pd.concat([*top, cells.astype(object)]).to_numpy().T
    cells = pd.DataFrame(turned, index=pd.RangeIndex(1, len(turned) + 1), dtype=object)
    first = texts(cells.iloc[:1])[0].tolist()
    if options.get("layout") != "orders":
        return cells, 1 if count is None and not is_number(first[0] or "blank") else count
    # Each column lists items. The file's header names the lists, and a first column may number the places.
    places = [(place_of(text) or ("", 0))[1] for text in first[1:] if text]
    numbered = len(places) > 1 and places == list(range(1, len(places) + 1))
    if count or named or numbered:
        options.setdefault("ranker", "#1")
    elif count == 0:
        options.setdefault("columns", f"1-{len(first)}")
    return cells, int(numbered)


def _check_no_summary(cells: pd.DataFrame, names: list[str]) -> None:
    last = texts(cells.iloc[-1:, :1])[0, 0]
    if last.casefold().rstrip(":") in _SUMMARIES and last not in (*names, *texts(cells.iloc[:-1, :1][:SAMPLE]).ravel()):
        cause = f"{last!r} looks like a summary of the rankings, not one of them; delete that row"
        raise InputError(cause, Remedy({"names": joined([last])}, "it is a name"), row=int(cells.index[-1]))


def _filled(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        blank = np.flatnonzero(column.cat.categories.astype(str).str.strip() == "")
        return np.isin(
            column.array.codes, np.append(blank, -1).astype(column.array.codes.dtype), invert=True, kind="sort"
        )
    if pd.api.types.is_numeric_dtype(column):
        return column.notna().to_numpy()
    text = column if isinstance(column.dtype, pd.StringDtype) else column.astype(str).mask(column.isna(), "")
    return (text.str.strip().fillna("") != "").to_numpy(bool)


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


def _header_rows(cells: pd.DataFrame, count: int | None, options: Mapping[str, Any]) -> list[list[str]]:
    top = texts(cells.iloc[:SAMPLE])
    rows: list[list[str]] = top[:4].tolist()
    later = top[min(3, len(top) - 1) :] if len(top) > 1 else top[:0]
    numeric = [at for at in range(top.shape[1]) if mostly_numbers([text for text in later[:, at] if text])]
    if count not in (None, 1):
        return rows[:count]
    if count is None and not _is_header(rows[0], numeric, cells.iloc[1:], options):
        return []

    # Survey tools add rows of question text, of items under a question, and of import codes.
    count = 1
    while count < min(3, len(rows)):
        row = rows[count]
        words = [row[at] for at in numeric if row[at] and not is_number(row[at])]
        codes = any(map(_is_import_codes, rows[count:3]))
        no_numbers = len(words) > 1 and not any(is_number(row[at]) for at in numeric if row[at] and rows[0][at])
        fills_gaps = count == 1 and any(row[at] and not rows[0][at] for at in numeric[1:])
        asks = sum(" - " in word for word in words) > 1 or _is_older_qualtrics(rows[:2])
        if not (codes or (no_numbers and (fills_gaps or asks))):
            break
        count += 1
    return rows[:count]


def _is_import_codes(row: list[str]) -> bool:
    return 2 * sum(text.startswith(_IMPORT_CODE) and "Id" in text for text in row) > sum(map(bool, row))


def _is_older_qualtrics(rows: list[list[str]]) -> bool:
    return len(rows) > 1 and ("ResponseID" in rows[1] or rows[-1][0].startswith("{'"))


def _is_header(row: list[str], numeric: list[int], rest: pd.DataFrame, options: Mapping[str, Any]) -> bool:
    """Whether the first row is a header. Where that cannot be told and a ranking is at stake, ask."""
    cells, layout = [text for text in row if text], options.get("layout")
    over_numbers = [row[at] for at in numeric if row[at]]
    named = {
        label(text).casefold()
        for name, value in options.items()
        if name not in (*CHOICES, "missing", "names", "separator", "outcomes")
        for text in (value, *several(value))
    }
    # "1st" and "Rank 1" are headings above plain numbers, but ranks above more of their kind.
    lettered = any(
        re.search("[a-z] ?[0-9]|[0-9][a-z]", text.lower()) for text in set(texts(rest.iloc[:SAMPLE, numeric]).ravel())
    )
    words = [
        text for text in over_numbers if not is_number(text) or (not lettered and re.search("[a-df-z#]", text.lower()))
    ]
    if 2 * len(words) > len(over_numbers):
        return True
    later = _later_names(rest)
    fresh = [text for text in cells if text not in later]
    if any(is_usual(text) or (text.casefold() in named and not is_number(text)) for text in fresh):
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
        f"cannot tell whether the first row ({listing(cells, 4)}) is a header",
        Remedy({"header": "yes"}, "it is"),
        Remedy({"header": "no"}, "it is a ranking"),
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
    older, rows = _is_older_qualtrics(rows), [row for row in rows if not _is_import_codes(row)] or rows
    if len(rows) == 1 or all(rows[0]):
        names = [last or first for first, last in zip(rows[0], rows[-1], strict=True)]
        return _with_spaced_dashes(names, rows) if older else names
    # SurveyMonkey writes a question above the first of its columns, and a stock word where there is only one.
    names, question = [], ""
    for above, item in zip(*rows[:2], strict=True):
        question = above or question
        names.append(above if not item or (above and item.endswith("Response")) else f"{question} [{item}]")
    return names


def _with_spaced_dashes(names: list[str], rows: list[list[str]]) -> list[str]:
    """Qualtrics once wrote `question-item`. Either may hold hyphens, so one after punctuation is preferred."""
    tags = pd.Series([tag_of(rows, at) for at in range(len(names))])
    for tag, members in tags.groupby(tags).indices.items():
        shared = common_start([names[at] for at in members])
        cut = re.fullmatch(r"(.*[?.:!)])-.*", shared) or re.fullmatch(r"(.+)-.*", shared)
        for at in members if tag and cut and " - " not in shared else ():
            names[at] = f"{shared[: cut.end(1)]} - {names[at][cut.end(1) + 1 :]}"  # type: ignore[union-attr]
    return names
