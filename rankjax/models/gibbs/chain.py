"""The Gibbs sampler as the chain driver wants it: where it starts, what is recorded of it, and how it is stored."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from rankjax.inference.draws import Quantity
from rankjax.layout.lattice import Lattice
from rankjax.models.gibbs import sampler
from rankjax.models.gibbs.parts import Posterior
from rankjax.models.gibbs.state import State
from rankjax.runtime.packing import with_arrays
from rankjax.runtime.random import offset_key


class Chain(eqx.Module):
    posterior: Posterior
    standardise: bool = eqx.field(static=True)
    #: Some (point, ...) values to start from, by their stored names. NaN leaves a value to chance.
    points: dict[str, np.ndarray] = eqx.field(default_factory=dict)

    @property
    def lattice(self) -> Lattice:
        return self.posterior.lattice

    @property
    def quantities(self) -> dict[str, Quantity]:
        return {name: quantity for part in self.posterior.parts for name, quantity in part.quantities.items()}

    @property
    def axes(self) -> dict[str, str]:
        axes = self.posterior.axes
        return {"utilities": "slot", **axes, **{f"tuning.{name}": axis for name, axis in axes.items()}}

    def init(self, key: PRNGKeyArray) -> State:
        state = sampler.init(key, self.posterior)
        if not self.points:
            return state
        fresh, choice, chosen = self.stored(state), jax.random.key_data(key)[0], {}
        for name, points in self.points.items():
            if name in fresh and points.shape[1:] == fresh[name].shape:
                point = jnp.asarray(points)[choice % len(points)]
                chosen[name] = jnp.where(jnp.isnan(point), fresh[name], point)
        for name, prior in self.posterior.priors.items():
            if name in chosen:
                # A chain could never leave a point outside the prior's support.
                distribution, _ = prior.at(chosen.get(f"{name}_hyper", fresh[f"{name}_hyper"]))
                chosen[name] = jnp.where(
                    prior.log_prob(distribution, chosen[name]) > -jnp.inf, chosen[name], fresh[name]
                )
        return sampler.settle(offset_key(key, 1), with_arrays(self.stored, state, chosen), self.posterior)

    def step(self, key: PRNGKeyArray, state: State, adaptation: Array, batch: str | None) -> State:
        return sampler.step(key, state, self.posterior, adaptation, batch=batch)

    def record(self, state: State) -> dict[str, Array]:
        return sampler.record(state, self.posterior, standardise=self.standardise)

    def stored(self, state: State) -> dict[str, Any]:
        arrays = {"utilities": state.latent} | {name: x.values for name, x in state.parameters.items()}
        arrays |= {f"{name}_hyper": state.parameters[name].hyper for name in self.posterior.priors}
        return arrays | {f"tuning.{name}": values for name, values in state.tuning.items()}

    def fingerprint(self) -> dict[str, Array]:
        return {name: prior.fingerprint() for name, prior in self.posterior.priors.items()}


def starting_points(
    stored: dict[str, np.ndarray], item: np.ndarray, ranker: np.ndarray, posterior: Posterior
) -> dict[str, np.ndarray]:
    """The parameters of a stored state, for one shard of other data.

    `item` and `ranker` give the index in the stored state of each of the shard's, or -1 for one that is new.
    """
    index = {
        "item": item,
        "ranker": np.pad(ranker, (0, len(posterior.lattice.present) - len(ranker)), constant_values=-1),
    }
    axes, points = posterior.axes, {}
    for name in stored.keys() & {*axes, *posterior.priors, *(f"{name}_hyper" for name in posterior.priors)}:
        # Groups are not matched by name, so their parameters start afresh.
        if (axis := axes.get(name)) in (None, "feature"):
            points[name] = stored[name]
        elif axis in index:
            points[name] = np.where(index[axis] < 0, np.nan, stored[name][..., index[axis]])
    return points
