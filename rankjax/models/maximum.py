"""Maximising a likelihood: the search for the optimum, and the uncertainty there."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from scipy import linalg, sparse

from rankjax.data.blocks import Block
from rankjax.data.graph import Compared
from rankjax.data.weave import AXIS
from rankjax.inference import devices, objective, optimiser
from rankjax.inference.checkpoint import iterate
from rankjax.inference.objective import Kernel, Objective, Penalty
from rankjax.inference.options import Options
from rankjax.inference.placement import Placement

#: Past this many parameters, or twice as many under a costly likelihood, the covariance matrix is never formed.
_MAX_DENSE = 3000
_DRAWS = 2000
#: The least curvature, for each ranking, of a direction that the data determines.
_FLAT = 2e-4


@dataclass(frozen=True)
class Solution:
    values: np.ndarray
    log_likelihood: float
    #: The covariance is F F' for this (parameter, direction) factor F, plus independent errors of size `alone`.
    #: Those are 0 unless there are too many parameters for a whole factor.
    factor: np.ndarray
    alone: np.ndarray
    #: The functions of the parameters that the independent errors leave unchanged.
    dual: np.ndarray
    #: The parameters that the data does not determine.
    undetermined: np.ndarray
    #: How far a Newton step would still move each parameter.
    remaining: np.ndarray
    converged: bool = True
    evaluations: int = 0
    diagnostics: dict[str, Any] = field(default_factory=dict)
    trace: dict[str, np.ndarray] = field(default_factory=dict)

    def errors(self, report: Callable[[np.ndarray], np.ndarray] = lambda change: change) -> np.ndarray:
        """Standard errors of a linear map of (..., parameter) changes, which mixes in only `Problem.special` ones."""
        return np.sqrt((report(self.factor.T) ** 2).sum(axis=0) + report(self.alone) ** 2)

    def changes(self, generator: np.random.Generator) -> np.ndarray:
        """(1, draw, parameter) departures from the optimum, drawn from its normal approximation."""
        count, factor = int(np.clip(2**25 // len(self.values), 200, _DRAWS)), self.factor.T.astype(np.float32)
        normal = generator.standard_normal((1, count, len(factor)), np.float32)
        if not self.alone.any():
            return normal @ factor
        alone = generator.standard_normal((1, count, len(self.values)), np.float32) * np.float32(self.alone)
        return alone + (normal - alone @ np.float32(self.dual)) @ factor if len(factor) else alone


class Problem:
    """A likelihood on its devices, for `fields` values for each item and `extra` that all rankings share.

    `cost` is the kernel's work for a slot, where Plackett-Luce's is 1.
    """

    def __init__(
        self,
        compared: Compared,
        blocks: tuple[Block, ...],
        kernel: Kernel,
        key: PRNGKeyArray,
        options: Options,
        *,
        fields: int = 1,
        extra: int = 0,
        cost: float = 1,
    ) -> None:
        self.compared, self.key, self.options, self.fields = compared, key, options, fields
        self.items, self.effects = len(compared.items), len(compared.data.feature_names)
        sets, shared = int(compared.set.max()) + 1, extra + self.effects
        self.gauge: Any = np.concatenate(
            [*(1 + compared.set + at * sets for at in range(fields)), [0] * shared]
        ).astype(np.int32)
        self.size, self.free = len(self.gauge), len(self.gauge) - fields * sets
        #: The total weight of the rankings that involve each parameter.
        count = sum(
            np.bincount(np.minimum(row, self.items), b.weight, self.items + 1)
            for b in blocks
            for row in np.asarray(b.item)
        )
        count = np.asarray(count)[:-1]
        self.count = np.concatenate(
            [np.tile(count, fields), [compared.data.total] * extra, [count.sum()] * self.effects]
        )
        #: The parameters, and (parameter, direction) functions, whose covariance with all others is always exact.
        self.special = list(range(fields * self.items, self.size))
        self.directions = np.zeros((self.size, 0))

        self.placement = Placement.of(options.devices)
        shares, on_cpu = self.placement.shares, devices.on_cpu()
        self._dense = self.size <= _MAX_DENSE * (2 if cost > 1 else 1)
        slots = max(2**17 if on_cpu else 2**23, 8 * self.size, self.size**2 // 8 * self._dense)
        static = (
            kernel,
            self.items,
            fields,
            extra,
            fields * sets + 1,
            1 if on_cpu else 2**20,
            AXIS if shares > 1 else None,
        )
        self._objective = self.placement.put_data(
            [
                Objective(
                    tuple(objective.in_chunks(block, share, shares, slots) for block in blocks), self.gauge, *static
                )
                for share in self.placement.own_shares
            ]
        )
        self._work = cost * sum(block.item.size for block in blocks)
        # The observed information takes a pass for each slot. With plenty of data for every parameter, the outer
        # product estimates the same matrix in one.
        plenty = sum(len(block.row) for block in blocks) >= 100 * self.size and self.count.min() >= 500
        self._exact = not (plenty and cost * sum(b.item.size * (len(b.item) * fields + shared) for b in blocks) > 5e6)

    @property
    def limit(self) -> np.ndarray:
        """Where a parameter has run off. A scale does at 150 times from the typical one."""
        own = np.repeat([np.inf, 5.0][: self.fields], self.items)
        return np.pad(own, (0, self.size - len(own)), constant_values=30.0)

    def penalty(self, diagonal: np.ndarray | float = 0.0, relief: float = 0.0) -> Penalty:
        parts: Any = (np.broadcast_to(diagonal, self.size) * 1.0, self.directions, np.array(relief))
        return Penalty(*parts)

    def solve(self, penalty: Penalty, start: np.ndarray) -> Solution:
        """Maximise. It stops early if a parameter runs off."""
        placement, curvature = self.placement, self.count / 2 + np.asarray(penalty.diagonal)
        steps = np.array(int(np.clip((2e8 if devices.on_cpu() else 2e10) / self._work, 1, 10_000)))
        state = jax.tree.map(lambda x: np.broadcast_to(x, (placement.shares, 1, *x.shape)), optimiser.begin(start))
        found = iterate(
            placement,
            self.options.checkpoint,
            placement.put_state(state),
            lambda state: placement.run(
                objective.search, self._objective, state, penalty, curvature, self.limit, steps
            ),
        )
        solution = self.examine(penalty, found.optimum)
        return replace(solution, converged=bool(found.converged), evaluations=int(found.evaluations))

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Of (..., parameter) values."""
        members = sparse.csr_array(
            ((self.gauge > 0) / np.bincount(self.gauge)[self.gauge], (self.gauge, np.arange(self.size)))
        )
        return values - (members @ values.T)[self.gauge].T

    def examine(self, penalty: Penalty, values: np.ndarray) -> Solution:
        """The log-likelihood and uncertainty at some values."""
        dense, values, result = self._dense, self.centred(values), self.placement.result
        found = result(objective.curvature, self._objective, values, self._exact, dense)
        gradient = found.gradient - penalty.times(values)  # type: ignore[arg-type]
        if dense:
            factor, flat = self._factor(np.asarray(found.information, float), penalty)
            alone, dual = np.zeros(self.size), factor[:, :0]
        else:
            along = np.zeros((len(self.special), self.size))
            along[np.arange(len(along)), self.special] = 1
            along = self.centred(np.vstack([along, self.directions.T]))
            seed = devices.host_generator(self.key).integers(2**32, size=2, dtype=np.uint32)
            variance, products = result(
                objective.covariances, self._objective, penalty, values, found.information, along, seed
            )
            strength, rotation = linalg.eigh(along @ products.T)
            root = rotation / np.sqrt(np.maximum(strength, 1e-30))
            factor, dual, flat = products.T @ root, along.T @ root, ~(variance > 0)
            alone = np.sqrt(np.maximum(np.abs(variance) - (factor**2).sum(axis=1), 0))
            alone[self.special] = 0
        variance = (factor**2).sum(axis=1) + alone**2
        others = np.arange(self.size) >= self.items
        undetermined = others & (flat | ~(variance < 9) | (np.abs(values) > self.limit - 0.1))
        # Once some scales have collapsed the curvature means little, and only they are to blame.
        collapsed = others & (self.gauge > 0) & (values < -2)
        undetermined = collapsed if undetermined.any() and collapsed.any() else undetermined
        remaining = factor @ (factor.T @ gradient) + alone**2 * gradient
        return Solution(values, float(found.value), factor, alone, dual, undetermined, remaining)

    def _factor(self, information: np.ndarray, penalty: Penalty) -> tuple[np.ndarray, np.ndarray]:
        """A factor of the covariance of the centred parameters, and the parameters along which the fit is flat."""
        gauge, diagonal = self.gauge, np.asarray(penalty.diagonal)
        prior = np.diag(diagonal) - np.asarray(penalty.relief) * self.directions @ self.directions.T
        unit, information = self.count**-0.5, np.nan_to_num(information)
        matrix = self.centred(self.centred((information + information.T) / 2 + prior).T)
        # Any curvature will do along the gauges, which are projected out again. Little keeps the matrix well scaled.
        matrix += (gauge[:, None] == gauge[None]) * (gauge > 0) / np.bincount(gauge)[gauge] * np.median(self.count) / 4
        matrix *= unit[:, None] * unit[None]
        # Where the fit is nowhere flat, Cholesky's factor serves, at a tenth of the cost.
        if not linalg.lapack.spotrf(matrix.astype(np.float32) - _FLAT * np.eye(len(unit), dtype=np.float32))[1]:
            inverse = linalg.lapack.dtrtri(linalg.cholesky(matrix, check_finite=False), overwrite_c=True)[0]
            return self.centred((unit[:, None] * inverse).T).T, np.zeros(len(unit), bool)
        strength, direction = linalg.eigh(matrix, driver="evd")
        flat = (direction[:, strength < _FLAT] ** 2).sum(axis=1) > 0.2 / len(gauge)
        floor = np.maximum(
            direction.T**2 @ (unit**2 * np.maximum(diagonal - np.asarray(penalty.relief), 1e-6)) / 10, 1e-12
        )
        return self.centred((unit[:, None] * direction * np.maximum(strength, floor) ** -0.5).T).T, flat
