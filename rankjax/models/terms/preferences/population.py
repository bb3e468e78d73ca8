"""The population that camps, attributes and tastes make up, with everyone counting alike.

No order changes if all utilities of one camp are multiplied by a factor. A camp whose members agree lies far out, and
would pull a plain mean more than its size warrants. So a camp whose utilities spread far more widely over the items
than the typical camp's is shrunk. The factors are then scaled to average 1 over the rankers.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rankjax.kernels.conjugate import einsum

#: A camp may be so many times as wide as the harmonic mean. Shrinking smaller differences would gain little, and make
#: the consensus depend on how overlapping camps share their rankers, which chains learn slowly.
_WIDEST = 1.25


class Population(NamedTuple):
    """Of stretched, centred utilities."""

    stretch: Float[Array, " camp"]
    camp_location: Float[Array, "camp item"]
    location: Float[Array, " item"]
    #: Of each item's utility between rankers, and its covariance with that of the item before. Both are multiplied by
    #: items / (items - 1), which for independent and equal items undoes the centring.
    variance: Float[Array, " item"]
    covariance: Float[Array, " item"]


def population(
    camp_location: Float[Array, "camp item"],
    shares: Float[Array, " camp"],
    coefficients: Float[Array, "item column"],
    design_covariance: Float[Array, "column column"],
    own_variance: Float[Array, " item"],
    *,
    stretched: bool,
) -> Population:
    """The camps' locations and the coefficients are centred. The rest describes how the members of one camp differ."""
    count, pulled = len(own_variance), einsum("id,de->ie", coefficients, design_covariance)
    variance = (pulled * coefficients).sum(axis=1) + own_variance + (own_variance.mean() - 2 * own_variance) / count
    covariance = (pulled * jnp.roll(coefficients, 1, axis=0)).sum(axis=1)
    covariance += (own_variance.mean() - own_variance - jnp.roll(own_variance, 1)) / count

    inverse_width = jax.lax.rsqrt((camp_location**2).mean(axis=1) + variance.mean())
    stretch = jnp.minimum(_WIDEST * inverse_width / (shares * inverse_width).sum(), 1)
    stretch = stretch if stretched else jnp.ones_like(shares)
    stretch /= (shares * stretch).sum()
    camp_location = stretch[:, None] * camp_location
    location = einsum("c,ci->i", shares, camp_location)
    apart, within = camp_location - location[None], (shares * stretch**2).sum()
    variance = within * variance + einsum("c,ci->i", shares, apart**2)
    covariance = within * covariance + einsum("c,ci->i", shares, apart * jnp.roll(apart, 1, axis=1))
    return Population(stretch, camp_location, location, *(x * count / (count - 1) for x in (variance, covariance)))
