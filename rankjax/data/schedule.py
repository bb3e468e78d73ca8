"""Who met whom: whether opponents were matched, and the directions in which the data then links the items weakly.

The graph joins the items of each ranking. Its Laplacian L is such that x' L x is the sum, over the rankings, of the
squared departures of x from its mean in that ranking.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse import linalg as sparse_linalg

from rankjax.data.rankings import Rankings

_DIRECTIONS, _MOST_DENSE = 32, 400
# Opponents count as matched if the graph's spectral gap is under this share of a random graph's.
_MATCHED = 0.6


@dataclass(frozen=True)
class Directions:
    """The leading part of the pseudo-inverse of L, as basis diag(variance) basis', with a mean diagonal of 1."""

    #: Orthonormal (item, direction) columns.
    basis: np.ndarray
    variance: np.ndarray
    #: basis' L basis.
    information: np.ndarray


class Schedule:
    """Of rankings in which every item is compared."""

    def __init__(self, data: Rankings, item_set: np.ndarray) -> None:
        self._data, self._set, self._count = data, item_set, len(data.items)
        self._free = self._count - int(item_set.max()) - 1

    @property
    def matched(self) -> bool:
        """Whether items met their own kind far more than random draws of opponents would have them do."""
        data = self._data
        if data.below or self._free < 5 or data.length.min() > np.bincount(self._set).max() / 2:
            return False
        self._build()
        # The gap of a random graph in which each item has d opponents is 1 - 2 sqrt(d - 1) / d (Friedman, 2008).
        meetings = np.average(np.bincount(data.item), weights=self._degree)
        opponents = max(min(meetings, self._count / (self._set.max() + 1) - 1), 2)
        usual = max(1 - 2 * np.sqrt(opponents - 1) / opponents, 0.1)
        return bool(self._smoothest(1, 0.01)[0][0] < _MATCHED * usual)

    def directions(self) -> Directions:
        self._build()
        strength, vectors = self._smoothest(min(_DIRECTIONS, self._free), 1e-5)
        vectors = vectors / np.sqrt(self._degree * np.maximum(strength, 1e-12)[:, None]).T
        vectors -= self._set_means(vectors, np.ones(self._count))
        basis, deviation, _ = linalg.svd(vectors, full_matrices=False)
        return Directions(basis, deviation**2 * self._count / (deviation @ deviation), basis.T @ self._times(basis))

    def _build(self) -> None:
        data = self._data
        share = np.sqrt(data.weight / data.length)[data.row]
        #: L = diag(total) - members' members.
        self._members = sparse.csr_array((share, data.item, data.start), shape=(len(data), self._count))
        self._total = np.bincount(data.item, data.weight[data.row], self._count)
        self._degree = np.maximum(self._total - np.bincount(data.item, share**2, self._count), 1e-9)
        self._pairs = None
        if data.length.astype(float) @ data.length < 20 * len(data.item) or self._count <= _MOST_DENSE:
            self._pairs = sparse.csr_array(sparse.diags_array(self._total) - self._members.T @ self._members)

    def _times(self, vectors: np.ndarray) -> np.ndarray:
        if self._pairs is not None:
            return self._pairs @ vectors
        return self._total[:, None] * vectors - self._members.T @ (self._members @ vectors)

    def _set_means(self, vectors: np.ndarray, weight: np.ndarray) -> np.ndarray:
        shares = sparse.csr_array((weight / np.bincount(self._set, weight)[self._set], (self._set, range(self._count))))
        return (shares @ vectors)[self._set]

    def _smoothest(self, count: int, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
        """The least eigenvalues of D^(-1/2) L D^(-1/2), for D = diag(L), apart from each set's 0; and their vectors."""
        root, size = np.sqrt(self._degree)[:, None], self._count
        level = sparse.csr_array((root[:, 0], (self._set, np.arange(size))))
        level = sparse.csr_array(level / np.sqrt(np.bincount(self._set, self._degree))[:, None])

        def constant(vectors: np.ndarray) -> np.ndarray:
            return level.T @ (level @ vectors)

        def normalised(vectors: np.ndarray) -> np.ndarray:
            """The other eigenvalues are at most 2, so each set's 0 is moved out of their way to 3."""
            return self._times(vectors / root) / root + 3 * constant(vectors)

        if size <= _MOST_DENSE:
            return linalg.eigh(normalised(np.eye(size)), subset_by_index=(0, count - 1))
        options = {"k": count, "which": "LA", "tol": tolerance, "v0": np.random.default_rng(0).normal(size=size)}
        if count > 1 and self._pairs is not None and size * _bandwidth(self._pairs) ** 2 < 1e10:
            # On a long chain the eigenvalues crowd near 0, where only the inverse tells them apart. It is sparse there.
            solve = sparse_linalg.factorized(sparse.csc_array(self._pairs + sparse.diags_array(1e-10 * self._degree)))

            def inverse(vector: np.ndarray) -> np.ndarray:
                solved = root[:, 0] * solve(root[:, 0] * (vector - constant(vector)))
                return solved - constant(solved)

            values, vectors = sparse_linalg.eigsh(
                sparse_linalg.LinearOperator((size, size), inverse, dtype=float), **options
            )
            return 1 / values, vectors
        mirrored = sparse_linalg.LinearOperator(
            (size, size), lambda x: 3 * x - normalised(x[:, None])[:, 0], dtype=float
        )
        values, vectors = sparse_linalg.eigsh(mirrored, **options)
        return 3 - values, vectors


def _bandwidth(matrix: sparse.csr_array) -> float:
    place, entries = np.argsort(csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True)), matrix.tocoo()
    return float(np.abs(place[entries.row] - place[entries.col]).max())
