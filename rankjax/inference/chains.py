"""The driver for Markov chains: warm up, draw in compiled chunks, and stop once converged."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, UInt32
from tqdm import tqdm

from rankjax.data.limits import check_memory
from rankjax.inference import devices
from rankjax.inference.convergence import Verdict, judge
from rankjax.inference.options import Options
from rankjax.inference.trace import Trace
from rankjax.kernels.random import GENERATOR, offset_key

_WARMUP, _FIRST_DRAWS = 200, 400
# A compiled call does about this many latent updates, so that progress shows and Ctrl-C is heard.
_UPDATES_PER_CALL = 2**25


class Sampler(Protocol):
    """One chain of a model, as a pytree that holds the data."""

    #: The number of latent values that a sweep updates.
    @property
    def size(self) -> int: ...

    def init(self, key: PRNGKeyArray) -> Any: ...

    def step(self, key: PRNGKeyArray, state: Any, adaptation: Array) -> Any: ...

    def record(self, state: Any) -> dict[str, Array]:
        """What to keep of a state. A name that starts with an underscore is kept but not judged."""


@dataclass(frozen=True)
class Run:
    #: (chain, draw, ...) arrays, and the number of sweeps between the draws of each.
    draws: dict[str, np.ndarray]
    strides: dict[str, int]
    verdict: Verdict
    #: Sweeps of each chain: in all, and before the first draw.
    sweeps: int
    warmup: int


def start(sampler: Sampler, seeds: UInt32[Array, "chain 2 2"]) -> tuple[Any, dict[str, Array]]:
    """The chains' first states, and what is recorded of them."""

    def chain(key: PRNGKeyArray) -> tuple[Any, dict[str, Array]]:
        state = sampler.init(key)
        return state, sampler.record(state)

    return _each_chain(chain, jax.random.wrap_key_data(seeds[:, 0], impl=GENERATOR))


def advance(
    sampler: Sampler,
    seeds: UInt32[Array, "chain 2 2"],
    states: Any,
    marks: Int[Array, " mark"],
    warmup: Int[Array, ""],
) -> tuple[Any, dict[str, Array]]:
    """Sweep each chain from the first mark to the last, and record it at every mark after the first.

    A sweep's key depends on its number alone, so the draws do not depend on how a run is cut into calls.
    """

    def chain(key: PRNGKeyArray, state: Any) -> tuple[Any, dict[str, Array]]:
        def sweep(number: Array, state: Any) -> Any:
            adaptation = jnp.where(number < warmup, jax.lax.rsqrt(1 + number / 10), 0.0)
            return sampler.step(offset_key(key, number), state, adaptation)

        def draw(state: Any, span: tuple[Array, Array]) -> tuple[Any, dict[str, Array]]:
            state = jax.lax.fori_loop(*span, sweep, state)
            return state, sampler.record(state)

        return jax.lax.scan(draw, state, (marks[:-1], marks[1:]))

    return _each_chain(chain, jax.random.wrap_key_data(seeds[:, 1], impl=GENERATOR), states)


def _each_chain(function: Callable[..., Any], keys: PRNGKeyArray, *arguments: Any) -> Any:
    if len(keys) > 1:
        return jax.vmap(function)(keys, *arguments)
    # A batch of one would still pay for batched loops and gathers, in tracing and in every sweep.
    return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], (keys, *arguments))))


