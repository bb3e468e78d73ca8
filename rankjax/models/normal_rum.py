"""The Normal random utility model of Mao, Azari Soufiani, Chen and Parkes."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from rankjax.data import graph, ragged
from rankjax.data.errors import InputError, check_choice
from rankjax.data.first_guess import first_guess
from rankjax.data.graph import Compared
from rankjax.data.rankings import Rankings
from rankjax.data.to_lattice import LatticeBuilder
from rankjax.inference import em
from rankjax.inference.maximum_likelihood import Likelihood, Problem, Solution
from rankjax.inference.objective import Penalty
from rankjax.inference.options import Options
from rankjax.inference.vector import FREE_LOG_SCALE
from rankjax.kernels import normal
from rankjax.layout.blocks import Block, BlockValues
from rankjax.models import normal_trees, optimum
from rankjax.models.base import Estimate, Model
from rankjax.models.predictive import NormalMixture
from rankjax.runtime.checkpoint import iterate
from rankjax.runtime.packing import Packing
from rankjax.runtime.placement import Placement
from rankjax.runtime.random import draw_seeds, host_generator, key_from

# The likelihood's work for a slot, relative to Plackett-Luce's.
_COST = 50
# MC-EM copies rankings until each item is in about this many, so that its error does not depend on the data's size.
_CHAINS_PER_ITEM = 4000
# The Monte Carlo error that MC-EM aims for, and how far from the optimum it may then be.
_TOLERANCE, _DISTANCE = 0.003, 0.015


class NormalRUM(Model):
    """A ranking is the order of utilities Normal(location[item], scale[item]). Fitted by maximum likelihood.

    Args:
        method: "exact" maximises the likelihood itself; "mcem" is the paper's Monte Carlo EM.
        scales: whether each "item" has a scale, or one is "shared".
        reference: an item whose utility is Normal(0, 1), as in the paper. By default the locations are
            centred, and the scales' geometric mean is 1.
    """

    method: Literal["exact", "mcem"] = "exact"
    scales: Literal["item", "shared"] = "item"
    reference: str | None = None
    name: str = eqx.field(default="normal-rum", init=False)

    options: ClassVar = optimum.OPTIONS

    def __check_init__(self) -> None:
        check_choice("method", self.method, ("exact", "mcem"))
        check_choice("scales", self.scales, ("item", "shared"))

    def latents(self, data: Rankings) -> em.Augmented:
        """What `functional.monte_carlo_em` runs on: a pytree of the data. Rankings with counts are not merged."""
        return self._latents(graph.compared(data), Placement.of())[0]

    def gains_from_accelerator(self, compared: Compared, options: Options) -> bool:
        return optimum.is_large(compared.data, _COST)

    def estimate(self, compared: Compared, key: PRNGKeyArray, options: Options) -> Estimate:
        free = (FREE_LOG_SCALE,) if self.scales == "item" else ()
        likelihood = Likelihood(
            _kernel, lambda data: data.blocks.blocks, free, _COST, on_trees=normal_trees.for_fitting
        )
        problem, solve = Problem(likelihood, compared, self.reference, key, options), None
        if self.method == "mcem":
            if options.start:
                raise InputError("Monte Carlo EM cannot start from an earlier fit; use the method 'exact'")
            latents = self._latents(problem.compared, problem.placement)
            solve = None if problem.divisions else partial(_by_em, problem, problem.placement.put_data(latents))
        # With few rankings of each item, their mean ranks mislead more than they help.
        guess = first_guess(problem.compared.data)[0] if np.median(problem.count) > 100 else None
        found = optimum.estimate(problem, optimum.find(problem, solve, guess))
        if self.method == "mcem" and solve is None:
            found.notes.append("Monte Carlo EM needs an optimum to approach, so this fit used the method 'exact'.")
        scale = found.items.setdefault("scale", np.ones(problem.vector.items))
        effects = optimum.effects_within_rankings(problem, found)
        effects = None if effects is None else effects[None]
        return replace(found, predictive=partial(NormalMixture, found.location[None], scale[None], effects=effects))

    def _latents(self, compared: Compared, placement: Placement) -> list[em.Augmented]:
        if compared.standardisation is not None:
            raise InputError("Monte Carlo EM takes no features; use the method 'exact'")
        data = compared.data.with_tails()
        rate = min(_CHAINS_PER_ITEM / _typical_count(data), 2e5 / (data.weight @ data.length))
        copies = np.ceil(data.weight * rate).astype(int)
        copied = replace(data.take(ragged.owners(copies)), weight=np.ones(copies.sum()), ranker=None, ranker_names=())
        builder = LatticeBuilder(copied, compared.set, devices=placement.shards)
        weight, found = np.repeat(data.weight / copies, copies), []
        for index in placement.own_shards:
            lattice, own = builder.lattice(index), weight[builder.shards[index].rows]
            padded: Any = np.pad(own, (0, len(lattice.tier_count) - len(own)))
            found.append(em.Augmented(lattice, padded, self.scales == "item"))
        return found


def _typical_count(data: Rankings) -> float:
    return float(np.median(np.bincount(data.item, data.weight[data.row])))


def _by_em(problem: Problem, latents: em.Augmented, penalty: Penalty, _: np.ndarray) -> Solution:
    placement, vector = problem.placement, problem.vector
    diagonal = vector.split(np.asarray(penalty.diagonal))
    precision = np.array(diagonal["log_scale"][0] if "log_scale" in diagonal else 0.0)
    steps = max(placement.backend.em_work // (em.BATCH * math.prod(latents.lattice.shape)), 1)
    packing = Packing(placement, latents.lattice, {"utilities": "slot"})
    # Monte Carlo error far below the standard errors is not worth waiting for.
    tolerance = max(_TOLERANCE, 0.06 / np.median(problem.count) ** 0.5)
    for factor, batches in ((1.0, em.MAX_BATCHES // 8), (0.5, em.MAX_BATCHES)):
        settings = tuple(
            map(np.asarray, (draw_seeds(host_generator(problem.key)), precision, factor * tolerance, batches, steps))
        )
        advance = partial(lambda settings, state: placement.run(_advance, latents, state, *settings), settings)
        first = placement.run(_begin, latents, None)
        checkpoint, usual = problem.options.checkpoint, 30 * em.BATCH
        found = iterate(placement, checkpoint, first, advance, em.stored, packing, em.iterations, usual).averages
        parts = {"location": found.estimate[0], "log_scale": found.estimate[1], "effects": found.estimate[0, :0]}
        solution = problem.examine(penalty, vector.join(parts))
        # EM can crawl so slowly that it seems to have stopped. The exact gradient tells the two apart.
        close = bool((np.abs(solution.remaining) < np.maximum(_DISTANCE, solution.covariance.errors() / 10)).all())
        if not close and factor == 1 and not precision.any():
            # It crawls for ever if a scale shrinks to 0.
            solution = replace(solution, undetermined=problem.solve(penalty, solution.values).undetermined)
        if close or solution.undetermined.any():
            break
    trace = found.trace[: int(found.batches)]
    return replace(
        solution,
        converged=close,
        evaluations=em.BATCH * len(trace),
        diagnostics={"monte_carlo_error": float(found.error)},
        trace={
            "iteration": em.BATCH * np.arange(1, len(trace) + 1),
            "location": trace[:, 0],
            "scale": np.exp(trace[:, 1]),
        },
    )


def _begin(latents: em.Augmented, _: None) -> em.State:
    return em.begin(latents)


def _advance(latents: em.Augmented, state: em.State, seed: Array, *settings: Array) -> tuple[em.State, Array]:
    return em.proceed(latents, state, key_from(seed), *settings)


def _kernel(block: Block, location: BlockValues, log_scale: BlockValues | None = None) -> Array:
    return normal.block_log_prob(block, location, jnp.ones_like(location) if log_scale is None else jnp.exp(log_scale))
