"""The distribution of a new ranking, where rankers have camps, attributes or tastes that go together."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy import special

from rankjax.data import graph
from rankjax.data.limits import check_pair_table
from rankjax.data.rankings import Rankings
from rankjax.kernels import correlated, normal
from rankjax.models import normal_trees, places
from rankjax.models.predictive import NormalMixture, Utilities, ranks_of
from rankjax.runtime.backend import Backend

# A log-probability takes as many points as fit in so many seconds of a core, but at least so many.
_SECONDS, _LEAST_POINTS = 4.0, 256


@dataclass(frozen=True, kw_only=True)
class TasteMixture(NormalMixture):
    """Under each component, utility = location + offsets[camp] + design row . attribute_effects + factors . loadings

    + hypot(scale, item_scale) * Normal(0, 1). A part that the model lacks has an axis of length 0, or one camp.
    """

    #: (component, item).
    item_scale: np.ndarray
    #: (component, camp, item), and (component, camp).
    offsets: np.ndarray
    camp_shares: np.ndarray
    #: (component, factor, item), and (component, column, item).
    loadings: np.ndarray
    attribute_effects: np.ndarray
    #: (1 + segment, row, column): equally likely attributes of any ranker, and then of one of each segment.
    designs: np.ndarray

    kind: ClassVar = "tastes"

    @property
    def dimensions(self) -> int:
        return 3 + self.loadings.shape[1]

    def in_camp(self, camp: int) -> Self:
        return replace(self, offsets=self.offsets[:, camp, None], camp_shares=np.ones((len(self.location), 1)))

    def in_segment(self, segment: int) -> Self:
        return replace(self, designs=self.designs[1 + segment, None])

    def independent(self, items: np.ndarray, component: np.ndarray, u: np.ndarray) -> Utilities:
        mean, scale, loadings = self._given_camp(items, component, u)
        return Utilities(mean + np.einsum("pk,pki->pi", special.ndtri(u[:, 3:]), loadings), scale)

    def _given_camp(self, items: np.ndarray, component: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, ...]:
        """The means, scales and loadings of rankers whose noise, camp and attributes the first three of `u` choose."""
        location, noise, _ = super().independent(items, component, u)
        camp = (u[:, 1, None] > self.camp_shares.cumsum(axis=1)[component, :-1]).sum(axis=1)
        row = self.designs[0, (u[:, 2] * self.designs.shape[1]).astype(int)]
        offset = self.offsets[component[:, None], camp[:, None], items[None]]
        for column, values in enumerate(row.T):
            offset = offset + values[:, None] * self.attribute_effects[component[:, None], column, items[None]]
        scale = np.hypot(noise, self.item_scale[component[:, None], items[None]])
        return location + offset, scale, self.loadings[..., items][component]

    def _spread_out(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """So many components, each with its point."""
        u = places.points(count, 1 + self.dimensions)
        return (u[:, 0] * len(self.location)).astype(int), u[:, 1:]

    def pairwise(self, items: np.ndarray) -> np.ndarray:
        count = len(items)
        check_pair_table(count, bytes_each=16)
        size = 2 ** int(np.log2(np.clip(2**24 / max(count, 1) ** 2, 256, 8192)))
        mean, scale, loadings = (np.moveaxis(x, -1, 0) for x in self._given_camp(items, *self._spread_out(size)))
        result = np.full((count, count), 0.5)
        for i in range(count - 1):
            variance = scale[i] ** 2 + scale[i + 1 :] ** 2 + ((loadings[i] - loadings[i + 1 :]) ** 2).sum(axis=2)
            result[i, i + 1 :] = special.ndtr((mean[i] - mean[i + 1 :]) / np.sqrt(variance)).mean(axis=1, dtype=float)
            result[i + 1 :, i] = 1 - result[i, i + 1 :]
        return result

    def covariance(self) -> np.ndarray:
        """Of a new ranker's utilities. One who is very noisy counts as if they were of median noise."""
        check_pair_table(count := self.location.shape[1], bytes_each=32)
        component, u = self._spread_out(4096)
        u[:, 0] = 0.5
        mean, scale, loadings = self._given_camp(np.arange(count), component, u)
        offsets, loadings = mean - self.location[component], loadings.reshape(-1, count)
        return (offsets.T @ offsets + loadings.T @ loadings + np.diag((scale**2).sum(axis=0))) / len(u)

    def log_prob(self, data: Rankings, most_points: int = 2048) -> np.ndarray:
        data, copy = graph.merged(data)
        items, seconds = np.arange(len(data.items)), normal.seconds(data.blocks.blocks)
        if self.effects is None and any(block.members > 1 for block in data.blocks.blocks):
            # Large ties say little about the factors, so points from their prior serve, and rankings can share those.
            mean, scale, _ = self.independent(items, *self._spread_out(most_points // 2))
            if (
                found := normal_trees.mixture_log_prob(mean.astype(np.float32), scale.astype(np.float32), data)
            ) is not None:
                return found[copy]
        # A point belongs to one camp, and serves the others' rankings badly.
        count = 2 ** int(
            np.log2(np.clip(_SECONDS * min(self.offsets.shape[1], 2) / max(seconds, 1e-9), _LEAST_POINTS, most_points))
        )
        normal.check_ties(data.blocks.blocks, lambda _: count)
        component, u = self._spread_out(count)
        mean, scale, loadings = (x.astype(np.float32) for x in self._given_camp(items, component, u))
        effects = None if self.effects is None else self.effects[component]
        points = correlated.Points(mean, loadings, scale, effects, u[:, 3:].astype(np.float32))
        size, found = max(2**18 // len(items), 64), np.zeros(len(data))
        for first in range(0, len(data), size):
            # All parts have one size, and so share the compiled code.
            rows = np.arange(len(data))[min(first, max(len(data) - size, 0)) :][:size]
            scores = correlated.scores_of(part := data.take(rows), loadings.shape[1])
            sums = Backend.default().on_each_core(correlated.summed_log_prob, points, scores, part)
            found[rows] = np.logaddexp.reduce(sums, dtype=float) - np.log(count)
        return np.minimum(found, 0)[copy]

    def sample(self, generator: np.random.Generator, count: int, items: np.ndarray) -> np.ndarray:
        component = generator.integers(len(self.location), size=count)
        mean, scale, _ = self.independent(items, component, generator.uniform(1e-12, 1, (count, self.dimensions)))
        return ranks_of(
            generator.normal(mean, scale), generator, None if self.kappa is None else self.kappa[component, None]
        )
