"""Draws that describe themselves: what each quantity varies with, what it is, and how to summarise it."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

Axis = Literal["item", "ranker", "group", "item_group", "feature", "camp", "segment"]
#: "mean" is added to the utilities' mean and "noise" is their standard deviation, each along the quantity's axes.
#: "kappa" is the reach of close ties, and "new_item" the location of a new item whose features are average.
#: "careless" is 1 for a ranker whose utilities lack that mean, "effect" is a ranker's own effect of one feature, and
#: "taste" is the standard deviation of a ranker's lasting taste for an item. "personal" is a ranker's own utility,
#: which takes the location's place, and "segment" is that of a camp or another segment. "spread" is the standard
#: deviation of an item's utility, where that is more than its noise. "stretch" is the factor by which a ranker's
#: "personal" utilities are reported larger than they are beside the noise.
Role = Literal[
    "mean", "noise", "kappa", "new_item", "careless", "effect", "taste", "personal", "segment", "spread", "stretch"
]
#: The roles that describe the utilities of the rankers who were seen.
OF_UTILITIES: tuple[Role, ...] = ("mean", "noise", "kappa", "careless", "effect", "taste", "personal", "stretch")
#: In a draw where a ranker is careless, their noise is reported as so many times what it is, to sort them last.
CARELESS_NOISE = 20.0


@dataclass(frozen=True)
class Quantity:
    """The defaults describe a hyperparameter."""

    #: The axes that follow (chain, draw). A hyperparameter's own axes have no names.
    axes: tuple[Axis, ...] = ()
    #: What the tables show of it: the mean with its "sd", its 95% "interval" or "both"; or the "median" with that
    #: interval, if it is positive; or the "probability" that it is 1. None keeps it out of the tables and of ArviZ.
    summary: Literal["sd", "interval", "both", "median", "probability"] | None = "interval"
    role: Role | None = None
    #: Whether convergence needs "each" of its values to pass, or "most" of them. None is not judged.
    judged: Literal["each", "most"] | None = "each"
    #: The position of the feature that it belongs to, if any, and its name in tables where that is not its own.
    feature: int | None = None
    label: str | None = None

    @property
    def positive(self) -> bool:
        return self.summary == "median"


#: For what is recorded only to make predictions from.
INTERNAL = Quantity(summary=None, judged=None)
LOCATION = Quantity(("item",), "sd", "mean")
ITEM_NOISE = Quantity(("item",), "median", "noise")
EFFECT = Quantity(("feature",), "both", "mean")
NEW_ITEM = Quantity(summary=None, role="new_item", judged=None)


@dataclass(frozen=True)
class Draws:
    """(chain, draw, ...) arrays by name: from a posterior or, for an optimum, from its normal approximation."""

    values: dict[str, np.ndarray] = field(default_factory=dict)
    quantities: dict[str, Quantity] = field(default_factory=dict)
    #: For Markov chains: the sweeps between each quantity's draws, which lie on multiples of that from the end of
    #: the warm-up, and the sweeps from there to the end of the run.
    strides: dict[str, int] = field(default_factory=dict)
    elapsed: int = 0

    def __bool__(self) -> bool:
        return bool(self.values)

    def __or__(self, other: "Draws") -> "Draws":
        """With more quantities of the same run, which replace any of the same name."""
        return Draws(
            self.values | other.values, self.quantities | other.quantities, self.strides | other.strides, self.elapsed
        )

    @property
    def from_chains(self) -> bool:
        return bool(self.strides)

    def of(self, role: Role, *axes: Axis) -> np.ndarray | None:
        """The draws of the quantity with this role and these axes, if there is one."""
        found = (name for name, quantity in self.quantities.items() if (quantity.role, quantity.axes) == (role, axes))
        return next((self.values[name] for name in found), None)

    @property
    def location(self) -> np.ndarray:
        """Which every model with draws has."""
        found = self.of("mean", "item")
        assert found is not None
        return found

    @property
    def item_scales(self) -> np.ndarray | None:
        """How much opinions about each item differ, if the model says."""
        return self.of("noise", "item") if (spread := self.of("spread", "item")) is None else spread

    def only(self, names: list[str]) -> "Draws":
        return Draws(
            {name: self.values[name] for name in names},
            {name: self.quantities[name] for name in names},
            {name: self.strides[name] for name in names if self.from_chains},
            self.elapsed,
        )

    def with_roles(self, *roles: Role) -> "Draws":
        return self.only([name for name, quantity in self.quantities.items() if quantity.role in roles])

    def aligned(self) -> "Draws":
        """Only the draws from the sweeps at which every quantity has one."""
        if not self.from_chains:
            return self
        widest = max(self.strides.values())
        backwards = {
            name: values[:, -1 - self.elapsed % widest // self.strides[name] :: -(widest // self.strides[name])]
            for name, values in self.values.items()
        }
        count = min(values.shape[1] for values in backwards.values())
        values = {name: values[:, count - 1 :: -1] for name, values in backwards.items()}
        return replace(self, values=values, strides=dict.fromkeys(values, widest))

    def pooled(self) -> "Draws":
        """Aligned, and with (sample, ...) arrays in place of (chain, draw, ...) ones."""
        return Draws({name: pool(x) for name, x in self.aligned().values.items()}, self.quantities)

    def sample(self, index: int) -> "Draws":
        """One of the pooled draws."""
        return Draws({name: values[index] for name, values in self.values.items()}, self.quantities)


def pool(values: np.ndarray) -> np.ndarray:
    """From (chain, draw, ...) to (sample, ...)."""
    return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])
