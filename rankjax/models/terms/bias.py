"""The bias of each item in each group: bias[item, group] ~ Normal(0, bias_scale[group])."""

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
from rankjax.layout.lattice import ItemGroups, Lattice, Slots
from rankjax.layout.memory import materialise
from rankjax.models.gibbs.parts import Posterior, Rescaled, Rescaling, Sweep, Term, Units
from rankjax.models.gibbs.priors import rescaled, started
from rankjax.models.gibbs.scale import draw_offsets
from rankjax.models.gibbs.state import Parameters, State, Tuning
from rankjax.models.terms.location import draw_locations
from rankjax.runtime.random import Stream


class Bias(Term):
    scale_prior: Prior

    axes: ClassVar = {"bias": "item_group", "bias_scale": "group"}
    # Medians, because under Johnson et al.'s hierarchy a scale has no mean, and so neither has a bias.
    quantities: ClassVar = {
        "bias": Quantity(("item_group",), "median", "mean", judged="most"),
        "bias_scale": Quantity(("group",), "median", judged="most"),
    }

    @property
    def priors(self) -> dict[str, Prior]:
        return {"bias_scale": self.scale_prior}

    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]:
        parameters, tuning = started(stream, "bias_scale", self.scale_prior, _item_groups(lattice).groups, 2)
        tuning["bias_stretch_step"] = tuning["bias_scale_step"][:1]
        tuning["bias_stretch_hyper_step"] = tuning["bias_scale_hyper_step"]
        return parameters | {"bias": Parameter(jnp.zeros(lattice.item_group_count))}, tuning

    def mean(self, parameters: Parameters, lattice: Lattice) -> list[Addend]:
        return [("item_group", parameters["bias"].values)]

    def update(self, sweep: Sweep) -> None:
        _draw_with_locations(sweep)
        # The next move loops until all devices accept, so they must start it from the same numbers.
        sweep.synchronise()
        _stretch(sweep)
        if sweep.observation.bound is None:
            _shift_groups(sweep)

    def rescale(self, state: State, lattice: Lattice, change: Rescaling) -> Rescaled:
        """The biases grow with their scales, so the change in their density cancels their Jacobian."""
        scales = rescaled(state, "bias_scale", self.scale_prior, change.log_factor)
        bias = Parameter(jnp.exp(change.log_factor) * state.bias.values)
        return Rescaled(scales.parameters | {"bias": bias}, scales.log_density)

    def record(self, state: State, posterior: Posterior, units: Units) -> dict[str, Array]:
        return {"bias": state.bias.values / units.unit, "bias_scale": jnp.exp(state.bias_scale.values) / units.unit}

    def new_ranker_sd(
        self, draws: Draws, samples: Draws, compared: Compared, generator: np.random.Generator
    ) -> np.ndarray:
        """A new ranker belongs to a new group, whose scale is like that of any group seen."""
        scales = samples.values["bias_scale"]
        return np.take_along_axis(scales, generator.integers(scales.shape[1], size=(len(scales), 1)), axis=1)


def _item_groups(lattice: Lattice) -> ItemGroups:
    assert lattice.item_groups is not None
    return lattice.item_groups


def _draw_with_locations(sweep: Sweep) -> None:
    """The scales and then the locations, both with the biases integrated out, and then the biases."""
    index, evidence, items = _item_groups(sweep.lattice), sweep.evidence(), sweep.lattice.item_count
    # The likelihood of location + bias is Normal(peak, 1 / information).
    deviation = sweep["bias"].values + evidence.excess
    peak = sweep["location"].values[index.item] + deviation

    def variances(log_scale: Array) -> tuple[Array, Array]:
        """Of each bias, and of its peak around its location."""
        own = slots.take(jnp.exp(2 * log_scale), index.group)
        return own, own + 1 / evidence.information

    def log_likelihood(log_scale: Array) -> Array:
        _, total = variances(log_scale)
        return slots.add_up(-(jnp.log(total) + deviation**2 / total) / 2, index.group, index.groups)

    def score(log_scale: Array) -> tuple[Array, Array]:
        own, total = variances(log_scale)
        gradient = slots.add_up(own / total * (deviation**2 / total - 1), index.group, index.groups)
        return gradient, slots.add_up(2 * (own / total) ** 2, index.group, index.groups)

    scales = sweep.move_hyper("bias_scale", sweep["bias_scale"], log_likelihood, score)
    scales = sweep.move_values("bias_scale", scales, log_likelihood)
    own, total = variances(scales.values)
    information = slots.add_up(1 / total, index.item, items)
    location = draw_locations(sweep, slots.add_up(peak / total, index.item, items) / information, information)
    share = own / total
    fresh = jnp.sqrt(share / evidence.information) * normal_quantile(sweep.stream.uniform(len(peak)))
    bias = Parameter(share * (peak - location.values[index.item]) + fresh)
    sweep.set_given(evidence, location=location, bias_scale=scales, bias=bias)


def _stretch(sweep: Sweep) -> None:
    """Multiply each group's biases and their scale by one factor, with the residuals fixed.

    A small group's order may be explained by biases of almost any size, and only this move travels that far.
    """
    lattice, index, observation = sweep.lattice, _item_groups(sweep.lattice), sweep.observation
    latent, bias, scales = sweep.latent, sweep["bias"].values, sweep["bias_scale"]
    slot_bias = sweep.attention * slots.from_item_groups(lattice, bias)

    def shift(log_scale: Array) -> Slots:
        growth = jnp.expm1(log_scale - scales.values)
        return slot_bias * slots.from_rankings(lattice, slots.take(growth, index.of_ranking))

    def log_likelihood(log_scale: Array) -> Array:
        by_ranking = slots.sum_by_ranking(
            lattice, materialise(observation.log_prob(lattice, latent + shift(log_scale)))
        )
        return slots.over_devices(lattice, slots.add_up(by_ranking, index.of_ranking, index.groups))

    moved = sweep.move_hyper("bias_scale", scales, log_likelihood, lambda x: (0 * x, 0 * x), steps="bias_stretch")
    moved = sweep.move_values("bias_scale", moved, log_likelihood, steps="bias_stretch")
    bias *= slots.take(jnp.exp(moved.values - scales.values), index.group)
    sweep.set_with_utilities(shift(moved.values), bias=Parameter(bias), bias_scale=moved)


def _shift_groups(sweep: Sweep) -> None:
    lattice, index, bias = sweep.lattice, _item_groups(sweep.lattice), sweep["bias"].values
    width = jnp.exp(sweep["bias_scale"].values)[index.group]
    offset = draw_offsets(sweep.stream, bias, width, index.group, index.groups)
    sweep.set_with_utilities(
        sweep.attention * slots.from_rankings(lattice, slots.take(offset, index.of_ranking)),
        bias=Parameter(bias + slots.take(offset, index.group)),
    )
