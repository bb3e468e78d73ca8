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
from rankjax.results.ranks import discordant_pairs
from rankjax.results.summary import TextTable


@dataclass(frozen=True)
class Distances:
    """Kendall distances to the truth: numbers of pairs in the wrong order."""

    consensus: int
    #: Of each draw, if the fit has draws.
    draws: np.ndarray | None
    borda: int
    #: With the columns "ranker", "distance" and "accuracy".
    rankers: pd.DataFrame
    #: A row for each set of which the truth orders anything: "set", "items", "pairs", "consensus", "borda" and
    #: "median_ranking".
    sets: pd.DataFrame
    #: The true rank within its set of each item that the truth names.
    true_rank: dict[str, int]

    @property
    def pairs(self) -> int:
        return int(self.sets["pairs"].sum())

    def to_dict(self) -> dict[str, Any]:
        posterior = {} if self.draws is None else {"posterior": interval(self.draws)}
        return {
            "consensus": self.consensus,
            **posterior,
            "borda": self.borda,
            "chance": self.pairs / 2,
            "rankers": self.rankers,
            **({"sets": self.sets} if len(self.sets) > 1 else {}),
        }


#: Item names, first to last, or the distances that were measured to them.
Truth = Sequence[Any] | Distances


def measure(fit: Fit, truth: Truth, key: PRNGKeyArray | None = None) -> Distances:
    """The key breaks the Borda count's ties."""
    if isinstance(truth, Distances):
        return truth
    consensus, index = fit.consensus_distance_to(truth), fit.data.index_of(truth)
    borda = fitting.fit(Borda(), replace(fit.data.without_features(), ties=None), key=key)
    draws, counts = fit.distance_to(truth) if fit.estimate.draws else None, _agreement(fit.data, index)
    placed = index[np.isin(index, fit.placed)]
    named = pd.Series(placed).groupby(fit.item_set[fit.positions(placed)])
    sets = _sets(fit, borda, {int(at): own.to_numpy() for at, own in named if len(own) > 1}, counts)  # type: ignore[arg-type]
    by_row = "count" in fit.estimate.rankers or not (fit.estimate.rankers or expands(fit.data))
    rankers = _rankers(fit.data, counts, int(sets["pairs"].sum()), by_row=by_row)
    true_rank = dict(zip((fit.data.items[at] for at in placed), (named.cumcount() + 1).tolist(), strict=True))
    return Distances(consensus, draws, borda.consensus_distance_to(truth), rankers, sets, true_rank)


def _agreement(data: Rankings, index: np.ndarray) -> list[np.ndarray]:
    """For each row: the pairs that it has right, those that it has wrong, and those of the truth that it saw."""
    location = np.full(len(data.items), np.nan)
    location[index] = -np.arange(len(index))
    known = len(index) if data.below else np.add.reduceat(np.isfinite(location[data.item]), data.start[:-1], dtype=int)
    return [*pairs.agreement(data, location), np.broadcast_to(known * (known - 1) / 2, len(data))]


def _scaled(right: np.ndarray, wrong: np.ndarray, seen: np.ndarray, total: int) -> np.ndarray:
    return (total + (wrong - right) * total / np.maximum(seen, 1e-300)) / 2


def _sets(fit: Fit, borda: Fit, orders: dict[int, np.ndarray], counts: list[np.ndarray]) -> pd.DataFrame:
    """`orders` has the true order in each set, as indices into the data's items."""
    item_set = np.full(len(fit.data.items), -1)
    item_set[fit.placed] = fit.item_set
    share = pd.DataFrame({"wrong": _scaled(counts[0], counts[1], counts[2], 1), "weight": fit.data.weight})
    by_set = share.groupby(item_set[fit.data.item[fit.data.start[:-1]]])
    places, rows = [(each, np.argsort(each.order)[None]) for each in (fit, borda)], []
    for at, order in orders.items():
        total, own = len(order) * (len(order) - 1) // 2, by_set.get_group(at)
        wrong = [int(discordant_pairs(place[:, each.positions(order)], 0 * order)[0]) for each, place in places]
        median = np.quantile(own["wrong"], 0.5, weights=own["weight"], method="inverted_cdf")
        rows.append([fit.set_names[at], len(order), total, *wrong, round(float(total * median), 6)])
    return pd.DataFrame(rows, columns=["set", "items", "pairs", "consensus", "borda", "median_ranking"])


def _rankers(data: Rankings, counts: list[np.ndarray], total: int, *, by_row: bool) -> pd.DataFrame:
    if data.ranker is not None:
        counts = [np.bincount(data.ranker, data.weight * x, data.ranker_count) for x in counts]
    elif data.whole_counts and not by_row:
        counts = [np.repeat(x, data.weight.astype(int)) for x in counts]
    right, wrong, seen = counts
    accuracy = np.divide(right, right + wrong, out=np.full(len(right), 0.5), where=right + wrong > 0)
    distance = _scaled(right, wrong, seen, total)
    return pd.DataFrame({"ranker": data.ranker_labels(len(right)), "distance": distance, "accuracy": accuracy})


def table_of_sets(found: Distances) -> TextTable | None:
    if len(found.sets) < 2:
        return None
    shown = found.sets.head(200)
    columns = {name: shown[name] for name in ("set", "pairs", "consensus")} | {"Borda count": shown["borda"]}
    columns["median ranking"] = [f"{x:g}" for x in shown["median_ranking"]]
    return TextTable("Pairs in the wrong order, in each set", columns, ("set",), len(found.sets) - len(shown))
