"""Tables whose rows list items, first to last: with a column for each place, or within one cell."""

import re
from collections import Counter
from itertools import combinations, pairwise

import numpy as np

from rankjax.data.errors import InputError, Remedy, listing
from rankjax.io.detect import ranks
from rankjax.io.detect.columns import free_columns, several_sets, spans
from rankjax.io.detect.draft import Draft
from rankjax.io.detect.headings import is_bookkeeping, item_names, place_of, says_one_is_last
from rankjax.io.detect.names import plan_no_choice, tie_mark, unify_names
from rankjax.io.detect.people import take_wide
from rankjax.io.parse.orders import BRACKETED, mentions, split_cell
from rankjax.io.table import SAMPLE, Table


def plan(draft: Draft) -> None:
    table, (columns, chosen) = draft.table, free_columns(draft)
    places, lists = _place_groups(table, columns), _list_columns(draft, columns, ticks=not draft.inferred)
    lists = [at for at in lists if not any(at in group for group in places)] if table.header else lists
    if len(places) + len(lists) > 1:
        raise several_sets(draft, [*map(sorted, places), *([column] for column in lists)])
    plain = [at for at in columns if chosen or not is_bookkeeping(table.names[at])]
    if not places and not lists and not chosen and len(plain) > 1:
        lists = [at for at in plain if _separator(table, at) == "space"][:1]
    if lists or len(plain) == 1:
        columns = (lists or plain)[:1]
    elif places:
        columns = columns if chosen and len(places[0]) < len(columns) else places[0]
    elif not chosen:
        columns = plain and (name_columns(draft, plain) or plain)
    if not columns:
        raise InputError("no column lists items; pick the columns with --columns")
    unify_names(draft, columns)
    separator = draft.options.pop("separator", None)
    if len(columns) == 1:
        separator = separator or _separator(table, columns[0])
        take_wide(draft, columns, "orders, each within one cell,")
        draft.plan.say(f"the separator is {separator!r}", usual=separator != "space", separator=separator)
    else:
        _check_cells(draft, columns, by_place=bool(places) and not chosen)
        take_wide(draft, columns, "orders, with a column for each place,")
        _plan_direction(draft, columns)
        if (separator := separator or tie_mark(draft, mentions(draft.table, columns, None).items)) is not None:
            draft.plan.say(f"names joined by {separator!r} are tied", usual=separator == "none", separator=separator)
    draft.plan.separator = None if separator == "none" else separator
    plan_no_choice(draft, mentions(draft.table, columns, draft.plan.separator))


def _plan_direction(draft: Draft, columns: list[int]) -> None:
    first = draft.options.pop("first_rank", None)
    if first is None and (
        said := next(filter(None, (says_one_is_last(draft.table.names[at]) for at in columns)), None)
    ):
        raise ranks.which_end(said)
    draft.plan.descending = first == "highest"
    if first is not None:
        draft.plan.say(f"the {'last' if draft.plan.descending else 'first'} column is first", first_rank=first)


def columns_of_orders(draft: Draft, columns: list[int]) -> list[list[int]]:
    """The sets of columns that certainly hold orders."""
    table = draft.table
    groups = _place_groups(table, columns)
    worded = [group for group in groups if not all(table.is_numeric(at) for at in group if table.values(at))]
    # Bare numbers are places only if they count from 0 or 1; otherwise they are years or ids.
    for group in groups[:1] if not worded else ():
        names = item_names(table, group)
        if not all(map(str.isdecimal, names)) or sorted(map(int, names))[-1] <= len(names):
            raise ranks_or_orders(f"under headings such as {table.names[group[0]]!r}", named_rows=group[0] == 1)
    lists = [[at] for at in _list_columns(draft, columns, ticks=False) if not any(at in group for group in worded)]
    return [*map(sorted, worded), *lists]


def ranks_or_orders(where: str, *, headerless: bool = False, named_rows: bool = False) -> InputError:
    return InputError(
        f"this table has numbers {where}, so it could hold ranks or orders. Say which:",
        Remedy({"layout": "ranks"}, "a column is an item, and a cell is its rank"),
        Remedy({"layout": "orders"}, "a column is a place, and a cell is the item in that place"),
        *([Remedy({"header": "yes"}, "the first row is a header")] if headerless else []),
        *([Remedy({"transpose": True}, "a row is an item, and a cell is its rank")] if named_rows else []),
    )


def _place_groups(table: Table, columns: list[int]) -> list[list[int]]:
    """Columns headed like `Choice 1`, `Choice 2`, in the order of their places, by question."""
    groups: dict[str, list[tuple[int, int]]] = {}
    for column in columns if table.header else ():
        if found := place_of(table.names[column]):
            groups.setdefault(found[0], []).append((found[1], column))
    return [[column for _, column in sorted(members)] for members in groups.values() if len(members) > 1]


