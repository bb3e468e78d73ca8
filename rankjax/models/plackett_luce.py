"""The Plackett-Luce model, and Davidson's for pairs with ties."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from scipy import special

from rankjax.data import graph
from rankjax.data.blocks import Block, lay_out, table_block
from rankjax.data.errors import InputError, check_choice
from rankjax.data.features import centred
from rankjax.data.graph import Compared
from rankjax.data.limits import check_pair_table
from rankjax.data.rankings import Rankings, Ties
from rankjax.inference import devices
from rankjax.inference.options import Options
from rankjax.kernels import luce
from rankjax.models import likelihood_fit
from rankjax.models.base import Estimate, Model
from rankjax.models.maximum import Problem
from rankjax.models.predictive import Predictive, ranks_of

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

    options: ClassVar = likelihood_fit.OPTIONS

    def __check_init__(self) -> None:
        check_choice("ties", self.ties, (None, "close", "unordered"))

    def ties_for(self, data: Rankings) -> Ties:
        return self.ties or data.ties or "unordered"

    def estimate(self, compared: Compared, key: PRNGKeyArray, options: Options) -> Estimate:
        data = graph.distinct(compared.data)
        compared, davidson = replace(compared, data=data), self.ties_for(data) == "close" and data.has_ties
        if davidson:
            problem = Problem(compared, _pair_blocks(data), _davidson, key, options, extra=1)
        else:
            problem = Problem(compared, lay_out(data, _BLOCK_COST).blocks, _luce, key, options)
        found, solution = likelihood_fit.estimate(problem, self.reference, ties_link=davidson)
        log_tie = None
        if davidson:
            log_tie, error = solution.values[[problem.items]], solution.errors()[problem.items]
            low, mean, high = np.exp(log_tie + np.array([-1.96, 0, 1.96]) * error).tolist()
            found.parameters["tie"] = {"mean": mean, "low": low, "high": high}
        effects = likelihood_fit.within_rankings(found, problem.effects)
        return replace(found, predictive=partial(Worths, found.location, log_tie, effects))


def _luce(block: Block, slots: Array, _: Array) -> Array:
    return luce.block_log_prob(block, slots[0])


def _davidson(block: Block, slots: Array, log_tie: Array) -> Array:
    return luce.davidson_log_prob(slots[0], log_tie[0], block.members == 2)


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
class Worths(Predictive):
    location: np.ndarray
    #: The logarithm of Davidson's tie parameter, if ties are modelled.
    log_tie: np.ndarray | None = None
    #: Of the features within rankings.
    effects: np.ndarray | None = None

    def pairwise(self, items: np.ndarray) -> np.ndarray:
        check_pair_table(len(items), bytes_each=32)
        return special.expit(self.location[items, None] - self.location[None, items])

    def log_prob(self, data: Rankings) -> np.ndarray:
        if self.log_tie is None:
            return np.asarray(
                devices.compiled(luce.plackett_luce_log_prob)(self.location, data, effects=self.effects), float
            )
        data = _pairs(data)
        location = self.location[data.item]
        if self.effects is not None and data.features is not None:
            location = location + centred(data.features, data) @ self.effects
        values = map(jnp.asarray, (location.reshape(-1, 2).T, self.log_tie, data.tier_count == 1))
        return np.asarray(luce.davidson_log_prob(*values), float)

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
