"""The three kinds of noise: one for all, one for each item, and one for each ranker."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from rankjax.data.graph import Compared
from rankjax.inference.draws import CARELESS_NOISE, INTERNAL, ITEM_NOISE, Draws, Quantity, pool
from rankjax.kernels import long_noise, ranker_noise, tails
from rankjax.kernels.hierarchy import first_steps
from rankjax.kernels.priors import Parameter, Prior
from rankjax.kernels.utilities import shift_rankings
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice, Slots
from rankjax.models.gibbs.parts import Noise, Posterior, Rescaled, Rescaling, Sweep, Units
from rankjax.models.gibbs.priors import draw_scales, rescaled, started
from rankjax.models.gibbs.state import Parameters, State, Tuning
from rankjax.runtime.backend import Backend
from rankjax.runtime.random import Stream, draw_seeds


class SharedNoise(Noise):
    """A noise of 1, which is the unit of the model."""

    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]:
        return {}, {}

    def by_slot(self, parameters: Parameters, lattice: Lattice) -> Slots:
        return jnp.ones((1, lattice.shape[1]))

    def update(self, sweep: Sweep) -> None:
        _shift_rankings(sweep)

    def rescale(self, state: State, lattice: Lattice, change: Rescaling) -> Rescaled:
        return Rescaled({})

    def log_unit(self, parameters: Parameters, lattice: Lattice) -> Float[Array, ""]:
        return jnp.zeros(())

    def record(self, state: State, posterior: Posterior, units: Units) -> dict[str, Array]:
        return {}

    def new_ranker_sd(
        self, draws: Draws, samples: Draws, compared: Compared, generator: np.random.Generator
    ) -> np.ndarray:
        return np.ones((len(samples.location), 1), np.float32)


class ItemNoise(Noise):
    """Reported as each item's scale, as in the Normal RUM."""

    prior: Prior

    axes: ClassVar = {"noise": "item"}
    quantities: ClassVar = {"scale": ITEM_NOISE}

    @property
    def priors(self) -> dict[str, Prior]:
        return {"noise": self.prior}

    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]:
        return started(stream, "noise", self.prior, lattice.item_count, 2)

    def by_slot(self, parameters: Parameters, lattice: Lattice) -> Slots:
        return slots.from_items(lattice, jnp.exp(parameters["noise"].values), empty=1.0)

    def update(self, sweep: Sweep) -> None:
        _shift_rankings(sweep)
        residual = sweep.latent - sweep.mean
        count, squares = (slots.sum_by_item(sweep.lattice, values) for values in (jnp.ones((1, 1)), residual**2))
        sweep.set(noise=draw_scales(sweep, "noise", count, squares))

    def rescale(self, state: State, lattice: Lattice, change: Rescaling) -> Rescaled:
        return rescaled(state, "noise", self.prior, change.log_noise_factor)

    def log_unit(self, parameters: Parameters, lattice: Lattice) -> Float[Array, ""]:
        return parameters["noise"].values.mean()

    def record(self, state: State, posterior: Posterior, units: Units) -> dict[str, Array]:
        return dict.fromkeys(self.quantities, jnp.exp(state.noise.values) / units.unit)

    def new_ranker_sd(
        self, draws: Draws, samples: Draws, compared: Compared, generator: np.random.Generator
    ) -> np.ndarray:
        return samples.values[next(iter(self.quantities))]


class ResidualNoise(ItemNoise):
    """Beside correlated tastes. Only their sum is identified, so it is that which is reported and judged."""

    quantities: ClassVar = {"residual_scale": Quantity(("item",), None, "noise", judged=None)}


