"""A penalised log-likelihood over blocks of rankings: its gradient and its curvature, chunk by chunk.

Each chunk's sums start from zero, which keeps them accurate in float32 and the memory bounded.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from rankjax.inference import optimiser
from rankjax.inference.shared import Shared
from rankjax.inference.vector import FREE_EFFECTS, FREE_LOCATION, Free, Vector
from rankjax.kernels.likelihood import with_effects
from rankjax.layout.blocks import Block, gather
from rankjax.layout.memory import materialise
from rankjax.layout.slots import add_up
from rankjax.runtime.random import key_from

Flat = Float[Array, " parameter"]
#: The log-probability of each column of a block. It gets each parameter but the effects as a keyword: by (slot, column)
#: if it has a value for each item, and otherwise by (1, column).
Kernel = Callable[..., Array]
_PROBES = 128


class Penalty(eqx.Module):
    """A normal prior with the precision diag(diagonal) - relief * D D', where D holds orthonormal `directions`."""

    diagonal: Flat
    directions: Float[Array, "parameter direction"]
    relief: Float[Array, ""]

    def times(self, values: Flat) -> Flat:
        along = (self.directions * values[:, None]).sum(axis=0)
        return self.diagonal * values - self.relief * (self.directions * along[None]).sum(axis=1)


