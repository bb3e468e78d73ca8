"""The error for bad input, and the warning for a result that needs care."""

import re
import shlex
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from itertools import islice
from typing import Any, NamedTuple

# Control characters but the line feed, and the marks that reverse the direction of the text after them.
_CONTROLS = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Remedy(NamedTuple):
    """Options that answer an error when they are added to those given, and when they are the right ones."""

    options: dict[str, Any]
    meaning: str


class InputError(ValueError):
    """Data or settings that rankjax cannot use. The message names the cause and, if any, the remedies.

    `row` counts from 1. A reader replaces it with the row of the file, and adds the file's name. `cell` is the
    text of a cell that might be a code for no answer. `hint` follows remedies that are only suggestions.
    """

    def __init__(
        self,
        cause: str,
        *remedies: Remedy,
        row: int | None = None,
        column: str | None = None,
        cell: str | None = None,
        hint: str = "",
    ) -> None:
        super().__init__(cause)
        self.cause, self.remedies, self.hint = cause, list(remedies), hint
        self.row, self.column, self.cell = row, column, cell
        self.file: str | None = None
        self.transposed = False

    def message(self, *, keywords: bool) -> str:
        """With `keywords`, each remedy is also spelt as in Python."""
        across, down = ("column", "row") if self.transposed else ("row", "column")
        row = None if self.row is None else f"{across} {self.row}"
        column = None if self.column is None else f"{down} {shortened(self.column)!r}"
        place = ", ".join(part for part in (self.file and shortened(self.file, 200), row, column) if part)
        lines = [f"{place}: {self.cause}" if place else self.cause]
        for options, meaning in self.remedies:
            python = f" ({', '.join(f'{name}={value!r}' for name, value in options.items())})" if keywords else ""
            if len(self.remedies) == 1 and not self.hint:
                lines[0] += f". With {flags(options)}{python}, {meaning}"
            else:
                lines.append(f"  {flags(options)}{python}    {meaning}")
        return printable("\n".join(filter(None, [*lines, self.hint])))

    def __str__(self) -> str:
        return self.message(keywords=True)


class FitWarning(UserWarning):
    """A fit finished, but something about it should be read before it is trusted."""


def flags(options: Mapping[str, Any]) -> str:
    """Options as they are typed in a shell."""
    words = []
    for name, value in options.items():
        value = joined(value) if isinstance(value, list) else value
        flag, gap = f"--{name.replace('_', '-')}", "=" if str(value).startswith("-") else " "
        words.append(flag if value is True else f"{flag}{gap}{shlex.quote('none' if value is False else str(value))}")
    return " ".join(words)


def joined(texts: Iterable[str]) -> str:
    """Several values as one option. As in a CSV file, one that holds a comma is put in quotes."""
    return ",".join('"' + text.replace('"', '""') + '"' if re.search('[,"]', text) else text for text in texts)


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a setting that is not one of `choices`."""
    choices = list(choices)
    if value not in choices:
        allowed = ", ".join(repr(choice) for choice in choices if choice is not None)
        raise InputError(f"{name} must be one of {allowed}, not {value!r}")


def listing(names: Iterable[object], limit: int = 8) -> str:
    """Names for a message: quoted, and cut short when there are many."""
    first = list(islice(names, limit + 1))
    return ", ".join(repr(shortened(name, 60)) for name in first[:limit]) + (", ..." if len(first) > limit else "")


def likely_names(wanted: object, names: Iterable[object], kind: str = "columns") -> str:
    """The end of a message about a name that is not there."""
    known, text = {str(name).casefold(): name for name in names if str(name)}, str(wanted).casefold()
    close = [name for name in known if text in name] + get_close_matches(text, known, 4, 0.5)
    if len(known) <= 8 or not close:
        return f"the {kind} are {listing(known.values())}"
    return f"the most alike are {listing((known[name] for name in dict.fromkeys(close)), 4)}"


def shortened(name: object, longest: int = 120) -> str:
    """Cut in the middle, since either end may be what tells two names apart."""
    text = str(name)
    if len(text) <= longest:
        return text
    return f"{text[: longest * 3 // 5]}\N{HORIZONTAL ELLIPSIS}{text[1 - longest * 2 // 5 :]}"


def printable(text: str) -> str:
    """With escapes in place of the characters that a terminal would act on."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
