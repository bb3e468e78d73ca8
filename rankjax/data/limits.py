"""Limits on size. Input past them is refused before any large allocation."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from rankjax.data.errors import InputError

#: The largest count or weight of one ranking.
MAX_WEIGHT = 1e12

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def check_memory(task: str, size: float) -> None:
    """Refuse a task that needs more bytes than this process may have."""
    if size < 1e7:
        return
    memory, what = min(_limits())
    if size > memory:
        raise InputError(f"{task} needs about {size / 1e9:,.1f} GB of memory, and {what} {memory / 1e9:,.1f} GB")


def check_pair_table(items: int, *, bytes_each: int) -> None:
    check_memory(f"a table of all pairs of {items:,} items", bytes_each * items**2)


def _limits() -> list[tuple[int, str]]:
    found = [(psutil.virtual_memory().total, "this machine has")]
    found += [(size, "this container or job is limited to") for size in _group_limits(_OWN_GROUPS, _GROUPS)]
    # Some Slurm clusters watch a job's memory without a control group. These are in MiB, and 0 means no limit.
    node, each, cpus = (os.environ.get(f"SLURM_{name}", "") for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE"))
    if job := int(node) if node.isdecimal() else int(each) * int(cpus) if each.isdecimal() and cpus.isdecimal() else 0:
        found.append((job * 2**20, "this Slurm job is limited to"))
    if hasattr(psutil, "RLIMIT_AS") and (cap := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        found.append((max(cap - psutil.Process().memory_info().vms, 0), "the limit on this process (ulimit -v) leaves"))
    return found


@cache
def _group_limits(own: Path, root: Path) -> list[int]:
    """The memory limits of this process's control groups and of those above them, in versions 2 and 1."""
    files = []
    for line in own.read_text().splitlines() if own.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            top, name = (root / "memory", "memory.limit_in_bytes") if controllers else (root, "memory.max")
            inner = Path(group.lstrip("/"))
            files += [top / folder / name for folder in (inner, *inner.parents)]
    limits = []
    for file in files:
        with suppress(OSError, ValueError):  # A group may be hidden from a container, or have the limit "max".
            limits.append(int(file.read_text()))
    return limits
