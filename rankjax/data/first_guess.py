"""Rough locations for normal utilities, from which a search can start."""

import numpy as np
from scipy import special

from rankjax.data.rankings import Rankings


def first_guess(data: Rankings) -> tuple[np.ndarray, np.ndarray]:
    """For each item, a location from the mean normal score of its ranks, and about how much the data says of it."""
    items, weight = len(data.items), data.weight[data.row]
    offered = np.full(len(data), items) if data.below else data.length
    score = -special.ndtri((data.midranks() - 0.5) / offered[data.row])
    unlisted = -np.bincount(data.row, score) / np.maximum(offered - data.length, 1) * (offered > data.length)
    total = np.bincount(data.item, weight * (score - unlisted[data.row]), items) + data.weight @ unlisted
    listed = np.bincount(data.item, weight, items)
    return 1.3 * total / (data.weight.sum() if data.below else listed), 0.6 * listed + 1e-3
