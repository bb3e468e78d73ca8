"""What the Gibbs sampler carries from one sweep to the next."""

import equinox as eqx
from jaxtyping import Array

from rankjax.kernels.priors import Parameter
from rankjax.layout.lattice import Slots

Parameters = dict[str, Parameter]
Tuning = dict[str, Array]


class State(eqx.Module):
    """Each parameter is an attribute too, as in `state.location`.

    The names in both dictionaries are written to saved fits and checkpoints, so changing one needs a migration.
    """

    latent: Slots
    parameters: Parameters
    #: Step sizes and the like, which warm-up adapts. They change how fast a chain mixes, never what it samples.
    tuning: Tuning

    def __getattr__(self, name: str) -> Parameter:
        try:
            return self.__dict__["parameters"][name]
        except KeyError:
            raise AttributeError(f"this state has no parameter {name!r}") from None
