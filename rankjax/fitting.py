"""`fit`: the one verb."""

import hashlib
import json
import warnings
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from rankjax.data.errors import FitWarning, InputError, listing
from rankjax.data.graph import Compared, compared
from rankjax.data.people import expands
from rankjax.data.rankings import Rankings
from rankjax.inference.options import Earlier, Options
from rankjax.io.atomic import PathLike
from rankjax.models import MODELS, model_named
from rankjax.models.base import Model
from rankjax.results.fit import Fit
from rankjax.runtime import idle
from rankjax.runtime.backend import default_device, unasked_device
from rankjax.runtime.checkpoint import Checkpoint
from rankjax.runtime.placement import explaining_memory
from rankjax.runtime.progress import reporting

#: What makes two sets of rankings the same. Checkpoints hold a hash of these, so a field that is added later must
#: enter it only where it is in use, as `survey` does.
DIGESTED = (
    "items", "length", "item", "tier", "tailed", "weight", "below", "ties", "ranker", "ranker_names", "group",
    "group_names", "features", "feature_names", "item_features", "item_feature_names",
)  # fmt: skip
ATTRIBUTES = ("attributes", "attribute_names", "attribute_categories")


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
    start: Fit | None = None,
    resume: Fit | None = None,
    devices: Any = None,
    checkpoint: PathLike | None = None,
    checkpoint_interval: float | None = None,
) -> Fit:
    """Fit a model to rankings. A result that should not be trusted as it stands raises a `FitWarning`.

    Args:
        key: a JAX random key. The default is `jax.random.key(0)`.
        chains: the number of Markov chains: by default 4, or on an accelerator as many as fill it.
        warmup: the number of sweeps that tune each chain and are discarded.
        draws: the number of draws of each chain. By default the chains run until they converge.
        max_sweeps: the cap on such a run, for each chain.
        progress: whether to show a progress bar. By default a terminal gets one, and elsewhere a run of over 20
            seconds writes a few lines to standard error.
        start: an earlier fit of this model to other data, whose parameters are the starting point.
        resume: an earlier fit of this model to this data, whose chains go on. `draws` and `max_sweeps` then
            count what is added.
        devices: "all", a number or a list of JAX's devices, or a mesh with axes "chains" and "rankers". By
            default a large fit takes the first accelerator, and a small one the CPU.
        checkpoint: a file that keeps the work done so far. The same call then carries on from it.
        checkpoint_interval: the seconds between its writes; 60 by default, or more if they are slow.
    """
    if not isinstance(model, Model) or not isinstance(data, Rankings):
        raise TypeError("fit takes a model and then Rankings, as in fit(Thurstonian(), Rankings.from_ranks(table))")
    options = Options(chains, warmup, draws, max_sweeps, devices)
    given = {"start": start, "resume": resume, "devices": devices, "checkpoint": checkpoint}
    given |= {"features": data.item_feature_names + data.feature_names or None, **options.lengths()}
    if unused := [name for name, value in given.items() if value is not None and name not in model.options]:
        raise InputError(f"{model.name} has no use for the option {listing(unused)}")
    if checkpoint_interval is not None and (checkpoint is None or not checkpoint_interval >= 0):
        raise InputError("checkpoint_interval is a number of seconds, and needs a checkpoint")
    key = jax.random.key(0) if key is None else key
    shown = progress if jax.process_index() == 0 else False
    with Checkpoint.opened(checkpoint, checkpoint_interval) as kept, reporting(shown, f"preparing {model.name}"):
        result = _fit(model, data, key, replace(options, checkpoint=kept), start, resume)
    if kept.failure is not None:
        result.estimate.warnings.append(f"The checkpoint is not up to date: {kept.failure}")
        result.estimate.diagnostics["checkpoint_written"] = False
    for message in result.estimate.warnings:
        warnings.warn(message, FitWarning, stacklevel=2)
    return result