def _list_columns(draft: Draft, columns: list[int], *, ticks: bool) -> list[int]:
    """Columns whose cells list items that recur: `a;b;c`, `a > b = c`, or a list. Ticked boxes are the last choice."""
    found = [at for at in columns if holds_lists(draft.table, at)]
    orders = [at for at in found if not lists_ticks(draft.table, at)]
    return orders or (found if ticks else [])


def holds_lists(table: Table, column: int) -> bool:
    if _separator(table, column, spaces=False) == "list":
        return True
    texts = table.values(column)
    parts = [part.strip() for text in texts for part in re.split("[;>=]", text) if part.strip()]
    recurring = (len(table.body) == 1 and len(parts) > 2) or len(set(parts)) < len(parts)
    return 3 * sum(bool(re.search(r"\S ?[;>]", text)) for text in texts) > len(texts) and recurring


def lists_ticks(table: Table, column: int) -> bool:
    """Whether the cells list different items, but always in one order, as a form lists the boxes that were ticked."""
    if (separator := _separator(table, column)) in (">", "list"):
        return False
    lists = [split_cell(text, separator) for text in set(table.values(column))]
    return len(set(map(frozenset, lists))) > 1 and len(set(map(len, lists))) > 1 and not _disagree(lists)


def _disagree(lists: list[list[str]]) -> bool:
    """Whether two items come in both orders."""
    before = {pair for each in lists for pair in (combinations(each, 2) if len(each) < 30 else pairwise(each))}
    return any((second, first) in before for first, second in before if first != second)


def _separator(table: Table, column: int, *, spaces: bool = True) -> str:
    texts, cells = table.values(column), table.body.iloc[:SAMPLE, column]
    real = cells.dtype == object and any(isinstance(cell, (list, tuple, np.ndarray)) for cell in cells)
    if real or 2 * sum(bool(BRACKETED.fullmatch(text)) for text in texts) > len(texts):
        return "list"
    marks = ";>|" if all(text.endswith(";") for text in texts) else ">;|"
    if mark := next((mark for mark in marks if any(mark in text for text in texts)), None):
        return mark
    if spaces and 2 * sum("\n" in str(cell).strip() for cell in cells) > len(cells):
        return "line"
    # Names may hold spaces, so words are items only if cells give them in different orders.
    if spaces and not any("," in text for text in texts):
        lists = [text.split() for text in set(texts)]
        words = Counter(word for each in lists for word in each)
        return "space" if _disagree(lists) and words.total() >= 2 * len(words) else ","
    return ","


def name_columns(draft: Draft, columns: list[int]) -> list[int]:
    """The columns that share their values with another, as the places of an order do."""
    table = draft.table
    owners = Counter(value for column in columns for value in set(table.values(column)))
    sharing = [column for column in columns if any(owners[value] > 1 for value in table.values(column))]
    if not sharing:
        return []
    # A first column that shares nothing holds the rankers' names, unless it is one item that is always first.
    first = table.values(columns[0])
    if columns[0] in sharing or len(set(first)) == 1 < len(first):
        return columns
    complete = len({frozenset(row) for row in table.sample_rows(columns[1:])}) == 1
    numeric, distinct = table.is_numeric(columns[0]), len(set(first)) == len(first)
    if numeric or not distinct or (len(first) <= len(columns) and not (complete and len(first) > 2)):
        position = table.reference(columns[0])
        raise InputError(
            f"cannot tell what the first column ({listing(first, 3)}) holds",
            Remedy({"ranker": position}, "the names of the rankers or lists"),
            *([Remedy({"weight": position}, "counts")] if numeric else []),
            Remedy({"columns": spans(columns)}, "items"),
        )
    return columns[1:]


def _check_cells(draft: Draft, columns: list[int], *, by_place: bool) -> None:
    table = draft.table
    seen = [set(table.values(at)) for at in columns]
    filled = np.array([table.sample[at] for at in columns]) != ""
    if max(map(len, seen)) == 1 and (filled[1:] & ~filled[:-1]).any():
        raise InputError("each of these columns holds one name or a blank, so they are ticked boxes, and have no order")
    if table.header and not table.names[columns[0]].isdigit():
        again = (table.column(columns[0]) == table.names[columns[0]]).to_numpy(bool, na_value=False)
        if again.any():
            raise InputError("this row repeats the header; delete it", row=int(again.argmax()) + 1)
    if not by_place:
        return
    names, others = set().union(*seen), Remedy({"columns": spans(sorted(columns))}, "it is not")
    for at in sorted({min(columns) - 1, max(columns) + 1} & set(draft.unused())):
        if (values := set(table.values(at))) and values <= names and not table.is_numeric(at):
            whole = Remedy({"columns": spans(sorted([*columns, at]))}, "it is part of the order")
            raise InputError(f"the column {table.names[at]!r} names the same items", whole, others)
    places = [found[1] for at in columns if (found := place_of(table.names[at]))]
    if places[0] > 1 or places != list(range(places[0], places[0] + len(places))):
        raise InputError(
            f"the places of {listing(table.names[at] for at in columns)} do not run 1, 2, 3 and so on; "
            "pick the order's columns with --columns",
            Remedy(others.options, "these are all of them"),
        )
