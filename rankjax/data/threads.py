"""NumPy's work on large arrays, shared between the cores."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor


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
