import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal

from rankjax.inference.convergence import judge
from rankjax.inference.diagnostics import classic_rhat, diagnose
from rankjax.inference.draws import Draws, Quantity
from rankjax.inference.trace import Trace


def autoregressive(correlation, shape, seed=0):
    return np.float32(signal.lfilter([1], [1, -correlation], np.random.default_rng(seed).normal(size=shape), axis=1))


@pytest.mark.parametrize(
    "draws",
    [
        autoregressive(0.9, (4, 1000, 3)),
        autoregressive(-0.4, (4, 500, 3)),
        autoregressive(0.5, (4, 600, 3)) * np.float32([1, 1, 1, 3])[:, None, None],
        np.round(autoregressive(0.7, (2, 800, 3))),
    ],
    ids=["slow", "antithetic", "one wide chain", "repeated values"],
)
def test_diagnostics_match_arviz(draws):
    found, axes = diagnose(draws), {"chain_axis": 0, "draw_axis": 1}
    np.testing.assert_allclose(found.rhat, array_stats.rhat(draws, **axes), atol=1e-4)
    np.testing.assert_allclose(found.ess_bulk, array_stats.ess(draws, method="bulk", **axes), rtol=0.03)
    np.testing.assert_allclose(
        found.ess_tail, array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes), rtol=0.03
    )
    np.testing.assert_allclose(classic_rhat(draws), array_stats.rhat(draws, method="identity", **axes), atol=1e-4)


def test_many_sound_noises_pass_and_one_stuck_noise_fails():
    draws = {"location": autoregressive(0, (4, 1000, 5)), "noise": autoregressive(0.5, (4, 250, 5000))}
    quantities = {"location": Quantity(), "noise": Quantity(judged="most")}
    assert diagnose(draws["noise"]).rhat.max() > 1.01
    assert not judge(draws.get, quantities, {}, final=False).problems
    draws["noise"][0, :, 7] += 4
    assert list(judge(draws.get, quantities, {}, final=False).problems) == ["noise"]


def test_large_quantities_are_thinned_further_but_stay_aligned():
    trace, end = Trace({"small": (), "large": (50,)}, chains=2, origin=10, sparse=("large",)), 10
    for target in (300, 900, 2500):
        start, end = end, trace.plan(target // 6, target, most_draws=400, most_values=2 * 150 * 50)
        for name, shape in (("small", (2, 1)), ("large", (2, 1, 50))):
            sweeps = np.arange(start + 1, end + 1)
            sweeps = sweeps[trace.wanted(name, sweeps)]
            trace.add(name, sweeps, np.tile(sweeps.reshape(1, -1, *(1,) * (len(shape) - 2)), shape))
    draws = trace.drain()
    assert draws["large"].shape[1] <= 150 < draws["small"].shape[1] <= 400
    found = Draws(draws, {}, trace.strides, end - 10).aligned().values
    assert (found["small"] == found["large"][..., 0]).all()
    assert found["small"].min() > 2500 // 6


def test_nested_rhat_passes_many_short_chains_and_fails_nests_that_differ():
    draws = autoregressive(0.8, (256, 140, 3))[:, 100:]
    assert array_stats.rhat(draws, chain_axis=0, draw_axis=1).min() > 1.1
    assert diagnose(draws).rhat.max() < 1.01
    draws[3::8, :, 0] += 1.5 * draws.std()
    draws[..., 1] += np.linspace(0, 3, 40)
    assert (diagnose(draws).rhat > 1.02).tolist() == [True, True, False]
