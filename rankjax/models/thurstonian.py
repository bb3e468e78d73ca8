"""The Bayesian Thurstonian models: settings, presets, and the posterior that they give for some data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, ClassVar, Literal

import equinox as eqx
import jax
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, PRNGKeyArray
from numpyro import handlers

from rankjax.data import graph
from rankjax.data.arrays import Ties
from rankjax.data.errors import InputError, check_choice
from rankjax.data.graph import Compared
from rankjax.data.rankings import Rankings
from rankjax.data.to_lattice import LatticeBuilder
from rankjax.inference.options import Options
from rankjax.inference.sampling import Job, Run, sample
from rankjax.kernels.priors import Prior, PriorSource
from rankjax.models import priors
from rankjax.models.base import Estimate, Model
from rankjax.models.gibbs.chain import Chain, starting_points
from rankjax.models.gibbs.noise import ItemNoise, RankerNoise, SharedNoise
from rankjax.models.gibbs.parts import Noise, ObservationModel, Posterior, Term
from rankjax.models.gibbs.summary import summarise
from rankjax.models.gibbs.ties import CloseTies, UnorderedTies
from rankjax.models.terms.bias import Bias
from rankjax.models.terms.effects import Effects
from rankjax.models.terms.location import Location
from rankjax.runtime.placement import Placement


@dataclass(frozen=True)
class Structure:
    """The parts that the settings and the data called for.

    It is stored with the chains, and they carry on under it, whatever a later release would choose for that data.
    """

    #: In the order in which a sweep updates them.
    terms: list[str]
    noise: str
    close_ties: bool


class Thurstonian(Model):
    """A ranking is the order of utilities

        location[item] + bias[item, group] + features . effects + noise * Normal(0, 1)

    Args:
        noise: whether each "ranker" or each "item" has a noise, or all is "shared". By default each ranker
            has one, unless none gives more than one pair.
        ties: "close" or "unordered". By default as the data says, and otherwise "close".
        bias: whether items have a bias in each group. By default they do if the data has several groups.
        location_prior, noise_prior, bias_scale_prior: a NumPyro distribution, or a NumPyro model without
            arguments that samples hyperparameters and returns one. It may have a value for each item,
            ranker or group.
        kappa_prior: a distribution for the distance within which neighbours tend to tie.
        effect_sd: the prior standard deviation of the effect of one standard deviation of a feature.
        bound: utilities stay between -bound and bound.
        standardise: whether results are centred, and divided by the geometric mean of the noises.
    """

    noise: Literal["ranker", "item", "shared"] | None = None
    ties: Ties | None = None
    bias: bool | None = None
    location_prior: PriorSource = priors.learnt_spread
    noise_prior: PriorSource = priors.learnt_diversity
    bias_scale_prior: PriorSource = priors.half_normal_bias_scale
    kappa_prior: PriorSource = priors.log_normal_kappa
    bound: float | None = None
    standardise: bool = True
    effect_sd: float = 2.0
    name: str = eqx.field(default="thurstonian", kw_only=True)

    options: ClassVar = (
        "chains",
        "warmup",
        "draws",
        "max_sweeps",
        "start",
        "resume",
        "devices",
        "checkpoint",
        "features",
    )

    def __check_init__(self) -> None:
        check_choice("noise", self.noise, (None, "ranker", "item", "shared"))
        check_choice("ties", self.ties, (None, "close", "unordered"))
        check_choice("bias", self.bias, (None, True, False))
        check_choice("standardise", self.standardise, (True, False))
        for name in ("location_prior", "noise_prior", "bias_scale_prior", "kappa_prior"):
            if not callable(getattr(self, name)):
                raise InputError(f"{name} must be a NumPyro distribution, or a function that returns one")
        for name, value in (("bound", 1 if self.bound is None else self.bound), ("effect_sd", self.effect_sd)):
            if not (isinstance(value, (int, float)) and value > 0):
                raise InputError(f"{name} must be a positive number, not {value!r}")
        if self.noise == "shared" and self.noise_prior is not priors.learnt_diversity:
            raise InputError("a shared noise is the unit of the model and has no prior; use noise 'ranker' or 'item'")

    @classmethod
    def lee2014(cls, **settings: Any) -> Thurstonian:
        """Lee, Steyvers and Miller (2014): vague priors, a noise for each ranker, and utilities within 10 of 0."""
        published = {
            "location_prior": dist.Normal(0.0, 1000**0.5),
            "noise_prior": dist.Uniform(0.0, 20.0),
            "bound": 10.0,
        }
        return cls(**{"name": "lee2014", "noise": "ranker", "bias": False, **published, **settings})

    @classmethod
    def johnson2002(
        cls, *, alpha: float = 0.05, beta: float = 0.65, delta: float = 1.17, **settings: Any
    ) -> Thurstonian:
        """Johnson, Deaner and van Schaik (2002), equation 4. `bias=False` gives their reduced model.

        The precisions' mean is Exponential(alpha), and their shape is InverseGamma(delta, beta).
        """
        published = {
            "location_prior": dist.Normal(0.0, 1.0),
            "noise_prior": priors.GammaPrecision("", alpha, beta, delta),
            "bias_scale_prior": priors.GammaPrecision("bias_", alpha, beta, delta),
            "kappa_prior": priors.flat_kappa,
        }
        return cls(**{"name": "johnson2002", "noise": "ranker", "standardise": False, **published, **settings})

    def carrying_on(self, recorded: dict[str, Any]) -> Thurstonian:
        """Each prior that was left at its default becomes the built-in one that was recorded."""
        defaults = [field.name for field in fields(self) if getattr(self, field.name) is field.default]
        former = {name: priors.DEFAULTS[recorded[name]] for name in defaults if recorded.get(name) in priors.DEFAULTS}
        return eqx.tree_at(lambda model: [getattr(model, name) for name in former], self, list(former.values()))

    def ties_for(self, data: Rankings) -> Ties:
        return self.ties or data.ties or "close"

    def posterior(self, data: Rankings) -> Posterior:
        """What `functional.gibbs_init` and `gibbs_step` sample: a pytree of the data and the priors."""
        part = graph.compared(data, ties_inform=self.ties_inform(data))
        part = replace(part, data=graph.one_row_each(part))
        return self._posteriors(self.structure(part.data), part, None)[0][0]

    def structure(self, data: Rankings) -> Structure:
        """Each part is left out where the data cannot need it."""
        if self.bias and data.group is None:
            raise InputError("bias needs groups; name their column with --group, or pass groups=")
        terms = {
            "effects": bool(data.item_feature_names + data.feature_names),
            "location": True,
            "bias": len(data.group_names) > 1 if self.bias is None else self.bias,
        }
        own_prior = self.noise_prior is not priors.learnt_diversity
        return Structure(
            terms=[name for name, needed in terms.items() if needed],
            noise=self.noise or ("ranker" if own_prior or _informs_noises(data) else "shared"),
            close_ties=self.ties_for(data) == "close" and data.has_ties,
        )

    def estimate(self, compared: Compared, key: PRNGKeyArray, options: Options) -> Estimate:
        compared = replace(compared, data=graph.one_row_each(compared))
        data, stored, notes = compared.data, options.stored_chains(), []
        structure = self.structure(data) if stored is None else Structure(**stored["structure"])
        posteriors, placement, rankers = self._posteriors(structure, compared, options.devices)
        earlier = None
        if (start := options.start) is not None:
            earlier = (_comparable(start.snapshot, structure), start.item, start.ranker)
        if stored is not None and np.shape(stored["state"].get("utilities"))[1:] != (_entries(data),):
            # The utilities are drawn afresh to suit the stored parameters. With those, a lone chain simply goes on.
            earlier = (stored["state"], np.arange(len(data.items)), np.arange(data.ranker_count))
            if len(stored.get("seeds", ())) != 1:
                stored = None
                notes.append("The earlier fit did not keep whole chains, so new ones started from its last parameters.")
        chains = []
        for posterior, shard in zip(posteriors, placement.own_shards, strict=True):
            own = slice(rankers[shard].start, rankers[shard].stop)
            points = starting_points(earlier[0], earlier[1], earlier[2][own], posterior) if earlier else {}
            chains.append(Chain(posterior, self.standardise, points))
        run = sample(Job(chains, placement, list(map(len, rankers)), asdict(structure), stored), key, options)
        estimate = summarise(posteriors[0], run, compared, key, _advice(run))
        estimate.diagnostics["device"] = placement.name
        if self.noise is None and structure.noise == "shared":
            notes.append("No ranker gives more than one pair, so all rankers share one noise.")
        if isinstance(self.noise_prior, priors.GammaPrecision) and estimate.rankers:
            estimate.rankers["precision"] = (run.draws.values["noise"] ** -2).mean(axis=(0, 1), dtype=float)
        return replace(estimate, notes=notes)

    def sample_hyperparameters(self, key: PRNGKeyArray, count: int) -> dict[str, Array]:
        """Draws from the prior of every hyperparameter."""

        def one(key: PRNGKeyArray) -> dict[str, Array]:
            with handlers.trace() as sites, handlers.seed(rng_seed=key):
                for source in (self.location_prior, self.noise_prior, self.bias_scale_prior):
                    if not isinstance(source, dist.Distribution):
                        source()
            return {name: site["value"] for name, site in sites.items() if site["type"] in ("sample", "deterministic")}

        return jax.jit(jax.vmap(one))(jax.random.split(key, count))

    def _terms(self, structure: Structure, data: Rankings) -> tuple[Term, ...]:
        build: dict[str, Callable[[], Term]] = {
            "effects": lambda: Effects(float(self.effect_sd)),
            "location": lambda: Location(_prior(self.location_prior, "location", len(data.items), "compared item")),
            "bias": lambda: Bias(_prior(self.bias_scale_prior, "bias scale", len(data.group_names), "group")),
        }
        return tuple(build[name]() for name in structure.terms)

    def _noise(self, structure: Structure, data: Rankings) -> Noise:
        if structure.noise == "shared":
            return SharedNoise()
        if structure.noise == "item":
            return ItemNoise(_prior(self.noise_prior, "noise", len(data.items), "item"))
        # Under bounds it is they, not the prior, that shape the noises, so a new ranker is like one of those seen.
        prior = _prior(self.noise_prior, "noise", data.ranker_count, "ranker")
        return RankerNoise(prior, new_from_prior=self.bound is None)

    def _observation(self, structure: Structure, data: Rankings) -> ObservationModel:
        if not structure.close_ties:
            return UnorderedTies(self.bound)
        kappa = _prior(self.kappa_prior, "kappa", 1, "fit")
        if kappa.hyper_size:
            raise InputError("the kappa prior cannot have hyperparameters")
        if self.kappa_prior is priors.flat_kappa and (data.tier_count - 1 - data.tailed).sum() < 2:
            raise InputError(
                "the flat prior on kappa needs at least two neighbouring pairs that are not tied; "
                "use the default model, or ties 'unordered'"
            )
        return CloseTies(self.bound, kappa)

    def _posteriors(
        self, structure: Structure, compared: Compared, devices: Any
    ) -> tuple[list[Posterior], Placement, list[range]]:
        """The posterior for each of this host's shards of the rankers, their placement, and every shard's rankers."""
        data = compared.data
        terms, noise = self._terms(structure, data), self._noise(structure, data)
        observation = self._observation(structure, data)
        # A prior with a value for each ranker has no room for padding, and cannot be split.
        alike = not (isinstance(noise, RankerNoise) and noise.prior.shape)
        placement = Placement.of(devices, latents=_entries(data) if alike else 0)
        if placement.shards > 1 and not alike:
            raise InputError("a noise prior with a value for each ranker cannot be split; use a mesh of 'chains' only")
        builder = LatticeBuilder(
            data,
            compared.set,
            close=structure.close_ties,
            biased="bias" in structure.terms,
            pad_rankers=alike,
            devices=placement.shards,
        )
        posteriors = [Posterior(builder.lattice(shard), terms, noise, observation) for shard in placement.own_shards]
        return posteriors, placement, [shard.rankers for shard in builder.shards]


def _entries(data: Rankings) -> int:
    """The number of latent utilities."""
    return len(data) * len(data.items) if data.below else len(data.item)


def _comparable(snapshot: dict[str, Any], structure: Structure) -> dict[str, np.ndarray]:
    """An earlier fit's last state, without its noises if those were of another kind."""
    same = snapshot["structure"]["noise"] == structure.noise
    return {name: values for name, values in snapshot["state"].items() if same or name != "noise"}


def _advice(run: Run) -> str:
    advice = "Run longer with --draws or --max-sweeps, or go on with --resume (draws=, max_sweeps=, resume=)."
    if "diversity" not in run.verdict.problems or run.sweeps < 2000:
        return advice
    return (
        "The data says little about how much the rankers differ, as when rankings are short or nearly all agree, "
        "and the scale of the locations moves with that. To leave it out, use --noise shared (noise='shared'). "
    ) + advice


def _informs_noises(data: Rankings) -> bool:
    """Whether any ranker gives more than one pair."""
    longest = len(data.items) if data.below else data.length.max()
    return longest > 2 or (data.ranker is not None and np.bincount(data.ranker).max() > 1)


def _prior(source: PriorSource, name: str, size: int, member: str) -> Prior:
    prior = Prior(source, name, positive=name != "location")
    if prior.shape not in ((), (size,)):
        raise InputError(f"the {name} prior has shape {prior.shape}; expected () or ({size},), one for each {member}")
    return prior
