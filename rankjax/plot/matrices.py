"""Figures of pairs: items against items, ranks or groups."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, colors, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rankjax.comparison import Comparison
from rankjax.data import pairs
from rankjax.plot import canvas
from rankjax.plot.canvas import SMALL, Target
from rankjax.results.fit import Fit
from rankjax.results.ranks import superiority

_CHANCES = (0, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)
_CHANCE_COLOURS = ("#D55E00", "#F8C88C", "#E3EEF7", "#ABD0E6", "#5BA3D0", "#206FB4", "#08306B")


def _matrix(
    ax: Axes, values: Any, rows: Sequence[Any], columns: Sequence[Any], *, size: float = SMALL, **style: Any
) -> Any:
    longest = 28 if size == SMALL else 20
    canvas.name_ticks(ax, "y", rows, longest=longest, size=size)
    canvas.name_ticks(ax, "x", columns, longest=min(longest, 20), size=size)
    ax.spines[:].set_visible(False)
    for draw, count in ((ax.axhline, len(rows)), (ax.axvline, len(columns))):
        for at in range(1, count) if count <= 40 else ():
            draw(at - 0.5, color="white", linewidth=0.6)
    return ax.imshow(values, aspect="auto", interpolation="none", **style)


def _square(target: Target, rows: int, columns: int, below: float) -> tuple[Figure, Axes]:
    height, width = np.clip(0.19 * np.array([rows, columns]), 1.6, 12).tolist()
    return canvas.panel(target, height + below, max(canvas.WIDTH, 0.8 * width + 2))


def _bar(image: Any, ax: Any, label: str, **keywords: Any) -> Any:
    bar = np.ravel(ax)[0].figure.colorbar(image, ax=ax, aspect=25, **keywords)
    bar.set_label(label, fontsize=SMALL)
    bar.ax.tick_params(labelsize=SMALL)
    bar.outline.set_visible(False)
    return bar


def rank_probabilities(fit: Fit, ax: Target = None, *, top: int | None = None) -> Figure:
    """The probability that each item has each rank in the consensus."""
    table, _ = canvas.leading(fit, top)
    last = min(max(len(table), int(table.get("rank_high", table["rank"]).max())), int(np.bincount(fit.item_set).max()))
    values = fit.rank_probabilities(table["item"].tolist()).to_numpy()[:, :last]
    figure, ax = _square(ax, len(table), min(last, len(table)), 0.8)
    image = _matrix(
        ax,
        values,
        table["item"].tolist(),
        [""],
        cmap="Blues",
        norm=colors.PowerNorm(0.6, 0, 1),
        extent=(0.5, last + 0.5, len(table) - 0.5, -0.5),
    )
    ax.xaxis.set_major_locator(ticker.MaxNLocator(12, integer=True))
    ax.xaxis.set_major_formatter("{x:.0f}")
    for row, column in np.argwhere(values >= 0.005) if last <= 12 else ():
        share = values[row, column]
        ax.text(
            column + 1,
            row,
            f"{100 * share:.0f}",
            ha="center",
            va="center",
            fontsize=SMALL - 1,
            color="white" if share > 0.45 else "black",
        )
    _bar(image, ax, "Probability", format=ticker.PercentFormatter(1, 0), shrink=min(1, 20 / len(table) + 0.1))
    ax.set_xlabel("Rank in the consensus", fontsize=SMALL)
    canvas.divide_sets(ax, table, fit, right=True)
    canvas.say_if_cut(ax, len(table), fit)
    return figure


def odds(fit: Fit, ax: Target = None, *, top: int | None = None) -> Figure:
    """Johnson et al.'s chart: the odds that each item is ahead of each later one. Dark pairs are in doubt."""
    table, index = canvas.leading(fit, top, of_each_set=False)
    ahead, item_set = superiority(fit.ranks[:, index]), fit.item_set[index]
    shown = np.triu(item_set[:, None] == item_set[None], 1)
    level = np.where(shown, np.searchsorted([0.9, 0.95, 0.975], ahead), np.nan)[:-1, 1:]
    figure, ax = _square(ax, len(table), len(table), 1.5)
    shades = colors.ListedColormap(["#08306B", "#3787C0", "#ABD0E6", "#F3E3B5"])
    image = _matrix(
        ax, level, table["item"].tolist()[:-1], table["item"].tolist()[1:], cmap=shades, vmin=-0.5, vmax=3.5
    )
    bar = _bar(image, ax, "Odds for the row", shrink=min(1, 20 / len(table) + 0.2))
    bar.set_ticks(range(4), labels=["< 9:1", "< 19:1", "< 39:1", "higher"])
    canvas.say_if_cut(ax, len(table), fit)
    return figure


