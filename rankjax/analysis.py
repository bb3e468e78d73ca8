"""The papers' analyses of a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from rankjax import fitting
from rankjax.data import pairs, ragged
from rankjax.data.errors import InputError
from rankjax.data.rankings import Rankings
from rankjax.inference.devices import host_generator
from rankjax.inference.trace import pooled
from rankjax.models.base import Model, interval
from rankjax.models.borda import Borda
from rankjax.models.predictive import evenly
from rankjax.results.fit import Fit
from rankjax.results.utilities import Utilities


def against_truth(fit: Fit, truth: Sequence[Any], *, key: PRNGKeyArray | None = None) -> dict[str, Any]:
    """Kendall distances to a known order, as in Lee et al.: the model's, Borda's, chance's and each ranker's.

    A pair that a ranker tied, left out or never saw counts as half wrong, as a guess would. Rankers who gave
    several rankings, or ranked subsets, are better compared by `accuracy`: the share of their own pairs that
    are right.
    """
    data, result = fit.data, {"consensus": fit.consensus_distance_to(truth)}
    index = data.index_of(truth)
    location = np.full(len(data.items), np.nan)
    location[index] = -np.arange(len(index))
    sizes = np.bincount(fit.item_set[np.isin(fit.placed, index)])
    total = int(sizes @ (sizes - 1)) // 2
    right, wrong = pairs.agreement(data, location)
    if data.ranker is not None:
        right, wrong = (np.bincount(data.ranker, data.weight * x, data.ranker_count) for x in (right, wrong))
    elif data.whole_counts:
        right, wrong = (np.repeat(x, data.weight.astype(int)) for x in (right, wrong))
    accuracy = np.divide(right, right + wrong, out=np.full(len(right), 0.5), where=right + wrong > 0)
    distance = wrong + (total - right - wrong) / 2 if (right + wrong <= total).all() else total * (1 - accuracy)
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


@dataclass(frozen=True)
class PredictedComparisons:
    """How many of the untied pairs within rankings the consensus puts in the order that was seen."""

    predicted: float
    comparisons: float
    #: The same share in each replica of the data, drawn from the posterior with the same rankers and groups.
    replicated: np.ndarray

    @property
    def share(self) -> float:
        return self.predicted / self.comparisons

    @property
    def p_value(self) -> float:
        """The share of replicas that are predicted no better. Near 0 or 1, the model misdescribes the data."""
        return float(np.mean(self.replicated <= self.share))


def predicted_comparisons(fit: Fit, *, key: PRNGKeyArray, replicas: int = 500) -> PredictedComparisons:
    """Johnson et al.'s share of comparisons predicted, with its posterior predictive check."""
    if not fit.estimate.strides:
        raise InputError(f"this check needs the posterior of a Thurstonian model, not {fit.model}")
    utilities = Utilities(fit)
    data, consensus, generator = utilities.data, fit.estimate.location, host_generator(key)
    draws = pooled(utilities.draws)

    def replica(at: int) -> Rankings:
        utility = generator.normal(*utilities.at({name: values[at] for name, values in draws.items()}))
        order = np.lexsort((-utility, data.row))
        apart = ragged.changes(data.row, data.tier)
        if "kappa" in draws:
            gap = -np.diff(utility[order], prepend=np.inf)
            apart = np.where(data.in_tail, apart, gap > draws["kappa"][at] * generator.exponential(size=len(gap)))
        return replace(data, item=data.item[order], tier=np.cumsum(apart))

    def counts(rankings: Rankings) -> tuple[float, float]:
        right, wrong = pairs.agreement(rankings, consensus)
        return float(right.sum()), float(right.sum() + wrong.sum())

    shares = np.array([counts(replica(at)) for at in evenly(len(draws["location"]), replicas)])
    shares = shares[shares[:, 1] > 0]
    return PredictedComparisons(*counts(data), shares[:, 0] / shares[:, 1])


def prior_sensitivity(models: Mapping[str, Model], data: Rankings, **options: Any) -> pd.DataFrame:
    """Each item's location under each named model, in the first one's order. `options` are those of `fit`."""
    found = {
        name: fitting.fit(model, data, **options).items.set_index("item")["location"] for name, model in models.items()
    }
    return pd.concat(found, axis=1)
