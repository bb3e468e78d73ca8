import re
import threading
from types import SimpleNamespace

import jax
import pytest

import rankjax as rj
from rankjax.runtime import progress


@pytest.fixture
def lines(monkeypatch):
    """What is said off a terminal. `lines.next()` waits for the second line from now, which began after the call."""
    said, heard = [], threading.Semaphore(0)
    monkeypatch.setattr(progress, "FIRST_LINE", 0.01)
    monkeypatch.setattr(progress, "print", lambda line, **_: (said.append(line), heard.release()), raising=False)

    def wait():
        count = len(said)
        while len(said) < count + 2:
            assert heard.acquire(timeout=60)
        return said[-1]

    return SimpleNamespace(next=wait, said=said)


def test_the_time_left_follows_the_pace_after_the_first_step(lines, monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr(progress, "MOST_BETWEEN", 0.01)
    with progress.reporting(None, "preparing"):
        assert lines.next() == "rankjax, after 0 s: preparing"
        progress.within("fold 1")
        progress.begin("sampling", "sweeps")
        for clock.now, done in ((50.0, 100), (60.0, 200)):
            progress.advance(done, 2000)
        assert lines.next() == "rankjax, after 60 s: fold 1: sampling, 200 of about 2,000 sweeps; about 3 min more"


@pytest.mark.filterwarnings("ignore::rankjax.FitWarning")
def test_a_fit_reports_its_sweeps_unless_told_not_to(lines, monkeypatch):
    data, advance = rj.simulate(jax.random.key(0), 100, 10).data, progress.advance
    monkeypatch.setattr(progress, "MOST_BETWEEN", 0.01)
    rj.fit(rj.Thurstonian(), data, draws=50, progress=False)
    assert lines.said == []
    monkeypatch.setattr(progress, "advance", lambda *step: (advance(*step), lines.next()))
    rj.fit(rj.Thurstonian(), data, draws=50)
    assert any(re.search(r"sampling, 250 of about 250 sweeps$", line) for line in lines.said)
