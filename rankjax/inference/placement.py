"""Which devices run which chains and which rankers.

Data is placed with a first axis over the shares of the rankers. What changes from call to call has that axis too,
and then one over the chains. A compiled function sees one share, and its own chains.
"""

from collections.abc import Callable, Sequence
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
from rankjax.data.weave import AXIS
from rankjax.inference import devices

_CHAINS = "chains"
#: With at least this many latent values for each device, exchanging sums costs little beside a sweep.
_SHARE_WORTH_SPLITTING = 2**20


@dataclass(frozen=True)
class Placement:
    #: With the axes of rankers and of chains, or None for the default device.
    mesh: Mesh | None = None

    @classmethod
    def of(cls, wanted: Any, *, latents: int | None = None) -> "Placement":
        """For `fit`'s option `devices`. A sampler gives its size, and any other method splits its rankings."""
        if isinstance(wanted, Mesh):
            if unknown := set(wanted.axis_names) - {AXIS, _CHAINS}:
                raise InputError(f"a mesh's axes must be called 'chains' or 'rankers', not {listing(unknown)}")
            grid = wanted.devices.T if wanted.axis_names[0] == _CHAINS else wanted.devices
            grid = grid.reshape(wanted.shape.get(AXIS, 1) if latents is not None else grid.size, -1)
        else:
            chosen = np.array(_devices(wanted))
            by_ranker = latents is None or latents >= _SHARE_WORTH_SPLITTING * len(chosen)
            grid = chosen[:, None] if by_ranker else chosen[None]
        if grid.size == 1 and grid.item() == jax.local_devices()[0]:
            return cls()
        if {device.process_index for device in grid.flat} not in (
            {jax.process_index()},
            set(range(jax.process_count())),
        ):
            raise InputError("the devices must be this process's own, or include some of every process")
        return cls(Mesh(grid, (AXIS, _CHAINS)))

    @property
    def shares(self) -> int:
        return 1 if self.mesh is None else self.mesh.shape[AXIS]

    @property
    def chain_groups(self) -> int:
        return 1 if self.mesh is None else self.mesh.shape[_CHAINS]

    @property
    def own_shares(self) -> list[int]:
        """The shares of the rankers that this host's devices hold."""
        if self.mesh is None:
            return [0]
        return [at for at, row in enumerate(self.mesh.devices) if set(row) & set(jax.local_devices())]

    @property
    def several_hosts(self) -> bool:
        return self.mesh is not None and self.mesh.is_multi_process

    @property
    def name(self) -> str:
        if self.mesh is None:
            return devices.device_name()
        hosts = f" on {jax.process_count()} hosts" if self.several_hosts else ""
        return f"{self.mesh.size} x {self.mesh.devices.flat[0].device_kind}{hosts}"

    def put_data(self, parts: Sequence[Any]) -> Any:
        """One pytree from those of `own_shares`."""
        position = {share: at for at, share in enumerate(self.own_shares)}

        def put(*leaves: Any) -> Any:
            if not eqx.is_array(leaves[0]):
                return leaves[0]
            if self.mesh is None:
                return jax.device_put(np.asarray(leaves[0])[None])
            return jax.make_array_from_callback(
                (self.shares, *leaves[0].shape),
                NamedSharding(self.mesh, PartitionSpec(AXIS)),
                lambda index: np.asarray(leaves[position[index[0].start or 0]])[None],  # type: ignore[index]
            )

        return jax.tree.map(put, *parts)

    def put_state(self, state: Any) -> Any:
        """From whole (share, chain, ...) arrays on the host."""
        if self.mesh is None:
            return jax.device_put(state, may_alias=False)
        sharding = NamedSharding(self.mesh, PartitionSpec(AXIS, _CHAINS))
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
        return devices.compiled(_on_mesh, one_core=one_core, donate=True)((function, self.mesh, data, shared), state)

    def run(self, function: Callable[..., Any], data: Any, state: Any, *shared: Any) -> Any:
        """`call`, for a method without chains."""
        return self.call(_without_chains, data, state, function, *shared)

    def result(self, function: Callable[..., Any], data: Any, *shared: Any) -> Any:
        """`function(data, *shared)`, on which all shares agree, on the host."""
        return jax.tree.map(lambda x: x[0, 0], self.fetch(self.run(_without_state, data, None, function, *shared)))


def _devices(wanted: Any) -> list[Any]:
    if wanted is None:
        return jax.local_devices()[:1]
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

    def shown(tree: Any, *factors: float) -> Any:
        """Empty arrays again, with their first axes multiplied by these factors."""

        def show(leaf: Any) -> Any:
            if not isinstance(leaf, _Empty):
                return leaf
            return jnp.zeros([round(size * x) for size, x in zip_longest(leaf.shape, factors, fillvalue=1)], leaf.dtype)

        return jax.tree.map(show, tree, is_leaf=lambda leaf: isinstance(leaf, _Empty))

    def without_empties(data: Any, shared: Any, state: Any) -> Any:
        return _hidden(on_device((shown(data, 1 / shares), shown(shared)), shown(state, 1 / shares, 1 / groups)))

    (shares, groups), both = mesh.devices.shape, PartitionSpec(AXIS, _CHAINS)
    specs = (PartitionSpec(AXIS), PartitionSpec(), both)
    mapped = jax.shard_map(without_empties, mesh=mesh, in_specs=specs, out_specs=both, check_vma=False)
    return shown(mapped(*_hidden((*arrays, state))), shares, groups)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Empty:
    """Stands for an array without elements, on whose way into `shard_map` the compiler of JAX 0.11 crashes."""

    shape: tuple[int, ...]
    dtype: Any


def _hidden(tree: Any) -> Any:
    return jax.tree.map(lambda x: x if x.size else _Empty(x.shape, x.dtype), tree)


def _without_chains(data: Any, state: Any, function: Callable[..., Any], *shared: Any) -> Any:
    return jax.tree.map(lambda x: x[None], function(data, jax.tree.map(lambda x: x[0], state), *shared))


def _without_state(data: Any, _: None, function: Callable[..., Any], *shared: Any) -> Any:
    return function(data, *shared)
