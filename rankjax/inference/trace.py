"""The draws that are kept of a run, in memory that does not grow with its length."""

import numpy as np


class Trace:
    """Draws of named quantities, each thinned by a power of two so as to stay within the limits.

    All are thinned alike, except those that would then hold more than `max_values` numbers.
    """

    def __init__(self, max_draws: int, max_values: int) -> None:
        self._max_draws, self._max_values = max_draws, max_values
        #: For each quantity, a (chain, ...) array by sweep.
        self._draws: dict[str, dict[int, np.ndarray]] = {}
        #: The number of sweeps between the draws of each quantity.
        self.strides: dict[str, int] = {}
        self._start = 0
        self._origin = 0

    @property
    def stride(self) -> int:
        """The number of sweeps between the draws of the least thinned quantity."""
        return min(self.strides.values(), default=1)

    @property
    def widest_stride(self) -> int:
        return max(self.strides.values(), default=1)

    def plan(self, shapes: dict[str, tuple[int, ...]], chains: int, origin: int, start: int, end: int) -> int:
        """Prepare to hold the sweeps after `start` up to about `end`, and return the exact end.

        Draws lie on multiples of their stride from `origin`, so all quantities end on the same sweep.
        """
        self._origin, self._start = origin, start
        for name, shape in shapes.items():
            room = min(self._max_draws, max(self._max_values // (chains * max(int(np.prod(shape)), 1)), 100))
            stride = self.strides.get(name, 1)
            while (end - start) // stride > room:
                stride *= 2
            self.strides[name] = stride
            kept = self._draws.get(name, {}).items()
            self._draws[name] = {sweep: draw for sweep, draw in kept if self._wanted(name, sweep)}
        return end + (origin - end) % self.widest_stride

    def add(self, sweeps: np.ndarray, parts: list[dict[str, np.ndarray]]) -> None:
        """Take (chain, draw, ...) values from each group of chains, drawn after these sweeps."""
        for name, kept in self._draws.items():
            wanted = [at for at, sweep in enumerate(sweeps.tolist()) if self._wanted(name, sweep)]
            values = np.concatenate([part[name][:, wanted] for part in parts])
            kept.update({int(sweeps[at]): values[:, index].copy() for index, at in enumerate(wanted)})

    def get(self, name: str) -> np.ndarray:
        """A (chain, draw, ...) array."""
        return np.stack(list(self._draws[name].values()), axis=1)

    def drain(self) -> dict[str, np.ndarray]:
        """All draws, freeing each quantity's pieces as it goes."""
        return {name: np.stack(list(self._draws.pop(name).values()), axis=1) for name in list(self._draws)}

    def _wanted(self, name: str, sweep: int) -> bool:
        return sweep > self._start and (sweep - self._origin) % self.strides[name] == 0


def aligned(draws: dict[str, np.ndarray], strides: dict[str, int], names: list[str]) -> list[np.ndarray]:
    """The draws of these quantities that come from the same sweeps, as (sample, ...) arrays."""
    widest = max(strides[name] for name in names)
    backwards = [draws[name][:, :: -(widest // strides[name])] for name in names]
    count = min(values.shape[1] for values in backwards)
    return [values[:, :count].reshape(len(values) * count, *values.shape[2:]) for values in backwards]
