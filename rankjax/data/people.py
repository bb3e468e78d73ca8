"""Which ranker gave each row, for the models that describe rankers."""

from dataclasses import dataclass, replace

import numpy as np

from rankjax.data import graph
from rankjax.data.graph import Compared
from rankjax.data.rankers import ranker_of
from rankjax.data.rankings import Rankings

#: Counts that add up to more than this are not expanded into a ranker each.
MOST_EXPANDED = 2**22


@dataclass(frozen=True)
class People:
    #: The informative rankings. Where counts are expanded, each row counts once.
    data: Rankings
    #: The ranker of each of those rows, and the number of rankers in the whole data.
    ranker: np.ndarray
    count: int
    #: Whether a row, and so a "ranker", stands for several people who gave one answer.
    shared_rows: bool


def expands(data: Rankings) -> bool:
    """Whether its counts usually become a row each: unless they are very large, or not whole."""
    return data.whole_counts and (data.ranker is not None or data.total <= max(MOST_EXPANDED, len(data)))


def people(compared: Compared, *, expand: bool | None = None) -> People:
    whole, data = compared.whole, compared.data
    if expands(whole) if expand is None else expand:
        data = graph.one_row_each(compared)
        return People(data, ranker_of(data), data.ranker_count, False)
    if whole.ranker is not None:
        return People(data, ranker_of(data), whole.ranker_count, False)
    if whole.survey and len(data) < len(whole):
        data = replace(data, ranker=compared.rows, ranker_names=whole.ranker_labels())
    return People(data, compared.rows, len(whole), not whole.survey)
