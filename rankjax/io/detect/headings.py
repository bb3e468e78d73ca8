"""What a column's heading says about it."""

import re
from itertools import takewhile

from rankjax.data.cells import ORDINALS, plain
from rankjax.data.roles import headed
from rankjax.io.table import Table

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
#: These may head counts, but as well a total, a size or a serial number.
LOOSE_COUNTS = ("n", "total", "number")

_BOOKKEEPING = re.compile(r"(.*\[)?(n|total|number|\w+[ _]counts?)\]?|.*(over_?vote|under_?vote|duplicate_rank).*")
_REMARK = re.compile(r"(.* - |.*\[)?(comments?|notes?|e-?mail( address)?)\]?|.*please specify.*")
_LIKED = r"( (preferred|favou?rite|important|liked|wanted|desirable|useful))?"
_PLAIN_ENDS = {
    "worst": re.compile(rf"(the )?(worst|last|least{_LIKED}|not (at all )?important|poor|lowest priority)"),
    "best": re.compile(rf"(the )?(best|first|favou?rite|most{_LIKED}|very important|excellent|(highest|top) priority)"),
}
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


def is_bookkeeping(heading: str) -> bool:
    """Whether a column seems to hold counts or names, not an item."""
    return (
        not heading
        or _has_role(heading)
        or bool(_BOOKKEEPING.fullmatch(heading.casefold()) or headed("weight", [heading]))
    )


def is_remark(heading: str) -> bool:
    """Whether a column, if it is blank, is one that respondents were free to leave so."""
    return is_bookkeeping(heading) or bool(_REMARK.fullmatch(heading.casefold()))


def may_be_item(heading: str) -> bool:
    """Whether a heading that would do for counts or weights is also a common name for an item."""
    return heading.casefold() in ("weight", "weights", *LOOSE_COUNTS)


def _has_role(heading: str) -> bool:
    return heading.casefold() in NAME_HEADINGS or bool(headed("count", [heading]))


def end_named(words: str) -> str | None:
    """ "best" or "worst", if the words speak of one end of a ranking."""
    if re.search(r"\b(worst|least|lowest|last|bottom|poor|not)\b", words, re.IGNORECASE):
        return "worst"
    return (
        "best"
        if re.search(r"\b(best|most|highest|first|top|favou?rite|excellent|very)\b", words, re.IGNORECASE)
        else None
    )


def is_plain_end(words: str) -> bool:
    """Whether the words leave no doubt about an end. "Least liked" is the worst, but "lowest cost" may be the best."""
    return any(pattern.fullmatch(words.strip()) for pattern in _PLAIN_ENDS.values())


def says_one_is_last(heading: str) -> str | None:
    """The words, if any, such as `1 = worst`, `worst (1)` or `5 being the best`."""
    link = r"\W*(?:(?:is|being|means|for|as|indicates|the|your|very)\W+)*"
    worst, best = "(?:least|worst|lowest)", "(?:best|highest|most)"
    patterns = (
        rf"(?<![\d.])\b1\b{link}{worst}",
        rf"{worst}[a-z ]{{0,12}}[(=] ?1\b",
        rf"(?<![\d.])\b(?:[2-9]|[1-9]\d) ?(?:[=(]|is |being ){link}{best}",
        rf"{best}[a-z ]{{0,12}}[(=] ?(?:[2-9]|[1-9]\d)\b",
    )
    found = re.search("|".join(patterns), heading, re.IGNORECASE)
    return found[0] if found else None


def is_usual(heading: str) -> bool:
    return heading.casefold() in _ROLES


def place_of(heading: str) -> tuple[str, int] | None:
    """The question and the place in a heading such as `Mayor: choice 2`, `2nd` or `rank2`."""
    name = plain(heading)
    if not (matches := list(_PLACE.finditer(name))):
        return None
    word = next(filter(None, matches[-1].groups()))
    return name[: matches[-1].start()], int(word) if word.isdigit() else ORDINALS.index(word) + 1


def questions(table: Table, columns: list[int]) -> list[list[int]]:
    """The columns that share a question, as in `question [item]`, `question - item` or `contest!!item`."""
    groups: dict[tuple[str, str], list[int]] = {}
    for column in columns:
        name = table.names[column]
        if match := re.fullmatch(r"(.*?) ?\[.+\]", name) or re.fullmatch(r"(.+?)(?: - |!!).+", name):
            groups.setdefault((match[1], tag_of(table.header, column)), []).append(column)
    return [members for members in groups.values() if len(members) > 1]


def tag_of(header: list[list[str]], column: int) -> str:
    """Qualtrics' tag of a column's question: `Q1` for `Q1_3`, above a row of questions."""
    match = len(header) > 1 and re.fullmatch(r"(\S+)_\d+(_TEXT)?", header[0][column])
    return match[1] if match else ""


def common_start(texts: list[str]) -> str:
    return "".join(same[0] for same in takewhile(lambda at: len(set(at)) == 1, zip(*texts, strict=False)))


def item_names(table: Table, columns: list[int]) -> list[str]:
    """The headings, less any question that they all share."""
    names = [table.names[column] for column in columns]
    shared = common_start(names)
    if not table.header:
        return [str(number + 1) for number in range(len(names))]
    if all(name.endswith("]") and "[" in name for name in names):
        inner = [name[(shared if "[" in shared else name).rindex("[") + 1 : -1].strip() for name in names]
        return inner if len(set(inner)) == len(inner) else names
    return [name[shared.rindex(" - ") + 3 :] for name in names] if " - " in shared else names
