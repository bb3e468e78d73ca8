"""The Gibbs sampler beside JAGS and NumPyro's NUTS, on the same simulated data, with a chain on each core.

python benchmarks/thurstonian.py [--no-nuts]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jags
import nuts
from common import KEY, header, row, sampling, table, timed, worst_ess

import rankjax as rj
from rankjax.data.threads import cores

# Rankers, items, and the sweeps of JAGS and of rankjax.
SIZES = [(100, 10, 40_000, 20_000), (1000, 10, 10_000, 8000), (300, 50, 30_000, 6000)]


def command(data: rj.Rankings, model: str) -> tuple[float, float, float]:
    """The seconds of `rankjax fit` with an empty and with a filled compilation cache, and its effective size."""
    with tempfile.TemporaryDirectory() as folder:
        file, saved = Path(folder, "ranks.csv"), Path(folder, "saved.fit")
        rj.write(data, file, "ranks")
        arguments = [sys.executable, "-m", "rankjax", "fit", file, "--model", model, "--json"]
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": folder}

        def run(*more: str | Path) -> bytes:
            return subprocess.run([*arguments, *more], env=environment, capture_output=True, check=True).stdout

        (output, cold), (_, warm) = timed(run), timed(run)
        assert json.loads(output)["converged"]
        run("--out", saved)
        return cold, warm, worst_ess(rj.load(saved).draws)


def main() -> None:
    header()
    chains, commands = max(cores(), 2), []
    table(
        "rankers x items",
        "sampler",
        "worst effective draws/s",
        "x JAGS",
        "M latent updates/s per core",
        "x JAGS",
        "compile s",
    )
    for rankers, items, their_sweeps, our_sweeps in SIZES:
        data, size = rj.simulate(KEY, rankers, items).data, f"{rankers} x {items}"
        peer = jags.run(
            data,
            sweeps=their_sweeps,
            thin=max(their_sweeps // 2000 // (1 if rankers < 300 else 2), 1),
            chains=chains,
        )
        peer_rate = worst_ess(peer.draws) / (their_sweeps * peer.sweep_seconds)
        row(
            size,
            f"JAGS (effective size {worst_ess(peer.draws):.0f})",
            peer_rate,
            1,
            rankers * items / peer.sweep_seconds / 1e6,
            1,
            peer.start_seconds,
        )
        if "--no-nuts" not in sys.argv:
            draws, seconds = nuts.run(data, 1000 if rankers < 300 else 250, chains)
            row(
                size,
                f"NUTS (effective size {worst_ess(draws):.0f})",
                worst_ess(draws) / seconds,
                worst_ess(draws) / seconds / peer_rate,
                "",
                "",
                "",
            )
        for model in (rj.Thurstonian.lee2014(), rj.Thurstonian()):
            draws, sweep, compiling = sampling(model, data, our_sweeps, chains)
            rate = worst_ess(draws) / (our_sweeps * sweep)
            row(
                size,
                model.name,
                rate,
                rate / peer_rate,
                rankers * items / sweep / 1e6,
                peer.sweep_seconds / sweep,
                compiling,
            )
            if items == 10:
                cold, warm, ess = command(data, model.name)
                needed = peer.start_seconds + ess / peer_rate
                commands.append((size, model.name, ess, cold, warm, needed, needed / cold, needed / warm))
    table(
        "rankers x items",
        "model",
        "effective size",
        "first run s",
        "cached s",
        "JAGS s for that size",
        "x first",
        "x cached",
    )
    for cells in commands:
        row(*cells)


if __name__ == "__main__":
    main()
