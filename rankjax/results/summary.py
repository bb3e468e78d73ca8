"""A fit as text for people."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:
    from rankjax.data.rankings import Rankings
    from rankjax.results.fit import Fit

_MAX_ITEMS, _MAX_RANKERS, _MAX_PARAMETERS, _MAX_BIASES = 60, 10, 16, 5


def describe(fit: Fit, *, command_line: bool = False) -> str:
    """The command line lists every item, and prints the warnings elsewhere."""
    sections = [
        _heading(f"{fit.model}: ", fit.data),
        _items(fit.items if command_line else fit.items.head(_MAX_ITEMS), len(fit.items)),
        _effects(fit.effects),
        _predicted(fit.predict()) if fit.data.item_feature_names else "",
        _rankers(fit.rankers),
        _biases(fit.biases),
        _parameters(fit.parameters),
        "\n".join(f"{name.replace('_', ' ')}: {_figure(value)}" for name, value in fit.estimate.scores.items()),
        _verdict(fit),
        "\n".join(paragraph(f"Note: {warning}") for warning in fit.warnings if not command_line),
    ]
    return "\n\n".join(section for section in sections if section)


def describe_comparison(models: pd.DataFrame, data: Rankings, folds: int, warnings: list[str]) -> str:
    headings = {
        "held_out_log_likelihood": "held-out log-likelihood",
        "difference": "behind best",
        "difference_se": "its s.e.",
    }
    headings |= {"pairwise_rmse": "pairwise error", "aic": "AIC", "bic": "BIC"}
    columns = {"model": models["model"]} | {
        heading: ["" if pd.isna(x) else f"{x:.4f}" if name == "pairwise_rmse" else f"{x:,.1f}" for x in models[name]]
        for name, heading in headings.items()
        if name in models
    }
    notes = "\n".join(paragraph(f"Note: {warning}") for warning in warnings)
    return "\n\n".join(
        filter(None, [_heading(f"{folds}-fold comparison on ", data), table(columns, ("model",)), notes])
    )


def _heading(start: str, data: Rankings) -> str:
    heading = f"{start}{count(data.total, 'ranking')} of {len(data.items):,} items"
    heading += f" by {count(data.ranker_count, 'ranker')}" if data.ranker_names else ""
    heading += f" ({count(data.skipped, 'blank response')} skipped)" if data.skipped else ""
    return f"{heading}\n{paragraph('Read as: ' + '; '.join(data.notes))}" if data.notes else heading


def count(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"


def paragraph(text: str) -> str:
    return textwrap.fill(text, 100, subsequent_indent="  ", break_on_hyphens=False)


def table(columns: dict[str, Any], text: tuple[str, ...]) -> str:
    """Columns under their headings. Those named in `text` are aligned left, and the rest right."""
    cells = {name: [name, *map(str, values)] for name, values in columns.items()}
    aligned = [
        [(cell.ljust if name in text else cell.rjust)(max(map(len, column))) for cell in column]
        for name, column in cells.items()
    ]
    return "\n".join("  ".join(row).rstrip() for row in zip(*aligned, strict=True))


def _figure(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,.3f}".rstrip("0").rstrip(".")


def _fixed(values: Any) -> list[str]:
    return [f"{value:z.2f}" for value in values]


def _spans(low: Any, high: Any) -> list[str]:
    return [f"{a} to {b}" if a != b else f"{a}" for a, b in zip(low, high, strict=True)]


def _items(items: pd.DataFrame, total: int) -> str:
    columns = {name: items[name] for name in ("set", "rank", "item") if name in items}
    columns["location"] = _fixed(items["location"])
    for name, heading in (("location_sd", "sd"), ("scale", "scale")):
        if name in items:
            columns[heading] = _fixed(items[name])
    if "rank_low" in items:
        columns["95% ranks" if "location_sd" in items else "shared ranks"] = _spans(
            items["rank_low"], items["rank_high"]
        )
    return table(columns, ("item",)) + (
        f"\n... and {total - len(items):,} more in fit.items" if total > len(items) else ""
    )


def _effects(effects: pd.DataFrame) -> str:
    if effects.empty:
        return ""
    mean, low, high = ([f"{x:.3g}" for x in effects[f"effect{end}"]] for end in ("", "_low", "_high"))
    columns = {"feature": effects["feature"], "effect": mean, "95% interval": _spans(low, high)}
    return f"What one unit of each feature adds to a utility\n{table(columns, ('feature',))}"


def _predicted(items: pd.DataFrame) -> str:
    if items.empty:
        return ""
    title = f"Predicted from their features{f' (the first {_MAX_ITEMS})' * (len(items) > _MAX_ITEMS)}"
    return f"{title}\n{_items(items.head(_MAX_ITEMS), 0)}"


def _rankers(rankers: pd.DataFrame) -> str:
    if len(rankers) < 2:
        return ""
    shown, title = rankers.sort_values("noise", kind="stable"), "Rankers, most reliable first"
    if len(shown) > _MAX_RANKERS:
        shown = pd.concat([shown.head(_MAX_RANKERS // 2), shown.tail(_MAX_RANKERS // 2)])
        title = f"The {_MAX_RANKERS // 2} most and least reliable of {len(rankers):,} rankers"
    spans = _spans(_fixed(shown["noise_low"]), _fixed(shown["noise_high"]))
    columns = {"ranker": shown["ranker"], "noise": _fixed(shown["noise"]), "95% interval": spans}
    return f"{title} (lower noise is more reliable)\n{table(columns, ('ranker',))}"


def _biases(biases: pd.DataFrame) -> str:
    if biases.empty:
        return ""
    shown = biases.loc[biases["bias"].abs().nlargest(_MAX_BIASES).index]
    columns = {"item": shown["item"], "group": shown["group"], "bias": _fixed(shown["bias"])}
    columns["95% interval"] = _spans(_fixed(shown["bias_low"]), _fixed(shown["bias_high"]))
    return f"The largest of {len(biases):,} biases\n{table(columns, ('item', 'group'))}"


def _parameters(parameters: dict[str, dict[str, float]]) -> str:
    if not parameters:
        return ""
    shown = dict(sorted(parameters.items(), key=lambda pair: "[" in pair[0])[:_MAX_PARAMETERS])
    mean, low, high = (
        [f"{value.get(key, value.get('median')):.3g}" for value in shown.values()] for key in ("mean", "low", "high")
    )
    rest = f"\n... and {len(parameters) - len(shown):,} more" if len(parameters) > len(shown) else ""
    return table({"parameter": shown, "estimate": mean, "95% interval": _spans(low, high)}, ("parameter",)) + rest


def _verdict(fit: Fit) -> str:
    figures, verdict = fit.diagnostics, "Converged" if fit.converged else "NOT CONVERGED"
    if "rhat_max" in figures:
        ranks = f" ({figures['rhat_ranks']:.3f} on the ranks)" if "rhat_ranks" in figures else ""
        return paragraph(
            f"{verdict}: R-hat at most {figures['rhat_max']:.3f}{ranks}, effective size at least "
            f"{figures['ess_min']:,.0f}; {count(figures['chains'], 'chain')} of {figures['sweeps']:,} sweeps "
            f"on {figures['device']}."
        )
    return f"{verdict} after {count(figures['iterations'], 'iteration')}." if "iterations" in figures else ""
