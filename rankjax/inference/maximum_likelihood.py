"""Maximising a likelihood: the search for the optimum, and the uncertainty there."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from scipy import sparse

from rankjax.data import graph, rankers
from rankjax.data.errors import InputError
from rankjax.data.graph import Compared
from rankjax.data.rankings import Rankings
from rankjax.data.to_blocks import split_block
from rankjax.inference import anchors, covariance, objective, optimiser, sandwich, shared
from rankjax.inference.covariance import Covariance
from rankjax.inference.objective import Kernel, Objective, Penalty
from rankjax.inference.options import Options
from rankjax.inference.shared import Shared
from rankjax.inference.vector import FREE_EFFECTS, FREE_LOCATION, Free, Vector
from rankjax.layout.blocks import Block
from rankjax.layout.lattice import RANKER_AXIS
from rankjax.runtime.checkpoint import iterate
from rankjax.runtime.packing import Packing
from rankjax.runtime.placement import Placement
from rankjax.runtime.random import draw_seeds, host_generator

#: Past this many parameters, or twice as many under a costly likelihood, the covariance matrix is never formed.
MAX_DENSE = 3000
# How far from the optimum a search on trees may end, and the limit there on a log scale that few rankings inform.
_ON_TREES, _FEW_LIMIT = 1e-3, 2.5


@dataclass(frozen=True)
class Likelihood:
    """What a model gives the driver."""

    kernel: Kernel
    #: Lays out rankings for the kernel.
    layout: Callable[[Rankings], tuple[Block, ...]]
    #: Beside the locations and the effects.
    free: tuple[Free, ...] = ()
    #: The kernel's work for a slot, where Plackett-Luce's is 1.
    cost: float = 1
    #: Whether a tie counts as a win for each side, when asking if an item never loses or never wins.
    ties_link: bool = False
    #: Given rankings, their blocks and the devices: the same likelihood on trees, if that is faster.
    on_trees: Callable[[Rankings, tuple[Block, ...], Placement], Shared | None] = lambda *_: None


@dataclass(frozen=True)
class Solution:
    """Arrays are over the problem's vector."""

    values: np.ndarray
    log_likelihood: float
    covariance: Covariance
    #: The parameters that the data does not determine.
    undetermined: np.ndarray
    #: How far a Newton step would still move each parameter.
    remaining: np.ndarray
    converged: bool = True
    evaluations: int = 0
    diagnostics: dict[str, Any] = field(default_factory=dict)
    trace: dict[str, np.ndarray] = field(default_factory=dict)


