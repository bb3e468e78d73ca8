"""Figures of the rankers."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure
from scipy import stats

from rankjax.models.predictive import evenly
from rankjax.plot import canvas
from rankjax.plot.canvas import BLUE, GREY, ORANGE, SMALL, Target
from rankjax.results import summary
from rankjax.results.fit import Fit
from rankjax.truth import Truth, measure

_NAMED, _POINTS = 45, 1500


def noises(fit: Fit, ax: Target = None) -> Figure:
    """Each ranker's noise with its 95% interval, lowest first. Many rankers become a curve, without names."""
    canvas.require(fit, "noise" in fit.estimate.rankers, "noise")
    found, label = fit.estimate.rankers, f"Noise (lower is {summary.low_noise_is(fit)})"
    order = np.argsort(found["noise"])
    shown = evenly(len(order), 300)
    noise, low, high = (found[f"noise{end}"][order[shown]] for end in ("", "_low", "_high"))
    if len(order) <= _NAMED:
        figure, ax = canvas.row_panel(ax, fit.rankers["ranker"].to_numpy()[order])
        canvas.intervals(ax, noise, low, high)
        ax.set_xlabel(f"{label}, with a 95% interval", fontsize=SMALL)
        canvas.plain_log(ax, "x")
        return figure
    figure, ax = canvas.panel(ax)
    ax.vlines(shown + 1, low, high, color=canvas.SKY, linewidth=min(200 / len(shown), 2))
    ax.plot(shown + 1, noise, color=BLUE, linewidth=2)
    some = f" for {len(shown)} of them" if len(shown) < len(order) else ""
    ax.set_xlabel(f"{summary.who(fit).capitalize()}s in order of noise, with 95% intervals{some}", fontsize=SMALL)
    ax.set_ylabel(label, fontsize=SMALL)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.locator_params(axis="x", nbins=5)
    canvas.plain_log(ax, "y")
    return figure


def distances(fit: Fit, truth: Truth, ax: Target = None) -> Figure:
    """Kendall distances to a true order, as in Lee et al.: the rankers', the posterior's, Borda's and chance's."""
    found, (figure, ax) = measure(fit, truth), canvas.panel(ax)
    pairs, people = found.pairs, found.rankers["distance"]
    width = -(-(pairs + 1) // 60)
    edges = np.arange(0, pairs + width + 1, width) - 0.5

    def shares(values: Any) -> np.ndarray:
        return np.histogram(values, edges)[0] / len(values)

    # Under chance, each item in turn is put ahead of a uniform number of those before it.
    sizes = found.sets["items"].to_numpy()
    deviation = np.sqrt(np.sum(sizes * (sizes - 1.0) * (2 * sizes + 5)) / 72)
    chance = np.diff(stats.norm.cdf(edges, pairs / 2, deviation))
    if pairs <= 500:
        exact = np.ones(1)
        for choices in (count for size in sizes for count in range(2, size + 1)):
            exact = np.convolve(exact, np.full(choices, 1 / choices))
        chance = np.histogram(np.arange(pairs + 1), edges, weights=exact)[0]
    handles = {
        "rankers": ax.stairs(shares(people), edges, fill=True, color="0.8"),
        "chance": ax.plot((edges[1:] + edges[:-1]) / 2, chance, color=GREY, linestyle=":")[0],
        f"Borda count ({found.borda})": ax.axvline(found.borda, color=ORANGE, linestyle="--", linewidth=2, zorder=3),
        f"consensus ({found.consensus})": ax.axvline(found.consensus, color=BLUE, linewidth=2),
    }
    if found.draws is not None:
        handles["its posterior"] = ax.stairs(shares(found.draws), edges, fill=True, color=(BLUE, 0.35))
    canvas.legend(ax, list(handles.values()), handles)
    ax.set_xlim(-0.5 - pairs / 50, pairs + 0.5)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(8, integer=True))
    ax.set_xlabel("Pairs in the wrong order (Kendall distance to the truth)", fontsize=SMALL)
    ax.set_ylabel("Share", fontsize=SMALL)
    return figure


def noise_accuracy(fit: Fit, truth: Truth, ax: Target = None) -> Figure:
    """Each ranker's noise, found without the truth, against their share of pairs that are right, as in Lee et al."""
    canvas.require(fit, "noise" in fit.estimate.rankers, "noise")
    noise, accuracy = (
        fit.estimate.rankers["noise"],
        measure(fit, truth).rankers["accuracy"].to_numpy(),
    )
    shown, (figure, ax) = evenly(len(noise), _POINTS), canvas.panel(ax)
    ax.plot(noise[shown], accuracy[shown], "o", color=BLUE, alpha=0.5, markersize=4, markeredgewidth=0)
    if np.ptp(accuracy) > 0:
        some = f"; {len(shown):,} of {len(noise):,} rankers shown" if len(shown) < len(noise) else ""
        title = f"Rank correlation {stats.spearmanr(noise, accuracy).statistic:.2f}{some}"
        ax.set_title(title, fontsize=SMALL, loc="right", color=GREY)
    ax.set_xlabel(f"Noise (lower is {summary.low_noise_is(fit)})", fontsize=SMALL)
    ax.set_ylabel("Pairs in the true order", fontsize=SMALL)
    ax.set_ylim(min(accuracy.min(), 0.5) - 0.02, 1.02)
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1, 0))
    canvas.plain_log(ax, "x")
    return figure
