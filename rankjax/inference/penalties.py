"""Finding an optimum with the penalties that the data needs: none, weak ones, or a regression on item features."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from rankjax.data.errors import InputError
from rankjax.inference.maximum_likelihood import Problem, Solution
from rankjax.inference.objective import Penalty
from rankjax.inference.vector import FREE_LOCATION

#: The standard deviations of the weak normal penalties on a location or a standardised effect, and on a logarithm.
LOCATION_SD, LOG_SD = 3.0, 1.0
Solver = Callable[[Penalty, np.ndarray], Solution]


@dataclass(frozen=True)
class Regression:
    """Locations are their item features' effects plus a Normal(0, spread) remainder, as in a mixed model."""

    #: The (parameter, feature) map to those effects, and a root R of their covariance, spread^2 R R'.
    to_effects: np.ndarray
    root: np.ndarray
    #: The remainder's degrees of freedom.
    freedom: int
    spread: float


@dataclass(frozen=True)
class PenalisedSolution:
    solution: Solution
    regression: Regression | None
    #: By name, which values of each parameter the data left undetermined, so that it has weak penalties.
    undetermined: dict[str, np.ndarray]


def maximise(problem: Problem, start: np.ndarray, solve: Solver | None = None) -> PenalisedSolution:
    """The optimum, weakly penalised if none is finite. `solve` stands in for the problem's own optimiser."""
    vector, solve = problem.vector, solve or problem.solve
    featured = problem.compared.data.item_features is not None
    start = np.clip(start, -problem.limit / 2, problem.limit / 2)

    def attempt(*, weak: bool) -> tuple[Solution, Regression | None]:
        sd = vector.each(lambda x: LOG_SD if x.logarithm else LOCATION_SD)
        diagonal = vector.each(lambda x: problem.thin if x == FREE_LOCATION else weak) / sd**2
        return (
            _regress(problem, solve, diagonal, start) if featured else (solve(problem.penalty(diagonal), start), None)
        )

    solution, regression = attempt(weak=problem.divisions is not None)
    if problem.divisions is not None or not solution.undetermined.any():
        return PenalisedSolution(solution, regression, {})
    undetermined = {name: which for name, which in vector.split(solution.undetermined).items() if which.any()}
    return PenalisedSolution(*attempt(weak=True), undetermined)


def _regress(problem: Problem, solve: Solver, diagonal: np.ndarray, values: np.ndarray) -> tuple[Solution, Regression]:
    """The effects are profiled out, so the penalty falls on the locations' distance from the features' span.

    The spread maximises the restricted likelihood, under the normal approximation, times the spread itself, which
    keeps it from a false 0 (Chung et al., 2013).
    """
    features, items, basis = problem.compared.data.item_features, problem.vector.items, problem.feature_basis
    assert features is not None
    freedom = items - int(problem.compared.set.max()) - 1 - features.shape[1]
    if freedom < 2:
        raise InputError(
            f"{features.shape[1]} item features need at least {items - freedom + 2} items under this model; "
            "drop some, or use the thurstonian model"
        )
    is_location = problem.vector.each(lambda x: x == FREE_LOCATION)
    # A remainder far below the items' standard errors changes nothing.
    bounds = np.log([min(0.1 / np.sqrt(np.median(problem.count[is_location])), 0.03), 10])
    log_spread, last, evaluations = 0.0, None, 0
    for _ in range(40):
        precision = np.exp(-2 * log_spread)
        relief = max(precision - 1 / (items * LOCATION_SD**2), 0.0)
        solution = solve(problem.penalty(np.where(is_location, precision, diagonal), relief), values)
        values, covariance, evaluations = solution.values, solution.covariance, evaluations + solution.evaluations
        remainder = np.sum(values[is_location] ** 2) - np.sum((values @ basis) ** 2)
        variance = np.sum(covariance.errors()[is_location] ** 2) - np.sum((covariance.factor.T @ basis) ** 2)
        # The step of Fellner and Schall crawls where the data is thin, so a secant lengthens it.
        step = np.log((precision * remainder + 1) / max(freedom - precision * variance, 1e-3)) / 2
        slope = 1.0 if last is None else np.clip((last[1] - step) / (log_spread - last[0]), 0.02, 2)
        last, log_spread = (log_spread, step), float(np.clip(log_spread + np.clip(step / slope, -1, 1), *bounds))
        if solution.undetermined.any() or abs(log_spread - last[0]) < 0.01:
            break
    else:
        solution = replace(solution, converged=False)
    root = linalg.inv(basis[is_location].T @ features)
    return replace(solution, evaluations=evaluations), Regression(basis @ root.T, root, freedom, float(precision**-0.5))
