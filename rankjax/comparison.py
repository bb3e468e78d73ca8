"""`compare`: which model describes some rankings best."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from rankjax.data import graph, pairs
from rankjax.data.errors import FitWarning, InputError, listing
from rankjax.data.markup import display
from rankjax.data.rankings import Rankings
from rankjax.data.shapes import reusing_sizes
from rankjax.fitting import fit
from rankjax.inference.convergence import MAX_ERROR
from rankjax.models import model_named
from rankjax.models.base import Model
from rankjax.results import summary
from rankjax.results.answers import records
from rankjax.results.fit import Fit
from rankjax.runtime.progress import reporting, within
from rankjax.runtime.random import host_generator

USUAL_MODELS = ("normal-rum", "plackett-luce", "mallows", "thurstonian", "tastes")
# A prediction is a mean over the draws, so the chains of a fold need only this R-hat.
_FOLD_RHAT = 1.05


@dataclass(frozen=True, repr=False)
class Comparison:
    #: A row for each model, best first. `difference` is from the best model's held-out log-likelihood.
    models: pd.DataFrame
    #: Each model's fit to all the data.
    fits: dict[str, Fit]
    folds: int
    warnings: list[str]

    @property
    def best(self) -> str:
        return self.models["model"].iloc[0]

    @property
    def converged(self) -> bool:
        return bool(self.models["converged"].all())

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON."""
        return {
            "models": records(self.models),
            "folds": self.folds,
            "warnings": self.warnings,
            "data": self.fits[self.best].to_dict()["data"],
        }

    def __str__(self) -> str:
        return summary.describe_comparison(self.models, self.fits[self.best].data, self.folds, self.warnings)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        heading = f"{self.folds}-fold comparison on {summary.size(self.fits[self.best].data)}"
        return display(heading, pd.DataFrame(summary.comparison_table(self.models).columns), *self.warnings)


def compare(
    models: Sequence[Model] | Mapping[str, Model] | None,
    data: Rankings,
    *,
    key: PRNGKeyArray | None = None,
    folds: int = 5,
    progress: bool | None = None,
) -> Comparison:
    """Score models by cross-validation, and by Mao et al.'s error in the pairwise probabilities.

    A ranker's rankings stay in one fold, and all models are scored on the same rankings, with ties unordered.
    With `models=None`, the usual models are tried, and those that cannot take the data are left out.
    """
    if data.ties == "close" or any(getattr(model, "ties", None) == "close" for model in _named(models).values()):
        raise InputError("compare scores every model with ties unordered; drop the option ties")
    if folds < 2:
        raise InputError(f"folds must be at least 2, not {folds}")
    key, data = jax.random.key(0) if key is None else key, replace(data.normalised(), ties="unordered")
    splits = _splits(data, folds, host_generator(key))
    named, notes, fits, held_out, converged = _named(models), [], {}, {}, {}
    quietly = warnings.catch_warnings(action="ignore", category=FitWarning)
    with quietly, reporting(progress, "comparing"), reusing_sizes():
        for number, (name, model) in enumerate(named.items(), 1):
            try:
                within(f"{name} (model {number} of {len(named)}), all the data")
                whole = fit(model, data, key=key, progress=False)
                whole.predictive  # noqa: B018 - refuses a model without probabilities before the folds are fitted
                scored = []
                for fold_number, split in enumerate(splits, 1):
                    within(f"{name} (model {number} of {len(named)}), fold {fold_number} of {len(splits)}")
                    scored.append(_fold(model, whole, *split, key))
                fits[name], held_out[name] = whole, np.concatenate([fold.log_prob for fold in scored])
                converged[name] = whole.converged and all(fold.converged for fold in scored)
                notes += [f"{name}: {warning}" for warning in (*whole.estimate.warnings, *_doubts(scored))]
            except InputError as error:
                if models is not None:
                    raise
                notes.append(f"{name} is left out: {error}.")
    if not fits:
        raise InputError(" ".join(notes) or "there are no models to compare")
    if len(data.group_names) > 1 and (without := [name for name, result in fits.items() if result.biases.empty]):
        notes.append(f"These models do not use the groups: {listing(without)}.")
    weight = np.concatenate([test.weight for _, test in splits])
    ranker = None if data.ranker is None else np.concatenate([test.ranker for _, test in splits])  # type: ignore[misc]
    if data.survey and ranker is None:
        ranker = np.arange(len(weight))
    best, wins = max(held_out.values(), key=lambda values: weight @ values), pairs.wins(data)
    rows = [
        {
            "model": name,
            "held_out_log_likelihood": float(weight @ held_out[name]),
            "difference": float(weight @ (held_out[name] - best)),
            "difference_se": _standard_error(held_out[name] - best, weight, ranker),
            "pairwise_rmse": _pairwise_error(result, wins),
            **_criteria(result),
            "converged": converged[name],
        }
        for name, result in fits.items()
    ]
    table = pd.DataFrame(rows).sort_values("held_out_log_likelihood", ascending=False, ignore_index=True)
    return Comparison(table, fits, len(splits), notes)


