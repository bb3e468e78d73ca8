"""The effects of rankers' attributes on each item: Normal(0, scale[attribute]), with scale ~ HalfNormal(0.3)."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rankjax.inference.draws import INTERNAL
from rankjax.kernels import conjugate
from rankjax.kernels.conjugate import einsum
from rankjax.kernels.priors import Parameter
from rankjax.layout.lattice import Lattice
from rankjax.models.gibbs.parts import Rescaled, Sweep
from rankjax.models.gibbs.state import Parameters, State, Tuning
from rankjax.models.terms.preferences.table import Regressor
from rankjax.runtime.random import Stream

SCALE = 0.3
# Below this, the square of a scale would leave the range of float32.
_LEAST_LOG_SCALE = -15.0


class Attributes(Regressor):
    #: As in `data.attributes.Design`, and their covariance over all rankers.
    columns: Float[Array | np.ndarray, "column ranker"]
    covariance: Float[Array | np.ndarray, "column column"]
    attribute: tuple[int, ...] = eqx.field(static=True)

    name: ClassVar = "attribute_effects"
    axes: ClassVar = {"attribute_effects": "item"}
    quantities: ClassVar = {"_attribute_effects": INTERNAL}

    @property
    def _owns(self) -> np.ndarray:
        """(attribute, column)."""
        return np.eye(max(self.attribute) + 1, dtype=np.float32)[:, self.attribute]

    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]:
        effects = Parameter(jnp.zeros((len(self.attribute), lattice.item_count)))
        log_scales = Parameter(np.log(SCALE) - stream.uniform(len(self._owns)))
        return {self.name: effects, "attribute_log_scales": log_scales}, {}

    def design(self, parameters: Parameters, lattice: Lattice) -> Float[Array, "column ranker"]:
        return jnp.asarray(self.columns, float)

    def prior_precision(self, parameters: Parameters) -> Float[Array, "column column"]:
        return jnp.diag(jnp.exp(-2 * parameters["attribute_log_scales"].values[np.array(self.attribute)]))

    def moments(self, parameters: Parameters) -> tuple[Float[Array, " column"], Float[Array, "column column"]]:
        return jnp.zeros(len(self.attribute)), jnp.asarray(self.covariance, float)

    def rescale(self, state: State, log_factor: Array) -> Rescaled:
        """The effects grow with their scales, so the change in their density cancels their Jacobian."""
        log_scales = state.attribute_log_scales.values + log_factor
        moved = {self.name: jnp.exp(log_factor) * state.attribute_effects.values, "attribute_log_scales": log_scales}
        return Rescaled({name: Parameter(x) for name, x in moved.items()}, [log_scales + _log_prior(log_scales)])

    def draw_scales(
        self, sweep: Sweep, gram: Float[Array, "item column column"], gradient: Float[Array, "item column"]
    ) -> None:
        """Given the effects, and then with the effects growing alongside, which frees a scale that is near 0.

        The arguments are the information and the gradient of the effects' log-likelihood.
        """
        effects, log_scales, owns = sweep[self.name].values, sweep["attribute_log_scales"].values, self._owns
        # The proposal is the posterior under a flat prior.
        squares, count = einsum("ad,di->a", owns, effects**2), owns.sum(axis=1) * effects.shape[1]
        proposal = (jnp.log(squares / 2) - conjugate.log_gamma(sweep.stream, jnp.asarray(count - 1) / 2)) / 2
        accept = _log_prior(proposal) - _log_prior(log_scales) > jnp.log(sweep.stream.uniform(len(owns)))
        log_scales = jnp.where(accept, proposal, log_scales)

        # A scale with a random sign is normal, and so is its posterior when the effects are in proportion to it.
        scales = jnp.exp(log_scales)
        standard = owns[:, :, None] * effects[None] / scales[:, None, None]
        precision = einsum("adi,ide,bei->ab", standard, gram, standard) + jnp.eye(len(owns)) / SCALE**2
        step = conjugate.normal_step(
            sweep.stream, precision, einsum("adi,id->a", standard, gradient) - scales / SCALE**2
        )
        step = jnp.where((jnp.log(jnp.abs(scales + step)) > _LEAST_LOG_SCALE).all(), step, 0.0)
        sweep.set(
            attribute_effects=Parameter(effects + einsum("a,adi->di", step, standard)),
            attribute_log_scales=Parameter(jnp.log(jnp.abs(scales + step))),
        )


def _log_prior(log_scales: Array) -> Array:
    """The density of the scales, and not of their logarithms."""
    return jnp.where(log_scales > _LEAST_LOG_SCALE, -jnp.exp(2 * log_scales) / (2 * SCALE**2), -jnp.inf)
