"""The distribution of each utility in a fit's own data, under one draw."""

from dataclasses import replace

import numpy as np

from rankjax.data import graph
from rankjax.results.fit import Fit

NAMES = ("location", "noise", "scale", "bias", "effect", "kappa")


class Utilities:
    """`data` has a row for each counted ranking that informed the fit, and lists the items that are unranked below.

    With a generator, it is a random sample of those rankings if they have more than `most` entries.
    """

    def __init__(self, fit: Fit, generator: np.random.Generator | None = None, most: float = np.inf) -> None:
        ties_inform = "kappa" in fit.estimate.draws or "tie" in fit.parameters
        self.compared = part = graph.compared(fit.data, ties_inform=ties_inform)
        data = graph.one_row_each(part) if "noise" in fit.estimate.draws else part.data
        ranker = np.arange(len(data)) if data.ranker is None else data.ranker
        length = len(data.items) if data.below else np.average(data.length, weights=data.weight)
        count = int(np.clip(most / length, 20, max(data.total, 20)))
        self.sampled = generator is not None and (count < data.total or not data.whole_counts)
        if generator is not None and self.sampled:
            once = (data.weight == 1).all()
            rows = generator.choice(len(data), count, replace=not once, p=None if once else data.weight / data.total)
            data, ranker = replace(data.take(rows), weight=np.ones(count)), ranker[rows]
        self.data = data = (data.expanded() if data.whole_counts else data).with_tails()
        self._ranker = ranker[data.row] if "noise" in fit.estimate.draws else None
        if data.group is not None and "bias" in fit.estimate.draws:
            cells = fit.estimate.biases["group"].astype(np.int64) * len(data.items) + fit.estimate.biases["item"]
            self._cell = np.searchsorted(cells, data.group[data.row].astype(np.int64) * len(data.items) + data.item)
        if part.design is not None and data.features is not None:
            self.data = replace(data, features=data.features * part.design.unit[len(data.item_feature_names) :])

    def at(self, draw: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Each entry's mean and standard deviation, from values with any leading axes."""
        data = self.data
        mean = draw["location"][..., data.item]
        if "bias" in draw:
            mean = mean + draw["bias"][..., self._cell]
        if data.features is not None:
            mean = mean + draw["effect"][..., len(data.item_feature_names) :] @ data.features.T
        if "noise" in draw:
            return mean, draw["noise"][..., self._ranker]
        return mean, draw["scale"][..., data.item] if "scale" in draw else np.ones_like(mean)
