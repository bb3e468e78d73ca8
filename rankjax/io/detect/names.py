"""Cells that look like names, and may be padding, a tie, a notation or another spelling."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankjax.data.cells import encode, encode_together, label
from rankjax.data.entries import Entries
from rankjax.data.errors import InputError, Remedy, joined
from rankjax.io.detect.draft import Draft
from rankjax.io.options import missing
from rankjax.io.parse.orders import split_cell
from rankjax.io.table import DOTTED, code, distinct_texts

#: A ballot's words for no valid choice.
_NO_CHOICE = re.compile(
    r"\$?(under|over)[ -]?vote|skipped( rank(ing)?)?|no (vote|choice|ranking|selection)"
    r"|#?n/a|-+|[\N{EN DASH}\N{EM DASH}]"
)
#: What programs write in an empty cell, and people may use as a name.
_PADDING = re.compile(r"<?na>?|nan|null|none|nil|\(?blank\)?|skip|\.|0|-9+|-1")


def unify_names(draft: Draft, columns: list[int]) -> None:
    """A program that saves numbered items writes `2.0` in the columns that have blanks, and `2` in the others."""
    texts = [distinct_texts(draft.table.column(at)) for at in columns]
    dotted = {text for each in texts for text in each.filter(pc.match_substring(each, ".0")).to_pylist()}
    dotted = {label(text) for text in dotted if DOTTED.fullmatch(label(text))}
    if dotted and not dotted & set(draft.names):
        names = {name for at in columns for name in encode(draft.table.answers(at))[1]}
        if twins := sorted(text for text in dotted & names if text.partition(".")[0] in names):
            draft.table = replace(draft.table, whole_names=True)
            draft.plan.say(f"{twins[0]!r} is {twins[0].partition('.')[0]!r}, and so on (--names keeps them apart)")


def ask_about_padding(draft: Draft, columns: list[int]) -> None:
    """`NA` is a name if it also comes in the first of these columns, which is never padded."""
    words = pa.array(["NA", "N/A", "NaN", "nan", "null", "NULL", "None"], pa.large_string())
    if any(pc.any(pc.is_in(distinct_texts(draft.table.column(at)), words)).as_py() for at in columns[1:]):
        item, names = encode_together(list(map(draft.table.answers, columns)))
        for at, name in enumerate(names):
            named = ((item[:, 0] == at) & (item[:, 1] != at)).any() or name in draft.names
            if (
                name in words.to_pylist()
                and not named
                and (rows := (item[:, 1:] == at).any(axis=1) & (item[:, 0] != at)).any()
            ):
                raise _item_or_padding(name, int(rows.argmax()))


def plan_no_choice(draft: Draft, found: Entries) -> None:
    """`found` holds every name in the orders."""
    _check_names(draft, found)
    _ask_about_repeated_endings(draft, found)
    draft.plan.no_choice = [name for at, name in enumerate(found.items) if _is_no_choice(draft, found, at)]
    for name in draft.plan.no_choice:
        count = np.count_nonzero(found.item == found.items.index(name))
        draft.plan.say(f"{count:,} cells of {name!r} read as blank (--names keeps it)")


def tie_mark(draft: Draft, names: tuple[str, ...]) -> str | None:
    """What joins two items in one cell, as in an overvote. Names may hold most marks, so those are asked about."""
    known = set(names)
    for name in sorted(known - set(draft.names)):
        for mark in (mark for mark in "|=;,/&+" if mark in name):
            parts = split_cell(name, mark)
            if len(parts) > 1 and (any if mark == "|" else all)(part in known for part in parts):
                if mark in "|=":
                    return mark
                raise InputError(
                    f"{name!r} could be one item or several",
                    Remedy({"separator": mark}, "they are several, and tied"),
                    Remedy({"separator": "none"}, "it is one"),
                )
    return None


def _check_names(draft: Draft, found: Entries) -> None:
    """Refuse names that are pieces of a notation."""
    known, separator = set(found.items), draft.plan.separator
    for name in sorted(known - set(draft.names)):
        cause = None
        if ": " in name and name.split(": ", 1)[1] in known and _is_prefix(found, name):
            cause = f"{name!r} does not look like one item; give the ranker's name a column of its own"
        elif re.match(r"\[['\"]|\{[^}]*$", name) or (
            len(found.headings) == 1
            and (re.match(r"\d+:\S|.+ < .", name) or (separator == ";" and re.search(r"\w=\w", name)))
        ):
            cause = f"{name!r} does not look like a name; write an order as a;b;c or as a > b = c"
        if cause:
            raise InputError(cause, Remedy({"names": joined([name])}, "it is a name"), column=found.headings[0])


def _is_prefix(entries: Entries, name: str) -> bool:
    """Whether every order starts with a name such as "Ann: a", and this one stands nowhere else."""
    labelled = np.array([": " in item for item in entries.items])[entries.item]
    first = entries.rank == 0
    return bool(labelled[first].all() and first[entries.item == entries.items.index(name)].all())


def _ask_about_repeated_endings(draft: Draft, found: Entries) -> None:
    """Words such as "No preference" fill several places at the end of an order, and come nowhere else."""
    same_row, same_item = found.row[1:] == found.row[:-1], found.item[1:] == found.item[:-1]
    for at in np.unique(found.item[1:][same_row & same_item]).tolist():
        name, this = found.items[at], found.item == at
        known = name in draft.names or code(name) in draft.table.missing or _NO_CHOICE.fullmatch(code(name))
        elsewhere = (this[:-1] & same_row & ~same_item).any() or this[np.append(True, ~same_row)].any()
        if not (known or elsewhere or _PADDING.fullmatch(code(name))):
            raise _item_or_padding(name, int(found.row[this.argmax()]))


def _item_or_padding(name: str, row: int) -> InputError:
    keep = Remedy({"names": joined([name])}, "it is an item")
    return InputError(f"{name!r} could be an item or fill an empty place", missing(name), keep, row=row + 1)


def _is_no_choice(draft: Draft, found: Entries, at: int) -> bool:
    """A name comes at most once in an order, and sometimes before another. Padding does neither."""
    name = found.items[at]
    if code(name) in draft.table.missing or _NO_CHOICE.fullmatch(code(name)):
        return name not in draft.names
    if not _PADDING.fullmatch(code(name)) or name in draft.names:
        return False
    this = found.item == at
    times = np.bincount(found.row[this], minlength=found.rankings)
    before_another = (this[:-1] & ~this[1:] & (found.row[:-1] == found.row[1:])).any()
    if times.max() > 1 and (name != "0" or not before_another):
        return True
    always_last = (times == 1).all() and len(found.item) == found.rankings * len(found.items)
    if (before_another or always_last) and code(name) not in ("blank", "(blank)", "skip", "null", "nan"):
        return False
    raise _item_or_padding(name, int(times.argmax()))
