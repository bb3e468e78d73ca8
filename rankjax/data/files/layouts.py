"""A table in each layout, as entries."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data import build
from rankjax.data.build import Entries
from rankjax.data.cells import encode, label, read_numbers
from rankjax.data.errors import InputError, listing
from rankjax.data.files import infer
from rankjax.data.files.table import Table

_NO_VOTE = ("undervote", "overvote", "skipped")
_PAIR_HEADINGS = (("left", "right"), ("model_a", "model_b"), ("a", "b"))
_TIE = re.compile(r"(tie|tied|draw|equal|both|neither)\b.*|=")


@dataclass
class Reading:
    """A table being read. Options are removed as they are used, so that none can be ignored."""

    table: Table
    options: dict[str, Any]
    #: Keywords for `Rankings.from_entries`.
    found: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    used: set[int] = field(default_factory=set)

    def role(self, option: str, *headings: str) -> int | None:
        """The column that an option names or, without the option, an unused one with a usual heading."""
        name = self.options.pop(option, None)
        column = self.table.named(*headings) if name is None else self.table.find(str(name), option)
        if column is None or (name is None and column in self.used):
            return None
        self.used.add(column)
        self.notes.append(f"{option} from {self.table.names[column]!r}")
        return column

    def required(self, option: str, *headings: str) -> int:
        column = self.role(option, *headings)
        if column is None:
            raise InputError(f"name the {option} column with --{option}; the columns are {listing(self.table.names, 20)}")
        return column

    def per_row(self) -> dict[str, pd.Series]:
        """The ranker, group and weight of each row, where the table has them."""
        roles = {"ranker": ("ranker",), "group": ("group",) * ("ranking" in self.table.names), "weight": infer.COUNT_NAMES}
        columns = {role: self.role(role, *headings) for role, headings in roles.items()}
        read = {"ranker": self.table.column, "group": self.table.column, "weight": self.table.numbers}
        return {role: read[role](column) for role, column in columns.items() if column is not None}

    def free_columns(self) -> tuple[list[int], bool]:
        """The columns that may hold the rankings, and whether the user chose them."""
        taken = {self.table.find(str(self.options[role]), role) for role in ("ranker", "group", "weight") if role in self.options}
        text = self.options.get("columns")
        columns = range(len(self.table.names)) if text is None else self.table.select(str(text))
        free = [at for at in columns if at not in taken and (self.table.values(at) or (self.table.has_header and self.table.names[at]))]
        free = [at for at in free if text is not None or not self.table.is_index(at)]
        if not free:
            raise InputError("no column is left to hold the rankings")
        return free, text is not None

    def take_wide(self, columns: list[int], what: str) -> None:
        """Note that these columns hold the rankings, and find the rankers' names and counts among the rest."""
        self.options.pop("columns", None)
        self.used.update(columns)
        span = f"columns {min(columns) + 1}-{max(columns) + 1}" if len(columns) > 1 else f"column {columns[0] + 1}"
        self.notes.append(f"{what} in {span}")
        self.found |= {f"{role}s": values for role, values in self.per_row().items()}
        if "rankers" in self.found or "weights" in self.found:
            return
        column = self.table.named(*infer.NAME_NAMES)
        column = 0 if column is None and min(columns) == 1 else column
        if column is not None and column not in self.used:
            codes, names = encode(self.table.column(column))
            if len(names) == len(codes):
                self.used.add(column)
                self.found["rankers"] = self.table.column(column)
                self.notes.append(f"rankers' names from column {column + 1}")


def layout_of(reading: Reading) -> str:
    table, options = reading.table, reading.options
    if options.keys() & {"left", "right", "winner", "loser", "counts"}:
        return "pairs"
    if options.keys() & {"ranking", "item", "rank", "score"}:
        return "long"
    if table.named("item") is not None and table.named("rank") is not None:
        return "long"
    if table.named("winner") is not None and (table.named("loser") is not None or _pair_headings(table)):
        return "pairs"
    return infer.infer_layout(table, *reading.free_columns())


def _pair_headings(table: Table) -> tuple[str, str] | None:
    return next((pair for pair in _PAIR_HEADINGS if all(table.named(name) is not None for name in pair)), None)


def _numeric_columns(table: Table, columns: list[int], chosen: bool) -> list[int]:
    """For a layout that the user named: every column of numbers that is not plainly something else."""
    if chosen:
        return columns
    questions = list(table.questions(columns).values())
    numeric = [at for at in columns if table.is_numeric(at) or not table.values(at)]
    numeric = [at for at in numeric if table.names[at].casefold() not in ("", *infer.COUNT_NAMES, *infer.NAME_NAMES)]
    if len(questions) > 1 and sum(map(len, questions)) >= len(numeric):
        raise infer.several(table, questions)
    if len(numeric) < 2:
        raise InputError(f"expected a column of numbers for each item; the columns are {listing(table.names, 12)}")
    return numeric


def _frame(table: Table, columns: list[int]) -> pd.DataFrame:
    return pd.DataFrame({at: table.numbers(at) for at in columns})


