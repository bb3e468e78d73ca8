"""Johnson et al.'s full model beside their own scheme; and what ties, partial rankings and sparse data cost.

python benchmarks/hierarchy.py
"""

import resource
import subprocess
import sys
import warnings

import numpy as np
from common import KEY, header, row, sampling, table, timed, worst_ess

import rankjax as rj
from rankjax.data.threads import cores


def primates() -> None:
    import single_site

    data, chains, sweeps = rj.example("primates"), max(cores(), 2), 4_000_000
    table("sampler", "sweeps", "worst effective size", "seconds for 400", "compile s", "mean kappa")
    _, compiling = timed(lambda: single_site.run(data, 10, chains))
    draws, seconds = timed(lambda: single_site.run(data, sweeps, chains))
    ess = worst_ess({"all": draws[:, 250:]}, ["all"])
    row("single site", sweeps, ess, 400 * 0.95 * seconds / ess, compiling, float(draws[..., -1].mean()))
    ours, sweep, compiling = sampling(rj.Thurstonian.johnson2002(), data, 160_000, chains)
    ess = worst_ess(ours, [name for name in ours if not name.startswith("_")])
    row("rankjax", 160_000, ess, 400 * 160_000 * sweep / ess, compiling, float(ours["kappa"].mean()))


def kinds() -> None:
    rng, ranks = np.random.default_rng(0), rj.simulate(KEY, 2000, 10).data.to_ranks()
    length = rng.integers(2, 11, (len(ranks), 1))
    shown = rng.random(ranks.shape).argsort(axis=1) < length
    cases = {
        "complete": rj.Rankings.from_ranks(ranks),
        "2 to 10 shown, the rest absent": rj.Rankings.from_ranks(np.where(shown, ranks, np.nan), unranked="absent"),
        "top 2 to 10, the rest below": rj.Rankings.from_ranks(
            np.where(ranks <= length, ranks, np.nan), unranked="below"
        ),
        "close ties (kappa 0.2)": rj.simulate(KEY, 2000, 10, kappa=0.2).data,
    }
    table("2000 rankings of 10 items", "ns per latent value, on one core", "x complete")
    costs = {
        name: sampling(rj.Thurstonian(habits=False), data, 1500, cores())[1] / len(data.with_tails().item) * 1e9
        for name, data in cases.items()
    }
    for name, cost in costs.items():
        row(name, cost, cost / costs["complete"])


def sparse() -> None:
    short = rj.simulate(KEY, 100_000, 10_000, shown=5)
    # A long ranking without a mistake is the hardest, because it ties the locations to its ranker's utilities.
    long = np.argsort(-short.location[:1000])
    data = rj.Rankings.from_orders([*short.data.item.reshape(-1, 5).tolist(), long.tolist()], unranked="absent")
    with warnings.catch_warnings(action="ignore", category=rj.FitWarning):
        fit, seconds = timed(lambda: rj.fit(rj.Thurstonian(), data))
    fit.to_dict()
    table("data", "converged", "sweeps", "seconds", "peak GB")
    row(
        "100,000 x 5 of 10,000, and one of 1000",
        fit.converged,
        fit.diagnostics["sweeps"],
        seconds,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
    )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        {"primates": primates, "kinds": kinds, "sparse": sparse}[sys.argv[1]]()
    else:
        header()
        # Each part has a process of its own, so that the peak memory is its own.
        for part in ("primates", "kinds", "sparse"):
            subprocess.run([sys.executable, __file__, part], check=True)
