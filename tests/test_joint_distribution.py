"""Geweke's test of the whole sweep, and of each move alone.

Parameters, utilities and rankings are drawn together from the model. The parameters and utilities are then an exact
posterior draw for those rankings, so any number of correct moves leaves the joint distribution of all three as it was.
In a whole sweep the other moves undo most of one move's bias. Alone, it adds up.
"""

from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from joint_cases import CASES, preference_table, rankings_of, simulate

from rankjax import functional
from rankjax.data import graph
from rankjax.data.to_lattice import LatticeBuilder
from rankjax.kernels import conjugate, long_noise, ranker_noise, utilities
from rankjax.kernels.priors import Parameter
from rankjax.models.gibbs import scale, structure
from rankjax.models.gibbs.careless import Careless
from rankjax.models.gibbs.noise import move_without_tails
from rankjax.models.gibbs.parts import Rescaling, Sweep
from rankjax.runtime.backend import Backend
from rankjax.runtime.random import GENERATOR, Stream

SWEEPS = 20
# Limits on the largest z-score. Moves alone are judged on several times as many statistics in all.
LIMIT, LIMIT_ALONE = 4.5, 5.0
QUICK = "features, in strips"
# Their moves are only tested alone. Each of their parts is in a whole sweep in another case, or in test_routes.py.
ONLY_ALONE = {
    "features, groups and own priors",
    "random rankers and a bloc",
    "careless rankers with habits of tying",
    "careless rankers under own priors",
    "a ladder with one noise, and tastes",
}


def keys(seed, case):
    return jax.random.split(jax.random.key(seed, impl=GENERATOR), case.replicates)


def of_each(posterior):
    """What differs between the replicates."""
    return {"lattice": posterior.lattice, "attention": posterior.attention}


def exact_states(case, world, posterior):
    """Sampler states that hold the simulated values."""
    lattice, every = posterior.lattice, np.arange(case.replicates)[:, None]
    start = jax.vmap(lambda key, own: functional.gibbs_init(key, replace(posterior, **own)))
    state = jax.device_get(jax.jit(start)(keys(0, case), of_each(posterior)))
    item, index = np.minimum(lattice.item_group, lattice.item_group_count - 1), lattice.item_groups
    if index is not None:
        item, world = index.item[0][item], world | {"bias": world["bias"][every, index.group, index.item]}
    ranking = np.minimum(
        np.arange(item.shape[2]) if lattice.ranking is None else lattice.ranking[0], len(case.rankings) - 1
    )
    if "taste" in world:
        world = world | {
            "taste": lattice.filled * world["taste"][every[..., None], np.array(case.rankers)[ranking], item]
        }
    parameters = {}
    for name, parameter in state.parameters.items():
        values, positive = np.zeros_like(parameter.values), name in posterior.priors and name != "location"
        values[..., : world[name].shape[-1]] = np.log(world[name]) if positive else world[name]
        parameters[name] = Parameter(values, np.float32(world.get(f"{name}_hyper", parameter.hyper)))
    latent = world["utility"][every[..., None], ranking, item]
    # Long steps show a fault sooner, and a high gain makes the collapsed move run in every sweep.
    longer = {f"{name}_step": 3 for name in posterior.priors} | {"scale_step": 4, "collapsed_step": 8}
    tuning = {name: values * (longer | {"collapsed_gain": 100}).get(name, 1) for name, values in state.tuning.items()}
    return replace(state, latent=np.float32(np.where(lattice.filled, latent, 0)), parameters=parameters, tuning=tuning)


def reordered(lattice, ranks):
    """A lattice for each (ranking, item) table of ranks, by moving items between the slots of that of the first."""
    slot, every = np.flatnonzero(lattice.filled), np.arange(len(ranks))[:, None]
    item, ranking = lattice.item_group.ravel()[slot], slot % lattice.shape[1]
    item = item if lattice.item_groups is None else lattice.item_groups.item[item]
    ranking = ranking if lattice.ranking is None else lattice.ranking[ranking]
    by_place = slot[np.argsort(100 * ranking + ranks[:, ranking, item], axis=1)]
    target = np.tile(np.arange(lattice.filled.size + 1, dtype=np.int32), (len(ranks), 1))
    target[every, by_place] = by_place[0]
    source = np.argsort(target[:, :-1], axis=1).reshape(-1, *lattice.shape)
    stacked = jax.tree.map(lambda x: np.repeat(x[None], len(ranks), axis=0), lattice)
    features = stacked.features and replace(stacked.features, slot=lattice.features.slot.ravel()[source[:, None]])
    own = None if lattice.ranker_item is None else target[every[..., None], lattice.ranker_item.ravel()[source]]
    return replace(
        stacked,
        ranker_item=own,
        item_group=lattice.item_group.ravel()[source],
        run_slots=target[:, lattice.run_slots],
        features=features,
    )


