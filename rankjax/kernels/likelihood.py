"""What the likelihoods share: from parameters to a block's slots, and from its columns back to rankings."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jaxtyping import Array, ArrayLike, Float

from rankjax.data.rankings import Rankings
from rankjax.kernels.mean import feature_sum
from rankjax.layout.blocks import Block, BlockValues, gather
from rankjax.layout.memory import by_device


def with_effects(location: BlockValues, effects: Float[Array, "feature #column"], block: Block) -> BlockValues:
    if block.features is None or len(block.features) != len(effects):
        count = 0 if block.features is None else len(block.features)
        raise ValueError(f"there are {len(effects)} effects, and the data has {count} features within rankings")
    return location + feature_sum(effects, block.features)


def per_ranking(
    kernel: Callable[..., Float[Array, " column"]],
    data: Rankings,
    effects: ArrayLike | None = None,
    **parameters: ArrayLike,
) -> Float[Array, " ranking"]:
    """`kernel(block, *slots)` for each ranking. One that orders nothing has log-probability 0.

    `effects` of the features within rankings are added to the first of the parameters.
    """
    blocks = data.blocks
    arrays = {name: jnp.asarray(values, float) for name, values in parameters.items()}
    for name, values in arrays.items():
        if values.shape not in ((), (blocks.items,), (len(blocks.column), blocks.items)):
            raise ValueError(
                f"{name} has shape {values.shape}; expected ({blocks.items},) for the items, "
                f"or ({len(blocks.column)}, {blocks.items}) for the rankings and items"
            )
    parts = []
    for block in blocks.blocks:
        location, *others = (gather(values, block) for values in arrays.values())
        if effects is not None:
            location = with_effects(location, jnp.asarray(effects, float)[:, None], block)
        parts.append(kernel(block, location, *others))
    return jnp.concatenate([*parts, jnp.zeros(1)])[blocks.column]


def over_orders(kernel: Callable[..., Array], block: Block, *values: BlockValues) -> Float[Array, " column"]:
    """The log of the sum of a kernel's probabilities over the orders that a block's small ties allow."""
    assert block.orders is not None and block.order_count is not None  # noqa: PT018
    count, tiers, columns = block.orders.shape
    rows = jnp.moveaxis(block.orders, 0, 1).reshape(tiers, count * columns)

    def side_by_side(slots: Array) -> Array:
        slots = jnp.tile(slots, (1, count))
        return jnp.concatenate([jnp.take_along_axis(slots, rows, axis=0), slots[tiers:]])

    strict = Block(jnp.tile(block.item, (1, count)), block.row, block.weight, tiers, 1)
    log_probs = kernel(strict, *map(side_by_side, values)).reshape(count, columns)
    return logsumexp(log_probs, axis=0, where=jnp.arange(count)[:, None] < block.order_count[None])


def map_in_chunks(
    function: Callable[..., Array], on_cpu: int, elsewhere: int, *arrays: Array
) -> Float[Array, "column ..."]:
    """`function` of at most so many columns at a time: what a CPU's cache holds, or an accelerator's memory."""
    if arrays[0].shape[-1] <= on_cpu:
        return function(*arrays)
    return by_device(*(partial(_in_chunks, function, size) for size in (on_cpu, max(on_cpu, elsewhere))), *arrays)


def _in_chunks(function: Callable[..., Array], size: int, *arrays: Array) -> Float[Array, "column ..."]:
    columns = arrays[0].shape[-1]
    count = -(-columns // size)
    if count == 1:
        return function(*arrays)
    size = -(-columns // (16 * count)) * 16 if size >= 16 else size

    def cut(values: Array) -> Array:
        values = jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, count * size - columns)], mode="edge")
        return jnp.moveaxis(values.reshape(*values.shape[:-1], count, size), -2, 0)

    found = jax.lax.map(lambda chunk: function(*chunk), tuple(map(cut, arrays)))
    return found.reshape(-1, *found.shape[2:])[:columns]
