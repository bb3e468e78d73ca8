"""TREC runs: lines of `query Q0 document rank score run`.

Each run's list for a query is a ranking, and the run is its ranker. As in trec_eval, the scores give the order.
Equal scores go by the rank. A document is a separate item in each query.
"""

import io
import re
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data import long, ragged
from rankjax.data.cells import TAIL, encode, read_numbers
from rankjax.data.entries import Entries
from rankjax.data.errors import InputError, listing
from rankjax.data.limits import check_memory
from rankjax.io.formats.ballots import numbered_lines
from rankjax.io.plan import Plan

SUFFIXES, DESCRIPTION = (".trec",), "TREC runs, in the order of their scores"

_FIELDS = ["query", "Q0", "document", "rank", "score", "run"]


def looks_like(text: str) -> bool:
    return bool(re.match(r"\s*\S+[ \t]+Q0([ \t]+\S+){4}[ \t]*(\n|$)", text))


def parse(text: str, options: dict[str, Any], plan: Plan) -> tuple[Entries, dict[str, Any]]:
    lines = numbered_lines(text)
    for number, line in lines:
        if len(line.split()) != len(_FIELDS):
            raise InputError(f"expected {' '.join(_FIELDS)}, not {line[:60]!r}", row=number)
    table = pd.read_csv(io.StringIO(text), sep=r"\s+", names=_FIELDS, dtype=object, na_filter=False, quoting=3)
    table["line"] = [number - 1 for number, _ in lines]
    if (wanted := options.pop("query", None)) is not None:
        if not (kept := table["query"] == str(wanted)).any():
            raise InputError(f"there is no query {wanted!r}; the queries are {listing(table['query'].unique())}")
        table = table[kept].reset_index(drop=True)
        plan.say(f"query {wanted!r}", query=str(wanted))
    source = table["line"].to_numpy()
    try:
        score, rank = (read_numbers(table[name], "number", name) for name in ("score", "rank"))
    except InputError as error:
        error.row = int(source[(error.row or 1) - 1]) + 1
        raise
    row, ((query, queries), _) = long.combined([table["query"], table["run"]])
    if len(queries) > 1:
        plan.say(f"{len(queries):,} queries, each with documents of its own")
    item, names = encode(table["query"] + ": " + table["document"] if len(queries) > 1 else table["document"])
    again = [pd.DataFrame({"row": row, "value": values}).duplicated().to_numpy() for values in (item, rank)]
    if again[0].any() and again[1].any():
        cause = f"several runs seem to share the tag {table['run'][again[1].argmax()]!r}; give each its own"
        raise InputError(cause, row=int(source[again[1].argmax()]) + 1)
    order = np.lexsort((rank, -score, row))
    place = np.cumsum(ragged.changes(row[order], score[order], rank[order])).astype(float)
    first = order[ragged.changes(row[order])]
    entries = Entries(names, len(first), row[order], item[order], place, source[order], declared=True)
    implied = {"rankers": table["run"].iloc[first]}
    if len(queries) > 1 and options.get("unranked") == "below":
        plan.say("documents that a run left out come after its list for that query", unranked=options.pop("unranked"))
        item_query = np.zeros(len(names), int)
        item_query[item] = query
        return _with_tails(entries, item_query, query[first], source[first]), implied | {"unranked": "absent"}
    return entries, implied


def _with_tails(entries: Entries, item_query: np.ndarray, query: np.ndarray, line: np.ndarray) -> Entries:
    """Give each ranking, as its tail, the other documents that any run found for its query."""
    assert entries.source is not None
    pool = np.bincount(item_query)
    check_memory("listing every document of a query in each of its runs", 100 * float(pool[query].sum()))
    row = ragged.owners(pool[query])
    item = np.argsort(item_query, kind="stable")[ragged.ranges(ragged.starts(pool)[query], pool[query])]
    count = np.int64(len(item_query))
    rest = ~np.isin(row * count + item, entries.row * count + entries.item)
    both = zip(
        (entries.row, entries.item, entries.rank, entries.source),
        (row[rest], item[rest], np.full(rest.sum(), TAIL), line[row[rest]]),
        strict=True,
    )
    row, item, rank, source = map(np.concatenate, both)
    return Entries(entries.items, entries.rankings, row, item, rank, source, declared=True)
