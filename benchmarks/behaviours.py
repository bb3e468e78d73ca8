"""The default model beside Borda and Plackett-Luce, on simulated rankers who behave as real ones do; and its checks.

python benchmarks/behaviours.py [accuracy] [checks] [--seeds FIRST COUNT] [--only TEXT]
"""

import argparse
from collections.abc import Callable
from functools import cache, partial

import jax
import numpy as np
from common import header, row, table, timed
from crowds import Crowd, crowd, games, survey

import rankjax as rj
from rankjax.models.base import Model

CARELESS = {"bloc": 0.25, "random": 0.1, "reverse": 0.1}
VOTES = {"each": 60, "shown": 2}
SCENES: dict[str, Callable[[int], Crowd]] = {
    "Clean, 30 x 8": partial(crowd, rankers=30, items=8),
    "Clean, 500 x 12": partial(crowd, rankers=500, items=12),
    "A bloc of 25%, 40 x 6": partial(crowd, rankers=40, items=6, bloc=0.25),
    "A bloc of 10%, 300 x 20": partial(crowd, rankers=300, items=20, bloc=0.1),
    "10% random, 10% reversed, 100 x 10": partial(crowd, random=0.1, reverse=0.1),
    "All three, 100 x 10": partial(crowd, **CARELESS),
    "All three, 1000 x 15": partial(crowd, rankers=1000, items=15, **CARELESS),
    "Habits of tying, 100 x 10": partial(crowd, habits=1.2),
    "Habits of tying, 20 x 60 votes": partial(crowd, rankers=20, items=12, habits=1.5, **VOTES),
    "Position bias, 30 x 60 votes": partial(crowd, rankers=30, items=12, position=0.3, **VOTES),
    "Tastes, 10 rankers x 20 rankings": partial(crowd, rankers=10, items=8, each=20, taste=0.7),
    "Tastes, 100 x 8 rankings of 4 in 12": partial(crowd, items=12, each=8, shown=4, taste=0.7),
    "Careless, tastes and habits, 40 x 5 rankings": partial(crowd, rankers=40, each=5, taste=0.5, habits=1, **CARELESS),
    "Matched votes with tastes, habits, position bias and 10% random": partial(
        crowd, rankers=20, items=20, window=4, taste=0.3, habits=1, position=0.3, random=0.1, **VOTES
    ),
    "Random opponents, 60 players": partial(games, players=60, count=1500, schedule="random"),
    "Matched opponents, 60 players": partial(games, players=60, count=3000, schedule="matched"),
    "Matched opponents, 1000 players": partial(games, players=1000, count=30_000, schedule="matched"),
    "A ladder of 40": partial(games, players=40, count=800, schedule="ladder"),
    "Four divisions of 20": partial(games, players=80, count=2000, schedule="divisions"),
    "Swiss rounds, 64 players": partial(games, players=64, count=320, schedule="swiss"),
}
SURVEYS = {f"Survey weights, {size} x 8": partial(survey, rankers=size, items=8) for size in (60, 600)}
CLEAN = partial(crowd, rankers=200)
#: For each check: a model that does not allow for the fault, data with the fault, and data without it.
FAULTS = {
    "blocs": (rj.PlackettLuce(), partial(crowd, bloc=0.15), crowd),
    "camps": (rj.Thurstonian(), partial(crowd, rankers=200, camp=0.4), CLEAN),
    "divisive items": (rj.Thurstonian(), partial(crowd, rankers=200, divisive=2.5), CLEAN),
    "dependence": (
        rj.Thurstonian(taste=False),
        partial(crowd, rankers=20, each=10, taste=0.5),
        partial(crowd, rankers=20, each=10),
    ),
    "schedule": (
        rj.Borda(),
        partial(games, players=60, count=1500, schedule="matched"),
        partial(games, players=60, count=1500, schedule="random"),
    ),
}


def coverage(fit: rj.Fit, location: np.ndarray) -> float:
    """Of 95% intervals. The models' units differ, so each draw and the truth are given a mean of 0 and an sd of 1."""
    draws, truth = fit.draws["location"].reshape(-1, len(location))[:, fit.placed], location[fit.placed]
    draws, truth = ((x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True) for x in (draws, truth))
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    return float(np.mean((low <= truth) & (truth <= high)))


def accuracy(seeds: range, only: str) -> None:
    table(
        "data",
        *("wrong pairs: default", "on the honest alone", "Borda", "Plackett-Luce"),
        *("coverage: default", "Plackett-Luce", "converged", "seconds"),
    )
    for name, scene in (SCENES | SURVEYS).items():
        found = []
        for drawn in map(scene, seeds if only in name else ()):
            default = rj.Thurstonian()
            fit, seconds = timed(partial(rj.fit, default, drawn.data))
            honest = fit if (drawn.kind == "honest").all() else rj.fit(default, drawn.honest)
            fits = [
                fit,
                honest,
                rj.fit(rj.Borda(), drawn.data.without_features()),
                rj.fit(rj.PlackettLuce(), drawn.data),
            ]
            wrong = [each.consensus_distance_to(drawn.truth) for each in fits]
            found.append([*wrong, *(coverage(each, drawn.location) for each in fits[::3]), fit.converged, seconds])
        if found:
            # Every compiled kernel is mapped into memory, and Linux allows a process only 65,530 maps.
            jax.clear_caches()
            means = np.mean(found, axis=0)
            row(
                name,
                *(f"{x:,.1f}" for x in means[:4]),
                *(f"{x:.0%}" for x in means[4:7]),
                f"{np.median(found, 0)[7]:.1f}",
            )


@cache
def passed(model: Model, scene: Callable[[int], Crowd], seed: int) -> dict[str, bool]:
    return dict(rj.fit(model, scene(seed).data).checks[["check", "passed"]].to_numpy())


def alarms(check: str, seeds: range) -> tuple[float, float]:
    """The shares of simulations in which a check fails, with its fault and without it."""
    model, *scenes = FAULTS[check]
    faulty, clean = (float(np.mean([not passed(model, scene, seed)[check] for seed in seeds])) for scene in scenes)
    return faulty, clean


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["accuracy", "checks"])
    parser.add_argument("--seeds", nargs=2, type=int, default=(1000, 20))
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    seeds = range(arguments.seeds[0], sum(arguments.seeds))
    header()
    if "accuracy" in arguments.parts:
        accuracy(seeds, arguments.only)
    if "checks" in arguments.parts:
        table("check", "model", "fails with the fault", "fails without it")
        for check, (model, *_) in FAULTS.items():
            row(check, model.name, *(f"{x:.0%}" for x in alarms(check, seeds)))


if __name__ == "__main__":
    main()
