"""The (item, ranker) table on which preferences are drawn, and the regression that they form."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

import equinox as eqx
from jaxtyping import Array, Float

from rankjax.inference.draws import Quantity
from rankjax.layout.lattice import Lattice
from rankjax.models.gibbs.parts import Rescaled
from rankjax.models.gibbs.state import Parameters, State, Tuning
from rankjax.runtime.random import Stream


class Table(NamedTuple):
    """The log-likelihood of adding x to a cell's mean is pull * x - precision * x^2 / 2."""

    #: One column stands for all, where every ranker saw every item with the same noise.
    precision: Float[Array, "item #ranker"]
    pull: Float[Array, "item ranker"]

    def moved(self, change: Float[Array, "item ranker"]) -> "Table":
        return Table(self.precision, self.pull - self.precision * change)


class Regressor(eqx.Module):
    """Adds the sum over its columns of coefficient[column, item] * design[column, ranker].

    Each item's coefficients are normal with a mean of 0.
    """

    #: The name of the parameter that holds the coefficients.
    name: ClassVar[str]
    axes: ClassVar[dict[str, str]]
    #: The coefficients are recorded if their name, after an underscore, is among these.
    quantities: ClassVar[dict[str, Quantity]]

    @abstractmethod
    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]: ...

    @abstractmethod
    def design(self, parameters: Parameters, lattice: Lattice) -> Float[Array, "column ranker"]:
        """0 for the rankers that are padding."""

    @abstractmethod
    def prior_precision(self, parameters: Parameters) -> Float[Array, "column column"]: ...

    @abstractmethod
    def moments(self, parameters: Parameters) -> tuple[Float[Array, " column"], Float[Array, "column column"]]:
        """The mean of a new ranker's design, and its covariance within a camp."""

    @abstractmethod
    def rescale(self, state: State, log_factor: Array) -> Rescaled: ...
