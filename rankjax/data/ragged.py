"""Index arithmetic for lists of different lengths that are stored end to end."""

import numpy as np


def common(length: np.ndarray) -> int:
    """The length that all lists have, or 0. Such lists are the rows of a table, which needs no index."""
    return int(length[0]) if len(length) and length.min() == length.max() else 0


def starts(length: np.ndarray) -> np.ndarray:
    """Where each list starts, followed by the total length."""
    if width := common(length):
        return np.arange(0, len(length) * width + 1, width)
    return np.concatenate([[0], np.cumsum(length, dtype=np.int64)])


def lasts(length: np.ndarray) -> np.ndarray | slice:
    """An index of each list's last entry. No list may be empty."""
    return slice(width - 1, None, width) if (width := common(length)) else starts(length)[1:] - 1


def owners(length: np.ndarray) -> np.ndarray:
    """The list that each entry belongs to."""
    return np.repeat(np.arange(len(length), dtype=np.int32), length)


def positions(length: np.ndarray) -> np.ndarray:
    """Each entry's position in its list."""
    return ranges(np.zeros(len(length), np.int64), length)


def ranges(start: np.ndarray, length: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each list, end to end."""
    offset = starts(length)
    return np.arange(offset[-1]) + np.repeat(start - offset[:-1], length)


def changes(*keys: np.ndarray) -> np.ndarray:
    """True at the first entry, and wherever any key differs from the entry before."""
    changed = np.zeros(len(keys[0]), bool)
    changed[:1] = True
    for key in keys:
        changed[1:] |= key[1:] != key[:-1]
    return changed


def padded(count: int) -> int:
    """`count` rounded up to a multiple of 8 with at most four significant bits: under 13% more, if large."""
    step = max(8, 1 << max(count.bit_length() - 4, 0))
    return -(-count // step) * step


def runs(length: np.ndarray, key: np.ndarray) -> np.ndarray:
    """Each entry's run of equal keys within its list, from 0. No list may be empty."""
    changed = changes(key)
    if width := common(length):
        changed[::width] = True
        if changed.all():
            del changed
            return np.tile(np.arange(width, dtype=np.int32), len(length))
    start = starts(length)[:-1]
    changed[start] = True
    number = np.cumsum(changed, dtype=np.int32)
    number -= np.repeat(number[start], length)
    return number
