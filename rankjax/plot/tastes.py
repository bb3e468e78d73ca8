"""Figures of who likes what: camps, segments, and the items that are liked together."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rankjax.data.errors import InputError
from rankjax.plot import canvas
from rankjax.plot.canvas import BLUE, GREY, SMALL, Target
from rankjax.results.fit import Fit

# Past so many items, a figure of segments has those on which they differ most, and the map names the outermost.
_ROWS, _NAMED = 25, 30
_FAVOURITES = 5


def camps(fit: Fit, ax: Target = None) -> Figure:
    """Each camp's share with its 95% interval, beside its favourites."""
    if len(table := fit.camps) < 2:
        raise InputError("this figure needs several camps: fit Thurstonian.tastes(camps=...)")
    figure, ax = canvas.row_panel(ax, [f"camp {camp}" for camp in table["camp"]], 0.55)
    figure.set_figwidth(canvas.WIDTH + 1)
    rows, count = np.arange(len(table)), min(_FAVOURITES, len(fit.placed) // 2)
    ax.barh(rows, 100 * table["share"], 0.6, color=[(canvas.COLOURS[at % 6], 0.6) for at in rows])
    ax.hlines(rows, 100 * table["share_low"], 100 * table["share_high"], color="black", linewidth=1.2)
    ax.grid(False, axis="y")
    for row, (_, own) in enumerate(fit.by("camp").groupby("segment")):
        names = canvas.distinct(own["item"].tolist(), 26)
        shown = count if sum(map(len, names[:count])) < 48 else min(count, 2)
        words = f"First: {', '.join(names[:shown])}\nLast: {names[-1]}"
        ax.text(1.03, row, words, transform=ax.get_yaxis_transform(), va="center", fontsize=SMALL - 0.5)
    ax.set_xlabel("% of rankers, with a 95% interval", fontsize=SMALL)
    return figure


def segments(fit: Fit, division: str, ax: Target = None, *, top: int | None = None) -> Figure:
    """Each item's location in each segment, with 95% intervals. Of many items, the `top` on which they differ most."""
    table = fit.by(division)
    location, sd = (table.pivot(index="item", columns="segment", values=x) for x in ("location", "location_sd"))
    names = table["segment"].unique()
    kept = set((location.max(axis=1) - location.min(axis=1)).nlargest(top or _ROWS).index)
    items = [name for name in fit.consensus if name in kept]
    figure, ax = canvas.row_panel(ax, items, max(0.075 * len(names), 0.24))
    figure.set_figheight(figure.get_figheight() + 0.3 + 0.2 * (len(names) // 3))
    handles, ax_rows = [], np.arange(len(items))
    for at, (name, offset) in enumerate(zip(names, np.linspace(-0.33, 0.33, len(names) + 2)[1:-1] * 1.2, strict=True)):
        middle, reach, colour = location.loc[items, name], 1.96 * sd.loc[items, name], canvas.COLOURS[at % 6]
        ax.hlines(ax_rows + offset, middle - reach, middle + reach, color=colour, linewidth=1)
        marker, face = canvas.MARKERS[at % 6], colour if at < 6 else "white"
        handles += ax.plot(middle, ax_rows + offset, marker, color=colour, markerfacecolor=face, markersize=4)
    ax.grid(False, axis="y")
    for row in ax_rows[::2]:
        ax.axhspan(row - 0.5, row + 0.5, color="0.96", zorder=0)
    labels = [f"camp {name}" if division == "camp" else name for name in names]
    canvas.legend(ax, handles, labels, 3 if max(len(str(x)) for x in labels) < 16 else 2)
    cut = f"\nThe {len(items)} of {len(location)} items that differ most" if len(items) < len(location) else ""
    ax.set_xlabel(f"Location (higher is earlier), with 95% intervals{cut}", fontsize=SMALL)
    return figure


def taste_map(fit: Fit, ax: Target = None) -> Figure:
    """The items on the two main axes of taste. Those that lie in one direction are liked by the same rankers."""
    correlation = fit.correlations().dropna(how="all").dropna(axis=1, how="all").fillna(0)
    strength, axes = (x[..., :-3:-1] for x in np.linalg.eigh(correlation))
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), [0, 1]])
    place = pd.DataFrame(axes * np.sqrt(np.maximum(strength, 0)), correlation.index)
    figure, ax = canvas.panel(ax, 4.8)
    reach = 1.35 * float(place.abs().to_numpy().max())
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), xticks=[], yticks=[])
    ax.axhline(0, color="0.85", linewidth=0.8)
    ax.axvline(0, color="0.85", linewidth=0.8)
    ax.plot(place[0], place[1], "o", color="0.75", markersize=3)
    ax.set_xlabel(f"First axis of taste ({strength[0] / len(place):.0%} of the variation)", fontsize=SMALL)
    ax.set_ylabel(f"Second axis of taste ({strength[1] / len(place):.0%})", fontsize=SMALL)
    named = place.assign(name=canvas.distinct(place.index.tolist(), 24)).iloc[np.argsort(-np.hypot(place[0], place[1]))]
    if (shown := _name_points(ax, named[[0, 1]].to_numpy() / reach, named["name"].tolist())) < len(place):
        ax.set_title(f"{shown} of {len(place):,} items are named", fontsize=SMALL, loc="right", color=GREY)
    return figure


def _name_points(ax: Axes, points: np.ndarray, names: Sequence[str]) -> int:
    """Each in turn, where it covers no point or name, up to a limit. Both axes run from -1 to 1. Gives their number."""
    line, letter = 0.065, 0.026
    taken = [(x - 0.012, x + 0.012, y - 0.012, y + 0.012) for x, y in points]
    for (x, y), name in zip(points, names, strict=True):
        width = letter * len(name)
        for step, side in (
            (step, side) for step in (0, 1, -1, 2, -2, 3, -3) for side in (np.sign(x) or 1, -np.sign(x))
        ):
            left, middle = x + 0.025 * side - width * (side < 0), y + step * line
            box = (left, left + width, middle - line / 2, middle + line / 2)
            free = not any(box[0] < b[1] and b[0] < box[1] and box[2] < b[3] and b[2] < box[3] for b in taken)
            if free and max(map(abs, box)) < 1 and len(taken) - len(points) < _NAMED:
                own, there = ((x + 1) / 2, (y + 1) / 2), ((x + 0.025 * side + 1) / 2, (middle + 1) / 2)
                ax.text(
                    *there,
                    name,
                    transform=ax.transAxes,
                    ha="left" if side > 0 else "right",
                    va="center",
                    size=SMALL - 1,
                )
                ax.plot(*own, "o", transform=ax.transAxes, color=BLUE, markersize=4)
                if step:
                    ax.plot(*zip(own, there, strict=True), transform=ax.transAxes, color="0.7", linewidth=0.5)
                taken.append(box)
                break
    return len(taken) - len(points)
