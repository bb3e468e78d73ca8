"""The columns that have a role without being named. `read` and the constructors go by these same rules."""

import re
from collections.abc import Collection, Iterable

import pandas as pd

from rankjax.data.cells import are_flags, encode, label
from rankjax.data.errors import InputError, Remedy, listing

_PEOPLE = "(votes?|voters?|ballots?|rankings?|rankers?|respondents?|responses?|people)"
_HEADINGS = {
    "tie": "tie|tied|draw|is[ _]?(tie|draw)",
    "count": rf"counts?|freq(uency)?|votes|voters|ballots|{_PEOPLE}[ _]?counts?"
    rf"|(number|no\.?|num|n)[ _](of[ _])?{_PEOPLE}",
    "weight": "weights?|(survey|sample|sampling)[ _]weights?",
}


def headed(role: str, headings: Iterable[object]) -> list[int]:
    """The positions of the headings that name this role, whatever their case."""
    pattern = re.compile(rf"(.*\[)?({_HEADINGS[role]})\]?" if role == "count" else _HEADINGS.get(role, role))
    return [at for at, heading in enumerate(headings) if pattern.fullmatch(label(heading).casefold())]


def usual(role: str, table: pd.DataFrame, taken: Collection[int] = ()) -> int | None:
    """The position of the column that has this role by its heading, if there is one that has no other role yet.

    A group counts only in a table that also has a `ranking` or a `ranker`; elsewhere the word has too many meanings.
    A `draw` that holds sizes or names marks no ties.
    """
    if role == "group" and not is_conventional(table):
        return None
    found = headed(role, table.columns) + (headed("count", table.columns) if role == "weight" else [])
    found = [at for at in found if at not in taken and (role != "tie" or _may_be_flags(table.iloc[:, at]))]
    if role == "weight" and len(found) > 1:
        remedies = (Remedy({"weight": str(table.columns[at])}, "this one does") for at in found)
        raise InputError(f"any of {listing(table.columns[found])} could hold the counts or weights", *remedies)
    return found[0] if found else None


def _may_be_flags(column: pd.Series) -> bool:
    texts = encode(column)[1]
    if any(are_flags([text]) and not text[0].isdigit() for text in texts) or are_flags(texts):
        return True
    return len(texts) <= 2 and not all(map(str.isdecimal, texts))


def is_conventional(table: pd.DataFrame) -> bool:
    return bool(headed("ranking|ranker", table.columns))
