"""Which devices run which chains and which rankers.

Data is placed with a first axis over the shards of the rankers. What changes from call to call has that axis too,
and then one over the chains. A compiled function sees one shard, and its own chains.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from numbers import Integral
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rankjax.data.errors import InputError, listing
from rankjax.data.threads import cores
from rankjax.layout.lattice import RANKER_AXIS
from rankjax.runtime.backend import Backend, default_device

_CHAINS = "chains"
#: With at least this many latent values for each device, exchanging sums costs little beside a sweep.
_SHARD_WORTH_SPLITTING = 2**20


@dataclass(frozen=True)
class Placement:
    #: The only device, or the first of the mesh.
    device: Any
    #: With the axes of rankers and of chains, or None for one device.
    mesh: Mesh | None = None

    @classmethod
    def of(cls, wanted: Any = None, *, latents: int | None = None) -> "Placement":
        """For `fit`'s option `devices`. A sampler gives its size, and any other method splits its rankings."""
        if isinstance(wanted, Mesh):
            if unknown := set(wanted.axis_names) - {RANKER_AXIS, _CHAINS}:
                raise InputError(f"a mesh's axes must be called 'chains' or 'rankers', not {listing(unknown)}")
            grid = wanted.devices.T if wanted.axis_names[0] == _CHAINS else wanted.devices
            grid = grid.reshape(wanted.shape.get(RANKER_AXIS, 1) if latents is not None else grid.size, -1)
        else:
            chosen = np.array(_devices(wanted))
            by_ranker = latents is None or latents >= _SHARD_WORTH_SPLITTING * len(chosen)
            grid = chosen[:, None] if by_ranker else chosen[None]
        if {device.process_index for device in grid.flat} not in (
            {jax.process_index()},
            set(range(jax.process_count())),
        ):
            raise InputError("the devices must be this process's own, or include some of every process")
        return cls(grid.flat[0], Mesh(grid, (RANKER_AXIS, _CHAINS)) if grid.size > 1 else None)

    @property
    def backend(self) -> Backend:
        return Backend.of(self.device)

    @property
    def shards(self) -> int:
        return 1 if self.mesh is None else self.mesh.shape[RANKER_AXIS]

    @property
    def chain_groups(self) -> int:
        return 1 if self.mesh is None else self.mesh.shape[_CHAINS]

    @property
    def own_shards(self) -> list[int]:
        """The shards of the rankers that this host's devices hold."""
        if self.mesh is None:
            return [0]
        return [at for at, row in enumerate(self.mesh.devices) if set(row) & set(self.mesh.local_devices)]

    @property
    def several_hosts(self) -> bool:
        return self.mesh is not None and self.mesh.is_multi_process

    @property
    def name(self) -> str:
        if self.mesh is None:
            return f"CPU ({cores()} cores)" if self.backend.is_host else self.device.device_kind
        hosts = f" on {jax.process_count()} hosts" if self.several_hosts else ""
        return f"{self.mesh.size} x {self.device.device_kind}{hosts}"

    def put_data(self, parts: Sequence[Any]) -> Any:
        """One pytree from those of `own_shards`."""
        position = {shard: at for at, shard in enumerate(self.own_shards)}

        def put(*leaves: Any) -> Any:
            if not eqx.is_array(leaves[0]):
                return leaves[0]
            if self.mesh is None:
                return jax.device_put(np.asarray(leaves[0])[None], self.device)
            return jax.make_array_from_callback(
                (self.shards, *leaves[0].shape),
                NamedSharding(self.mesh, PartitionSpec(RANKER_AXIS)),
                lambda index: np.asarray(leaves[position[index[0].start or 0]])[None],  # type: ignore[index]
            )

        return jax.tree.map(put, *parts)

    def put_state(self, state: Any) -> Any:
        """From whole (shard, chain, ...) arrays on the host."""
        if self.mesh is None:
            return jax.device_put(state, self.device, may_alias=False)
        sharding = NamedSharding(self.mesh, PartitionSpec(RANKER_AXIS, _CHAINS))
        return jax.tree.map(lambda x: jax.make_array_from_callback(x.shape, sharding, lambda at: x[at].copy()), state)

    def fetch(self, state: Any) -> Any:
        """Whole arrays on the host. Every host must call this together."""
        if not self.several_hosts:
            return jax.device_get(state)
        from jax.experimental.multihost_utils import process_allgather

        return process_allgather(state, tiled=True)

    def anywhere(self, flag: bool) -> bool:
        """Whether any host says so."""
        if not self.several_hosts:
            return flag
        from jax.experimental.multihost_utils import process_allgather

        return bool(process_allgather(np.array(flag)).any())

    def call(self, function: Callable[..., Any], data: Any, state: Any, *shared: Any, one_core: bool = True) -> Any:
        """`function(data, state, *shared)` on each device, compiled. It may overwrite `state`'s memory."""
        compiled = self.backend.compile(_on_mesh, one_core=one_core, donate=True)
        return compiled((function, self.mesh, data, shared), state)

    def run(self, function: Callable[..., Any], data: Any, state: Any, *shared: Any) -> Any:
        """`call`, for a method without chains."""
        return self.call(_without_chains, data, state, function, *shared)

    def result(self, function: Callable[..., Any], data: Any, *shared: Any) -> Any:
        """`function(data, *shared)`, on which all shards agree, on the host."""
        return jax.tree.map(lambda x: x[0, 0], self.fetch(self.run(_without_state, data, None, function, *shared)))


@contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError, ValueError) as error:
        if not isinstance(error, MemoryError) and not re.search("RESOURCE_EXHAUSTED|Out of memory", str(error)):
            raise
        raise InputError(
            "the fit ran out of memory. Run fewer chains (--chains), or split the rankers between several "
            "devices (--devices all). On a GPU, JAX takes 75% of the memory: stop other programs that use it, or set "
            "XLA_CLIENT_MEM_FRACTION=0.95. The likelihood models need far less."
        ) from error


def _devices(wanted: Any) -> list[Any]:
    if wanted is None:
        return [default_device()]
    if isinstance(wanted, str) and wanted == "all":
        return jax.devices()
    if isinstance(wanted, Integral) and 1 <= int(wanted) <= jax.device_count():
        return (jax.local_devices() if int(wanted) <= jax.local_device_count() else jax.devices())[: int(wanted)]
    if isinstance(wanted, (list, tuple)) and wanted and all(isinstance(each, jax.Device) for each in wanted):  # type: ignore[arg-type]
        return list(wanted)
    raise InputError(
        f"devices must be 'all', a number up to the {jax.device_count()} that JAX sees, a list of them, "
        f"or a mesh, not {wanted!r}"
    )


def _on_mesh(kept: tuple[Any, ...], state: Any) -> Any:
    function, mesh, data, shared = kept
    arrays, rest = eqx.partition((data, shared), eqx.is_array)

    def on_device(arrays: Any, state: Any) -> Any:
        data, state = jax.tree.map(lambda x: x[0], (arrays[0], state))
        data, shared = eqx.combine((data, arrays[1]), rest)
        # A GPU would otherwise round the products in a user's prior to TF32.
        with jax.default_matmul_precision("highest"):
            return jax.tree.map(lambda x: x[None], function(data, state, *shared))

    if mesh is None:
        return on_device(arrays, state)

    def with_empties(tree: Any, *factors: float) -> Any:
        """Empty arrays again, with their first axes multiplied by these factors."""

        def restore(leaf: Any) -> Any:
            if not isinstance(leaf, _Empty):
                return leaf
            return jnp.zeros([round(size * x) for size, x in zip_longest(leaf.shape, factors, fillvalue=1)], leaf.dtype)

        return jax.tree.map(restore, tree, is_leaf=lambda leaf: isinstance(leaf, _Empty))

    def on_shard(data: Any, shared: Any, state: Any) -> Any:
        return _without_empties(
            on_device(
                (with_empties(data, 1 / shards), with_empties(shared)), with_empties(state, 1 / shards, 1 / groups)
            )
        )

    (shards, groups), both = mesh.devices.shape, PartitionSpec(RANKER_AXIS, _CHAINS)
    specs = (PartitionSpec(RANKER_AXIS), PartitionSpec(), both)
    mapped = jax.shard_map(on_shard, mesh=mesh, in_specs=specs, out_specs=both, check_vma=False)
    return with_empties(mapped(*_without_empties((*arrays, state))), shards, groups)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Empty:
    """Stands for an array without elements, on whose way into `shard_map` the compiler of JAX 0.11 crashes."""

    shape: tuple[int, ...]
    dtype: Any


def _without_empties(tree: Any) -> Any:
    return jax.tree.map(lambda x: x if x.size else _Empty(x.shape, x.dtype), tree)


def _without_chains(data: Any, state: Any, function: Callable[..., Any], *shared: Any) -> Any:
    return jax.tree.map(lambda x: x[None], function(data, jax.tree.map(lambda x: x[0], state), *shared))


def _without_state(data: Any, _: None, function: Callable[..., Any], *shared: Any) -> Any:
    return function(data, *shared)
