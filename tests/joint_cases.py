"""Exact joint draws of parameters, utilities and rankings, by NumPy code that shares nothing with the sampler."""

from dataclasses import dataclass, field, replace
from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import linalg, stats

import rankjax as rj
from rankjax.data import graph
from rankjax.data.schedule import Schedule

#: Without the terms whose use depends on the outcomes. A case names those in its `structure`.
plain = partial(rj.Thurstonian, careless=False, habits=False, taste=False, ranker_effects=False, trend=False)


@dataclass
class Case:
    model: rj.Thurstonian
    #: (generator, count) -> parameters, with the hyperparameters as the sampler holds them.
    prior: object
    #: For each ranking: its items, and the sizes of its tiers.
    rankings: list
    tailed: tuple = ()
    rankers: list | None = None
    groups: list | None = None
    item_set: list | None = None
    #: Whether there is one feature of the items and one within rankings.
    featured: bool = False
    #: The number of columns that are swept at once, or 0 for all.
    strip: int = 0
    #: Fewer where most draws are rejected for their pattern of ties, or where rankings are long.
    replicates: int = 24_000
    #: Changes to the structure that the model would choose.
    structure: dict = field(default_factory=dict)
    #: Whether a bloc gives the items in their own order.
    bloc: bool = False
    #: The rankings that also get the moves for long ones, which are exact at any length.
    long: tuple = ()
    #: Whether the rankers have the `ATTRIBUTES`.
    described: bool = False


def default_prior(items, noises, groups=0):
    def draw(rng, n):
        spread, diversity = rng.lognormal(0, 1, (n, 1)), stats.truncnorm.rvs(0, 1.5, size=(n, 1), random_state=rng)
        return {
            "location": spread * rng.normal(size=(n, items)),
            "location_hyper": np.log(spread),
            "noise": np.exp(diversity * rng.normal(size=(n, noises))),
            "noise_hyper": np.log(diversity / (1.5 - diversity)),
            "kappa": rng.lognormal(-1, 1, (n, 1)),
            "bias_scale": abs(rng.normal(0, 0.5, (n, groups))),
        }

    return draw


def bounded_prior(rng, n):
    return {"location": rng.normal(size=(n, 4)), "noise": rng.uniform(0, 3, (n, 4))}


def johnson_prior(rng, n):
    def scales(count):
        mean, shape = rng.exponential(1 / 0.2, (n, 1)), 6 / rng.gamma(4, size=(n, 1))
        return rng.gamma(shape, mean / shape, (n, count)) ** -0.5, np.log(np.hstack([mean, shape]))

    (noise, noise_hyper), (bias_scale, bias_hyper) = scales(4), scales(2)
    return {
        "location": rng.normal(size=(n, 4)),
        "noise": noise,
        "noise_hyper": noise_hyper,
        "bias_scale": bias_scale,
        "bias_scale_hyper": bias_hyper,
        "kappa": rng.lognormal(-1, 0.5, (n, 1)),
    }


EXPERIENCE = np.array([-1.0, 0.0, 0.5, 1.5])
COVARIANCE = np.array([[1.0, 0.8, 0.2], [0.8, 1.0, 0.3], [0.2, 0.3, 2.0]])


def heavy_tailed_locations():
    return dist.StudentT(4.0, 1.0, numpyro.sample("width", dist.Uniform(0.5, 2.0)))


def noise_by_experience():
    line = numpyro.sample("line", dist.Normal(0.0, 0.5), sample_shape=(2,))
    return dist.LogNormal(line[0] + line[1] * EXPERIENCE, 0.4)


def own_prior(rng, n):
    share, line = rng.random((n, 1)), rng.normal(0, 0.5, (n, 2))
    return {
        "location": 1 + (0.5 + 1.5 * share) * rng.standard_t(4, (n, 4)),
        "location_hyper": np.log(share / (1 - share)),
        "noise": rng.lognormal(line[:, :1] + line[:, 1:] * EXPERIENCE, 0.4),
        "noise_hyper": line,
    }


