"""rankjax: consensus, uncertainty and ranker reliability from rankings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rankjax import analysis, distributions, functional, neural, plot
    from rankjax.comparison import Comparison, compare
    from rankjax.data.errors import FitWarning, InputError
    from rankjax.data.rankings import Rankings
    from rankjax.examples import example
    from rankjax.fitting import fit
    from rankjax.io.read import read
    from rankjax.io.write import write
    from rankjax.models.borda import Borda
    from rankjax.models.kemeny import Kemeny
    from rankjax.models.mallows import Mallows
    from rankjax.models.normal_rum import NormalRUM
    from rankjax.models.plackett_luce import PlackettLuce
    from rankjax.models.simulation import simulate
    from rankjax.models.thurstonian import Thurstonian
    from rankjax.page import report
    from rankjax.results.fit import Fit, load

__version__ = "0.3.0"
__all__ = [
    "Borda",
    "Comparison",
    "Fit",
    "FitWarning",
    "InputError",
    "Kemeny",
    "Mallows",
    "NormalRUM",
    "PlackettLuce",
    "Rankings",
    "Thurstonian",
    "analysis",
    "compare",
    "distributions",
    "example",
    "fit",
    "functional",
    "load",
    "neural",
    "plot",
    "read",
    "report",
    "simulate",
    "write",
]

# Names load on first use, so that importing rankjax does not import JAX, NumPyro or pandas.
_HOMES = {
    "Borda": "models.borda",
    "Comparison": "comparison",
    "Fit": "results.fit",
    "FitWarning": "data.errors",
    "InputError": "data.errors",
    "Kemeny": "models.kemeny",
    "Mallows": "models.mallows",
    "NormalRUM": "models.normal_rum",
    "PlackettLuce": "models.plackett_luce",
    "Rankings": "data.rankings",
    "Thurstonian": "models.thurstonian",
    "compare": "comparison",
    "example": "examples",
    "fit": "fitting",
    "load": "results.fit",
    "read": "io.read",
    "report": "page",
    "simulate": "models.simulation",
    "write": "io.write",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'rankjax' has no attribute {name!r}")
    module = import_module(f"rankjax.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return __all__
