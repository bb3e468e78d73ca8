"""How far a density's numerical integrals are off, and how to refine them."""

from collections.abc import Sequence

import numpy as np

from rankjax.inference.convergence import MAX_ERROR
from rankjax.inference.marginal.evaluation import TRIFLE, Density, Evaluator

#: The error of an integral that could not be computed.
UNKNOWN = 1e9


def error(evaluator: Evaluator, points: np.ndarray, *, grid: bool = True) -> float:
    """The standard deviation, over some of these draws, of what refining the nodes and the grid changes in the density.

    An integral that is far off may not vary with the draws at all, so a fifth of the largest change counts too.
    """
    if (finer := evaluator.density.finer(grid=grid)) is None:
        return UNKNOWN
    count = int(np.clip(0.3 * TRIFLE / finer.cost, 12, 256))
    points = points[np.linspace(0, len(points) - 1, count).astype(int)]
    coarse, fine = (
        np.array(each.each(points, lambda _, value, extras: np.append(value, extras.terms)))
        for each in (evaluator, evaluator.of(finer))
    )
    if not np.isfinite([coarse, fine]).all():
        return UNKNOWN
    return float(max(np.std((fine - coarse)[:, 0], ddof=1), np.abs(fine - coarse)[:, 1:].mean(axis=0).max() / 5))


def refined(evaluator: Evaluator, points: np.ndarray, errors: Sequence[float]) -> Density | None:
    """The next density, given the errors of all so far, or None if refining is of no use.

    Where evaluations are dear, it refines only what is at fault.
    """
    density, last = evaluator.density, errors[-1]
    # Where a ranking is too improbable for the grid, refining hardly helps.
    hopeless = len(errors) > 2 and last > 2 * MAX_ERROR and last >= errors[-3] / 2
    if (finer := density.finer()) is None or finer.finer() is None or hopeless:
        return None
    if finer.cost * 1000 <= 3 * TRIFLE:
        return finer
    by_nodes = error(evaluator, points, grid=False)
    return density.finer(grid=by_nodes < 0.8 * last, nodes=by_nodes > 0.3 * last) or finer
