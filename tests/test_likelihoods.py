import math
from itertools import permutations

import jax
import numpy as np
import pytest
from oracles import luce_order_log_prob, normal_order_log_prob, over_tie_orders
from scipy import special

import rankjax as rj
from rankjax import functional
from rankjax.data import to_blocks

normal = jax.jit(functional.normal_log_prob)
luce = jax.jit(functional.plackett_luce_log_prob)
normal_gradient = jax.jit(jax.grad(lambda *arguments: functional.normal_log_prob(*arguments).sum(), (0, 1)))


def in_order(count):
    return rj.Rankings.from_orders([range(count)])


@pytest.mark.parametrize(("count", "tolerance"), [(2, 1e-3), (3, 1e-3), (10, 1e-3), (30, 1e-3), (200, 0.02)])
def test_equal_items_give_every_order_the_same_probability(count, tolerance):
    assert normal(np.zeros(count), 1.0, in_order(count))[0] == pytest.approx(-math.lgamma(count + 1), abs=tolerance)


@pytest.mark.parametrize("ratio", [1, 10, 100])
def test_two_items_match_the_closed_form(ratio):
    scale, gaps = np.array([1, ratio]) * 0.3, np.linspace(-20, 20, 41)
    location = np.stack([gaps * np.hypot(*scale), 0 * gaps], axis=1)
    found = normal(location, scale, rj.Rankings.from_orders([[0, 1]] * len(gaps)))
    np.testing.assert_allclose(found, special.log_ndtr(gaps), rtol=1e-5, atol=1e-6)


RNG = np.random.default_rng(0)
HARD = {
    "reversed": (np.arange(10.0), np.ones(10)),
    "far reversed": (3 * np.arange(10.0), np.ones(10)),
    "far apart": (-5 * np.arange(10.0), np.ones(10)),
    "zigzag": (np.resize([0.0, 8, -8], 10), np.ones(10)),
    "far from zero": (1000 + RNG.normal(size=10).round(2), np.ones(10)),
    "mixed scales": (2 * RNG.normal(size=10), RNG.lognormal(0, 1.2, 10)),
    "one narrow": (np.array([0, 0.3, 0]), np.array([1, 0.01, 1])),
    "two narrow": (np.array([0, 0.1, 0.2]), np.array([0.01, 1, 0.01])),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_rankings_and_their_gradients(name):
    location, scale = (np.float64(np.float32(values)) for values in HARD[name])
    data = in_order(len(location))
    assert normal(location, scale, data)[0] == pytest.approx(normal_order_log_prob(location, scale), abs=3e-3)
    gradients = normal_gradient(location, scale, data)
    assert abs(gradients[0].sum()) < 0.01 * np.abs(gradients[0]).max() + 0.01  # A common shift changes nothing.
    step = np.eye(len(location))[1] * scale[1] * 0.01
    for gradient, (a, b) in zip(gradients, ((step, 0), (0, step)), strict=True):
        change = normal_order_log_prob(location + a, scale + b) - normal_order_log_prob(location - a, scale - b)
        assert gradient[1] * scale[1] == pytest.approx(change / 0.02, rel=2e-3, abs=5e-3)


def test_the_probabilities_of_all_orders_sum_to_one():
    data = rj.Rankings.from_orders(list(permutations(range(5))))
    location, scale = np.array([0.3, -1, 2, 0, 0.1]), np.array([1, 0.2, 3, 0.7, 1.5])
    assert np.exp(normal(location, scale, data)).sum() == pytest.approx(1, abs=1e-4)
    assert np.exp(luce(location, data)).sum() == pytest.approx(1, abs=1e-5)


TIERS = [
    [[0], [1, 2], [3]],
    [[4, 1], [2, 3], [0]],
    [[0, 1, 2], [3, 4]],
    [[2], [1], [0, 3, 4]],
    [[3], [0]],
    [[0, 1, 4]],
    [[4], [2], [1]],
]


@pytest.mark.parametrize("most", [250, pytest.param(1, marks=pytest.mark.slow)], ids=["enumerated", "integrated"])
def test_ties_tails_and_subsets_sum_over_their_orders(monkeypatch, most):
    monkeypatch.setattr(to_blocks, "_MAX_ORDERS", most)
    data = rj.Rankings.from_orders(TIERS, unranked="absent")
    location, scale, direction = (
        np.array([0.3, -1, 2, 0, 0.1]),
        np.array([1, 0.5, 2, 0.7, 1.5]),
        RNG.normal(size=(2, 5)),
    )

    def exact(location, scale):
        return np.array(
            [over_tie_orders(lambda o: normal_order_log_prob(location[o], scale[o], 4001), tiers) for tiers in TIERS]
        )

    np.testing.assert_allclose(normal(location, scale, data), exact(location, scale), atol=2e-4)
    np.testing.assert_allclose(
        luce(location, data),
        [over_tie_orders(lambda o: luce_order_log_prob(location[o]), t) for t in TIERS],
        atol=1e-5,
    )
    change = (
        exact(*([location, scale] + 1e-3 * direction)) - exact(*([location, scale] - 1e-3 * direction))
    ).sum() / 2e-3
    assert (np.array(normal_gradient(location, scale, data)) * direction).sum() == pytest.approx(change, abs=5e-3)


def test_top_k_rankings_sum_over_the_rest():
    location, data = (
        np.array([0.3, -1, 2, 0]),
        rj.Rankings.from_orders([[0], [1], [2], [3]], unranked="below"),
    )
    np.testing.assert_allclose(np.exp(luce(location, data)), special.softmax(location), rtol=1e-5)
    assert np.exp(normal(location, np.array([1, 2, 0.5, 1]), data)).sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.slow
def test_a_large_tie_does_not_enumerate_its_orders():
    data = rj.Rankings.from_orders([[0, list(range(1, 31)), list(range(31, 40))]])
    expected = math.lgamma(31) + math.lgamma(10) - math.lgamma(41)
    assert luce(np.zeros(40), data)[0] == pytest.approx(expected, abs=1e-3)
    assert normal(np.zeros(40), 1.0, data)[0] == pytest.approx(expected, abs=1e-2)


def test_new_data_of_the_same_shape_is_not_traced_again():
    traces = []
    function = jax.jit(lambda data: traces.append(1) or functional.plackett_luce_log_prob(np.arange(3.0), data))
    first, second = (function(rj.Rankings.from_orders([order])) for order in (["a", "b", "c"], ["z", "y", "x"]))
    assert len(traces) == 1
    assert first == second


def test_a_parameter_of_the_wrong_length_is_refused():
    with pytest.raises(ValueError, match="location has shape"):
        functional.plackett_luce_log_prob(np.zeros(2), in_order(3))


@pytest.mark.parametrize("scale", [1e-2, 1e-4])
def test_items_that_are_very_far_apart_are_as_accurate_as_close_ones(scale):
    """Two close pairs and a tie, far from one another, and a tail further down."""
    location = np.array([3, 3 - scale, 1, 1 + scale, -1, -1, -3, -5])
    data = rj.Rankings.from_orders(
        [[0, 1, 2, 3, (4, 5)], [3, 2, 0, 1]], list("abcdefgh"), tails=[[6, 7], []], unranked="absent"
    )
    found = jax.jit(functional.normal_log_prob)(location, scale, data)
    assert found[0] == pytest.approx(special.log_ndtr(np.array([1, -1]) / 2**0.5).sum(), abs=0.01)
    assert found[1] == pytest.approx(-2 / scale**2, rel=0.05)
