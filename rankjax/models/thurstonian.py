"""The Bayesian Thurstonian models: settings, presets, and the posterior that they give for some data."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar, Literal

import equinox as eqx
import numpy as np
import numpyro.distributions as dist
from jaxtyping import PRNGKeyArray

from rankjax.data import graph
from rankjax.data.errors import InputError, check_choice
from rankjax.data.graph import Compared
from rankjax.data.rankings import Rankings, Ties
from rankjax.data.weave import Loom
from rankjax.inference.devices import cached_slots
from rankjax.inference.options import Options
from rankjax.inference.placement import Placement
from rankjax.inference.sampling import Plan, sample
from rankjax.kernels.priors import Prior, PriorSource
from rankjax.kernels.state import Posterior
from rankjax.models import priors
from rankjax.models.base import Estimate, Model
from rankjax.models.chain import Chain, starting_points
from rankjax.models.posterior import summarise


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

    def ties_for(self, data: Rankings) -> Ties:
        return self.ties or data.ties or "close"

    def posterior(self, data: Rankings) -> Posterior:
        """What `functional.gibbs_init` and `gibbs_step` sample: a pytree of the data and the priors."""
        part = graph.compared(data, ties_inform=self.ties_for(data) == "close")
        return self._posteriors(part, graph.one_row_each(part), None)[0][0]

    def estimate(self, compared: Compared, key: PRNGKeyArray, options: Options) -> Estimate:
        data = graph.one_row_each(compared)
        posteriors, placement, rankers = self._posteriors(compared, data, options.devices)
        posterior, own = posteriors[0], [rankers[share] for share in placement.own_shares]
        by_ranker = ("noise",) * (posterior.noise_per == "ranker")
        plan = Plan(
            [
                Chain(p, self.standardise, starting_points(options.start, p, share))
                for p, share in zip(posteriors, own, strict=True)
            ],
            placement,
            many=by_ranker + ("bias", "bias_scale") * (posterior.bias_scale is not None),
            by_ranker=by_ranker,
            rankers=tuple(map(len, rankers)),
        )
        estimate = summarise(posterior, sample(plan, key, options), replace(compared, data=data), key)
        estimate.diagnostics["device"] = placement.name
        if self.noise is None and posterior.noise_per == "shared":
            estimate.notes.append("No ranker gives more than one pair, so all rankers share one noise.")
        if isinstance(self.noise_prior, priors.GammaPrecision) and estimate.rankers:
            estimate.rankers["precision"] = (estimate.draws["noise"] ** -2).mean(axis=(0, 1), dtype=float)
        return estimate

    def _posteriors(
        self, compared: Compared, data: Rankings, devices: Any
    ) -> tuple[list[Posterior], Placement, list[range]]:
        """The posterior for each of this host's shares of the rankers, their placement, and every share's rankers."""
        if self.bias and data.group is None:
            raise InputError("bias needs groups; name their column with --group, or pass groups=")
        biased = len(data.group_names) > 1 if self.bias is None else self.bias
        close = self.ties_for(data) == "close" and data.has_ties
        own_prior = self.noise_prior is not priors.learnt_diversity
        noise_per = self.noise or ("ranker" if own_prior or _informs_noises(data) else "shared")
        items, rankers, groups = len(data.items), data.ranker_count, len(data.group_names)
        location = _prior(self.location_prior, "location", items, "compared item")
        noise = kappa = bias_scale = None
        if noise_per != "shared":
            noise = _prior(self.noise_prior, "noise", rankers if noise_per == "ranker" else items, noise_per)
        if biased:
            bias_scale = _prior(self.bias_scale_prior, "bias scale", groups, "group")
        if close:
            kappa = _prior(self.kappa_prior, "kappa", 1, "fit")
            if kappa.hyper_size:
                raise InputError("the kappa prior cannot have hyperparameters")
            if self.kappa_prior is priors.flat_kappa and (data.tier_count - 1 - data.tailed).sum() < 2:
                raise InputError(
                    "the flat prior on kappa needs at least two neighbouring pairs that are not tied; "
                    "use the default model, or ties 'unordered'"
                )
        pad_rankers = noise is None or noise_per == "item" or noise.shape == ()
        latents = len(data) * items if data.below else len(data.item)
        placement = Placement.of(devices, latents=latents * pad_rankers)
        if placement.shares > 1 and not pad_rankers:
            raise InputError("a noise prior with a value for each ranker cannot be split; use a mesh of 'chains' only")
        loom = Loom(
            data,
            compared.set,
            close=close,
            biased=biased,
            pad_rankers=pad_rankers,
            devices=placement.shares,
            cached=cached_slots(),
        )
        rest = (location, noise, kappa, bias_scale, noise_per, self.bound, float(self.effect_sd))
        posteriors = [Posterior(loom.lattice(share), *rest) for share in placement.own_shares]
        return posteriors, placement, [share.rankers for share in loom.shares]


def _informs_noises(data: Rankings) -> bool:
    """Whether any ranker gives more than one pair."""
    longest = len(data.items) if data.below else data.length.max()
    return longest > 2 or (data.ranker is not None and np.bincount(data.ranker).max() > 1)


def _prior(source: PriorSource, name: str, size: int, member: str) -> Prior:
    prior = Prior(source, name, positive=name != "location")
    if prior.shape not in ((), (size,)):
        raise InputError(f"the {name} prior has shape {prior.shape}; expected () or ({size},), one for each {member}")
    return prior
