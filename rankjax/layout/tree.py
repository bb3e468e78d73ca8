"""Rankings laid out for likelihoods whose parameters they share: a tree in which equal beginnings are one path.

A node is a tier, and its parent is the tier before it. The nodes are computed in steps of one width, each after its
parents, so the compiled code does not depend on the rankings' lengths. Row 0 is the root, and step s fills the rows
from 1 + s * width: first with single items, and then with ties. A ranking's last single item and its tail are its leaf.

Where all ties are small, each subset of a tie is a node too. It has a parent for each member: the subset without it.
"""

import equinox as eqx
from jaxtyping import Array, Float, Int

#: What follows a tie's node: another tier, only the tail, or more members of the same tie.
TIER, TAIL, MEMBERS = range(3)


class Steps(eqx.Module):
    #: Those of the single items, and then `fan` of them for each tie.
    parent: Int[Array, "step parent"]
    item: Int[Array, "step single"]
    #: A whole tie's row of `Tree.members`. Or for a subset, the member that each parent lacks, or the number of items.
    tie: Int[Array, "step tied fan"]
    follows: Int[Array, "step tied"]


class Tree(eqx.Module):
    """Large data is cut into several trees of one shape, along a first axis of every array."""

    steps: Steps
    #: 1 for the members of each different whole tie, and their number.
    members: Float[Array, "tie item"]
    size: Int[Array, " tie"]
    #: Each different tail as a sum of terms: item i is i, minus item i is items + i, then all items, and then nothing.
    tails: Int[Array, "term tail"]
    #: For each ranking: its last node, the item after that or else the number of items, and its tail.
    leaf: Int[Array, "3 ranking"]
    #: Each leaf's row in the data, and its weight. Padding repeats a leaf, with weight 0.
    row: Int[Array, " ranking"]
    weight: Float[Array, " ranking"]
    #: No ranked utility has more than this many items above it.
    depth: int = eqx.field(static=True)
    #: The size of the largest whole tie, or 0 if there are none.
    largest_tie: int = eqx.field(static=True)
