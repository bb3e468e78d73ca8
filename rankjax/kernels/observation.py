"""What a ranking shows of its utilities: their order, which of them are close, and that all are within a bound."""

from typing import Any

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
    #: It is one number, or one for each column.
    kappa: Float[Array, ""] | Slots | None = None
    #: Utilities stay between -bound and bound.
    bound: float | None = eqx.field(default=None, static=True)
    #: Whether a ranker's kappa is proportional to the `utility_spread` of their noise, and so moves with it.
    follows_noise: bool = eqx.field(default=False, static=True)

    def kappas(self, lattice: Lattice) -> tuple[Array, Array]:
        """For the columns of tiers, and for those of members."""
        assert self.kappa is not None
        if not self.kappa.ndim:
            return self.kappa, self.kappa
        return self.kappa[:, : lattice.tier_columns], self.kappa[:, lattice.tier_columns :]

    def log_prob(self, lattice: Lattice, latent: Slots) -> Tiers:
        """For each tier, the log-probability of what was seen given the utilities: -inf if they contradict it."""
        top, bottom = slots.edges(lattice, latent)
        gap = slots.gaps(lattice, top, bottom)
        invalid = (gap < -ROUNDING) | (self.bound is not None and jnp.maximum(top, -bottom) > self.bound + ROUNDING)
        ties = 0.0 if self.kappa is None else tie_log_prob(lattice, gap, top - bottom, self.kappas(lattice)[0])
        return jnp.where(invalid, -jnp.inf, ties)


def utility_spread(noise: Any) -> Any:
    """The spread of a ranker's utilities relative to a typical ranker's, if the signal equals the typical noise."""
    return ((1 + noise**2) / 2) ** 0.5


@materialised
def tie_log_prob(lattice: Lattice, gap: Tiers, ranges: Tiers, kappa: Array) -> Tiers:
    """For each tier, the log-probability that its items were tied, and not tied with the tier a gap above."""
    assert lattice.closeness is not None
    apart = jnp.where(lattice.closeness.untied, untied_probability(jnp.maximum(gap / kappa, 1e-12)), 1.0)
    return jnp.log(apart) - jnp.where(lattice.closeness.tied, ranges / kappa, 0.0)


def untied_probability(x: Array) -> Array:
    """1 - exp(-x), at half the cost of `expm1`."""
    return jnp.where(x < 0.03, x * (1 - x / 2 * (1 - x / 3)), 1 - jnp.exp(-x))
