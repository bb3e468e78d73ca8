"""Time every model and every result method on awkward shapes, at three sizes, in Python and on the command line.

python benchmarks/everything.py [--sizes 1 10 100] [--shapes NAME ...] [--models NAME ...] [--limit SECONDS]

Each row runs in a process of its own, so its first call compiles and its peak memory is its own. A row that passes the
limit is cut off there, and says so.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from common import KEY, header, row, table, timed

import rankjax as rj
from rankjax.models import MODELS, model_named


def simulated(rankers: int, items: int, **options: Any) -> rj.Rankings:
    return rj.simulate(jax.random.key(9), rankers, items, **options).data


def uneven(size: int) -> rj.Rankings:
    """Most rankings have three or four of the 61 items, and a few have all."""
    rng, ranks = np.random.default_rng(9), simulated(150 * size, 61).to_ranks()
    length = np.minimum(3 + rng.pareto(1.0, (len(ranks), 1)), 61).astype(int)
    return rj.Rankings.from_ranks(
        np.where(rng.random(ranks.shape).argsort() < length, ranks, np.nan), unranked="absent"
    )


def one_ranker(size: int) -> rj.Rankings:
    ranks = simulated(500 * size, 5, diversity=0).to_ranks()
    return rj.Rankings.from_ranks(ranks, rankers=np.zeros(len(ranks)))


SHAPES: dict[str, Callable[[int], rj.Rankings]] = {
    "13 items": lambda size: simulated(70 * size, 13),
    "3 items": lambda size: simulated(110 * size, 3),
    "2000 items": lambda size: simulated(600 * size, 2000, shown=9),
    "long rankings": lambda size: simulated(7, 20 * size),
    "uneven lengths": uneven,
    "heavy ties": lambda size: simulated(50 * size, 11, kappa=0.7),
    "top 3 of 200": lambda size: simulated(30 * size, 200, top=3),
    "one ranker": one_ranker,
    "nearly unanimous": lambda size: simulated(30 * size, 7, location=np.arange(7.0), noise=0.3),
    "pure noise": lambda size: simulated(70 * size, 7, spread=0),
}


def methods(fit: rj.Fit, folder: Path) -> dict[str, Callable[[], Any]]:
    some = fit.data.take(slice(200))
    return {
        "summary": lambda: str(fit),
        "to_dict": fit.to_dict,
        "superiority": fit.superiority,
        "rank_probabilities": fit.rank_probabilities,
        "distance_to": lambda: fit.distance_to(fit.consensus),
        "against_truth": lambda: rj.analysis.against_truth(fit, fit.consensus),
        "pairwise": fit.pairwise,
        "log_prob of 200": lambda: fit.log_prob(some),
        "simulate 1000": lambda: fit.simulate(KEY, 1000),
        "save": lambda: fit.save(folder / "fit"),
        "load": lambda: rj.load(folder / "fit"),
        "plot": lambda: rj.plot.consensus(fit, top=60).savefig(folder / "plot.png"),
        "report": lambda: rj.report(fit, folder / "page.html"),
        "to_datatree": lambda: fit.to_datatree(log_likelihood=False),
    }


def in_python(shape: str, size: int, name: str, folder: Path, *, results: bool) -> None:
    """Print a line of JSON for each step, so that a row which is cut off keeps what it finished."""
    warnings.simplefilter("ignore")
    data, model = SHAPES[shape](size), model_named(name, {})

    def step(label: str, function: Callable[[], Any]) -> Any:
        try:
            result, seconds = timed(function)
        except rj.InputError:
            result, seconds = None, "refused"
        print(json.dumps({label: seconds}), flush=True)
        return result

    fit = step("cold", lambda: rj.fit(model, data))
    if fit is None:
        return
    length = fit.diagnostics.get("sweeps", fit.diagnostics.get("iterations", ""))
    print(json.dumps({"steps": f"{length}{'' if fit.converged else ', not converged'}"}), flush=True)
    step("warm", lambda: rj.fit(model, data))
    for label, method in methods(fit, folder).items() if results else ():
        step(label, method)
    if results and name == "thurstonian":
        step("compare", lambda: rj.compare(None, data))


def launch(command: list[Any], limit: float, **environment: str) -> tuple[str, float | str, float]:
    """A process's output, its seconds and its peak megabytes."""
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, command)], stdout=output, stderr=subprocess.DEVNULL, env=os.environ | environment
        )
        while not (found := os.wait4(process.pid, os.WNOHANG))[0]:
            time.sleep(0.01)
            if time.perf_counter() - began > limit:
                os.kill(process.pid, 9)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(found[1])
        output.seek(0)
        outcome = {0: seconds, 3: seconds, 2: "refused", -9: f"over {limit:g}"}.get(process.returncode, "FAILED")
        return output.read(), outcome, found[2].ru_maxrss / 1024


def measure(shape: str, size: int, name: str, limit: float, *, results: bool) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        job = json.dumps([shape, size, name, folder, results])
        output, outcome, memory = launch(
            [__file__, "--job", job], limit, JAX_ENABLE_COMPILATION_CACHE="0", MPLBACKEND="agg"
        )
    found = {"MB": memory, "missing": "" if isinstance(outcome, float) else outcome}
    for line in output.splitlines():
        found |= json.loads(line)
    return found


def on_command_line(size: int, models: list[str], limit: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file, saved, page = (Path(folder, name) for name in ("ranks.csv", "fit", "page.html"))
        rj.write(SHAPES["13 items"](size), file, "ranks")
        commands = {f"fit --model {name}": ["fit", file, "--model", name] for name in models}
        commands |= {
            "fit --json --out": ["fit", file, "--json", "--out", saved],
            "report": ["report", saved, "--out", page],
            "inspect": ["inspect", file],
            "compare": ["compare", file],
            "simulate": ["simulate", "--rankers", 70 * size, "--items", 13],
        }
        for at, (label, command) in enumerate(commands.items()):
            runs = [
                launch(["-m", "rankjax", *command], limit, JAX_COMPILATION_CACHE_DIR=f"{folder}/{at}") for _ in "12"
            ]
            row(label, f"{70 * size:,} x 13", runs[0][1], runs[1][1], runs[0][2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 10, 100])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument(
        "--parts", nargs="+", choices=("fits", "results", "commands"), default=["fits", "results", "commands"]
    )
    parser.add_argument("--limit", type=float, default=300)
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if job := arguments.job:
        return in_python(*job[:3], Path(job[3]), results=job[4])
    header()
    steps = [*methods(rj.fit(rj.Borda(), simulated(9, 3)), Path()), "compare"] * ("results" in arguments.parts)
    if {"fits", "results"} & set(arguments.parts):
        table("shape", "rankings x items", "model", "cold s", "warm s", "sweeps or iterations", "peak MB", *steps)
        for shape in arguments.shapes:
            for size in arguments.sizes:
                data = SHAPES[shape](size)
                for name in arguments.models:
                    found = measure(shape, size, name, arguments.limit, results=bool(steps))
                    cells = (found.get(label, found["missing"]) for label in ("cold", "warm", "steps", "MB", *steps))
                    row(shape, f"{data.total:,} x {len(data.items):,}", name, *cells)
    if "commands" in arguments.parts:
        table("command", "rankings x items", "cold s", "cached s", "peak MB")
        for size in arguments.sizes:
            on_command_line(size, arguments.models, arguments.limit)


if __name__ == "__main__":
    main()
