"""The effects of features: each adds effect * feature, with effect ~ Normal(0, sd) for a standardised feature."""

from functools import partial
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rankjax.data.graph import Compared
from rankjax.inference.draws import EFFECT, INTERNAL, NEW_ITEM, Draws
from rankjax.kernels.conjugate import einsum, normal_step
from rankjax.kernels.mean import Addend, feature_sum
from rankjax.kernels.priors import Parameter
from rankjax.layout import slots
from rankjax.layout.lattice import Features, Lattice
from rankjax.models.gibbs.parts import Posterior, Rescaled, Rescaling, Sweep, Term, Units
from rankjax.models.gibbs.state import Parameters, State, Tuning
from rankjax.runtime.random import Stream


class Effects(Term):
    sd: float = eqx.field(static=True)

    axes: ClassVar = {"effects": "feature"}
    quantities: ClassVar = {"effect": EFFECT, "_new_item": INTERNAL, "new_item": NEW_ITEM}

    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]:
        return {"effects": Parameter(jnp.zeros(_features(lattice).item.shape[1]))}, {}

    def mean(self, parameters: Parameters, lattice: Lattice) -> list[Addend]:
        """An item's mean of a feature within rankings is added by item-group, to keep it out of the location."""
        features, effects = _features(lattice), parameters["effects"].values
        first, by_item = features.of_items, features.item.T
        addends: list[Addend] = [("item", feature_sum(effects[:first], by_item[:first]))] if first else []
        if features.slot is not None:
            means = slots.take(feature_sum(effects, by_item[first:]), lattice.item_of_item_group)
            addends += [("item_group", means), ("feature", effects)]
        return addends

    def update(self, sweep: Sweep) -> None:
        """Draw all effects at once, and move each location against its features' change.

        With prior variance w^2 and information I, a location moves by -I w^2 / (1 + I w^2) times that change, as its
        conditional mean does. Under a normal prior that is a draw with the locations integrated out. Under another,
        it is a Metropolis proposal.
        """
        lattice, prior, features = sweep.lattice, sweep.posterior.priors["location"], _features(sweep.lattice)
        location, hyper, effects = sweep["location"].values, sweep["location"].hyper, sweep["effects"].values
        residual, precision, (distribution, _) = sweep.latent - sweep.mean, sweep.precision, prior.at(hyper)
        centre, width = (jnp.broadcast_to(x, location.shape) for x in prior.rough_normal(distribution))
        information = slots.sum_by_item(lattice, precision)
        # A unit of an effect adds `net` to each item's mean, because it takes `offset` from its location.
        net = features.item / (1 + information * width**2)[:, None]
        offset = features.item - net

        matrix = einsum("if,ig->fg", net, features.item * information[:, None]) + jnp.eye(len(effects)) / self.sd**2
        gradient = (
            einsum("if,i->f", net, slots.sum_by_item(lattice, precision * residual))
            + einsum("if,i->f", offset, (location - centre) / width**2)
            - effects / self.sd**2
        )
        if features.slot is not None:
            first, weighted = features.of_items, features.slot * precision[None]
            cross = einsum("fi,ig->fg", jax.lax.map(partial(slots.sum_by_item, lattice), weighted), net)
            own = slots.over_devices(lattice, einsum("fhc,ghc->fg", weighted, features.slot))
            matrix = matrix.at[first:].add(cross).at[:, first:].add(cross.T).at[first:, first:].add(own)
            gradient = gradient.at[first:].add(
                slots.over_devices(lattice, (weighted * residual[None]).sum(axis=(1, 2)))
            )

        change = normal_step(sweep.stream, matrix, gradient)
        moved = location - einsum("if,f->i", offset, change)

        def log_weight(values: Array) -> Array:
            """The prior over the normal one that the proposal assumed."""
            return prior.log_prob(distribution, values).sum() + (((values - centre) / width) ** 2).sum() / 2

        accept = prior.normal or log_weight(moved) - log_weight(location) > jnp.log(sweep.stream.uniform())
        accept &= jnp.isfinite(change).all()
        sweep.set(
            effects=Parameter(jnp.where(accept, effects + change, effects)),
            location=Parameter(jnp.where(accept, moved, location), hyper),
        )

    def rescale(self, state: State, lattice: Lattice, change: Rescaling) -> Rescaled:
        effects = jnp.exp(change.log_factor) * state.effects.values
        return Rescaled({"effects": Parameter(effects)}, [change.log_factor - (effects / self.sd) ** 2 / 2])

    def record(self, state: State, posterior: Posterior, units: Units) -> dict[str, Array]:
        recorded = {"effect": state.effects.values / units.unit}
        if _features(posterior.lattice).of_items:
            # The centre and width of what the features would leave unexplained of a new item's location.
            prior = posterior.priors["location"]
            centre, width = prior.rough_normal(prior.at(state.location.hyper)[0])
            width = jnp.sqrt(width**2 + sum(term.new_item_variance(state.parameters) for term in posterior.terms))
            if posterior.observation.bound is not None:
                centre, width = state.location.values.mean(), state.location.values.std(ddof=1)
            recorded["_new_item"] = jnp.stack([centre.mean() - units.origin.mean(), width.mean()]) / units.unit
        return recorded

    def report(self, recorded: Draws, compared: Compared, generator: np.random.Generator) -> Draws:
        """Effects for one of each feature's own units, and draws of a new item."""
        assert compared.standardisation is not None
        values = {"effect": recorded.values["effect"] / compared.standardisation.unit}
        strides = {"effect": recorded.strides["effect"]}
        if compared.data.item_feature_names:
            values["new_item"] = generator.normal(*np.moveaxis(recorded.values["_new_item"], 2, 0))
            strides["new_item"] = recorded.strides["_new_item"]
        return Draws(values, {name: self.quantities[name] for name in values}, strides)


def _features(lattice: Lattice) -> Features:
    assert lattice.features is not None
    return lattice.features
