"""rankjax: consensus, uncertainty and ranker reliability from rankings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rankjax import analysis, functional
    from rankjax.data.errors import FitWarning, InputError
    from rankjax.data.examples import example
    from rankjax.data.rankings import Rankings
    from rankjax.data.read import read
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
]

# Names load on first use, so that importing rankjax does not import JAX, NumPyro or pandas.
_HOMES = {
    "Borda": "models.borda",
    "Fit": "results.fit",
    "FitWarning": "data.errors",
    "InputError": "data.errors",
    "Rankings": "data.rankings",
    "Thurstonian": "models.thurstonian",
    "example": "data.examples",
    "fit": "fitting",
    "read": "data.read",
    "simulate": "models.simulation",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'rankjax' has no attribute {name!r}")
    module = import_module(f"rankjax.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return __all__
