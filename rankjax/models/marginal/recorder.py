"""From points of the marginal posterior to the quantities that the Gibbs sampler records, the rankers' among them."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rankjax.inference.draws import CARELESS_NOISE, Draws, pool
from rankjax.inference.marginal.evaluation import Evaluator
from rankjax.inference.moments import Summary
from rankjax.kernels.observation import utility_spread
from rankjax.models.gibbs import sampler
from rankjax.models.gibbs.careless import Careless
from rankjax.models.gibbs.noise import RankerNoise
from rankjax.models.gibbs.parts import Posterior
from rankjax.models.gibbs.state import State
from rankjax.models.gibbs.ties import CloseTies, TyingHabits
from rankjax.models.marginal.coordinates import Coordinates
from rankjax.models.marginal.density import Conditional

# Points in a compiled call, and the cells between two nodes from which a ranker is drawn.
_BATCH, _FINER = 256, 3
Values = dict[str, np.ndarray]


class Recorder:
    """The unit is the geometric mean of the rankers' noises.

    Where rankers are few, each is drawn at every point. Otherwise the unit is drawn from its normal limit.
    """

    def __init__(
        self,
        posterior: Posterior,
        answer: np.ndarray,
        share: np.ndarray | None,
        standardise: bool,
        *,
        shared_rows: bool,
    ) -> None:
        """`answer` is each ranker's. If they are few, `share` is their weight in the unit and the careless share."""
        self.quantities = {name: quantity for part in posterior.parts for name, quantity in part.quantities.items()}
        self._answer, self._share, self._standardise = answer, share, standardise
        self._own = tuple(name for name, quantity in self.quantities.items() if quantity.axes == ("ranker",))
        self.summarised = self._own if share is None else ()
        self._shared_rows = shared_rows
        self._dtype = jnp.result_type(float)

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
        strata = np.zeros(len(wanted), np.float32)
        strata[place] = np.random.default_rng([*seed, 0, 3]).permutation(len(place))

        def one(at: int, _: float, found: Conditional) -> tuple[np.ndarray, np.ndarray | None]:
            if not wanted[at]:
                return self.brief(found), None
            uniform = np.random.default_rng([*seed, at, 1]).random((2, len(self._answer)), np.float32)
            if self._shared_rows:
                # A row's few draws stand for all of its rankers, so each takes a stratum of its own.
                uniform[0] = (strata[at] + uniform[0]) / max(len(full), 1)
            return self.brief(found), _draw(found, self._answer, uniform)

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
        # Each point gets every count-th stratum, so that its own sample is even too.
        strata = (np.arange(size, dtype=np.float32).reshape(-1, count).T[generator.permutation(count)] + 0.5) / size
        uniform = np.stack([strata, generator.permuted(strata, axis=1)])[..., None]
        shared = {name: pool(draws.values[name])[chosen] for name in ("_unit", "kappa") if name in draws.values}

        def one(at: int, _: float, found: Conditional) -> Values:
            drawn = np.moveaxis(_draw(found, answers, uniform[:, at]), 0, 1)
            own = self._rankers(drawn, {name: values[at, None] for name, values in shared.items()})
            return own | {"careless": np.sum(found.chances[1:, ..., answers], axis=(0, 1, 2))[None]}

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

        def joined(*batches: np.ndarray) -> np.ndarray:
            """Integrals that are far off can send a scale past float32's range. The fit must live to warn of them."""
            values = np.concatenate(batches)[: len(points)]
            return np.where(np.isfinite(values), np.clip(values, -1e15, 1e15), values).astype(self._dtype)

        return jax.tree.map(joined, *parts)

    def _rankers(self, drawn: np.ndarray, shared: Values) -> Values:
        """From (sample, 3, ranker) log noises, sides and log habits."""
        noise, careless, unit = np.exp(drawn[:, 0]), drawn[:, 1], shared["_unit"][:, None]
        found = {"noise": noise * (1 + (CARELESS_NOISE - 1) * careless) / unit, "careless": careless}
        if "ranker_kappa" in self._own:
            found["ranker_kappa"] = shared["kappa"][:, None] * np.exp(drawn[:, 2]) * utility_spread(noise)
        return {name: found[name] for name in self._own}


def _draw(found: Conditional, answer: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """(3, ..., ranker) log noises, sides and log habits of rankers with these answers, from (2, ...) uniforms."""
    chances, (_, noises, habits, answers) = found.chances, found.chances.shape
    side, position = _inverse(chances.sum(axis=2), answer, uniform[0])
    drawn = [np.interp(position, np.arange(noises), found.log_noise), side, np.zeros(side.shape)]
    if habits > 1:
        given = (side * noises + position.round().astype(int)) * answers + answer
        position = _inverse(np.moveaxis(chances, 2, 0).reshape(1, habits, -1), given, uniform[1])[1]
        drawn[2] = np.interp(position, np.arange(habits), found.log_habit)
    return np.stack(drawn, dtype=np.float32)


def _inverse(chances: np.ndarray, column: np.ndarray, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The side, and the position among the nodes, at these quantiles of (side, node, column) chances.

    Between the nodes, the density is the square of the sinc interpolant of its root. That is positive, and far more
    accurate than the density's own interpolant, because the root is wider.
    """
    sides, nodes, columns = chances.shape
    fine = _FINER * (nodes - 1)
    sinc = np.sinc((np.arange(fine)[:, None] + 0.5) / _FINER - np.arange(nodes)).astype(np.float32)
    mass = (sinc @ np.sqrt(chances)).reshape(sides * fine, columns) ** 2 + np.float32(1e-30)
    edges = np.zeros((2 ** int(np.log2(len(mass)) + 1) + 1, columns), np.float32) + np.float32(np.inf)
    edges[0] = 0
    for row, values in enumerate(mass):
        np.add(edges[row], values, out=edges[row + 1])
    target = uniform * np.float32(1 - 1e-6) * edges[len(mass), column]
    place = np.broadcast_to(column, target.shape).astype(np.int64)
    for step in (2 ** np.arange(int(np.log2(len(mass))) + 1)[::-1] * columns).tolist():
        place += step * (edges.take(place + step) <= target)
    side, cell = np.divmod(place // columns, fine)
    return side, (cell + np.minimum((target - edges.take(place)) / mass.take(place), 1)) / _FINER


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
