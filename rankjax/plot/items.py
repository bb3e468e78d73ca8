"""Figures with a row for each item."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from scipy import ndimage

from rankjax.data.errors import InputError
from rankjax.plot import canvas
from rankjax.plot.canvas import BLUE, GREY, SMALL, Target
from rankjax.results.fit import Fit
from rankjax.truth import Truth, measure

_EARLIER = "higher is earlier"


def consensus(fit: Fit, ax: Target = None, *, top: int | None = None, truth: Truth | None = None) -> Figure:
    """Each item's location with its 50% and 95% intervals, its 95% interval of ranks, and any true rank."""
    table, index = canvas.leading(fit, top)
    figure, ax = canvas.row_panel(ax, table["item"])
    low = high = table["location"]
    if fit.estimate.draws:
        low, lower, upper, high = np.quantile(canvas.locations(fit)[:, index], [0.025, 0.25, 0.75, 0.975], 0)
        ax.hlines(np.arange(len(table)), lower, upper, color=BLUE, linewidth=3.5)
        ranks = [
            f"{a}" if a == b else f"{a}\N{EN DASH}{b}"
            for a, b in zip(table["rank_low"], table["rank_high"], strict=True)
        ]
        _beside(ax, "rank", ranks, 0)
    if truth is not None:
        true = table["item"].map(measure(fit, truth).true_rank)
        found = table[true.notna()].groupby(fit.item_set[index][true.notna()]).cumcount() + 1
        cells = ["" if np.isnan(x) else f"{x:.0f}" for x in true]
        _beside(ax, "true", cells, 0, 1.14, marked=(true != found.reindex(true.index)).tolist())
    canvas.intervals(ax, table["location"], low, high)
    label = fit.estimate.location_is.capitalize()
    ax.set_xlabel(f"{label} ({_EARLIER}), with 50% and 95% intervals" if fit.estimate.draws else label, fontsize=SMALL)
    canvas.divide_sets(ax, table, fit)
    canvas.say_if_cut(ax, len(table), fit)
    return figure


def _beside(
    ax: canvas.Axes, heading: str, cells: list[str], offset: float, x: float = 1.02, marked: Sequence[bool] = ()
) -> None:
    """A column of text to the right of the rows, in which the marked cells stand out."""
    rows = [(at + offset, cell, bool(marked) and marked[at]) for at, cell in enumerate(cells)]
    for row, cell, bold in [(min(ax.get_ylim()) - 0.3, heading, False), *rows]:
        style: dict[str, Any] = {"color": canvas.RED, "fontweight": "bold"} if bold else {"color": GREY}
        ax.text(x, row, cell, transform=ax.get_yaxis_transform(), va="center", fontsize=SMALL - 1, **style)


def _ridges(ax: canvas.Axes, x: np.ndarray, height: np.ndarray) -> None:
    """A filled curve over each row, from (row, point) values."""
    base = np.arange(len(x))[:, None] + 0.3
    outline = np.stack([x, base - np.pad(height[:, 1:-1], ((0, 0), (1, 1)))], axis=2)
    ax.add_collection(PolyCollection(list(outline), facecolor=(BLUE, 0.35), edgecolor=BLUE, linewidth=0.8))
    ax.autoscale(axis="x")
    ax.grid(False, axis="y")
    ax.set_ylim(len(x) - 0.4, -1.1)


def locations(fit: Fit, ax: Target = None, *, top: int | None = None) -> Figure:
    """The posterior distribution of each item's location, as in Lee et al."""
    table, index = canvas.leading(fit, top)
    draws = canvas.locations(fit)[:, index].T
    figure, ax = canvas.row_panel(ax, table["item"], 0.3 if len(table) < 30 else canvas.ROW)
    low, high = np.quantile(draws, [0.005, 0.995], axis=1)
    edges = np.linspace(low - (high - low) / 8 - 1e-6, high + (high - low) / 8 + 1e-6, 81).T
    counts = np.array([np.histogram(values, bins)[0] for values, bins in zip(draws, edges, strict=True)], float)
    density = ndimage.gaussian_filter1d(counts, 2.2, axis=1)
    _ridges(ax, (edges[:, 1:] + edges[:, :-1]) / 2, 0.95 * density / density.max(axis=1, keepdims=True))
    ax.set_xlabel(f"Posterior of the location ({_EARLIER})", fontsize=SMALL)
    canvas.divide_sets(ax, table, fit)
    canvas.say_if_cut(ax, len(table), fit)
    return figure


