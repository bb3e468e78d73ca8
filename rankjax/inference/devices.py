"""Compiling for the device at hand."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from rankjax.data.errors import InputError

_DEVICE_FILES = Path("/dev")


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def cached_slots() -> int:
    """How many latent values a move takes at once so that its work stays in a core's cache. 0 means all."""
    return 2**15 if on_cpu() else 0


def device_name() -> str:
    return f"CPU ({cores()} cores)" if on_cpu() else jax.devices()[0].device_kind


def idle_gpu() -> list[str]:
    """A note, if the machine has an NVIDIA GPU that JAX cannot use although nothing told it not to."""
    chosen = jax.config.values["jax_platforms"] or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if chosen or not on_cpu() or not any(_DEVICE_FILES.glob("nvidia[0-9]*")):
        return []
    return [
        "This machine has an NVIDIA GPU, but JAX sees only the CPU. To use it, run pip install 'jax[cuda13]', "
        "or 'jax[cuda12]' for an older card or driver. JAX_PLATFORMS=cpu silences this note."
    ]


@contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError, ValueError) as error:
        if not isinstance(error, MemoryError) and not re.search("RESOURCE_EXHAUSTED|Out of memory", str(error)):
            raise
        raise InputError(
            f"{device_name()} ran out of memory. Run fewer chains (--chains), or split the rankers between several "
            "devices (--devices all). On a GPU, JAX takes 75% of the memory: stop other programs that use it, or set "
            "XLA_CLIENT_MEM_FRACTION=0.95. The likelihood models need far less."
        ) from error


@cache
def compiled(function: Callable[..., Any], *, one_core: bool = False, donate: bool = False) -> Callable[..., Any]:
    """`function` under `jit`, with arrays traced and all else static. For calls from the host only.

    With `one_core`, its kernels are not split across threads, because the caller keeps every core busy.
    With `donate`, it may overwrite all arguments but the first.
    """
    donated: Any = "all-except-first" if donate else "none"
    if not on_cpu():
        return eqx.filter_jit(function, donate=donated)
    # JAX 0.10 drops optimisation barriers before they can act. The pass that inlines small loops aborts on
    # those that are kept, so the two go together. With the other options, they double the speed of a sweep.
    passes = [
        "cse_barrier_expander",
        "small-while-loop-hoisting",
        *(["cpu-parallel-task-assigner"] * one_core),
    ]
    options = {
        "xla_disable_hlo_passes": ",".join(passes),
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_enable_fast_min_max": True,
        "xla_cpu_experimental_ynn_fusion_type": "",
    }
    return eqx.filter_jit(function, donate=donated, compiler_options=options)  # type: ignore[call-overload]


def host_generator(key: PRNGKeyArray) -> np.random.Generator:
    """A NumPy generator seeded by a key, for work too small to be worth compiling."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)).tolist())
