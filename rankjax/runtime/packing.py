"""From the arrays of a state on its devices to those of a stored file, which have no shards and no padding."""

from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import product
from typing import Any

import equinox as eqx
import numpy as np

from rankjax.data.threads import concatenated, in_threads
from rankjax.layout.lattice import Lattice
from rankjax.runtime.placement import Placement

#: Gives a state's arrays under the names that files know them by. A field that it leaves out is not stored.
Naming = Callable[[Any], dict[str, Any]]


class Packing:
    """On devices an array is (shard, chain, ...). Stored, it is (chain, ...), and its last axis is one of these:

    - "ranker": all rankers, in order;
    - "slot": all entries, shard after shard. In a shard, those that are alone in their tier come first, and then the
      members of ties and tails, each in the order of the data. Any lattice's columns are in that order;
    - any other: as on the first shard, for all shards hold the same.

    Every host must call the methods together.
    """

    def __init__(self, placement: Placement, lattice: Lattice | None = None, axes: Mapping[str, str] = {}) -> None:
        """`lattice` is on the devices, and `axes` names the last axis of any stored array."""
        self._placement, self._lattice, self._axes = placement, lattice, axes

    @cached_property
    def rankers(self) -> list[int]:
        """The number in each shard."""
        assert self._lattice is not None
        return self._placement.fetch(self._lattice.present).sum(axis=-1).tolist()

    @cached_property
    def _filled(self) -> np.ndarray:
        assert self._lattice is not None
        return (self._placement.fetch(self._lattice.item_group) < self._lattice.item_group_count).swapaxes(1, 2)

    def pack(self, values: np.ndarray, axis: str | None) -> np.ndarray:
        if axis == "ranker":
            parts = [x[..., :count] for x, count in zip(values, self.rankers, strict=True)]
            return np.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]
        if axis == "slot":
            return self._entries(values)
        return values[0]

    def _entries(self, *groups: np.ndarray) -> np.ndarray:
        """A run of columns at a time, whose transpose stays in the cache."""
        shards, chains, height, columns = groups[0].shape
        width = max(2**17 // (chains * height), 1) | 1
        runs = [np.s_[at, first : first + width] for at, first in product(range(shards), range(0, columns, width))]
        by_column = self._filled.sum(axis=2, dtype=np.int32)
        ends = np.cumsum([0, *(int(by_column[run].sum()) for run in runs)])
        packed = np.empty((len(groups), chains, ends[-1]), groups[0].dtype)

        def copy(number: int) -> None:
            (shard, own), filled = runs[number], self._filled[runs[number]]
            for values, into in zip(groups, packed[..., ends[number] : ends[number + 1]], strict=True):
                part = values[shard, ..., own].copy().swapaxes(1, 2)
                if into.size == part.size:
                    into.reshape(part.shape, copy=False)[:] = part
                else:
                    into[:] = part.reshape(chains, -1).compress(filled.ravel(), axis=1)

        in_threads(copy, range(len(runs)))
        return packed.reshape(len(groups) * chains, -1)

    def store(self, naming: Naming, *groups: Any) -> dict[str, np.ndarray]:
        """Copies, from the states on the host of equal groups of chains."""
        named, stored = list(map(naming, groups)), {}
        for name in named[0]:
            axis, parts = self._axes.get(name), [each[name] for each in named]
            stored[name] = (
                self._entries(*parts) if axis == "slot" else concatenated([self.pack(x, axis) for x in parts])
            )
        return stored

    def restore(self, naming: Naming, fresh: Any, stored: Mapping[str, np.ndarray]) -> tuple[Any, list[str]]:
        """A `fresh` state on the host with the stored arrays put in, and the names of those for which none fits."""
        arrays, missing = {name: np.array(values) for name, values in naming(fresh).items()}, []
        for name, values in arrays.items():
            axis = self._axes.get(name)
            if name not in stored or stored[name].shape != self.pack(values, axis).shape:
                missing.append(name)
            elif axis == "ranker":
                for shard, part in zip(values, np.split(stored[name], np.cumsum(self.rankers)[:-1], -1), strict=True):
                    shard[..., : part.shape[-1]] = part
            elif axis == "slot":
                for chain, row in enumerate(stored[name]):
                    values[:, chain].swapaxes(1, 2)[self._filled] = row
            else:
                values[:] = stored[name]
        return with_arrays(naming, fresh, arrays), missing


def with_arrays(naming: Naming, state: Any, arrays: Mapping[str, Any]) -> Any:
    """The state with the named arrays replaced."""
    return eqx.tree_at(lambda state: [naming(state)[name] for name in arrays], state, list(arrays.values()))