def utilities(fit: Fit, ax: Target = None, *, top: int | None = None) -> Figure:
    """Each item's distribution of utility, and the chance that it comes before the next, as in Mao et al.

    A wide distribution marks an item that divides opinion.
    """
    table, _ = canvas.leading(fit, top)
    if "scale" not in table:
        raise InputError("this figure needs a scale for each item: fit normal-rum, or thurstonian with noise 'item'")
    figure, ax = canvas.row_panel(ax, table["item"], 0.36 if len(table) < 30 else canvas.ROW)
    location, scale, z = table["location"].to_numpy(), table["scale"].to_numpy(), np.linspace(-3.3, 3.3, 81)
    peak = 1.2 * np.maximum(scale.min() / scale, 0.25)
    _ridges(ax, location[:, None] + scale[:, None] * z, peak[:, None] * np.exp(-(z**2) / 2))
    ax.vlines(location, np.arange(len(table)) + 0.3, np.arange(len(table)) + 0.3 - peak, BLUE, "--", linewidth=0.8)
    ahead = np.diag(fit.pairwise(table["item"].tolist()).to_numpy(), 1)
    joined = np.diff(table["set"]) == 0 if "set" in table else np.ones(len(ahead), bool)
    _beside(ax, "P(before\nthe next)", [f"{p:.3f}" if same else "" for p, same in zip(ahead, joined, strict=True)], 0.5)
    ax.set_xlabel(f"Utility ({_EARLIER})", fontsize=SMALL)
    canvas.divide_sets(ax, table, fit)
    canvas.say_if_cut(ax, len(table), fit)
    return figure


def priors(fits: Mapping[str, Fit], ax: Target = None, *, top: int | None = None) -> Figure:
    """Each item's location under several named priors or models, as in Johnson et al."""
    first = next(iter(fits.values()))
    table, _ = canvas.leading(first, top)
    figure, ax = canvas.row_panel(ax, table["item"], 0.25)
    handles = []
    for at, (fit, offset) in enumerate(
        zip(fits.values(), np.linspace(-0.25, 0.25, len(fits)) * (len(fits) > 1), strict=True)
    ):
        location = fit.items.set_index("item")["location"].reindex(table["item"])
        style = {"marker": canvas.MARKERS[at % 6], "color": canvas.COLOURS[at % 6], "markersize": 4}
        handles += ax.plot(location, np.arange(len(table)) + offset, linestyle="", **style)  # type: ignore[arg-type]
    canvas.legend(ax, handles, fits, 2)
    canvas.divide_sets(ax, table, first)
    ax.tick_params(top=False, labeltop=False)
    cut = f"; the first {len(table)} items" if len(table) < len(first.placed) else ""
    ax.set_xlabel(f"Location ({_EARLIER}){cut}", fontsize=SMALL)
    return figure


def effects(fit: Fit, ax: Target = None) -> Figure:
    """What one standard deviation of each feature adds to a utility, with a 95% interval."""
    canvas.require(fit, fit.estimate.effects, "effect")
    figure, ax = canvas.row_panel(ax, fit.effects["feature"])
    ax.axvline(0, color=GREY, linewidth=0.8)
    canvas.intervals(ax, *(fit.effects[f"effect{end}"] * fit.effects["feature_sd"] for end in ("", "_low", "_high")))
    ax.set_xlabel("Effect of one standard deviation, with a 95% interval", fontsize=SMALL)
    return figure
