"""Camps: each ranker belongs to one, with Dirichlet shares, and each camp adds an offset to every item.

The offsets are standard normal, given that an item's sum to 0. They are held as orthonormal contrasts.
"""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import linalg

from rankjax.inference.draws import Quantity
from rankjax.kernels import conjugate
from rankjax.kernels.conjugate import einsum
from rankjax.kernels.priors import Parameter
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice
from rankjax.layout.memory import materialise
from rankjax.models.gibbs.parts import Rescaled, Sweep
from rankjax.models.gibbs.state import Parameters, State, Tuning
from rankjax.models.terms.preferences.population import Population
from rankjax.models.terms.preferences.table import Regressor
from rankjax.runtime.random import Stream

# This share of the rankers start in a camp that is chosen at random.
_SCATTERED = 0.1


class Camps(Regressor):
    count: int = eqx.field(static=True)
    #: Of the shares' Dirichlet prior, for each camp.
    concentration: float = eqx.field(static=True)
    stretched: bool = eqx.field(static=True)
    #: First guesses at each ranker's camp, of which a chain takes one.
    guesses: Int[Array | np.ndarray, "guess ranker"]

    name: ClassVar = "camp_contrasts"
    axes: ClassVar = {"camp_contrasts": "item", "camp": "ranker"}
    # Only the last does not depend on the camps' labels.
    quantities: ClassVar = {
        "camp_share": Quantity(("camp",), judged=None, label="share"),
        "camp_location": Quantity(("camp", "item"), "sd", "segment", judged=None),
        "_camp_stretch": Quantity(("camp",), None, judged=None),
        "_camp": Quantity(("ranker",), None, judged=None),
        "camp_spread": Quantity(summary=None, judged="most"),
    }

    @property
    def _contrasts(self) -> np.ndarray:
        """(column, camp)."""
        return linalg.helmert(self.count).astype(np.float32)

    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]:
        u = stream.for_shard().uniform(len(lattice.present)) / _SCATTERED
        values = {
            "camp_contrasts": jnp.zeros((self.count - 1, lattice.item_count)),
            "camp": jnp.where(
                u < 1,
                jnp.floor(u * self.count),
                jnp.asarray(self.guesses)[(stream.uniform() * len(self.guesses)).astype(int)],
            ),
            "camp_log_shares": jnp.full(self.count, -np.log(self.count), float),
        }
        return {name: Parameter(x) for name, x in values.items()}, {}

    def members(self, parameters: Parameters, lattice: Lattice) -> Float[Array, "camp ranker"]:
        own = parameters["camp"].values[None] == jnp.arange(self.count)[:, None]
        return materialise((own & lattice.present[None]).astype(float))

    def offsets(self, contrasts: Float[Array, "column item"]) -> Float[Array, "camp item"]:
        return einsum("ac,ai->ci", self._contrasts, contrasts)

    def design(self, parameters: Parameters, lattice: Lattice) -> Float[Array, "column ranker"]:
        return einsum("ac,cp->ap", self._contrasts, self.members(parameters, lattice))

    def prior_precision(self, parameters: Parameters) -> Float[Array, "column column"]:
        return jnp.eye(self.count - 1)

    def shares(self, parameters: Parameters) -> Float[Array, " camp"]:
        return jnp.exp(parameters["camp_log_shares"].values)

    def moments(self, parameters: Parameters) -> tuple[Float[Array, " column"], Float[Array, "column column"]]:
        return einsum("ac,c->a", self._contrasts, self.shares(parameters)), jnp.zeros((self.count - 1,) * 2)

    def rescale(self, state: State, log_factor: Array) -> Rescaled:
        contrasts = jnp.exp(log_factor) * state.camp_contrasts.values
        return Rescaled({self.name: Parameter(contrasts)}, [log_factor - contrasts**2 / 2])

    def record(self, parameters: Parameters, found: Population, unit: Array) -> dict[str, Array]:
        """The population's location takes the place of the plain mean."""
        shares, apart = self.shares(parameters), found.camp_location - found.location[None]
        return {
            "location": found.location / unit,
            "camp_share": shares,
            "camp_location": found.camp_location / unit,
            "_camp_stretch": found.stretch,
            "_camp": parameters["camp"].values,
            "camp_spread": jnp.sqrt(einsum("c,ci->i", shares, apart**2).mean()) / unit,
        }

    def draw_shares(self, sweep: Sweep) -> Float[Array, " camp"]:
        """Gives their logarithms."""
        counts = slots.over_devices(sweep.lattice, self.members(sweep.state.parameters, sweep.lattice).sum(axis=1))
        log_shares = jax.nn.log_softmax(conjugate.log_gamma(sweep.stream, self.concentration + counts))
        sweep.set(camp_log_shares=Parameter(log_shares))
        return log_shares

    def draw(self, sweep: Sweep, logits: Float[Array, "camp ranker"]) -> None:
        lattice, logits = sweep.lattice, materialise(logits)
        chances = materialise(jnp.exp(logits - logits.max(axis=0)[None]))
        edges = einsum("dc,cp->dp", np.tri(self.count, dtype=np.float32), chances)
        below = edges[:-1] < (sweep.stream.for_shard().uniform(len(lattice.present)) * edges[-1])[None]
        sweep.set(camp=Parameter(below.sum(axis=0, dtype=float)))
