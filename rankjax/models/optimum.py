"""From the optimum of a likelihood to an estimate, in the reported units."""

from dataclasses import replace

import numpy as np
from scipy import special

from rankjax.data import ragged
from rankjax.data.errors import listing
from rankjax.data.rankers import few_rankers_note, repeats
from rankjax.data.rankings import Rankings
from rankjax.inference import draws as quantities
from rankjax.inference.draws import Draws
from rankjax.inference.maximum_likelihood import Problem
from rankjax.inference.penalties import PenalisedSolution, Solver, maximise
from rankjax.inference.vector import FREE_LOG_SCALE
from rankjax.models.base import Estimate
from rankjax.runtime.random import host_generator

#: The options of `fit` that a maximum-likelihood model takes.
OPTIONS = ("start", "devices", "checkpoint", "features")
# Locations that differ by less than this are equal, as far as float32 can tell.
_DEAD_HEAT = 1e-6
_QUANTITIES = {
    "location": quantities.LOCATION,
    "scale": quantities.ITEM_NOISE,
    "effect": quantities.EFFECT,
    "new_item": quantities.NEW_ITEM,
}


def find(problem: Problem, solve: Solver | None = None, guess: np.ndarray | None = None) -> PenalisedSolution:
    """Maximise, from an earlier fit's locations and scales if the options name one, or else from a `guess`."""
    start, earlier = {} if guess is None else {"location": guess}, problem.options.start
    if earlier is not None:
        location, scale = earlier.draws.location.mean(axis=(0, 1)), earlier.draws.of("noise", "item")
        log_scale = np.zeros_like(location) if scale is None else np.log(scale).mean(axis=(0, 1))
        known = {
            "location": (location - location.mean()) / np.exp(log_scale.mean()),
            "log_scale": log_scale - log_scale.mean(),
        }
        start = {name: np.where(earlier.item < 0, 0.0, values[earlier.item]) for name, values in known.items()}
    best = maximise(problem, problem.vector.each(lambda x: start.get(x.name, 0.0)).astype(float), solve)
    return replace(best, solution=replace(best.solution, covariance=problem.robust(best.solution)))


def estimate(problem: Problem, optimum: PenalisedSolution) -> Estimate:
    """It lacks only its predictive distribution."""
    solution, vector, generator = optimum.solution, problem.vector, host_generator(problem.key)
    units, changes = _Units(problem, solution.values), solution.covariance.sample(generator)
    found, errors = vector.split(units.values), vector.split(solution.covariance.errors(units.change))
    drawn = vector.split((np.float32(units.values) + units.change(changes)).astype(np.float32, copy=False))
    draws, items = {"location": drawn["location"]}, {"location_sd": errors["location"]}
    scores: dict[str, float] = {"log_likelihood": solution.log_likelihood}
    if FREE_LOG_SCALE in vector:
        draws["scale"], items["scale"] = np.exp(drawn["log_scale"]), np.exp(found["log_scale"])
        items["scale_sd"] = items["scale"] * errors["log_scale"]
    # For each kind of feature: the effects, their standard errors, their draws, and the intervals' half-widths.
    kinds = [(found["effects"], errors["effects"], drawn["effects"], 1.96 * errors["effects"])]
    if (regression := optimum.regression) is not None:
        scores["spread"] = spread = float(regression.spread / units.unit)
        mean, factor = solution.values @ regression.to_effects / units.unit, solution.covariance.factor.T
        # The spread is estimated too, which gives the effects and a new item Student's distribution.
        shape = changes.shape[:2]
        unsure = spread * np.sqrt(regression.freedom / generator.chisquare(regression.freedom, (*shape, 1)))
        regressed = unsure * generator.standard_normal((*shape, len(mean))) @ regression.root.T
        moved = units.divided(factor, factor @ regression.to_effects, mean)
        deviation = np.sqrt((moved**2).sum(axis=0) + spread**2 * (regression.root**2).sum(axis=1))
        sample = mean + units.divided(changes, changes @ regression.to_effects, mean) + regressed
        kinds.insert(0, (mean, deviation, sample, special.stdtrit(regression.freedom, 0.975) * deviation))
        remainder = unsure[..., 0] * np.sqrt(1 + 1 / vector.items) * generator.standard_normal(shape)
        draws["new_item"] = draws["location"].mean(axis=-1) + remainder
    effects = {}
    if (standardisation := problem.compared.standardisation) is not None:
        effect, deviation, draws["effect"], reach = (
            np.concatenate(parts, axis=-1) / standardisation.unit for parts in zip(*kinds, strict=True)
        )
        effects = {
            "effect": effect,
            "effect_sd": deviation,
            "effect_low": effect - reach,
            "effect_high": effect + reach,
        }
        effects["feature_sd"] = standardisation.unit
    warnings, notes = [], few_rankers_note(problem.given)
    if problem.clustered and repeats(problem.given):
        notes.append("Rankers give several rankings, so the standard errors are clustered by ranker.")
    if reason := _why_penalised(problem, optimum):
        scores["regularised"] = True
        warnings.append(
            f"No finite optimum exists, because {reason}. This fit is weakly regularised; read its intervals."
        )
    if not solution.converged:
        warnings.append(f"Not converged after {solution.evaluations:,} iterations.")
    if solution.covariance.independent.any():
        notes.append("With this many items, the rank intervals treat the items' errors as independent.")
    location = _levelled(problem, found["location"], vector.split(solution.values + solution.remaining)["location"])
    return Estimate(
        location,
        tiebreak=generator.permutation(vector.items),
        draws=Draws(draws, {name: _QUANTITIES[name] for name in draws}),
        items=items,
        effects=effects,
        feature_means=None if standardisation is None else standardisation.centre,
        scores=scores,
        free_parameters=problem.degrees_of_freedom if regression is None else None,
        diagnostics={"iterations": solution.evaluations, **solution.diagnostics, "device": problem.placement.name},
        trace=solution.trace,
        converged=solution.converged,
        warnings=warnings,
        notes=notes,
        allows=[
            "schedule",
            *(["dependence"] if problem.clustered else []),
            *(["divisive"] if FREE_LOG_SCALE in vector else []),
        ],
    )


