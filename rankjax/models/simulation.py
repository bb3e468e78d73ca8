"""Rankings from the Thurstonian model, with the truth behind them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from rankjax.data import ragged
from rankjax.data.cells import labels
from rankjax.data.entries import Entries
from rankjax.data.errors import InputError
from rankjax.data.limits import check_memory
from rankjax.data.rankings import Rankings
from rankjax.models.predictive import ranks_of
from rankjax.runtime.random import host_generator


@dataclass(frozen=True)
class Simulation:
    data: Rankings
    #: In the data's order of items and of rankers.
    location: np.ndarray
    noise: np.ndarray

    @property
    def truth(self) -> list[str]:
        """The items by true location, first to last."""
        return [self.data.items[index] for index in np.argsort(-self.location)]


def simulate(
    key: PRNGKeyArray,
    rankers: int = 100,
    items: int | Sequence[Any] = 10,
    *,
    location: ArrayLike | None = None,
    noise: ArrayLike | None = None,
    spread: float = 1.0,
    diversity: float = 0.5,
    kappa: float | None = None,
    shown: int | None = None,
    top: int | None = None,
) -> Simulation:
    """One ranking from each ranker.

    Args:
        items: their number, or their names.
        location, noise: for each item, and each ranker. By default they are drawn from Normal(0, spread) and
            LogNormal(0, diversity).
        kappa: if given, neighbours a gap apart tie with probability exp(-gap / kappa).
        shown: if given, each ranker sees this many random items, and the rest are absent.
        top: if given, each ranker lists this many items, and the rest are unranked below.
    """
    count = int(items) if isinstance(items, (int, np.integer)) else len(items)
    if rankers < 1 or count < 2 or not min(spread, diversity, kappa or 0) >= 0:
        raise InputError("a simulation needs a ranker, two items, and no negative spread, diversity or kappa")
    if (shown is not None and (top is not None or not 2 <= shown <= count)) or (
        top is not None and not 1 <= top <= count
    ):
        raise InputError(f"give either shown, from 2 to {count}, or top, from 1 to {count}")
    length = shown or count
    check_memory(f"simulating {rankers:,} rankings of {length:,} items", 80 * rankers * length + 200 * count)
    names = (
        tuple(f"item{number + 1}" for number in range(count)) if isinstance(items, (int, np.integer)) else labels(items)
    )
    generator = host_generator(key)
    means = generator.normal(0, spread, count) if location is None else np.asarray(location, float)
    noises = generator.lognormal(0, diversity, rankers) if noise is None else np.asarray(noise, float)
    if means.shape != (count,) or noises.shape not in ((), (rankers,)):
        raise InputError(f"expected {count} locations, and one noise or {rankers}")
    noises = np.broadcast_to(noises, rankers)
    item = _subsets(generator, rankers, count, length).ravel()
    rank = ranks_of(generator.normal(means[item].reshape(rankers, length), noises[:, None]), generator, kappa)
    order = np.argsort(rank, axis=1)
    item, rank = (np.take_along_axis(values.reshape(order.shape), order, axis=1) for values in (item, rank))
    listed = (rank <= rank[:, (top or length) - 1, None]).ravel()
    row = ragged.owners(np.full(rankers, length))
    entries = Entries(
        names, rankers, row[listed], item.ravel()[listed], rank.ravel()[listed], distinct=True, declared=True
    )
    return Simulation(Rankings.from_entries(entries, unranked="below" if top else "absent"), means, noises)


def _subsets(generator: np.random.Generator, rankers: int, count: int, length: int) -> np.ndarray:
    """Floyd's algorithm, whose cost does not grow with the number of items."""
    if length**2 > count:
        everything = np.tile(np.arange(count, dtype=np.int32), (rankers, 1))
        return everything if length == count else generator.permuted(everything, axis=1)[:, :length]
    chosen = np.empty((rankers, length), np.int32)
    for place, last in enumerate(range(count - length, count)):
        draw = generator.integers(last + 1, size=rankers)
        chosen[:, place] = np.where((chosen[:, :place] == draw[:, None]).any(axis=1), last, draw)
    return chosen
