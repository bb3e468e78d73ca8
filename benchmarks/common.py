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
from rankjax.inference.chains import Chains
from rankjax.inference.diagnostics import diagnose
from rankjax.models.gibbs.chain import Chain
from rankjax.runtime.placement import Placement

KEY = jax.random.key(0)


def header(*packages: str) -> None:
    """Print what the figures were measured on. Runs of a fixed length need not converge, so that is not warned of."""
    warnings.simplefilter("ignore", rj.FitWarning)
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpyro", *packages))
    print(
        f"{Placement.of().name}, {platform.machine()}, Python {platform.python_version()}, {versions}\n",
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
    sampler, warmup = Chain(model.posterior(data), model.standardise), min(300, sweeps)
    seeds = np.random.default_rng(0).integers(2**32, size=(chains, 2, 2), dtype=np.uint32)
    running, compiling = timed(lambda: Chains([sampler], Placement.of(), seeds, warmup))
    list(running.run(warmup))
    # The noises of very many rankers are left out, as fit would thin them.
    names = [name for name, shape in running.shapes.items() if chains * sweeps * np.prod(shape) < 2**27]

    def run() -> list[dict[str, np.ndarray]]:
        calls = running.run(warmup + sweeps, 1)
        return [
            {name: running.joined([x[name] for x in parts])[0, :, : len(stops)] for name in names}
            for stops, parts in calls
        ]

    parts, seconds = timed(run)
    draws = {name: np.concatenate([part[name] for part in parts], axis=1) for name in names}
    if "noise" in draws:
        draws["noise"] = draws["noise"][..., : data.ranker_count]
    return draws, seconds / sweeps, compiling
