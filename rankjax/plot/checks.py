"""Figures for judging a fit: its convergence, its priors, and how well it describes the data."""

from typing import TYPE_CHECKING

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from matplotlib import ticker
from matplotlib.figure import Figure

from rankjax import analysis
from rankjax.comparison import Comparison
from rankjax.data.errors import InputError, check_choice
from rankjax.inference.diagnostics import diagnose
from rankjax.models.predictive import evenly
from rankjax.plot import canvas
from rankjax.plot.canvas import BLUE, GREY, ORANGE, SMALL, Target
from rankjax.results.fit import Fit

if TYPE_CHECKING:
    from rankjax.models.thurstonian import Thurstonian


def chains(fit: Fit, ax: Target = None) -> Figure:
    """The traces of the three quantities that mixed worst, in up to four chains, which should overlap."""
    draws, figures = fit.estimate.draws, fit.estimate.diagnostics
    if not draws.from_chains:
        raise InputError(f"{fit.model} runs no Markov chains")
    names = [f"location of {canvas.text(fit.data.items[index])}" for index in fit.placed]
    some = evenly(len(names), 200)
    # Each series has its label, the sweeps between its draws, and its (chain, draw) values.
    series: dict[str, tuple[int, np.ndarray]] = {}
    for name, quantity in draws.quantities.items():
        values, stride = draws.values[name], draws.strides[name]
        if values is draws.location:
            series |= {names[at]: (stride, values[..., at]) for at in some}
        elif values.ndim == 2 and quantity.judged:
            series[canvas.text(name)] = (stride, values)
    found = {label: diagnose(values) for label, (_, values) in series.items()}
    worst = sorted(found, key=lambda label: found[label].ess[0])[:3]
    figure, axes = canvas.panels(ax, (canvas.WIDTH, 1.2 * len(worst) + 0.5), len(worst), sharex=True)
    for own, label in zip(axes[:, 0], worst, strict=True):
        stride, values = series[label]
        shown = evenly(values.shape[1], 400)
        sweeps = figures["sweeps"] - stride * (values.shape[1] - 1 - shown)
        for chain, colour in zip(values[:4], canvas.COLOURS, strict=False):
            own.plot(sweeps, chain[shown], color=colour, linewidth=0.5, alpha=0.8)
        title = f"{label}: R-hat {found[label].rhat[0]:.3f}, effective size {found[label].ess[0]:,.0f}"
        own.set_title(title, fontsize=SMALL - 0.5, loc="left")
    axes[-1, 0].set_xlabel("Sweep", fontsize=SMALL)
    return figure


def em(fit: Fit, ax: Target = None) -> Figure:
    """The iterations of Monte Carlo EM, with a line for each of up to 60 items. The shaded part is averaged."""
    if not (trace := fit.estimate.trace):
        raise InputError("this figure needs a Normal RUM that was fitted with the method 'mcem'")
    figure, axes = canvas.panels(ax, (canvas.WIDTH, 3.8), 2, sharex=True)
    for own, name in zip(axes[:, 0], ("location", "scale"), strict=True):
        own.axvspan(trace["iteration"][-1] / 3, trace["iteration"][-1], color="0.93")
        own.plot(trace["iteration"], trace[name][:, evenly(len(fit.placed), 60)], color=BLUE, linewidth=0.8)
        own.set_ylabel(name.capitalize(), fontsize=SMALL)
    axes[-1, 0].set_xlabel("Iteration", fontsize=SMALL)
    return figure


def comparison(found: Comparison, ax: Target = None) -> Figure:
    """How far each model's held-out log-likelihood is behind the best one's, with two standard errors."""
    figure, ax = canvas.row_panel(ax, found.models["model"], 0.3)
    difference, error = found.models["difference"], found.models["difference_se"]
    ax.axvline(0, color=GREY, linewidth=0.8)
    canvas.intervals(ax, difference, difference - 2 * error, difference + 2 * error)
    ax.set_xlabel("Held-out log-likelihood less the best, with two standard errors", fontsize=SMALL)
    return figure


def predictive_check(
    fit: Fit | analysis.PredictedComparisons, ax: Target = None, *, key: PRNGKeyArray | None = None
) -> Figure:
    """The share of comparisons that the consensus predicts, in the data and in its replicas, as in Johnson et al."""
    check = analysis.predicted_comparisons(fit, key=key) if isinstance(fit, Fit) else fit
    if not len(check.replicated):
        raise InputError("this figure needs a model with probabilities")
    figure, ax = canvas.panel(ax, 2.6)
    bars = ax.hist(check.replicated, 20, color=(BLUE, 0.45))[2]
    line = ax.axvline(check.share, color="black", linewidth=2)
    canvas.legend(ax, [bars, line], ["replicas from the model", f"the data ({check.share:.1%})"])
    ax.xaxis.set_major_formatter(ticker.PercentFormatter(1, 0 if np.ptp(ax.get_xlim()) > 0.1 else 1))
    ax.locator_params(axis="x", nbins=7, steps=[1, 2, 5])
    ax.set_xlabel("Comparisons that the consensus predicts", fontsize=SMALL)
    ax.set_ylabel("Replicas", fontsize=SMALL)
    return figure


def prior_posterior(fit: Fit, model: "Thurstonian", name: str, ax: Target = None) -> Figure:
    """A hyperparameter's posterior beside its prior under `model`, as in Johnson et al."""
    if not fit.estimate.draws.from_chains or model.name != fit.model:
        raise InputError("this figure needs the fit of a Thurstonian model, and that model")
    prior = model.sample_hyperparameters(jax.random.key(0), 100_000)
    check_choice("name", name, [site for site in prior if site in fit.parameters])
    values = [np.asarray(x, float) for x in (prior[name], fit.draws[name].ravel())]
    positive = all((x >= 0).all() for x in values)
    before, after = (np.log(np.clip(x, 1e-30, 1e30)) if positive else x for x in values)
    low, high = np.quantile(before, [0.01, 0.99])
    edges, (figure, ax) = np.linspace(min(low, after.min()), max(high, after.max()), 51), canvas.panel(ax, 2.8)
    before, after = (np.histogram(x, edges)[0] / len(x) / (edges[1] - edges[0]) for x in (before, after))
    place = np.exp if positive else np.asarray
    handles = [*ax.plot(place((edges[1:] + edges[:-1]) / 2), before, color=ORANGE, linewidth=2, zorder=3)]
    handles.append(ax.stairs(after, place(edges), fill=True, color=(BLUE, 0.45)))  # type: ignore[arg-type]
    canvas.legend(ax, handles, ["prior", "posterior"])
    ax.set_xlabel(canvas.text(name), fontsize=SMALL)
    ax.set_ylabel("Density of the logarithm" if positive else "Density", fontsize=SMALL)
    if positive:
        canvas.plain_log(ax, "x")
    return figure
