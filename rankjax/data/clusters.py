"""First guesses at the rankers' camps."""

import warnings

import numpy as np
from scipy import sparse
from scipy.cluster import vq

from rankjax.data.rankers import ranker_of
from rankjax.data.rankings import Rankings

_TRIES, _KEPT, _MOST_RANKERS = 12, 8, 5000


def first_camps(data: Rankings, count: int) -> np.ndarray:
    """(guess, ranker), by k-means on how much earlier than others a ranker puts each item. Rows must count once."""
    data = data.with_tails()
    score = 0.5 - data.midranks() / (data.length[data.row] + 1)
    score -= (np.bincount(data.item, score) / np.bincount(data.item))[data.item]
    place, shape = (ranker_of(data)[data.row], data.item), (data.ranker_count, len(data.items))
    table = sparse.coo_array((score.astype(np.float32), place), shape).toarray()
    some, generator = table[:: 1 + len(table) // _MOST_RANKERS], np.random.default_rng(0)
    # With fewer different answers than camps, some stay empty.
    with warnings.catch_warnings(action="ignore"):
        tried = [vq.kmeans2(some, count, 15, minit="++", rng=generator)[0] for _ in range(_TRIES)]
    best = sorted(tried, key=lambda centres: np.sum(vq.vq(some, centres)[1] ** 2))[:_KEPT]
    return np.array([vq.vq(table, centres)[0] for centres in best], np.int32)
