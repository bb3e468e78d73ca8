"""The chances of first place, last place and a podium."""

import json
from itertools import permutations
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import special

import rankjax as rj

SAVED = Path(__file__).parent / "saved" / "format5"


def by_enumeration(fit, items, top):
    """From the log-probabilities of all orders of all items."""
    orders = list(permutations(fit.data.items))
    chance = np.exp(fit.log_prob(rj.Rankings.from_orders(orders)))
    place = np.array([[[x for x in order if x in items].index(item) for item in items] for order in orders])
    return {"first": chance @ (place == 0), "last": chance @ (place == len(items) - 1), "top": chance @ (place < top)}


@pytest.mark.parametrize(
    "model",
    [
        rj.PlackettLuce(),
        rj.Mallows(),
        *(pytest.param(x, marks=pytest.mark.slow) for x in (rj.NormalRUM(), rj.Thurstonian(), rj.Thurstonian.tastes())),
    ],
    ids=lambda model: model.name,
)
def test_shares_agree_with_the_probabilities_of_all_orders(model):
    fit = rj.fit(model, rj.simulate(jax.random.key(0), 60, list("abcd"), location=[0.6, 0.2, -0.1, -0.7]).data)
    found = fit.shares(list("dab"), top=2)
    assert found.columns.tolist() == ["item", "first", "first_low", "first_high", "last", "top"]
    for name, expected in by_enumeration(fit, list("dab"), 2).items():
        np.testing.assert_allclose(found[name], expected, atol=0.012)
    assert found[["first", "last", "top"]].sum().tolist() == pytest.approx([1, 1, 2])
    assert ((found["first_low"] < found["first"]) & (found["first"] < found["first_high"])).all()


@pytest.mark.slow
def test_plackett_luce_intervals_are_those_of_the_softmax_however_narrow():
    data = rj.simulate(jax.random.key(0), 20_000, 5).data
    fit = rj.fit(rj.PlackettLuce(), data)
    low, high = np.quantile(special.softmax(fit.draws["location"][0], axis=1), [0.025, 0.975], axis=0)
    found = fit.shares(data.items)
    np.testing.assert_allclose(found["first"], special.softmax(fit.estimate.location), atol=3e-4)
    np.testing.assert_allclose(found["first_high"] - found["first_low"], high - low, rtol=0.2)


def test_a_ranker_a_segment_and_a_camp_have_shares_of_their_own():
    fit = rj.load(SAVED / "tastes.fit")
    whole = fit.shares(fit.data.items)["first"]
    camps = np.array([fit.shares(fit.data.items, segment=f"camp={camp}")["first"] for camp in fit.camps["camp"]])
    sides = np.array([fit.shares(fit.data.items, segment=side)["first"] for side in ("a", ("side", "b"))])
    np.testing.assert_allclose(fit.camps["share"] @ camps, whole, atol=0.02)
    np.testing.assert_allclose(sides.mean(axis=0), whole, atol=0.01)
    assert np.ptp(camps, axis=0).max() > 0.2
    own = fit.utilities.query("ranker == '3'")["utility"]
    assert np.corrcoef(np.log(fit.shares(fit.data.items, ranker=3)["first"]), own)[0, 1] > 0.9


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"items": ["0", "nobody"]}, "unknown item 'nobody'"),
        ({"ranker": "nobody"}, "unknown ranker 'nobody'"),
        ({"segment": "nobody"}, "unknown segment 'nobody'; it has 'camp=1'"),
        ({"segment": "a", "ranker": 1}, "not both"),
        ({"top": 0}, "top must be"),
    ],
)
def test_what_is_unknown_is_an_error(asked, message):
    with pytest.raises(rj.InputError, match=message):
        rj.load(SAVED / "tastes.fit").shares(**asked)


def test_groups_and_their_rankers_have_shares_and_differences():
    fit = rj.load(SAVED / "groups.fit")
    group, table = fit.data.group_names[0], fit.by("group")
    own = table[table["segment"] == group]
    assert own["rank"].tolist() == list(range(1, len(own) + 1))
    assert fit.shares(own["item"].tolist(), segment=group)["first"].idxmax() == 0
    assert fit.shares(ranker=fit.data.ranker_names[0])["first"].sum() == pytest.approx(1)
    first = fit.differences("group").iloc[0]
    location = table[table["item"] == first["item"]].set_index("segment")["location"]
    assert first["difference"] == pytest.approx(location[first["segment"]] - location[first["other"]], abs=1e-4)


def test_predict_prints_them(run):
    status, text, _ = run(f"predict {SAVED / 'tastes.fit'} --items 0,1,2 --segment side=a --top 2")
    assert status in (0, 3)
    assert "Chances among 3 items, for a new ranker of the segment side=a" in text
    printed = json.loads(run(f"predict {SAVED / 'tastes.fit'} --items 0,1 --ranker 3 --json")[1])
    assert printed["items"] == rj.load(SAVED / "tastes.fit").shares(["0", "1"], ranker="3").to_dict("records")
    assert run(f"predict {SAVED / 'borda.fit'}")[0] == run(f"predict {SAVED / 'tastes.fit'} --items 0,x")[0] == 2
