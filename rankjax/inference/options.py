"""How to run a fit, as opposed to what to fit."""

from dataclasses import dataclass, fields
from numbers import Integral

from rankjax.data.errors import InputError

_RANGES = {"chains": (1, 2**16), "warmup": (0, 10**9), "draws": (8, 10**9), "max_sweeps": (8, 10**9)}


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the model. See `rankjax.fit`."""

    chains: int | None = None
    warmup: int | None = None
    draws: int | None = None
    max_sweeps: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and least <= int(value) <= most):
                raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
        if self.draws and self.max_sweeps:
            raise InputError("draws fixes the length of a run and max_sweeps caps an automatic one; give one of them")

    def given(self) -> dict[str, int | str]:
        """The options that were set and can change the result."""
        values = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "progress"}
        return {name: value for name, value in values.items() if value is not None}
