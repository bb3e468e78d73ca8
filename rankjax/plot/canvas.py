"""What the figures share: axes, colours, names and rows."""

import textwrap
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rankjax.data import ragged
from rankjax.data.errors import InputError, shortened
from rankjax.inference.draws import pool
from rankjax.results.fit import Fit

# Okabe and Ito's colours, which colour-blind readers tell apart. Shapes or dashes repeat every distinction.
BLUE, ORANGE, GREEN, RED, SKY, PINK, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#6B6B6B"
COLOURS, MARKERS = (BLUE, ORANGE, GREEN, RED, SKY, PINK), "osD^vP"
#: In inches, points and characters.
WIDTH, ROW, SMALL, _LONGEST = 5.6, 0.2, 9, 28
# What fits under a matrix that has long names at its side.
_LETTERS_ACROSS, _MOST_LINES = 36, 9
#: A figure shows at most this many items, unless `top` says otherwise.
MOST = 300
Target = Axes | Figure | Sequence[Any] | np.ndarray | None


def panels(target: Target, size: tuple[float, float], rows: int = 1, columns: int = 1, **keywords: Any) -> Any:
    """The figure and a (row, column) array of axes."""
    if target is None:
        from matplotlib import pyplot

        target = pyplot.figure()
    if isinstance(target, Figure):
        target.set_size_inches(size)
        target.set_layout_engine("constrained")
        target = target.subplots(rows, columns, **keywords)
    axes = np.array(target, object)
    if axes.size != rows * columns:
        raise InputError(f"this figure needs {rows} x {columns} axes, not {axes.size}")
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=SMALL)
    return axes.flat[0].get_figure(root=True), axes.reshape(rows, columns)


def panel(target: Target, height: float = 3.2, width: float = WIDTH) -> tuple[Figure, Axes]:
    figure, axes = panels(target, (width, height))
    return figure, axes[0, 0]


def row_panel(target: Target, names: Iterable[Any], row: float = ROW) -> tuple[Figure, Axes]:
    """Axes with a named row for each, the first at the top."""
    names = list(names)
    two_lines = len(names) <= 30 and max(len(str(name)) for name in names) > _LONGEST
    figure, ax = panel(target, 1.0 + max(max(row, 0.36 if two_lines else 0) * len(names), 0.9))
    name_ticks(ax, "y", names, wrap=two_lines)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.spines["left"].set_visible(False)
    ax.grid(color="0.92")
    ax.set_axisbelow(True)
    ax.tick_params(axis="x", top=len(names) > 40, labeltop=len(names) > 40)
    return figure, ax


def text(name: Any, longest: int = _LONGEST) -> str:
    """A name for matplotlib, which is never read as mathematics."""
    name = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return shortened(name, longest).replace("$", r"\$")


def _shared(words: list[list[str]]) -> int:
    """The number of words that all names start with."""
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*words, strict=False))))


def distinct(names: list[str], longest: int) -> list[str]:
    """If names are too long, without the words that all start or end with, and numbered where they still look alike."""
    if max(map(len, names)) > longest and len(names) > 1:
        words = [name.split(" ") for name in names]
        start = min(_shared(words), min(map(len, words)) - 1)
        end = min(_shared([each[::-1] for each in words]), min(map(len, words)) - start - 1)
        dots = "\N{HORIZONTAL ELLIPSIS}"
        before, after = dots if start else "", dots if end else ""
        names = [before + " ".join(each[start : len(each) - end]) + after for each in words]
    short = pd.Series([text(name, longest) for name in names])
    numbers = short.groupby(short).cumcount() + 1
    return short.mask(short.duplicated(keep=False), short + numbers.map(" ({})".format)).tolist()


def name_ticks(
    ax: Axes,
    axis: Literal["x", "y"],
    names: Sequence[Any],
    *,
    longest: int = _LONGEST,
    size: float = SMALL,
    wrap: bool = False,
) -> None:
    """Name every position, or as many as there is room for. With `wrap`, long names may take two lines."""
    box = ax.get_window_extent()
    room = (box.width if axis == "x" else box.height) / ax.figure.dpi * 72 / (1.05 * size)
    shown, lines = range(0, len(names), max(int(np.ceil(len(names) / room)), 1)), 1 + (wrap and room > 2.1 * len(names))
    labels = distinct([str(names[at]) for at in shown], longest if lines == 1 else 2 * longest - 4)
    labels = [_in_two(label) if len(label) > longest and lines > 1 else label for label in labels]
    upright = axis == "y" or max(map(len, labels)) * len(labels) * 0.75 < room
    getattr(ax, f"set_{axis}ticks")(shown, labels, fontsize=size, rotation=0 if upright else 90)
    ax.tick_params(axis=axis, length=0)


