"""Lee et al.'s model in JAGS, with a process for each chain."""

import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import rankjax as rj


@dataclass(frozen=True)
class Run:
    #: (chain, draw, ...) arrays in rankjax's units.
    draws: dict[str, np.ndarray]
    #: Starting and compiling; and one sweep of all the chains side by side, without writing the draws.
    start_seconds: float
    sweep_seconds: float


def standardised(location: np.ndarray, noise: np.ndarray) -> dict[str, np.ndarray]:
    unit = np.exp(np.log(noise).mean(axis=-1, keepdims=True))
    return {"location": (location - location.mean(axis=-1, keepdims=True)) / unit, "noise": noise / unit}


def _dump(**values: np.ndarray | int) -> str:
    def literal(value: np.ndarray) -> str:
        vector = f"c({','.join(map(str, value.ravel(order='F')))})"
        return f"structure({vector}, .Dim=c{value.shape})" if value.ndim == 2 else vector

    return "".join(f'"{name}" <- {literal(np.asarray(value))}\n' for name, value in values.items())


def run(data: rj.Rankings, *, sweeps: int, thin: int = 1, chains: int = 2) -> Run:
    """Chains start near the answer, and a fifth as many sweeps again are discarded, at no charge to JAGS."""
    rankers, items = len(data), len(data.items)
    orders = data.item.reshape(rankers, items).T
    mean_rank = data.to_ranks().mean(axis=0)
    start = {
        "x": np.tile(np.linspace(-5, 5, items)[:, None], rankers),
        "mu": (mean_rank - mean_rank.mean()) * 10 / items,
        "sigma": np.full(rankers, 2.0),
    }
    model = Path(__file__).with_name("lee2014.bug")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "data.R").write_text(
            _dump(n=items, m=rankers, H=items // 2 - 1, o=orders + 1, one=np.ones_like(orders))
        )

        def timed(commands: str) -> float:
            for chain in range(chains):
                seed = f'".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- {chain + 1}\n'
                Path(folder, f"start{chain}.R").write_text(_dump(**start) + seed)
                script = f'model in "{model}"\ndata in data.R\ncompile\nparameters in start{chain}.R\ninitialize\n'
                Path(folder, f"run{chain}").write_text(script + commands.format(chain=chain))
            began = time.perf_counter()
            running = [
                subprocess.Popen(["jags", f"run{chain}"], cwd=folder, stdout=subprocess.DEVNULL)
                for chain in range(chains)
            ]
            if sum(process.wait() != 0 for process in running):
                raise RuntimeError("JAGS failed")
            return time.perf_counter() - began

        burn = max(sweeps // 5, 20)
        start_seconds = timed("")
        probe = min(burn, max(10**7 // orders.size, 20))
        sweep_seconds = (timed(f"update {probe}\n") - start_seconds) / probe
        timed(
            f"update {burn}\nmonitor mu, thin({thin})\nmonitor sigma, thin({thin})\n"
            f"update {sweeps}\ncoda *, stem(out{{chain}})\n"
        )
        tables = [
            pd.read_csv(Path(folder, f"out{chain}chain1.txt"), sep=r"\s+", header=None)[1] for chain in range(chains)
        ]
    values = np.stack([table.to_numpy().reshape(items + rankers, -1).T for table in tables])
    # JAGS gives rank 1 the smallest value.
    return Run(standardised(-values[..., :items], values[..., items:]), start_seconds, sweep_seconds)
