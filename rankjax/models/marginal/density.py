"""The marginal posterior's density.

    P(answer) = sum over nodes of  weight(node) * P(ranking | means / noise, kappa / noise)

An answer is a ranking that some rankers gave. A node is a ranker's side (honest or careless), noise and habit of tying.
The last two are integrated by the trapezoid rule, which is accurate beyond any power of the spacing for smooth tails.
"""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rankjax.kernels import shared_grid
from rankjax.kernels.mean import shared_mean
from rankjax.kernels.observation import utility_spread
from rankjax.kernels.priors import Prior
from rankjax.layout.tree import Tree
from rankjax.models.gibbs.careless import Careless
from rankjax.models.gibbs.state import Parameters
from rankjax.models.marginal.coordinates import Coordinates

#: The nodes of a noise and of a habit, at each level of refinement.
NODES = (9, 13, 19, 27, 39, 55, 79, 111, 159)
_HABIT_NODES = (7, 9, 13, 17, 23, 31, 41, 55, 71)


class Resolution(NamedTuple):
    """Positions in `shared_grid.POINTS` and `NODES`."""

    grid: int
    nodes: int


class Nodes(NamedTuple):
    """Of one quantity of a ranker, whose logarithm is a smooth function of the node's number."""

    values: Float[Array, " node"]
    #: They sum to 1 for each answer.
    weight: Float[Array, "node #answer"]


class Conditional(NamedTuple):
    """What is left to draw, given the parameters."""

    chances: Float[Any, "side noise habit answer"]
    log_noise: Float[Any, " noise"]
    log_habit: Float[Any, " habit"]
    #: The mean and variance of the rankers' mean log noise, and of their careless share.
    totals: Float[Array, "2 2"]
    #: Each answer's log-probability, or NaN if it is too small for the grid.
    terms: Float[Array, " answer"]


class Answers(eqx.Module):
    #: Among the leaves of all trees, and past the end for rankers who compared nothing.
    leaf: Int[Array | np.ndarray, " answer"]
    #: The power of its probability in the likelihood.
    weight: Float[Array | np.ndarray, " answer"]
    #: Its rankers' weights in the mean log noise and in the careless share: their sum, and that of their squares.
    shares: Float[Array | np.ndarray, "2 2 answer"]
    #: Its probability at random, where ties are unordered.
    at_random: Float[Array | np.ndarray, " answer"]


