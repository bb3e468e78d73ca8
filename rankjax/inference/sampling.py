"""The course of a run of chains: warm up, draw, and stop once converged."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from tqdm import tqdm

from rankjax.data.errors import InputError
from rankjax.data.limits import check_memory
from rankjax.inference import devices, moments
from rankjax.inference.chains import Chains, Sampler
from rankjax.inference.checkpoint import Snapshot, leaves_of, with_leaves
from rankjax.inference.convergence import Verdict, judge
from rankjax.inference.diagnostics import MANY_CHAINS, NESTS
from rankjax.inference.moments import Summary
from rankjax.inference.options import Options
from rankjax.inference.placement import Placement
from rankjax.inference.trace import Trace

_WARMUP, _FIRST_DRAWS, _MOST_DRAWS = 200, 400, 2000
#: Past this many rankers, theirs are running summaries, with only a thinned sample of the draws.
SUMMARISED_PAST = 2000


@dataclass(frozen=True)
class Plan:
    """What a model tells the driver."""

    #: For the placement's own shares.
    samplers: Sequence[Sampler]
    placement: Placement
    #: The quantities that are too many to judge one by one.
    many: tuple[str, ...] = ()
    #: The positive quantities with a value for each ranker, and the number of rankers in each share.
    by_ranker: tuple[str, ...] = ()
    rankers: tuple[int, ...] = ()


@dataclass(frozen=True)
class Run:
    #: (chain, draw, ...) arrays, and the number of sweeps between the draws of each.
    draws: dict[str, np.ndarray]
    strides: dict[str, int]
    summaries: dict[str, Summary]
    verdict: Verdict
    #: Sweeps of each chain: in all, and before the first draw.
    sweeps: int
    warmup: int
    #: What continuing needs, beside the draws.
    snapshot: Snapshot


def sample(plan: Plan, key: PRNGKeyArray, options: Options) -> Run:
    """Run chains for the draws that were asked for or, by default, until they converge or reach the cap."""
    hidden = jax.process_index() > 0 or (None if options.progress is None else not options.progress)
    with tqdm(desc="compiling", unit=" sweeps", disable=hidden, leave=False) as bar:
        return _Course(plan, key, options, bar).finish()


def _seeds(plan: Plan, key: PRNGKeyArray, asked: int | None) -> np.ndarray:
    """An accelerator gets as many chains as it takes to fill it. Many chains start in nests, from one point each."""
    groups, size = plan.placement.chain_groups, plan.samplers[0].size
    each = 1 if devices.on_cpu() else 2 ** int(np.log2(np.clip(2**21 / size, 1, 128)))
    count = -(-(asked or max(4, each * groups)) // groups) * groups
    if asked and count != asked:
        raise InputError(f"{asked} chains cannot be shared equally by {groups} devices; change either number")
    if devices.on_cpu():
        check_memory(
            f"running {count:,} chains", (60 * min(count, devices.cores()) + 8 * count) * size * len(plan.samplers)
        )
    seeds = devices.host_generator(key).integers(2**32, size=(count, 2, 2), dtype=np.uint32)
    seeds[:, 0] = seeds[np.arange(count) % (NESTS if count >= MANY_CHAINS else count), 0]
    return seeds


class _Course:
    def __init__(self, plan: Plan, key: PRNGKeyArray, options: Options, bar: tqdm) -> None:
        self.plan, self.options, self.bar = plan, options, bar
        earlier, stored = options.resume, options.checkpoint.next_stage(plan.placement)
        saved = stored or (earlier and earlier.snapshot)
        if saved and tuple(saved["rankers"]) != plan.rankers:
            raise InputError(f"that fit split its rankers between {len(saved['rankers'])} devices; continue it so too")
        self.seeds = _seeds(plan, key, len(saved["seeds"]) if saved else options.chains)
        self.seeds = saved["seeds"] if saved else self.seeds
        usual = _WARMUP // (2 if options.start else 1)
        warmup = saved["warmup"] if saved else usual if options.warmup is None else options.warmup
        self.summed = plan.by_ranker if sum(plan.rankers) > SUMMARISED_PAST else ()
        self.chains = Chains(plan.samplers, plan.placement, self.seeds, warmup, self.summed)
        if saved and not np.allclose(saved["probe"], self.chains.probe, rtol=1e-4, atol=1e-5):
            options.checkpoint.expect(not stored, "priors")
            raise InputError("the earlier fit has other priors, so its chains cannot go on; use start")
        shapes = self.chains.shapes | {name: (sum(plan.rankers),) for name in plan.by_ranker}
        self.trace = Trace(shapes, len(self.seeds), warmup, sparse=self.summed)
        #: The running moments of each finished span of sweeps, by its first and last.
        self.spans: dict[tuple[int, int], list[Any]] = {}
        #: The sweeps at which the present round's spans end.
        self.ends: list[int] = []
        done = earlier.snapshot["sweeps"] if earlier else 0
        size = plan.samplers[0].size * plan.placement.shares
        self.cap = done + (options.max_sweeps or int(np.clip(1e10 / size, 10_000, 400_000)))
        if saved:
            self._restore(saved, stored["draws"] if stored else earlier.draws | earlier.snapshot["hidden"])  # type: ignore[union-attr]
        if earlier and not stored and options.draws:
            self._plan(done + options.draws * self.trace.stride, self.trace.count + options.draws)
        elif not saved:
            first = _FIRST_DRAWS if len(self.seeds) < MANY_CHAINS else _FIRST_DRAWS // 4
            self._plan(warmup + (options.draws or max(min(first, self.cap - warmup), 8)), options.draws or 0)

    def finish(self) -> Run:
        chains, trace, options = self.chains, self.trace, self.options
        few = [name for name in chains.shapes if name not in self.plan.many and not name.startswith("_")]
        self.bar.set_description("sampling")
        while True:
            self._sweep()
            final = bool(options.draws) or chains.sweeps >= self.cap
            summaries = {name: self._summary(name) for name in self.summed}
            verdict = judge(trace.get, few, self.plan.many, summaries, final=final)
            if final or not verdict.problems:
                break
            self.bar.set_postfix_str(f"R-hat {verdict.figures['rhat_max']:.3f}, ESS {verdict.figures['ess_min']:.0f}")
            length = int((chains.sweeps - trace.start) * np.clip(1.1 * verdict.shortfall, 1.3, 3))
            self._plan(min(trace.start + length, self.cap), 0)
        snapshot, draws = self._snapshot(), trace.drain()
        options.checkpoint.offer(self.plan.placement, lambda: snapshot | {"draws": draws}, final=True)
        hidden = {name: values for name, values in draws.items() if name.startswith("_")}
        return Run(draws, trace.strides, summaries, verdict, chains.sweeps, trace.start, snapshot | {"hidden": hidden})

    def _plan(self, end: int, draws: int) -> None:
        """Begin a round that ends near `end`, and keeps so many draws, or with 0 the usual most."""
        options, warmup = self.options, self.chains.warmup
        # Chains that need long were slow to forget their start too, so the warm-up grows with the run.
        start = max(self.trace.start, warmup if options.draws or options.warmup is not None else end // 6)
        most = draws or max(_MOST_DRAWS * 16 // max(len(self.seeds), 16), 100)
        end = self.trace.plan(start, end, most, 2**29 if options.draws else 2**26)
        self.spans = {span: found for span, found in self.spans.items() if sum(span) / 2 > start}
        first = max(self.chains.sweeps, warmup)
        middle = end - (end - first) // (2 * self.trace.stride) * self.trace.stride
        self.ends = [first, middle, end] if self.summed and len(self.spans) < 2 and middle < end else [first, end]

    def _sweep(self) -> None:
        chains, trace = self.chains, self.trace
        self.bar.total = self.ends[-1]
        # The first stretch is the warm-up, or empty.
        for first, end in zip([None, *self.ends], self.ends, strict=False):
            for sweeps, parts in chains.run(end, None if first is None else trace.stride, chains.warmup):
                for name in trace.strides:
                    if wanted := trace.wanted(name, sweeps):
                        values = chains.joined([_some(part[name], wanted) for part in parts])
                        trace.add(
                            name, sweeps[wanted], self._of_rankers(values) if name in self.plan.by_ranker else values[0]
                        )
                if self.summed and first is not None and chains.sweeps == end:
                    self.spans[first, end] = chains.take_moments()
                self.bar.update(chains.sweeps - self.bar.n)
                self.options.checkpoint.offer(self.plan.placement, lambda: self._snapshot() | {"draws": trace.all()})

    def _of_rankers(self, values: np.ndarray) -> np.ndarray:
        """From a first axis over the shares and a padded last one, to a last axis over all rankers."""
        return np.concatenate([x[..., :count] for x, count in zip(values, self.plan.rankers, strict=True)], axis=-1)

    def _summary(self, name: str) -> Summary:
        spans = [[group[name] for group in groups] for groups in self.spans.values()]
        found = moments.summarise(spans, [last - first for first, last in self.spans])
        return jax.tree.map(self._of_rankers, self.plan.placement.fetch(found))

    def _snapshot(self) -> Snapshot:
        return {
            "seeds": self.seeds,
            "rankers": self.plan.rankers,
            "probe": self.chains.probe,
            "warmup": self.chains.warmup,
            "sweeps": self.chains.sweeps,
            "discarded": self.trace.start,
            "ends": self.ends,
            "strides": self.trace.strides,
            "carry": leaves_of(self.chains.carry),
            "spans": [[*span, leaves_of(self.chains.joined(groups))] for span, groups in self.spans.items()],
        }

    def _restore(self, saved: Snapshot, draws: dict[str, np.ndarray]) -> None:
        chains, template = self.chains, self.chains.template
        self.spans = {(a, b): chains.placed(with_leaves(template[1], found)) for a, b, found in saved["spans"]}
        chains.carry, chains.sweeps, self.ends = with_leaves(template, saved["carry"]), saved["sweeps"], saved["ends"]
        self.trace.restore(saved["discarded"], chains.sweeps, saved["strides"], draws)


def _some(values: Array, draws: list[int]) -> Any:
    """Some draws of (share, chain, draw, ...) values. Only those leave an accelerator, if they are large."""
    at_hand = values.is_fully_addressable and (devices.on_cpu() or values.size < 2**20)
    if at_hand:
        return np.asarray(values)[:, :, draws]
    return values[:, :, np.array(draws)]
