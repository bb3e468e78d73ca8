"""The default model on rankers who copy, guess, tie, repeat themselves and meet matched opponents."""

import json
import warnings
from dataclasses import replace

import jax
import numpy as np
import pytest
from crowds import crowd, games
from scipy import linalg

import rankjax as rj
from rankjax import functional
from rankjax.data import blocs, graph, guessing, schedule
from rankjax.models.gibbs import structure


def screened(data):
    return blocs.find(*blocs.screened(data))


def terms(fit):
    return fit.estimate.snapshot["structure"]["terms"]


@pytest.fixture(scope="module")
def careless():
    drawn = crowd(2, bloc=0.25, random=0.1, reverse=0.1)
    return drawn, rj.fit(rj.Thurstonian(), drawn.data)


def test_careless_rankers_are_marked_and_leave_the_consensus_to_the_honest(careless):
    drawn, fit = careless
    marked = fit.rankers.groupby(drawn.kind)["careless"].mean()
    assert fit.converged
    assert (marked["bloc"] > 0.99, marked["reverse"] > 0.9, marked["random"] > 0.6) == (True, True, True)
    assert marked["honest"] < 0.15
    assert fit.rankers["noise"][drawn.kind == "bloc"].min() > 4 * fit.rankers["noise"][drawn.kind == "honest"].median()
    assert fit.consensus_distance_to(rj.fit(rj.PlackettLuce(), drawn.honest).consensus) <= 2
    assert "25 rankers give one answer" in fit.checks["message"][0]
    assert rj.analysis.predicted_comparisons(fit, replicas=5).comparisons == 75 * 45


def test_every_seed_and_order_of_the_columns_agree(careless):
    drawn, fit = careless
    turned = replace(drawn.data.over(drawn.data.items[::-1]), ranker=None, ranker_names=())
    for seed in (1, 2):
        again = rj.fit(rj.Thurstonian(), turned, key=jax.random.key(seed))
        np.testing.assert_allclose(again.estimate.location[::-1], fit.estimate.location, atol=0.05)
    assert "Checks passed: blocs" in str(again)


def test_the_presets_and_clean_data_get_none_of_the_terms(careless):
    drawn, _ = careless
    assert rj.Thurstonian().posterior(drawn.data).attention is not None
    assert rj.Thurstonian().posterior(crowd(0, diversity=0.2).data).attention is None
    everything = crowd(0, 20, 30, each=60, shown=2, window=4, habits=1, position=0.3, reverse=0.2).data
    assert len(rj.Thurstonian().posterior(everything).parts) == 8
    for preset in (rj.Thurstonian.lee2014(), rj.Thurstonian.johnson2002()):
        names = [type(part).__name__ for part in preset.posterior(everything).parts]
        assert names == ["Effects", "Location", "RankerNoise", "CloseTies"]


def test_posteriors_stack_whether_or_not_they_have_careless_rankers(careless):
    posteriors = [rj.Thurstonian().posterior(data) for data in (crowd(0, diversity=0.2).data, careless[0].data)]
    both = functional.stack(posteriors).attention
    assert (both.may_be_random.sum(axis=1).tolist(), both.bloc.sum(axis=1).tolist()) == ([0, 100], [0, 25])


def test_answers_that_many_share_honestly_are_no_bloc():
    generator = np.random.default_rng(0)
    agreeing = rj.simulate(jax.random.key(0), 300, 7, location=[9, 6, 5.2, 2, -1, -4, -8], noise=0.7).data
    experts = rj.simulate(jax.random.key(0), 100, 8, location=np.arange(8.0), noise=np.repeat([1e-3, 4], [25, 75])).data
    ballots = [["d"]] * 200 + [list(generator.permutation(list("abcdefgh"))[:3]) for _ in range(300)]
    three = rj.Rankings.from_orders([list("cba"), list("abc"), list("acb"), list("bac")], weights=[30, 40, 15, 15])
    few = [
        rj.simulate(key, 20, 8, location=np.linspace(1.5, -1.5, 8), noise=np.repeat([1e-3, 3], [8, 12])).data
        for key in jax.random.split(jax.random.key(0), 10)
    ]
    for data in (*few, agreeing, experts, rj.Rankings.from_orders(ballots, unranked="below"), three):
        assert screened(data).found == []


@pytest.mark.parametrize("options", [{"rankers": 12}, {"rankers": 2000, "items": 5}, {"items": 60}, {"each": 4}])
def test_a_bloc_is_found_at_any_size(options):
    drawn = crowd(2, bloc=0.25, **options)
    (found,) = screened(drawn.data).found
    assert drawn.data.in_words(found.ranker * options.get("each", 1)) == " > ".join(
        map(str, range(len(drawn.location)))
    )
    assert found.size == pytest.approx((drawn.kind == "bloc").sum(), rel=0.01)


def test_an_identical_majority_is_the_consensus_and_its_reverse_a_bloc():
    ranks = np.vstack(
        [[range(8)] * 80, [range(8, 0, -1)] * 10, np.random.default_rng(0).random((10, 8)).argsort(axis=1)]
    )
    assert screened(rj.Rankings.from_scores(ranks)) == blocs.Blocs([blocs.Bloc(80, 10)], split=False)


