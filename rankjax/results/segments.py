"""Segments of the rankers: camps, groups, and the values of an attribute."""

from collections import Counter
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rankjax.data import ragged
from rankjax.data.cells import label
from rankjax.data.errors import InputError, listing
from rankjax.data.limits import check_memory
from rankjax.inference.draws import pool
from rankjax.results.answers import Answers
from rankjax.results.ranks import ranks_within
from rankjax.results.tables import item_table

_FEW = 8


class Segment(NamedTuple):
    #: "camp", "group" or an attribute; and the segment's position among all those of that sort.
    division: str
    name: Any
    position: int
    sort: str


def segments(fit: Answers) -> list[Segment]:
    estimate, groups = fit.estimate, np.unique(fit.estimate.biases.get("group", [])).tolist()
    named = zip(estimate.segments.get("attribute", []), estimate.segments.get("segment", []), strict=True)
    return [
        *(Segment("camp", at + 1, at, "camp") for at in range(len(estimate.camps.get("share", ())))),
        *(Segment("group", fit.data.group_names[at], at, "group") for at in groups),
        *(Segment(attribute, name, at, "attribute") for at, (attribute, name) in enumerate(named)),
    ]


def of_division(fit: Answers, division: str) -> list[Segment]:
    """An attribute that is itself called "camp" or "group" comes first."""
    every = segments(fit)
    found = [x for x in every if x.division == label(division)] or [
        x for x in every if x.division.casefold() == label(division).casefold()
    ]
    if not found:
        raise InputError(f"this fit has no segments by {division!r}; {_on_offer([x.division for x in every])}")
    return [x for x in found if x.sort == found[-1].sort]


def named(fit: Answers, wanted: Any) -> Segment:
    """From a segment's name, or its division and name: as a pair, or as in "Gender=Female" or "camp 2"."""
    every = segments(fit)
    text = "=".join(map(label, wanted)) if isinstance(wanted, (tuple, list)) else label(wanted)
    for fold in (str, str.casefold):
        for forms in (("{0}={1}", "{0} {1}"), ("{1}",)):
            found = [x for x in every if fold(text) in (fold(form.format(*x)) for form in forms)]
            if len(found) == 1:
                return found[0]
            if found:
                raise InputError(f"the segment {text!r} could be {listing(f'{x.division}={x.name}' for x in found)}")
    raise InputError(f"unknown segment {text!r}; {_on_offer([f'{x.division}={x.name}' for x in every])}")


def _on_offer(names: list[str]) -> str:
    if names:
        return f"it has {listing(dict.fromkeys(names), 20)}"
    return "segments need a Thurstonian fit with groups or attributes, or the camps of the model 'tastes'"


def locations(fit: Answers, segment: Segment) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the items that the segment has a location for, and (sample, those items) draws."""
    draws, every = fit.estimate.draws, np.arange(len(fit.placed))
    if segment.sort == "group":
        own, samples = fit.estimate.biases["group"] == segment.position, draws.with_roles("mean").pooled()
        items, bias = fit.estimate.biases["item"][own], samples.of("mean", "item_group")
        assert bias is not None
        return items, samples.location[:, items] + bias[:, own]
    found = draws.of("segment", "segment" if segment.sort == "attribute" else "camp", "item")
    return every, pool(draws.location if found is None else found[:, :, segment.position])


def by(fit: Answers, division: str) -> pd.DataFrame:
    names, parts = np.array(fit.data.items, object)[fit.placed], []
    for segment in of_division(fit, division):
        items, draws = locations(fit, segment)
        item_set = fit.item_set[items]
        # No order says anything about what a segment adds to all of its items alike.
        draws = _centred(draws, item_set) + _set_means(fit.estimate.location[None, items], item_set)
        columns = {name: values[items] for name, values in fit.estimate.items.items()}
        columns |= {"location_sd": draws.std(axis=0, ddof=1, dtype=float)}
        columns = {"location": draws.mean(axis=0, dtype=float)} | columns
        order, place = np.lexsort((-columns["location"], item_set)), ragged.positions(np.bincount(item_set)) + 1
        table = item_table(names[items], item_set, order, (place, place), columns, ranks_within(draws, item_set))
        if fit.item_set.any() and "set" not in table:
            table.insert(1, "set", 1)
        table.insert(0, "segment", segment.name)
        parts.append(table)
    return pd.concat(parts, ignore_index=True)


def differences(fit: Answers, division: str) -> pd.DataFrame:
    found, names, parts = of_division(fit, division), np.array(fit.data.items, object)[fit.placed], []
    check_memory("a table of all pairs of segments", 100 * len(found) ** 2 * len(names))
    drawn = [(segment.name, *locations(fit, segment)) for segment in found]
    for (name, items, draws), (other, other_items, other_draws) in combinations(drawn, 2):
        both, first, second = np.intersect1d(items, other_items, return_indices=True)
        if len(both) > 1:
            gap = _centred(draws[:, first] - other_draws[:, second], fit.item_set[both])
            low, high = np.quantile(gap, [0.025, 0.975], axis=0).astype(float)
            columns = {"segment": name, "other": other, "difference": gap.mean(axis=0, dtype=float)}
            table = pd.DataFrame({"item": names[both], **columns, "low": low, "high": high})
            parts.append(table.iloc[np.argsort(np.argsort(fit.order)[both])])
    if not parts:
        return pd.DataFrame(columns=["item", "segment", "other", "difference", "low", "high"])
    return pd.concat(parts, ignore_index=True)


def divisions(fit: Answers) -> list[str]:
    """Those with several segments. Many groups are left to the table of biases."""
    sizes = Counter(segment.division for segment in segments(fit))
    return [name for name, size in sizes.items() if 1 < size <= (_FEW if name == "group" else size)]


def side_by_side(fit: Answers) -> list[str]:
    """The divisions with few enough segments for one table or figure."""
    return [name for name in divisions(fit) if len(of_division(fit, name)) <= _FEW]


def clear_differences(fit: Answers) -> pd.DataFrame:
    """Those by group or attribute whose intervals leave out 0, largest first. Camps differ by definition."""
    if not (parts := [differences(fit, name).assign(by=name) for name in divisions(fit) if name != "camp"]):
        return pd.DataFrame(columns=["by"])
    table = pd.concat(parts, ignore_index=True)
    return table[table["low"] * table["high"] > 0].sort_values("difference", key=np.abs, ascending=False)


def _set_means(values: np.ndarray, item_set: np.ndarray) -> np.ndarray:
    members = np.unique(item_set)[None] == item_set[:, None]
    return (values @ members / members.sum(axis=0)) @ members.T


def _centred(draws: np.ndarray, item_set: np.ndarray) -> np.ndarray:
    return draws - _set_means(draws, item_set)
