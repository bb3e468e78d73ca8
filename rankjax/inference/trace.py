"""The draws that are kept of a run, in memory that does not grow with its length."""

import math

import numpy as np

from rankjax.data.threads import concatenated

# Of a quantity that also has running summaries, this many draws of each chain are plenty, and the least is a token.
_SPARSE_MOST, _SPARSE_LEAST, _SPARSE_VALUES = 200, 8, 2**25


class Trace:
    """Draws of named quantities, each thinned by a power of two so as to stay within the limits.

    Draws lie on multiples of their stride from `origin`, and a round ends where all quantities have one.
    """

    def __init__(
        self,
        shapes: dict[str, tuple[int, ...]],
        chains: int,
        origin: int,
        sparse: tuple[str, ...] = (),
        sparse_most: int = _SPARSE_MOST,
    ) -> None:
        self._sparse_most = sparse_most
        self._shapes, self._chains, self._origin, self._sparse = shapes, chains, origin, sparse
        #: For each quantity, a (chain, ...) array by sweep.
        self._draws: dict[str, dict[int, np.ndarray]] = {name: {} for name in shapes}
        #: The number of sweeps between the draws of each quantity.
        self.strides = dict.fromkeys(shapes, 1)
        #: The last sweep that is discarded.
        self.start = origin

    @property
    def stride(self) -> int:
        """That of the least thinned quantity."""
        return min(self.strides.values())

    @property
    def period(self) -> int:
        """The number of sweeps between those at which a round may end."""
        return max(stride for name, stride in self.strides.items() if name not in self._sparse)

    @property
    def count(self) -> int:
        """The number of draws of the least thinned quantity."""
        return max(map(len, self._draws.values()))

    def plan(self, start: int, end: int, most_draws: int, most_values: int) -> int:
        """Prepare to hold the sweeps after `start` up to about `end`, and return the exact end."""
        self.start = start
        for name, shape in self._shapes.items():
            size = self._chains * max(math.prod(shape), 1)
            room = min(most_draws, max(most_values // size, 100))
            if name in self._sparse:
                room = min(room, self._sparse_most, max(_SPARSE_VALUES // (size * len(shape)), _SPARSE_LEAST))
            while (end - start) // self.strides[name] > room:
                self.strides[name] *= 2
            self._draws[name] = {sweep: x for sweep, x in self._draws[name].items() if self._wanted(name, sweep)}
        return end + (self._origin - end) % self.period

    def wanted(self, name: str, sweeps: np.ndarray) -> list[int]:
        """The positions of the sweeps whose draws are kept."""
        return np.flatnonzero(self._wanted(name, sweeps)).tolist()

    def add(self, name: str, sweeps: np.ndarray, values: np.ndarray) -> None:
        """Keep (chain, draw, ...) values."""
        self._draws[name].update({sweep: values[:, at].copy() for at, sweep in enumerate(sweeps.tolist())})

    def restore(self, start: int, end: int, strides: dict[str, int], draws: dict[str, np.ndarray]) -> None:
        self.start, self.strides = start, {name: strides[name] for name in self._shapes}
        for name, values in draws.items():
            if name in self.strides:
                last = end - (end - self._origin) % strides[name]
                self.add(name, last - strides[name] * np.arange(values.shape[1])[::-1], values)

    def get(self, name: str) -> np.ndarray:
        """A (chain, draw, ...) array."""
        return _stacked(self._draws[name])

    def all(self) -> dict[str, np.ndarray]:
        return {name: self.get(name) for name, kept in self._draws.items() if kept}

    def drain(self) -> dict[str, np.ndarray]:
        """All draws, freeing each quantity's pieces as it goes."""
        return {name: _stacked(self._draws.pop(name)) for name in list(self._draws)}

    def _wanted(self, name: str, sweep: int | np.ndarray) -> bool | np.ndarray:
        return (sweep > self.start) & ((sweep - self._origin) % self.strides[name] == 0)


def _stacked(by_sweep: dict[int, np.ndarray]) -> np.ndarray:
    return concatenated([values[:, None] for values in by_sweep.values()], axis=1)
