"""A good Kemeny order, by simulated annealing over moves that take one item to any other place."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from rankjax.runtime.random import uniform


def anneal(
    key: PRNGKeyArray,
    margin: Float[Array, "item item"],
    order: Int[Array, " item"],
    temperatures: Float[Array, " round"],
) -> Int[Array, " item"]:
    """Reinsert every item once at each temperature. `margin[i, j]` is how much more i is put before j than after."""
    count = len(order)
    places = jnp.arange(count)

    def one_round(order: Array, inputs: tuple[PRNGKeyArray, Array]) -> tuple[Array, None]:
        noise = inputs[1] * -jnp.log(-jnp.log(uniform(inputs[0], (2 * count,))))

        def reinsert(item: Array, order: Array) -> Array:
            old = jnp.argmax(order == item)
            others = jnp.where(places < old, order, jnp.roll(order, -1))
            passed = margin[item, others]
            # The cost of a place is the margin over all items before it. Gumbel noise makes the minimum a draw.
            new = jnp.argmin(jnp.cumsum(passed) - passed - jax.lax.dynamic_slice(noise, (item,), (count,)))
            return jnp.where(places < new, others, jnp.where(places == new, item, jnp.roll(others, 1)))

        return jax.lax.fori_loop(0, count, reinsert, order), None

    return jax.lax.scan(one_round, order, (jax.random.split(key, len(temperatures)), temperatures))[0]
