"""Tables with a row for each comparison or match."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from rankjax.data.cells import encode, parse_number
from rankjax.data.errors import InputError, Remedy, joined, likely_names, listing
from rankjax.io.detect import ranks
from rankjax.io.detect.draft import Draft
from rankjax.io.detect.names import ask_about_padding, unify_names
from rankjax.io.detect.people import plan_people
from rankjax.io.options import several
from rankjax.io.parse.pairs import LEFT, RIGHT, SCORE_LINE, TIE, TIE_WORDS, UNPLAYED, spelt
from rankjax.io.table import Table, code

#: How the headings of the two sides differ.
_SIDES = (("left", "right"), ("a", "b"), ("home", "away"), ("white", "black"), ("1", "2"))
_FIRST_SIDE = {"home", "host", "ht", "white"}
_SECOND_SIDE = {"away", "visitor", "visitors", "visiting", "road", "guest", "black"}
_OUTCOME_HEADINGS = ("winner", "outcome", "result", "ftr")
#: The usual codes for a win of the first side, a tie, and a win of the second.
_CODES = (
    ("left", "", "right"),
    ("h|home|home win|home_win", "d", "a|away|away win|away_win"),
    ("a|model_a|model a|a wins", "t", "b|model_b|model b|b wins"),
    ("1", "x", "2"),
    ("white", "", "black"),
    ("first", "", "second"),
)
#: These speak of the left side, whichever that is.
_OWN_RESULTS = ("w|win|won", "d|t", "l|loss|lost")


def is_pairs(table: Table) -> bool:
    return table.named(*_OUTCOME_HEADINGS) is not None and (table.named("loser") is not None or bool(sides(table)))


def _words(heading: str) -> tuple[str, ...]:
    return tuple(word.casefold() for word in re.findall(r"(?i:home|away)|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", heading))


def _reversed(table: Table, left: int, right: int) -> bool:
    """Whether the left item is on the side that codes put second, such as the visitor."""
    first, second = (set(_words(table.names[at])) for at in (left, right))
    return (right, left) in _twins(table) or bool(first & _SECOND_SIDE or second & _FIRST_SIDE)


def _twins(table: Table) -> Iterator[tuple[int, int]]:
    """Columns whose headings differ only as those of two sides do, such as `HomeTeam` and `AwayTeam`."""
    words = list(map(_words, table.names))
    position = {each: at for at, each in enumerate(words if table.header else ())}
    for left, right in _SIDES:
        for each, at in position.items():
            if left in each and (other := tuple(right if word == left else word for word in each)) in position:
                yield at, position[other]


def sides(table: Table) -> tuple[int, int] | None:
    """The two columns of items."""
    twins = list(_twins(table))
    usual = [pair for pair in twins if table.names[pair[0]].casefold() in ("left", "model_a", "a")]
    named = [pair for pair in twins if not table.is_numeric(pair[0]) and not table.is_numeric(pair[1])]
    named = [pair for pair in named if set(table.values(pair[0])) & set(table.values(pair[1]))]
    return usual[0] if usual else named[0] if len(named) == 1 else None


def score_remedies(table: Table, left: int, right: int) -> list[Remedy]:
    """For the columns that may hold the scores of these two sides."""
    step = -1 if _reversed(table, left, right) else 1
    pairs = [pair[::step] for pair in _twins(table) if left not in pair and all(map(table.is_numeric, pair))]
    return [Remedy({"score": joined(map(table.reference, pair))}, "the higher score wins") for pair in pairs[:3]]


def plan(draft: Draft) -> None:
    table, options, plan = draft.table, draft.options, draft.plan
    plan.say("pairs", layout="pairs")
    draft.plan_features(2)
    if not options.keys() & {"left", "right", "counts", "score"} and (
        "loser" in options or table.named("loser") is not None
    ):
        unify_names(draft, [draft.required("winner"), draft.required("loser")])
        ask_about_padding(draft, plan.columns["winner"] + plan.columns["loser"])
        _plan_tie(draft)
        plan_people(draft)
        return
    usual = sides(table) or (None, None)
    left, right = draft.required("left", usual[0]), draft.required("right", usual[1])
    unify_names(draft, [left, right])
    ask_about_padding(draft, [left, right])
    if options.pop("position", False):
        plan.features["position"] = []
        plan.say(f"position is 1 under {table.names[left]!r}", position=True)
    if "counts" in options:
        if len(draft.roles("counts")) not in (2, 3):
            raise InputError(
                "--counts names two or three columns: the left item's wins, the right item's, and the ties"
            )
        for role in ("ranker", "group"):
            draft.role(role, draft.usual(role))
        return
    if "score" in options:
        if len(draft.roles("score")) != 2:
            raise InputError("for pairs, --score names two columns: the left item's score and the right item's")
        ranks.plan_direction(draft)
    elif (winner := draft.role("winner", table.named(*_OUTCOME_HEADINGS))) is None:
        raise _no_winner(draft, left, right)
    else:
        _plan_outcomes(draft, left, right, winner)
    plan_people(draft)


def _plan_tie(draft: Draft) -> None:
    table, asked = draft.table, "tie" in draft.options
    if draft.role("tie", draft.usual("tie")) is None and not asked:
        for at in draft.unused():
            if {"tie", "tied", "draw"} & {text.casefold() for text in table.values(at)}:
                raise InputError(
                    f"the column {table.names[at]!r} mentions ties",
                    Remedy({"tie": table.reference(at)}, "the rows that say so are ties"),
                    Remedy({"tie": False}, "every row has a winner"),
                )


def _no_winner(draft: Draft, left: int, right: int) -> InputError:
    table = draft.table
    items, free = {*table.values(left), *table.values(right)}, [table.names[at] for at in draft.unused()]
    likely = [
        at
        for at in draft.unused()
        if (seen := set(table.values(at))) and (seen & items or _readings(table, left, right, set(map(code, seen))))
    ]
    return InputError(
        "say which column gives the outcomes",
        *score_remedies(table, left, right),
        *(
            Remedy({"winner": table.reference(at)}, f"it holds {listing(sorted(set(table.values(at))), 3)}")
            for at in likely[:4]
        ),
        hint=f"Name it with --winner, --score or --counts; {likely_names('result', free)}",
    )


def _plan_outcomes(draft: Draft, left: int, right: int, winner: int) -> None:
    given = draft.options.pop("outcomes", None)
    found: str | dict[str, int] = _detected(draft.table, left, right, winner) if given is None else _given(given)
    draft.plan.outcomes = found
    if isinstance(found, str):
        # Chess results start with White's. Others follow the order of the columns.
        chess = {"white", "black"} & set(_words(draft.table.names[left]))
        draft.plan.left_score_first = "white" in chess if chess else left < right
        first = draft.table.names[left if draft.plan.left_score_first else right]
        words = "it names the winner" if found == "names" else f"it holds two scores, first that of {first!r}"
        draft.plan.say(words, usual=found == "names", outcomes=found)
    else:
        codes, names = spelt(found), draft.table.names
        words = f"{codes[0]!r} is a win for {names[left]!r}, and {codes[2]!r} for {names[right]!r}"
        draft.plan.say(words, usual=codes[0] == code(names[left]), outcomes=joined(codes))


def _given(outcomes: object) -> str | dict[str, int]:
    if outcomes in ("names", "scores"):
        return str(outcomes)
    codes = several(outcomes)
    codes = [codes[0], "", codes[1]] if len(codes) == 2 else codes
    every = [code(text) for each in codes for text in each.split("|") if text]
    if len(codes) != 3 or len(set(every)) < len(every):
        raise InputError("--outcomes takes different codes for a left win, a tie and a right win, as LEFT,TIE,RIGHT")
    return _by_code(codes)


def _by_code(codes: tuple[str, ...] | list[str]) -> dict[str, int]:
    return {
        code(text): side
        for side, each in zip((LEFT, TIE, RIGHT), codes, strict=True)
        for text in each.split("|")
        if text
    }


def _families(table: Table, left: int, right: int) -> list[dict[str, int]]:
    step = -1 if _reversed(table, left, right) else 1
    own = {code(table.names[left]): LEFT, code(table.names[right]): RIGHT} if table.header else {}
    return [own, *(_by_code(codes[::step]) for codes in _CODES), _by_code(_OWN_RESULTS)]


def _is_decided(outcome: str) -> bool:
    return not TIE_WORDS.fullmatch(outcome) and not UNPLAYED.fullmatch(outcome)


def _readings(table: Table, left: int, right: int, seen: set[str]) -> list[dict[str, int]]:
    """The different meanings that the usual codes give to all of these outcomes."""
    decided = set(filter(_is_decided, seen))
    families = _families(table, left, right)
    fitting = [family for family in families if decided <= family.keys()]
    readings = {tuple(family[text] for text in sorted(decided)): family for family in reversed(fitting)}
    # The headings of the sides leave no doubt.
    return fitting[:1] if fitting and fitting[0].keys() == families[0].keys() else list(readings.values())


def _detected(table: Table, left: int, right: int, winner: int) -> str | dict[str, int]:
    index, texts = encode(table.answers(winner))
    times = np.bincount(index[index >= 0], minlength=len(texts)).tolist()
    counts = Counter({text: count for text, count in zip(texts, times, strict=True) if _is_decided(code(text))})
    seen, column = set(map(code, counts)), table.names[winner]
    readings = _readings(table, left, right, seen)
    rows = [row for row in table.sample_rows((winner, left, right)) if row[0] in counts]
    named = [row.index(row[0], 1) - 1 if row[0] in row[1:] else None for row in rows]
    options = [
        Remedy({"outcomes": joined(spelt(_among(each, seen)))}, "left wins, tie, right wins") for each in readings
    ]
    if rows and None not in named:
        # Items may be called A and B under the headings a and b.
        own = _families(table, left, right)[0]
        if seen <= own.keys() and any(own[code(row[0])] != side for row, side in zip(rows, named, strict=True)):
            by_name = Remedy({"outcomes": "names"}, "they are the winners' names")
            raise InputError(
                "the outcomes could be the winners' names or their sides", by_name, *options, column=column
            )
        return "names"
    if len(readings) == 1:
        return _among(readings[0], seen)
    if not readings:
        # Where most outcomes have one reading, parsing reports the others with their rows.
        shares: list[tuple[float, str | dict[str, int]]] = [
            (1 - named.count(None) / max(len(rows), 1), "names"),
            (
                sum(count for text, count in counts.items() if SCORE_LINE.fullmatch(code(text))) / counts.total(),
                "scores",
            ),
        ]
        for family in _families(table, left, right):
            if {LEFT, RIGHT} <= {family.get(text) for text in seen}:
                shares.append(
                    (sum(count for text, count in counts.items() if code(text) in family) / counts.total(), family)
                )
        share, closest = max(shares, key=lambda each: each[0])
        numeric = all(parse_number(text, "score") is not None for text in seen)
        if share >= (0.9 if numeric else 0.5):
            return closest if isinstance(closest, str) else _among(closest, seen)
        codes = sorted(seen, key=lambda text: (-(parse_number(text, "score") or 0), text))
        # A tie is the middle code, or the lowest beside the numbers of the two sides.
        orders = (
            [codes, codes[::-1], *([["1", "0", "2"]] if seen == {"0", "1", "2"} else [])]
            if len(codes) in (2, 3)
            else []
        )
        words = "left wins, tie, right wins" if len(codes) == 3 else "left wins, right wins"
        options = [Remedy({"outcomes": joined(order)}, words) for order in orders]
    cause = f"cannot tell what the outcomes {listing(counts, 5)} mean; give their codes as --outcomes LEFT,TIE,RIGHT"
    raise InputError(cause, *options, column=column)


def _among(family: dict[str, int], seen: set[str]) -> dict[str, int]:
    """The codes that occur, or else the first, for each outcome."""
    sides = ([text for text in family if family[text] == side] for side in (LEFT, TIE, RIGHT))
    return {text: family[text] for texts in sides for text in [each for each in texts if each in seen] or texts[:1]}
