"""The verdict on whether chains have converged."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rankjax.inference.diagnostics import Diagnostics, diagnose
from rankjax.inference.draws import Quantity
from rankjax.inference.moments import Summary

MAX_RHAT, MIN_ESS = 1.01, 400
#: Refining a density's integrals may change its logarithm by a constant, and about that by this standard deviation.
#: No posterior mean can then be off by more than as many of its own standard deviations.
MAX_ERROR = 0.05

# Among thousands of quantities, such as the rankers' noises, some miss the limits above by chance. Of those,
# this share must meet looser limits, and none may be far off.
_SHARE, _MAX_RHAT_OF_MANY, _MIN_ESS_OF_MANY, _FAR_OFF = 0.99, 1.05, 100, 1.2


@dataclass(frozen=True)
class Verdict:
    #: What stands in the way of convergence, by the name of the quantity. Empty if nothing does.
    problems: dict[str, str]
    #: The effective sample size that is needed, as a multiple of what there is.
    shortfall: float
    figures: dict[str, float]
    #: Whether each chain has settled, but not where the others have.
    apart: bool


def judge(
    get: Callable[[str], np.ndarray],
    quantities: dict[str, Quantity],
    summaries: dict[str, Summary],
    *,
    final: bool,
) -> Verdict:
    """Judge the quantities of which each value must pass and then, if they do or it is `final`, the others."""
    few, many = ([name for name, x in quantities.items() if x.judged == kind] for kind in ("each", "most"))
    strict = {name: _diagnose(get(name)) for name in few}
    rhat = {name: float(found.rhat.max()) for name, found in strict.items()}
    ess = {name: float(found.ess.min()) for name, found in strict.items()}
    figures = {"rhat_max": max(rhat.values()), "ess_min": min(ess.values())}
    problems = {
        name: f"{name} has R-hat {rhat[name]:.3f} and an effective size of {ess[name]:.0f} "
        f"(needed: under {MAX_RHAT}, over {MIN_ESS})"
        for name in strict
        if rhat[name] >= MAX_RHAT or ess[name] <= MIN_ESS
    }
    shortfall = max(MIN_ESS / figures["ess_min"], (figures["rhat_max"] - 1) / (MAX_RHAT - 1))
    for name in many if final or not problems else ():
        summary = summaries.get(name)
        found = (
            _diagnose(get(name))
            if summary is None
            else Diagnostics(*map(np.ravel, (summary.rhat, summary.ess, summary.ess)))
        )
        figures |= {
            f"{name}_rhat_max": float(found.rhat.max()),
            f"{name}_ess_min": float(found.ess_bulk.min()),
        }
        passed = (found.rhat < _MAX_RHAT_OF_MANY) & (found.ess_bulk > _MIN_ESS_OF_MANY)
        if passed.mean() < _SHARE or found.rhat.max() >= _FAR_OFF:
            problems[name] = (
                f"{name} has R-hat over {_MAX_RHAT_OF_MANY} or an effective size under {_MIN_ESS_OF_MANY} "
                f"for {(~passed).sum():,} of {len(passed):,} values (largest R-hat {found.rhat.max():.2f})"
            )
            shortfall = max(shortfall, 1.5)
    worst = max(rhat, key=rhat.__getitem__)
    return Verdict(problems, shortfall, figures, rhat[worst] > _FAR_OFF and _each_settled(get(worst), strict[worst]))


def _each_settled(draws: np.ndarray, together: Diagnostics) -> bool:
    """Whether, for the value that the chains agree on least, each is stationary and mixes well on its own."""
    values = draws.reshape(*draws.shape[:2], -1)[:, :, together.rhat.argmax()]
    alone = diagnose(values.T[None])
    return len(values) > 1 and bool(np.median(alone.rhat) < _MAX_RHAT_OF_MANY and np.median(alone.ess_bulk) > 50)


def _diagnose(draws: np.ndarray) -> Diagnostics:
    if not np.isfinite(draws).all():
        raise FloatingPointError("the sampler produced values that are not finite; check that the priors are proper")
    return diagnose(draws)
