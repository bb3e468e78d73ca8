"""Limits on size. Input past them is refused before any large allocation."""

import psutil

from rankjax.data.errors import InputError

#: The largest count or weight of one ranking.
MAX_WEIGHT = 1e12


def check_memory(task: str, size: float) -> None:
    """Refuse a task that needs more bytes than the machine has."""
    memory = psutil.virtual_memory().total
    if size > memory:
        raise InputError(
            f"{task} needs about {size / 1e9:,.0f} GB of memory, and this machine has {memory / 1e9:,.0f} GB"
        )


def check_pair_table(items: int, *, bytes_each: int) -> None:
    check_memory(f"a table of all pairs of {items:,} items", bytes_each * items**2)
