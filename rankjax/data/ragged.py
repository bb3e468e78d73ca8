"""Index arithmetic for lists of different lengths that are stored end to end."""

import numpy as np


def starts(length: np.ndarray) -> np.ndarray:
    """Where each list starts, followed by the total length."""
    return np.concatenate([[0], np.cumsum(length, dtype=np.int64)])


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
    start, changed = starts(length)[:-1], changes(key)
    changed[start] = True
    if changed.all() and length.min() == length.max():
        del changed
        return np.broadcast_to(np.arange(length[0], dtype=np.int32), (len(length), length[0])).flatten()
    number = np.cumsum(changed, dtype=np.int32)
    number -= np.repeat(number[start], length)
    return number
