"""A run from start to end: find the mode, choose a sampler, draw until converged, and check the integrals."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from jaxtyping import PRNGKeyArray

from rankjax.data.errors import InputError
from rankjax.inference.convergence import MAX_ERROR, Verdict, judge
from rankjax.inference.draws import INTERNAL, Draws, Quantity, pool
from rankjax.inference.marginal import importance, integrals, nuts
from rankjax.inference.marginal.evaluation import GRADIENT, TRIFLE, Density, Evaluator
from rankjax.inference.marginal.importance import Pilot, Proposal
from rankjax.inference.marginal.mode import Mode, find_modes, settled
from rankjax.inference.marginal.nuts import Nuts
from rankjax.inference.moments import Summary
from rankjax.inference.options import Options
from rankjax.inference.sampling import LeaveRouteError, Run, check_priors, warmup_length
from rankjax.inference.trace import Trace
from rankjax.runtime import progress
from rankjax.runtime.checkpoint import Snapshot
from rankjax.runtime.placement import Placement
from rankjax.runtime.random import draw_seeds, host_generator

# The draws of each of four chains in the first round, where they are cheap and where they are dear, and the most kept.
_FIRST_CHEAP, _FIRST_DEAR, _MOST_DRAWS = 400, 204, 2000
_LEAST_PROPOSALS, _MOST_FAILURES, _MOST_DIVERGENT, _CAP = 256, 3, 0.01, 20_000
# The seconds on one core that compiling NUTS takes.
_COMPILING = 6.0
_FREE = "_free"


class Recorder(Protocol):
    """Turns points into the model's quantities."""

    quantities: dict[str, Quantity]
    #: Those that have running summaries, and only a thinned sample of draws.
    summarised: tuple[str, ...]

    def shapes(self, evaluator: Evaluator) -> dict[str, tuple[int, ...]]: ...

    def brief(self, extras: Any) -> np.ndarray:
        """What `record` needs of an evaluation at every draw."""

    def record(
        self, evaluator: Evaluator, points: np.ndarray, briefs: np.ndarray | None, full: np.ndarray, seed: list[int]
    ) -> dict[str, np.ndarray]:
        """By point, but the summarised quantities only at the positions `full`."""

    def summaries(self, evaluator: Evaluator, draws: Draws, points: np.ndarray) -> dict[str, Summary]: ...

    def stored(self, evaluator: Evaluator, points: np.ndarray) -> dict[str, np.ndarray]:
        """Parameters by their names in a stored state, for another fit to start from."""


@dataclass(frozen=True)
class Job:
    density: Density
    recorder: Recorder
    placement: Placement
    #: (start, free) points from which to seek the mode, and a guess at the standard deviations there.
    starts: np.ndarray
    scale: np.ndarray
    #: Stored with the draws. The function gives what else is, for the density as it is by then.
    structure: dict[str, Any]
    fingerprint: dict[str, list[float]]
    describe: Callable[[Any], dict[str, Any]]
    #: A run to carry on, and the stored sampler of one on other data, in the same coordinates.
    stored: Snapshot | None
    earlier: Snapshot | None
    #: The run is left once it expects to take more seconds of one core than this. None never leaves.
    budget: float | None


def expected_seconds(cost: float, size: int, *, nearly_normal: bool) -> float:
    """On one core, for a density of this cost and number of parameters."""
    search = GRADIENT * (60 + 4 * size) * cost
    return search + (1200 * cost if nearly_normal else _nuts_seconds(cost, size))


def _nuts_seconds(cost: float, size: int) -> float:
    return _COMPILING + 4 * 600 * nuts.USUAL_STEPS * (size / 10) ** 0.25 * GRADIENT * cost


def sample(job: Job, key: PRNGKeyArray, options: Options) -> Run:
    return _Runner(job, key, options).finish()


