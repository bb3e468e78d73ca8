"""Check and time rankjax on an accelerator. It needs no network and no JAGS, and runs small on a CPU.

python benchmarks/gpu.py [--minutes 8] [--only TEXT] [--profile FOLDER]

The most telling jobs come first. Each has a process of its own, so that its first call compiles everything and its
failure stops no other. What does not fit in the time is named. The exit status is 1 if a job fails.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

# This process and its jobs share the card, so each takes only the memory that it needs.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import numpy as np
import nuts
from common import KEY, first_and_warm, header, row, sampling, table, timed, worst_ess
from scipy import stats

import rankjax as rj
from rankjax.runtime.backend import Backend, host_device

Result = tuple[str, bool]
_LONGEST_JOB = 120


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


def kernels() -> Result:
    texts, checks = zip(truncated_normal(), equal_items(), strict=True)
    return "; ".join(texts), all(checks)


def primates() -> Result:
    fit, seconds = timed(lambda: rj.fit(rj.Thurstonian.johnson2002(bias=False), rj.example("primates"), devices=1))
    kappa = fit.parameters["kappa"]["mean"]
    passed = fit.converged and abs(kappa - 0.231) < 0.03
    return f"kappa {kappa:.3f} (0.231 expected), {seconds:.1f} s with compiling", passed


def small(devices: Callable[[], Any]) -> Result:
    data = rj.example("planets")
    fit, seconds = timed(lambda: rj.fit(rj.Thurstonian(), data, devices=devices()))
    return f"{seconds:.1f} s with compiling, on {fit.diagnostics['device']}", fit.converged


def throughput(rankers: int, items: int, chains: int, sweeps: int) -> Result:
    draws, sweep, compiling = sampling(rj.Thurstonian(), rj.simulate(KEY, rankers, items).data, sweeps, chains)
    rate, ess = chains * rankers * items / sweep, worst_ess(draws, ["location"]) / (sweeps * sweep)
    return (
        f"{rate / 1e6:,.0f} M latent updates/s, each as long as moving {bandwidth() / rate:,.0f} bytes; "
        f"{ess:,.0f} effective draws/s of the worst location; compiled in {compiling:.1f} s",
        bool(np.isfinite(draws["location"]).all()),
    )


def bandwidth() -> float:
    """Bytes read and written in a second. The array is far larger than any cache, and no two calls can be fused."""
    values, add = jax.numpy.ones(2**28), jax.jit(lambda x: x + 1, donate_argnums=0)

    def twenty() -> jax.Array:
        nonlocal values
        for _ in range(20):
            values = add(values)
        return values

    return 40 * values.nbytes / first_and_warm(twenty, 1)[2]


def marginal(rankers: int) -> Result:
    data, model = rj.simulate(KEY, rankers, 6).data, rj.Thurstonian(method="marginal")
    (here, own), (there, host) = (timed(partial(rj.fit, model, data, devices=x)) for x in (1, [host_device()]))
    error = np.abs(here.estimate.location - there.estimate.location) / there.estimate.items["location_sd"]
    return f"{own:.1f} s with compiling, and {host:.1f} s on the CPU", here.converged and bool(error.max() < 0.3)


def against_nuts(rankers: int, chains: int) -> Result:
    data = rj.simulate(KEY, rankers, 10).data
    draws, sweep, _ = sampling(rj.Thurstonian.lee2014(), data, 1000, chains)
    theirs, seconds = nuts.run(data, 100, chains)
    ours, peer = worst_ess(draws) / (1000 * sweep), worst_ess(theirs) / seconds
    return f"{ours:,.0f} effective draws/s, and {peer:,.1f} by NUTS", bool(np.isfinite(ours))


def recovery(rankers: int, items: int) -> Result:
    truth = rj.simulate(KEY, rankers, items)
    fit, seconds = timed(lambda: rj.fit(rj.Thurstonian(), truth.data, chains=4, devices=1))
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
    fit, first, warm = first_and_warm(lambda: rj.fit(model, replace(data), devices=1), 1)
    error = np.abs(fit.estimate.location - location)
    return f"{warm:.2f} s, first call {first:.1f} s", fit.converged and bool(
        (error < 4.5 * fit.estimate.items["location_sd"] + 0.01).all()
    )


def jobs() -> dict[str, Callable[[], Result]]:
    large, chains = (5000, 2) if Backend.default().is_host else (1_000_000, 128)
    return {
        f"whole fit, {large:,} x 20, 4 chains": partial(recovery, large, 20),
        f"sweep, {large:,} x 20, 4 chains": partial(throughput, large, 20, 4, 200),
        f"Normal RUM, {large:,} x 10": partial(likelihood, rj.NormalRUM(), large),
        f"Plackett-Luce, {10 * large:,} x 10": partial(likelihood, rj.PlackettLuce(), 10 * large),
        "first small fit, by default": partial(small, lambda: None),
        "first small fit, on the CPU": partial(small, lambda: [host_device()]),
        f"sweep, 1000 x 10, {chains} chains": partial(throughput, 1000, 10, chains, 1000),
        f"lee2014 beside NUTS, 100 x 10, {chains} chains": partial(against_nuts, 100, chains),
        "truncated normal; Normal likelihood of 30 equal items": kernels,
        "marginal route, 20,000 x 6": partial(marginal, 20_000),
        f"Normal RUM by MC-EM, {large:,} x 10": partial(likelihood, rj.NormalRUM("mcem"), large),
        "primates, with ties": primates,
        f"sweep, {10 * large:,} x 20, 2 chains": partial(throughput, 10 * large, 20, 2, 40),
    }


def apart(name: str, seconds: float, profile: str | None) -> tuple[str, str]:
    """A job's result and its verdict, from a process that may take so many seconds."""
    command = [sys.executable, __file__, "--job", name, *(["--profile", profile] if profile else [])]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        return f"stopped after {seconds:.0f} s", "FAILED" if seconds == _LONGEST_JOB else "out of time"
    if done.returncode:
        print(done.stderr, file=sys.stderr)
        return f"ended with the status {done.returncode}", "FAILED"
    text, passed = json.loads(done.stdout.splitlines()[-1])
    return text, "passed" if passed else "FAILED"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--only", default="", help="run only the jobs whose name holds this text")
    parser.add_argument("--profile", help="write a trace of JAX's profiler into this folder")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        warnings.simplefilter("ignore", rj.FitWarning)
        with jax.profiler.trace(arguments.profile) if arguments.profile else nullcontext():
            text, passed = jobs()[arguments.job]()
        print(json.dumps([text, bool(passed)]))
        return 0
    deadline, verdicts = time.monotonic() + 60 * arguments.minutes - 10, []
    header()
    table("job", "result", "check")
    row("memory", f"{bandwidth() / 1e9:,.0f} GB/s read and written", "")
    for name in (name for name in jobs() if arguments.only in name):
        left = min(deadline - time.monotonic(), _LONGEST_JOB)
        text, verdict = apart(name, left, arguments.profile) if left > 10 else ("not started", "out of time")
        row(name, text, verdict)
        verdicts.append(verdict)
    return int("FAILED" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
