"""Probabilities on a tree of rankings, against enumeration, simulation and the oracles."""

from itertools import product

import jax
import numpy as np
import pytest
from oracles import normal_order_log_prob, over_tie_orders

import rankjax as rj
from rankjax.data import to_tree as trees
from rankjax.data.to_tree import by_row, to_tree
from rankjax.kernels.shared_grid import Grid, probabilities
from rankjax.models import normal_trees
from rankjax.models.predictive import ranks_of
from rankjax.runtime.placement import Placement

MEAN, SCALE = np.float32([0.9, -0.3, 0.2, -1.4, 0.5]), np.float32([1.0, 0.7, 1.3, 1.0, 0.9])
WEAK_ORDERS = np.array([x for x in product(range(1, 6), repeat=5) if set(x) == set(range(1, max(x) + 1))])


@pytest.fixture(params=[True, pytest.param(False, marks=pytest.mark.slow)], ids=["subsets", "whole ties"])
def _either_layout(request, monkeypatch):
    monkeypatch.setattr(trees, "_subsets_pay", lambda *_: request.param)


@jax.jit(static_argnums=1)
def _on_trees(forest, grid, *parameters):
    value, exponent = jax.lax.map(lambda tree: probabilities(tree, grid, *parameters), forest)
    return value * jax.numpy.exp(exponent)


def on_trees(data, mean=MEAN, scale=SCALE, kappa=None, level=2):
    forest = to_tree(data, close=kappa is not None)
    return by_row(forest, np.asarray(_on_trees(forest, Grid(level, narrow=True), mean, scale, kappa), float))


@pytest.mark.usefixtures("_either_layout")
@pytest.mark.parametrize(("stretch", "kappa"), [(1, 0.4), (1, 0.003), (1, 30.0), (25, 8.0)])
def test_close_ties_have_the_chances_that_simulation_gives(stretch, kappa):
    """Stretched, the gaps between the means are narrowed, while the chance of a tie across one must stay."""
    found = on_trees(rj.Rankings.from_ranks(WEAK_ORDERS), stretch * MEAN, SCALE, kappa, level=3)
    assert found.sum() == pytest.approx(1, abs=2e-4)
    generator, code = np.random.default_rng(0), 6 ** np.arange(5)
    drawn = ranks_of(generator.normal(stretch * MEAN, SCALE, (200_000, 5)), generator, kappa)
    seen = np.bincount((drawn @ code).astype(int), minlength=6**5)[WEAK_ORDERS @ code]
    assert (abs(seen - len(drawn) * found) < 4.5 * np.sqrt(len(drawn) * abs(found) + 1)).all()
    if kappa < 0.01:
        # All five tie with a chance of 5! kappa^4 times the density of five equal utilities, which is tiny.
        x = np.linspace(-6, 6, 2001)[:, None]
        equal = np.trapezoid(np.prod(np.exp(-(((x - MEAN) / SCALE) ** 2) / 2) / SCALE, axis=1), x[:, 0])
        assert found[0] == pytest.approx(120 * kappa**4 * equal / (2 * np.pi) ** 2.5, rel=2e-3)


