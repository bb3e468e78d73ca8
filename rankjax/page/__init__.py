"""A report: one HTML page that needs no network."""

import base64
import io
import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from rankjax import analysis, plot
from rankjax.comparison import Comparison
from rankjax.data import overview
from rankjax.io.atomic import PathLike, check_writable
from rankjax.io.write import write_text
from rankjax.page import words
from rankjax.results import segments, summary
from rankjax.results.fit import Fit
from rankjax.runtime.progress import reporting
from rankjax.truth import Distances, Truth, measure, table_of_sets

# The most items in a figure, in one of several sets, in a matrix, and in the table.
_ROWS, _ROWS_OF_SETS, _MATRIX, _TABLE = 60, 160, 20, 2000


@dataclass(frozen=True)
class _Picture:
    title: str
    caption: str
    source: str
    #: In inches.
    width: float


@reporting(None, "drawing the report")
def report(result: Fit | Comparison, path: PathLike, *, truth: Truth | None = None) -> None:
    """Write a page that opens with the answer in plain words, and goes on to figures, tables and settings.

    `truth` names the items in their true order, first to last, if that is known.
    """
    check_writable(path)
    comparison = result if isinstance(result, Comparison) else None
    fit = result.fits[result.best] if isinstance(result, Comparison) else result
    check, distances = analysis.predicted_comparisons(fit), None if truth is None else measure(fit, truth)
    tables = summary.tables(fit, _TABLE, rankers=200, others=100)
    if distances is not None and (by_set := table_of_sets(distances)) is not None:
        tables.insert(0, by_set)
    if comparison is not None:
        tables.insert(0, summary.comparison_table(comparison.models))
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__name__, "."), autoescape=True, trim_blocks=True)
    facts = overview.outline(fit.data)
    settings = {name: value for name, value in fit.settings.items() if name != "command"}
    page = environment.get_template("page.html").render(
        heading=summary.size(fit.data),
        fit=fit,
        converged=result.converged,
        answers=words.answers(fit, check, comparison, distances),
        order=words.order(fit),
        notes=fit.warnings if comparison is None else comparison.warnings + fit.warnings[len(fit.estimate.warnings) :],
        pictures=[_draw(*each) for each in _figures(fit, check, comparison, distances)],
        tables=tables,
        facts=facts,
        command=fit.settings.get("command"),
        settings=json.dumps({"name": fit.model, **settings}, indent=2, ensure_ascii=False),
        versions=", ".join(f"{name} {version(name)}" for name in ("rankjax", "jax")),
    )
    write_text(path, page)


def _figures(
    fit: Fit, check: analysis.PredictedComparisons, comparison: Comparison | None, truth: Distances | None
) -> list[tuple[str, str, Callable[[Figure], Any]]]:
    """The title, caption and drawing of each figure that this result has."""
    estimate, found, several = fit.estimate, [], bool(fit.item_set.any())
    may_be_careless = np.any(estimate.rankers.get("careless", 0))
    rows = _ROWS_OF_SETS if several else _ROWS

    def add(wanted: Any, title: str, caption: str, draw: Callable[..., Any], *of: Any, **options: Any) -> None:
        if wanted:
            found.append((title, caption, lambda figure: draw(*(of or (fit,)), ax=figure, **options)))

    add(
        comparison,
        "The models",
        "Zero is the best model. A line that reaches it is as good, as far as the data can tell.",
        plot.comparison,
        comparison,
    )
    caption = "Items further right are ranked earlier."
    caption += "" if truth is None else " A true rank is marked where the consensus has another."
    add(True, "The consensus", caption, plot.consensus, top=rows, truth=truth)
    add(len(fit.camps) > 1, "The camps", "How large each is, and what it likes most and least.", plot.camps)
    for division in segments.side_by_side(fit):
        caption = "Where the marks in a row lie far apart, the segments disagree about that item."
        add(True, f"By {summary.shortened(division, 60)}", caption, plot.segments, fit, division)
    add(
        estimate.utilities and 2 < len(fit.placed) <= _TABLE,
        "Which items are liked together",
        "Items in one direction from the centre are liked by the same people, and opposite ones by others.",
        plot.taste_map,
    )
    add(
        estimate.draws,
        "How sure the ranks are",
        "The chance that each item has each rank in the consensus. One ranking varies far more.",
        plot.rank_probabilities,
        top=rows if several else _MATRIX,
    )
    add(
        estimate.draws.item_scales is not None,
        "Which items divide opinion",
        "The wider the curve, the more opinions differ.",
        plot.utilities,
        top=rows,
    )
    add(
        "noise" in estimate.rankers and fit.data.ranker_count > 1,
        "Noise",
        "Low noise marks a reliable judge, or a race that went to form."
        + (" The interval of one who may be careless reaches far up." if may_be_careless else ""),
        plot.noises,
    )
    add(estimate.effects, "The features", "A feature to the right of zero moves an item earlier.", plot.effects)
    add(
        estimate.biases,
        "Group biases",
        "Blue is earlier than the consensus, and red later. A dot marks a clear bias; grey pairs were never seen.",
        plot.biases,
        top=rows,
    )
    add(truth, "Distance to the truth", "Further left is better.", plot.distances, fit, truth)
    add(
        truth and "noise" in estimate.rankers,
        "Noise and accuracy",
        "Noise is found without the truth.",
        plot.noise_accuracy,
        fit,
        truth,
    )
    add(
        estimate.predictive,
        "Pair by pair",
        "How often the row's item comes before the column's, for a new ranker and in the data.",
        plot.pairwise,
        comparison or fit,
        top=min(len(fit.sets[0]), _MATRIX),
    )
    add(
        len(check.replicated),
        "The data beside replicas",
        "A line left of the bars means that the model is wrong. One to their right is usual with little data.",
        plot.predictive_check,
        check,
    )
    add(
        estimate.draws.from_chains,
        "The chains",
        "The quantities that mixed worst. The colours should overlap, without drift.",
        plot.chains,
    )
    add(
        estimate.trace,
        "Monte Carlo EM",
        "The lines should be level in the shaded part, which is averaged.",
        plot.em,
    )
    return found


def _draw(title: str, caption: str, draw: Callable[[Figure], Any]) -> _Picture:
    """As an image, in which no script can run. Text stays text, so the browser has a font for any alphabet."""
    figure, file = Figure(), io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rankjax"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        draw(figure)
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
    return _Picture(title, caption, source, figure.get_figwidth())
