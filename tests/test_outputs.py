"""Nothing is overwritten or lost by accident, whatever goes wrong around a fit."""

import errno
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import rankjax as rj
from rankjax.cli import cache
from rankjax.io import archive
from rankjax.runtime.checkpoint import Checkpoint

BORDA = "fit ranks.csv --model borda"
COMMAND = [sys.executable, "-m", "rankjax"]


def full(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    "options",
    [
        "--start b.fit --report b.fit",
        "--start b.fit --out b.fit",
        "--resume b.fit --checkpoint link",
        "--out x --report ./x",
    ],
)
def test_no_output_overwrites_an_input(run, options):
    Path("b.fit").write_text("kept")
    os.link("b.fit", "link")
    status, _, err = run(f"fit ranks.csv {options}")
    assert (status, "would overwrite" in err, Path("b.fit").read_text()) == (2, True, "kept")


def test_nor_a_file_behind_a_standard_stream(run, monkeypatch):
    with open("ranks.csv") as source, monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", source)
        assert "would overwrite standard input" in run("fit - --model borda --out ranks.csv")[2]
    with open("out", "w") as sink, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", sink)
        assert "would overwrite standard output" in run(f"{BORDA} --out out")[2]


def test_a_reused_folder_keeps_no_table_of_another_fit_but_keeps_other_files(run):
    Path("t").mkdir()
    for name, text in {"rankers": "ranker,noise\n", "pairwise": "item,A\n", "effects": "my own notes"}.items():
        Path(f"t/{name}.csv").write_text(text)
    assert run(f"{BORDA} --csv t")[0] == 0
    assert sorted(os.listdir("t")) == ["effects.csv", "items.csv"]


def test_overwriting_keeps_permissions(run):
    Path("private.fit").touch(0o600)
    run(f"{BORDA} --out private.fit")
    assert (Path("private.fit").stat().st_mode & 0o777, rj.load("private.fit").model) == (0o600, "borda")


def test_a_file_that_cannot_be_replaced_costs_no_other_output(run, monkeypatch, tmp_path):
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", lambda self, to: full() if to.name == "a.fit" else replace(self, to))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    status, out, err = run(f"{BORDA} --out a.fit --csv t")
    assert (status, "5 rankings" in out, os.listdir("t")) == (2, True, ["items.csv"])
    assert "a.fit cannot be written (No space left on device)" in err
    assert rj.load(err.split("saved as ")[1].split()[0]).consensus == ["A", "B", "C"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_closed_pipe_or_a_full_standard_output_costs_no_file(run, monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    for sink, status in ((writing, 141), ("/dev/full", 2)):
        with open(sink, "w") as stream, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream)
            patch.setattr("rankjax.report", lambda fit, path, **_: Path(path).touch(), raising=False)
            assert run(f"{BORDA} --out {status}.fit --report {status}.html")[0] == status
        assert (rj.load(f"{status}.fit").model, Path(f"{status}.html").exists()) == ("borda", True)


def test_a_checkpoint_that_cannot_be_written_does_not_stop_the_fit(run, monkeypatch):
    monkeypatch.setattr(np, "savez", full)
    status, out, err = run("fit ranks.csv --model plackett-luce --checkpoint run --json")
    assert (status, json.loads(out)["converged"], "No space left" in " ".join(err.split())) == (2, True, True)


def test_two_runs_cannot_share_a_checkpoint(run):
    with Checkpoint.opened("run", None):
        assert "in use by another run" in run("fit ranks.csv --model plackett-luce --checkpoint ./run")[2]
    assert run("fit ranks.csv --model plackett-luce --checkpoint run")[0] == 0
    assert sorted(os.listdir()) == ["ranks.csv", "run"]


def test_names_reach_the_terminal_without_control_characters(run):
    Path("ranks.csv").write_text("a\x1b[2J,b\x07\u202e,c\x9b\n1,2,3\n2,1,\n", encoding="utf-8")
    texts = [
        "".join(run(command)[1:])
        for command in (BORDA, f"{BORDA} --unranked below", "inspect ranks.csv --unranked below")
    ]
    texts.append(str(rj.fit(rj.Borda(), rj.read("ranks.csv", unranked="below"))))
    assert all(text.replace("\n", "").isprintable() and "c\\x9b" in text for text in texts)


@pytest.mark.parametrize(
    "options", ["--out {}", "--csv {}", "--report {}", "--start {}", "--truth {}", "--config {}", "--checkpoint {}"]
)
def test_an_overlong_path_is_a_message(run, options):
    status, _, err = run(f"fit ranks.csv {options.format('x' * 5000)}")
    assert (status, "too long" in err, len(err) < 400) == (2, True, True)


@pytest.mark.parametrize(
    "change",
    [
        lambda fit: fit["data"].update(item=fit["data"]["item"] + 5),
        lambda fit: fit["data"].update(items=None),
        lambda fit: fit.update(placed=fit["placed"][:-1]),
        lambda fit: fit["estimate"].update(location="high"),
        lambda fit: fit["estimate"].update(rankers={"noise": np.ones(2)}),
    ],
)
def test_a_malformed_saved_fit_is_a_message(run, change):
    run(f"{BORDA} --out a.fit")
    change(contents := archive.load("a.fit", "saved fit"))
    archive.save("a.fit", "saved fit", contents)
    with pytest.raises(rj.InputError, match=r"a\.fit is damaged"):
        rj.load("a.fit")
    assert run("report a.fit --out a.html")[0] == 2


def test_the_cache_loses_its_oldest_entries_past_its_bound(tmp_path):
    for age, name in enumerate(["new-cache", "middle-cache", "old-cache", "other.txt"]):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (1000 - age,) * 2)
    cache.trim(tmp_path, 250)
    assert sorted(os.listdir(tmp_path)) == ["middle-cache", "new-cache", "other.txt"]


@pytest.mark.slow
def test_a_cache_entry_that_was_cut_off_is_replaced(run, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "cache")
    command = [*COMMAND, "fit", "ranks.csv", "--model", "plackett-luce"]
    first = subprocess.run(command, capture_output=True, check=True)
    largest = [max(Path(x).glob("*-cache"), key=lambda entry: entry.stat().st_size) for x in ("cache", "cache/traced")]
    for entry in largest:
        os.truncate(entry, 100)
    second = subprocess.run(command, capture_output=True, check=True)
    assert (second.stdout, second.stderr) == (first.stdout, b"")
    assert all(entry.stat().st_size > 1000 for entry in largest)


@pytest.mark.slow
def test_ctrl_c_is_heard_at_any_moment_of_the_start(run):
    script = "import sys; from rankjax.cli import main; print(flush=True); sys.exit(main(sys.argv[1:]))"
    for delay in np.linspace(0.05, 1.5, 12):
        arguments = [sys.executable, "-c", script, "fit", "ranks.csv", "--draws", "10000000"]
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            process.stdout.readline()
            time.sleep(delay)
            process.send_signal(signal.SIGINT)
            try:
                assert (process.wait(60), process.stderr.read()) == (130, b"")
            finally:
                process.kill()


@pytest.mark.slow
def test_sigterm_stops_a_distributed_fit(run):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    script = f"""
import sys, jax
from rankjax.cli import main
def join(local_device_ids, real=jax.distributed.initialize):
    real("{address}", 1, 0, coordinator_bind_address="{address}", cluster_detection_method="deactivate")
    print(flush=True)
jax.distributed.initialize = join
sys.exit(main("fit ranks.csv --distributed --draws 10000000".split()))
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        try:
            assert process.wait(60) == -signal.SIGTERM
        finally:
            process.kill()
