"""Tastes that go together: taste[item, ranker] = loadings[:, item] . factors[:, ranker], with standard normal factors.

Each item's loadings are Normal(0, inverse(Q)), and Q is Wishart(factors + 1, I / 0.1). That prior is the same in every
rotation, and keeps the directions that the data does not need near 0, which is how the rank is learnt.
"""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from rankjax.inference.draws import INTERNAL
from rankjax.kernels import conjugate
from rankjax.kernels.conjugate import einsum
from rankjax.kernels.priors import Parameter
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice
from rankjax.models.gibbs.parts import Rescaled, Sweep
from rankjax.models.gibbs.state import Parameters, State, Tuning
from rankjax.models.terms.preferences.table import Regressor
from rankjax.runtime.random import Stream

SCATTER = 0.1


class Factors(Regressor):
    count: int = eqx.field(static=True)

    name: ClassVar = "loadings"
    axes: ClassVar = {"loadings": "item", "factors": "ranker"}
    quantities: ClassVar = {"_loadings": INTERNAL}

    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]:
        values = {
            "loadings": jnp.zeros((self.count, lattice.item_count)),
            "factors": lattice.present[None] * conjugate.normal(stream.for_shard(), self.count, len(lattice.present)),
            "loading_precision": jnp.eye(self.count) / SCATTER,
        }
        return {name: Parameter(x) for name, x in values.items()}, {}

    def design(self, parameters: Parameters, lattice: Lattice) -> Float[Array, "column ranker"]:
        return parameters["factors"].values

    def prior_precision(self, parameters: Parameters) -> Float[Array, "column column"]:
        return parameters["loading_precision"].values

    def moments(self, parameters: Parameters) -> tuple[Float[Array, " column"], Float[Array, "column column"]]:
        return jnp.zeros(self.count), jnp.eye(self.count)

    def rescale(self, state: State, log_factor: Array) -> Rescaled:
        """The loadings grow with their spread, so the change in their density cancels their Jacobian."""
        precision = jnp.exp(-2 * log_factor) * state.loading_precision.values
        moved = {"loadings": jnp.exp(log_factor) * state.loadings.values, "loading_precision": precision}
        density = -(self.count + 1) * self.count * log_factor - SCATTER * jnp.trace(precision) / 2
        return Rescaled({name: Parameter(x) for name, x in moved.items()}, [density])

    def trade(self, sweep: Sweep, others: dict[str, Regressor]) -> None:
        """Moves that change the factors and make up for it in the coefficients, so that no mean changes.

        Given the factors, the data pins the coefficients, and given those, the factors. Only these moves go far.
        """
        self._shift(sweep, others)
        self._stretch(sweep)

    def _shift(self, sweep: Sweep, others: dict[str, Regressor]) -> None:
        """Add to the factors any combination of a constant and the other regressors' columns."""
        lattice, parameters, prior = sweep.lattice, sweep.state.parameters, sweep.posterior.priors["location"]
        factors, loadings, location = sweep["factors"].values, sweep["loadings"].values, sweep["location"]
        distribution, _ = prior.at(location.hyper)
        centre, width = prior.rough_normal(distribution)
        design = jnp.concatenate(
            [lattice.present[None] * 1.0, *(x.design(parameters, lattice) for x in others.values())]
        )
        deviation = jnp.concatenate([(location.values - centre)[None], *(sweep[name].values for name in others)])
        precisions = [
            jnp.mean(width**2)[None] ** -1,
            *(jnp.diag(x.prior_precision(parameters)) for x in others.values()),
        ]
        precision = jnp.concatenate(precisions)
        products = slots.over_devices(lattice, einsum("ap,bp->ab", jnp.concatenate([design, factors]), design))
        gradient = einsum("ki,ai->ka", loadings, deviation) * precision[None] - products[len(design) :]
        # Along the loadings' principal axes, the factors' shifts are independent.
        strength, axes = jnp.linalg.eigh(einsum("ki,li->kl", loadings, loadings))
        matrices = products[None, : len(design)] + jnp.maximum(strength, 0)[:, None, None] * jnp.diag(precision)[None]
        step = conjugate.normal_step(sweep.stream, matrices, einsum("kl,ka->la", axes, gradient))
        shift = einsum("kl,la->ka", axes, step)

        def log_weight(values: Array) -> Array:
            """The location prior over the normal one that the proposal assumed."""
            return prior.log_prob(distribution, values).sum() + precision[0] * ((values - centre) ** 2).sum() / 2

        gain = log_weight(location.values - einsum("k,ki->i", shift[:, 0], loadings)) - log_weight(location.values)
        shift = jnp.where((gain > jnp.log(sweep.stream.uniform())) & jnp.isfinite(shift).all(), shift, 0.0)
        sweep.set(factors=Parameter(factors + einsum("ka,ap->kp", shift, design)))
        first, change = 1, einsum("ka,ki->ai", shift, loadings)
        sweep.set(location=Parameter(location.values - change[0], location.hyper))
        for name in others:
            values = sweep[name].values
            sweep.set(
                latent=None, mean=None, **{name: Parameter(values - change[first : (first := first + len(values))])}
            )

    def _stretch(self, sweep: Sweep) -> None:
        """Draw Q given the loadings, and again as the precision of Q^(-1/2) factors (Yu and Meng, 2011)."""
        lattice, factors, loadings = sweep.lattice, sweep["factors"].values, sweep["loadings"].values

        def drawn(count: Array | int, scatter: Array) -> tuple[Array, ...]:
            """Q, its symmetric root and the inverse of that."""
            precision = conjugate.wishart(sweep.stream, self.count + 1 + count, scatter + SCATTER * jnp.eye(self.count))
            strength, axes = jnp.linalg.eigh(precision)
            return precision, *(einsum("ak,k,bk->ab", axes, strength**power, axes) for power in (0.5, -0.5))

        _, root, inverse = drawn(lattice.item_count, einsum("ki,li->kl", loadings, loadings))
        count, scatter = slots.over_devices(lattice, (lattice.present.sum(), einsum("kp,lp->kl", factors, factors)))
        precision, new_root, new_inverse = drawn(count, einsum("ak,kl,lb->ab", inverse, scatter, inverse))
        forward, back = einsum("ak,kb->ab", new_root, inverse), einsum("ak,kb->ab", new_inverse, root)
        # Where the eigenvalues of Q are further apart than float32 resolves, nothing moves.
        sound, same = jnp.isfinite(forward + back).all(), jnp.eye(self.count)
        sweep.set(
            factors=Parameter(einsum("ak,kp->ap", jnp.where(sound, forward, same), factors)),
            loadings=Parameter(einsum("ak,ki->ai", jnp.where(sound, back, same), loadings)),
            loading_precision=Parameter(jnp.where(sound, precision, sweep["loading_precision"].values)),
        )
