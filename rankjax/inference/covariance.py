"""The covariance of a maximum-likelihood estimate, as a factor and independent errors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

_DRAWS = 2000
#: The least curvature, for each ranking, of a direction that the data determines.
_FLAT = 2e-4

Linear = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Covariance:
    """F F' + diag(independent^2), for the (parameter, direction) `factor` F."""

    factor: np.ndarray
    #: 0 unless there are too many parameters for a whole factor.
    independent: np.ndarray
    #: (parameter, direction) functions whose covariance with everything is exact. Draws keep them so.
    exact: np.ndarray
    #: The parameters along which the likelihood is flat.
    flat: np.ndarray

    def errors(self, report: Linear = lambda change: change) -> np.ndarray:
        """Standard errors of a linear map of (..., parameter) changes, which may mix in only exact parameters."""
        return np.sqrt((report(self.factor.T) ** 2).sum(axis=0) + report(self.independent) ** 2)

    def scaled(self, ratio: np.ndarray) -> "Covariance":
        """With each parameter's errors multiplied by its ratio."""
        return Covariance(
            self.factor * ratio[:, None], self.independent * ratio, self.exact / ratio[:, None], self.flat
        )

    def times(self, values: np.ndarray) -> np.ndarray:
        return self.factor @ (self.factor.T @ values) + self.independent**2 * values

    def sample(self, generator: np.random.Generator) -> np.ndarray:
        """(1, draw, parameter) departures from the optimum."""
        size, factor = len(self.factor), self.factor.T.astype(np.float32)
        count = int(np.clip(2**25 // size, 200, _DRAWS))
        normal = generator.standard_normal((1, count, len(factor)), np.float32)
        if not self.independent.any():
            return normal @ factor
        errors = generator.standard_normal((1, count, size), np.float32) * np.float32(self.independent)
        return errors + (normal - errors @ np.float32(self.exact)) @ factor if len(factor) else errors


def from_precision(precision: np.ndarray, count: np.ndarray, least: np.ndarray, centred: Linear) -> Covariance:
    """From a whole matrix, which is overwritten.

    `count` is the weight of the rankings that involve each parameter, and `least` the precision that its prior gives
    it at least. `centred` projects out the shifts that the likelihood cannot see.
    """
    unit, size = count**-0.5, len(count)
    precision *= unit[:, None] * unit[None]
    # Where the fit is nowhere flat, Cholesky's factor serves, at a tenth of the cost.
    if not linalg.lapack.spotrf(precision.astype(np.float32) - _FLAT * np.eye(size, dtype=np.float32))[1]:
        inverse = linalg.lapack.dtrtri(linalg.cholesky(precision, check_finite=False), overwrite_c=True)[0]
        factor, flat = unit[:, None] * inverse, np.zeros(size, bool)
    else:
        strength, direction = linalg.eigh(precision, driver="evd")
        floor = np.maximum(direction.T**2 @ (unit**2 * np.maximum(least, 1e-6)) / 10, 1e-12)
        factor = unit[:, None] * direction * np.maximum(strength, floor) ** -0.5
        flat = (direction[:, strength < _FLAT] ** 2).sum(axis=1) > 0.2 / size
    return Covariance(centred(factor.T).T, np.zeros(size), np.zeros((size, 0)), flat)


def from_products(variance: np.ndarray, along: np.ndarray, products: np.ndarray, exact: np.ndarray) -> Covariance:
    """From the diagonal, and the covariance times each row of `along`, which include the `exact` parameters."""
    strength, rotation = linalg.eigh(along @ products.T)
    root = rotation / np.sqrt(np.maximum(strength, 1e-30))
    factor = products.T @ root
    independent = np.where(exact, 0, np.sqrt(np.maximum(np.abs(variance) - (factor**2).sum(axis=1), 0)))
    return Covariance(factor, independent, along.T @ root, ~(variance > 0))
