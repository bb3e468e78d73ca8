"""Items that a fit never saw, from their features."""

import numpy as np
import pandas as pd

from rankjax.models.base import Estimate


def predict(estimate: Estimate, table: pd.DataFrame, *, ranked: bool) -> pd.DataFrame:
    """Each new item's location and, if `ranked`, the rank that it would take if it alone joined the items seen."""
    draws = estimate.draws.with_roles("mean", "new_item")
    draws = draws.only([name for name, x in draws.quantities.items() if x.axes != ("item_group",)]).pooled()
    average, effects, count = draws.of("new_item"), draws.of("mean", "feature"), table.shape[1]
    assert average is not None and effects is not None  # noqa: PT018
    centred = table.to_numpy() - estimate.feature_means
    location = average[:, None] + effects[:, :count] @ centred.T
    seen = np.sort(-draws.location, axis=1)
    ranks = np.array([np.searchsorted(row, -new) + 1 for row, new in zip(seen, location, strict=True)])
    rank, low, high = np.quantile(ranks, [0.5, 0.025, 0.975], axis=0, method="inverted_cdf")
    mean = np.median(average) + centred @ estimate.effects["effect"][:count]
    found = pd.DataFrame({"item": table.index.astype(str), "location": mean, "location_sd": location.std(axis=0)})
    if ranked:
        found = found.assign(rank_low=low, rank_high=high)
        found.insert(1, "rank", rank)
    return found
