"""The Bayesian models on real data, against independent values."""

import json
import runpy
import shutil
import sys
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import jags
import jax
import numpy as np
import pandas as pd
import pytest

import rankjax as rj
from rankjax.inference.diagnostics import diagnose

BENCHMARKS = Path(jags.__file__).parent
KEY = jax.random.key(0)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("jags"), reason="needs JAGS")
def test_lee2014_agrees_with_jags():
    data = rj.simulate(KEY, 12, 4, diversity=0.8).data
    theirs, ours = (
        jags.run(data, sweeps=100_000, thin=20).draws,
        rj.fit(rj.Thurstonian.lee2014(), data, draws=20_000).draws,
    )
    for name, transform in (("location", np.arcsinh), ("noise", np.log)):
        a, b = transform(theirs[name]), transform(ours[name])
        error = np.sqrt(sum(x.var(axis=(0, 1)) / diagnose(x).ess_bulk for x in (a, b)))
        assert (abs(a.mean(axis=(0, 1)) - b.mean(axis=(0, 1))) < 4 * error).all()
        np.testing.assert_allclose(a.std(axis=(0, 1)), b.std(axis=(0, 1)), rtol=0.1)


@pytest.mark.slow
def test_the_crowds_converge_and_beat_borda(shared):
    distances = []
    for path in shared.glob("crowds/*.csv"):
        table = pd.read_csv(path)
        fit = rj.fit(rj.Thurstonian(), rj.Rankings.from_ranks(table.sample(frac=1, axis=1, random_state=0)))
        distances.append(fit.consensus_distance_to(table.columns))
    assert len(distances) == 15
    assert sum(distances) <= 385


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        # A slight bias in the noises' moves adds up over these 795 short rankings, until the chains part.
        ("preflib/00024-00000001.soc", {}),
        ("preflib/00025-00000002.soc", {}),
        ("preflib/00006-00000001.toc", {}),
        ("preflib/00011-00000001.soc", {}),
        ("preflib/00034-00000001.soi", {"unranked": "absent"}),
        ("classic/nascar_orders.csv", {"layout": "orders", "unranked": "absent"}),
    ],
)
def test_real_files_converge_under_defaults(shared, name, options):
    assert rj.fit(rj.Thurstonian(), rj.read(shared / name, **options)).converged


@pytest.fixture(scope="module")
def primates(tmp_path_factory):
    """The variables of the reproduction, which is given no outside data, with what it printed and where it ran."""
    folder = tmp_path_factory.mktemp("primates")
    with (
        chdir(folder),
        mock.patch.object(sys, "argv", ["script", "--out", "."]),
        redirect_stdout(StringIO()) as printed,
    ):
        found = runpy.run_path(str(BENCHMARKS / "johnson2002.py"))
    return SimpleNamespace(**found, printed=printed.getvalue(), folder=folder)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["reduced", "full"])
def test_the_primates_match_an_independent_sampler_of_equation_4(shared, primates, model):
    fit, expected = getattr(primates, model), json.loads((shared / "reference.json").read_text())["primates"][model]
    table = fit.items.set_index("item").loc[list(expected["location"])]
    np.testing.assert_allclose(table["location"], list(expected["location"].values()), atol=0.08)
    np.testing.assert_allclose(table["location_sd"], list(expected["location_sd"].values()), atol=0.05)
    assert fit.parameters["kappa"]["mean"] == pytest.approx(expected["kappa"], abs=0.03)


@pytest.mark.slow
def test_the_primate_reproduction_prints_its_table_and_draws_its_figures(primates):
    assert "| least precise procedures | 15, 25, 29 | 15, 25, 29 |" in primates.printed
    assert "| all converged |  | True |" in primates.printed
    assert len(list(primates.folder.glob("*.png"))) == 7


@pytest.mark.slow
@pytest.mark.parametrize("model", ["reduced", "full"])
def test_the_built_in_primates_give_the_published_findings(primates, model):
    fit = getattr(primates, model)
    np.testing.assert_equal(fit.data.to_ranks(), rj.example("primates").to_ranks())
    assert set(fit.consensus[:4]) == {"Pongo", "Pan", "Ateles", "Gorilla"}
    assert fit.parameters["kappa"]["mean"] == pytest.approx(0.26, abs=0.04)
    assert set(fit.rankers.nsmallest(3, "precision")["ranker"]) == {"15", "25", "29"}
    assert fit.biases.empty == (model == "reduced")
    check = rj.analysis.predicted_comparisons(fit, key=KEY)
    assert 194 <= check.predicted <= 197
    assert check.comparisons == 229
    assert 0.05 < check.p_value < 0.95
    odds = rj.analysis.posterior_odds(fit)
    assert odds.loc["Pan", "Lemur"] > 39 > 9 > odds.loc["Pongo", "Pan"]


@pytest.mark.slow
def test_a_planted_paradigm_is_flagged(primates):
    """Section 4.1 of Johnson et al.: two more copies of procedure 15 form a paradigm of their own."""
    fit = primates.planted
    scales = {name: value["median"] for name, value in fit.parameters.items() if name.startswith("bias_scale")}
    assert max(scales, key=scales.get) == "bias_scale[planted]"
    assert scales["bias_scale[planted]"] ** -2 < 0.1 < 4 < np.median(list(scales.values())) ** -2
    assert fit.biases.loc[fit.biases["bias"].idxmax(), ["item", "group"]].tolist() == ["Macaca", "planted"]


@pytest.mark.slow
def test_the_locations_hardly_depend_on_the_prior(primates):
    models = {"80%": primates.models["without (80% prior)"], "95%": primates.models["95% prior"]}
    table = rj.analysis.prior_sensitivity(models, rj.example("primates"))
    assert 0 < (table["80%"] - table["95%"]).abs().max() < 0.25