class Chains:
    """Chains in flight. An accelerator runs them as one batch; a CPU gives each to a core."""

    def __init__(self, sampler: Sampler, key: PRNGKeyArray, count: int, warmup: int) -> None:
        self.sampler, self.warmup, self.sweeps = jax.tree.map(_to_device, sampler), warmup, 0
        seeds = devices.host_generator(key).integers(2**32, size=(count, 2, 2), dtype=np.uint32)
        self._seeds = np.split(seeds, count if devices.on_cpu() else 1)
        started = [devices.compiled(start)(self.sampler, seeds) for seeds in self._seeds]
        self._states = [states for states, _ in started]
        self.shapes = {name: values.shape[1:] for name, values in started[0][1].items()}
        self._advance = devices.compiled(advance, one_core=2 * count > devices.cores())
        self._capacity = int(np.clip(2**21 // sum(map(math.prod, self.shapes.values())), 1, 200))
        self._call(0, np.zeros(1))  # Compile once, before the threads would each do so.

    def run(self, end: int, trace: Trace | None = None, progress: tqdm | None = None) -> None:
        """Sweep up to `end`, and give the draws to `trace`."""
        reach = max(_UPDATES_PER_CALL // self.sampler.size, 1)
        stride = reach if trace is None else trace.stride
        with ThreadPoolExecutor(devices.cores()) as pool:
            while self.sweeps < end:
                first = self.sweeps + 1 + (end - self.sweeps - 1) % stride
                stops = np.arange(first, end + 1, stride)[: min(self._capacity, max(reach // stride, 1))]
                groups = range(len(self._states))
                parts = list(pool.map(self._call, groups, [np.append(self.sweeps, stops)] * len(groups)))
                if trace is not None:
                    trace.add(stops, parts)
                if progress is not None:
                    progress.update(stops[-1] - self.sweeps)
                self.sweeps = int(stops[-1])

    def _call(self, group: int, marks: np.ndarray) -> dict[str, np.ndarray]:
        marks = np.pad(marks, (0, self._capacity + 1 - len(marks)), mode="edge").astype(np.int32)
        arguments = (self._seeds[group], self._states[group], marks, np.asarray(self.warmup, np.int32))
        self._states[group], draws = self._advance(self.sampler, *arguments)
        return jax.device_get(draws)


def _to_device(leaf: Any) -> Any:
    return jax.device_put(leaf) if isinstance(leaf, np.ndarray) else leaf


def sample(sampler: Sampler, lengths: dict[str, int], key: PRNGKeyArray, options: Options) -> Run:
    """Run chains for the draws that were asked for or, by default, until they converge or reach the cap.

    `lengths` names the quantities that are too many to judge one by one, each with its length less padding.
    """
    count = options.chains or 4
    warmup = _WARMUP if options.warmup is None else options.warmup
    cap = options.max_sweeps or int(np.clip(1e10 / sampler.size, 10_000, 400_000))
    check_memory(f"running {count:,} chains", 60 * count * sampler.size)
    trace = Trace(options.draws, 2**29) if options.draws else Trace(2000, 2**26)

    def get(name: str) -> np.ndarray:
        return trace.get(name)[..., : lengths[name]] if name in lengths else trace.get(name)

    end = warmup + (options.draws or max(min(_FIRST_DRAWS, cap - warmup), 8))
    hidden = None if options.progress is None else not options.progress
    with tqdm(desc="compiling", total=end, unit=" sweeps", disable=hidden, leave=False) as progress:
        chains = Chains(sampler, key, count, warmup)
        few = [name for name in chains.shapes if name not in lengths and not name.startswith("_")]
        progress.set_description("sampling")
        chains.run(warmup, None, progress)
        while True:
            # Chains that need long were slow to forget their start too, so the warm-up grows with the run.
            discarded = warmup if options.draws or options.warmup is not None else max(warmup, end // 6)
            progress.total = end = trace.plan(chains.shapes, count, warmup, discarded, end)
            chains.run(end, trace, progress)
            final = bool(options.draws) or end >= cap
            verdict = judge(get, few, lengths, final=final)
            if final or not verdict.problems:
                break
            progress.set_postfix_str(f"R-hat {verdict.figures['rhat_max']:.3f}, ESS {verdict.figures['ess_min']:.0f}")
            end = min(discarded + int((end - discarded) * np.clip(1.1 * verdict.shortfall, 1.3, 3)), cap)
    draws = {
        name: values[..., : lengths[name]] if name in lengths else values for name, values in trace.drain().items()
    }
    return Run(draws, trace.strides, verdict, end, discarded)
