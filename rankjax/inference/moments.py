"""Running summaries and diagnostics of many quantities, kept on the device in place of their draws."""

from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


class Moments(NamedTuple):
    """Of some draws: their number, their mean, and their summed squared and cubed departures."""

    number: Float[Array, "*chain 1"]
    mean: Float[Array, "*chain quantity"]
    squares: Float[Array, "*chain quantity"]
    cubes: Float[Array, "*chain quantity"]

    @classmethod
    def of(cls, values: Array, count: Array) -> "Moments":
        """Of one draw, or with a `count` of 0, of none."""
        return cls(
            jnp.full((1,) * values.ndim, count, values.dtype), values, jnp.zeros_like(values), jnp.zeros_like(values)
        )


@jax.jit
def merge(a: Moments, b: Moments) -> Moments:
    """The moments of both together, by Pebay's (2008) formulas, in which nothing large cancels."""
    count, gap = a.number + b.number, b.mean - a.mean
    first, second = a.number / jnp.maximum(count, 1), b.number / jnp.maximum(count, 1)
    between = gap**2 * a.number * second
    skew = gap * (between * (first - second) + 3 * (first * b.squares - second * a.squares))
    return Moments(count, a.mean + second * gap, a.squares + b.squares + between, a.cubes + b.cubes + skew)


class Summary(NamedTuple):
    rhat: Array
    ess: Array
    mean: Array
    median: Array
    low: Array
    high: Array

    @property
    def sd(self) -> Array:
        """Where the moments are not those of logarithms. The skewness moves both ends alike."""
        return (self.high - self.low) / (2 * 1.96)


def summarise(spans: list[list[Moments]], lengths: list[int], logarithms: bool) -> Summary:
    """From (shard, chain, quantity) moments for each span of sweeps and each group of chains.

    If those are of `logarithms`, the summary is in the quantities' own units, and its mean is geometric.
    """
    cut = min(range(1, len(spans)), key=lambda at: abs(sum(lengths[:at]) - sum(lengths[at:])))
    halves = [reduce(merge, group) for part in (spans[:cut], spans[cut:]) for group in zip(*part, strict=True)]
    return _summarise(halves, logarithms)


@partial(jax.jit, static_argnums=1)
def _summarise(halves: list[Moments], logarithms: bool) -> Summary:
    """Split R-hat, and the effective size that the spread of the half-chains' means implies."""
    count, means, squares, cubes = (jnp.concatenate(parts, axis=1) for parts in zip(*halves, strict=True))
    total, parts = count.sum(axis=1), count.shape[1]
    mean = (count * means).sum(axis=1) / total
    gap = means - mean[:, None]
    within, between = squares.sum(axis=1) / (total - parts), (count * gap**2).sum(axis=1) / (parts - 1)
    variance = jnp.maximum(within * (1 - parts / total) + between * parts / total, 1e-12)
    skewness = (cubes + 3 * gap * squares + count * gap**3).sum(axis=1) / total / variance**1.5

    def quantile(z: float) -> Array:
        """Cornish and Fisher's expansion, within the range where it is monotone."""
        return mean + jnp.sqrt(variance) * (z + jnp.clip(skewness, -1.5, 1.5) * (z**2 - 1) / 6)

    rhat, ess = jnp.sqrt(variance / jnp.maximum(within, 1e-12)), total * variance / jnp.maximum(between, variance)
    return Summary(rhat, ess, *(jnp.exp(x) if logarithms else x for x in (mean, *map(quantile, (0.0, -1.96, 1.96)))))
