"""A fit's own rankings, and the distribution of each of their utilities under one draw."""

from dataclasses import replace

import numpy as np

from rankjax.data import graph
from rankjax.inference.draws import Draws
from rankjax.kernels.mean import mean_utility, on_host
from rankjax.models.predictive import Utilities
from rankjax.results.answers import Answers


class OwnRankings:
    """`data` has a row for each counted ranking that informed the fit, and lists the items that are unranked below.

    With a generator, it is a random sample of those rankings if they have more than `most` entries.
    """

    def __init__(self, fit: Answers, generator: np.random.Generator | None = None, most: float = np.inf) -> None:
        estimate = fit.estimate
        self.compared = part = graph.compared(
            fit.data, ties_inform=estimate.predictive is not None and fit.predictive.explains_ties
        )
        data = graph.one_row_each(part) if estimate.rankers else part.data
        data = replace(data, ranker=np.arange(len(data))) if estimate.rankers and data.ranker is None else data
        length = len(data.items) if data.below else np.average(data.length, weights=data.weight)
        count = int(np.clip(most / length, 20, max(data.total, 20)))
        self.sampled = generator is not None and (count < data.total or not data.whole_counts)
        if generator is not None and self.sampled:
            once = (data.weight == 1).all()
            rows = generator.choice(len(data), count, replace=not once, p=None if once else data.weight / data.total)
            data = replace(data.take(rows), weight=np.ones(count))
        self.data = data = (data.expanded() if data.whole_counts else data).with_tails()
        self._location = estimate.location
        #: Each entry's index along the axes that a noise may have.
        self._index = {"item": data.item} | ({} if data.ranker is None else {"ranker": data.ranker[data.row]})

        features = data.features
        if part.standardisation is not None and features is not None:
            features = features * part.standardisation.unit[len(data.item_feature_names) :]
        self._spreading = on_host(data.item, features)
        if estimate.biases and data.group is not None:
            item, group, items = estimate.biases["item"], estimate.biases["group"], np.int64(len(data.items))
            item_group = np.searchsorted(group * items + item, data.group[data.row] * items + data.item)
            self._spreading = on_host(item_group, features, item)

    def utilities(self, sample: Draws) -> Utilities:
        """Under one sample of the draws or, for a fit without draws, at its estimate."""
        addends, noise = [] if sample else [("item", self._location)], np.ones(len(self.data.item), np.float32)
        for name, quantity in sample.quantities.items():
            if quantity.role == "mean":
                addends.append((quantity.axes[0], sample.values[name]))
            elif quantity.role == "noise":
                noise = noise * sample.values[name][self._index[quantity.axes[0]]]
        kappa = sample.of("kappa")
        return Utilities(mean_utility(addends, self._spreading), noise, None if kappa is None else float(kappa))
