"""A penalised log-likelihood over blocks of rankings: its gradient and its curvature, chunk by chunk.

Each chunk's sums start from zero, which keeps them accurate in float32 and the memory bounded.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from rankjax.data.blocks import Block
from rankjax.inference import optimiser
from rankjax.kernels.likelihood import to_slots, with_effects
from rankjax.kernels.random import key_from
from rankjax.kernels.slots import add_up

Parameters = Float[Array, " parameter"]
#: The log-probability of each column of a block, given (field, slot, column) and (extra, column) values.
Kernel = Callable[[Block, Array, Array], Array]


class Penalty(eqx.Module):
    """A normal prior whose precision is diagonal, less `relief` along some orthonormal directions."""

    diagonal: Parameters
    directions: Float[Array, "parameter direction"]
    relief: Float[Array, ""]

    def times(self, values: Parameters) -> Parameters:
        along = (self.directions * values[:, None]).sum(axis=0)
        return self.diagonal * values - self.relief * (self.directions * along[None]).sum(axis=1)


class Objective(eqx.Module):
    """The parameters are `fields` values for each item, such as locations and log scales, then `extra` ones that
    all rankings share, and then the effects of the features within rankings."""

    #: Each array has a first axis over chunks of the columns.
    blocks: tuple[Block, ...]
    #: Parameters with the same gauge are known only up to a common shift, and are centred. Gauge 0 is not.
    gauge: Int[Array | np.ndarray, " parameter"]
    kernel: Kernel = eqx.field(static=True)
    items: int = eqx.field(static=True)
    fields: int = eqx.field(static=True)
    extra: int = eqx.field(static=True)
    gauges: int = eqx.field(static=True)
    #: Sums by index are spread over copies that hold up to this many numbers, so that a GPU's threads seldom collide.
    spread: int = eqx.field(static=True)
    #: The axis of devices between which the columns are split.
    axis: str | None = eqx.field(static=True)

    def centred(self, values: Parameters) -> Parameters:
        total, size = (add_up(x, jnp.asarray(self.gauge), self.gauges) for x in (values, jnp.ones_like(values)))
        return values - (total / jnp.maximum(size, 1)).at[0].set(0.0)[self.gauge]

    def rows(self, values: Array, block: Block) -> Float[Array, "row column"]:
        """Each column's own parameters: its slots' for each field, and then the shared ones."""
        own, shared = jnp.split(values, [self.fields * self.items])
        slots = [to_slots(field, block) for field in own.reshape(self.fields, -1)]
        return jnp.concatenate([*slots, jnp.broadcast_to(shared[:, None], (len(shared), block.item.shape[1]))])

    def scores(self, block: Block, rows: Array) -> tuple[Array, Array]:
        """Each column's log-probability, and its gradient."""

        def log_prob(rows: Array) -> Array:
            own, extra, effects = jnp.split(rows, np.cumsum([self.fields * len(block.item), self.extra]))
            own = own.reshape(self.fields, *block.item.shape)
            if len(effects):
                own = own.at[0].set(with_effects(own[0], effects, block))
            return self.kernel(block, own, extra)

        found, pull_back = jax.vjp(log_prob, rows)
        return found, pull_back(jnp.ones_like(found))[0]

    def lanes(self, size: int, columns: int) -> tuple[Array, Array]:
        """Zeros for copies of a sum with `size` entries, and where each column's copy starts."""
        count = int(np.clip(min(self.spread // size, columns // 16), 1, None))
        return jnp.zeros(count * size), jnp.arange(columns) % count * size

    def by_parameter(self, block: Block, rows: Array) -> Parameters:
        size = len(self.gauge)
        zeros, offset = self.lanes(size, rows.shape[1])
        index = self.rows(jnp.arange(size), block) + offset[None]
        return zeros.at[index].add(rows, mode="promise_in_bounds").reshape(-1, size).sum(axis=0)

    def sum(self, function: Callable[[Block, Array], Any]) -> Any:
        """The sum of `function(chunk, its number)` over this device's chunks."""

        def add(total: Any, chunk: tuple[Block, Array]) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, total, function(*chunk)), None

        total, done = None, 0
        for chunks in self.blocks:
            count, first = len(chunks.item), jax.tree.map(lambda x: x[0], chunks)
            if count == 1:
                found = function(first, jnp.array(done))
            else:
                function = jax.jit(function, inline=True)
                zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, first, np.zeros((), int)))
                found = jax.lax.scan(add, zeros, (chunks, done + jnp.arange(count)))[0]
            total, done = found if total is None else jax.tree.map(jnp.add, total, found), done + count
        return total

    def total(self, values: Any) -> Any:
        """The sum over the devices. It comes last, so that all of them go on with exactly the same numbers."""
        return values if self.axis is None else jax.lax.psum(values, self.axis)

    def loss(self, penalty: Penalty, values: Parameters) -> tuple[Array, Parameters]:
        """Minus the penalised log-likelihood, and its gradient."""
        values = self.centred(values)

        def chunk(block: Block, _: Array) -> tuple[Array, Parameters]:
            log_prob, score = self.scores(block, self.rows(values, block))
            return jnp.sum(block.weight * log_prob), self.by_parameter(block, block.weight[None] * score)

        (fit, gradient), pull = self.sum(chunk), penalty.times(values) / self.total(1)
        return self.total((jnp.sum(pull * values) / 2 - fit, self.centred(pull - gradient)))


