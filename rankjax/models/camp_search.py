"""Short runs before a fit with camps: to count the camps, and to find the best of their arrangements."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray
from scipy.spatial import distance

from rankjax.data import graph
from rankjax.data.errors import InputError
from rankjax.data.graph import Compared
from rankjax.data.rankers import only, ranker_of
from rankjax.inference import sampling
from rankjax.inference.draws import Draws
from rankjax.inference.options import Options
from rankjax.models.gibbs.chain import Chain
from rankjax.models.gibbs.new_ranker import new_ranker
from rankjax.models.gibbs.settings import Settings
from rankjax.models.gibbs.structure import build, choose
from rankjax.models.predictive import evenly
from rankjax.models.terms.preferences.reporting import unstretched_camps
from rankjax.models.terms.preferences.term import Preferences
from rankjax.runtime.random import host_generator

MOST_CAMPS = 8
# A camp takes about as many sweeps to empty as there are rankers, so the run has only a sample of them.
_RANKERS, _SWEEPS = 1500, 2000
#: A camp counts if it has this share and number of the rankers, and lies this many standard deviations from the others.
#: Closer than that, two normals add up to about one smooth hump.
_LEAST_SHARE, _LEAST_SIZE, _LEAST_DISTANCE = 0.05, 5, 3.0
#: Limits on how far from the line through another camp it must lie, not to be a weaker form of that one.
_OFF_LINE = (0.7, 2.0)
# The search for an arrangement has so many chains, and scores each on about so many entries, with so many points.
_CHAINS, _SEARCH_SWEEPS, _SCORED, _POINTS = 8, 1500, 50_000, 256


def count_camps(settings: Settings, compared: Compared, key: PRNGKeyArray) -> int:
    """For `camps="auto"`. Every row of the data must count once.

    The run has more camps than it should need, and a prior on their shares that empties those which it does not
    (Malsiner-Walli, Fruhwirth-Schnatter and Grun, 2016). The camps that are left count if they are really apart.
    """
    data = compared.data
    kept = host_generator(key).permutation(np.unique(ranker_of(data)))[:_RANKERS]
    if (most := min(MOST_CAMPS, len(kept) // _LEAST_SIZE)) < 2:
        return 1
    data = only(data, kept)
    part = graph.compared(data, ties_inform=settings.ties_inform(data))
    structure = replace(choose(settings, part, most), sparse_camps=True)
    posteriors, placement, shards = build(settings, structure, part, None)
    job = sampling.Job([Chain(posteriors[0], True)], placement, list(map(len, shards)), asdict(structure), None)
    draws = sampling.sample(
        replace(job, doing="counting the camps"), key, Options(chains=4, warmup=_SWEEPS, draws=200)
    ).draws
    samples = draws.only([name for name, x in draws.quantities.items() if "ranker" not in x.axes]).pooled()
    counts = [_apart(samples.sample(at), len(kept)) for at in evenly(len(samples.location), 40)]
    return int(np.quantile(counts, 0.5, method="lower"))


def from_best_arrangement(job: sampling.Job, compared: Compared, key: PRNGKeyArray) -> sampling.Job:
    """The job, with every chain starting where the best of some short chains ended.

    Each arrangement of the camps is a mode of the posterior, and a chain hardly ever leaves one for a better.
    """
    chains: Sequence[Chain] = job.samplers  # type: ignore[assignment]
    groups, posterior, data = job.placement.chain_groups, chains[0].posterior, compared.data
    options = Options(chains=-(-_CHAINS // groups) * groups, warmup=_SEARCH_SWEEPS - 200, draws=200)
    run = sampling.sample(replace(job, doing="arranging the camps"), key, options)
    some = data.take(slice(None, None, -(-data.entries_with_tails // _SCORED)))
    if some.features is not None and compared.standardisation is not None:
        some = replace(some, features=some.features * compared.standardisation.unit[len(data.item_feature_names) :])
    draws = run.draws
    for part in posterior.parts:
        draws |= Draws() if isinstance(part, Preferences) else part.report(run.draws, compared, host_generator(key))

    def score(chain: int) -> np.ndarray:
        own = replace(draws, values={name: values[chain, None] for name, values in draws.values.items()})
        mixture: Any = new_ranker(posterior.parts, posterior.observation, own, compared, key)
        return mixture.log_prob(some, most_points=_POINTS)

    try:
        best = best_chain(np.array([score(chain) for chain in range(len(draws.location))]))
    except InputError:  # The rankings' ties are too large to score.
        best = 0
    return replace(job, first_state={name: values[best] for name, values in run.snapshot["state"].items()})


def best_chain(log_prob: np.ndarray) -> int:
    """From (chain, ranking) scores: the most typical of the chains that are within two standard errors of the highest.

    Among arrangements that the data cannot tell apart, that is the one which most chains found.
    """
    gap = log_prob[log_prob.sum(axis=1).argmax()] - log_prob
    good = np.flatnonzero(gap.sum(axis=1) <= 2 * gap.std(axis=1) * np.sqrt(gap.shape[1]))
    return int(good[distance.cdist(gap[good], gap[good]).sum(axis=1).argmin()])


def _apart(sample: Draws, rankers: int) -> int:
    """The camps of one draw that are not just a weaker form of another, as noisier rankers would be.

    A weaker form points the same way, within 30 degrees.
    """
    values, items = sample.values, len(sample.location)
    loadings, centring = values.get("_loadings", np.zeros((0, items))), np.eye(items) - 1 / items
    own = values.get("_own_scale", values.get("residual_scale", np.ones(items)))
    strength, axes = np.linalg.eigh(loadings.T @ loadings + centring @ np.diag(own**2) @ centring)
    location = unstretched_camps(sample) @ axes[:, 1:] / np.sqrt(strength[1:])
    size = rankers * values["camp_share"]

    def distinct(one: int, other: int) -> bool:
        weak, strong = location[[one, other]]
        rest = weak - strong * max(weak @ strong, 0) / (strong @ strong)
        # Both the sample and the draw add to a squared distance.
        chance = 2 * items * (1 / size[one] + 1 / size[other])
        least_rest = np.clip(np.linalg.norm(weak) / 2, *_OFF_LINE)
        return bool(((weak - strong) ** 2).sum() - chance > _LEAST_DISTANCE**2 and rest @ rest - chance > least_rest**2)

    counted: list[int] = []
    for camp in np.argsort(-np.linalg.norm(location, axis=1)).tolist():
        if size[camp] >= max(_LEAST_SHARE * rankers, _LEAST_SIZE) and all(distinct(camp, x) for x in counted):
            counted.append(camp)
    return max(len(counted), 1)
