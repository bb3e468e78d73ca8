"""The sizes that layouts are padded to, so that similar data shares compiled code."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rankjax.data.ragged import padded

_used: ContextVar[dict[str, set[int]] | None] = ContextVar("sizes", default=None)


@contextmanager
def reusing_sizes() -> Iterator[None]:
    """Within it, somewhat smaller data takes the sizes of data before it, as a fold does those of the whole."""
    token = _used.set(defaultdict(set))
    try:
        yield
    finally:
        _used.reset(token)


def room(count: int, axis: str) -> int:
    """The padded size of an axis with so many entries."""
    if (used := _used.get()) is None:
        return padded(count)
    size = max((x for x in used[axis] if count <= x <= 1.5 * count + 8), default=padded(count))
    used[axis].add(size)
    return size
