"""The marginal route: its posterior against quadrature, its guards, and all that a fit by it must also do."""

import signal
from dataclasses import replace
from itertools import permutations

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from crowds import survey
from oracles import assert_same_posterior
from scipy import special, stats

import rankjax as rj
from rankjax.data import graph
from rankjax.inference.diagnostics import diagnose
from rankjax.inference.marginal import driver, importance
from rankjax.kernels import shared_grid
from rankjax.models import routes
from rankjax.models.marginal import density
from rankjax.runtime.checkpoint import Checkpoint

ORDERS, COUNTS = list(permutations(range(3))), np.array([30, 14, 12, 4, 5, 2])
FIXED = {"location_prior": dist.Normal(0.0, 1.0), "noise_prior": dist.LogNormal(0.0, 0.7), "standardise": False}
MODEL = rj.Thurstonian(method="marginal", **FIXED)


def counted(counts, **options):
    return rj.Rankings.from_orders(ORDERS, list("abc"), weights=counts, **options)


def chances(location, diversity):
    """(order, ..., noise) probabilities of (..., item) locations times the noises' weights, and the log noises."""
    (x, by_x), (z, by_z) = special.roots_hermitenorm(30), special.roots_hermitenorm(21)
    mean = location[..., None, None, :] * np.exp(-diversity * z)[:, None, None]
    found = [
        special.ndtr(mean[..., a] - mean[..., b] - x) * special.ndtr(mean[..., b] - mean[..., c] + x) @ by_x * by_z
        for a, b, c in ORDERS
    ]
    return np.array(found) / (2 * np.pi), diversity * z


@pytest.fixture(scope="module")
def fit():
    return rj.fit(MODEL, counted(COUNTS))


def assert_exact(fit):
    gaps = np.stack(np.meshgrid(*[np.linspace(-0.8, 2.4, 33)] * 2), axis=-1).reshape(-1, 2)
    location = np.column_stack([gaps, np.zeros(len(gaps))])
    joint, log_noise = chances(location, 0.7)
    weight = special.softmax(COUNTS @ np.log(joint.sum(axis=2)) - 3 * location.var(axis=1) / 2)
    mean, draws = weight @ gaps, fit.draws["location"][..., :2] - fit.draws["location"][..., 2:]
    deviation = np.sqrt(weight @ (gaps - mean) ** 2)
    assert (abs(draws.mean(axis=(0, 1)) - mean) < 4 * deviation / np.sqrt(diagnose(draws).ess_bulk)).all()
    np.testing.assert_allclose(draws.std(axis=(0, 1)), deviation, rtol=0.08)
    own = np.einsum("ogk,g->ok", joint / joint.sum(axis=2, keepdims=True), weight)
    noises = np.split(np.log(fit.draws["noise"]), np.cumsum(COUNTS)[:-1], axis=2)
    np.testing.assert_allclose([x.mean() for x in noises], own @ log_noise, atol=0.04)
    np.testing.assert_allclose([x.var() for x in noises], own @ log_noise**2 - (own @ log_noise) ** 2, rtol=0.08)


def test_importance_sampling_gives_the_posterior_that_quadrature_does(fit):
    assert fit.converged
    assert (fit.diagnostics["method"], "pareto_k" in fit.diagnostics) == ("marginal", True)
    assert_exact(fit)


@pytest.mark.slow
def test_nuts_takes_over_where_the_weights_are_not_trusted(monkeypatch):
    monkeypatch.setattr(importance, "trusted", lambda _: False)
    fit = rj.fit(MODEL, counted(COUNTS), draws=1500)
    assert fit.diagnostics["divergences"] == 0
    assert_exact(fit)
    assert_exact(rj.fit(MODEL, counted(COUNTS), start=fit, draws=1500))
    with pytest.warns(rj.FitWarning):
        short = rj.fit(MODEL, fit.data, max_sweeps=220, warmup=200)
    with pytest.warns(rj.FitWarning):
        assert rj.fit(MODEL, fit.data, resume=short, max_sweeps=20).diagnostics["draws"] == 40


@pytest.mark.slow
def test_draws_without_their_weights_fail_that_test(monkeypatch):
    draw = importance.Proposal.draw
    monkeypatch.setattr(importance.Proposal, "draw", lambda *x: ((found := draw(*x))[0], 0.6 * found[1]))
    with pytest.raises(AssertionError):
        assert_exact(rj.fit(MODEL, counted(COUNTS)))


