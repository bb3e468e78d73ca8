"""What the maximum-likelihood models share: finding out whether an optimum exists, and its uncertainty."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from scipy import linalg

from rankjax.data.blocks import Block
from rankjax.data.errors import InputError, listing
from rankjax.data.graph import Compared
from rankjax.inference import devices, objective
from rankjax.inference.objective import Objective

#: The standard deviations of the normal penalties on a location, and on a log scale or log tie parameter.
LOCATION_SD, LOG_SD = 3.0, 1.0
#: Past this many parameters, the covariance matrix is never formed.
_MAX_DENSE = 3000
_DRAWS = 2000


def make_objective(
    blocks: tuple[Block, ...],
    kernel: Callable[[Block, Array], Array],
    item_set: np.ndarray,
    *,
    fields: int = 1,
    extra: int = 0,
) -> Objective:
    """Unpenalised, for `fields` values for each item, centred in each set, and then `extra` free parameters."""
    sets = int(item_set.max()) + 1
    gauge = np.concatenate([*(1 + item_set + field * sets for field in range(fields)), np.zeros(extra)]).astype(
        np.int32
    )
    count = np.tile(objective.appearances(blocks, len(item_set) + extra), fields)
    blocks, gauges, penalty, counts = jax.device_put((blocks, gauge, np.zeros(len(gauge)), count))
    return Objective(blocks, kernel, fields, gauges, fields * sets + 1, penalty, counts)


def penalised(problem: Objective, items: int, *, locations: bool) -> Objective:
    """With a penalty on all but the locations, and on those too if asked."""
    penalty = np.where(np.arange(len(problem.gauge)) < items, locations / LOCATION_SD**2, 1 / LOG_SD**2)
    return replace(problem, penalty=jax.device_put(penalty))


@dataclass(frozen=True)
class Solution:
    values: np.ndarray
    log_likelihood: float
    #: F with covariance F F', or the standard errors alone if there are too many parameters for that.
    factor: np.ndarray
    #: The parameters that the data does not determine.
    undetermined: np.ndarray
    #: How far a Newton step would still move each parameter.
    remaining: np.ndarray
    converged: bool = True
    evaluations: int = 0

    def errors(self, report: Callable[[np.ndarray], np.ndarray] = lambda change: change) -> np.ndarray:
        """Standard errors of a linear function of (..., parameter) changes."""
        return self.factor if self.factor.ndim == 1 else np.linalg.norm(report(self.factor.T), axis=0)

    def changes(self, key: PRNGKeyArray) -> np.ndarray:
        """(1, draw, parameter) departures from the optimum, drawn from its normal approximation."""
        count = int(np.clip(2**25 // len(self.values), 200, _DRAWS))
        normal = devices.host_generator(key).standard_normal((1, count, len(self.values)), np.float32)
        return normal * np.float32(self.factor) if self.factor.ndim == 1 else normal @ np.float32(self.factor.T)


def solve(
    problem: Objective, items: int, key: PRNGKeyArray, *, cost: float, start: np.ndarray | None = None
) -> Solution:
    """Maximise. It stops early if a log scale or tie parameter runs off."""
    size, dtype = len(problem.gauge), problem.count.dtype
    limit = np.where(np.arange(size) < items, np.inf, _log_limit(problem)).astype(dtype)
    start = np.zeros(size, dtype) if start is None else start.astype(dtype)
    optimum = devices.compiled(objective.maximise, one_core=True)(problem, start, limit)
    solution = examine(problem, items, np.asarray(optimum.position), key, cost=cost)
    return replace(solution, converged=bool(optimum.converged), evaluations=int(optimum.evaluations))


def examine(problem: Objective, items: int, values: np.ndarray, key: PRNGKeyArray, *, cost: float) -> Solution:
    """The log-likelihood and uncertainty at some values. `cost` is the kernel's work for a slot."""
    size, dense = len(values), len(values) <= _MAX_DENSE
    work = cost * sum(block.item.size * len(block.item) * problem.fields for block in problem.blocks)
    # The observed information takes a pass for each slot. With plenty of data for every parameter, the outer
    # product estimates the same matrix in one.
    plenty = sum(len(block.row) for block in problem.blocks) >= 100 * size and float(problem.count.min()) >= 500
    exact = not (plenty and work > 5e6)
    found = devices.compiled(objective.curvature, one_core=True)(problem, values, exact=exact, dense=dense)
    log_likelihood = sum(
        float(np.asarray(b.weight, float) @ np.asarray(p, float))
        for b, p in zip(problem.blocks, found.log_prob, strict=True)
    )
    gradient, is_log = np.asarray(found.gradient, float), np.arange(size) >= items
    if not dense:
        variance = np.asarray(
            devices.compiled(objective.sampled_variances)(problem, values, found.information, key), float
        )
        factor, remaining, flat = np.sqrt(np.abs(variance)), gradient * variance, ~(variance > 0)
    else:
        factor, flat = _factor(np.asarray(found.information, float), problem)
        remaining, variance = factor @ (factor.T @ gradient), (factor**2).sum(axis=1)
    undetermined = is_log & (flat | ~(variance < 9) | (np.abs(values) > _log_limit(problem) - 0.1))
    # Once some scales have collapsed the curvature means little, and only they are to blame.
    collapsed = is_log & (values < -2)
    undetermined = collapsed if undetermined.any() and collapsed.any() else undetermined
    return Solution(values.astype(float), log_likelihood, factor, undetermined, remaining)


