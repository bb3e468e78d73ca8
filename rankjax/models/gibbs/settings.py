"""The settings of a Thurstonian model. `Thurstonian` describes them."""

from numbers import Integral
from typing import Any, Literal

import equinox as eqx

from rankjax.data.arrays import Ties
from rankjax.data.errors import InputError, check_choice
from rankjax.data.rankings import Rankings
from rankjax.kernels.priors import PriorSource
from rankjax.models import priors
from rankjax.models.base import Model

#: The settings that allow for what real rankers do. The papers' presets have none of them.
BEHAVIOURS = ("careless", "habits", "taste", "ranker_effects", "trend")
MAX_CAMPS, MAX_FACTORS = 30, 20


class Settings(Model):
    noise: Literal["ranker", "item", "shared"] | None = None
    ties: Ties | None = None
    bias: bool | None = None
    location_prior: PriorSource = priors.learnt_spread
    noise_prior: PriorSource = priors.bounded_diversity
    bias_scale_prior: PriorSource = priors.half_normal_bias_scale
    kappa_prior: PriorSource = priors.log_normal_kappa
    bound: float | None = None
    standardise: bool = True
    effect_sd: float = 2.0
    method: Literal["auto", "gibbs", "marginal"] = eqx.field(default="auto", kw_only=True)
    careless: bool = eqx.field(default=True, kw_only=True)
    habits: bool = eqx.field(default=True, kw_only=True)
    taste: bool = eqx.field(default=True, kw_only=True)
    ranker_effects: bool = eqx.field(default=True, kw_only=True)
    trend: bool = eqx.field(default=True, kw_only=True)
    personal: bool = eqx.field(default=False, kw_only=True)
    camps: int | Literal["auto"] = eqx.field(default=1, kw_only=True)
    factors: int = eqx.field(default=8, kw_only=True)

    def __check_init__(self) -> None:
        check_choice("noise", self.noise, (None, "ranker", "item", "shared"))
        check_choice("method", self.method, ("auto", "gibbs", "marginal"))
        check_choice("ties", self.ties, (None, "close", "unordered"))
        check_choice("bias", self.bias, (None, True, False))
        for name in ("standardise", "personal", *BEHAVIOURS):
            check_choice(name, getattr(self, name), (True, False))
        for name in ("location_prior", "noise_prior", "bias_scale_prior", "kappa_prior"):
            if not callable(getattr(self, name)):
                raise InputError(f"{name} must be a NumPyro distribution, or a function that returns one")
        for name, value in (("bound", 1 if self.bound is None else self.bound), ("effect_sd", self.effect_sd)):
            if not (isinstance(value, (int, float)) and value > 0):
                raise InputError(f"{name} must be a positive number, not {value!r}")
        if self.camps != "auto" and not _is_count(self.camps, 1, MAX_CAMPS):
            raise InputError(f"camps must be 'auto' or a whole number from 1 to {MAX_CAMPS}, not {self.camps!r}")
        if not _is_count(self.factors, 1, MAX_FACTORS):
            raise InputError(f"factors must be a whole number from 1 to {MAX_FACTORS}, not {self.factors!r}")
        if self.camps != 1 and not self.personal:
            raise InputError("camps are a matter of taste; use --model tastes, or Thurstonian.tastes(camps=...)")
        if self.personal and self.careless:
            raise InputError("in matters of taste nobody is taken for careless; use Thurstonian.tastes() as it is")
        if self.noise == "shared" and self.noise_prior is not priors.bounded_diversity:
            raise InputError("a shared noise is the unit of the model and has no prior; use noise 'ranker' or 'item'")

    def ties_for(self, data: Rankings) -> Ties:
        return self.ties or data.ties or "close"


def _is_count(value: Any, least: int, most: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most
