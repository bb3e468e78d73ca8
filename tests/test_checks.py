"""Each check fails where its fault is, and not elsewhere."""

import numpy as np
import pytest
from behaviours import FAULTS, alarms
from crowds import crowd, games

import rankjax as rj
from rankjax.inference.convergence import judge
from rankjax.inference.draws import LOCATION


def failed(fit):
    return fit.checks["check"][~fit.checks["passed"]].tolist()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::rankjax.FitWarning")
@pytest.mark.parametrize("check", FAULTS)
def test_a_check_has_power_and_few_false_alarms(check):
    faulty, clean = alarms(check, range(100, 120))
    assert (faulty >= 0.9, clean <= 0.1) == (True, True), (faulty, clean)


@pytest.mark.parametrize(
    ("fault", "check", "remedy"),
    [
        ({"bloc": 0.2}, "blocs", "thurstonian"),
        ({"camp": 0.4}, "camps", "--model tastes"),
        ({"divisive": 3}, "divisive items", "normal-rum"),
        ({"rankers": 4, "each": 25, "taste": 1}, "dependence", "5 rankers or more"),
    ],
)
def test_a_failed_check_names_its_remedy_in_text_and_json(fault, check, remedy):
    fit = rj.fit(rj.PlackettLuce(), crowd(0, **fault).data)
    (found,) = [row for row in fit.to_dict()["checks"] if row["check"] == check]
    assert (found["passed"], remedy in found["message"]) == (False, True)
    assert f"Check failed ({check})" in str(fit)


def test_the_report_shows_a_failed_check_and_the_remedy_passes(tmp_path):
    data = games(0, 60, 3000, "matched").data
    rj.report(fit := rj.fit(rj.Borda(), data), tmp_path / "page.html")
    assert (failed(fit), fit.checks.columns.tolist()) == (["schedule"], ["check", "passed", "message"])
    assert "Check failed: schedule" in (tmp_path / "page.html").read_text()
    assert failed(rj.fit(rj.PlackettLuce(), data)) == []


def test_chains_in_different_modes_are_told_from_slow_ones():
    generator = np.random.default_rng(0)
    apart = generator.normal(size=(4, 1000, 2)) + np.array([0, 0, 0, 6])[:, None, None]
    slow = generator.normal(size=(4, 1000, 2)).cumsum(axis=1)
    verdicts = [judge({"location": draws}.get, {"location": LOCATION}, {}, final=False) for draws in (apart, slow)]
    assert [(bool(verdict.problems), verdict.apart) for verdict in verdicts] == [(True, True), (True, False)]


@pytest.mark.slow
def test_two_equal_camps_are_reported_as_modes():
    generator = np.random.default_rng(0)
    sides = np.repeat([1, -1], 30)[:, None] * np.linspace(-3, 3, 15)
    with pytest.warns(rj.FitWarning, match="different modes") as caught:
        fit = rj.fit(rj.Thurstonian(), rj.Rankings.from_scores(generator.normal(sides, 0.5)), chains=8)
    assert "Run longer" not in str(caught[0].message)
    assert fit.diagnostics["sweeps"] < 20_000
