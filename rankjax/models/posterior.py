"""From the draws of a Thurstonian model to an estimate."""

from dataclasses import replace
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from rankjax.data.graph import Compared
from rankjax.data.rankings import Rankings
from rankjax.inference import devices
from rankjax.inference.sampling import Run
from rankjax.inference.trace import aligned, pooled
from rankjax.kernels.priors import Prior
from rankjax.kernels.state import Posterior
from rankjax.models.base import Estimate, interval
from rankjax.models.predictive import NormalMixture


def summarise(posterior: Posterior, run: Run, compared: Compared, key: PRNGKeyArray) -> Estimate:
    data, cells, strides = compared.data, posterior.lattice.cells, dict(run.strides)
    draws = {name: values for name, values in run.draws.items() if not name.startswith("_")}
    location, snapshot, effects = draws["location"], run.snapshot, {}
    if (design := compared.design) is not None:
        snapshot = snapshot | {"hidden": snapshot["hidden"] | {"effect": draws["effect"]}}
        draws["effect"] = draws["effect"] / design.unit
        low, high = np.quantile(draws["effect"], [0.025, 0.975], axis=(0, 1))
        mean, deviation = draws["effect"].mean(axis=(0, 1)), draws["effect"].std(axis=(0, 1), ddof=1)
        effects = {
            "effect": mean,
            "effect_sd": deviation,
            "effect_low": low,
            "effect_high": high,
            "feature_sd": design.unit,
        }
    if "_new_item" in run.draws:
        draws["new_item"] = devices.host_generator(key).normal(*np.moveaxis(run.draws["_new_item"], 2, 0))
        strides["new_item"] = strides["_new_item"]
    items = {"location_sd": location.std(axis=(0, 1), ddof=1, dtype=float)}
    if "scale" in draws:
        items |= _medians("scale", draws["scale"])
    parameters = {}
    for name, values in draws.items():
        if name not in ("location", "noise", "scale", "bias", "effect", "new_item"):
            for index in np.ndindex(values.shape[2:]):
                inside = data.group_names[index[0]] if name == "bias_scale" else ", ".join(map(str, index))
                found = interval(values[:, :, *index])
                # Under Johnson et al.'s hierarchy a bias scale has no mean, and so neither has a bias.
                if name == "bias_scale":
                    found = {
                        "median": float(np.median(values[:, :, *index])),
                        "low": found["low"],
                        "high": found["high"],
                    }
                parameters[f"{name}[{inside}]" if index else name] = found
    biases = {}
    if cells is not None:
        biases = {
            "item": np.asarray(cells.item),
            "group": np.asarray(cells.group),
            **_medians("bias", draws["bias"]),
        }
    rankers = {}
    if summary := run.summaries.get("noise"):
        rankers = {
            f"noise{end}": np.asarray(x, float) for end, x in zip(("", "_low", "_high"), summary[2:], strict=True)
        }
    elif "noise" in draws:
        rankers = _medians("noise", draws["noise"])
    shape = {"chains": len(location), "draws": location.shape[1], "sweeps": run.sweeps, "warmup": run.warmup}
    advice = "Run longer with --draws or --max-sweeps, or go on with --resume (draws=, max_sweeps=, resume=)."
    # Under bounds it is they, not the prior, that shape the noises, so a new ranker is like one of those seen.
    noise_prior = posterior.noise if posterior.bound is None else None
    problems = run.verdict.problems
    if any(problem.startswith("diversity") for problem in problems) and run.sweeps >= 2000:
        advice = (
            "The data says little about how much the rankers differ, as when rankings are short or nearly all agree, "
            "and the scale of the locations moves with that. To leave it out, use --noise shared (noise='shared'). "
        ) + advice
    return Estimate(
        location.mean(axis=(0, 1), dtype=float),
        draws=draws,
        strides=strides,
        items=items,
        rankers=rankers,
        biases=biases,
        effects=effects,
        feature_means=None if design is None else design.centre,
        snapshot=snapshot,
        parameters=parameters,
        diagnostics=run.verdict.figures | shape,
        converged=not problems,
        warnings=[f"Not converged after {run.sweeps:,} sweeps: {'; '.join(problems)}. {advice}"] if problems else [],
        predictive=partial(_new_ranker, replace(run, draws=run.draws | draws), noise_prior, data, key),
    )


def _medians(name: str, draws: np.ndarray) -> dict[str, np.ndarray]:
    flat = draws.reshape(-1, draws.shape[2])
    places = (np.array([0.5, 0.025, 0.975]) * (len(flat) - 1)).round().astype(int)
    blocks = [np.sort(flat[:, at : at + 256].T)[:, places] for at in range(0, flat.shape[1], 256)]
    return dict(zip((name, f"{name}_low", f"{name}_high"), np.concatenate(blocks).T.astype(float), strict=True))


def _new_ranker(run: Run, noise_prior: Prior | None, data: Rankings, key: PRNGKeyArray) -> NormalMixture:
    """The distribution of a ranking by a new ranker, who belongs to a new group if there are groups."""
    names: list[str] = [name for name in ("location", "scale", "kappa", "bias_scale", "effect") if name in run.draws]
    names += [] if "noise" not in run.draws else ["noise"] if noise_prior is None else ["_unit", "_noise_hyper"]
    elapsed = run.sweeps - run.snapshot["warmup"]
    draws = pooled(aligned({name: run.draws[name] for name in names}, run.strides, elapsed))
    if "noise" in draws:
        # Each draw of the noises serves many draws of the rest, since few of them may have been kept.
        draws = pooled(aligned({name: run.draws[name] for name in names[:-1]}, run.strides, elapsed)) | {
            "noise": draws["noise"]
        }
    count, generator = len(draws["location"]), devices.host_generator(key)

    def any_of(values: np.ndarray, among: np.ndarray) -> np.ndarray:
        return values[np.arange(count) * len(values) // count, generator.choice(among, count)][:, None]

    scale = draws.get("scale", np.ones((count, 1), np.float32))
    if "noise" in draws:
        rows = np.flatnonzero(data.with_tails().tier_count > 1)
        scale = any_of(draws["noise"], rows if data.ranker is None else np.unique(data.ranker[rows]))
    elif "_unit" in draws and noise_prior is not None:
        # Padded, so that runs of different lengths share the compiled code.
        hypers = np.pad(draws["_noise_hyper"], ((0, -count % 8192), (0, 0)))
        scale = (np.asarray(_sample_noises(key, noise_prior, hypers))[:count] / draws["_unit"])[:, None]
    if "bias_scale" in draws:
        scale = np.hypot(scale, any_of(draws["bias_scale"], np.arange(len(data.group_names))))
    effects = draws["effect"][:, len(data.item_feature_names) :] if data.feature_names else None
    return NormalMixture(draws["location"], np.clip(scale, 1e-6, 1e12), draws.get("kappa"), effects)


@eqx.filter_jit
def _sample_noises(key: PRNGKeyArray, prior: Prior, hypers: Array | np.ndarray) -> Array:
    def one(key: PRNGKeyArray, hyper: Array) -> Array:
        noise_key, ranker_key = jax.random.split(key)
        return jnp.abs(jax.random.choice(ranker_key, prior.at(hyper)[0].sample(noise_key).ravel()))

    return jax.lax.map(
        lambda pair: one(*pair),
        (jax.random.split(key, len(hypers)), hypers),
        batch_size=None if prior.shape else len(hypers),
    )
