"""A penalised log-likelihood over blocks of rankings: its maximum, and its curvature there."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from rankjax.data.blocks import Block
from rankjax.inference.optimiser import Optimum, minimise
from rankjax.kernels.likelihood import to_slots
from rankjax.kernels.slots import add_up

Parameters = Float[Array, " parameter"]


class Objective(eqx.Module):
    """The parameters are `fields` vectors end to end, such as locations and log scales, that blocks index."""

    blocks: tuple[Block, ...]
    #: The log-probability of each column of a block, given a (field, slot, column) array.
    kernel: Callable[[Block, Array], Array] = eqx.field(static=True)
    fields: int = eqx.field(static=True)
    #: Parameters with the same gauge are known only up to a common shift, and are centred. Gauge 0 is not.
    gauge: Int[Array, " parameter"]
    gauges: int = eqx.field(static=True)
    #: The precision of a normal penalty on each parameter.
    penalty: Parameters
    #: The total weight of the rankings that involve each parameter.
    count: Parameters

    def centred(self, values: Parameters) -> Parameters:
        total, size = (add_up(x, self.gauge, self.gauges) for x in (values, jnp.ones_like(values)))
        return values - (total / jnp.maximum(size, 1)).at[0].set(0.0)[self.gauge]

    def slots(self, values: Array, block: Block) -> Array:
        return jnp.stack([to_slots(field, block) for field in values.reshape(self.fields, -1)])

    def loss(self, values: Parameters) -> Array:
        values = self.centred(values)
        fit = sum(jnp.sum(block.weight * self.kernel(block, self.slots(values, block))) for block in self.blocks)
        return jnp.sum(self.penalty * values**2) / 2 - fit


def appearances(blocks: tuple[Block, ...], size: int) -> np.ndarray:
    """The total weight of the columns that hold each index."""
    total = np.zeros(size + 1)
    for block in blocks:
        for row in np.asarray(block.item):
            total += np.bincount(np.minimum(row, size), block.weight, size + 1)
    return total[:size]


def maximise(objective: Objective, start: Parameters, limit: Parameters) -> Optimum:
    optimum = minimise(objective.loss, start, objective.count / 2 + objective.penalty, limit)
    return optimum._replace(position=objective.centred(optimum.position))


class Curvature(NamedTuple):
    #: Of each block's columns.
    log_prob: tuple[Array, ...]
    #: The gradient of the penalised log-likelihood.
    gradient: Parameters
    #: The unpenalised information: the whole matrix, or its diagonal.
    information: Array


def curvature(objective: Objective, values: Parameters, *, exact: bool, dense: bool) -> Curvature:
    """The observed information if `exact`, and otherwise the outer product of the rankings' gradients.

    A ranking involves few parameters, so its own small matrix is built a row at a time and added in. The cost
    follows the rankings' lengths, not the number of items.
    """
    size = len(values)
    gradient, information, log_probs = -objective.penalty * values, jnp.zeros(size**2 if dense else size), []
    for block in objective.blocks:
        index, log_prob, score, product = _derivatives(objective, values, block)
        log_probs.append(log_prob)
        gradient = gradient.at[index].add(block.weight[None] * score)
        information = _add_rows(information, block, index, score, product if exact else None, size if dense else 0)
    return Curvature(tuple(log_probs), gradient, information.reshape(size, size) if dense else information)


def _derivatives(
    objective: Objective, values: Parameters, block: Block
) -> tuple[Array, Array, Array, Callable[[Array], Array]]:
    """Each slot's parameter, each column's log-probability and gradient, and the product with minus its Hessian."""
    slots = objective.slots(values, block)
    index = objective.slots(jnp.arange(len(values)), block).reshape(-1, slots.shape[-1])

    def scores(flat: Array) -> tuple[Array, Array]:
        log_prob, pull_back = jax.vjp(lambda flat: objective.kernel(block, flat.reshape(slots.shape)), flat)
        return log_prob, pull_back(jnp.ones_like(log_prob))[0]

    flat = slots.reshape(index.shape)
    return index, *scores(flat), lambda tangent: -jax.jvp(scores, (flat,), (tangent,))[1][1]


def _add_rows(
    information: Array, block: Block, index: Array, score: Array, product: Callable[[Array], Array] | None, width: int
) -> Array:
    """Add each ranking's matrix, or with a `width` of 0 its diagonal. `product` multiplies them by a vector."""
    count, columns = index.shape
    # With few columns, several rows at once keep the vector units busy.
    batch = 1 if product is None else int(np.clip(256 // columns, 1, count))
    present = jnp.tile(block.filled, (count // len(block.item), 1))

    def row_of(slot: Array) -> Array:
        own = (jnp.arange(count) == slot)[:, None]
        row = score * score[slot][None] if product is None else product(jnp.broadcast_to(own * 1.0, index.shape))
        return jnp.where(present & (slot < count) & (own | (width > 0)), row * block.weight[None], 0.0)

    def add(information: Array, slots: Array) -> tuple[Array, None]:
        rows = row_of(slots[0])[None] if batch == 1 else jax.vmap(row_of)(slots)
        return information.at[index[slots][:, None] * width + index[None]].add(rows, mode="promise_in_bounds"), None

    return jax.lax.scan(add, information, jnp.arange(-(-count // batch) * batch).reshape(-1, batch))[0]


def sampled_variances(objective: Objective, values: Parameters, diagonal: Parameters, key: PRNGKeyArray) -> Parameters:
    """The diagonal of the covariance, without the matrix.

    A variance is the conditional one, 1 / diagonal, plus that of the conditional mean. Only the second part,
    small unless items are weakly linked, is estimated from draws, which conjugate gradients provide.
    """
    diagonal = diagonal + objective.penalty
    _, product = jax.linearize(jax.grad(objective.loss), values)

    def draw(key: PRNGKeyArray) -> Parameters:
        own, *keys = jax.random.split(key, len(objective.blocks) + 1)
        # Rankings' gradients with random signs have the information as their covariance.
        jittered = [
            jnp.sqrt(b.weight) * jax.random.rademacher(k, b.weight.shape)
            for b, k in zip(objective.blocks, keys, strict=True)
        ]
        unpenalised = eqx.tree_at(
            lambda o: [o.penalty, *(b.weight for b in o.blocks)], objective, [0 * values, *jittered]
        )
        noise = jax.grad(unpenalised.loss)(values) + jnp.sqrt(objective.penalty) * jax.random.normal(own, values.shape)
        solution, _ = jax.scipy.sparse.linalg.cg(
            product, objective.centred(noise), tol=1e-2, maxiter=500, M=lambda x: x / diagonal
        )
        solution = objective.centred(solution)
        return (solution - product(solution) / diagonal) ** 2

    return 1 / diagonal + jax.lax.map(draw, jax.random.split(key, 16)).mean(axis=0)
