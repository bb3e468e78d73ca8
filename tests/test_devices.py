import os
import re
import socket
import subprocess
import sys

import equinox as eqx
import jax
import numpy as np
import pytest
import spread

import rankjax as rj
from rankjax.data.to_lattice import shares
from rankjax.inference import devices, placement, sampling
from rankjax.inference.diagnostics import diagnose

KEY = jax.random.key(0)
pytestmark = pytest.mark.filterwarnings("ignore::rankjax.FitWarning")


def assert_same_posterior(found, expected, names):
    for name in names:
        first, second = (np.log(x.draws[name]) if name == "noise" else x.draws[name] for x in (found, expected))
        deviation = second.std(axis=(0, 1))
        error = deviation * np.sqrt(1 / diagnose(first).ess_bulk + 1 / diagnose(second).ess_bulk)
        assert (abs(first.mean(axis=(0, 1)) - second.mean(axis=(0, 1))) < 4.5 * error).all(), name
        assert np.median(first.std(axis=(0, 1)) / deviation) == pytest.approx(1, abs=0.15), name


def launch(*arguments):
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    return subprocess.Popen([sys.executable, spread.__file__, *map(str, arguments)], env=environment)


def test_four_devices_give_the_same_posterior_and_optimum(tmp_path):
    assert launch(tmp_path).wait(400) == 0
    mixed, chains, mcem, luce = (rj.load(tmp_path / name) for name in ("mixed", "chains", "mcem", "luce"))
    assert [fit.diagnostics["device"] for fit in (mixed, mcem)] == ["4 x cpu", "3 x cpu"]
    assert len(mixed.estimate.snapshot["rankers"]) == 2
    names = ["location", "noise", "diversity", "spread"]
    assert_same_posterior(
        mixed, rj.fit(rj.Thurstonian(), spread.mixed()), [*names, "kappa", "effect", "bias", "bias_scale"]
    )
    assert_same_posterior(chains, rj.fit(rj.Thurstonian(), spread.plain()), names)
    np.testing.assert_allclose(
        mcem.estimate.location, rj.fit(rj.NormalRUM(), spread.plain()).estimate.location, atol=0.015
    )
    alone = rj.fit(rj.PlackettLuce(), spread.mixed(item_features=False))
    np.testing.assert_allclose(luce.estimate.location, alone.estimate.location, atol=1e-3)
    np.testing.assert_allclose(luce.effects["effect_sd"], alone.effects["effect_sd"], rtol=0.05)


