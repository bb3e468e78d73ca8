"""Compiling for the device at hand."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def device_name() -> str:
    return f"CPU ({cores()} cores)" if on_cpu() else jax.devices()[0].device_kind


@cache
def compiled(function: Callable[..., Any], *, one_core: bool = False) -> Callable[..., Any]:
    """`function` under `jit`, with arrays traced and all else static. For calls from the host only.

    With `one_core`, its kernels are not split across threads, because the caller keeps every core busy.
    """
    if not on_cpu():
        return eqx.filter_jit(function)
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
    return eqx.filter_jit(function, compiler_options=options)  # type: ignore[call-overload]


def host_generator(key: PRNGKeyArray) -> np.random.Generator:
    """A NumPy generator seeded by a key, for work too small to be worth compiling."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)).tolist())