def correlated_prior(rng, n):
    return {"location": rng.multivariate_normal(np.zeros(3), COVARIANCE, n), "noise": np.ones((n, 3))}


def with_effects(prior):
    return lambda rng, n: prior(rng, n) | {"effects": rng.normal(0, 0.7, (n, 2))}


def features_of(case):
    """Standardised (item,) and (ranking, item) values, for rankings of all four items. They go with each other."""
    size = np.array([-1.5, -0.5, 0.5, 1.5])
    length = np.random.default_rng(1).normal(0.6 * size, 1, (len(case.rankings), 4))
    length -= length.mean(axis=1, keepdims=True)
    return size / size.std(), length / length.std()


def taste_prior(items, noises, **options):
    """With a noise for each item, unless `noises` are the rankers'."""

    def draw(rng, n):
        noise = rng.lognormal(0, 0.75, (n, noises)) if noises else rng.lognormal(0, 0.4, (n, items))
        return default_prior(items, 1, **options)(rng, n) | {"noise": noise, "noise_hyper": np.zeros((n, 0))}

    return draw


ATTRIBUTES = {"a": np.array([0, 1, 2, 0, 1, 2]), "b": np.array([0, 1, 1, 1, 0, 1])}


def preferences(case, rng, n, items, rankers):
    found, camps = {}, case.structure.get("camps", 1)
    if case.described:
        scales = abs(rng.normal(0, 0.3, (n, 2)))
        found |= {"attribute_effects": rng.normal(0, scales[:, [0, 0, 1], None], (n, 3, items))}
        found |= {"attribute_log_scales": np.log(scales)}
    if camps > 1:
        shares = rng.dirichlet([4] * camps, n)
        found |= {"camp_log_shares": np.log(shares), "camp_contrasts": rng.normal(size=(n, camps - 1, items))}
        found["camp"] = (rng.random((n, rankers, 1)) > shares.cumsum(axis=1)[:, None, :-1]).sum(axis=2)
    if case.model.personal:
        found["loading_precision"] = precision = stats.wishart(3, 10 * np.eye(2)).rvs(n, rng)
        found["loadings"] = np.linalg.cholesky(np.linalg.inv(precision)) @ rng.normal(size=(n, 2, items))
        found["factors"] = rng.normal(size=(n, 2, rankers))
    if case.model.personal and case.rankers:
        level = rng.normal(-0.5, 1, (n, 1))
        found |= {"own_scale_hyper": level, "own_scale": rng.lognormal(level, 0.4, (n, items))}
        found["own_tastes"] = found["own_scale"][..., None] * rng.normal(size=(n, items, rankers))
    return found


def preference_table(values, rankers):
    """(replicate, item, ranker): what the term adds to the mean."""
    table = np.zeros((*values["location"].shape, rankers))
    if "attribute_effects" in values:
        columns = np.vstack([linalg.helmert(x.max() + 1)[:, x[:rankers]] for x in ATTRIBUTES.values()])
        table += values["attribute_effects"].swapaxes(1, 2) @ (columns - columns.mean(axis=1, keepdims=True))
    if "camp" in values:
        offsets = values["camp_contrasts"].swapaxes(1, 2) @ linalg.helmert(values["camp_log_shares"].shape[1])
        table += np.take_along_axis(offsets, values["camp"][:, None, :rankers].astype(int), axis=2)
    if "factors" in values:
        table += values["loadings"].swapaxes(1, 2) @ values["factors"][..., :rankers]
    return table + values.get("own_tastes", table * 0)[..., :rankers]


def strict(*items):
    return list(items), [1] * len(items)


