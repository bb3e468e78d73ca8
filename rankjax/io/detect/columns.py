"""The columns that may hold the rankings of a wide table."""

import re

import numpy as np

from rankjax.data.cells import label
from rankjax.data.errors import InputError, Remedy, likely_names, shortened
from rankjax.io.detect.draft import Draft
from rankjax.io.table import SAMPLE, code

_SPAN = r"[0-9]{1,9}(-[0-9]{1,9})?"


def free_columns(draft: Draft) -> tuple[list[int], bool]:
    """The columns that may hold the rankings, and whether the user chose them."""
    table, text = draft.table, draft.options.get("columns")
    given = {role: str(draft.options.get(role, "none")) for role in ("ranker", "group", "weight")}
    taken = {table.find(name, role) for role, name in given.items() if name != "none"}
    free = [at for at in draft.unused() if at not in taken]
    if text is None:
        free = [at for at in free if at not in draft.extras and not is_index(draft, at)]
    else:
        allowed = set(free)
        free = [at for at in _select(draft, str(text)) if at in allowed]
    if not free:
        raise InputError("no column is left to hold the rankings")
    return free, text is not None


def _select(draft: Draft, text: str) -> list[int]:
    table = draft.table
    if re.fullmatch(f"{_SPAN}(,{_SPAN})*", text) and not text.isdecimal():
        ranges = [list(map(int, span.split("-"))) for span in text.split(",")]
        if not all(1 <= span[0] <= span[-1] <= len(table.names) for span in ranges):
            raise InputError(f"--columns {text} is not a range within the {len(table.names)} columns")
        return list(dict.fromkeys(at for span in ranges for at in range(span[0] - 1, span[-1])))
    rows = [table.names, *(row for row in table.header if not row[0].startswith("{"))]
    found = [
        at for at, cells in enumerate(zip(*rows, strict=True)) if label(text).casefold() in " ".join(cells).casefold()
    ]
    if not found:
        raise InputError(f"--columns: no heading holds {text!r}; {likely_names(text, table.names)}")
    return [at for at in found if at not in draft.extras] or found


def several_sets(draft: Draft, groups: list[list[int]]) -> InputError:
    names = draft.table.names
    ends = [dict.fromkeys(repr(shortened(names[at], 50)) for at in (group[0], group[-1])) for group in groups]
    remedies = [Remedy({"columns": spans(group)}, " to ".join(end)) for group, end in zip(groups, ends, strict=True)]
    return InputError(
        "more than one set of columns could be the ranking. Choose by position or by text:", *remedies[:10]
    )


def is_index(draft: Draft, column: int, anywhere: bool = False) -> bool:
    """Whether a column numbers the rows. Unless it may be `anywhere`, it is first and goes further than a rank."""
    table, values = draft.table, draft.table.sample[column] if anywhere or column == 0 else []
    numbers = [int(text) for text in values if re.fullmatch("[0-9]{1,18}", text)]
    if not table.header or not len(numbers) == len(values) > 2:
        return False
    steps = np.diff(numbers)
    counting = (steps == 1).all() if len(table.body) <= SAMPLE else (steps > 0).all()
    if anywhere:
        return bool(counting)
    # In a transposed table it is the file's header, which may be years.
    years = "transpose" in draft.plan.options and (steps > 0).all() and 1800 < numbers[0] < numbers[-1] < 2200
    if not (counting or years) or numbers[-1] < len(table.names):
        return False
    # With as many rows as items, the first item's ranks may happen to count up.
    places = {str(at + 1) for at in range(len(table.names))}
    rows = [[code(text) for text in row if text] for row in zip(*table.sample, strict=True)]
    return not all(len(set(row)) == len(row) and places.issuperset(row) for row in rows)


def spans(columns: list[int]) -> str:
    """Positions as `--columns` takes them."""
    runs = np.split(np.array(columns) + 1, np.flatnonzero(np.diff(columns) != 1) + 1)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 or len(runs) == 1 else str(run[0]) for run in runs)
