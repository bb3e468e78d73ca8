import json

import choix
import jax
import numpy as np
import pandas as pd
import pytest

import rankjax as rj
from rankjax.data import graph
from rankjax.data.to_blocks import split_block
from rankjax.inference import maximum_likelihood, objective
from rankjax.inference.vector import FREE_EFFECTS, FREE_LOCATION, Vector
from rankjax.kernels import luce
from rankjax.models import normal_rum, normal_trees

FILES = [f"0002{task}-0000000{level}.soc" for task in (4, 5) for level in (1, 2, 3, 4)] + [
    "00001-00000002.soi",
    "00034-00000001.soi",
]


def by_item(fit):
    return fit.items.set_index("item").loc[list(fit.data.items)]


@pytest.mark.parametrize("name", [*FILES[:8], *(pytest.param(name, marks=pytest.mark.slow) for name in FILES[8:])])
def test_reference_optima(shared, name):
    reference = json.loads((shared / "reference.json").read_text())[name]
    data = rj.read(shared / "preflib" / name, unranked="absent" if name.startswith("00034") else "below")
    cases = [(rj.PlackettLuce(), reference["plackett_luce"], 0.005)]
    if "normal_rum" in reference:
        cases += [
            (rj.NormalRUM(method, reference=data.items[0]), reference["normal_rum"], tolerance)
            for method, tolerance in (("exact", 0.005), ("mcem", 0.02))
        ]
    for model, expected, tolerance in cases:
        fit = rj.fit(model, data)
        assert fit.converged
        for column in expected.keys() - {"log_likelihood"}:
            np.testing.assert_allclose(by_item(fit)[column], expected[column], atol=tolerance)
        if tolerance < 0.01:
            assert fit.log_likelihood == pytest.approx(expected["log_likelihood"], abs=max(0.05, 2e-5 * data.total))


@pytest.mark.slow
def test_salad_nascar_and_pudding(shared):
    salad = by_item(rj.fit(rj.PlackettLuce(reference="A"), rj.read(shared / "classic/salad.csv")))
    np.testing.assert_allclose(salad["location"], [0, 2.7299, 1.5615, 1.0268], atol=0.005)
    np.testing.assert_allclose(salad["location_sd"], [0, 0.4481, 0.3965, 0.3771], atol=0.005)

    races = rj.read(shared / "classic/nascar_orders.csv", layout="orders", unranked="absent")
    with pytest.warns(rj.FitWarning, match="'84', '85', '86', '87'"):
        rj.fit(rj.PlackettLuce(), races)
    fit = rj.fit(rj.PlackettLuce(reference="1"), races.over(races.items[:83]))
    ids = pd.read_csv(shared / "classic/nascar_drivers.csv").set_index("driver")["id"].astype(str)
    found = by_item(fit)["location"][ids[["PJ Jones", "Scott Pruett", "Mark Martin", "Dick Trickle"]]]
    np.testing.assert_allclose(found, [4.15, 3.62, 2.08, -0.31], atol=0.006)
    assert fit.log_likelihood == pytest.approx(-4191.097, abs=0.05)

    data = rj.read(shared / "classic/pudding.csv", left="i", right="j", counts="w_ij,w_ji,t_ij", ties="close")
    fit = rj.fit(rj.PlackettLuce(), data)
    worth = np.exp(by_item(fit)["location"])
    np.testing.assert_allclose(worth / worth.sum(), [0.1388, 0.1730, 0.1617, 0.1654, 0.1587, 0.2024], atol=2e-4)
    assert fit.parameters["tie"]["mean"] == pytest.approx(0.7468, abs=1e-3)
    assert fit.log_prob(data) @ data.weight == pytest.approx(fit.log_likelihood, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["potato_visual", "nfl_qb_ranks"])
def test_collapsing_scales_are_found_and_regularised(shared, name):
    with pytest.warns(rj.FitWarning, match="No finite optimum.*scales of '"):
        fit = rj.fit(rj.NormalRUM(), rj.read(shared / f"classic/{name}.csv"))
    assert fit.converged
    assert fit.to_dict()["regularised"]
    assert fit.items["scale"].between(0.2, 5).all()
    assert (fit.items["location_sd"] > 0.2).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [rj.PlackettLuce(), rj.NormalRUM(), rj.NormalRUM("mcem")], ids=["luce", "exact", "mcem"]
)
def test_an_item_that_is_always_first_is_named_and_regularised(model):
    orders = [["top", *np.random.default_rng(seed).permutation(["a", "b", "c"])] for seed in range(24)]
    with pytest.warns(rj.FitWarning, match="No finite optimum.*'top'"):
        fit = rj.fit(model, rj.Rankings.from_orders(orders))
    assert fit.converged
    assert fit.consensus[0] == "top"
    assert 1 < fit.items["location"][0] < 6
    assert fit.items["location_sd"][0] > 0.5


