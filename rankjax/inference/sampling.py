"""A run of chains from start to end: warm up, draw, and stop once converged."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from rankjax.data.errors import InputError
from rankjax.data.limits import check_memory
from rankjax.data.threads import cores
from rankjax.inference import moments
from rankjax.inference.chains import Chains, Sampler
from rankjax.inference.convergence import Verdict, judge
from rankjax.inference.diagnostics import MANY_CHAINS, NESTS
from rankjax.inference.draws import Draws, Quantity
from rankjax.inference.moments import Summary
from rankjax.inference.options import LEAST_DRAWS, Options
from rankjax.inference.trace import Trace
from rankjax.runtime import progress
from rankjax.runtime.checkpoint import Snapshot
from rankjax.runtime.placement import Placement
from rankjax.runtime.random import draw_seeds, host_generator

_WARMUP, _FIRST_DRAWS, _MOST_DRAWS = 200, 400, 2000
# Chains that are still in different modes after so many sweeps are not waited for.
_PATIENCE = 5000
#: Past this many rankers, theirs are running summaries, with only a thinned sample of the draws.
#: What has a value for each item and ranker always has.
SUMMARISED_PAST = 2000


class LeaveRouteError(Exception):
    """A run expects to take longer than its budget, or cannot give a sound result, and another route should."""


@dataclass(frozen=True)
class Job:
    """What a model gives the driver."""

    #: For the placement's own shards.
    samplers: Sequence[Sampler]
    placement: Placement
    #: The number of rankers in each shard.
    rankers: list[int]
    #: Stored with the chains, so that the model can build the same samplers again.
    structure: dict[str, Any]
    #: The chains to carry on, from `Options.stored_chains`.
    stored: Snapshot | None
    #: Whether so many sweeps of each chain take longer than another route. A run is left if that holds for twice its
    #: sweeps so far, and for those that it still expects to need. None never leaves.
    outweighs: Callable[[float], bool] | None = None
    #: The most that the default cap on a chain may be.
    most_sweeps: int = 400_000
    #: One chain's stored state, from which all new chains start.
    first_state: dict[str, np.ndarray] | None = None
    #: What progress reports call the run.
    doing: str = "sampling"

    @property
    def slots(self) -> int:
        """The number of latent values in a shard."""
        return math.prod(self.samplers[0].lattice.shape)


@dataclass(frozen=True)
class Run:
    draws: Draws
    summaries: dict[str, Summary]
    verdict: Verdict
    #: Sweeps of each chain: in all, and before the first draw.
    sweeps: int
    warmup: int
    #: What continuing needs, beside the draws.
    snapshot: Snapshot


def sample(job: Job, key: PRNGKeyArray, options: Options) -> Run:
    """Run chains for the draws that were asked for or, by default, until they converge or reach the cap."""
    return _Runner(job, key, options).finish()


def _seeds(job: Job, key: PRNGKeyArray, asked: int | None) -> np.ndarray:
    """An accelerator gets as many chains as it takes to fill it. Many chains start in nests, from one point each."""
    groups, backend = job.placement.chain_groups, job.placement.backend
    each = 2 ** int(np.log2(np.clip(backend.latents_to_fill / job.slots, 1, 128)))
    count = -(-(asked or max(4, each * groups)) // groups) * groups
    if asked and count != asked:
        raise InputError(f"{asked} chains cannot be shared equally by {groups} devices; change either number")
    if backend.is_host:
        size = (60 * min(count, cores()) + 8 * count) * job.slots * len(job.samplers)
        check_memory(f"running {count:,} chains", size)
    seeds = draw_seeds(host_generator(key), count, 2)
    seeds[:, 0] = seeds[np.arange(count) % (NESTS if count >= MANY_CHAINS else count), 0]
    return seeds


def warmup_length(options: Options) -> int:
    """The cap counts the warm-up too, so by default that takes half of it at most."""
    usual, cap = _WARMUP // (2 if options.start else 1), options.max_sweeps
    if options.warmup is None:
        return usual if cap is None else min(usual, cap // 2, cap - LEAST_DRAWS)
    if cap is not None and cap - options.warmup < LEAST_DRAWS:
        raise InputError(f"max_sweeps counts the warm-up, so it must be at least {options.warmup + LEAST_DRAWS:,}")
    return options.warmup


class _Runner:
    """Runs rounds of sweeps, and judges the draws after each."""

    def __init__(self, job: Job, key: PRNGKeyArray, options: Options) -> None:
        self.job, self.options = job, options
        saved, interrupted = job.stored, options.checkpoint.next_stage(job.placement) is not None
        if saved and saved["rankers"] != job.rankers:
            raise InputError(f"that fit split its rankers between {len(saved['rankers'])} devices; continue it so too")
        self.seeds = _seeds(job, key, len(saved["seeds"]) if saved else options.chains)
        self.seeds = saved["seeds"] if saved else self.seeds
        warmup = saved["warmup"] if saved else warmup_length(options)
        declared, rankers = job.samplers[0].quantities, sum(job.rankers)
        self.by_ranker = tuple(name for name, quantity in declared.items() if quantity.axes[-1:] == ("ranker",))
        self.summed = tuple(x for x in self.by_ranker if rankers > SUMMARISED_PAST or len(declared[x].axes) > 1)
        self.chains = chains = Chains(job.samplers, job.placement, self.seeds, warmup, self.summed)
        if saved:
            check_priors(saved["fingerprint"], chains.fingerprint, options, interrupted)
        # Stored chains go on with the quantities that they have draws of, even if more are recorded today.
        shapes = {name: shape for name, shape in chains.shapes.items() if not saved or name in saved["strides"]}
        shapes |= {name: (*shape[:-1], rankers) for name, shape in shapes.items() if name in self.by_ranker}
        self.quantities = {name: declared.get(name, Quantity()) for name in shapes}
        self.trace = Trace(shapes, len(self.seeds), warmup, sparse=self.summed)
        #: The running moments of each finished span of sweeps, by its first and last.
        self.spans: dict[tuple[int, int], list[Any]] = {}
        #: The sweeps at which the present round's spans end.
        self.ends: list[int] = []
        done = options.resume.snapshot.get("sweeps", 0) if options.resume and saved else 0
        latents = job.slots * job.placement.shards
        self.cap = done + (options.max_sweeps or int(np.clip(1e10 / latents, 10_000, job.most_sweeps)))
        if saved:
            self._restore(saved)
        elif job.first_state is not None:
            chains.restore(
                {name: np.broadcast_to(x, (chains.count, *x.shape)) for name, x in job.first_state.items()}, 0
            )
        if saved and not interrupted and options.draws:
            self._plan(done + options.draws * self.trace.stride, self.trace.count + options.draws)
        elif not saved:
            first = _FIRST_DRAWS if len(self.seeds) < MANY_CHAINS else _FIRST_DRAWS // 4
            self._plan(warmup + (options.draws or max(min(first, self.cap - warmup), LEAST_DRAWS)), options.draws or 0)

    def finish(self) -> Run:
        chains, trace, options = self.chains, self.trace, self.options
        expected = self.ends[-1]
        progress.begin(self.job.doing, "sweeps", "" if options.draws else "then it judges whether more are needed")
        while True:
            self._sweep(expected)
            final = bool(options.draws) or chains.sweeps + trace.period > self.cap
            summaries = {name: self._summary(name) for name in self.summed}
            verdict = judge(trace.get, self.quantities, summaries, final=final)
            if final or not verdict.problems or (verdict.apart and chains.sweeps >= _PATIENCE):
                break
            length = int((chains.sweeps - trace.start) * np.clip(1.1 * verdict.shortfall, 1.3, 3))
            self._plan(min(trace.start + length, self.cap), 0)
            needed = trace.start + (chains.sweeps - trace.start) * min(verdict.shortfall, self.cap)
            if self.job.outweighs is not None and self.job.outweighs(min(needed - chains.sweeps, 2 * chains.sweeps)):
                raise LeaveRouteError
            expected, figures = max(self.ends[-1], min(int(needed), self.cap)), verdict.figures
            remark = f"R-hat {figures['rhat_max']:.3f}, ESS {figures['ess_min']:.0f}; it stops at {self.cap:,}"
            progress.advance(chains.sweeps, expected, remark)
        snapshot, values = self._snapshot(), trace.drain()
        options.checkpoint.offer(self.job.placement, lambda: snapshot | {"draws": values}, final=True)
        draws = Draws(values, self.quantities, trace.strides, chains.sweeps - chains.warmup)
        return Run(draws, summaries, verdict, chains.sweeps, trace.start, snapshot)

    def _plan(self, end: int, draws: int) -> None:
        """Begin a round that ends near `end`, and keeps so many draws, or with 0 the usual most."""
        options, warmup = self.options, self.chains.warmup
        # Chains that need long were slow to forget their start too, so the warm-up grows with the run.
        start = max(self.trace.start, warmup if options.draws or options.warmup is not None else end // 6)
        most = draws or max(_MOST_DRAWS * 16 // max(len(self.seeds), 16), 100)
        end = self.trace.plan(start, end, most, 2**29 if options.draws else 2**26)
        if not options.draws and end > max(self.cap, warmup + LEAST_DRAWS):
            end = max(end - self.trace.period, self.chains.sweeps)
        self.spans = {span: found for span, found in self.spans.items() if sum(span) / 2 > start}
        first = max(self.chains.sweeps, warmup)
        middle = end - (end - first) // (2 * self.trace.stride) * self.trace.stride
        self.ends = [first, middle, end] if self.summed and len(self.spans) < 2 and middle < end else [first, end]

    def _sweep(self, expected: int) -> None:
        chains, trace = self.chains, self.trace
        # The first stretch is the warm-up, or empty.
        for first, end in zip([None, *self.ends], self.ends, strict=False):
            for sweeps, parts in chains.run(end, None if first is None else trace.stride, chains.warmup):
                for name in trace.strides:
                    if wanted := trace.wanted(name, sweeps):
                        values = chains.joined([self._some(part[name], wanted) for part in parts])
                        axis = "ranker" if name in self.by_ranker else None
                        trace.add(name, sweeps[wanted], chains.packing.pack(values, axis))
                if self.summed and first is not None and chains.sweeps == end:
                    self.spans[first, end] = chains.take_moments()
                progress.advance(chains.sweeps, expected)
                self.options.checkpoint.offer(self.job.placement, lambda: self._snapshot() | {"draws": trace.all()})

    def _some(self, values: Array, draws: list[int]) -> Any:
        """Some draws of (shard, chain, draw, ...) values. Only those leave an accelerator, if they are large."""
        if values.is_fully_addressable and (self.job.placement.backend.is_host or values.size < 2**20):
            return np.asarray(values)[:, :, draws]
        return values[:, :, np.array(draws)]

    def _summary(self, name: str) -> Summary:
        spans = [[group[name] for group in groups] for groups in self.spans.values()]
        found = moments.summarise(spans, [last - first for first, last in self.spans], self.quantities[name].positive)
        return jax.tree.map(lambda x: self.chains.packing.pack(x, "ranker"), self.job.placement.fetch(found))

    def _snapshot(self) -> Snapshot:
        """These names are part of the formats of saved fits and of checkpoints."""
        return {
            "method": "gibbs",
            "may_leave": self.job.outweighs is not None,
            "structure": self.job.structure,
            "fingerprint": self.chains.fingerprint,
            "seeds": self.seeds,
            "rankers": self.job.rankers,
            "warmup": self.chains.warmup,
            "sweeps": self.chains.sweeps,
            "discarded": self.trace.start,
            "ends": self.ends,
            "strides": self.trace.strides,
            "state": self.chains.store(),
            "spans": [[*span, self.chains.store_moments(groups)] for span, groups in self.spans.items()],
        }

    def _restore(self, saved: Snapshot) -> None:
        self.spans = {(first, last): self.chains.restore_moments(found) for first, last, found in saved["spans"]}
        self.chains.restore(saved["state"], saved["sweeps"])
        self.trace.restore(saved["discarded"], saved["sweeps"], saved["strides"], saved["draws"])
        self.ends = saved["ends"]


def check_priors(stored: dict[str, Any], given: dict[str, Any], options: Options, interrupted: bool) -> None:
    """Refuse to carry on under priors with other fingerprints."""
    if stored.keys() != given.keys() or not all(np.allclose(stored[x], given[x], rtol=1e-4, atol=1e-5) for x in given):
        options.checkpoint.expect(not interrupted, "priors")
        raise InputError("the earlier fit has other priors, so its chains cannot go on; use start")