def _levelled(problem: Problem, location: np.ndarray, refined: np.ndarray) -> np.ndarray:
    """With one value for each run of items in a dead heat, as judged after a last Newton step has `refined` them."""
    item_set = problem.compared.set
    order = np.lexsort((refined, item_set))
    heat = np.empty(len(order), int)
    heat[order] = np.cumsum(ragged.changes(item_set[order]) | (np.diff(refined[order], prepend=0) > _DEAD_HEAT)) - 1
    levels = np.bincount(heat, location) / np.bincount(heat)
    if problem.reference is not None:
        levels[heat[problem.reference]] = 0
    return levels[heat]


def effects_within_rankings(problem: Problem, found: Estimate) -> np.ndarray | None:
    return found.effects["effect"][-problem.vector.features :] if problem.vector.features else None


def _why_penalised(problem: Problem, optimum: PenalisedSolution) -> str:
    data, undetermined = problem.compared.data, optimum.undetermined
    if problem.divisions is not None:
        names = listing(data.items[at] for at in problem.divisions.extreme)
        return f"some items never lose to the rest, or never beat them ({names})"
    if "log_scale" in undetermined:
        names = listing(np.array(data.items, object)[undetermined["log_scale"]])
        return f"the data does not determine the scales of {names}, or they shrink to 0"
    if "effects" in undetermined:
        names = listing(np.array(data.feature_names, object)[undetermined["effects"]])
        return f"the feature {names} predicts the rankings perfectly, or cannot be told apart from the items"
    return "the data does not determine how often items tie" if undetermined else ""


class _Units:
    """The optimum is centred, with a typical scale of 1. With a reference item, that item is Normal(0, 1) instead."""

    def __init__(self, problem: Problem, values: np.ndarray) -> None:
        self._vector, self._reference = problem.vector, problem.reference
        self._rescaled = problem.reference is not None and FREE_LOG_SCALE in problem.vector
        self._has_unit = problem.vector.each(lambda x: not x.logarithm)
        self.unit = float(np.exp(self._log_unit(values)[0])) if self._rescaled else 1.0
        self.values = self._shifted(values) / np.where(self._has_unit, self.unit, 1.0)

    def change(self, change: np.ndarray) -> np.ndarray:
        """The first-order change in `values` for a (..., parameter) change in the optimum."""
        moved = self._shifted(change)
        return np.where(self._has_unit, self.divided(change, moved, self.values), moved) if self._rescaled else moved

    def divided(self, change: np.ndarray, linear: np.ndarray, value: np.ndarray) -> np.ndarray:
        """The same for a `value` = x / unit whose x changes by `linear`: d value = d x / unit - value d log(unit)."""
        return linear / self.unit - value * self._log_unit(change) if self._rescaled else linear

    def _log_unit(self, values: np.ndarray) -> np.ndarray:
        return self._vector.split(values)["log_scale"][..., self._reference, None]

    def _shifted(self, values: np.ndarray) -> np.ndarray:
        if self._reference is None:
            return values
        parts = self._vector.split(values)
        for name in (parameter.name for parameter in self._vector.free if parameter.axis == "item"):
            parts[name] = parts[name] - parts[name][..., self._reference, None]
        return self._vector.join(parts)


def is_large(data: Rankings, cost: float) -> bool:
    """Whether a CPU would take some ten seconds or more. `cost` is as in `Likelihood`."""
    return cost * data.entries_with_tails >= 5e7
