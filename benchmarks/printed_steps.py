"""Why some of Johnson et al.'s values differ from rankjax's: their printed steps beside their equation 4.

python benchmarks/printed_steps.py
"""

import numpy as np
import pandas as pd
import single_site
from common import row, table
from papers import primate_tables, span

import rankjax as rj

SWEEPS, CHAINS, REPLICAS = 300_000, 2, 500


def draws(long: pd.DataFrame, *, printed: bool) -> tuple[rj.Rankings, dict[str, np.ndarray]]:
    data = rj.Rankings.from_long(long, ranking="procedure", item="genus", group="paradigm", unranked="absent")
    pooled = np.concatenate(single_site.run(data, SWEEPS, CHAINS, printed=printed)[:, 500:])
    ends = [*np.cumsum([len(data.items), len(data), len(data.group_names)]), -5, -1]
    names = ("location", "precision", "group precision", "bias", "hyper", "kappa")
    return data, dict(zip(names, np.split(pooled, ends, axis=1), strict=True))


def predicted(data: rj.Rankings, location: np.ndarray, tier: np.ndarray) -> float:
    """The share of the untied pairs that the locations put in the order of these tiers."""
    earlier = (data.row[:, None] == data.row) & (tier[:, None] < tier)
    return (location[data.item][:, None] > location[data.item])[earlier].mean()


def place_among_replicas(data: rj.Rankings, found: dict[str, np.ndarray], *, at_means: bool) -> str:
    """The share of replicas, without biases, that the mean locations predict no better than they do the data."""
    rng, means, shares = np.random.default_rng(0), {name: x.mean(axis=0) for name, x in found.items()}, []
    for at in rng.integers(len(found["kappa"]), size=REPLICAS):
        point = means if at_means else {name: x[at] for name, x in found.items()}
        utility = rng.normal(point["location"][data.item], point["precision"][data.row] ** -0.5)
        order, tier = np.lexsort((-utility, data.row)), np.empty(len(utility), int)
        gap = abs(np.diff(utility[order], prepend=0))
        tier[order] = np.cumsum(rng.random(len(gap)) > np.exp(-gap / point["kappa"]))
        shares.append(predicted(data, means["location"], tier))
    return f"{np.mean(np.array(shares) <= predicted(data, means['location'], data.tier)):.0%}"


def values(*, printed: bool) -> list[str]:
    (data, found), (more, planted) = (draws(long, printed=printed) for long in primate_tables())
    others = np.delete(planted["group precision"], more.group_names.index("planted"), axis=1)
    return [
        f"{found['hyper'][:, 0].mean():.1f}",
        span(found["precision"].mean(axis=0)),
        f"{found['hyper'][:, 2].mean():.0f}",
        span(found["group precision"].mean(axis=0)),
        span(np.median(others, axis=0)),
        *(place_among_replicas(data, found, at_means=x) for x in (False, True)),
    ]


PUBLISHED = {
    "mean of the procedures' precisions": "4.6",
    "the procedures' precisions": "1.8 to 5.9",
    "mean of the paradigms' precisions": "32",
    "the paradigms' precisions": "36 to 65",
    "their medians, beside the planted paradigm": "13 to 37",
    "replicas from the draws that are predicted no better": "about half",
    "the same from the posterior means": "",
}
table("quantity", "published", "printed steps", "equation 4")
for cells in zip(PUBLISHED, PUBLISHED.values(), values(printed=True), values(printed=False), strict=True):
    row(*cells)
