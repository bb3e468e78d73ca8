"""Every step from an older format of a stored file to the next.

A step works on the file's contents alone, and spells out what its format held. It imports nothing from the package,
so that no later change can alter what an old file means.
"""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

Contents = dict[str, Any]


def kind_of(contents: Contents) -> str:
    # Fits of format 1 do not name their kind.
    return contents.get("kind", "saved fit")


def latest(kind: str) -> int:
    """The format that is written today."""
    return len(_STEPS[kind]) + 1


def upgraded(kind: str, contents: Contents) -> Contents:
    for version in range(contents["format"], latest(kind)):
        contents = _STEPS[kind][version](contents)
    return contents


def _fit_1_to_2(fit: Contents) -> Contents:
    """Format 2 added features, and the chains' last states."""
    fit["data"] |= {"features": None, "feature_names": [], "item_features": None, "item_feature_names": []}
    fit["estimate"] |= {"effects": {}, "feature_means": None, "snapshot": {}}
    if fit["predictive"] and fit["predictive"]["kind"] != "Dispersion":
        fit["predictive"]["fields"]["effects"] = None
    return fit


def _fit_2_to_3(fit: Contents) -> Contents:
    """Format 3 describes each quantity, and stores the chains by name, with the structure of their model."""
    estimate, predictive = fit["estimate"], fit["predictive"]
    fit["data"]["survey"] = False
    draws, strides, snapshot = estimate["draws"], estimate.pop("strides"), estimate["snapshot"]
    estimate["draws"] = {
        name: {"values": values, "stride": strides.get(name), "feature": None, "label": None}
        | _QUANTITIES.get(name, _HYPERPARAMETER)
        for name, values in draws.items()
    }
    estimate["elapsed"] = snapshot["sweeps"] - snapshot["warmup"] if snapshot else 0
    estimate["location_is"] = "location" if draws else "minus the place"
    estimate["allows"] = ["divisive"] if "scale" in draws else []
    estimate["allows"] += [] if fit["model"] in ("thurstonian", "johnson2002", "borda") else ["schedule"]
    if fit["model"] == "borda":
        estimate["location_is"] = "minus the mean rank"
    if snapshot:
        estimate["snapshot"] = _chains_1_to_2(snapshot | {"draws": snapshot["hidden"]})
    elif strides:
        estimate["snapshot"] = _last_draws(draws)
    if predictive:
        kinds = {"NormalMixture": "normal", "Worths": "plackett-luce", "Dispersion": "mallows"}
        fit["predictive"] = {"kind": kinds[predictive["kind"]], **predictive["fields"]}
    return fit


def _checkpoint_1_to_2(checkpoint: Contents) -> Contents:
    """Format 2 stores states by name and without padding, and the settings as values instead of one text."""
    model, settings = json.loads(checkpoint["identity"]["settings"])
    checkpoint["identity"] |= {"model": model, "settings": settings}
    checkpoint["stages"] = {
        number: (_chains_1_to_2(stage) if "carry" in stage else _search_1_to_2(stage)) | {"shards": stage["shares"]}
        for number, stage in checkpoint["stages"].items()
    }
    return checkpoint


def _fit_3_to_4(fit: Contents) -> Contents:
    """Format 4 names the method of a posterior, which until then was Gibbs sampling."""
    if (estimate := fit["estimate"])["snapshot"]:
        estimate["snapshot"] |= _BY_GIBBS
        estimate["diagnostics"]["method"] = "gibbs"
    return fit


def _checkpoint_2_to_3(checkpoint: Contents) -> Contents:
    """Format 3 names the method too."""
    for stage in checkpoint["stages"].values():
        stage |= _BY_GIBBS if "structure" in stage else {}
    return checkpoint


