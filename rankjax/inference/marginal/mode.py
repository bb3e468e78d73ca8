"""The modes of a density, and its normal approximation at each."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from rankjax.inference.marginal.evaluation import GRADIENT, Evaluator

# Differences for the curvature reach so many standard deviations to each side.
_STEP = 0.7
# A mode whose density is lower than the highest by this much, in logarithms, holds no mass worth sampling.
_NEGLIGIBLE = 10.0


class Mode(NamedTuple):
    position: np.ndarray
    #: A lower-triangular root of the covariance.
    factor: np.ndarray
    value: float


def find_modes(evaluator: Evaluator, starts: np.ndarray, scale: np.ndarray) -> list[Mode]:
    """The different modes that these starts lead to, highest first. `scale` guesses the standard deviations."""

    def climb(start: np.ndarray) -> Mode:
        def heads_for_first(point: np.ndarray) -> bool:
            return bool(np.linalg.norm(point - starts[0]) < 0.7 * np.linalg.norm(point - start))

        return _climb(evaluator, Mode(start, np.diag(scale), -np.inf), heads_for_first)

    climbed = evaluator.in_parallel(climb, list(starts), 0)
    modes: list[Mode] = []
    for found in sorted(climbed, key=lambda mode: -mode.value):
        if np.isfinite(found.value) and not any(found.value < x.value - _NEGLIGIBLE or _near(found, x) for x in modes):
            found = settled(evaluator, found)
            modes += [] if any(_near(found, other) for other in modes) else [found]
    return sorted(modes, key=lambda mode: -mode.value)


def settled(evaluator: Evaluator, mode: Mode) -> Mode:
    """From near a mode: measure the curvature, and climb again with it, until both stay as they are."""
    for _ in range(6):
        steps = _STEP * np.vstack([mode.factor.T, -mode.factor.T, 0 * mode.position])
        found = evaluator.in_parallel(evaluator.gradient, list(mode.position + steps), GRADIENT)
        slopes, size = np.array([gradient for _, gradient in found]) @ mode.factor, len(mode.position)
        curvature = (slopes[size:-1] - slopes[:size]) / (2 * _STEP)
        strength, directions = np.linalg.eigh((curvature + curvature.T) / 2)
        root = directions / np.sqrt(np.maximum(np.abs(strength), 1e-3))
        remaining, root = root.T @ slopes[-1], mode.factor @ root
        mode = Mode(mode.position, triangular(root), found[-1][0])
        if remaining @ remaining < 0.1 and 0.003 < strength.min() <= strength.max() < 10:
            return mode._replace(position=mode.position + root @ remaining)
        mode = _climb(evaluator, mode)
    return mode


def _near(mode: Mode, other: Mode) -> bool:
    distance = linalg.solve_triangular(other.factor, mode.position - other.position, lower=True)
    return bool(distance @ distance < 25 + len(distance))


def _climb(evaluator: Evaluator, start: Mode, give_up: Callable[[np.ndarray], bool] = lambda _: False) -> Mode:
    """By L-BFGS, in the coordinates in which the start's covariance is the identity."""
    first, slope = evaluator.gradient(start.position)
    if not np.isfinite(first):
        return start._replace(value=-np.inf)
    # Its first step has length 1, and with millions of rankings the mode may be thousands of standard deviations away.
    newton = slope @ start.factor
    reach = max(np.linalg.norm(newton) / max(2 * np.abs(start.factor @ newton).max(), 1), 1)

    def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = (
            evaluator.gradient(start.position + reach * start.factor @ step) if step.any() else (first, slope)
        )
        # The line search needs a finite value to retreat from.
        return (first - value) / reach**2 if np.isfinite(value) else 1e3, -gradient @ start.factor / reach

    def watch(step: np.ndarray) -> None:
        if give_up(start.position + reach * start.factor @ step):
            raise StopIteration

    size = len(start.position)
    options = {"gtol": 0.1 / reach, "ftol": 1e-15, "maxcor": 30, "maxfun": 80 + size, "maxls": 10}
    found = optimize.minimize(loss, np.zeros(size), jac=True, method="L-BFGS-B", callback=watch, options=options)
    position = start.position + reach * start.factor @ found.x
    variance, directions = np.linalg.eigh(found.hess_inv.todense())
    root = start.factor @ directions * np.sqrt(np.clip(variance, 1e-4, 100))
    return Mode(position, triangular(root), -np.inf if give_up(position) else first - found.fun * reach**2)


def triangular(root: np.ndarray) -> np.ndarray:
    """The lower-triangular root of the same covariance."""
    return np.linalg.qr(root.T).R.T
