"""Which items were compared with which: the sets within which a consensus has meaning."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from scipy.sparse import csgraph

from rankjax.data import ragged
from rankjax.data.errors import InputError
from rankjax.data.features import Standardisation, standardised
from rankjax.data.rankings import Rankings
from rankjax.data.threads import in_threads

#: A sample with so many entries for each item usually links all items, if the whole data does.
_SAMPLED_ENTRIES = 100
#: The work on so many entries stays in the processor's cache.
_CACHED_ENTRIES = 2**16


@dataclass(frozen=True)
class Compared:
    """The part of some data that can inform a model."""

    whole: Rankings
    #: The informative rankings, over the items that they mention. Survey weights have a mean of 1.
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
    used = _sample(data).listed_in() > 0
    used = used if used.all() else data.listed_in() > 0
    ordered = (data.tier_count > 1) | (data.below & (data.length < used.sum()))
    if not ordered.any():
        reason = "every ranking is one tie" if data.has_ties else "no ranking compares two items"
        raise InputError(f"{reason}, so the data says nothing about the order of the items")
    informative = ordered | (ties_inform & (data.length > 1))
    part = data if informative.all() else data.take(informative)
    if part is not data and not data.below:
        used = part.listed_in() > 0
    if not used.all():
        names = tuple(name for name, keep in zip(data.items, used, strict=True) if keep)
        known = None if part.item_features is None else part.item_features[used]
        part = replace(part, items=names, item=(np.cumsum(used, dtype=np.int32) - 1)[part.item], item_features=known)
    item_set = _linked(part, _sets)
    part, standardisation = standardised(part.normalised(), item_set)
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


@dataclass(frozen=True)
class Divisions:
    """The parts of a set within which every item beats every other, if indirectly.

    Unless each set is one part, some items never lose to the rest, and the likelihood has no finite maximum.
    """

    #: Each item's part, and the items outside the largest part of their set.
    part: np.ndarray
    extreme: np.ndarray
    #: The (2, pair) items of different parts of which the first came just before the second, and how often.
    across: np.ndarray
    weight: np.ndarray


def divisions(compared: Compared, *, ties_link: bool = False) -> Divisions | None:
    """None if each set is one part."""
    data, count = compared.data.with_tails(), len(compared.items)
    part = _linked(data, partial(_parts, ties_link=ties_link))
    sizes = np.bincount(part)[part]
    largest = np.lexsort((sizes, compared.set))[np.cumsum(np.bincount(compared.set)) - 1]
    if not len(extreme := np.flatnonzero((part != part[largest][compared.set]) | (sizes == 1))):
        return None
    # Each entry is paired with the first of the next tier, and with the first of the one before.
    size = data.tier_sizes()
    head, tier = ragged.starts(size), ragged.owners(size)
    before, after = np.flatnonzero(data.tier < data.tier_count[data.row] - 1), np.flatnonzero(data.tier > 0)
    after = after[after != head[tier[after]]]
    first, second = np.append(before, head[tier[after] - 1]), np.append(head[tier[before] + 1], after)
    winner, loser = data.item[first], data.item[second]
    apart = part[winner] != part[loser]
    codes, pair = np.unique(winner[apart].astype(np.int64) * count + loser[apart], return_inverse=True)
    weight = np.bincount(pair, data.weight[data.row[first[apart]]])
    return Divisions(np.unique(part, return_inverse=True)[1], extreme, np.array(np.divmod(codes, count)), weight)


def _parts(data: Rankings, *, ties_link: bool) -> np.ndarray:
    count = len(data.items)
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
    return _components(source, target, count, "strong")


def _sample(data: Rankings) -> Rankings:
    step = len(data.item) // (_SAMPLED_ENTRIES * len(data.items))
    return data.take(slice(None, None, step)) if step > 4 else data


def _linked(data: Rankings, components: Callable[[Rankings], np.ndarray]) -> np.ndarray:
    """Each item's component. If a sample leaves only one, the other rankings cannot change that."""
    found = components(sample := _sample(data))
    return found if sample is data or (found == found[0]).all() else components(data)