class _Runner:
    """A checkpoint may be written between any two evaluations. It holds the run as it last stood between stages."""

    def __init__(self, job: Job, key: PRNGKeyArray, options: Options) -> None:
        self.job, self.options = job, options
        saved, interrupted = job.stored or {}, options.checkpoint.next_stage(job.placement) is not None
        if saved:
            check_priors(saved["fingerprint"], job.fingerprint, options, interrupted)
        self.evaluator, self.worked, self.expected = Evaluator(job.density, job.placement.device, self._tick), 0, 0
        self.seed = saved.get("seed") or draw_seeds(host_generator(key)).tolist()
        self.chains = saved.get("chains") or options.chains or 4
        self.quantities, self.shapes = job.recorder.quantities | {_FREE: INTERNAL}, {_FREE: job.scale.shape}
        self.shapes |= job.recorder.shapes(self.evaluator)
        self.quantities = {name: self.quantities.get(name, Quantity()) for name in self.shapes}
        #: What each refinement so far was meant to remove.
        self.errors: list[float] = saved.get("errors", [])
        #: Whether the integrals are beyond refining. One short round then gives a result to warn of.
        self.unsound = False
        self.modes = [Mode(**mode) for mode in saved.get("modes", ())]
        self._restart()
        #: How often importance sampling has failed, and its efficiency.
        self.failures, self.share = saved.get("failures", 0), 1.0
        done, warmed = (options.resume.snapshot[name] if options.resume else 0 for name in ("count", "warmup"))
        self.cap = done + warmed + (options.max_sweeps or _CAP)
        if saved.get("sampler"):
            self._restore(saved)
            if options.draws and not interrupted:
                self._plan(done + options.draws * self.trace.stride, self.trace.count + options.draws)

    def _restart(self) -> None:
        self.sampler: Proposal | Nuts | None = None
        self.trace = Trace(self.shapes, self.chains, 0, self.job.recorder.summarised, sparse_most=100)
        #: The iterations of each chain: in the warm-up, since then, and at the end of the round.
        self.warmup = self.count = self.end = 0
        self.log_weight, self.divergences = np.zeros(0), 0

    def finish(self) -> Run:
        options = self.options
        while True:
            self.kept = self._snapshot()
            if self.sampler is None:
                self._prepare()
            self._draw()
            if self.count < self.end or self.sampler is None:
                continue
            self.kept = self._snapshot()
            final = self.unsound or bool(options.draws) or self.warmup + self.count + self.trace.period > self.cap
            verdict = judge(self.trace.get, self._judged(), {}, final=final)
            if final or not verdict.problems or verdict.apart:
                progress.begin("checking the integrals")
                error = integrals.error(self.evaluator, pool(self.trace.get(_FREE)))
                if error <= MAX_ERROR or self.unsound or not self._refine(pool(self.trace.get(_FREE)), error):
                    return self._finished(verdict, error)
                self._restart()
            else:
                more = np.clip(1.1 * verdict.shortfall, 1.25, 3)
                self._plan(min(int(self.count * more), self.cap - self.warmup), 0)

    def _judged(self) -> dict[str, Quantity]:
        """Given the points, the rankers' draws are independent."""
        return {name: quantity for name, quantity in self.quantities.items() if "ranker" not in quantity.axes}

    def _prepare(self) -> None:
        """Choose the sampler, and plan the first round."""
        job, generator = self.job, self._generator(0)
        earlier = None if job.earlier is None or self.modes or self.failures else _sampler(job.earlier)
        if isinstance(earlier, Nuts):
            position = earlier.position[np.arange(self.chains) % len(earlier.position)]
            self.sampler, self.warmup = self._warm_up(earlier._replace(position=position), generator)
        elif (
            earlier
            and (pilot := importance.tried(self.evaluator, earlier, 64, generator)).usable
            and pilot.efficiency > 0.5
        ):
            self.sampler, self.share = earlier, pilot.efficiency
        else:
            pilot, typical = self._explore(generator)
            by_nuts = _nuts_seconds(self.evaluator.density.cost, len(job.scale))
            quicker = 1000 * self.evaluator.density.cost / pilot.efficiency < by_nuts
            usable = pilot.usable and quicker and len(self.modes) == 1 and self.failures < _MOST_FAILURES
            if usable or self.unsound:
                self.sampler, self.share = pilot.proposal, 1.0 if self.unsound else pilot.efficiency
            else:
                self._expect(by_nuts)
                near = generator.permutation(typical)[np.arange(self.chains) % len(typical)]
                near[1 : len(self.modes)] = np.array([mode.position for mode in self.modes])[1 : self.chains]
                self.sampler, self.warmup = self._warm_up(Nuts(near, self.modes[0].factor, 0.5), generator)
        dear = isinstance(self.sampler, Proposal) and 1000 * self.evaluator.density.cost / self.share > 2 * TRIFLE
        first = min(max((_FIRST_DEAR if dear else _FIRST_CHEAP) * 4 // self.chains, 100), self.cap - self.warmup)
        self._plan(self.options.draws or first, self.options.draws or 0)

    def _explore(self, generator: np.random.Generator) -> tuple[Pilot, np.ndarray]:
        """Find the modes, a proposal and some typical points, and refine the integrals until they suit those."""
        self._begin("finding the posterior's mode", GRADIENT * (60 + 4 * len(self.job.scale)))
        self.modes = self.modes or find_modes(self.evaluator, self.job.starts, self.job.scale)
        if not self.modes:
            self._leave()
            raise InputError("the method 'marginal' finds no start within the priors' support; use 'gibbs'")
        pilot = self._pilot(generator)
        while True:
            typical = pilot.points[importance.resample(pilot.log_weight, 256, generator)]
            error = integrals.error(self.evaluator, typical)
            # With room to spare while that is easily had, so that the check of the draws seldom undoes them.
            if error <= MAX_ERROR * (0.5 if len(self.errors) < 2 else 0.9) or not self._refine(typical, error):
                self.unsound = error > 2 * MAX_ERROR
                return pilot, typical
            if 0.5 < error < integrals.UNKNOWN:
                self.modes = [settled(self.evaluator, mode) for mode in self.modes]
            pilot = self._pilot(generator) if error > 0.2 else pilot

    def _pilot(self, generator: np.random.Generator) -> Pilot:
        count = int(np.clip(0.5 * TRIFLE / self.evaluator.density.cost, 64, 2048))
        self._begin("trying importance sampling", count + 2 * len(self.job.scale))
        return importance.best_pilot(self.evaluator, self.modes[0], count, generator)

    def _warm_up(self, state: Nuts, generator: np.random.Generator) -> tuple[Nuts, int]:
        length, seen = warmup_length(self.options), []
        self._begin("warming up NUTS", self.chains * length * nuts.USUAL_STEPS * GRADIENT)
        for done in range(0, length, nuts.CALL):
            count = min(nuts.CALL, length - done)
            state, course = nuts.advance(self.evaluator, state, count, generator, adapt=True)
            seen.append(course.points[:, 0 if done else count // 4 :])
            if done + count < length:
                state = nuts.with_metric(state, np.concatenate(seen[len(seen) // 3 :], axis=1))
        if length:
            self._expect(4 * 400 * course.gradients / (count * self.chains) * GRADIENT * self.evaluator.density.cost)
        return state, length

    def _plan(self, end: int, draws: int) -> None:
        most = draws or max(_MOST_DRAWS * 16 // max(self.chains, 16), 100)
        end = self.trace.plan(0, end, most, 2**29 if draws else 2**26)
        self.end = end if draws or self.warmup + end <= self.cap else max(end - self.trace.period, self.count)

    def _draw(self) -> None:
        """Up to the end of the round, or until importance sampling fails."""
        each = nuts.USUAL_STEPS * GRADIENT if isinstance(self.sampler, Nuts) else self._oversampling()
        self._begin("sampling", int((self.end - self.count) * self.chains * each))
        while self.count < self.end:
            self.kept = self._snapshot()
            generator, left = self._generator(1 + self.count + 2**32 * self.failures), self.end - self.count
            if isinstance(self.sampler, Nuts):
                state, course = nuts.advance(self.evaluator, self.sampler, min(left, nuts.CALL), generator)
                self._record(course.points, None)
                self.sampler, self.divergences = state, self.divergences + course.divergences
                continue
            assert self.sampler is not None
            count = min(left, 2**14 // self.chains + 1)
            wanted = max(int(count * self.chains * each), _LEAST_PROPOSALS)
            points, log_density = self.sampler.draw(generator, wanted)
            found = self.evaluator.each(points, lambda _, value, extras: (value, self.job.recorder.brief(extras)))
            values, briefs = map(np.array, zip(*found, strict=True))
            every = np.append(self.log_weight, values - log_density)[-max(wanted, 2**13) :]
            if not importance.trusted(every) and not (self.options.resume or self.unsound):
                return self._after_failure(Pilot(self.sampler, points, values - log_density))
            chosen = importance.resample(values - log_density, count * self.chains, generator)
            self._record(points[chosen].reshape(self.chains, count, -1), briefs[chosen])
            self.log_weight = every
        return None

    def _after_failure(self, failed: Pilot) -> None:
        """Begin again, with a proposal that is adapted to the sample that failed. After that, it is left to NUTS."""
        end, self.failures = self.end, self.failures + 1
        self._restart()
        if self.failures < _MOST_FAILURES:
            self.sampler, self.share = failed.adapted(), min(self.share, 0.6)
            self._plan(end, self.options.draws or 0)

    def _oversampling(self) -> float:
        """The proposals for each draw."""
        cheap = self.evaluator.density.cost * 4000 < TRIFLE
        return 2 / self.share if cheap else max(0.8 / self.share, 1.0)

    def _record(self, points: np.ndarray, briefs: np.ndarray | None) -> None:
        recorder, trace, (chains, count, _) = self.job.recorder, self.trace, points.shape
        numbers = self.count + 1 + np.arange(count)
        full = np.unique([at for name in recorder.summarised for at in trace.wanted(name, numbers)]).astype(int)
        positions = (count * np.arange(chains)[:, None] + full).ravel()
        found = recorder.record(self.evaluator, pool(points), briefs, positions, [*self.seed, self.count])
        for name, values in (found | {_FREE: pool(points)}).items():
            own = numbers[full] if name in recorder.summarised else numbers
            if wanted := trace.wanted(name, own):
                trace.add(name, own[wanted], values.reshape(chains, len(own), *values.shape[1:])[:, wanted])
        self.count += count

    def _refine(self, points: np.ndarray, error: float) -> bool:
        """Whether it could."""
        self.errors = [*self.errors, error]
        if (finer := integrals.refined(self.evaluator, points, self.errors)) is None:
            self._leave()
            return False
        self._expect(1200 * finer.cost)
        self.evaluator = self.evaluator.of(finer)
        return True

    def _finished(self, verdict: Verdict, error: float) -> Run:
        figures, problems = verdict.figures | {"quadrature_error": error}, dict(verdict.problems)
        if isinstance(self.sampler, Nuts):
            figures["divergences"] = self.divergences
            if self.divergences > _MOST_DIVERGENT * self.count * self.chains:
                problems["divergences"] = f"NUTS diverged in {self.divergences:,} iterations"
        else:
            figures["pareto_k"] = importance.pareto_k(self.log_weight)
            if not importance.trusted(self.log_weight):
                problems["weights"] = f"the importance weights have a Pareto k of {figures['pareto_k']:.2f}"
        if error > MAX_ERROR or self.unsound:
            change = f"changes the log-density by {error:.2g}" if error < integrals.UNKNOWN else "leaves some too small"
            problems["integrals"] = f"refining the integrals {change}"
        if len(self.modes) > self.chains:
            problems["modes"] = f"the posterior has {len(self.modes)} modes, and each needs a chain"
        if problems and not (self.options.draws or self.options.max_sweeps):
            self._leave()
        progress.begin("summarising the rankers")
        points = self.trace.get(_FREE)
        state = self.job.recorder.stored(self.evaluator, points[:, -1])
        snapshot, values = self._snapshot() | {"state": state}, self.trace.all()
        self.options.checkpoint.offer(self.job.placement, lambda: snapshot | {"draws": values}, final=True)
        draws = Draws(values, self.quantities, self.trace.strides, self.count)
        summaries = self.job.recorder.summaries(
            Evaluator(self.evaluator.density, self.evaluator.device), draws, pool(points)
        )
        verdict = replace(verdict, figures=figures, problems=problems)
        return Run(draws, summaries, verdict, self.warmup + self.count, self.warmup, snapshot)

    def _generator(self, stage: int) -> np.random.Generator:
        return np.random.default_rng([*self.seed, stage])

    def _begin(self, doing: str, evaluations: int) -> None:
        progress.begin(doing, "evaluations")
        self.worked, self.expected = 0, evaluations

    def _tick(self, evaluations: int) -> None:
        self.worked += evaluations
        progress.advance(self.worked, max(self.expected, self.worked))
        self.options.checkpoint.offer(self.job.placement, lambda: self.kept | {"draws": self.trace.all()})

    def _expect(self, seconds: float) -> None:
        if self.job.budget is not None and seconds > self.job.budget:
            self._leave()

    def _leave(self) -> None:
        if self.job.budget is not None:
            raise LeaveRouteError

    def _snapshot(self) -> Snapshot:
        """These names are part of the formats of saved fits and of checkpoints."""
        kept = {name: getattr(self, name) for name in _STORED}
        return (kept | self.job.describe(self.evaluator.density)) | {
            "method": "marginal",
            "may_leave": self.job.budget is not None,
            "structure": self.job.structure,
            "fingerprint": self.job.fingerprint,
            "sampler": None if self.sampler is None else self.sampler._asdict(),
            "modes": [mode._asdict() for mode in self.modes],
            "strides": dict(self.trace.strides),
        }

    def _restore(self, saved: Snapshot) -> None:
        for name in _STORED:
            setattr(self, name, saved[name])
        self.sampler = _sampler(saved["sampler"])
        self.trace.restore(0, self.count, saved["strides"], saved["draws"])


def _sampler(stored: Snapshot) -> Any:
    return (Nuts if "position" in stored else Proposal)(**stored)


_STORED = (
    "seed",
    "chains",
    "warmup",
    "count",
    "end",
    "share",
    "log_weight",
    "divergences",
    "failures",
    "errors",
    "unsound",
)
