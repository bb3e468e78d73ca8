"""Compile rankjax's programs for H100s, without one, and fail if a count exceeds its budget.

JAX_PLATFORMS=cpu python benchmarks/counts.py [--only TEXT]

See h100.py for what it needs, and for what is counted. The extra "counts" installs it.
"""

import argparse
import math
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import equinox as eqx
import h100
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from populations import population

import rankjax as rj
from rankjax import functional, neural
from rankjax.layout.memory import shaped
from rankjax.runtime.backend import ACCELERATOR, CPU, Backend
from rankjax.runtime.random import key_from

#: A compiled program, and the number of latents or entries on each of its devices.
Program = tuple[Any, float]


class Budget(NamedTuple):
    launches: int
    #: For each latent or entry: the bytes moved, and those held.
    moved: float
    held: float
    open_loops: int


def complete(rankers: int, items: int) -> rj.Rankings:
    """Only the shape matters, so a thousand rankings are repeated."""
    return distinct(1000, items).take(np.arange(rankers) % 1000)


def distinct(rankers: int, items: int) -> rj.Rankings:
    return rj.Rankings.from_scores(np.random.default_rng(0).normal(np.linspace(1, -1, items), size=(rankers, items)))


def every_term() -> rj.Rankings:
    """Votes with careless rankers, habits of tying, tastes, effects of their own, matched opponents and groups."""
    data = rj.load(Path(__file__).parents[1] / "tests" / "saved" / "format3" / "behaviours.fit").data
    return replace(data, group=data.ranker % 2, group_names=("a", "b"))


def tastes() -> rj.Rankings:
    """With attributes, and several rankings from each ranker, who so have tastes of their own."""
    return population(0, 2000, 10, effect=0.4, each=4, shown=6).data


def sweep(rankers: int, items: int, chains: int) -> Program:
    posterior = rj.Thurstonian(careless=False).posterior(complete(rankers, items))
    seeds = jax.ShapeDtypeStruct((chains, 2), np.uint32)

    def step(seeds: Any, states: Any, posterior: Any, adaptation: Any) -> Any:
        def chain(seed: Any, state: Any) -> Any:
            return functional.gibbs_step(key_from(seed), state, posterior, adaptation, batch="chain")

        return jax.vmap(chain, axis_name="chain")(seeds, states)

    start = jax.vmap(lambda seed, posterior: functional.gibbs_init(key_from(seed), posterior), (0, None))
    arguments = seeds, eqx.filter_eval_shape(start, seeds, posterior), posterior, np.zeros((), np.float32)
    return h100.compile_for_h100(step, *arguments, donate=(1,)), chains * math.prod(posterior.lattice.shape)


def gradient(log_prob: Callable[..., Any], parameters: int, rankers: int, items: int) -> Program:
    both = jax.value_and_grad(lambda values, data: log_prob(*values, data).sum())
    return h100.compile_for_h100(
        both, np.ones((parameters, items), np.float32), complete(rankers, items)
    ), rankers * items


def neural_loss(devices: int) -> Program:
    """With the rankings of a batch split between the devices."""
    arrays, rest = eqx.partition(eqx.nn.MLP(16, "scalar", 64, 2, key=jax.random.key(0)), eqx.is_array)
    lists = neural.Lists(np.zeros((4096, 10, 16), np.float32), np.zeros((4096, 10), np.int32))
    loss = jax.value_and_grad(lambda arrays, lists: -neural.log_prob(eqx.combine(arrays, rest), lists).mean())
    mesh = Mesh(np.array(h100.devices(devices)), ("rankers",))
    forms = (
        _forms(arrays, NamedSharding(mesh, PartitionSpec())),
        _forms(lists, NamedSharding(mesh, PartitionSpec("rankers"))),
    )
    return jax.jit(loss).lower(*forms).compile(), lists.order.size / devices


def _forms(tree: Any, sharding: Any) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, jax.typeof(x).dtype, sharding=sharding), tree)


class _FoundError(Exception):
    pass


def within_fit(name: str, model: Any, make: Callable[[], rj.Rankings], devices: int, **options: Any) -> Program:
    """The call of the function `name` in a fit, which runs on CPU devices up to that point."""
    usual, data = Backend.compile, make()

    def compile(_: Backend, function: Callable[..., Any], **settings: Any) -> Any:
        def call(*arguments: Any) -> Any:
            if name in [getattr(x, "__name__", "") for x in jax.tree.leaves((function, arguments))]:
                raise _FoundError(_for_h100s(function, arguments, devices, settings.get("donate", False)))
            return usual(CPU, function, **settings)(*arguments)

        return call

    mesh = Mesh(np.array(jax.devices()[:devices]), ("rankers",))
    one_sweep = replace(ACCELERATOR, sweeps_per_call=(1, 1))
    with mock.patch.object(Backend, "of", return_value=one_sweep), mock.patch.object(Backend, "compile", compile):
        try:
            rj.fit(model, data, devices=mesh, progress=False, **options)
        except _FoundError as found:
            return found.args[0], data.entries_with_tails * options.get("chains", 1) / devices
    raise RuntimeError(f"the fit never called {name}")


