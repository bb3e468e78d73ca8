"""The Bayesian Thurstonian models: settings, presets, and the posterior that they give for some data."""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any, ClassVar, Literal

import equinox as eqx
import jax
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, PRNGKeyArray
from numpyro import handlers

from rankjax.data import graph
from rankjax.data.graph import Compared
from rankjax.data.rankers import few_rankers_note
from rankjax.data.rankings import Rankings
from rankjax.inference.options import Options
from rankjax.inference.sampling import Run
from rankjax.models import priors
from rankjax.models.base import Estimate
from rankjax.models.gibbs.parts import Posterior
from rankjax.models.gibbs.settings import BEHAVIOURS, Settings
from rankjax.models.gibbs.structure import Structure, build
from rankjax.models.gibbs.summary import summarise
from rankjax.models.routes import Routes, gibbs_is_long, structure_for

_AS_PUBLISHED = dict.fromkeys(BEHAVIOURS, False)


class Thurstonian(Settings):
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
        method: "gibbs" samples the utilities, and "marginal" integrates them out. Both give the same posterior, and
            "auto" takes whichever should be faster.
        careless: whether rankers may answer at random, or in a bloc, and then say nothing about the items.
        habits: whether each ranker has a kappa of their own.
        taste: whether a ranker who meets an item again repeats their own taste for it.
        ranker_effects: whether the effects of features within rankings differ between rankers.
        trend: whether items that were matched against each other are expected to be alike.
        personal, camps, factors: whether disagreement is taste, as in `tastes`; the number of camps; and the most
            directions in which tastes may go together.

    Each of `careless` to `trend` is left out where the data cannot need it, and from the papers' presets.
    """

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

    @classmethod
    def tastes(cls, camps: int | Literal["auto"] = 1, **settings: Any) -> Thurstonian:
        """For preferences: disagreement is taste and not error, so everyone counts alike.

        Each item has a scale, and each ranker has tastes for the items, which may go together.

        Args:
            camps: the number of camps that the rankers fall into, or "auto" to find it.
        """
        return cls(**{"name": "tastes", "personal": True, "careless": False, "camps": camps, **settings})

    @classmethod
    def lee2014(cls, **settings: Any) -> Thurstonian:
        """Lee, Steyvers and Miller (2014): vague priors, a noise for each ranker, and utilities within 10 of 0."""
        published = {
            "location_prior": dist.Normal(0.0, 1000**0.5),
            "noise_prior": dist.Uniform(0.0, 20.0),
            "bound": 10.0,
        }
        return cls(**{"name": "lee2014", "noise": "ranker", "bias": False, **_AS_PUBLISHED, **published, **settings})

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
        return cls(
            **{"name": "johnson2002", "noise": "ranker", "standardise": False, **_AS_PUBLISHED, **published, **settings}
        )

    def carrying_on(self, recorded: dict[str, Any]) -> Thurstonian:
        """Each prior that was left at its default becomes the built-in one that was recorded."""
        defaults = [field.name for field in fields(self) if getattr(self, field.name) is field.default]
        former = {name: priors.DEFAULTS[recorded[name]] for name in defaults if recorded.get(name) in priors.DEFAULTS}
        return eqx.tree_at(lambda model: [getattr(model, name) for name in former], self, list(former.values()))

    def posterior(self, data: Rankings) -> Posterior:
        """What `functional.gibbs_init` and `gibbs_step` sample: a pytree of the data and the priors."""
        part = graph.compared(data, ties_inform=self.ties_inform(data))
        part = replace(part, data=graph.one_row_each(part))
        return build(self, structure_for(self, part, jax.random.key(0)), part, None)[0][0]

    def gains_from_accelerator(self, compared: Compared, options: Options) -> bool:
        return self.method != "marginal" and gibbs_is_long(compared.data, options)

    def estimate(self, compared: Compared, key: PRNGKeyArray, options: Options) -> Estimate:
        routes = Routes(self, compared, key, options)
        posterior, run, device, notes = routes.sample()
        structure, data = routes.structure, routes.compared.data
        estimate = summarise(posterior, run, routes.compared, key, _advice(run, structure))
        estimate.diagnostics.update(method=run.snapshot["method"], device=device)
        notes += [*filter(None, [structure.note]), *([] if self.personal else few_rankers_note(data))]
        if not self.personal:
            estimate = replace(estimate, utilities={})
        elif structure.camps == 1:
            estimate = _with_one_camp(estimate, listed=self.camps == "auto")
        if structure.careless is not None and estimate.rankers:
            estimate.rankers.setdefault("careless", np.zeros(routes.people.count))
        if routes.people.shared_rows and estimate.rankers:
            estimate.rankers["count"] = compared.whole.weight
        if isinstance(self.noise_prior, priors.GammaPrecision) and "noise" in estimate.rankers:
            estimate.rankers["precision"] = (run.draws.values["noise"] ** -2).mean(axis=(0, 1), dtype=float)
        # A prior that is fixed and wide does not flatten a field of matched opponents.
        vague = isinstance(self.location_prior, dist.Normal) and bool(np.min(self.location_prior.scale) >= 10)
        return replace(estimate, notes=notes, allows=_allows(structure, vague=vague))

    def sample_hyperparameters(self, key: PRNGKeyArray, count: int) -> dict[str, Array]:
        """Draws from the prior of every hyperparameter."""

        def one(key: PRNGKeyArray) -> dict[str, Array]:
            with handlers.trace() as sites, handlers.seed(rng_seed=key):
                for source in (self.location_prior, self.noise_prior, self.bias_scale_prior):
                    if not isinstance(source, dist.Distribution):
                        source()
            return {name: site["value"] for name, site in sites.items() if site["type"] in ("sample", "deterministic")}

        return jax.jit(jax.vmap(one))(jax.random.split(key, count))


def _with_one_camp(estimate: Estimate, *, listed: bool) -> Estimate:
    """If camps were sought, the table of rankers says that all are in it."""
    count = estimate.utilities["utility"].shape[1]
    rankers = {"camp": np.ones(count, int), "camp_probability": np.ones(count)} if listed else {}
    camps = {name: np.ones(1) for name in ("share", "share_low", "share_high")}
    return replace(estimate, camps=camps, rankers=estimate.rankers | rankers)


def _allows(structure: Structure, *, vague: bool) -> list[str]:
    has = {
        "blocs": bool(structure.blocs),
        "dependence": "taste" in structure.terms or structure.own_tastes,
        "camps": structure.factors > 0,
        "schedule": "trend" in structure.terms or vague,
        "divisive": structure.noise == "item" or structure.own_tastes,
    }
    return [pattern for pattern, allowed in has.items() if allowed]


def _advice(run: Run, structure: Structure) -> str:
    if structure.camps > 1 and (run.verdict.apart or run.sweeps > 20_000):
        return "The chains have probably found different camps. Try fewer camps, or raise --max-sweeps (max_sweeps=)."
    if run.verdict.apart or "modes" in run.verdict.problems:
        return (
            "The chains have settled in different modes: the data supports more than one consensus, as when rankers "
            "fall into camps, and running longer will not help. To count all rankers alike, use --model tastes "
            "(Thurstonian.tastes()) or --noise shared (noise='shared')."
        )
    if run.verdict.problems.keys() & {"integrals", "divergences", "weights"}:
        return "The method 'marginal' does not suit this posterior. Use --method gibbs (method='gibbs')."
    advice = "Run longer with --draws or --max-sweeps, or go on with --resume (draws=, max_sweeps=, resume=)."
    if "diversity" not in run.verdict.problems or run.sweeps < 2000:
        return advice
    return (
        "The data says little about how much the rankers differ, as when rankings are short or nearly all agree, "
        "and the scale of the locations moves with that. To leave it out, use --noise shared (noise='shared'). "
    ) + advice
