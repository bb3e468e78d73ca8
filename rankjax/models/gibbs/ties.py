"""The observation models: ties that are unordered, and ties between utilities that are close."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rankjax.inference.draws import Draws, Quantity
from rankjax.kernels.metropolis import counted_once, metropolis
from rankjax.kernels.observation import Observation, tie_log_prob, utility_spread
from rankjax.kernels.priors import Parameter, Prior
from rankjax.kernels.truncated import normal_quantile
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice, Tiers
from rankjax.models.gibbs.parts import ObservationModel, Posterior, Rescaled, Rescaling, Sweep, Units
from rankjax.models.gibbs.priors import rescaled, started
from rankjax.models.gibbs.state import Parameters, State, Tuning
from rankjax.runtime.random import Stream


class UnorderedTies(ObservationModel):
    """A tie says nothing about its members. This also serves data without ties."""

    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]:
        return {}, {}

    def at(self, parameters: Parameters, lattice: Lattice) -> Observation:
        return Observation(None, self.bound)

    def update(self, sweep: Sweep) -> None:
        """There is nothing to move."""

    def rescale(self, state: State, lattice: Lattice, change: Rescaling) -> Rescaled:
        return Rescaled({})

    def record(self, state: State, posterior: Posterior, units: Units) -> dict[str, Array]:
        return {}


class CloseTies(ObservationModel):
    """Neighbours a gap apart are tied with probability exp(-gap / kappa)."""

    prior: Prior

    quantities: ClassVar = {"kappa": Quantity(role="kappa")}

    @property
    def priors(self) -> dict[str, Prior]:
        return {"kappa": self.prior}

    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]:
        return started(stream, "kappa", self.prior, 1, 1)

    def at(self, parameters: Parameters, lattice: Lattice) -> Observation:
        return Observation(jnp.exp(parameters["kappa"].values[0]), self.bound)

    def update(self, sweep: Sweep) -> None:
        lattice, kappa, (gap, ranges) = sweep.lattice, sweep["kappa"], _gaps_and_ranges(sweep)
        present, _ = sweep.observation.kappas(lattice)

        def log_density(values: Array) -> tuple[Array, Array]:
            seen = tie_log_prob(lattice, gap, ranges, present * jnp.exp(values[0] - kappa.values[0]))
            return counted_once(self.prior.log_prob(self.prior.at(kappa.hyper)[0], values), lattice.axis), seen.sum(0)

        u, step = sweep.stream.uniform(2, 1), sweep.tuning["kappa_step"][0]
        values, step = metropolis(u, log_density, kappa.values, np.ones((1, 1)), step, sweep.adaptation, lattice.axis)
        sweep.tuning["kappa_step"] = step[None]
        sweep.set(kappa=Parameter(values, kappa.hyper))

    def rescale(self, state: State, lattice: Lattice, change: Rescaling) -> Rescaled:
        return rescaled(state, "kappa", self.prior, change.log_factor)

    def record(self, state: State, posterior: Posterior, units: Units) -> dict[str, Array]:
        return {"kappa": jnp.exp(state.kappa.values[0]) / units.unit}


class TyingHabits(CloseTies):
    """Close ties, with a kappa for each ranker: the typical kappa * their habit * `utility_spread` of their noise.

    The last factor keeps a ranker's share of ties from saying much about their noise.
    """

    habit_prior: Prior

    axes: ClassVar = {"habit": "ranker", "habit_step": "ranker"}
    quantities: ClassVar = CloseTies.quantities | {
        "ranker_kappa": Quantity(("ranker",), "median", "kappa", "most", label="kappa")
    }

    @property
    def priors(self) -> dict[str, Prior]:
        return {"kappa": self.prior, "habit": self.habit_prior}

    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]:
        parameters, tuning = super().start(stream, lattice)
        habits, habit_tuning = started(stream, "habit", self.habit_prior, len(lattice.present), 2)
        return parameters | habits, tuning | habit_tuning

    def at(self, parameters: Parameters, lattice: Lattice) -> Observation:
        return Observation(slots.from_rankers(lattice, _kappas(parameters)), self.bound, follows_noise=True)

    def update(self, sweep: Sweep) -> None:
        super().update(sweep)
        lattice, habit, (gap, ranges) = sweep.lattice, sweep["habit"], _gaps_and_ranges(sweep)
        assert lattice.closeness is not None
        per_habit = _kappas(sweep.state.parameters) * jnp.exp(-habit.values)

        def log_likelihood(values: Array) -> Array:
            kappa = slots.from_rankers(lattice, per_habit * jnp.exp(values))[:, : lattice.tier_columns]
            return slots.total_by_ranker(lattice, tie_log_prob(lattice, gap, ranges, kappa))

        # If a ranker's gaps were exponential, their odds of a tie would be kappa / the mean gap.
        tied, untied = lattice.closeness.tied, lattice.closeness.untied
        size = slots.sum_by_tier(lattice, lattice.filled * 1.0)
        ties, breaks, length = (
            slots.total_by_ranker(lattice, x)
            for x in (tied * (size - 1), untied * 1.0, jnp.where(untied, gap, tied * ranges))
        )
        odds = per_habit * (ties + breaks) / jnp.maximum(length, 1e-9)

        def score(values: Array) -> tuple[Array, Array]:
            share = 1 - 1 / (1 + odds * jnp.exp(values))
            return ties - (ties + breaks) * share, (ties + breaks) * (share * (1 - share) + 0.05)

        habit = sweep.move_values("habit", sweep.move_hyper("habit", habit, log_likelihood, score), log_likelihood)
        sweep.set(habit=habit)
        self._recentre(sweep)

    def rescale(self, state: State, lattice: Lattice, change: Rescaling) -> Rescaled:
        """Every ranker's kappa grows with the utilities."""
        noise, half = jnp.exp(state.noise.values), change.log_noise_factor / 2
        kappa = rescaled(state, "kappa", self.prior, change.log_factor - half)
        log_factors = half + jnp.log(utility_spread(noise) / utility_spread(noise * jnp.exp(2 * half)))
        habit = Parameter(jnp.where(lattice.present, state.habit.values + log_factors, 0.0), state.habit.hyper)
        density = self.habit_prior.log_prob(self.habit_prior.at(habit.hyper)[0], habit.values)
        return Rescaled(
            kappa.parameters | {"habit": habit}, kappa.log_density, [jnp.where(lattice.present, density, 0)]
        )

    def record(self, state: State, posterior: Posterior, units: Units) -> dict[str, Array]:
        return super().record(state, posterior, units) | {"ranker_kappa": _kappas(state.parameters) / units.unit}

    def new_ranker_kappa(self, samples: Draws, noise: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        habit = generator.lognormal(0, samples.values["tie_diversity"])
        return samples.values["kappa"] * habit * utility_spread(noise[:, 0] * samples.values["_unit"])

    def _recentre(self, sweep: Sweep) -> None:
        """Move the typical kappa against the habits, which keeps each ranker's. The habits' prior proposes the move."""
        lattice, kappa, habit = sweep.lattice, sweep["kappa"], sweep["habit"]
        _, width = self.habit_prior.rough_normal(self.habit_prior.at(habit.hyper)[0])
        own = jnp.stack([jnp.sum(habit.values, where=lattice.present), lattice.present.sum()])
        total, count = slots.over_devices(lattice, own)
        u, distribution = sweep.stream.uniform(2), self.prior.at(kappa.hyper)[0]
        shift = total / count + width * normal_quantile(u[0]) / jnp.sqrt(count)
        after, before = (self.prior.log_prob(distribution, kappa.values + x).sum() for x in (shift, 0.0))
        shift = jnp.where(after - before > jnp.log(u[1]), shift, 0.0)
        sweep.set(
            kappa=Parameter(kappa.values + shift, kappa.hyper),
            habit=Parameter(jnp.where(lattice.present, habit.values - shift, 0.0), habit.hyper),
        )


def _kappas(parameters: Parameters) -> Array:
    spread = utility_spread(jnp.exp(parameters["noise"].values))
    return jnp.exp(parameters["kappa"].values[0] + parameters["habit"].values) * spread


def _gaps_and_ranges(sweep: Sweep) -> tuple[Tiers, Tiers]:
    top, bottom = slots.edges(sweep.lattice, sweep.latent)
    return slots.gaps(sweep.lattice, top, bottom), top - bottom
