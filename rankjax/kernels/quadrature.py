"""Running integrals of log-concave functions, in logarithms, on a grid for each ranking.

Within a panel, which is the stretch between two points, the logarithm of the integrand is taken to be the
cubic that matches its values and slopes at both ends. The linear part is integrated exactly, so the rule stays
positive and accurate however steep the integrand is, and needs only enough points to follow the curvature.
"""

from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rankjax.kernels.log_sums import running_log_sum
from rankjax.layout.memory import by_device, scan

Curve = Float[Array, "point column"]
#: A point, and the log-integrand's value and slope there.
Node = tuple[Array, Array, Array]

# How fast the spacing may grow with the distance from the nearest item.
_GROWTH = 0.25


def grid(
    location: Float[Array, "slot column"],
    scale: Float[Array, "slot column"],
    low: Array,
    high: Array,
    points: int,
) -> Curve:
    """Points from `low` to about `high` whose spacing near each item is proportional to its scale."""

    def spacing(x: Array) -> Array:
        return (scale + _GROWTH * jnp.maximum(jnp.abs(x[None] - location) - scale, 0.0)).min(axis=0)

    def measure(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        turn, x, steps = carry
        step = spacing(x)
        return turn + 1, x + step, steps + jnp.clip((high - x) / step, 0.0, 1.0)

    start = (jnp.array(0), low, jnp.zeros_like(low))
    _, reached, steps = jax.lax.while_loop(lambda c: (c[1] < high).any() & (c[0] < 8 * points), measure, start)
    pace = 1.03 * (steps + jnp.maximum(high - reached, 0.0) / spacing(reached)) / (points - 1)
    last, others = scan(lambda x, _: (x + pace * spacing(x), x), low, length=points - 1)
    return jnp.concatenate([others, jnp.maximum(last, high)[None]])


def bends(start: Node, end: Node) -> tuple[Array, Array, Array, Array]:
    """A panel's width and rise, and a and b in `value + rise t + t (1 - t) (a (1 - t) + b t)`."""
    width, rise = end[0] - start[0], end[1] - start[1]
    return width, rise, jnp.maximum(width * start[2] - rise, 0.0), jnp.maximum(rise - width * end[2], 0.0)


def running_integral(x: Curve, value: Curve, slope: Curve) -> Curve:
    """The logarithm of the integral of exp(value) from minus infinity to each point."""

    # Below the grid the integrand falls off about exponentially.
    first = value[0] - jnp.log(jnp.maximum(slope[0], 1 / (x[-1] - x[0])))
    return by_device(_panels_in_turn, _panels_at_once, first, (x, value, slope))


def _panels_at_once(first: Array, nodes: Node) -> Curve:
    peak, mass = _panel(*(jax.tree.map(itemgetter(part), nodes) for part in np.s_[:-1, 1:]))
    return running_log_sum(jnp.concatenate([first[None], peak + jnp.log(jnp.maximum(mass, 1e-18))]))


def _panels_in_turn(first: Array, nodes: Node) -> Curve:
    """Four times as fast on a CPU, where XLA fails to vectorise the other. The first panel has no width."""

    def add(carry: tuple[Array, Node], end: Node) -> tuple[tuple[Array, Node], Array]:
        total, start = carry
        peak, mass = _panel(start, end)
        rising = peak > total
        ratio = jnp.exp(jnp.where(rising, total - peak, peak - total))
        total = jnp.where(rising, peak, total) + jnp.log(jnp.where(rising, ratio + mass, 1 + ratio * mass))
        return (total, end), total

    return jax.lax.scan(add, (first, jax.tree.map(itemgetter(0), nodes)), nodes)[1]


def _panel(start: Node, end: Node) -> tuple[Array, Array]:
    """A panel's integral, as exp(the first result) times the second."""
    width, rise, a, b = bends(start, end)
    steep, square = jnp.where(rise < 0, -rise, rise), rise**2
    gentle, safe = steep < 0.5, jnp.maximum(steep, 0.5)
    decay = jnp.exp(-safe)
    # For the weight exp(rise t): its mass relative to its larger end, and its mean of t (1 - t).
    series = 1 - steep / 2 * (1 - steep / 3 * (1 - steep / 4 * (1 - steep / 5 * (1 - steep / 6))))
    mass = jnp.where(gentle, series, (1 - decay) / safe)
    mean = jnp.where(gentle, 1 / 6 - square / 365, (safe * (1 + decay) - 2 * (1 - decay)) / (safe**2 * (1 - decay)))
    # The cubic enters through its first two cumulants. The small terms are rational fits, exact at rise 0.
    bulge, skew = (a + b) / 2, (b - a) / 2
    correction = bulge * mean + skew * rise / (60 + 1.35 * square) + bulge**2 / (360 + 1.8 * square)
    return jnp.maximum(start[1], end[1]) + jnp.minimum(correction, jnp.minimum(bulge / 4, 3.0)), width * mass


def node_weights(x: Curve) -> tuple[Curve, Curve]:
    """Weights on a function's values and on its slopes, for its integral over the grid to fourth order."""
    width = jnp.pad(x[1:] - x[:-1], ((1, 1), (0, 0)))
    return (width[1:] + width[:-1]) / 2, (width[1:] ** 2 - width[:-1] ** 2) / 12
