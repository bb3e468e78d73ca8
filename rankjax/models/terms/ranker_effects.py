"""Each ranker's departure from the effect of a feature within rankings: departure ~ Normal(0, effect_diversity).

The shared effect is then a mean over the rankers, which the most precise of them do not decide alone.
"""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rankjax.data import rankers
from rankjax.data.graph import Compared
from rankjax.data.rankings import Rankings
from rankjax.inference.draws import Quantity
from rankjax.kernels import hierarchy
from rankjax.kernels.mean import Addend
from rankjax.kernels.priors import Parameter, Prior
from rankjax.kernels.truncated import normal_quantile
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice, Slots
from rankjax.models.gibbs.parts import Posterior, Rescaled, Rescaling, Sweep, Term, Units
from rankjax.models.gibbs.priors import rescaled, started
from rankjax.models.gibbs.state import Parameters, State, Tuning
from rankjax.runtime.random import Stream

#: A ranker's own effect is reported if the feature varies within this many of their rankings.
ENOUGH_RANKINGS = 10


def varying_features(data: Rankings) -> list[int]:
    """The features, counted over both kinds, whose effects may be seen to differ between rankers."""
    if data.features is None or not rankers.repeats(data):
        return []
    counts = rankers.informative_rankings(data)
    return (len(data.item_feature_names) + np.flatnonzero((counts > 1).sum(axis=1) > 1)).tolist()


class RankerEffects(Term):
    diversity_prior: Prior
    #: The positions of these features among all, and their names and standard deviations.
    features: tuple[int, ...] = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)
    units: Float[Array | np.ndarray, " feature"]
    #: That of the shared effects' prior.
    sd: float = eqx.field(static=True)
    #: If not, the effect that is reported is the mean over these rankers.
    population: bool = eqx.field(static=True)

    axes: ClassVar = {"ranker_effects": "ranker"}

    @property
    def quantities(self) -> dict[str, Quantity]:  # type: ignore[override]
        found = {}
        for at, name in zip(self.features, self.names, strict=True):
            found[f"ranker_effect_{at}"] = Quantity(("ranker",), "interval", "effect", "most", at, f"effect[{name}]")
            found[f"effect_diversity_{at}"] = Quantity((), "median", None, "most", at, f"effect_diversity[{name}]")
        return found

    @property
    def priors(self) -> dict[str, Prior]:
        return {"effect_diversity": self.diversity_prior}

    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]:
        parameters, tuning = started(stream, "effect_diversity", self.diversity_prior, len(self.features), 3)
        return parameters | {"ranker_effects": Parameter(jnp.zeros((len(self.features), len(lattice.present))))}, tuning

    def mean(self, parameters: Parameters, lattice: Lattice) -> list[Addend]:
        by_slot = jax.vmap(lambda own, at: slots.from_rankers(lattice, own) * _feature(lattice, at))
        return [("entry", by_slot(parameters["ranker_effects"].values, jnp.array(self.features)).sum(axis=0))]

    def update(self, sweep: Sweep) -> None:
        """For each feature: its diversity and its shared effect, with the departures integrated out; then those."""
        lattice, precision, shared = sweep.lattice, sweep.noise**-2, sweep["effects"].values
        honest = sweep.posterior.honest(sweep.state.parameters)

        def one(mean: Slots, feature: Any) -> tuple[Slots, Any]:
            at, own, log_diversity, step = feature
            stream, values = sweep.stream.fork(at), _feature(lattice, at)
            # The log-likelihood of a departure d is pull * d - information * d^2 / 2.
            information = slots.total_by_ranker(lattice, precision * values**2)
            pull = slots.total_by_ranker(lattice, precision * values * (sweep.latent - mean)) + information * own
            before = jnp.exp(2 * log_diversity)

            def log_likelihood(log_diversity: Array) -> Array:
                variance = jnp.exp(2 * log_diversity[0])
                new, old = 1 + variance * information, 1 + before * information
                terms = pull**2 * (variance - before) / (new * old) - jnp.log(new / old)
                return slots.over_devices(lattice, terms.sum())[None] / 2

            diversity, step = hierarchy.update_values(
                stream,
                self.diversity_prior,
                Parameter(log_diversity[None]),
                step[:, None],
                log_likelihood,
                sweep.adaptation,
            )
            shrunk = 1 / (1 + jnp.exp(2 * diversity.values[0]) * information)
            total, gradient = slots.over_devices(
                lattice, (jnp.stack([information, pull]) * (honest * shrunk)[None]).sum(1)
            )
            total += self.sd**-2
            change = (gradient - shared[at] / self.sd**2) / total + normal_quantile(stream.uniform()) / jnp.sqrt(total)
            variance = jnp.exp(2 * diversity.values[0]) * shrunk
            fresh = jnp.sqrt(variance) * normal_quantile(stream.for_shard().uniform(len(own)))
            drawn = jnp.where(lattice.present, variance * (pull - honest * information * change) + fresh, 0.0)
            mean += slots.from_rankers(lattice, drawn - own + honest * change) * values
            return mean, (change, drawn, diversity.values[0], step[:, 0])

        at, diversity = jnp.array(self.features), sweep["effect_diversity"]
        each = (at, sweep["ranker_effects"].values, diversity.values, sweep.tuning["effect_diversity_step"].T)
        mean, (change, own, log_diversity, step) = jax.lax.scan(one, sweep.mean, each)
        sweep.tuning["effect_diversity_step"] = step.T
        sweep.set(
            mean=mean,
            effects=Parameter(shared.at[at].add(change)),
            ranker_effects=Parameter(own),
            effect_diversity=Parameter(log_diversity, diversity.hyper),
        )

    def rescale(self, state: State, lattice: Lattice, change: Rescaling) -> Rescaled:
        """The departures grow with their diversity, so the change in their density cancels their Jacobian."""
        diversity = rescaled(state, "effect_diversity", self.diversity_prior, change.log_factor)
        own = Parameter(jnp.exp(change.log_factor) * state.ranker_effects.values)
        return Rescaled(diversity.parameters | {"ranker_effects": own}, diversity.log_density)

    def record(self, state: State, posterior: Posterior, units: Units) -> dict[str, Array]:
        lattice, effects, recorded = posterior.lattice, state.effects.values / units.unit, {}
        honest = posterior.honest(state.parameters)
        for row, (at, unit) in enumerate(zip(self.features, self.units, strict=True)):
            own = honest * effects[at] + state.ranker_effects.values[row] / units.unit
            recorded[f"ranker_effect_{at}"] = own / unit
            recorded[f"effect_diversity_{at}"] = jnp.exp(state.effect_diversity.values[row]) / (units.unit * unit)
            if not self.population:
                seen = slots.total_by_ranker(lattice, jnp.abs(_feature(lattice, jnp.array(at)))) > 1e-3
                total, count = slots.over_devices(lattice, jnp.stack([jnp.sum(own, where=seen), seen.sum()]))
                effects = effects.at[at].set(total / count)
        return recorded | {"effect": effects}

    def shown_for(self, quantity: Quantity, compared: Compared) -> np.ndarray:
        assert quantity.feature is not None
        data = compared.data
        return rankers.informative_rankings(data)[quantity.feature - len(data.item_feature_names)] >= ENOUGH_RANKINGS


def _feature(lattice: Lattice, at: Array) -> Float[Array, "height column"]:
    features = lattice.features
    assert features is not None and features.slot is not None  # noqa: PT018
    return features.slot[at - features.of_items] + slots.from_items(lattice, features.item[:, at])
