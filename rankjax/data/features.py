"""Features of items, and of an item within one ranking: reading them, and preparing them for a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data.arrays import RankingArrays
from rankjax.data.cells import labels
from rankjax.data.entries import as_frame, feature_values
from rankjax.data.errors import InputError, listing

#: A sweep's work grows with the square of the number of features.
MAX_FEATURES = 200


def item_table(table: Any, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Numbers with a row for each item and a column for each feature, or for each of `names`.

    A column called "item", or else an index that is not 0, 1, 2, ..., names the items.
    """
    frame = as_frame(table)
    if isinstance(frame.columns, pd.RangeIndex):
        numbered = [f"feature {at + 1}" for at in frame.columns]
        frame = frame.set_axis(names if names and len(names) == len(numbered) else numbered, axis=1)
    frame = frame.set_axis(labels(frame.columns), axis=1)
    named = "item" in frame.columns or not frame.index.equals(pd.RangeIndex(len(frame)))
    frame = frame.set_index("item") if "item" in frame.columns else frame
    if missing := [name for name in names or () if name not in frame.columns]:
        raise InputError(f"the table lacks the feature {listing(missing)}; it has {listing(frame.columns, 20)}")
    if frame.columns.has_duplicates:
        raise InputError(f"the feature {frame.columns[frame.columns.duplicated()][0]!r} is named twice")
    numbers = pd.DataFrame({name: feature_values(frame[name], name) for name in names or frame.columns})
    if numbers.empty:
        raise InputError("the table of item features has no features")
    if named or frame.index.name is not None:
        numbers.index = pd.Index(labels(frame.index), dtype=object)
        if numbers.index.has_duplicates:
            row = int(numbers.index.duplicated().argmax())
            raise InputError(f"the item {numbers.index[row]!r} has a second row of features", row=row + 1)
    if (blank := np.argwhere(numbers.isna())).size:
        raise InputError("a feature cannot be blank", row=int(blank[0, 0]) + 1, column=numbers.columns[blank[0, 1]])
    return numbers


def with_item_features[Data: RankingArrays](data: Data, table: Any) -> Data:
    numbers = item_table(table)
    if isinstance(numbers.index, pd.RangeIndex):
        if len(numbers) != len(data.items):
            raise InputError(f"there are {len(data.items)} items, but {len(numbers)} rows of features; name the items")
        numbers.index = pd.Index(data.items)
    if missing := [name for name in data.items if name not in numbers.index]:
        raise InputError(f"there are no features for {listing(missing)}; the table has {listing(numbers.index)}")
    if new := tuple(numbers.index.difference(pd.Index(data.items), sort=False)):
        # They are absent from every ranking, like any item that no ranking lists, even where the rest come below.
        listed = [data.items[at] for at in np.flatnonzero(np.bincount(data.item))]
        data = (data.reindexed(listed) if data.below else data).reindexed(data.items + new)
    return _adding(data, tuple(numbers.columns), numbers.loc[list(data.items)].to_numpy(), "item_feature")


def with_tables[Data: RankingArrays](data: Data, tables: Mapping[str, Any]) -> Data:
    data, columns = data.with_tails(), []
    for name, table in tables.items():
        frame = as_frame(table)
        if frame.shape != (len(data), len(data.items)):
            raise InputError(
                f"the feature {name!r} has shape {frame.shape}; expected a row for each of the {len(data):,} "
                f"rankings, and a column for each of the {len(data.items):,} items"
            )
        if not isinstance(frame.columns, pd.RangeIndex):
            frame = frame.iloc[:, np.argsort(data.order_of(frame.columns))]
        values = feature_values(pd.Series(frame.to_numpy()[data.row, data.item]), str(name), rows=data.row)
        columns.append(values)
    return with_entry_features(data, labels(tables.keys()), np.stack(columns, axis=1), data.row)