def biases(fit: Fit, ax: Target = None, *, top: int | None = None) -> Figure:
    """Each item's bias in each group. A dot marks a 95% interval that leaves out 0, and grey a pair never seen."""
    canvas.require(fit, fit.estimate.biases, "bias")
    items = canvas.leading(fit, top)[0]["item"].tolist()
    table = fit.biases.assign(size=fit.biases["bias"].abs(), clear=fit.biases["bias_low"] * fit.biases["bias_high"] > 0)
    largest = set(table.groupby("group")["size"].max().nlargest(40).index)
    groups = [name for name in fit.data.group_names if name in largest]
    table = table[table["group"].isin(largest)]
    bias, clear = (
        table.pivot(index="item", columns="group", values=name).reindex(items, columns=groups)
        for name in ("bias", "clear")
    )
    figure, ax = canvas.panel(ax, 1.8 + max(canvas.ROW * len(items), 1), max(canvas.WIDTH, 2.5 + 0.2 * len(groups)))
    reach = max(float(np.nanmax(bias.abs())), 0.5)
    image = _matrix(ax, bias.to_numpy(float), items, groups, cmap="RdBu", vmin=-reach, vmax=reach)
    canvas.wrap_columns(ax, groups)
    ax.set_facecolor("0.75")
    ax.plot(*np.nonzero(clear.eq(True).to_numpy())[::-1], "o", color="black", markeredgecolor="white", markersize=5)
    _bar(image, ax, "Bias (higher is earlier)", shrink=min(1, 20 / len(items) + 0.1))
    if len(groups) < len(fit.data.group_names):
        ax.set_xlabel(
            f"The {len(groups)} of {len(fit.data.group_names):,} groups with the largest biases", fontsize=SMALL
        )
    canvas.say_if_cut(ax, len(items), fit)
    return figure


def _named(fits: Fit | Comparison | Mapping[str, Fit] | Sequence[Fit]) -> list[tuple[str, Fit]]:
    if isinstance(fits, Comparison):
        return [(name, fits.fits[name]) for name in fits.models["model"]]
    if isinstance(fits, Mapping):
        return list(fits.items())
    return [(fit.model, fit) for fit in ([fits] if isinstance(fits, Fit) else fits)]


def pairwise(
    fits: Fit | Comparison | Mapping[str, Fit] | Sequence[Fit], ax: Target = None, *, top: int | None = None
) -> Figure:
    """How often the row's item comes before the column's: predicted, observed, and the difference.

    As in Mao et al., each model has a row of three panels, with the items in its own order.
    """
    found = []
    for name, fit in _named(fits):
        table, _ = canvas.leading(fit, top, of_each_set=False)
        items = table["item"].tolist()
        wins = pairs.wins(fit.data, fit.data.index_of(items))
        observed = np.divide(wins, wins + wins.T, out=np.full(wins.shape, np.nan), where=wins + wins.T > 0)
        predicted, above = fit.pairwise(items).to_numpy(), np.triu(np.ones(wins.shape, bool), 1)
        found.append(
            (
                name,
                fit,
                items,
                [np.where(above, x, np.nan)[:-1, 1:] for x in (predicted, observed, predicted - observed)],
            )
        )
    side = float(np.clip(0.14 * len(found[0][2]), 1.7, 4.5))
    figure, axes = canvas.panels(ax, (3 * side + 1.5, (side + 1.0) * len(found) + 0.6), len(found), 3)
    reach = max(max(np.nanmax(np.abs(values[2]), initial=0) for *_, values in found), 0.05)
    # A few flat colours, with orange for the pairs that go against the consensus, keep small cells apart.
    chances = {"cmap": colors.ListedColormap(_CHANCE_COLOURS), "norm": colors.BoundaryNorm(_CHANCES, len(_CHANCES) - 1)}
    styles: list[dict[str, Any]] = [
        chances,
        chances,
        {"cmap": colormaps["RdBu"].resampled(7), "vmin": -reach, "vmax": reach},
    ]
    for row, (name, fit, items, values) in zip(axes, found, strict=True):
        images = [
            _matrix(a, x, items[:-1], items[1:], size=7, **style)
            for a, x, style in zip(row, values, styles, strict=True)
        ]
        cut = f", first {len(items)} items" if len(items) < len(fit.placed) else ""
        for own, title in zip(
            row, (f"{canvas.text(name, 20)}: predicted", f"observed{cut}", "difference"), strict=True
        ):
            own.set_title(title, fontsize=SMALL)
            own.tick_params(labelleft=own is row[0])
    _bar(images[0], axes[-1, :2], "P(row before column)", location="bottom", shrink=0.7, spacing="uniform")
    _bar(images[2], axes[-1, 2], "Predicted less observed", location="bottom")
    return figure


def adjacent(fits: Fit | Mapping[str, Fit], ax: Target = None, *, top: int | None = None) -> Figure:
    """The chance that each item comes before the next in the consensus, with a line for each named fit.

    Mao et al. draw a line for each level of difficulty. Of several sets of items, it shows the first.
    """
    named, (figure, ax), handles, longest = _named(fits), canvas.panel(ax), [], 0
    for at, (_, fit) in enumerate(named):
        items = canvas.leading(fit, top, of_each_set=False)[0]["item"].tolist()[: len(fit.sets[0])]
        ahead = np.diag(fit.pairwise(items).to_numpy(), 1)
        style = {
            "marker": canvas.MARKERS[at % 6],
            "color": canvas.COLOURS[at % 6],
            "markersize": 5 if len(ahead) < 40 else 2,
        }
        handles += ax.plot(ahead, linewidth=1, **style)  # type: ignore[arg-type]
        longest = max(longest, len(ahead))
    places = range(0, longest, -(-longest // 6))
    ax.set_xticks(places, [f"{place + 1} v {place + 2}" for place in places])
    ax.axhline(0.5, color=canvas.GREY, linewidth=0.8, linestyle=":")
    ax.set_xlabel("Neighbours in the consensus", fontsize=SMALL)
    ax.set_ylabel("P(ranked in that order)", fontsize=SMALL)
    canvas.legend(ax, handles, (name for name, _ in named), 2)
    return figure
