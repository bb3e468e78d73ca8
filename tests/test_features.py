import io
import json
from dataclasses import replace

import arviz_stats
import jax
import numpy as np
import pandas as pd
import pytest
from oracles import luce_order_log_prob, normal_order_log_prob
from scipy import optimize

import rankjax as rj
from rankjax.cli import main
from rankjax.inference import maximum_likelihood

MODELS = [rj.Thurstonian(noise="shared"), rj.NormalRUM(scales="shared"), rj.PlackettLuce()]
EFFECTS = np.array([0.8, -0.02, 0.4])


def planted(seed, model, rankings=150, items=12, new=4):
    """Rankings of four items each, whose lengths go with the items, and the locations of some unranked items."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"size": rng.normal(size=items + new), "age": rng.normal(1990, 20, items + new)})
    table.index = [f"i{at}" for at in table.index]
    location = table.to_numpy() @ EFFECTS[:2] + rng.normal(0, 0.4, items + new)
    location -= location[:items].mean()
    item = np.argsort(rng.random((rankings, items)))[:, :4]
    length = rng.normal(5 + location[item])
    noise = rng.gumbel if isinstance(model, rj.PlackettLuce) else rng.normal
    rank = np.argsort(np.argsort(-noise(location[item] + EFFECTS[2] * length)))
    rows = {"ranking": np.repeat(np.arange(rankings), 4), "item": table.index[item.ravel()], "rank": rank.ravel() + 1}
    return pd.DataFrame(rows | {"length": length.ravel()}), table, location[items:]


def rankings(long, table):
    return rj.Rankings.from_long(long, features=["length"], unranked="absent").with_item_features(table)


@pytest.mark.filterwarnings("ignore:Not converged after 700 sweeps")
@pytest.mark.parametrize("model", MODELS[:3], ids=lambda model: model.name)
@pytest.mark.slow
def test_planted_effects_and_new_items_are_covered(model):
    covered, scores = [], []
    for seed in range(80):
        long, table, new = planted(seed, model)
        fit = rj.fit(model, rankings(long, table), **{"chains": 1, "draws": 500} if "draws" in model.options else {})
        covered.append((fit.effects["effect_low"] < EFFECTS) & (fit.effects["effect_high"] > EFFECTS))
        scores.append((fit.predict()["location"] - new) / fit.predict()["location_sd"])
    assert (np.mean(covered, axis=0) >= 0.87).all()
    assert 0.91 < np.mean(covered) < 0.99
    assert 0.8 < np.std(scores) < 1.2
    assert fit.predict(table[12:]).equals(fit.predict())


def test_an_effect_within_rankings_matches_an_independent_optimiser():
    long, *_ = planted(0, rj.PlackettLuce(), 60, 5)
    data = rj.Rankings.from_long(long, features="length", unranked="absent")
    item, length = data.item.reshape(-1, 4), data.features.reshape(-1, 4)

    def log_probs(x):
        return np.array([luce_order_log_prob(row) for row in np.append(0, x[:4])[item] + x[4] * length])

    best = optimize.minimize(lambda x: -log_probs(x).sum(), np.zeros(5), jac="3-point")
    fit = rj.fit(rj.PlackettLuce(reference=data.items[0]), data)
    np.testing.assert_allclose([*fit.estimate.location[1:], *fit.effects["effect"]], best.x, atol=2e-3)
    np.testing.assert_allclose(fit.log_prob(data), log_probs(best.x), atol=5e-3)
    assert fit.effects["effect_sd"][0] == pytest.approx(np.sqrt(best.hess_inv[4, 4]), rel=0.1)
    with pytest.raises(rj.InputError, match="lack the feature 'length'"):
        fit.log_prob(data.without_features())


@pytest.mark.parametrize("model", [rj.NormalRUM(reference="i3"), rj.PlackettLuce(reference="i3")], ids=lambda m: m.name)
@pytest.mark.slow
def test_standard_errors_without_the_matrix_match_those_with_it(model, monkeypatch):
    data = rankings(*planted(0, model, 1200, 16)[:2])
    data = data if model.name == "plackett-luce" else replace(data, item_features=None, item_feature_names=())
    dense = rj.fit(model, data)
    monkeypatch.setattr(maximum_likelihood, "MAX_DENSE", 5)
    sparse = rj.fit(model, data)
    np.testing.assert_allclose(sparse.estimate.items["location_sd"], dense.estimate.items["location_sd"], rtol=0.1)
    np.testing.assert_allclose(sparse.effects["effect_sd"], dense.effects["effect_sd"], rtol=0.03)
    np.testing.assert_allclose(sparse.draws["effect"].std(axis=1), dense.draws["effect"].std(axis=1), rtol=0.1)


def test_features_that_cannot_have_an_effect_are_explained():
    long, table, _ = planted(0, None)
    long = long.assign(
        day=long["ranking"] % 7 * 0.1, twice=2 * long["length"] + 1, colour="red", first=long["rank"] == 1
    )

    def fit(features, model=MODELS[2], long=long):
        return rj.fit(model, rj.Rankings.from_long(long, features=features, unranked="absent"))

    for features, message in {
        ("day",): "'day' is the same for all items of each ranking",
        ("length", "twice"): "'length', 'twice' determine one another",
        ("colour",): "row 1, column 'colour'.*columns of 0 and 1",
    }.items():
        with pytest.raises(rj.InputError, match=message):
            fit(features)
    with pytest.raises(rj.InputError, match="row 3, column 'length': a feature cannot be blank"):
        fit(["length"], long=long.assign(length=long["length"].mask(long.index == 2)))
    with pytest.raises(rj.InputError, match="no use for the option 'features'"):
        fit(["length"], rj.Borda())
    with pytest.raises(rj.InputError, match="no features for 'i0'"):
        rankings(long, table[1:])
    with pytest.warns(rj.FitWarning, match="'first' predicts the rankings perfectly"):
        fit(["first"])


def test_a_column_that_depends_on_the_item_alone_is_an_item_feature():
    long, table, _ = planted(0, None)
    joined = rj.Rankings.from_long(long.join(table, on="item"), features=["size", "age", "length"], unranked="absent")
    assert (joined.item_feature_names, joined.feature_names) == (("size", "age"), ("length",))
    pd.testing.assert_frame_equal(*(rj.fit(MODELS[2], data).effects for data in (joined, rankings(long, table))))


@pytest.mark.slow
def test_pairs_carry_features_by_side():
    text = "left,right,winner,a,b\nx,y,right,1,3\ny,x,tie,5,4\nx,y,left,7,2\n"
    data = rj.read(io.StringIO(text), features="a:b", position=True)
    assert [data.in_words(row) for row in range(3)] == ["y > x", "y = x", "x > y"]
    assert data.features.tolist() == [[3, 0], [1, 1], [5, 1], [4, 0], [7, 1], [2, 0]]
    rng = np.random.default_rng(0)
    outcome = rng.gumbel([0.25, -0.25, -1], size=(3000, 3)).argmax(axis=1)
    sides = np.argsort(rng.random((3000, 4)))[:, :2]
    votes = {"left": sides[:, 0], "right": sides[:, 1], "winner": np.array(["left", "right", "tie"])[outcome]}
    fit = rj.fit(rj.PlackettLuce(ties="close"), data := rj.read(votes, position=True))
    assert abs(fit.effects["effect"][0] - 0.5) < 3 * fit.effects["effect_sd"][0] < 0.15
    assert fit.log_prob(data).sum() == pytest.approx(fit.log_likelihood, abs=0.05)


def test_the_command_line_reads_features_and_predicts(tmp_path, capsys):
    long, table, _ = planted(0, MODELS[2])
    long.to_csv(tmp_path / "long.csv", index=False)
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "items.csv", sep=";", decimal=",")
    options = ["--unranked", "absent", "--features", "length", "--item-features", tmp_path / "items.csv"]
    command = ["fit", tmp_path / "long.csv", "--model", "plackett-luce", *options, "--out", tmp_path / "fit", "--json"]
    assert main(list(map(str, command))) == 0
    found, fit = json.loads(capsys.readouterr().out), rj.fit(MODELS[2], rankings(long, table))
    np.testing.assert_allclose([row["effect"] for row in found["effects"]], fit.effects["effect"], rtol=1e-4)
    assert sorted(row["item"] for row in found["predicted_items"]) == ["i12", "i13", "i14", "i15"]
    assert rj.load(tmp_path / "fit").to_dict() == found
    assert "Predicted from their features" in str(fit)


def test_the_tree_holds_each_rankings_likelihood_and_arviz_accepts_it():
    fit = rj.fit(rj.Thurstonian(), rj.simulate(jax.random.key(0), 100, 10, diversity=0.2).data)
    tree = fit.to_datatree(draws=150)
    draw = tree["posterior"].to_dataset().isel(chain=2, draw=7)
    location = draw["location"].sel(item=fit.data.in_words(5).split(" > "))
    expected = normal_order_log_prob(location, np.full(10, draw["noise"].sel(ranker="6")))
    assert tree["log_likelihood"]["ranking"][2, 7, 5] == pytest.approx(expected, abs=2e-3)
    assert "location[item3]" in arviz_stats.summary(tree, var_names="location").index
    data = rankings(*planted(0, MODELS[2])[:2])
    fit = rj.fit(MODELS[2], data)
    # Leaving one out costs about as much as there are parameters.
    assert 6 < fit.log_likelihood - arviz_stats.loo(fit.to_datatree()).elpd < 18


def test_a_file_of_item_features_may_have_an_index_and_its_names_anywhere():
    ranks = {"a": [1, 2], "b": [2, 1], "c": [3, 3]}
    data = rj.read(ranks, item_features=io.StringIO(",id,price,name\n2,7,4,c\n0,8,2.5,a\n1,9,3,b\n"))
    assert (data.item_feature_names, data.item_features.ravel().tolist()) == (("price",), [2.5, 3, 4])
    with pytest.raises(rj.InputError, match=r"row 3.*thousands or decimals"):
        rj.read(ranks, item_features=io.StringIO("item;price\na;950\nb;1.500\nc;700\n"))


def test_numbered_items_are_matched_by_name_and_new_ones_are_never_on_offer():
    data = rj.Rankings.from_orders([[2, 0], [1, 2]], unranked="below").over(["2", "0", "1"])
    data = data.with_item_features({"item": [0, 1, 2, 3], "x": [0, 10, 20, 30]})
    assert data.item_features.ravel().tolist() == [20, 0, 10, 30]
    top = rj.Rankings.from_orders([["a"], ["b"]], unranked="below").with_item_features(
        {"item": list("abz"), "x": [1, 2, 3]}
    )
    assert top.to_orders()[2].tolist() == [[True, True, False]] * 2
