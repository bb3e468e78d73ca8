"""The model of tastes, on planted populations and real preferences."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from populations import population
from scipy import stats
from tastes import held_out_loss

import rankjax as rj
from rankjax.inference.draws import Draws
from rankjax.kernels import conjugate
from rankjax.models.camp_search import best_chain
from rankjax.models.taste_mixture import TasteMixture
from rankjax.models.terms.preferences import reporting
from rankjax.models.terms.preferences.camps import Camps
from rankjax.runtime.random import Stream

SAVED = Path(__file__).parent / "saved" / "format5"
TASTES = rj.Thurstonian.tastes


def test_gamma_draws_and_inverse_roots_are_right():
    shape = np.repeat(np.float32([0.01, 0.7, 4.0, 3e5]), 5000)
    drawn = np.float64(jax.jit(lambda key: conjugate.log_gamma(Stream(key), shape))(jax.random.key(0)))
    assert (
        min(
            stats.kstest(x, stats.loggamma(a).cdf).pvalue
            for x, a in zip(drawn.reshape(4, -1), shape[::5000], strict=True)
        )
        > 0.005
    )
    precision = stats.wishart(8, np.eye(5), seed=0).rvs(3)
    root = jax.jit(conjugate.inverse_roots)(np.float32(precision.T))
    np.testing.assert_allclose(np.moveaxis(root, 2, 0), np.linalg.inv(np.linalg.cholesky(precision)), atol=1e-4)


def mixture(location, loadings, scale):
    one, count = np.ones((1, 1), np.float32), len(location)
    parts = {
        "offsets": np.zeros((1, 1, count)),
        "attribute_effects": np.zeros((1, 0, count)),
        "designs": np.zeros((1, 1, 0)),
    }
    return TasteMixture(
        location[None], 1e-6 * one, item_scale=scale[None], camp_shares=one, loadings=loadings[None], **parts
    )


@pytest.mark.slow
def test_the_log_probability_is_that_of_the_correlated_normal():
    rng = np.random.default_rng(0)
    location, loadings, scale = rng.normal(size=6), rng.normal(size=(3, 6)), rng.lognormal(0, 0.3, 6)
    covariance = loadings.T @ loadings + np.diag(scale**2)
    orders = np.argsort(-rng.multivariate_normal(location, covariance, 8))
    gaps = [np.diff(np.eye(6)[order], axis=0) for order in orders]
    exact = [
        stats.multivariate_normal(x @ location, x @ covariance @ x.T, abseps=1e-7).logcdf(np.zeros(5)) for x in gaps
    ]
    found = mixture(location, loadings, scale).log_prob(rj.Rankings.from_orders(orders, list("abcdef")))
    np.testing.assert_allclose(found, exact, atol=0.04)


@pytest.mark.slow
def test_the_log_probability_of_long_rankings_is_that_of_a_fine_grid():
    rng = np.random.default_rng(0)
    location, loadings = rng.normal(size=60), rng.normal(size=(2, 60))
    data = rj.Rankings.from_scores(rng.normal(location + rng.normal(size=(4, 2)) @ loadings))
    grid = np.stack(np.meshgrid(*[np.linspace(-4.5, 4.5, 76)] * 2), -1).reshape(-1, 2)
    each = jax.lax.map(lambda mean: rj.functional.normal_log_prob(mean, 1.0, data), location + grid @ loadings)
    exact = np.logaddexp.reduce(np.float64(each) + stats.norm.logpdf(grid).sum(axis=1)[:, None]) + 2 * np.log(0.12)
    np.testing.assert_allclose(mixture(location, loadings, np.ones(60)).log_prob(data), exact, atol=0.08)


def test_camps_get_the_same_labels_in_every_draw_and_chain():
    rng = np.random.default_rng(0)
    centres, shares, camp = rng.normal(size=(3, 5)), np.array([0.2, 0.5, 0.3]), rng.integers(3, size=7)
    order = rng.random((2, 40, 3)).argsort(axis=2)
    values = {"camp_location": rng.normal(centres[order], 0.1), "camp_share": shares[order]}
    values["_camp"] = order.argsort(axis=2)[:, 3::4][..., camp]
    values["_camp_stretch"] = 1.0 + order
    draws = Draws(values, Camps.quantities, dict.fromkeys(values, 1) | {"_camp": 4}, 40)
    aligned = reporting.reported(draws, None)
    assert (aligned.values["camp_share"] == [0.5, 0.3, 0.2]).all()
    assert (aligned.values["_stretch"] == 1 + camp).all()
    found = reporting.memberships(aligned)
    assert (found["camp"] == np.array([3, 1, 2])[camp]).all()
    assert (found["camp_probability"] == 1).all()


def test_of_arrangements_that_predict_alike_the_commonest_is_taken():
    rng = np.random.default_rng(0)
    usual, rare, wrong = (x - x.mean() for x in rng.normal(0, 0.2, (3, 1000)))
    scores = np.array([wrong - 0.1] * 4 + [rare + 0.005] + [usual] * 3) + rng.normal(0, 0.01, (8, 1000))
    assert best_chain(scores) > 4
    assert best_chain(scores[:5]) == 4


@pytest.mark.slow
def test_a_stored_fit_has_its_tables_its_tree_and_its_page(tmp_path):
    fit = rj.load(SAVED / "tastes.fit")
    assert fit.camps.columns.tolist() == ["camp", "share", "share_low", "share_high"]
    assert fit.by("side").columns.tolist() == ["segment", *fit.items.columns]
    assert fit.differences("side").columns.tolist() == ["item", "segment", "other", "difference", "low", "high"]
    assert fit.utilities.columns.tolist() == ["ranker", "item", "utility", "utility_sd"]
    by_camp = fit.by("camp").pivot(index="segment", columns="item", values="location")
    np.testing.assert_allclose(fit.camps["share"].to_numpy() @ by_camp[fit.consensus], fit.items["location"], atol=0.05)
    assert len(fit.to_dict()["camps"]) == 2
    assert fit.to_datatree(log_likelihood=False).posterior["camp_location"].dims == ("chain", "draw", "camp", "item")
    rj.report(fit, tmp_path / "page.html")
    assert all(words in (tmp_path / "page.html").read_text() for words in ("The camps", "By side", "liked together"))
    with pytest.raises(rj.InputError, match="no segments by 'height'; it has 'camp', 'side'"):
        fit.by("height")


def test_settings_that_do_not_go_together_are_refused():
    for settings in ({"camps": 0}, {"camps": "many"}, {"factors": 0}, {"careless": True}):
        with pytest.raises(rj.InputError):
            TASTES(**settings)
    with pytest.raises(rj.InputError, match="use --model tastes"):
        rj.Thurstonian(camps=2)


@pytest.mark.slow
def test_tastes_and_an_attribute_are_recovered_and_null_attributes_are_not_flagged():
    truth = population(0, 800, effect=0.6)
    fit = rj.fit(TASTES(), truth.data)
    assert abs((fit.estimate.location - truth.location) / fit.estimate.items["location_sd"]).max() < 3.5
    own = fit.utilities
    assert 0.9 < np.mean(abs(own["utility"] - truth.utility.ravel()) < 1.96 * own["utility_sd"]) < 0.99
    assert 1.5 < fit.parameters["taste_rank"]["mean"] < 3
    side = fit.differences("side").set_index("item").loc[list(truth.data.items)]
    assert (abs(side["difference"] - truth.difference) < side["high"] - side["low"]).all()
    assert [fit.differences(name).eval("low * high > 0").any() for name in ("side", "age", "region")] == [
        True,
        False,
        False,
    ]
    assert fit.checks["passed"].all()
    assert fit.to_datatree(draws=20).log_likelihood["ranking"].mean() > fit.log_prob(truth.data.take(slice(200))).mean()


@pytest.mark.slow
def test_planted_camps_are_counted_and_recovered():
    truth = population(1, 600, factors=1, shares=(0.55, 0.3, 0.15))
    fit = rj.fit(TASTES("auto"), truth.data)
    np.testing.assert_allclose(fit.camps["share"], [0.55, 0.3, 0.15], atol=0.06)
    assert np.mean(fit.rankers["camp"] == truth.camp + 1) == pytest.approx(
        fit.rankers["camp_probability"].mean(), abs=0.04
    )
    found = fit.draws["camp_location"]
    assert (abs(found.mean(axis=(0, 1)) - truth.camp_location) / found.std(axis=(0, 1))).max() < 4
    for data in (population(2, 600).data, rj.simulate(jax.random.key(0), 600, 8).data):
        assert rj.fit(TASTES("auto"), replace(data, ranker=None, ranker_names=())).camps["share"].tolist() == [1]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::rankjax.FitWarning")
def test_a_small_camp_that_always_agrees_counts_no_more_than_its_size():
    scores = np.random.default_rng(0).normal(np.linspace(0.5, -0.5, 5), size=(300, 5))
    scores[:36] = np.arange(5)
    fit = rj.fit(TASTES(2), rj.Rankings.from_scores(scores), warmup=1500, draws=2500)
    # The plain mean of the two camps would reverse the mean ranks, with a correlation of -0.8.
    assert np.corrcoef(fit.estimate.location, stats.rankdata(scores, axis=1).mean(axis=0))[0, 1] > 0.9
    assert fit.shares(ranker=1).set_index("item")["first"][fit.data.items[4]] > 0.9


@pytest.mark.slow
def test_the_default_model_takes_attributes_and_goes_on_and_starts_from_a_fit():
    truth = population(3, 150, 5, factors=0, effect=1.0)
    fit = rj.fit(rj.Thurstonian(), truth.data)
    side = fit.differences("side").set_index("item").loc[list(truth.data.items), "difference"]
    assert np.corrcoef(side, truth.difference)[0, 1] > 0.9
    assert fit.utilities.empty
    assert rj.fit(rj.Thurstonian(), truth.data, resume=fit, draws=400).diagnostics["draws"] > fit.diagnostics["draws"]
    assert "does not use the rankers' attributes" in rj.fit(rj.Borda(), truth.data).warnings[0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::rankjax.FitWarning")
def test_personal_utilities_predict_held_out_best_worst_answers(shared):
    rows = pd.read_csv(shared / "preferences" / "maxdiff_issues.csv")
    held = (rows["ranker"] + rows["task"]) % 4 == 0
    assert held_out_loss(rj.fit(TASTES(), rj.read(rows[~held]), draws=800), rows[held]) < 0.82
