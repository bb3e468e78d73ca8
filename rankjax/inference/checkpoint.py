"""Checkpoints: the state of each stage of a fit, in one file that is written whole or not at all."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rankjax.data.errors import InputError
from rankjax.data.files import archive
from rankjax.data.files.write import PathLike, check_writable, remove_scratch
from rankjax.inference.placement import Placement

#: A tree of dictionaries with arrays and JSON values.
Snapshot = dict[str, Any]
#: Raise this when a stage's snapshot changes, and migrate older ones in `Checkpoint`.
FORMAT = 1
INTERVAL = 60.0


class Checkpoint:
    """A fit runs its stages in a fixed order. Resumed, it runs them again, each from its last snapshot.

    Without a path, nothing is kept.
    """

    def __init__(self, path: PathLike | None = None, identity: Any = None, interval: float | None = None) -> None:
        self._path, self._identity, self._interval = path, identity, interval
        self._stages: Snapshot = {}
        self._stage, self._signal = 0, 0
        self._due = time.monotonic() + (INTERVAL if interval is None else interval)
        if path is None:
            return
        check_writable(path)
        if Path(path).exists():
            saved = archive.load(path, "checkpoint", FORMAT)
            for part, value in identity.items():
                self.expect(saved["identity"][part] == value, part)
            self._stages = saved["stages"]

    def expect(self, same: bool, what: str) -> None:
        if not same:
            raise InputError(
                f"{self._path} is a checkpoint of a fit with other {what}; repeat that fit exactly to resume it, "
                "or delete the file or name another to start afresh"
            )

    @property
    def active(self) -> bool:
        return self._path is not None

    def next_stage(self, placement: Placement) -> Snapshot | None:
        """Begin a stage, and return its snapshot if there is one."""
        self._stage += 1
        saved = self._stages.get(str(self._stage))
        if self.active and placement.anywhere(saved is None) & placement.anywhere(saved is not None):
            raise InputError(f"only some of the hosts see {self._path}; put it on a file system that they share")
        self.expect(saved is None or saved["shares"] == placement.shares, "devices")
        return saved

    def offer(self, placement: Placement, snapshot: Callable[[], Snapshot], *, final: bool = False) -> None:
        """Call between compiled calls. It writes if that is due, and stops the fit if a signal asked for that."""
        if self._path is None:
            return
        stop = placement.anywhere(bool(self._signal))
        if stop or final or placement.anywhere(time.monotonic() >= self._due):
            began = time.monotonic()
            stages = self._stages | {str(self._stage): snapshot() | {"shares": placement.shares}}
            self._stages = stages if final else self._stages
            if not placement.several_hosts or jax.process_index() == 0:
                remove_scratch(self._path)
                archive.save(self._path, "checkpoint", FORMAT, {"identity": self._identity, "stages": stages})
            # No host goes on, perhaps to read the file, before it is written.
            placement.anywhere(False)
            now = time.monotonic()
            self._due = now + (max(INTERVAL, 20 * (now - began)) if self._interval is None else self._interval)
        if stop:
            raise KeyboardInterrupt if self._signal == signal.SIGINT else SystemExit(128 + signal.SIGTERM)

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Put Ctrl-C and SIGTERM off until the next offer. A second signal acts at once."""
        caught = self.active and threading.current_thread() is threading.main_thread()
        before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if caught}

        def restore() -> None:
            for number, handler in before.items():
                signal.signal(number, handler)

        def note(number: int, _: Any) -> None:
            self._signal = number
            restore()

        for number in before:
            signal.signal(number, note)
        try:
            yield
        finally:
            restore()
        if self._signal:
            signal.raise_signal(self._signal)


def leaves_of(state: Any) -> Snapshot:
    """A pytree's arrays, by their paths."""
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in jax.tree.leaves_with_path(state)}


def with_leaves(template: Any, leaves: Snapshot) -> Any:
    """The inverse of `leaves_of`."""
    like = leaves_of(template)
    if {name: x.shape[2:] for name, x in like.items()} != {name: x.shape[2:] for name, x in leaves.items()}:
        raise InputError("the stored state does not belong to this model, data and kind of device")
    return jax.tree.unflatten(jax.tree.structure(template), [leaves[name].astype(x.dtype) for name, x in like.items()])


def iterate(placement: Placement, checkpoint: Checkpoint, state: Any, advance: Callable[[Any], tuple[Any, Any]]) -> Any:
    """Run a method without chains as one stage, and return the first share's last state, on the host.

    `advance` does a few seconds' work at most, and also returns whether more is left.
    """
    if (saved := checkpoint.next_stage(placement)) is not None:
        state = placement.put_state(with_leaves(state, saved["state"]))
    going = True
    while going:
        state, more = advance(state)
        going = bool(placement.fetch(more).any())
        checkpoint.offer(placement, lambda: {"state": leaves_of(placement.fetch(state))}, final=not going)  # noqa: B023
    return jax.tree.map(lambda x: np.asarray(x[0, 0]), placement.fetch(state))