class Marginal(eqx.Module):
    coordinates: Coordinates
    #: Over cells: the different combinations of an item, a group and features within rankings.
    trees: Tree
    #: Each cell's item-group, and its features less its item's mean.
    item_group: Int[Array | np.ndarray, " cell"]
    features: Float[Array | np.ndarray, "feature cell"] | None
    answers: Answers
    resolution: Resolution = eqx.field(static=True)
    #: Rounding adds up over the rankings. So some need the tables by item in double precision, and many the walk too.
    size: Literal["few", "some", "many"] = eqx.field(static=True)
    #: The work that a device takes on best at once, in the seconds of a core.
    room: float = eqx.field(static=True)

    @property
    def _shape(self) -> tuple[int, int, int]:
        """The nodes at which the trees are walked. Without close ties, a careless ranker's answer needs none."""
        posterior, level = self.coordinates.posterior, self.resolution.nodes
        sides = 2 if posterior.attention is not None and "kappa" in posterior.priors else 1
        noises = NODES[level] if posterior.axes.get("noise") == "ranker" else 1
        return sides, noises, _HABIT_NODES[level] if "habit" in posterior.priors else 1

    @property
    def _walks(self) -> float:
        """The seconds for all nodes of all trees."""
        sides, noises, habits = self._shape
        walks = (2 + habits) / 3 * shared_grid.seconds(self.trees, self.resolution.grid)
        # Under close ties every node builds its own matrices for the integrals, however small the tree is.
        entries = len(self.trees.row) * shared_grid.POINTS[self.resolution.grid] ** 2
        return sides * noises * (walks + 8e-9 * habits * entries * ("kappa" in self.coordinates.posterior.priors))

    @property
    def cost(self) -> float:
        return 3e-5 + self._walks * (1.8 if self.size == "many" else 1)

    def finer(self, *, grid: bool = True, nodes: bool = True) -> "Marginal | None":
        level = Resolution(self.resolution.grid + grid, self.resolution.nodes + nodes)
        return (
            replace(self, resolution=level)
            if level.grid < len(shared_grid.POINTS) and level.nodes < len(NODES)
            else None
        )

    def __call__(self, free: Array) -> tuple[Array, Conditional]:
        posterior, answers, (_, noises, habits) = self.coordinates.posterior, self.answers, self._shape
        parameters, log_prior = self.coordinates.place(free)
        noise, habit = (
            _nodes(posterior.priors[name], parameters[name].hyper, count) if count > 1 else _ONE_NODE
            for name, count in (("noise", noises), ("habit", habits))
        )
        found = self._probabilities(parameters, jnp.exp(noise.values), jnp.exp(habit.values))
        if isinstance(careless := posterior.attention, Careless):
            own, total = careless.odds(parameters["careless_log_odds"].values, 1.0)
            random = found[1] if len(found) > 1 else jnp.broadcast_to(answers.at_random, found.shape[1:])
            found = jnp.stack([found[0], random]) * jnp.exp(jnp.stack([-total, own - total]))[:, None, None]
        found *= (noise.weight[:, None] * habit.weight[None])[None]
        probability = found.sum(axis=(0, 1, 2))
        log_probs = jnp.log(jnp.maximum(probability, 1e-300))

        chances = jnp.maximum(found, 1e-300)
        chances /= chances.sum(axis=(0, 1, 2), keepdims=True)
        by_noise, side = chances.sum(axis=(0, 2)), chances[1:].sum(axis=(0, 1, 2))
        mean = noise.values @ by_noise
        moments = jnp.array([[mean, noise.values**2 @ by_noise - mean**2], [side, side * (1 - side)]])
        totals = (moments * answers.shares).sum(axis=2)
        terms = jnp.where(probability > 1e-300, log_probs, jnp.nan)
        left = Conditional(chances.astype(jnp.float32), noise.values, habit.values, totals, terms)
        return log_prior + log_probs @ answers.weight, left

    def _probabilities(
        self, parameters: Parameters, noise: Array, habit: Array
    ) -> Float[Array, "side noise habit answer"]:
        posterior, shape, cells = self.coordinates.posterior, self._shape, len(self.item_group)
        spreading = posterior.spreading._replace(to_entries=lambda x: x[self.item_group], features=self.features)
        mean, scale = shared_mean(posterior.addends(parameters), spreading), jnp.ones(cells)
        if posterior.axes.get("noise") == "item":
            scale = spreading.to_entries(spreading.to_item_groups(jnp.exp(parameters["noise"].values)))
        signal, kappa = (np.array([1.0, 0.0])[: shape[0], None] / noise[None]).ravel(), None
        if "kappa" in parameters:
            own = habit[None] * utility_spread(noise)[:, None] if shape[2] > 1 else 1.0
            kappa = jnp.tile(jnp.exp(parameters["kappa"].values[0]) * own / noise[:, None], (shape[0], 1))
        grid = shared_grid.Grid(self.resolution.grid, narrow=True, single=self.size != "many")
        dtype = jnp.float32 if self.size == "few" else float

        def at_noise(tree: Tree, signal: Array, kappas: Array | None) -> Float[Array, "habit ranking"]:
            means = (signal * (mean - mean.mean())).astype(dtype)

            def at(kappa: Array | None) -> Array:
                value, exponent = shared_grid.probabilities(tree, grid, means, scale.astype(dtype), kappa)
                return value.astype(float) * jnp.exp(exponent.astype(float))

            # The habits share all that does not depend on kappa.
            return jax.vmap(at)(kappas) if shape[2] > 1 else at(None if kappas is None else kappas[0])[None]

        fits = self._walks <= self.room
        each = at_noise if fits else jax.checkpoint(at_noise)

        def at_nodes(tree: Tree) -> Array:
            return jax.lax.map(lambda x: each(tree, *x), (signal, kappa), batch_size=len(signal) if fits else None)

        found = jnp.moveaxis(jax.lax.map(at_nodes, self.trees), 0, 2).reshape(*shape, -1)
        return jnp.concatenate([found, jnp.ones((*shape, 1))], axis=-1)[..., self.answers.leaf]


_ONE_NODE = Nodes(np.zeros(1), np.ones((1, 1)))  # type: ignore[arg-type]


def _nodes(prior: Prior, hyper: Array, count: int) -> Nodes:
    """Evenly spaced for a log-normal prior, and otherwise ever wider apart, for tails that may be heavy."""
    distribution, standard = prior.at(hyper)[0], np.linspace(-1, 1, count) * (2.9 + 0.4 * count**0.5)
    stretched, slope = (
        (standard, 0 * standard) if prior.normal else (2 * np.sinh(standard / 2), np.log(np.cosh(standard / 2)))
    )
    centre, width = (jnp.zeros(()), jnp.ones(())) if prior.bounded else prior.rough_normal(distribution)
    free = centre.mean() + jnp.sqrt(jnp.mean(width**2) + centre.var()) * stretched
    values, jacobian = prior.constrained(distribution, free)
    values = jnp.clip(values, -11, 31)
    log_prior = jax.vmap(lambda x: prior.log_prob(distribution, jnp.full(prior.shape or 1, x)))(values)
    return Nodes(values, jax.nn.softmax(log_prior + (jacobian + slope)[:, None], axis=0))
