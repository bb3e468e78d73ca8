"""Rows that each compare two items."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data import build
from rankjax.data.cells import encode, encode_together, read_flags, read_numbers
from rankjax.data.entries import Entries
from rankjax.data.errors import InputError, Remedy, joined, listing
from rankjax.io.plan import Plan
from rankjax.io.table import Table, code

LEFT, RIGHT, TIE, NONE, UNKNOWN = 0, 1, 2, -1, -2
TIE_WORDS = re.compile(r"(tie|tied|draw|drawn|equal|both|neither)(?![a-z]).*|=|(½|1/2|0\.5) ?- ?(½|1/2|0\.5)")
UNPLAYED = re.compile(
    r"#?n/?a|nan|null|-|\*|\?|p ?- ?p|postponed|cancell?ed|abandoned|unplayed|not played|no result|tbd"
)
SCORE_LINE = re.compile(r"([0-9]{1,9}) ?[-:\N{EN DASH}] ?([0-9]{1,9})")


def entries(table: Table, plan: Plan, found: dict[str, Any]) -> tuple[Entries, dict[str, Any]]:
    """Rows without an outcome are left blank, and so counted as skipped."""
    columns, rows = plan.columns, len(table.body)
    at = [columns[role][0] for role in (("winner", "loser") if "loser" in columns else ("left", "right"))]
    sides = [table.answers(column) for column in at]
    if "counts" in columns:
        counts = np.stack([read_numbers(table.numbers(at), "count", table.names[at]) for at in columns["counts"]])
        outcome = np.where(np.nan_to_num(counts).any(axis=0), LEFT, NONE)
    elif "loser" in columns:
        outcome = _tied(table.column(columns["tie"][0])) if "tie" in columns else np.full(rows, LEFT)
    else:
        outcome = _by_score(table, plan) if "score" in columns else _by_winner(table, plan, sides)
    for column, side in zip(at, sides, strict=True) if table.missing else ():
        outcome[(encode(side)[0] < 0) & (encode(table.column(column))[0] >= 0)] = NONE
    if (unplayed := outcome == NONE).any():
        sides = [side.mask(unplayed) for side in sides]
    features = {
        name: tuple(table.numbers(at, answers=False) for at in each) if each else (np.ones(rows), np.zeros(rows))
        for name, each in plan.features.items()
    }
    pairs = build.from_pairs(sides[0], sides[1], None, None, features)
    notes = (f"{unplayed.sum():,} skipped for having no outcome",) if unplayed.any() else ()
    pairs = replace(pairs, notes=pairs.notes + notes)
    if "counts" in columns:
        return _counted(pairs, counts, found)
    outcome = outcome[pairs.row[::2]]
    pairs.rank[1::2] = outcome != TIE
    # Where the right item won, the two change places.
    swapped = pairs.select(np.arange(len(pairs.row), dtype=np.int32) ^ np.repeat(outcome == RIGHT, 2))
    return replace(swapped, rank=pairs.rank), found


def spelt(outcomes: dict[str, int]) -> list[str]:
    """The three parts of `--outcomes`."""
    return ["|".join(text for text in outcomes if outcomes[text] == side) for side in (LEFT, TIE, RIGHT)]


def _tied(column: pd.Series) -> np.ndarray:
    """From yes and no, or from words among which some say tie."""
    codes, texts = encode(column)
    tied = [bool(TIE_WORDS.fullmatch(code(text))) for text in texts]
    try:
        flags = np.append(tied, False)[codes] if any(tied) else read_flags(column)
    except InputError as error:
        error.remedies.append(Remedy({"tie": False}, "the column is ignored, and no match is a tie"))
        raise
    return np.where(flags, TIE, LEFT)


def _by_score(table: Table, plan: Plan) -> np.ndarray:
    left, right = (read_numbers(table.numbers(at), "score", table.names[at]) for at in plan.columns["score"])
    if (half := np.isnan(left) != np.isnan(right)).any():
        raise InputError(
            "only one of the two scores is given; leave both blank if there was no match", row=int(half.argmax()) + 1
        )
    return np.select([np.isnan(left), left == right, (left > right) == plan.descending], [NONE, TIE, LEFT], RIGHT)


def _by_winner(table: Table, plan: Plan, sides: list[pd.Series]) -> np.ndarray:
    column, outcomes = table.answers(plan.columns["winner"][0]), plan.outcomes
    index, texts = encode(column)

    def meaning(text: str) -> int:
        if isinstance(outcomes, dict) and text in outcomes:
            return outcomes[text]
        if outcomes == "scores" and (line := SCORE_LINE.fullmatch(text)):
            margin = int(line[1]) - int(line[2])
            return TIE if margin == 0 else LEFT if (margin > 0) == plan.left_score_first else RIGHT
        return TIE if TIE_WORDS.fullmatch(text) else NONE if UNPLAYED.fullmatch(text) else UNKNOWN

    outcome = np.array([*(meaning(code(text)) for text in texts), NONE], np.int8)[index]
    if outcomes == "names":
        left, right, winner = encode_together([*sides, column])[0].T
        outcome = np.select([winner < 0, winner == left, winner == right], [NONE, LEFT, RIGHT], outcome)
    if (unknown := outcome == UNKNOWN).any():
        text = texts[index[unknown.argmax()]]
        remedies, known = [], "one of the two items" if outcomes == "names" else "a pair of scores"
        if isinstance(outcomes, dict):
            known = f"one of {listing(outcomes)}"
            remedies.append(Remedy({"outcomes": joined(spelt(outcomes | {code(text): TIE}))}, "it is a tie"))
        cause = f"the outcome {text!r} is not {known}, nor a tie"
        raise InputError(cause, *remedies, row=int(unknown.argmax()) + 1, column=str(column.name), cell=text)
    return outcome


def _counted(pairs: Entries, counts: np.ndarray, found: dict[str, Any]) -> tuple[Entries, dict[str, Any]]:
    """A row of (left wins, right wins, ties) becomes a ranking for each. A row that is skipped counts once."""
    kinds, rows = counts.shape
    weights = np.nan_to_num(counts)
    weights[:, np.bincount(pairs.row, minlength=rows) == 0] = np.eye(kinds, 1)
    rank = np.concatenate(
        [np.resize(places, len(pairs.row)) for places in ([0.0, 1.0], [1.0, 0.0], [0.0, 0.0])[:kinds]]
    )
    entries = replace(
        pairs,
        rankings=kinds * rows,
        length=None,
        row=np.concatenate([pairs.row + kind * rows for kind in range(kinds)]),
        item=np.tile(pairs.item, kinds),
        rank=rank,
        source=np.tile(pairs.row, kinds),
        features={name: np.tile(values, kinds) for name, values in pairs.features.items()},
    )
    people = {role: pd.concat([column] * kinds) for role, column in found.items()}
    return entries, people | {"weights": weights.ravel(), "weights_are": "counts"}
