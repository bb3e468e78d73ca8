"""What parts do alike with a parameter that has a `Prior`."""

import jax.numpy as jnp
from jaxtyping import Array

from rankjax.kernels.hierarchy import first_steps
from rankjax.kernels.priors import Parameter, Prior
from rankjax.models.gibbs.parts import Rescaled, Sweep
from rankjax.models.gibbs.state import Parameters, State, Tuning
from rankjax.runtime.random import Stream


def started(stream: Stream, name: str, prior: Prior, size: int, directions: int) -> tuple[Parameters, Tuning]:
    """So many values, with the tuning that `Sweep.move_values`, `Sweep.move_hyper` and `rescaled` read.

    Each value takes `directions` Metropolis steps in a move.
    """
    step, hyper_step = first_steps(prior, size, directions)
    tuning = {f"{name}_step": step, f"{name}_hyper_step": hyper_step, f"{name}_scaling": prior.scaling_direction()}
    return {name: prior.start(stream, size)}, tuning


def rescaled(state: State, name: str, prior: Prior, log_factor: Array, offset: Array | float = 0.0) -> Rescaled:
    """The values times exp(log_factor) plus the offset, with their hyperparameters in step.

    The log-density has a term for the hyperparameters, and then one for the values.
    """
    values, hyper = state.parameters[name].values, state.parameters[name].hyper
    # Positive values are held as logarithms, whose shift has no Jacobian.
    moved = values + log_factor if prior.positive else jnp.exp(log_factor) * values + offset
    jacobian = 0.0 if prior.positive else len(values) * log_factor
    hyper = hyper + log_factor * state.tuning[f"{name}_scaling"]
    distribution, hyper_density = prior.at(hyper)
    return Rescaled({name: Parameter(moved, hyper)}, [hyper_density + jacobian, prior.log_prob(distribution, moved)])


def draw_scales(sweep: Sweep, name: str, count: Array, squares: Array) -> Parameter:
    """New standard deviations and hyperparameters, given the number and the sum of squares of each one's values."""
    peak = jnp.log(squares / count) / 2

    def log_likelihood(values: Array) -> Array:
        return -count * (values - peak + jnp.expm1(2 * (peak - values)) / 2)

    scales = sweep.move_hyper(name, sweep[name], log_likelihood, lambda x: (2 * count * (peak - x), 2 * count))
    return sweep.move_values(name, scales, log_likelihood)
