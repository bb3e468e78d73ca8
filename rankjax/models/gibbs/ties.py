"""The observation models: ties that are unordered, and ties between utilities that are close."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rankjax.inference.draws import Quantity
from rankjax.kernels.metropolis import counted_once, metropolis
from rankjax.kernels.observation import Observation, tie_log_prob
from rankjax.kernels.priors import Parameter, Prior
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice
from rankjax.models.gibbs.parts import ObservationModel, Posterior, Rescaled, Rescaling, Sweep, Units
from rankjax.models.gibbs.priors import rescaled, started
from rankjax.models.gibbs.state import Parameters, State, Tuning
from rankjax.runtime.random import Stream


class UnorderedTies(ObservationModel):
    """A tie says nothing about its members. This also serves data without ties."""

    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]:
        return {}, {}

    def at(self, parameters: Parameters) -> Observation:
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

    def at(self, parameters: Parameters) -> Observation:
        return Observation(jnp.exp(parameters["kappa"].values[0]), self.bound)

    def update(self, sweep: Sweep) -> None:
        lattice, kappa = sweep.lattice, sweep["kappa"]
        top, bottom = slots.edges(lattice, sweep.latent)
        gap, ranges = slots.gaps(lattice, top, bottom), top - bottom

        def log_density(values: Array) -> tuple[Array, Array]:
            seen = tie_log_prob(lattice, gap, ranges, jnp.exp(values[0]))
            return counted_once(self.prior.log_prob(self.prior.at(kappa.hyper)[0], values), lattice.axis), seen.sum(0)

        u, step = sweep.stream.uniform(2, 1), sweep.tuning["kappa_step"][0]
        values, step = metropolis(u, log_density, kappa.values, np.ones((1, 1)), step, sweep.adaptation, lattice.axis)
        sweep.tuning["kappa_step"] = step[None]
        sweep.set(kappa=Parameter(values, kappa.hyper))

    def rescale(self, state: State, lattice: Lattice, change: Rescaling) -> Rescaled:
        return rescaled(state, "kappa", self.prior, change.log_factor)

    def record(self, state: State, posterior: Posterior, units: Units) -> dict[str, Array]:
        return {"kappa": jnp.exp(state.kappa.values[0]) / units.unit}
