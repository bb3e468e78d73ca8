"""Careless rankers, whose utilities lack the terms that rankers share.

A ranker is honest, answers at random or belongs to a bloc, with chances in the ratio 1 : odds[0] : odds[1] : ...
A bloc's ranker is a random one who is known to have given the bloc's answer, so their odds are multiplied by the number
of answers that they could have given. Someone who answers in reverse is far likelier to be random than honest.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from rankjax.data.graph import Compared
from rankjax.inference.draws import CARELESS_NOISE, INTERNAL, Draws, Quantity
from rankjax.kernels import tails
from rankjax.kernels.mean import shared_mean, sum_along
from rankjax.kernels.metropolis import counted_once, metropolis
from rankjax.kernels.priors import Parameter
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice, Slots
from rankjax.layout.memory import materialise
from rankjax.models.gibbs.parts import Attention, Offset, Posterior, Rescaled, Rescaling, Sweep, Units
from rankjax.models.gibbs.state import Parameters, State, Tuning
from rankjax.runtime.random import Stream

#: The chances are Dirichlet(HONEST, 1, 1, ...), given that the odds of answering at random are under MOST_ODDS.
#: A larger share that disagrees is a camp.
HONEST, MOST_ODDS = 9.0, 1 / 3
# A ranker who turns honest gets a log noise that is higher by so many of its prior's standard deviations.
_NOISIER = 1.2
# Log odds that no evidence outweighs. Minus infinity would have no gradient.
_NEVER = -1e6


class _Switch(NamedTuple):
    """What follows if a ranker changes sides. Doing so twice changes nothing."""

    latent: Slots
    mean: Slots
    log_noise: Float[Array, " ranker"]
    offsets: list[Offset]
    #: The change in the log-density, with the Jacobian and without the odds.
    log_ratio: Float[Array, " ranker"]


class Careless(Attention):
    #: Whether each ranker may be random, and their bloc, from 1, or else 0. Padding has neither.
    may_be_random: Bool[Array | np.ndarray, " ranker"]
    bloc: Int[Array | np.ndarray, " ranker"]
    #: For each bloc, the logarithm of the number of possible answers.
    log_orders: Float[Array | np.ndarray, " bloc"]

    axes: ClassVar = {"careless": "ranker"}
    quantities: ClassVar = {
        "careless": Quantity(("ranker",), "probability", "careless", judged=None),
        "careless_share": Quantity(judged=None),
        "_random_share": INTERNAL,
    }

    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]:
        """Blocs start as careless. From among the honest they could first take over the consensus."""
        size = 1 + len(self.log_orders)
        odds = Parameter(jnp.where(jnp.arange(size) > 0, -2.0, -5.0) + stream.uniform(size))
        parameters = {"careless": Parameter((jnp.asarray(self.bloc) > 0).astype(float)), "careless_log_odds": odds}
        return parameters, {"careless_log_odds_step": jnp.full(size, 0.5, float)}

    def honest(self, parameters: Parameters) -> Float[Array, " ranker"]:
        return 1 - parameters["careless"].values

    def update(self, sweep: Sweep) -> None:
        """The odds with every ranker's side summed out, and then the sides."""
        lattice, careless, switch = sweep.lattice, sweep["careless"].values, self._switch(sweep)
        # How much likelier each ranker's state is on the careless side, before the odds.
        evidence = materialise(jnp.clip((1 - 2 * careless) * switch.log_ratio, -1e4, 1e4))

        def log_density(log_odds: Array) -> tuple[Array, Array]:
            (own, total), prior = self.odds(log_odds, lattice.present), self.log_prior(log_odds)
            # Less a constant for each ranker, which keeps the terms small.
            likelihood = jnp.logaddexp(-jnp.maximum(evidence, 0), own + jnp.minimum(evidence, 0)) - total
            return counted_once(jnp.where(log_odds[0] < np.log(MOST_ODDS), prior, -jnp.inf), lattice.axis), likelihood

        log_odds, step = sweep["careless_log_odds"].values, sweep.tuning["careless_log_odds_step"]
        u, directions = sweep.stream.uniform(2, len(step)), np.eye(len(step))
        log_odds, sweep.tuning["careless_log_odds_step"] = metropolis(
            u, log_density, log_odds, directions, step, sweep.adaptation, lattice.axis
        )
        chance = jax.nn.sigmoid(self.odds(log_odds, lattice.present)[0] + evidence)
        now = (sweep.stream.for_shard().uniform(len(careless)) < chance).astype(float)
        now = jnp.where(jnp.isnan(chance), careless, now)
        switched = slots.from_rankers(lattice, now - careless) != 0
        sweep.set(
            latent=jnp.where(switched, switch.latent, sweep.latent),
            mean=jnp.where(switched, switch.mean, sweep.mean),
            noise=Parameter(jnp.where(now != careless, switch.log_noise, sweep["noise"].values), sweep["noise"].hyper),
            careless=Parameter(now),
            careless_log_odds=Parameter(log_odds),
            **{x.name: Parameter(sweep[x.name].values + switched * x.change) for x in switch.offsets},
        )

    def rescale(self, state: State, lattice: Lattice, change: Rescaling) -> Rescaled:
        return Rescaled({})

    def record(self, state: State, posterior: Posterior, units: Units) -> dict[str, Array]:
        lattice, careless = posterior.lattice, state.careless.values
        count, total = slots.over_devices(lattice, jnp.stack([careless.sum(), lattice.present.sum()]))
        random = self.random_share(state.parameters, lattice)
        return {"careless": careless, "careless_share": count / total, "_random_share": random}

    def new_ranker_sd(
        self, draws: Draws, samples: Draws, compared: Compared, generator: np.random.Generator
    ) -> np.ndarray:
        """A new ranker may answer at random, but belongs to no bloc."""
        random = generator.random(len(samples.location)) < samples.values["_random_share"]
        return (random * CARELESS_NOISE * samples.location.std(axis=1))[:, None]

    def random_share(self, parameters: Parameters, lattice: Lattice) -> Array:
        """Of new rankers."""
        anyone = slots.over_devices(lattice, jnp.sum(self.may_be_random)) > 0
        return jax.nn.sigmoid(parameters["careless_log_odds"].values[0]) * anyone

    @staticmethod
    def log_prior(log_odds: Array) -> Array:
        return log_odds.sum() - (HONEST + len(log_odds)) * jnp.log1p(jnp.exp(log_odds).sum())

    def odds(self, log_odds: Array, present: Array | float) -> tuple[Array, Array]:
        """For each ranker: the log odds of their being careless, and minus the log chance of their being honest."""
        own, total = jnp.where(self.may_be_random, log_odds[0], _NEVER), jnp.log1p(jnp.exp(log_odds).sum())
        if len(self.log_orders):
            own = jnp.logaddexp(own, jnp.append(_NEVER, log_odds[1:] + self.log_orders)[self.bloc])
            # One who cannot be random could still have joined a bloc.
            return own, jnp.where(self.may_be_random, total, present * jnp.log1p(jnp.exp(log_odds[1:]).sum()))
        return own, self.may_be_random * total

    def _switch(self, sweep: Sweep) -> _Switch:
        """The mean loses or gains the shared terms, and the utilities follow it in all that their order allows."""
        lattice, posterior, latent, mean = sweep.lattice, sweep.posterior, sweep.latent, sweep.mean
        addends, noise, careless = posterior.addends(sweep.state.parameters), sweep["noise"], sweep["careless"].values
        shift = (1 - 2 * sweep.attention) * shared_mean(addends, posterior.spreading)
        offsets = [offset for term in posterior.terms if (offset := term.offsetting(sweep, shift)) is not None]
        shift += sum(offset.change for offset in offsets)
        centre, precision = slots.ranking_means(lattice, shift), jnp.exp(-2 * noise.values)
        change, residual = slots.masked(lattice, centre - shift), latent - mean
        if sum_along(addends, "entry") is not None:
            log_ratio = sum(offset.log_ratio for offset in offsets)
            log_ratio -= precision * slots.total_by_ranker(lattice, change * (residual + change / 2))
            return _Switch(slots.masked(lattice, latent + centre), mean + shift, noise.values, offsets, log_ratio)

        # Without terms of their own, a ranker's utilities may be stretched. So one who looks random can be noisy while
        # honest and typical while careless, and the utilities of a precise one can lose the signal's spread.
        prior, sign = posterior.priors["noise"], 2 * careless - 1
        distribution, _ = prior.at(noise.hyper)
        log_growth = sign * _NOISIER * prior.rough_normal(distribution)[1]
        log_noise = noise.values + log_growth
        prior_ratio = prior.log_prob(distribution, log_noise) - prior.log_prob(distribution, noise.values)
        if sweep.integrates_tails:
            return _without_tails(sweep, mean + shift, log_noise, prior_ratio)
        sizes = slots.sum_by_ranking(lattice, lattice.filled * 1.0)
        freedom = slots.sum_by_ranker(lattice, jnp.maximum(sizes - 1, 0))
        signal = slots.total_by_ranker(lattice, change**2) * precision * jnp.exp(-2 * careless * log_growth)
        log_factor = log_growth + sign * jnp.log1p(signal / jnp.maximum(freedom, 1)) / 2
        spread, level = slots.centred(lattice, latent), slots.ranking_means(lattice, residual)
        stretch, growth = (slots.from_rankers(lattice, jnp.expm1(x)) for x in (log_factor, log_growth))
        moved = slots.masked(lattice, latent + centre + stretch * spread + growth * level)
        squares = ((moved - mean - shift) / (1 + growth)) ** 2 - residual**2
        log_ratio = freedom * (log_factor - log_growth) - precision * slots.total_by_ranker(lattice, squares) / 2
        if (before := sweep.observation).kappa is not None:
            after = sweep.observation_with(noise=Parameter(log_noise))
            log_ratio += slots.total_by_ranker(
                lattice, after.log_prob(lattice, moved) - before.log_prob(lattice, latent)
            )
        return _Switch(moved, mean + shift, log_noise, offsets, prior_ratio + log_ratio)


