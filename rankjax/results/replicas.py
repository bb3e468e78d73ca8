"""How well a fit describes its data, judged against replicas of the data that it generates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from rankjax.data import ragged
from rankjax.data.rankings import Rankings
from rankjax.results.answers import Answers
from rankjax.results.own_rankings import OwnRankings
from rankjax.runtime.random import host_generator

# Past these sizes the check uses a random sample, and its replicas stop at about this many entries and pairs in all.
_MOST_ENTRIES, _MOST_PAIRS, _WORK = 50_000, 250_000, 1.5e7


@dataclass(frozen=True)
class PredictedComparisons:
    """Of the untied pairs within rankings. Replicas have the same rankers, groups, features and items on offer."""

    #: How many pairs the consensus puts in the order that was seen, and how many there are.
    predicted: float
    comparisons: float
    #: The same share in each replica. Empty for a model without probabilities.
    replicated: np.ndarray
    #: The root-mean-square difference, over pairs of items, between how often the data puts one before the other
    #: and how often the replicas do; and the same for each replica. The first is NaN without replicas.
    error: float
    replicated_error: np.ndarray
    #: The standard deviation, over rankings, of their net agreement with the consensus; and the same for each replica.
    variety: float
    replicated_variety: np.ndarray
    #: Whether the counts are those of a random sample of a large data set.
    sampled: bool

    @property
    def share(self) -> float:
        return self.predicted / self.comparisons

    @property
    def p_value(self) -> float:
        """The share of replicas that are predicted no better. Near 0 or 1, the model misdescribes the data."""
        return float(np.mean(self.replicated <= self.share)) if len(self.replicated) else np.nan


def predicted_comparisons(
    fit: Answers, *, key: PRNGKeyArray | None = None, replicas: int | None = None
) -> PredictedComparisons:
    """Johnson et al.'s share of comparisons predicted and Mao et al.'s pairwise error, with their predictive checks.

    By default there are 500 replicas, or down to 50 for large data.
    """
    generator = np.random.default_rng(0) if key is None else host_generator(key)
    own = OwnRankings(fit, generator, _MOST_ENTRIES)
    data, location = own.data, fit.estimate.location
    first, second, some = _pairs(data, generator)
    # From here on the first of a pair is the one that the consensus puts earlier.
    place = np.argsort(np.argsort(-location))[data.item]
    first, second = np.where(place[first] < place[second], (first, second), (second, first))
    pair, _ = pd.factorize(place[first] * len(location) + place[second])

    row, varieties = data.row[first], []
    weight = data.weight[row] if data.survey else None
    size = np.maximum(np.bincount(row), 1)

    def tally(tier: np.ndarray) -> np.ndarray:
        """For each pair of items, how often they are against the consensus, and with it."""
        outcome = np.sign(tier[second] - tier[first])
        varieties.append(float(np.std(np.bincount(row, outcome) / size)))
        counts = np.bincount(3 * pair + outcome + 1, weight, minlength=3 * pair.max() + 3)
        return counts.reshape(-1, 3)[:, ::2].astype(np.float32)

    seen, found = tally(data.tier), []
    if fit.estimate.predictive is not None:
        count = replicas or int(np.clip(_WORK / (len(pair) + len(data.item)), 50, 500))
        found = list(map(tally, own.replicas(count, generator)))
    counts = np.array([each for each in found if each.any()]).reshape(-1, *seen.shape)
    total = counts.sum(axis=0)

    def error(tallies: np.ndarray, others: np.ndarray) -> float:
        size, expected = tallies.sum(axis=1), (others[:, 1] + 0.5) / (others.sum(axis=1) + 1)
        return float(np.sqrt(np.sum((tallies[:, 1] - size * expected) ** 2 / np.maximum(size, 1)) / max(size.sum(), 1)))

    return PredictedComparisons(
        float(seen[:, 1].sum()),
        max(float(seen.sum()), 1.0),
        counts[..., 1].sum(axis=1, dtype=float) / counts.sum(axis=(1, 2), dtype=float),
        error(seen, total) if len(counts) else np.nan,
        np.array([error(each, total - each) for each in counts]),
        varieties[0],
        np.array(varieties[1:]),
        own.sampled or some,
    )


def _pairs(data: Rankings, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray, bool]:
    """Pairs of entries of the same ranking, and whether they are only a sample."""
    later = data.start[1:][data.row] - np.arange(len(data.item)) - 1
    start = ragged.starts(later)
    some = bool(start[-1] > _MOST_PAIRS)
    chosen = np.sort(generator.choice(start[-1], _MOST_PAIRS, replace=False)) if some else np.arange(start[-1])
    first = np.searchsorted(start, chosen, side="right") - 1
    return first, first + 1 + chosen - start[first], some