def test_very_many_rankers_are_screened_by_a_sample_unless_that_shows_a_bloc():
    scores = np.random.default_rng(0).normal(np.linspace(1, -1, 9), size=(210_000, 9))
    assert len(blocs.screened(rj.Rankings.from_scores(scores))[0]) < 60_000
    scores[1::40] = np.arange(9)
    (bloc,) = screened(rj.Rankings.from_scores(scores)).found
    assert bloc == blocs.Bloc(1, 5250)


def test_a_party_ticket_among_ballots_is_a_bloc():
    honest = rj.simulate(jax.random.key(0), 400, list("abcdefgh"), location=-np.arange(8) / 3, top=4).data
    orders = [[honest.items[at] for at in row[:4]] for row in honest.to_orders()[0]]
    data = rj.Rankings.from_orders([*orders, list("hgac")], unranked="below", weights=[1] * 400 + [60])
    found = [(data.in_words(bloc.ranker), bloc.size // 10) for bloc in screened(data).found]
    assert found == [("h > g > a > c > (the rest)", 6)]


@pytest.mark.slow
def test_rival_blocs_get_a_compromise_and_word_that_no_one_consensus_fits():
    orders = [list(order) for order in ("abcd", "badc", "cdab", "dbca")]
    fit = rj.fit(rj.Thurstonian(), rj.Rankings.from_orders(orders, weights=[1000, 500, 250, 250]))
    assert (fit.converged, fit.consensus) == (True, list("abcd"))
    assert "No one consensus fits" in fit.warnings[0]
    assert fit.checks["passed"][:2].tolist() == [False, False]


def test_guessing_is_suspected_where_there_is_some():
    def share(**options):
        return np.mean([guessing.suspected(crowd(seed, 200, **options).data, np.ones(200, bool)) for seed in range(10)])

    assert (share() <= 0.2, share(random=0.1) >= 0.8, share(reverse=0.05)) == (True, True, 1)


@pytest.fixture(scope="module")
def votes():
    """Judges of equal noise, with their own tastes, habits of tying and position biases, on matched opponents."""
    drawn = crowd(3, 16, 12, each=150, shown=2, window=3, diversity=0, taste=0.5, habits=1.5, position=0.5)
    # The last judge gave too few votes for a bias of their own.
    data = drawn.data.take(slice(15 * 150 + 4))
    with pytest.warns(rj.FitWarning, match="Not converged"):
        return drawn, rj.fit(rj.Thurstonian(), data, chains=2, draws=400)


@pytest.mark.slow
def test_habits_of_tying_are_apart_from_noise(votes):
    _, fit = votes
    share = np.bincount(fit.data.ranker, fit.data.tier_count == 1)[:15] / 150
    noise, kappa = (np.log(fit.rankers[name][:15]) for name in ("noise", "kappa"))
    assert np.ptp(share) > 0.5
    assert np.corrcoef(kappa, np.log((share + 0.01) / (1 - share)))[0, 1] > 0.95
    assert np.ptp(noise) < 0.7


@pytest.mark.slow
def test_own_effects_and_tastes_are_recovered(votes):
    drawn, fit = votes
    assert terms(fit) == ["effects", "ranker_effects", "trend", "location", "taste"]
    assert fit.effects["effect_low"][0] < 0.5 < fit.effects["effect_high"][0]
    assert fit.parameters["effect_diversity[first]"]["low"] < 0.4 < fit.parameters["effect_diversity[first]"]["high"]
    assert 0.25 < fit.parameters["taste_scale"]["mean"] < 0.75
    assert fit.rankers["effect[first]"].isna().tolist() == [False] * 15 + [True]
    assert np.corrcoef(fit.estimate.location, drawn.location)[0, 1] > 0.9


@pytest.mark.slow
def test_a_fit_with_every_term_answers_and_is_stored_whole(votes, tmp_path):
    _, fit = votes
    fit.save(tmp_path / "votes")
    loaded = rj.load(tmp_path / "votes")
    assert json.dumps(loaded.to_dict(), allow_nan=False) == json.dumps(fit.to_dict())
    assert "effect[first]" in str(loaded)
    assert 0.02 < rj.analysis.predicted_comparisons(loaded, replicas=60).p_value < 0.98
    ties = np.mean(fit.simulate(jax.random.key(0), 2000).over(fit.data.items[:2]).tier_count == 1)
    assert 0.01 < ties < 0.5
    with pytest.warns(rj.FitWarning):
        resumed, whole = (
            rj.fit(rj.Thurstonian(), fit.data, **x)
            for x in ({"resume": loaded, "draws": 20}, {"chains": 2, "draws": 420})
        )
    assert np.array_equal(resumed.draws["taste_scale"], whole.draws["taste_scale"])


@pytest.mark.slow
def test_with_few_rankers_the_result_is_about_them():
    drawn = crowd(0, 3, 6, each=400, shown=2, position=0.5, taste=0.3)
    fit = rj.fit(rj.Thurstonian(), drawn.data)
    assert "taste" not in terms(fit)
    assert "about these rankers" in fit.warnings[0]
    assert fit.effects["effect"][0] == pytest.approx(fit.rankers["effect[first]"].mean(), abs=0.01)
    assert fit.effects["effect_sd"][0] < 0.1


@pytest.mark.slow
def test_intervals_cover_where_rankers_repeat_their_tastes():
    def covered(seed, taste):
        drawn = crowd(seed, 10, 8, each=20, taste=0.7, diversity=0)
        fit = rj.fit(rj.Thurstonian(taste=taste, careless=False), drawn.data).estimate
        return abs(fit.location - drawn.location + drawn.location.mean()) < 1.96 * fit.items["location_sd"]

    assert 0.9 < np.mean([covered(seed, True) for seed in range(25)]) < 0.99
    assert np.mean([covered(seed, False) for seed in range(8)]) < 0.75


@pytest.mark.parametrize(
    ("name", "players", "count"),
    [
        pytest.param("matched", 60, 3000, marks=pytest.mark.slow),
        pytest.param("ladder", 40, 800, marks=pytest.mark.slow),
        pytest.param("divisions", 80, 2000, marks=pytest.mark.slow),
    ],
)
def test_matched_opponents_are_ordered_as_well_as_by_plackett_luce(name, players, count):
    drawn = games(0, players, count, name)
    fit = rj.fit(rj.Thurstonian(), drawn.data)
    with warnings.catch_warnings(action="ignore", category=rj.FitWarning):
        peer = rj.fit(rj.PlackettLuce(), drawn.data).consensus_distance_to(drawn.truth)
    assert (fit.converged, terms(fit)) == (True, ["trend", "location"])
    assert fit.consensus_distance_to(drawn.truth) <= 1.25 * peer + 10


@pytest.mark.parametrize("name", ["matched", "divisions"])
def test_the_sparse_directions_are_the_dense_ones(name, monkeypatch):
    part = graph.compared(games(0, 480, 9000, name).data)
    found = schedule.Schedule(part.data, part.set).directions()
    monkeypatch.setattr(schedule, "_MOST_DENSE", 1000)
    expected = schedule.Schedule(part.data, part.set).directions()
    np.testing.assert_allclose(found.variance, expected.variance, rtol=1e-2)
    np.testing.assert_allclose(abs(found.basis[:, 0] @ expected.basis[:, 0]), 1, atol=1e-4)


def test_all_directions_make_up_the_pseudo_inverse_of_the_laplacian():
    orders = [list(order) for order in ("ab", "ab", "bcd", "de", "ef", "fg", "xy", "yz")]
    part = graph.compared(rj.Rankings.from_orders(orders, list("abcdefgxyz"), unranked="absent"))
    laplacian = np.zeros((10, 10))
    for at in map(part.data.index_of, orders):
        laplacian[np.ix_(at, at)] += np.eye(len(at)) - 1 / len(at)
    found, expected = schedule.Schedule(part.data, part.set).directions(), linalg.pinvh(laplacian)
    np.testing.assert_allclose(
        found.basis * found.variance @ found.basis.T, expected / expected.diagonal().mean(), atol=1e-9
    )


@pytest.mark.parametrize(("players", "count"), [(20, 60), (60, 300), (500, 1500), (3000, 30_000)])
def test_random_opponents_are_not_taken_for_matched_ones(players, count):
    parts = [graph.compared(games(seed, players, count, "random").data) for seed in range(10)]
    assert sum(schedule.Schedule(part.data, part.set).matched for part in parts) <= 1


@pytest.mark.slow
def test_star_wars_converges_with_episode_v_first(shared):
    data = rj.read(shared / "preferences" / "starwars_surveymonkey.csv", columns="10-15", unranked="absent")
    fit = rj.fit(rj.Thurstonian(), data)
    assert (fit.converged, "Episode V " in fit.consensus[0]) == (True, True)
    assert not fit.checks.set_index("check")["passed"]["camps"]


@pytest.mark.slow
def test_the_votes_on_language_models_show_a_position_bias_and_noises_apart_from_ties(shared):
    data = rj.read(shared / "exports" / "llm_battles_llmfao.csv", ranker="worker", position=True)
    fit = rj.fit(rj.Thurstonian(), data)
    ties = np.bincount(data.ranker, data.tier_count == 1) / np.bincount(data.ranker)
    assert (fit.converged, fit.effects["effect_low"][0] > 0) == (True, True)
    assert abs(np.corrcoef(np.log(fit.rankers["noise"]), ties)[0, 1]) < 0.4


def test_a_few_tied_ballots_among_many_bring_no_habits():
    def has_habits(tied, rankers=None):
        orders = [["a", "b", "c"], ["b", "c", "a"]] * 100 + [["a", ("b", "c")]] * tied
        data = rj.Rankings.from_orders(orders, rankers=rankers)
        return structure.choose(rj.Thurstonian(careless=False), graph.compared(data)).habits

    assert [has_habits(1), has_habits(3), has_habits(1, np.arange(201) % 10)] == [False, True, True]
