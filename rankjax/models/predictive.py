"""Distributions of a new ranking, which a fit can answer from without its model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import special

from rankjax.data import ragged
from rankjax.data.limits import check_pair_table
from rankjax.data.rankings import Rankings
from rankjax.inference.draws import Draws, pool
from rankjax.kernels.normal import check_ties, normal_log_prob
from rankjax.models import normal_trees, places
from rankjax.runtime.backend import Backend

# A log-probability averages over at most this many sets of parameters.
_COMPONENTS = 256


class Utilities(NamedTuple):
    """The distribution of each entry's utility under one draw of the parameters, and the kappa of close ties."""

    mean: np.ndarray
    noise: np.ndarray
    #: One number, or one for the gap above each entry but the first.
    kappa: np.ndarray | None = None


class Predictive(ABC):
    """Subclasses are dataclasses of arrays, so that they can be saved.

    `replicate` and `score` are about the rankers who were seen. They take rankings whose tails are stored.
    """

    #: Its name in saved fits.
    kind: ClassVar[str]

    @property
    def explains_ties(self) -> bool:
        """Whether a tie says that its items are alike. If not, a ranking that is one tie says nothing."""
        return False

    @abstractmethod
    def pairwise(self, items: np.ndarray) -> np.ndarray:
        """P(item i comes before item j), among these items."""

    @abstractmethod
    def log_prob(self, data: Rankings) -> np.ndarray:
        """For each ranking of these same items, with the same features within rankings."""

    @abstractmethod
    def sample(self, generator: np.random.Generator, count: int, items: np.ndarray) -> np.ndarray:
        """`count` rankings of these items, as a (ranking, item) table of ranks."""

    @abstractmethod
    def draw_utilities(self, data: Rankings, utilities: Utilities, generator: np.random.Generator) -> np.ndarray:
        """A number for each entry, whose order in each ranking is a draw of that ranking."""

    @abstractmethod
    def score(self, data: Rankings, utilities: Callable[[int], Utilities], count: int) -> np.ndarray:
        """The (sample, ranking) log-probabilities under `utilities(sample)`, for so many samples."""

    @abstractmethod
    def shares(self, items: np.ndarray, top: int | None, uncertainty: Draws, effort: int) -> places.Chances:
        """The columns of `Fit.shares`, from about `effort` simulated utilities. `uncertainty` is the fit's draws."""

    def replicate(self, data: Rankings, utilities: Utilities, generator: np.random.Generator) -> np.ndarray:
        """Each entry's tier in one replica. Tails keep their sizes, and so do ties unless there is a kappa."""
        utility = self.draw_utilities(data, utilities, generator)
        # The arcsinh of any float32 is under 100 in size, so this sorts by ranking and then by utility.
        order = np.argsort(200.0 * data.row - np.arcsinh(utility))
        apart = ragged.changes(data.row, data.tier)
        if utilities.kappa is not None:
            apart[1:] = np.where(data.in_tail[1:], apart[1:], _untied(utility[order], utilities.kappa, generator))
        tier = np.empty(len(order), np.int32)
        tier[order] = np.cumsum(apart)
        return tier


