"""Fits on several CPU devices, for test_devices.py. JAX fixes its devices at start-up, so this is a program.

python on_devices.py SCENE FOLDER [HOST PORT]
"""

import pickle
import signal
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

import rankjax as rj
from rankjax.inference import maximum_likelihood, sampling
from rankjax.io import read as reading
from rankjax.runtime import backend
from rankjax.runtime.checkpoint import Checkpoint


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


def votes():
    """With careless rankers, habits of tying, tastes, effects of their own and matched opponents."""
    return rj.load(Path(__file__).parent / "saved" / "format3" / "behaviours.fit").data


def tastes():
    """With camps, attributes, and rankers who meet items again."""
    return rj.load(Path(__file__).parent / "saved" / "format5" / "tastes.fit").data


def plain():
    return rj.simulate(jax.random.key(0), 100, 10, diversity=0.6).data


def on_four_devices(folder):
    both = jax.make_mesh((2, 2), ("chains", "rankers"))
    rj.fit(rj.Thurstonian(), mixed(), devices=both, chains=2, draws=1200).save(folder / "mixed")
    rj.fit(rj.Thurstonian(), votes(), devices=both, chains=2, draws=4000).save(folder / "votes")
    rj.fit(rj.Thurstonian(), plain(), devices="all", draws=800).save(folder / "chains")
    rj.fit(rj.Thurstonian.tastes(2), tastes(), devices=both, chains=2, warmup=300, draws=3000).save(folder / "tastes")
    rj.fit(rj.NormalRUM("mcem"), plain(), devices=3).save(folder / "mcem")
    rj.fit(rj.PlackettLuce(), plain(), devices=jax.devices()[3:]).save(folder / "last")
    maximum_likelihood.MAX_DENSE = 5
    rj.fit(rj.PlackettLuce(), mixed(item_features=False), devices=4).save(folder / "luce")


def stopped_and_resumed(folder, host, model, **options):
    """One host is told to stop after its second compiled call. Both stop, and both carry on from the checkpoint."""
    rj.fit(model, plain(), **options).save(folder / f"whole{host}")
    offer, offers = Checkpoint.offer, []

    def interrupted(*arguments, **keywords):
        offers.append(host)
        if offers == [1, 1]:
            signal.raise_signal(signal.SIGTERM)
        offer(*arguments, **keywords)

    Checkpoint.offer = interrupted
    try:
        rj.fit(model, plain(), checkpoint=folder / "run", **options)
    except SystemExit:
        (folder / f"stopped{host}").write_bytes((folder / "run").read_bytes())
    rj.fit(model, plain(), checkpoint=folder / "run", **options).save(folder / f"resumed{host}")


def optimise_on_two_hosts(folder, host):
    backend.CPU = replace(backend.CPU, optimiser_work=1)
    stopped_and_resumed(folder, host, rj.PlackettLuce(), devices="all")


def sample_on_two_hosts(folder, host):
    sampling.SUMMARISED_PAST = 50
    options = {"devices": jax.make_mesh((2,), ("rankers",)), "chains": 2, "warmup": 100, "draws": 500}
    stopped_and_resumed(folder, host, rj.Thurstonian(), **options)
    rj.fit(rj.NormalRUM(), plain(), devices="all").save(folder / f"normal{host}")


def read_on_two_hosts(folder, host):
    """Saves what each file gave, and the most rows that were parsed at once."""
    parse, rows = reading.parse, []

    def counted(table, plan):
        rows.append(len(table.body))
        return parse(table, plan)

    reading.parse = counted
    for path in sorted(folder.glob("*.parquet")):
        rows.clear()
        try:
            found = vars(replace(rj.read(path, distributed=True)))
        except rj.InputError as error:
            found = str(error)
        path.with_suffix(f".{host}").write_bytes(pickle.dumps((found, max(rows))))


if __name__ == "__main__":
    warnings.simplefilter("ignore", rj.FitWarning)
    jax.config.update("jax_numpy_rank_promotion", "raise")
    scene, folder, *network = sys.argv[1:]
    if network:
        host, address = int(network[0]), f"127.0.0.1:{network[1]}"
        jax.distributed.initialize(
            address, 2, host, coordinator_bind_address=address, cluster_detection_method="deactivate"
        )
        globals()[scene](Path(folder), host)
    else:
        jax.config.update("jax_num_cpu_devices", 4)
        globals()[scene](Path(folder))