FOUR = [0, 1, 2, 3]
SEVEN = list(range(7))
LADDER = [strict(0, 1), strict(0, 1, 2), strict(1, 2), strict(2, 3), strict(3, 4), strict(3, 4)]
CASES = {
    "complete": Case(plain(), default_prior(4, 6), [strict(*FOUR)] * 6),
    "bounded": Case(
        rj.Thurstonian.lee2014(location_prior=dist.Normal(0.0, 1.0), noise_prior=dist.Uniform(0.0, 3.0), bound=2.5),
        bounded_prior,
        [strict(*FOUR)] * 4,
        long=(0, 2),
    ),
    "ties, tails, absences, groups and repeated rankers": Case(
        plain(),
        default_prior(5, 3, groups=2),
        [([0, 1, 2, 3, 4], [1, 2, 2]), (FOUR, [2, 2]), ([0, 2, 4], [1, 2]), strict(1, 3, 4), ([1, 4], [2])],
        tailed=(0, 2),
        rankers=[0, 0, 1, 2, 2],
        groups=[0, 1, 1, 0, 1],
        replicates=6000,
        long=(0, 3),
    ),
    "johnson": Case(
        rj.Thurstonian.johnson2002(alpha=0.2, beta=6.0, delta=4.0, kappa_prior=dist.LogNormal(-1.0, 0.5)),
        johnson_prior,
        [(FOUR, [1, 3]), strict(0, 1, 2), ([1, 2, 3], [2, 1]), strict(0, 3)],
        groups=[0, 0, 1, 1],
        replicates=6000,
    ),
    "own priors and unordered ties": Case(
        plain(ties="unordered", location_prior=heavy_tailed_locations, noise_prior=noise_by_experience),
        own_prior,
        [(FOUR, [2, 2]), (FOUR, [1, 3]), strict(*FOUR), ([0, 1, 3], [2, 1])],
        tailed=(1,),
    ),
    "features, in strips": Case(
        plain(effect_sd=0.7), with_effects(default_prior(4, 7)), [strict(*FOUR)] * 7, featured=True, strip=4
    ),
    "features, groups and own priors": Case(
        plain(effect_sd=0.7, location_prior=heavy_tailed_locations, noise_prior=noise_by_experience),
        with_effects(lambda rng, n: own_prior(rng, n) | {"bias_scale": abs(rng.normal(0, 0.5, (n, 2)))}),
        [strict(*FOUR)] * 4,
        groups=[0, 1, 0, 1],
        featured=True,
    ),
    "noise per item, long rankings and two sets": Case(
        plain(noise="item"),
        default_prior(33, 33),
        [strict(*range(30))] * 2 + [strict(30, 31, 32)] * 3,
        item_set=[0] * 30 + [1] * 3,
        replicates=6000,
    ),
    "shared noise and correlated locations": Case(
        plain(noise="shared", location_prior=dist.MultivariateNormal(jnp.zeros(3), COVARIANCE)),
        correlated_prior,
        [strict(0, 1), strict(1, 2), strict(0, 1, 2)],
    ),
    "random rankers and a bloc": Case(
        plain(), default_prior(4, 6), [strict(*FOUR)] * 6, structure={"careless": True}, bloc=True
    ),
    "careless rankers with habits of tying": Case(
        plain(),
        default_prior(4, 3, groups=2),
        [(FOUR, [1, 3]), strict(0, 1, 2), ([1, 2, 3], [2, 1]), ([0, 1, 3], [1, 2])],
        tailed=(3,),
        rankers=[0, 0, 1, 2],
        groups=[0, 0, 1, 1],
        structure={"careless": True, "habits": True},
        replicates=12_000,
    ),
    "long tails, with ties and careless rankers": Case(
        plain(),
        default_prior(7, 3),
        [(SEVEN, [1, 6]), (SEVEN, [2, 5]), (SEVEN, [1, 1, 5]), (FOUR, [1, 3])],
        tailed=(0, 1, 2, 3),
        rankers=[0, 0, 1, 2],
        structure={"careless": True, "habits": True},
        replicates=12_000,
    ),
    "careless rankers with tastes and effects of their own": Case(
        plain(effect_sd=0.7),
        with_effects(default_prior(4, 3)),
        [strict(*FOUR)] * 6,
        rankers=[0, 0, 0, 1, 1, 2],
        featured=True,
        structure={"terms": ["effects", "ranker_effects", "location", "taste"], "careless": True, "varying": [1]},
    ),
    "careless rankers under own priors": Case(
        plain(location_prior=heavy_tailed_locations, noise_prior=noise_by_experience),
        own_prior,
        [strict(*FOUR)] * 4,
        structure={"careless": True},
        long=(0, 1),
    ),
    "a ladder with careless rankers": Case(
        plain(),
        default_prior(5, 3),
        LADDER,
        rankers=[0, 0, 1, 1, 2, 2],
        structure={"terms": ["trend", "location"], "careless": True},
    ),
    "a ladder with one noise, and tastes": Case(
        plain(noise="shared"),
        lambda rng, n: default_prior(5, 3)(rng, n) | {"noise": np.ones((n, 5))},
        LADDER,
        rankers=[0, 0, 1, 1, 2, 2],
        structure={"terms": ["trend", "location", "taste"]},
    ),
    "tastes, camps and attributes": Case(
        rj.Thurstonian.tastes(noise="item", trend=False),
        taste_prior(4, 0),
        [strict(*FOUR)] * 6,
        structure={"camps": 3},
        described=True,
        replicates=10_000,
    ),
    "own tastes and camps, in best-worst answers": Case(
        rj.Thurstonian.tastes(noise="ranker", ties="unordered", trend=False),
        taste_prior(5, 3),
        [(FOUR, [1, 2, 1]), ([1, 2, 3, 4], [1, 2, 1]), strict(0, 1, 4), strict(0, 1), strict(2, 3, 4), strict(2, 4)],
        rankers=[0, 0, 0, 1, 2, 2],
        structure={"camps": 2},
        replicates=10_000,
    ),
    "own tastes with close ties, groups and attributes": Case(
        rj.Thurstonian.tastes(noise="ranker", trend=False),
        taste_prior(4, 3, groups=2),
        [(FOUR, [1, 2, 1]), strict(0, 1, 2), strict(1, 2, 3), strict(0, 3), strict(1, 3)],
        rankers=[0, 0, 1, 2, 2],
        groups=[0, 1, 1, 0, 1],
        structure={"habits": True},
        described=True,
        replicates=6000,
    ),
}


