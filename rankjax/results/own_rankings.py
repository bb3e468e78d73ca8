"""A fit's own rankings, and the distribution of each of their utilities under one draw."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from rankjax.data import blocs, graph, rankers
from rankjax.data.people import people
from rankjax.data.rankings import Rankings
from rankjax.inference.draws import CARELESS_NOISE, OF_UTILITIES, Draws, Quantity
from rankjax.kernels.mean import mean_utility, on_host
from rankjax.models.predictive import Utilities
from rankjax.results.answers import Answers


class OwnRankings:
    """`data` has a row for each counted ranking that informed the fit, and lists the items that are unranked below.

    With a generator, it is a random sample of those rankings if they have more than `most` entries, and it leaves
    out any blocs that the fit set aside.
    """

    def __init__(self, fit: Answers, generator: np.random.Generator | None = None, most: float = np.inf) -> None:
        estimate = fit.estimate
        self.compared = part = graph.compared(
            fit.data, ties_inform=estimate.predictive is not None and fit.predictive.explains_ties
        )
        shared_rows = "count" in estimate.rankers
        described = any("ranker" in quantity.axes for quantity in estimate.draws.quantities.values())
        who = people(part, expand=fit.data.whole_counts and not shared_rows) if described else None
        data = part.data if who is None else who.data
        aside = blocs.members(data) if generator is not None and "blocs" in estimate.allows else None
        kept = None if aside is None else ~aside[rankers.ranker_of(data)]
        data = data if who is None else replace(data, ranker=who.ranker)
        data = data if kept is None else data.take(kept)
        length = len(data.items) if data.below else np.average(data.length, weights=data.weight)
        count = int(np.clip(most / length, 20, max(data.total, 20)))
        self.sampled = generator is not None and (count < data.total or not (data.whole_counts or data.survey))
        if generator is not None and self.sampled:
            data = _sample(data, count, generator)
        self.data = data = (data.expanded() if data.whole_counts else data).with_tails()
        self._fit, self._location = fit, estimate.location
        #: Each entry's index along the axes that a noise may have.
        self._index = {"item": data.item} | ({} if data.ranker is None else {"ranker": data.ranker[data.row]})
        #: Where a row stands for many, each of its rankers here takes one of its draws at random, and has no repeats.
        self._rows = estimate.draws.only([x for x, y in estimate.draws.quantities.items() if "ranker" in y.axes])
        self._row = data.ranker if shared_rows else None
        if shared_rows:
            self.data, self._index["ranker"] = replace(data, ranker=None), data.row

        features = data.features
        if part.standardisation is not None and features is not None:
            features = features * part.standardisation.unit[len(data.item_feature_names) :]
        self._spreading = on_host(data.item, features)
        if estimate.biases and data.group is not None:
            item, group, items = estimate.biases["item"], estimate.biases["group"], np.int64(len(data.items))
            item_group = np.searchsorted(group * items + item, data.group[data.row] * items + data.item)
            self._spreading = on_host(item_group, features, item)

    def replicas(self, count: int, generator: np.random.Generator, *, typical: bool = False) -> Iterator[np.ndarray]:
        """Each entry's tier in so many replicas of the data, each under another draw. `typical` rankers are alike."""
        draws = self._fit.estimate.draws.with_roles(*OF_UTILITIES)
        samples = draws.only(
            [name for name, x in draws.quantities.items() if not (typical and "ranker" in x.axes)]
        ).pooled()
        for at in (np.arange(count) * (len(samples.location) if samples else 0) // count).tolist():
            yield self._fit.predictive.replicate(self.data, self.utilities(samples.sample(at), generator), generator)

    def utilities(self, sample: Draws, generator: np.random.Generator | None = None) -> Utilities:
        """Under one sample of the draws or, for a fit without draws, at its estimate.

        Rankers' tastes are not kept. With a generator they are drawn afresh, and otherwise they join the noise.
        """
        if self._row is not None and sample.of("noise", "ranker") is not None:
            pooled = self._rows.pooled()
            draw = (generator or np.random.default_rng(0)).integers(len(pooled.values["noise"]), size=len(self._row))
            sample |= Draws({name: values[draw, self._row] for name, values in pooled.values.items()})
        addends, noise = [] if sample else [("item", self._location)], np.ones(len(self.data.item), np.float32)
        honest = np.ones_like(noise)
        if (careless := sample.of("careless", "ranker")) is not None:
            honest = 1 - careless[self._index["ranker"]]
            noise = np.where(honest > 0, noise, noise / CARELESS_NOISE)
        for name, quantity in sample.quantities.items():
            values = sample.values[name]
            if quantity.role == "mean":
                addends.append((quantity.axes[0], values))
            elif quantity.role == "noise":
                noise = noise * values[self._index[quantity.axes[0]]]
            elif quantity.role == "personal":
                values = values if (stretch := sample.of("stretch", "ranker")) is None else values / stretch
                addends.append(("entry", (values - sample.location[:, None])[self.data.item, self._index["ranker"]]))
            elif quantity.role == "effect":
                addends.append(("entry", self._departure(sample, quantity, values, honest)))
        if (taste := sample.of("taste")) is not None and generator is not None:
            addends.append(("entry", generator.normal(0, taste, len(noise))[self.ranker_item]))
        elif taste is not None:
            noise = np.hypot(noise, taste)
        own_kappa = sample.of("kappa", "ranker")
        kappa = sample.of("kappa") if own_kappa is None else own_kappa[self._index["ranker"][1:]]
        return Utilities(mean_utility(addends, self._spreading, honest), noise, kappa)

    @cached_property
    def ranker_item(self) -> np.ndarray:
        """For each entry, a number from 0 that the entries of the same ranker and item share."""
        return pd.factorize(rankers.ranker_items(self.data))[0]

    def _departure(self, sample: Draws, quantity: Quantity, own: np.ndarray, honest: np.ndarray) -> np.ndarray:
        """What the rankers' own effects of a feature add to the shared one."""
        effects, features = sample.of("mean", "feature"), self._spreading.features
        assert effects is not None and features is not None and quantity.feature is not None  # noqa: PT018
        values = features[quantity.feature - len(self.data.item_feature_names)]
        return (own[self._index["ranker"]] - honest * effects[quantity.feature]) * values


def _sample(data: Rankings, count: int, generator: np.random.Generator) -> Rankings:
    """About so many rankings. Where rankers give several, it takes more from each of fewer, to keep their repeats."""
    if not data.survey and (data.weight != 1).any():
        rows = generator.choice(len(data), count, p=data.weight / data.total)
        return replace(data.take(rows), weight=np.ones(count))
    rows = np.arange(len(data))
    if rankers.repeats(data):
        share = max(count / len(data), 50 / data.ranker_count)
        rows = rows[(generator.permutation(data.ranker_count) < share * data.ranker_count)[data.ranker]]
    return data.take(generator.choice(rows, min(count, len(rows)), replace=False))
