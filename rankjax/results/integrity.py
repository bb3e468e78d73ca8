"""Whether the parts of a loaded fit belong together. The archive's checksums catch damage, but not editing."""

from typing import Any, get_args

import numpy as np

from rankjax.data.rankings import Rankings
from rankjax.inference.draws import Axis, Role
from rankjax.models.base import Estimate


def check(
    model: str, settings: dict[str, Any], data: Rankings, placed: np.ndarray, item_set: np.ndarray, estimate: Estimate
) -> None:
    """Raise a `ValueError` that names the first part that does not fit."""
    _check_data(data)
    _array("placed", placed, None, below=len(data.items))
    _array("item_set", item_set, len(placed), below=len(placed))
    _expect("placed", len(set(placed.tolist())) == len(placed) > 1 and np.bincount(item_set).all())
    _array("location", estimate.location, len(placed))
    if estimate.tiebreak is not None:
        _array("tiebreak", estimate.tiebreak, len(placed))
    _texts("the names and notes", [model, estimate.location_is, *estimate.warnings, *estimate.notes, *estimate.allows])
    parts = (settings["model"], estimate.scores, estimate.diagnostics, estimate.snapshot, estimate.trace)
    _expect("the settings and diagnostics", all(isinstance(part, dict) for part in parts))
    _expect("parameters", all(_is_number(x) for each in estimate.parameters.values() for x in each.values()))
    features = len(data.item_feature_names + data.feature_names)
    sizes: dict[str, int] = {"item": len(placed), "group": len(data.group_names), "feature": features}
    rankers = len(data) if "count" in estimate.rankers else data.ranker_count
    tables = {"items": len(placed), "rankers": rankers, "effects": features}
    for table, size in (tables | {"biases": len(estimate.biases.get("item", ()))}).items():
        for name, values in getattr(estimate, table).items():
            _array(f"{name} of the {table}", values, size, below=sizes.get(name) if table == "biases" else None)
    for name, values in estimate.camps.items():
        _array(f"{name} of the camps", values, sizes.setdefault("camp", len(values)))
    sizes["segment"] = len(estimate.segments.get("segment", ()))
    _expect("the segments", all(len(column) == sizes["segment"] for column in estimate.segments.values()))
    _expect("the utilities", all(np.shape(x) == (len(placed), rankers) for x in estimate.utilities.values()))
    for name, values in estimate.draws.values.items():
        quantity = estimate.draws.quantities[name]
        known = set(quantity.axes) <= set(get_args(Axis)) and quantity.role in (None, *get_args(Role))
        _expect(f"the draws of {name}", known and values.ndim >= 2 + len(quantity.axes) and values.size > 0)
        shaped = all(sizes.get(axis, size) == size for axis, size in zip(quantity.axes, values.shape[2:], strict=False))
        _expect(f"the draws of {name}", shaped and values.dtype.kind in "fiub")


def _check_data(data: Rankings) -> None:
    names: tuple[Any, ...] = (
        data.items,
        data.ranker_names,
        data.group_names,
        data.feature_names,
        data.item_feature_names,
        data.notes,
    )
    names += (data.attribute_names, *data.attribute_categories, *data.tasks)
    _expect("the tasks", all(len(pair) == 2 for pair in data.tasks))
    _expect("the names", all(isinstance(each, tuple) for each in names))
    _texts("the names", [name for each in names for name in each])
    _array("length", data.length, None, below=len(data.items) + 1)
    _expect("length", data.length.min() > 0 and _is_number(data.skipped) and data.ties in (None, "close", "unordered"))
    for name in ("item", "tier"):
        _array(name, getattr(data, name), int(data.length.sum()), below=len(data.items))
    _array("weight", data.weight, len(data.length))
    _array("tailed", data.tailed, len(data.length))
    _expect("weight", (data.weight > 0).all() and np.isfinite(data.weight).all() and data.tailed.dtype == bool)
    for name, labels in (("ranker", data.ranker_names), ("group", data.group_names)):
        if getattr(data, name) is not None or labels:
            _array(name, getattr(data, name), len(data.length), below=len(labels))
    for name, rows in (("feature", len(data.item)), ("item_feature", len(data.items)), ("attribute", len(data))):
        values, count = getattr(data, f"{name}s"), len(getattr(data, f"{name}_names"))
        _expect(f"{name}s", np.shape(values) == ((rows, count) if count else ()))


def _array(name: str, values: Any, size: int | None, *, below: int | None = None) -> None:
    """With `below`, the values are indices."""
    _expect(name, isinstance(values, np.ndarray) and values.ndim == 1 and size in (None, len(values)))
    _expect(name, values.dtype.kind in ("fiub" if below is None else "iu"))
    _expect(name, below is None or 0 <= values.min() <= values.max() < below)


def _texts(name: str, values: list[Any]) -> None:
    _expect(name, all(isinstance(value, str) for value in values))


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float))


def _expect(name: str, holds: Any) -> None:
    if not holds:
        raise ValueError(f"{name}: not what the rest of the file implies")
