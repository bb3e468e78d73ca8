"""Check and time rankjax on an accelerator. It needs no network and no JAGS, and runs small on a CPU.

python benchmarks/gpu.py

Work is sized to take a few minutes, and whatever has not started after six is skipped and named. The exit
status is 1 if a check fails.
"""

import math
import sys
import time
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from common import KEY, first_and_warm, header, row, sampling, table, timed, worst_ess
from scipy import stats

import rankjax as rj
from rankjax.inference.devices import on_cpu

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
    rate, ess = chains * rankers * items / sweep / 1e6, worst_ess(draws, ["location"]) / (sweeps * sweep)
    return (
        f"{rate:,.0f} M latent updates/s, "
        f"{ess:,.0f} effective draws/s of the worst location, compiled in {compiling:.1f} s",
        bool(np.isfinite(draws["location"]).all()),
    )


def recovery(rankers: int, items: int) -> Result:
    truth = rj.simulate(KEY, rankers, items)
    fit, seconds = timed(lambda: rj.fit(rj.Thurstonian(), truth.data))
    planted = (truth.location - truth.location.mean()) / np.exp(np.log(truth.noise).mean())
    worst = float(np.max(np.abs(fit.estimate.location - planted) / fit.estimate.items["location_sd"]))
    return (
        f"{seconds:.1f} s with compiling, {fit.diagnostics['sweeps']} sweeps, worst location {worst:.1f} sd off",
        fit.converged and worst < 4.5,
    )


def likelihood(model: rj.NormalRUM | rj.PlackettLuce, rankers: int) -> Result:
    rng, location = np.random.default_rng(0), np.linspace(1, -1, 10)
    noise = rng.gumbel if isinstance(model, rj.PlackettLuce) else rng.normal
    data = rj.Rankings.from_orders(np.argsort(-noise(location, size=(rankers, 10)), axis=1))
    fit, first, warm = first_and_warm(lambda: rj.fit(model, data), 1)
    error = np.abs(fit.estimate.location - location)
    return f"{warm:.2f} s, first call {first:.1f} s", fit.converged and bool(
        (error < 4.5 * fit.estimate.items["location_sd"] + 0.01).all()
    )


def main() -> int:
    header()
    large, chains = (5000, 4) if on_cpu() else (1_000_000, 64)
    jobs: dict[str, Callable[[], Result]] = {
        "truncated normal": truncated_normal,
        "Normal likelihood of 30 equal items": equal_items,
        f"sweep, 1000 x 10, {chains} chains": partial(throughput, 1000, 10, chains, 1000),
        f"sweep, {large:,} x 20, 4 chains": partial(throughput, large, 20, 4, 200),
        f"Normal RUM, {large:,} x 10": partial(likelihood, rj.NormalRUM(), large),
        f"Normal RUM by MC-EM, {large:,} x 10": partial(likelihood, rj.NormalRUM("mcem"), large),
        f"Plackett-Luce, {large:,} x 10": partial(likelihood, rj.PlackettLuce(), large),
        "primates, with ties": primates,
        f"planted locations, {large // 5:,} x 20": partial(recovery, large // 5, 20),
    }
    table("job", "result", "check")
    deadline, failed = time.monotonic() + 360, False
    for name, job in jobs.items():
        if time.monotonic() > deadline:
            row(name, "skipped for lack of time", "")
            continue
        text, passed = job()
        failed |= not passed
        row(name, text, "passed" if passed else "FAILED")
        jax.clear_caches()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
