"""A result in plain words."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from rankjax import analysis
from rankjax.comparison import Comparison
from rankjax.results import segments, summary
from rankjax.results.fit import Fit
from rankjax.truth import Distances

#: Neighbours are told apart if the first is ahead with at least this probability.
_SURE = 0.95
_LISTED, _MOST_FOR_SHARES = 12, 100


def _quoted(name: Any) -> str:
    return f"\N{LEFT DOUBLE QUOTATION MARK}{summary.shortened(name)}\N{RIGHT DOUBLE QUOTATION MARK}"


def _and(parts: Iterable[str]) -> str:
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last


def _ahead(fit: Fit) -> np.ndarray:
    """For each item of the consensus but the last, the chance that it is ahead of the next. NaN between sets."""
    table, index = fit.items, fit.order
    ahead = np.where(np.diff(table["rank"]) == 0, 0.5, 1.0)
    if fit.estimate.draws:
        ahead = (fit.ranks[:, index[:-1]] < fit.ranks[:, index[1:]]).mean(axis=0)
    return np.where(np.diff(fit.item_set[index]) == 0, ahead, np.nan)


def order(fit: Fit) -> list[dict[str, Any]]:
    """The first items of the consensus or of each set, each with whether it is too close to the next to call."""
    table, sets = fit.items.assign(close=np.append(_ahead(fit), np.nan) < _SURE), len(fit.sets)
    if len(table) > _LISTED + 3:
        table = (
            table.head(_LISTED) if sets == 1 else table.groupby("set").head(max(_LISTED // sets, 2)).head(2 * _LISTED)
        )
    rows: list[dict[Any, Any]] = table.to_dict("records")
    for row, before in zip(rows, [{}, *rows], strict=False):
        begins = row.get("set") != before.get("set")
        row |= {"item": summary.shortened(row["item"]), "heading": begins and fit.set_names[row["set"] - 1][:100]}
    return rows


def answers(
    fit: Fit, check: analysis.PredictedComparisons, comparison: Comparison | None, truth: Distances | None
) -> dict[str, str]:
    """A few sentences under each heading that applies."""
    found = {
        "Consensus": _consensus(fit),
        "Too close to call": _neighbours(fit),
        "Best model": comparison and _best(comparison),
        "Convergence": _convergence(fit),
        "Fit to the data": _adequacy(fit, check),
        **_checks(fit),
        "Camps": _camps(fit),
        "Segments": _segments(fit),
        "Liked together": _together(fit),
        f"The {summary.who(fit)}s": _rankers(fit),
        "Divided opinion": _divisive(fit),
        "Features": _features(fit),
        "The truth": truth and _truth(truth),
    }
    return {heading: str(text) for heading, text in found.items() if text}


def _consensus(fit: Fit) -> str:
    if len(fit.sets) > 1:
        leaders = (
            f"{_quoted(own[0])} in {_quoted(name)}" for name, own in zip(fit.set_names[:8], fit.sets, strict=False)
        )
        verb = "include" if len(fit.sets) > 8 else "are"
        return (
            f"The items fall into {len(fit.sets):,} sets that were never compared. The leaders {verb} {_and(leaders)}."
        )
    names = fit.consensus
    if (shared := int((fit.items["rank"] == 1).sum())) > 1:
        return f"{_and(map(_quoted, names[:shared][:6]))} share first place."
    last = f", and {_quoted(names[-1])} is last" if len(names) > 3 else ""
    text = f"{_quoted(names[0])} comes first, ahead of {_and(map(_quoted, names[1:3]))}{last}."
    if fit.estimate.draws:
        sure = _percent(float(np.mean(fit.ranks[:, fit.order[0]] == 1)))
        text += f" The chance that it really is the strongest on average is {sure}."
    if fit.estimate.predictive is not None and len(names) <= _MOST_FOR_SHARES and _most_meet(fit):
        text += f" It would win {_percent(fit.shares()['first'][0])} of new rankings of all the items."
    if features := fit.data.feature_names[:5]:
        text += f" This is with all items level on {_and(map(_quoted, features))}."
    return text


def _most_meet(fit: Fit) -> bool:
    """Whether a ranking of all the items is like those that were seen."""
    return bool(2 * fit.data.entries_with_tails > len(fit.data) * len(fit.placed))


def _percent(chance: float) -> str:
    return "over 99%" if chance > 0.99 else "under 1%" if chance < 0.01 else f"{chance:.0%}"


def _neighbours(fit: Fit) -> str:
    names, ahead = fit.consensus, _ahead(fit)
    close = np.flatnonzero(ahead < _SURE)
    if not fit.estimate.draws and not len(close):
        return f"The {fit.model} model gives one order, and does not say how sure it is."
    if not len(close):
        return f"None. Each item is ahead of the next with a probability of at least {_SURE:.0%}."
    runs, rank = np.split(close, np.flatnonzero(np.diff(close) > 1) + 1), fit.items["rank"]
    parts = []
    for run in runs[:3]:
        first, last = _quoted(names[run[0]]), _quoted(names[run[-1] + 1])
        several = f"all those from {first}, at rank {rank[run[0]]}, down to {last}"
        parts.append(several if len(run) > 1 else f"{first} and {last}")
    more = f"; and {summary.count(len(runs) - 3, 'more such group')}" if len(runs) > 3 else ""
    text = f"These neighbours cannot be told apart: {'; '.join(parts)}{more}."
    if fit.estimate.draws and max(map(len, runs)) > 1:
        text += " Items further apart may well differ; see their intervals of ranks."
    return text


def _best(comparison: Comparison) -> str:
    others = comparison.models[1:]
    rivals = others["model"][others["difference"] > -2 * others["difference_se"]]
    text = f"Of {summary.count(len(comparison.models), 'model')}, {comparison.best} predicts held-out rankings best"
    text += (
        f", but not clearly better than {_and(rivals)}."
        if len(rivals)
        else ", by a clear margin."
        if len(others)
        else "."
    )
    return f"{text} The rest of this page describes its fit."


def _convergence(fit: Fit) -> str:
    if not fit.converged:
        return "The fit did not converge. Treat every figure here as provisional."
    if fit.estimate.scores.get("optimal") is False:
        return "This is the best order that was found, but a better one may exist."
    return f"The fit converged. {summary.run(fit)}" if summary.run(fit) else "This method has nothing to converge."


def _adequacy(fit: Fit, check: analysis.PredictedComparisons) -> str:
    sample = "a sample of " if check.sampled else ""
    text = f"The consensus agrees with {check.share:.0%} of {sample}{check.comparisons:,.0f} comparisons."
    if not len(check.replicated):
        return text
    misses = []
    if check.p_value <= 0.005:
        misses.append(f"The model expects {np.median(check.replicated):.1%}, and the data has {check.share:.1%}.")
    if check.error > np.quantile(check.replicated_error, 0.99):
        misses.append(
            f"In how often one item is put before another, the model is off by {100 * check.error:.1f} percentage "
            f"points, where luck alone would give about {100 * np.median(check.replicated_error):.1f}."
        )
    if not misses:
        return f"{text} The model expects as much, and describes the pairs of items well."
    verdict = "So the data has patterns that this model misses, and its intervals may be too narrow."
    if len(fit.camps) == 1 and "camp" not in fit.estimate.rankers:
        verdict += " This fit did not look for camps; --camps auto does."
    return " ".join([text, *misses, verdict])


def _checks(fit: Fit) -> dict[str, str]:
    failed, passed = (fit.checks[fit.checks["passed"] == outcome] for outcome in (False, True))
    found = {f"Check failed: {name}": text for name, text in zip(failed["check"], failed["message"], strict=True)}
    return found | {"Checks passed": " ".join(passed["message"])}


def _camps(fit: Fit) -> str:
    if len(fit.camps) < 2:
        return "The rankers do not fall into distinct camps." if "camp" in fit.estimate.rankers else ""
    parts = [
        f"Camp {camp} ({share:.0%}) puts {_quoted(own['item'].iloc[0])} first and {_quoted(own['item'].iloc[-1])} last."
        for share, (camp, own) in zip(fit.camps["share"], fit.by("camp").groupby("segment"), strict=True)
    ]
    sure = np.mean(fit.estimate.rankers["camp_probability"] > 0.8)
    return f"{' '.join(parts[:8])} {sure:.0%} of the rankers clearly belong to one camp."


def _segments(fit: Fit) -> str:
    clear, parts = segments.clear_differences(fit), []
    for division in (name for name in segments.divisions(fit) if name != "camp"):
        if (own := clear[clear["by"] == division]).empty:
            parts.append(f"No item clearly differs by {_quoted(division)}.")
            continue
        largest = own.iloc[0]
        more, less = largest[["segment", "other"]].tolist()[:: 1 if largest["difference"] > 0 else -1]
        parts.append(
            f"By {_quoted(division)}, there are clear differences for {summary.count(own['item'].nunique(), 'item')}; "
            f"above all, {_quoted(more)} puts {_quoted(largest['item'])} earlier than {_quoted(less)} does."
        )
    return " ".join(parts)


def _together(fit: Fit) -> str:
    if not fit.estimate.utilities or not 3 < len(fit.placed) <= 2000:
        return ""
    if fit.parameters["taste_rank"]["mean"] < 0.5 and len(fit.camps) < 2:
        return "Liking one item says little about liking another."
    table = fit.correlations()
    pairs = table.mask(np.tri(len(table), dtype=bool)).stack()
    alike, opposed = (_and(map(_quoted, pair)) for pair in (pairs.idxmax(), pairs.idxmin()))  # type: ignore[arg-type]
    return f"The items most often liked by the same rankers are {alike}. Those least often are {opposed}."


def _rankers(fit: Fit) -> str:
    found = fit.estimate.rankers
    if len(found.get("noise", ())) < 2:
        return ""
    noise, count = found["noise"], len(found["noise"])
    typical = np.median(noise)
    better, worse = int((found["noise_high"] < typical).sum()), int((found["noise_low"] > typical).sum())
    careless = np.count_nonzero(found.get("careless", noise[:0]) > 0.5)
    marked = f" What {careless:,} of them say is probably careless or copied, and hardly counts." if careless else ""
    many, quality = summary.count(count, summary.who(fit)), summary.low_noise_is(fit)
    if not better and not worse:
        return f"None of the {many} clearly has more or less noise than the typical one.{marked}"
    best, worst = (_quoted(fit.data.ranker_label(int(at))) for at in (noise.argmin(), noise.argmax()))
    return (
        f"Of {many}, {better:,} can be called {quality} than the typical one, and {worse:,} noisier. "
        f"The noise is lowest for {best}, and highest for {worst}.{marked}"
    )


def _divisive(fit: Fit) -> str:
    if (scale := fit.estimate.draws.item_scales) is None:
        return ""
    low, high = np.quantile(scale, [0.005, 0.995], axis=(0, 1))
    if low.max() < high.min():
        return "No item clearly divides opinion more than another."
    most, least = (_quoted(fit.items["item"][at]) for at in (fit.items["scale"].idxmax(), fit.items["scale"].idxmin()))
    return f"Opinions differ most about {most}, and least about {least}."


def _features(fit: Fit) -> str:
    if (table := fit.effects).empty:
        return ""
    parts = [
        f"More of {_and(map(_quoted, names[:5]))} goes with {place} place."
        for names, place in (
            (table["feature"][table["effect_low"] > 0], "an earlier"),
            (table["feature"][table["effect_high"] < 0], "a later"),
        )
        if len(names)
    ]
    return " ".join(parts) or "No feature has a clear effect."


def _truth(found: Distances) -> str:
    return (
        f"The consensus has {found.consensus:,} of {found.pairs:,} pairs in the wrong order. "
        f"The Borda count has {found.borda:,}, and the median ranker {found.rankers['distance'].median():,g}."
    )
