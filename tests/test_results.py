"""What every model's fit answers."""

import json
import zipfile
from functools import cache
from itertools import permutations

import jax
import numpy as np
import pandas as pd
import pytest
from oracles import kendall

import rankjax as rj
from rankjax.data import pairs
from rankjax.io import migrations
from rankjax.models import MODELS, model_named
from rankjax.results.own_rankings import OwnRankings
from rankjax.results.ranks import discordant_pairs

KEY = jax.random.key(0)
PROBABILISTIC = [name for name in MODELS if name not in ("borda", "kemeny")]


def each(names, slow=("lee2014", "johnson2002", "tastes")):
    return pytest.mark.parametrize(
        "name", [pytest.param(x, marks=[pytest.mark.slow] if x in slow else []) for x in names]
    )


NAMES = ["=1+1", "b", "c", "d"]


@cache
def fitted(name):
    return rj.fit(
        model_named(name, {}),
        rj.simulate(KEY, 60, NAMES, location=[0.6, 0.2, -0.1, -0.7], diversity=0.3).data,
    )


@pytest.mark.slow
@each(PROBABILISTIC)
def test_pairwise_log_prob_and_simulate_describe_one_distribution(name):
    fit, orders = fitted(name), list(permutations(NAMES))
    probability = np.exp(fit.log_prob(rj.Rankings.from_orders(orders[::-1]))[::-1])
    assert probability.sum() == pytest.approx(1, abs=1e-3)
    implied = pairs.wins(rj.Rankings.from_orders(orders, NAMES, weights=probability))
    np.testing.assert_allclose(fit.pairwise() - np.eye(4) / 2, implied, atol=0.015)
    drawn = fit.simulate(KEY, 40_000)
    frequency = pd.Series(map(drawn.in_words, range(len(drawn)))).value_counts(normalize=True)
    np.testing.assert_allclose(frequency[[" > ".join(order) for order in orders]], probability, atol=0.012)


def test_distances_between_long_orders_are_those_of_counting_every_pair():
    ranks = np.random.default_rng(0).random((5, 700)).argsort(axis=1).astype(np.int16)[:, :600]
    wrong = np.triu(ranks[:, :, None] > ranks[:, None]).sum(axis=(1, 2))
    assert discordant_pairs(ranks, np.zeros(600, int)).tolist() == wrong.tolist()


def test_summaries_follow_from_the_draws():
    fit = fitted("thurstonian")
    location = fit.draws["location"].reshape(-1, 4)
    ranks = (-location).argsort(axis=1).argsort(axis=1) + 1
    np.testing.assert_allclose(
        fit.superiority() - np.eye(4) / 2, (location[:, :, None] > location[:, None]).mean(axis=0)
    )
    np.testing.assert_allclose(fit.rank_probabilities(), (ranks[:, :, None] == np.arange(1, 5)).mean(axis=0))
    assert fit.rank_probabilities(["d", "b"]).equals(fit.rank_probabilities().loc[["d", "b"]])
    truth = ["c", "=1+1", "d", "b"]
    assert fit.distance_to(truth).tolist() == [kendall([NAMES[i] for i in np.argsort(row)], truth) for row in ranks]
    found = rj.analysis.against_truth(fit, truth)
    assert found["rankers"]["distance"].tolist() == [
        kendall(fit.data.in_words(row).split(" > "), truth) for row in range(60)
    ]
    assert (found["borda"], found["chance"]) == (kendall(fitted("borda").consensus, truth), 3)
    with pytest.raises(rj.InputError, match="unknown item 'e'"):
        fit.distance_to(["b", "e"])


@each(PROBABILISTIC)
def test_each_predictive_replicates_its_data_as_often_as_it_scores_it(name):
    """Under one draw, the chance that a ranking's replica is that ranking again."""
    fit, generator = fitted(name), np.random.default_rng(0)
    own = OwnRankings(fit)
    utilities = own.utilities(fit.estimate.draws.with_roles("mean", "noise").pooled().sample(0))
    tiers = np.array([fit.predictive.replicate(own.data, utilities, generator) for _ in range(1000)])
    repeated = (np.diff(tiers.reshape(1000, 60, 4)) > 0).all(axis=2).mean(axis=0)
    probability = np.exp(fit.predictive.score(own.data, lambda _: utilities, 1)[0])
    assert (abs(repeated - probability) < 4.5 * np.sqrt(probability / 1000) + 0.002).all()


