"""Each ranker's own taste for each item, which they repeat when they meet it again: taste ~ Normal(0, taste_scale).

A taste is held in every slot of its ranker and item, so it is split and stored like the utilities.
"""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rankjax.data.graph import Compared
from rankjax.inference.draws import Draws, Quantity
from rankjax.kernels.mean import Addend
from rankjax.kernels.priors import Parameter, Prior
from rankjax.kernels.truncated import normal_quantile
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice, Slots
from rankjax.models.gibbs.parts import LEAST_INFORMATION, Offset, Posterior, Rescaled, Rescaling, Sweep, Term, Units
from rankjax.models.gibbs.priors import rescaled, started
from rankjax.models.gibbs.state import Parameters, State, Tuning
from rankjax.models.terms.location import draw_locations
from rankjax.runtime.random import Stream


class Taste(Term):
    scale_prior: Prior

    axes: ClassVar = {"taste": "slot"}
    quantities: ClassVar = {"taste_scale": Quantity(role="taste")}

    @property
    def priors(self) -> dict[str, Prior]:
        return {"taste_scale": self.scale_prior}

    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]:
        parameters, tuning = started(stream, "taste_scale", self.scale_prior, 1, 2)
        return parameters | {"taste": Parameter(jnp.zeros(lattice.shape))}, tuning

    def mean(self, parameters: Parameters, lattice: Lattice) -> list[Addend]:
        return [("entry", parameters["taste"].values)]

    def update(self, sweep: Sweep) -> None:
        """The scale and then the locations, both with the tastes integrated out, and then the tastes."""
        lattice, first, precision = sweep.lattice, _first(sweep.lattice), sweep.noise**-2
        # The likelihood of each taste is Normal(peak, error).
        error = 1 / slots.sum_over_ranker_items(lattice, precision)
        peak = slots.sum_over_ranker_items(lattice, precision * (sweep.latent - sweep.mean)) * error
        peak += sweep["taste"].values
        before = jnp.exp(2 * sweep["taste_scale"].values[0]) + error

        def log_likelihood(log_scale: Array) -> Array:
            ratio = (jnp.exp(2 * log_scale[0]) + error) / before
            terms = jnp.log(ratio) + peak**2 / before * (1 / ratio - 1)
            return -slots.over_devices(lattice, jnp.sum(terms, where=first))[None] / 2

        scale = sweep.move_values("taste_scale", sweep["taste_scale"], log_likelihood)
        variance = jnp.exp(2 * scale.values[0])
        weight = first * sweep.attention / (variance + error)
        information = jnp.maximum(slots.sum_by_item(lattice, weight), LEAST_INFORMATION)
        old = sweep["location"].values
        location = draw_locations(sweep, old + slots.sum_by_item(lattice, weight * peak) / information, information)
        peak -= sweep.attention * slots.from_items(lattice, location.values - old)
        share, stream = variance / (variance + error), sweep.stream.for_shard()
        fresh = slots.from_ranker_items(lattice, normal_quantile(stream.uniform(*lattice.shape)))
        taste = slots.masked(lattice, share * peak + jnp.sqrt(share * error) * fresh)
        sweep.set(location=location, taste=Parameter(taste), taste_scale=scale)
        if sweep.observation.bound is None:
            # No order says anything about a ranker's mean taste.
            count = jnp.maximum(slots.total_by_ranker(lattice, first * 1.0), 1)
            fresh = jnp.sqrt(variance * count) * normal_quantile(stream.uniform(len(count)))
            shift = slots.from_rankers(lattice, (fresh - slots.total_by_ranker(lattice, first * taste)) / count)
            sweep.set_with_utilities(shift, taste=Parameter(slots.masked(lattice, taste + shift)))

    def offsetting(self, sweep: Sweep, shift: Slots) -> Offset:
        """As far as the tastes' conditional means would move."""
        lattice, precision, taste = sweep.lattice, sweep.noise**-2, sweep["taste"].values
        prior_precision = jnp.exp(-2 * sweep["taste_scale"].values[0])
        total = slots.sum_over_ranker_items(lattice, precision) + prior_precision
        change = slots.masked(lattice, -slots.sum_over_ranker_items(lattice, precision * shift) / total)
        log_ratio = -prior_precision * _first(lattice) * change * (taste + change / 2)
        return Offset("taste", change, slots.total_by_ranker(lattice, log_ratio))

    def rescale(self, state: State, lattice: Lattice, change: Rescaling) -> Rescaled:
        """The tastes grow with their scale, so the change in their density cancels their Jacobian."""
        scale = rescaled(state, "taste_scale", self.scale_prior, change.log_factor)
        taste = Parameter(jnp.exp(change.log_factor) * state.taste.values)
        return Rescaled(scale.parameters | {"taste": taste}, scale.log_density)

    def record(self, state: State, posterior: Posterior, units: Units) -> dict[str, Array]:
        return {"taste_scale": jnp.exp(state.taste_scale.values[0]) / units.unit}

    def new_ranker_sd(
        self, draws: Draws, samples: Draws, compared: Compared, generator: np.random.Generator
    ) -> np.ndarray:
        return samples.values["taste_scale"][:, None]


def _first(lattice: Lattice) -> Array:
    """True in one slot of each ranker and item."""
    return lattice.filled & (lattice.ranker_item == jnp.arange(lattice.filled.size).reshape(lattice.shape))