def behaviours(case, rng, world):
    """The parameters of the terms that the case's structure adds."""
    (n, items), terms = world["location"].shape, case.structure.get("terms", ())
    rankers, found = max(case.rankers) + 1 if case.rankers else len(case.rankings), {}
    found |= preferences(case, rng, n, items, rankers)
    if case.structure.get("careless"):
        chances = rng.dirichlet([9, 1, 1] if case.bloc else [9, 1], 2 * n)
        chances = chances[chances[:, 1] < chances[:, 0] / 3][:n]
        found["kind"] = (rng.random((n, rankers, 1)) > chances.cumsum(axis=1)[:, None]).sum(axis=2)
        found |= {"careless": found["kind"] > 0, "careless_log_odds": np.log(chances[:, 1:] / chances[:, :1])}
    if case.structure.get("habits"):
        diversity = abs(rng.normal(size=(n, 1)))
        found |= {"habit": rng.lognormal(0, diversity, (n, rankers)), "habit_hyper": np.log(diversity)}
    if "taste" in terms:
        found["taste_scale"] = abs(rng.normal(size=(n, 1)))
        found["taste"] = found["taste_scale"][:, :, None] * rng.normal(size=(n, rankers, items))
    if "ranker_effects" in terms:
        found["effect_diversity"] = abs(rng.normal(0, 0.5, (n, 1)))
        found["ranker_effects"] = rng.normal(0, found["effect_diversity"][:, None], (n, 1, rankers))
    if "trend" in terms:
        part = graph.compared(rj.Rankings.from_orders([x for x, _ in case.rankings], list("abcde"), unranked="absent"))
        directions, found["trend_scale"] = Schedule(part.data, part.set).directions(), rng.lognormal(0, 1, (n, 1))
        found["trend"] = found["trend_scale"] * rng.normal(0, directions.variance**0.5, (n, 4)) @ directions.basis.T
    return found


