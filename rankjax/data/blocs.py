"""Blocs: rankers who all give one answer, such as a form's own order or a party's ticket.

An answer is a ranker's set of different rankings. Experts share an answer too, and so do voters with few choices. So a
bloc's answer must also be far commoner than any that is one swap from it, and the other rankers must contradict it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special

from rankjax.data import graph, pairs, ragged, rankers
from rankjax.data.rankings import Rankings

# An answer that orders fewer tiers than this, or is one of fewer than this many, is shared honestly.
_LEAST_TIERS, _LEAST_ORDERS = 4, 20
# A bloc can take over a fit if its size times its log number of orders is this much for each ranker in the data.
_LEAST_PULL = 0.2
# The share of the rankers from which blocs are no longer a minority.
_MOST_RIVALS = 0.45
# A bloc's evidence must pay for its choice of an order, which spares a few experts. The price is the log number of
# orders, up to the first limit, or the second if the other rankers reverse a third of its pairs.
_PRICE, _PRICE_OF_UNRELATED = 15, 5
# The level at which the other rankers must contradict a bloc.
_LEVEL = 0.02
# So many of the commonest answers are examined, each on so many of its items.
_CANDIDATES, _ITEMS = 12, 40
_SAMPLE = 50_000


@dataclass(frozen=True)
class Answers:
    """The different answers in some data. Rankers are as in `rankers.ranker_of`."""

    #: Each ranker's answer.
    of_ranker: np.ndarray
    #: For each answer: its hash, how many rankers gave it, and the logarithm of how many such answers there could be.
    hashes: np.ndarray
    size: np.ndarray
    log_orders: np.ndarray

    @property
    def may_guess(self) -> np.ndarray:
        """For each answer. Among fewer than 100 possible ones, a guess cannot be told from noise."""
        return self.log_orders >= np.log(100)


@dataclass(frozen=True)
class Bloc:
    #: Its first ranker, and the number of its rankers.
    ranker: int
    size: int


@dataclass(frozen=True)
class Blocs:
    #: Largest first.
    found: list[Bloc]
    #: Whether rival answers hold so many of the rankers that there is no honest majority to set them against.
    split: bool


class _Peak(NamedTuple):
    """An answer that is far commoner than its neighbours."""

    answer: int
    ranker: int
    own: Rankings
    #: The size that its neighbours suggest, and the Poisson log-likelihood ratio of its own size against that.
    expected: float
    evidence: float


def answers(data: Rankings) -> Answers:
    hashes, log_orders = graph.ranking_hashes(data.without_features()), rankers.log_orders(data)
    if data.ranker is not None:
        first = ~pd.DataFrame({"ranker": data.ranker, "hash": hashes}).duplicated().to_numpy()
        # Scrambled, because a plain sum would not tell which of the rankings an entry is in.
        parts, hashes = pd.util.hash_array(hashes[first]), np.zeros(data.ranker_count, np.uint64)
        np.add.at(hashes, data.ranker[first], parts)
        log_orders = np.bincount(data.ranker[first], log_orders[first], data.ranker_count)
    else:
        hashes = pd.util.hash_array(hashes)
    of_ranker, distinct = pd.factorize(hashes)
    size = np.bincount(of_ranker, data.weight if data.ranker is None and not data.survey else None)
    if data.survey:
        # Rankers who stand for few people make no bloc, and nor do a few who stand for many.
        rankings = np.bincount(ranker := rankers.ranker_of(data), minlength=len(of_ranker))
        weight = np.bincount(ranker, data.normalised().weight, len(of_ranker)) / np.maximum(rankings, 1)
        size = np.minimum(size, np.bincount(of_ranker, weight))
    by_answer = np.empty(len(distinct))
    by_answer[of_ranker] = log_orders
    return Answers(of_ranker, distinct, size, by_answer)


def screened(data: Rankings) -> tuple[Rankings, Answers]:
    """The data and its answers; or a sample's, of very many rankers, if none there is half as common as a bloc's."""
    if data.ranker_count > 4 * _SAMPLE and (data.weight == 1).all():
        chosen = np.random.default_rng(0).random(data.ranker_count) < _SAMPLE / data.ranker_count
        given = answers(sample := rankers.only(data, np.flatnonzero(chosen)))
        if not _pulls(given, _LEAST_PULL / 2).any():
            return sample, given
    return data, answers(data)


def _pulls(given: Answers, least: float) -> np.ndarray:
    return (given.size >= 3) & (given.size * given.log_orders >= least * given.size.sum())


def find(data: Rankings, given: Answers) -> Blocs:
    large = _pulls(given, _LEAST_PULL)
    candidates = np.flatnonzero(large & (given.log_orders >= np.log(_LEAST_ORDERS)) & (len(given.size) > 1))
    answer_of_row, peaks = given.of_ranker[rankers.ranker_of(data)], []
    for answer in candidates[np.argsort(-given.size[candidates], kind="stable")][:_CANDIDATES].tolist():
        member, size = int(np.argmax(given.of_ranker == answer)), given.size[answer]
        own = graph.distinct(data.take(rankers.ranker_of(data) == member).without_features())
        expected = _neighbours_size(data, own, given, answer)
        if own.with_tails().tier_count.sum() - len(own) + 1 >= _LEAST_TIERS and size >= 3 * expected:
            peaks.append(_Peak(answer, member, own, expected, size * np.log(size / expected) - size + expected))
    found: dict[int, Bloc] = {}
    # One bloc can hide that another is contradicted, so those that are left get a second look.
    for peak in peaks * 2:
        others = ~np.isin(answer_of_row, [peak.answer, *found])
        if peak.answer not in found and others.any() and given.size[peak.answer] < given.size.sum() / 2:
            reversed_share, contradicted = _opposition(data.take(others), peak.own, peak.expected)
            price = min(given.log_orders[peak.answer], _PRICE if reversed_share < 1 / 3 else _PRICE_OF_UNRELATED)
            if contradicted and peak.evidence > price:
                found[peak.answer] = Bloc(peak.ranker, round(given.size[peak.answer]))
    rivals = {*found, *(peak.answer for peak in peaks[1:] if peak.evidence > _PRICE)}
    split = bool(found) and len(rivals) > 1 and given.size[list(rivals)].sum() >= _MOST_RIVALS * given.size.sum()
    return Blocs(sorted(found.values(), key=lambda bloc: -bloc.size), bool(split))


def members(data: Rankings) -> np.ndarray:
    """Whether each ranker gave a bloc's answer."""
    some, given = screened(data)
    if some is not data:
        return np.zeros(data.ranker_count, bool)
    return np.isin(given.of_ranker, [given.of_ranker[bloc.ranker] for bloc in find(data, given).found])


