"""The mean utility of each entry, for NumPy's arrays or JAX's:

mean[entry] = by_item[its item] + by_item_group[its item and group] + effects . features[entry]

That is the part which rankers share. A term that is a ranker's own gives its addend by entry.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

#: An addend of the mean: the axis that it varies along ("item", "item_group", "feature" or "entry"), and its values.
Addend = tuple[str, Any]


class Spreading(NamedTuple):
    """How values reach the entries, in a layout on a device or on the host."""

    #: From a value for each item to one for each item-group, and from those to one for each entry.
    to_item_groups: Callable[[Any], Any]
    to_entries: Callable[[Any], Any]
    #: The features within rankings, with a first axis over them.
    features: Any | None


def on_host(item_group: np.ndarray, features: np.ndarray | None, item: np.ndarray | None = None) -> Spreading:
    """For entries with these item-groups and (entry, feature) values. `item` is that of each item-group, if any."""
    return Spreading(
        lambda values: values if item is None else values[item],
        lambda values: values[item_group],
        None if features is None else features.T,
    )


def mean_utility(addends: Sequence[Addend], spreading: Spreading, attention: Any = None) -> Any:
    """`attention` multiplies the shared part. It is 0 for the entries of careless rankers, and otherwise 1."""
    assert all(axis in ("item", "item_group", "feature", "entry") for axis, _ in addends)
    shared, own = shared_mean(addends, spreading), sum_along(addends, "entry")
    shared = shared if attention is None else attention * shared
    return shared if own is None else shared + own


def shared_mean(addends: Sequence[Addend], spreading: Spreading) -> Any:
    mean, effects = spreading.to_entries(by_item_group(addends, spreading)), sum_along(addends, "feature")
    return mean if effects is None or spreading.features is None else mean + feature_sum(effects, spreading.features)


def by_item_group(addends: Sequence[Addend], spreading: Spreading) -> Any:
    """The part of the mean that all entries of an item in a group share."""
    mean, own = spreading.to_item_groups(sum_along(addends, "item")), sum_along(addends, "item_group")
    return mean if own is None else mean + own


def sum_along(addends: Sequence[Addend], axis: str) -> Any:
    """The sum of the addends along one axis, or None if there are none."""
    along = [values for name, values in addends if name == axis]
    return reduce(add, along) if along else None


def feature_sum(effects: Any, features: Any) -> Any:
    """The sum of effect * feature. Features within rankings come last, so these are the last of the effects."""
    effects = effects[len(effects) - len(features) :]
    return (effects.reshape(len(features), *(1,) * (features.ndim - effects.ndim), *effects.shape[1:]) * features).sum(
        0
    )
