"""The pure layer under `fit`. All of it but `stack` works inside `jit`, `vmap` and `scan`."""

from collections.abc import Sequence

import equinox as eqx
import jax
import numpy as np

from rankjax.data.errors import InputError
from rankjax.inference.em import monte_carlo_em
from rankjax.inference.optimiser import minimise
from rankjax.kernels.luce import plackett_luce_log_prob
from rankjax.kernels.normal import normal_log_prob
from rankjax.kernels.orders import kendall_distance, normal_pairwise, plackett_luce_pairwise
from rankjax.kernels.truncated import truncated_normal
from rankjax.models.gibbs.careless import with_like_attention
from rankjax.models.gibbs.sampler import init as gibbs_init
from rankjax.models.gibbs.sampler import step as gibbs_step

__all__ = [
    "gibbs_init",
    "gibbs_step",
    "kendall_distance",
    "minimise",
    "monte_carlo_em",
    "normal_log_prob",
    "normal_pairwise",
    "plackett_luce_log_prob",
    "plackett_luce_pairwise",
    "stack",
    "truncated_normal",
]


def stack[Data](data_sets: Sequence[Data]) -> Data:
    """Rankings, posteriors or MC-EM latents of one shape, with a first axis to `vmap` over."""
    data_sets = with_like_attention(data_sets)
    arrays, rest = zip(*(eqx.partition(each, eqx.is_array) for each in data_sets), strict=True)
    shapes = [(jax.tree.structure(each), [x.shape for x in jax.tree.leaves(each)]) for each in arrays]
    if odd := [at for at, shape in enumerate(shapes) if shape != shapes[0]]:
        raise InputError(f"data set {odd[0] + 1} differs from the first in its items, lengths, ties, size or terms")
    return eqx.combine(jax.tree.map(lambda *leaves: np.stack(leaves), *arrays), rest[0])