def _log_limit(problem: Objective) -> float:
    """A scale 150 times from the typical one has run off. A tie parameter may be as rare as the data is large."""
    return 5.0 if problem.fields > 1 else 30.0


def _factor(information: np.ndarray, problem: Objective) -> tuple[np.ndarray, np.ndarray]:
    """A factor of the covariance of the centred parameters, and the parameters along which the fit is flat."""
    gauge, penalty = np.asarray(problem.gauge), np.asarray(problem.penalty, float)
    unit = (np.asarray(problem.count, float) + penalty) ** -0.5
    averaging = (gauge[:, None] == gauge[None]) * (gauge > 0) / np.bincount(gauge)[gauge]
    centring = np.eye(len(gauge)) - averaging
    matrix = centring @ ((np.nan_to_num(information) + np.nan_to_num(information.T)) / 2 + np.diag(penalty)) @ centring
    # Any curvature will do along the gauges, which are projected out again. Little keeps the matrix well scaled.
    matrix += averaging * np.median(unit**-2) / 4
    strength, direction = linalg.eigh(unit[:, None] * matrix * unit[None])
    flat = (direction[:, strength < 2e-4] ** 2).sum(axis=1) > 0.2 / len(gauge)
    floor = np.maximum(np.abs(direction.T) ** 2 @ (unit**2 * np.maximum(penalty, 1e-6)) / 10, 1e-12)
    return centring @ (unit[:, None] * direction * np.maximum(strength, floor) ** -0.5), flat


def no_optimum(compared: Compared, extreme: np.ndarray, undetermined: np.ndarray) -> str:
    """Why a fit is regularised."""
    names = np.array(compared.data.items, object)
    if len(extreme):
        reason = f"some items never lose to the rest, or never beat them ({listing(names[extreme])})"
    else:
        reason = f"the data does not determine the scales of {listing(names[undetermined])}, or they shrink to 0"
    return f"No finite optimum exists, because {reason}. This fit is weakly regularised; read its intervals."


def reference_index(compared: Compared, reference: str | None) -> int | None:
    if reference is None:
        return None
    if compared.set.any():
        raise InputError("one reference item cannot serve several sets that were never compared; drop it")
    return int(compared.data.index_of([reference])[0])


def caveats(solution: Solution) -> tuple[list[str], list[str]]:
    """Warnings and notes."""
    stopped = f"Not converged after {solution.evaluations:,} iterations."
    independent = "With this many items, the rank intervals treat the items' errors as independent."
    return [stopped] * (not solution.converged), [independent] * (solution.factor.ndim == 1)
