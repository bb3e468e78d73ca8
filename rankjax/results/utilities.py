"""The distribution of each utility in a fit's own data, under one draw."""

from dataclasses import replace

import numpy as np

from rankjax.data import graph
from rankjax.results.fit import Fit

NAMES = ("location", "noise", "scale", "bias", "effect", "kappa")


class Utilities:
    """`data` has a row for each counted ranking that informed the fit, and lists the items that are unranked below."""

    def __init__(self, fit: Fit) -> None:
        self.draws = fit.estimate.aligned(*NAMES)
        self.compared = part = graph.compared(fit.data, ties_inform="kappa" in self.draws or "tie" in fit.parameters)
        self.data = data = (graph.one_row_each(part) if fit.data.whole_counts else part.data).with_tails()
        self._ranker = data.row if data.ranker is None else data.ranker[data.row]
        if data.group is not None and "bias" in self.draws:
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
