"""The Plackett-Luce model, and Davidson's for pairs with ties."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from scipy import special

from rankjax.data import graph, ragged
from rankjax.data.blocks import Block
from rankjax.data.errors import InputError, check_choice
from rankjax.data.graph import Compared
from rankjax.data.limits import check_pair_table
from rankjax.data.rankings import Rankings, Ties
from rankjax.inference import devices
from rankjax.inference.options import Options
from rankjax.kernels import luce
from rankjax.models import maximum
from rankjax.models.base import Estimate, Model
from rankjax.models.predictive import Predictive, ranks_of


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

    def __check_init__(self) -> None:
        check_choice("ties", self.ties, (None, "close", "unordered"))

    def ties_for(self, data: Rankings) -> Ties:
        return self.ties or data.ties or "unordered"

    def estimate(self, compared: Compared, key: PRNGKeyArray, options: Options) -> Estimate:
        reference, items = maximum.reference_index(compared, self.reference), len(compared.items)
        data = graph.distinct(compared.data)
        davidson = self.ties_for(data) == "close" and data.has_ties
        if davidson:
            problem = maximum.make_objective(_pair_blocks(data), _davidson, compared.set, extra=1)
        else:
            problem = maximum.make_objective(data.blocks.blocks, _luce, compared.set)
        extreme = graph.extremes(replace(compared, data=data), ties_link=davidson)
        solution = None if len(extreme) else maximum.solve(problem, items, key, cost=1)
        regularised = []
        if solution is None or solution.undetermined.any():
            solution = maximum.solve(maximum.penalised(problem, items, locations=True), items, key, cost=1)
            regularised = [maximum.no_optimum(compared, extreme if len(extreme) else np.arange(items), extreme)]

        def report(values: np.ndarray) -> np.ndarray:
            return values[..., :items] - (0 if reference is None else values[..., reference, None])

        location, parameters = report(solution.values), {}
        if davidson:
            low, mean, high = np.exp(solution.values[-1] + np.array([-1.96, 0, 1.96]) * solution.errors()[-1]).tolist()
            parameters["tie"] = {"mean": mean, "low": low, "high": high}
        warnings, notes = maximum.caveats(solution)
        return Estimate(
            location,
            draws={"location": report(np.float32(solution.values) + solution.changes(key))},
            items={"location_sd": solution.errors(report)[:items]},
            parameters=parameters,
            scores={
                "log_likelihood": solution.log_likelihood,
                **({"regularised": True} if regularised else {}),
            },
            free_parameters=len(solution.values) - problem.gauges + 1,
            diagnostics={"iterations": solution.evaluations, "device": devices.device_name()},
            converged=solution.converged,
            warnings=regularised + warnings,
            notes=notes,
            predictive=partial(Worths, location, solution.values[-1:] if davidson else None),
        )


def _luce(block: Block, slots: Array) -> Array:
    return luce.block_log_prob(block, slots[0])


def _davidson(block: Block, slots: Array) -> Array:
    return luce.davidson_log_prob(slots[0, :2], slots[0, 2], block.members == 2)


def _pairs(data: Rankings) -> np.ndarray:
    data = data.with_tails()
    if (data.length != 2).any():
        raise InputError(
            "plackett-luce models close ties only in pairs (Davidson's model); "
            "for longer rankings use ties 'unordered', or the thurstonian model"
        )
    return data.item.reshape(-1, 2).T


def _pair_blocks(data: Rankings) -> tuple[Block, ...]:
    """The decided pairs and the tied ones, each with a third slot for the tie parameter."""
    item = np.vstack([_pairs(data), np.full(len(data), len(data.items), np.int32)])
    blocks = []
    for members in (1, 2):
        rows = np.flatnonzero(data.with_tails().tier_count == 3 - members).astype(np.int32)
        weight = np.pad(data.weight[rows], (0, ragged.padded(len(rows)) - len(rows)))
        rows = np.resize(rows, len(weight))
        arrays: tuple[Any, Any, Any] = (item[:, rows], rows, weight)
        blocks.append(Block(*arrays, tiers=3 - members, members=members))
    return tuple(blocks)


@dataclass(frozen=True)
class Worths(Predictive):
    location: np.ndarray
    #: The logarithm of Davidson's tie parameter, if ties are modelled.
    log_tie: np.ndarray | None = None

    def pairwise(self) -> np.ndarray:
        check_pair_table(len(self.location), bytes_each=32)
        return special.expit(self.location[:, None] - self.location[None])

    def log_prob(self, data: Rankings) -> np.ndarray:
        if self.log_tie is None:
            return np.asarray(devices.compiled(luce.plackett_luce_log_prob)(self.location, data), float)
        location, log_tie = jnp.asarray(self.location[_pairs(data)]), jnp.asarray(self.log_tie)
        return np.asarray(luce.davidson_log_prob(location, log_tie, data.with_tails().tier_count == 1), float)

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
