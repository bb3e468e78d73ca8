"""Tables of paired comparisons, as entries."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data import build
from rankjax.data.build import Entries
from rankjax.data.cells import encode, label, read_numbers
from rankjax.data.errors import InputError, listing
from rankjax.io.headings import PAIR_HEADINGS
from rankjax.io.reading import Reading
from rankjax.io.table import Table

_TIE = re.compile(r"(tie|tied|draw|equal|both|neither)\b.*|=")


def pair_headings(table: Table) -> tuple[str, str] | None:
    return next((pair for pair in PAIR_HEADINGS if all(table.named(name) is not None for name in pair)), None)


def pairs(reading: Reading) -> Entries:
    table = reading.table
    reading.notes.append("pairs")
    reading.found["unranked"] = "absent"
    features = {name: _two_columns(reading, name) for name in reading.features()}
    if not reading.options.keys() & {"left", "right", "counts"} and (
        "loser" in reading.options or table.named("loser") is not None
    ):
        winners, losers = (table.column(reading.required(role, role)) for role in ("winner", "loser"))
        tied = reading.role("tie", "tie", "tied", "draw")
        for at in set(range(len(table.names))) - reading.used:
            if tied is None and {"tie", "tied", "draw"} & {text.casefold() for text in table.values(at)}:
                raise InputError(
                    f"the column {table.names[at]!r} mentions ties; mark them yes or no in a column named with --tie"
                )
        entries = build.from_pairs(winners, losers, None, None if tied is None else table.column(tied), features)
    else:
        sides = [
            reading.required(role, usual)
            for role, usual in zip(("left", "right"), pair_headings(table) or ("left", "right"), strict=True)
        ]
        if reading.options.pop("position", False):
            features["position"] = (np.ones(len(table.body)), np.zeros(len(table.body)))
            reading.notes.append(f"position is 1 under {table.names[sides[0]]!r}")
        entries = build.from_pairs(table.column(sides[0]), table.column(sides[1]), None, None, features)
        if "counts" in reading.options:
            return _counted_pairs(reading, entries)
        entries = _decided(
            entries,
            table.column(reading.required("winner", "winner", "outcome", "result")),
            [table.names[at] for at in sides],
        )
    reading.found |= {f"{role}s": values for role, values in reading.per_row().items()}
    return entries


def _two_columns(reading: Reading, name: str) -> tuple[Any, Any]:
    if name.count(":") != 1:
        raise InputError(f"a feature of pairs has a column for each side; write {name!r} as LEFT:RIGHT")
    left, right = name.split(":")
    return reading.feature(left), reading.feature(right)


def _decided(entries: Entries, outcome: pd.Series, headings: list[str]) -> Entries:
    """Order each (left, right) pair by an outcome that names the winner, its side, or a tie."""
    codes, names = encode(outcome)
    codes, item = codes[entries.row[::2]], entries.item.reshape(-1, 2)
    position = {name: index for index, name in enumerate(entries.items)}
    named = np.array([*(position.get(name, -1) for name in names), -1])[codes]
    sides = {"left": 0, "right": 1} | {label(heading).casefold(): side for side, heading in enumerate(headings)}
    worded = np.array(
        [*(2 if _TIE.fullmatch(name.casefold()) else sides.get(name.casefold(), -1) for name in names), -1]
    )[codes]
    # Items may be called A and B under the headings a and b, so one reading is chosen for the whole column.
    by_name = np.select([named == item[:, 0], named == item[:, 1], worded == 2], [0, 1, 2], -1)
    readings = [winner for winner in (by_name, worded) if ((winner >= 0) | (codes < 0)).all()]
    if len(readings) == 2 and (by_name != worded).any():
        raise InputError(
            "the outcomes could be the winners' names or their sides; rename the columns of the two sides",
            column=str(outcome.name),
        )
    if not readings:
        closer = max((by_name, worded), key=lambda winner: (winner >= 0).sum())
        at = int(((closer < 0) & (codes >= 0)).argmax())
        cause = f"the outcome {names[codes[at]]!r} is not one of the two items, nor {listing([*sides, 'tie'])}"
        raise InputError(cause, row=int(entries.row[2 * at]) + 1, column=str(outcome.name))
    answered = np.repeat(codes >= 0, 2)
    rank = (readings[0][:, None] == np.array([[1, 0]])).ravel().astype(float)
    features = {name: values[answered] for name, values in entries.features.items()}
    return replace(
        entries, row=entries.row[answered], item=entries.item[answered], rank=rank[answered], features=features
    )


def _counted_pairs(reading: Reading, entries: Entries) -> Entries:
    """A row holds how often the left item won, how often the right one did and, optionally, how often they tied."""
    table, given = reading.table, reading.options.pop("counts")
    names = given.split(",") if isinstance(given, str) else list(given)
    if len(names) not in (2, 3):
        raise InputError("--counts names two or three columns: the left item's wins, the right item's, and the ties")
    columns = [table.find(name, "counts") for name in names]
    reading.used.update(columns)
    reading.notes.append(f"counts from {listing(names)}")
    kinds, rows = len(columns), len(table.body)
    reading.found["weights"] = np.concatenate(
        [read_numbers(table.numbers(at), "count", table.names[at]) for at in columns]
    )
    reading.found["weights_are"] = "counts"
    rank = np.concatenate(
        [np.resize(places, len(entries.row)) for places in ([0.0, 1.0], [1.0, 0.0], [0.0, 0.0])[:kinds]]
    )
    row = np.concatenate([entries.row + kind * rows for kind in range(kinds)])
    item, source = np.tile(entries.item, kinds), np.tile(entries.row, kinds)
    features = {name: np.tile(values, kinds) for name, values in entries.features.items()}
    return Entries(entries.items, kinds * rows, row, item, rank, source, features=features)
