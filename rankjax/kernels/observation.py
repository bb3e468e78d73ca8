"""What a ranking shows of its utilities: their order, which of them are close, and that all are within a bound."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from rankjax.layout import slots
from rankjax.layout.lattice import Lattice, Slots, Tiers
from rankjax.layout.memory import materialised

#: Utilities that rounding has put this far out of order, or out of bounds, still count as valid.
ROUNDING = 4e-6


class Observation(eqx.Module):
    #: Neighbours a gap apart are tied with probability exp(-gap / kappa). None where ties are unordered, or absent.
    kappa: Float[Array, ""] | None = None
    #: Utilities stay between -bound and bound.
    bound: float | None = eqx.field(default=None, static=True)

    def log_prob(self, lattice: Lattice, latent: Slots) -> Tiers:
        """For each tier, the log-probability of what was seen given the utilities: -inf if they contradict it."""
        top, bottom = slots.edges(lattice, latent)
        gap = slots.gaps(lattice, top, bottom)
        invalid = (gap < -ROUNDING) | (self.bound is not None and jnp.maximum(top, -bottom) > self.bound + ROUNDING)
        ties = 0.0 if self.kappa is None else tie_log_prob(lattice, gap, top - bottom, self.kappa)
        return jnp.where(invalid, -jnp.inf, ties)


@materialised
def tie_log_prob(lattice: Lattice, gap: Tiers, ranges: Tiers, kappa: Array) -> Tiers:
    """For each tier, the log-probability that its items were tied, and not tied with the tier a gap above."""
    assert lattice.closeness is not None
    apart = jnp.where(lattice.closeness.untied, untied_probability(jnp.maximum(gap / kappa, 1e-12)), 1.0)
    return jnp.log(apart) - jnp.where(lattice.closeness.tied, ranges / kappa, 0.0)


def untied_probability(x: Array) -> Array:
    """1 - exp(-x), at half the cost of `expm1`."""
    return jnp.where(x < 0.03, x * (1 - x / 2 * (1 - x / 3)), 1 - jnp.exp(-x))
