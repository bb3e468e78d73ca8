"""Files that earlier releases wrote, and the schemas that keep them readable. Never rewrite a file in `saved`."""

import json
import shutil
from dataclasses import fields, replace
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import numpyro.distributions as dist
import pytest
from oracles import assert_same_posterior

import rankjax as rj
from rankjax import fitting
from rankjax.inference.diagnostics import diagnose
from rankjax.inference.draws import Quantity
from rankjax.io import archive, migrations
from rankjax.models.base import Estimate
from rankjax.results import storage
from rankjax.runtime.packing import Packing

SAVED = Path(__file__).parent / "saved"
FITS, CHECKPOINTS = (range(1, migrations.latest(kind) + 1) for kind in ("saved fit", "checkpoint"))
pytestmark = pytest.mark.filterwarnings("ignore::rankjax.FitWarning")


def quick_at_the_ends(versions):
    return [pytest.param(x, marks=() if x in (versions[0], versions[-1]) else pytest.mark.slow) for x in versions]


def narrow_locations():
    return dist.Normal(0.0, 0.01)


class Later(rj.Thurstonian):
    """A default of some later release, with a new setting, another prior, and new terms for the same data."""

    novelty: bool = True
    location_prior: object = narrow_locations


def names(kind):
    return {field.name for field in fields(kind)}


def test_every_field_is_in_the_schema():
    """A new field needs a place in the schema, and a migration that gives older files a value for it."""
    assert (
        names(rj.Rankings)
        == set(storage.DATA)
        == {*fitting.DIGESTED, "survey", "skipped", "notes", "tasks", *fitting.ATTRIBUTES}
    )
    assert names(Estimate) == {*storage.ESTIMATE, "draws", "predictive"}
    assert names(rj.Fit) == {*storage.FIT, "data", "estimate"}
    assert names(Quantity) == set(storage.QUANTITY)
    for kind, (home, stored) in storage.PREDICTIVES.items():
        assert (resolve_name(home).kind, names(resolve_name(home))) == (kind, set(stored))


@pytest.mark.parametrize("version", FITS)
def test_fits_of_every_format_version_open(version, tmp_path):
    folder = SAVED / f"format{version}"
    expected = json.loads((folder / "expected.json").read_text())
    assert len(expected) >= 5
    for name, answers in expected.items():
        fit = rj.load(folder / f"{name}.fit")
        fit.save(tmp_path / "again")
        assert rj.load(tmp_path / "again").to_dict() == fit.to_dict()
        assert fit.consensus == answers["consensus"]
        np.testing.assert_allclose(fit.items["location"], answers["location"])
        assert fit.to_dict()["model"] in str(fit)
        if "predicted" in answers:
            np.testing.assert_allclose(fit.predict()["location"], answers["predicted"], rtol=1e-5)
        if "log_prob" in answers:
            np.testing.assert_allclose(fit.log_prob(fit.data), answers["log_prob"], atol=1e-3)


def assert_posterior_with_every_term(fit):
    """Against 80,000 draws by version 0.2.0, of data with ties, tails, groups, features and repeated rankers."""
    for name, expected in json.loads((SAVED / "every-term-posterior.json").read_text()).items():
        values = np.log(fit.draws[name]) if name in ("bias_scale", "kappa", "spread") else fit.draws[name]
        error = expected["sd"] * np.sqrt(1 / diagnose(values).ess_bulk + 1 / 6000)
        assert (abs(values.mean(axis=(0, 1)) - expected["mean"]) < 4.5 * error).all(), name
        np.testing.assert_allclose(values.std(axis=(0, 1)), expected["sd"], rtol=0.15, err_msg=name)


@pytest.mark.parametrize("version", quick_at_the_ends(FITS[1:]))
def test_a_stored_fit_carries_on_under_the_model_that_it_recorded(version):
    earlier = rj.load(SAVED / f"format{version}" / "every-term.fit")
    fit = rj.fit(Later(), earlier.data, resume=earlier, draws=3000)
    assert np.array_equal(fit.draws["location"][:, :20], earlier.draws["location"])
    np.testing.assert_allclose(fit.draws["effect"][:, :20], earlier.draws["effect"], rtol=1e-6)
    assert_posterior_with_every_term(fit)
    # Stored or migrated, the state has every array that today's sampler has.
    shapes = [{name: x.shape for name, x in each.estimate.snapshot["state"].items()} for each in (earlier, fit)]
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize("version", quick_at_the_ends(CHECKPOINTS))
def test_a_checkpoint_carries_on_under_the_model_that_it_recorded(version, tmp_path):
    data = rj.load(SAVED / "format2" / "every-term.fit").data
    path = shutil.copy(SAVED / f"checkpoint{version}" / "every-term", tmp_path)
    before = archive.load(path, "checkpoint")["stages"]["1"]["draws"]["location"]
    fit = rj.fit(Later(), data, checkpoint=path, chains=2, warmup=200, draws=3000)
    assert 0 < before.shape[1] < 3000
    assert np.array_equal(fit.draws["location"][:, : before.shape[1]], before)
    assert_posterior_with_every_term(fit)


