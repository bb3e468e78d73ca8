"""Time every model, result method and command on awkward shapes, small and large, and list the worst gaps.

python benchmarks/everything.py [--minutes 45] [--shapes NAME ...] [--models NAME ...] [--parts fits commands]

Each row runs in a process of its own, so its first call compiles and its peak memory is its own. A row that passes the
limit is cut off there, and says so. So do the rows for which no time is left.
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


SMALL, LARGE = 1, 20
#: These meet every shape. The other models, and the result methods, meet three.
MAIN, FEW_SHAPES = ("thurstonian", "normal-rum", "plackett-luce"), ("13 items", "2000 items", "heavy ties")


def rows(shapes: list[str], models: list[str]) -> list[tuple[str, int, str]]:
    """The shape, size and model of each. Those of one shape and model are neighbours."""
    return [
        (shape, size, name)
        for main in (True, False)
        for shape in shapes
        for name in models
        for size in (SMALL, LARGE)
        if (name in MAIN) == main and (main or shape == "13 items" or (shape in FEW_SHAPES and size == SMALL))
    ]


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
        "shares": lambda: fit.shares(fit.sets[0][:5], top=3),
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

    began = time.perf_counter()
    fit = step("cold", lambda: rj.fit(model, data))
    if fit is None:
        return
    length = fit.diagnostics.get("sweeps", fit.diagnostics.get("iterations", ""))
    print(json.dumps({"steps": f"{length}{'' if fit.converged else ', not converged'}"}), flush=True)
    # A long fit's compiling hardly shows, so it is not run again.
    if time.perf_counter() - began < 25:
        step("warm", lambda: rj.fit(model, data))
    for label, method in methods(fit, folder).items() if results else ():
        step(label, method)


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


def on_command_line(size: int, limit: Callable[[], float]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file, saved, page = (Path(folder, name) for name in ("ranks.csv", "fit", "page.html"))
        rj.write(SHAPES["13 items"](size), file, "ranks")
        commands = {
            "fit --json --out": ["fit", file, "--json", "--out", saved],
            **{f"fit --model {name}": ["fit", file, "--model", name] for name in ("plackett-luce", "borda")},
            "report": ["report", saved, "--out", page],
            "predict": ["predict", saved],
            "inspect": ["inspect", file],
            "simulate": ["simulate", "--rankers", 70 * size, "--items", 13],
        } | ({"compare": ["compare", file]} if size == SMALL else {})
        for at, (label, command) in enumerate(commands.items()):
            cache = {"JAX_COMPILATION_CACHE_DIR": f"{folder}/{at}"}
            cold, cached = (launch(["-m", "rankjax", *command], limit(), **cache) for _ in range(2))
            row(label, f"{70 * size:,} x 13", cold[1], cached[1], cold[2])


def gaps(found: dict[tuple[str, int, str], dict[str, Any]]) -> list[tuple[float, str]]:
    """Fits that did not end well, time that grew faster than the data, and methods that cost more than their fit."""
    listed = []
    for (shape, size, name), own in found.items():
        where, cold = f"{name}, {shape}, {'small' if size == SMALL else 'large'}", own.get("cold")
        if own["missing"] or "not" in own.get("steps", ""):
            listed.append((np.inf, f"{where}: {own['missing'] or own['steps']}"))
        if not isinstance(cold, float):
            continue
        small = found.get((shape, SMALL, name), {})
        # Below a twentieth of a second, fixed costs hide the growth.
        if size == LARGE and "warm" in small:
            growth = own.get("warm", cold) / max(small["warm"], 0.05) / (LARGE / SMALL)
            listed.append((growth, f"{where}: growth in time, over that in size"))
        steps = (x for x in own.items() if x[0] not in ("cold", "warm", "MB") and isinstance(x[1], float))
        listed += [(seconds / cold, f"{where}: {step}, over the first fit") for step, seconds in steps if seconds > 1]
    return sorted((gap for gap in listed if gap[0] > 1), reverse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=45)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--parts", nargs="+", choices=("fits", "commands"), default=["fits", "commands"])
    parser.add_argument("--limit", type=float, default=120, help="the most seconds for a row")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if job := arguments.job:
        return in_python(*job[:3], Path(job[3]), results=job[4])
    deadline = time.monotonic() + 60 * arguments.minutes

    def limit() -> float:
        return max(min(arguments.limit, round(deadline - time.monotonic())), 0)

    header()
    if "commands" in arguments.parts:
        table("command", "rankings x items", "cold s", "cached s", "peak MB")
        for size in (SMALL, LARGE):
            on_command_line(size, limit)
    if "fits" in arguments.parts:
        found, names = {}, ("cold", "warm", "steps", "MB")
        table("shape", "rankings x items", "model", "cold s", "warm s", "sweeps or iterations", "peak MB", "slowest")
        for shape, size, name in rows(arguments.shapes, arguments.models):
            data, results = SHAPES[shape](size), shape in FEW_SHAPES and (size == LARGE or shape != "13 items")
            own = found[shape, size, name] = measure(shape, size, name, limit(), results=results)
            steps = sorted((x, step) for step, x in own.items() if step not in names and isinstance(x, float))
            slowest = "; ".join(f"{step} {seconds:.1f}" for seconds, step in steps[:-4:-1])
            cells = (own.get(label, own["missing"]) for label in names)
            row(shape, f"{data.total:,} x {len(data.items):,}", name, *cells, slowest)
        table("gap", "ratio")
        for ratio, what in gaps(found):
            row(what, "" if np.isinf(ratio) else ratio)


if __name__ == "__main__":
    main()
