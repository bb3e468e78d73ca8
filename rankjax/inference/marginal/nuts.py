"""NumPyro's No-U-Turn sampler, with a metric that all chains learn together."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo

from rankjax.inference.marginal.evaluation import GRADIENT, Density, Evaluator
from rankjax.runtime.random import draw_seeds

#: The most iterations in a compiled call, and the gradients that one usually takes.
CALL, USUAL_STEPS = 50, 15
_ACCEPTANCE, _DEPTH = 0.85, 8


class Nuts(NamedTuple):
    #: (chain, free).
    position: np.ndarray
    #: A root of the inverse mass matrix.
    factor: np.ndarray
    step: float


class Course(NamedTuple):
    #: (chain, iteration, free).
    points: np.ndarray
    #: Of all chains together.
    divergences: int
    gradients: int


def _iterate(density: Density, start: tuple[Array, ...], seed: Array, count: Array, adaptation: Array) -> Any:
    """In the coordinates y of origin + factor @ y. The start's value and gradient are given, to compile less."""
    origin, factor, value, gradient, step = start
    begin, advance = hmc(lambda y: -density(origin + factor @ y)[0], algo="NUTS")
    first = begin(
        ParamInfo(jnp.zeros_like(origin), -value, -gradient @ factor),
        num_warmup=0,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        max_tree_depth=_DEPTH,
        rng_key=jax.random.wrap_key_data(seed, impl="threefry2x32"),
    )

    def iteration(number: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        state, step, points, counts = carry
        state = advance(state._replace(adapt_state=state.adapt_state._replace(step_size=step)))
        step *= jnp.exp(adaptation * (state.accept_prob - _ACCEPTANCE) * jax.lax.rsqrt(1.0 + number))
        counts += jnp.stack([state.diverging, state.num_steps])
        return state, step, points.at[number].set(origin + factor @ state.z), counts

    return jax.lax.fori_loop(0, count, iteration, (first, step, jnp.zeros((CALL, len(origin))), jnp.zeros(2)))[1:]


def advance(
    evaluator: Evaluator, state: Nuts, count: int, generator: np.random.Generator, *, adapt: bool = False
) -> tuple[Nuts, Course]:
    """By at most `CALL` iterations."""

    def chain(job: tuple[np.ndarray, np.ndarray]) -> Any:
        value, gradient = evaluator.gradient(job[0])
        start = (job[0], state.factor, np.array(value), gradient, np.array(state.step))
        return evaluator.call(_iterate, start, job[1], np.array(count), np.array(1.5 * adapt))

    jobs = list(zip(state.position, draw_seeds(generator, len(state.position)), strict=True))
    found = evaluator.in_parallel(chain, jobs, count * USUAL_STEPS * GRADIENT)
    steps, points, counts = map(np.array, zip(*found, strict=True))
    state = Nuts(points[:, count - 1], state.factor, float(np.median(steps)))
    return state, Course(points[:, :count], *counts.sum(axis=0).astype(int).tolist())


def with_metric(state: Nuts, points: np.ndarray) -> Nuts:
    """From the covariance within the chains, shrunk towards the present metric where there are few points."""
    standard = np.linalg.solve(
        state.factor, (points - points.mean(axis=1, keepdims=True)).reshape(-1, len(state.factor)).T
    )
    size, count = standard.shape
    strength, directions = np.linalg.eigh(standard @ standard.T / count)
    # Eigenvalues within the spread that chance gives (Marchenko and Pastur) are taken to be equal.
    typical, chance = strength.mean() if size < 3 else np.median(strength), (1 + np.sqrt(2 * size / count)) ** 2
    strength = np.where((strength > typical * chance) | (strength < typical / chance**2), strength, typical)
    return state._replace(factor=state.factor @ directions * np.sqrt(np.maximum(strength / typical, 0.05)))