def with_entry_features[Data: RankingArrays](
    data: Data, names: tuple[str, ...], values: np.ndarray, source: np.ndarray
) -> Data:
    """Add (entry, feature) values. One that depends on the item alone is an item feature."""
    if data.below and not data.complete:
        raise InputError(
            "items that are unranked below have no features within that ranking; give each of them a row "
            "with the rank DNF, and use --unranked absent (unranked='absent')"
        )
    if (blank := np.argwhere(np.isnan(values))).size:
        raise InputError("a feature cannot be blank", row=int(source[blank[0, 0]]) + 1, column=names[blank[0, 1]])
    by_item = np.full((len(data.items), len(names)), np.nan)
    by_item[data.item] = values
    fixed, kept = (by_item[data.item] == values).all(axis=0), np.array(names, object)
    data = _adding(data, tuple(kept[fixed]), by_item[:, fixed], "item_feature")
    return _adding(data, tuple(kept[~fixed]), values[:, ~fixed], "feature")


def _adding[Data: RankingArrays](data: Data, names: tuple[str, ...], values: np.ndarray, kind: str) -> Data:
    if not names:
        return data
    every = pd.Index([*data.item_feature_names, *data.feature_names, *names])
    if every.has_duplicates:
        raise InputError(f"the feature {every[every.duplicated()][0]!r} is named twice")
    old = getattr(data, f"{kind}s")
    fields: dict[str, Any] = {
        f"{kind}s": values if old is None else np.hstack([old, values]),
        f"{kind}_names": getattr(data, f"{kind}_names") + names,
    }
    return replace(data, **fields)


def values_by_entry(data: RankingArrays, names: Sequence[str]) -> np.ndarray:
    """(entry, feature) values of features of either kind."""
    found = {} if data.features is None else dict(zip(data.feature_names, data.features.T, strict=True))
    if data.item_features is not None:
        pairs = zip(data.item_feature_names, data.item_features.T, strict=True)
        found |= {name: values[data.item] for name, values in pairs if name in names}
    if missing := [name for name in names if name not in found]:
        raise InputError(f"these rankings lack the feature {listing(missing)}")
    return np.stack([found[name] for name in names], axis=1)


def centred(values: np.ndarray, data: RankingArrays) -> np.ndarray:
    """(entry, feature) values less their ranking's mean, which no order depends on."""
    values = values - values[data.start[:-1]][data.row]
    return values - (np.add.reduceat(values, data.start[:-1]) / data.length[:, None])[data.row]


@dataclass(frozen=True)
class Standardisation:
    """How features were centred and scaled. Item features come first, then those within rankings."""

    #: Each feature's standard deviation, and each item feature's mean.
    unit: np.ndarray
    centre: np.ndarray


def standardised[Data: RankingArrays](data: Data, item_set: np.ndarray) -> tuple[Data, Standardisation | None]:
    """The data with features of mean 0 and variance 1, within each set or ranking. Refuses useless ones."""
    names = np.array(data.item_feature_names + data.feature_names, object)
    if not len(names):
        return data, None
    if len(names) > MAX_FEATURES:
        raise InputError(f"{len(names):,} features are past the limit of {MAX_FEATURES}; see rankjax.neural")
    parts: dict[str, Any] = {}
    centre = np.zeros(0)
    if data.item_features is not None:
        frame, centre = pd.DataFrame(data.item_features - data.item_features[0]), data.item_features.mean(axis=0)
        parts["item_features"] = (frame - frame.groupby(item_set).transform("mean")).to_numpy()
    if data.features is not None:
        parts["features"] = centred(data.features, data)
    size = np.concatenate([np.abs(getattr(data, kind)).max(axis=0) for kind in parts])
    units = {kind: np.sqrt(np.mean(values**2, axis=0)) for kind, values in parts.items()}
    unit = np.concatenate(list(units.values()))
    if (constant := unit <= 1e-12 * size).any():
        raise InputError(
            f"the feature {listing(names[constant])} is the same for all items of each ranking, so it cannot "
            "change their order, and no effect can be estimated; drop it, or use it as a group (--group)"
        )
    parts = {kind: values / units[kind] for kind, values in parts.items()}
    for kind, values in parts.items():
        _check_independent(values, getattr(data, f"{kind[:-1]}_names"))
    return replace(data, **parts), Standardisation(unit, centre)


def _check_independent(values: np.ndarray, names: Sequence[str]) -> None:
    strength, direction = np.linalg.eigh(values.T @ values / len(values))
    if strength[0] < 1e-5:
        involved = np.array(names, object)[np.abs(direction[:, 0]) > 0.01]
        raise InputError(
            f"the features {listing(involved)} determine one another, so their effects cannot be told apart; drop one"
        )
