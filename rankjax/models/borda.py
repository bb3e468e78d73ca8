"""The Borda count."""

import equinox as eqx
import numpy as np
from jaxtyping import PRNGKeyArray

from rankjax.data.graph import Compared
from rankjax.data.rankings import Rankings
from rankjax.inference.options import Options
from rankjax.models.base import Estimate, Model
from rankjax.runtime.random import host_generator


class Borda(Model):
    """Orders the items by mean rank. Equal means are reported as ties, and ordered at random from the key."""

    name: str = eqx.field(default="borda", init=False)

    def ties_inform(self, data: Rankings) -> bool:
        """Tied items get their midrank, also where they are the whole ranking."""
        return self.ties_for(data) == "unordered"

    def estimate(self, compared: Compared, key: PRNGKeyArray, options: Options) -> Estimate:
        location = -mean_ranks(compared)
        return Estimate(location, host_generator(key).permutation(len(location)), location_is="minus the mean rank")


def mean_ranks(compared: Compared) -> np.ndarray:
    """Mean midranks. A ranking of k of the n items in a set has its ranks stretched by (n + 1) / (k + 1)."""
    count, sizes = len(compared.items), np.bincount(compared.set)[compared.set]
    total, listed = np.zeros((2, count))
    for data in compared.data.chunks():
        weight = data.weight[data.row]
        if data.below:
            tail = (data.length + 1 + count) / 2
            total += data.weight @ tail + np.bincount(data.item, weight * (data.midranks() - tail[data.row]), count)
            listed += data.weight.sum()
        else:
            stretch = (sizes[data.item] + 1) / (data.length[data.row] + 1)
            total += np.bincount(data.item, weight * stretch * data.midranks(), count)
            listed += np.bincount(data.item, weight, count)
    # Rounding keeps equal means equal whatever order they were summed in.
    return (total / listed).round(9)
