"""The command as a process: its signals, its garbage, its standard streams and its exit status."""

import atexit
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, Any, NoReturn

from rankjax.data.errors import printable

BAD_INPUT, NOT_CONVERGED, INTERRUPTED, CLOSED_PIPE = 2, 3, 130, 141


def complain(message: str) -> None:
    try:
        print(printable(f"rankjax: {message}"), file=sys.stderr, flush=True)
    except OSError:
        discard(sys.stderr)


def discard(stream: IO[str]) -> None:
    """Python flushes the standard streams as it exits, and would fail on this one again."""
    with suppress(OSError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Imports make very many objects that stay. Searching them for garbage would be a fifth of a small fit's time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000)
    # Python's last collections, as it exits, pass over frozen objects.
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def stopping_at_once() -> AbstractContextManager[None]:
    """Ctrl-C ends the process without an exception, which imports and JAX's garbage-collector hook would swallow."""
    return _handling(lambda number, _: os._exit(128 + number), signal.SIGINT)


def cleaning_up() -> AbstractContextManager[None]:
    """Ctrl-C and SIGTERM raise an exception, so that a half-written file is removed."""

    def stop(number: int, _: Any) -> NoReturn:
        raise SystemExit(128 + number)

    return _handling(stop, signal.SIGINT, signal.SIGTERM)


@contextmanager
def _handling(handler: Callable[[int, Any], object], *numbers: signal.Signals) -> Iterator[None]:
    """A signal that the parent process has turned off, as for a job in the background, stays off."""
    main = threading.current_thread() is threading.main_thread()
    before = {each: signal.getsignal(each) for each in numbers if main and signal.getsignal(each) != signal.SIG_IGN}
    for number in before:
        signal.signal(number, handler)
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
