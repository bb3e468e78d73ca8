"""ABIF, the Aggregated Ballot Information Format.

A ballot is `27: A > B = C`, or with ratings `27: A/5, B/3`. `=A:[Full name]` declares a candidate. A name in square
brackets or quotes may hold any marks. `#` starts a comment, and a line in braces is metadata.
"""

import re
from itertools import accumulate
from typing import Any

from rankjax.data.cells import label
from rankjax.data.entries import Entries
from rankjax.data.errors import InputError
from rankjax.io.formats.ballots import Ballots, numbered_lines
from rankjax.io.plan import Plan

SUFFIXES, DESCRIPTION = (".abif",), "ABIF ballots"

_NAME = r'(?:\[[^\]]+\]|"[^"]+"|[^\s>=,/#:\["](?:[^>=,/#:\["]*[^\s>=,/#:\["])?)'
_CHOICE = re.compile(rf" *({_NAME}) *(?:/ *(-?[0-9]+(?:\.[0-9]+)?))? *([>=,]|#.*|$)")
_BALLOT = re.compile(r"([0-9]+(?:\.[0-9]+)?) *[:*] *(.*)")
_CANDIDATE = re.compile(rf"= *({_NAME}) *: *({_NAME}) *(?:#.*)?")
_OLD_CANDIDATE = re.compile(rf"(\[[^\]]+\]) *: *({_NAME}) *(?:#.*)?")


def looks_like(text: str) -> bool:
    lines = [line for _, line in numbered_lines(text)[:100] if line[0] not in "#{"][:20]
    ballots = [line for line in lines if _BALLOT.fullmatch(line)]
    declared = [line for line in lines if _CANDIDATE.fullmatch(line)]
    # A time of day starts like a ballot.
    ordered = any(re.match(r"\d+ *: *[^\d ][^,]*>", line) for line in ballots)
    return len(ballots) + len(declared) == len(lines) and bool(declared or ordered)


def parse(text: str, options: dict[str, Any], plan: Plan) -> tuple[Entries, dict[str, Any]]:
    ballots, names = Ballots(), {}
    for number, line in numbered_lines(text):
        if ballot := _BALLOT.fullmatch(line):
            ballots.add(number, float(ballot[1]), *_choices(ballot[2], number))
        elif candidate := _CANDIDATE.fullmatch(line):
            names[_bare(candidate[1])] = _bare(candidate[2])
        elif candidate := _OLD_CANDIDATE.fullmatch(line):
            names[_bare(candidate[2])] = _bare(candidate[1])
        elif line[0] not in "#{":
            raise InputError(f"expected a ballot such as '3: A > B = C', not {line[:60]!r}", row=number)
    # A ballot may give a candidate's full name in place of the short one.
    short = {name: token for token, name in names.items() if name not in names}
    ballots.tokens = [short.get(token, token) for token in ballots.tokens]
    others = {token: token for token in ballots.tokens if token not in names}
    entries = ballots.entries(names | others, declared=not others)
    return entries, {"weights": ballots.counts, "weights_are": "counts", "unranked": "below"}


def _bare(name: str) -> str:
    return label(name[1:-1] if name[0] in '["' else name)


def _choices(text: str, number: int) -> tuple[list[str], list[float]]:
    """The candidates on a ballot, and their ranks."""
    choices, at = [], 0
    while at < len(text) and text[at] != "#":
        if not (choice := _CHOICE.match(text, at)):
            raise InputError(f"expected a candidate, not {text[at : at + 60]!r}", row=number)
        choices.append(choice)
        at = choice.end()
    tokens, marks = [_bare(choice[1]) for choice in choices], [choice[3] for choice in choices[:-1]]
    if "," not in marks:
        return tokens, list(map(float, accumulate((mark == ">" for mark in marks), initial=0)))[: len(tokens)]
    if not all(choice[2] for choice in choices):
        raise InputError("candidates between commas need ratings, as in A/5, B/3; write an order as A > B", row=number)
    return tokens, [-float(choice[2]) for choice in choices]