def ranks(reading: Reading) -> Entries:
    table, (columns, chosen) = reading.table, reading.free_columns()
    blocks = infer.rank_blocks(table, columns, chosen)
    if len(blocks) > 1:
        raise infer.several(table, blocks)
    columns = blocks[0] if blocks else _numeric_columns(table, columns, chosen)
    if not blocks and not chosen:
        large = [at for at in columns if infer.typical_rank(table, at) > len(columns)]
        if 0 < len(large) < len(columns):
            names = listing(table.names[at] for at in large)
            raise InputError(f"the numbers under {names} are too large to be ranks; pick the items' columns with --columns")
    reading.take_wide(columns, "ranks, with a column for each item,")
    entries = build.from_table(_frame(table, columns), table.item_names(columns))

    # Zero and negative numbers are often codes for "not ranked", and a row of totals is not a ranking.
    rank, finite = entries.rank, entries.rank[np.isfinite(entries.rank)]
    zeros = np.bincount(entries.row[rank == 0], minlength=entries.rankings)
    from_zero = zeros.any() and (zeros[entries.row] > 0).all() and (zeros.max() == 1 or blocks)
    reading.notes += ["ranks count from 0"] * bool(from_zero)
    most = len(columns) if blocks and not chosen else np.inf
    if len(finite) and (finite.min() < 1 - from_zero or finite.max() > most or (blocks and (2 * finite != np.rint(2 * finite)).any())):
        bad = np.isfinite(rank) & ((rank < 1 - from_zero) | (rank > most) | (bool(blocks) & (2 * rank != np.rint(2 * rank))))
        at = int(bad.argmax())
        cause = f"{rank[at]:g} is not a rank among {len(columns)} items; leave the cell blank if the item is unranked"
        raise InputError(cause, row=int(entries.row[at]) + 1, column=entries.items[entries.item[at]])
    return entries


def scores(reading: Reading) -> Entries:
    table, descending = reading.table, not reading.options.pop("lower_is_better", False)
    columns = _numeric_columns(table, *reading.free_columns())
    reading.take_wide(columns, f"scores, {'higher' if descending else 'lower'} is better, with a column for each item,")
    reading.found["unranked"] = "absent"
    return build.from_table(_frame(table, columns), table.item_names(columns), kind="score", descending=descending)


def orders(reading: Reading) -> Entries:
    table, (columns, chosen) = reading.table, reading.free_columns()
    places, lists = list(infer.place_groups(table, columns).values()), infer.list_columns(table, columns)
    if len(places) + len(lists) > 1:
        raise infer.several(table, [*map(sorted, places), *([column] for column in lists)])
    if lists or len(columns) == 1:
        return _orders_in_cells(reading, (lists or columns)[0])
    if places:
        columns = places[0]
    elif not chosen:
        columns = [at for at in columns if table.names[at].casefold() not in ("", *infer.COUNT_NAMES, *infer.NAME_NAMES)]
        columns = (infer.name_columns(table, columns) or columns) if columns else []
    if not columns:
        raise InputError("no column lists items; pick the columns with --columns")
    reading.take_wide(columns, "orders, first to last,")
    count = len(table.body)
    parts = [encode(table.column(at)) for at in columns]
    recode, names = encode(pd.Series([name for _, seen in parts for name in seen], dtype=object))
    offsets = np.cumsum([0, *(len(seen) for _, seen in parts)])
    item = np.array([np.append(recode[a:b], -1)[codes] for (codes, _), a, b in zip(parts, offsets, offsets[1:], strict=False)]).T
    dropped = [name.casefold() in _NO_VOTE or (name == "0" and _is_padding(item, at)) for at, name in enumerate(names)]
    reading.notes += [f"{(item == at).sum():,} cells of {names[at]!r} read as blank" for at in np.flatnonzero(dropped)]
    item = np.append(np.where(dropped, -1, np.cumsum(np.logical_not(dropped)) - 1), -1)[item]
    row, place = np.nonzero(item >= 0)
    kept = tuple(name for name, drop in zip(names, dropped, strict=True) if not drop)
    headings = tuple(table.names[at] for at in columns)
    return Entries(kept, count, row, item[row, place], place.astype(float), headings=headings)


def _is_padding(item: np.ndarray, zero: int) -> bool:
    """Whether 0 only fills the ends of shorter rows. An item called 0 would come before another somewhere."""
    is_zero = item == zero
    return not (is_zero[:, :-1] & (item[:, 1:] >= 0) & ~is_zero[:, 1:]).any() and bool(is_zero[:, :-1].any())


