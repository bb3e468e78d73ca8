"""Invented upsets that hold back the items which never lose, or never win, and no others."""

from typing import Any

import numpy as np

from rankjax.data.graph import Divisions
from rankjax.data.ragged import padded
from rankjax.layout.blocks import Block

#: Each part of a set gets about so many upsets in all, on each side where it has none.
UPSETS = 0.5


def upsets(divisions: Divisions, features: int) -> Block:
    """Pairs in which an item beats one of another part that came just before it."""
    weight, parts = divisions.weight, divisions.part[divisions.across]
    share = weight / np.minimum(*(np.bincount(side, weight)[side] for side in parts))
    extra = padded(len(weight)) - len(weight)
    arrays: Any = (
        np.pad(divisions.across[::-1], ((0, 0), (0, extra)), mode="edge").astype(np.int32),
        np.zeros(len(weight) + extra, np.int32),
        np.pad(np.minimum(UPSETS * share, UPSETS * weight), (0, extra)),
    )
    level: Any = np.zeros((features, *arrays[0].shape), np.float32) if features else None
    return Block(arrays[0], arrays[1], arrays[2], tiers=2, members=1, full=True, features=level)


def too_thin(divisions: Divisions, count: np.ndarray) -> bool:
    """Whether over a fifth of the items, and over ten, are extreme while a typical item is in under ten rankings."""
    return bool(len(divisions.extreme) > max(len(count) / 5, 10) and np.median(count) < 10)