def _fit_4_to_5(fit: Contents) -> Contents:
    """Format 5 added attributes, camps and personal utilities, and what the intervals of shares need."""
    estimate, predictive = fit["estimate"], fit["predictive"] or {}
    fit["data"] |= {"attributes": None, "attribute_names": [], "attribute_categories": []}
    estimate |= {"camps": {}, "segments": {}, "utilities": {}}
    if predictive.get("kind") == "mallows":
        rate = estimate["parameters"]["minus_log_phi"]
        predictive["rate_interval"] = np.array([rate["low"], rate["high"]])
    elif predictive.get("kind") == "normal":
        count, width = predictive["scale"].shape
        learnt = estimate["draws"].get("diversity", {"values": np.zeros(0)})["values"].ravel()
        diversity = learnt if len(learnt) == count else np.ones(count)
        predictive |= {"diversity": diversity if width == 1 else None, "scale_in_group": None}
    return fit


def _checkpoint_3_to_4(checkpoint: Contents) -> Contents:
    """Format 4 may hold the term "preferences". A structure that does not describe it has none."""
    return checkpoint


def _fit_5_to_6(fit: Contents) -> Contents:
    """Format 6 names the task that each item belongs to, and stretches camps."""
    fit["data"]["tasks"] = []
    _unstretched(fit["estimate"]["snapshot"])
    return fit


def _checkpoint_4_to_5(checkpoint: Contents) -> Contents:
    """Format 5 stretches camps too."""
    for stage in checkpoint["stages"].values():
        _unstretched(stage)
    return checkpoint


def _unstretched(chains: Contents) -> None:
    """Chains with camps go on as they were recorded, with a stretch of 1."""
    if "camp_share" in chains.get("strides", {}):
        chains["structure"]["stretched"] = False
        chains["strides"]["_camp_stretch"] = chains["strides"]["camp_share"]
        if "camp_share" in chains["draws"]:
            chains["draws"]["_camp_stretch"] = np.ones_like(chains["draws"]["camp_share"])


#: For each kind of file, the step from each format to the next.
_STEPS: dict[str, dict[int, Callable[[Contents], Contents]]] = {
    "saved fit": {1: _fit_1_to_2, 2: _fit_2_to_3, 3: _fit_3_to_4, 4: _fit_4_to_5, 5: _fit_5_to_6},
    "checkpoint": {1: _checkpoint_1_to_2, 2: _checkpoint_2_to_3, 3: _checkpoint_3_to_4, 4: _checkpoint_4_to_5},
}

_BY_GIBBS: Contents = {"method": "gibbs", "may_leave": False}
_HYPERPARAMETER: Contents = {"axes": [], "summary": "interval", "role": None, "judged": "each"}
_QUANTITIES: dict[str, Contents] = {
    "location": {"axes": ["item"], "summary": "sd", "role": "mean", "judged": "each"},
    "scale": {"axes": ["item"], "summary": "median", "role": "noise", "judged": "each"},
    "noise": {"axes": ["ranker"], "summary": "median", "role": "noise", "judged": "most"},
    "bias": {"axes": ["item_group"], "summary": "median", "role": "mean", "judged": "most"},
    "bias_scale": {"axes": ["group"], "summary": "median", "role": None, "judged": "most"},
    "effect": {"axes": ["feature"], "summary": "both", "role": "mean", "judged": "each"},
    "kappa": {"axes": [], "summary": "interval", "role": "kappa", "judged": "each"},
    "new_item": {"axes": [], "summary": None, "role": "new_item", "judged": None},
}


def _structure(names: Any) -> Contents:
    """The model that recorded quantities of these names."""
    terms = {"effects": "effect", "location": "location", "bias": "bias"}
    return {
        "terms": [term for term, quantity in terms.items() if quantity in names],
        "noise": "ranker" if "noise" in names else "item" if "scale" in names else "shared",
        "close_ties": "kappa" in names,
    }


