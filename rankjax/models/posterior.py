"""From the Gibbs sampler's states to reported draws, and from those to an estimate."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from rankjax.data.errors import InputError
from rankjax.data.lattice import Lattice
from rankjax.data.rankings import Rankings
from rankjax.inference import devices
from rankjax.inference.chains import Run
from rankjax.inference.trace import aligned
from rankjax.kernels import gibbs, slots
from rankjax.kernels.priors import Prior
from rankjax.kernels.state import Posterior, State
from rankjax.models.base import Estimate, interval
from rankjax.models.predictive import NormalMixture

_POPULATIONS = ("location", "noise", "bias_scale")


class Chain(eqx.Module):
    """The Gibbs sampler as the chain driver wants it."""

    posterior: Posterior
    standardise: bool = eqx.field(static=True)

    @property
    def size(self) -> int:
        return self.posterior.lattice.cell.size

    def init(self, key: PRNGKeyArray) -> State:
        return gibbs.init(key, self.posterior)

    def step(self, key: PRNGKeyArray, state: State, adaptation: Array) -> State:
        return gibbs.step(key, state, self.posterior, adaptation)

    def record(self, state: State) -> dict[str, Array]:
        """A state in the reported units. Hyperparameters stay in the units that their priors use."""
        posterior, lattice = self.posterior, self.posterior.lattice
        location, unit, values = state.location.values, jnp.ones(()), {}
        if self.standardise or lattice.set_count > 1:
            total, size = (
                slots.add_up(x, lattice.item_set, lattice.set_count) for x in (location, jnp.ones_like(location))
            )
            location = location - (total / size)[lattice.item_set]
        if state.noise is not None:
            by_ranker = posterior.noise_per == "ranker"
            log_unit = jnp.mean(state.noise.values, where=_informed(lattice) if by_ranker else None) * self.standardise
            unit = jnp.exp(log_unit)
            values["noise" if by_ranker else "scale"] = jnp.exp(state.noise.values - log_unit)
            values |= {"_unit": unit, "_noise_hyper": state.noise.hyper}
        values["location"] = location / unit
        if state.kappa is not None:
            values["kappa"] = jnp.exp(state.kappa.values[0]) / unit
        if state.bias is not None and state.bias_scale is not None:
            values |= {"bias": state.bias / unit, "bias_scale": jnp.exp(state.bias_scale.values) / unit}
        for population in _POPULATIONS:
            if (prior := getattr(posterior, population)) is not None:
                for name, value in prior.named(getattr(state, population).hyper).items():
                    if name in {*values, *_POPULATIONS, "bias", "scale", "kappa"} or name.startswith("_"):
                        raise InputError(
                            f"the name {name!r} in the {population} prior is already in use; choose another"
                        )
                    values[name] = value
        return values


def _informed(lattice: Lattice) -> Array:
    """The rankers who ordered anything. The others' noises are draws from the prior, and set no unit."""
    return slots.sum_by_ranker(lattice, (lattice.tier_count > 1) * 1.0) > 0


def summarise(chain: Chain, run: Run, data: Rankings, key: PRNGKeyArray) -> Estimate:
    draws = {name: values for name, values in run.draws.items() if not name.startswith("_")}
    location, cells = draws["location"], chain.posterior.lattice.cells
    items = {"location_sd": location.std(axis=(0, 1), ddof=1, dtype=float)}
    if "scale" in draws:
        items |= _medians("scale", draws["scale"])
    parameters = {}
    for name, values in draws.items():
        if name not in ("location", "noise", "scale", "bias"):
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
    shape = {"chains": len(location), "draws": location.shape[1], "sweeps": run.sweeps, "warmup": run.warmup}
    advice = "Run longer with --draws or --max-sweeps (draws=, max_sweeps=)."
    problems = run.verdict.problems
    return Estimate(
        location.mean(axis=(0, 1), dtype=float),
        draws=draws,
        strides=run.strides,
        items=items,
        rankers=_medians("noise", draws["noise"]) if "noise" in draws else {},
        biases=biases,
        parameters=parameters,
        diagnostics=run.verdict.figures | shape | {"device": devices.device_name()},
        converged=not problems,
        warnings=[f"Not converged after {run.sweeps:,} sweeps: {'; '.join(problems)}. {advice}"] if problems else [],
        predictive=partial(_new_ranker, run, chain.posterior, key),
    )


def _medians(name: str, draws: np.ndarray) -> dict[str, np.ndarray]:
    flat = draws.reshape(-1, draws.shape[2])
    places = (np.array([0.5, 0.025, 0.975]) * (len(flat) - 1)).round().astype(int)
    blocks = [np.sort(flat[:, at : at + 256].T)[:, places] for at in range(0, flat.shape[1], 256)]
    return dict(zip((name, f"{name}_low", f"{name}_high"), np.concatenate(blocks).T.astype(float), strict=True))


def _new_ranker(run: Run, posterior: Posterior, key: PRNGKeyArray) -> NormalMixture:
    """The distribution of a ranking by a new ranker, who belongs to a new group if there are groups."""
    # Under bounds it is they, not the prior, that shape the noises, so a new ranker is like one of those seen.
    by_ranker = ["noise"] if posterior.bound is not None else ["_unit", "_noise_hyper"]
    names = ["location", *(name for name in ("scale", "kappa", "bias_scale") if name in run.draws)]
    names += by_ranker if "noise" in run.draws else []
    draws = dict(zip(names, aligned(run.draws, run.strides, names), strict=True))
    count, generator = len(draws["location"]), devices.host_generator(key)

    def any_of(values: np.ndarray) -> np.ndarray:
        return values[np.arange(count), generator.integers(values.shape[1], size=count)][:, None]

    scale = draws.get("scale", np.ones((count, 1), np.float32))
    if "noise" in draws:
        scale = any_of(draws["noise"][:, np.flatnonzero(_informed(posterior.lattice))])
    elif "_unit" in draws and posterior.noise is not None:
        scale = (np.asarray(_sample_noises(key, posterior.noise, draws["_noise_hyper"])) / draws["_unit"])[:, None]
    if "bias_scale" in draws:
        scale = np.hypot(scale, any_of(draws["bias_scale"]))
    return NormalMixture(draws["location"], np.clip(scale, 1e-6, 1e12), draws.get("kappa"))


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
