"""From a posterior's draws to the distribution of a ranking by a new ranker, of a new group."""

from functools import reduce
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from rankjax.data import attributes
from rankjax.data.graph import Compared
from rankjax.inference.draws import Draws
from rankjax.models.gibbs.parts import Noise, ObservationModel, Part
from rankjax.models.predictive import NormalMixture
from rankjax.models.terms.bias import Bias
from rankjax.models.terms.preferences.reporting import unstretched_camps
from rankjax.runtime.random import host_generator

# So many rankers' attributes stand for those of everyone, and of each segment.
_ROWS = 256


def new_ranker(
    parts: tuple[Part, ...], observation: ObservationModel, draws: Draws, compared: Compared, key: PRNGKeyArray
) -> NormalMixture:
    names = [name for name, x in draws.quantities.items() if not {"ranker", "item_group", "segment"} & {*x.axes}]
    samples, generator = draws.only(names).pooled(), host_generator(key)
    found = [(part, part.new_ranker_sd(draws, samples, compared, generator)) for part in parts]
    noise = next(deviation for part, deviation in found if isinstance(part, Noise))
    assert noise is not None
    effects, within = samples.of("mean", "feature"), len(compared.data.feature_names)
    fields: dict[str, Any] = {
        "location": samples.location,
        "kappa": observation.new_ranker_kappa(samples, noise, generator),
        "effects": effects[:, -within:] if effects is not None and within else None,
    }
    count, preferences = len(samples.location), draws.of("personal", "item", "ranker") is not None
    by_item = [x for _, x in found if x is not None and x.shape[1] > 1 and preferences]
    rest = [(part, x) for part, x in found if x is not None and not (x.shape[1] > 1 and preferences)]

    def combined(deviations: list[np.ndarray]) -> np.ndarray:
        return np.clip(reduce(np.hypot, deviations, np.zeros((count, 1), np.float32)), 1e-6, 1e12)

    fields["scale"] = combined([x for _, x in rest])
    if any(isinstance(part, Bias) for part in parts):
        fields["scale_in_group"] = combined([x for part, x in rest if not isinstance(part, Bias)])
    if fields["scale"].shape[1] == 1:
        learnt = samples.values.get("diversity") if draws.of("noise", "ranker") is not None else None
        fields["diversity"] = np.ones(count, np.float32) if learnt is None or learnt.ndim > 1 else learnt
    if not preferences:
        return NormalMixture(**fields)
    # Imported late, as few fits need it.
    from rankjax.models.taste_mixture import TasteMixture

    values, location = samples.values, samples.location[:, None]
    return TasteMixture(
        **fields,
        item_scale=np.broadcast_to(combined(by_item), samples.location.shape).copy(),
        offsets=(unstretched_camps(samples) if "camp_share" in values else location) - location,
        camp_shares=values.get("camp_share", np.ones((count, 1), np.float32)),
        loadings=values.get("_loadings", location[:, :0]),
        attribute_effects=values.get("_attribute_effects", location[:, :0]),
        designs=_designs(compared),
    )


def _designs(compared: Compared) -> np.ndarray:
    """A segment's rows have its own values of its attribute, and anyone's of the others."""
    if compared.data.attributes is None:
        return np.zeros((1, 1, 0), np.float32)
    design = attributes.design(compared.data)
    anyone, order = _rows(design.columns[:, design.segments[0][1] >= 0]), np.random.default_rng(0).permutation(_ROWS)
    return np.array([anyone, *(np.where(own, _rows(columns)[order], anyone) for columns, own in design.by_segment())])


def _rows(columns: np.ndarray) -> np.ndarray:
    """A (row, column) sample that is spread evenly over the sorted rankers, and has their exact mean."""
    sample = columns[:, np.lexsort(columns)[((np.arange(_ROWS) + 0.5) / _ROWS * columns.shape[1]).astype(int)]].T
    return sample + columns.mean(axis=1) - sample.mean(axis=0)