def test_two_hosts_give_the_same_posterior_and_optimum(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    hosts = [launch(tmp_path, host, port) for host in (0, 1)]
    try:
        assert [host.wait(300) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    first, second, resumed = (rj.load(tmp_path / name) for name in ("gibbs0", "gibbs1", "resumed1"))
    assert first.to_dict() == second.to_dict() == resumed.to_dict()
    assert first.diagnostics["device"] == "2 x cpu on 2 hosts"
    assert_same_posterior(first, rj.fit(rj.Thurstonian(), spread.plain()), ["location", "noise", "diversity"])
    found, alone = rj.load(tmp_path / "normal1"), rj.fit(rj.NormalRUM(), spread.plain())
    for column in ("location", "scale", "location_sd"):
        np.testing.assert_allclose(found.items[column], alone.items[column], atol=1e-3)


def test_every_device_gets_a_ranker_however_uneven_they_are():
    data = rj.Rankings.from_pairs([0] * 53, [1] * 53, rankers=[0] + [1] * 50 + [2, 3])
    assert [list(share.rankers) for share in shares(data, 4)] == [[0], [1], [2], [3]]
    assert sorted(np.concatenate([share.rows for share in shares(data, 3)])) == list(range(53))
    with pytest.raises(rj.InputError, match="use fewer devices"):
        shares(data, 5)
    with pytest.raises(rj.InputError, match="devices must be"):
        rj.fit(rj.PlackettLuce(), data, devices=99)


def test_running_summaries_agree_with_those_of_all_the_draws(monkeypatch):
    exact = rj.fit(rj.Thurstonian(), spread.plain(), draws=3000)
    monkeypatch.setattr(sampling, "SUMMARISED_PAST", 100)
    summed = rj.fit(rj.Thurstonian(), spread.plain(), draws=3000)
    np.testing.assert_allclose(summed.draws["location"], exact.draws["location"], atol=1e-3)
    assert summed.draws["noise"].shape[1] <= 200
    for column, tolerance in (("noise", 0.03), ("noise_low", 0.1), ("noise_high", 0.1)):
        np.testing.assert_allclose(summed.rankers[column], exact.rankers[column], rtol=tolerance)
    assert summed.diagnostics["noise_rhat_max"] == pytest.approx(exact.diagnostics["noise_rhat_max"], abs=0.005)
    assert rj.fit(rj.Thurstonian(), spread.plain()).converged


def test_sums_over_very_many_rankings_stay_accurate():
    """Two kinds of pair, kept apart by a feature, whose estimate has a closed form."""
    count = 3_000_000
    wins, jitter = np.arange(count) % 10 < 7, np.repeat(np.random.default_rng(0).normal(size=count // 10), 10)
    sides = np.where(wins, jitter, 0), np.where(wins, 0, jitter)
    data = rj.Rankings.from_pairs(1 - wins, 1 * wins, ["a", "b"], features={"x": sides})
    fit = rj.fit(rj.PlackettLuce(reference="b"), data)
    assert fit.estimate.location[0] == pytest.approx(np.log(7 / 3), abs=3e-4)
    assert fit.estimate.items["location_sd"][0] == pytest.approx((0.21 * count) ** -0.5, rel=0.002)
    assert fit.log_likelihood == pytest.approx(count * (0.7 * np.log(0.7) + 0.3 * np.log(0.3)), rel=2e-6)


@pytest.fixture
def accelerator(monkeypatch, request):
    """Take the paths of an accelerator, and lower every compiled call for CUDA and TPU before it runs here.

    A parameter names a function that is only lowered.
    """
    texts = {}

    def compiled(function, **_):
        run = eqx.filter_jit(function)

        def call(*arguments):
            arrays, rest = eqx.partition(arguments, eqx.is_array)
            names = tuple(x.__name__ for x in jax.tree.leaves(rest) if hasattr(x, "__name__"))
            if names not in texts:
                traced = jax.jit(lambda arrays: function(*eqx.combine(arrays, rest))).trace(arrays)
                texts[names] = [traced.lower(lowering_platforms=(name,)).as_text() for name in ("cuda", "tpu")]
            if getattr(request, "param", None) in names:
                raise InterruptedError
            return run(*arguments)

        return call

    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(devices, "compiled", compiled)
    return texts


def assert_fit_for_accelerators(texts, loops):
    assert loops <= {name for names in texts for name in names}
    for text in (text for pair in texts.values() for text in pair):
        assert "callback" not in text
        assert not re.search(r"[<x]f64>", text)
        assert all("HIGHEST" in line for line in text.splitlines() if "dot_general" in line)


@pytest.mark.parametrize("accelerator", ["advance"], indirect=True)
def test_the_sweep_lowers_for_accelerators(accelerator):
    with pytest.raises(InterruptedError):
        rj.fit(rj.Thurstonian.johnson2002(), spread.mixed(), chains=2, warmup=0, draws=8)
    assert_fit_for_accelerators(accelerator, {"start", "advance"})
    # A batch of chains must skip the collapsed move, not compute it and throw it away.
    assert any("stablehlo.case" in text or "stablehlo.if" in text for text, _ in accelerator.values())


def test_the_likelihood_fits_lower_for_accelerators(accelerator, monkeypatch):
    found = rj.fit(rj.NormalRUM("mcem"), spread.plain())
    monkeypatch.setattr(spread.maximum, "_MAX_DENSE", 5)
    luce = rj.fit(rj.PlackettLuce(), spread.plain())
    assert_fit_for_accelerators(accelerator, {"_advance", "search", "curvature", "covariances"})
    monkeypatch.undo()
    for fit, model in ((found, rj.NormalRUM()), (luce, rj.PlackettLuce())):
        columns = ["location", "location_sd"]
        np.testing.assert_allclose(fit.items[columns], rj.fit(model, spread.plain()).items[columns], atol=0.015)


def test_an_accelerator_runs_many_short_chains_that_agree_with_four_long_ones(accelerator, monkeypatch):
    data = rj.simulate(KEY, 100, 10).data
    many = rj.fit(rj.Thurstonian(), data)
    assert (many.converged, many.diagnostics["chains"]) == (True, 128)
    assert many.diagnostics["sweeps"] <= 600
    monkeypatch.undo()
    assert_same_posterior(many, rj.fit(rj.Thurstonian(), data), ["location", "noise", "diversity"])


def test_an_idle_gpu_and_a_full_device_are_explained(monkeypatch, tmp_path):
    data = spread.plain()
    monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path)
    assert not rj.fit(rj.PlackettLuce(), data).warnings
    (tmp_path / "nvidia0").touch()
    if devices.on_cpu() and not jax.config.values["jax_platforms"]:
        assert "jax[cuda13]" in rj.fit(rj.PlackettLuce(), data).warnings[0]
    monkeypatch.setattr(placement.Placement, "call", lambda *_, **__: jax.numpy.ones(2**45).block_until_ready())
    with pytest.raises(rj.InputError, match=r"ran out of memory.*--chains"):
        rj.fit(rj.Thurstonian(), data)
