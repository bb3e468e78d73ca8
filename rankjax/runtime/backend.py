"""The back end: all that is done differently on a CPU and on an accelerator."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any

import equinox as eqx
import jax
import numpy as np

from rankjax.data.threads import cores
from rankjax.layout.memory import shaped
from rankjax.runtime import programs


@dataclass(frozen=True)
class Backend:
    """Sizes that suit a kind of device. They change the speed, and how many chains run, but never the posterior."""

    #: Whether the device is the host's own CPU, whose arrays NumPy reads in place and whose chains run on threads.
    is_host: bool
    #: Small data gets more chains, until they hold about this many latent values.
    latents_to_fill: int
    #: A compiled call should take a second or two, so that progress shows and signals are heard. These are its latent
    #: updates in a sampler and in MC-EM, and its slots of Plackett-Luce's likelihood in the optimiser.
    sampler_work: int
    em_work: int
    optimiser_work: int
    #: The fewest and the most sweeps in a call, and the most numbers that it may record.
    sweeps_per_call: tuple[int, int]
    recorded_per_call: int
    #: The slots in a chunk of a likelihood.
    chunk_slots: int
    #: A sum by index is split over copies that hold up to this many numbers, so that threads seldom collide.
    scatter_room: int
    #: How many times as fast as one core it is on large data, roughly, and the seconds that it needs more to compile.
    speed: float
    slower_start: float

    @staticmethod
    def of(device: Any) -> "Backend":
        return CPU if device.platform == "cpu" else ACCELERATOR

    @staticmethod
    def default() -> "Backend":
        """For work that is not placed on chosen devices."""
        return Backend.of(default_device())

    def compile(self, function: Callable[..., Any], *, one_core: bool = False, donate: bool = False) -> Any:
        """`function` under `jit`, with arrays traced and all else static. For calls from the host only.

        With `one_core`, its kernels are not split across threads, because the caller keeps every core busy.
        With `donate`, it may overwrite all arguments but the first.
        """
        return _jit(function, self.is_host, donate, _cpu_options(one_core) if self.is_host else ())

    def on_each_core(self, function: Callable[..., Any], split: Any, *shared: Any) -> list[np.ndarray]:
        """`function(part, *shared)`, compiled, for parts of the first axis of a tree of arrays."""
        length = len(jax.tree.leaves(split)[0])
        # Parts of one size share their compiled code.
        count = max(x for x in range(1, cores() + 1) if length % x == 0) if self.is_host else 1
        wide, device = jax.config.values["jax_enable_x64"], default_device()

        def call(first: int) -> np.ndarray:
            # These settings belong to one thread.
            with jax.enable_x64(wide), jax.default_device(device):
                return np.asarray(
                    self.compile(function, one_core=True)(jax.tree.map(lambda x: x[first::count], split), *shared)
                )

        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(call, range(count)))


CPU = Backend(
    is_host=True,
    latents_to_fill=0,
    sampler_work=2**25,
    em_work=2**27,
    optimiser_work=2 * 10**8,
    sweeps_per_call=(8, 2**25),
    recorded_per_call=2**21,
    chunk_slots=2**17,
    scatter_room=1,
    speed=1,
    slower_start=0,
)
ACCELERATOR = Backend(
    is_host=False,
    latents_to_fill=2**21,
    sampler_work=2**33,
    em_work=2**33,
    optimiser_work=2 * 10**10,
    sweeps_per_call=(4, 4000),
    recorded_per_call=2**26,
    chunk_slots=2**23,
    scatter_room=2**20,
    speed=300,
    slower_start=10,
)

#: Together with the passes that `_cpu_options` turns off, these double the speed of a sweep.
CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_enable_fast_min_max": True,
    "xla_cpu_experimental_ynn_fusion_type": "",
}
_Options = tuple[tuple[str, Any], ...]


def _cpu_options(one_core: bool) -> _Options:
    # The first pass drops optimisation barriers before they can act. The second aborts on barriers that are kept.
    passes = "cse_barrier_expander,small-while-loop-hoisting" + (",cpu-parallel-task-assigner" if one_core else "")
    return _accepted((*CPU_OPTIONS.items(), ("xla_disable_hlo_passes", passes)))


@cache
def _accepted(options: _Options) -> _Options:
    """Those that this version of XLA knows. It refuses to compile anything with an option that it has dropped."""
    scalar = jax.device_put(0.0, jax.local_devices(backend="cpu")[0])
    try:
        jax.jit(lambda same: same, compiler_options=dict(options)).lower(scalar).compile()
    except (jax.errors.JaxRuntimeError, ValueError, TypeError):
        return tuple(option for option in options if len(options) > 1 and _accepted((option,)))
    return options


@cache
def _jit(function: Callable[..., Any], on_cpu: bool, donate: bool, options: _Options) -> Any:
    settings: Any = {"donate": "all-except-first" if donate else "none", "compiler_options": dict(options)}
    return eqx.filter_jit(shaped(programs.kept(function) if on_cpu else function, on_cpu=on_cpu), **settings)


def default_device() -> Any:
    """The device that JAX computes on unless it is told otherwise, as `jax.default_device` may have set it."""
    chosen = jax.config.values["jax_default_device"]
    return jax.local_devices(backend=chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def host_device() -> Any:
    """The CPU, unless JAX was told to leave that out."""
    platforms = jax.config.values["jax_platforms"]
    return default_device() if platforms and "cpu" not in platforms else jax.local_devices(backend="cpu")[0]


def unasked_device() -> Any:
    """For work that an accelerator would slow down: the CPU, unless `jax.default_device` says otherwise."""
    return host_device() if jax.config.values["jax_default_device"] is None else default_device()
