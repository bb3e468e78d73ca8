"""Rankings laid out for likelihoods whose parameters they share: a tree in which equal beginnings are one path.

A node is a tier, and its parent is the tier before it. The nodes are computed in steps of one width, each after its
parent, so the compiled code does not depend on the rankings' lengths. Row 0 is the root, and step s fills the rows from
1 + s * width: first with single items, and then with ties. A ranking's last single item and its tail form its leaf.
"""

import equinox as eqx
from jaxtyping import Array, Bool, Float, Int


class Steps(eqx.Module):
    parent: Int[Array, "step width"]
    item: Int[Array, "step single"]
    tie: Int[Array, "step tied"]
    #: Whether a tie is the last tier before the tail.
    last: Bool[Array, "step tied"]


class Tree(eqx.Module):
    """Large data is cut into several trees of one shape, along a first axis of every array."""

    steps: Steps
    #: 1 for the members of each different tie, and their number.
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
    largest_tie: int = eqx.field(static=True)