class RandomUtilities(Predictive):
    """A ranking is the order of utilities, which are independent given a component and a few uniform numbers."""

    law: ClassVar[places.Law]
    #: (component, item), or (item,).
    location: np.ndarray

    @property
    def dimensions(self) -> int:
        """The number of those uniform numbers."""
        return 1

    @abstractmethod
    def independent(self, items: np.ndarray, component: np.ndarray, u: np.ndarray) -> Utilities:
        """The (point, item) means and noises, for each point's component and numbers."""

    @abstractmethod
    def around_optimum(self, draws: Draws) -> Self:
        """With a component for each draw from an optimum's normal approximation."""

    def shares(self, items: np.ndarray, top: int | None, uncertainty: Draws, effort: int) -> places.Chances:
        def simulate(source: Self, component: np.ndarray, u: np.ndarray) -> Callable[[int], np.ndarray]:
            mean, noise, _ = source.independent(items, component, u[:, 1 : -len(items)])
            utility = mean + noise * self.law.quantile(u[:, -len(items) :])
            return lambda count: (
                places.chance_in_first(utility, count, lambda level: self.law.above((level - mean) / noise))
                if count > 0
                else places.chance_in_first(-utility, -count, lambda level: self.law.below((-level - mean) / noise))
            )

        size = 2 ** int(np.log2(np.clip(effort / len(items), 1024, 2**16)))
        u = places.points(size, 1 + self.dimensions + len(items))
        chance = simulate(self, (u[:, 0] * len(np.atleast_2d(self.location))).astype(int), u)
        # Every draw gets the same points, so that only the parameters set them apart.
        source = self if uncertainty.from_chains else self.around_optimum(uncertainty)
        u = u[: 2 ** int(np.log2(np.clip(effort / 200 / len(items), 64, 1024)))]
        chosen = evenly(len(source.location), int(np.clip(effort / u.size, 80, 400)))
        draws = np.array([simulate(source, np.full(len(u), at), u)(1) for at in chosen])
        centre = draws.mean(axis=0) if source is self else simulate(self, np.zeros(len(u), int), u)(1)
        return (
            places.with_interval(chance(1), draws, centre)
            | {"last": chance(-1)}
            | ({"top": chance(top)} if top else {})
        )


