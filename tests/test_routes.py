"""The Gibbs sampler and the marginal route share no numerical code, and must give one posterior."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import rankjax as rj
from rankjax.inference.diagnostics import diagnose
from rankjax.models.predictive import ranks_of

pytestmark = pytest.mark.slow
EXPERIENCE = np.linspace(-1, 1, 80)


def ranks(rankers, items, *, spread=1.0, diversity=0.6, kappa=None, habits=0.0, shift=0.0, random=0, seed=0):
    generator = np.random.default_rng(seed)
    mean = (spread * np.linspace(1, -1, items) + shift) * (np.arange(rankers) >= random)[:, None]
    utility = generator.normal(mean, generator.lognormal(0, diversity, (rankers, 1)))
    return ranks_of(utility, generator, kappa and kappa * generator.lognormal(0, habits, (rankers, 1)))


def blanked(table, keep):
    return np.where(keep, table, np.nan)


def top_k():
    """So few are listed that the Gibbs sampler integrates the tails out."""
    table = ranks(300, 9)
    return rj.Rankings.from_ranks(blanked(table, table <= 1 + np.arange(300)[:, None] % 4), unranked="below")


def subsets():
    table = blanked(ranks(300, 5, kappa=0.8), np.random.default_rng(1).random((300, 5)) < 0.7)
    return rj.Rankings.from_scores(-table[np.isfinite(table).any(axis=1)])


def tied_with_tails():
    table = ranks(200, 5, kappa=0.3)
    return rj.Rankings.from_ranks(blanked(table, table <= 2 + np.arange(200)[:, None] % 4), unranked="below")


def with_a_bloc():
    table = ranks(120, 6, spread=2.5, diversity=0.3, random=12)
    table[-15:] = [6, 4, 5, 1, 3, 2]
    return rj.Rankings.from_ranks(table)


def in_groups():
    group = np.arange(150) % 3
    shift = np.random.default_rng(2).normal(0, 0.6, (3, 3))[group]
    return rj.Rankings.from_ranks(ranks(150, 3, shift=shift), groups=group)


def with_features():
    shown = np.random.default_rng(3).integers(2, size=(200, 7))
    data = rj.Rankings.from_ranks(ranks(200, 7, shift=0.7 * shown)).with_features({"shown": shown})
    return data.with_item_features({"size": [7, 5, 6, 4, 2, 3, 1]})


def ladder():
    generator = np.random.default_rng(4)
    first = np.repeat(np.arange(15), 30)
    won = generator.random(len(first)) < 0.7
    return rj.Rankings.from_pairs(np.where(won, first, first + 1), np.where(won, first + 1, first))


def two_sets():
    table = np.full((160, 7), np.nan)
    table[:80, :4], table[80:, 4:] = ranks(80, 4), ranks(80, 3)
    return rj.Rankings.from_ranks(table, unranked="absent")


def by_experience():
    return dist.LogNormal(numpyro.sample("slope", dist.Normal(0, 1)) * EXPERIENCE, 0.4)


def plain(*arguments, **options):
    return lambda: rj.Rankings.from_ranks(ranks(*arguments, **options))


CASES = {
    "few rankers": (plain(6, 5), {}, "diversity"),
    "top k": (top_k, {}, "diversity"),
    "subsets with unordered ties": (subsets, {"ties": "unordered"}, "diversity"),
    "nearly unanimous": (plain(100, 5, spread=8.0), {}, "diversity"),
    "pure noise": (plain(100, 5, spread=0.0), {}, "diversity"),
    "close ties": (tied_with_tails, {"habits": False}, "kappa"),
    "habits": (plain(1000, 3, kappa=0.4, habits=0.8), {"careless": False}, "ranker_kappa"),
    "careless": (with_a_bloc, {}, "careless"),
    "careless with ties": (
        plain(80, 5, spread=4.0, diversity=0.2, kappa=0.2, random=12),
        {"habits": False},
        "careless",
    ),
    "groups": (in_groups, {}, "bias"),
    "features": (with_features, {}, "effect"),
    "matched": (ladder, {}, "trend_scale"),
    "two sets": (two_sets, {}, "diversity"),
    "item noise": (plain(200, 4), {"noise": "item"}, "scale"),
    "a prior for each ranker": (plain(80, 5), {"noise_prior": by_experience}, "slope"),
    "bounded priors": (
        plain(80, 4),
        {"noise_prior": dist.Uniform(0.5, 2), "location_prior": dist.Uniform(-3, 3)},
        "noise",
    ),
    "summarised rankers": (plain(2500, 6), {}, "diversity"),
}


def assert_agree(found, expected):
    assert found.draws.keys() == expected.draws.keys()
    for name in expected.draws.keys() - {"careless"}:
        # Ranks among the two fits' draws, because some posteriors have no variance.
        first, second = (
            np.reshape(x.draws[name], (*x.draws[name].shape[:2], -1))[..., :300] for x in (found, expected)
        )
        cuts = np.quantile(second, [0.15, 0.5, 0.85], axis=(0, 1))
        below = [x[..., None, :] < cuts for x in (first, second)]
        shares = [x.mean(axis=(0, 1)).ravel() for x in below]
        error = np.sqrt((shares[1] * (1 - shares[1]) + 0.01) * sum(1 / diagnose(x * 1.0).ess_bulk for x in below))
        assert (abs(shares[0] - shares[1]) < 4.7 * error).all(), name
    assert list(found.rankers) == list(expected.rankers)
    # The mean of a precision is too heavy-tailed to compare.
    for name in found.rankers.columns.drop(["ranker", "precision"], errors="ignore"):
        first, second = (x.rankers[name] if name == "careless" else np.log(x.rankers[name]) for x in (found, expected))
        # In units of a 95% interval's width, where the Monte Carlo error of its end is about 0.04.
        low, high = (name.removesuffix("_low").removesuffix("_high") + end for end in ("_low", "_high"))
        width = 0.5 if name == "careless" else np.log(expected.rankers[high] / expected.rankers[low])
        assert np.median(abs(first - second) / width) < 0.07, name
    np.testing.assert_allclose(found.pairwise(), expected.pairwise(), atol=0.02)


@pytest.mark.parametrize("case", CASES)
def test_the_routes_agree(case):
    make, settings, special = CASES[case]
    data = make()
    found, expected = (rj.fit(rj.Thurstonian(method=x, **settings), data) for x in ("marginal", "gibbs"))
    assert (found.diagnostics["method"], expected.diagnostics["method"]) == ("marginal", "gibbs")
    assert special in found.draws
    assert_agree(found, expected)


def test_the_routes_agree_on_johnsons_hierarchy():
    data = rj.Rankings.from_ranks(ranks(60, 4, kappa=0.3))
    assert_agree(*(rj.fit(rj.Thurstonian.johnson2002(method=x), data) for x in ("marginal", "gibbs")))
