"""Attributes of rankers, such as their age: reading them, their segments, and their columns in a regression."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from rankjax.data.arrays import RankingArrays
from rankjax.data.cells import encode, labels, parse_number, spelling
from rankjax.data.entries import as_frame
from rankjax.data.errors import InputError, listing
from rankjax.data.rankers import ranker_of

BLANK = "(blank)"
#: A sweep's work grows with the square of the number of columns.
MAX_CATEGORIES, MAX_COLUMNS = 60, 100
#: Numbers with no more values than this are taken for the codes of categories. Others are cut into thirds.
_MOST_CODES = 5


def with_table[Data: RankingArrays](data: Data, table: Any) -> Data:
    """From a table that names its rankers, or has a row for each in their order."""
    frame = as_frame(table)
    frame = frame.set_axis(labels(frame.columns), axis=1)
    named = [name for name in frame.columns if name.casefold() == "ranker"]
    if named or frame.index.name == "ranker" or not pd.api.types.is_integer_dtype(frame.index):
        names, frame = labels(frame[named[0]] if named else frame.index), frame.drop(columns=named)
        data = data.expanded() if data.ranker is None and data.whole_counts else data
        ranker = pd.Index(data.ranker_labels()).get_indexer(pd.Index(names))
        if (ranker < 0).all():
            raise InputError(
                f"the table has the rankers {listing(names, 3)}, the data {listing(data.ranker_labels(), 3)}"
            )
        if lacking := data.ranker_count - len(np.unique(ranker[ranker >= 0])):
            data = replace(data, notes=(*data.notes, f"{lacking:,} rankers are not in the table of attributes"))
        return with_rows(data, frame, np.flatnonzero(ranker >= 0), ranker[ranker >= 0])
    if data.ranker is None and len(frame) == data.ranker_count != len(data):
        data = data.expanded()
    if len(frame) != (count := len(data) if data.ranker is None else data.ranker_count):
        skipped = f", after {data.skipped:,} blank responses were skipped" if data.skipped else ""
        raise InputError(
            f"there are {count:,} rankers{skipped}, but {len(frame):,} rows of attributes; "
            "name the rankers in a column 'ranker'"
        )
    return with_rows(data, frame, np.arange(count), np.arange(count))


def with_rows[Data: RankingArrays](data: Data, frame: pd.DataFrame, row: np.ndarray, ranker: np.ndarray) -> Data:
    """Each of these rows describes that ranker, or that ranking if rankers have no names. Blanks are passed over."""
    names = labels(frame.columns)
    if not names:
        raise InputError("the table of attributes has no attributes")
    every = pd.Index([*data.attribute_names, *names])
    if every.has_duplicates:
        raise InputError(f"the attribute {every[every.duplicated()][0]!r} is named twice")
    columns, categories = [] if data.attributes is None else list(data.attributes.T), list(data.attribute_categories)
    for at, name in enumerate(names):
        try:
            values, seen = _coded(frame.iloc[row, at].reset_index(drop=True), name)
        except InputError as error:
            error.row = error.row and int(row[error.row - 1]) + 1
            raise
        known, own = ~np.isnan(values), np.full(len(data) if data.ranker is None else data.ranker_count, np.nan)
        own[ranker[known][::-1]] = values[known][::-1]
        if (other := known & (own[ranker] != values)).any():
            cause = f"the ranker {data.ranker_label(ranker[other][0])!r} has another value in an earlier row"
            hint = "An attribute is the same in all of a ranker's rankings. For what is not, use --group (groups=)."
            raise InputError(cause, row=int(row[other][0]) + 1, column=name, hint=hint)
        columns.append(own if data.ranker is None else own[data.ranker])
        categories.append(seen)
    found = np.stack(columns, axis=1)
    return replace(data, attributes=found, attribute_names=tuple(every), attribute_categories=tuple(categories))


def _coded(column: pd.Series, name: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """Numbers, or indices into categories, with NaN for blanks."""
    if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
        numbers = column.to_numpy(float, na_value=np.nan)
        if (infinite := np.isinf(numbers)).any():
            raise InputError("an attribute cannot be infinite", row=int(infinite.argmax()) + 1, column=name)
        return numbers, ()
    codes, texts = encode(column)
    parsed = [parse_number(text, "attribute") for text in texts]
    if None not in parsed:
        return np.array([*parsed, np.nan])[codes], ()
    if sum(number is not None for number in parsed) > max(len(texts) / 2, 2 * _MOST_CODES):
        at = parsed.index(None)
        cause = f"{texts[at]!r} is not a number, as the rest are; correct it, or leave the cell blank"
        raise InputError(cause, row=int((codes == at).argmax()) + 1, column=name, cell=texts[at])
    # Of spellings that hardly differ, the commonest names the category.
    by_count = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")
    spelt = {spelling(texts[at]): texts[at] for at in by_count[::-1]}
    ordered = isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered
    order = [spelling(text) for text in labels(column.cat.categories)] if ordered else sorted(spelt)
    index = {key: at for at, key in enumerate(dict.fromkeys(key for key in order if key in spelt))}
    if len(index) > MAX_CATEGORIES:
        raise InputError(
            f"the attribute {name!r} has {len(index):,} categories, past the limit of {MAX_CATEGORIES}; "
            "merge some, or leave it out"
        )
    return np.array([*(index[spelling(text)] for text in texts), np.nan])[codes], tuple(map(spelt.__getitem__, index))


def as_columns(data: RankingArrays) -> dict[str, np.ndarray]:
    """Each attribute's numbers or names, by ranking."""
    found = {}
    for at, (name, categories) in enumerate(zip(data.attribute_names, data.attribute_categories, strict=True)):
        assert data.attributes is not None
        values = data.attributes[:, at]
        found[name] = np.array([*categories, ""], object)[_indices(values, len(categories))] if categories else values
    return found


