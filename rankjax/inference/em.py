"""Monte Carlo EM for normal utilities with a location and a scale for each item (Azari Soufiani et al., 2012).

The E-step is one latent sweep of chains that persist from one iteration to the next, and the estimate is the
average of the later iterations, which removes most of the Monte Carlo error.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from rankjax.kernels import latent as latents
from rankjax.kernels import utilities
from rankjax.kernels.observation import Observation
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice, Slots
from rankjax.runtime.random import Stream, offset_key

BATCH, MAX_BATCHES = 20, 1000
# Convergence is judged on this many runs of batches, which make up the later two thirds of all.
_RUNS = 8


class Averages(NamedTuple):
    #: The locations and the log scales.
    estimate: Float[Array, "2 item"]
    #: The largest Monte Carlo standard error of the estimate.
    error: Float[Array, ""]
    converged: Bool[Array, ""]
    #: The mean of each batch of iterations, of which `batches` are filled.
    trace: Float[Array, "batch 2 item"]
    batches: Int[Array, ""]


class Augmented(eqx.Module):
    """What MC-EM runs on: copies of the rankings, each with a chain of utilities and a part of the weight."""

    lattice: Lattice
    weight: Float[Array, " ranking"]
    #: Whether each item has a scale.
    per_item: bool = eqx.field(static=True)


class State(NamedTuple):
    latent: Slots
    #: The present locations and log scales.
    iterate: Float[Array, "2 item"]
    averages: Averages


def iterations(state: State) -> Int[Array, ""]:
    return state.averages.batches * BATCH


def stored(state: State) -> dict[str, Any]:
    """The state's arrays, by their names in checkpoints."""
    averages = state.averages
    return {
        "utilities": state.latent,
        "iterate": state.iterate,
        "estimate": averages.estimate,
        "error": averages.error,
        "converged": averages.converged,
        "trace": averages.trace,
        "batches": averages.batches,
    }


def monte_carlo_em(
    key: PRNGKeyArray, problem: Augmented, tolerance: float = 0.003, max_iterations: int = 5000
) -> Averages:
    """The Normal RUM's locations and log scales, once their Monte Carlo error and drift are within `tolerance`."""
    batches = min(max_iterations // BATCH, MAX_BATCHES)
    return proceed(problem, begin(problem), key, 0.0, tolerance, batches, batches)[0].averages


def begin(problem: Augmented) -> State:
    items = problem.lattice.item_count
    zero, trace = jnp.zeros((2, items)), jnp.zeros((MAX_BATCHES, 2, items))
    return State(
        latents.start(problem.lattice, 1.5),
        zero,
        Averages(zero, jnp.full((), jnp.inf, float), jnp.array(False), trace, jnp.zeros((), int)),
    )


def proceed(
    problem: Augmented,
    state: State,
    key: PRNGKeyArray,
    penalty: Float[ArrayLike, ""],
    tolerance: ArrayLike,
    max_batches: ArrayLike,
    steps: ArrayLike,
) -> tuple[State, Bool[Array, ""]]:
    """Up to `steps` more batches of iterations, and whether more are wanted.

    `penalty` is the precision of a normal penalty on the log scales. Within each set, locations are centred and the
    scales' geometric mean is 1.
    """
    lattice, weight, per_item = problem.lattice, problem.weight, problem.per_item
    slot_weight = slots.from_rankings(lattice, weight)
    count = slots.sum_by_item(lattice, slot_weight)

    def set_sum(values: Array) -> Array:
        return slots.add_up(values, lattice.item_set, lattice.set_count)

    def iterate(carry: tuple[Array, Array], number: Array) -> tuple[tuple[Array, Array], Array]:
        latent, (location, log_scale) = carry
        stream, scale = Stream(offset_key(key, number), lattice.axis), jnp.exp(log_scale)
        mean = slots.from_items(lattice, location)
        noise = slots.from_items(lattice, scale, empty=1.0) if per_item else jnp.ones((1, latent.shape[1]))
        latent = utilities.redraw(stream, lattice, latent, mean, noise, Observation())
        latent = utilities.shift_rankings(stream.for_shard(), lattice, latent, mean, noise, Observation())
        first, second = (slots.sum_by_item(lattice, slot_weight * (latent - mean) ** power) for power in (1, 2))

        location = location + first / count
        squares = (second - first**2 / count) / scale**2 - penalty * log_scale
        ratio = (set_sum(squares) / set_sum(count))[lattice.item_set]
        if per_item:
            ratio = (squares + penalty / 2) / (count + penalty / 2)
        log_scale = log_scale + jnp.log(jnp.maximum(ratio, 0.1)) / 2

        centre, unit = slots.mean_by_set(lattice, location), slots.mean_by_set(lattice, log_scale)
        offset, shrink = (
            slots.from_rankings(lattice, slots.take(x, lattice.ranking_set)) for x in (centre, jnp.exp(-unit))
        )
        centre, unit = centre[lattice.item_set], unit[lattice.item_set]
        estimate = jnp.stack([(location - centre) * jnp.exp(-unit), log_scale - unit])
        return (slots.masked(lattice, (latent - offset) * shrink), estimate), estimate

    def batch(state: State) -> State:
        done = state.averages
        last, estimates = jax.lax.scan(iterate, (state.latent, state.iterate), done.batches * BATCH + jnp.arange(BATCH))
        trace, batches = done.trace.at[done.batches].set(estimates.mean(axis=0)), done.batches + 1
        length = jnp.maximum(2 * batches // (3 * _RUNS), 1)
        run = (batches - 1 - jnp.arange(MAX_BATCHES)) // length
        runs = jax.ops.segment_sum(trace, run, _RUNS) / length
        error = (runs.std(axis=0, ddof=1) / _RUNS**0.5).max()
        drift = jnp.abs(runs[: _RUNS // 2].mean(axis=0) - runs[_RUNS // 2 :].mean(axis=0)).max()
        converged = (length > 1) & (error < tolerance) & (drift < 3 * tolerance)
        # Every device must stop together, however its own sums were rounded.
        converged = slots.over_devices(lattice, converged.astype(int)) > 0
        return State(*last, Averages(runs.mean(axis=0), error, converged, trace, batches))

    def going(state: State) -> Array:
        return ~state.averages.converged & (state.averages.batches < max_batches)

    until = state.averages.batches + steps
    state = jax.lax.while_loop(lambda state: going(state) & (state.averages.batches < until), batch, state)
    return state, going(state)