@pytest.mark.usefixtures("_either_layout")
def test_unordered_ties_and_tails_match_the_oracle_on_several_trees(monkeypatch):
    monkeypatch.setattr(trees, "_ENTRIES", 30)
    orders = [[0, 1, 2, 3, 4], [3, (0, 1), 2], [(1, 3, 4), (0, 2)], [3], [3, 1], [3, (0, 1)], [2, 0, 4, 1]]
    for unranked in ("below", "absent"):
        given = [order for order in orders if unranked == "below" or len(order) > 1]
        data, expected = rj.Rankings.from_orders(given, list("abcde"), unranked=unranked), []
        for order in given:
            tiers = [np.atleast_1d(tier).tolist() for tier in order]
            tiers += [list({*range(5)} - {*np.concatenate(tiers)})] * (unranked == "below")
            expected.append(over_tie_orders(lambda x: normal_order_log_prob(MEAN[x], SCALE[x], 801), tiers))
        assert len(to_tree(data).row) > 1
        np.testing.assert_allclose(np.log(on_trees(data)), expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.usefixtures("_either_layout")
def test_the_gradient_is_that_of_differences():
    data = rj.Rankings.from_ranks(np.where(WEAK_ORDERS > 3, np.nan, WEAK_ORDERS)[::7], unranked="below")
    forest = to_tree(data, close=True)

    def total(x):
        found = _on_trees(forest, Grid(4, narrow=True), x[:5], x[5:10], x[10])
        return (forest.weight * jax.numpy.log(found + 1e-6)).sum()

    with jax.enable_x64():
        x = np.concatenate([MEAN + [14, 0, 0, 0, 0], SCALE, [5.0]])  # noqa: RUF005
        expected = [(total(x + step) - total(x - step)) / 2e-4 for step in 1e-4 * np.eye(11)]
        np.testing.assert_allclose(jax.grad(total)(x), expected, rtol=1e-3, atol=1e-3)


def ratings(rankers, items, seed=0):
    generator = np.random.default_rng(seed)
    location, scale = generator.normal(0, 0.6, items), generator.lognormal(0, 0.2, items)
    return np.clip(generator.normal(3 + location, scale, (rankers, items)).round(), 1, 5)


@pytest.mark.slow
def test_the_normal_rum_on_trees_is_that_on_blocks(monkeypatch):
    """With clustered errors, which need the information and each ranking's gradient."""
    # With the same sizes of ties in every ranking, there is one block to compile.
    places = np.random.default_rng(0).normal(np.linspace(-1, 1, 10), size=(90, 10)).argsort().argsort()
    data = rj.Rankings.from_scores(np.digitize(places, [2, 6]), rankers=np.arange(90) // 3)
    assert [block.members for block in data.blocks.blocks] == [4]
    assert normal_trees.for_fitting(data, data.blocks.blocks, Placement(jax.devices("cpu")[0])).last_level
    found = rj.fit(rj.NormalRUM(), data)
    monkeypatch.setattr(normal_trees, "_MOST_ITEMS", 0)
    expected = rj.fit(rj.NormalRUM(), data)
    for name in ("location", "scale", "location_sd", "scale_sd"):
        np.testing.assert_allclose(found.items[name], expected.items[name], atol=0.003, err_msg=name)
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, abs=0.3)


@pytest.mark.slow
def test_a_search_on_too_coarse_a_grid_is_noticed(monkeypatch):
    generator = np.random.default_rng(0)
    data = rj.Rankings.from_scores(generator.normal(np.linspace(-1, 1, 9), np.geomspace(0.25, 5, 9), (3000, 9)))
    assert normal_trees.for_fitting(data, data.blocks.blocks, Placement(jax.devices("cpu")[0])) is not None
    found = rj.fit(rj.NormalRUM(), data)
    monkeypatch.setattr(normal_trees, "_MOST_ITEMS", 0)
    np.testing.assert_allclose(found.items["location"], rj.fit(rj.NormalRUM(), data).items["location"], atol=0.004)


@pytest.mark.slow
def test_a_mixture_has_the_same_log_probabilities_on_trees():
    generator = np.random.default_rng(0)
    data = rj.Rankings.from_scores(np.vstack([ratings(60, 7), np.ones((1, 7))]))
    location, scale = np.broadcast_arrays(generator.normal(0, 1, (64, 7)), generator.lognormal(0, 1, (64, 1)))
    each = jax.lax.map(lambda x: rj.functional.normal_log_prob(*x, data, points=64), (location, scale))
    found = normal_trees.mixture_log_prob(np.tile(location, (20, 1)), np.tile(scale, (20, 1)), data)
    np.testing.assert_allclose(found, np.logaddexp.reduce(np.asarray(each)) - np.log(64), atol=0.003)
