import jax
import numpy as np
import pytest

import rankjax as rj
from rankjax import comparison

MODELS = [rj.NormalRUM(), rj.PlackettLuce(), rj.Mallows()]


@pytest.mark.parametrize("truth", ["normal-rum", "plackett-luce", "mallows"])
@pytest.mark.slow
def test_the_model_that_made_the_data_wins(truth):
    utility = np.random.default_rng(0).normal([1, 0.8, -0.2, -1.5], [3, 0.6, 1, 1], (3000, 4))
    source = next(model for model in MODELS if model.name == truth)
    data = rj.fit(source, rj.Rankings.from_scores(utility)).simulate(jax.random.key(0), 6000)
    result = rj.compare(MODELS, data)
    best, second = result.to_dict()["models"][:2]
    assert result.best == truth
    assert second["difference"] < 0 < second["difference_se"]
    worst = result.to_dict()["models"][-1]
    assert worst["difference"] < -2 * worst["difference_se"]
    assert best["pairwise_rmse"] < 0.01
    assert best["log_likelihood"] - 30 < best["held_out_log_likelihood"] < best["log_likelihood"]
    assert ("aic" in best) == (truth != "mallows")


def test_a_rankers_rankings_stay_in_one_fold_and_counts_are_shared_out():
    ranks, rng = rj.simulate(jax.random.key(0), 60, 4).data.to_ranks(), np.random.default_rng(0)
    splits = comparison._splits(rj.Rankings.from_ranks(ranks, rankers=np.arange(60) % 12), 4, rng)
    assert all(not set(train.ranker) & set(test.ranker) for train, test in splits)
    assert sum(test.total for _, test in splits) == 60
    splits = comparison._splits(rj.Rankings.from_ranks(ranks[:3], weights=[100, 200, 300]), 4, rng)
    assert all(len(test) == 3 and train.total + test.total == 600 for train, test in splits)


@pytest.mark.slow
def test_the_usual_models_are_tried_and_misfits_are_left_out():
    result = rj.compare(None, rj.simulate(jax.random.key(0), 128, 6, shown=2).data, folds=2)
    assert sorted(result.fits) == ["normal-rum", "plackett-luce", "tastes", "thurstonian"]
    assert "mallows is left out" in str(result)
    with pytest.raises(rj.InputError, match="order only"):
        rj.compare([rj.Borda()], result.fits["normal-rum"].data)


@pytest.mark.slow
def test_folds_without_an_optimum_or_convergence_are_reported(monkeypatch):
    """Only one ranking puts "a" behind anything, so the fold that holds it out has no optimum."""
    data = rj.Rankings.from_orders([list("abc"), list("acb")] * 6 + [list("bac")], groups=[0, 1] * 6 + [0])
    result = rj.compare([rj.PlackettLuce()], data)
    assert (result.converged, result.fits["plackett-luce"].estimate.warnings) == (True, [])
    assert "1 of 5 folds the fit had no finite optimum" in result.warnings[0]
    assert "do not use the groups" in result.warnings[1]
    assert "does not use the groups" in result.fits["plackett-luce"].warnings[0]
    monkeypatch.setattr(comparison, "_FOLD_RHAT", 0.9)
    result = rj.compare(
        [rj.Thurstonian()], rj.simulate(jax.random.key(0), 100, 10).data.take([*range(100)] * 2), folds=2
    )
    assert (result.converged, result.fits["thurstonian"].converged) == (False, True)
    assert "2 of 2 folds the fit did not converge" in str(result).replace("\n ", "")
