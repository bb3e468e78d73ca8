"""The schema of a saved fit.

Only what is named here is stored. To add or change something, add a step to `io/migrations.py`, which raises the
format's version, and keep a file of each version in the tests.
"""

from functools import partial
from importlib.metadata import version
from pkgutil import resolve_name
from typing import Any

import numpy as np

from rankjax.data.rankings import Rankings
from rankjax.inference.draws import Draws, Quantity
from rankjax.io import archive
from rankjax.io.atomic import PathLike
from rankjax.models.base import Estimate
from rankjax.results import integrity
from rankjax.results.answers import Answers

_KIND = "saved fit"
FIT = ("model", "settings", "placed", "item_set")
DATA = (
    "items", "length", "item", "tier", "tailed", "weight", "survey", "below", "ties", "ranker", "ranker_names",
    "group", "group_names", "skipped", "notes", "features", "feature_names", "item_features", "item_feature_names",
    "attributes", "attribute_names", "attribute_categories", "tasks",
)  # fmt: skip
ESTIMATE = (
    "location", "tiebreak", "location_is", "items", "rankers", "biases", "effects", "feature_means", "parameters",
    "scores", "free_parameters", "trace", "diagnostics", "snapshot", "converged", "warnings", "notes", "allows",
    "camps", "segments", "utilities",
)  # fmt: skip
QUANTITY = ("axes", "summary", "role", "judged", "feature", "label")
_NORMAL = ("location", "scale", "kappa", "effects", "diversity", "scale_in_group")
#: For each kind of predictive distribution: its class, as text so that only that one is imported, and its fields.
PREDICTIVES = {
    "normal": ("rankjax.models.predictive:NormalMixture", _NORMAL),
    "tastes": (
        "rankjax.models.taste_mixture:TasteMixture",
        (*_NORMAL, "item_scale", "offsets", "camp_shares", "loadings", "attribute_effects", "designs"),
    ),
    "plackett-luce": ("rankjax.models.plackett_luce:LucePredictive", ("location", "log_tie", "effects")),
    "mallows": ("rankjax.models.mallows:MallowsPredictive", ("location", "item_set", "rate", "rate_interval")),
}


def save(fit: Answers, path: PathLike) -> None:
    draws, predictive = fit.estimate.draws, None
    if fit.estimate.predictive is not None:
        predictive = {"kind": fit.predictive.kind} | _attributes(fit.predictive, PREDICTIVES[fit.predictive.kind][1])
    quantities = {
        name: {"values": values, "stride": draws.strides.get(name)} | _attributes(draws.quantities[name], QUANTITY)
        for name, values in draws.values.items()
    }
    contents = _attributes(fit, FIT) | {
        "versions": {name: version(name) for name in ("rankjax", "jax", "jaxlib", "numpy", "numpyro", "optax")},
        "data": _attributes(fit.data, DATA),
        "estimate": _attributes(fit.estimate, ESTIMATE) | {"draws": quantities, "elapsed": draws.elapsed},
        "predictive": predictive,
    }
    archive.save(path, _KIND, contents)


def load(path: PathLike) -> tuple[str, dict[str, Any], Rankings, np.ndarray, np.ndarray, Estimate]:
    """The fields of a fit."""
    saved = archive.load(path, _KIND)
    with archive.opening(path, _KIND):
        stored, quantities, predictive = saved["estimate"], saved["estimate"]["draws"], None
        if saved["predictive"] is not None:
            home, names = PREDICTIVES[saved["predictive"]["kind"]]
            predictive = partial(resolve_name(home), **{name: saved["predictive"][name] for name in names})
        draws = Draws(
            {name: each["values"] for name, each in quantities.items()},
            {name: Quantity(**_with_tuples(each, QUANTITY)) for name, each in quantities.items()},
            {name: each["stride"] for name, each in quantities.items() if each["stride"] is not None},
            stored["elapsed"],
        )
        estimate = Estimate(**{name: stored[name] for name in ESTIMATE}, draws=draws, predictive=predictive)
        data = Rankings(**_with_tuples(saved["data"], DATA))
        fields = saved["model"], saved["settings"], data, saved["placed"], saved["item_set"], estimate
        integrity.check(*fields)
        return fields


def _attributes(instance: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(instance, name) for name in names}


def _with_tuples(stored: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: archive.with_tuples(stored[name]) for name in names}
