from itertools import permutations

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide
from numpyro.infer.util import log_density
from oracles import kendall, luce_order_log_prob, normal_order_log_prob
from scipy import stats

import rankjax as rj
from rankjax import functional
from rankjax.distributions import Mallows, NormalRanking, PlackettLuce
from rankjax.inference.diagnostics import diagnose

KEY = jax.random.key(0)
LOCATION, SCALE, CENTRE = np.array([0.3, -0.8, 1.0, 0.0]), np.array([1.0, 0.5, 2.0, 1.2]), [2, 0, 3, 1]
FAMILIES = {
    "normal": lambda **partial: NormalRanking(LOCATION, SCALE, **partial),
    "luce": lambda **partial: PlackettLuce(LOCATION, **partial),
    "mallows": lambda **partial: Mallows(CENTRE, 0.6, **partial),
}
OFFERED = np.array([True, True, False, True])
#: Keywords, the items on offer, the number listed, and the length of a value.
KINDS = {
    "complete": ({}, [0, 1, 2, 3], 4, 4),
    "top": ({"top": 2}, [0, 1, 2, 3], 2, 2),
    "subset": ({"offered": OFFERED}, [0, 1, 3], 3, 4),
    "both": ({"offered": OFFERED, "top": np.array(1)}, [0, 1, 3], 1, 4),
}


