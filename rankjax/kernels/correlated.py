"""The probability of a ranking under normal utilities that go together through a few factors.

Given the factors, the utilities are independent, and `normal_log_prob` is exact. The factors are integrated out by
importance sampling. Each ranking has its own proposal: their posterior if its utilities were roughly its normal scores.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from rankjax.data.rankings import Rankings
from rankjax.kernels.conjugate import einsum, inverse_roots
from rankjax.kernels.normal import normal_log_prob
from rankjax.kernels.truncated import normal_quantile
from rankjax.layout.memory import materialise

# A score counts for this much of an observed utility, which errs towards a wide proposal. The scores' offset and
# stretch are unknown, with these standard deviations.
_WEIGHT, _OFFSET, _STRETCH = 0.5, 3.0, 0.25
# Rankings of up to so many items share points from the prior, which serve as well, and make their chances add up to 1.
_SHORT = 4


class Points(NamedTuple):
    """Equally likely sets of parameters, each with a quasi-random point for the factors."""

    location: Float[Array | np.ndarray, "point item"]
    loadings: Float[Array | np.ndarray, "point factor item"]
    scale: Float[Array | np.ndarray, "point item"]
    effects: Float[Array | np.ndarray, "point feature"] | None
    u: Float[Array | np.ndarray, "point factor"]


class Scores(NamedTuple):
    score: Float[Array | np.ndarray, "item ranking"]
    weight: Float[Array | np.ndarray, "item ranking"]
    #: Each ranking shifts the points by its own amount, so that the errors of different rankings are independent.
    shift: Float[Array | np.ndarray, "factor ranking"]


def scores_of(data: Rankings, factors: int) -> Scores:
    """The larger an item's tie or tail, the less its score says."""
    data = data.with_tails()
    size, length = data.tier_sizes(), data.length[data.row]
    score, weight = np.zeros((2, len(data.items), len(data)), np.float32)
    score[data.item, data.row] = -special.ndtri((data.midranks() - 0.375) / (length + 0.25))
    weight[data.item, data.row] = _WEIGHT * (1 - np.repeat(size, size) / length)
    shift, long = np.random.default_rng(0).random((factors, len(data)), np.float32), data.length[None] > _SHORT
    return Scores(score, long * weight, long * shift)


def summed_log_prob(points: Points, scores: Scores, data: Rankings) -> Float[Array, " ranking"]:
    """The logarithm of the sum, over the points, of each ranking's estimated probability."""

    def add(total: Array, point: Points) -> tuple[Array, None]:
        location, loadings, scale = point[:3]
        spread = jnp.sqrt(location.var() + (loadings**2).sum(axis=0).mean() + (scale**2).mean())
        target, precision = spread * scores.score, scores.weight / scale[:, None] ** 2
        unknown = [jnp.full_like(target, _OFFSET * spread), _STRETCH * target]
        basis = jnp.concatenate(
            [jnp.stack(unknown), jnp.broadcast_to(loadings[..., None], (*loadings.shape, len(total)))]
        )
        basis, weighted = materialise((basis, basis * precision[None]))
        root = inverse_roots((basis[:, None] * weighted[None]).sum(axis=2) + jnp.eye(len(basis))[..., None])
        pull = materialise((weighted * (target - location[:, None])[None]).sum(axis=1))
        # The offset and the stretch come first, so leaving their rows out integrates them out.
        fresh = normal_quantile(jnp.clip((point.u[:, None] + scores.shift) % 1, 1e-7, 1 - 1e-7))
        standard, root = materialise((root[2:] * pull[None]).sum(axis=1) + fresh), root[2:, 2:]
        factors = materialise((root * standard[:, None]).sum(axis=0))
        log_weight = (fresh**2 - factors**2).sum(axis=0) / 2 + jnp.log(jnp.diagonal(root)).sum(axis=1)
        mean = location[None] + einsum("kp,ki->pi", factors, loadings)
        return jnp.logaddexp(total, log_weight + normal_log_prob(mean, scale, data, effects=point.effects)), None

    return jax.lax.scan(add, jnp.full(scores.score.shape[1], -jnp.inf, float), points)[0]
