"""The order that disagrees least with a matrix of wins, proved optimal where that is feasible."""

import time
from dataclasses import dataclass

import numpy as np
from jaxtyping import PRNGKeyArray
from scipy import optimize, sparse
from scipy.sparse import csgraph

from rankjax.kernels.annealing import anneal
from rankjax.runtime import progress
from rankjax.runtime.backend import Backend

#: Parts with at most this many items go to an integer program, which may take this many seconds in all.
MAX_EXACT, SECONDS = 100, 30.0
# Sums of fractional weights are good to about this share of their size. The integer program is trusted with margins of
# up to so many of its units.
_ROUNDING, _MAX_SPAN = 1e-13, 1e12


@dataclass(frozen=True)
class Ordering:
    order: np.ndarray
    #: The weight of the pairs that the order reverses, and a value that no order can go below.
    score: float
    lower_bound: float
    optimal: bool


def score(wins: np.ndarray, order: np.ndarray) -> float:
    return float(np.tril(wins[np.ix_(order, order)], -1).sum())


def _resolution(wins: np.ndarray) -> float:
    """Scores that differ by less than this are equal."""
    return 0.5 if (wins == wins.round()).all() else _ROUNDING * float(wins.max())


def movable(wins: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The items that could take another place at no cost. `order` must hold one set of items."""
    ordered = wins[np.ix_(order, order)]
    passed = np.cumsum(ordered - ordered.T, axis=1)
    # Moving behind the item at a column costs the margins passed on the way. The extra column is the front.
    free = np.abs(np.pad(passed, ((0, 0), (1, 0))) - np.diag(passed)[:, None]) < _resolution(ordered)
    # Staying put is counted twice: behind the item before, and behind itself.
    return order[free.sum(axis=1) > 2]


def best_order(wins: np.ndarray, key: PRNGKeyArray) -> Ordering:
    """Parts that no majority cycle joins can be ordered one by one, which often leaves little to search."""
    progress.begin("searching for the best order", remark=f"the exact search stops after {SECONDS:.0f} s")
    margin, deadline = wins - wins.T, time.monotonic() + SECONDS
    margin[np.abs(margin) < (resolution := _resolution(wins))] = 0
    _, part = csgraph.connected_components(sparse.csr_array(margin > 0), connection="strong")
    order, gap = [], 0.0
    for members in _topological(margin, part):
        inner = margin[np.ix_(members, members)]
        found, bound = np.arange(len(members)), 0.0
        if len(members) > 1:
            exact, bound = _exact(inner, resolution, deadline) if len(members) <= MAX_EXACT else (None, 0.0)
            found = _annealed(inner, key) if exact is None else exact
            gap += 0.0 if exact is not None else max(score(np.maximum(inner, 0), found) - bound, 0.0)
        order.append(members[found])
    total = score(wins, np.concatenate(order))
    return Ordering(np.concatenate(order), total, total - gap, bool(gap < resolution))


def _topological(margin: np.ndarray, part: np.ndarray) -> list[np.ndarray]:
    """The parts, each before all that it beats. Where that leaves a choice, larger total margins go first."""
    count = int(part.max()) + 1
    beats = np.zeros((count, count), bool)
    beats[tuple(part[index] for index in np.nonzero(margin > 0))] = True
    np.fill_diagonal(beats, False)
    waiting, strength = beats.sum(axis=0), np.bincount(part, margin.sum(axis=1)) / np.bincount(part)
    parts = []
    for _ in range(count):
        best = np.argmax(np.where(waiting == 0, strength, -np.inf))
        waiting -= beats[best]
        waiting[best] = -1
        parts.append(np.flatnonzero(part == best))
    return parts


def _annealed(margin: np.ndarray, key: PRNGKeyArray) -> np.ndarray:
    count = len(margin)
    rounds = int(np.clip(5e6 / count**2, 12, 2000))
    typical = np.median(np.abs(margin[margin != 0]))
    temperatures = np.append(np.geomspace(0.6, 0.08, rounds - 4), [1e-3] * 4)
    start = np.argsort(-margin.sum(axis=1), kind="stable").astype(np.int32)
    return np.asarray(Backend.default().compile(anneal, one_core=True)(key, margin / typical, start, temperatures))


def _exact(margin: np.ndarray, resolution: float, deadline: float) -> tuple[np.ndarray | None, float]:
    """The optimal order, if found in time, and a lower bound on the margins that any order reverses.

    There is a variable for each pair, and a constraint against each cycle of three is added once it appears.
    The relaxation is usually whole already, so integers are demanded only when it is not.
    """
    count, (first, second) = len(margin), np.triu_indices(len(margin), 1)
    variable = np.zeros((count, count), int)
    variable[first, second] = np.arange(len(first))
    # The solver ignores gains under about 1e-6, so in its units the resolution must lie above that.
    gain, unit = margin[first, second], min(np.abs(margin).max(), 1e5 * resolution)
    if np.abs(gain).max() > _MAX_SPAN * unit:
        return None, 0.0
    ascending = np.arange(count)
    triples = np.array(np.nonzero((ascending[:, None, None] < ascending[:, None]) & (ascending[:, None] < ascending)))
    columns = variable[triples[[0, 1, 0]], triples[[1, 2, 2]]].T
    chosen, active, whole, bound = (gain > 0) * 1.0, np.zeros(len(columns), bool), False, 0.0
    while True:
        excess = np.abs(chosen[columns] @ [1, 1, -1] - 0.5) - 0.5
        cycles = np.flatnonzero(excess > 1e-6)
        if not len(cycles) and np.abs(chosen - chosen.round()).max() < 1e-6:
            return np.argsort(
                np.bincount(first, 1 - chosen.round(), count) + np.bincount(second, chosen.round(), count)
            ), bound
        whole |= not len(cycles)
        active[cycles[np.argsort(-excess[cycles], kind="stable")[: 3 * len(first)]]] = True
        rows = columns[active]
        matrix = sparse.csr_array(
            (np.tile([1.0, 1.0, -1.0], len(rows)), rows.ravel(), 3 * np.arange(len(rows) + 1)),
            (len(rows), len(gain)),
        )
        options = {"time_limit": max(deadline - time.monotonic(), 0.01), "mip_rel_gap": 0}
        result = optimize.milp(
            -gain / unit,
            integrality=np.full(len(gain), whole),
            bounds=(0, 1),
            constraints=(matrix, 0, 1),
            options=options,
        )
        if result.status != 0:
            return None, bound
        chosen, bound = result.x, np.maximum(gain, 0).sum() + result.fun * unit