class Problem:
    """A likelihood on its devices. Results will be measured from the `reference` item, if one is named."""

    def __init__(
        self, likelihood: Likelihood, compared: Compared, reference: str | None, key: PRNGKeyArray, options: Options
    ) -> None:
        #: The rankings as they were given, and the row of each among the different ones, which `compared` holds.
        self.given = compared.data
        data, self._copy = graph.merged(compared.data)
        compared = replace(compared, data=data)
        self.likelihood, self.compared, self.key, self.options = likelihood, compared, key, options
        blocks, sets = likelihood.layout(data), int(compared.set.max()) + 1
        #: With item features, the penalty on what they leave unexplained already holds every location back.
        self.divisions = (
            None if data.item_features is not None else graph.divisions(compared, ties_link=likelihood.ties_link)
        )
        if reference is not None and sets > 1:
            raise InputError("one reference item cannot serve several sets that were never compared; drop it")
        self.reference = None if reference is None else int(data.index_of([reference])[0])
        self.vector = vector = Vector(
            (FREE_LOCATION, *likelihood.free, FREE_EFFECTS), len(data.items), len(data.feature_names)
        )
        by_item = [x for x in vector.free if x.axis == "item"]
        self._shift_group = vector.each(
            lambda x: 1 + compared.set + sets * by_item.index(x) if x in by_item else 0
        ).astype(np.int32)
        self.degrees_of_freedom = vector.size - len(by_item) * sets
        item_weight = _weight_by_item(blocks, vector.items)
        #: The total weight of the rankings that involve each parameter.
        self.count = vector.each(
            lambda x: {"item": item_weight, "feature": item_weight.sum(), None: data.total}[x.axis]
        )
        #: Whether so many items run off, on so few rankings, that there are no sure gaps between the rest to keep.
        self.thin = self.divisions is not None and anchors.too_thin(self.divisions, item_weight)
        self._anchors = None if self.thin else self.divisions
        self.limit = vector.each(lambda x: x.limit)
        #: An orthonormal (parameter, feature) basis of the locations that item features can explain.
        self.feature_basis = np.zeros((vector.size, 0 if data.item_features is None else data.item_features.shape[1]))
        if data.item_features is not None:
            basis = np.linalg.qr(data.item_features)[0]
            vector.split(self.feature_basis, axis=0)[FREE_LOCATION.name][:, : basis.shape[1]] = basis

        self.placement = Placement.of(options.devices)
        self._dense = vector.size <= MAX_DENSE * (2 if likelihood.cost > 1 else 1)
        self._blocks, self._shift_groups = blocks, len(by_item) * sets + 1
        self._shared = likelihood.on_trees(data, blocks, self.placement)
        #: Whether the blocks' kernel is too slow even to examine the optimum that was found on the trees.
        self._trees_only = self._shared is not None and self._shared.last_level is not None
        self._accurate = True
        if self._trees_only:
            # A scale that few rankings inform may shrink for ever, and the grid would have to follow it.
            self.limit = np.where(vector.each(lambda x: x.logarithm) & (self.count < 50), _FEW_LIMIT, self.limit)
        self._shared = self._shared if self._trees_only or not self._anchors else None
        self._objective, self._derived = self._anchored(1.0, trees=self._trees_only), dict[bytes, shared.Derivatives]()
        # The observed information takes a pass for each of a ranking's parameters. With plenty of data for every
        # parameter, the outer product of the gradients estimates the same matrix in one.
        plenty = sum(len(block.row) for block in blocks) >= 100 * vector.size and self.count.min() >= 500
        work = likelihood.cost * sum(b.item.size * replace(vector, items=len(b.item)).size for b in blocks)
        self._observed = not (plenty and work > 5e6) or self.clustered

    def penalty(self, diagonal: np.ndarray, relief: float = 0.0) -> Penalty:
        """With the precision `diagonal`, less `relief` for the locations that item features explain."""
        parts: Any = (diagonal, self.feature_basis, np.array(relief))
        return Penalty(*parts)

    def solve(self, penalty: Penalty, start: np.ndarray) -> Solution:
        """Maximise. It stops early if a parameter runs off.

        What is found on trees is checked by the blocks' kernel or on a finer grid, and sought again if it is off.
        """
        searches = self._searches(penalty, start)
        while self._trees_only:
            position, size = searches[-1].position, self.vector.size
            if (run_off := np.abs(position) >= self.limit).any() and not np.asarray(penalty.diagonal)[run_off].any():
                # Weak penalties come next, so the uncertainty here is not worth its minutes.
                unknown = Covariance(np.zeros((size, 0)), np.zeros(size), np.zeros((size, 0)), run_off)
                return Solution(position, np.nan, unknown, run_off, np.zeros(size), converged=False)
            if not self._refine(position):
                break
            searches = self._searches(penalty, position if searches[-1].converged else start)
        solution = self._examine(penalty, searches[-1].position)
        converged = all(found.converged for found in searches)
        if self._shared is not None and not self._trees_only:
            usable = converged and not solution.undetermined.any()
            if not (usable and np.abs(solution.remaining).max() < _ON_TREES):
                self._shared = None
                return self.solve(penalty, solution.values if usable else start)
        if self._anchors:
            # Along a chain of many parts, rounding stops the search while it is a trifling distance from the optimum.
            converged = converged or bool((np.abs(solution.remaining) < solution.covariance.errors() / 10).all())
            seen = self._curvature(self._anchored(0.0, trees=self._trees_only), solution.values).value
            solution = replace(solution, log_likelihood=float(seen), remaining=0 * solution.remaining)
        evaluations = sum(int(found.evaluations) for found in searches)
        return replace(solution, converged=converged and self._accurate, evaluations=evaluations)

    def _searches(self, penalty: Penalty, start: np.ndarray) -> list[Any]:
        """One, or two where a set has several parts.

        The first then finds the gaps within each part under a tenth of the invented upsets, which hardly touch those.
        The second moves whole parts under all of them.
        """
        trees = self._shared is not None
        if not self._anchors:
            target = self._objective if trees == self._trees_only else self._anchored(1.0, trees=trees)
            return [self._search(target, None, penalty, start)]
        rigid = self.vector.join(self.vector.split(np.arange(self.vector.size)) | {"location": self._anchors.part})
        first = self._search(self._anchored(0.1, trees=trees), None, penalty, start)
        return [first, self._search(self._anchored(1.0, rigid, trees=trees), rigid, penalty, first.position)]

    def _refine(self, values: np.ndarray) -> bool:
        """Whether the trees needed a finer grid at these values, which they then have."""
        if (trees := self._shared) is None or trees.last_level is None:
            return False
        self._accurate = shared.is_accurate(trees, self.vector, self.centred(values), self.placement.backend)
        if self._accurate or trees.level >= trees.last_level:
            return False
        self._shared, self._derived = replace(trees, level=trees.level + 1), {}
        self._objective = self._anchored(1.0, trees=True)
        return True

    def _derivatives(self, values: np.ndarray) -> shared.Derivatives:
        assert self._shared is not None
        if values.tobytes() not in self._derived:
            found = shared.derivatives(
                self._shared, self.vector, values, self.placement.backend, observed=self._observed
            )
            self._derived = {values.tobytes(): found}
        return self._derived[values.tobytes()]

    @property
    def clustered(self) -> bool:
        """Whether the standard errors are those of rankers drawn from a population, and not of independent rankings."""
        return (self.given.survey or rankers.repeats(self.given)) and rankers.is_population(self.given)

    def robust(self, solution: Solution) -> Covariance:
        """The solution's covariance, allowing for survey weights and for rankers who give several rankings."""
        given = self.given
        if not self.clustered:
            return solution.covariance.scaled(np.full(self.vector.size, given.design_effect**0.5))
        scores, involved = self._scores(solution.values)
        by_ranker = sparse.csr_array((given.weight, (rankers.ranker_of(given), self._copy)))
        information = self.compared.data.weight @ scores**2
        common = self.vector.each(lambda x: x.axis != "item")
        return sandwich.clustered(
            solution.covariance, by_ranker @ scores, by_ranker @ involved, information, common, given.design_effect
        )

    def _scores(self, values: np.ndarray) -> tuple[sparse.csr_array, sparse.csr_array]:
        """(ranking, parameter): the gradients, and 1 where the ranking involves the parameter."""
        data = self.compared.data
        if self._trees_only:
            listed = np.full((len(data), self.vector.items), data.below)
            listed[data.row, data.item] = True
            involved = self.vector.join({x.name: listed[:, : self.vector.length(x)] for x in self.vector.free})
            return sparse.csr_array(self._derivatives(values).scores * involved), sparse.csr_array(involved * 1.0)
        whole = self._shard(self._blocks, None, 0, 1)
        found = jax.device_get(self.placement.backend.compile(objective.gradients)(whole, values))
        entries = [
            (score[used], np.broadcast_to(np.asarray(block.row)[:, None], used.shape)[used], index[used])
            for block, (score, index, used) in zip(whole.blocks, found, strict=True)
        ]
        score, *place = map(np.concatenate, zip(*entries, strict=True))
        scores, involved = (
            sparse.csr_array((x, tuple(place)), (len(data), self.vector.size))
            for x in (np.float64(score), np.ones(len(score)))
        )
        return scores, involved

    def _shard(self, blocks: tuple[Block, ...], rigid: np.ndarray | None, shard: int, shards: int) -> Objective:
        size, backend = self.vector.size, self.placement.backend
        slots = max(backend.chunk_slots, 8 * size, size**2 // 8 if self._dense else 0)
        return Objective(
            tuple(split_block(block, shard, shards, slots) for block in blocks),
            self._shift_group,
            rigid,
            self._shift_groups,
            self.likelihood.kernel,
            self.vector,
            backend.scatter_room,
            RANKER_AXIS if shards > 1 else None,
        )

    def _anchored(self, factor: float, rigid: np.ndarray | None = None, *, trees: bool) -> Objective:
        """On the devices, with any invented upsets multiplied by `factor`."""
        blocks, placement = () if trees else self._blocks, self.placement
        if self._anchors:
            upsets = anchors.upsets(self._anchors, self.vector.features)
            blocks += (replace(upsets, weight=factor * upsets.weight),)
            rigid = np.int32(np.arange(self.vector.size) if rigid is None else rigid)  # type: ignore[assignment]
        shards = [self._shard(blocks, rigid, at, placement.shards) for at in placement.own_shards]
        if trees and self._shared is not None:
            own = (self._shared.shard(at, placement.shards) for at in placement.own_shards)
            shards = [replace(shard, shared=each) for shard, each in zip(shards, own, strict=True)]
        return placement.put_data(shards)

    def _search(self, target: Objective, rigid: np.ndarray | None, penalty: Penalty, start: np.ndarray) -> Any:
        placement, curvature = self.placement, self.count / 2 + np.asarray(penalty.diagonal)
        if rigid is not None:
            curvature = np.bincount(rigid, curvature)[rigid] / np.bincount(rigid)[rigid]
        work = self.likelihood.cost * sum(block.item.size for block in self._blocks) * (30 if self._trees_only else 1)
        steps = np.array(int(np.clip(placement.backend.optimiser_work / work, 1, 10_000)))
        first = jax.tree.map(lambda x: np.broadcast_to(x, (placement.shards, 1, *x.shape)), optimiser.begin(start))

        def advance(search: optimiser.Search) -> Any:
            return placement.run(objective.search, target, search, penalty, curvature, self.limit, steps)

        def stored(search: optimiser.Search) -> dict[str, Any]:
            """A search with upsets has other names, so that it cannot be taken up from one without."""
            prefix = "" if not self._anchors else "anchored."
            return {prefix + name: values for name, values in optimiser.stored(search).items()}

        state, checkpoint = placement.put_state(first), self.options.checkpoint
        return iterate(placement, checkpoint, state, advance, stored, Packing(placement), lambda x: x.evaluations, 30)

    def _curvature(self, target: Objective, values: np.ndarray) -> Any:
        parts = [] if target.shared is None else [self._derivatives(values)[:3]]
        if target.blocks:
            parts.append(self.placement.result(objective.curvature, target, values, self._observed, self._dense))
        return objective.Curvature(*(reduce(add, each) for each in zip(*parts, strict=True)))

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Of (..., parameter) values."""
        group = self._shift_group
        members = sparse.csr_array(((group > 0) / np.bincount(group)[group], (group, np.arange(len(group)))))
        return values - (members @ values.T)[group].T

    def examine(self, penalty: Penalty, values: np.ndarray) -> Solution:
        """The log-likelihood and uncertainty at some values."""
        return self.examine(penalty, values) if self._refine(values) else self._examine(penalty, values)

    def _examine(self, penalty: Penalty, values: np.ndarray) -> Solution:
        values = self.centred(values)
        found = self._curvature(self._objective, values)
        if self._dense:
            spread = self._from_matrix(np.asarray(found.information), penalty)
        else:
            spread = self._without_matrix(found.information, penalty, values)
        unsure = spread.flat | ~(spread.errors() < 3) | (np.abs(values) > self.limit - 0.1)
        undetermined = unsure & self.vector.each(lambda x: x != FREE_LOCATION)
        # Once some scales have collapsed the curvature means little, so only they are named as undetermined.
        collapsed = self.vector.each(lambda x: x.axis == "item" and x.logarithm) & (values < -2)
        undetermined = collapsed if undetermined.any() and collapsed.any() else undetermined
        gradient = found.gradient - penalty.times(values)  # type: ignore[arg-type]
        return Solution(values, float(found.value), spread, undetermined, spread.times(gradient))

    def _from_matrix(self, information: np.ndarray, penalty: Penalty) -> Covariance:
        group, diagonal, relief = self._shift_group, np.asarray(penalty.diagonal), np.asarray(penalty.relief)
        matrix = np.array(information) if np.isfinite(information).all() else np.nan_to_num(information)
        matrix[np.diag_indices_from(matrix)] += diagonal
        if relief:
            matrix -= relief * self.feature_basis @ self.feature_basis.T
        shifts = (group[:, None] == np.arange(1, self._shift_groups)[None]) / np.sqrt(np.bincount(group)[1:])[None]
        return covariance.from_precision(matrix, self.count, diagonal - relief, shifts)

    def _without_matrix(self, diagonal: np.ndarray, penalty: Penalty, values: np.ndarray) -> Covariance:
        """Exact for the shared parameters, the reference item and the item features, which reports combine."""
        exact = self.vector.each(lambda x: x.axis != "item" or np.arange(self.vector.items) == self.reference)
        along = np.zeros((exact.sum(), len(exact)))
        along[np.arange(len(along)), np.flatnonzero(exact)] = 1
        along = self.centred(np.vstack([along, self.feature_basis.T]))
        variance, products = self.placement.result(
            objective.covariances,
            self._objective,
            penalty,
            values,
            diagonal,
            along,
            draw_seeds(host_generator(self.key)),
        )
        return covariance.from_products(variance, along, products, exact)


def _weight_by_item(blocks: tuple[Block, ...], items: int) -> np.ndarray:
    total = np.zeros(items + 1)
    for block in blocks:
        for row in np.asarray(block.item):
            total += np.bincount(np.minimum(row, items), block.weight, items + 1)
    return total[:-1]
