"""Best-worst answers. Each is a ranking of the items shown: the best, then the middle as one tier, then the worst."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data.cells import are_flags, encode, encode_together, read_flags
from rankjax.data.entries import Entries
from rankjax.data.errors import InputError, listing
from rankjax.io.parse.orders import split_cell
from rankjax.io.plan import Plan, Task
from rankjax.io.table import Table, code

BEST, MIDDLE, WORST = 1.0, 2.0, 3.0
#: The rank of an item that is picked as both.
_BOTH = -1.0


def entries(table: Table, plan: Plan, found: dict[str, Any]) -> tuple[Entries, dict[str, Any]]:
    if plan.tasks:
        found = {"rankers": pd.Series(np.arange(len(table.body)) + 1)} | found
        return _from_tasks(table, plan), {role: column.repeat(len(plan.tasks)) for role, column in found.items()}
    shown = [table.answers(at) for at in plan.columns["shown"]]
    item, names = encode_together(shown)
    best, worst = (_picked(table, plan, role, shown, item >= 0) for role in ("best", "worst"))
    row, place = np.nonzero(item >= 0)
    rank = _ranks(best, worst)[row, place]
    return answered(Entries(names, len(item), row, item[row, place], rank)), found


def long_ranks(table: Table, plan: Plan, item: pd.Series) -> pd.Series:
    """From one column of marks; or from a column for each end, which holds yes and no, or names the item."""
    if plan.marks is not None:
        return pd.Series(_marked(table.answers(plan.columns["score"][0]), plan.marks), name="rank")
    ends = [np.zeros(len(item), bool)] * 2
    for end, role in enumerate(("best", "worst")):
        for column in map(table.answers, plan.columns.get(role, [])):
            own, named = encode_together([item, column])[0].T
            ends[end] = read_flags(column) if are_flags(encode(column)[1]) else own == named
    return pd.Series(np.where(encode(item)[0] < 0, np.nan, _ranks(*ends)), name="rank")


def answered(entries: Entries) -> Entries:
    """Leave blank the tasks without a pick, and those that contradict themselves."""

    def times(rank: float) -> np.ndarray:
        return np.bincount(entries.row[entries.rank == rank], minlength=entries.rankings)

    contrary = (times(_BOTH) > 0) | (times(BEST) > 1) | (times(WORST) > 1)
    kept = entries.select((~contrary & (times(BEST) + times(WORST) > 0))[entries.row])
    note = f"{contrary.sum():,} skipped for picking one item as both best and worst, or two as either"
    return replace(kept, notes=(note,)) if contrary.any() else kept


def _ranks(best: np.ndarray, worst: np.ndarray) -> np.ndarray:
    return np.select([best & worst, best, worst], [_BOTH, BEST, WORST], MIDDLE)


def _marked(column: pd.Series, marks: tuple[str, str]) -> np.ndarray:
    index, texts = encode(column)
    return np.array([*({marks[0]: BEST, marks[1]: WORST}.get(code(text), MIDDLE) for text in texts), MIDDLE])[index]


def _picked(table: Table, plan: Plan, role: str, shown: list[pd.Series], filled: np.ndarray) -> np.ndarray:
    """A (row, shown column) mask."""
    if role not in plan.columns:
        return np.zeros(filled.shape, bool)
    column = table.answers(plan.columns[role][0])
    index, texts = encode(column)
    if isinstance(plan.outcomes, dict):
        place = np.array([*(plan.outcomes.get(code(text), -1) for text in texts), -1])[index]
        picked = filled & (place[:, None] == np.arange(len(shown))[None])
    else:
        together = encode_together([*shown, column])[0]
        picked = filled & (together[:, :-1] == together[:, -1:])
    if (stray := (index >= 0) & ~picked.any(axis=1)).any():
        text = texts[index[stray.argmax()]]
        cause = f"the {role} item, {text!r}, is not one of those shown"
        raise InputError(cause, row=int(stray.argmax()) + 1, column=str(column.name), cell=text)
    return picked


def _from_tasks(table: Table, plan: Plan) -> Entries:
    assert plan.marks is not None
    names = tuple(dict.fromkeys(name for task in plan.tasks for name in task.items))
    parts = []
    for number, task in enumerate(plan.tasks):
        rank = np.stack([_marked(table.answers(at), plan.marks) for at in task.columns], axis=1)
        shown = _shown(table, task)
        if (unseen := np.argwhere((rank != MIDDLE) & ~shown)).size:
            cause = "this item is picked, but the display order does not list it"
            raise InputError(cause, row=int(unseen[0, 0]) + 1, column=table.names[task.columns[unseen[0, 1]]])
        source, place = np.nonzero(shown)
        item = np.array(list(map(names.index, task.items)))[place]
        parts.append((source * len(plan.tasks) + number, item, rank[source, place], source))
    row, item, rank, source = map(np.concatenate, zip(*parts, strict=True))
    return answered(Entries(names, len(table.body) * len(plan.tasks), row, item, rank, source, declared=True))


def _shown(table: Table, task: Task) -> np.ndarray:
    """A (row, item) mask."""
    if len(task.shown) != 1:
        filled = [encode(table.answers(at))[0] >= 0 for at in task.shown]
        return np.stack(filled, axis=1) if filled else np.ones((len(table.body), len(task.items)), bool)
    index, texts = encode(table.answers(task.shown[0]))
    place = {name: at for names in (task.items, task.numbers) for at, name in enumerate(names)}
    shown = np.zeros((len(texts) + 1, len(task.items)), bool)
    for at, text in enumerate(texts):
        if unknown := [name for name in split_cell(text, "|") if name not in place]:
            cause = f"the display order lists {listing(unknown)}, which is not one of the question's items"
            raise InputError(cause, row=int((index == at).argmax()) + 1, column=table.names[task.shown[0]])
        shown[at, [place[name] for name in split_cell(text, "|")]] = True
    return shown[index]