class RankerNoise(Noise):
    prior: Prior
    #: Whether a new ranker's noise is drawn from the prior, or is that of a ranker who was seen.
    new_from_prior: bool = eqx.field(static=True)

    axes: ClassVar = {"noise": "ranker", "noise_step": "ranker", "tail_step": "ranker"}
    quantities: ClassVar = {
        "noise": Quantity(("ranker",), "median", "noise", judged="most"),
        "_unit": INTERNAL,
        "_noise_hyper": INTERNAL,
    }

    @property
    def priors(self) -> dict[str, Prior]:
        return {"noise": self.prior}

    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]:
        rankers = len(lattice.present)
        parameters, tuning = started(stream, "noise", self.prior, rankers, len(ranker_noise.directions(lattice)))
        if lattice.tails is not None:
            tuning["tail_step"], tuning["tail_hyper_step"] = first_steps(self.prior, rankers, 1)
        return parameters, tuning

    def by_slot(self, parameters: Parameters, lattice: Lattice) -> Slots:
        return slots.from_rankers(lattice, jnp.exp(parameters["noise"].values))

    def update(self, sweep: Sweep) -> None:
        if sweep.integrates_tails:
            move_without_tails(sweep)
        tuning = sweep.tuning
        latent, noise, (tuning["noise_step"], tuning["noise_hyper_step"]) = ranker_noise.update_noises(
            sweep.stream,
            sweep.lattice,
            sweep.latent,
            sweep.mean,
            self.prior,
            sweep["noise"],
            (tuning["noise_step"], tuning["noise_hyper_step"]),
            sweep.observation,
            sweep.adaptation,
        )
        sweep.set(latent=latent, noise=noise)
        # That move leaves out the likelihood of ties, so kappa must not depend on the noise.
        if sweep.lattice.long is not None and not sweep.observation.follows_noise:
            noise, location = long_noise.update(
                sweep.stream,
                sweep.lattice,
                sweep.latent - sweep.mean,
                sweep.attention,
                (self.prior, sweep.posterior.priors["location"]),
                noise,
                sweep["location"],
            )
            sweep.set(noise=noise, location=location)

    def rescale(self, state: State, lattice: Lattice, change: Rescaling) -> Rescaled:
        moved = rescaled(state, "noise", self.prior, change.log_noise_factor)
        noise, (hyper_density, density) = moved.parameters["noise"], moved.log_density
        noise = Parameter(jnp.where(lattice.present, noise.values, 0.0), noise.hyper)
        return Rescaled({"noise": noise}, [hyper_density], [jnp.where(lattice.present, density, 0.0)])

    def log_unit(self, parameters: Parameters, lattice: Lattice) -> Float[Array, ""]:
        """Over the rankers who ordered anything. The others' noises are draws from the prior, and set no unit."""
        informed = slots.sum_by_ranker(lattice, (lattice.tier_count > 1) * 1.0) > 0
        own = jnp.stack([jnp.sum(parameters["noise"].values, where=informed), informed.sum()])
        total, count = slots.over_devices(lattice, own)
        return total / count

    def record(self, state: State, posterior: Posterior, units: Units) -> dict[str, Array]:
        factor = jnp.where(posterior.honest(state.parameters) > 0, 1.0, CARELESS_NOISE)
        noise = factor * jnp.exp(state.noise.values) / units.unit
        return {"noise": noise, "_unit": units.unit, "_noise_hyper": state.noise.hyper}

    def new_ranker_sd(
        self, draws: Draws, samples: Draws, compared: Compared, generator: np.random.Generator
    ) -> np.ndarray:
        count, data = len(samples.location), compared.data
        if self.new_from_prior:
            # Padded, so that runs of different lengths share the compiled code.
            hypers = np.pad(samples.values["_noise_hyper"], ((0, -count % 8192), (0, 0)))
            noises = Backend.default().compile(_sample_noises)(draw_seeds(generator), self.prior, hypers)
            return (np.asarray(noises)[:count] / samples.values["_unit"])[:, None]
        rows = np.flatnonzero(data.with_tails().tier_count > 1)
        ranker = generator.choice(rows if data.ranker is None else np.unique(data.ranker[rows]), count)
        # Fewer draws of the noises may have been kept, and each then serves the samples around it.
        seen = pool(draws.values["noise"])
        return seen[np.arange(count) * len(seen) // count, ranker][:, None]


def move_without_tails(sweep: Sweep) -> None:
    lattice, noise, means = sweep.lattice, sweep["noise"], tails.Means.of(sweep.lattice, sweep.mean)
    scores = tails.Scores.of(lattice, sweep.latent, means, noise.values)

    def log_likelihood(values: Array) -> Array:
        return scores.log_likelihood(means, values, sweep.observation_with(noise=Parameter(values)))

    # With no information, the noises follow their prior's width. In the usual move that comes next they nearly stay.
    noise = sweep.move_hyper("noise", noise, log_likelihood, lambda x: (jnp.zeros_like(x),) * 2, steps="tail")
    noise = sweep.move_values("noise", noise, log_likelihood, steps="tail")
    noise = Parameter(jnp.where(lattice.present, noise.values, 0.0), noise.hyper)
    u = sweep.stream.for_shard().uniform(*lattice.shape)
    sweep.set(latent=scores.utilities(u, means, noise.values), noise=noise)


def _shift_rankings(sweep: Sweep) -> None:
    stream = sweep.stream.for_shard()
    sweep.set(latent=shift_rankings(stream, sweep.lattice, sweep.latent, sweep.mean, sweep.noise, sweep.observation))


def _sample_noises(seed: Array | np.ndarray, prior: Prior, hypers: Array | np.ndarray) -> Array:
    def one(key: PRNGKeyArray, hyper: Array) -> Array:
        noise_key, ranker_key = jax.random.split(key)
        return jnp.abs(jax.random.choice(ranker_key, prior.at(hyper)[0].sample(noise_key).ravel()))

    return jax.lax.map(
        lambda pair: one(*pair),
        (jax.random.split(jax.random.wrap_key_data(jnp.asarray(seed), impl="threefry2x32"), len(hypers)), hypers),
        batch_size=None if prior.shape else len(hypers),
    )
