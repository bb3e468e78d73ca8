"""The Gibbs sampler for every Thurstonian model, as pure functions of one chain."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from rankjax.data.errors import InputError
from rankjax.kernels import latent as latents
from rankjax.kernels import utilities
from rankjax.kernels.mean import sum_along
from rankjax.layout import slots
from rankjax.layout.lattice import Slots
from rankjax.models.gibbs import scale
from rankjax.models.gibbs.parts import Part, Posterior, Sweep, Units
from rankjax.models.gibbs.state import Parameters, State, Tuning
from rankjax.runtime.random import Stream, offset_key


def init(key: PRNGKeyArray, posterior: Posterior) -> State:
    """A valid start, dispersed by the key."""
    stream, lattice, bound = Stream(key), posterior.lattice, posterior.observation.bound
    parameters: Parameters = {}
    tuning: Tuning = {"scale_step": jnp.full(len(scale.directions(posterior)), lattice.filled.size**-0.5, float)}
    for part in posterior.parts:
        own_parameters, own_tuning = part.start(stream, lattice)
        parameters, tuning = parameters | own_parameters, tuning | own_tuning
    reach = (1 + 2 * stream.uniform()) * (1.0 if bound is None else bound / 4)
    return State(latents.start(lattice, reach), parameters, tuning)


def step(
    key: PRNGKeyArray,
    state: State,
    posterior: Posterior,
    adaptation: Float[ArrayLike, ""] = 0.0,
    *,
    batch: str | None = None,
) -> State:
    """One sweep of everything. During warm-up, an `adaptation` below 1 tunes the step sizes.

    Under `vmap` over chains, giving its `axis_name` as `batch` lets them skip a costly move together.
    """
    lattice = posterior.lattice
    sweep = Sweep(Stream(key, lattice.axis), state, posterior, adaptation, batch)
    posterior.observation.update(sweep)
    sweep.set(latent=utilities.redraw(sweep.stream, lattice, sweep.latent, sweep.mean, sweep.noise, sweep.observation))
    for term in posterior.terms:
        term.prepare(sweep)
    for part in filter(None, (posterior.noise, *posterior.terms, posterior.attention)):
        part.update(sweep)
    # Bounds hold the overall offset and scale in place, and the other moves then suffice.
    if posterior.observation.bound is None:
        scale.update_scale(sweep)
    sweep.synchronise()
    return sweep.state


def settle(key: PRNGKeyArray, state: State, posterior: Posterior, sweeps: int = 30) -> State:
    """Bring the utilities into line with parameters that were set by hand."""
    lattice, fixed = posterior.lattice, Sweep(Stream(key), state, posterior, 0.0, None)
    given = (fixed.mean, fixed.noise, fixed.observation)

    def sweep(number: Array, latent: Slots) -> Slots:
        stream = Stream(offset_key(key, number + 1), lattice.axis)
        latent = utilities.shift_rankings(stream.for_shard(), lattice, latent, *given)
        return utilities.redraw(stream, lattice, latent, *given)

    return replace(state, latent=jax.lax.fori_loop(0, sweeps, sweep, state.latent))


def record(state: State, posterior: Posterior, *, standardise: bool) -> dict[str, Array]:
    """A state in the reported units. Hyperparameters stay in the units that their priors use."""
    units = (term.log_unit(state.parameters, posterior) for term in posterior.terms)
    usual = posterior.noise.log_unit(state.parameters, posterior.lattice)
    log_unit = next((unit for unit in units if unit is not None), usual) if standardise else None
    return record_parts(state, posterior, posterior.parts, log_unit)


def record_parts(state: State, posterior: Posterior, parts: Sequence[Part], log_unit: Array | None) -> dict[str, Array]:
    """`record` for some of the parts, standardised if there is a unit."""
    lattice = posterior.lattice
    origin, unit = jnp.zeros(lattice.item_count), jnp.ones(()) if log_unit is None else jnp.exp(log_unit)
    if log_unit is not None or lattice.set_count > 1:
        origin = slots.mean_by_set(lattice, sum_along(posterior.addends(state.parameters), "item"))[lattice.item_set]
    values: dict[str, Array] = {}
    for part in parts:
        values |= part.record(state, posterior, Units(origin, unit))
    for owner, prior in posterior.priors.items():
        for name, value in prior.named(state.parameters[owner].hyper).items():
            if name in values or (name[0] != "_" and any(name in part.quantities for part in posterior.parts)):
                raise InputError(f"the name {name!r} in the {owner} prior is already in use; choose another")
            values[name] = jnp.asarray(value)
    return values
