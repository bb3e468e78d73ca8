"""Saved fits."""

from dataclasses import fields, replace
from functools import partial
from importlib.metadata import version
from pkgutil import resolve_name
from typing import Any

from rankjax.data.files import archive
from rankjax.data.files.write import PathLike
from rankjax.data.rankings import Rankings
from rankjax.models import PREDICTIVES
from rankjax.models.base import Estimate
from rankjax.results.fit import Fit

#: Raise this when the contents change, and keep a file of each version in the tests. Format 1 lacks the fields
#: for features and for continuing, whose defaults are right for it.
FORMAT = 2


def _contents(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def save(fit: Fit, path: PathLike) -> None:
    predictive = fit.estimate.predictive and {
        "kind": type(fit.predictive).__name__,
        "fields": _contents(fit.predictive),
    }
    parts = {
        "versions": {name: version(name) for name in ("rankjax", "jax", "jaxlib", "numpy", "numpyro", "optax")},
        "data": _contents(fit.data),
        "estimate": _contents(replace(fit.estimate, predictive=None)),
        "predictive": predictive,
    }
    archive.save(path, "saved fit", FORMAT, _contents(fit) | parts)


def load(path: PathLike) -> Fit:
    """A fit that `Fit.save` or `rankjax fit --out` wrote."""
    saved = archive.load(path, "saved fit", FORMAT)
    with archive.opening(path, "saved fit"):
        stored: dict[str, Any] = {name: tuple(x) if isinstance(x, list) else x for name, x in saved["data"].items()}
        predictive = saved["predictive"] and partial(
            resolve_name(f"rankjax.models.{PREDICTIVES[saved['predictive']['kind']]}"), **saved["predictive"]["fields"]
        )
        estimate = Estimate(**saved["estimate"] | {"predictive": predictive})
        return Fit(saved["model"], saved["settings"], Rankings(**stored), saved["placed"], saved["item_set"], estimate)
