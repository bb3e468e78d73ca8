"""What a fit answers. Its text, its file and its ArviZ tree are built on this, and `Fit` joins them all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from rankjax.data import graph, ragged
from rankjax.data.entries import Entries
from rankjax.data.errors import InputError, check_choice, listing
from rankjax.data.features import item_table, values_by_entry
from rankjax.data.limits import check_memory, check_pair_table
from rankjax.data.rankings import Rankings
from rankjax.inference.diagnostics import classic_rhat
from rankjax.inference.draws import pool
from rankjax.io.atomic import PathLike
from rankjax.io.write import csv_text, write_text
from rankjax.models.base import Estimate
from rankjax.models.predictive import Predictive
from rankjax.results import prediction, tables
from rankjax.results.ranks import discordant_pairs, ranks_within, superiority
from rankjax.runtime.random import host_generator


def records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """The rows, without their missing values, which strict JSON cannot hold."""
    rows = table.to_dict("records")
    if not table.isna().any(axis=None):
        return rows
    return [{name: value for name, value in row.items() if pd.notna(value)} for row in rows]


@dataclass(frozen=True, eq=False, repr=False)
class Answers:
    """See `Fit`."""

    #: The model's name, and the settings, options and key that reproduce the fit.
    model: str
    settings: dict[str, Any]
    data: Rankings
    #: The indices of the items that have a place, and the set of each.
    placed: np.ndarray
    item_set: np.ndarray
    estimate: Estimate

    @property
    def converged(self) -> bool:
        return self.estimate.converged

    @property
    def parameters(self) -> dict[str, dict[str, float]]:
        """The mean and 95% interval of each parameter that belongs to no item or ranker."""
        return self.estimate.parameters

    @property
    def consensus(self) -> list[str]:
        """Item names, first to last, set after set."""
        return self._names[self.order].tolist()

    @property
    def sets(self) -> list[list[str]]:
        """The consensus of each set of items. Different sets were never compared with each other."""
        ends = np.cumsum(np.bincount(self.item_set))[:-1]
        return [names.tolist() for names in np.split(self._names[self.order], ends)]

    @cached_property
    def set_names(self) -> list[str]:
        """Each set's task, if a long table gave it one to itself, and otherwise its number, as in "set 2"."""
        task = dict(self.data.tasks)
        names = pd.Series([task.get(items[0]) for items in self.sets], dtype=object)
        numbers = pd.Series([f"set {at + 1}" for at in range(len(names))])
        return names.mask(names.isna() | names.duplicated(keep=False), numbers).tolist()

    @property
    def unranked(self) -> list[str]:
        """The items that nobody ranked against another. They have no place."""
        return np.delete(np.array(self.data.items, object), self.placed).tolist()

    @cached_property
    def warnings(self) -> list[str]:
        """Everything that should be read with the result."""
        found = [*self.estimate.warnings, *self.estimate.notes]
        if self.item_set.any():
            named = "; ".join(f"set {number}: {listing(names, 3)}" for number, names in enumerate(self.sets[:6], 1))
            named += "; ..." if len(self.sets) > 6 else ""
            named = listing(self.set_names) if self.data.tasks else named
            found.append(
                f"The items fall into {len(self.sets):,} sets that were never compared with each other, and are "
                f"ranked within each ({named})."
            )
        if self.unranked:
            found.append(f"Nobody ranked these against another item, so they have no place: {listing(self.unranked)}.")
        if (tied := self._tie_span[0] < self._tie_span[1]).any():
            found.append(
                f"These items share a rank, and their order is random: {listing(self._names[self.order][tied])}."
            )
        return found

    @cached_property
    def items(self) -> pd.DataFrame:
        """A row for each item, first to last. `rank_low` and `rank_high` bound a 95% interval."""
        columns = {"location": self.estimate.location} | self.estimate.items
        ranks = self.ranks if self.estimate.draws else None
        table = tables.item_table(self._names, self.item_set, self.order, self._tie_span, columns, ranks)
        if self.data.tasks and "set" in table:
            table.insert(2, "task", [self.set_names[number - 1] for number in table["set"]])
        return table

    @cached_property
    def rankers(self) -> pd.DataFrame:
        """A row for each ranker, if the model gives each a noise or a camp. Lower noise is more reliable.

        `careless` is the probability that their rankings say nothing about the items. Where counts add up to millions,
        a row is one of the data, and describes each of its `count` rankers.
        """
        table = pd.DataFrame(self.estimate.rankers)
        table.insert(0, "ranker", list(self.data.ranker_labels(len(table)) if len(table) else ()))
        return table

    @cached_property
    def camps(self) -> pd.DataFrame:
        """For the model of tastes: a row for each camp, largest first, with its share of the population."""
        table = pd.DataFrame(self.estimate.camps, columns=["share", "share_low", "share_high"], dtype=float)
        table.insert(0, "camp", np.arange(len(table)) + 1)
        return table

    @cached_property
    def utilities(self) -> pd.DataFrame:
        """For the model of tastes: each ranker's own utility for each item, in the units of the locations."""
        found = {name: x.T.ravel().astype(float) for name, x in self.estimate.utilities.items()}
        rankers = np.array(self.data.ranker_labels() if found else (), object)
        names = {"ranker": rankers.repeat(len(self.placed)), "item": np.tile(self._names, len(rankers))}
        return pd.DataFrame(names | found, columns=[*names, "utility", "utility_sd"])

    @cached_property
    def biases(self) -> pd.DataFrame:
        """A row for each (item, group) pair that was seen, if the model has biases."""
        table = pd.DataFrame(self.estimate.biases)
        if table.empty:
            return table
        return table.assign(
            item=self._names[table["item"]], group=np.array(self.data.group_names, object)[table["group"]]
        )

    @cached_property
    def effects(self) -> pd.DataFrame:
        """A row for each feature: how much one unit of it adds to a utility, with a 95% interval."""
        data = self.data
        kinds = ["item"] * len(data.item_feature_names) + ["ranking"] * len(data.feature_names)
        names = {"feature": list(data.item_feature_names + data.feature_names), "of": kinds}
        return pd.DataFrame(names | {name: np.asarray(x, float) for name, x in self.estimate.effects.items()})

    def predict(self, features: Any = None) -> pd.DataFrame:
        """Where new items would stand, given a table of their item features.

        By default they are the data's items that have features but that nobody ranked.
        """
        names = self.data.item_feature_names
        if not names:
            raise InputError("predicting new items needs a fit with item features")
        if features is None:
            table = pd.DataFrame(self.data.item_features, list(self.data.items)).loc[self.unranked].dropna()
        else:
            table = item_table(features, names)
        # Sets were never compared, so a new item has no rank among all of them.
        return prediction.predict(self.estimate, table, ranked=not self.item_set.any())

    @cached_property
    def draws(self) -> dict[str, np.ndarray]:
        """(chain, draw, ...) arrays, by name."""
        draws = self.estimate.draws
        return {
            name: self._widen(values, 2 + axes.index("item"))
            if "item" in (axes := draws.quantities[name].axes)
            else values
            for name, values in draws.values.items()
        }

    @property
    def log_likelihood(self) -> float | None:
        """Of all the data, at the estimate of a maximum-likelihood model."""
        return self.estimate.scores.get("log_likelihood")

    @property
    def trace(self) -> dict[str, np.ndarray]:
        """The course of MC-EM: each batch's last iteration, and its mean (batch, item) locations and scales."""
        return {
            name: values if values.ndim == 1 else self._widen(values) for name, values in self.estimate.trace.items()
        }

    @cached_property
    def diagnostics(self) -> dict[str, Any]:
        """Convergence figures. `rhat_ranks` is Lee et al.'s: the largest classic R-hat of a consensus rank."""
        chains = self.estimate.diagnostics.get("chains", 1)
        if chains < 2:
            return self.estimate.diagnostics
        rhat = classic_rhat(self.ranks.reshape(chains, -1, len(self.placed)))
        return self.estimate.diagnostics | {"rhat_ranks": float(rhat.max())}

    @cached_property
    def predictive(self) -> Predictive:
        if self.estimate.predictive is None:
            raise InputError(f"{self.model} gives an order only, and no probabilities")
        return self.estimate.predictive()

    def pairwise(self, items: Sequence[Any] | None = None) -> pd.DataFrame:
        """P(a new ranker puts the row's item before the column's), for all items or those named. It has no ties."""
        index = np.arange(len(self.data.items)) if items is None else self.data.order_of(items)
        among = self.positions(index)
        return self._matrix(self.predictive.pairwise(among), among, index)

    def correlations(self) -> pd.DataFrame:
        """For the model of tastes: how a ranker's utilities go together, once their mean is taken from each."""
        if not self.estimate.utilities:
            raise InputError(f"{self.model} has no tastes that go together; fit the model 'tastes'")
        same = self.item_set[:, None] == self.item_set[None]
        centring = np.eye(len(same)) - same / same.sum(axis=1)
        covariance = centring @ self.predictive.covariance() @ centring  # type: ignore[attr-defined]
        correlation = covariance / np.sqrt(np.outer(*[np.diag(covariance)] * 2))
        return self._matrix(correlation, np.arange(len(same)), np.arange(len(self.data.items)), diagonal=1)

    def superiority(self) -> pd.DataFrame:
        """P(the row's location is higher than the column's), given the data."""
        count = len(self.placed)
        check_pair_table(count, bytes_each=16)
        return self._matrix(superiority(self.ranks), np.arange(count), np.arange(len(self.data.items)))

    def rank_probabilities(self, items: Sequence[Any] | None = None) -> pd.DataFrame:
        """P(the row's item has the column's rank in the consensus) given the data, for all items or those named."""
        index = np.arange(len(self.data.items)) if items is None else self.data.index_of(items)
        among, longest = self.positions(index), int(np.bincount(self.item_set).max())
        check_memory("a table of items and ranks", 16 * longest * len(index))
        table = np.full((len(index), longest), np.nan)
        for row, position in zip(np.flatnonzero(np.isin(index, self.placed)), among, strict=True):
            table[row] = np.bincount(self.ranks[:, position] - 1, minlength=longest) / len(self.ranks)
        return pd.DataFrame(table, index=[self.data.items[at] for at in index], columns=range(1, longest + 1))

    def distance_to(self, truth: Sequence[Any]) -> np.ndarray:
        """For each draw, the number of pairs that it orders against `truth`: item names, first to last.

        Only pairs that `truth` names, within one set, count. A model without draws gives one value.
        """
        return self._distance(self.ranks if self.estimate.draws else self._places, truth)

    def consensus_distance_to(self, truth: Sequence[Any]) -> int:
        """The number of pairs that the consensus orders against `truth`."""
        return int(self._distance(self._places, truth)[0])

    def log_prob(self, data: Rankings) -> np.ndarray:
        """The log-probability that a new ranker gives each ranking, not multiplied by its count.

        Items are matched by name. Ties are unordered, except under Davidson's model.
        """
        # An item that the fit's data never ranked may stay unranked here too.
        listed = {data.items[index] for index in np.unique(data.item)}
        mentioned = listed | (set(data.items) - set(self.unranked) if data.below else set())
        if unknown := sorted(mentioned - set(self._names)):
            raise InputError(f"the fit has no location for {listing(unknown)}")
        data = data.reindexed(self._names.tolist())
        if names := self.data.feature_names:
            data = replace(data, features=values_by_entry(data, names), feature_names=names)
        if (spanning := graph.spans_sets(data, self.item_set)).any():
            raise InputError(
                "this ranking mixes sets of items that the fit never compared", row=int(spanning.argmax()) + 1
            )
        return self.predictive.log_prob(data)

    def simulate(self, key: PRNGKeyArray, n: int) -> Rankings:
        """Rankings by `n` new rankers. Each ranks all items, with one ranking for each set."""
        if n < 1:
            raise InputError(f"n must be at least 1, not {n}")
        check_memory(f"simulating {n:,} rankers", 100 * n * len(self.placed))
        generator, sets = host_generator(key), int(self.item_set.max()) + 1
        ranks = np.empty((n, len(self.placed)))
        for index in range(sets):
            members = np.flatnonzero(self.item_set == index)
            ranks[:, members] = self.predictive.sample(generator, n, members)
        row = np.arange(n)[:, None] * sets + self.item_set
        listed, item = ~np.isnan(ranks), np.broadcast_to(self.placed, ranks.shape)
        entries = Entries(
            self.data.items, n * sets, row[listed], item[listed], ranks[listed], distinct=True, declared=True
        )
        return Rankings.from_entries(
            entries, unranked="absent", rankers=np.repeat(np.arange(n) + 1, sets) if sets > 1 else None
        )

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON. A key that the model has no value for is left out."""
        data = self.data
        counts = {
            "rankings": data.total,
            "items": len(data.items),
            "rankers": data.ranker_count,
            "skipped": data.skipped,
        }
        optional = {
            "unranked_items": self.unranked,
            "rankers": records(self.rankers),
            "camps": self.camps.to_dict("records"),
            "biases": self.biases.to_dict("records"),
            "effects": self.effects.to_dict("records"),
            "predicted_items": self.predict().to_dict("records") if data.item_feature_names else None,
            "parameters": self.parameters,
            "diagnostics": self.diagnostics,
        }
        return {
            "model": self.model,
            "converged": self.converged,
            "warnings": self.warnings,
            "data": counts | ({"read_as": list(data.notes)} if data.notes else {}),
            "items": self.items.to_dict("records"),
            **self.estimate.scores,
            **{name: value for name, value in optional.items() if value},
        }

    def to_csv(self, path: PathLike, table: str = "items") -> None:
        """Write a table as CSV: "items", "rankers", "camps", "utilities", "biases", "effects", "pairwise",
        "superiority" or "rank_probabilities".

        A name that a spreadsheet would run as a formula gets a leading apostrophe.
        """
        matrices = ("pairwise", "superiority", "rank_probabilities")
        check_choice("table", table, ("items", "rankers", "camps", "utilities", "biases", "effects", *matrices))
        values = getattr(self, table)
        write_text(
            path,
            csv_text(values().rename_axis("item"), index=True) if table in matrices else csv_text(values),
        )

    @cached_property
    def _names(self) -> np.ndarray:
        return np.array(self.data.items, object)[self.placed]

    @cached_property
    def order(self) -> np.ndarray:
        """The consensus, as positions among the items that have a place."""
        tiebreak = np.arange(len(self.placed)) if self.estimate.tiebreak is None else self.estimate.tiebreak
        return np.lexsort((tiebreak, -self.estimate.location, self.item_set))

    @property
    def _places(self) -> np.ndarray:
        return np.argsort(self.order)[None]

    @cached_property
    def _tie_span(self) -> tuple[np.ndarray, np.ndarray]:
        """The first and last place that each item of the consensus shares."""
        place = ragged.positions(np.bincount(self.item_set)) + 1
        if self.estimate.tiebreak is None:
            return place, place
        first = np.flatnonzero(ragged.changes(self.item_set[self.order], self.estimate.location[self.order]))
        size = np.diff(first, append=len(place))
        return np.repeat(place[first], size), np.repeat(place[first] + size - 1, size)

    @cached_property
    def ranks(self) -> np.ndarray:
        """Each draw's (sample, item) ranks, over the items that have a place."""
        if not self.estimate.draws:
            raise InputError(f"{self.model} gives one order, and no uncertainty about it")
        return ranks_within(pool(self.estimate.draws.location), self.item_set)

    def positions(self, index: np.ndarray) -> np.ndarray:
        """From indices into the data's items to positions among those that have a place, leaving out the others."""
        return np.searchsorted(self.placed, index[np.isin(index, self.placed)])

    def _distance(self, ranks: np.ndarray, truth: Sequence[Any]) -> np.ndarray:
        column = self.positions(self.data.order_of(truth))
        return discordant_pairs(ranks[:, column], self.item_set[column])

    def _widen(self, values: np.ndarray, axis: int = -1) -> np.ndarray:
        """From an axis over the placed items to one over all items."""
        if len(self.placed) == len(self.data.items):
            return values
        values = np.moveaxis(values, axis, -1)
        wide = np.full((*values.shape[:-1], len(self.data.items)), np.nan, values.dtype)
        wide[..., self.placed] = values
        return np.moveaxis(wide, -1, axis)

    def _matrix(self, values: np.ndarray, among: np.ndarray, index: np.ndarray, diagonal: float = 0.5) -> pd.DataFrame:
        """From values for some of the placed items, to a table of the data's items at `index`."""
        np.fill_diagonal(values, diagonal)
        values[self.item_set[among, None] != self.item_set[None, among]] = np.nan
        table = pd.DataFrame(values, self._names[among].tolist(), self._names[among].tolist(), copy=False)
        names = [self.data.items[at] for at in index]
        return table.reindex(index=names, columns=names)
