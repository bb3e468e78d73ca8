"""A fit as an xarray tree, in the layout that ArviZ reads."""

from dataclasses import replace

import numpy as np
import xarray as xr

from rankjax.data.errors import InputError
from rankjax.data.limits import check_memory
from rankjax.inference.draws import OF_UTILITIES, Draws, Quantity
from rankjax.results.answers import Answers
from rankjax.results.own_rankings import OwnRankings
from rankjax.results.segments import segments

# By default the log-likelihood takes about this many entries in all, but no fewer draws than importance sampling needs.
_ENTRIES, _LEAST_DRAWS = 2e7, 400


def to_datatree(fit: Answers, log_likelihood: bool, most: int | None) -> xr.DataTree:
    draws = fit.estimate.draws
    if not draws:
        raise InputError(f"{fit.model} gives one order, and no draws")
    lengths = {name: x.shape[1] for name, x in draws.values.items() if _is_kept(draws.quantities[name])}
    longest = draws.location.shape[1]
    if log_likelihood and min(lengths.values()) < min(25, longest):
        raise InputError("too few draws of the rankers were kept for a log-likelihood; pass log_likelihood=False")
    kept = [name for name, length in lengths.items() if log_likelihood or length == longest]
    draws = draws.only([*kept, *(draws.with_roles("stretch").values if log_likelihood else ())]).aligned()
    chains, count = draws.location.shape[:2]
    own = OwnRankings(fit) if log_likelihood else None
    if most is None:
        most = count if own is None else -(-int(max(_ENTRIES / len(own.data.item), _LEAST_DRAWS)) // chains)
    if most < 1:
        raise InputError(f"draws must be at least 1, not {most}")
    draws = replace(draws, values={name: x[:, :: -(-count // most)] for name, x in draws.values.items()}, strides={})
    index = {"chain": np.arange(chains), "draw": np.arange(draws.location.shape[1])}
    groups = {"posterior": _posterior(fit, draws.only(kept), index)}
    if own is not None:
        groups["log_likelihood"] = _log_likelihood(fit, own, draws, index)
    return xr.DataTree.from_dict(groups)


def _is_kept(quantity: Quantity) -> bool:
    return bool(quantity.summary or quantity.role == "noise")


def _posterior(fit: Answers, draws: Draws, index: dict[str, np.ndarray]) -> xr.Dataset:
    data = fit.data
    # For each axis, its name in the tree and its labels.
    axes = {
        "item": ("item", lambda: [data.items[at] for at in fit.placed]),
        "ranker": ("ranker", lambda: data.ranker_labels(len(fit.rankers) or None)),
        "camp": ("camp", lambda: fit.camps["camp"]),
        "segment": ("segment", lambda: [f"{x.division}={x.name}" for x in segments(fit) if x.sort == "attribute"]),
        "feature": ("feature", lambda: data.item_feature_names + data.feature_names),
        "item_group": ("cell", lambda: fit.biases["item"] + " in " + fit.biases["group"]),
        "group": ("group", lambda: data.group_names),
    }
    variables = {}
    for name, values in draws.values.items():
        named = [axes[axis][0] for axis in draws.quantities[name].axes]
        variables[name] = ([*index, *(named or (f"{name}_dim_{at}" for at in range(values.ndim - 2)))], values)
    used = {axis for quantity in draws.quantities.values() for axis in quantity.axes}
    coordinates = {name: list(labels()) for axis, (name, labels) in axes.items() if axis in used}
    return xr.Dataset(variables, index | coordinates, {"inference_library": "rankjax", "model": fit.model})


def _log_likelihood(fit: Answers, own: OwnRankings, draws: Draws, index: dict[str, np.ndarray]) -> xr.Dataset:
    """Given each ranker's own noise and utilities, and each group's biases."""
    samples, part = draws.with_roles(*OF_UTILITIES).pooled(), own.compared
    count = len(samples.location)
    check_memory("the log-likelihood of every ranking in every draw", 8 * count * len(own.data))
    values = fit.predictive.score(own.data, lambda at: own.utilities(samples.sample(at)), count)
    values = (values * np.float32(own.data.weight)).reshape(len(index["chain"]), -1, len(own.data))
    rows = np.repeat(part.rows, part.data.weight.astype(int)) if part.data.whole_counts else part.rows
    rankings = {"observation": np.arange(len(rows)), "row": ("observation", rows)}
    return xr.Dataset({"ranking": ([*index, "observation"], values)}, index | rankings)
