"""The Plackett-Luce model, and Davidson's for pairs with ties."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from scipy import special

from rankjax.data.arrays import Ties
from rankjax.data.errors import InputError, check_choice
from rankjax.data.features import centred
from rankjax.data.graph import Compared
from rankjax.data.limits import check_pair_table
from rankjax.data.rankings import Rankings
from rankjax.data.to_blocks import table_block, to_blocks
from rankjax.inference.draws import Draws, pool
from rankjax.inference.maximum_likelihood import Likelihood, Problem
from rankjax.inference.options import Options
from rankjax.inference.vector import Free
from rankjax.kernels import luce
from rankjax.kernels.mean import mean_utility, on_host
from rankjax.layout.blocks import Block, BlockValues
from rankjax.models import optimum, places
from rankjax.models.base import Estimate, Model
from rankjax.models.predictive import RandomUtilities, Utilities, ranks_of, score_in_batches
from rankjax.runtime.backend import Backend

_LOG_TIE = Free("log_tie", logarithm=True)
# This likelihood is cheap, so a few padded blocks beat many that must each be compiled.
_BLOCK_COST = 1e6


class PlackettLuce(Model):
    """Each place goes to a remaining item in proportion to its worth, exp(location). Fitted by maximum likelihood.

    Args:
        ties: "unordered", or for pairs "close", which is Davidson's model. By default as the data says, and
            otherwise "unordered".
        reference: an item whose location is 0. By default the locations are centred.
    """

    ties: Ties | None = None
    reference: str | None = None
    name: str = eqx.field(default="plackett-luce", init=False)

    options: ClassVar = optimum.OPTIONS

    def __check_init__(self) -> None:
        check_choice("ties", self.ties, (None, "close", "unordered"))

    def ties_for(self, data: Rankings) -> Ties:
        return self.ties or data.ties or "unordered"

    def gains_from_accelerator(self, compared: Compared, options: Options) -> bool:
        return optimum.is_large(compared.data, 1)

    def estimate(self, compared: Compared, key: PRNGKeyArray, options: Options) -> Estimate:
        davidson = self.ties_for(compared.data) == "close" and compared.data.has_ties
        if davidson:
            likelihood = Likelihood(_davidson, _pair_blocks, (_LOG_TIE,), ties_link=True)
        else:
            likelihood = Likelihood(luce.block_log_prob, lambda data: to_blocks(data, _BLOCK_COST).blocks)
        problem = Problem(likelihood, compared, self.reference, key, options)
        best = optimum.find(problem)
        found, log_tie = optimum.estimate(problem, best), None
        if davidson:
            both = (best.solution.values, best.solution.covariance.errors())
            log_tie, error = (problem.vector.split(x)["log_tie"] for x in both)
            low, mean, high = np.exp(log_tie + np.array([-1.96, 0, 1.96]) * error).tolist()
            found.parameters["tie"] = {"mean": mean, "low": low, "high": high}
        effects = optimum.effects_within_rankings(problem, found)
        return replace(found, predictive=partial(LucePredictive, found.location, log_tie, effects))


def _davidson(block: Block, location: BlockValues, log_tie: Array) -> Array:
    return luce.davidson_log_prob(location, log_tie[0], block.members == 2)


def _luce(location: Array, _: Array, data: Rankings) -> Array:
    return luce.plackett_luce_log_prob(location, data)


def _pairs(data: Rankings) -> Rankings:
    data = data.with_tails()
    if (data.length != 2).any():
        raise InputError(
            "plackett-luce models close ties only in pairs (Davidson's model); "
            "for longer rankings use ties 'unordered', or the thurstonian model"
        )
    return data


def _pair_blocks(data: Rankings) -> tuple[Block, ...]:
    """The decided pairs, and the tied ones."""
    data = _pairs(data)
    decided, tied = (table_block(data, np.flatnonzero(data.tier_count == tiers)) for tiers in (2, 1))
    return decided, replace(tied, tiers=1, members=2)


@dataclass(frozen=True)
class LucePredictive(RandomUtilities):
    location: np.ndarray
    #: The logarithm of Davidson's tie parameter, if ties are modelled.
    log_tie: np.ndarray | None = None
    #: Of the features within rankings.
    effects: np.ndarray | None = None

    kind: ClassVar = "plackett-luce"
    law: ClassVar = places.GUMBEL

    def independent(self, items: np.ndarray, component: np.ndarray, u: np.ndarray) -> Utilities:
        return Utilities(np.atleast_2d(self.location)[component[:, None], items[None]], np.ones((1, 1)))

    def around_optimum(self, draws: Draws) -> Self:
        return replace(self, location=pool(draws.location))

    @property
    def explains_ties(self) -> bool:
        return self.log_tie is not None

    def pairwise(self, items: np.ndarray) -> np.ndarray:
        check_pair_table(len(items), bytes_each=32)
        return special.expit(self.location[items, None] - self.location[None, items])

    def log_prob(self, data: Rankings) -> np.ndarray:
        if self.log_tie is None:
            compiled = Backend.default().compile(luce.plackett_luce_log_prob)
            return np.asarray(compiled(self.location, data, effects=self.effects), float)
        data = _pairs(data)
        features = None if data.features is None else centred(data.features, data)
        addends = [("item", self.location)] + ([] if self.effects is None else [("feature", self.effects)])
        mean = mean_utility(addends, on_host(data.item, features))
        return self.score(data, lambda _: Utilities(mean, np.ones_like(mean)), 1)[0].astype(float)

    def draw_utilities(self, data: Rankings, utilities: Utilities, generator: np.random.Generator) -> np.ndarray:
        return generator.gumbel(utilities.mean)

    def score(self, data: Rankings, utilities: Callable[[int], Utilities], count: int) -> np.ndarray:
        if self.log_tie is None:
            return score_in_batches(_luce, data, utilities, count)
        compiled, tied = Backend.default().compile(luce.davidson_log_prob), data.tier_count == 1
        return np.array([compiled(utilities(at).mean.reshape(-1, 2).T, self.log_tie, tied) for at in range(count)])

    def sample(self, generator: np.random.Generator, count: int, items: np.ndarray) -> np.ndarray:
        """Davidson's model describes pairs only, so its rankers each compare a random pair."""
        if self.log_tie is None:
            return ranks_of(generator.gumbel(self.location[items], size=(count, len(items))), generator)
        first = generator.integers(len(items), size=count)
        second = (first + generator.integers(1, len(items), size=count)) % len(items)
        half = (self.location[items[first]] - self.location[items[second]]) / 2
        outcome = generator.gumbel([half, -half, np.repeat(self.log_tie, count)]).argmax(axis=0)
        ranks = np.full((count, len(items)), np.nan)
        ranks[np.arange(count), first], ranks[np.arange(count), second] = outcome == 1, outcome == 0
        return ranks + 1
