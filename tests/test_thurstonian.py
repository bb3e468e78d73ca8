from dataclasses import replace

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import rankjax as rj
from rankjax.data.to_lattice import LatticeBuilder
from rankjax.models import priors

KEY = jax.random.key(0)


def by_item(fit):
    return fit.items.set_index("item").loc[list(fit.data.items)]


def test_planted_values_are_recovered():
    truth = rj.simulate(KEY, 100, 10, diversity=0.7)
    fit = rj.fit(rj.Thurstonian(), truth.data, key=KEY)
    unit, table = np.exp(np.log(truth.noise).mean()), by_item(fit)
    assert fit.converged
    assert fit.diagnostics["rhat_max"] < 1.01 < 400 < fit.diagnostics["ess_min"]
    assert fit.diagnostics["rhat_ranks"] < 1.02
    assert (abs(table["location"] - (truth.location - truth.location.mean()) / unit) < 4 * table["location_sd"]).all()
    assert (
        (fit.rankers["noise_low"] < truth.noise / unit) & (truth.noise / unit < fit.rankers["noise_high"])
    ).mean() > 0.87
    np.testing.assert_allclose(np.log(fit.draws["noise"]).mean(axis=2), 0, atol=1e-5)
    np.testing.assert_allclose(fit.draws["location"].mean(axis=2), 0, atol=1e-5)


def test_two_items_match_numerical_integration():
    """Anonymous pairs share one noise, and the posterior is a two-dimensional integral."""
    fit = rj.fit(rj.Thurstonian(), rj.Rankings.from_pairs(["a", "b"], ["b", "a"], weights=[7, 2]), draws=5000)
    half, log_spread = np.meshgrid(np.linspace(-6, 6, 2401), np.linspace(-5, 5, 401))
    prior = np.exp(-(log_spread**2) / 2 - log_spread - half**2 / np.exp(2 * log_spread))
    first = special.ndtr(2**0.5 * half)
    weight = prior * first**7 * (1 - first) ** 2
    assert fit.items["location"][0] == pytest.approx(np.average(half, weights=weight), abs=0.01)
    assert fit.pairwise().loc["a", "b"] == pytest.approx(np.average(first, weights=weight), abs=0.005)
    assert fit.rankers.empty
    assert "share one noise" in fit.warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("model", [rj.Thurstonian(), rj.Thurstonian.lee2014()], ids=lambda model: model.name)
def test_degenerate_data_gives_honest_results(model):
    unanimous = rj.fit(model, rj.Rankings.from_orders([list("dbca")] * 8))
    assert unanimous.consensus == list("dbca")
    alone = rj.fit(model, rj.Rankings.from_orders([list("dbca")]))
    assert alone.consensus == list("dbca")
    assert (alone.items["rank_high"] > alone.items["rank_low"]).all()
    champion = rj.fit(model, rj.Rankings.from_orders([["top", *np.roll(list("abc"), turn)] for turn in range(6)]))
    assert champion.items.loc[0, ["item", "rank_high"]].tolist() == ["top", 1]
    assert (champion.items["rank_high"][1:] == 4).all()
    # Eight rankers who agree leave less doubt than one.
    assert unanimous.superiority().loc["d", "b"] > alone.superiority().loc["d", "b"] > 0.5


@pytest.mark.slow
def test_a_long_run_under_the_flat_prior_does_not_drift():
    truth = rj.simulate(KEY, 1000, 10, spread=2.0)
    fit = rj.fit(rj.Thurstonian.lee2014(), truth.data, chains=2, draws=12_000)
    first, last = fit.draws["location"][:, :4000], fit.draws["location"][:, -4000:]
    assert (fit.converged, fit.consensus) == (True, truth.truth)
    assert (abs(last.mean(axis=(0, 1)) - first.mean(axis=(0, 1))) < 0.4 * first.std(axis=(0, 1))).all()


def test_a_short_run_says_that_it_has_not_converged():
    with pytest.warns(rj.FitWarning, match="Not converged"):
        fit = rj.fit(rj.Thurstonian(), rj.simulate(KEY).data, chains=3, warmup=10, draws=20)
    assert not fit.converged
    assert (fit.draws["location"].shape, fit.draws["noise"].shape) == ((3, 20, 10), (3, 20, 100))


