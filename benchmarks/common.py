"""What the benchmarks share."""

import platform
import time
import warnings
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

import jax
import numpy as np

import rankjax as rj
from rankjax.inference import devices
from rankjax.inference.diagnostics import diagnose

KEY = jax.random.key(0)


def header(*packages: str) -> None:
    """Print what the figures were measured on. Runs of a fixed length need not converge, so that is not warned of."""
    warnings.simplefilter("ignore", rj.FitWarning)
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpyro", *packages))
    print(
        f"{devices.device_name()}, {platform.machine()}, Python {platform.python_version()}, {versions}\n",
        flush=True,
    )


def row(*cells: Any) -> None:
    """A line of a Markdown table."""
    texts = (f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}" for cell in cells if isinstance(cell, float))
    print(
        "| " + " | ".join(next(texts) if isinstance(cell, float) else str(cell) for cell in cells) + " |",
        flush=True,
    )


def table(*headings: str) -> None:
    print()
    row(*headings)
    print("|" + "---|" * len(headings))


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    result = jax.block_until_ready(function())
    return result, time.perf_counter() - began


def first_and_warm(function: Callable[[], Any], repeats: int = 5) -> tuple[Any, float, float]:
    """The result, the seconds of the first call, and the median of later ones."""
    result, first = timed(function)
    return result, first, float(np.median([timed(function)[1] for _ in range(repeats)]))


def worst_ess(draws: dict[str, np.ndarray], names: Sequence[str] = ("location", "noise")) -> float:
    """The smallest bulk effective size. It is rank-based, so the same for noises as for their logarithms."""
    return float(min(diagnose(draws[name]).ess_bulk.min() for name in names))


def sampling(
    model: rj.Thurstonian, data: rj.Rankings, sweeps: int, chains: int
) -> tuple[dict[str, np.ndarray], float, float]:
    """The draws of a run, the seconds of one sweep of all chains after warm-up, and the seconds of compiling."""
    from rankjax.inference.chains import Chains
    from rankjax.inference.trace import Trace
    from rankjax.models.posterior import Chain

    sampler = Chain(model.posterior(data), model.standardise)
    running, compiling = timed(lambda: Chains(sampler, KEY, chains, warmup=300))
    trace = Trace(max_draws=20_000, max_values=2**26)
    running.run(300)
    end = trace.plan(running.shapes, chains, 300, 300, 300 + sweeps)
    _, seconds = timed(lambda: running.run(end, trace))
    draws = trace.drain()
    if "noise" in draws:
        draws["noise"] = draws["noise"][..., : data.ranker_count]
    return draws, seconds / (end - 300), compiling
