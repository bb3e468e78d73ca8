"""Monte Carlo EM for normal utilities with a location and a scale for each item (Azari Soufiani et al., 2012).

The E-step is one latent sweep of chains that persist from one iteration to the next, and the estimate is the
average of the later iterations, which removes most of the Monte Carlo error.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from rankjax.data.lattice import Lattice
from rankjax.kernels import latent as latents
from rankjax.kernels import rankers, slots
from rankjax.kernels.random import Stream, offset_key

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


class Latents(eqx.Module):
    """What MC-EM runs on: copies of the rankings, each with a chain of utilities and a share of the weight."""

    lattice: Lattice
    weight: Float[Array, " ranking"]
    #: Whether each item has a scale.
    per_item: bool = eqx.field(static=True)


#: The utilities, the present locations and log scales, and the averages so far.
Course = tuple[Array, Float[Array, "2 item"], Averages]


def monte_carlo_em(
    key: PRNGKeyArray, problem: Latents, tolerance: float = 0.003, max_iterations: int = 5000
) -> Averages:
    """The Normal RUM's locations and log scales, once their Monte Carlo error and drift are within `tolerance`."""
    batches = min(max_iterations // BATCH, MAX_BATCHES)
    return proceed(problem, begin(problem), key, jnp.zeros(2), tolerance, batches, batches)[0][2]


def begin(problem: Latents) -> Course:
    items = len(problem.lattice.item_set)
    zero, trace = jnp.zeros((2, items)), jnp.zeros((MAX_BATCHES, 2, items))
    return (
        latents.start(problem.lattice, 1.5),
        zero,
        Averages(zero, jnp.full((), jnp.inf, float), jnp.array(False), trace, jnp.zeros((), int)),
    )


def proceed(
    problem: Latents,
    course: Course,
    key: PRNGKeyArray,
    penalty: Float[Array, " 2"],
    tolerance: ArrayLike,
    max_batches: ArrayLike,
    steps: ArrayLike,
) -> tuple[Course, Bool[Array, ""]]:
    """Up to `steps` more batches of iterations, and whether more are wanted.

    `penalty` holds the precisions of normal penalties on the locations and the log scales. Within each set,
    locations are centred and the scales' geometric mean is 1.
    """
    lattice, weight, per_item = problem.lattice, problem.weight, problem.per_item
    items, filled = len(lattice.item_set), slots.filled(lattice)
    slot_weight = slots.from_rankings(lattice, weight)
    count = slots.sum_by_cell(lattice, slot_weight)

    def set_sum(values: Array) -> Array:
        return slots.add_up(values, lattice.item_set, lattice.set_count)

    def set_mean(values: Array) -> Array:
        return set_sum(values) / set_sum(jnp.ones(items))

    def iterate(carry: tuple[Array, Array], number: Array) -> tuple[tuple[Array, Array], Array]:
        latent, (location, log_scale) = carry
        stream, scale = Stream(offset_key(key, number), lattice.axis), jnp.exp(log_scale)
        mean = slots.from_cells(lattice, location)
        noise = slots.from_cells(lattice, scale, empty=1.0) if per_item else jnp.ones((1, latent.shape[1]))
        latent = latents.sweep(stream, lattice, latent, mean, noise)
        latent = rankers.shift_rankings(stream.own(), lattice, latent, mean, noise, None)
        first, second = (slots.sum_by_cell(lattice, slot_weight * (latent - mean) ** power) for power in (1, 2))

        change = (first - penalty[0] * location * scale**2) / (count + penalty[0] * scale**2)
        location = location + change
        # The locations' penalty is in units of the scales, so it pushes those up a little.
        push = penalty[0] * set_mean(location**2)[lattice.item_set] - penalty[1] * log_scale
        squares, total = (
            (second - 2 * change * first + count * change**2) / scale**2 + push,
            count + penalty[1] / 2,
        )
        ratio = (
            (squares + penalty[1] / 2) / total if per_item else (set_sum(squares) / set_sum(count))[lattice.item_set]
        )
        log_scale = log_scale + jnp.log(jnp.maximum(ratio, 0.1)) / 2

        centre, unit = set_mean(location), set_mean(log_scale)
        offset, shrink = (
            slots.from_rankings(lattice, slots.take(x, lattice.ranking_set)) for x in (centre, jnp.exp(-unit))
        )
        centre, unit = centre[lattice.item_set], unit[lattice.item_set]
        estimate = jnp.stack([(location - centre) * jnp.exp(-unit), log_scale - unit])
        return (slots.held(jnp.where(filled, (latent - offset) * shrink, 0.0)), estimate), estimate

    def batch(course: Course) -> Course:
        done = course[2]
        state, estimates = jax.lax.scan(iterate, course[:2], done.batches * BATCH + jnp.arange(BATCH))
        trace, batches = done.trace.at[done.batches].set(estimates.mean(axis=0)), done.batches + 1
        length = jnp.maximum(2 * batches // (3 * _RUNS), 1)
        run = (batches - 1 - jnp.arange(MAX_BATCHES)) // length
        runs = jax.ops.segment_sum(trace, run, _RUNS) / length
        error = (runs.std(axis=0, ddof=1) / _RUNS**0.5).max()
        drift = jnp.abs(runs[: _RUNS // 2].mean(axis=0) - runs[_RUNS // 2 :].mean(axis=0)).max()
        converged = (length > 1) & (error < tolerance) & (drift < 3 * tolerance)
        # Every device must stop together, however its own sums were rounded.
        converged = slots.total(lattice, converged.astype(int)) > 0
        return *state, Averages(runs.mean(axis=0), error, converged, trace, batches)

    def going(course: Course) -> Array:
        return ~course[2].converged & (course[2].batches < max_batches)

    until = course[2].batches + steps
    course = jax.lax.while_loop(lambda course: going(course) & (course[2].batches < until), batch, course)
    return course, going(course)
