"""Evaluating a density at many points, in double precision and on every core."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Protocol, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from rankjax.data.threads import cores
from rankjax.runtime.backend import Backend

#: A gradient costs as much as so many values.
GRADIENT = 3
#: The seconds on one core that are not worth saving.
TRIFLE = 1.0
# A compiled call evaluates as many points as take about so many seconds.
_CALL = 0.02


class Density(Protocol):
    """A pytree that holds the data."""

    @property
    def cost(self) -> float:
        """The seconds that one value should take on a core. Decisions rest on this and never on a clock."""

    def __call__(self, free: Float[Array, " free"]) -> tuple[Float[Array, ""], Any]:
        """The log-density, and a named tuple of what its draws need. Its `terms` are the integrals' logarithms."""

    def finer(self, *, grid: bool = True, nodes: bool = True) -> Self | None:
        """With more points in its integrals, or None if it may have no more."""


@contextmanager
def precisely(device: Any) -> Iterator[None]:
    """A sum over a million rankings must be right to a small part of 1. These settings belong to one thread."""
    with jax.enable_x64(True), jax.default_device(device), jax.default_matmul_precision("highest"):
        yield


def _values(density: Density, points: Array) -> Any:
    return jax.lax.map(density, points)


def _gradient(density: Density, point: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(lambda free: density(free)[0])(point)


class Evaluator:
    def __init__(self, density: Density, device: Any, tick: Callable[[int], None] = lambda _: None) -> None:
        """`tick` is called between compiled calls, with the number of values that they were worth."""
        self.density, self.device, self._tick = density, device, tick
        self._compiling, self._compiled = threading.Lock(), set[Any]()
        with precisely(device):
            arrays, rest = eqx.partition(density, eqx.is_array)
            self._placed = eqx.combine(jax.device_put(arrays, device), rest)

    def of(self, density: Density) -> "Evaluator":
        return Evaluator(density, self.device, self._tick)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(density, *arguments)`. Threads wait for its first call, or each would compile it."""
        if function not in self._compiled:
            with self._compiling:
                found = self.run(function, self._placed, *arguments)
                self._compiled.add(function)
                return found
        return self.run(function, self._placed, *arguments)

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Compiled, with its result on the host."""
        with precisely(self.device):
            return jax.device_get(Backend.of(self.device).compile(function, one_core=True)(*arguments))

    def in_parallel(self, work: Callable[[Any], Any], jobs: Sequence[Any], worth: int) -> list[Any]:
        """Each job is `worth` so many values."""
        pool, found = ThreadPoolExecutor(cores()), []
        try:
            for result in pool.map(work, jobs):
                found.append(result)
                self._tick(worth)
        finally:
            pool.shutdown(cancel_futures=True)
        return found

    def each(self, points: np.ndarray, keep: Callable[[int, float, Any], Any]) -> list[Any]:
        """`keep(position, log-density, extras)` for each point."""
        size = 2 ** int(np.log2(np.clip(_CALL / self.density.cost, 1, 32)))

        def batch(first: int) -> list[Any]:
            values, extras = self.call(_values, points.take(first + np.arange(size), axis=0, mode="clip"))
            values = np.where(np.isfinite(values), values, -np.inf)
            own = range(min(size, len(points) - first))
            return [keep(first + at, values[at], type(extras)(*(x[at] for x in extras))) for at in own]

        return [found for part in self.in_parallel(batch, range(0, len(points), size), size) for found in part]

    def values(self, points: np.ndarray) -> np.ndarray:
        return np.array(self.each(points, lambda _, value, __: value))

    def gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """Outside the support, the value is minus infinity and the gradient 0."""
        value, gradient = self.call(_gradient, point)
        finite = np.isfinite(value) and np.isfinite(gradient).all()
        return (float(value), gradient) if finite else (-np.inf, np.zeros_like(point))
