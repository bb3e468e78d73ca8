"""One NumPy archive of plain arrays, with a JSON description. Nothing in it is pickled."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from rankjax.data.errors import InputError, shortened
from rankjax.io import migrations
from rankjax.io.atomic import PathLike, replacing


def save(path: PathLike, kind: str, contents: dict[str, Any]) -> None:
    """Write a tree of dictionaries with arrays and JSON values, whole or not at all."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        dump(file, {"kind": kind, "format": migrations.latest(kind), **contents})


def load(path: PathLike, kind: str) -> dict[str, Any]:
    """The contents, in the latest format."""
    with opening(path, kind), open(path, "rb") as file:
        contents, latest = restored(file), migrations.latest(kind)
        if (found := migrations.kind_of(contents)) != kind:
            raise InputError(f"{path} is a {found}, not a {kind}")
        if (found := contents["format"]) > latest:
            raise InputError(f"{path} has format {found}, and this rankjax reads up to {latest}; upgrade rankjax")
        return migrations.upgraded(kind, contents)


def dump(file: IO[bytes], contents: dict[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        arrays[name := f"array{len(arrays)}"] = value
        return {"$array": name}

    text = json.dumps(contents, default=set_aside)
    np.savez(file, allow_pickle=False, description=np.frombuffer(text.encode(), np.uint8), **arrays)


def restored(file: IO[bytes]) -> dict[str, Any]:
    """What `dump` wrote, with lists in place of tuples."""
    with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        text = arrays["description"].tobytes()
        return json.loads(text, object_hook=lambda value: arrays[value["$array"]] if "$array" in value else value)


def with_tuples(value: Any) -> Any:
    """JSON turned them into lists."""
    return tuple(map(with_tuples, value)) if isinstance(value, list) else value


@contextmanager
def opening(path: PathLike, kind: str) -> Iterator[None]:
    """Explain the errors of a file that is missing or damaged."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # A malformed file fails wherever the fault is first met.
        if isinstance(error, OSError) and error.filename is not None:
            raise InputError(f"{shortened(path, 200)} cannot be read ({error.strerror})") from error
        raise InputError(f"{path} is damaged, or is not a {kind} ({type(error).__name__}: {error})") from error