@pytest.mark.slow
def test_scales_that_pairs_cannot_identify_are_regularised():
    data = rj.Rankings.from_pairs(list("ababcc"), list("baccab"), weights=np.array([6, 4, 7, 6, 3, 4]) * 1e5)
    with pytest.warns(rj.FitWarning, match="does not determine the scales"):
        fit = rj.fit(rj.NormalRUM(), data)
    assert fit.pairwise().loc["a", "c"] == pytest.approx(0.7, abs=0.005)
    assert (fit.items["scale_sd"] > 0.1).any()
    assert not rj.fit(rj.NormalRUM(scales="shared"), data).warnings


def test_plackett_luce_matches_choix_on_subsets():
    data = rj.simulate(jax.random.key(0), 400, 12, shown=4).data
    np.testing.assert_allclose(
        by_item(rj.fit(rj.PlackettLuce(), data))["location"],
        choix.ilsr_rankings(12, data.item.reshape(-1, 4)),
        atol=1e-3,
    )


def simulated(rng, count, location, scale=None):
    utility = (
        rng.gumbel(location, size=(count, len(location)))
        if scale is None
        else rng.normal(location, scale, (count, len(location)))
    )
    return rj.Rankings.from_scores(utility)


LOCATION, SCALE = np.array([0.8, 0.2, -0.3, -0.7]), np.array([1.5, 1 / 1.5, 1.25, 0.8])


@pytest.mark.parametrize("scale", [None, pytest.param(SCALE, marks=pytest.mark.slow)], ids=["luce", "normal"])
def test_intervals_cover_the_truth(scale):
    rng, model, scores = np.random.default_rng(0), rj.PlackettLuce() if scale is None else rj.NormalRUM(), []
    for _ in range(200):
        table = by_item(rj.fit(model, simulated(rng, 1000, LOCATION, scale)))
        scores += [
            (table["location"] - LOCATION) / table["location_sd"],
            *([] if scale is None else [(table["scale"] - scale) / table["scale_sd"]]),
        ]
    assert np.mean(np.abs(scores) < 1.96) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(
    "model", [rj.PlackettLuce(), rj.NormalRUM(), rj.NormalRUM("mcem")], ids=["luce", "exact", "mcem"]
)
def test_fractional_counts_scale_the_information(model):
    data = graph.distinct(simulated(np.random.default_rng(1), 2000, LOCATION, SCALE))
    quarter = rj.Rankings.from_ranks(data.to_ranks(), weights=data.weight / 4, weights_are="counts")
    whole, part = by_item(rj.fit(model, data)), by_item(rj.fit(model, quarter))
    np.testing.assert_allclose(part["location"], whole["location"], atol=0.02)
    np.testing.assert_allclose(part["location_sd"], 2 * whole["location_sd"], rtol=0.03)


@pytest.mark.slow
def test_mcem_reaches_the_exact_optimum_with_ties_and_keeps_a_trace():
    data = rj.simulate(jax.random.key(1), 300, 4, diversity=0.0, kappa=0.3).data
    exact, em = (rj.fit(rj.NormalRUM(method), data) for method in ("exact", "mcem"))
    np.testing.assert_allclose(by_item(em)[["location", "scale"]], by_item(exact)[["location", "scale"]], atol=0.02)
    assert em.trace["location"].shape == (len(em.trace["iteration"]), 4)


@pytest.mark.slow
def test_standard_errors_without_the_matrix_match_those_with_it(monkeypatch):
    data = rj.simulate(jax.random.key(2), 3000, 100, spread=0.5, shown=3).data
    dense = rj.fit(rj.PlackettLuce(), data)
    monkeypatch.setattr(maximum_likelihood, "MAX_DENSE", 10)
    np.testing.assert_allclose(
        rj.fit(rj.PlackettLuce(), data).items["location_sd"], dense.items["location_sd"], rtol=0.05
    )


