"""What Qualtrics adds to an export: columns beside the answers, responses that are no answers, and a code for none."""

import re
from dataclasses import replace

import numpy as np

from rankjax.data.cells import encode
from rankjax.data.errors import joined
from rankjax.io.detect.draft import Draft
from rankjax.io.table import Table

#: The cells that mark previews, tests and spam, as words and as numbers.
_NOT_RESPONSES = {
    "status": (
        "survey preview",
        "survey test",
        "spam",
        "preview spam",
        "imported spam",
        "offline preview",
        "1",
        "2",
        "8",
        "9",
        "12",
        "17",
    ),
    "distributionchannel": ("preview", "test"),
}
#: What every export records beside the answers, and could pass for a rank.
_NUMBERS = ("status", "finished", "progress", "duration (in seconds)")
#: For a question that was seen, but not answered.
SEEN = "-99"


def respondents(table: Table) -> int | None:
    """The column of response ids. Every export has one."""
    return (
        table.named("responseid") if len(table.header) > 1 or {"ResponseId", "StartDate"} <= set(table.names) else None
    )


def is_display_order(table: Table, column: int) -> bool:
    tag = table.header[0][column] if table.header else ""
    return bool(
        re.search(r"_DO(_|$)|^DO-[A-Z]+-" if len(table.header) > 1 else r"\d_DO(_|$)|_DO_\d+$", tag)
        or re.search(r"( - |^)Display Order\b", table.names[column])
    )


def clean(draft: Draft) -> None:
    table, names = draft.table, set(draft.table.names)
    for at, name in enumerate(table.names if table.header else ()):
        typed = re.search(r"\d_TEXT$", table.header[0][at]) or (name.endswith(" - Text") and name[:-7] in names)
        draft.extras |= {at} if typed or is_display_order(table, at) else set()
    if respondents(table) is None:
        return
    draft.extras |= {column for column in map(table.named, _NUMBERS) if column is not None}
    if draft.options.pop("previews", False):
        draft.plan.say("with any previews", previews=True)
    elif (marked := _not_responses(table)).any() and not marked.all():
        draft.plan.say(f"{marked.sum():,} marked as previews, tests or spam, and skipped (--previews keeps them)")
        table = replace(table, body=table.body[~marked], skipped=table.skipped + int(marked.sum()))
    if SEEN not in (*table.missing, *draft.names) and table.body.isin([SEEN, int(SEEN)]).any(axis=None):
        table = replace(table, missing=table.missing | {SEEN})
        draft.plan.say(f"{SEEN} for no answer", missing=joined(sorted(table.missing)))
    draft.table = table


def _not_responses(table: Table) -> np.ndarray:
    marked = np.zeros(len(table.body), bool)
    for heading, words in _NOT_RESPONSES.items():
        if (column := table.named(heading)) is not None:
            codes, seen = encode(table.column(column))
            marked |= np.array([*(text.casefold() in words for text in seen), False])[codes]
    return marked
