"""The interface of a model's parts, the posterior that they make up, and the sweep in which they move.

utility = sum of the terms + noise * Normal(0, 1), and the observation model turns utilities into a ranking. A careless
ranker's utilities lack the terms that rankers share.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float

from rankjax.data.graph import Compared
from rankjax.inference.draws import Draws, Quantity
from rankjax.kernels import hierarchy
from rankjax.kernels.mean import Addend, Spreading, by_item_group, mean_utility
from rankjax.kernels.metropolis import counted_once
from rankjax.kernels.observation import Observation
from rankjax.kernels.priors import Parameter, Prior
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice, Slots
from rankjax.layout.memory import materialise
from rankjax.models.gibbs.state import Parameters, State, Tuning
from rankjax.runtime.random import Stream

#: Stands for none, where all who saw an item are careless.
LEAST_INFORMATION = 1e-12


class Rescaling(NamedTuple):
    """Utilities become exp(log_factor) * utility + offset, and noises are multiplied by exp(log_noise_factor)."""

    log_factor: Array
    log_noise_factor: Array
    offset: Array


class Rescaled(NamedTuple):
    parameters: Parameters
    #: Terms whose sum is the log prior density of those parameters plus the log Jacobian, up to a constant.
    log_density: Sequence[Array] = ()
    #: More such terms, for the rankers that only this device holds.
    shard_log_density: Sequence[Array] = ()


class Offset(NamedTuple):
    """Of the parameter `name`, which has a value for each slot."""

    name: str
    change: Slots
    #: The change in its log prior density.
    log_ratio: Float[Array, " ranker"]


class Units(NamedTuple):
    """A location is reported as (location - origin) / unit, and any other utility or noise as value / unit."""

    origin: Float[Array, " item"]
    unit: Float[Array, ""]


class Part(eqx.Module):
    """Priors and moves for some named parameters. The values themselves are in a `State`."""

    #: What `record` and `report` give, by name.
    quantities: ClassVar[dict[str, Quantity]] = {}
    #: The last axis of each of its parameters, and of its tuning where that is the rankers: an `Axis`, or "slot".
    axes: ClassVar[dict[str, str]] = {}

    @property
    def priors(self) -> dict[str, Prior]:
        """By the name of their parameter. Their hyperparameters are recorded."""
        return {}

    @abstractmethod
    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]: ...

    @abstractmethod
    def update(self, sweep: "Sweep") -> None:
        """Any moves that leave the posterior as it is."""

    @abstractmethod
    def rescale(self, state: State, lattice: Lattice, change: Rescaling) -> Rescaled:
        """Its parameters, when everything is rescaled at once."""

    @abstractmethod
    def record(self, state: State, posterior: "Posterior", units: Units) -> dict[str, Array]: ...

    def report(self, recorded: Draws, compared: Compared, generator: np.random.Generator) -> Draws:
        """On the host: any draws that add to those recorded, or replace them."""
        return Draws()

    def shown_for(self, quantity: Quantity, compared: Compared) -> np.ndarray | bool:
        """The rankers whose row in the table shows this quantity of theirs."""
        return True

    def new_ranker_sd(
        self, draws: Draws, samples: Draws, compared: Compared, generator: np.random.Generator
    ) -> np.ndarray | None:
        """For each of the pooled `samples`, the (sample, #item) standard deviation that it adds to a new ranker."""
        return None


class Term(Part):
    """One addend of the mean utility."""

    @abstractmethod
    def mean(self, parameters: Parameters, lattice: Lattice) -> list[Addend]: ...

    def prepare(self, sweep: "Sweep") -> None:
        """Any moves that mix better straight after the latent sweep, before the noise's."""

    def offsetting(self, sweep: "Sweep", shift: Slots) -> "Offset | None":
        """For a ranker's own term: a change, linear in `shift`, that makes up for some of that shift in the mean."""
        return None

    def among(self, rankers: np.ndarray) -> Self:
        """On the host: with what it holds for each ranker cut down to these, where -1 is nobody."""
        return self

    def log_unit(self, parameters: Parameters, posterior: "Posterior") -> Array | None:
        """The logarithm of the reported unit, if this term sets it and not the noise."""
        return None

    def new_item_variance(self, parameters: Parameters) -> ArrayLike:
        """What it adds, beside the location prior, to the variance of the location of an item that was not seen."""
        return 0.0


class Noise(Part):
    """The standard deviation of the utilities around their mean."""

    @abstractmethod
    def by_slot(self, parameters: Parameters, lattice: Lattice) -> Slots: ...

    @abstractmethod
    def log_unit(self, parameters: Parameters, lattice: Lattice) -> Float[Array, ""]:
        """The mean of the log noises."""


class ObservationModel(Part):
    """How utilities become a ranking."""

    #: Utilities stay between -bound and bound.
    bound: float | None = eqx.field(static=True)

    @abstractmethod
    def at(self, parameters: Parameters, lattice: Lattice) -> Observation: ...

    def new_ranker_kappa(self, samples: Draws, noise: np.ndarray, generator: np.random.Generator) -> np.ndarray | None:
        """For each of the pooled `samples`, given that ranker's (sample, #item) noise."""
        return samples.of("kappa")


class Attention(Part):
    """Which rankers' utilities have the shared terms."""

    @abstractmethod
    def honest(self, parameters: Parameters) -> Float[Array, " ranker"]: ...


class Posterior(eqx.Module):
    """What is sampled: the data, and the model's parts with their priors."""

    lattice: Lattice
    #: In the order in which they are updated. One of them is the location.
    terms: tuple[Term, ...]
    noise: Noise
    observation: ObservationModel
    #: None if no ranker may be careless.
    attention: Attention | None = None

    @property
    def parts(self) -> tuple[Part, ...]:
        return (*self.terms, self.noise, self.observation, *filter(None, [self.attention]))

    @property
    def priors(self) -> dict[str, Prior]:
        return {name: prior for part in self.parts for name, prior in part.priors.items()}

    @property
    def axes(self) -> dict[str, str]:
        return {name: axis for part in self.parts for name, axis in part.axes.items()}

    @property
    def spreading(self) -> Spreading:
        lattice = self.lattice
        to_item_groups = partial(slots.take, index=lattice.item_of_item_group)
        features = None if lattice.features is None else lattice.features.slot
        return Spreading(to_item_groups, partial(slots.from_item_groups, lattice), features)

    def honest(self, parameters: Parameters) -> Float[Array, " ranker"]:
        """1 for the rankers whose mean has the shared terms, and 0 for the careless."""
        return jnp.ones(len(self.lattice.present)) if self.attention is None else self.attention.honest(parameters)

    def addends(self, parameters: Parameters) -> list[Addend]:
        return [addend for term in self.terms for addend in term.mean(parameters, self.lattice)]


class Evidence(NamedTuple):
    """Given the utilities, the likelihood of a shift in an item-group's mean is Normal(excess, 1 / information)."""

    excess: Float[Array, " item_group"]
    information: Float[Array, " item_group"]


class Sweep:
    """One sweep in progress, which the parts change in turn. It lives within one trace.

    `mean`, `noise` and `squares` each cost a pass over the utilities. They are computed when first needed, and again
    after `set` has changed what they depend on. The other two ways to change a term spare some of those passes.
    """

    def __init__(
        self, stream: Stream, state: State, posterior: Posterior, adaptation: ArrayLike, batch: str | None
    ) -> None:
        self.stream, self.posterior, self.lattice = stream, posterior, posterior.lattice
        #: How fast the tuning adapts, and the name of the `vmap` axis over chains, if any.
        self.adaptation, self.batch = adaptation, batch
        self.tuning = dict(state.tuning)
        self._latent, self._parameters = state.latent, state.parameters
        self._mean: Slots | None = None
        self._noise: Slots | None = None
        self._squares: Array | None = None

    def __getitem__(self, name: str) -> Parameter:
        return self._parameters[name]

    @property
    def state(self) -> State:
        return State(self._latent, self._parameters, dict(self.tuning))

    @property
    def latent(self) -> Slots:
        return self._latent

    @property
    def mean(self) -> Slots:
        if self._mean is None:
            self._mean = self.fresh_mean()
        return self._mean

    def fresh_mean(self) -> Slots:
        """For a branch. A mean that was passed into one would have to be written to memory, taken or not."""
        posterior = self.posterior
        attention = None if posterior.attention is None else self.attention
        return materialise(mean_utility(posterior.addends(self._parameters), posterior.spreading, attention))

    @property
    def attention(self) -> Slots:
        """`Posterior.honest`, by column."""
        if self.posterior.attention is None:
            return jnp.ones((1, self.lattice.shape[1]))
        return slots.from_rankers(self.lattice, self.posterior.honest(self._parameters))

    @property
    def precision(self) -> Slots:
        """What each utility says about the shared terms."""
        return self.attention * self.noise**-2

    @property
    def noise(self) -> Slots:
        if self._noise is None:
            self._noise = self.posterior.noise.by_slot(self._parameters, self.lattice)
        return self._noise

    @property
    def observation(self) -> Observation:
        return self.observation_with()

    def observation_with(self, **parameters: Parameter) -> Observation:
        """As it would be if these parameters changed."""
        return self.posterior.observation.at(self._parameters | parameters, self.lattice)

    @property
    def integrates_tails(self) -> bool:
        """Whether the moves of `kernels/tails` apply."""
        return self.lattice.tails is not None and self.posterior.observation.bound is None

    @property
    def squares(self) -> Float[Array, ""]:
        """This device's part of the sum of ((utility - mean) / noise)^2."""
        if self._squares is None:
            self._squares = jnp.sum(self.noise**-2 * (self.latent - self.mean) ** 2)
        return self._squares

    def evidence(self) -> Evidence:
        precision = self.precision
        information = jnp.maximum(slots.sum_by_item_group(self.lattice, precision), LEAST_INFORMATION)
        excess = slots.sum_by_item_group(self.lattice, precision * (self.latent - self.mean)) / information
        return Evidence(excess, information)

    def set(self, *, latent: Slots | None = None, mean: Slots | None = None, **parameters: Parameter) -> None:
        """Change utilities or parameters. A move that has the new `mean` at hand may pass it."""
        posterior = self.posterior
        if mean is not None or parameters.keys() - posterior.noise.priors.keys() - posterior.observation.priors.keys():
            self._mean = mean
        if parameters.keys() & posterior.noise.priors.keys():
            self._noise = None
        self._latent = self._latent if latent is None else latent
        self._parameters, self._squares = self._parameters | parameters, None

    def set_given(self, evidence: Evidence, **parameters: Parameter) -> None:
        """Change terms that vary only by item or item-group, after drawing them from `evidence`."""
        posterior, squares, before = self.posterior, self.squares, self._parameters
        self.set(latent=None, mean=None, **parameters)
        old, new = (by_item_group(posterior.addends(x), posterior.spreading) for x in (before, self._parameters))
        # The means move little beside the residuals, so correcting the old sum cancels nothing.
        correction = jnp.sum(evidence.information * (new - old) * (new - old - 2 * evidence.excess))
        self._squares = squares + counted_once(correction, self.lattice.axis)

    def set_with_utilities(self, shift: Slots, **parameters: Parameter) -> None:
        """Change terms so that the mean moves by `shift`, and move the utilities with it.

        The shift of a shared term must be multiplied by `attention`.
        """
        shift = jnp.where(self.lattice.filled, shift, 0.0)
        self._latent, self._parameters = self._latent + shift, self._parameters | parameters
        self._mean = None if self._mean is None else self._mean + shift

    def synchronise(self) -> None:
        """Give all devices the same bits of what they share. Each computes it, and a GPU's sums may round apart."""
        if self.lattice.axis is None:
            return
        axes = self.posterior.axes
        flat, unravel = ravel_pytree(
            [
                {name: x for name, x in each.items() if axes.get(name) not in ("ranker", "slot")}
                for each in (self._parameters, self.tuning)
            ]
        )
        parameters, tuning = unravel(jax.lax.pmax(flat, self.lattice.axis))
        self._parameters, self.tuning = self._parameters | parameters, self.tuning | tuning

    def move_hyper(
        self,
        name: str,
        parameter: Parameter,
        log_likelihood: Callable[[Array], Array],
        score: hierarchy.Score,
        *,
        steps: str = "",
    ) -> Parameter:
        """`hierarchy.update_hyper`, with the prior of `name`, and its step sizes or those of the name `steps`."""
        prior, step = self.posterior.priors[name], f"{steps or name}_hyper_step"
        split = (self.lattice.present, self.lattice.axis) if self.posterior.axes.get(name) == "ranker" else ()
        parameter, self.tuning[step] = hierarchy.update_hyper(
            self.stream, prior, parameter, self.tuning[step], log_likelihood, score, self.adaptation, *split
        )
        return parameter

    def move_values(
        self, name: str, parameter: Parameter, log_likelihood: Callable[[Array], Array], *, steps: str = ""
    ) -> Parameter:
        """`hierarchy.update_values`, likewise."""
        prior, step = self.posterior.priors[name], f"{steps or name}_step"
        stream = self.stream.for_shard() if self.posterior.axes.get(name) == "ranker" else self.stream
        parameter, self.tuning[step] = hierarchy.update_values(
            stream, prior, parameter, self.tuning[step], log_likelihood, self.adaptation
        )
        return parameter
