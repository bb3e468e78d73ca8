"""What every model is, and what it hands back."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import equinox as eqx
import numpy as np
from jaxtyping import PRNGKeyArray

from rankjax.data.arrays import Ties
from rankjax.data.errors import InputError
from rankjax.data.graph import Compared
from rankjax.data.rankings import Rankings
from rankjax.inference.draws import Draws
from rankjax.inference.options import Options
from rankjax.models.predictive import Predictive


@dataclass(frozen=True)
class Estimate:
    """A model's findings, as plain arrays over the items that were compared."""

    #: Higher is earlier. Equal locations are reported as ties, in the order of `tiebreak`.
    location: np.ndarray
    tiebreak: np.ndarray | None = None
    #: What `location` holds, in words for the axis of a figure.
    location_is: str = "location"
    #: Empty for a model that gives one order, and no uncertainty about it.
    draws: Draws = field(default_factory=Draws)
    #: Further columns of the tables of items and rankers, and the whole table of biases.
    items: dict[str, np.ndarray] = field(default_factory=dict)
    rankers: dict[str, np.ndarray] = field(default_factory=dict)
    biases: dict[str, np.ndarray] = field(default_factory=dict)
    #: The table of camps; the attribute and name of each segment; and (item, ranker) personal utilities.
    camps: dict[str, np.ndarray] = field(default_factory=dict)
    segments: dict[str, list[Any]] = field(default_factory=dict)
    utilities: dict[str, np.ndarray] = field(default_factory=dict)
    #: The table of the features' effects, and the items' mean of each item feature.
    effects: dict[str, np.ndarray] = field(default_factory=dict)
    feature_means: np.ndarray | None = None
    parameters: dict[str, dict[str, float]] = field(default_factory=dict)
    #: Figures for the top level of the JSON, such as the log-likelihood.
    scores: dict[str, Any] = field(default_factory=dict)
    #: The number of free parameters, where AIC and BIC apply.
    free_parameters: int | None = None
    #: The course of an iterative method, with an entry "iteration".
    trace: dict[str, np.ndarray] = field(default_factory=dict)
    diagnostics: dict[str, Any] = field(default_factory=dict)
    #: What a Markov chain needs to go on.
    snapshot: dict[str, Any] = field(default_factory=dict)
    converged: bool = True
    #: Reasons to doubt the result, and facts that help to read it.
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: The patterns, among those that `results/checks` looks for, that cannot mislead this fit.
    allows: list[str] = field(default_factory=list)
    #: Builds the distribution of a new ranking, which is put off because it may need compiling.
    predictive: Callable[[], Predictive] | None = None


class Model(eqx.Module):
    """Settings, and no data."""

    name: str = eqx.field(kw_only=True)
    #: The options of `fit` that mean something to this model, and "features" if it takes any.
    options: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def estimate(self, compared: Compared, key: PRNGKeyArray, options: Options) -> Estimate: ...

    def gains_from_accelerator(self, compared: Compared, options: Options) -> bool:
        """Whether the fit is long enough to make up for an accelerator's slower compiling."""
        return False

    def ties_for(self, data: Rankings) -> Ties:
        """What this model takes the ties of this data to mean."""
        if data.ties == "close":
            raise InputError(f"{self.name} has no model for close ties; drop the option, or use ties 'unordered'")
        return "unordered"

    def ties_inform(self, data: Rankings) -> bool:
        """Whether a ranking that is one tie counts."""
        return self.ties_for(data) == "close"

    def settings(self) -> dict[str, Any]:
        """The settings as JSON values."""
        return {
            setting.name: _describe(getattr(self, setting.name)) for setting in fields(self) if setting.name != "name"
        }

    def carrying_on(self, recorded: dict[str, Any]) -> Self:
        """This model, with any defaults put back that have changed since a fit with these settings was stored."""
        return self


def _describe(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, (str, bool, int, float)):
        return value
    if hasattr(value, "arg_constraints"):
        arguments = (f"{name}={np.asarray(getattr(value, name)).tolist()}" for name in value.get_args())
        return f"{type(value).__name__}({', '.join(arguments)})"[:200]
    return getattr(value, "__name__", None) or " ".join(repr(value).split())


def interval(draws: np.ndarray, *, median: bool = False) -> dict[str, float]:
    """The mean or median of some draws, and their central 95% interval."""
    low, high = np.quantile(draws, [0.025, 0.975])
    middle = {"median": float(np.median(draws))} if median else {"mean": float(draws.mean(dtype=float))}
    return middle | {"low": float(low), "high": float(high)}
