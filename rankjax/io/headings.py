"""What a column's heading says about it."""

import re

from rankjax.data.cells import ORDINALS

NAME_HEADINGS = (
    "ranker",
    "name",
    "respondent",
    "participant",
    "judge",
    "voter",
    "subject",
    "person",
    "rater",
    "id",
)
PAIR_HEADINGS = (("left", "right"), ("model_a", "model_b"), ("a", "b"))

_COUNT = re.compile(
    r"(.*\[)?(n|weights?|freq(uency)?|total|number|(\w+[ _])?counts?"
    r"|((number|no\.?|num)[ _](of[ _])?)?(votes|voters|ballots))\]?"
)
_ROLES = (
    *NAME_HEADINGS,
    "ranking",
    "item",
    "rank",
    "order",
    "winner",
    "loser",
    "left",
    "right",
    "count",
    "timestamp",
)
_PLACE_WORD = r"(?:rank(?:ing|ed)?|choice|pref(?:erence)?|place|pos(?:ition)?|pick|top|#)"
_PLACE = re.compile(
    rf"(?<![a-z]){_PLACE_WORD}[ _.#-]*(\d{{1,6}})(?!\d)"
    rf"|(?:^|[\[ ])(\d{{1,6}})(?:st|nd|rd|th)(?=\]?$|[ _]{_PLACE_WORD})"
    rf"|(?:^|[\[ ])({'|'.join(ORDINALS)})(?=\]?$|[ _]{_PLACE_WORD})"
    r"|(?:^|\[)(\d{1,6})\]?$",
    re.ASCII,
)


def is_count(heading: str) -> bool:
    return bool(_COUNT.fullmatch(heading.casefold()))


def is_bookkeeping(heading: str) -> bool:
    """Whether a column seems to hold counts or names, not an item."""
    return not heading or is_count(heading) or heading.casefold() in NAME_HEADINGS


def is_role(heading: str) -> bool:
    return heading.casefold() in _ROLES


def place_of(heading: str) -> tuple[str, int] | None:
    """The question and the place in a heading such as `Mayor: choice 2`, `2nd` or `rank2`."""
    name = heading.casefold()
    if not (matches := list(_PLACE.finditer(name))):
        return None
    word = next(filter(None, matches[-1].groups()))
    return name[: matches[-1].start()], int(word) if word.isdigit() else ORDINALS.index(word) + 1