def _without_tails(sweep: Sweep, mean: Slots, log_noise: Array, prior_ratio: Array) -> _Switch:
    """Those who switch get new tails. Those of the others are as good a draw as before."""
    lattice, noise = sweep.lattice, sweep["noise"].values
    before, after = (tails.Means.of(lattice, x) for x in (sweep.mean, mean))
    scores = tails.Scores.of(lattice, sweep.latent, before, noise)
    log_ratio = scores.log_likelihood(after, log_noise, sweep.observation_with(noise=Parameter(log_noise)))
    log_ratio -= scores.log_likelihood(before, noise, sweep.observation)
    latent = scores.utilities(sweep.stream.for_shard().uniform(*lattice.shape), after, log_noise)
    return _Switch(latent, mean, log_noise, [], prior_ratio + log_ratio)


def with_like_attention(posteriors: Sequence[Any]) -> Sequence[Any]:
    """If any of these posteriors has careless rankers, all get that part in one shape. What is added has no members."""
    parts = [each.attention if isinstance(each, Posterior) else None for each in posteriors]
    if not (counts := [len(part.log_orders) for part in parts if isinstance(part, Careless)]):
        return posteriors

    def padded(posterior: Posterior, part: Attention | None) -> Posterior:
        if not isinstance(part, Careless):
            nobody = np.zeros(len(posterior.lattice.present), np.int32)
            part = Careless(nobody > 0, nobody, np.zeros(0, np.float32))
        log_orders = np.pad(part.log_orders, (0, max(counts) - len(part.log_orders)))
        return replace(posterior, attention=replace(part, log_orders=log_orders))

    return list(map(padded, posteriors, parts))