@pytest.mark.filterwarnings("ignore:Not converged after [12],700 sweeps")
def test_a_fit_repeats_exactly_and_continues_exactly(tmp_path):
    model, data = rj.Thurstonian(), rj.simulate(KEY, 100).data
    whole = rj.fit(model, data, draws=2500)
    rj.fit(model, data, draws=1500).save(tmp_path / "fit")
    continued = rj.fit(model, data, resume=rj.load(tmp_path / "fit"), draws=1000)
    assert continued.to_dict() == whole.to_dict()
    assert all(np.array_equal(continued.draws[name], values) for name, values in whole.draws.items())
    with pytest.warns(rj.FitWarning, match="Not converged"):
        short = rj.fit(model, data, max_sweeps=230)
    assert rj.fit(model, data, resume=short).converged
    with pytest.raises(rj.InputError, match="these same rankings"):
        rj.fit(model, data.take(slice(99)), resume=whole)
    with pytest.raises(rj.InputError, match="other settings"):
        rj.fit(rj.Thurstonian(noise="shared"), data, resume=whole)


@pytest.mark.slow
def test_a_fit_starts_from_an_earlier_one_with_fewer_rankers_and_items():
    model, data = rj.Thurstonian(careless=False), rj.simulate(KEY, 1000, 10, spread=2.0).data
    data = replace(data, ranker=np.arange(1000), ranker_names=data.ranker_labels())
    earlier = rj.fit(model, data.take(slice(20, None)).over(data.items[:0:-1]))
    with pytest.warns(rj.FitWarning):
        cold, warm = (rj.fit(model, data, start=start, warmup=0, draws=8) for start in (None, earlier))
    target = rj.fit(model, data, start=earlier)
    errors = [np.std((fit.estimate.location - target.estimate.location)[1:]) for fit in (warm, cold)]
    assert target.converged
    assert errors[0] < errors[1] / 3
    first = rj.fit(rj.PlackettLuce(), data.take(slice(990)))
    cold, warm = (rj.fit(rj.PlackettLuce(), data, start=start) for start in (None, first))
    np.testing.assert_allclose(warm.estimate.location, cold.estimate.location, atol=2e-3)
    assert warm.diagnostics["iterations"] < cold.diagnostics["iterations"]


@pytest.mark.slow
def test_a_sweep_in_strips_agrees_with_a_whole_one(monkeypatch):
    data = rj.simulate(KEY, 100, 10).data.take([*range(100), *range(28)])
    whole = rj.fit(rj.Thurstonian(), data, draws=4000)
    monkeypatch.setattr("rankjax.data.to_lattice.STRIP_SLOTS", 200)
    assert rj.Thurstonian().posterior(data).lattice.strip == 16
    strips = rj.fit(rj.Thurstonian(), data, draws=4000)
    np.testing.assert_allclose(by_item(strips)["location"], by_item(whole)["location"], atol=0.01)
    np.testing.assert_allclose(by_item(strips)["location_sd"], by_item(whole)["location_sd"], rtol=0.08)
    np.testing.assert_allclose(strips.rankers["noise"], whole.rankers["noise"], rtol=0.05)


def test_the_density_of_the_precisions_is_accurate_for_any_shape():
    shape = np.array([0.05, 1, 7.9, 8.1, 1e3, 1e6])
    value = 1 + 0.5 / np.sqrt(shape + 1)
    np.testing.assert_allclose(
        priors._Gamma(shape, shape).log_prob(value), stats.gamma.logpdf(value, shape, scale=1 / shape), atol=1e-3
    )


@pytest.mark.slow
def test_items_that_are_always_tied_get_the_same_posterior_in_any_order():
    ranks = rj.simulate(KEY, 40, 4).data.to_ranks()[:, [0, 1, 2, 3, 3]]
    fit = by_item(rj.fit(rj.Thurstonian(), rj.Rankings.from_ranks(ranks, list("abcde")), draws=12_000))
    shuffled = by_item(rj.fit(rj.Thurstonian(), rj.Rankings.from_ranks(ranks[::-1, ::-1], list("edcba")), draws=12_000))
    np.testing.assert_allclose(
        fit.loc["d", ["location", "location_sd"]], fit.loc["e", ["location", "location_sd"]], atol=0.015
    )
    np.testing.assert_allclose(shuffled["location"][::-1], fit["location"], atol=0.03)


def test_all_ties_and_too_few_untied_pairs_are_explained():
    with pytest.raises(rj.InputError, match="every ranking is one tie"):
        rj.fit(rj.Thurstonian(), rj.Rankings.from_ranks([[1, 1, 1]] * 3))
    with pytest.raises(rj.InputError, match="two neighbouring pairs"):
        rj.fit(rj.Thurstonian.johnson2002(), rj.Rankings.from_ranks([[1, 1, 1], [1, 1, 3]]))
    with pytest.raises(rj.InputError, match="whole counts"):
        rj.fit(rj.Thurstonian(method="gibbs"), rj.Rankings.from_ranks([[1, 2, 3]], weights=[1.5]))


