"""Simulated people with tastes, camps and attributes. The benchmarks and the tests share them."""

from dataclasses import dataclass

import numpy as np

import rankjax as rj


@dataclass(frozen=True)
class Population:
    data: rj.Rankings
    #: In the fit's units: the population's locations, each camp's, and each ranker's (ranker, item) utilities.
    location: np.ndarray
    camp_location: np.ndarray
    utility: np.ndarray
    camp: np.ndarray
    #: What the rankers whose attribute "side" is "a" add to each item, over those for whom it is "b".
    difference: np.ndarray


def population(
    seed: int,
    rankers: int = 400,
    items: int = 8,
    *,
    factors: int = 2,
    shares: tuple[float, ...] = (1.0,),
    effect: float | None = None,
    each: int = 1,
    shown: int | None = None,
    kappa: float = 0.0,
) -> Population:
    """With an `effect`, rankers have a "side" with effects of that size, and an "age" and a "region" with none.

    With a `kappa`, complete rankings have close ties.
    """
    generator = np.random.default_rng(seed)
    location, scale = generator.normal(0, 0.8, items), generator.lognormal(0, 0.25, items)
    loadings, offsets = generator.normal(0, 0.6, (factors, items)), generator.normal(0, 1.4, (len(shares), items))
    offsets -= np.array(shares) @ offsets
    camp, side = generator.choice(len(shares), rankers, p=shares), np.arange(rankers) % 2
    difference = (effect or 0) * generator.normal(size=items)
    utility = location + offsets[camp] + (0.5 - side[:, None]) * difference
    utility += generator.normal(size=(rankers, factors)) @ loadings
    covariance = loadings.T @ loadings + np.outer(difference, difference) / 4 + np.diag(scale**2)
    noise = scale
    if each > 1:
        utility += scale * generator.normal(size=utility.shape)
        noise, covariance = (
            np.repeat(generator.lognormal(0, 0.4, (rankers, 1)), each, axis=0),
            covariance + np.eye(items),
        )
    scores = generator.normal(np.repeat(utility, each, axis=0), noise)
    scores[generator.random(scores.shape).argsort(axis=1) >= (shown or items)] = np.nan
    if kappa:
        order = np.argsort(scores)
        untied = generator.random((len(scores), items - 1)) > np.exp(-np.diff(np.sort(scores)) / kappa)
        np.put_along_axis(scores, order, np.pad(untied.cumsum(axis=1), ((0, 0), (1, 0))), axis=1)
    data = rj.Rankings.from_scores(scores, rankers=np.repeat(np.arange(rankers) + 1, each))
    if effect is not None:
        age = np.where(generator.random(rankers) < 0.05, np.nan, generator.integers(18, 80, rankers))
        region = generator.choice(["north", "south", "east", "west"], rankers)
        data = data.with_ranker_attributes({"side": np.array(["a", "b"])[side], "age": age, "region": region})
    centring = np.eye(items) - 1 / items
    camp_location, within = (location + offsets) @ centring, np.trace(centring @ covariance)
    # As in a fit, a camp whose utilities spread far more widely than the others' is shrunk.
    stretch = ((camp_location**2).sum(axis=1) + within) ** -0.5
    stretch = np.minimum(1.25 * stretch / (shares @ stretch), 1)
    stretch /= shares @ stretch
    camp_location *= stretch[:, None]
    location = shares @ camp_location
    variance = shares @ (within * stretch**2 + ((camp_location - location) ** 2).sum(axis=1))
    report = centring / np.sqrt(variance / (items - 1))
    reported = (location, camp_location, stretch[camp, None] * utility)
    return Population(data, *(x @ report for x in reported), camp, difference @ report)
