import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.mark.slow
def test_the_hierarchical_model_recovers_how_much_regions_differ():
    found = run("hierarchical")
    assert 0.1 < found["low"] < 0.6 < found["high"] < 1.5


@pytest.mark.slow
def test_the_normal_reward_model_beats_plackett_luce_when_noise_depends_on_the_item():
    held_out = run("reward_model")["held_out"]
    assert held_out["normal"] > held_out["plackett-luce"] + 0.2 > -np.log(120) + 0.5


@pytest.mark.slow
def test_the_judges_noises_and_position_biases_are_recovered():
    fit = run("judges")["fit"]
    assert fit.converged
    np.testing.assert_allclose(fit.rankers["noise"], [0.5, 1, 2], rtol=0.2)
    assert (abs(fit.effects["effect"] - [0, 1, 0]) < 3 * fit.effects["effect_sd"]).all()
    assert fit.effects["effect_low"][1] > 0.5


@pytest.mark.slow
def test_unseen_quarterbacks_are_predicted(shared, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["quarterbacks.py", str(shared / "classic")])
    predicted = run("quarterbacks")["predicted"]
    assert len(predicted) == 4
    assert predicted["location"].corr(predicted["mean_rank_given"]) < -0.7


@pytest.mark.slow
def test_power_grows_with_the_number_of_rankers():
    power = run("power")["power"]
    assert (power[50], power[300]) == (pytest.approx(0.22, abs=0.08), pytest.approx(0.83, abs=0.08))
