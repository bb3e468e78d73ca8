"""The papers' analyses of a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from rankjax import fitting
from rankjax.data import pairs
from rankjax.data.rankings import Rankings
from rankjax.models.base import Model, interval
from rankjax.models.borda import Borda
from rankjax.results.fit import Fit
from rankjax.results.replicas import PredictedComparisons, predicted_comparisons

__all__ = ["PredictedComparisons", "against_truth", "posterior_odds", "predicted_comparisons", "prior_sensitivity"]


def against_truth(fit: Fit, truth: Sequence[Any], *, key: PRNGKeyArray | None = None) -> dict[str, Any]:
    """Kendall distances to a known order, as in Lee et al.: the model's, Borda's, chance's and each ranker's.

    A pair that a ranker tied, or left unranked below, counts as half wrong, as a guess would. The distance of one
    who saw a subset, or gave several rankings, is scaled to all pairs. `accuracy` is the share of their untied pairs
    that are right.
    """
    data, result = fit.data, {"consensus": fit.consensus_distance_to(truth)}
    index = data.index_of(truth)
    location = np.full(len(data.items), np.nan)
    location[index] = -np.arange(len(index))
    sizes = np.bincount(fit.item_set[np.isin(fit.placed, index)])
    total = int(sizes @ (sizes - 1)) // 2
    right, wrong = pairs.agreement(data, location)
    known = len(index) if data.below else np.add.reduceat(np.isfinite(location[data.item]), data.start[:-1], dtype=int)
    counts = [right, wrong, np.broadcast_to(known * (known - 1) / 2, len(data))]
    if data.ranker is not None:
        counts = [np.bincount(data.ranker, data.weight * x, data.ranker_count) for x in counts]
    elif data.whole_counts:
        counts = [np.repeat(x, data.weight.astype(int)) for x in counts]
    right, wrong, seen = counts
    accuracy = np.divide(right, right + wrong, out=np.full(len(right), 0.5), where=right + wrong > 0)
    distance = (total + (wrong - right) * total / np.maximum(seen, 1e-300)) / 2
    posterior = {"posterior": interval(fit.distance_to(truth))} if "location" in fit.draws else {}
    return {
        **result,
        **posterior,
        "borda": fitting.fit(Borda(), replace(data.without_features(), ties=None), key=key).consensus_distance_to(
            truth
        ),
        "chance": total / 2,
        "rankers": pd.DataFrame({"ranker": data.ranker_labels(), "distance": distance, "accuracy": accuracy}),
    }


def posterior_odds(fit: Fit) -> pd.DataFrame:
    """The odds that the row's location exceeds the column's, in consensus order.

    Half a draw is added to each side, so odds beyond the draws' resolution are large but finite.
    """
    share = fit.superiority().loc[fit.consensus, fit.consensus]
    half = 0.5 / fit.draws["location"][..., 0].size
    return (share + half) / (1 - share + half)


def prior_sensitivity(models: Mapping[str, Model], data: Rankings, **options: Any) -> pd.DataFrame:
    """Each item's location under each named model, in the first one's order. `options` are those of `fit`."""
    found = {
        name: fitting.fit(model, data, **options).items.set_index("item")["location"] for name, model in models.items()
    }
    return pd.concat(found, axis=1)
