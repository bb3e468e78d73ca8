"""One NumPy archive of plain arrays, with a JSON description. Nothing in it is pickled."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from rankjax.data.errors import InputError
from rankjax.data.files.write import PathLike, replacing

_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    OSError,
    EOFError,
    KeyError,
    TypeError,
    ValueError,
    RuntimeError,
    SyntaxError,
)


def save(path: PathLike, kind: str, version: int, contents: dict[str, Any]) -> None:
    """Write a tree of dictionaries with arrays and JSON values, whole or not at all."""
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        arrays[name := f"array{len(arrays)}"] = value
        return {"$array": name}

    text = json.dumps({"kind": kind, "format": version, **contents}, default=set_aside)
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, description=np.frombuffer(text.encode(), np.uint8), **arrays)


def load(path: PathLike, kind: str, version: int) -> dict[str, Any]:
    with opening(path, kind), open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        text = arrays["description"].tobytes()
        described = json.loads(text)
        # Fits of format 1 do not name their kind.
        if (found := described.get("kind", "saved fit")) != kind:
            raise InputError(f"{path} is a {found}, not a {kind}")
        if (found := described["format"]) > version:
            raise InputError(f"{path} has format {found}, and this rankjax reads up to {version}; upgrade rankjax")
        return json.loads(text, object_hook=lambda value: arrays[value["$array"]] if "$array" in value else value)


@contextmanager
def opening(path: PathLike, kind: str) -> Iterator[None]:
    """Explain the errors of a file that is missing or damaged."""
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"{path} cannot be read ({error.strerror})") from error
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged, or is not a {kind} ({error})") from error