@pytest.mark.parametrize("version", FITS[1:])
def test_stored_utilities_are_in_the_order_of_the_entries(version):
    fit = rj.load(SAVED / f"format{version}" / "every-term.fit")
    data, stored = fit.data, fit.estimate.snapshot["state"]["utilities"]
    utility = np.empty_like(stored)
    utility[:, np.argsort(np.repeat(data.tier_sizes(), data.tier_sizes()) > 1, kind="stable")] = stored
    earlier = (data.row[:, None] == data.row) & (data.tier[:, None] < data.tier)
    assert earlier.sum() > 500
    assert (utility[:, :, None] >= utility[:, None] - 1e-5)[:, earlier].all()


@pytest.mark.parametrize("version", quick_at_the_ends(CHECKPOINTS))
@pytest.mark.parametrize(("name", "model"), [("plackett-luce", rj.PlackettLuce()), ("mcem", rj.NormalRUM("mcem"))])
def test_the_checkpoint_of_a_likelihood_fit_is_used(version, name, model, tmp_path, monkeypatch):
    data = rj.load(SAVED / "format2" / "thurstonian.fit").data
    expected, path = rj.fit(model, data), shutil.copy(SAVED / f"checkpoint{version}" / name, tmp_path)
    restore, missing = Packing.restore, []

    def watched(*arguments):
        missing.append((found := restore(*arguments))[1])
        return found

    monkeypatch.setattr(Packing, "restore", watched)
    found = rj.fit(model, data, checkpoint=path)
    np.testing.assert_allclose(found.estimate.location, expected.estimate.location, atol=0.01)
    assert missing == [[]]


@pytest.mark.slow
def test_a_lone_chain_whose_utilities_cannot_be_read_keeps_its_draws():
    """As when one of them was exactly 0, which the older formats also used for padding."""
    data = rj.load(SAVED / "format2" / "thurstonian.fit").data
    earlier = rj.fit(rj.Thurstonian(), data, chains=1, draws=100)
    state = earlier.estimate.snapshot["state"]
    state["utilities"] = state["utilities"][:, 1:]
    fit = rj.fit(rj.Thurstonian(), data, resume=earlier, draws=2000)
    assert np.array_equal(fit.draws["location"][:, :100], earlier.draws["location"])
    assert_same_posterior(fit, rj.fit(rj.Thurstonian(), data), ["location", "noise", "diversity"])


@pytest.mark.slow
def test_stored_chains_go_on_without_a_quantity_that_they_did_not_record():
    earlier = rj.load(SAVED / "format2" / "thurstonian.fit")
    del earlier.estimate.snapshot["strides"]["spread"]
    fit = rj.fit(rj.Thurstonian(), earlier.data, resume=earlier, draws=10)
    assert {name: x.shape[1] for name, x in fit.draws.items()} == {"diversity": 18, "location": 18, "noise": 18}


@pytest.mark.slow
def test_a_start_outside_the_priors_support_is_not_taken():
    """The last draws of a fit of format 1 are in the reported units, not in those of the prior."""
    model, data = rj.Thurstonian(noise_prior=dist.Uniform(5.0, 10.0)), rj.example("planets")
    earlier = rj.fit(model, data)
    snapshot = migrations._last_draws(earlier.draws) | migrations._BY_GIBBS
    fit = rj.fit(model, data, resume=replace(earlier, estimate=replace(earlier.estimate, snapshot=snapshot)))
    assert fit.converged
    assert_same_posterior(fit, earlier, ["location", "noise"])


@pytest.mark.slow
def test_chains_that_were_not_kept_whole_start_again_from_the_last_parameters():
    earlier = rj.load(SAVED / "format2" / "thurstonian.fit")
    expected, state = rj.fit(rj.Thurstonian(), earlier.data), earlier.estimate.snapshot["state"]
    state["utilities"] = state["utilities"][:, 1:]
    fit = rj.fit(Later(), earlier.data, resume=earlier)
    assert "new ones started" in fit.warnings[0]
    assert_same_posterior(fit, expected, ["location", "noise", "diversity"])


