"""The table of items, for the whole population or for one segment of it."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from rankjax.results.ranks import rank_intervals


def item_table(
    names: np.ndarray,
    item_set: np.ndarray,
    order: np.ndarray,
    span: tuple[np.ndarray, np.ndarray],
    columns: Mapping[str, np.ndarray],
    ranks: np.ndarray | None,
) -> pd.DataFrame:
    """In this order, where `span` has the first and last place that each row shares. `ranks` are those of the draws."""
    rank, last = span
    table = pd.DataFrame({"item": names[order], "rank": rank} | {name: x[order] for name, x in columns.items()})
    if item_set.any():
        table.insert(1, "set", item_set[order] + 1)
    if ranks is not None:
        low, high = rank_intervals(ranks)[:, order]
        table["rank_low"], table["rank_high"] = np.minimum(low, rank), np.maximum(high, last)
    elif (last > rank).any():
        table["rank_low"], table["rank_high"] = rank, last
    return table
