"""Checks for the patterns in real rankings that make a model mislead. One fails if the fit does not allow for it.

Three of them compare residuals, which are scaled ranks less their expectation, in the data and in replicas of it.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from rankjax.data import blocs, graph, ragged, rankers
from rankjax.data.errors import listing
from rankjax.data.graph import Compared
from rankjax.data.rankings import Rankings
from rankjax.data.schedule import Schedule
from rankjax.results.answers import Answers
from rankjax.results.own_rankings import OwnRankings

_MOST_ENTRIES, _REPLICAS, _CAMP_ITEMS = 10_000, 30, 40
# The chance of a false alarm that each comparison with replicas allows.
_LEVEL = 0.01
# Large data departs from any model, so a pattern must also be this large: the rise in the residuals' leading
# eigenvalue, the ratio of an item's variance to that expected, and the correlation between a ranker's repeats.
_LEAST_CAMPS, _LEAST_RATIO, _LEAST_CORRELATION = 0.3, 1.3, 0.03


class Check(NamedTuple):
    check: str
    passed: bool
    message: str


def checks(fit: Answers) -> pd.DataFrame:
    allows, generator = fit.estimate.allows, np.random.default_rng(0)
    own = None if fit.estimate.predictive is None else OwnRankings(fit, generator, _MOST_ENTRIES)
    part = graph.compared(fit.data) if own is None else own.compared
    screened = blocs.find(*blocs.screened(part.data))
    found = [_blocs(part.data, screened, allowed="blocs" in allows, personal="camps" in allows)]
    if own is not None:
        residuals = _residuals(own, generator)
        found += [
            _camps(own.data, residuals, split=screened.split, allowed="camps" in allows),
            _divisive(own.data, residuals, allowed="divisive" in allows),
            _dependence(own, residuals, allowed="dependence" in allows),
        ]
    return pd.DataFrame([*found, _schedule(part, allowed="schedule" in allows)])


def _residuals(own: OwnRankings, generator: np.random.Generator) -> np.ndarray:
    """(1 + replica, entry), for the data first."""
    data = own.data

    def ranks(tiers: Iterable[np.ndarray]) -> np.ndarray:
        """From tiers that are numbered through all rankings, to midranks that are."""
        return np.array([(np.cumsum(size := np.bincount(tier)) - size / 2)[tier] for tier in tiers])

    # A ranker's own expectation was fitted to the data and not to the replicas, so a typical ranker's is used.
    expected = ranks(own.replicas(_REPLICAS // 2, generator, typical=True)).mean(axis=0)
    seen = ranks([np.cumsum(ragged.changes(data.row, data.tier)), *own.replicas(_REPLICAS, generator)])
    residuals = (seen - expected) * (np.sqrt(data.weight) / data.length)[data.row]
    # A replica's parameters are a draw, so its items' mean residuals are further from 0 than the data's.
    items = _members(data.item, len(data.items))
    return residuals - (residuals @ items / np.maximum(items.sum(axis=0), 1))[:, data.item]


def _members(index: np.ndarray, count: int) -> sparse.csr_array:
    """The (entry, index) matrix that sums by index."""
    return sparse.csr_array((np.ones(len(index)), index, np.arange(len(index) + 1)), shape=(len(index), count))


def _beyond_chance(statistic: np.ndarray, tests: int = 1) -> np.ndarray:
    """Whether the data's value, the first, is above what the replicas' mean and spread allow."""
    replicas = statistic[1:]
    reach = special.stdtrit(len(replicas) - 1, 1 - _LEVEL / tests) * np.sqrt(1 + 1 / len(replicas))
    return statistic[0] > replicas.mean(axis=0) + reach * replicas.std(axis=0, ddof=1)


def _blocs(data: Rankings, screened: blocs.Blocs, *, allowed: bool, personal: bool) -> Check:
    if not screened.found:
        return Check("blocs", True, "No minority gives one and the same answer against the rest.")
    largest, count = screened.found[0], len(screened.found)
    answer = data.in_words(int(np.argmax(rankers.ranker_of(data) == largest.ranker)))
    answer = answer if len(answer) <= 120 else f"{answer[:110].rpartition(' > ')[0]} > ..."
    others = f", as do {sum(bloc.size for bloc in screened.found[1:]):,} in other blocs" if count > 1 else ""
    seen = f"{largest.size:,} rankers give one answer that the rest contradict ({answer}){others}."
    if personal:
        return Check("blocs", True, f"{seen} This fit takes that for their taste, and counts them like anyone else.")
    if screened.split:
        return Check(
            "blocs",
            False,
            f"{seen} Such blocs hold most rankers, so no one consensus fits; use --model tastes --camps auto.",
        )
    if allowed:
        return Check("blocs", True, f"{seen} This fit counts them as careless.")
    remedy = "Leave their rows out." if data.survey else "The default model, thurstonian, sets them aside."
    return Check("blocs", False, f"{seen} They distort this fit. {remedy}")


def _camps(data: Rankings, residuals: np.ndarray, *, split: bool, allowed: bool) -> Check:
    """Camps make a ranker's residuals for different items go together."""
    if allowed:
        return Check("camps", True, "This fit allows for tastes that go together.")
    items = np.argsort(-np.bincount(data.item), kind="stable")[:_CAMP_ITEMS]
    position = np.full(len(data.items), len(items))
    position[items] = np.arange(len(items))
    ranker, distinct = pd.factorize(rankers.ranker_of(data)[data.row])
    cell, shape = ranker * (len(items) + 1) + position[data.item], (len(distinct), len(items) + 1)
    tables = (np.bincount(cell, each, shape[0] * shape[1]).reshape(shape)[:, :-1] for each in residuals)
    products = np.array([table.T @ table for table in tables])
    scale = np.sqrt(np.maximum(np.diagonal(products, axis1=1, axis2=2), 1e-12))
    correlations = products / (scale[:, :, None] * scale[:, None])
    strength, direction = np.linalg.eigh(correlations - correlations.mean(axis=0))
    leading = strength[:, -1]
    if not split and not (_beyond_chance(np.log(leading + 1e-9)) and leading[0] > _LEAST_CAMPS):
        return Check("camps", True, "No sign that the rankers fall into camps.")
    one, other = (listing([data.items[items[pick(direction[0, :, -1])]]]) for pick in (np.argmax, np.argmin))
    return Check(
        "camps",
        False,
        f"The rankers fall into camps: those who put {one} early put {other} late. One consensus hides that. "
        "Use --model tastes --camps auto, or Thurstonian.tastes(camps='auto').",
    )


