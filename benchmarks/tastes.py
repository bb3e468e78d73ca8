"""The model of tastes: on real preferences, beside bayesm, on planted populations, and as they grow.

python benchmarks/tastes.py [maxdiff] [sushi] [recovery] [camps] [growth] [--data FOLDER] [--sushi FILE] [--seeds N]

FOLDER holds the real data, as for the tests. FILE is Kamishima's 5000 sushi rankings as a table of ranks. The peer
needs R, with the packages bayesm and coda.
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import subprocess
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import header, row, table, timed, worst_ess
from populations import population

import rankjax as rj


def held_out_loss(fit: rj.Fit, rows: pd.DataFrame) -> float:
    """The mean of -log P(best) and -log P(worst), each among all the items shown."""
    chances = []
    for (ranker, _), task in rows.groupby(["ranker", "task"]):
        shares = fit.shares(task["item"].tolist(), ranker=ranker)
        chances += [shares["first"][task["value"].argmax()], shares["last"][task["value"].argmin()]]
    return float(-np.log(chances).mean())


def maxdiff(path: Path) -> None:
    rows = pd.read_csv(path)
    held = (rows["ranker"] + rows["task"]) % 4 == 0
    data = rj.read(rows[~held])
    fit, seconds = timed(lambda: rj.fit(rj.Thurstonian.tastes(), data, progress=False))
    began = time.process_time()
    short = rj.fit(rj.Thurstonian.tastes(), data, warmup=300, draws=1700, progress=False)
    rate = worst_ess(short.draws, ["location"]) / (time.process_time() - began)
    table("MaxDiff", "converged", "seconds", "held-out log-loss", "least effective size of a mean, per CPU second")
    row("rankjax", fit.converged, seconds, f"{held_out_loss(fit, rows[held]):.3f}", rate)
    if shutil.which("Rscript"):
        command = ["Rscript", Path(__file__).with_name("bayesm_maxdiff.R"), path, "20000"]
        print("bayesm:", subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def sushi(path: Path) -> None:
    data = rj.read(path)
    table("camps", "converged", "seconds", "sweeps", "held-out log-probability")
    for count in (1, 6):
        fit, seconds = timed(partial(rj.fit, rj.Thurstonian.tastes(count), data.take(slice(4000)), progress=False))
        score = fit.log_prob(data.take(slice(4000, None))).mean()
        row(count, fit.converged, seconds, fit.diagnostics["sweeps"], f"{score:.3f}")


def recovery(seeds: range) -> None:
    """The shares of 95% intervals that cover the truth, and of null attributes with any interval that leaves out 0."""
    found = []
    for seed in seeds:
        truth = population(seed, effect=0.4)
        fit = rj.fit(rj.Thurstonian.tastes(), truth.data, progress=False)
        low, high = np.quantile(fit.draws["location"], [0.025, 0.975], axis=(0, 1))
        own, side = fit.utilities, fit.differences("side").set_index("item").loc[list(truth.data.items)]
        nulls = [fit.differences(name).eval("low * high > 0").any() for name in ("age", "region")]
        found.append(
            [
                np.mean((low < truth.location) & (truth.location < high)),
                np.mean(abs(own["utility"] - truth.utility.ravel()) < 1.96 * own["utility_sd"]),
                np.mean((side["low"] < truth.difference) & (truth.difference < side["high"])),
                np.mean(nulls),
                fit.converged,
            ]
        )
    table("locations covered", "utilities", "differences", "null attributes flagged", "converged")
    row(*(f"{share:.1%}" for share in np.mean(found, axis=0)))


def camps(seeds: range) -> None:
    """Three planted camps, which `camps="auto"` must count. The rest is of the fits that counted three."""
    shares = np.array([0.55, 0.3, 0.15])
    cases = {"complete": {}, "close ties": {"kappa": 0.5}, "six of 5 items each": {"each": 6, "shown": 5}}
    table("rankings", "three camps", "converged", "camp locations covered", "shares", "placed right", "expected", "s")
    for name, settings in cases.items():
        found = []
        for seed in seeds:
            truth = population(seed, 500, factors=1, shares=tuple(shares), **settings)
            fit, seconds = timed(partial(rj.fit, rj.Thurstonian.tastes("auto"), truth.data, progress=False))
            if len(fit.camps) == 3:
                low, high = np.quantile(fit.draws["camp_location"], [0.025, 0.975], axis=(0, 1))
                covered = np.mean((low < truth.camp_location) & (truth.camp_location < high))
                sized = np.mean((fit.camps["share_low"] < shares) & (shares < fit.camps["share_high"]))
                right, expected = np.mean(fit.rankers["camp"] == truth.camp + 1), fit.rankers["camp_probability"].mean()
                found.append([fit.converged, covered, sized, right, expected, seconds])
        *rates, seconds = np.mean(found, axis=0)
        row(name, f"{len(found)} of {len(seeds)}", *(f"{rate:.0%}" for rate in rates), seconds)


def growth() -> None:
    """Each size has a process of its own, for its peak memory."""
    table("rankers x items", "ns for a latent update on one core", "peak GB")
    for rankers, items in ((10_000, 10), (100_000, 10), (1000, 100), (10_000, 100)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            row(f"{rankers:,} x {items}", *pool.submit(cost, rankers, items).result())


def cost(rankers: int, items: int) -> tuple[float, float]:
    warnings.simplefilter("ignore", rj.FitWarning)
    data, sweeps = population(0, rankers, items).data, 6 * 10**7 // (rankers * items)
    fit = partial(rj.fit, rj.Thurstonian.tastes(), data, chains=2, warmup=0, progress=False)
    fit(draws=8)
    seconds = timed(partial(fit, draws=sweeps))[1]
    return 1e9 * seconds / (sweeps * rankers * items), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["maxdiff", "sushi", "recovery", "camps", "growth"])
    parser.add_argument("--data", type=Path, default=os.environ.get("RANKJAX_DATA"))
    parser.add_argument("--sushi", type=Path)
    parser.add_argument("--seeds", type=int, default=40)
    given = parser.parse_args()
    header()
    if "maxdiff" in given.parts and given.data:
        maxdiff(given.data / "preferences" / "maxdiff_issues.csv")
    if "sushi" in given.parts and given.sushi:
        sushi(given.sushi)
    if "recovery" in given.parts:
        recovery(range(1000, 1000 + given.seeds))
    if "camps" in given.parts:
        camps(range(1000, 1000 + given.seeds // 8))
    if "growth" in given.parts:
        growth()
