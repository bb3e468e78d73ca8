"""Rankings with their tails integrated out, for moves of a ranker's noise or mean.

The top 3 of 200 items say little about a ranker's noise, but their 200 utilities fix it to 5%, so it could only creep.
All that a tail really says is that each member lies below the lowest of the ranked utilities, which has the chance
Phi((lowest - mean) / noise). The ranked utilities keep their scores, (utility - centre) / spread, where centre is the
ranking's mean of the means, and spread^2 is the variance of the ranker's means plus noise^2.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from rankjax.kernels.observation import Observation, tie_log_prob
from rankjax.kernels.truncated import between, log_cdf
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice, Slots, Tiers
from rankjax.layout.memory import materialise

ByRanker = Float[Array, " ranker"]


class Means(NamedTuple):
    values: Slots
    centre: Slots
    variance: ByRanker

    @staticmethod
    def of(lattice: Lattice, mean: Slots) -> "Means":
        centre = slots.ranking_means(lattice, mean)
        squares = slots.total_by_ranker(lattice, slots.masked(lattice, mean - centre) ** 2)
        return Means(mean, centre, squares / jnp.maximum(slots.total_by_ranker(lattice, lattice.filled * 1.0), 1))


class Scores(NamedTuple):
    lattice: Lattice
    #: The members of a tail hold the score of the lowest utility above it.
    values: Slots
    #: Between and within the tiers.
    gaps: Tiers
    ranges: Tiers

    @staticmethod
    def of(lattice: Lattice, latent: Slots, means: Means, log_noise: ByRanker) -> "Scores":
        values = slots.masked(lattice, (latent - means.centre) / _spread(lattice, means, log_noise))
        top, bottom = slots.edges(lattice, values)
        values = jnp.where(in_tail(lattice), slots.from_tiers(lattice, slots.above(lattice, bottom)), values)
        return Scores(lattice, *materialise((values, slots.gaps(lattice, top, bottom), top - bottom)))

    def log_likelihood(self, means: Means, log_noise: ByRanker, observation: Observation) -> ByRanker:
        """The log-density of each ranker's scores and ties."""
        lattice, spread = self.lattice, _spread(self.lattice, means, log_noise)
        sharpness = slots.from_rankers(lattice, jnp.exp(-log_noise))
        standard = (spread * self.values + (means.centre - means.values)) * sharpness
        jacobian = materialise(jnp.log(spread * sharpness))
        terms = jnp.where(in_tail(lattice), log_cdf(standard)[0], jacobian - standard**2 / 2)
        total = slots.total_by_ranker(lattice, slots.masked(lattice, terms))
        if observation.kappa is None:
            return total
        kappa = observation.kappas(lattice)[0] / spread[:, : lattice.tier_columns]
        return total + slots.total_by_ranker(lattice, tie_log_prob(lattice, self.gaps, self.ranges, kappa))

    def utilities(self, u: Slots, means: Means, log_noise: ByRanker) -> Slots:
        """With new tails, from u that is uniform on (0, 1)."""
        lattice = self.lattice
        ranked = _spread(lattice, means, log_noise) * self.values + means.centre
        below = between(u, means.values, slots.from_rankers(lattice, jnp.exp(log_noise)), -jnp.inf, ranked)
        return slots.masked(lattice, jnp.where(in_tail(lattice), below, ranked))


def in_tail(lattice: Lattice) -> Bool[Array, "1 column"]:
    assert lattice.tails is not None
    return lattice.tails[None]


def _spread(lattice: Lattice, means: Means, log_noise: ByRanker) -> Slots:
    return slots.from_rankers(lattice, jnp.sqrt(means.variance + jnp.exp(2 * log_noise)))