def _neighbours_size(data: Rankings, own: Rankings, given: Answers, answer: int) -> float:
    """The number of rankers that an answer one swap from `own` has, averaged over those rankers."""
    by_item, by_tier = graph.hash_factors(data)
    first = np.flatnonzero(~ragged.changes(own.row)[1:] & ragged.changes(own.tier)[1:])
    row, item, tier = own.row[first], by_item[own.item], by_tier[own.tier]
    change = (item[first + 1] - item[first]) * (tier[first] - tier[first + 1])
    if own.below:
        # The last listed item may also give way to one that is not listed.
        unlisted, last = np.delete(by_item, own.item[: own.length[0]]), own.length[0] - 1
        row, change = np.pad(row, (0, len(unlisted))), np.append(change, (unlisted - item[last]) * tier[last])
    before = np.add.reduceat(item * tier, own.start[:-1])[row]
    swapped = pd.util.hash_array(before + change) - pd.util.hash_array(before) + given.hashes[answer]
    sizes = given.size[np.isin(given.hashes, swapped)]
    return float(sizes @ sizes / sizes.sum() if sizes.sum() > 1 else (sizes.sum() + 1) / max(len(swapped), 1))


def _opposition(others: Rankings, own: Rankings, honest: float) -> tuple[float, bool]:
    """The share of the pairs in `own` that most others reverse, and whether that is more than chance would do.

    The others include the `honest` rankers who would have given this answer anyway.
    """
    listed = np.unique(own.item)
    rest = np.delete(np.arange(len(own.items)), listed) if own.below else listed[:0]
    items = np.append(listed, rest)[:_ITEMS]
    ahead = pairs.wins(own, items) > 0
    wins = pairs.wins(replace(others, weight=np.ones(len(others))) if others.survey else others, items) + honest * ahead
    seen, net = wins + wins.T, wins - wins.T
    against = np.where(ahead, -net / np.sqrt(np.maximum(seen, 1)), 0)
    # The others' net share of wins should fall along this order. Test that by isotonic regression, with a degree of
    # freedom for each item that it pools. The precision is that of rankings of these items at random.
    score, precision = net.sum(axis=1) / np.maximum(seen.sum(axis=1), 1e-9), np.maximum(seen.max(axis=1), 1e-9)
    precision *= 3 * (len(items) - 1) ** 2 / (len(items) * (len(items) + 1))
    order = np.lexsort((score, ahead.sum(axis=1) - ahead.sum(axis=0)))
    fitted = optimize.isotonic_regression(score[order], weights=precision[order])
    misfit, pooled = precision[order] @ (score[order] - fitted.x) ** 2, len(items) + 1 - len(fitted.blocks)
    contradicted = special.chdtrc(max(pooled, 1), misfit) < _LEVEL or special.ndtr(-against.max()) < _LEVEL / len(items)
    return np.count_nonzero(against > 0) / max(int(ahead.sum()), 1), bool(contradicted)
