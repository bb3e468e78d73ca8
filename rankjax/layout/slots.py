"""Moving values between the slots of a `Lattice` and its rankings, rankers, tiers and items."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from rankjax.layout.lattice import Lattice, Slots, Tiers
from rankjax.layout.memory import by_device, materialise, materialised, spread, with_copies


def join(parts: list[Array], axis: int = 0) -> Array:
    return materialise(jnp.concatenate([materialise(part) for part in parts], axis))


def take(values: Array, index: Int[Array, "..."] | None) -> Array:
    """`values[index]` for indices known to be in range. None stands for the identity."""
    if index is None:
        return values
    return materialise(materialise(values).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False))


def add_up(values: Array, index: Int[Array, " entry"] | None, count: int) -> Array:
    """The sums of `values` by index. None stands for the identity."""
    if index is None:
        return values

    def in_copies(copies: int) -> Array:
        sums = jax.ops.segment_sum(values, spread(index, copies), count * copies, mode="promise_in_bounds")
        return sums if copies == 1 else sums.reshape(count, copies, *values.shape[1:]).sum(axis=1)

    return with_copies(in_copies, len(index), count)


def over_devices[Values](lattice: Lattice, values: Values) -> Values:
    """The sum over all devices, if the rankers are split between them."""
    return values if lattice.axis is None else jax.lax.psum(values, lattice.axis)


@materialised
def masked(lattice: Lattice, values: Slots) -> Slots:
    """With 0 in the empty slots."""
    return jnp.where(lattice.filled, values, 0.0)


def tier_of(lattice: Lattice) -> Int[Array, "height column"]:
    """The position in its ranking of each slot's tier."""
    height, columns = lattice.shape
    return lattice.first_tier[None] + jnp.arange(height)[:, None] * (jnp.arange(columns) < lattice.tier_columns)[None]


def of_members(lattice: Lattice, values: Tiers) -> Float[Array, "1 member_column"]:
    """For each column of members, the value of its tier."""
    assert lattice.members is not None
    return materialise(materialise(values).ravel().at[lattice.members.slot].get(mode="clip"))[None]


def from_tiers(lattice: Lattice, values: Tiers) -> Slots:
    if lattice.members is None:
        return values
    return join([values, jnp.repeat(of_members(lattice, values), len(values), axis=0)], axis=1)


def from_item_groups(lattice: Lattice, values: Float[Array, " item_group"], empty: float = 0.0) -> Slots:
    return take(jnp.append(values, empty), lattice.item_group)


def from_items(lattice: Lattice, values: Float[Array, " item"], empty: float = 0.0) -> Slots:
    return from_item_groups(lattice, take(values, lattice.item_of_item_group), empty)


def from_rankings(lattice: Lattice, values: Float[Array, " ranking"]) -> Slots:
    return take(materialise(values), lattice.ranking)[None]


def from_rankers(lattice: Lattice, values: Float[Array, " ranker"]) -> Slots:
    return from_rankings(lattice, take(values, lattice.ranker))


def sum_by_item_group(lattice: Lattice, values: Slots) -> Float[Array, " item_group"]:
    if lattice.complete and len(values) == 1:
        return jnp.full(lattice.item_group_count, over_devices(lattice, jnp.sum(values[0], where=lattice.filled[0])))
    flat = join([jnp.broadcast_to(values, lattice.shape).ravel(), jnp.zeros(1)])
    # Fused into the scatter, each run would be left to one of an accelerator's threads.
    runs = jax.lax.optimization_barrier(take(flat, lattice.run_slots).sum(axis=1))
    return over_devices(lattice, add_up(runs, lattice.run_item_group, lattice.item_group_count))


def sum_by_item(lattice: Lattice, values: Slots) -> Float[Array, " item"]:
    return add_up(sum_by_item_group(lattice, values), lattice.item_of_item_group, lattice.item_count)


def mean_by_set(lattice: Lattice, values: Float[Array, " item"]) -> Float[Array, " set"]:
    total, size = (add_up(x, lattice.item_set, lattice.set_count) for x in (values, jnp.ones_like(values)))
    return total / size


def sum_by_ranking(lattice: Lattice, values: Slots | Tiers) -> Float[Array, " ranking"]:
    """The sum over each ranking. Empty slots must hold 0."""
    return add_up(values.sum(axis=0), _rankings_of(lattice, values), len(lattice.tier_count))


def max_by_ranking(lattice: Lattice, values: Slots) -> Float[Array, " ranking"]:
    largest = jnp.where(lattice.filled, values, -jnp.inf).max(axis=0)
    if lattice.ranking is None:
        return largest
    return jax.ops.segment_max(largest, lattice.ranking, len(lattice.tier_count))


def max_by_ranker(lattice: Lattice, values: Slots) -> Float[Array, " ranker"]:
    largest = max_by_ranking(lattice, values)
    return largest if lattice.ranker is None else jax.ops.segment_max(largest, lattice.ranker, len(lattice.present))


def sum_by_ranker(lattice: Lattice, values: Float[Array, " ranking"]) -> Float[Array, " ranker"]:
    return add_up(values, lattice.ranker, len(lattice.present))


def total_by_ranker(lattice: Lattice, values: Slots | Tiers) -> Float[Array, " ranker"]:
    """The sum over all of a ranker's slots. Empty slots must hold 0."""
    return sum_by_ranker(lattice, sum_by_ranking(lattice, values))


