"""The location of each item. With item features, it is the part of the location that they leave unexplained."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from rankjax.inference.draws import LOCATION
from rankjax.kernels import collapsed
from rankjax.kernels.mean import Addend, sum_along
from rankjax.kernels.priors import Parameter, Prior
from rankjax.kernels.truncated import normal_quantile
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice
from rankjax.models.gibbs.parts import Posterior, Rescaled, Rescaling, Sweep, Term, Units
from rankjax.models.gibbs.priors import rescaled, started
from rankjax.models.gibbs.scale import draw_offsets
from rankjax.models.gibbs.state import Parameters, State, Tuning
from rankjax.runtime.random import Stream

# Drawing a location on the far side of its conditional mean doubles its effective sample (Adler, 1981).
_OVERRELAXATION = 0.6


class Location(Term):
    prior: Prior

    axes: ClassVar = {"location": "item"}
    quantities: ClassVar = {"location": LOCATION}

    @property
    def priors(self) -> dict[str, Prior]:
        return {"location": self.prior}

    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]:
        parameters, tuning = started(stream, "location", self.prior, lattice.item_count, 4)
        step, gain = collapsed.start(lattice)
        return parameters, tuning | {"collapsed_step": step, "collapsed_gain": gain}

    def mean(self, parameters: Parameters, lattice: Lattice) -> list[Addend]:
        return [("item", parameters["location"].values)]

    def prepare(self, sweep: Sweep) -> None:
        if not self.prior.joint:
            self._move_collapsed(sweep)

    def update(self, sweep: Sweep) -> None:
        # With groups, the bias term draws the locations instead, because it can integrate the biases out.
        if sweep.lattice.item_groups is None:
            evidence = sweep.evidence()
            peak = sweep["location"].values + evidence.excess
            sweep.set_given(evidence, location=draw_locations(sweep, peak, evidence.information))
        if self.prior.normal and sweep.observation.bound is None:
            self._shift_sets(sweep)

    def rescale(self, state: State, lattice: Lattice, change: Rescaling) -> Rescaled:
        return rescaled(state, "location", self.prior, change.log_factor, change.offset)

    def record(self, state: State, posterior: Posterior, units: Units) -> dict[str, Array]:
        """The reported location is all that the terms add by item."""
        return {"location": (sum_along(posterior.addends(state.parameters), "item") - units.origin) / units.unit}

    def _move_collapsed(self, sweep: Sweep) -> None:
        location, tuning = sweep["location"], sweep.tuning
        latent, values, (tuning["collapsed_step"], tuning["collapsed_gain"]) = collapsed.update(
            sweep.stream,
            sweep.lattice,
            sweep.latent,
            sweep.fresh_mean,
            sweep.noise,
            sweep.attention,
            sweep.observation,
            self.prior,
            location,
            collapsed.Steps(tuning["collapsed_step"], tuning["collapsed_gain"]),
            sweep.adaptation,
            sweep.batch,
        )
        sweep.set(latent=latent, location=Parameter(values, location.hyper))

    def _shift_sets(self, sweep: Sweep) -> None:
        lattice, location = sweep.lattice, sweep["location"]
        centre, width = self.prior.rough_normal(self.prior.at(location.hyper)[0])
        offset = draw_offsets(sweep.stream, location.values - centre, width, lattice.item_set, lattice.set_count)
        sweep.set_with_utilities(
            sweep.attention * slots.from_rankings(lattice, slots.take(offset, lattice.ranking_set)),
            location=Parameter(location.values + slots.take(offset, lattice.item_set), location.hyper),
        )


def draw_locations(sweep: Sweep, peak: Float[Array, " item"], information: Float[Array, " item"]) -> Parameter:
    """New locations and hyperparameters, where each location's likelihood is Normal(peak, 1 / information)."""

    def log_likelihood(values: Array) -> Array:
        return -information * (values - peak) ** 2 / 2

    def score(values: Array) -> tuple[Array, Array]:
        return information * (peak - values), information

    prior = sweep.posterior.priors["location"]
    location = sweep.move_hyper("location", sweep["location"], log_likelihood, score)
    if not prior.normal:
        return sweep.move_values("location", location, log_likelihood)
    centre, width = prior.rough_normal(prior.at(location.hyper)[0])
    precision = information + width**-2
    mode = peak + (centre - peak) / (width**2 * precision)
    fresh = normal_quantile(sweep.stream.uniform(len(peak))) * jnp.sqrt((1 - _OVERRELAXATION**2) / precision)
    return Parameter(mode - _OVERRELAXATION * (location.values - mode) + fresh, location.hyper)