def score_in_batches(
    log_prob: Callable[[Array, Array, Rankings], Array],
    data: Rankings,
    utilities: Callable[[int], Utilities],
    count: int,
) -> np.ndarray:
    """`Predictive.score`, from a pure `log_prob(location, scale, data)`."""
    # With each entry as an item of its own, the parameters may differ from ranking to ranking.
    entries = np.arange(len(data.item), dtype=np.int32)
    own = replace(data.without_features(), item=entries, items=("",) * len(entries))
    size, parts = int(np.clip(2**20 // len(entries), 1, count)), []
    for first in range(0, count, size):
        batch = [utilities(min(at, count - 1)) for at in range(first, first + size)]
        mean, noise = np.array([x.mean for x in batch]), np.array([x.noise for x in batch])
        parts.append(Backend.default().compile(_each_sample, one_core=True)(log_prob, mean, noise, own))
    return np.concatenate(parts)[:count]


def _each_sample(log_prob: Callable[..., Array], mean: Array, noise: Array, data: Rankings) -> Array:
    return jax.lax.map(lambda sample: log_prob(*sample, data), (mean, noise))


@dataclass(frozen=True)
class NormalMixture(RandomUtilities):
    """Normal utilities under one of several equally likely sets of parameters."""

    #: (component, item).
    location: np.ndarray
    #: (component, item), or (component, 1) where all items share it.
    scale: np.ndarray
    #: (component,), where ties are close.
    kappa: np.ndarray | None = None
    #: (component, feature), of the features within rankings.
    effects: np.ndarray | None = None
    #: Where a component's scale is that of one random ranker: (component,) numbers in proportion to the spread of its
    #: logarithm, by which one component's scale can stand for another's. And the scale without a new group's bias.
    diversity: np.ndarray | None = None
    scale_in_group: np.ndarray | None = None

    kind: ClassVar = "normal"
    law: ClassVar = places.NORMAL

    @cached_property
    def _standard_log_scales(self) -> np.ndarray:
        return np.sort(np.log(self.scale[:, 0]) / self.diversity)

    def independent(self, items: np.ndarray, component: np.ndarray, u: np.ndarray) -> Utilities:
        location = self.location[component[:, None], items[None]]
        if self.diversity is None:
            return Utilities(location, self.scale[component[:, None], items[None] if self.scale.shape[1] > 1 else 0])
        standard = self._standard_log_scales[(u[:, 0] * len(self.scale)).astype(int)]
        return Utilities(location, np.exp(np.clip(standard * self.diversity[component], -20, 20))[:, None])

    def around_optimum(self, draws: Draws) -> Self:
        scale = draws.of("noise", "item")
        location = pool(draws.location)
        return replace(self, location=location, scale=np.ones_like(location) if scale is None else pool(scale))

    @property
    def explains_ties(self) -> bool:
        return self.kappa is not None

    def pairwise(self, items: np.ndarray) -> np.ndarray:
        count = len(items)
        check_pair_table(count, bytes_each=16)
        chosen = evenly(len(self.location), max(2**27 // max(count, 1) ** 2, 200))
        location = self.location[chosen][:, items].T
        variance = np.broadcast_to(self.scale, self.location.shape)[chosen][:, items].T ** 2
        result = np.full((count, count), 0.5)
        for i in range(count - 1):
            before = special.ndtr((location[i] - location[i + 1 :]) / np.sqrt(variance[i] + variance[i + 1 :]))
            result[i, i + 1 :] = before.mean(axis=1, dtype=float)
            result[i + 1 :, i] = 1 - result[i, i + 1 :]
        return result

    def log_prob(self, data: Rankings) -> np.ndarray:
        # The noise matters most, so the components are spread evenly over it.
        count = min(len(self.location), _COMPONENTS)
        chosen = np.argsort(self.scale[:, 0], kind="stable")[
            ((np.arange(count) + 0.5) / count * len(self.location)).astype(int)
        ]
        location, scale = np.broadcast_arrays(self.location[chosen], self.scale[chosen])
        if self.effects is None and (found := normal_trees.mixture_log_prob(location, scale, data)) is not None:
            return found
        check_ties(data.blocks.blocks, lambda _: count)
        effects = None if self.effects is None else self.effects[chosen]
        compiled = Backend.default().compile(_mixture_log_prob, one_core=True)
        return np.asarray(compiled(location, scale, effects, data), float)

    def sample(self, generator: np.random.Generator, count: int, items: np.ndarray) -> np.ndarray:
        chosen = generator.integers(len(self.location), size=(count, 1))
        scale = self.scale[chosen, items if self.scale.shape[1] > 1 else 0]
        utility = generator.normal(self.location[chosen, items], scale)
        return ranks_of(utility, generator, None if self.kappa is None else self.kappa[chosen])

    def draw_utilities(self, data: Rankings, utilities: Utilities, generator: np.random.Generator) -> np.ndarray:
        return generator.normal(utilities.mean, utilities.noise)

    def score(self, data: Rankings, utilities: Callable[[int], Utilities], count: int) -> np.ndarray:
        check_ties(data.blocks.blocks, lambda _: count)
        return score_in_batches(normal_log_prob, data, utilities, count)


def _mixture_log_prob(location: Array, scale: Array, effects: Array | None, data: Rankings) -> Array:
    def add(total: Array, component: tuple[Array, Array, Array | None]) -> tuple[Array, None]:
        return jnp.logaddexp(total, normal_log_prob(*component[:2], data, effects=component[2])), None

    total = jax.lax.scan(add, jnp.full(len(data), -jnp.inf, float), (location, scale, effects))[0]
    return total - np.log(len(location))


def ranks_of(
    utility: np.ndarray, generator: np.random.Generator, kappa: np.ndarray | float | None = None
) -> np.ndarray:
    """Ranks from (ranking, item) utilities, with close ties if there is a kappa."""
    order = np.argsort(-utility, axis=1)
    apart = np.ones(utility.shape, bool)
    if kappa is not None:
        apart[:, 1:] = _untied(np.take_along_axis(utility, order, axis=1), kappa, generator)
    ranks = np.empty(utility.shape)
    np.put_along_axis(ranks, order, np.cumsum(apart, axis=1), axis=1)
    return ranks


def _untied(descending: np.ndarray, kappa: np.ndarray | float, generator: np.random.Generator) -> np.ndarray:
    """Whether each utility but the first is apart from the one before, with probability 1 - exp(-gap / kappa)."""
    gap = -np.diff(descending)
    return gap > kappa * generator.exponential(size=gap.shape)


def evenly(count: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced indices below `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
