"""The pure layer under plain `jit`: importing, gradients beside values, memory, and many small fits in one call."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from common import KEY, first_and_warm, header, row, table

import rankjax as rj
from rankjax import functional
from rankjax.distributions import NormalRanking, PlackettLuce


def importing(statement: str, before: str = "") -> float:
    code = f"import time\n{before}\nbegan = time.perf_counter()\n{statement}\nprint(time.perf_counter() - began)"
    return float(np.median([float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)]))


def likelihoods(count: int) -> dict[str, Callable[..., jax.Array]]:
    """Of a location and a scale for each of so many rankings."""
    data = rj.simulate(KEY, count, 10).data
    orders = data.to_orders()[0]
    return {
        "normal_log_prob": partial(jax.jit(lambda data, *x: functional.normal_log_prob(*x, data).sum()), data),
        "plackett_luce_log_prob": partial(
            jax.jit(lambda data, x, _: functional.plackett_luce_log_prob(x, data).sum()), data
        ),
        "NormalRanking": partial(jax.jit(lambda orders, *x: NormalRanking(*x).log_prob(orders).sum()), orders),
        "PlackettLuce": partial(jax.jit(lambda orders, x, _: PlackettLuce(x).log_prob(orders).sum()), orders),
    }


def by_likelihood(log_prob: Callable[..., jax.Array], _: jax.Array, data: rj.Rankings) -> jax.Array:
    return functional.minimise(lambda x: -log_prob(x, data).mean(), jnp.zeros(10)).position


def by_gibbs(key: jax.Array, posterior: object) -> jax.Array:
    def sweep(state: object, key: jax.Array) -> tuple[object, jax.Array]:
        state = functional.gibbs_step(key, state, posterior, 0.1)
        return state, state.location.values

    return jax.lax.scan(sweep, functional.gibbs_init(key, posterior), jax.random.split(key, 200))[1]


header()
table("statement", "seconds")
row("import jax", importing("import jax"))
for statement in ("import rankjax", "import rankjax.functional", "import rankjax.distributions"):
    row(f"{statement}, after jax", importing(statement, "import jax"))

table("5000 x 10", "value ms", "with gradient ms", "ratio", "gradient's scratch MB", "for ten times the rankings")
values = {count: (jax.random.normal(KEY, (count, 10)), jnp.ones((count, 10))) for count in (5000, 50_000)}
for (name, small), large in zip(likelihoods(5000).items(), likelihoods(50_000).values(), strict=True):
    gradients = [jax.jit(jax.value_and_grad(f.func, (1, 2))) for f in (small, large)]
    arguments = [(*jax.device_put(f.args), *x) for f, x in zip((small, large), values.values(), strict=True)]
    value, both = (1000 * first_and_warm(partial(f, *arguments[0]), 21)[2] for f in (small.func, gradients[0]))
    memory = (
        f.lower(*x).compile().memory_analysis().temp_size_in_bytes / 1e6
        for f, x in zip(gradients, arguments, strict=True)
    )
    row(name, value, both, both / value, *memory)

table("fit", "100 of 200 x 10 under vmap, s", "one of 20,000 x 10, s", "ratio")
location, keys = np.linspace(1, -1, 10), jax.random.split(jax.random.key(0, impl="philox4x32"), 100)
many = [rj.simulate(key, 200, 10, location=location).data for key in keys]
one = rj.simulate(KEY, 20_000, 10, location=location).data
for name, fit, prepare in (
    ("Plackett-Luce", partial(by_likelihood, functional.plackett_luce_log_prob), lambda data: data),
    ("Normal", partial(by_likelihood, lambda x, data: functional.normal_log_prob(x, 1.0, data)), lambda data: data),
    ("200 Gibbs sweeps", by_gibbs, rj.Thurstonian().posterior),
):
    batched = partial(eqx.filter_jit(eqx.filter_vmap(fit)), keys, functional.stack(list(map(prepare, many))))
    small, large = (first_and_warm(f, 3)[2] for f in (batched, partial(eqx.filter_jit(fit), keys[0], prepare(one))))
    row(name, small, large, small / large)
