"""What is in some rankings."""

from typing import Any

import numpy as np

from rankjax.data import graph
from rankjax.data.errors import InputError
from rankjax.data.rankings import Rankings


def overview(data: Rankings) -> dict[str, Any]:
    """Counts, ties, coverage and connectivity, as JSON values. A mean rank is over the rankings that list the item."""
    names, (listed, total) = np.array(data.items, object), np.zeros((2, len(data.items)))
    for chunk in data.normalised().chunks():
        listed += np.bincount(chunk.item, chunk.weight[chunk.row], len(names))
        total += np.bincount(chunk.item, chunk.weight[chunk.row] * chunk.midranks(), len(names))
    coverage = [
        {"item": name, "listed_in": float(count)} | ({"mean_rank": float(ranks / count)} if count else {})
        for name, count, ranks in zip(names, listed, total, strict=True)
    ]
    try:
        part = graph.compared(data, ties_inform=data.ties != "unordered")
        by_set = names[part.items][np.argsort(part.set, kind="stable")]
        sets, placed = (
            [members.tolist() for members in np.split(by_set, np.cumsum(np.bincount(part.set))[:-1])],
            part.items,
        )
    except InputError:
        sets, placed = [], np.zeros(0, int)
    return outline(data) | {
        "sets": sets,
        "unranked_items": np.delete(names, placed).tolist(),
        "coverage": sorted(coverage, key=lambda row: row.get("mean_rank", np.inf)),
    }


def outline(data: Rankings) -> dict[str, Any]:
    """The part of the overview that needs no pass over the entries."""
    return {
        "read_as": list(data.notes),
        "rankings": data.total,
        "items": len(data.items),
        "rankers": data.ranker_count,
        "groups": len(data.group_names),
        "skipped": data.skipped,
        "listed": {"min": int(data.length.min()), "max": int(data.length.max())},
        "with_ties": float(data.normalised().weight[data.tied].sum()),
        "first_rankings": [data.in_words(row) for row in range(min(len(data), 5))],
    }
