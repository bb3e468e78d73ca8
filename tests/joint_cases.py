"""Exact joint draws of parameters, utilities and rankings, by NumPy code that shares nothing with the sampler."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import rankjax as rj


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


def default_prior(items, noises, groups=0):
    def draw(rng, n):
        spread, diversity = rng.lognormal(0, 1, (n, 1)), abs(rng.normal(size=(n, 1)))
        return {
            "location": spread * rng.normal(size=(n, items)),
            "location_hyper": np.log(spread),
            "noise": np.exp(diversity * rng.normal(size=(n, noises))),
            "noise_hyper": np.log(diversity),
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


def strict(*items):
    return list(items), [1] * len(items)


FOUR = [0, 1, 2, 3]
CASES = {
    "complete": Case(rj.Thurstonian(), default_prior(4, 6), [strict(*FOUR)] * 6),
    "bounded": Case(
        rj.Thurstonian.lee2014(location_prior=dist.Normal(0.0, 1.0), noise_prior=dist.Uniform(0.0, 3.0), bound=2.5),
        bounded_prior,
        [strict(*FOUR)] * 4,
    ),
    "ties, tails, absences, groups and repeated rankers": Case(
        rj.Thurstonian(),
        default_prior(5, 3, groups=2),
        [([0, 1, 2, 3, 4], [1, 2, 2]), (FOUR, [2, 2]), ([0, 2, 4], [1, 2]), strict(1, 3, 4), ([1, 4], [2])],
        tailed=(0, 2),
        rankers=[0, 0, 1, 2, 2],
        groups=[0, 1, 1, 0, 1],
        replicates=6000,
    ),
    "johnson": Case(
        rj.Thurstonian.johnson2002(alpha=0.2, beta=6.0, delta=4.0, kappa_prior=dist.LogNormal(-1.0, 0.5)),
        johnson_prior,
        [(FOUR, [1, 3]), strict(0, 1, 2), ([1, 2, 3], [2, 1]), strict(0, 3)],
        groups=[0, 0, 1, 1],
        replicates=6000,
    ),
    "own priors and unordered ties": Case(
        rj.Thurstonian(ties="unordered", location_prior=heavy_tailed_locations, noise_prior=noise_by_experience),
        own_prior,
        [(FOUR, [2, 2]), (FOUR, [1, 3]), strict(*FOUR), ([0, 1, 3], [2, 1])],
        tailed=(1,),
    ),
    "features, in strips": Case(
        rj.Thurstonian(effect_sd=0.7), with_effects(default_prior(4, 7)), [strict(*FOUR)] * 7, featured=True, strip=4
    ),
    "features, groups and own priors": Case(
        rj.Thurstonian(effect_sd=0.7, location_prior=heavy_tailed_locations, noise_prior=noise_by_experience),
        with_effects(lambda rng, n: own_prior(rng, n) | {"bias_scale": abs(rng.normal(0, 0.5, (n, 2)))}),
        [strict(*FOUR)] * 4,
        groups=[0, 1, 0, 1],
        featured=True,
    ),
    "noise per item, long rankings and two sets": Case(
        rj.Thurstonian(noise="item"),
        default_prior(33, 33),
        [strict(*range(30))] * 2 + [strict(30, 31, 32)] * 3,
        item_set=[0] * 30 + [1] * 3,
        replicates=6000,
    ),
    "shared noise and correlated locations": Case(
        rj.Thurstonian(noise="shared", location_prior=dist.MultivariateNormal(jnp.zeros(3), COVARIANCE)),
        correlated_prior,
        [strict(0, 1), strict(1, 2), strict(0, 1, 2)],
    ),
}


def simulate(case, rng, n):
    """Joint draws, less those whose pattern of ties differs from the case's or that break its bounds."""
    world = case.prior(rng, n)
    items = world["location"].shape[1]
    close = case.model.ties != "unordered" and "kappa" in world and any(max(s) > 1 for _, s in case.rankings)
    if case.groups:
        world["bias"] = world["bias_scale"][:, :, None] * rng.normal(size=(n, 2, items))
    keep, utility, ranks = np.ones(n, bool), [], np.full((n, len(case.rankings), items), np.nan)
    for row, (listed, sizes) in enumerate(case.rankings):
        ranker = case.rankers[row] if case.rankers else row
        noise = world["noise"] if case.model.noise in ("item", "shared") else world["noise"][:, ranker, None]
        mean = world["location"] + (world["bias"][:, case.groups[row]] if case.groups else 0)
        if case.featured:
            size, length = features_of(case)
            mean = mean + world["effects"] @ np.stack([size, length[row]])
        utility.append(mean + noise * rng.normal(size=(n, items)))
        order = np.array(listed)[np.argsort(-utility[-1][:, listed], axis=1)]
        tiers = np.repeat(np.arange(len(sizes)), sizes)
        np.put_along_axis(ranks[:, row], order, tiers[None] + 1.0, axis=1)
        if close:
            seen = len(listed) - (sizes[-1] if row in case.tailed else 0)
            gap = -np.diff(np.take_along_axis(utility[-1], order, axis=1)[:, :seen], axis=1)
            keep &= ((rng.random(gap.shape) < np.exp(-gap / world["kappa"])) == (np.diff(tiers[:seen]) == 0)).all(
                axis=1
            )
        keep &= (abs(utility[-1][:, listed]) < (case.model.bound or np.inf)).all(axis=1)
    keep &= (world["noise"] > 1e-4).all(axis=1)
    return {name: values[keep] for name, values in (world | {"utility": np.stack(utility, 1), "ranks": ranks}).items()}


def rankings_of(case, ranks):
    tail = np.zeros(ranks.shape, bool)
    for row in case.tailed:
        tail[row] = ranks[row] == np.nanmax(ranks[row])
    data = rj.Rankings.from_ranks(ranks, tail=tail, unranked="absent", rankers=case.rankers, groups=case.groups)
    if not case.featured:
        return data
    size, length = features_of(case)
    within = {"features": length[data.row, data.item][:, None], "feature_names": ("length",)}
    return replace(data, item_features=size[:, None], item_feature_names=("size",), **within)
