"""Traced programs, kept on disk. JAX's own cache spares a later process the compiling, but not the tracing.

A program's name is a hash of all that its trace can depend on: the files of rankjax and the releases of its libraries,
JAX's settings, and the arguments but for their arrays' values. Code from anywhere else, such as a user's prior, could
change unseen, so a call that holds any is traced every time.
"""

import hashlib
import io
import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import equinox as eqx
import jax
import psutil

_SOURCE = Path(__file__).parents[1]
_LIBRARIES = ("jax", "jaxlib", "equinox", "numpy", "numpyro", "optax", "scipy")
_KNOWN = ("rankjax", "builtins", *_LIBRARIES)
_folder: Path | None = None


class _Program(NamedTuple):
    exported: jax.export.Exported
    #: The result, with each array's position in its place. The structure of a module would not survive pickling.
    result: Any


def keep_in(folder: Path) -> None:
    """Only for a process in which nothing patches rankjax or its libraries."""
    global _folder
    _folder = folder


def kept(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, for use under `jit` on a CPU. It must return arrays alone.

    An accelerator's programs may call routines that JAX refuses to export.
    """

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if _folder is None:
            return function(*arguments, **keywords)
        leaves, tree = jax.tree.flatten((arguments, keywords))
        arrays, rest = eqx.partition(leaves, eqx.is_array)
        if (name := _name(function, tree, rest, arrays)) is None:
            return function(*arguments, **keywords)
        results = []

        def flat(arrays: list[Any]) -> list[Any]:
            arguments, keywords = jax.tree.unflatten(tree, eqx.combine(arrays, rest))
            found, result = jax.tree.flatten(function(*arguments, **keywords))
            results.append(jax.tree.unflatten(result, range(len(found))))
            return found

        if (program := _read(path := _folder / f"{name}-cache")) is None:
            program = _Program(
                jax.export.export(jax.jit(flat), platforms=["cpu"])(jax.tree.map(_form, arrays)), results[0]
            )
            _write(path, program)
        return jax.tree.map(program.exported.call(arrays).__getitem__, program.result)

    return call


def _form(array: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, weak_type=jax.typeof(array).weak_type)


class _Description(pickle.Pickler):
    """Pickle names functions and classes, and holds everything else by value."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, (type, FunctionType)) and value.__module__.partition(".")[0] not in _KNOWN:
            raise pickle.PicklingError
        return NotImplemented


def _name(function: Callable[..., Any], tree: Any, rest: list[Any], arrays: list[Any]) -> str | None:
    """None if there is no telling whether a stored program would be the same."""
    libraries = [sys.modules[name] for name in _LIBRARIES if name in sys.modules]
    paths = [*sorted(_SOURCE.rglob("*.py")), *(Path(str(library.__file__)) for library in libraries)]
    description = _Description(written := io.BytesIO())
    try:
        files = [(str(path), (facts := path.stat()).st_size, facts.st_mtime, facts.st_ctime) for path in paths]
        settings = (sys.version, repr(jax.config.values))
        description.dump((files, settings, function, tree, rest, repr(jax.tree.map(_form, arrays))))
    except (OSError, pickle.PicklingError, AttributeError, TypeError):
        return None
    # A file that changed after this process began may differ from what it imported.
    settled = max(changed for *_, changed in files) < psutil.Process().create_time() - 2
    return hashlib.sha256(written.getvalue()).hexdigest() if settled else None


def _read(path: Path) -> _Program | None:
    """The checksum of zlib finds a file that is damaged, or is still being written."""
    try:
        return pickle.loads(zlib.decompress(path.read_bytes()))
    except (OSError, zlib.error):
        return None


def _write(path: Path, program: _Program) -> None:
    # The closure that would differentiate a program cannot be pickled, and is not needed.
    closures: Any = {name: None for name, value in vars(program.exported).items() if isinstance(value, FunctionType)}
    with suppress(OSError, pickle.PicklingError, AttributeError, TypeError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(zlib.compress(pickle.dumps(program._replace(exported=replace(program.exported, **closures)))))
