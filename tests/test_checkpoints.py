import signal
import subprocess
import sys
import time
from dataclasses import replace

import jax
import numpy as np
import numpyro.distributions as dist
import pytest

import rankjax as rj
from rankjax.inference import sampling
from rankjax.io import archive
from rankjax.runtime.backend import Backend
from rankjax.runtime.checkpoint import Checkpoint

KEY = jax.random.key(0)
# The command line, which dies by SIGKILL half-way through its second write if asked to.
PROGRAM = """
import io, os, sys, numpy
from rankjax.cli import main
savez, writes = numpy.savez, []
def dying(file, **arrays):
    writes.append(savez(file, **arrays))
    if len(writes) == 2:
        file.truncate(file.tell() // 2)
        os.kill(os.getpid(), 9)
if sys.argv[1] == "dying":
    numpy.savez = dying
sys.exit(main(sys.argv[2:]))
"""


def sweeps_in(path):
    return archive.load(path, "checkpoint")["stages"]["1"]["sweeps"] if path.exists() else 0


@pytest.mark.slow
@pytest.mark.skipif(not Backend.default().is_host, reason="a GPU's sums have no fixed order")
def test_a_fit_that_is_killed_again_and_again_gives_the_draws_of_one_that_is_not(tmp_path):
    rj.write(rj.simulate(KEY, 100, 10).data, tmp_path / "ranks.csv", "ranks")
    path, rng = tmp_path / "run", np.random.default_rng(0)
    command = ["fit", tmp_path / "ranks.csv", "--draws", 6000, "--checkpoint", path, "--out", tmp_path / "fit"]

    def launch(how, interval):
        arguments = [sys.executable, "-c", PROGRAM, how, *command, "--checkpoint-interval", interval]
        return subprocess.Popen(list(map(str, arguments)), stdout=subprocess.DEVNULL)

    assert launch("dying", 0).wait() == -signal.SIGKILL
    for number, status in ((signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGKILL, -9), (signal.SIGINT, 130)):
        before, process = sweeps_in(path), launch("whole", 0)
        while sweeps_in(path) == before and process.poll() is None:
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.05))
        process.send_signal(number)
        assert process.wait() == status
        assert 0 < before < sweeps_in(path) < 6200
    assert launch("whole", 60).wait() == 0
    whole, resumed = rj.fit(rj.Thurstonian(), rj.read(tmp_path / "ranks.csv"), draws=6000), rj.load(tmp_path / "fit")
    assert all(np.array_equal(resumed.draws[name], values) for name, values in whole.draws.items())
    assert sorted(file.name for file in tmp_path.iterdir()) == ["fit", "ranks.csv", "run"]


@pytest.mark.filterwarnings("ignore::rankjax.FitWarning")
@pytest.mark.parametrize("model", [rj.Thurstonian(), rj.NormalRUM("mcem"), rj.PlackettLuce()], ids=lambda m: m.name)
def test_ctrl_c_at_every_step_loses_nothing(model, tmp_path, monkeypatch):
    """With an automatic length, running summaries, and fits of several stages."""
    monkeypatch.setattr(sampling, "SUMMARISED_PAST", 10)
    data = rj.simulate(KEY, 100, 10, spread=0.6).data
    data = data.with_item_features(np.arange(10.0)) if model.name == "plackett-luce" else data
    whole, offer, stops = rj.fit(model, data), Checkpoint.offer, 0

    def interrupted(self, *arguments, **keywords):
        if self._stage > len(self._stages) or not keywords.get("final"):
            signal.raise_signal(signal.SIGINT)
        offer(self, *arguments, **keywords)

    monkeypatch.setattr(Checkpoint, "offer", interrupted)
    while stops < 100:
        try:
            resumed = rj.fit(model, data, checkpoint=tmp_path / "run")
            break
        except KeyboardInterrupt:
            stops += 1
    assert stops
    assert resumed.to_dict() == whole.to_dict()


@pytest.mark.slow
def test_a_checkpoint_of_another_fit_is_refused_and_kept(tmp_path):
    data, path = rj.simulate(KEY, 100, 10).data, tmp_path / "run"

    def model(direction):
        return rj.Thurstonian(location_prior=lambda: dist.Normal(direction * np.linspace(-1, 1, 10), 1.0))

    fit = rj.fit(model(1.0), data, checkpoint=path)
    before = path.read_bytes()
    for what, call in {
        "data": lambda: rj.fit(model(1.0), data.take(slice(1, None)), checkpoint=path),
        "settings": lambda: rj.fit(model(1.0), data, key=jax.random.key(1), checkpoint=path),
        "priors": lambda: rj.fit(model(-1.0), data, checkpoint=path),
    }.items():
        with pytest.raises(rj.InputError, match=f"checkpoint of a fit with other {what}"):
            call()
    assert path.read_bytes() == before
    with pytest.raises(rj.InputError, match="other priors"):
        rj.fit(model(-1.0), data, resume=fit)
    with pytest.raises(rj.InputError, match="is a checkpoint, not a saved fit"):
        rj.load(path)
    path.write_text("notes")
    with pytest.raises(rj.InputError, match="not a checkpoint"):
        rj.fit(rj.PlackettLuce(), data, checkpoint=path)
    assert path.read_text() == "notes"


@pytest.mark.slow
def test_best_worst_answers_go_on_under_the_ties_that_were_recorded(tmp_path):
    data = rj.Rankings.from_ranks(np.random.default_rng(0).permuted(np.tile([1, 2, 2, 3], (12, 1)), axis=1))
    first = rj.fit(rj.PlackettLuce(), replace(data, ties=None), checkpoint=tmp_path / "run")
    again = rj.fit(rj.PlackettLuce(), data, checkpoint=tmp_path / "run")
    assert (data.ties, again.data.ties, again.consensus) == ("unordered", None, first.consensus)
