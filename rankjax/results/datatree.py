"""A fit as an xarray tree, in the layout that ArviZ reads."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array

from rankjax.data.errors import InputError
from rankjax.data.limits import check_memory
from rankjax.data.rankings import Rankings
from rankjax.inference import devices
from rankjax.inference.trace import pooled
from rankjax.kernels import luce, normal
from rankjax.results.fit import Fit
from rankjax.results.utilities import NAMES, Utilities

# By default the log-likelihood takes about this many entries in all, but no fewer draws than importance sampling needs.
_ENTRIES, _LEAST_DRAWS = 2e7, 400


def to_datatree(fit: Fit, log_likelihood: bool, most: int | None) -> xr.DataTree:
    estimate, data = fit.estimate, fit.data
    if "location" not in estimate.draws:
        raise InputError(f"{fit.model} gives one order, and no draws")
    names = [name for name in estimate.draws if name != "new_item"]
    length = estimate.draws["location"].shape[1]
    if log_likelihood and min(estimate.draws[name].shape[1] for name in names) < min(50, length):
        raise InputError("too few draws of the noises were kept for a log-likelihood; pass log_likelihood=False")
    draws = estimate.aligned(*(name for name in names if log_likelihood or estimate.draws[name].shape[1] == length))
    chains, count = draws["location"].shape[:2]
    utilities = Utilities(fit) if log_likelihood else None
    if most is None:
        most = count if utilities is None else -(-int(max(_ENTRIES / len(utilities.data.item), _LEAST_DRAWS)) // chains)
    if most < 1:
        raise InputError(f"draws must be at least 1, not {most}")
    draws = {name: values[:, :: -(-count // most)] for name, values in draws.items()}

    axes = {
        "location": "item",
        "scale": "item",
        "noise": "ranker",
        "effect": "feature",
        "bias": "cell",
        "bias_scale": "group",
    }
    labels = {
        "item": lambda: [data.items[index] for index in fit.placed],
        "ranker": data.ranker_labels,
        "feature": lambda: data.item_feature_names + data.feature_names,
        "cell": lambda: fit.biases["item"] + " in " + fit.biases["group"],
        "group": lambda: data.group_names,
    }
    index = {"chain": np.arange(chains), "draw": np.arange(draws["location"].shape[1])}
    variables = {
        name: ([*index, *([axes[name]] if name in axes else (f"{name}_dim_{at}" for at in range(x.ndim - 2)))], x)
        for name, x in draws.items()
    }
    coordinates = {axes[name]: list(labels[axes[name]]()) for name in draws if name in axes}
    groups = {
        "posterior": xr.Dataset(variables, index | coordinates, {"inference_library": "rankjax", "model": fit.model})
    }
    if utilities is not None:
        values = _log_likelihood(fit, utilities, pooled({name: draws[name] for name in NAMES if name in draws}))
        part = utilities.compared
        rows = np.repeat(part.rows, part.data.weight.astype(int)) if part.data.whole_counts else part.rows
        rankings = {"observation": np.arange(len(rows)), "row": ("observation", rows)}
        found = ([*index, "observation"], values.reshape(chains, -1, len(rows)))
        groups["log_likelihood"] = xr.Dataset({"ranking": found}, index | rankings)
    return xr.DataTree.from_dict(groups)


def _log_likelihood(fit: Fit, utilities: Utilities, draws: dict[str, np.ndarray]) -> np.ndarray:
    """(sample, ranking) values, given each ranker's own noise and each group's biases."""
    data, count = utilities.data, len(draws["location"])
    check_memory("the log-likelihood of every ranking in every draw", 8 * count * len(data))
    # With each entry as an item of its own, the parameters may differ from ranking to ranking.
    entries = np.arange(len(data.item), dtype=np.int32)
    own = replace(data.without_features(), item=entries, items=("",) * len(entries))
    gumbel, batch = fit.model == "plackett-luce", int(np.clip(2**20 // len(entries), 1, count))
    if not gumbel:
        normal.check_ties(own.blocks.blocks, lambda _: count)
    parts = []
    for first in range(0, count, batch):
        chosen = np.minimum(first + np.arange(batch), count - 1)
        mean, noise = utilities.at({name: values[chosen] for name, values in draws.items()})
        if "tie" in fit.parameters:
            pairs = np.moveaxis(mean.reshape(batch, -1, 2), 2, 0)
            values = (pairs, np.log(fit.parameters["tie"]["mean"]), data.tier_count[None] == 1)
            parts.append(luce.davidson_log_prob(*map(jnp.asarray, values)))
        else:
            parts.append(devices.compiled(_log_probs, one_core=True)(mean, None if gumbel else noise, own))
    return np.concatenate(parts)[:count] * np.float32(data.weight)


def _log_probs(mean: Array, noise: Array | None, data: Rankings) -> Array:
    if noise is None:
        return jax.lax.map(lambda mean: luce.plackett_luce_log_prob(mean, data), mean)
    return jax.lax.map(lambda draw: normal.normal_log_prob(draw[0], draw[1], data), (mean, noise))
