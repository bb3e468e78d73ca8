"""Many rankings of few items: whole commands with an empty cache, beside Plackett-Luce's on the same file.

python benchmarks/elections.py [--data FOLDER] [--only WORDS]

FOLDER holds the real ballots, as for the tests. The second table times `compare`, `start` and start-up.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import KEY, header, row, table, timed

import rankjax as rj
from rankjax.data import graph

REAL = {
    "Burlington 2006": "preflib/00005-00000001.toi",
    "APA 1980": "preferences/apa1980.csv",
    "Dublin West 2002": "preflib/00001-00000002.soi",
}


def simulated() -> Iterator[tuple[str, rj.Rankings]]:
    generator = np.random.default_rng(7)
    yield "4000 x 3", rj.simulate(KEY, 4000, 3).data
    yield "300 x 7, nearly unanimous", rj.simulate(KEY, 300, 7, location=np.arange(7) * -4.0).data
    few = graph.distinct(rj.simulate(KEY, 2_000_000, 3).data)
    yield "10^8 x 3, as counts", replace(few, weight=generator.multinomial(10**8, few.weight / few.total) * 1.0)
    yield "100,000 ballots of 3 among 20", rj.simulate(KEY, 100_000, 20, top=3).data
    ranks = rj.simulate(KEY, 45_000, 12, spread=0.5).data.to_ranks()
    length = np.where(generator.random(len(ranks)) < 0.08, 12, 1 + generator.poisson(3, len(ranks)))
    ballots = np.where(ranks <= length[:, None], ranks, np.nan)
    yield "45,000 ballots over 12", rj.Rankings.from_ranks(ballots, list("ABCDEFGHIJKL"), unranked="below")
    yield "300 ballots of 3 among 200", rj.simulate(KEY, 300, 200, top=3).data


def command(*arguments: Any, cache: str | None = None) -> tuple[Any, float]:
    """Its JSON and its seconds, by default with an empty cache."""
    with tempfile.TemporaryDirectory() as empty:
        settings = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache or empty}
        line = [sys.executable, "-m", "rankjax", *map(str, arguments)]
        done, seconds = timed(partial(subprocess.run, line, env=settings, capture_output=True))
    assert done.returncode in (0, 3), done.stderr
    return json.loads(done.stdout) if "--json" in arguments else None, seconds


def commands(files: dict[str, Path]) -> None:
    table("data", "method", "converged", "default s", "Plackett-Luce s", "ratio")
    for name, path in files.items():
        fit = ("fit", path, "--unranked", "below", "--json")
        (found, seconds), (_, luce) = command(*fit), command(*fit, "--model", "plackett-luce")
        figures = found["diagnostics"]
        sampler = ", NUTS" if "divergences" in figures else ""
        row(name, figures["method"] + sampler, found["converged"], seconds, luce, seconds / luce)


def around_a_fit(folder: Path) -> None:
    table("job", "s", "beside", "s", "ratio")

    def beside(job: str, seconds: float, other: str, base: float) -> None:
        row(job, seconds, other, base, seconds / base)

    for size in (100, 5000):
        rj.write(rj.simulate(KEY, size, 10).data, folder / f"{size}.csv", "ranks")
    beside(
        "`compare`, 5000 x 10",
        command("compare", folder / "5000.csv")[1],
        "`fit`",
        command("fit", folder / "5000.csv")[1],
    )
    cached = min(command("fit", folder / "100.csv", cache=str(folder / "cache"))[1] for _ in range(6))
    importing = min(timed(partial(subprocess.run, [sys.executable, "-c", "import jax"]))[1] for _ in range(5))
    beside("`fit`, 100 x 10, cached", cached, "`import jax`", importing)
    for name, data in (
        ("5000 x 10", rj.simulate(KEY, 5050, 10).data),
        ("30,000 ballots of 4 among 9", rj.simulate(KEY, 30_300, 9, top=4).data),
    ):
        rj.write(data.take(slice(len(data) * 100 // 101)), folder / "before.csv", "ranks")
        rj.write(data, folder / "after.csv", "ranks")
        command("fit", folder / "before.csv", "--unranked", "below", "--out", folder / "before.fit")
        again = ("fit", folder / "after.csv", "--unranked", "below")
        beside(
            f"`--start`, {name} and 1% more",
            command(*again, "--start", folder / "before.fit")[1],
            "without",
            command(*again)[1],
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, default=os.environ.get("RANKJAX_DATA"))
    parser.add_argument("--only", default="")
    given = parser.parse_args()
    header()
    with tempfile.TemporaryDirectory() as scratch:
        paths = {name: given.data / path for name, path in REAL.items() if given.data}
        for number, (name, data) in enumerate(simulated()):
            rj.write(data, paths.setdefault(name, Path(scratch, f"data{number}.csv")), "ranks")
        commands({name: path for name, path in paths.items() if given.only in name})
        if given.only in "around":
            around_a_fit(Path(scratch))
