"""Who is choosing, and among what, for `Fit.shares`."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data.cells import label
from rankjax.data.errors import InputError, listing
from rankjax.inference.draws import OF_UTILITIES
from rankjax.models.predictive import NormalMixture, Predictive
from rankjax.results import segments
from rankjax.results.answers import Answers

# A ranker's own intervals are wide, so far fewer points serve.
_EFFORT, _EFFORT_FOR_ONE = 2**21, 2**16


def shares(fit: Answers, items: Sequence[Any] | None, ranker: Any, segment: Any, top: int | None) -> pd.DataFrame:
    predictive = fit.predictive
    index = fit.placed[fit.order] if items is None else fit.data.order_of(items)
    if len(unplaced := index[~np.isin(index, fit.placed)]):
        raise InputError(f"the fit has no location for {listing(fit.data.items[at] for at in unplaced)}")
    among = fit.positions(index)
    if len(np.unique(fit.item_set[among])) > 1:
        raise InputError("these items belong to sets that were never compared; name the items of one set")
    if top is not None and not (isinstance(top, Integral) and not isinstance(top, bool) and top >= 1):
        raise InputError(f"top must be a whole number from 1, not {top!r}")
    if ranker is not None and segment is not None:
        raise InputError("give a ranker or a segment, and not both")
    if ranker is not None:
        predictive = _of_ranker(fit, _ranker_index(fit, ranker))
    elif segment is not None:
        predictive = _of_segment(fit, segments.named(fit, segment), among)
    found = predictive.shares(among, top, fit.estimate.draws, _EFFORT if ranker is None else _EFFORT_FOR_ONE)
    return pd.DataFrame({"item": [fit.data.items[at] for at in index], **found})


def _ranker_index(fit: Answers, ranker: Any) -> int:
    data, name = fit.data, label(ranker)
    count = len(data) if "count" in fit.estimate.rankers else data.ranker_count
    if name in data.ranker_names:
        return data.ranker_names.index(name)
    if not data.ranker_names and name.isdecimal() and 1 <= int(name) <= count:
        return int(name) - 1
    known = listing(data.ranker_names) if data.ranker_names else f"numbered from 1 to {count:,}"
    raise InputError(f"unknown ranker {name!r}; the rankers are {known}")


def _of_ranker(fit: Answers, index: int) -> Predictive:
    """In the group of their first ranking. Where the model tells no rankers apart, each is like a new one."""
    data, draws = fit.data, fit.estimate.draws.with_roles(*OF_UTILITIES)
    if not draws.from_chains:
        return fit.predictive
    by_ranker = {name for name, quantity in draws.quantities.items() if "ranker" in quantity.axes}
    own = {name: x[..., index] if name in by_ranker else x for name, x in draws.values.items()}
    samples = replace(draws, values=own).pooled()
    personal, careless = samples.of("personal", "item", "ranker"), samples.of("careless", "ranker")
    location = samples.location if personal is None else personal
    if (stretch := samples.of("stretch", "ranker")) is not None:
        location = location / stretch[:, None]
    if (bias := samples.of("mean", "item_group")) is not None:
        assert data.group is not None
        counts = np.ones(len(data)) if "count" in fit.estimate.rankers else data.weight
        row = (
            np.searchsorted(counts.cumsum(), index, "right") if data.ranker is None else np.argmax(data.ranker == index)
        )
        seen, location = fit.estimate.biases["group"] == data.group[row], location.copy()
        location[:, fit.estimate.biases["item"][seen]] += bias[:, seen]
    scale = np.ones_like(location)
    for name, quantity in samples.quantities.items():
        scale = scale * samples.values[name].reshape(len(scale), -1) if quantity.role == "noise" else scale
    if (taste := samples.of("taste")) is not None:
        scale = np.hypot(scale, taste[:, None])
    return NormalMixture(location if careless is None else location * (1 - careless[:, None]), scale)


def _of_segment(fit: Answers, segment: segments.Segment, among: np.ndarray) -> Predictive:
    predictive: Any = fit.predictive
    if segment.sort != "group":
        return (predictive.in_camp if segment.sort == "camp" else predictive.in_segment)(segment.position)
    items, draws = segments.locations(fit, segment)
    if len(unseen := np.setdiff1d(among, items)):
        raise InputError(
            f"the group {segment.name!r} never ranked {listing(fit.data.items[x] for x in fit.placed[unseen])}"
        )
    if predictive.scale_in_group is None:
        raise InputError("this fit was saved without what a group's shares need; fit it again, or resume it")
    # Fewer draws of the biases may have been kept, and each then serves the components around it.
    location, count = predictive.location.copy(), len(predictive.location)
    location[:, items] = draws[np.arange(count) * len(draws) // count]
    return replace(predictive, location=location, scale=predictive.scale_in_group)