@pytest.mark.slow
def test_a_saved_fit_resumes_and_starts_another(fit, tmp_path, monkeypatch):
    fit.save(tmp_path / "fit")
    loaded = rj.load(tmp_path / "fit")
    assert loaded.to_dict() == fit.to_dict()
    longer, count = rj.fit(rj.Thurstonian(**FIXED), fit.data, resume=loaded, draws=300), fit.diagnostics["draws"]
    assert longer.diagnostics["draws"] == count + 300
    assert all(np.array_equal(longer.draws[name][:, :count], values) for name, values in fit.draws.items())
    assert_exact(longer)
    with pytest.raises(rj.InputError, match="by the method 'marginal'"):
        rj.fit(rj.Thurstonian(method="gibbs", **FIXED), fit.data, resume=loaded)
    fewer = rj.fit(MODEL, counted(COUNTS - [1, 0, 0, 0, 0, 0]))
    monkeypatch.setattr(driver, "find_modes", None)
    assert_exact(rj.fit(MODEL, fit.data, start=fewer))


@pytest.mark.slow
@pytest.mark.parametrize("trusted", [True, False], ids=["weights", "nuts"])
def test_ctrl_c_after_every_stage_loses_nothing(trusted, tmp_path, monkeypatch):
    monkeypatch.setattr(importance, "trusted", lambda _: trusted)
    whole, offer, seen = rj.fit(MODEL, counted(COUNTS)), Checkpoint.offer, set()

    def interrupted(self, placement, snapshot, **keywords):
        if (stage := (snapshot()["count"], snapshot()["end"])) not in seen:
            seen.add(stage)
            signal.raise_signal(signal.SIGINT)
        offer(self, placement, snapshot, **keywords)

    monkeypatch.setattr(Checkpoint, "offer", interrupted)
    while True:
        try:
            resumed = rj.fit(MODEL, whole.data, checkpoint=tmp_path / "run")
            break
        except KeyboardInterrupt:
            continue
    assert len(seen) >= 3
    assert resumed.to_dict() == whole.to_dict()


def test_pareto_k_is_that_of_arviz():
    from arviz_stats.base import array_stats

    for shape in (0.2, 0.9):
        log_weight = np.log(stats.genpareto.rvs(shape, size=3000, random_state=0))
        assert importance.pareto_k(log_weight) == pytest.approx(array_stats.psislw(-log_weight)[1], abs=0.03)
        assert importance.trusted(log_weight) == (shape < 0.7)


def test_the_method_says_why_it_does_not_apply():
    data = counted(COUNTS)
    with pytest.raises(rj.InputError, match="utilities are bounded"):
        rj.fit(rj.Thurstonian.lee2014(method="marginal"), data)
    with pytest.raises(rj.InputError, match="several rankings each"):
        rj.fit(MODEL, counted(COUNTS, rankers=list("uuvvww")))
    with pytest.raises(rj.InputError, match="a value for each ranker"):
        rj.fit(replace(MODEL, noise_prior=dist.Uniform(0.3, np.linspace(1, 3, 67))), data)
    tied = rj.simulate(jax.random.key(0), 300, 5, kappa=0.3).data
    with pytest.raises(rj.InputError, match="values of features"):
        rj.fit(MODEL, tied.with_features({"x": np.random.default_rng(0).random((300, 5))}))


@pytest.mark.slow
def test_a_hundred_million_rankings(tmp_path):
    location = np.array([0.8, 0.1, -0.9])
    shares = chances(location, 0.6)[0].sum(axis=1)
    data = counted(np.random.default_rng(0).multinomial(10**8, shares / shares.sum()))
    fit = rj.fit(rj.Thurstonian(), data)
    assert (abs(fit.estimate.location - location) < 4 * fit.estimate.items["location_sd"]).all()
    assert fit.items["location_sd"].max() < 0.001
    assert fit.parameters["diversity"]["mean"] == pytest.approx(0.6, abs=0.003)
    assert fit.rankers["count"].tolist() == data.weight.tolist()
    assert fit.rankers["noise"].idxmin() == 0
    assert fit.checks["passed"].all()
    fit.save(tmp_path / "fit")
    assert str(rj.load(tmp_path / "fit")) == str(fit)
    assert 0.02 < rj.analysis.predicted_comparisons(fit).p_value < 0.98
    rj.report(fit, tmp_path / "page.html", truth=list("abc"))
    assert rj.fit(rj.Thurstonian(), data, start=fit).converged


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::rankjax.FitWarning")
def test_coarse_integrals_are_refined_or_else_reported(monkeypatch):
    data = rj.simulate(jax.random.key(0), 3000, 4, spread=3.0, diversity=1.2).data
    expected = rj.fit(rj.Thurstonian(method="marginal"), data)
    monkeypatch.setattr(routes, "_generous", lambda same: same)
    found = rj.fit(rj.Thurstonian(method="marginal"), data)
    assert (found.converged, found.estimate.snapshot["resolution"]["nodes"] > 0) == (True, True)
    assert_same_posterior(found, expected, ["location", "diversity"])
    monkeypatch.setattr(density, "NODES", density.NODES[:2])
    monkeypatch.setattr(shared_grid, "POINTS", shared_grid.POINTS[:2])
    coarse = rj.fit(rj.Thurstonian(method="marginal"), data)
    assert not coarse.converged
    assert "refining the integrals" in coarse.warnings[0]
    assert rj.fit(rj.Thurstonian(), data, max_sweeps=300).diagnostics["method"] == "gibbs"


