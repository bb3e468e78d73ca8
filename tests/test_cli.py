import io
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rankjax as rj

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_demo_runs_as_a_program():
    done = subprocess.run([sys.executable, "-m", "rankjax", "demo"], capture_output=True, text=True, check=True)
    assert re.search(r"1 +Jupiter", done.stdout)
    assert "Converged" in done.stdout
    assert "Borda count" in done.stdout


def test_simulate_fit_and_save(run):
    assert run("simulate --seed 1 --out data.csv --truth truth.txt")[0] == 0
    status, out, err = run("fit data.csv --json --truth truth.txt --out saved.fit --csv tables")
    result = json.loads(out)
    assert (status, err, result["converged"]) == (0, "", True)
    assert {key: result["data"][key] for key in ("rankings", "items", "rankers", "skipped")} == {
        "rankings": 100,
        "items": 10,
        "rankers": 100,
        "skipped": 0,
    }
    assert set(result["items"][0]) == {"item", "rank", "location", "location_sd", "rank_low", "rank_high"}
    assert result["truth"]["consensus"] < result["truth"]["chance"] / 4
    assert rj.load("saved.fit").consensus == [row["item"] for row in result["items"]]
    assert sorted(path.name for path in Path("tables").iterdir()) == ["items.csv", "pairwise.csv", "rankers.csv"]


def test_a_fit_that_did_not_converge_exits_with_3(run):
    run("simulate --out data.csv")
    status, out, err = run("fit data.csv --draws 10")
    assert status == 3
    assert "NOT CONVERGED" in out
    assert "Not converged" in err


def test_standard_input_inspect_and_compare(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x > y = z\nz > x\n")))
    status, out, _ = run("inspect - --unranked absent")
    assert status == 0
    assert all(text in out for text in ("x > y = z", "2 rankings of 3 items", "1 have ties", "connected"))
    run("simulate --items 4 --out data.soc")
    rows = json.loads(run("compare data.soc --models mallows,plackett-luce --json")[1])["models"]
    assert rows[0]["held_out_log_likelihood"] > rows[1]["held_out_log_likelihood"]


def test_the_command_line_overrides_the_config(run):
    Path("c.toml").write_text('model = "borda"\njson = true\n')
    assert json.loads(run("fit ranks.csv --config c.toml")[1])["model"] == "borda"
    assert json.loads(run("fit ranks.csv --config c.toml --model kemeny")[1])["model"] == "kemeny"


@pytest.mark.parametrize(
    "config",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.slow] if path.stem in ("johnson2002", "ballots") else [])
        for path in sorted(ROOT.glob("configs/*.toml"))
    ],
)
def test_the_shipped_configs_run(run, config, monkeypatch):
    joined = []
    monkeypatch.setattr("jax.distributed.initialize", lambda **_: joined.append(True))
    run("simulate --out data.csv")
    Path("ballots.csv").write_text("Choice 1,Choice 2\na,a\nb,a\nc,b\n")
    file = {"johnson2002": ROOT / "rankjax/data/primates.csv", "ballots": "ballots.csv"}.get(config.stem, "data.csv")
    # The primates' whole run is tested with the papers.
    short = config.stem == "johnson2002"
    assert run(f"fit {file} --config {config}{' --draws 20' * short}")[0] == 3 * short
    assert bool(joined) == (config.stem == "cluster")


@pytest.mark.parametrize(
    ("command", "config", "message"),
    [
        ("fit missing.csv", "", "missing.csv: cannot be read"),
        ("fit c.toml", "", "c.toml: the file is empty"),
        ("fit ranks.csv --config c.toml", "chain = 2", "unknown key 'chain'"),
        ("fit ranks.csv --config c.toml", 'chains = "two"', "chains must be a whole number"),
        ("fit ranks.csv --config c.toml", "[settings]\nnoize = 'item'", "no setting 'noize'"),
        ("fit ranks.csv --config c.toml", "model = ", "c.toml"),
        ("fit ranks.csv --method mcem", "", "'auto', 'gibbs'"),
        ("fit ranks.csv --model borda --method gibbs", "", "no setting 'method'"),
        ("fit ranks.csv --model borda --draws 100", "", "no use for"),
        ("fit ranks.csv --chains 0", "", "chains must be"),
        ("fit ranks.csv --model plackett-luce --reference Z", "", "unknown item 'Z'"),
        ("fit ranks.csv --out ./ranks.csv", "", "would overwrite"),
        ("fit ranks.csv --out nowhere/saved.fit", "", "cannot be written"),
        ("fit ranks.csv --truth c.toml", "A\nZ\n", "c.toml: unknown item 'Z'"),
        ("fit c.toml", "# NUMBER ALTERNATIVES: 3\n100000000000: 1,2,3", "GB of memory"),
        ("simulate --rankers 100000000000", "", "GB of memory"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(run, command, config, message):
    Path("c.toml").write_text(config)
    status, out, err = run(command)
    assert (status, out) == (2, "")
    assert message in err
