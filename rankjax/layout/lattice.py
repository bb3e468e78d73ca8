"""Rankings laid out for the latent sweep: one (height, column) array with a slot for each latent utility.

A ranking's tiers run down a column, first to last, and carry on in the next column if there are more of
them than the height. Work along a row is therefore vectorised over rankings, even slots are independent
given odd ones, and memory follows the number of entries whatever their lengths. A tier with several items,
a tie or a tail, keeps an empty slot in its ranking's column, and its members get columns further right.
"""

import equinox as eqx
from jaxtyping import Array, Bool, Float, Int

#: The name of the axis of devices between which rankers are split.
RANKER_AXIS = "rankers"

#: A value for each slot of a lattice, or for each slot of its tier columns. One row stands for all rows.
Slots = Float[Array, "#height column"]
Tiers = Float[Array, "#height tier_column"]


class Members(eqx.Module):
    """The columns that hold the members of ties and tails."""

    #: The flat index of each column's tier among the tier columns. Padding points past the end.
    slot: Int[Array, " member_column"]
    #: The first of the columns of the same tier.
    head: Int[Array, " member_column"]
    #: Neighbouring tiers cannot be redrawn at once, so they take turns, -1 or 1. Other tiers have 0.
    turn: Int[Array, " member_column"]


class Closeness(eqx.Module):
    """Where the model for close ties applies. A tail is neither tied nor untied."""

    tied: Bool[Array, "height tier_column"]
    #: Whether a slot was seen not to be tied with the one above it.
    untied: Bool[Array, "height tier_column"]


class ItemGroups(eqx.Module):
    """The combinations of an item and a group that occur, each with a bias."""

    item: Int[Array, " item_group"]
    group: Int[Array, " item_group"]
    #: The group of each ranking.
    of_ranking: Int[Array, " ranking"]
    groups: int = eqx.field(static=True)


class Features(eqx.Module):
    """Standardised features: those of items, and then those within rankings."""

    #: Each item's value, which for a feature within rankings is its mean, and each slot's departure from that.
    item: Float[Array, "item feature"]
    slot: Float[Array, "within height column"] | None

    @property
    def of_items(self) -> int:
        """The number of item features."""
        return self.item.shape[-1] - (0 if self.slot is None else self.slot.shape[-3])


class Lattice(eqx.Module):
    """See the module's description. Rankings and rankers are padded, so that similar data shares compiled code."""

    #: Each slot's item-group, which is its item unless there are groups. An empty slot holds `item_group_count`.
    item_group: Int[Array, "height column"]
    #: Whether a slot holds a tier that comes after another.
    follows: Bool[Array, "height tier_column"]
    #: Each column's ranking, or None if column k holds all of ranking k.
    ranking: Int[Array, " column"] | None
    #: Each ranking's ranker, or None if ranker k gave ranking k.
    ranker: Int[Array, " ranking"] | None
    #: Whether a ranker is real, not padding.
    present: Bool[Array, " ranker"]
    #: The flat indices of the slots, gathered in runs of one item-group, and the item-group of each run.
    run_slots: Int[Array, "run run_length"]
    run_item_group: Int[Array, " run"]
    #: The tier in each column's first slot, and the number of tiers in each ranking.
    first_tier: Int[Array, " column"]
    tier_count: Float[Array, " ranking"]
    #: The set of mutually compared items that each item, and each ranking, belongs to.
    item_set: Int[Array, " item"]
    ranking_set: Int[Array, " ranking"]
    members: Members | None
    closeness: Closeness | None
    item_groups: ItemGroups | None
    features: Features | None
    #: For each slot, the flat index of one slot that stands for all those of its ranker and item. None if not needed.
    ranker_item: Int[Array, "height column"] | None
    #: The tier columns of rankings that are far longer than most, if there are any. Padding points past the end.
    long: Int[Array, " long_column"] | None
    #: Whether a column holds the members of a tail. None unless most entries are in tails.
    tails: Bool[Array, " column"] | None
    #: The axis of devices between which the rankers are split. Each then has a lattice of the same shape.
    axis: str | None = eqx.field(static=True)
    #: If not 0, each ranking has one column, and on a CPU heavy moves take so many at a time, to stay in the cache.
    strip: int = eqx.field(static=True)
    set_count: int = eqx.field(static=True)
    #: Whether any ranking's tiers carry on in a second column.
    wrapped: bool = eqx.field(static=True)
    #: Whether every column that is not padding holds every item.
    complete: bool = eqx.field(static=True)
    #: The number of tiers in a typical entry's ranking, rounded to a power of two.
    typical_tiers: int = eqx.field(static=True)

    @property
    def item_group_count(self) -> int:
        return (self.item_set if self.item_groups is None else self.item_groups.item).shape[-1]

    @property
    def item_of_item_group(self) -> Int[Array, " item_group"] | None:
        """None where there are no groups."""
        return None if self.item_groups is None else self.item_groups.item

    @property
    def shape(self) -> tuple[int, ...]:
        return self.item_group.shape[-2:]

    @property
    def item_count(self) -> int:
        return self.item_set.shape[-1]

    @property
    def filled(self) -> Bool[Array, "height column"]:
        return self.item_group < self.item_group_count

    @property
    def tier_columns(self) -> int:
        return self.follows.shape[-1]