@pytest.mark.slow
def test_a_count_is_that_many_rankers_even_if_they_compare_nothing():
    data = rj.Rankings.from_orders([["a", "b", "c"], ["a"], ["b", "a", "c"]], unranked="absent", weights=[7, 2, 3])
    assert rj.fit(rj.Thurstonian(), data).rankers["ranker"].tolist() == [str(number) for number in range(1, 13)]


@pytest.mark.slow
def test_noise_can_be_regressed_on_experience():
    experience = np.linspace(-1, 1, 96)

    def noise_prior():
        return dist.LogNormal(numpyro.sample("slope", dist.Normal(0.0, 2.0)) * experience, 0.2)

    fit = rj.fit(
        rj.Thurstonian(noise_prior=noise_prior),
        rj.simulate(KEY, 96, 10, noise=np.exp(-0.8 * experience)).data,
    )
    assert abs(fit.draws["slope"].mean() + 0.8) < 3 * fit.draws["slope"].std() < 0.5
    assert fit.pairwise().loc[fit.consensus[0], fit.consensus[-1]] > 0.8
    with pytest.raises(rj.InputError, match=r"shape \(96,\)"):
        rj.fit(rj.Thurstonian(noise_prior=noise_prior), rj.simulate(KEY, 50).data)


@pytest.mark.slow
def test_a_prior_far_from_zero_changes_nothing():
    data, noise = rj.simulate(KEY, 30, 5).data, dist.LogNormal(0.0, 0.5)
    near, far = (
        rj.fit(rj.Thurstonian(location_prior=dist.Normal(np.array(centre), 1.0), noise_prior=noise), data)
        for centre in (0.0, 1500.0)
    )
    np.testing.assert_allclose(far.pairwise(), near.pairwise(), atol=0.02)


@pytest.mark.filterwarnings("ignore:Not converged after 1,700 sweeps")
@pytest.mark.slow
def test_planted_item_noises_and_group_biases_are_recovered():
    rng, scale, group = np.random.default_rng(0), np.array([2, 0.5, 1, 1, 1]), np.arange(600) % 3
    utility = rng.normal(np.linspace(1, -1, 5), scale, (600, 5))
    utility[group == 2, 3] += 1.5
    fit = rj.fit(rj.Thurstonian(noise="item"), rj.Rankings.from_scores(utility, groups=group), chains=2, draws=1500)
    error = np.log(fit.draws["scale"] / scale).reshape(-1, 5)
    assert (abs(error.mean(axis=0)) < 3.5 * error.std(axis=0)).all()
    assert (error.std(axis=0) < 0.3).all()
    assert fit.biases.loc[fit.biases["bias"].idxmax(), ["item", "group"]].tolist() == ["3", "2"]
    assert [type(term).__name__ for term in rj.Thurstonian(bias=False).posterior(fit.data).terms] == ["Location"]


@pytest.mark.filterwarnings("ignore:Not converged")
def test_no_chain_runs_past_the_cap(monkeypatch):
    monkeypatch.setattr("rankjax.inference.convergence.MIN_ESS", 1e9)
    data = rj.simulate(KEY).data
    fits = [rj.fit(rj.Thurstonian(), data, max_sweeps=cap, chains=2) for cap in (8, 50, 231, 5003)]
    assert [fit.diagnostics["sweeps"] for fit in fits] == [8, 50, 231, 5000]
    assert rj.fit(rj.Thurstonian(), data, resume=fits[-1], max_sweeps=9).diagnostics["sweeps"] == 5008
    with pytest.raises(rj.InputError, match="at least 108"):
        rj.fit(rj.Thurstonian(), data, warmup=100, max_sweeps=50)


@pytest.mark.parametrize("devices", [1, 2])
def test_only_rankings_that_are_far_longer_than_most_get_the_moves_for_long_ones(devices):
    pairs = [[at % 100, (at + 1) % 100] for at in range(2000)]
    builder = LatticeBuilder(rj.Rankings.from_orders([*pairs, range(100)], unranked="absent"), devices=devices)
    *others, last = (builder.lattice(shard) for shard in range(devices))
    assert last.item_group[:, last.long[last.long < last.tier_columns]].T.ravel().tolist() == list(range(100))
    assert all(np.array_equal(x.long, np.full_like(last.long, x.tier_columns)) for x in others)
    assert LatticeBuilder(rj.Rankings.from_orders([range(100)] * 7)).lattice().long is None
