"""Which items were compared with which: the sets within which a consensus has meaning."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from rankjax.data import ragged
from rankjax.data.errors import InputError
from rankjax.data.rankings import Rankings


@dataclass(frozen=True)
class Compared:
    """The part of some data that can inform a model."""

    whole: Rankings
    #: The informative rankings, over the items that they mention.
    data: Rankings
    #: Those items' indices in the whole data.
    items: np.ndarray
    #: Those rankings' rows in the whole data.
    rows: np.ndarray
    #: The set of each of those items, from 0. Items of different sets were never compared, even indirectly.
    set: np.ndarray


def compared(data: Rankings, *, ties_inform: bool = False) -> Compared:
    """Drop the rankings that compare nothing and the items that nobody ranked, and find the sets.

    A ranking with one tier compares nothing, unless its items are tied and `ties_inform`.
    """
    listed = np.count_nonzero(np.bincount(data.item, minlength=len(data.items)))
    ordered = (data.tier_count > 1) | (data.below & (data.length < listed))
    if not ordered.any():
        reason = "every ranking is one tie" if data.has_ties else "no ranking compares two items"
        raise InputError(f"{reason}, so the data says nothing about the order of the items")
    informative = ordered | (ties_inform & (data.length > 1))
    part = data if informative.all() else data.take(informative)
    used = np.bincount(part.item, minlength=len(data.items)) > 0
    if data.below:
        used = np.bincount(data.item, minlength=len(data.items)) > 0
    if not used.all():
        names = tuple(name for name, keep in zip(data.items, used, strict=True) if keep)
        part = replace(part, items=names, item=(np.cumsum(used, dtype=np.int32) - 1)[part.item])
    return Compared(data, part, np.flatnonzero(used), np.flatnonzero(informative), _sets(part))


def one_row_each(compared: Compared) -> Rankings:
    """The data with counts expanded. Rankers keep their numbers even if uninformative rows were dropped."""
    whole, data = compared.whole, compared.data
    if data.ranker is None and len(data) < len(whole) and whole.whole_counts:
        count = whole.weight.astype(np.int64)
        ranker = ragged.ranges(ragged.starts(count)[compared.rows], count[compared.rows])
        return replace(data.expanded(), ranker=ranker, ranker_names=whole.ranker_labels())
    return data.expanded()


def _sets(data: Rankings) -> np.ndarray:
    count = len(data.items)
    if data.below or data.length.max() == count:
        return np.zeros(count, np.int32)
    follows = ~ragged.changes(data.row)[1:]
    edges = (data.item[:-1][follows], data.item[1:][follows])
    graph = sparse.coo_array((np.ones(len(edges[0]), bool), edges), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1]
