"""rankjax: consensus, uncertainty and ranker reliability from rankings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rankjax import analysis, functional
    from rankjax.data.errors import FitWarning, InputError
    from rankjax.examples import example
    from rankjax.data.rankings import Rankings
    from rankjax.data.files.read import read
    from rankjax.data.files.write import write
    from rankjax.fitting import fit
    from rankjax.models.borda import Borda
    from rankjax.models.simulation import simulate
    from rankjax.models.thurstonian import Thurstonian
    from rankjax.results.fit import Fit

__version__ = "0.1.0"
__all__ = [
    "Borda",
    "Fit",
    "FitWarning",
    "InputError",
    "Rankings",
    "Thurstonian",
    "analysis",
    "example",
    "fit",
    "functional",
    "read",
    "simulate",
    "write",
]

# Names load on first use, so that importing rankjax does not import JAX, NumPyro or pandas.
_HOMES = {
    "Borda": "models.borda",
    "Fit": "results.fit",
    "FitWarning": "data.errors",
    "InputError": "data.errors",
    "Rankings": "data.rankings",
    "Thurstonian": "models.thurstonian",
    "example": "examples",
    "fit": "fitting",
    "read": "data.files.read",
    "simulate": "models.simulation",
    "write": "data.files.write",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'rankjax' has no attribute {name!r}")
    module = import_module(f"rankjax.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return __all__
