"""Survey weights, standard errors clustered by ranker, and likelihoods without an optimum."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from crowds import crowd, games, survey
from scipy import special, stats

import rankjax as rj
from rankjax.data.shapes import reusing_sizes
from rankjax.inference import maximum_likelihood

LUCE = rj.PlackettLuce()


def table(heading, *weights):
    return io.StringIO(f"a,b,c,{heading}\n1,2,3,{weights[0]}\n2,3,1,{weights[1]}\n")


def test_fractions_are_survey_weights_and_whole_numbers_are_counts():
    assert [rj.Rankings.from_ranks([[1, 2], [2, 1]], weights=w).total for w in ([7, 2], [0.7, 1.2])] == [9, 2]
    assert (rj.read(table("count", 7, 2)).total, rj.read(table("weight", 0.5, 2)).survey) == (9, True)
    assert rj.read(table("count", 0.5, 2), weights_are="counts").total == 2.5
    with pytest.raises(rj.InputError, match="there are no weights"):
        rj.Rankings.from_ranks([[1, 2]], weights_are="survey")


@pytest.mark.parametrize(("heading", "options"), [("Weight", {}), ("final_wt", {"weight": "final_wt"})])
def test_whole_numbers_under_a_heading_that_says_weight_are_asked_about(heading, options):
    with pytest.raises(rj.InputError, match=r"--weights-are counts.*--weights-are survey"):
        rj.read(table(heading, 700, 200), **options)
    totals = [rj.read(table(heading, 700, 200), weights_are=kind, **options).total for kind in ("counts", "survey")]
    assert totals == [900, 2]


@pytest.mark.parametrize("layout", ["long", "ranks"])
@pytest.mark.parametrize("weights", [[7, 2], [0.7, 1.2]])
def test_written_weights_are_read_back_as_what_they_were(weights, layout, tmp_path):
    data = rj.Rankings.from_ranks([[1, 2], [2, 1]], list("ab"), weights=weights)
    rj.write(data, tmp_path / "data.csv", layout)
    assert (rj.read(tmp_path / "data.csv").survey, rj.read(tmp_path / "data.csv").total) == (data.survey, data.total)
    assert layout != "long" or rj.Rankings.from_long(pd.read_csv(tmp_path / "data.csv")).total == data.total


@pytest.mark.parametrize("model", [LUCE, rj.Mallows(), rj.Borda()], ids=lambda model: model.name)
def test_the_scale_of_survey_weights_changes_nothing(model):
    data = survey(0, 100, 5).data
    small, large = (rj.fit(model, replace(data, weight=factor * data.weight)) for factor in (1 / 64, 1024))
    assert small.to_dict() == large.to_dict()
    assert small.to_dict()["data"]["rankings"] == 100


def test_a_model_that_takes_no_survey_weights_names_those_that_do():
    with pytest.raises(rj.InputError, match=r"survey weights only.*bounded; plackett-luce, normal-rum") as caught:
        rj.fit(rj.Thurstonian.lee2014(), survey(0, 100, 5).data)
    assert "round" not in str(caught.value)


def test_clustered_errors_of_two_items_are_those_of_a_t_test_on_the_rankers_shares():
    wins = np.array([2, 5, 9, 12, 14, 15, 17, 19])
    won = (np.arange(20) < wins[:, None]).ravel()
    data = rj.Rankings.from_pairs(np.where(won, "a", "b"), np.where(won, "b", "a"), rankers=np.repeat(range(8), 20))
    share = wins.mean() / 20
    expected = stats.sem(wins / 20) / (share * (1 - share)) * special.stdtrit(7, 0.975) / 1.96
    fit = rj.fit(rj.PlackettLuce(reference="b"), data)
    assert fit.items["location_sd"][0] == pytest.approx(expected, rel=0.01)
    assert fit.draws["location"][..., 0].std() == pytest.approx(expected, rel=0.06)
    assert "clustered by ranker" in fit.warnings[0]


@pytest.mark.slow
def test_errors_without_a_matrix_are_clustered_too(monkeypatch):
    data = crowd(0, 30, 12, each=10, taste=1).data
    dense, plain = (
        rj.fit(LUCE, x).estimate.items["location_sd"] for x in (data, replace(data, ranker=None, ranker_names=()))
    )
    monkeypatch.setattr(maximum_likelihood, "MAX_DENSE", 5)
    np.testing.assert_allclose(rj.fit(LUCE, data).estimate.items["location_sd"], dense, rtol=0.2)
    assert (dense > 1.5 * plain).all()


@pytest.mark.slow
@pytest.mark.parametrize("model", [LUCE, rj.NormalRUM()], ids=lambda model: model.name)
@pytest.mark.parametrize("kind", ["repeats", "weights"])
@reusing_sizes()
def test_intervals_cover(model, kind):
    generator, location = np.random.default_rng(0), np.linspace(-1, 1, 6)

    def drawn(rankers, each):
        utility = generator.normal(np.repeat(generator.normal(location, 0.7, (rankers, 6)), each, axis=0))
        weights = generator.lognormal(0, 0.8, len(utility)) if kind == "weights" else None
        return rj.Rankings.from_scores(utility, rankers=np.repeat(range(rankers), each), weights=weights)

    truth = rj.fit(model, drawn(40_000, 1)).estimate.location
    fits = [rj.fit(model, drawn(*{"repeats": (10, 20), "weights": (300, 1)}[kind])).estimate for _ in range(100)]
    assert 0.92 < np.mean([abs(fit.location - truth) < 1.96 * fit.items["location_sd"] for fit in fits]) < 0.985


@pytest.mark.parametrize("schedule", ["ladder", "random"])
@pytest.mark.parametrize("side", [1, -1], ids=["unbeaten", "winless"])
@pytest.mark.slow
def test_an_item_without_an_optimum_leaves_the_others_alone(schedule, side):
    data = games(1, 12, 300, schedule).data
    before, pairs = rj.fit(LUCE, data), data.item.reshape(-1, 2)
    more = np.array([[12, opponent] for opponent in (0, 0, 5, 11)])[:, ::side]
    with pytest.warns(rj.FitWarning, match="No finite optimum.*'new'"):
        after = rj.fit(LUCE, rj.Rankings.from_pairs(np.vstack([pairs, more]), items=[*data.items, "new"]))
    change = after.estimate.location[:12] - before.estimate.location
    assert after.converged
    assert np.ptp(change) < 0.02 * np.ptp(before.estimate.location)
    assert side * after.estimate.location[12] > side * after.estimate.location[0 if side > 0 else 11]
    assert after.log_likelihood == pytest.approx(after.log_prob(after.data).sum(), abs=0.01)


@pytest.mark.slow
def test_where_most_items_run_off_all_are_held_back():
    drawn = games(0, 1000, 2000, "random")
    with pytest.warns(rj.FitWarning, match="No finite optimum"):
        fit = rj.fit(LUCE, drawn.data)
    assert np.corrcoef(fit.estimate.location, drawn.location[fit.placed])[0, 1] > 0.7


@pytest.mark.slow
def test_a_long_order_on_which_all_agree_converges():
    with pytest.warns(rj.FitWarning, match="No finite optimum"):
        fit = rj.fit(LUCE, rj.Rankings.from_ranks([range(1, 41)] * 200))
    assert (fit.converged, fit.consensus) == (True, list(fit.data.items))
