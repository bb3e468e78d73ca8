import jax
import numpy as np
import pytest
from scipy import special, stats

from rankjax.functional import truncated_normal
from rankjax.kernels.truncated import log_cdf, normal_quantile, truncated_from_uniform

INF = np.inf
INTERVALS = [
    (-INF, INF), (-1, 2), (0, INF), (-INF, -3), (3, INF), (5.5, INF), (9.3, INF), (13, 14), (40, INF), (-INF, -40),
    (39, 39.01), (5, 5.001), (-5.001, -5), (-1e-5, 1e-5), (0.5, 0.5002), (-40, 40), (-30, -0.1), (100, INF),
]  # fmt: skip


@pytest.mark.parametrize(("lower", "upper"), INTERVALS)
def test_moments_and_bounds(lower, upper):
    lower, upper, count = np.float32(lower), np.float32(upper), 400_000
    draws = np.asarray(truncated_normal(jax.random.key(0), np.full(count, lower), upper))
    assert draws.dtype == np.float32
    assert np.isfinite(draws).all()
    assert lower <= draws.min() <= draws.max() <= upper
    # SciPy's own moments cancel on narrow intervals, so they are taken from its quantiles.
    exact = stats.truncnorm(float(lower), float(upper)).ppf((np.arange(20_000) + 0.5) / 20_000)
    assert draws.mean(dtype=float) == pytest.approx(
        exact.mean(), abs=4.5 * exact.std() / count**0.5 + 1e-7 * abs(exact.mean())
    )
    assert draws.std(dtype=float) == pytest.approx(exact.std(), rel=0.01)


@pytest.mark.parametrize(("lower", "upper"), INTERVALS)
def test_the_most_extreme_uniforms_stay_finite(lower, upper):
    draws = truncated_from_uniform(np.float32([2**-24, 1 - 2**-24]), np.float32(lower), np.float32(upper))
    assert (np.abs(draws) < 101).all()


def test_an_interval_of_no_width_gives_its_point():
    assert truncated_normal(jax.random.key(0), np.float32([0, 7, -50]), np.float32([0, 7, -50])).tolist() == [
        0,
        7,
        -50,
    ]


def test_the_fitted_special_functions_match_scipy():
    x, u = np.float32(np.linspace(-60, 8, 5000)), np.float32(np.geomspace(1e-7, 0.999, 5000))
    value, slope = log_cdf(x)
    np.testing.assert_allclose(value, special.log_ndtr(np.float64(x)), rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(
        slope, np.exp(stats.norm.logpdf(np.float64(x)) - special.log_ndtr(np.float64(x))), rtol=1e-5
    )
    np.testing.assert_allclose(normal_quantile(u), special.ndtri(np.float64(u)), atol=3e-6)
