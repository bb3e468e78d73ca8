"""Checkpoints: the state of each stage of a fit, in one file that is written whole or not at all."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rankjax.data.errors import InputError
from rankjax.io import archive
from rankjax.io.atomic import PathLike, check_writable, exclusively, remove_scratch
from rankjax.runtime import progress
from rankjax.runtime.packing import Naming, Packing
from rankjax.runtime.placement import Placement

#: A tree of dictionaries with arrays and JSON values.
Snapshot = dict[str, Any]
INTERVAL = 60.0


class Checkpoint:
    """A fit runs its stages in a fixed order. Resumed, it runs them again, each from its last snapshot.

    Without a path, nothing is kept.
    """

    def __init__(self, path: PathLike | None = None, interval: float | None = None) -> None:
        self._path, self._interval = path, interval
        #: Of the fit that wrote the file, if there is one. The caller compares it with its own, and then sets that.
        self.identity: Snapshot | None = None
        self._stages: Snapshot = {}
        self._stage, self._signal = 0, 0
        #: Why the last write failed, if it did. The fit goes on without it.
        self.failure: InputError | None = None
        self._due = time.monotonic() + (INTERVAL if interval is None else interval)
        if path is not None and Path(path).exists():
            saved = archive.load(path, "checkpoint")
            with archive.opening(path, "checkpoint"):
                self.identity, self._stages = saved["identity"], saved["stages"]

    @staticmethod
    @contextmanager
    def opened(path: PathLike | None, interval: float | None) -> Iterator["Checkpoint"]:
        """The checkpoint, for this run alone."""
        if path is not None:
            check_writable(path)
        with exclusively(path) if path is not None and jax.process_index() == 0 else nullcontext():
            yield Checkpoint(path, interval)

    def expect(self, same: bool, what: str) -> None:
        if not same:
            raise InputError(
                f"{self._path} is a checkpoint of a fit with other {what}; repeat that fit exactly to resume it, "
                "or delete the file or name another to start afresh"
            )

    @property
    def active(self) -> bool:
        return self._path is not None

    @property
    def upcoming(self) -> Snapshot | None:
        """The snapshot of the next stage, if there is one."""
        return self._stages.get(str(self._stage + 1))

    def next_stage(self, placement: Placement) -> Snapshot | None:
        """Begin a stage, and return its snapshot if there is one."""
        saved, self._stage = self.upcoming, self._stage + 1
        if self.active and placement.anywhere(saved is None) & placement.anywhere(saved is not None):
            raise InputError(f"only some of the hosts see {self._path}; put it on a file system that they share")
        self.expect(saved is None or saved["shards"] == placement.shards, "devices")
        return saved

    def abandon_stage(self) -> None:
        """The next stage takes the place of the present one."""
        self._stages.pop(str(self._stage), None)
        self._stage -= 1

    def offer(self, placement: Placement, snapshot: Callable[[], Snapshot], *, final: bool = False) -> None:
        """Call between compiled calls. It writes if that is due, and stops the fit if a signal asked for that."""
        if self._path is None:
            return
        stop = placement.anywhere(bool(self._signal))
        if stop or final or placement.anywhere(time.monotonic() >= self._due):
            began = time.monotonic()
            stages = self._stages | {str(self._stage): snapshot() | {"shards": placement.shards}}
            self._stages = stages if final else self._stages
            if not placement.several_hosts or jax.process_index() == 0:
                self._write(self._path, stages)
            # No host goes on, perhaps to read the file, before it is written.
            placement.anywhere(False)
            now = time.monotonic()
            self._due = now + (max(INTERVAL, 20 * (now - began)) if self._interval is None else self._interval)
        if stop:
            raise KeyboardInterrupt if self._signal == signal.SIGINT else SystemExit(128 + signal.SIGTERM)

    def _write(self, path: PathLike, stages: Snapshot) -> None:
        try:
            remove_scratch(path)
            archive.save(path, "checkpoint", {"identity": self.identity, "stages": stages})
            self.failure = None
        except InputError as error:
            if self.failure is None or self._signal:
                logging.getLogger("rankjax").warning("The checkpoint is not up to date: %s", error)
            self.failure = error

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


def iterate(
    placement: Placement,
    checkpoint: Checkpoint,
    state: Any,
    advance: Callable[[Any], tuple[Any, Any]],
    naming: Naming,
    packing: Packing,
    count: Callable[[Any], Any],
    usual: int,
) -> Any:
    """Run a method without chains as one stage, and return the first shard's last state, on the host.

    `advance` does a few seconds' work at most, and also returns whether more is left. A stored state that does not
    fit is dropped, and the stage then finds its answer from the start. `count` gives a state's iterations so far, and
    `usual` is how many most runs take.
    """
    if (saved := checkpoint.next_stage(placement)) is not None:
        restored, missing = packing.restore(naming, placement.fetch(state), saved["state"])
        state = state if missing else placement.put_state(restored)

    def snapshot() -> Snapshot:
        return {"state": packing.store(naming, placement.fetch(state))}

    going = True
    progress.begin("maximising the likelihood", "iterations")
    while going:
        state, more = advance(state)
        going = bool(placement.fetch(more).any())
        if going:
            done = int(np.max(placement.fetch(count(state))))
            progress.advance(done, max(usual, 3 * done // 2))
        checkpoint.offer(placement, snapshot, final=not going)
    progress.begin("finding the standard errors")
    return jax.tree.map(lambda x: np.asarray(x[0, 0]), placement.fetch(state))
