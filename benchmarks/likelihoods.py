"""The likelihood models and Kemeny beside their peers, from arrays in memory to the result.

python benchmarks/likelihoods.py
"""

import math
from collections.abc import Callable
from typing import Any

import choix
import corankco
import evalica
import jax
import numpy as np
from common import KEY, first_and_warm, header, row, table, timed
from corankco.algorithms.exact.exactalgorithmpulp import ExactAlgorithmPulp
from winning.ratings.nway import order_loglik

import rankjax as rj
from rankjax.data import pairs
from rankjax.inference import ordering
from rankjax.models.base import Model

RNG = np.random.default_rng(0)


def race(job: str, ours: Callable[[], Any], peer: str, theirs: Callable[[], Any], repeats: int = 2) -> tuple[Any, Any]:
    their_result, their_first, their_warm = first_and_warm(theirs, repeats)
    result, first, warm = first_and_warm(ours)
    row(job, warm, first, peer, min(their_first, their_warm), min(their_first, their_warm) / warm)
    return result, their_result


def fitted(model: Model, orders: np.ndarray) -> Callable[[], rj.Fit]:
    def run() -> rj.Fit:
        fit = rj.fit(model, rj.Rankings.from_orders(orders, unranked="absent"))
        assert fit.converged and len(fit.items)  # noqa: PT018
        return fit

    return run


def normal() -> None:
    location, scale = RNG.normal(0, 0.7, 10), RNG.lognormal(0, 0.3, 10)
    orders = np.argsort(-RNG.normal(location, scale, (5000, 10)), axis=1)
    listed = orders.tolist()
    for method in ("exact", "mcem"):
        race(
            f"Normal RUM, 5000 x 10, {method}",
            fitted(rj.NormalRUM(method), orders),
            "choix, Plackett-Luce",
            lambda: choix.ilsr_rankings(10, listed),
        )
    data = jax.device_put(rj.Rankings.from_orders(orders))
    both = jax.jit(jax.value_and_grad(lambda *arguments: rj.functional.normal_log_prob(*arguments).sum(), (0, 1)))
    race(
        "Normal likelihood and gradient, 5000 x 10",
        lambda: both(location, scale, data),
        "winning",
        lambda: [order_loglik(location, scale, o) for o in orders],
        1,
    )


def ties_and_length() -> None:
    generator = np.random.default_rng(2)
    scores = generator.normal(3 + generator.normal(0, 0.6, 13), generator.lognormal(0, 0.2, 13), (600, 13))

    def items(model: Model, table: np.ndarray) -> Callable[[], Any]:
        return lambda: rj.fit(model, rj.Rankings.from_scores(table)).items

    rated, exact = (items(rj.NormalRUM(), x) for x in (np.clip(scores.round(), 1, 5), scores))
    race("Normal RUM, 600 x 13 on a five-point scale", rated, "the same without ties", exact)
    long, short = (items(rj.PlackettLuce(), generator.random((1, size))) for size in (20_000, 2000))
    race("Plackett-Luce, one ranking of 20,000", long, "one of 2000", short)


def million_pairs(items: int, peers: tuple[str, ...], rng: np.random.Generator) -> None:
    worth, left = rng.normal(size=items), rng.integers(items, size=1_000_000)
    right = (left + rng.integers(1, items, size=len(left))) % items
    won = rng.gumbel(worth[left]) > rng.gumbel(worth[right])
    winners, losers = np.where(won, left, right), np.where(won, right, left)
    arguments = winners.tolist(), losers.tolist(), [evalica.Winner.X] * len(left)

    def ours() -> Any:
        return rj.fit(rj.PlackettLuce(), rj.Rankings.from_pairs(winners, losers)).items

    def dense() -> np.ndarray:
        wins = np.bincount(winners * items + losers, minlength=items**2).reshape(items, items)
        return choix.ilsr_pairwise_dense(wins.astype(float))

    theirs = {"evalica": lambda: evalica.bradley_terry(*arguments), "choix, dense": dense}
    for peer in peers:
        race(f"1,000,000 pairs of {items}", ours, peer, theirs[peer])


def luce() -> None:
    worth, shown = RNG.normal(size=100), RNG.random((100_000, 100)).argsort(axis=1)[:, :10]
    orders = np.take_along_axis(shown, np.argsort(-RNG.gumbel(worth[shown]), axis=1), axis=1)
    listed = orders.tolist()
    fit, theirs = race(
        "Plackett-Luce, 100,000 x 10 of 100",
        fitted(rj.PlackettLuce(), orders),
        "choix",
        lambda: choix.ilsr_rankings(100, listed),
        1,
    )
    assert np.abs(fit.estimate.location - theirs).max() < 0.005

    million_pairs(200, ("evalica", "choix, dense"), RNG)
    million_pairs(3000, ("evalica",), np.random.default_rng(1))

    many = rj.simulate(KEY, 500_000, 100_000, spread=0.5, shown=4).data
    fit, seconds = timed(lambda: rj.fit(rj.PlackettLuce(), many))
    row(f"Plackett-Luce, 500,000 x 4 of 100,000 (converged: {fit.converged})", "", seconds, "", "", "")


def kemeny() -> list[str]:
    # A tie in the consensus costs a whole pair, so the peer's optimum is an ordinary Kemeny order.
    scheme, notes = corankco.ScoringScheme.get_pseudodistance_scoring_scheme(), []
    for items, peer, name in (
        (30, ExactAlgorithmPulp(), "corankco, exact"),
        (300, corankco.BioConsert(), "BioConsert"),
    ):
        orders = np.argsort(-RNG.normal(RNG.normal(0, 0.5, items), 1, (21, items)), axis=1)

        def theirs(orders: np.ndarray = orders, peer: Any = peer) -> Any:
            dataset = corankco.Dataset.from_raw_list([[{item} for item in order] for order in orders.tolist()])
            return peer.compute_consensus_rankings(dataset, scheme, return_at_most_one_ranking=True)

        fit, found = race(f"Kemeny, 21 x {items}", fitted(rj.Kemeny(), orders), name, theirs)
        order = np.array([element.value for tier in found.consensus_rankings[0] for element in tier])
        notes.append(
            f"Kemeny, {items} items: {fit.estimate.scores}; "
            f"the peer's score is {ordering.score(pairs.wins(fit.data), order):.0f}"
        )
    return notes


def accuracy() -> None:
    table("equal items", "error in the log-probability: rankjax", "winning")
    for count in (10, 50, 200):
        exact, order = -math.lgamma(count + 1), list(range(count))
        ours = rj.functional.normal_log_prob(np.zeros(count), 1.0, rj.Rankings.from_orders([order]))[0]
        row(
            count,
            abs(float(ours) - exact),
            abs(float(order_loglik(np.zeros(count), np.ones(count), order)[0]) - exact),
        )


if __name__ == "__main__":
    header("choix", "evalica", "corankco", "winning")
    table("job", "rankjax s", "first call s", "peer", "peer s", "speed-up")
    normal()
    ties_and_length()
    luce()
    print("", *kemeny(), sep="\n")
    accuracy()
