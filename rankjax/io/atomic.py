"""Writing a file whole or not at all, and keeping a second writer out."""

import errno
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rankjax.data.errors import InputError, shortened

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A scratch path that replaces `path` once the block has finished, with the permissions that it had."""
    with writing(path) as target:
        _check_replaceable(target)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=f"{_own_name(target)}-") as folder:
            scratch = Path(folder, target.name)
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                with suppress(OSError, AttributeError):  # Only root may give a file away, and Windows has no owners.
                    os.chown(scratch, -1, target.stat().st_gid)
                    os.chown(scratch, target.stat().st_uid, -1)
                shutil.copymode(target, scratch)
            scratch.replace(target)


def check_writable(path: PathLike) -> None:
    """Refuse now what `replacing` would refuse later."""
    with writing(path) as target:
        _check_replaceable(target)
        tempfile.TemporaryFile(dir=target.parent).close()


def remove_scratch(path: PathLike) -> None:
    """Delete what a process that was killed inside `replacing` left behind."""
    target = Path(os.path.realpath(path))
    for folder in target.parent.glob(f"{_own_name(target)}-*"):
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def exclusively(path: PathLike) -> Iterator[None]:
    """Refuse a path that another run holds. The system releases the lock of a process that dies."""
    from filelock import FileLock, Timeout

    with writing(path) as target:
        lock = FileLock(target.with_name(f"{_own_name(target)}.lock"))
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"{path} is in use by another run; wait for it to end, or name another file") from None
    try:
        yield
    finally:
        with suppress(OSError):
            os.unlink(lock.lock_file)
        lock.release()


@contextmanager
def writing(path: PathLike) -> Iterator[Path]:
    """The path without links. An error of the file system becomes one that names it."""
    try:
        if "\0" in os.fspath(path):
            raise OSError(errno.EINVAL, "a path cannot hold a null character")
        yield Path(os.path.realpath(path))
    except OSError as error:
        raise InputError(f"{shortened(path, 200)} cannot be written ({error.strerror or error})") from error


def _check_replaceable(target: Path) -> None:
    with suppress(FileNotFoundError):
        target.stat()
        if not target.is_file():
            raise OSError(errno.EINVAL, "it is not a regular file")
        if not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "it is read-only")


def _own_name(target: Path) -> str:
    return f".rankjax-{zlib.crc32(os.fsencode(target.name)):08x}"
