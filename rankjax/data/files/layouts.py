"""A table in each layout, as entries."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data import build
from rankjax.data.build import Entries
from rankjax.data.cells import TAIL, encode, label, read_numbers
from rankjax.data.errors import InputError, listing
from rankjax.data.files import infer
from rankjax.data.files.headings import NAME_HEADINGS, PAIR_HEADINGS, is_bookkeeping, is_count
from rankjax.data.files.table import Table

_NO_VOTE = ("undervote", "overvote", "skipped", "n/a", "-")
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
            raise InputError(
                f"name the {option} column with --{option}; the columns are {listing(self.table.names, 20)}"
            )
        return column

    def per_row(self, *, counted: bool = True) -> dict[str, pd.Series]:
        """The ranker, group and weight of each row. If `counted`, a usual heading is enough for the weight."""
        names = [name.casefold() for name in self.table.names]
        counts = [
            name
            for at, name in enumerate(names)
            if counted and is_count(name) and at not in self.used and self.table.is_numeric(at)
        ]
        if len(counts) > 1 and "weight" not in self.options:
            raise InputError(f"any of {listing(counts)} could hold the counts; name one with --weight")
        roles = {
            "ranker": ["ranker"],
            "group": ["group"] * ("ranking" in names or "ranker" in names),
            "weight": counts,
        }
        columns = {role: self.role(role, *headings) for role, headings in roles.items()}
        read = {"ranker": self.table.column, "group": self.table.column, "weight": self.table.numbers}
        return {role: read[role](column) for role, column in columns.items() if column is not None}

    def free_columns(self) -> tuple[list[int], bool]:
        """The columns that may hold the rankings, and whether the user chose them."""
        taken = {
            self.table.find(str(self.options[role]), role)
            for role in ("ranker", "group", "weight")
            if role in self.options
        }
        text = self.options.get("columns")
        columns = range(len(self.table.names)) if text is None else self.table.select(str(text))
        free = [
            at
            for at in columns
            if at not in taken and (self.table.values(at) or (self.table.has_header and self.table.names[at]))
        ]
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
        self.found |= {
            f"{role}s": values for role, values in self.per_row(counted=not what.startswith("scores")).items()
        }
        if "rankers" in self.found or "weights" in self.found:
            return
        column = self.table.named(*NAME_HEADINGS)
        column = 0 if column is None and min(columns) == 1 else column
        if column is not None and column not in self.used:
            if not self.table.has_header and self.table.is_numeric(column):
                raise InputError("the first column could hold counts or rankers; say --weight 1 or --ranker 1")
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
    if table.named("item") is not None and table.named("rank") is not None and not options.get("columns"):
        return "long"
    if table.named("winner", "outcome", "result") is not None and (
        table.named("loser") is not None or _pair_headings(table)
    ):
        return "pairs"
    return infer.infer_layout(table, *reading.free_columns())


def _pair_headings(table: Table) -> tuple[str, str] | None:
    return next((pair for pair in PAIR_HEADINGS if all(table.named(name) is not None for name in pair)), None)


def _numeric_columns(table: Table, columns: list[int], chosen: bool, *, counted: bool = True) -> list[int]:
    """For a layout that the user named: every column of numbers that is not plainly something else."""
    if chosen:
        return columns
    questions = list(table.questions(columns).values())
    numeric = [at for at in columns if table.is_numeric(at) or not table.values(at)]
    numeric = [at for at in numeric if table.names[at].casefold() not in ("", *NAME_HEADINGS)]
    numeric = infer.items_among(table, numeric) if counted else numeric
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
            raise InputError(
                f"the numbers under {names} are too large to be ranks; pick the items' columns with --columns"
            )
    reading.take_wide(columns, "ranks, with a column for each item,")
    entries = build.from_table(_frame(table, columns), table.item_names(columns))

    if (entries.rank == 0).any() and "unranked" in reading.options:
        build.refuse_ranks(entries, entries.rank == 0, "is not a rank; leave the cell blank if the item is unranked")
    reading.notes += ["ranks count from 0"] * bool((entries.rank == 0).any())
    if blocks:
        # Where the other rows are valid ranks, a larger or fractional number is a code, a slip or a total.
        rank = entries.rank
        odd = rank != np.rint(rank)
        odd[odd] = rank[odd] % 1 != 0.5
        odd |= (rank > len(columns)) & (rank != TAIL)
        build.refuse_ranks(
            entries,
            odd,
            f"is not a rank among {len(columns)} items; leave the cell blank if the item is unranked",
        )
    return entries


def scores(reading: Reading) -> Entries:
    table, descending = reading.table, not reading.options.pop("lower_is_better", False)
    columns = _numeric_columns(table, *reading.free_columns(), counted=False)
    reading.take_wide(columns, f"scores, {'higher' if descending else 'lower'} is better, with a column for each item,")
    reading.found["unranked"] = "absent"
    return build.from_table(_frame(table, columns), table.item_names(columns), kind="score", descending=descending)


def orders(reading: Reading) -> Entries:
    table, (columns, chosen) = reading.table, reading.free_columns()
    places, lists = list(infer.place_groups(table, columns).values()), infer.list_columns(table, columns)
    if len(places) + len(lists) > 1:
        raise infer.several(table, [*map(sorted, places), *([column] for column in lists)])
    plain = [at for at in columns if chosen or not is_bookkeeping(table.names[at])]
    if lists or len(plain) == 1:
        return _orders_in_cells(reading, (lists or plain)[0])
    if places:
        by_position = chosen and len(places[0]) < len(columns)
        columns = columns if by_position else places[0]
        if not chosen:
            infer.check_places(table, columns)
    elif not chosen:
        columns = plain and (infer.name_columns(table, plain) or plain)
    if not columns:
        raise InputError("no column lists items; pick the columns with --columns")
    reading.take_wide(columns, "orders, first to last,")
    count = len(table.body)
    parts = [encode(table.column(at)) for at in columns]
    recode, names = encode(pd.Series([name for _, seen in parts for name in seen], dtype=object))
    offsets = np.cumsum([0, *(len(seen) for _, seen in parts)])
    item = np.array(
        [np.append(recode[a:b], -1)[codes] for (codes, _), a, b in zip(parts, offsets, offsets[1:], strict=False)]
    ).T
    for beside in {min(columns) - 1, max(columns) + 1} - reading.used if places and not chosen else ():
        if (
            0 <= beside < len(table.names)
            and (values := table.values(beside))
            and set(values) <= set(names)
            and not table.is_numeric(beside)
        ):
            raise InputError(
                f"the column {table.names[beside]!r} names the same items; pick the order's columns with --columns FIRST-LAST"
            )
    row, place = np.nonzero(item >= 0)
    headings = tuple(table.names[at] for at in columns)
    entries = Entries(names, count, row, item[row, place], place.astype(float), headings=headings)
    if table.has_header and len(
        again := np.flatnonzero(
            np.isin(
                item[:, 0],
                [at for at, name in enumerate(names) if name == headings[0] and not name.isdigit()],
            )
        )
    ):
        raise InputError("this row repeats the header; delete it", row=int(again[0]) + 1)
    return _without(reading, entries, [name == "0" and _is_padding(item, at) for at, name in enumerate(names)])


def _without(reading: Reading, entries: Entries, padding: list[bool]) -> Entries:
    """Drop the mentions that are padding, or a ballot's word for no valid choice."""
    dropped = np.array(
        [pads or name.casefold() in _NO_VOTE for name, pads in zip(entries.items, padding, strict=True)], bool
    )
    reading.notes += [
        f"{(entries.item == at).sum():,} cells of {entries.items[at]!r} read as blank" for at in np.flatnonzero(dropped)
    ]
    kept, names = ~dropped[entries.item], tuple(np.array(entries.items, object)[~dropped])
    return replace(
        entries,
        items=names,
        row=entries.row[kept],
        item=(np.cumsum(~dropped) - 1)[entries.item[kept]],
        rank=entries.rank[kept],
    )