def wrap_columns(ax: Axes, names: Sequence[Any]) -> None:
    """Write the names of a few columns whole and level, on several lines, if no word is too long for that."""
    width = _LETTERS_ACROSS // len(names)
    wrapped = [textwrap.wrap(str(name), max(width, 1), break_long_words=False) or [""] for name in names]
    if all(len(lines) <= _MOST_LINES and max(map(len, lines)) <= width for lines in wrapped):
        labels = ["\n".join(text(line, width) for line in lines) for lines in wrapped]
        ax.set_xticks(range(len(names)), labels, fontsize=SMALL, rotation=0)


def _in_two(label: str) -> str:
    spaces = [at for at, letter in enumerate(label) if letter == " " and abs(at - len(label) / 2) < len(label) / 3]
    cut = min(spaces, key=lambda at: abs(at - len(label) / 2), default=len(label) // 2)
    cut -= label[cut] == "$"
    return f"{label[:cut]}\n{label[cut:].lstrip()}"


def plain_log(ax: Axes, axis: str) -> None:
    """A logarithmic axis with ordinary numbers. Call it after drawing."""
    getattr(ax, f"set_{axis}scale")("log")
    own, (low, high) = getattr(ax, f"{axis}axis"), getattr(ax, f"get_{axis}lim")()
    if high / low < 3:
        own.set_major_locator(ticker.MaxNLocator(5))
    else:
        own.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high / low < 300 else (1,)))
    own.set_major_formatter("{x:g}")
    own.set_minor_locator(ticker.NullLocator())


def leading(fit: Fit, top: int | None, *, of_each_set: bool = True) -> tuple[pd.DataFrame, np.ndarray]:
    """The first rows of the table of items, and their positions among the items that have a place.

    Several sets share the rows, so that the last set is not lost; but each gets at least two.
    """
    if top is not None and top < 2:
        raise InputError(f"top must be at least 2, not {top}")
    top, place = top or MOST, ragged.positions(np.bincount(fit.item_set))
    depth = max(np.searchsorted(np.bincount(place).cumsum(), top, "right"), 2) if of_each_set else top
    rows = np.flatnonzero(place < depth)[:top]
    return fit.items.iloc[rows], fit.order[rows]


def say_if_cut(ax: Axes, shown: int, fit: Fit) -> None:
    if shown < len(fit.placed):
        ax.set_title(f"The leading {shown:,} of {len(fit.placed):,} items", fontsize=SMALL, loc="right", color=GREY)


def divide_sets(ax: Axes, table: pd.DataFrame, fit: Fit, *, right: bool = False) -> None:
    """Each set's name goes in its first row, on the side that its first item leaves empty."""
    for at in np.flatnonzero(ragged.changes(table["set"].to_numpy())) if "set" in table else ():
        if at:
            ax.axhline(at - 0.5, color="black", linewidth=0.6)
        name, side = text(fit.set_names[table["set"].iloc[at] - 1]), "right" if right else "left"
        style: dict[str, Any] = {"ha": side, "va": "center", "fontsize": SMALL - 1, "fontweight": "bold"}
        ax.text(0.99 if right else 0.01, int(at), name, transform=ax.get_yaxis_transform(), color=GREY, **style)


def require(fit: Fit, found: Any, name: str) -> None:
    """Refuse a fit whose draws, or table, of something are empty."""
    if not found:
        raise InputError(f"this figure needs draws of {name!r}, and this {fit.model} fit has none")


def locations(fit: Fit) -> np.ndarray:
    """(sample, item) draws."""
    require(fit, fit.estimate.draws, "location")
    return pool(fit.estimate.draws.location)


def intervals(ax: Axes, middle: Any, low: Any, high: Any) -> None:
    rows = np.arange(len(middle))
    ax.hlines(rows, low, high, color=BLUE, linewidth=1.3)
    ax.plot(middle, rows, "o", color=BLUE, markerfacecolor="white", markersize=5, markeredgewidth=1.3)


def legend(ax: Axes, handles: list[Any], labels: Iterable[Any], columns: int = 3) -> None:
    """Above the axes, where it hides nothing."""
    place: dict[str, Any] = {
        "loc": "lower center",
        "bbox_to_anchor": (0.5, 1.0),
        "ncols": columns,
        "columnspacing": 1.2,
    }
    ax.legend(handles, [text(label, 40) for label in labels], fontsize=SMALL, frameon=False, **place)
