import os
import pickle
import socket
import subprocess
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import on_devices
import pandas as pd
import pytest
from oracles import assert_same_posterior

import rankjax as rj
from rankjax.data.to_lattice import shards
from rankjax.inference import sampling
from rankjax.io import archive
from rankjax.io.write import as_table

pytestmark = pytest.mark.filterwarnings("ignore::rankjax.FitWarning")


def launch(*arguments):
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    return subprocess.Popen([sys.executable, on_devices.__file__, *map(str, arguments)], env=environment)


def launch_two_hosts(scene, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    hosts = [launch(scene, folder, host, port) for host in (0, 1)]
    try:
        assert [host.wait(600) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()


def run_on_two_hosts(scene, folder):
    """The fit, which both hosts got whether or not they were stopped, and the stage that they were stopped in."""
    launch_two_hosts(scene, folder)
    first, second, *resumed = (rj.load(folder / f"{name}{host}") for name in ("whole", "resumed") for host in (0, 1))
    assert first.to_dict() == second.to_dict() == resumed[0].to_dict() == resumed[1].to_dict()
    assert first.diagnostics["device"] == "2 x cpu on 2 hosts"
    assert (folder / "stopped0").read_bytes() == (folder / "stopped1").read_bytes()
    return first, archive.load(folder / "stopped0", "checkpoint")["stages"]["1"]


@pytest.mark.slow
def test_four_devices_give_the_same_posterior_and_optimum(tmp_path):
    assert launch("on_four_devices", tmp_path).wait(900) == 0
    mixed, chains, mcem, luce, last = (rj.load(tmp_path / x) for x in ("mixed", "chains", "mcem", "luce", "last"))
    assert [fit.diagnostics["device"].split(" (")[0] for fit in (mixed, mcem, last)] == ["4 x cpu", "3 x cpu", "CPU"]
    assert len(mixed.estimate.snapshot["rankers"]) == 2
    names = ["location", "noise", "diversity", "spread"]
    assert_same_posterior(
        mixed, rj.fit(rj.Thurstonian(), on_devices.mixed()), [*names, "kappa", "effect", "bias", "bias_scale"]
    )
    own = ["tie_diversity", "taste_scale", "trend_scale", "ranker_effect_0", "effect_diversity_0"]
    alone = rj.fit(rj.Thurstonian(), on_devices.votes(), draws=4000)
    assert_same_posterior(rj.load(tmp_path / "votes"), alone, [*names, *own, "kappa", "effect"])
    np.testing.assert_allclose(rj.load(tmp_path / "votes").rankers["careless"], alone.rankers["careless"], atol=0.08)
    alone = rj.fit(rj.Thurstonian.tastes(2), on_devices.tastes(), warmup=300, draws=2000)
    assert_same_posterior(rj.load(tmp_path / "tastes"), alone, ["location", "scale", "segment_location", "noise"])
    assert_same_posterior(chains, rj.fit(rj.Thurstonian(), on_devices.plain()), names)
    np.testing.assert_allclose(
        mcem.estimate.location, rj.fit(rj.NormalRUM(), on_devices.plain()).estimate.location, atol=0.015
    )
    alone = rj.fit(rj.PlackettLuce(), on_devices.plain())
    np.testing.assert_allclose(last.estimate.location, alone.estimate.location, atol=1e-3)
    alone = rj.fit(rj.PlackettLuce(), on_devices.mixed(item_features=False))
    np.testing.assert_allclose(luce.estimate.location, alone.estimate.location, atol=1e-3)
    np.testing.assert_allclose(luce.effects["effect_sd"], alone.effects["effect_sd"], rtol=0.05)


@pytest.mark.slow
def test_two_hosts_resume_an_unfinished_search_and_find_the_same_optimum(tmp_path):
    fit, stopped = run_on_two_hosts("optimise_on_two_hosts", tmp_path)
    assert stopped["state"]["evaluations"].item() == 2 < fit.diagnostics["iterations"]
    columns, alone = ["location", "location_sd"], rj.fit(rj.PlackettLuce(), on_devices.plain())
    np.testing.assert_allclose(fit.items[columns], alone.items[columns], atol=1e-3)


@pytest.mark.slow
def test_two_hosts_resume_unfinished_chains_and_give_the_same_posterior(tmp_path):
    fit, stopped = run_on_two_hosts("sample_on_two_hosts", tmp_path)
    assert 100 < stopped["sweeps"] < 600
    assert_same_posterior(fit, rj.fit(rj.Thurstonian(), on_devices.plain()), ["location", "noise", "diversity"])
    found, alone = rj.load(tmp_path / "normal1"), rj.fit(rj.NormalRUM(), on_devices.plain())
    for column in ("location", "scale", "location_sd"):
        np.testing.assert_allclose(found.items[column], alone.items[column], atol=1e-3)


@pytest.mark.slow
def test_two_hosts_each_read_their_own_rows_of_parquet_and_get_what_one_would(tmp_path):
    data = replace(on_devices.plain(), ranker=np.arange(100) % 7, ranker_names=tuple("gfedcba")).take(slice(99))
    ranks, long = (as_table(data, layout) for layout in ("ranks", "long"))
    pairs = pd.DataFrame({"winner": list("abc" * 20), "loser": list("bca" * 10 + "cab" * 10), "count": range(1, 61)})
    shared = {"ranks": ranks, "long": long, "pairs": pairs, "orders": as_table(data, "orders")}
    # A ranking with rows in both halves, an item that one half lacks, and an error in one half.
    alone = {"shuffled": long.sample(frac=1, random_state=0), "new": pairs.assign(winner=[*"abc" * 19, *"ddd"])}
    alone["bad"] = long.assign(rank=long["rank"].mask(np.arange(len(long)) == 900, "x"))
    for name, table in (shared | alone).items():
        table.to_parquet(tmp_path / f"{name}.parquet", row_group_size=32, index=False)
    launch_two_hosts("read_on_two_hosts", tmp_path)
    for (name, table), host in product((shared | alone).items(), (0, 1)):
        found, rows = pickle.loads((tmp_path / f"{name}.{host}").read_bytes())
        assert rows < 0.52 * len(table) if name in shared else rows == len(table), name
        if name == "bad":
            assert "row 901" in found
        else:
            np.testing.assert_equal(found, vars(replace(rj.read(tmp_path / f"{name}.parquet"))))


def test_every_device_gets_a_ranker_however_uneven_they_are():
    data = rj.Rankings.from_pairs([0] * 53, [1] * 53, rankers=[0] + [1] * 50 + [2, 3])
    assert [list(shard.rankers) for shard in shards(data, 4)] == [[0], [1], [2], [3]]
    assert sorted(np.concatenate([shard.rows for shard in shards(data, 3)])) == list(range(53))
    with pytest.raises(rj.InputError, match="use fewer devices"):
        shards(data, 5)
    with pytest.raises(rj.InputError, match="devices must be"):
        rj.fit(rj.PlackettLuce(), data, devices=99)


@pytest.mark.slow
def test_running_summaries_agree_with_those_of_all_the_draws(monkeypatch):
    exact = rj.fit(rj.Thurstonian(), on_devices.plain(), draws=3000)
    monkeypatch.setattr(sampling, "SUMMARISED_PAST", 10)
    summed = rj.fit(rj.Thurstonian(), on_devices.plain(), draws=3000)
    np.testing.assert_allclose(summed.draws["location"], exact.draws["location"], atol=1e-3)
    assert summed.draws["noise"].shape[1] <= 200
    for column, tolerance in (("noise", 0.03), ("noise_low", 0.1), ("noise_high", 0.1)):
        np.testing.assert_allclose(summed.rankers[column], exact.rankers[column], rtol=tolerance)
    assert summed.diagnostics["noise_rhat_max"] == pytest.approx(exact.diagnostics["noise_rhat_max"], abs=0.005)
    assert rj.fit(rj.Thurstonian(), on_devices.plain()).converged


@pytest.mark.slow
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
