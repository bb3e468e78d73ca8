"""What a cell means: a label, a number, or a word that stands for a place."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data.errors import InputError

#: The rank of the items in a tail.
TAIL = np.inf

_FORMULA_STARTS = ("=", "+", "-", "@")
_INVISIBLE = dict.fromkeys(map(ord, "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}\0"))
_BLANK = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\N{EN DASH}", "\N{EM DASH}"}
_BEHIND = {"nc", "dq", "dsq", "dnf", "ret"}
_DID_NOT_START = {"dns", "dnq", "wd"}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?inf(inity)?", re.ASCII)
ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
_PLACE = re.compile(
    rf"(?:#|=|t-?|rank|choice)? ?([0-9]{{1,9}}|{'|'.join(ORDINALS)})(?:st|nd|rd|th|=)?"
    r"(?: (?:choice|place|preference))?(?: ?[-=:(\N{EN DASH}] ?(?P<label>[^\W\d][^\d)]*)\)?)?"
)
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {ord("\N{MINUS SIGN}"): ord("-")}
_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "x", "1", "1.0"), True)
_FLAGS |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "na"), False)


def label(value: Any) -> str:
    """A value as a name. Runs of spaces become one, and a whole number has no decimal point."""
    if isinstance(value, (float, np.floating)) and float(value).is_integer():
        return str(int(value))
    text = unicodedata.normalize("NFC", " ".join(str(value).translate(_INVISIBLE).split()))
    text = plain(text) if text.isdecimal() else text
    return text[1:] if text[:1] == "'" and text[1:2] in _FORMULA_STARTS else text


def as_text(value: Any) -> Any:
    """A cell that a spreadsheet will not run as a formula. `label` undoes this."""
    return f"'{value}" if isinstance(value, str) and value[:1] in _FORMULA_STARTS else value


def labels(values: Iterable[Any]) -> tuple[str, ...]:
    if isinstance(values, (str, set, frozenset)):
        raise InputError(f"expected a list of names in order, not {values!r}")
    return tuple(label(value) for value in (values.tolist() if hasattr(values, "tolist") else values))


def factorize(values: pd.Series) -> tuple[np.ndarray, Any]:
    """Each cell's index into the distinct cells, or -1 if it is missing. Some of those may not occur."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.array.codes, values.cat.categories
    try:
        return pd.factorize(values)
    except TypeError as error:
        raise InputError(f"expected a name or a number in each cell ({error})") from error


def encode(values: pd.Series, *, by_value: bool = True) -> tuple[np.ndarray, tuple[str, ...]]:
    """Indices into the distinct labels, with -1 for blanks.

    Labels are in order of first appearance, or with `by_value` in numeric order if all are numbers.
    """
    if by_value and _are_indices(values):
        occurs = np.bincount(numbers := values.to_numpy()) > 0
        return (np.cumsum(occurs, dtype=np.int32) - 1).take(numbers), tuple(map(str, np.flatnonzero(occurs).tolist()))
    codes, distinct = factorize(values)
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes, seen = pd.factorize(codes)
        distinct = np.append(np.asarray(distinct, object), "")[seen]
    names = np.array([name or None for name in labels(distinct)], object)
    order = np.arange(len(names))
    if by_value and all(name is None or _NUMBER.fullmatch(name) for name in names):
        order = np.argsort(names.astype(float), kind="stable")
    merged, kept = pd.factorize(names[order])
    recode = np.full(len(names) + 1, -1, np.int32)
    recode[order] = merged
    return recode[codes], tuple(kept)


def _are_indices(values: pd.Series) -> bool:
    """Whether these are whole numbers so small that counting them is quicker than hashing them."""
    if not isinstance(values.dtype, np.dtype) or values.dtype.kind != "i" or values.empty:
        return False
    return bool(values.to_numpy().min() >= 0 and values.to_numpy().max() < len(values))


