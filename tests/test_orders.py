"""Borda, Kemeny and Mallows."""

from itertools import permutations

import jax
import numpy as np
import pytest
from oracles import kendall
from scipy import optimize

import rankjax as rj
from rankjax.data import pairs
from rankjax.inference import ordering


def test_borda_uses_midranks_and_stretches_subsets():
    absent = rj.Rankings.from_orders([["a", ("b", "c")], ["c", "a"]], unranked="absent")
    assert rj.fit(rj.Borda(), absent).items.set_index("item")["location"].to_dict() == pytest.approx(
        {"a": -(1 + 8 / 3) / 2, "b": -2.5, "c": -(2.5 + 4 / 3) / 2}
    )
    below = rj.Rankings.from_orders([["a"], ["b", "c"]], unranked="below", weights=[3, 1])
    assert rj.fit(rj.Borda(), below).items["location"].tolist() == [-1.5, -2.125, -2.375]


def test_borda_reports_ties_and_breaks_them_by_the_key():
    data = rj.Rankings.from_orders([["a", "b", "c"], ["b", "a", "c"]])
    fits = [rj.fit(rj.Borda(), data, key=jax.random.key(seed)) for seed in range(12)]
    assert {fit.consensus[0] for fit in fits} == {"a", "b"}
    assert fits[0].items["rank"].tolist() == [1, 1, 3]
    assert "share a rank" in fits[0].warnings[0]


@pytest.mark.parametrize("seed", range(12))
def test_kemeny_matches_enumeration(seed):
    rng = np.random.default_rng(seed)
    ranks = np.where(rng.random((7, 7)) < 0.15, np.nan, rng.integers(1, 12, (7, 7)))
    weights = rng.random(7)
    wins = np.einsum("r,rij->ij", weights, ranks[:, :, None] < ranks[:, None])
    best = min(np.tril(wins[np.ix_(order, order)]).sum() for order in permutations(range(7)))
    fit = rj.fit(rj.Kemeny(), rj.Rankings.from_ranks(ranks, weights=weights, weights_are="counts", unranked="absent"))
    order = [int(item) for item in fit.consensus]
    assert fit.to_dict()["kemeny_score"] == pytest.approx(best) == np.tril(wins[np.ix_(order, order)]).sum()
    assert fit.to_dict()["optimal"]


def test_thirty_noisy_items_are_solved_and_the_heuristic_says_what_it_is(monkeypatch):
    data = rj.simulate(jax.random.key(0), 21, 30, spread=0.3).data
    exact = rj.fit(rj.Kemeny(), data).to_dict()
    monkeypatch.setattr(ordering, "MAX_EXACT", 0)
    fit = rj.fit(rj.Kemeny(), data)
    rough = fit.to_dict()
    assert exact["optimal"]
    assert not rough["optimal"]
    assert "not proved optimal" in fit.warnings[0]
    assert rough["lower_bound"] <= exact["kemeny_score"] <= rough["kemeny_score"] <= 1.002 * exact["kemeny_score"]


@pytest.mark.parametrize("top", [None, 2])
def test_mallows_matches_enumeration(top):
    data = rj.simulate(jax.random.key(3), 25, 4, top=top).data
    orders, seen = list(permutations(range(4))), [tuple(row) for row in data.item.reshape(25, -1)]

    def probabilities(centre, rate):
        weights = np.exp([-rate * kendall(order, centre) for order in orders])
        return weights / weights.sum()

    def log_probs(centre, rate):
        return np.log([[order[: len(row)] == row for order in orders] for row in seen] @ probabilities(centre, rate))

    optima = {
        centre: optimize.minimize_scalar(lambda rate, c=centre: -log_probs(c, rate).sum(), bounds=(0, 9))
        for centre in orders
    }
    fit = rj.fit(rj.Mallows(), data)
    centre, rate = tuple(data.index_of(fit.consensus)), fit.parameters["minus_log_phi"]["mean"]
    assert fit.log_likelihood == pytest.approx(-min(optimum.fun for optimum in optima.values()))
    assert rate == pytest.approx(optima[centre].x, abs=1e-4)
    np.testing.assert_allclose(fit.log_prob(data), log_probs(centre, rate))
    everything = rj.Rankings.from_orders(orders, data.items, weights=probabilities(centre, rate))
    np.testing.assert_allclose(fit.pairwise() - np.eye(4) / 2, pairs.wins(everything))


def test_mallows_intervals_cover_the_truth():
    source = rj.fit(rj.Mallows(), rj.simulate(jax.random.key(0), 50, 5).data)
    found = [rj.fit(rj.Mallows(), source.simulate(jax.random.key(seed), 200)).parameters["phi"] for seed in range(400)]
    assert np.mean([phi["low"] < source.parameters["phi"]["mean"] < phi["high"] for phi in found]) == pytest.approx(
        0.95, abs=0.035
    )


def test_mallows_on_unanimous_and_unsuitable_data():
    with pytest.warns(rj.FitWarning, match="No finite optimum"):
        phi = rj.fit(rj.Mallows(), rj.Rankings.from_orders([["a", "b", "c"]] * 5)).parameters["phi"]
    assert 0 < phi["low"] < phi["mean"] < phi["high"]
    with pytest.raises(rj.InputError, match="complete and top-k"):
        rj.fit(rj.Mallows(), rj.example("primates"))


def test_kemeny_says_when_other_orders_are_as_good():
    assert "'b', 'c'." in rj.fit(rj.Kemeny(), rj.Rankings.from_orders([list("abcd"), list("acbd")])).warnings[
        0
    ].replace("'c', 'b'", "'b', 'c'")
    assert rj.fit(rj.Kemeny(), rj.Rankings.from_orders([list("abc"), list("bca"), list("cab")])).warnings
    assert not rj.fit(rj.Kemeny(), rj.Rankings.from_orders([list("abcd"), list("acbd"), list("abdc")])).warnings


def test_borda_counts_a_ranking_that_is_one_tie():
    data = rj.Rankings.from_pairs(list("aab"), list("cbc"), tied=[False, True, False], weights=[1, 3, 2])
    # A pair's ranks are stretched by 4 / 3: a win is 4 / 3, a tie 2 and a loss 8 / 3.
    found = rj.fit(rj.Borda(), data).items.set_index("item")["location"].to_dict()
    assert found == pytest.approx({"a": -(4 / 3 + 3 * 2) / 4, "b": -(3 * 2 + 2 * 4 / 3) / 5, "c": -8 / 3})


@pytest.mark.parametrize("heavy", [1e4, 1e8, 1e11])
@pytest.mark.parametrize("unit", [1, 0.125])
def test_kemeny_is_exact_when_some_margins_dwarf_the_others(heavy, unit):
    orders = np.array(list(permutations(range(7))))
    first, second = np.triu_indices(7, 1)
    for seed in range(25):
        rng = np.random.default_rng(seed)
        weight, flip = rng.integers(1, 9, 21) * unit + heavy * (rng.random(21) < 0.3), rng.random(21) < 0.5
        winner, loser = np.where(flip, (first, second), (second, first))
        best = ((orders[:, winner] > orders[:, loser]) @ weight).min()
        found = rj.fit(
            rj.Kemeny(), rj.Rankings.from_pairs(winner, loser, weights=weight, weights_are="counts")
        ).to_dict()
        assert (found["kemeny_score"], found["optimal"]) == (best, True)
