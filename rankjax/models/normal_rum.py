"""The Normal random utility model of Mao, Azari Soufiani, Chen and Parkes."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from rankjax.data import graph, ragged
from rankjax.data.blocks import Block
from rankjax.data.errors import check_choice
from rankjax.data.graph import Compared
from rankjax.data.lattice import lay_out
from rankjax.inference import devices, em
from rankjax.inference.objective import Objective
from rankjax.inference.options import Options
from rankjax.kernels import normal
from rankjax.kernels.random import GENERATOR
from rankjax.models import maximum
from rankjax.models.base import Estimate, Model
from rankjax.models.maximum import Solution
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

    def __check_init__(self) -> None:
        check_choice("method", self.method, ("exact", "mcem"))
        check_choice("scales", self.scales, ("item", "shared"))

    def estimate(self, compared: Compared, key: PRNGKeyArray, options: Options) -> Estimate:
        reference, items = maximum.reference_index(compared, self.reference), len(compared.items)
        compared = replace(compared, data=graph.distinct(compared.data))
        fields = 2 if self.scales == "item" else 1
        normal.check_ties(compared.data.blocks.blocks, lambda slots: 100 + 4 * fields * slots)
        problem = maximum.make_objective(compared.data.blocks.blocks, _kernel, compared.set, fields=fields)
        extreme = graph.extremes(compared)
        solve = partial(self._solve, compared=compared, key=key)
        solution, extras = (None, {}) if len(extreme) else solve(problem)
        regularised = []
        if solution is None or solution.undetermined.any():
            undetermined = extreme if solution is None else solution.undetermined[items:]
            regularised = [maximum.no_optimum(compared, extreme, undetermined)]
            solution, extras = solve(maximum.penalised(problem, items, locations=solution is None))

        location, log_scale = _split(solution.values, items)
        origin, log_unit = (0.0, 0.0) if reference is None else (location[reference], log_scale[reference])
        location, scale = (location - origin) / np.exp(log_unit), np.exp(log_scale - log_unit)

        def report(change: np.ndarray) -> np.ndarray:
            """The change in the reported locations and log scales, to first order."""
            moved, stretched = _split(change, items)
            if reference is not None:
                moved = (moved - moved[..., reference, None]) / np.exp(log_unit) - location * stretched[
                    ..., reference, None
                ]
                stretched = stretched - stretched[..., reference, None]
            return np.concatenate([moved, stretched], axis=-1)

        (moved, stretched), (location_sd, log_sd) = (
            _split(report(solution.changes(key)), items),
            _split(solution.errors(report), items),
        )
        warnings, notes = maximum.caveats(solution)
        return Estimate(
            location,
            draws={"location": (location + moved).astype(np.float32)}
            | ({"scale": (scale * np.exp(stretched)).astype(np.float32)} if fields > 1 else {}),
            items={"location_sd": location_sd, "scale": scale} | ({"scale_sd": scale * log_sd} if fields > 1 else {}),
            scores={
                "log_likelihood": solution.log_likelihood,
                **({"regularised": True} if regularised else {}),
            },
            free_parameters=len(solution.values) - problem.gauges + 1,
            diagnostics={
                "iterations": solution.evaluations,
                **extras.get("diagnostics", {}),
                "device": devices.device_name(),
            },
            trace=extras.get("trace", {}),
            converged=solution.converged,
            warnings=regularised + warnings,
            notes=notes,
            predictive=partial(NormalMixture, location[None], scale[None]),
        )

    def _solve(self, problem: Objective, compared: Compared, key: PRNGKeyArray) -> tuple[Solution, dict[str, Any]]:
        items = len(compared.items)
        if self.method == "exact":
            return maximum.solve(problem, items, key, cost=_COST), {}
        data = compared.data
        copies = np.ceil(
            data.weight * min(_CHAINS_PER_ITEM / np.median(problem.count), 2e5 / (data.weight @ data.length))
        ).astype(int)
        lattice = lay_out(
            replace(data.take(ragged.owners(copies)), weight=np.ones(copies.sum()), ranker=None), compared.set
        )
        weight = np.pad(np.repeat(data.weight / copies, copies), (0, len(lattice.tier_count) - copies.sum()))
        penalty = np.array([problem.penalty[0], problem.penalty[-1] * (problem.fields > 1)])
        seed = devices.host_generator(key).integers(2**32, size=2, dtype=np.uint32)
        run = partial(
            devices.compiled(em.monte_carlo_em, one_core=True),
            jax.random.wrap_key_data(jnp.asarray(seed), impl=GENERATOR),
            lattice,
            weight,
            penalty,
        )
        # Monte Carlo error far below the standard errors is not worth waiting for.
        tolerance = max(_TOLERANCE, 0.06 / np.median(problem.count) ** 0.5)
        for share, batches in ((1.0, em.MAX_BATCHES // 8), (0.5, em.MAX_BATCHES)):
            found = jax.device_get(run(np.asarray(share * tolerance), np.asarray(batches), per_item=problem.fields > 1))
            solution = maximum.examine(problem, items, found.estimate[: problem.fields].ravel(), key, cost=_COST)
            # EM can crawl so slowly that it seems to have stopped. The exact gradient tells the two apart.
            close = bool((np.abs(solution.remaining) < np.maximum(_DISTANCE, solution.errors() / 10)).all())
            if not close and share == 1 and not problem.penalty.any():
                # It crawls for ever if a scale shrinks to 0.
                limit = maximum.solve(problem, items, key, cost=_COST, start=solution.values)
                solution = replace(solution, undetermined=limit.undetermined)
            if close or solution.undetermined.any():
                break
        trace = found.trace[: int(found.batches)]
        extras = {
            "diagnostics": {"monte_carlo_error": float(found.error)},
            "trace": {
                "iteration": em.BATCH * np.arange(1, len(trace) + 1),
                "location": trace[:, 0],
                "scale": np.exp(trace[:, 1]),
            },
        }
        return replace(solution, converged=close, evaluations=em.BATCH * len(trace)), extras


def _kernel(block: Block, slots: Array) -> Array:
    return normal.block_log_prob(block, slots[0], jnp.exp(slots[1]) if len(slots) > 1 else jnp.ones_like(slots[0]))


def _split(values: np.ndarray, items: int) -> tuple[np.ndarray, np.ndarray]:
    """The parts that belong to the locations and to the log scales, which are 0 if shared."""
    return values[..., :items], values[..., items:] if values.shape[-1] > items else np.zeros_like(values)
