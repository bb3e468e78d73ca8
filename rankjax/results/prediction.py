"""Items that a fit never saw, from their features."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rankjax.data.errors import InputError
from rankjax.data.features import item_table
from rankjax.inference.trace import pooled

if TYPE_CHECKING:
    from rankjax.results.fit import Fit


def predict(fit: Fit, features: Any) -> pd.DataFrame:
    """Each new item's location, and the rank that it would take if it alone joined the items that were seen."""
    names, estimate = fit.data.item_feature_names, fit.estimate
    if not names:
        raise InputError("predicting new items needs a fit with item features")
    if features is None:
        table = pd.DataFrame(fit.data.item_features, list(fit.data.items)).loc[fit.unranked].dropna()
    else:
        table = item_table(features, names)
    draws = pooled(estimate.aligned("location", "effect", "new_item"))
    centred = table.to_numpy() - estimate.feature_means
    location = draws["new_item"][:, None] + draws["effect"][:, : len(names)] @ centred.T
    seen = np.sort(-draws["location"], axis=1)
    ranks = np.array([np.searchsorted(row, -new) + 1 for row, new in zip(seen, location, strict=True)])
    rank, low, high = np.quantile(ranks, [0.5, 0.025, 0.975], axis=0, method="inverted_cdf")
    mean = np.median(draws["new_item"]) + centred @ estimate.effects["effect"][: len(names)]
    found = pd.DataFrame({"item": table.index.astype(str), "location": mean, "location_sd": location.std(axis=0)})
    # Sets were never compared, so a new item has no rank among all of them.
    if not fit.item_set.any():
        found = found.assign(rank_low=low, rank_high=high)
        found.insert(1, "rank", rank)
    return found
