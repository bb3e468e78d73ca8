"""NumPy's work on large arrays, shared between the cores."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads[Part, Result](function: Callable[[Part], Result], parts: Iterable[Part]) -> list[Result]:
    """`function` of each part. More than eight threads would only wait for memory, and for each other."""
    parts = list(parts)
    if len(parts) < 4:
        return list(map(function, parts))
    with ThreadPoolExecutor(min(cores(), 8)) as pool:
        return list(pool.map(function, parts))


def concatenated(parts: Sequence[np.ndarray], axis: int = 0) -> np.ndarray:
    """Of arrays with one shape. Most of a large copy's time goes to touching fresh memory, which threads share."""
    if parts[0].nbytes < 2**20:
        return np.concatenate(parts, axis)
    shape = list(parts[0].shape)
    shape[axis] *= len(parts)
    whole = np.empty(shape, parts[0].dtype)
    in_threads(lambda pair: np.copyto(*pair), zip(np.split(whole, len(parts), axis), parts, strict=True))
    return whole