@pytest.mark.slow
@pytest.mark.parametrize("gap", [4.0, 12.0])
def test_a_ranking_too_improbable_for_the_grid_is_not_passed_over(gap):
    """Its probability is lost in the grid's error or, across gaps that are narrowed, is a constant and too large."""
    orders = np.argsort(-np.random.default_rng(0).normal(-gap * np.arange(12), 1, (3000, 12)), axis=1)
    counted = graph.distinct(rj.Rankings.from_orders(np.vstack([orders, orders[0, ::-1]])))
    data = replace(counted, weight=np.where(np.arange(len(counted)) < len(counted) - 1, 1e5, 1) * counted.weight)
    with pytest.warns(rj.FitWarning, match="refining the integrals"):
        assert not rj.fit(rj.Thurstonian(noise="shared"), data).converged


@pytest.mark.slow
def test_a_route_that_turns_out_slow_is_left(monkeypatch, tmp_path):
    data = rj.simulate(jax.random.key(0), 1500, 3).data
    monkeypatch.setattr(routes.Routes, "_gibbs_seconds", 0.0)
    monkeypatch.setattr(routes, "_COMPILING", 0.1)
    monkeypatch.setattr(routes.Routes, "_marginal_seconds", 0.2)
    fits = [rj.fit(rj.Thurstonian(), data, checkpoint=tmp_path / "run") for _ in range(2)]
    assert (fits[0].diagnostics["method"], fits[0].converged) == ("marginal", True)
    assert fits[0].to_dict() == fits[1].to_dict()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::rankjax.FitWarning")
def test_two_opposed_camps_are_not_reported_as_one_consensus():
    order = np.argsort(-np.random.default_rng(0).normal(np.linspace(6, -6, 6), 1, (60, 6)), axis=1)
    data = rj.Rankings.from_orders(np.vstack([order, order[:, ::-1]]))
    fit = rj.fit(rj.Thurstonian(method="marginal", careless=False), data, max_sweeps=1000)
    sides = (fit.draws["location"][..., 0] > fit.draws["location"][..., -1]).mean()
    assert not fit.converged or 0.35 < sides < 0.65


@pytest.mark.slow
def test_survey_weights_move_the_consensus_and_widen_its_intervals(tmp_path):
    """Beside counts that are a multiple of the weights, whose intervals are narrower by a known factor."""
    data = survey(1, 400, 4).data
    data = replace(data, weight=np.ceil(2 * data.weight))
    weighted, scaled, counts = (
        rj.fit(rj.Thurstonian(method="marginal"), x)
        for x in (data, replace(data, weight=data.weight / 64), replace(data, survey=False))
    )
    assert weighted.to_dict() == scaled.to_dict()
    assert len(weighted.rankers) == 400
    np.testing.assert_allclose(weighted.estimate.location, counts.estimate.location, atol=0.04)
    ratio = weighted.estimate.items["location_sd"] / counts.estimate.items["location_sd"]
    np.testing.assert_allclose(ratio, np.sqrt(data.weight.mean() * data.design_effect), rtol=0.2)
    rj.report(weighted, tmp_path / "page.html", truth=weighted.consensus)
    assert weighted.to_datatree(draws=20)["log_likelihood"]["ranking"].shape == (4, 20, 400)


@pytest.mark.slow
def test_burlington_has_the_posterior_of_a_long_gibbs_run(shared):
    fit = rj.fit(rj.Thurstonian(), rj.read(shared / "preflib/00005-00000001.toi", unranked="below"))
    assert (fit.diagnostics["method"], len(fit.rankers)) == ("marginal", 9788)
    np.testing.assert_allclose(fit.estimate.location, [-0.383, 0.688, 1.204, 1.096, -0.394, -2.211], atol=0.012)
    assert fit.parameters["diversity"]["mean"] == pytest.approx(0.45, abs=0.01)
