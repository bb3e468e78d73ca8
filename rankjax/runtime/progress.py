"""Saying what a long run is doing, and how long it expects to take.

On a terminal that is a bar. Elsewhere it is a line on standard error after 20 seconds, and then ever less often. The
lines come from a thread, so they also come while a program is compiled.
"""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

from tqdm import tqdm

#: The seconds before the first line, and the most between two.
FIRST_LINE, MOST_BETWEEN = 20.0, 600.0
_WORDS_ONLY = "{desc}{postfix}"


class _Bar(tqdm):
    # The usual lock is one between processes, for which Python starts a helper process.
    _lock = threading.RLock()


@dataclass
class _Stage:
    doing: str
    unit: str = ""
    done: int = 0
    expected: int | None = None
    remark: str = ""
    #: The time and the count at the first step, which includes compiling, and at the latest.
    first: tuple[float, int] | None = None
    latest: float = field(default_factory=time.monotonic)

    def in_words(self) -> str:
        if not self.unit or self.first is None:
            return ", ".join(filter(None, [self.doing, self.remark]))
        words = f"{self.doing}, {self.done:,}{f' of about {self.expected:,}' if self.expected else ''} {self.unit}"
        if self.expected and self.expected > self.done > self.first[1]:
            each = (self.latest - self.first[0]) / (self.done - self.first[1])
            words += f"; about {_duration(each * (self.expected - self.done))} more"
        return f"{words} ({self.remark})" if self.remark else words


@dataclass
class _Report:
    bar: tqdm
    stage: _Stage
    #: What the present stages are part of, such as one fold of a comparison.
    within: str = ""


_current: ContextVar[_Report | None] = ContextVar("progress", default=None)


@contextmanager
def reporting(shown: bool | None, doing: str) -> Iterator[None]:
    """Report on a block of work. True always draws a bar, and False says nothing unless an outer block does."""
    if _current.get() is not None or shown is False:
        begin(doing)
        yield
        return
    with ExitStack() as stack:
        bar = stack.enter_context(
            _Bar(desc=doing, disable=False if shown else None, leave=False, bar_format=_WORDS_ONLY)
        )
        stack.callback(_current.reset, _current.set(report := _Report(bar, _Stage(doing))))
        if bar.disable:
            stop = threading.Event()
            (speaker := threading.Thread(target=_speak, args=(report, stop), daemon=True)).start()
            stack.callback(speaker.join)
            stack.callback(stop.set)
        yield


def within(words: str) -> None:
    """Name the part of a longer job that the following stages belong to."""
    if (report := _current.get()) is not None:
        report.within = words


def begin(doing: str, unit: str = "", remark: str = "") -> None:
    """Start a stage, whose steps are counted in `unit`."""
    if (report := _current.get()) is not None:
        report.stage = _Stage(doing, unit, remark=remark)
        if not report.bar.disable:
            report.bar.bar_format, report.bar.total = _WORDS_ONLY, None
            report.bar.set_postfix_str(remark, refresh=False)
            report.bar.set_description_str(_heading(report, doing))


def advance(done: int, expected: int | None, remark: str | None = None) -> None:
    if (report := _current.get()) is not None:
        stage = report.stage
        if stage.first is None and not report.bar.disable:
            report.bar.reset()
            report.bar.bar_format, report.bar.unit, report.bar.last_print_n = None, f" {stage.unit}", done
        stage.done, stage.expected, stage.latest = done, expected, time.monotonic()
        stage.first, stage.remark = stage.first or (stage.latest, done), stage.remark if remark is None else remark
        if not report.bar.disable:
            report.bar.total = expected
            report.bar.set_postfix_str(stage.remark, refresh=False)
            report.bar.update(done - report.bar.n)
            report.bar.refresh()


def _heading(report: _Report, words: str) -> str:
    return f"{report.within}: {words}" if report.within else words


def _speak(report: _Report, stop: threading.Event) -> None:
    began, pause = time.monotonic(), FIRST_LINE
    while not stop.wait(pause):
        elapsed = time.monotonic() - began
        with suppress(OSError, ValueError):  # Standard error may be closed, which is no reason to stop a fit.
            line = f"rankjax, after {_duration(elapsed)}: {_heading(report, report.stage.in_words())}"
            print(line, file=sys.stderr, flush=True)
        pause = min(max(elapsed / 2, FIRST_LINE), MOST_BETWEEN)


def _duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 120
        else f"{seconds / 60:.0f} min"
        if seconds < 7200
        else f"{seconds / 3600:.1f} h"
    )