def _for_h100s(function: Callable[..., Any], arguments: Any, count: int, donate: bool) -> Any:
    mesh = Mesh(np.array(h100.devices(count))[:, None], ("rankers", "chains"))
    arrays, rest = eqx.partition(arguments, eqx.is_array)
    rest = jax.tree.map(lambda x: mesh if isinstance(x, Mesh) else x, rest)
    forms = jax.tree.map(
        lambda x: _forms(x, NamedSharding(mesh, getattr(getattr(x, "sharding", None), "spec", PartitionSpec()))), arrays
    )
    whole = shaped(lambda *arrays: function(*eqx.combine(arrays, rest)), on_cpu=False)
    donated = tuple(range(1, len(arguments))) if donate else ()
    return jax.jit(whole, donate_argnums=donated).lower(*forms).compile()


def programs() -> dict[str, tuple[Callable[[], Program], Budget]]:
    normal, luce = functional.normal_log_prob, functional.plackett_luce_log_prob
    found = {
        "sweep, 1,000,000 x 20, 4 chains": (partial(sweep, 10**6, 20, 4), Budget(80, 80, 18, 0)),
        "sweep, 10,000,000 x 20, 4 chains": (partial(sweep, 10**7, 20, 4), Budget(80, 80, 17.8, 0)),
        "sweep, 700,000 x 22, 4 chains": (partial(sweep, 700_000, 22, 4), Budget(80, 80, 18, 0)),
        "sweep, 1000 x 10, 128 chains": (partial(sweep, 1000, 10, 128), Budget(80, 110, 25, 0)),
        "Normal gradient, 1,000,000 x 10": (partial(gradient, normal, 2, 10**6, 10), Budget(2000, 60_000, 300, 4)),
        "Plackett-Luce gradient, 1,000,000 x 10": (partial(gradient, luce, 1, 10**6, 10), Budget(20, 100, 25, 0)),
    }
    gibbs, many = rj.Thurstonian(method="gibbs"), partial(distinct, 100_000, 10)
    # A fit's one open loop is that over its sweeps, batches or steps.
    shared = {
        "sampler with every term": (
            partial(within_fit, "advance", gibbs, every_term, chains=4),
            Budget(440, 4400, 580, 1),
        ),
        "sampler with tastes, camps and attributes": (
            partial(within_fit, "advance", rj.Thurstonian.tastes(3), tastes, chains=4, warmup=10),
            Budget(390, 820, 62, 1),
        ),
        "MC-EM": (partial(within_fit, "_advance", rj.NormalRUM("mcem"), many), Budget(690, 1600, 25, 1)),
        "optimiser, Normal": (partial(within_fit, "search", rj.NormalRUM(), many), Budget(690, 52_000, 860, 2)),
        "optimiser, Plackett-Luce": (partial(within_fit, "search", rj.PlackettLuce(), many), Budget(210, 55, 18, 1)),
        "neural loss": (neural_loss, Budget(450, 75_000, 1800, 1)),
    }
    for name, (job, budget) in shared.items():
        found |= {f"{name}, {devices} H100": (partial(job, devices), budget) for devices in (1, 4)}
    marginal = partial(within_fit, "_gradient", rj.Thurstonian(method="marginal"), partial(distinct, 5000, 8), 1)
    return found | {"marginal route's gradient, 1 H100": (marginal, Budget(510, 27_000, 930, 0))}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="compile only the programs whose name holds this text")
    only, failed = parser.parse_args().only, False
    warnings.simplefilter("ignore")
    jax.config.update("jax_num_cpu_devices", 4)
    from common import row, table  # It starts JAX's devices.

    table("program", "launches", "bytes moved", "bytes held", "open loops", "over budget")
    for name, (make, budget) in programs().items():
        if only not in name:
            continue
        compiled, size = make()
        cost, memory = h100.cost(compiled.as_text()), compiled.memory_analysis()
        held = memory.argument_size_in_bytes + memory.temp_size_in_bytes + memory.output_size_in_bytes
        found = Budget(cost.launches, cost.bytes / size, (held - memory.alias_size_in_bytes) / size, cost.open_loops)
        over = [f"{x} > {most:g}" for x, own, most in zip(Budget._fields, found, budget, strict=True) if own > most]
        row(name, *found, ", ".join(over))
        failed |= bool(over)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
