"""From points of the marginal posterior to the quantities that the Gibbs sampler records, the rankers' among them."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import special

from rankjax.inference.draws import CARELESS_NOISE, Draws, pool
from rankjax.inference.marginal.evaluation import Evaluator
from rankjax.inference.moments import Summary
from rankjax.inference.sampling import SUMMARISED_PAST
from rankjax.kernels.observation import utility_spread
from rankjax.models.gibbs import sampler
from rankjax.models.gibbs.careless import Careless
from rankjax.models.gibbs.noise import RankerNoise
from rankjax.models.gibbs.parts import Posterior
from rankjax.models.gibbs.state import State
from rankjax.models.gibbs.ties import CloseTies, TyingHabits
from rankjax.models.marginal.coordinates import Coordinates
from rankjax.models.marginal.density import Conditional

_BATCH = 256
Values = dict[str, np.ndarray]


class Recorder:
    """Up to `SUMMARISED_PAST` rankers, each is drawn at every point, and the unit is the geometric mean of their noises.

    Past that, and where a row stands for many, the unit is drawn from its normal limit.
    """

    def __init__(self, posterior: Posterior, answer: np.ndarray, share: np.ndarray | None, standardise: bool) -> None:
        """`answer` is each ranker's, and `share` their weight in the unit and in the careless share, if they are few."""
        self.quantities = {name: quantity for part in posterior.parts for name, quantity in part.quantities.items()}
        self._answer, self._share, self._standardise = answer, share, standardise
        self._own = tuple(name for name, quantity in self.quantities.items() if quantity.axes == ("ranker",))
        self.summarised = self._own if share is None else ()
        self._dtype = jnp.result_type(float)

    @staticmethod
    def draws_all(rankers: int) -> bool:
        return rankers <= SUMMARISED_PAST

    def shapes(self, evaluator: Evaluator) -> dict[str, tuple[int, ...]]:
        found = self._shared(evaluator, np.zeros((1, sum(evaluator.density.coordinates.sizes.values()))), np.zeros(1))  # type: ignore[attr-defined]
        own = dict.fromkeys(self._own, self._answer.shape) | ({"careless_share": ()} if "careless" in self._own else {})
        return {name: values.shape[1:] for name, values in found.items()} | own

    def brief(self, extras: Conditional) -> np.ndarray:
        return np.array(extras.totals)

    def record(
        self, evaluator: Evaluator, points: np.ndarray, briefs: np.ndarray | None, full: np.ndarray, seed: list[int]
    ) -> Values:
        if not self._own:
            return self._shared(evaluator, points, np.zeros(len(points)))
        full = full if self._share is None else np.arange(len(points))
        needed, place = (full, np.arange(len(full))) if briefs is not None or self._share is not None else (None, full)
        wanted = np.isin(np.arange(len(points)), full) if needed is None else np.ones(len(full), bool)

        def one(at: int, _: float, found: Conditional) -> tuple[np.ndarray, np.ndarray | None]:
            if not wanted[at]:
                return self.brief(found), None
            generator, size = np.random.default_rng([*seed, at, 1]), len(self._answer)
            random = generator.random(size, np.float32), generator.standard_normal((2, size), np.float32)
            return self.brief(found), _draw(found, self._answer, *random)

        results = evaluator.each(points if needed is None else points[needed], one)
        drawn = np.array([results[at][1] for at in place], np.float32).reshape(len(full), 3, len(self._answer))
        if self._share is None:
            totals = np.array([brief for brief, _ in results]) if briefs is None else briefs
            normal = np.random.default_rng([*seed, 0, 2]).standard_normal((len(points), 2))
            log_unit, share = (totals[:, :, 0] + np.sqrt(np.maximum(totals[:, :, 1], 0)) * normal).T
        else:
            log_unit, share = (drawn[:, :2] * self._share).sum(axis=2).T
        shared = self._shared(evaluator, points, log_unit)
        if "careless" in self._own:
            shared["careless_share"] = np.clip(share, 0, 1).astype(self._dtype)
        own = self._rankers(drawn, {name: values[full] for name, values in shared.items()})
        return shared | {name: values.astype(self._dtype, copy=False) for name, values in own.items()}

    def summaries(self, evaluator: Evaluator, draws: Draws, points: np.ndarray) -> dict[str, Summary]:
        """Rankers who gave one answer get the same figures, from a stratified sample that all answers share."""
        if not self.summarised:
            return {}
        answers, answer = np.unique(self._answer, return_inverse=True)
        size = 2 ** int(np.log2(np.clip(2**23 / len(answers), 256, 2**13)))
        count = 2 ** int(np.log2(np.clip(0.5 / evaluator.density.cost, 16, size // 16)))
        chosen, generator = np.linspace(0, len(points) - 1, count).astype(int), np.random.default_rng(0)
        strata = generator.permuted(np.tile((np.arange(size) + 0.5) / size, (3, 1)), axis=1).reshape(3, count, -1, 1)
        uniform, normal = strata[0].astype(np.float32), special.ndtri(strata[1:]).astype(np.float32)
        shared = {name: pool(draws.values[name])[chosen] for name in ("_unit", "kappa") if name in draws.values}

        def one(at: int, _: float, found: Conditional) -> Values:
            drawn = np.moveaxis(_draw(found, answers, uniform[at], normal[:, at]), 0, 1)
            own = self._rankers(drawn, {name: values[at, None] for name, values in shared.items()})
            return own | {"careless": found.chances[1:, ..., answers].sum(axis=(0, 1, 2))[None]}

        samples, found = evaluator.each(points[chosen], one), {}
        for name in self.summarised:
            values = np.concatenate([each.pop(name) for each in samples])
            if name == "careless":
                figures = np.tile(values.mean(axis=0), (3, 1))
            else:
                figures = np.sort(values.T.copy())[:, (np.array([0.5, 0.025, 0.975]) * size).astype(int)].T
            median, low, high = figures[:, answer]
            found[name] = Summary(None, None, median, median, low, high)  # type: ignore[arg-type]
        return found

    def stored(self, evaluator: Evaluator, points: np.ndarray) -> Values:
        return self._in_batches(evaluator, points, np.zeros(len(points)))[1]

    def _shared(self, evaluator: Evaluator, points: np.ndarray, log_unit: np.ndarray) -> Values:
        return self._in_batches(evaluator, points, log_unit)[0]

    def _in_batches(self, evaluator: Evaluator, points: np.ndarray, log_unit: np.ndarray) -> tuple[Values, Values]:
        # The integrals' resolution plays no part, so it must not cause a compile.
        rows = [np.minimum(first + np.arange(_BATCH), len(points) - 1) for first in range(0, len(points), _BATCH)]
        coordinates = evaluator.density.coordinates  # type: ignore[attr-defined]
        parts = [evaluator.run(_record, coordinates, points[at], log_unit[at], self._standardise) for at in rows]
        return jax.tree.map(lambda *x: np.concatenate(x)[: len(points)].astype(self._dtype), *parts)

    def _rankers(self, drawn: np.ndarray, shared: Values) -> Values:
        """From (sample, 3, ranker) log noises, sides and log habits."""
        noise, careless, unit = np.exp(drawn[:, 0]), drawn[:, 1], shared["_unit"][:, None]
        found = {"noise": noise * (1 + (CARELESS_NOISE - 1) * careless) / unit, "careless": careless}
        if "ranker_kappa" in self._own:
            found["ranker_kappa"] = shared["kappa"][:, None] * np.exp(drawn[:, 2]) * utility_spread(noise)
        return {name: found[name] for name in self._own}


def _draw(found: Conditional, answer: np.ndarray, uniform: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """(3, ..., ranker) log noises, sides and log habits of rankers with these answers.

    Each takes a node by its chance, and moves off it at random. The moves would add to the variance, so the result is
    shrunk towards the mean until that is the nodes' own again.
    """
    chances, shape = found.chances, found.chances.shape[:3]
    node = np.zeros(np.broadcast_shapes(uniform.shape, answer.shape), np.int16)
    for edge in np.cumsum(chances.reshape(-1, chances.shape[-1]), axis=0)[:-1]:
        node += edge[answer] < uniform
    side, rest = np.divmod(node, shape[1] * shape[2])
    drawn, among = [], side * np.int32(chances.shape[-1]) + answer
    for own, values, other, move in zip(np.divmod(rest, shape[2]), found[1:3], (2, 1), normal, strict=True):
        if len(values) == 1:
            drawn.append(np.zeros(node.shape, np.float32))
            continue
        weight, number = chances.sum(axis=other) + 1e-30, np.arange(len(values), dtype=np.float32)[:, None]
        mean = (weight * number).sum(axis=1) / weight.sum(axis=1)
        variance = (weight * (number - mean[:, None]) ** 2).sum(axis=1) / weight.sum(axis=1)
        mean, shrink = mean.take(among), np.sqrt(variance / (variance + 0.25)).take(among)
        position = mean + shrink * (own + move / 2 - mean)
        below = np.clip(position.astype(np.int16), 0, len(values) - 2)
        drawn.append(np.float32(values)[below] + np.float32(np.diff(values))[below] * np.clip(position - below, 0, 1))
    return np.stack([drawn[0], side, drawn[1]], dtype=np.float32)


def _record(coordinates: Coordinates, points: Array, log_unit: Array, standardise: bool) -> tuple[dict, dict]:
    """What is reported but for the rankers' own quantities, and what is stored."""
    posterior = coordinates.posterior

    def one(free: Array, log_unit: Array) -> tuple[dict[str, Array], dict[str, Array]]:
        parameters, extra = coordinates.place(free)[0], {}
        state, observation = State(jnp.zeros(0), parameters, {}), posterior.observation
        if isinstance(observation, TyingHabits):
            observation = CloseTies(observation.bound, observation.prior)
        parts = [*posterior.terms, observation]
        if isinstance(posterior.noise, RankerNoise):
            extra = {"_unit": jnp.exp(log_unit * standardise), "_noise_hyper": parameters["noise"].hyper}
        else:
            parts, log_unit = [*parts, posterior.noise], posterior.noise.log_unit(parameters, posterior.lattice)
        if isinstance(posterior.attention, Careless):
            extra["_random_share"] = posterior.attention.random_share(parameters, posterior.lattice)
        recorded = sampler.record_parts(state, posterior, parts, log_unit if standardise else None) | extra
        stored = {name: x.values for name, x in parameters.items() if posterior.axes.get(name) != "ranker"}
        return recorded, stored | {f"{name}_hyper": parameters[name].hyper for name in posterior.priors}

    return jax.vmap(one)(points, log_unit)
