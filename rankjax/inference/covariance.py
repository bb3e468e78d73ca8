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
        changes = report(self.factor.T)
        return np.sqrt(np.einsum("dp,dp->p", changes, changes) + report(self.independent) ** 2)

    def scaled(self, ratio: np.ndarray) -> "Covariance":
        """With each parameter's errors multiplied by its ratio."""
        if (ratio == 1).all():
            return self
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


def from_precision(precision: np.ndarray, count: np.ndarray, least: np.ndarray, shifts: np.ndarray) -> Covariance:
    """From a whole matrix, which is overwritten, and whose floating-point type is that of the work.

    `count` is the weight of the rankings that involve each parameter, and `least` the precision that its prior gives
    it at least. The orthonormal columns of `shifts` are the directions that the likelihood cannot see.
    """
    # LAPACK works in place on a matrix that is stored by columns. It reads the upper triangle alone.
    matrix, size = precision.T, len(count)
    unit, shifts = (count**-0.5).astype(matrix.dtype), shifts.astype(matrix.dtype)
    symm, syr2k, gemm = linalg.get_blas_funcs(("symm", "syr2k", "gemm"), (matrix,))
    # For P = I - S S', P M P + c S S' = M - S X' - X S', where X = M S - S (S' M S + c I) / 2.
    # Any curvature c will do along the shifts, which are projected out again. Little keeps the matrix well scaled.
    pull = symm(1, matrix, shifts)
    pull -= (shifts @ (shifts.T @ pull) + np.median(count) / 4 * shifts) / 2
    matrix = syr2k(-1, shifts, pull, 1, matrix, overwrite_c=True)
    matrix *= unit[:, None]
    matrix *= unit[None]
    # Where the fit is nowhere flat, Cholesky's factor serves, at a tenth of the cost.
    factor, flat = _inverse_root(matrix), np.zeros(size, bool)
    if factor is None:
        strength, direction = linalg.eigh(matrix.astype(float), lower=False, driver="evd")
        floor = np.maximum(direction.T**2 @ (np.maximum(least, 1e-6) / count) / 10, 1e-12)
        factor = (direction * np.maximum(strength, floor) ** -0.5).astype(matrix.dtype)
        flat = (direction[:, strength < _FLAT] ** 2).sum(axis=1) > 0.2 / size
    factor *= unit[:, None]
    factor = gemm(-1, shifts, gemm(1, shifts, factor, trans_a=True), 1, factor, overwrite_c=True)
    return Covariance(factor.astype(float, copy=False), np.zeros(size), np.zeros((size, 0)), flat)


def _inverse_root(matrix: np.ndarray) -> np.ndarray | None:
    """The inverse of Cholesky's upper factor, if every eigenvalue is above `_FLAT`."""
    potrf, trtri = linalg.get_lapack_funcs(("potrf", "trtri"), (matrix,))
    root, failed = potrf(matrix)
    if failed:
        return None
    inverse = trtri(root, overwrite_c=True)[0]
    # The product of these two norms bounds 1 / the least eigenvalue, which usually spares a second factorisation.
    size = np.abs(inverse)
    if _FLAT * float(size.sum(axis=0).max()) * float(size.sum(axis=1).max()) < 1:
        return inverse
    return None if potrf(matrix - _FLAT * np.eye(len(matrix), dtype=matrix.dtype))[1] else inverse


def from_products(variance: np.ndarray, along: np.ndarray, products: np.ndarray, exact: np.ndarray) -> Covariance:
    """From the diagonal, and the covariance times each row of `along`, which include the `exact` parameters."""
    strength, rotation = linalg.eigh(along @ products.T)
    root = rotation / np.sqrt(np.maximum(strength, 1e-30))
    factor = products.T @ root
    independent = np.where(exact, 0, np.sqrt(np.maximum(np.abs(variance) - (factor**2).sum(axis=1), 0)))
    return Covariance(factor, independent, along.T @ root, ~(variance > 0))
