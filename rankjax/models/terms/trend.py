"""The part of the locations that follows the schedule, where opponents were matched by strength.

Items that met are then alike, and a prior that takes them to be independent prefers a flat field. With this term the
locations' prior covariance is spread^2 I + trend_scale^2 G, for the G of `data.schedule.Directions`.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from rankjax.inference.draws import Quantity
from rankjax.kernels.conjugate import einsum
from rankjax.kernels.mean import Addend
from rankjax.kernels.metropolis import metropolis
from rankjax.kernels.priors import Parameter, Prior
from rankjax.kernels.truncated import normal_quantile
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice
from rankjax.models.gibbs.parts import Posterior, Rescaled, Rescaling, Sweep, Term, Units
from rankjax.models.gibbs.priors import rescaled, started
from rankjax.models.gibbs.state import Parameters, State, Tuning
from rankjax.runtime.random import Stream


class Trend(Term):
    """It needs the location prior to be Normal(0, spread)."""

    scale_prior: Prior
    basis: Float[Array | np.ndarray, "item direction"]
    variance: Float[Array | np.ndarray, " direction"]
    #: What the utilities say about the directions, if that never changes because all noises are 1.
    information: Float[Array | np.ndarray, "direction direction"] | None

    axes: ClassVar = {"trend": "item"}
    quantities: ClassVar = {"trend_scale": Quantity()}

    @property
    def priors(self) -> dict[str, Prior]:
        return {"trend_scale": self.scale_prior}

    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]:
        parameters, tuning = started(stream, "trend_scale", self.scale_prior, 1, 2)
        return parameters | {"trend": Parameter(jnp.zeros(lattice.item_count))}, tuning

    def mean(self, parameters: Parameters, lattice: Lattice) -> list[Addend]:
        return [("item", parameters["trend"].values)]

    def update(self, sweep: Sweep) -> None:
        """Both spreads, and then location + trend along all directions at once, and then its split between the two.

        Each ranking's utilities move by the mean of their change. If they stayed, a ladder would bend a rung at a time.
        """
        lattice, prior, location = sweep.lattice, sweep.posterior.priors["location"], sweep["location"]
        precision, basis = sweep.precision, jnp.asarray(self.basis)
        residual = slots.centred(lattice, sweep.latent - sweep.mean, sweep.noise**-2)
        pull, information = (
            einsum("id,i->d", basis, slots.sum_by_item(lattice, precision * residual)),
            self.information,
        )
        if information is None:
            by_slot = jax.vmap(lambda x: slots.centred(lattice, slots.from_items(lattice, x), sweep.noise**-2))(basis.T)
            information = slots.over_devices(lattice, einsum("dhc,ehc->de", by_slot * precision[None], by_slot))
        total = location.values + sweep["trend"].values
        along = einsum("id,i->d", basis, total)
        across = total - einsum("id,d->i", basis, along)

        def conditional(position: Array) -> tuple[Array, Array, Array, Array]:
            """The prior variances across and along, the root of the precision along, and its standardised mean."""
            own = prior.rough_normal(prior.at(position[1:])[0])[1] ** 2
            whole = own + jnp.exp(2 * position[0]) * self.variance
            lower = jnp.linalg.cholesky(information + jnp.diag(1 / whole))
            return own, whole, lower, solve_triangular(lower, pull - along / whole, lower=True)

        def log_density(position: Array) -> list[Array]:
            own, whole, lower, standard = conditional(position)
            scale_density = self.scale_prior.log_prob(self.scale_prior.at(jnp.zeros(0))[0], position[0])
            return [
                scale_density + prior.at(position[1:])[1],
                -(across**2 / own + (1 - len(along) / len(total)) * jnp.log(own)) / 2,
                (standard**2 - along**2 / whole - jnp.log(whole)) / 2 - jnp.log(jnp.diag(lower)),
            ]

        position, step = jnp.append(sweep["trend_scale"].values, location.hyper), sweep.tuning["trend_scale_step"]
        position, tuned = metropolis(
            sweep.stream.uniform(2, 2), log_density, position, np.eye(2), step[:, 0], sweep.adaptation
        )
        sweep.tuning["trend_scale_step"] = tuned[:, None]
        (own, whole, lower, standard), fresh = (
            conditional(position),
            normal_quantile(sweep.stream.uniform(2, len(along))),
        )
        change = solve_triangular(lower.T, standard + fresh[0])
        share = 1 - own / whole
        trend = einsum("id,d->i", basis, share * (along + change) + jnp.sqrt(share * own) * fresh[1])
        change = einsum("id,d->i", basis, change)
        shift = sweep.attention * slots.ranking_means(lattice, slots.from_items(lattice, change), sweep.noise**-2)
        sweep.set(
            latent=slots.masked(lattice, sweep.latent + shift),
            location=Parameter(total + change - trend, position[1:]),
            trend=Parameter(trend),
            trend_scale=Parameter(position[:1]),
        )

    def rescale(self, state: State, lattice: Lattice, change: Rescaling) -> Rescaled:
        """The trend grows with its scale, so the change in its density cancels its Jacobian."""
        scale = rescaled(state, "trend_scale", self.scale_prior, change.log_factor)
        trend = Parameter(jnp.exp(change.log_factor) * state.trend.values)
        return Rescaled(scale.parameters | {"trend": trend}, scale.log_density)

    def record(self, state: State, posterior: Posterior, units: Units) -> dict[str, Array]:
        return {"trend_scale": jnp.exp(state.trend_scale.values[0]) / units.unit}

    def new_item_variance(self, parameters: Parameters) -> Array:
        return jnp.exp(2 * parameters["trend_scale"].values[0])
