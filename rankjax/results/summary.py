"""A fit as tables and sentences for people."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data.errors import printable, shortened
from rankjax.data.markup import display
from rankjax.data.rankers import repeats
from rankjax.data.rankings import Rankings
from rankjax.results import segments
from rankjax.results.answers import Answers


@dataclass(frozen=True)
class TextTable:
    title: str
    #: The cells under each heading. Those named in `text` are aligned left, and the rest right.
    columns: dict[str, Any]
    text: tuple[str, ...]
    #: The number of rows that are left out.
    omitted: int = 0

    @property
    def rest(self) -> str:
        return f"... and {self.omitted:,} more" if self.omitted > 0 else ""

    def rows(self) -> Iterator[list[tuple[str, str]]]:
        for cells in zip(*self.columns.values(), strict=True):
            yield [(name, shortened(cell)) for name, cell in zip(self.columns, cells, strict=True)]

    def __str__(self) -> str:
        cells = {name: [printable(str(cell)) for cell in (name, *values)] for name, values in self.columns.items()}
        widths = {name: max(map(len, column)) for name, column in cells.items()}
        aligned = [
            [(cell.ljust if name in self.text else cell.rjust)(widths[name]) for cell in column]
            for name, column in cells.items()
        ]
        return "\n".join([*("  ".join(row).rstrip() for row in zip(*aligned, strict=True)), *filter(None, [self.rest])])


def describe(fit: Answers, checks: pd.DataFrame, *, command_line: bool = False) -> str:
    """The command line lists every item, and prints the warnings elsewhere."""
    items, *others = tables(fit, len(fit.data.items) if command_line else 60)
    sections = [
        heading(f"{fit.model}: ", fit.data),
        str(items),
        *(f"{table.title}\n{table}" for table in others),
        paragraph(verdict(fit)),
        "\n".join(map(paragraph, check_lines(checks))),
        "" if command_line else _notes(fit.warnings),
    ]
    return "\n\n".join(filter(None, sections))


def describe_in_html(fit: Answers, checks: pd.DataFrame) -> str:
    items, *others = tables(fit, 30)
    folded = ((table.title, pd.DataFrame(table.columns)) for table in others)
    return display(
        f"{fit.model}: {size(fit.data)}",
        pd.DataFrame(items.columns),
        items.rest,
        verdict(fit),
        *check_lines(checks),
        *fit.warnings,
        *folded,
    )


def describe_comparison(models: pd.DataFrame, data: Rankings, folds: int, warnings: list[str]) -> str:
    sections = [heading(f"{folds}-fold comparison on ", data), str(comparison_table(models)), _notes(warnings)]
    return "\n\n".join(filter(None, sections))


def tables(fit: Answers, items: int, *, rankers: int = 10, others: int = 16) -> list[TextTable]:
    """Those that this fit has, with at most so many rows."""
    scores = {name.replace("_", " "): _figure(value) for name, value in fit.estimate.scores.items()}
    found = [
        _items("Items", fit.items, items),
        _effects(fit.effects),
        _items("Predicted from their features", fit.predict(), items) if fit.data.item_feature_names else None,
        _camps(fit),
        *(_segments(fit, name, items) for name in segments.side_by_side(fit)),
        _differences(fit, others // 2),
        _rankers(fit, rankers),
        _biases(fit.biases, others // 3),
        _parameters(fit.parameters, others),
        TextTable("Scores", {"score": list(scores), "value": list(scores.values())}, ("score",)) if scores else None,
    ]
    return [table for table in found if table is not None]


def comparison_table(models: pd.DataFrame) -> TextTable:
    headings = {"held_out_log_likelihood": "held-out log-likelihood", "difference": "behind best"}
    headings |= {"difference_se": "its s.e.", "pairwise_rmse": "pairwise error", "aic": "AIC", "bic": "BIC"}
    columns = {"model": models["model"]} | {
        heading: ["" if pd.isna(x) else f"{x:.4f}" if name == "pairwise_rmse" else f"{x:,.1f}" for x in models[name]]
        for name, heading in headings.items()
        if name in models
    }
    return TextTable("Models, best first", columns, ("model",))


def size(data: Rankings) -> str:
    rankers = f" by {count(data.ranker_count, 'ranker')}" if repeats(data) else ""
    return f"{count(data.total, 'ranking')} of {len(data.items):,} items{rankers}"


def heading(start: str, data: Rankings) -> str:
    line = start + size(data) + (f" ({data.skipped:,} skipped)" if data.skipped else "")
    return f"{line}\n{paragraph('Read as: ' + '; '.join(data.notes))}" if data.notes else line


def verdict(fit: Answers) -> str:
    return f"{'Converged' if fit.converged else 'NOT CONVERGED'}. {run(fit)}" if run(fit) else ""


def check_lines(checks: pd.DataFrame) -> list[str]:
    passed, failed = checks["check"][checks["passed"]], checks[~checks["passed"]]
    lines = [
        f"Check failed ({name}): {message}" for name, message in zip(failed["check"], failed["message"], strict=True)
    ]
    return lines + ([f"Checks passed: {', '.join(passed)}."] if len(passed) else [])


def run(fit: Answers) -> str:
    """How long the fit ran, and where. Empty for a method that does not iterate."""
    figures = fit.diagnostics
    if "rhat_max" in figures:
        steps = "draws" if figures.get("method") == "marginal" else "sweeps"
        ranks = f" ({figures['rhat_ranks']:.3f} on the ranks)" if "rhat_ranks" in figures else ""
        return (
            f"R-hat at most {figures['rhat_max']:.3f}{ranks}, effective size at least {figures['ess_min']:,.0f}; "
            f"{count(figures['chains'], 'chain')} of {figures[steps]:,} {steps} on {figures['device']}."
        )
    return f"{count(figures['iterations'], 'iteration')} on {figures['device']}." if "iterations" in figures else ""


def who(fit: Answers) -> str:
    """Where each gave one ranking, they may be races or studies as well as people."""
    return "ranker" if repeats(fit.data) else "ranking"


def low_noise_is(fit: Answers) -> str:
    return "more consistent" if "dependence" in fit.estimate.allows else "closer to the consensus"


def count(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"


def paragraph(text: str) -> str:
    return textwrap.fill(printable(text), 100, subsequent_indent="  ", break_on_hyphens=False)


def _notes(warnings: list[str]) -> str:
    return "\n".join(paragraph(f"Note: {warning}") for warning in warnings)


def _figure(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,.3f}".rstrip("0").rstrip(".")


def _fixed(values: Any, form: str = "z.2f") -> list[str]:
    return [format(value, form) for value in values]


def _spans(low: Any, high: Any) -> list[str]:
    return [f"{a} to {b}" if a != b else f"{a}" for a, b in zip(low, high, strict=True)]


def _with_interval(table: Any, name: str, form: str = "z.2f") -> dict[str, list[str]]:
    middle, low, high = (_fixed(table[f"{name}{end}"], form) for end in ("", "_low", "_high"))
    return {name: middle, "95% interval": _spans(low, high)}


def _items(title: str, table: pd.DataFrame, most: int) -> TextTable | None:
    items = table.head(most)
    columns = {name: items[name] for name in ("task" if "task" in items else "set", "rank", "item") if name in items}
    for name, label in (("location", "location"), ("location_sd", "sd"), ("scale", "scale")):
        if name in items:
            columns[label] = _fixed(items[name])
    if "rank_low" in items:
        label = "95% ranks" if "location_sd" in items else "shared ranks"
        columns[label] = _spans(items["rank_low"], items["rank_high"])
    return TextTable(title, columns, ("task", "item"), len(table) - len(items)) if len(table) else None


def _effects(effects: pd.DataFrame) -> TextTable | None:
    if effects.empty:
        return None
    columns = {"feature": effects["feature"], **_with_interval(effects, "effect", ".3g")}
    return TextTable("What one unit of each feature adds to a utility", columns, ("feature",))


def _camps(fit: Answers) -> TextTable | None:
    if len(fit.camps) < 2:
        return None
    favourites = (
        segments.by(fit, "camp").groupby("segment")["item"].agg(lambda x: ", ".join(shortened(y, 45) for y in x[:3]))
    )
    columns = {"camp": fit.camps["camp"], **_with_interval(fit.camps, "share", ".0%"), "favourites": favourites}
    return TextTable("Camps", columns, ("favourites",))


def _segments(fit: Answers, division: str, most: int) -> TextTable:
    table, items = segments.by(fit, division), fit.items["item"].head(most)
    columns = {"item": items}
    for name, own in table.groupby("segment", sort=False):
        heading = shortened(f"{division} {name}" if division == "camp" or name == "item" else name, 30)
        columns[heading] = own.set_index("item")["rank"].reindex(items).map("{:.0f}".format).replace("nan", "")
    return TextTable(f"Ranks by {division}", columns, ("item",), len(fit.items) - len(items))


def _differences(fit: Answers, most: int) -> TextTable | None:
    if (table := segments.clear_differences(fit)).empty:
        return None
    shown = table.head(most).rename(columns={"low": "difference_low", "high": "difference_high"})
    columns = {name: shown[name] for name in ("item", "by", "segment", "other")} | _with_interval(shown, "difference")
    title = "The largest clear differences (above 0, the item is earlier for the segment than for the other)"
    return TextTable(title, columns, ("item", "by", "segment", "other"), len(table) - len(shown))


def _rankers(fit: Answers, most: int) -> TextTable | None:
    if len(noise := fit.estimate.rankers.get("noise", np.zeros(0))) < 2:
        return None
    order, title = np.argsort(noise, kind="stable"), f"{who(fit).capitalize()}s, least noisy first"
    if len(order) > most:
        title = f"The {most // 2} least and most noisy of {len(order):,} {who(fit)}s"
        order = np.append(order[: most // 2], order[-(most // 2) :])
    shown = {name: values[order] for name, values in fit.estimate.rankers.items()}
    columns = {who(fit): list(map(fit.data.ranker_label, order)), **_with_interval(shown, "noise")}
    if (careless := fit.estimate.rankers.get("careless", noise[:0])).any():
        columns["careless"] = _fixed(shown["careless"], ".0%")
    if "camp" in shown:
        columns["camp"] = _fixed(shown["camp"], "d")
    for name in (name for name in shown if name == "kappa" or name.endswith("]")):
        columns[name] = ["" if np.isnan(value) else f"{value:z.2f}" for value in shown[name]]
    if "count" in shown:
        title, columns["count"] = f"{title}, by row of the data", _fixed(shown["count"], ",.10g")
    if marked := np.count_nonzero(careless > 0.5):
        title += f", with {marked:,} probably careless"
    if fit.data.skipped and not fit.data.ranker_names:
        title += ", numbered without the blank responses; --ranker names them"
    return TextTable(f"{title} (lower noise is {low_noise_is(fit)})", columns, (who(fit),))


def _biases(biases: pd.DataFrame, most: int) -> TextTable | None:
    if biases.empty:
        return None
    shown = biases.loc[biases["bias"].abs().nlargest(most).index]
    columns = {"item": shown["item"], "group": shown["group"], **_with_interval(shown, "bias")}
    return TextTable(f"The largest of {len(biases):,} biases", columns, ("item", "group"))


def _parameters(parameters: dict[str, dict[str, float]], most: int) -> TextTable | None:
    if not parameters:
        return None
    shown = dict(sorted(parameters.items(), key=lambda pair: "[" in pair[0])[:most])
    mean, low, high = (
        [f"{value.get(key, value.get('median')):.3g}" for value in shown.values()] for key in ("mean", "low", "high")
    )
    columns = {"parameter": list(shown), "estimate": mean, "95% interval": _spans(low, high)}
    return TextTable("Other parameters", columns, ("parameter",), len(parameters) - len(shown))