def in_chunks(block: Block, share: int, shares: int, slots: int) -> Block:
    """One device's share of a block, cut into equal chunks of about so many slots. Padding has weight 0."""
    columns = -(-len(block.row) // shares)
    count = -(-columns * len(block.item) // slots)
    width = -(-columns // (8 * count)) * 8
    wanted = share * count * width + np.arange(count * width)

    def cut(values: np.ndarray) -> np.ndarray:
        taken = values.take(wanted, axis=-1, mode="clip").reshape(*values.shape[:-1], count, width)
        return np.ascontiguousarray(np.moveaxis(taken, -2, 0))

    chunks = jax.tree.map(cut, block)
    return eqx.tree_at(lambda b: b.weight, chunks, chunks.weight * (wanted < len(block.row)).reshape(count, width))


def search(
    objective: Objective, state: optimiser.Search, penalty: Penalty, curvature: Array, limit: Array, steps: Array
) -> tuple[optimiser.Search, Array]:
    return optimiser.proceed(partial(objective.loss, penalty), state, curvature, limit, steps)


class Curvature(NamedTuple):
    """Of the unpenalised log-likelihood."""

    value: Float[Array, ""]
    gradient: Parameters
    #: The whole matrix, or its diagonal.
    information: Array


def curvature(objective: Objective, values: Parameters, exact: bool, dense: bool) -> Curvature:
    """The observed information if `exact`, and otherwise the outer product of the rankings' gradients.

    A ranking involves few parameters, so its own small matrix is built a row at a time and added in. The cost
    follows the rankings' lengths, not the number of items.
    """
    size = len(values)
    width = size if dense else 0

    def chunk(block: Block, _: Array) -> Curvature:
        rows, index = objective.rows(values, block), objective.rows(jnp.arange(size), block)
        (log_prob, score), (count, columns) = objective.scores(block, rows), index.shape
        present = jnp.tile(block.filled, (objective.fields, 1))
        present = jnp.pad(present, ((0, count - len(present)), (0, 0)), constant_values=True)
        zeros, offset = objective.lanes(size * max(width, 1), columns)

        def row_of(slot: Array) -> Array:
            own = (jnp.arange(count) == slot)[:, None]
            row = score * score[slot][None]
            if exact:
                tangent = jnp.broadcast_to(own * 1.0, index.shape)
                row = -jax.jvp(partial(objective.scores, block), (rows,), (tangent,))[1][1]
            return jnp.where(present & (slot < count) & (own | dense), row * block.weight[None], 0.0)

        def add(information: Array, slots: Array) -> tuple[Array, None]:
            found = row_of(slots[0])[None] if len(slots) == 1 else jax.vmap(row_of)(slots)
            place = index[slots][:, None] * width + (index + offset[None])[None]
            return information.at[place].add(found, mode="promise_in_bounds"), None

        # With few columns, several rows at once keep the vector units busy.
        batch = int(np.clip(256 // columns, 1, count)) if exact else 1
        information = jax.lax.scan(add, zeros, jnp.arange(-(-count // batch) * batch).reshape(-1, batch))[0]
        return Curvature(
            jnp.sum(block.weight * log_prob),
            objective.by_parameter(block, block.weight[None] * score),
            information.reshape(-1, *(size,) * (1 + dense)).sum(axis=0),
        )

    return objective.total(objective.sum(chunk))


def covariances(
    objective: Objective, penalty: Penalty, values: Parameters, diagonal: Parameters, along: Array, seed: Array
) -> tuple[Parameters, Float[Array, "direction parameter"]]:
    """Without the matrix: the diagonal of the covariance, and its product with some directions.

    A variance is the conditional one, 1 / diagonal, plus that of the conditional mean. Only the second part,
    small unless items are weakly linked, is estimated from draws, which conjugate gradients provide.
    """
    draws, diagonal = 16, diagonal + penalty.diagonal
    _, product = jax.linearize(lambda values: objective.loss(penalty, values)[1], values)

    def noise(key: PRNGKeyArray) -> Parameters:
        """Rankings' gradients with random signs have the information as their covariance."""
        shared, key = jax.random.split(key)
        key = key if objective.axis is None else jax.random.fold_in(key, jax.lax.axis_index(objective.axis))

        def chunk(block: Block, number: Array) -> Parameters:
            sign = jax.random.rademacher(jax.random.fold_in(key, number), block.weight.shape)
            score = objective.scores(block, objective.rows(values, block))[1]
            return objective.by_parameter(block, (jnp.sqrt(block.weight) * sign)[None] * score)

        normal = penalty.times(jax.random.normal(shared, values.shape))
        prior = normal * jax.lax.rsqrt(jnp.maximum(penalty.diagonal, 1e-30)) / objective.total(1)
        return objective.total(objective.centred(objective.sum(chunk) + prior))

    def solve(target: tuple[Parameters, Array]) -> tuple[Parameters, Parameters]:
        found = jax.scipy.sparse.linalg.cg(product, target[0], tol=target[1], maxiter=500, M=lambda x: x / diagonal)[0]
        return objective.centred(found), product(found)

    targets = jnp.concatenate([jax.lax.map(noise, jax.random.split(key_from(seed), draws)), along])
    solved, back = jax.lax.map(solve, (targets, jnp.where(jnp.arange(len(targets)) < draws, 1e-2, 1e-3)))
    # Centring takes a share of each parameter's own conditional spread away.
    size = add_up(jnp.ones_like(values), jnp.asarray(objective.gauge), objective.gauges).at[0].set(jnp.inf)
    kept = 1 - 1 / size[objective.gauge]
    return kept**2 / diagonal + ((solved - back * (kept / diagonal)[None])[:draws] ** 2).mean(axis=0), solved[draws:]
