"""On the host: camps with the same labels in every draw, the segments' locations, and the rank of the tastes."""

import numpy as np
from scipy import optimize

from rankjax.data import attributes
from rankjax.data.graph import Compared
from rankjax.inference.draws import Draws, Quantity, pool

#: A direction of taste counts towards the rank if its variance is this much of that of one item's independent part.
_LEAST_VARIANCE = 0.25
_STRETCH = Quantity(("ranker",), None, "stretch", judged=None)


def reported(recorded: Draws, compared: Compared) -> Draws:
    found = _aligned_camps(recorded) if "camp_share" in recorded.values else Draws()
    if "_attribute_effects" in recorded.values:
        both, design = recorded.only(["location", "_attribute_effects"]).aligned(), attributes.design(compared.data)
        # With the other attributes at their mean, or a chance imbalance in those would pass for this one's effect.
        means = [own * columns.mean(axis=1) for columns, own in design.by_segment()]
        values = both.values["location"][:, :, None] + np.array(means) @ both.values["_attribute_effects"]
        found |= _one("segment_location", values, Quantity(("segment", "item"), "sd", "segment", judged=None), both)
    if "_loadings" in recorded.values:
        own = [name for name in ("_own_scale", "residual_scale") if name in recorded.values]
        both = recorded.only(["_loadings", *own]).aligned()
        loadings = both.values["_loadings"] / (both.values[own[0]][:, :, None] if own else 1)
        variance = np.linalg.eigvalsh(loadings @ loadings.swapaxes(2, 3))
        # Independent items alone would give a sample covariance with eigenvalues up to (1 + sqrt(items / rankers))^2.
        chance = (1 + np.sqrt(loadings.shape[3] / compared.data.ranker_count)) ** 2 - 1
        rank = (variance > max(_LEAST_VARIANCE, chance)).sum(axis=2, dtype=np.float32)
        found |= _one("taste_rank", rank, Quantity(judged=None), both)
    return found


def _one(name: str, values: np.ndarray, quantity: Quantity, source: Draws) -> Draws:
    return Draws({name: values}, {name: quantity}, {name: max(source.strides.values())})


def _aligned_camps(recorded: Draws) -> Draws:
    """Each draw's camps are matched to the mean camps, and those recomputed, until nothing changes. Largest first."""
    both = recorded.only(["camp_location", "camp_share", "_camp_stretch"]).aligned()
    location, share = both.values["camp_location"], both.values["camp_share"]
    flat, weight = pool(location), pool(share)
    every, order, centres = np.arange(len(flat))[:, None], np.zeros(weight.shape, int), flat[-1]
    for _ in range(20):
        # A small camp's locations are less sure, and so count for less.
        cost = weight[:, None] * ((centres**2).sum(axis=1)[None, :, None] - 2 * centres @ flat.swapaxes(1, 2))
        order, before = np.array([optimize.linear_sum_assignment(each)[1] for each in cost]), order
        if np.array_equal(order, before):
            break
        own = weight[every, order][..., None] + 1e-12
        centres = (own * flat[every, order]).sum(axis=0) / own.sum(axis=0)
    order = order[:, np.argsort(-weight[every, order].mean(axis=0))]
    stride = both.strides["camp_share"]
    labels = Draws(
        {"labels": np.argsort(order, axis=1).astype(np.int8).reshape(share.shape)},
        strides={"labels": stride},
    )
    members = (recorded.only(["_camp", "_camp_stretch"]) | labels).aligned()
    camp = members.values["_camp"].astype(np.int8)
    by_camp = {name: pool(x)[every, order].reshape(x.shape) for name, x in both.values.items()}
    by_ranker = {
        name: np.take_along_axis(members.values[source], camp, axis=2)
        for name, source in (("_camp", "labels"), ("_stretch", "_camp_stretch"))
    }
    quantities = {name: recorded.quantities.get(name, _STRETCH) for name in by_camp | by_ranker}
    strides = dict.fromkeys(by_camp, stride) | dict.fromkeys(by_ranker, members.strides["_camp"])
    return Draws(by_camp | by_ranker, quantities, strides)


def unstretched_camps(samples: Draws) -> np.ndarray:
    """The camps' (..., camp, item) locations, in the units of the noise and the loadings."""
    return samples.values["camp_location"] / samples.values["_camp_stretch"][..., None]


def memberships(draws: Draws) -> dict[str, np.ndarray]:
    """Each ranker's likeliest camp, from 1, and its probability."""
    camp = pool(draws.values["_camp"])
    chances = np.array([(camp == at).mean(axis=0) for at in range(draws.values["camp_share"].shape[2])])
    return {"camp": chances.argmax(axis=0) + 1, "camp_probability": chances.max(axis=0)}
