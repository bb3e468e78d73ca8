"""How many rankers does it take to tell two close items apart? Each size is 400 simulated studies in one call."""

from functools import partial

import jax
import jax.numpy as jnp

from rankjax import functional
from rankjax.distributions import PlackettLuce

TRUTH = jnp.array([0.3, 0.0, -0.5, -1.0])


def significant(key: jax.Array, rankers: int) -> jax.Array:
    """Simulate a study, fit it, and test whether the first item is ahead of the second."""
    orders = PlackettLuce(TRUTH).sample(key, (rankers,))

    def loss(others: jax.Array) -> jax.Array:
        return -PlackettLuce(jnp.insert(others, 0, 0.0)).log_prob(orders).mean()

    others = functional.minimise(loss, jnp.zeros(3)).position
    covariance = jnp.linalg.inv(rankers * jax.hessian(loss)(others))
    return -others[0] > 1.96 * jnp.sqrt(covariance[0, 0])


power = {}
for rankers in (50, 300):
    studies = jax.jit(jax.vmap(partial(significant, rankers=rankers)))
    power[rankers] = float(studies(jax.random.split(jax.random.key(0), 400)).mean())
    print(f"{rankers} rankers: power {power[rankers]:.2f}")