def _components(source: np.ndarray, target: np.ndarray, items: int, connection: str) -> np.ndarray:
    size = max(items, int(source.max()) + 1, int(target.max()) + 1)
    if size**2 < len(source):
        source, target = np.divmod(np.flatnonzero(np.bincount(source * size + target)), size)
    graph = sparse.coo_array((np.ones(len(source), bool), (source, target)), shape=(size, size))
    return csgraph.connected_components(graph, connection=connection)[1][:items]


def hash_factors(data: Rankings) -> tuple[np.ndarray, np.ndarray]:
    """Random numbers for the items and for the tiers. A ranking's hash is the sum of their products over its entries.

    Two different rankings get the same 64-bit sum with a chance of about one in 10^18.
    """
    by_item, by_tier = np.random.default_rng(0).integers(2**64, size=(2, len(data.items)), dtype=np.uint64)
    return by_item, by_tier | np.uint64(1)


def ranking_hashes(data: Rankings) -> np.ndarray:
    by_item, by_tier = hash_factors(data)

    def hashes(part: Rankings) -> np.ndarray:
        terms = by_item.take(part.item) * by_tier.take(part.tier)
        for values in () if part.features is None else part.features.T:
            terms *= pd.util.hash_array(values) | np.uint64(1)
            terms ^= terms >> np.uint64(32)
        return np.diff(np.cumsum(terms, out=terms)[ragged.lasts(part.length)], prepend=np.uint64(0))

    return np.concatenate(in_threads(hashes, data.chunks(_CACHED_ENTRIES)))


def distinct(data: Rankings) -> Rankings:
    """Each different ranking once, with the total weight of its copies and without rankers or groups."""
    return merged(data)[0]


def merged(data: Rankings) -> tuple[Rankings, np.ndarray]:
    """`distinct`, and the row there of each ranking."""
    copy, count = _numbered_pairs(data) or _numbered(ranking_hashes(data))
    if count == len(data):
        return data, np.arange(count)
    anonymous = {"ranker": None, "ranker_names": (), "group": None, "group_names": (), "survey": False}
    return replace(data.take(_examples(copy, count)), weight=np.bincount(copy, data.weight), **anonymous), copy  # type: ignore[arg-type]


def numbered(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A number from 0 for each key, which equal ones share, and a position of each number."""
    number, count = _numbered(keys)
    return number, _examples(number, count)


def _examples(number: np.ndarray, count: int) -> np.ndarray:
    example = np.empty(count, np.int64)
    example[number] = np.arange(len(number))
    return example


def _numbered(keys: np.ndarray) -> tuple[np.ndarray, int]:
    """Each key's number, and how many numbers there are."""
    # Arrow's hash table grows as it fills. That of pandas starts large, and so misses the cache.
    found = pa.array(keys).dictionary_encode()
    return found.indices.to_numpy().astype(np.int64), len(found.dictionary)


def _numbered_pairs(data: Rankings) -> tuple[np.ndarray, int] | None:
    """The same for rankings, without hashing: for so many decided pairs that a table of all possible ones is cheap."""
    items = len(data.items)
    if items**2 > min(10 * len(data), 2**30) or ragged.common(data.length) != 2 or data.features is not None:
        return None
    if not data.tier[1::2].all():
        return None
    cell, occurs = (data.item[::2] * np.int32(items) + data.item[1::2]).astype(np.intp), np.zeros(items**2, bool)
    occurs[cell] = True
    number = np.empty(items**2, np.int32)
    number[occurs] = np.arange(count := int(np.count_nonzero(occurs)), dtype=np.int32)
    return number.take(cell).astype(np.int64), count


def _sets(data: Rankings) -> np.ndarray:
    count = len(data.items)
    if data.below or data.length.max() == count:
        return np.zeros(count, np.int32)
    return _components(np.repeat(data.item[data.start[:-1]], data.length), data.item, count, "weak")
