"""The named parameters of a likelihood, and the one vector in which the optimiser and the covariance hold them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True)
class Free:
    """A free parameter of a likelihood."""

    name: str
    #: One with a value for each item is known only up to a shift in each set, and is centred. None is one value.
    axis: Literal["item", "feature"] | None = None
    #: Whether it is the logarithm of a positive number. If not, it is in the units of a utility.
    logarithm: bool = False
    #: Past this size it has run off, and no optimum exists.
    limit: float = 30.0


#: Every likelihood has locations, to which the effects of any features within rankings are added.
FREE_LOCATION, FREE_EFFECTS = Free("location", "item", limit=np.inf), Free("effects", "feature")
#: A scale has run off at 150 times from the typical one.
FREE_LOG_SCALE = Free("log_scale", "item", logarithm=True, limit=5.0)


@dataclass(frozen=True)
class Vector:
    """Parameters end to end. Checkpoints hold such vectors, so a model's order of them is part of their format."""

    free: tuple[Free, ...]
    items: int
    features: int

    def __contains__(self, parameter: Free) -> bool:
        return parameter in self.free

    @property
    def size(self) -> int:
        return sum(map(self.length, self.free))

    def length(self, parameter: Free) -> int:
        return {"item": self.items, "feature": self.features, None: 1}[parameter.axis]

    def split(self, values: Any, axis: int = -1) -> dict[str, Any]:
        """Each parameter's part of a NumPy or JAX array."""
        before, end, parts = (slice(None),) * (axis % values.ndim), 0, {}
        for parameter in self.free:
            start, end = end, end + self.length(parameter)
            parts[parameter.name] = values[(*before, slice(start, end))]
        return parts

    def join(self, parts: Mapping[str, np.ndarray]) -> np.ndarray:
        """The inverse of `split`, along the last axis."""
        return np.concatenate([parts[parameter.name] for parameter in self.free], axis=-1)

    def each(self, value: Callable[[Free], Any]) -> np.ndarray:
        """The vector that holds `value(parameter)`, broadcast, in each parameter's place."""
        return self.join({x.name: np.broadcast_to(value(x), self.length(x)) for x in self.free})