@pytest.mark.slow
@each(MODELS, slow=("lee2014", "johnson2002", "normal-rum"))
def test_sets_are_ranked_apart_and_an_unranked_item_has_no_place(name):
    first, second = (
        rj.simulate(jax.random.key(n), 200, 3, location=[1, 0, -1], diversity=0.3).data.to_ranks() for n in (1, 2)
    )
    ranks = np.full((400, 7), np.nan)
    ranks[:200, [0, 2, 4]], ranks[200:, [5, 3, 1]] = first, second
    data = rj.Rankings.from_ranks(ranks, list("azbycxn"), unranked="absent", rankers=np.arange(400) % 20)
    fit = rj.fit(model_named(name, {}), data)
    assert (fit.sets, fit.consensus, fit.unranked) == ([list("abc"), list("xyz")], list("abcxyz"), ["n"])
    assert fit.items[["set", "rank"]].to_numpy().tolist() == [[s, r] for s in (1, 2) for r in (1, 2, 3)]
    assert fit.distance_to(list("xyazcb")).max() == 1
    assert ("2 sets" in fit.warnings[-2], "'n'" in fit.warnings[-1]) == (True, True)
    if name in PROBABILISTIC:
        assert fit.pairwise().loc["a"].isna().tolist() == [False, True, False, True, False, True, True]
        both = rj.Rankings.from_orders([*permutations("abc"), *permutations("xyz")], unranked="absent")
        np.testing.assert_allclose(np.exp(fit.log_prob(both)).reshape(2, 6).sum(axis=1), 1, atol=1e-3)
        assert fit.simulate(KEY, 3).length.tolist() == [3] * 6
        with pytest.raises(rj.InputError, match="mixes sets"):
            fit.log_prob(rj.Rankings.from_orders([["a", "x"]]))
    if "location" in fit.draws:
        np.testing.assert_allclose(fit.draws["location"][..., [0, 2, 4]].mean(axis=-1), 0, atol=1e-4)
        assert np.isnan(fit.draws["location"][..., 6]).all()


@each(MODELS)
def test_a_loaded_fit_answers_as_the_original_did(name, tmp_path):
    fit = fitted(name)
    fit.save(tmp_path / "fit")
    loaded = rj.load(tmp_path / "fit")
    assert json.dumps(loaded.to_dict(), allow_nan=False) == json.dumps(fit.to_dict())
    assert (str(loaded), loaded.settings) == (str(fit), fit.settings)
    assert (loaded.distance_to(NAMES) == fit.distance_to(NAMES)).all()
    if name in PROBABILISTIC:
        assert loaded.pairwise().equals(fit.pairwise())
        assert (loaded.log_prob(loaded.data) == fit.log_prob(fit.data)).all()
        assert (loaded.simulate(KEY, 9).item == fit.simulate(KEY, 9).item).all()
    assert [path.name for path in tmp_path.iterdir()] == ["fit"]


def test_damaged_and_newer_files_are_explained(tmp_path, monkeypatch):
    path = tmp_path / "fit"
    fitted("plackett-luce").save(path)
    whole = path.read_bytes()
    middle = len(whole) // 2
    for content in (b"", b"a,b\n1,2\n", whole[:middle], whole[:middle] + bytes(8) + whole[middle + 8 :]):
        path.write_bytes(content)
        with pytest.raises(rj.InputError, match="damaged"):
            rj.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "latest", lambda kind: 99)
        fitted("borda").save(path)
    with pytest.raises(rj.InputError, match=r"format 99.*upgrade"):
        rj.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    fitted("borda").save(tmp_path / "fit")

    def fail(*_, **__):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(zipfile.ZipFile, "open", fail)
        with pytest.raises(rj.InputError, match="No space"):
            fitted("kemeny").save(tmp_path / "fit")
    assert rj.load(tmp_path / "fit").model == "borda"
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("table", ["items", "pairwise"])
def test_a_name_cannot_run_as_a_formula(tmp_path, table):
    fitted("plackett-luce").to_csv(tmp_path / "t.csv", table)
    text = (tmp_path / "t.csv").read_text()
    assert text.count("'=1+1") == text.count("=1+1") > 0
    assert "'-" not in text


def test_an_option_that_a_model_cannot_use_is_refused():
    with pytest.raises(rj.InputError, match="no use for the option 'chains'"):
        rj.fit(rj.Borda(), fitted("borda").data, chains=2)
    with pytest.raises(rj.InputError, match="no model for close ties"):
        rj.fit(rj.NormalRUM(), rj.Rankings.from_ranks([[1, 1, 2]], ties="close"))
    with pytest.raises(rj.InputError, match="only in pairs"):
        rj.fit(rj.PlackettLuce(ties="close"), rj.Rankings.from_ranks([[1, 1, 2]]))
    with pytest.raises(rj.InputError, match="order only"):
        fitted("borda").pairwise()