def _last_draws(draws: Contents) -> Contents:
    """In place of the chains that format 1 did not keep: parameters for new ones to start from."""
    state = {"location": draws["location"][:, -1]}
    if (noise := draws.get("noise", draws.get("scale"))) is not None:
        state["noise"] = np.log(noise[:, -1])
    return {"structure": _structure(draws), "state": state}


def _chains_1_to_2(old: Contents) -> Contents:
    """From (shard, chain, ...) arrays under the paths of the sampler's state, and of its running moments."""
    structure, carry, rankers = _structure(old["strides"]), old["carry"], old["rankers"]

    def by_ranker(values: np.ndarray) -> np.ndarray:
        return np.concatenate([x[..., :count] for x, count in zip(values, rankers, strict=True)], axis=-1)

    def moments(arrays: Contents, prefix: str) -> Contents:
        if f"{prefix}noise.number" not in arrays:
            return {}
        sums = {f"moments.noise.{x}": by_ranker(arrays[f"{prefix}noise.{x}"]) for x in ("mean", "squares", "cubes")}
        return sums | {"moments.noise.count": arrays[f"{prefix}noise.number"][0]}

    names = {
        "effects": "effects",
        "bias": "bias",
        "scale_width": "tuning.scale_step",
        "bias_widths.0": "tuning.bias_stretch_step",
        "bias_widths.1": "tuning.bias_stretch_hyper_step",
        "collapsed.width": "tuning.collapsed_step",
        "collapsed.gain": "tuning.collapsed_gain",
    }
    priors = [name for name in ("location", "noise", "bias_scale", "kappa") if f"0.{name}.values" in carry]
    for name in priors:
        names |= {
            f"{name}.values": name,
            f"{name}.hyper": f"{name}_hyper",
            f"{name}.stretch": f"tuning.{name}_scaling",
            f"{name}.width": f"tuning.{name}_step",
            f"{name}.hyper_width": f"tuning.{name}_hyper_step",
        }
    padded = ("noise", "tuning.noise_step") if structure["noise"] == "ranker" else ()
    state = {
        name: by_ranker(carry[f"0.{path}"]) if name in padded else carry[f"0.{path}"][0]
        for path, name in names.items()
        if f"0.{path}" in carry
    }
    kept = ("seeds", "rankers", "warmup", "sweeps", "discarded", "ends", "strides", "draws")
    return {name: old[name] for name in kept} | {
        "structure": structure,
        "fingerprint": {name: old["probe"][2 * at : 2 * at + 2] for at, name in enumerate(priors)},
        "state": state | {"utilities": _utilities(carry["0.latent"])} | moments(carry, "1."),
        "spans": [[first, last, moments(arrays, "")] for first, last, arrays in old["spans"]],
    }


def _search_1_to_2(old: Contents) -> Contents:
    """The state of the optimiser, or of Monte Carlo EM."""
    state = old["state"]
    if "optimum" in state:
        same = ("value", "gradient", "direction", "length", "evaluations", "rejections", "converged", "memory.count")
        names = {name: name for name in same} | {
            "optimum": "position",
            "memory.params": "memory.position",
            "memory.updates": "memory.gradient",
            "memory.diff_params_memory": "memory.position_changes",
            "memory.diff_updates_memory": "memory.gradient_changes",
            "memory.weights_memory": "memory.weights",
        }
        return {"state": {name: state[path][0] for path, name in names.items()}}
    names = {"1": "iterate"} | {f"2.{name}": name for name in ("estimate", "error", "converged", "trace", "batches")}
    return {"state": {name: state[path][0] for path, name in names.items()} | {"utilities": _utilities(state["0"])}}


def _utilities(latent: np.ndarray) -> np.ndarray:
    """From (shard, chain, height, column) slots, of which the empty ones hold exactly 0, to (chain, entry).

    A lone chain may hold a utility of exactly 0 too. The count is then wrong, and only the utilities are redrawn.
    """
    by_column = latent.transpose(1, 0, 3, 2)
    return by_column[:, (by_column != 0).any(axis=0)]
