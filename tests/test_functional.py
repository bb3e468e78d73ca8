"""The pure layer under transformations, with JAX's check for leaked tracers."""

from contextlib import contextmanager
from itertools import permutations

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracles import kendall, normal_order_log_prob

import rankjax as rj
from rankjax import functional, neural
from rankjax.distributions import NormalRanking, PlackettLuce

KEY = jax.random.key(0, impl="philox4x32")
LOCATION = np.array([0.8, 0.1, -0.2, -0.7])


@pytest.fixture
def _no_leaks():
    with jax.checking_leaks():
        yield


@contextmanager
def compilations():
    """A list that gets an entry for each function that is lowered."""
    seen = []

    def listen(event, *_, **__):
        seen.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def studies(count, rankers=200):
    return [rj.simulate(jax.random.key(seed), rankers, 4, location=LOCATION, noise=1.0).data for seed in range(count)]


@pytest.mark.usefixtures("_no_leaks")
@pytest.mark.slow
def test_pairwise_probabilities_and_distances_agree_with_enumeration():
    orders, scale = np.array(list(permutations(range(4)))), np.array([1.0, 2.0, 0.5, 1.0])
    before = orders.argsort()[:, :, None] < orders.argsort()[:, None]
    for ranking, found in (
        (NormalRanking(LOCATION, scale), jax.jit(functional.normal_pairwise)(LOCATION, scale)),
        (PlackettLuce(LOCATION), jax.jit(functional.plackett_luce_pairwise)(LOCATION)),
    ):
        expected = np.tensordot(np.exp(jax.jit(ranking.log_prob)(orders)), before, 1) + np.eye(4) / 2
        np.testing.assert_allclose(found, expected, atol=1e-4)
    distances = jax.jit(functional.kendall_distance)(orders[:, None], orders[None, :3])
    assert distances.tolist() == [[kendall(list(a), list(b)) for b in orders[:3]] for a in orders]


@pytest.mark.usefixtures("_no_leaks")
@pytest.mark.slow
def test_vmap_fits_many_data_sets_as_fit_does_one_by_one():
    data = studies(3)

    def exact(data):
        def loss(values):
            return -functional.normal_log_prob(values["location"], 1.0, data).mean()

        location = functional.minimise(loss, {"location": np.zeros(4)}).position["location"]
        return location - location.mean(), jax.hessian(loss)({"location": location})["location"]["location"]

    def gibbs(key, posterior):
        def sweep(state, number):
            state = functional.gibbs_step(jax.random.fold_in(key, number), state, posterior, 0.3 * (number < 100))
            return state, state.location.values - state.location.values.mean()

        return jax.lax.scan(sweep, functional.gibbs_init(key, posterior), jnp.arange(600))[1][100:].mean(axis=0)

    model, keys = rj.NormalRUM(scales="shared"), jax.random.split(KEY, 3)
    fits = [rj.fit(model, each).estimate for each in data]
    expected = np.array([fit.location for fit in fits])
    found, hessian = jax.jit(jax.vmap(exact))(functional.stack(data))
    np.testing.assert_allclose(found, expected, atol=1e-3)
    variance = np.diag(np.linalg.pinv(200 * np.float64(hessian[0]), 1e-3))
    np.testing.assert_allclose(np.sqrt(variance), fits[0].items["location_sd"], rtol=0.01)
    by_em = jax.jit(jax.vmap(functional.monte_carlo_em))(keys, functional.stack([model.latents(x) for x in data]))
    np.testing.assert_allclose(by_em.estimate[:, 0], expected, atol=0.015)
    posteriors = functional.stack([rj.Thurstonian(noise="shared").posterior(each) for each in data])
    np.testing.assert_allclose(eqx.filter_jit(eqx.filter_vmap(gibbs))(keys, posteriors), expected, atol=0.04)
    with pytest.raises(rj.InputError, match="data set 2 differs"):
        functional.stack([data[0], *studies(1, 20)])


