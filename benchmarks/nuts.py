"""Lee et al.'s model under NumPyro's NUTS, with each ranking's utilities ordered by construction."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from common import timed
from jags import standardised
from numpyro.infer import hmc, util

import rankjax as rj
from rankjax.runtime.backend import Backend


def model(orders: jax.Array) -> None:
    rankers, items = orders.shape
    location = numpyro.sample("location", dist.Normal(0, 1000**0.5).expand([items]))
    noise = numpyro.sample("noise", dist.Uniform(0, 20).expand([rankers]))
    # The gaps between -10, the utilities and 10 are uniform on a simplex.
    gaps = numpyro.sample("gaps", dist.Dirichlet(jnp.ones(items + 1)).expand([rankers]))
    utility = 10 - 20 * jnp.cumsum(gaps, axis=1)[:, :-1]
    numpyro.factor("utility", dist.Normal(location[orders], noise[:, None]).log_prob(utility).sum())


def run(data: rj.Rankings, draws: int, chains: int = 2) -> tuple[dict[str, np.ndarray], float]:
    """Draws, and the seconds that they took after compilation and warm-up. A CPU gives each chain a thread."""
    orders = jnp.asarray(data.item.reshape(len(data), -1))
    start, potential, constrain, _ = util.initialize_model(jax.random.PRNGKey(0), model, model_args=(orders,))
    init, step = hmc.hmc(potential)
    keys = jax.random.split(jax.random.PRNGKey(0), chains)

    def draw(state: hmc.HMCState, _: None) -> tuple[hmc.HMCState, tuple[jax.Array, jax.Array]]:
        state = step(state)
        values = constrain(state.z)
        return state, (values["location"], values["noise"])

    advance = jax.jit(lambda state: jax.lax.scan(draw, state, length=draws))
    if not Backend.default().is_host:
        advance = jax.jit(jax.vmap(advance))
        state, _ = jax.block_until_ready(advance(jax.vmap(lambda key: init(start, draws, rng_key=key))(keys)))
        found, seconds = timed(lambda: advance(state)[1])
        return standardised(*map(np.asarray, found)), seconds
    states = [init(start, draws, rng_key=key) for key in keys]
    with ThreadPoolExecutor(chains) as pool:
        warm = [state for state, _ in pool.map(lambda state: jax.block_until_ready(advance(state)), states)]
        found, seconds = timed(lambda: list(pool.map(lambda state: jax.block_until_ready(advance(state))[1], warm)))
    return standardised(*map(np.stack, zip(*found, strict=True))), seconds
