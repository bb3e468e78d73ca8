"""What is in some rankings."""

from typing import Any

import numpy as np

from rankjax.data import graph, ragged
from rankjax.data.errors import InputError
from rankjax.data.rankings import Rankings


def overview(data: Rankings) -> dict[str, Any]:
    """Counts, ties, coverage and connectivity, as JSON values. A mean rank is over the rankings that list the item."""
    names, weight = np.array(data.items, object), data.weight[data.row]
    listed = np.bincount(data.item, weight, len(names))
    total = np.bincount(data.item, weight * data.midranks(), len(names))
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
    tied = np.unique(data.row[~ragged.changes(data.row, data.tier) & ~data.in_tail])
    return {
        "read_as": list(data.notes),
        "rankings": data.total,
        "items": len(names),
        "rankers": data.ranker_count,
        "groups": len(data.group_names),
        "skipped": data.skipped,
        "listed": {"min": int(data.length.min()), "max": int(data.length.max())},
        "with_ties": float(data.weight[tied].sum()),
        "sets": sets,
        "unranked_items": np.delete(names, placed).tolist(),
        "first_rankings": [data.in_words(row) for row in range(min(len(data), 5))],
        "coverage": sorted(coverage, key=lambda row: row.get("mean_rank", np.inf)),
    }