def encode_together(columns: Sequence[pd.Series]) -> tuple[np.ndarray, tuple[str, ...]]:
    """`encode` for columns that share their labels, with (row, column) indices."""
    parts = [encode(column) for column in columns]
    recode, names = encode(pd.Series([name for _, seen in parts for name in seen], dtype=object))
    own = np.split(recode, np.cumsum([len(seen) for _, seen in parts])[:-1])
    return np.stack([np.append(new, np.int32(-1))[codes] for new, (codes, _) in zip(own, parts, strict=True)], 1), names


def plain(text: str) -> str:
    """In lower case, with the full-width digits and letters of East Asian keyboards as ordinary ones."""
    return text.translate(_FULL_WIDTH).casefold()


def spelling(name: str) -> str:
    """What names have in common if they differ only by case, spacing, width or a final full stop."""
    return unicodedata.normalize("NFKC", name).casefold().replace(" ", "").rstrip(".")


def rank_label(text: str) -> str:
    """The words in a rank such as `3 (best)`."""
    place = _PLACE.fullmatch(plain(text))
    return (place and place["label"]) or ""


def parse_number(text: str, kind: str) -> float | None:
    """The number that a text stands for: NaN if it is blank, and None if it is no number."""
    word = plain(text)
    if word in _BLANK or (kind == "rank" and word in _DID_NOT_START):
        return np.nan
    if _NUMBER.fullmatch(word):
        return float(word) if np.isfinite(float(word)) else None
    if kind == "rank" and word in _BEHIND:
        return TAIL
    place = _PLACE.fullmatch(word) if kind == "rank" else None
    if place:
        return float(place[1] if place[1].isdigit() else ORDINALS.index(place[1]) + 1)
    return (
        float(word[:-1]) if word.endswith("%") and _NUMBER.fullmatch(word[:-1].strip()) and "inf" not in word else None
    )


def are_flags(texts: Iterable[str]) -> bool:
    return all(text.casefold() in _FLAGS for text in texts)


def read_flags(column: pd.Series) -> np.ndarray:
    """A column of yes and no, where blank is no."""
    codes, names = encode(column)
    for code, name in enumerate(names):
        if not are_flags([name]):
            heading = None if column.name is None else str(column.name)
            raise InputError(f"expected yes or no, not {name!r}", row=int((codes == code).argmax()) + 1, column=heading)
    return np.array([*(_FLAGS[name.casefold()] for name in names), False])[codes]


def read_numbers(column: pd.Series, kind: str, name: str) -> np.ndarray:
    """A column of ranks, scores or weights as floats, with NaN for blanks."""
    numbers, codes = coded_numbers(column, kind, name)
    return numbers.astype(float, copy=False) if codes is None else numbers[codes]


def coded_numbers(column: pd.Series, kind: str, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """`read_numbers` in little memory: the numbers of the cells, or of the distinct cells with each cell's index."""
    if isinstance(column.dtype, pd.StringDtype):
        with suppress(ValueError):  # Arrow converts plain numbers quickly, and refuses all else.
            column = column.mask(column == "").astype("float64[pyarrow]")
    if pd.api.types.is_numeric_dtype(column):
        whole = isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu"
        numbers, codes = column.to_numpy() if whole else column.to_numpy(float, na_value=np.nan), None
        bad = np.zeros(1, bool) if whole else np.isinf(numbers)
    else:
        codes, distinct = factorize(column)
        texts = np.asarray(distinct, object)
        numbers = np.append(pd.to_numeric(texts, errors="coerce").astype(float), np.nan)
        bad = np.zeros(len(numbers), bool)
        for at in np.flatnonzero(~np.isfinite(numbers[:-1])).tolist():
            number = parse_number(label(texts[at]), kind)
            numbers[at], bad[at] = np.nan if number is None else number, number is None
        bad = np.isin(codes, np.flatnonzero(bad), kind="sort")
    if bad.any():
        at = int(bad.argmax())
        text = label(column.iloc[at])
        cell = text if kind in ("rank", "score") else None
        raise InputError(f"the {kind} {text!r} is not a finite number", row=at + 1, column=name, cell=cell)
    return numbers, codes
