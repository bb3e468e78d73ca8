"""From a run of the Gibbs sampler to an estimate. Each quantity's axes decide which table it goes into."""

from functools import partial
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from rankjax.data import attributes
from rankjax.data.graph import Compared
from rankjax.inference.draws import Quantity, pool
from rankjax.inference.moments import Summary
from rankjax.inference.sampling import Run
from rankjax.models.base import Estimate, interval
from rankjax.models.gibbs.new_ranker import new_ranker
from rankjax.models.gibbs.parts import Posterior
from rankjax.models.terms.preferences.reporting import memberships
from rankjax.runtime.random import host_generator

Columns = dict[str, np.ndarray]
_TABLES = ("item", "ranker", "item_group", "feature", "camp")


def summarise(posterior: Posterior, run: Run, compared: Compared, key: PRNGKeyArray, advice: str) -> Estimate:
    """`advice` ends the warning, if the run has not converged."""
    draws, generator = run.draws, host_generator(key)
    for part in posterior.parts:
        draws |= part.report(run.draws, compared, generator)
    shown = draws.only([name for name, quantity in draws.quantities.items() if quantity.summary or quantity.role])
    tables: dict[tuple[str, ...], Columns] = {(axis,): {} for axis in _TABLES}
    parameters: dict[str, dict[str, float]] = {}
    owners = {name: part for part in posterior.parts for name in part.quantities}
    # The noise leads the table of rankers.
    for name, quantity in sorted(draws.quantities.items(), key=lambda pair: pair[1].role != "noise"):
        label = quantity.label or name
        if quantity.summary and quantity.axes in tables:
            running = run.summaries.get(name)
            columns = (
                _columns(label, quantity, pool(draws.values[name]))
                if running is None
                else _running(label, quantity, running)
            )
            if quantity.axes == ("ranker",):
                known = owners[name].shown_for(quantity, compared)
                columns = {heading: np.where(known, values, np.nan) for heading, values in columns.items()}
            tables[quantity.axes] |= columns
        elif quantity.summary and len(quantity.axes) < 2:
            parameters |= _parameters(label, quantity, draws.values[name], compared.data.group_names)
    if (index := posterior.lattice.item_groups) is not None:
        tables["item_group",] = {"item": np.asarray(index.item), "group": np.asarray(index.group)} | tables[
            "item_group",
        ]
    if (standardisation := compared.standardisation) is not None:
        tables["feature",]["feature_sd"] = standardisation.unit
    if tables["camp",]:
        tables["ranker",] |= memberships(draws)
    utility, segments = run.summaries.get("utility"), dict[str, list[Any]]()
    if compared.data.attributes is not None:
        found = attributes.design(compared.data).segments
        segments = {
            "attribute": [
                name for name, (own, _) in zip(compared.data.attribute_names, found, strict=True) for _ in own
            ],
            "segment": [name for own, _ in found for name in own],
        }
    chains, count = shown.location.shape[:2]
    problems = "; ".join(run.verdict.problems.values())
    steps = "sweeps" if run.snapshot["method"] == "gibbs" else "iterations"
    # The snapshot keeps whichever recorded draws the estimate does not.
    hidden = {name: values for name, values in run.draws.values.items() if shown.values.get(name) is not values}
    return Estimate(
        tables["item",].pop("location"),
        draws=shown,
        items=tables["item",],
        rankers=tables["ranker",],
        biases=tables["item_group",],
        camps=tables["camp",],
        segments=segments,
        utilities={}
        if utility is None
        else {"utility": np.asarray(utility.mean), "utility_sd": np.asarray(utility.sd)},
        effects=tables["feature",],
        feature_means=None if standardisation is None else standardisation.centre,
        snapshot=run.snapshot | {"draws": hidden},
        parameters=parameters,
        diagnostics=run.verdict.figures
        | {"chains": chains, "draws": count, "sweeps": run.sweeps, "warmup": run.warmup},
        converged=not problems,
        warnings=[f"Not converged after {run.sweeps:,} {steps}: {problems}. {advice}"] if problems else [],
        predictive=partial(new_ranker, posterior.parts, posterior.observation, draws, compared, key),
    )


def _with_interval(name: str, middle: ArrayLike, low: ArrayLike, high: ArrayLike) -> Columns:
    return {
        name: np.asarray(middle, float),
        f"{name}_low": np.asarray(low, float),
        f"{name}_high": np.asarray(high, float),
    }


def _running(name: str, quantity: Quantity, summary: Summary) -> Columns:
    if quantity.summary == "probability":
        return {name: np.clip(np.asarray(summary.mean, float), 0, 1)}
    return _with_interval(name, summary.median if quantity.positive else summary.mean, summary.low, summary.high)


def _columns(name: str, quantity: Quantity, samples: np.ndarray) -> Columns:
    """Of (sample, row) values."""
    if quantity.summary == "median":
        places = (np.array([0.5, 0.025, 0.975]) * (len(samples) - 1)).round().astype(int)
        parts = [np.sort(samples[:, at : at + 256].T)[:, places] for at in range(0, samples.shape[1], 256)]
        return _with_interval(name, *np.concatenate(parts).T)
    columns = {name: samples.mean(axis=0, dtype=float)}
    if quantity.summary in ("sd", "both"):
        columns[f"{name}_sd"] = samples.std(axis=0, ddof=1, dtype=float)
    if quantity.summary in ("interval", "both"):
        columns |= _with_interval(name, columns[name], *np.quantile(samples, [0.025, 0.975], axis=0))
    return columns


def _parameters(
    name: str, quantity: Quantity, values: np.ndarray, groups: tuple[str, ...]
) -> dict[str, dict[str, float]]:
    found = {}
    for index in np.ndindex(values.shape[2:]):
        inside = groups[index[0]] if quantity.axes == ("group",) else ", ".join(map(str, index))
        found[f"{name}[{inside}]" if index else name] = interval(
            values[:, :, *index], median=quantity.summary == "median"
        )
    return found
