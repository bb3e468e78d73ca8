"""The papers' analyses of a fit."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from jaxtyping import PRNGKeyArray

from rankjax import fitting
from rankjax.data.rankings import Rankings
from rankjax.models.base import Model
from rankjax.results.fit import Fit
from rankjax.results.replicas import PredictedComparisons, predicted_comparisons
from rankjax.truth import measure

__all__ = ["PredictedComparisons", "against_truth", "posterior_odds", "predicted_comparisons", "prior_sensitivity"]


def against_truth(fit: Fit, truth: Sequence[Any], *, key: PRNGKeyArray | None = None) -> dict[str, Any]:
    """Kendall distances to a known order, as in Lee et al.: the model's, Borda's, chance's and each ranker's.

    A pair that a ranker tied, or left unranked below, counts as half wrong, as a guess would. The distance of one
    who saw a subset, or gave several rankings, is scaled to all pairs. `accuracy` is the share of their untied pairs
    that are right. Where there are several sets of items, `sets` has the distances in each.
    """
    return measure(fit, truth, key).to_dict()


def posterior_odds(fit: Fit) -> pd.DataFrame:
    """The odds that the row's location exceeds the column's, in consensus order.

    Half a draw is added to each side, so odds beyond the draws' resolution are large but finite.
    """
    share = fit.superiority().loc[fit.consensus, fit.consensus]
    half = 0.5 / len(fit.ranks)
    return (share + half) / (1 - share + half)


def prior_sensitivity(models: Mapping[str, Model], data: Rankings, **options: Any) -> pd.DataFrame:
    """Each item's location under each named model, in the first one's order. `options` are those of `fit`."""
    found = {
        name: fitting.fit(model, data, **options).items.set_index("item")["location"] for name, model in models.items()
    }
    return pd.concat(found, axis=1)
