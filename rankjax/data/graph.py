"""Which items were compared with which: the sets within which a consensus has meaning."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from rankjax.data import ragged
from rankjax.data.errors import InputError
from rankjax.data.features import Standardisation, standardised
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
    #: How the features of `data` were standardised, if it has any.
    standardisation: Standardisation | None


def compared(data: Rankings, *, ties_inform: bool = False) -> Compared:
    """Drop the rankings that compare nothing and the items that nobody ranked, and find the sets.

    A ranking with one tier compares nothing, unless its items are tied and `ties_inform`.
    """
    used = np.bincount(data.item, minlength=len(data.items)) > 0
    ordered = (data.tier_count > 1) | (data.below & (data.length < used.sum()))
    if not ordered.any():
        reason = "every ranking is one tie" if data.has_ties else "no ranking compares two items"
        raise InputError(f"{reason}, so the data says nothing about the order of the items")
    informative = ordered | (ties_inform & (data.length > 1))
    part = data if informative.all() else data.take(informative)
    if part is not data and not data.below:
        used = np.bincount(part.item, minlength=len(data.items)) > 0
    if not used.all():
        names = tuple(name for name, keep in zip(data.items, used, strict=True) if keep)
        known = None if part.item_features is None else part.item_features[used]
        part = replace(part, items=names, item=(np.cumsum(used, dtype=np.int32) - 1)[part.item], item_features=known)
    item_set = _sets(part)
    part, standardisation = standardised(part, item_set)
    return Compared(data, part, np.flatnonzero(used), np.flatnonzero(informative), item_set, standardisation)


def one_row_each(compared: Compared) -> Rankings:
    """The data with counts expanded. Rankers keep their numbers even if uninformative rows were dropped."""
    whole, data = compared.whole, compared.data
    if data.ranker is None and len(data) < len(whole) and whole.whole_counts:
        count = whole.weight.astype(np.int64)
        ranker = ragged.ranges(ragged.starts(count)[compared.rows], count[compared.rows])
        return replace(data.expanded(), ranker=ranker, ranker_names=whole.ranker_labels())
    return data.expanded()


def spans_sets(data: Rankings, item_set: np.ndarray) -> np.ndarray:
    """Whether each ranking holds items of more than one set."""
    data = data.with_tails() if item_set.any() else data
    sets = item_set[data.item]
    return np.maximum.reduceat(sets, data.start[:-1]) > np.minimum.reduceat(sets, data.start[:-1])


def extremes(compared: Compared, *, ties_link: bool = False) -> np.ndarray:
    """The items outside the largest part of their set in which every item beats every other, if indirectly.

    Unless there are none, some items never lose, or never win, and the likelihood has no finite maximum.
    """
    data, count = compared.data.with_tails(), len(compared.items)
    if not data.has_ties and not data.tailed.any():
        follows = ~ragged.changes(data.row)[1:]
        edges = [(data.item[:-1][follows], data.item[1:][follows])]
    else:
        # A node between each two tiers keeps the number of edges linear in the number of entries.
        node = count + np.cumsum(ragged.changes(data.row, data.tier)) + data.row
        edges = [(node, data.item), (data.item, node + 1)]
        if ties_link:
            edges.append((data.item[~data.in_tail], node[~data.in_tail]))
    source, target = map(np.concatenate, zip(*edges, strict=True))
    part = _components(source, target, count, "strong")
    sizes = np.bincount(part)[part]
    largest = np.lexsort((sizes, compared.set))[np.cumsum(np.bincount(compared.set)) - 1]
    return np.flatnonzero((part != part[largest][compared.set]) | (sizes == 1))


def _components(source: np.ndarray, target: np.ndarray, items: int, connection: str) -> np.ndarray:
    size = max(items, int(source.max()) + 1, int(target.max()) + 1)
    if size**2 < len(source):
        source, target = np.divmod(np.flatnonzero(np.bincount(source * size + target)), size)
    graph = sparse.coo_array((np.ones(len(source), bool), (source, target)), shape=(size, size))
    return csgraph.connected_components(graph, connection=connection)[1][:items]


def distinct(data: Rankings) -> Rankings:
    """Each different ranking once, with the total weight of its copies and without rankers or groups."""
    # Two different rankings get the same 64-bit sum with a chance of about one in 10^18.
    generator = np.random.default_rng(0)
    by_item, by_tier = (
        generator.integers(2**64, size=size, dtype=np.uint64) for size in (len(data.items), data.tier_count.max())
    )
    terms = by_item[data.item] * (by_tier | np.uint64(1))[data.tier]
    for values in () if data.features is None else data.features.T:
        terms *= pd.util.hash_array(values) | np.uint64(1)
        terms ^= terms >> np.uint64(32)
    copy, hashes = pd.factorize(np.diff(np.cumsum(terms, out=terms)[data.start[1:] - 1], prepend=np.uint64(0)))
    if len(hashes) == len(data):
        return data
    example = np.empty(len(hashes), np.int64)
    example[copy] = np.arange(len(data))
    anonymous = {"ranker": None, "ranker_names": (), "group": None, "group_names": ()}
    return replace(data.take(example), weight=np.bincount(copy, data.weight), **anonymous)  # type: ignore[arg-type]


def _sets(data: Rankings) -> np.ndarray:
    count = len(data.items)
    if data.below or data.length.max() == count:
        return np.zeros(count, np.int32)
    return _components(np.repeat(data.item[data.start[:-1]], data.length), data.item, count, "weak")
