"""The error for bad input, and the warning for a result that needs care."""

from collections.abc import Iterable
from itertools import islice


class InputError(ValueError):
    """Data or settings that rankjax cannot use. The message names the cause and, if any, the remedy.

    `row` counts from 1. A reader replaces it with the row of the file, and adds the file's name.
    """

    def __init__(self, cause: str, *, row: int | None = None, column: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.row = row
        self.column = column
        self.file: str | None = None
        self.transposed = False

    def __str__(self) -> str:
        across, down = ("column", "row") if self.transposed else ("row", "column")
        row = None if self.row is None else f"{across} {self.row}"
        column = None if self.column is None else f"{down} {self.column!r}"
        place = ", ".join(part for part in (self.file, row, column) if part)
        return f"{place}: {self.cause}" if place else self.cause


class FitWarning(UserWarning):
    """A fit finished, but something about it should be read before it is trusted."""


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a setting that is not one of `choices`."""
    choices = list(choices)
    if value not in choices:
        allowed = ", ".join(repr(choice) for choice in choices if choice is not None)
        raise InputError(f"{name} must be one of {allowed}, not {value!r}")


def listing(names: Iterable[object], limit: int = 8) -> str:
    """Names for a message: quoted, and cut short when there are many."""
    first = list(islice(names, limit + 1))
    return ", ".join(repr(str(name)) for name in first[:limit]) + (", ..." if len(first) > limit else "")
