"""`fit`: the one verb."""

import warnings

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from rankjax.data.errors import FitWarning, InputError, listing
from rankjax.data.graph import compared
from rankjax.data.rankings import Rankings
from rankjax.inference.options import Options
from rankjax.models.base import Model
from rankjax.results.fit import Fit


def fit(
    model: Model,
    data: Rankings,
    *,
    key: PRNGKeyArray | None = None,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    max_sweeps: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a model to rankings. A result that should not be trusted as it stands raises a `FitWarning`.

    Args:
        key: a JAX random key. The default is `jax.random.key(0)`.
        chains: the number of Markov chains, 4 by default.
        warmup: the number of sweeps that tune each chain and are discarded.
        draws: the number of draws of each chain. By default the chains run until they converge.
        max_sweeps: the cap on such a run, for each chain.
        progress: whether to show a progress bar. By default it shows on a terminal.
    """
    if not isinstance(model, Model) or not isinstance(data, Rankings):
        raise TypeError("fit takes a model and then Rankings, as in fit(Thurstonian(), Rankings.from_ranks(table))")
    options = Options(chains, warmup, draws, max_sweeps, progress)
    if unused := [name for name in options.given() if name not in model.options]:
        raise InputError(f"{model.name} has no use for the option {listing(unused)}")
    key = jax.random.key(0) if key is None else key
    part = compared(data, ties_inform=model.ties_for(data) == "close")
    estimate = model.estimate(part, key, options)
    for message in estimate.warnings:
        warnings.warn(message, FitWarning, stacklevel=2)
    settings = {
        "model": model.settings(),
        **options.given(),
        "key": np.asarray(jax.random.key_data(key)).tolist(),
    }
    return Fit(model.name, settings, data, part.items, part.set, estimate)