@cache
def replicates(name):
    """Exact draws as sampler states, and the posterior with a lattice for each."""
    case, rng, parts = CASES[name], np.random.default_rng(0), []
    while sum(len(part["ranks"]) for part in parts) < case.replicates:
        parts.append(simulate(case, rng, 80_000))
    world = {name: np.concatenate([part[name] for part in parts])[: case.replicates] for name in parts[0]}
    part = graph.compared(rankings_of(case, world["ranks"][0]), ties_inform=True)
    chosen = replace(structure.choose(case.model, part), **case.structure)
    posterior = structure.build(case.model, chosen, part, None)[0][0]
    options = {"close": "kappa" in posterior.priors, "biased": bool(case.groups), "personal": "taste" in world}
    options["pad_rankers"] = "noise" not in posterior.priors or posterior.priors["noise"].shape == ()
    item_set = case.item_set and np.array(case.item_set, np.int32)
    first = LatticeBuilder(rankings_of(case, world["ranks"][0]), item_set, **options).lattice()
    if case.long:
        columns = np.arange(first.tier_columns)
        ranking = columns if first.ranking is None else first.ranking[columns]
        long = np.flatnonzero(np.isin(ranking, case.long) & first.follows.any(axis=0))
        first = replace(first, long=np.append(long, first.tier_columns))
    posterior = replace(posterior, lattice=replace(reordered(first, world["ranks"]), strip=case.strip))
    if chosen.careless:
        present = posterior.lattice.present
        bloc = np.zeros(present.shape, np.int32)
        bloc[:, : world["kind"].shape[1]] = case.bloc and (np.diff(world["ranks"]) > 0).all(axis=2)
        log_orders = np.full((case.replicates, int(case.bloc)), np.log(24), np.float32)
        posterior = replace(posterior, attention=Careless(present, bloc, log_orders))
    return exact_states(case, world, posterior), posterior


def statistics(state, lattice):
    """Functions of the parameters, the utilities and, through the slots' order, the rankings."""
    values = {name: parameter.values for name, parameter in state.parameters.items()}
    mean, filled, within = values["location"] + values.get("trend", 0), lattice.filled[0], 0
    table = preference_table(values, rankers := int(lattice.present[0].sum()))
    values |= {name: values[name][..., :rankers] for name in values.keys() & {"factors", "camp", "own_tastes"}}
    values |= {
        name: values[name][..., :3].reshape(-1, 3) for name in values.keys() & {"careless", "habit", "ranker_effects"}
    }
    values |= {"taste": values["taste"][:, filled]} if "taste" in values else {}
    if "effects" in values:
        mean = mean + np.einsum("nif,nf->ni", lattice.features.item, values["effects"])
        within = values["effects"][:, 1:] * lattice.features.slot[:, 0, filled]
    if "bias" in values:
        mean = mean[:, lattice.item_groups.item[0]] + values["bias"]
    if table.any():
        item, ranker = lattice.item_group[:, filled], np.nonzero(filled)[1]
        item = item if lattice.item_groups is None else lattice.item_groups.item[0][item]
        for index in (lattice.ranking, lattice.ranker):
            ranker = ranker if index is None else index[0][ranker]
        within = values["preference"] = table[np.arange(len(table))[:, None], item, ranker]
    latent, slot_mean = state.latent[:, filled], np.take_along_axis(mean, lattice.item_group[:, filled], 1) + within
    found = values | {f"{name} hyper": parameter.hyper for name, parameter in state.parameters.items()}
    found |= {"latent": latent, "gap": np.diff(latent), "mean": slot_mean, "residual": latent - slot_mean}
    found["mean gap"] = np.diff(np.sort(values["location"]))
    found["centre"] = values["location"].mean(axis=1, keepdims=True)
    if "noise" in values:
        found["noise"] = noise = values["noise"][:, :3]
        found["signal"] = np.log(values["location"].std(axis=1, keepdims=True)) - noise
        found["fit"] = np.log(abs(found["residual"][:, :3]) + 1e-9) - noise[:, :1]
    if "careless" in values:
        found["careless noise"] = values["careless"] * noise
    found = {name: values.reshape(len(values), -1) for name, values in found.items() if values.size}
    sizes = {f"size of {name}": np.log(abs(values) + 1e-3) for name, values in found.items()}
    return {name: np.arcsinh(values) for name, values in found.items()} | sizes


def drift(name, move=functional.gibbs_step, turns=SWEEPS):
    """For each statistic, the largest z-score of its change, and how much it moved."""
    start, posterior = replicates(name)

    def run(keys, start, posterior):
        def chain(key, state, own):
            def turn(state, key):
                return move(key, state, replace(posterior, **own)), None

            return jax.lax.scan(turn, state, jax.random.split(key, turns))[0]

        return jax.vmap(chain)(keys, start, of_each(posterior))

    end = jax.device_get(Backend.default().compile(run)(keys(1, CASES[name]), start, posterior))
    before, after = statistics(start, posterior.lattice), statistics(end, posterior.lattice)
    scores, moved = {}, {}
    for statistic, first in before.items():
        change = np.float64(after[statistic] - first)
        moved[statistic] = (change.std(axis=0) / first.std(axis=0)).min()
        change = np.hstack([change, change.mean(axis=1, keepdims=True)])
        # A statistic that a move keeps still changes by rounding.
        scores[statistic] = abs(change.mean(axis=0) / np.maximum(change.std(axis=0), 1e-3)).max() * len(first) ** 0.5
    return scores, moved


