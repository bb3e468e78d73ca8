"""A move of the noise of a ranker with a very long ranking, which carries the locations along.

If that ranker is precise, the locations lie within about one noise of their utilities. A thousand such residuals fix
the noise to 2%, so it and the locations can only creep. Here the utilities stay, and each location keeps its z-score
under a normal approximation to its distribution given the noise. That integrates the locations out if their prior is
normal, and the Metropolis ratio makes it exact under any prior.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rankjax.kernels.metropolis import counted_once, metropolis
from rankjax.kernels.priors import Parameter, Prior
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice, Slots
from rankjax.runtime.random import Stream

# Steps in the logarithm of the noise. They are not tuned, because each turn may take another ranker.
_STEPS = np.array([0.4, 0.2, 0.1, 0.05])


def update(
    stream: Stream,
    lattice: Lattice,
    residual: Slots,
    attention: Slots,
    priors: tuple[Prior, Prior],
    noise: Parameter,
    location: Parameter,
) -> tuple[Parameter, Parameter]:
    """New noises and locations, whose priors are given in that order. One of the long rankers moves."""
    chosen = _choose(stream.uniform(2), lattice)
    own = jnp.where(lattice.filled, slots.from_rankers(lattice, chosen * 1.0), 0.0)
    precision = slots.from_rankers(lattice, jnp.where(chosen, 0.0, jnp.exp(-2 * noise.values)))
    # For a shift d in a location, the log-likelihood is pull * d - information * d^2 / 2. The ranker's own part of
    # these is still to be divided by the square of their noise.
    information, pull, own_information, own_pull = (
        slots.sum_by_item(lattice, attention * x) for x in (precision, precision * residual, own, own * residual)
    )
    totals = jnp.stack([jnp.sum(noise.values, where=chosen), own.sum(), jnp.sum(own * residual**2)])
    start, count, squares = slots.over_devices(lattice, totals)
    of_noise, of_location = priors[0].at(noise.hyper)[0], priors[1].at(location.hyper)[0]
    centre, width = priors[1].rough_normal(of_location)

    def approximation(change: Array) -> tuple[Array, Array]:
        """The mean and the standard deviation of each location's shift."""
        sharpness = jnp.exp(-2 * (start + change))
        total = information + sharpness * own_information + width**-2
        return (pull + sharpness * own_pull + (centre - location.values) / width**2) / total, jax.lax.rsqrt(total)

    first_mean, first_deviation = approximation(jnp.zeros(()))

    def carried(change: Array) -> tuple[Array, Array]:
        """Each location's shift, and its derivative by the location."""
        mean, deviation = approximation(change)
        return mean - first_mean * (deviation / first_deviation), deviation / first_deviation

    def log_density(position: Array) -> list[Array]:
        change, (shift, stretch) = position[0], carried(position[0])
        own_fit = jnp.sum(shift * (own_pull - own_information * shift / 2)) - squares / 2
        shared = [
            own_fit * jnp.exp(-2 * (start + change)) - count * change,
            shift * (pull - information * shift / 2) + jnp.log(stretch),
            priors[1].log_prob(of_location, location.values + shift),
        ]
        prior = jnp.sum(priors[0].log_prob(of_noise, (start + change)[None]) * jnp.ones(len(chosen)), where=chosen)
        return [*(counted_once(term, lattice.axis) for term in shared), prior]

    u, directions = stream.uniform(2, len(_STEPS)), np.ones((len(_STEPS), 1))
    (change,), _ = metropolis(u, log_density, jnp.zeros(1), directions, jnp.asarray(_STEPS), 0.0, lattice.axis)
    return (
        Parameter(noise.values + chosen * change, noise.hyper),
        Parameter(location.values + carried(change)[0], location.hyper),
    )


def _choose(u: Array, lattice: Lattice) -> Array:
    """A mask of the rankers that marks one who has a long ranking. It is empty on all devices but one, or on all."""
    assert lattice.long is not None
    count, every = jnp.sum(lattice.long < lattice.tier_columns), jnp.arange(len(lattice.present))
    ranker = slots.from_rankers(lattice, every)[0, lattice.long[(u[0] * count).astype(int)]]
    here = lattice.axis is None or jax.lax.axis_index(lattice.axis) == jnp.floor(u[1] * jax.lax.axis_size(lattice.axis))
    return (every == ranker) & (count > 0) & here