def exact(family, order):
    if family == "mallows":
        centre = [item for item in CENTRE if item in order]
        return 0.6 ** kendall(order, centre) / sum(0.6 ** kendall(other, centre) for other in permutations(centre))
    own = list(order)
    return np.exp(
        normal_order_log_prob(LOCATION[own], SCALE[own], 2001)
        if family == "normal"
        else luce_order_log_prob(LOCATION[own])
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_log_prob_matches_enumeration_and_sampled_frequencies(family, kind):
    keywords, items, listed, length = KINDS[kind]
    starts = list(permutations(items, listed))
    expected = np.array([sum(exact(family, o) for o in permutations(items) if o[:listed] == s) for s in starts])
    orders = np.pad(starts, ((0, 0), (0, length - listed)), constant_values=-1)

    @jax.jit
    def both(ranking):
        drawn = ranking.sample(KEY, (20_000,))
        return ranking.log_prob(orders), drawn, ranking.support(drawn)

    log_prob, drawn, valid = jax.device_get(both(FAMILIES[family](**keywords)))
    np.testing.assert_allclose(np.exp(log_prob), expected, rtol=5e-4)
    counts = (drawn[:, None] == orders[None]).all(axis=2).sum(axis=0)
    assert valid.all()
    assert stats.chisquare(counts, 20_000 * expected / expected.sum()).pvalue > 1e-3


@pytest.mark.slow
def test_batch_shapes_broadcast_and_bad_values_are_outside_the_support():
    ranking = NormalRanking(np.zeros((2, 1, 4)), np.ones((3, 1)), top=np.array([0, 2, 4]), validate_args=False)
    assert (ranking.batch_shape, ranking.event_shape, ranking.support.is_discrete) == ((2, 3), (4,), True)
    log_prob = jax.jit(lambda: ranking.expand((5, 2, 3)).log_prob(ranking.sample(KEY)))()
    np.testing.assert_allclose(log_prob, np.broadcast_to(-np.log([1, 12, 24]), (5, 2, 3)), atol=1e-4)
    orders = np.array([[0, 1, 3, -1], [0, 0, 3, -1], [0, 1, 2, -1], [0, 1, -1, -1], [1, 2, 4, -1], [0, -1, 1, 3]])
    assert PlackettLuce(LOCATION, offered=OFFERED).support(orders).tolist() == [True] + [False] * 5
    with pytest.warns(UserWarning, match="Out-of-support"):
        assert PlackettLuce(LOCATION, validate_args=True).log_prob(np.arange(1, 5)) == -np.inf
    with pytest.raises(ValueError, match="give top="):
        PlackettLuce(LOCATION).log_prob(np.array([0, 1]))


@pytest.mark.slow
def test_rankings_give_the_same_likelihood_as_orders():
    data = rj.Rankings.from_orders(
        [[2, 0], [1, 3, 0, 2], [3], [0, 1]], list("abcd"), tails=[[1], [], [], [2, 3]], unranked="absent"
    )
    order, top, offered = data.to_orders()
    by_orders = jax.jit(jax.jacrev(lambda x: NormalRanking(x, SCALE, top=top, offered=offered).log_prob(order)))
    by_data = jax.jit(jax.jacrev(lambda x: functional.normal_log_prob(x, SCALE, data)))
    np.testing.assert_allclose(by_orders(LOCATION), by_data(LOCATION), atol=2e-3)


@pytest.mark.slow
def test_nuts_and_the_gibbs_sampler_give_the_same_posterior():
    """With a noise for each ranker, an item feature, and a feature within rankings that goes with the items."""
    rng, size = np.random.default_rng(0), np.array([-1.5, -0.5, 0.0, 0.5, 1.5])
    length = rng.normal(0.7 * size, 1, (24, 5))
    data = rj.Rankings.from_scores(rng.normal(0.5 * size + 0.6 * length, rng.lognormal(0, 0.5, (24, 1))))
    orders, length = data.to_orders()[0], length - length.mean(axis=1, keepdims=True)

    def model():
        spread, diversity = (
            numpyro.sample("spread", dist.LogNormal(0, 1)),
            numpyro.sample("diversity", dist.TruncatedNormal(0, 1, low=0, high=1.5)),
        )
        rest, log_noise = (numpyro.sample(name, dist.Normal().expand([n])) for name, n in (("rest", 5), ("log", 24)))
        effect = numpyro.sample("raw", dist.Normal(0, 2).expand([2])) / np.array([size.std(), length.std()])
        location, noise = spread * rest + effect[0] * size, jnp.exp(diversity * log_noise)
        numpyro.sample("orders", NormalRanking(location[None] + effect[1] * length, noise[:, None]), obs=orders)
        unit = jnp.exp(jnp.log(noise).mean())
        for name, value in {"location": location - location.mean(), "noise": noise, "effect": effect}.items():
            numpyro.deterministic(name, value / unit)

    mcmc = MCMC(NUTS(model, target_accept_prob=0.98), num_warmup=500, num_samples=2000, progress_bar=False)
    mcmc.run(KEY)
    nuts = jax.device_get(mcmc.get_samples(group_by_chain=True))
    gibbs = rj.fit(
        rj.Thurstonian(careless=False),
        data.with_item_features({"size": size}).with_features({"length": length}),
        draws=10_000,
    )
    for name in ("location", "effect", "noise", "spread", "diversity"):
        first, second = (np.log(x[name]) if name in ("noise", "spread") else x[name] for x in (nuts, gibbs.draws))
        deviation = second.std(axis=(0, 1))
        error = deviation * np.sqrt(1 / diagnose(first).ess_bulk + 1 / diagnose(second).ess_bulk)
        assert (abs(first.mean(axis=(0, 1)) - second.mean(axis=(0, 1))) < 4 * error).all(), name
        # The log noises have long tails, so their variances are compared within their own Monte Carlo errors.
        squares = [(x - second.mean(axis=(0, 1))) ** 2 for x in (first, second)]
        error = np.sqrt(sum(x.var(axis=(0, 1)) / diagnose(x).ess for x in squares))
        assert (abs(squares[0].mean(axis=(0, 1)) - squares[1].mean(axis=(0, 1))) < 4 * error).all(), name
        np.testing.assert_allclose(*(stats.iqr(x, axis=(0, 1)) for x in (first, second)), rtol=0.15, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("family", [PlackettLuce, NormalRanking, Mallows])
def test_svi_recovers_what_predictive_simulated(family):
    def model(orders=None):
        if family is Mallows:
            parameters = CENTRE, numpyro.sample("value", dist.Uniform())
        else:
            parameters = (numpyro.sample("value", dist.ZeroSumNormal(2.0, (4,))),)
        with numpyro.plate("rankings", 600):
            numpyro.sample("orders", family(*parameters, top=2), obs=orders)

    truth = np.array(0.6) if family is Mallows else LOCATION - LOCATION.mean()
    orders = jax.jit(Predictive(model, {"value": truth[None]}))(KEY)["orders"][0]
    guide = autoguide.AutoDelta(model)
    found = SVI(model, guide, optax.adam(0.1), Trace_ELBO()).run(KEY, 100, orders, progress_bar=False)
    np.testing.assert_allclose(guide.median(found.params)["value"], truth, atol=0.05 if family is Mallows else 0.2)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_distribution_works_under_numpyros_scan_and_mask(family):
    orders = np.array(list(permutations(range(4)))[:4])

    def model():
        scan(lambda _, order: (None, numpyro.sample("order", FAMILIES[family](), obs=order)), None, orders)

    expected = np.log([exact(family, tuple(order)) for order in orders])
    assert jax.jit(lambda: log_density(model, (), {}, {})[0])() == pytest.approx(expected.sum(), abs=2e-3)
    masked = FAMILIES[family](offered=np.ones((2, 4), bool)).mask(np.array([False, True]))
    np.testing.assert_allclose(jax.jit(masked.log_prob)(orders[0]), [0, expected[0]], atol=1e-3)


@pytest.mark.parametrize("name", ["PlackettLuce", "NormalRanking", "Mallows"])
@jax.numpy_rank_promotion("allow")  # NumPyro's mixture needs it.
@pytest.mark.slow
def test_they_can_be_mixed_with_an_offer_for_each_ranking(name):
    location, shares = np.array([[1.0, 0.0, -1.0], [-2.0, 0.5, 1.0]]), np.array([0.3, 0.7])
    parameters = (np.argsort(-location), np.array([0.3, 0.6])) if name == "Mallows" else (location,)
    offered, orders = np.array([[1, 1, 1], [1, 0, 1], [0, 1, 1]], bool), np.array([[2, 0, 1], [0, 2, -1], [2, 1, -1]])
    family = getattr(rj.distributions, name)
    components = family(*parameters, offered=offered[:, None], validate_args=True)
    mixture = dist.MixtureSameFamily(dist.Categorical(shares), components, validate_args=True)
    each = [family(*own, offered=offered).log_prob(orders) for own in zip(*parameters, strict=True)]
    np.testing.assert_allclose(np.exp(mixture.log_prob(orders)), shares @ np.exp(each), rtol=1e-4)
    assert np.isfinite(mixture.log_prob(mixture.sample(jax.random.key(0)))).all()
    assert np.isneginf(mixture.log_prob(orders[::-1])).tolist() == [True, False, True]
