"""Importance sampling around a mode, with the diagnostic of Vehtari et al. (2024)."""

from typing import NamedTuple

import numpy as np
from scipy import special

from rankjax.inference.marginal.evaluation import Evaluator
from rankjax.inference.marginal.mode import Mode, triangular

MAX_PARETO_K = 0.7
# Proposals form Latin hypercubes of this size, which removes most of the error from a mean.
_STRATA = 64


class Proposal(NamedTuple):
    """centre + factor @ z, where each z is Student's, with one scale below 0 and another above (Geweke, 1989)."""

    centre: np.ndarray
    factor: np.ndarray
    #: (2, free), and (free,).
    scales: np.ndarray
    freedom: np.ndarray

    @classmethod
    def around(cls, evaluator: Evaluator, mode: Mode) -> "Proposal":
        """Each side has the scale of a normal that falls as far as the density does in two standard deviations.

        Where the two differ, the density is skewed, and gets heavier tails.
        """
        steps = 2 * np.vstack([-mode.factor.T, mode.factor.T, 0 * mode.position])
        values = evaluator.values(mode.position + steps)
        scales = np.sqrt(2 / np.clip(values[-1] - values[:-1], 0.3, 6)).reshape(2, -1)
        return cls(mode.position, mode.factor, scales, np.where(np.abs(np.log(scales)).max(axis=0) > 0.08, 5.0, 30.0))

    def draw(self, generator: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Points, and their log-density up to a constant."""
        shape = (-(-count // _STRATA), _STRATA, len(self.centre))
        strata = generator.random(shape).argsort(axis=1)
        uniform = ((strata + generator.random(shape)) / _STRATA).reshape(-1, shape[2])[:count]
        (below, above), share = self.scales, self.scales[0] / self.scales.sum(axis=0)
        left = uniform < share
        size = special.stdtrit(self.freedom, np.where(left, uniform / share, (1 - uniform) / (1 - share)) / 2)
        log_density = -np.log1p(size**2 / self.freedom) @ (self.freedom + 1) / 2
        return self.centre + (size * np.where(left, below, -above)) @ self.factor.T, log_density


class Pilot(NamedTuple):
    """A weighted sample from a proposal."""

    proposal: Proposal
    points: np.ndarray
    log_weight: np.ndarray

    @property
    def efficiency(self) -> float:
        return efficiency(self.log_weight)

    @property
    def usable(self) -> bool:
        return self.efficiency * len(self.points) > 30 and trusted(self.log_weight)

    def adapted(self) -> Proposal:
        """With the sample's mean and covariance, and heavier tails. A few points cannot take over."""
        ceiling = np.sort(self.log_weight)[-max(int(len(self.points) ** 0.5), 3 * self.points.shape[1])]
        weight = special.softmax(np.minimum(self.log_weight, ceiling))
        root = np.sqrt(weight)[:, None] * (self.points - weight @ self.points)
        scales, freedom = np.ones_like(self.proposal.scales), np.minimum(self.proposal.freedom, 8.0)
        return Proposal(weight @ self.points, triangular(root.T), scales, freedom)


def efficiency(log_weight: np.ndarray) -> float:
    """The effective sample size, as a share of the proposals."""
    return float(1 / (len(log_weight) * np.sum(special.softmax(log_weight) ** 2)))


def pareto_k(log_weight: np.ndarray) -> float:
    """The shape of a generalised Pareto distribution fitted to the largest weights (Zhang and Stephens, 2009)."""
    count = int(min(len(log_weight) / 5, 3 * len(log_weight) ** 0.5))
    largest = np.exp(np.sort(log_weight)[-count - 1 :] - log_weight.max())
    excess, size = np.maximum(largest[1:] - largest[0], 1e-100), 30 + int(count**0.5)
    rates = 1 / excess[-1] + (1 - np.sqrt(size / (np.arange(size) + 0.5))) / (3 * excess[int(count / 4 + 0.5) - 1])
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    rate = special.softmax(count * (np.log(-rates / shapes) - shapes - 1)) @ rates
    return float((count * np.log1p(-rate * excess).mean() + 5) / (count + 10))


def trusted(log_weight: np.ndarray) -> bool:
    """Where the weights are all nearly equal, the shape of their tail is mostly noise."""
    even = efficiency(log_weight) > 0.75 and special.softmax(log_weight).max() * len(log_weight) < 5
    return even or pareto_k(log_weight) < MAX_PARETO_K


def resample(log_weight: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """Systematically. Copies of a point stay together, so the usual effective size of a chain allows for them."""
    edges = np.cumsum(special.softmax(log_weight))
    return np.searchsorted(edges[:-1], (np.arange(count) + generator.random()) / count)


def tried(evaluator: Evaluator, proposal: Proposal, count: int, generator: np.random.Generator) -> Pilot:
    points, log_density = proposal.draw(generator, count)
    return Pilot(proposal, points, evaluator.values(points) - log_density)


def best_pilot(evaluator: Evaluator, mode: Mode, count: int, generator: np.random.Generator) -> Pilot:
    """Of at least so many points around the mode. A poor proposal is adapted, if it is not hopeless."""
    size, pilots = len(mode.position), [tried(evaluator, Proposal.around(evaluator, mode), count, generator)]
    enough = 20 * size
    while len(pilots) < 4 and size <= 60 and not ((last := pilots[-1]).usable and last.efficiency > 0.4):
        if last.efficiency * max(count, enough) < 5:
            break
        proposal = last.adapted() if len(last.points) >= enough else last.proposal
        pilots.append(tried(evaluator, proposal, max(count, enough), generator))
    return max(pilots, key=lambda pilot: (pilot.usable, pilot.efficiency))