def _divisive(data: Rankings, residuals: np.ndarray, *, allowed: bool) -> Check:
    if allowed:
        return Check("divisive items", True, "This fit gives each item a scale of its own.")
    squares = residuals**2 @ _members(data.item, len(data.items))
    shares = squares / np.maximum(squares.sum(axis=1, keepdims=True), 1e-12)
    ratio = shares / np.maximum(shares[1:].mean(axis=0), 1e-12)
    # An item that nearly always has one place has a variance that is made of a few rare events.
    enough = np.bincount(data.item, (np.abs(residuals[1:]) > 0.05).mean(axis=0), len(data.items)) >= 8
    divisive = enough & _beyond_chance(np.cbrt(ratio), len(data.items)) & (ratio[0] > _LEAST_RATIO)
    if not divisive.any():
        return Check("divisive items", True, "No item divides opinion more than this model expects.")
    names = listing([data.items[at] for at in np.argsort(-ratio[0]) if divisive[at]], 3)
    return Check(
        "divisive items",
        False,
        f"Opinions about {names} differ more than this model allows. Use --model tastes, --model normal-rum, or "
        "--noise item (noise='item'), which give each item a scale.",
    )


def _dependence(own: OwnRankings, residuals: np.ndarray, *, allowed: bool) -> Check:
    """The correlation between the residuals of the same ranker and item."""
    if not rankers.repeats(own.data) or (again := np.bincount(own.ranker_item) - 1).max() == 0:
        return Check("dependence", True, "No ranker meets an item twice.")
    if allowed:
        return Check("dependence", True, "Rankers meet items again, and this fit's intervals allow for that.")
    sums = residuals @ _members(own.ranker_item, len(again))
    correlation = ((sums**2).sum(axis=1) - (residuals**2).sum(axis=1)) / (residuals**2 @ again[own.ranker_item] + 1e-12)
    if not (_beyond_chance(correlation) and correlation[0] > correlation[1:].mean() + _LEAST_CORRELATION):
        return Check("dependence", True, "No sign that rankers repeat tastes of their own.")
    remedy = "The default model, thurstonian, allows for that, as do plackett-luce and normal-rum."
    if not rankers.is_population(own.compared.data):
        remedy = f"To speak of others, collect rankings from {rankers.LEAST_POPULATION} rankers or more."
    seen = "Rankers repeat their own taste for an item, so the intervals are too narrow for a wider population."
    return Check("dependence", False, f"{seen} {remedy}")


def _schedule(part: Compared, *, allowed: bool) -> Check:
    if allowed:
        return Check("schedule", True, "This fit allows for opponents that were matched by strength.")
    if not Schedule(part.data, part.set).matched:
        return Check("schedule", True, "No sign that opponents were matched by strength.")
    return Check(
        "schedule",
        False,
        "Items mostly met their own neighbours, as in a ladder or divisions, and this fit takes the field for flatter "
        "than it may be. Use the default model, thurstonian, or plackett-luce.",
    )
