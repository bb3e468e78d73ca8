"""The models, and the names that the command line and config files know them by."""

import inspect
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from rankjax.data.errors import InputError, check_choice, listing

if TYPE_CHECKING:
    from rankjax.models.base import Model

# Named as text, so that a command imports only the model that it fits.
MODELS = {
    "thurstonian": "thurstonian:Thurstonian",
    "tastes": "thurstonian:Thurstonian.tastes",
    "lee2014": "thurstonian:Thurstonian.lee2014",
    "johnson2002": "thurstonian:Thurstonian.johnson2002",
    "normal-rum": "normal_rum:NormalRUM",
    "plackett-luce": "plackett_luce:PlackettLuce",
    "mallows": "mallows:Mallows",
    "kemeny": "kemeny:Kemeny",
    "borda": "borda:Borda",
}


def model_named(name: str, settings: dict[str, Any]) -> "Model":
    """The model of that name. A setting that it does not have is an error."""
    check_choice("model", name, MODELS)
    build = resolve_name(f"rankjax.models.{MODELS[name]}")
    sources = (build, getattr(build, "__self__", build))
    known = {key for source in sources for key in inspect.signature(source).parameters} - {"settings", "name"}
    if unknown := sorted(set(settings) - known):
        raise InputError(f"{name} has no setting {listing(unknown)}; it has {listing(sorted(known), 20) or 'none'}")
    return build(**settings)
