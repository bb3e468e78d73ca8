"""The move of the features' effects."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array

from rankjax.kernels import slots
from rankjax.kernels.random import Stream
from rankjax.kernels.slots import Slots
from rankjax.kernels.state import Posterior, State
from rankjax.kernels.truncated import normal_quantile

_einsum = partial(jnp.einsum, precision="highest")


def update_effects(stream: Stream, state: State, posterior: Posterior, residual: Slots, precision: Slots) -> State:
    """Draw all effects at once, while the locations give back what the data does not let their sum gain.

    Under a normal prior that is a draw with the locations integrated out. Under another, it is a proposal.
    """
    lattice, prior, features = posterior.lattice, posterior.location, posterior.lattice.features
    assert features is not None and state.effects is not None  # noqa: PT018
    location, count = state.location.values, len(state.effects)
    distribution, _ = prior.at(state.location.hyper)
    centre, width = (jnp.broadcast_to(x, location.shape) for x in prior.rough_normal(distribution))
    information = slots.sum_by_item(lattice, precision)
    kept = features.item / (1 + information * width**2)[:, None]
    returned = features.item - kept

    matrix = _einsum("if,ig->fg", kept, features.item * information[:, None]) + jnp.eye(count) / posterior.effect_sd**2
    gradient = (
        _einsum("if,i->f", kept, slots.sum_by_item(lattice, precision * residual))
        + _einsum("if,i->f", returned, (location - centre) / width**2)
        - state.effects / posterior.effect_sd**2
    )
    if features.slot is not None:
        first, weighted = count - len(features.slot), features.slot * precision[None]
        cross = _einsum("fi,ig->fg", jax.lax.map(partial(slots.sum_by_item, lattice), weighted), kept)
        own = slots.total(lattice, _einsum("fhc,ghc->fg", weighted, features.slot))
        matrix = matrix.at[first:].add(cross).at[:, first:].add(cross.T).at[first:, first:].add(own)
        gradient = gradient.at[first:].add(slots.total(lattice, (weighted * residual[None]).sum(axis=(1, 2))))

    lower = jnp.linalg.cholesky(matrix)
    standard = solve_triangular(lower, gradient, lower=True) + normal_quantile(stream.uniform(count))
    change = solve_triangular(lower.T, standard)
    moved = location - _einsum("if,f->i", returned, change)

    def excess(values: Array) -> Array:
        return prior.log_prob(distribution, values).sum() + (((values - centre) / width) ** 2).sum() / 2

    accept = prior.normal or excess(moved) - excess(location) > jnp.log(stream.uniform())
    accept &= jnp.isfinite(change).all()
    location = jnp.where(accept, moved, location)
    effects = jnp.where(accept, state.effects + change, state.effects)
    return replace(state, effects=effects, location=replace(state.location, values=location))
