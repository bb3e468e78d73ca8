"""Check and time rankjax on an accelerator. It needs no network and no JAGS, and runs small on a CPU.

python benchmarks/gpu.py [--minutes 8] [--only TEXT] [--profile FOLDER]

Whatever has not started when the time is up is skipped and named. The exit status is 1 if a check fails.
"""

import argparse
import math
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import jax
import numpy as np
import nuts
from common import KEY, first_and_warm, header, row, sampling, table, timed, worst_ess
from scipy import stats

import rankjax as rj
from rankjax.runtime.backend import Backend

Result = tuple[str, bool]


def truncated_normal() -> Result:
    errors = []
    for lower, upper in ((-1.0, 2.0), (5.0, 5.01), (40.0, np.inf)):
        draws = np.asarray(rj.functional.truncated_normal(KEY, np.full(10**6, lower), upper), float)
        exact = stats.truncnorm(lower, upper).ppf((np.arange(10_000) + 0.5) / 10_000)
        errors.append(abs(draws.mean() - exact.mean()) / exact.std())
    return f"largest error in a mean: {max(errors):.4f} sd", max(errors) < 0.005


def equal_items() -> Result:
    error = abs(
        float(rj.functional.normal_log_prob(np.zeros(30), 1.0, rj.Rankings.from_orders([range(30)]))[0])
        + math.lgamma(31)
    )
    return f"error in the log-probability: {error:.1e}", error < 1e-3


def primates() -> Result:
    fit, seconds = timed(lambda: rj.fit(rj.Thurstonian.johnson2002(bias=False), rj.example("primates")))
    kappa = fit.parameters["kappa"]["mean"]
    return f"kappa {kappa:.3f} (0.231 expected), {seconds:.1f} s with compiling", fit.converged and abs(
        kappa - 0.231
    ) < 0.03


def throughput(rankers: int, items: int, chains: int, sweeps: int) -> Result:
    draws, sweep, compiling = sampling(rj.Thurstonian(), rj.simulate(KEY, rankers, items).data, sweeps, chains)
    rate, ess = chains * rankers * items / sweep, worst_ess(draws, ["location"]) / (sweeps * sweep)
    # The least that an update can move is to read and write its utility, and to read its item.
    share = 12 * rate / bandwidth()
    return (
        f"{rate / 1e6:,.0f} M latent updates/s, {share:.1%} of what memory allows; "
        f"{ess:,.0f} effective draws/s of the worst location; compiled in {compiling:.1f} s",
        bool(np.isfinite(draws["location"]).all()),
    )


def bandwidth() -> float:
    """Bytes read and written in a second."""
    values = jax.numpy.ones(2**26)
    twenty = jax.jit(lambda x: jax.lax.fori_loop(0, 20, lambda _, x: jax.lax.optimization_barrier(x + 1), x))
    return 40 * values.nbytes / first_and_warm(lambda: twenty(values), 1)[2]


def against_nuts(rankers: int, chains: int) -> Result:
    data = rj.simulate(KEY, rankers, 10).data
    draws, sweep, _ = sampling(rj.Thurstonian.lee2014(), data, 1000, chains)
    theirs, seconds = nuts.run(data, 100, chains)
    ours, peer = worst_ess(draws) / (1000 * sweep), worst_ess(theirs) / seconds
    return f"{ours:,.0f} effective draws/s, and {peer:,.1f} by NUTS", bool(np.isfinite(ours))


def recovery(rankers: int, items: int) -> Result:
    truth = rj.simulate(KEY, rankers, items)
    fit, seconds = timed(lambda: rj.fit(rj.Thurstonian(method="gibbs"), truth.data, chains=4))
    unit, noise = np.exp(np.log(truth.noise).mean()), fit.estimate.rankers
    errors = (fit.estimate.location - (truth.location - truth.location.mean()) / unit) / fit.estimate.items[
        "location_sd"
    ]
    diversity = abs(fit.draws["diversity"].mean() - 0.5) / fit.draws["diversity"].std()
    covered = np.mean((noise["noise_low"] < truth.noise / unit) & (truth.noise / unit < noise["noise_high"]))
    return (
        f"{seconds:.1f} s with compiling, {fit.diagnostics['sweeps']} sweeps; the worst location is "
        f"{abs(errors).max():.1f} sd off and the diversity {diversity:.1f}; noises covered: {covered:.1%}",
        bool(fit.converged and max(abs(errors).max(), diversity) < 4 and 0.93 < covered < 0.97),
    )


def likelihood(model: rj.NormalRUM | rj.PlackettLuce, rankers: int) -> Result:
    rng, location = np.random.default_rng(0), np.linspace(1, -1, 10)
    noise = rng.gumbel if isinstance(model, rj.PlackettLuce) else rng.normal
    data = rj.Rankings.from_scores(noise(location, size=(rankers, 10)))
    fit, first, warm = first_and_warm(lambda: rj.fit(model, data), 1)
    error = np.abs(fit.estimate.location - location)
    return f"{warm:.2f} s, first call {first:.1f} s", fit.converged and bool(
        (error < 4.5 * fit.estimate.items["location_sd"] + 0.01).all()
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--only", default="", help="run only the jobs whose name holds this text")
    parser.add_argument("--profile", help="write a trace of JAX's profiler into this folder")
    arguments = parser.parse_args()
    header()
    large, chains = (5000, 2) if Backend.default().is_host else (1_000_000, 128)
    jobs: dict[str, Callable[[], Result]] = {
        "truncated normal": truncated_normal,
        "Normal likelihood of 30 equal items": equal_items,
        "primates, with ties": primates,
        f"sweep, {large:,} x 20, 4 chains": partial(throughput, large, 20, 4, 200),
        f"whole fit, {large:,} x 20, 4 chains": partial(recovery, large, 20),
        f"Normal RUM, {large:,} x 10": partial(likelihood, rj.NormalRUM(), large),
        f"Normal RUM by MC-EM, {large:,} x 10": partial(likelihood, rj.NormalRUM("mcem"), large),
        f"Plackett-Luce, {10 * large:,} x 10": partial(likelihood, rj.PlackettLuce(), 10 * large),
        f"sweep, 1000 x 10, {chains} chains": partial(throughput, 1000, 10, chains, 1000),
        f"sweep, {10 * large:,} x 20, 2 chains": partial(throughput, 10 * large, 20, 2, 40),
        f"lee2014 beside NUTS, 100 x 10, {chains} chains": partial(against_nuts, 100, chains),
    }
    table("job", "result", "check")
    deadline, failed = time.monotonic() + 60 * arguments.minutes, False
    for name, job in jobs.items():
        if arguments.only not in name:
            continue
        if time.monotonic() > deadline:
            row(name, "skipped for lack of time", "")
            continue
        with jax.profiler.trace(arguments.profile) if arguments.profile else nullcontext():
            text, passed = job()
        failed |= not passed
        row(name, text, "passed" if passed else "FAILED")
        jax.clear_caches()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
