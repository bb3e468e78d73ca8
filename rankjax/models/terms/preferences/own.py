"""The rest of a ranker's lasting taste for each item: own[item, ranker] ~ Normal(0, own_scale[item]).

It can be told from noise only where rankers meet items again.
"""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from rankjax.inference.draws import INTERNAL
from rankjax.kernels import conjugate
from rankjax.kernels.priors import Parameter, Prior
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice
from rankjax.layout.memory import materialise
from rankjax.models.gibbs.parts import Rescaled, Sweep
from rankjax.models.gibbs.priors import draw_scales, rescaled, started
from rankjax.models.gibbs.state import Parameters, State, Tuning
from rankjax.models.terms.preferences import carried
from rankjax.models.terms.preferences.table import Table
from rankjax.runtime.random import Stream


class OwnTastes(eqx.Module):
    scale_prior: Prior

    axes: ClassVar = {"own_tastes": "ranker", "own_scale": "item", "own_sets": "ranker"}
    quantities: ClassVar = {"_own_scale": INTERNAL, "_own_level": INTERNAL}

    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]:
        parameters, tuning = started(stream, "own_scale", self.scale_prior, lattice.item_count, 2)
        tuning["own_sets"] = carried.independent_sets(stream, lattice)
        return parameters | {"own_tastes": Parameter(jnp.zeros((lattice.item_count, len(lattice.present))))}, tuning

    def variance(self, parameters: Parameters) -> Float[Array, " item"]:
        return jnp.exp(2 * parameters["own_scale"].values)

    def rescale(self, state: State, log_factor: Array) -> Rescaled:
        """The tastes grow with their scales, so the change in their density cancels their Jacobian."""
        scales = rescaled(state, "own_scale", self.scale_prior, log_factor)
        tastes = Parameter(jnp.exp(log_factor) * state.own_tastes.values)
        return Rescaled(scales.parameters | {"own_tastes": tastes}, scales.log_density)

    def integrate_out(self, sweep: Sweep, table: Table) -> tuple[Table, Float[Array, "item ranker"]]:
        """Moves the scales. Gives the table without the tastes, and the share of each one's prior variance left."""
        precision, pull = map(materialise, table.moved(-sweep["own_tastes"].values))
        before = materialise(1 / (1 + precision * self.variance(sweep.state.parameters)[:, None]))

        def log_likelihood(log_scale: Array) -> Array:
            # Measured from the present scales, so that the terms stay small.
            change = (jnp.exp(2 * log_scale) - self.variance(sweep.state.parameters))[:, None]
            ratio = 1 + precision * before * change
            return (
                slots.over_devices(sweep.lattice, ((pull * before) ** 2 * change / ratio - jnp.log(ratio)).sum(1)) / 2
            )

        sweep.set(own_scale=sweep.move_values("own_scale", sweep["own_scale"], log_likelihood))
        left = materialise(1 / (1 + precision * self.variance(sweep.state.parameters)[:, None]))
        return Table(precision * left, pull * left), left

    def draw(self, sweep: Sweep, table: Table, left: Float[Array, "item ranker"]) -> None:
        """The tastes, from what `integrate_out` gave, and then their scales again."""
        lattice, variance = sweep.lattice, self.variance(sweep.state.parameters)[:, None]
        fresh = jnp.sqrt(variance * left) * conjugate.normal(sweep.stream.for_shard(), *left.shape)
        tastes = materialise(lattice.present[None] * (variance * table.pull + fresh))
        count, squares = slots.over_devices(lattice, (lattice.present.sum(), (tastes**2).sum(axis=1)))
        sweep.set(own_tastes=Parameter(tastes), own_scale=draw_scales(sweep, "own_scale", count, squares))

    def draw_levels(self, sweep: Sweep) -> Float[Array, " ranker"]:
        """What to add to all of a ranker's tastes, about which no order says anything."""
        precision, present = 1 / self.variance(sweep.state.parameters), sweep.lattice.present
        centre = -conjugate.einsum("i,ip->p", precision, sweep["own_tastes"].values) / precision.sum()
        return present * (centre + conjugate.normal(sweep.stream.for_shard(), len(present)) / jnp.sqrt(precision.sum()))