def _indices(values: np.ndarray, blank: int) -> np.ndarray:
    return np.where(np.isnan(values), blank, values).astype(np.intp)


class Design(NamedTuple):
    """For the rankers of data in which every row counts once."""

    #: (column, ranker) values with a mean of 0, and each column's attribute.
    columns: np.ndarray
    attribute: np.ndarray
    #: For each attribute: the names of its segments, and each ranker's. One who gave no ranking has -1.
    segments: list[tuple[list[str], np.ndarray]]

    def by_segment(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each segment: the (column, member) values, and which columns are those of its own attribute."""
        for attribute, (names, segment) in enumerate(self.segments):
            yield from ((self.columns[:, segment == at], self.attribute == attribute) for at in range(len(names)))


def design(data: RankingArrays) -> Design:
    """A number is standardised, with a further column for its blanks. Categories get orthonormal contrasts."""
    assert data.attributes is not None
    rankers, first = np.unique(ranker_of(data), return_index=True)
    blocks, segments = [], []
    for values, categories in zip(data.attributes[first].T, data.attribute_categories, strict=True):
        blank = np.isnan(values)
        distinct = np.unique(values[~blank])
        if categories or len(distinct) <= _MOST_CODES:
            names = [categories[int(x)] for x in distinct] if categories else list(labels(distinct))
            segment = np.searchsorted(distinct, values)
            blocks.append(linalg.helmert(max(len(names) + int(blank.any()), 2))[:, segment])
        else:
            names, segment = _thirds(values, blank)
            standard = np.where(blank, 0, (values - np.nanmean(values)) / np.nanstd(values))
            blocks.append(np.array([standard, *([blank] if blank.any() else [])]))
        own = np.full(data.ranker_count, -1)
        own[rankers] = segment
        segments.append(([*names, *([BLANK] if blank.any() else [])], own))
    if (count := sum(map(len, blocks))) > MAX_COLUMNS:
        raise InputError(f"the attributes have {count:,} categories in all, past the limit of {MAX_COLUMNS}")
    stacked, columns = np.vstack(blocks), np.zeros((count, data.ranker_count), np.float32)
    columns[:, rankers] = stacked - stacked.mean(axis=1, keepdims=True)
    return Design(columns, np.repeat(np.arange(len(blocks), dtype=np.int32), list(map(len, blocks))), segments)


def _thirds(values: np.ndarray, blank: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Fewer, where many rankers share a value. Blanks come last."""
    known = np.sort(values[~blank])
    tops = np.unique(known[[(len(known) - 1) // 3, 2 * (len(known) - 1) // 3, -1]])
    tops = tops if len(tops) > 1 else np.unique(known)[-2:]
    bottoms = known[np.append(0, np.searchsorted(known, tops[:-1], side="right"))]
    names = [
        f"{low:.10g} to {top:.10g}" if low < top else f"{low:.10g}" for low, top in zip(bottoms, tops, strict=True)
    ]
    return names, np.searchsorted(tops, values)
