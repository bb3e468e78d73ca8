"""Mallows's model: a ranking's probability is proportional to phi to the power of its distance from one order.

`kernels.mallows` describes the skips that make up that distance. The fit needs only their moments, in float64.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import equinox as eqx
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from scipy import optimize

from rankjax.data import pairs, ragged
from rankjax.data.errors import InputError
from rankjax.data.graph import Compared
from rankjax.data.limits import check_pair_table
from rankjax.data.rankings import Rankings
from rankjax.inference.draws import Draws
from rankjax.inference.options import Options
from rankjax.kernels.mallows import sample_places
from rankjax.models import places
from rankjax.models.base import Estimate, Model
from rankjax.models.kemeny import Kemeny
from rankjax.models.predictive import Predictive, Utilities
from rankjax.runtime.backend import Backend
from rankjax.runtime.random import draw_seeds, key_from


class Mallows(Model):
    """The Kemeny order and the dispersion phi, by maximum likelihood, for complete and top-k rankings."""

    name: str = eqx.field(default="mallows", init=False)

    def estimate(self, compared: Compared, key: PRNGKeyArray, options: Options) -> Estimate:
        data = compared.data
        rows, left = _choices(data, compared.set)
        choices = np.bincount(left, data.weight[rows])[1:]
        kemeny = Kemeny().estimate(compared, key, options)
        score, warnings = kemeny.scores["kemeny_score"], []
        if score == 0:
            warnings = [
                "No finite optimum exists, because every ranking agrees with one order. "
                "This fit is weakly regularised: it counts half a reversed pair."
            ]
        target = score or data.weight.min() / 2 * min(1, choices @ _skips(0.0, len(choices))[1] / data.weight.min())
        rate = 0.0
        if target < choices @ _skips(0.0, len(choices))[1]:
            rate = optimize.brentq(lambda rate: choices @ _skips(rate, len(choices))[1] - target, 0, 100)
        log_total, _, variance = _skips(rate, len(choices))
        low, high = np.maximum(
            rate + np.array([-1.96, 1.96]) / np.sqrt(choices @ variance / data.design_effect), 0
        ).tolist()
        phi = dict(zip(("mean", "low", "high"), np.exp([-rate, -high, -low]).tolist(), strict=True))
        likelihood = {"log_likelihood": float(-rate * score - choices @ log_total)}
        return replace(
            kemeny,
            parameters={"phi": phi, "minus_log_phi": {"mean": rate, "low": low, "high": high}},
            scores=likelihood | kemeny.scores | ({"regularised": True} if warnings else {}),
            warnings=warnings,
            predictive=partial(MallowsPredictive, kemeny.location, compared.set, np.array(rate), np.array([low, high])),
        )


def _choices(data: Rankings, item_set: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each place that a ranking fills: the ranking, and the number of items that were left."""
    size = np.bincount(item_set)[item_set[data.item[data.start[:-1]]]]
    last = data.tier == np.repeat(data.tier_count - 1, data.length)
    whole = np.repeat(data.length == size, data.length)
    # A tie for last place is a top-k ranking by another name.
    chosen = ~(last & whole)
    if not (data.below or whole.all()) or (~ragged.changes(data.row, data.tier) & chosen).any():
        raise InputError("mallows takes complete and top-k rankings, without ties or absent items; kemeny takes any")
    return data.row[chosen], (size[data.row] - data.tier)[chosen]


def _skips(rate: float, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With 1 to `most` items left and phi = exp(-rate): the log normaliser, and the skips' mean and variance."""
    skips = np.arange(most)
    total, first, second = (np.cumsum(np.exp(-rate * skips) * skips**power) for power in range(3))
    return np.log(total), first / total, second / total - (first / total) ** 2


@dataclass(frozen=True)
class MallowsPredictive(Predictive):
    #: Minus each item's place in its set.
    location: np.ndarray
    item_set: np.ndarray
    rate: np.ndarray
    #: The ends of its 95% interval.
    rate_interval: np.ndarray

    kind: ClassVar = "mallows"

    def pairwise(self, items: np.ndarray) -> np.ndarray:
        """Mao et al.'s equation 2, which depends only on how far apart the items are."""
        count = len(self.location)
        check_pair_table(len(items), bytes_each=32)
        powers = np.exp(-self.rate * np.arange(count))
        totals = np.cumsum(powers)
        ahead = np.append(0.5, np.cumsum(np.arange(1, count) * powers[:-1]) / (totals[:-1] * totals[1:]))
        apart = (self.location[items, None] - self.location[None, items]).astype(int)
        return np.where(apart > 0, ahead[np.abs(apart)], 1 - ahead[np.abs(apart)])

    def log_prob(self, data: Rankings) -> np.ndarray:
        rows, left = _choices(data, self.item_set)
        log_total = _skips(float(self.rate), len(self.location))[0]
        return -self.rate * pairs.agreement(data, self.location)[1] - np.bincount(rows, log_total[left - 1], len(data))

    def sample(self, generator: np.random.Generator, count: int, items: np.ndarray) -> np.ndarray:
        return self._places(generator, count, len(items))[:, np.argsort(np.argsort(-self.location[items]))] + 1.0

    def shares(self, items: np.ndarray, top: int | None, uncertainty: Draws, effort: int) -> places.Chances:
        """In a ranking of their whole set, as for `pairwise`. The intervals take the central order as known."""
        members = np.flatnonzero(self.item_set == self.item_set[items[0]])
        count, columns = int(np.clip(effort / len(members), 1024, 2**16)), np.searchsorted(members, items)

        def ranks(rate: np.ndarray) -> np.ndarray:
            drawn = replace(self, rate=rate).sample(np.random.default_rng(0), count, members)
            return drawn[:, columns].argsort(axis=1).argsort(axis=1)

        own = ranks(self.rate)
        first = np.array([(each == 0).mean(axis=0) for each in (own, *map(ranks, self.rate_interval))])
        found = {"first": first[0], "first_low": first.min(axis=0), "first_high": first.max(axis=0)}
        return (
            found | {"last": (own == len(items) - 1).mean(axis=0)} | ({"top": (own < top).mean(axis=0)} if top else {})
        )

    def draw_utilities(self, data: Rankings, utilities: Utilities, generator: np.random.Generator) -> np.ndarray:
        best_first, utility = np.lexsort((-utilities.mean, data.row)), np.empty(len(data.item))
        for length in np.unique(data.length).tolist():
            entries = best_first[(data.length == length)[data.row]]
            utility[entries] = -self._places(generator, len(entries) // length, length).ravel()
        return utility

    def score(self, data: Rankings, utilities: Callable[[int], Utilities], count: int) -> np.ndarray:
        """The fit has no draws, so every sample has the same parameters."""
        return np.tile(self.log_prob(data), (count, 1))

    def _places(self, generator: np.random.Generator, count: int, items: int) -> np.ndarray:
        """(ranking, item) places from 0, with the items in their central order."""
        seed = draw_seeds(generator)
        return np.asarray(Backend.default().compile(_sample_places)(seed, np.full(count, -self.rate), items))


def _sample_places(seed: Array, log_phi: Array, items: int) -> Array:
    return sample_places(key_from(seed), log_phi, items)
