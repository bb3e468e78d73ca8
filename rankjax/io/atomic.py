"""Writing a file whole or not at all."""

import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rankjax.data.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A scratch path that replaces `path` once the block has finished."""
    target = Path(path).resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=_scratch_prefix(target)) as folder:
            scratch = Path(folder, target.name)
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(target)
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror or error})") from error


def _scratch_prefix(target: Path) -> str:
    return f".rankjax-{zlib.crc32(os.fsencode(target.name)):08x}-"


def remove_scratch(path: PathLike) -> None:
    """Delete what a process that was killed inside `replacing` left behind."""
    target = Path(path).resolve()
    for folder in target.parent.glob(f"{_scratch_prefix(target)}*"):
        shutil.rmtree(folder, ignore_errors=True)


def check_writable(path: PathLike) -> None:
    """Refuse now what `replacing` would refuse later."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{path} cannot be written (it is not a regular file)")
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror})") from error