@pytest.mark.slow
def test_a_fit_of_format_1_carries_on_under_its_model():
    earlier, model = rj.load(SAVED / "format1" / "johnson2002.fit"), rj.Thurstonian.johnson2002()
    fit = rj.fit(model, earlier.data, resume=earlier, draws=10_000)
    assert fit.draws.keys() == earlier.draws.keys()
    # On these eight rankings, about one chain in five lingers where the biases explain everything.
    fresh = rj.fit(model, earlier.data, chains=12, draws=10_000)
    typical = [np.median(x.draws["location"].mean(axis=1), axis=0) for x in (fit, fresh)]
    np.testing.assert_allclose(*typical, atol=0.12)


@pytest.mark.slow
def test_stored_chains_carry_on_with_careless_rankers_habits_tastes_and_a_trend():
    earlier = rj.load(SAVED / "format3" / "behaviours.fit")
    fit = rj.fit(Later(), earlier.data, resume=earlier, draws=10)
    assert {"careless", "ranker_kappa", "ranker_effect_0", "taste_scale", "trend_scale"} < fit.draws.keys()
    for name, values in earlier.draws.items():
        np.testing.assert_allclose(fit.draws[name][:, :10], values, rtol=1e-6)


@pytest.mark.slow
def test_marginal_fits_and_checkpoints_carry_on(tmp_path):
    model, fits = (
        rj.Thurstonian(method="marginal"),
        [rj.load(SAVED / f"format4/{x}.fit") for x in ("importance", "nuts")],
    )
    data, path = fits[0].data, shutil.copy(SAVED / "checkpoint3" / "marginal", tmp_path)
    longer = [rj.fit(model, data, resume=earlier, draws=1000) for earlier in fits]
    for earlier, fit in zip(fits, longer, strict=True):
        assert np.array_equal(fit.draws["location"][:, :20], earlier.draws["location"])
        assert fit.diagnostics.keys() == earlier.diagnostics.keys()
    expected = rj.fit(rj.Thurstonian(method="gibbs"), data)
    for fit in (*longer, rj.fit(model, data, checkpoint=path)):
        assert_same_posterior(fit, expected, ["location", "noise", "diversity"])


def test_a_checkpoint_that_took_fractional_weights_for_counts_carries_on_so(tmp_path):
    data = rj.load(SAVED / "format2" / "thurstonian.fit").data
    counts = replace(data, weight=np.linspace(0.5, 9, len(data)))
    expected = rj.fit(rj.PlackettLuce(), counts, checkpoint=tmp_path / "run")
    found = rj.fit(rj.PlackettLuce(), replace(counts, survey=True), checkpoint=tmp_path / "run")
    assert found.log_likelihood == expected.log_likelihood


@pytest.mark.slow
def test_a_fit_with_the_rankers_own_terms_starts_another():
    earlier = rj.load(SAVED / "format3" / "behaviours.fit")
    started, fresh = (rj.fit(rj.Thurstonian(), earlier.data, start=x, draws=3000) for x in (earlier, None))
    assert_same_posterior(started, fresh, ["location", "ranker_effect_0", "taste_scale"])


@pytest.mark.slow
@pytest.mark.parametrize("version", FITS[4:])
def test_a_fit_and_a_checkpoint_with_tastes_carry_on(version, tmp_path):
    earlier, model = rj.load(SAVED / f"format{version}" / "tastes.fit"), rj.Thurstonian.tastes(camps=2)
    fit = rj.fit(model, earlier.data, resume=earlier, draws=60)
    for name in ("location", "camp_share", "utility"):
        np.testing.assert_allclose(fit.draws[name][:, :40], earlier.draws[name], atol=1e-6)
    path = shutil.copy(SAVED / f"checkpoint{version - 1}" / "tastes", tmp_path)
    before = archive.load(path, "checkpoint")["stages"]["1"]["draws"]["location"]
    fit = rj.fit(model, earlier.data, checkpoint=path, chains=2, warmup=300, draws=2000)
    assert 0 < before.shape[1] < 2000
    assert np.array_equal(fit.draws["location"][:, : before.shape[1]], before)
    if version == FITS[-1]:
        started = rj.fit(model, earlier.data, start=earlier, chains=2, draws=2000)
        assert_same_posterior(started, fit, ["location", "scale"])
