"""Geweke's test of the whole sweep.

Parameters, utilities and rankings are drawn together from the model, by NumPy code that shares nothing with
the sampler. The parameters and utilities are then an exact posterior draw for those rankings, so any number of
correct sweeps leaves the joint distribution of all three as it was.
"""

from dataclasses import dataclass, replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import rankjax as rj
from rankjax import functional
from rankjax.data.to_lattice import Loom
from rankjax.inference.devices import compiled
from rankjax.kernels import gibbs
from rankjax.runtime.random import GENERATOR

REPLICATES, SWEEPS = 4000, 40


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
    ),
    "johnson": Case(
        rj.Thurstonian.johnson2002(alpha=0.2, beta=6.0, delta=4.0, kappa_prior=dist.LogNormal(-1.0, 0.5)),
        johnson_prior,
        [(FOUR, [1, 3]), strict(0, 1, 2), ([1, 2, 3], [2, 1]), strict(0, 3)],
        groups=[0, 0, 1, 1],
    ),
    "own priors and unordered ties": Case(
        rj.Thurstonian(ties="unordered", location_prior=heavy_tailed_locations, noise_prior=noise_by_experience),
        own_prior,
        [(FOUR, [2, 2]), (FOUR, [1, 3]), strict(*FOUR), ([0, 1, 3], [2, 1])],
        tailed=(1,),
    ),
    "noise per item, long rankings and two sets": Case(
        rj.Thurstonian(noise="item"),
        default_prior(33, 33),
        [strict(*range(30))] * 2 + [strict(30, 31, 32)] * 3,
        item_set=[0] * 30 + [1] * 3,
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
    return rj.Rankings.from_ranks(ranks, tail=tail, unranked="absent", rankers=case.rankers, groups=case.groups)


def exact_states(case, world, posterior):
    """Sampler states that hold the simulated values."""
    lattice, every = posterior.lattice, np.arange(REPLICATES)[:, None]
    keys = jax.random.split(jax.random.key(0, impl=GENERATOR), REPLICATES)
    state = jax.jit(jax.vmap(lambda key, lattice: functional.gibbs_init(key, replace(posterior, lattice=lattice))))(
        keys, lattice
    )
    for name in ("location", "noise", "kappa", "bias_scale"):
        if (population := getattr(state, name)) is not None:
            values = np.zeros(population.values.shape, np.float32)
            values[:, : world[name].shape[1]] = world[name] if name == "location" else np.log(world[name])
            hyper = np.float32(world.get(f"{name}_hyper", population.hyper))
            state = replace(
                state, **{name: replace(population, values=values, hyper=hyper, width=3 * population.width)}
            )
    count = world["location"].shape[1] if lattice.cells is None else lattice.cells.item.shape[1]
    item = np.minimum(lattice.cell, count - 1)
    if lattice.cells is not None:
        item = lattice.cells.item[0][item]
        state = replace(state, bias=np.float32(world["bias"][every, lattice.cells.group, lattice.cells.item]))
    ranking = np.arange(item.shape[2]) if lattice.ranking is None else lattice.ranking[0]
    latent = world["utility"][every[..., None], np.minimum(ranking, len(case.rankings) - 1), item]
    # A high gain makes the collapsed move run in every sweep.
    tuning = replace(state.collapsed, gain=np.full(REPLICATES, 100, np.float32), width=state.collapsed.width * 8)
    return replace(state, latent=np.float32(np.where(lattice.cell < count, latent, 0)), collapsed=tuning)


def statistics(state, lattice):
    """Functions of the parameters, the utilities and, through the slots' order, the rankings."""
    count = state.location.values.shape[1] if state.bias is None else state.bias.shape[1]
    mean = state.location.values if state.bias is None else state.location.values[:, lattice.cells.item[0]] + state.bias
    filled, cell = lattice.cell[0] < count, np.minimum(lattice.cell, count - 1)
    slot_mean = np.take_along_axis(mean, cell[:, filled], axis=1)
    latent = state.latent[:, filled]
    found = {
        "latent": latent,
        "gap": np.diff(latent),
        "mean": slot_mean,
        "residual": latent - slot_mean,
        "bias": state.bias,
    }
    found["mean gap"] = np.diff(np.sort(state.location.values))
    for name in ("location", "noise", "kappa", "bias_scale"):
        if (population := getattr(state, name)) is not None:
            found |= {
                name: population.values[:, : 3 if name == "noise" else None],
                f"{name} hyper": population.hyper,
            }
    if state.noise is not None:
        found["signal"] = np.log(state.location.values.std(axis=1, keepdims=True)) - state.noise.values[:, :3]
        found["fit"] = np.log(abs(found["residual"][:, :3]) + 1e-9) - state.noise.values[:, :1]
    found = {name: values for name, values in found.items() if values is not None and values.size}
    sizes = {f"size of {name}": np.log(abs(values) + 1e-3) for name, values in found.items()}
    return {name: np.arcsinh(values) for name, values in found.items()} | sizes


def sweeps(keys, state, lattice, posterior):
    def chain(key, state, lattice):
        def sweep(state, key):
            return functional.gibbs_step(key, state, replace(posterior, lattice=lattice)), None

        return jax.lax.scan(sweep, state, jax.random.split(key, SWEEPS))[0]

    return jax.vmap(chain)(keys, state, lattice)


@cache
def replicates(name):
    """Exact draws as sampler states, with their lattices."""
    case, rng, parts = CASES[name], np.random.default_rng(0), []
    while sum(len(part["ranks"]) for part in parts) < REPLICATES:
        parts.append(simulate(case, rng, 20 * REPLICATES))
    world = {name: np.concatenate([part[name] for part in parts])[:REPLICATES] for name in parts[0]}
    posterior = case.model.posterior(rankings_of(case, world["ranks"][0]))
    options = {"close": posterior.kappa is not None, "biased": bool(case.groups)}
    options["pad_rankers"] = posterior.noise is None or posterior.noise.shape == ()
    item_set = case.item_set and np.array(case.item_set, np.int32)
    lattice = jax.tree.map(
        lambda *x: np.stack(x), *(Loom(rankings_of(case, r), item_set, **options).lattice() for r in world["ranks"])
    )
    start = jax.device_get(exact_states(case, world, replace(posterior, lattice=lattice)))
    return start, lattice, posterior


def drift(name):
    """For each statistic, the largest z-score of its change, and how much it moved."""
    start, lattice, posterior = replicates(name)
    keys = jax.random.split(jax.random.key(1, impl=GENERATOR), REPLICATES)
    end = jax.device_get(compiled(lambda *args: sweeps(*args))(keys, start, lattice, posterior))
    before, after = statistics(start, lattice), statistics(end, lattice)
    scores, moved = {}, {}
    for statistic in before:
        change = np.float64(after[statistic] - before[statistic])
        change = np.hstack([change, change.mean(axis=1, keepdims=True)])
        scores[statistic] = abs(change.mean(axis=0) / change.std(axis=0)).max() * REPLICATES**0.5
        moved[statistic] = (change[:, :-1].std(axis=0) / before[statistic].std(axis=0)).min()
    return scores, moved


@pytest.mark.parametrize("name", CASES)
def test_sweeps_keep_the_joint_distribution(name):
    scores, moved = drift(name)
    assert max(scores.values()) < 4.5, scores
    assert min(moved.values()) > 0.25, moved


def test_a_broken_sampler_fails(monkeypatch):
    """One draw, that of each ranking's offset, is made a tenth too wide."""
    quantile = gibbs.rankers.normal_quantile
    monkeypatch.setattr(gibbs.rankers, "normal_quantile", lambda u: 1.1 * quantile(u))
    scores, _ = drift("complete")
    assert max(scores.values()) > 4.5, scores