@pytest.mark.slow
def test_the_outer_product_estimates_the_same_errors(monkeypatch):
    data = simulated(np.random.default_rng(3), 4000, np.linspace(1, -1, 9), np.resize(SCALE, 9))
    outer = rj.fit(rj.NormalRUM(), data).items["location_sd"]
    monkeypatch.setattr(normal_rum, "_COST", 1e-3)
    exact = rj.fit(rj.NormalRUM(), data).items["location_sd"]
    assert not outer.equals(exact)
    np.testing.assert_allclose(outer, exact, rtol=0.06)


def test_ties_that_would_take_hours_are_refused_at_once():
    data = rj.Rankings.from_scores(np.random.default_rng(0).integers(6, size=(200, 120)))
    with pytest.raises(rj.InputError, match=r"past the limit.*plackett-luce"):
        rj.fit(rj.NormalRUM(), data)


@pytest.mark.slow
def test_errors_without_the_matrix_hold_in_small_sets(monkeypatch):
    first = np.random.default_rng(0).integers(40, size=4000)
    data = rj.Rankings.from_pairs(first, first ^ 1)
    dense = rj.fit(rj.PlackettLuce(), data).estimate.items["location_sd"]
    monkeypatch.setattr(maximum_likelihood, "MAX_DENSE", 5)
    np.testing.assert_allclose(rj.fit(rj.PlackettLuce(), data).estimate.items["location_sd"], dense, rtol=0.05)


def test_a_dead_heat_is_a_shared_rank_whatever_the_order_of_the_columns(tmp_path):
    """In a round robin, Bradley and Terry's locations follow the numbers of wins alone."""
    first, second = np.triu_indices(4, 1)
    for seed in range(30):
        wins = np.random.default_rng(seed).integers(1, 4, 6)
        weights = np.append(wins, 4 - wins)
        data = rj.Rankings.from_pairs(np.append(first, second), np.append(second, first), weights=weights)
        expected = pd.Series(np.bincount(np.append(first, second), weights)).rank(method="min", ascending=False)
        assert by_item(rj.fit(rj.PlackettLuce(), data))["rank"].tolist() == expected.tolist()
    heat = rj.Rankings.from_orders([list("abc"), list("bac"), list("cab"), list("cba"), list("abc"), list("bac")])
    fits = [rj.fit(rj.PlackettLuce(reference="b"), heat, key=jax.random.key(seed)) for seed in range(8)]
    assert {fit.consensus[0] for fit in fits} == {"a", "b"}
    assert (fits[0].items["rank"].tolist(), fits[0].items["location"][:2].tolist()) == ([1, 1, 3], [0, 0])
    rj.report(fits[0], tmp_path / "page.html")
    assert "share first place" in (tmp_path / "page.html").read_text()


def test_long_rankings_share_probes_for_the_diagonal_of_the_information():
    """Plackett-Luce's is the sum of p (1 - p) over the places that an item could have taken."""
    rng, items = np.random.default_rng(0), 600
    location = rng.normal(size=items)
    orders = np.argsort(-rng.gumbel(location, size=(3, items)), axis=1)
    exact = np.zeros(items)
    for order in orders:
        worth = np.triu(np.tile(np.exp(location[order]), (items, 1)))
        chance = worth / worth.sum(axis=1, keepdims=True)
        exact[order] += (chance * (1 - chance)).sum(axis=0)
    block = split_block(rj.Rankings.from_orders(orders).blocks.blocks[0], 0, 1, 10**6)
    vector = Vector((FREE_LOCATION, FREE_EFFECTS), items, 0)
    target = objective.Objective((block,), np.ones(items, np.int32), None, 2, luce.block_log_prob, vector, 1, None)
    found = jax.jit(lambda values: objective.curvature(target, values, True, False))(location)
    np.testing.assert_allclose(found.information, exact, rtol=0.03)


@pytest.mark.slow
def test_long_tails_give_the_same_optimum_and_errors_on_trees_alone(monkeypatch):
    data = rj.simulate(jax.random.key(0), 3000, 20, top=4, spread=0.3, diversity=0).data
    exact = rj.fit(rj.NormalRUM(), data).estimate
    monkeypatch.setattr(normal_trees, "_LONG_HESSIAN", 0)
    monkeypatch.setattr(objective, "curvature", None)
    found = rj.fit(rj.NormalRUM(), data).estimate
    assert (abs(found.location - exact.location) < exact.items["location_sd"] / 10).all()
    for name in ("scale", "location_sd", "scale_sd"):
        np.testing.assert_allclose(found.items[name], exact.items[name], rtol=0.01)
