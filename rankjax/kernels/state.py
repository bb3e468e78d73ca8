"""What the Gibbs sampler samples, and what it carries from one sweep to the next."""

from typing import Literal

import equinox as eqx
from jaxtyping import Array, Float

from rankjax.data.lattice import Lattice
from rankjax.kernels import collapsed
from rankjax.kernels.priors import Population, Prior
from rankjax.kernels.slots import Slots


class Posterior(eqx.Module):
    """What is sampled: the data and the priors. A prior is None where the model lacks that part."""

    lattice: Lattice
    location: Prior
    noise: Prior | None
    kappa: Prior | None
    bias_scale: Prior | None
    noise_per: Literal["ranker", "item", "shared"] = eqx.field(static=True)
    #: Utilities stay between -bound and bound.
    bound: float | None = eqx.field(static=True)
    #: The prior standard deviation of a standardised feature's effect.
    effect_sd: float = eqx.field(static=True)


class State(eqx.Module):
    latent: Slots
    #: What the features leave unexplained of each item's location.
    location: Population
    #: Of the standardised features.
    effects: Float[Array, " feature"] | None
    noise: Population | None
    kappa: Population | None
    bias_scale: Population | None
    bias: Float[Array, " cell"] | None
    scale_width: Float[Array, " direction"]
    #: The widths of `stretch_biases`: for the scales, and for their hyperparameters.
    bias_widths: tuple[Array, Array] | None
    collapsed: collapsed.Tuning