def alone(update):
    def move(key, state, posterior):
        update(sweep := Sweep(Stream(key), state, posterior, 0.0, None))
        return sweep.state

    return move


def update_noise(sweep):
    sweep.posterior.noise.update(sweep)


def move_long_noise(sweep):
    priors = (sweep.posterior.priors["noise"], sweep.posterior.priors["location"])
    given = (sweep.latent - sweep.mean, sweep.attention, priors, sweep["noise"], sweep["location"])
    noise, location = long_noise.update(sweep.stream, sweep.lattice, *given)
    sweep.set(noise=noise, location=location)


def redraw(sweep):
    sweep.set(
        latent=utilities.redraw(sweep.stream, sweep.lattice, sweep.latent, sweep.mean, sweep.noise, sweep.observation)
    )


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name == QUICK else pytest.mark.slow) for name in CASES if name not in ONLY_ALONE],
)
def test_sweeps_keep_the_joint_distribution(name):
    scores, moved = drift(name)
    assert max(scores.values()) < LIMIT, scores
    assert min(moved.values()) > 0.25, moved


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_each_move_alone_keeps_the_joint_distribution(name):
    _, posterior = replicates(name)
    updates = {"utilities": redraw} | ({} if posterior.observation.bound else {"scale": scale.update_scale})
    if not posterior.priors["location"].joint:
        updates["collapsed"] = lambda sweep: [term.prepare(sweep) for term in sweep.posterior.terms]
    if posterior.lattice.long is not None:
        updates["long noise"] = move_long_noise
    if posterior.lattice.tails is not None:
        updates["noise without tails"] = move_without_tails
    for at, part in enumerate(posterior.parts):
        if part is not posterior.observation or part.priors:
            updates[type(part).__name__] = lambda sweep, at=at: sweep.posterior.parts[at].update(sweep)
    if posterior.lattice.item_groups is not None and not posterior.priors["location"].normal:
        del updates["Location"]  # The bias term draws the locations, and only a normal prior has the shift.
    # A fault in the steps of the offset adds up slowly. A normal prior has none.
    scale_turns = (3 if posterior.priors["location"].normal else 20) * SWEEPS
    for move, update in updates.items():
        scores, moved = drift(name, alone(update), scale_turns if move == "scale" else SWEEPS)
        assert max(scores.values()) < LIMIT_ALONE, (move, scores)
        assert max(moved.values()) > 0.25, (move, moved)


@pytest.mark.slow
def test_a_draw_that_is_a_tenth_too_wide_fails(monkeypatch):
    quantile = utilities.normal_quantile
    monkeypatch.setattr(utilities, "normal_quantile", lambda u: 1.1 * quantile(u))
    scores, _ = drift("complete", alone(update_noise))
    assert max(scores.values()) > LIMIT_ALONE


@pytest.mark.slow
def test_loadings_whose_precision_has_a_degree_of_freedom_too_many_fail(monkeypatch):
    wishart = conjugate.wishart
    monkeypatch.setattr(conjugate, "wishart", lambda stream, freedom, scatter: wishart(stream, freedom + 1, scatter))
    scores, _ = drift("tastes, camps and attributes", alone(lambda sweep: sweep.posterior.terms[-1].update(sweep)), 2)
    assert max(scores.values()) > LIMIT_ALONE


@pytest.mark.slow
def test_the_noise_moves_in_the_wrong_order_fail(monkeypatch):
    directions = ranker_noise.directions
    monkeypatch.setattr(ranker_noise, "directions", lambda lattice: directions(lattice)[[1, 2, 0]])
    scores, _ = drift(QUICK, alone(update_noise))
    assert max(scores.values()) > LIMIT_ALONE


@pytest.mark.slow
def test_an_offset_that_is_stretched_with_the_utilities_fails(monkeypatch):
    """Under a prior that is not normal, factor * (utility + offset) makes a step depend on the one before it."""
    monkeypatch.setattr(scale, "Rescaling", lambda log, noise, offset: Rescaling(log, noise, jnp.exp(log) * offset))
    scores, _ = drift("own priors and unordered ties", alone(scale.update_scale), 20 * SWEEPS)
    assert max(scores.values()) > LIMIT_ALONE


@pytest.mark.slow
def test_a_bloc_whose_odds_ignore_the_number_of_orders_fails():
    def move(key, state, posterior):
        halved = replace(posterior.attention, log_orders=posterior.attention.log_orders / 2)
        return alone(halved.update)(key, state, posterior)

    assert max(drift("random rankers and a bloc", move)[0].values()) > LIMIT_ALONE
