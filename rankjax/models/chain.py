"""The Gibbs sampler as the chain driver wants it: where it starts, and what is recorded of it."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from rankjax.data.errors import InputError
from rankjax.inference.checkpoint import leaves_of
from rankjax.inference.options import Earlier
from rankjax.kernels import gibbs, slots
from rankjax.kernels.random import offset_key
from rankjax.kernels.state import Posterior, State

_POPULATIONS = ("location", "noise", "bias_scale")
_TAKEN = {*_POPULATIONS, "bias", "scale", "kappa", "effect", "new_item"}


class Chain(eqx.Module):
    posterior: Posterior
    standardise: bool = eqx.field(static=True)
    #: Some (point, ...) values to start from, by their paths in a state.
    points: dict[str, np.ndarray] = eqx.field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.posterior.lattice.cell.size

    def init(self, key: PRNGKeyArray) -> State:
        state = gibbs.init(key, self.posterior)
        if not self.points:
            return state
        leaves, choice = leaves_of(state), jax.random.key_data(key)[0]
        for name, points in self.points.items():
            if name in leaves and points.shape[1:] == leaves[name].shape:
                point = jnp.asarray(points)[choice % len(points)]
                leaves[name] = jnp.where(jnp.isnan(point), leaves[name], point)
        state = jax.tree.unflatten(jax.tree.structure(state), leaves.values())
        return gibbs.settle(offset_key(key, 1), state, self.posterior)

    def step(self, key: PRNGKeyArray, state: State, adaptation: Array, batch: str | None) -> State:
        return gibbs.step(key, state, self.posterior, adaptation, batch=batch)

    def record(self, state: State) -> dict[str, Array]:
        """A state in the reported units. Hyperparameters stay in the units that their priors use."""
        posterior, lattice = self.posterior, self.posterior.lattice
        location, unit, values = state.location.values, jnp.ones(()), {}
        explained = 0
        if (features := lattice.features) is not None and state.effects is not None:
            explained = len(state.effects) - (0 if features.slot is None else len(features.slot))
            location += (features.item * state.effects[None])[:, :explained].sum(axis=1)
        origin = jnp.zeros_like(location)
        if self.standardise or lattice.set_count > 1:
            total, size = (
                slots.add_up(x, lattice.item_set, lattice.set_count) for x in (location, jnp.ones_like(location))
            )
            origin = (total / size)[lattice.item_set]
        if state.noise is not None:
            by_ranker = posterior.noise_per == "ranker"
            log_unit = self._mean_of_rankers(state.noise.values) if by_ranker else state.noise.values.mean()
            unit = jnp.exp(log_unit * self.standardise)
            values["noise" if by_ranker else "scale"] = jnp.exp(state.noise.values - log_unit * self.standardise)
            values |= {"_unit": unit, "_noise_hyper": state.noise.hyper}
        values["location"] = (location - origin) / unit
        if state.effects is not None:
            values["effect"] = state.effects / unit
        if explained:
            # The centre and width of what features would leave unexplained of a new item's location.
            centre, width = posterior.location.rough_normal(posterior.location.at(state.location.hyper)[0])
            if posterior.bound is not None:
                centre, width = state.location.values.mean(), state.location.values.std(ddof=1)
            values["_new_item"] = jnp.stack([centre.mean() - origin.mean(), width.mean()]) / unit
        if state.kappa is not None:
            values["kappa"] = jnp.exp(state.kappa.values[0]) / unit
        if state.bias is not None and state.bias_scale is not None:
            values |= {"bias": state.bias / unit, "bias_scale": jnp.exp(state.bias_scale.values) / unit}
        for population in _POPULATIONS:
            if (prior := getattr(posterior, population)) is not None:
                for name, value in prior.named(getattr(state, population).hyper).items():
                    if name in {*values, *_TAKEN} or name.startswith("_"):
                        raise InputError(
                            f"the name {name!r} in the {population} prior is already in use; choose another"
                        )
                    values[name] = value
        return values

    def probe(self) -> Array:
        """Each prior's density at an uneven point, which tells apart functions that have the same name."""
        found = []
        for name in (*_POPULATIONS, "kappa"):
            if (prior := getattr(self.posterior, name)) is not None:
                hyper, values = (np.sin(np.arange(size) + 1.0) for size in (prior.hyper_size, math.prod(prior.shape)))
                distribution, hyper_density = prior.at(jnp.asarray(hyper))
                terms = jnp.nan_to_num(prior.log_prob(distribution, jnp.asarray(values)), neginf=-7.0)
                found += [hyper_density, terms.mean()]
        return jnp.stack(found)

    def _mean_of_rankers(self, values: Array) -> Array:
        """Over those who ordered anything. The others' noises are draws from the prior, and set no unit."""
        lattice = self.posterior.lattice
        informed = slots.sum_by_ranker(lattice, (lattice.tier_count > 1) * 1.0) > 0
        total, count = slots.total(lattice, jnp.stack([jnp.sum(values, where=informed), informed.sum()]))
        return total / count


def starting_points(earlier: Earlier | None, posterior: Posterior, rankers: range) -> dict[str, np.ndarray]:
    """The parameters that an earlier fit's chains ended with, for these rankers. New items and rankers get NaN."""
    if earlier is None:
        return {}
    if not earlier.snapshot:
        raise InputError("that fit was saved without its chains, so no other can start from it")
    states = {name.removeprefix("0."): values for name, values in earlier.snapshot["carry"].items()}
    wanted = ("location.values", "location.hyper", "noise.hyper", "kappa.values", "bias_scale.hyper", "effects")
    points = {name: states[name][0] for name in wanted if name in states}
    matches = {"location.values": earlier.item}
    if posterior.noise_per == "ranker" and "noise" in earlier.draws:
        shares = zip(states["noise.values"], earlier.snapshot["rankers"], strict=True)
        points["noise.values"] = np.hstack([values[:, :count] for values, count in shares])
        padding = len(posterior.lattice.present) - len(rankers)
        matches["noise.values"] = np.pad(earlier.ranker[rankers], (0, padding), constant_values=-1)
    elif posterior.noise_per == "item" and "scale" in earlier.draws:
        points["noise.values"], matches["noise.values"] = states["noise.values"][0], earlier.item
    return points | {name: np.where(at < 0, np.nan, points[name][:, at]) for name, at in matches.items()}
