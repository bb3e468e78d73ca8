"""Simulated rankers who behave as real ones do. The benchmarks and the tests share them."""

from dataclasses import dataclass

import numpy as np

import rankjax as rj


@dataclass(frozen=True)
class Crowd:
    data: rj.Rankings
    location: np.ndarray
    #: For each ranker: "honest", "bloc", "random" or "reverse".
    kind: np.ndarray

    @property
    def truth(self) -> list[str]:
        return [self.data.items[at] for at in np.argsort(-self.location)]

    @property
    def honest(self) -> rj.Rankings:
        return self.data.take((self.kind == "honest")[self.data.ranker])


def crowd(
    seed: int,
    rankers: int = 100,
    items: int = 10,
    *,
    each: int = 1,
    shown: int | None = None,
    window: int | None = None,
    diversity: float = 0.4,
    bloc: float = 0,
    random: float = 0,
    reverse: float = 0,
    taste: float = 0,
    habits: float | None = None,
    position: float | None = None,
    camp: float = 0,
    divisive: float = 1,
) -> Crowd:
    """Rankers who give `each` rankings of `shown` items, which lie within `window` places of each other.

    `bloc`, `random` and `reverse` are shares of the rankers, and `camp` the share with other locations. `taste` is the
    spread of lasting tastes, `habits` that of the log readiness to tie, and `position` the mean bias for the first item
    shown. One middling item's noise is multiplied by `divisive`.
    """
    generator, count = np.random.default_rng(seed), rankers * each
    location, ranker = generator.normal(size=items), np.repeat(np.arange(rankers), each)
    order, item = np.argsort(location), np.tile(np.arange(items), (count, 1)) if window is None else None
    if window is not None:
        near = generator.random((count, window + 1)).argsort(axis=1)[:, :shown]
        item = order[generator.integers(items - window, size=(count, 1)) + near]
    elif shown is not None:
        item = generator.permuted(item, axis=1)[:, :shown]
    sizes = [round(share * rankers) for share in (bloc, random, reverse)]
    kind = generator.permutation(np.repeat(["bloc", "random", "reverse", "honest"], [*sizes, rankers - sum(sizes)]))
    mean = location + (generator.random((rankers, 1)) < camp) * generator.normal(0, 1.5, items)
    mean = np.select([kind[:, None] == "random", kind[:, None] == "reverse"], [0, -mean], mean)
    mean = (mean + generator.normal(0, taste, (rankers, items)))[ranker[:, None], item]
    first = np.broadcast_to(np.arange(item.shape[1]) == 0, item.shape)
    if position is not None:
        mean = mean + first * generator.normal(position, 0.4, rankers)[ranker, None]
    noise = generator.lognormal(0, diversity, rankers)[ranker, None] * np.where(item == order[items // 2], divisive, 1)
    utility = generator.normal(mean, noise)
    by_place = np.argsort(-utility, axis=1)
    apart = np.ones(item.shape, bool)
    if habits is not None:
        kappa = generator.lognormal(-1.5, habits, rankers)[ranker, None]
        gap = -np.diff(np.take_along_axis(utility, by_place, axis=1))
        apart[:, 1:] = gap > kappa * generator.exponential(size=gap.shape)
    rank = np.take_along_axis(apart.cumsum(axis=1), by_place.argsort(axis=1), axis=1)
    # A bloc leaves the items in the form's order.
    rank = np.where(kind[ranker, None] == "bloc", item + 1, rank)
    long = {"ranking": np.repeat(np.arange(count), item.shape[1]), "item": item.ravel(), "rank": rank.ravel()}
    features = {} if position is None else {"first": first.ravel()}
    data = rj.Rankings.from_long(**long, ranker=np.repeat(ranker, item.shape[1]), features=features, unranked="absent")
    return Crowd(data, location[np.array(data.items, int)], kind)


def games(seed: int, players: int, count: int, schedule: str) -> Crowd:
    """Games without rankers: "random", "matched" by strength, a "ladder" of neighbours, "divisions" or "swiss"."""
    generator = np.random.default_rng(seed)
    location = -np.sort(generator.normal(0, players / 8 if schedule == "ladder" else 1.5, players))

    def won(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        ahead = location[first] - location[second] > generator.normal(0, 2**0.5, len(first))
        return np.where(ahead, [first, second], [second, first])

    if schedule == "swiss":
        score, rounds = np.zeros(players), []
        for _ in range(2 * count // players):
            rounds.append(won(*np.argsort(score + generator.random(players)).reshape(-1, 2).T))
            score[rounds[-1][0]] += 1
        winner, loser = np.hstack(rounds)
    else:
        step = generator.integers(1, {"ladder": 2, "matched": max(5, players // 100)}.get(schedule, players), count)
        first = generator.integers(players - step * (schedule in ("ladder", "matched")))
        second = (first + step) % players
        if schedule == "divisions":
            # One game in twenty is against the next division.
            size = players // 4
            start = first // size * size
            across = (generator.random(count) < 0.05) & (start + size < players)
            second = start + across * size + (first + 1 + step % (size - 1)) % size
        winner, loser = won(first, second)
    names = [f"player {number}" for number in range(players)]
    return Crowd(rj.Rankings.from_pairs(winner, loser, names), location, np.full(len(winner), "honest"))


def survey(seed: int, rankers: int, items: int) -> Crowd:
    """Half of the population likes the items one way and half another. The sample is 80% of the first kind."""
    generator = np.random.default_rng(seed)
    location, difference = generator.normal(0, 1, items), generator.normal(0, 0.3, items)
    rare = generator.random(rankers) < 0.2
    weights = np.where(rare, 2.5, 0.625) * generator.lognormal(0, 0.3, rankers)
    utility = generator.normal(location + np.where(rare, 1, -1)[:, None] * difference)
    return Crowd(rj.Rankings.from_scores(utility, weights=weights), location, np.full(rankers, "honest"))
