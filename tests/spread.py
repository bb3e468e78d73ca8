"""Fits on several CPU devices, for test_devices.py. JAX fixes its devices at start-up, so this is a program.

python spread.py FOLDER [HOST PORT]
"""

import sys
import warnings
from pathlib import Path

import jax
import numpy as np

import rankjax as rj
from rankjax.inference import sampling
from rankjax.models import maximum


def mixed(item_features=True):
    """101 rankers of uneven output, with ties, tails, absences, groups and both kinds of feature."""
    rng = np.random.default_rng(0)
    ranker = np.sort(np.append(np.arange(101), rng.integers(10, size=52)))
    size, length = np.linspace(1, -1, 7) + rng.normal(0, 0.3, 7), rng.normal(size=(153, 7))
    utility = rng.normal(size + 0.5 * length, rng.lognormal(0, 0.5, (101, 1))[ranker])
    ranks = np.where(rng.random(utility.shape) < 0.15, np.nan, 100 - np.round(4 * utility))
    ranks[:, :2] = 100 - np.round(4 * utility[:, :2])
    data = rj.Rankings.from_ranks(ranks, tail=ranks > 107, unranked="absent", rankers=ranker, groups=ranker % 3)
    data = data.with_features({"length": length})
    return data.with_item_features({"size": size}) if item_features else data


def plain():
    return rj.simulate(jax.random.key(0), 301, 7, diversity=0.6).data


def on_four_devices(folder):
    both = jax.make_mesh((2, 2), ("chains", "rankers"))
    rj.fit(rj.Thurstonian(), mixed(), devices=both, chains=2, draws=1200).save(folder / "mixed")
    rj.fit(rj.Thurstonian(), plain(), devices="all", draws=800).save(folder / "chains")
    rj.fit(rj.NormalRUM("mcem"), plain(), devices=3).save(folder / "mcem")
    maximum._MAX_DENSE = 5
    rj.fit(rj.PlackettLuce(), mixed(item_features=False), devices=4).save(folder / "luce")


def on_two_hosts(folder, host):
    sampling.SUMMARISED_PAST = 100
    options = {
        "devices": jax.make_mesh((2,), ("rankers",)),
        "chains": 2,
        "warmup": 100,
        "draws": 500,
        "checkpoint": folder / "run",
    }
    rj.fit(rj.Thurstonian(), plain(), **options).save(folder / f"gibbs{host}")
    rj.fit(rj.Thurstonian(), plain(), **options).save(folder / f"resumed{host}")
    rj.fit(rj.NormalRUM(), plain(), devices="all").save(folder / f"normal{host}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", rj.FitWarning)
    jax.config.update("jax_numpy_rank_promotion", "raise")
    if len(sys.argv) == 2:
        jax.config.update("jax_num_cpu_devices", 4)
        on_four_devices(Path(sys.argv[1]))
    else:
        address, host = f"127.0.0.1:{sys.argv[3]}", int(sys.argv[2])
        jax.distributed.initialize(
            address, 2, host, coordinator_bind_address=address, cluster_detection_method="deactivate"
        )
        on_two_hosts(Path(sys.argv[1]), host)