def ranking_means(lattice: Lattice, values: Slots, weight: Slots | None = None) -> Slots:
    """For each column, the mean over its ranking. Empty slots are ignored."""
    weight = jnp.where(lattice.filled, 1.0 if weight is None else weight, 0.0)
    total = sum_by_ranking(lattice, weight)
    return from_rankings(lattice, sum_by_ranking(lattice, weight * values) / jnp.where(total > 0, total, 1.0))


def centred(lattice: Lattice, values: Slots, weight: Slots | None = None) -> Slots:
    """Less each ranking's mean, about which its order says nothing."""
    return masked(lattice, values - ranking_means(lattice, values, weight))


def from_ranker_items(lattice: Lattice, values: Slots) -> Slots:
    """Each slot gets the value of the slot that stands for its ranker and item."""
    return take(values.ravel(), lattice.ranker_item)


def sum_over_ranker_items(lattice: Lattice, values: Slots) -> Slots:
    """For each slot, the sum over all those of its ranker and item."""
    assert lattice.ranker_item is not None
    flat = jnp.broadcast_to(values, lattice.shape).ravel()
    return from_ranker_items(lattice, add_up(flat, lattice.ranker_item.ravel(), len(flat)))


def from_table(lattice: Lattice, values: Float[Array, "item ranker"]) -> Slots:
    return take(join([values.ravel(), jnp.zeros(1)]), _table_index(lattice))


def sum_into_table(lattice: Lattice, values: Slots) -> Float[Array, "item ranker"]:
    return _into_table(lattice, values, "add", 0.0)


def max_into_table(lattice: Lattice, values: Slots, least: float) -> Float[Array, "item ranker"]:
    return _into_table(lattice, values, "max", least)


def _into_table(lattice: Lattice, values: Slots, operation: str, first: float) -> Array:
    shape, values = (lattice.item_count, len(lattice.present)), materialise(jnp.broadcast_to(values, lattice.shape))
    scatter = getattr(jnp.full(shape[0] * shape[1] + 1, first, float).at[_table_index(lattice)], operation)
    return materialise(scatter(values, mode="promise_in_bounds", wrap_negative_indices=False))[:-1].reshape(shape)


@materialised
def _table_index(lattice: Lattice) -> Int[Array, "height column"]:
    """Each slot's place in a flat (item, ranker) table. An empty slot's is just past the end."""
    item, rankers = lattice.item_group, len(lattice.present)
    if lattice.item_groups is not None:
        item = take(jnp.append(lattice.item_groups.item, lattice.item_count), item)
    return jnp.minimum(item * rankers + from_rankers(lattice, jnp.arange(rankers)), lattice.item_count * rankers)


def _rankings_of(lattice: Lattice, values: Slots | Tiers) -> Array | None:
    if lattice.ranking is None or (not lattice.wrapped and values.shape[1] == lattice.tier_columns):
        return None
    return lattice.ranking[: values.shape[1]]


def sum_by_tier(lattice: Lattice, values: Slots) -> Tiers:
    """The sum over each tier's items. Empty slots must hold 0."""
    tiers, members = jnp.split(values, [lattice.tier_columns], axis=1)
    if lattice.members is None:
        return tiers
    return tiers.ravel().at[lattice.members.slot].add(members.sum(axis=0), mode="drop").reshape(tiers.shape)


def edges(lattice: Lattice, latent: Slots) -> tuple[Tiers, Tiers]:
    """The largest and the smallest latent utility of each tier. Both are 0 in padding."""
    if lattice.members is None:
        return latent, latent
    slot = lattice.members.slot

    def largest(values: Slots) -> Tiers:
        tiers, members = jnp.split(jnp.where(lattice.filled, values, -jnp.inf), [lattice.tier_columns], axis=1)
        top = tiers.ravel().at[slot].max(members.max(axis=0), mode="drop").reshape(tiers.shape)
        return jnp.where(top == -jnp.inf, 0.0, top)

    return largest(latent), -largest(-latent)


def above(lattice: Lattice, values: Tiers) -> Tiers:
    """Each slot's neighbour from the row above. The top row looks to the foot of the column before, if any goes on."""
    return _shifted(lattice, values[:-1], values[-1:], 1, 0.0)


def below(lattice: Lattice, values: Tiers, past_the_end: float = 0.0) -> Tiers:
    """Likewise. `past_the_end` must be a valid value for the first tier of any ranking."""
    return _shifted(lattice, values[1:], values[:1], -1, past_the_end)


def _shifted(lattice: Lattice, rest: Tiers, edge: Tiers, by: int, fill: float) -> Tiers:
    if lattice.wrapped:
        return join([jnp.roll(edge, by, axis=1), rest][::by])
    # A CPU vectorises only the first, and an accelerator fuses only the second.
    return by_device(
        lambda: join([jnp.full_like(edge, fill), rest][::by]),
        lambda: jnp.pad(rest, ((1, 0)[::by], (0, 0)), constant_values=fill),
    )


def gaps(lattice: Lattice, top: Tiers, bottom: Tiers) -> Tiers:
    """The distance from each tier up to the one before it, infinite where there is none."""
    return jnp.where(lattice.follows, above(lattice, bottom) - top, jnp.inf)
