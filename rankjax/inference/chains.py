"""Markov chains in flight: their states on the devices, and the compiled calls that advance them."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, UInt32

from rankjax.data.errors import InputError
from rankjax.data.threads import concatenated, cores
from rankjax.inference.draws import Quantity
from rankjax.inference.moments import Moments, merge
from rankjax.layout.lattice import Lattice
from rankjax.runtime.packing import Packing
from rankjax.runtime.placement import Placement
from rankjax.runtime.random import key_from, offset_key

_BATCH = "chain"
#: A chain's state, and the running moments of some of what it records.
Carry = tuple[Any, dict[str, Moments]]


class Sampler(Protocol):
    """One chain of a model, as a pytree that holds the data, or one shard of it."""

    @property
    def lattice(self) -> Lattice: ...

    @property
    def quantities(self) -> dict[str, Quantity]:
        """Of what it records. Whatever else it records is a hyperparameter."""

    @property
    def axes(self) -> dict[str, str]:
        """The last axis of its stored arrays, where that is "ranker" or "slot"."""

    def init(self, key: PRNGKeyArray) -> Any: ...

    def step(self, key: PRNGKeyArray, state: Any, adaptation: Array, batch: str | None) -> Any: ...

    def record(self, state: Any) -> dict[str, Array]: ...

    def stored(self, state: Any) -> dict[str, Any]:
        """A state's arrays by their names in files.

        Where a file lacks "utilities", or a name that starts with "tuning.", the one from `init` stays.
        """

    def fingerprint(self) -> dict[str, Array]:
        """Numbers that tell this sampler from another with the same settings."""


def start(
    sampler: Sampler, seeds: UInt32[Array, "chain 2"], summed: tuple[str, ...]
) -> tuple[Carry, dict[str, Array], dict[str, Array]]:
    """The chains' first states, what is recorded of them, and the sampler's fingerprint."""

    def chain(_: str | None, seed: Array) -> tuple[Carry, dict[str, Array], dict[str, Array]]:
        state = sampler.init(key_from(seed))
        values = sampler.record(state)
        return (
            (state, {name: _moments(sampler, values, name, jnp.zeros(())) for name in summed}),
            values,
            sampler.fingerprint(),
        )

    return _each_chain(chain, seeds)


def advance(
    sampler: Sampler, chains: tuple[UInt32[Array, "chain 2"], Carry], marks: Int[Array, " mark"], warmup: Int[Array, ""]
) -> tuple[Carry, dict[str, Array]]:
    """Sweep each chain from the first mark to the last, and record it at every mark after the first.

    A sweep's key depends on its number alone, so the draws do not depend on how a run is cut into calls.
    """

    def chain(batch: str | None, seed: Array, carry: Carry) -> tuple[Carry, dict[str, Array]]:
        key = key_from(seed)

        def sweep(number: Array, state: Any) -> Any:
            adaptation = jnp.where(number < warmup, jax.lax.rsqrt(1 + number / 10), 0.0)
            return sampler.step(offset_key(key, number), state, adaptation, batch)

        def draw(carry: Carry, span: tuple[Array, Array]) -> tuple[Carry, dict[str, Array]]:
            state = jax.lax.fori_loop(*span, sweep, carry[0])
            values, counted = sampler.record(state), (span[1] > span[0]) & (span[1] > warmup)
            return (
                state,
                {name: merge(x, _moments(sampler, values, name, counted)) for name, x in carry[1].items()},
            ), values

        return jax.lax.scan(draw, carry, (marks[:-1], marks[1:]))

    return _each_chain(chain, *chains)


def _moments(sampler: Sampler, values: dict[str, Array], name: str, count: Array) -> Moments:
    return Moments.of(jnp.log(values[name]) if sampler.quantities[name].positive else values[name], count)


def _each_chain(function: Callable[..., Any], seeds: Array, *arguments: Any) -> Any:
    if len(seeds) > 1:
        return jax.vmap(lambda *each: function(_BATCH, *each), axis_name=_BATCH)(seeds, *arguments)
    # A batch of one would still pay for batched loops and gathers, in tracing and in every sweep.
    return jax.tree.map(lambda x: x[None], function(None, *jax.tree.map(lambda x: x[0], (seeds, *arguments))))


def _named_moments(moments: dict[str, Moments]) -> dict[str, Any]:
    return {
        f"moments.{name}.{part}": values
        for name, x in moments.items()
        for part, values in {"count": x.number, "mean": x.mean, "squares": x.squares, "cubes": x.cubes}.items()
    }


class Chains:
    """Accelerators run their chains as one batch. A CPU runs each chain as a group of its own, on a core."""

    def __init__(
        self,
        samplers: Sequence[Sampler],
        placement: Placement,
        seeds: UInt32[np.ndarray, "chain 2 2"],
        warmup: int,
        summed: tuple[str, ...] = (),
    ) -> None:
        """`samplers` are those of the placement's own shards. Each chain has a seed to start, and one to sweep."""
        self.placement, self.warmup, self.sweeps, self.count = placement, warmup, 0, len(seeds)
        self._sampler = placement.put_data(samplers)
        backend, self._stored = placement.backend, samplers[0].stored
        by_ranker = {f"moments.{name}.{x}": "ranker" for name in summed for x in ("mean", "squares", "cubes")}
        self.packing = Packing(placement, self._sampler.lattice, samplers[0].axes | by_ranker)
        self._groups = len(seeds) if backend.is_host and placement.mesh is None else 1
        self._one_core = placement.mesh is not None or 2 * len(seeds) > cores()
        seeds = np.broadcast_to(seeds, (placement.shards, *seeds.shape))
        self._seeds = self._split(seeds[:, :, 1])
        started = [
            placement.call(start, self._sampler, placement.put_state(x), summed) for x in self._split(seeds[:, :, 0])
        ]
        self._carries = [carry for carry, *_ in started]
        self.fingerprint = {name: x[0, 0].tolist() for name, x in placement.fetch(started[0][2]).items()}
        self.shapes = {name: values.shape[2:] for name, values in started[0][1].items()}
        batch = max(self.count // self._groups // placement.chain_groups, 1)
        work, recorded = batch * math.prod(samplers[0].lattice.shape), batch * sum(map(math.prod, self.shapes.values()))
        #: The most sweeps, and the most draws, of one compiled call.
        self._reach = int(np.clip(backend.sampler_work // work, *backend.sweeps_per_call))
        self._capacity = min(max(backend.recorded_per_call // recorded, 8), self._reach, 200)
        # A setting made by a `with` block belongs to its thread.
        self._wide = jax.config.values["jax_enable_x64"]
        self._call(0, np.zeros(1))  # Compile once, before the threads would each do so.

    def run(self, end: int, stride: int | None = None, origin: int = 0) -> Iterator[tuple[np.ndarray, list[Any]]]:
        """Sweep up to `end`, drawing every `stride` sweeps from `origin`.

        Yields each call's sweeps and, for each group of chains, its (shard, chain, draw, ...) values.
        """
        stride = stride or self._reach
        with ThreadPoolExecutor(cores()) as pool:
            while self.sweeps < end:
                first = self.sweeps + 1 + (origin - self.sweeps - 1) % stride
                stops = np.arange(min(first, end), end + 1, stride)[
                    : min(self._capacity, max(self._reach // stride, 1))
                ]
                marks = [np.append(self.sweeps, stops)] * self._groups
                parts = list(pool.map(self._call, range(self._groups), marks))
                self.sweeps = int(stops[-1])
                yield stops, parts

    def take_moments(self) -> list[dict[str, Moments]]:
        """Each group's moments since this was last called."""
        taken = [moments for _, moments in self._carries]
        self._carries = [(state, jax.tree.map(jnp.zeros_like, moments)) for state, moments in self._carries]
        return taken

    def store(self) -> dict[str, np.ndarray]:
        """The states and running moments of all chains."""
        return self.packing.store(self._named, *self.placement.fetch(self._carries))

    def restore(self, stored: dict[str, np.ndarray], sweeps: int) -> None:
        carry, missing = self.packing.restore(self._named, self.joined(self._carries), stored)
        if any(name != "utilities" and not name.startswith("tuning.") for name in missing):
            raise InputError("the stored state does not belong to this model and data")
        self._carries, self.sweeps = self._placed(carry), sweeps

    def store_moments(self, groups: list[dict[str, Moments]]) -> dict[str, np.ndarray]:
        """Of what `take_moments` gave."""
        return self.packing.store(_named_moments, *self.placement.fetch(groups))

    def restore_moments(self, stored: dict[str, np.ndarray]) -> list[dict[str, Moments]]:
        fresh = self.joined([moments for _, moments in self._carries])
        return self._placed(self.packing.restore(_named_moments, fresh, stored)[0])

    def joined(self, groups: list[Any]) -> Any:
        """Of all chains, as (shard, chain, ...) arrays on the host."""
        fetched = self.placement.fetch(groups)
        # A CPU's arrays are read in place, and the next call will overwrite them.
        if len(groups) == 1 and not self.placement.backend.is_host:
            return fetched[0]
        return jax.tree.map(lambda *parts: concatenated(parts, axis=1), *fetched)

    def _named(self, carry: Carry) -> dict[str, Any]:
        return self._stored(carry[0]) | _named_moments(carry[1])

    def _placed(self, whole: Any) -> list[Any]:
        return [self.placement.put_state(part) for part in self._split(whole)]

    def _split(self, whole: Any) -> list[Any]:
        size = self.count // self._groups
        return [jax.tree.map(lambda x: x[:, at : at + size], whole) for at in range(0, self.count, size)]  # noqa: B023

    def _call(self, group: int, marks: np.ndarray) -> dict[str, Array]:
        marks = np.pad(marks, (0, self._capacity + 1 - len(marks)), mode="edge").astype(np.int32)
        with jax.enable_x64(self._wide):
            chains = (self.placement.put_state(self._seeds[group]), self._carries[group])
            shared = (marks, np.array(self.warmup, np.int32))
            found = self.placement.call(advance, self._sampler, chains, *shared, one_core=self._one_core)
        self._carries[group], draws = jax.block_until_ready(found)
        return draws