def _is_padding(item: np.ndarray, zero: int) -> bool:
    """Whether 0 only fills the ends of shorter rows. An item called 0 would come before another somewhere."""
    is_zero = item == zero
    return not (is_zero[:, :-1] & (item[:, 1:] >= 0) & ~is_zero[:, 1:]).any() and bool(is_zero[:, :-1].any())


def _orders_in_cells(reading: Reading, column: int) -> Entries:
    reading.take_wide([column], "orders, each within one cell,")
    cells = reading.table.body.iloc[:, column].astype(object)
    sample = reading.table.values(column)
    marks = ";>" if all(text.endswith(";") for text in sample) else ">;"
    separator = next((mark for mark in marks if any(mark in text for text in sample)), ",")

    def split(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell if isinstance(cell, (list, tuple, np.ndarray)) else [cell]
        if separator != ">":
            return cell.split(separator)
        return [part.split("=") for part in cell.replace("->", ">").split(">")]

    entries = build.from_orders(map(split, cells), None, None)
    if odd := [
        name
        for name in entries.items
        if re.match(r"\[['\"]|\d+:\S|.+ < .", name) or (separator == ";" and re.search(r"\w=\w", name))
    ]:
        raise InputError(
            f"{listing(odd, 3)} does not look like a name; write an order as a;b;c or as a > b = c",
            column=reading.table.names[column],
        )
    return _without(reading, replace(entries, headings=(reading.table.names[column],)), [False] * len(entries.items))


def long(reading: Reading) -> Entries:
    table = reading.table
    scored = "score" in reading.options or (
        "rank" not in reading.options and table.named("rank") is None and table.named("score") is not None
    )
    if "ranker" in reading.options or table.named("ranker") is not None:
        ranking = reading.role("ranking", "ranking")
    else:
        ranking = reading.required("ranking", "ranking")
    item = table.column(reading.required("item", "item"))
    rank = table.numbers(reading.required("score", "score") if scored else reading.required("rank", "rank"))
    if scored:
        sign = 1 if reading.options.pop("lower_is_better", False) else -1
        rank, reading.found["unranked"] = sign * read_numbers(rank, "score", str(rank.name)), "absent"
    per_row = reading.per_row(counted=table.named("weight", "count") is not None and table.named("ranking") is not None)
    rankings = per_row["ranker"] if ranking is None else table.column(ranking)
    entries, found = build.from_long(
        None,
        rankings,
        item,
        rank,
        *(per_row.get(role) for role in ("ranker", "group", "weight")),
        scored=scored,
    )
    others = [table.names[at] for at in range(len(table.names)) if at not in reading.used and table.values(at)]
    if ranking is None and others and pd.DataFrame({"row": entries.row, "rank": entries.rank}).duplicated().any():
        raise InputError(
            f"a ranker gives the same rank twice, so perhaps several rankings, told apart by one of {listing(others)}; "
            "name that column with --ranking, or the ranker's own if these are ties"
        )
    reading.found |= found
    reading.notes.insert(0, "a row for each item of each ranking")
    return replace(entries, headings=(str(item.name),))


def pairs(reading: Reading) -> Entries:
    table = reading.table
    reading.notes.append("pairs")
    reading.found["unranked"] = "absent"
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
        entries = build.from_pairs(winners, losers, None, None if tied is None else table.column(tied))
    else:
        sides = [
            reading.required(role, usual)
            for role, usual in zip(("left", "right"), _pair_headings(table) or ("left", "right"), strict=True)
        ]
        entries = build.from_pairs(*map(table.column, sides), None, None)
        if "counts" in reading.options:
            return _counted_pairs(reading, entries)
        entries = _decided(
            entries,
            table.column(reading.required("winner", "winner", "outcome", "result")),
            [table.names[at] for at in sides],
        )
    reading.found |= {f"{role}s": values for role, values in reading.per_row().items()}
    return entries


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
    reading.found["weights"] = np.concatenate(
        [read_numbers(table.numbers(at), "count", table.names[at]) for at in columns]
    )
    rank = np.concatenate(
        [np.resize(places, len(entries.row)) for places in ([0.0, 1.0], [1.0, 0.0], [0.0, 0.0])[:kinds]]
    )
    row = np.concatenate([entries.row + kind * rows for kind in range(kinds)])
    return Entries(entries.items, kinds * rows, row, np.tile(entries.item, kinds), rank, np.tile(entries.row, kinds))


READERS = {"ranks": ranks, "orders": orders, "long": long, "pairs": pairs, "scores": scores}
