"""A fit beside a known order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from rankjax import fitting
from rankjax.data import pairs
from rankjax.data.people import expands
from rankjax.data.rankings import Rankings
from rankjax.models.base import interval
from rankjax.models.borda import Borda
from rankjax.results.fit import Fit


@dataclass(frozen=True)
class Distances:
    """Kendall distances to the truth: numbers of pairs in the wrong order."""

    consensus: int
    #: Of each draw, if the fit has draws.
    draws: np.ndarray | None
    borda: int
    #: With the columns "ranker", "distance" and "accuracy".
    rankers: pd.DataFrame
    #: How many of each set's items the truth names.
    set_sizes: np.ndarray

    @property
    def pairs(self) -> int:
        return _pair_count(self.set_sizes)

    def to_dict(self) -> dict[str, Any]:
        posterior = {} if self.draws is None else {"posterior": interval(self.draws)}
        return {
            "consensus": self.consensus,
            **posterior,
            "borda": self.borda,
            "chance": self.pairs / 2,
            "rankers": self.rankers,
        }


#: Item names, first to last, or the distances that were measured to them.
Truth = Sequence[Any] | Distances


def measure(fit: Fit, truth: Truth, key: PRNGKeyArray | None = None) -> Distances:
    """The key breaks the Borda count's ties."""
    if isinstance(truth, Distances):
        return truth
    consensus, index = fit.consensus_distance_to(truth), fit.data.index_of(truth)
    sizes = np.bincount(fit.item_set[fit.positions(index)])
    borda = fitting.fit(Borda(), replace(fit.data.without_features(), ties=None), key=key)
    draws = fit.distance_to(truth) if fit.estimate.draws else None
    by_row = "count" in fit.estimate.rankers or not (fit.estimate.rankers or expands(fit.data))
    rankers = _rankers(fit.data, index, _pair_count(sizes), by_row=by_row)
    return Distances(consensus, draws, borda.consensus_distance_to(truth), rankers, sizes)


def _pair_count(sizes: np.ndarray) -> int:
    return int(sizes @ (sizes - 1)) // 2


def _rankers(data: Rankings, index: np.ndarray, total: int, *, by_row: bool) -> pd.DataFrame:
    location = np.full(len(data.items), np.nan)
    location[index] = -np.arange(len(index))
    right, wrong = pairs.agreement(data, location)
    known = len(index) if data.below else np.add.reduceat(np.isfinite(location[data.item]), data.start[:-1], dtype=int)
    counts = [right, wrong, np.broadcast_to(known * (known - 1) / 2, len(data))]
    if data.ranker is not None:
        counts = [np.bincount(data.ranker, data.weight * x, data.ranker_count) for x in counts]
    elif data.whole_counts and not by_row:
        counts = [np.repeat(x, data.weight.astype(int)) for x in counts]
    right, wrong, seen = counts
    accuracy = np.divide(right, right + wrong, out=np.full(len(right), 0.5), where=right + wrong > 0)
    distance = (total + (wrong - right) * total / np.maximum(seen, 1e-300)) / 2
    return pd.DataFrame({"ranker": data.ranker_labels(len(right)), "distance": distance, "accuracy": accuracy})