def _orders_in_cells(reading: Reading, column: int) -> Entries:
    reading.take_wide([column], "orders, each within one cell,")
    cells = reading.table.body.iloc[:, column].astype(object)
    separator = next((mark for mark in ">;" if any(mark in text for text in reading.table.values(column))), ",")

    def split(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell if isinstance(cell, (list, np.ndarray)) else [cell]
        return [part.split("=") if separator == ">" else part for part in cell.split(separator)]

    entries = build.from_orders(map(split, cells), None, None)
    return replace(entries, headings=(reading.table.names[column],))


def long(reading: Reading) -> Entries:
    table, scored = reading.table, "score" in reading.options
    if "ranker" in reading.options or table.named("ranker") is not None:
        ranking = reading.role("ranking", "ranking")
    else:
        ranking = reading.required("ranking", "ranking")
    item = table.column(reading.required("item", "item"))
    rank = table.numbers(reading.required("score") if scored else reading.required("rank", "rank"))
    if scored:
        sign = 1 if reading.options.pop("lower_is_better", False) else -1
        rank, reading.found["unranked"] = sign * read_numbers(rank, "score", str(rank.name)), "absent"
    per_row = reading.per_row()
    rankings = per_row["ranker"] if ranking is None else table.column(ranking)
    entries, found = build.from_long(None, rankings, item, rank, *(per_row.get(role) for role in ("ranker", "group", "weight")))
    reading.found |= found
    reading.notes.insert(0, "a row for each item of each ranking")
    return replace(entries, headings=(str(item.name),))


def pairs(reading: Reading) -> Entries:
    table = reading.table
    reading.notes.append("pairs")
    reading.found["unranked"] = "absent"
    if not reading.options.keys() & {"left", "right", "counts"} and ("loser" in reading.options or table.named("loser") is not None):
        winners, losers = (table.column(reading.required(role, role)) for role in ("winner", "loser"))
        tied = reading.role("tie", "tie", "tied", "draw")
        entries = build.from_pairs(winners, losers, None, None if tied is None else _flags(table.column(tied)))
    else:
        sides = [reading.required(role, usual) for role, usual in zip(("left", "right"), _pair_headings(table) or ("left", "right"), strict=True)]
        entries = build.from_pairs(*map(table.column, sides), None, None)
        if "counts" in reading.options:
            return _counted_pairs(reading, entries)
        entries = _decided(entries, table.column(reading.required("winner", "winner")), [table.names[at] for at in sides])
    reading.found |= {f"{role}s": values for role, values in reading.per_row().items()}
    return entries


def _flags(column: pd.Series) -> np.ndarray:
    codes, names = encode(column)
    meaning = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
    for code, name in enumerate(names):
        if name.casefold() not in meaning:
            raise InputError(f"expected yes or no, not {name!r}", row=int((codes == code).argmax()) + 1, column=str(column.name))
    return np.array([*(meaning[name.casefold()] for name in names), False])[codes]


def _decided(entries: Entries, outcome: pd.Series, headings: list[str]) -> Entries:
    """Order each (left, right) pair by an outcome that names the winner, its side, or a tie."""
    codes, names = encode(outcome)
    codes, item = codes[entries.row[::2]], entries.item.reshape(-1, 2)
    position = {name: index for index, name in enumerate(entries.items)}
    named = np.array([*(position.get(name, -1) for name in names), -1])[codes]
    sides = {"left": 0, "right": 1} | {label(heading).casefold(): side for side, heading in enumerate(headings)}
    worded = np.array([*(2 if _TIE.fullmatch(name.casefold()) else sides.get(name.casefold(), -1) for name in names), -1])[codes]
    # Items may be called A and B under the headings a and b, so one reading is chosen for the whole column.
    by_name = np.select([named == item[:, 0], named == item[:, 1], worded == 2], [0, 1, 2], -1)
    readings = [winner for winner in (by_name, worded) if ((winner >= 0) | (codes < 0)).all()]
    if len(readings) == 2 and (by_name != worded).any():
        raise InputError("the outcomes could be the winners' names or their sides; rename the columns of the two sides", column=str(outcome.name))
    if not readings:
        closer = max((by_name, worded), key=lambda winner: (winner >= 0).sum())
        at = int(((closer < 0) & (codes >= 0)).argmax())
        cause = f"the outcome {names[codes[at]]!r} is not one of the two items, nor {listing([*sides, 'tie'])}"
        raise InputError(cause, row=int(entries.row[2 * at]) + 1, column=str(outcome.name))
    answered = np.repeat(codes >= 0, 2)
    rank = (readings[0][:, None] == np.array([[1, 0]])).ravel().astype(float)
    return replace(entries, row=entries.row[answered], item=entries.item[answered], rank=rank[answered])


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
    reading.found["weights"] = np.concatenate([read_numbers(table.numbers(at), "count", table.names[at]) for at in columns])
    rank = np.concatenate([np.resize(places, len(entries.row)) for places in ([0.0, 1.0], [1.0, 0.0], [0.0, 0.0])[:kinds]])
    row = np.concatenate([entries.row + kind * rows for kind in range(kinds)])
    return Entries(entries.items, kinds * rows, row, np.tile(entries.item, kinds), rank, np.tile(entries.row, kinds))


READERS = {"ranks": ranks, "orders": orders, "long": long, "pairs": pairs, "scores": scores}
