"""What the maximum-likelihood models share: penalties where the data needs them, item features, and reporting."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg, special

from rankjax.data import graph
from rankjax.data.errors import InputError, listing
from rankjax.inference import devices
from rankjax.inference.objective import Penalty
from rankjax.models.base import Estimate
from rankjax.models.maximum import Problem, Solution

#: The standard deviations of the normal penalties on a location or a standardised effect, and on a logarithm.
LOCATION_SD, LOG_SD = 3.0, 1.0
OPTIONS = ("start", "devices", "checkpoint", "features")
Solver = Callable[[Penalty, np.ndarray], Solution]


def estimate(
    problem: Problem, reference: str | None, *, solve: Solver | None = None, ties_link: bool = False
) -> tuple[Estimate, Solution]:
    """The optimum, weakly regularised if none is finite. The estimate lacks only its predictive distribution."""
    compared, items, solve = problem.compared, problem.items, solve or problem.solve
    origin = None
    if reference is not None:
        if compared.set.any():
            raise InputError("one reference item cannot serve several sets that were never compared; drop it")
        origin = int(compared.data.index_of([reference])[0])
        problem.special += [origin + at * items for at in range(problem.fields)]
    regression = None if compared.data.item_features is None else _Regression(problem)
    extreme = graph.extremes(compared, ties_link=ties_link) if regression is None else np.zeros(0, int)

    def attempt(locations: bool, others: bool) -> Solution:
        sds = np.repeat(
            [LOCATION_SD, LOG_SD, LOCATION_SD], [items, problem.size - items - problem.effects, problem.effects]
        )
        diagonal, start = np.where(np.arange(problem.size) < items, locations, others) / sds**2, _start(problem)
        return (
            solve(problem.penalty(diagonal), start) if regression is None else regression.solve(solve, diagonal, start)
        )

    solution, reason = attempt(bool(len(extreme)), bool(len(extreme))), ""
    if len(extreme):
        names = listing(compared.data.items[at] for at in extreme)
        reason = f"some items never lose to the rest, or never beat them ({names})"
    elif solution.undetermined.any():
        reason = _undetermined(problem, solution.undetermined)
        solution = attempt(bool(solution.undetermined[problem.fields * items :].any()), True)
    found = _report(problem, solution, origin, regression)
    if reason:
        found.warnings.insert(
            0, f"No finite optimum exists, because {reason}. This fit is weakly regularised; read its intervals."
        )
        found.scores["regularised"] = True
    return found, solution


def _start(problem: Problem) -> np.ndarray:
    values, earlier = np.zeros(problem.size), problem.options.start
    if earlier is not None:
        location = earlier.draws["location"].mean(axis=(0, 1))
        log_scale = np.log(earlier.draws["scale"]).mean(axis=(0, 1)) if problem.fields > 1 else 0 * location
        known = np.stack([(location - location.mean()) / np.exp(log_scale.mean()), log_scale - log_scale.mean()])
        values[: problem.fields * problem.items] = np.where(
            earlier.item < 0, 0, known[: problem.fields, earlier.item]
        ).ravel()
    return np.clip(values, -problem.limit / 2, problem.limit / 2)


def _undetermined(problem: Problem, undetermined: np.ndarray) -> str:
    data, items = problem.compared.data, problem.items
    scales, effects = undetermined[items : problem.fields * items], undetermined[problem.size - problem.effects :]
    if scales.any():
        names = listing(np.array(data.items, object)[scales])
        return f"the data does not determine the scales of {names}, or they shrink to 0"
    if effects.any():
        names = listing(np.array(data.feature_names, object)[effects])
        return f"the feature {names} predicts the rankings perfectly, or cannot be told apart from the items"
    return "the data does not determine how often items tie"


class _Regression:
    """Locations are their features' effects plus a Normal(0, spread) remainder, as in a mixed model.

    The effects are profiled out: they are the regression of the locations on the features, so the penalty falls on
    the locations' distance from the features' span. The spread maximises the restricted likelihood, under the normal
    approximation, times the spread itself, which keeps it from a false 0 (Chung et al., 2013).
    """

    def __init__(self, problem: Problem) -> None:
        features, self._problem = problem.compared.data.item_features, problem
        assert features is not None
        self.freedom = problem.items - int(problem.compared.set.max()) - 1 - features.shape[1]
        if self.freedom < 2:
            raise InputError(
                f"{features.shape[1]} item features need at least {problem.items - self.freedom + 2} items under this "
                "model; drop some, or use the thurstonian model"
            )
        basis, triangle = np.linalg.qr(features)
        problem.directions = np.pad(basis, ((0, problem.size - problem.items), (0, 0)))
        #: From the locations' coordinates along `directions` to the effects.
        self.inverse, self.spread = linalg.inv(triangle), 1.0

    def solve(self, solve: Solver, diagonal: np.ndarray, values: np.ndarray) -> Solution:
        problem, items, evaluations = self._problem, self._problem.items, 0
        # A remainder far below the items' standard errors changes nothing.
        bounds = np.log([min(0.1 / np.sqrt(np.median(problem.count[:items])), 0.03), 10])
        log_spread, last = 0.0, None
        for _ in range(40):
            self.spread = float(np.exp(log_spread))
            precision = self.spread**-2
            diagonal = np.concatenate([np.full(items, precision), diagonal[items:]])
            solution = solve(problem.penalty(diagonal, max(precision - 1 / (items * LOCATION_SD**2), 0.0)), values)
            values, evaluations = solution.values, evaluations + solution.evaluations
            remainder = np.sum(values[:items] ** 2) - np.sum((values @ problem.directions) ** 2)
            variance = np.sum(solution.errors()[:items] ** 2) - np.sum((solution.factor.T @ problem.directions) ** 2)
            # The step of Fellner and Schall crawls where the data is thin, so a secant lengthens it.
            step = np.log((precision * remainder + 1) / max(self.freedom - precision * variance, 1e-3)) / 2
            slope = 1.0 if last is None else np.clip((last[1] - step) / (log_spread - last[0]), 0.02, 2)
            last, log_spread = (log_spread, step), float(np.clip(log_spread + np.clip(step / slope, -1, 1), *bounds))
            if solution.undetermined.any() or abs(log_spread - last[0]) < 0.01:
                return replace(solution, evaluations=evaluations)
        return replace(solution, evaluations=evaluations, converged=False)


def _report(problem: Problem, solution: Solution, origin: int | None, regression: _Regression | None) -> Estimate:
    """In the reported units: centred with a typical scale of 1, or relative to the reference item."""
    items, own, values = problem.items, problem.fields * problem.items, solution.values
    first_effect, generator = problem.size - problem.effects, devices.host_generator(problem.key)
    scaled = origin is not None and problem.fields > 1
    unit = np.exp(values[items + origin]) if origin is not None and scaled else 1.0

    def shifted(x: np.ndarray) -> np.ndarray:
        if origin is None:
            return x
        fields = x[..., :own].reshape(*x.shape[:-1], problem.fields, items)
        return np.concatenate([(fields - fields[..., origin, None]).reshape(*x.shape[:-1], own), x[..., own:]], axis=-1)

    def rescaled(change: np.ndarray, linear: np.ndarray, value: np.ndarray) -> np.ndarray:
        """The first-order change in something that is divided by the unit."""
        return linear / unit - value * change[..., items + origin, None] if origin is not None and scaled else linear

    has_unit = (np.arange(problem.size) < items) | (np.arange(problem.size) >= first_effect)
    reported = shifted(values) / np.where(has_unit, unit, 1.0)

    def report(change: np.ndarray) -> np.ndarray:
        moved = shifted(change)
        return np.where(has_unit, rescaled(change, moved, reported), moved) if scaled else moved

    changes, errors = solution.changes(generator), solution.errors(report)
    drawn = (np.float32(reported) + report(changes)).astype(np.float32, copy=False)
    draws, table = {"location": drawn[..., :items]}, {"location_sd": errors[:items]}
    if problem.fields > 1:
        draws["scale"], table["scale"] = np.exp(drawn[..., items:own]), np.exp(reported[items:own])
        table["scale_sd"] = table["scale"] * errors[items:own]
    effect, deviation, effect_draws = reported[first_effect:], errors[first_effect:], drawn[..., first_effect:]
    reach, parameters = np.full(len(effect), 1.96), {}
    if regression is not None:
        to_effects, spread = problem.directions @ regression.inverse.T, regression.spread / unit
        mean = values @ to_effects / unit
        # The spread is estimated too, which gives the effects and a new item Student's distribution.
        unsure = spread * np.sqrt(regression.freedom / generator.chisquare(regression.freedom, (*drawn.shape[:2], 1)))
        regressed = unsure * generator.standard_normal((*drawn.shape[:2], len(mean))) @ regression.inverse.T
        moved = rescaled(solution.factor.T, solution.factor.T @ to_effects, mean)
        variance = (moved**2).sum(axis=0) + spread**2 * (regression.inverse**2).sum(axis=1)
        effect, deviation = np.append(mean, effect), np.append(np.sqrt(variance), deviation)
        effect_draws = np.concatenate(
            [mean + rescaled(changes, changes @ to_effects, mean) + regressed, effect_draws], -1
        )
        reach = np.append(np.full(len(mean), special.stdtrit(regression.freedom, 0.975)), reach)
        remainder = unsure[..., 0] * np.sqrt(1 + 1 / items) * generator.standard_normal(drawn.shape[:2])
        draws["new_item"], parameters = draws["location"].mean(axis=-1) + remainder, {"spread": float(spread)}
    effects: dict[str, Any] = {}
    if (design := problem.compared.design) is not None:
        draws["effect"] = effect_draws / design.unit
        ends = {"effect_low": effect - reach * deviation, "effect_high": effect + reach * deviation}
        effects = {name: x / design.unit for name, x in {"effect": effect, "effect_sd": deviation, **ends}.items()}
        effects["feature_sd"] = design.unit
    independent = "With this many items, the rank intervals treat the items' errors as independent."
    return Estimate(
        reported[:items],
        draws=draws,
        items=table,
        effects=effects,
        feature_means=None if design is None else design.centre,
        scores={"log_likelihood": solution.log_likelihood, **parameters},
        free_parameters=problem.free if regression is None else None,
        diagnostics={"iterations": solution.evaluations, **solution.diagnostics, "device": problem.placement.name},
        trace=solution.trace,
        converged=solution.converged,
        warnings=[f"Not converged after {solution.evaluations:,} iterations."] * (not solution.converged),
        notes=[independent] * bool(solution.alone.any()),
    )


def within_rankings(found: Estimate, count: int) -> np.ndarray | None:
    """The effects of the last `count` features, which are those within rankings."""
    return found.effects["effect"][-count:] if count else None