def simulate(case, rng, n):
    """Joint draws, less those whose pattern of ties differs from the case's or that break its bounds."""
    world = case.prior(rng, n)
    world, items = world | behaviours(case, rng, world), world["location"].shape[1]
    close = case.model.ties != "unordered" and "kappa" in world and any(max(s) > 1 for _, s in case.rankings)
    if case.groups:
        world["bias"] = world["bias_scale"][:, :, None] * rng.normal(size=(n, 2, items))
    keep, utility, ranks = np.ones(n, bool), [], np.full((n, len(case.rankings), items), np.nan)
    table = preference_table(world, max(case.rankers) + 1 if case.rankers else len(case.rankings))
    for row, (listed, sizes) in enumerate(case.rankings):
        ranker = case.rankers[row] if case.rankers else row
        noise = world["noise"] if case.model.noise in ("item", "shared") else world["noise"][:, ranker, None]
        mean = world["location"] + world.get("trend", 0) + (world["bias"][:, case.groups[row]] if case.groups else 0)
        if case.featured:
            size, length = features_of(case)
            mean = mean + world["effects"] @ np.stack([size, length[row]])
        mean = mean * (~world["careless"][:, ranker, None] if "careless" in world else 1)
        mean = mean + table[:, :, ranker] + (world["taste"][:, ranker] if "taste" in world else 0)
        mean = mean + (world["ranker_effects"][:, :, ranker] * length[row] if "ranker_effects" in world else 0)
        utility.append(mean + noise * rng.normal(size=(n, items)))
        if case.bloc:
            utility[-1] = np.where(world["kind"][:, ranker, None] == 2, -np.sort(-utility[-1]), utility[-1])
        order = np.array(listed)[np.argsort(-utility[-1][:, listed], axis=1)]
        tiers = np.repeat(np.arange(len(sizes)), sizes)
        np.put_along_axis(ranks[:, row], order, tiers[None] + 1.0, axis=1)
        if close:
            seen = len(listed) - (sizes[-1] if row in case.tailed else 0)
            gap = -np.diff(np.take_along_axis(utility[-1], order, axis=1)[:, :seen], axis=1)
            kappa = world["kappa"]
            if "habit" in world:
                kappa = kappa * world["habit"][:, ranker, None] * np.hypot(1, noise) / 2**0.5
            keep &= ((rng.random(gap.shape) < np.exp(-gap / kappa)) == (np.diff(tiers[:seen]) == 0)).all(axis=1)
        keep &= (abs(utility[-1][:, listed]) < (case.model.bound or np.inf)).all(axis=1)
    keep &= (world["noise"] > 1e-4).all(axis=1)
    return {name: values[keep] for name, values in (world | {"utility": np.stack(utility, 1), "ranks": ranks}).items()}


def rankings_of(case, ranks):
    tail = np.zeros(ranks.shape, bool)
    for row in case.tailed:
        tail[row] = ranks[row] == np.nanmax(ranks[row])
    data = rj.Rankings.from_ranks(ranks, tail=tail, unranked="absent", rankers=case.rankers, groups=case.groups)
    if case.described:
        data = data.with_ranker_attributes({name: x[: data.ranker_count] for name, x in ATTRIBUTES.items()})
    if not case.featured:
        return data
    size, length = features_of(case)
    within = {"features": length[data.row, data.item][:, None], "feature_names": ("length",)}
    return replace(data, item_features=size[:, None], item_feature_names=("size",), **within)
