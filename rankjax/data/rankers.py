"""How much each ranker gave, and whether they met items again."""

from dataclasses import replace

import numpy as np
from scipy import special

from rankjax.data import ragged
from rankjax.data.arrays import RankingArrays

#: Fewer rankers than this say too little about the population that they come from.
LEAST_POPULATION = 5


def ranker_of(data: RankingArrays) -> np.ndarray:
    """Of each row. Where rankers have no names, a row stands for one, whatever its count."""
    return np.arange(len(data)) if data.ranker is None else data.ranker


def only[Data: RankingArrays](data: Data, kept: np.ndarray) -> Data:
    """The rankings of these rankers, who are numbered afresh and lose their names."""
    data = data.take(np.isin(ranker_of(data), kept))
    if data.ranker is None:
        return data
    known, ranker = np.unique(data.ranker, return_inverse=True)
    return replace(data, ranker=ranker, ranker_names=("",) * len(known))


def repeats(data: RankingArrays) -> bool:
    """Whether any ranker gave more than one ranking."""
    return data.ranker is not None and bool(np.bincount(data.ranker, None if data.survey else data.weight).max() > 1)


def is_population(data: RankingArrays) -> bool:
    return bool(np.count_nonzero(np.bincount(ranker_of(data))) >= LEAST_POPULATION)


def may_have_habits(data: RankingArrays) -> bool:
    """Whether rankers' readiness to tie can show. It cannot if each gives one ranking, and under 1% tie."""
    return data.ranker_count > 1 and (repeats(data) or bool(np.average(data.tied, weights=data.weight) >= 0.01))


def ranker_items(data: RankingArrays) -> np.ndarray:
    """For each entry, a number that the entries of the same ranker and item share."""
    return ranker_of(data)[data.row].astype(np.int64) * len(data.items) + data.item


def meets_again(data: RankingArrays) -> bool:
    """Whether any ranker has an item in more than one row."""
    return repeats(data) and (data.below or not ragged.changes(np.sort(ranker_items(data))).all())


def repeated_share(data: RankingArrays) -> float:
    """The share of the entries whose ranker has that item in an earlier row."""
    return 1 - float(ragged.changes(np.sort(ranker_items(data.with_tails()))).mean()) if repeats(data) else 0.0


def log_orders(data: RankingArrays) -> np.ndarray:
    """For each ranking, the logarithm of the number of ways to put its items into tiers of its sizes."""
    offered = np.full(len(data), len(data.items)) if data.below else data.length
    factorial = special.gammaln(np.arange(offered.max() + 1) + 1.0)
    count = factorial[offered] - factorial[offered - data.length]
    if np.array_equal(data.tier_count, data.length):
        return count
    return count - np.add.reduceat(factorial[data.tier_sizes()], ragged.starts(data.tier_count)[:-1])


def informative_rankings(data: RankingArrays) -> np.ndarray:
    """(feature, ranker): the number of rankings within which that feature varies. Features must be centred."""
    assert data.features is not None
    varies = np.maximum.reduceat(np.abs(data.features), data.start[:-1]) > 1e-9
    return np.array([np.bincount(ranker_of(data), x, data.ranker_count) for x in varies.T])


def few_rankers_note(data: RankingArrays) -> list[str]:
    if not repeats(data) or is_population(data):
        return []
    return [
        f"With fewer than {LEAST_POPULATION} rankers, the result and its intervals are about these rankers. "
        "Others might order the items differently."
    ]