@pytest.mark.usefixtures("_no_leaks")
def test_a_sweep_with_every_move_leaks_no_tracer():
    data = rj.example("primates")
    data = data.with_features({"x": np.random.default_rng(0).normal(size=(len(data), len(data.items)))})
    posterior = rj.Thurstonian.johnson2002().posterior(data)
    first = jax.eval_shape(lambda key: functional.gibbs_init(key, posterior), KEY)
    assert jax.eval_shape(lambda key, state: functional.gibbs_step(key, state, posterior), KEY, first) == first


@pytest.mark.parametrize(
    "model",
    [rj.Thurstonian(), rj.NormalRUM(), rj.NormalRUM("mcem"), rj.PlackettLuce()],
    ids=["gibbs", "exact", "mcem", "luce"],
)
def test_new_data_of_the_same_shape_is_not_compiled_again(model):
    first, second = (rj.simulate(jax.random.key(seed), 100, 10, spread=0.5, diversity=0).data for seed in (0, 1))
    rj.fit(model, first).log_prob(first)
    with compilations() as seen:
        rj.fit(model, second).log_prob(second)
        assert seen == []
        jax.jit(lambda x: x + 1)(1.0)
        assert len(seen) == 1


def test_other_subsets_of_the_same_size_have_the_same_layout():
    data = [rj.simulate(jax.random.key(seed), 150, 12, shown=4).data for seed in range(10)]
    assert len(functional.stack([rj.Thurstonian().posterior(each) for each in data]).lattice.item_group) == 10


@pytest.mark.slow
def test_float64_works_when_it_is_enabled():
    data = studies(1)[0]
    with jax.enable_x64():
        log_prob = jax.jit(lambda x: functional.normal_log_prob(x, 1.0, data.take([0]), points=400))(LOCATION)
        assert log_prob.dtype == np.float64
        assert log_prob[0] == pytest.approx(normal_order_log_prob(LOCATION[data.item[:4]], np.ones(4)), abs=2e-6)
        for model in (rj.Thurstonian(noise="shared"), rj.NormalRUM("mcem", "shared")):
            fit = rj.fit(model, data)
            assert (abs(fit.estimate.location - LOCATION) < 3.5 * fit.estimate.items["location_sd"]).all()
        assert fit.trace["location"].dtype == np.float64


class Dropping(eqx.Module):
    linear: eqx.nn.Linear
    dropout: eqx.nn.Dropout

    def __call__(self, features, *, key=None):
        return self.linear(self.dropout(features, key=key))


@pytest.mark.slow
@pytest.mark.usefixtures("_no_leaks")
def test_a_linear_network_learns_the_effects_from_partial_lists():
    rng = np.random.default_rng(0)
    tables = {"a": rng.normal(size=(1500, 5)), "b": rng.normal(size=(1500, 5))}
    utility = np.where(rng.random((1500, 5)) < 0.2, np.nan, rng.gumbel(tables["a"] - 0.5 * tables["b"]))
    kept = (utility > 0).any(axis=1)
    data = rj.Rankings.from_ranks(20 - utility[kept], tail=utility[kept] < 0, unranked="absent")
    lists = neural.Lists.from_rankings(data.with_features({name: x[kept] for name, x in tables.items()}))
    network = Dropping(eqx.nn.Linear(2, "scalar", key=KEY), eqx.nn.Dropout(0.01))
    found = neural.train(network, lists, optax.adam(0.03), key=KEY, likelihood="plackett-luce", batch_size=200)
    np.testing.assert_allclose(found.network.linear.weight[0], [1, -0.5], atol=0.1)
    assert found.loss[-1] < found.loss[0]
    with pytest.raises(rj.InputError, match="row 2: an order lists distinct"):
        neural.train(
            network, neural.Lists(np.zeros((2, 3, 2)), np.array([[0, 1, 2], [1, 2, 3]])), optax.sgd(1), key=KEY
        )