def _named(models: Sequence[Model] | Mapping[str, Model] | None) -> dict[str, Model]:
    if models is None:
        return {name: model_named(name, {}) for name in USUAL_MODELS}
    if isinstance(models, Mapping):
        return dict(models)
    names = [model.name for model in models]
    return {
        f"{m.name} {names[: at + 1].count(m.name)}" if names.count(m.name) > 1 else m.name: m
        for at, m in enumerate(models)
    }


def _splits(data: Rankings, folds: int, generator: np.random.Generator) -> list[tuple[Rankings, Rankings]]:
    """Training and test rankings. Test rankings keep only what their training rankings can speak to."""
    rankers = data.ranker_count
    if rankers < 2:
        raise InputError("cross-validation needs at least two rankers")
    folds = min(folds, rankers)
    if data.ranker is None and data.whole_counts and data.weight.max() > 1:
        # A count of seven is seven rankers, who may fall in different folds.
        share = generator.multinomial(data.weight.astype(np.int64), np.full(folds, 1 / folds)).T.astype(float)
    else:
        fold = generator.permutation(rankers) % folds
        share = data.weight * (np.arange(folds)[:, None] == (fold if data.ranker is None else fold[data.ranker]))
    splits = []
    for held in share[(share.sum(axis=1) > 0) & (share.sum(axis=1) < data.weight.sum())]:
        train, test = (replace(data, weight=weight).take(weight > 0) for weight in (data.weight - held, held))
        known = graph.compared(train)
        test = test.reindexed(known.data.items)
        splits.append((train, replace(test, weight=test.weight * ~graph.spans_sets(test, known.set))))
    return splits


class _Fold(NamedTuple):
    #: Of each held-out ranking.
    log_prob: np.ndarray
    converged: bool
    regularised: bool


def _fold(model: Model, whole: Fit, train: Rankings, test: Rankings, key: PRNGKeyArray) -> _Fold:
    if whole.diagnostics.get("method") == "marginal":
        found = fit(model, train, key=key, progress=False, chains=2, draws=100)
        figures = found.diagnostics
        if not (converged := figures["rhat_max"] < _FOLD_RHAT and figures.get("quadrature_error", 0) <= MAX_ERROR):
            found = fit(model, train, progress=False, resume=found)
            converged = found.converged
    elif whole.estimate.draws.from_chains:
        # Start with a tenth of the sweeps that the whole fit took, and double that until the chains agree.
        sweeps = whole.diagnostics["sweeps"]
        lengths = {"chains": 2, "warmup": max(sweeps // 20, 200), "draws": min(max(sweeps // 10, 400), 4000)}
        found = fit(model, train, key=key, progress=False, **lengths)  # type: ignore[arg-type]
        while (
            not (converged := found.diagnostics["rhat_max"] < _FOLD_RHAT) and found.diagnostics["sweeps"] < 2 * sweeps
        ):
            found = fit(model, train, progress=False, resume=found, draws=found.diagnostics["draws"])
    else:
        found = fit(model, train, key=key, progress=False)
        converged = found.converged
    values, scored = np.zeros(len(test)), test.weight > 0
    values[scored] = found.log_prob(test.take(scored))
    return _Fold(values, converged, bool(found.estimate.scores.get("regularised")))


def _doubts(folds: list[_Fold]) -> list[str]:
    counts = {
        "did not converge": sum(not fold.converged for fold in folds),
        "had no finite optimum, and got weak penalties": sum(fold.regularised for fold in folds),
    }
    return [
        f"In {count} of {len(folds)} folds the fit {what}, so its held-out score is less sure than it looks."
        for what, count in counts.items()
        if count
    ]


def _standard_error(difference: np.ndarray, weight: np.ndarray, ranker: np.ndarray | None) -> float:
    """Of the weighted sum, where rankers are independent."""
    if ranker is not None:
        difference, weight = np.bincount(ranker, weight * difference), (np.bincount(ranker) > 0) * 1.0
    total = weight.sum()
    return float(np.sqrt(weight @ (difference - weight @ difference / total) ** 2 * total / max(total - 1, 1)))


def _pairwise_error(result: Fit, wins: np.ndarray) -> float:
    """Each pair of items counts as often as a ranking orders it."""
    predicted, seen = result.pairwise().to_numpy(), wins + wins.T
    known = (seen > 0) & ~np.isnan(predicted)
    return float(np.sqrt(np.average((predicted[known] - wins[known] / seen[known]) ** 2, weights=seen[known])))


def _criteria(result: Fit) -> dict[str, float]:
    """AIC and BIC, which need an unpenalised maximum over continuous parameters, and no survey weights."""
    scores, count = result.estimate.scores, result.estimate.free_parameters
    found = {"log_likelihood": scores["log_likelihood"]} if "log_likelihood" in scores else {}
    if count is None or scores.get("regularised") or result.data.survey:
        return found
    deviance = -2 * scores["log_likelihood"]
    return found | {"aic": deviance + 2 * count, "bic": deviance + count * float(np.log(result.data.total))}