class Objective(eqx.Module):
    #: Each array has a first axis over chunks of the columns.
    blocks: tuple[Block, ...]
    #: Parameters of one shift group are known only up to a common shift, and are centred. Group 0 is not.
    shift_group: Int[Array | np.ndarray, " parameter"]
    #: The search moves the parameters of one rigid group by equal steps. None leaves each free.
    rigid_group: Int[Array | np.ndarray, " parameter"] | None
    shift_groups: int = eqx.field(static=True)
    kernel: Kernel = eqx.field(static=True)
    vector: Vector = eqx.field(static=True)
    #: See `Backend`.
    scatter_room: int = eqx.field(static=True)
    #: The axis of devices between which the columns are split.
    axis: str | None = eqx.field(static=True)
    #: More rankings, which only `loss` takes in.
    shared: Shared | None = None

    def centred(self, values: Flat) -> Flat:
        total, size = (
            add_up(x, jnp.asarray(self.shift_group), self.shift_groups) for x in (values, jnp.ones_like(values))
        )
        return values - (total / jnp.maximum(size, 1)).at[0].set(0.0)[self.shift_group]

    def rows(self, values: Array, block: Block) -> Float[Array, "row column"]:
        """Each column's own copy of the parameters, with its slots in place of the items."""
        parts = self.vector.split(values)
        return self.stacked(
            block, lambda x: gather(parts[x.name], block) if x.axis == "item" else parts[x.name][:, None]
        )

    def index(self, block: Block) -> Int[Array, "row column"]:
        """The parameter that each of `rows` holds."""
        parts = self.vector.split(np.arange(self.vector.size, dtype=np.int32))
        return self.stacked(
            block, lambda x: parts[x.name][0] + block.some_item if x.axis == "item" else parts[x.name][:, None]
        )

    def stacked(self, block: Block, part: Callable[[Free], Any]) -> Array:
        """A (row, column) array with `part(parameter)`, broadcast, in each parameter's rows."""
        own, columns = replace(self.vector, items=len(block.item)), block.item.shape[1]
        return jnp.concatenate([jnp.broadcast_to(part(x), (own.length(x), columns)) for x in own.free])

    def scores(self, block: Block, rows: Array) -> tuple[Array, Array]:
        """Each column's log-probability, and its gradient."""

        def log_prob(rows: Array) -> Array:
            parts = replace(self.vector, items=len(block.item)).split(rows, axis=0)
            if len(effects := parts.pop(FREE_EFFECTS.name)):
                parts[FREE_LOCATION.name] = with_effects(parts[FREE_LOCATION.name], effects, block)
            return self.kernel(block, **parts)

        found, pull_back = jax.vjp(log_prob, rows)
        return found, pull_back(jnp.ones_like(found))[0]

    def partial_sums(self, size: int, columns: int) -> tuple[Array, Array]:
        """Zeros for copies of a sum with `size` entries, and where each column's copy starts."""
        count = int(np.clip(min(self.scatter_room // size, columns // 16), 1, None))
        return jnp.zeros(count * size), jnp.arange(columns if count > 1 else 1) % count * size

    def by_parameter(self, block: Block, rows: Array) -> Flat:
        size = len(self.shift_group)
        zeros, offset = self.partial_sums(size, rows.shape[1])
        index = self.index(block) + offset[None]
        # Fused into the scatter, the last steps of the gradient are not vectorised, which doubles the time.
        return zeros.at[index].add(materialise(rows), mode="promise_in_bounds").reshape(-1, size).sum(axis=0)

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

    def over_devices(self, values: Any) -> Any:
        """The sum over the devices. It comes last, so that all of them go on with exactly the same numbers."""
        return values if self.axis is None else jax.lax.psum(values, self.axis)

    def loss(self, penalty: Penalty, values: Flat) -> tuple[Array, Flat]:
        """Minus the penalised log-likelihood, and its gradient."""
        values = self.centred(values)

        def chunk(block: Block, _: Array) -> tuple[Array, Flat]:
            log_prob, score = self.scores(block, self.rows(values, block))
            return jnp.sum(block.weight * log_prob), self.by_parameter(block, block.weight[None] * score)

        (fit, gradient), pull = self.sum(chunk) or (0.0, 0.0), penalty.times(values) / self.over_devices(1)
        if self.shared is not None:
            log_prob, parts = self.shared.with_gradient(self.vector.split(values))
            fit += jnp.sum(self.shared.trees.weight * log_prob)
            gradient += jnp.concatenate([parts[x.name] for x in self.vector.free])
        return self.over_devices((jnp.sum(pull * values) / 2 - fit, self.centred(pull - gradient)))


def search(
    objective: Objective, state: optimiser.Search, penalty: Penalty, curvature: Array, limit: Array, steps: Array
) -> tuple[optimiser.Search, Array]:
    def loss(values: Flat) -> tuple[Array, Flat]:
        value, gradient = objective.loss(penalty, values)
        if (group := objective.rigid_group) is None:
            return value, gradient
        total, size = (add_up(x, jnp.asarray(group), len(values)) for x in (gradient, jnp.ones_like(values)))
        return value, total[group] / size[group]

    return optimiser.proceed(loss, state, curvature, limit, steps)


def gradients(objective: Objective, values: Flat) -> list[tuple[Array, Array, Array]]:
    """For each block, by (chunk, row, column): the gradient of each ranking, its parameter, and whether it has one."""

    def chunk(block: Block) -> tuple[Array, Array, Array]:
        present = objective.stacked(block, lambda x: block.filled if x.axis == "item" else True)
        score = objective.scores(block, objective.rows(values, block))[1]
        return score, objective.index(block), present & (block.weight > 0)[None]

    return [jax.lax.map(chunk, chunks) for chunks in objective.blocks]


class Curvature(NamedTuple):
    """Of the unpenalised log-likelihood."""

    value: Float[Array, ""]
    gradient: Flat
    #: The whole matrix, or its diagonal.
    information: Array


def curvature(objective: Objective, values: Flat, observed: bool, dense: bool) -> Curvature:
    """The observed information if `observed`, and otherwise the outer product of the rankings' gradients.

    A ranking involves few parameters, so its own small matrix is built a row at a time and added in. The cost
    follows the rankings' lengths, not the number of items.
    """
    size = len(values)
    width = size if dense else 0

    def chunk(block: Block, _: Array) -> Curvature:
        rows, index = objective.rows(values, block), objective.index(block)
        (log_prob, score), columns = objective.scores(block, rows), index.shape[1]
        present = objective.stacked(block, lambda x: block.filled if x.axis == "item" else True)
        zeros, offset = objective.partial_sums(size * max(width, 1), columns)
        probe, sign = _probes(replace(objective.vector, items=len(block.item)), shared=not dense)
        count = int(probe.max()) + 1

        def row_of(slot: Array) -> Array:
            own = (probe == slot)[:, None]
            row = score * (score[slot][None] if dense else score)
            if observed:
                tangent = jnp.broadcast_to(own * sign[:, None], index.shape).astype(rows.dtype)
                row = -sign[:, None] * jax.jvp(partial(objective.scores, block), (rows,), (tangent,))[1][1]
            return jnp.where(present & (slot < count) & (own | dense), row * block.weight[None], 0.0)

        def add(information: Array, slots: Array) -> tuple[Array, None]:
            found = row_of(slots[0])[None] if len(slots) == 1 else jax.vmap(row_of)(slots)
            place = index[slots][:, None] * width + (index + offset[None])[None]
            return information.at[place].add(found, mode="promise_in_bounds"), None

        # With few columns, several rows at once keep the vector units busy.
        batch = int(np.clip(256 // columns, 1, count)) if observed else 1
        information = jax.lax.scan(add, zeros, jnp.arange(-(-count // batch) * batch).reshape(-1, batch))[0]
        return Curvature(
            jnp.sum(block.weight * log_prob),
            objective.by_parameter(block, block.weight[None] * score),
            information.reshape(-1, *(size,) * (1 + dense)).sum(axis=0),
        )

    return objective.over_devices(objective.sum(chunk))


def _probes(vector: Vector, *, shared: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each of a ranking's parameters: the Hessian-vector product that finds its row, and its sign in that vector.

    For the diagonal alone, places that lie `_PROBES` apart share a product. Their cross terms are small, and with
    random signs they mostly cancel (Bekas, Kokiopoulou and Saad, 2007).
    """
    if not shared or vector.items <= _PROBES:
        return np.arange(vector.size), np.ones(vector.size, np.float32)
    place = vector.each(lambda x: np.arange(vector.length(x)) % (_PROBES if x.axis == "item" else vector.size))
    probe = np.unique(vector.each(vector.free.index) * vector.size + place, return_inverse=True)[1]
    return probe, np.random.default_rng(0).choice(np.array([-1, 1], np.float32), vector.size)


def covariances(
    objective: Objective, penalty: Penalty, values: Flat, diagonal: Flat, along: Array, seed: Array
) -> tuple[Flat, Float[Array, "direction parameter"]]:
    """Without the matrix: the diagonal of the covariance, and its product with some directions.

    A variance is the conditional one, 1 / diagonal, plus that of the conditional mean. Only the second part,
    small unless items are weakly linked, is estimated from draws, which conjugate gradients provide.
    """
    draws, diagonal = 16, diagonal + penalty.diagonal
    _, product = jax.linearize(lambda values: objective.loss(penalty, values)[1], values)

    def noise(key: PRNGKeyArray) -> Flat:
        """Rankings' gradients with random signs have the information as their covariance."""
        shared, key = jax.random.split(key)
        key = key if objective.axis is None else jax.random.fold_in(key, jax.lax.axis_index(objective.axis))

        def chunk(block: Block, number: Array) -> Flat:
            sign = jax.random.rademacher(jax.random.fold_in(key, number), block.weight.shape)
            score = objective.scores(block, objective.rows(values, block))[1]
            return objective.by_parameter(block, (jnp.sqrt(block.weight) * sign)[None] * score)

        normal = penalty.times(jax.random.normal(shared, values.shape))
        prior = normal * jax.lax.rsqrt(jnp.maximum(penalty.diagonal, 1e-30)) / objective.over_devices(1)
        return objective.over_devices(objective.centred(objective.sum(chunk) + prior))

    def solve(target: tuple[Flat, Array]) -> tuple[Flat, Flat]:
        found = jax.scipy.sparse.linalg.cg(product, target[0], tol=target[1], maxiter=500, M=lambda x: x / diagonal)[0]
        return objective.centred(found), product(found)

    targets = jnp.concatenate([jax.lax.map(noise, jax.random.split(key_from(seed), draws)), along])
    solved, back = jax.lax.map(solve, (targets, jnp.where(jnp.arange(len(targets)) < draws, 1e-2, 1e-3)))
    # Centring n parameters multiplies each one's own conditional standard deviation by 1 - 1 / n.
    size = add_up(jnp.ones_like(values), jnp.asarray(objective.shift_group), objective.shift_groups).at[0].set(jnp.inf)
    kept = 1 - 1 / size[objective.shift_group]
    return kept**2 / diagonal + ((solved - back * (kept / diagonal)[None])[:draws] ** 2).mean(axis=0), solved[draws:]