def _fit(
    model: Model, data: Rankings, key: PRNGKeyArray, options: Options, start: Fit | None, resume: Fit | None
) -> Fit:
    kept, given = options.checkpoint, {name: found for name, found in (("start", start), ("resume", resume)) if found}
    resumed = "" if resume is None else _digest(resume.data)
    if kept.identity is not None:
        model, data = model.carrying_on(kept.identity["settings"]["model"]), _as_recorded(data, kept.identity["data"])
    elif resume is not None:
        model, data = model.carrying_on(resume.settings["model"]), _as_recorded(data, resumed)
    settings = {"model": model.settings(), **options.lengths(), "key": np.asarray(jax.random.key_data(key)).tolist()}
    part = compared(data, ties_inform=model.ties_inform(data))
    if resume is not None and resumed != _digest(data):
        raise InputError("resume needs a fit of these same rankings; for other rankings use start")
    earlier: dict[str, Any] = {name: _earlier(found, model, part) for name, found in given.items()}
    settings |= {name: found.settings for name, found in given.items()}
    if kept.active:
        _claim(kept, model, data, settings)
    options = replace(options, **earlier)

    small = options.devices is None and not model.gains_from_accelerator(part, options)
    device = unasked_device() if small else default_device()
    # A setting that is made only where it changes something leaves JAX's caches, and other threads, as they are.
    placed = nullcontext() if device == default_device() else jax.default_device(device)
    with options.checkpoint.catching_signals(), explaining_memory(), placed:
        estimate = model.estimate(part, key, options)
    groups_are_tasks = set(data.group_names) == {task for _, task in data.tasks}
    if len(data.group_names) > 1 and not estimate.biases and not groups_are_tasks:
        estimate.notes.append(f"This {model.name} fit does not use the groups; thurstonian gives items a bias in each.")
    if data.attributes is not None and not estimate.segments:
        estimate.notes.append(f"This {model.name} fit does not use the rankers' attributes; tastes and thurstonian do.")
    if used := estimate.diagnostics.get("device"):
        chosen = options.devices is not None or jax.config.values["jax_default_device"] is not None
        estimate.notes.extend(idle.notes(chosen=chosen, on_cpu=used.startswith("CPU")))
    return Fit(model.name, settings, data, part.items, part.set, estimate)


def _as_recorded(data: Rankings, digest: str) -> Rankings:
    """The data as it was understood when this digest was stored, so that its fit goes on.

    In 0.2.0, fractional weights were counts, and the ties of best-worst answers were left to the model.
    """
    counted = replace(data, survey=False) if data.survey and (data.weight % 1).any() else data
    earlier = [counted, replace(counted, ties=None)] if data.ties == "unordered" else [counted]
    return next((each for each in earlier if each is not data and _digest(each) == digest), data)


def _claim(checkpoint: Checkpoint, model: Model, data: Rankings, settings: dict[str, Any]) -> None:
    """Refuse the checkpoint of another fit, and mark it as this one's."""
    identity = {"data": _digest(data), "model": model.name, "settings": settings}
    if (recorded := checkpoint.identity) is not None:
        checkpoint.expect(recorded["data"] == identity["data"], "data")
        same = recorded["model"] == model.name and not _changed(model, recorded["settings"]["model"])
        checkpoint.expect(same and _options(recorded["settings"]) == _options(settings), "settings")
    checkpoint.identity = identity


def _options(settings: dict[str, Any]) -> dict[str, Any]:
    """Those of a fit, and of any that it started from or resumed, without the model's."""
    return {name: _options(x) if isinstance(x, dict) else x for name, x in settings.items() if name != "model"}


def _changed(model: Model, recorded: dict[str, Any]) -> list[tuple[str, Any]]:
    """The recorded settings that this model does not have. One that it has gained since must be as usual."""
    given = model.settings()
    usual = model_named(model.name, {}).settings() if model.name in MODELS and given.keys() - recorded.keys() else {}
    return sorted((usual | recorded).items() - given.items(), key=str)


def _earlier(earlier: Fit, model: Model, part: Compared) -> Earlier:
    if earlier.model != model.name:
        raise InputError(f"the earlier fit is of the model {earlier.model}, not {model.name}; repeat its options")
    recorded = earlier.settings["model"]
    # The method changes how the result is reached, and not what it is.
    if changed := [x for x in _changed(model.carrying_on(recorded), recorded) if x[0] != "method"]:
        raise InputError(
            f"the earlier fit has other settings, such as {changed[0][0]} = {changed[0][1]!r}; repeat them"
        )
    items = pd.Index(np.array(earlier.data.items, object)[earlier.placed]).get_indexer(pd.Index(part.data.items))
    rankers = np.zeros(0, int)
    if earlier.estimate.rankers or earlier.estimate.draws.with_roles("personal"):
        labels = part.whole.ranker_labels(None if expands(part.whole) or part.whole.ranker_names else len(part.whole))
        rankers = pd.Index(earlier.data.ranker_labels(len(earlier.rankers) or None)).get_indexer(pd.Index(labels))
    return Earlier(items, rankers, earlier.estimate.draws, earlier.estimate.snapshot)


def _digest(data: Rankings) -> str:
    """The same for rankings that are the same, however they were read."""
    digest = hashlib.sha256()
    for name in DIGESTED + (() if data.attributes is None else ATTRIBUTES):
        value = getattr(data, name)
        digest.update(np.ascontiguousarray(value).data if isinstance(value, np.ndarray) else json.dumps(value).encode())
    digest.update(b"survey" if data.survey else b"")
    return digest.hexdigest()
