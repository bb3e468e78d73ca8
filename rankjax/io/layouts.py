"""A table in each layout, as entries."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data import build
from rankjax.data.build import Entries
from rankjax.data.cells import TAIL, encode, read_numbers
from rankjax.data.errors import InputError, listing
from rankjax.io import infer
from rankjax.io.headings import NAME_HEADINGS, is_bookkeeping
from rankjax.io.paired import pair_headings, pairs
from rankjax.io.reading import Reading
from rankjax.io.table import Table

_NO_VOTE = ("undervote", "overvote", "skipped", "n/a", "-")


def layout_of(reading: Reading) -> str:
    table, options = reading.table, reading.options
    if options.keys() & {"left", "right", "winner", "loser", "counts"}:
        return "pairs"
    if options.keys() & {"ranking", "item", "rank", "score"}:
        return "long"
    if table.named("item") is not None and table.named("rank") is not None and not options.get("columns"):
        return "long"
    if table.named("winner", "outcome", "result") is not None and (
        table.named("loser") is not None or pair_headings(table)
    ):
        return "pairs"
    return infer.infer_layout(table, *reading.free_columns())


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
    if (entries.rank == 0).any():
        reading.notes.append("ranks count from 0")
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
        [
            np.append(recode[a:b], np.int32(-1))[codes]
            for (codes, _), a, b in zip(parts, offsets, offsets[1:], strict=False)
        ]
    ).T
    for beside in {min(columns) - 1, max(columns) + 1} - reading.used if places and not chosen else ():
        if (
            0 <= beside < len(table.names)
            and (values := table.values(beside))
            and set(values) <= set(names)
            and not table.is_numeric(beside)
        ):
            raise InputError(
                f"the column {table.names[beside]!r} names the same items; "
                "pick the order's columns with --columns FIRST-LAST"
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
    known = set(entries.items)
    for name in entries.items:
        # Neither could be told from a name, were its parts not items too.
        tie = "=" in name and {part.strip() for part in name.split("=")} <= known
        if tie or (": " in name and name.split(": ", 1)[1] in known and _is_prefix(entries, name)):
            remedy = (
                "write such orders in one cell, as a > b = c" if tie else "give the ranker's name a column of its own"
            )
            raise InputError(f"{name!r} does not look like one item; {remedy}")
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


def _is_prefix(entries: Entries, name: str) -> bool:
    """Whether every order starts with a name such as "Ann: a", and this one stands nowhere else."""
    labelled = np.array([": " in item for item in entries.items])[entries.item]
    first = entries.rank == 0
    return bool(labelled[first].all() and first[entries.item == entries.items.index(name)].all())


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
    features = {column.name: column for column in map(reading.feature, reading.features())}
    per_row = reading.per_row(counted=table.named("weight", "count") is not None and table.named("ranking") is not None)
    rankings = per_row["ranker"] if ranking is None else table.column(ranking)
    entries, found = build.from_long(
        None,
        rankings,
        item,
        rank,
        *(per_row.get(role) for role in ("ranker", "group", "weight")),
        scored=scored,
        features=features,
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


READERS = {"ranks": ranks, "orders": orders, "long": long, "pairs": pairs, "scores": scores}
