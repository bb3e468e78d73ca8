"""Saved fits: one NumPy archive of plain arrays, with a JSON description. Nothing in it is pickled."""

import json
import zipfile
import zlib
from dataclasses import fields, replace
from functools import partial
from importlib.metadata import version
from pkgutil import resolve_name
from typing import Any

import numpy as np

from rankjax.data.errors import InputError
from rankjax.data.files.write import PathLike, replacing
from rankjax.data.rankings import Rankings
from rankjax.models import PREDICTIVES
from rankjax.models.base import Estimate
from rankjax.results.fit import Fit

#: Raise this when the contents change, add a migration to `load`, and keep a file of each version in the tests.
FORMAT = 1


def save(fit: Fit, path: PathLike) -> None:
    arrays: dict[str, np.ndarray] = {}

    def pack(value: Any, name: str) -> Any:
        """A value for the JSON, with each array replaced by its name in the archive."""
        if isinstance(value, np.ndarray):
            arrays[name] = value
            return {"$array": name}
        if isinstance(value, dict):
            return {key: pack(member, f"{name}.{index}") for index, (key, member) in enumerate(value.items())}
        return value

    def contents(instance: Any, name: str) -> dict[str, Any]:
        return {field.name: pack(getattr(instance, field.name), f"{name}.{field.name}") for field in fields(instance)}

    predictive = None
    if fit.estimate.predictive is not None:
        predictive = {"kind": type(fit.predictive).__name__, "fields": contents(fit.predictive, "predictive")}
    description = {
        "format": FORMAT,
        "versions": {name: version(name) for name in ("rankjax", "jax", "jaxlib", "numpy", "numpyro", "optax")},
        "model": fit.model,
        "settings": fit.settings,
        "data": contents(fit.data, "data"),
        "placed": pack(fit.placed, "placed"),
        "item_set": pack(fit.item_set, "item_set"),
        "estimate": contents(replace(fit.estimate, predictive=None), "estimate"),
        "predictive": predictive,
    }
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(
            file,
            allow_pickle=False,
            description=np.frombuffer(json.dumps(description).encode(), np.uint8),
            **arrays,
        )


def load(path: PathLike) -> Fit:
    """A fit that `Fit.save` or `rankjax fit --out` wrote."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            text = archive["description"].tobytes()
            if (found := json.loads(text)["format"]) > FORMAT:
                raise InputError(f"{path} has format {found}, and this rankjax reads up to {FORMAT}; upgrade rankjax")
            saved = json.loads(text, object_hook=lambda value: archive[value["$array"]] if "$array" in value else value)
        stored: dict[str, Any] = {name: tuple(x) if isinstance(x, list) else x for name, x in saved["data"].items()}
        data = Rankings(**stored)
        predictive = saved["predictive"] and partial(
            resolve_name(f"rankjax.models.{PREDICTIVES[saved['predictive']['kind']]}"),
            **saved["predictive"]["fields"],
        )
        estimate = Estimate(**saved["estimate"] | {"predictive": predictive})
        return Fit(saved["model"], saved["settings"], data, saved["placed"], saved["item_set"], estimate)
    except InputError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"{path} cannot be read ({error.strerror})") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        OSError,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
        RuntimeError,
        SyntaxError,
    ) as error:
        raise InputError(f"{path} is damaged, or is not a saved fit ({error})") from error
