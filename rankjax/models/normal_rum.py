"""The Normal random utility model of Mao, Azari Soufiani, Chen and Parkes."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from rankjax.data import graph, ragged
from rankjax.data.blocks import Block
from rankjax.data.errors import InputError, check_choice
from rankjax.data.graph import Compared
from rankjax.data.rankings import Rankings
from rankjax.data.weave import Loom
from rankjax.inference import devices, em
from rankjax.inference.checkpoint import iterate
from rankjax.inference.objective import Penalty
from rankjax.inference.options import Options
from rankjax.inference.placement import Placement
from rankjax.kernels import normal
from rankjax.kernels.random import key_from
from rankjax.models import likelihood_fit
from rankjax.models.base import Estimate, Model
from rankjax.models.maximum import Problem, Solution
from rankjax.models.predictive import NormalMixture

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

    options: ClassVar = likelihood_fit.OPTIONS

    def __check_init__(self) -> None:
        check_choice("method", self.method, ("exact", "mcem"))
        check_choice("scales", self.scales, ("item", "shared"))

    def latents(self, data: Rankings) -> em.Latents:
        """What `functional.monte_carlo_em` runs on: a pytree of the data. Rankings with counts are not merged."""
        return self._latents(graph.compared(data), Placement())[0]

    def estimate(self, compared: Compared, key: PRNGKeyArray, options: Options) -> Estimate:
        compared = replace(compared, data=graph.distinct(compared.data))
        fields, blocks = 2 if self.scales == "item" else 1, compared.data.blocks.blocks
        normal.check_ties(blocks, lambda slots: 100 + 4 * fields * slots)
        problem = Problem(compared, blocks, _kernel, key, options, fields=fields, cost=_COST)
        solve = None
        if self.method == "mcem":
            if options.start:
                raise InputError("Monte Carlo EM cannot start from an earlier fit; use the method 'exact'")
            shares = self._latents(compared, problem.placement)
            solve = partial(_by_em, problem, problem.placement.put_data(shares), shares[0].lattice.cell.size)
        found, _ = likelihood_fit.estimate(problem, self.reference, solve=solve)
        scale = found.items.setdefault("scale", np.ones(problem.items))
        effects = likelihood_fit.within_rankings(found, problem.effects)
        effects = None if effects is None else effects[None]
        return replace(found, predictive=partial(NormalMixture, found.location[None], scale[None], effects=effects))

    def _latents(self, compared: Compared, placement: Placement) -> list[em.Latents]:
        if compared.design is not None:
            raise InputError("Monte Carlo EM takes no features; use the method 'exact'")
        data = compared.data.with_tails()
        share = min(_CHAINS_PER_ITEM / _typical_count(data), 2e5 / (data.weight @ data.length))
        copies = np.ceil(data.weight * share).astype(int)
        copied = replace(data.take(ragged.owners(copies)), weight=np.ones(copies.sum()), ranker=None, ranker_names=())
        loom, weight = (
            Loom(copied, compared.set, devices=placement.shares, cached=devices.cached_slots()),
            np.repeat(data.weight / copies, copies),
        )
        found = []
        for index in placement.own_shares:
            lattice, own = loom.lattice(index), weight[loom.shares[index].rows]
            padded: Any = np.pad(own, (0, len(lattice.tier_count) - len(own)))
            found.append(em.Latents(lattice, padded, self.scales == "item"))
        return found


def _typical_count(data: Rankings) -> float:
    return float(np.median(np.bincount(data.item, data.weight[data.row])))


def _by_em(problem: Problem, latents: em.Latents, size: int, penalty: Penalty, _: np.ndarray) -> Solution:
    placement, precision = problem.placement, np.asarray(penalty.diagonal)[[0, -1]] * [1, problem.fields > 1]
    seed = devices.host_generator(problem.key).integers(2**32, size=2, dtype=np.uint32)
    steps = max((2**27 if devices.on_cpu() else 2**33) // (em.BATCH * size), 1)
    # Monte Carlo error far below the standard errors is not worth waiting for.
    tolerance = max(_TOLERANCE, 0.06 / np.median(problem.count) ** 0.5)
    for share, batches in ((1.0, em.MAX_BATCHES // 8), (0.5, em.MAX_BATCHES)):
        settings = tuple(map(np.asarray, (seed, precision, share * tolerance, batches, steps)))
        advance = partial(lambda settings, course: placement.run(_advance, latents, course, *settings), settings)
        found = iterate(placement, problem.options.checkpoint, placement.run(_begin, latents, None), advance)[2]
        solution = problem.examine(penalty, found.estimate[: problem.fields].ravel())
        # EM can crawl so slowly that it seems to have stopped. The exact gradient tells the two apart.
        close = bool((np.abs(solution.remaining) < np.maximum(_DISTANCE, solution.errors() / 10)).all())
        if not close and share == 1 and not precision.any():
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


def _begin(latents: em.Latents, _: None) -> em.Course:
    return em.begin(latents)


def _advance(latents: em.Latents, course: em.Course, seed: Array, *settings: Array) -> tuple[em.Course, Array]:
    return em.proceed(latents, course, key_from(seed), *settings)


def _kernel(block: Block, slots: Array, _: Array) -> Array:
    return normal.block_log_prob(block, slots[0], jnp.exp(slots[1]) if len(slots) > 1 else jnp.ones_like(slots[0]))
