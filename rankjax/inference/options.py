"""How to run a fit, as opposed to what to fit."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from rankjax.data.errors import InputError
from rankjax.inference.draws import Draws
from rankjax.runtime.checkpoint import Checkpoint, Snapshot

LEAST_DRAWS = 8
_RANGES = {
    "chains": (1, 2**16),
    "warmup": (0, 10**9),
    "draws": (LEAST_DRAWS, 10**9),
    "max_sweeps": (LEAST_DRAWS, 10**9),
}


@dataclass(frozen=True)
class Earlier:
    """An earlier fit of the same model."""

    #: For each item and ranker of the present data, its index in the earlier fit, or -1.
    item: np.ndarray
    ranker: np.ndarray
    draws: Draws
    snapshot: Snapshot


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the model. See `rankjax.fit`."""

    chains: int | None = None
    warmup: int | None = None
    draws: int | None = None
    max_sweeps: int | None = None
    devices: Any = None
    start: Earlier | None = None
    resume: Earlier | None = None
    checkpoint: Checkpoint = field(default_factory=Checkpoint)

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and least <= int(value) <= most):
                raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
        if self.draws and self.max_sweeps:
            raise InputError("draws fixes the length of a run and max_sweeps caps an automatic one; give one of them")
        if self.resume and (self.start or self.chains or self.warmup is not None):
            raise InputError("resume continues a fit's own chains, so it cannot go with start, chains or warmup")

    def stored_chains(self) -> Snapshot | None:
        """The chains to carry on, with their draws: the checkpoint's, or else those of the fit to resume."""
        if self.checkpoint.upcoming is not None or self.resume is None:
            return self.checkpoint.upcoming
        return self.resume.snapshot | {"draws": self.resume.draws.values | self.resume.snapshot.get("draws", {})}

    def lengths(self) -> dict[str, int]:
        """The numbers that were set."""
        return {name: int(value) for name in _RANGES if (value := getattr(self, name)) is not None}
