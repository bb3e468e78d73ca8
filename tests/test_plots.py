"""Figures show the fit's own numbers, and the page and the notebook keep names as text."""

import base64
import io
import json
import re
import shutil
import subprocess
from dataclasses import replace
from functools import cache
from html import unescape
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import rankjax as rj
from rankjax import plot
from rankjax.cli import main
from rankjax.page import words

KEY = jax.random.key(0)
SCRIPT = "<script>document.title='run'</script>"
NAMES = [SCRIPT, r"$\broken^$ or $5", "Crème brûlée à l'ancienne, façon grand-mère", "寿司", *"abcdef"]


@cache
def simulation():
    return rj.simulate(KEY, 100, NAMES, location=[2, 1.2, 1.2, 0.5, 0, -0.4, -0.8, -1.2, -1.6, -2.2])


@cache
def fitted(name):
    model = {"gibbs": rj.Thurstonian(), "mcem": rj.NormalRUM("mcem"), "luce": rj.PlackettLuce(), "borda": rj.Borda()}
    return rj.fit(model[name], simulation().data)


def drawn(function, *arguments, **options):
    figure = function(*arguments, ax=Figure(), **options)
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return figure.axes


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.slow
def test_figures_show_the_numbers_of_the_fit():
    fit, normal, truth = fitted("gibbs"), fitted("mcem"), simulation().truth
    ax = drawn(plot.consensus, fit)[0]
    np.testing.assert_allclose(ax.lines[0].get_xdata(), fit.items["location"])
    assert r"\$\broken^\$ or \$5" in [label.get_text() for label in ax.get_yticklabels()]
    np.testing.assert_allclose(
        drawn(plot.rank_probabilities, fit)[0].images[0].get_array(), fit.rank_probabilities().loc[fit.consensus]
    )
    odds = rj.analysis.posterior_odds(fit).to_numpy()
    assert (
        np.diag(drawn(plot.odds, fit)[0].images[0].get_array()).tolist()
        == np.searchsorted([9, 19, 39], np.diag(odds, 1)).tolist()
    )
    np.testing.assert_allclose(drawn(plot.noises, fit)[0].lines[0].get_ydata(), np.sort(fit.rankers["noise"]))
    np.testing.assert_allclose(drawn(plot.noise_accuracy, fit, truth)[0].lines[0].get_xdata(), fit.rankers["noise"])
    chance = drawn(plot.distances, fit, truth)[0].lines[0]
    assert chance.get_xdata() @ chance.get_ydata() == pytest.approx(22.5)

    ranks = fit.data.to_ranks()[:, fit.data.index_of(normal.consensus)]
    predicted, observed, difference = (ax.images[0].get_array() for ax in drawn(plot.pairwise, [fit, normal])[3:6])
    ahead = np.diag(normal.pairwise(normal.consensus), 1)
    np.testing.assert_allclose(np.diag(observed), (ranks[:, :-1] < ranks[:, 1:]).mean(axis=0))
    np.testing.assert_allclose(np.diag(difference + observed), ahead)
    np.testing.assert_allclose(np.diag(predicted), drawn(plot.adjacent, {"_one": normal})[0].lines[0].get_ydata())
    assert [text.get_text() for text in drawn(plot.utilities, normal)[0].texts[1:]] == [f"{p:.3f}" for p in ahead]
    np.testing.assert_allclose(
        drawn(plot.priors, {"a": fit, "b": normal})[0].lines[1].get_xdata(),
        normal.items.set_index("item")["location"][fit.consensus],
    )
    prior = drawn(plot.prior_posterior, fit, rj.Thurstonian(), "spread")[0].lines[0]
    np.testing.assert_allclose(
        prior.get_ydata(), np.exp(-(np.log(prior.get_xdata()) ** 2) / 2) / (2 * np.pi) ** 0.5, atol=0.03
    )
    assert len(drawn(plot.locations, fit, top=4)[0].collections[0].get_paths()) == 4


@pytest.mark.slow
def test_figures_use_the_axes_given_and_say_what_they_need():
    left, right = (figure := Figure()).subplots(1, 2)
    assert plot.consensus(fitted("borda"), right) is figure
    assert (len(left.lines), len(right.lines)) == (0, 1)
    for function, name, message in (
        (plot.noises, "luce", "needs draws of 'noise'"),
        (plot.utilities, "gibbs", "a scale for each item"),
        (plot.chains, "luce", "no Markov chains"),
        (plot.pairwise, "luce", "needs 1 x 3 axes"),
    ):
        with pytest.raises(rj.InputError, match=message):
            function(fitted(name), ax=left)


@pytest.mark.slow
@pytest.mark.parametrize("function", [plot.consensus, plot.rank_probabilities, plot.odds, plot.pairwise])
def test_the_names_of_240_items_do_not_overlap(function):
    fit = rj.fit(rj.PlackettLuce(), rj.simulate(KEY, 40, 240, spread=0.3).data)
    for labels in (ax := drawn(function, fit)[0]).get_yticklabels(), ax.get_xticklabels():
        boxes = [label.get_window_extent().shrunk(0.9, 0.9) for label in labels]
        assert not any(a.overlaps(b) for a, b in zip(boxes, boxes[1:], strict=False))  # noqa: RUF007
    assert len(ax.get_yticklabels()) >= 20


def test_long_names_of_a_few_groups_are_written_whole():
    fit = rj.load(Path(__file__).parent / "saved" / "format6" / "every-term.fit")
    names = ("Online panel, aged 65 and over, second wave", "Paid $5 to $9", "Other")
    labels = drawn(plot.biases, replace(fit, data=replace(fit.data, group_names=names)))[0].get_xticklabels()
    assert tuple(" ".join(x.get_text().replace(r"\$", "$").split()) for x in labels) == names
    assert not any(a.get_window_extent().overlaps(b.get_window_extent()) for a, b in combinations(labels, 2))


@pytest.mark.slow
def test_the_check_passes_the_true_model_and_fails_a_wrong_one():
    data = rj.Rankings.from_scores(np.random.default_rng(0).normal([1, 0.5, 0, -0.5], [0.3, 3, 0.3, 1], (1500, 4)))
    right, wrong = (
        rj.analysis.predicted_comparisons(rj.fit(model, data)) for model in (rj.NormalRUM(), rj.PlackettLuce())
    )
    assert right.error < np.quantile(right.replicated_error, 0.9)
    assert wrong.error > 2 * wrong.replicated_error.max()
    camps = rj.analysis.predicted_comparisons(
        rj.fit(rj.PlackettLuce(), rj.Rankings.from_orders([list("abcd")] * 26 + [list("dcba")] * 14))
    )
    assert camps.variety > camps.replicated_variety.max()


@pytest.mark.parametrize("name", ["gibbs", pytest.param("mcem", marks=pytest.mark.slow), "borda"])
def test_the_page_stands_alone_and_keeps_names_as_text(name, tmp_path):
    fit = fitted(name)
    rj.report(fit, tmp_path / "page.html", truth=simulation().truth)
    page = (tmp_path / "page.html").read_text()
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) == {"gibbs": 8, "mcem": 7, "borda": 2}[name]
    pictures = [
        ElementTree.fromstring(base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")))
        for source in sources
    ]
    assert {NAMES[1], "寿司"} <= set(pictures[0].itertext())
    for html in (page, fit._repr_html_(), fit.data._repr_html_()):
        assert "<script" not in html
        assert SCRIPT in unescape(html)
    answer = unescape(page[: page.index("Figures")])
    assert f"{SCRIPT}\N{RIGHT DOUBLE QUOTATION MARK} comes first" in answer
    if name != "borda":
        assert "The fit converged" in answer
        assert re.search(r"cannot be told apart: [^;]*broken[^;]*", answer)


def test_tasks_have_their_names_true_ranks_and_distances_and_none_falls_off(run):
    rng, names = np.random.default_rng(0), [f"{task}{at}" for task in "abcdefg" for at in range(10)]
    scores = pd.DataFrame(rng.normal(np.arange(70) % 10, 6, (9, 70)), columns=names)
    table = scores.rename_axis("person").reset_index().melt("person", var_name="item")
    table["task"] = "task " + table["item"].str[0]
    table["rank"] = table.groupby(["person", "task"])["value"].rank()
    table.drop(columns="value").to_csv("tasks.csv", index=False)
    assert "--ranker person --ranking task" in run("fit tasks.csv")[2]
    fit = rj.fit(rj.Borda(), rj.read("tasks.csv", ranker="person", ranking="task"))
    assert fit.set_names == [f"task {task}" for task in "abcdefg"] == fit.items["task"].unique().tolist()

    sets = rj.analysis.against_truth(fit, names)["sets"]
    for own, found in zip(fit.sets, sets.itertuples(), strict=True):
        wrong = [sum(a > b for a, b in combinations(x, 2)) for x in (own, *scores[sorted(own)].to_numpy())]
        assert (found.pairs, found.consensus, found.median_ranking) == (45, wrong[0], np.median(wrong[1:]))
    ax = drawn(plot.consensus, fit, top=21, truth=names)[0]
    shown = [name for own in fit.sets for name in own[:3]]
    assert [label.get_text() for label in ax.get_yticklabels()] == shown
    assert [text.get_text() for text in ax.texts] == ["true", *(f"{int(x[1]) + 1}" for x in shown), *fit.set_names]
    with pytest.raises(rj.InputError, match="1 of 63 rankings leave items out"):
        rj.read(table.drop(columns="value")[1:], ranker="person", ranking="task")

    by_group = rj.read("tasks.csv", ranker="person", ranking="task", group="task")
    assert "bias" not in rj.Thurstonian().posterior(by_group).axes


def test_the_page_gives_only_the_evidence_that_fails():
    usual = np.linspace(0.9, 1.1, 200)
    check = rj.analysis.PredictedComparisons(60, 100, 0.7 * usual, 0.055, 0.059 * usual, 1, usual, sampled=False)
    said = [
        words.answers(fitted("borda"), replace(check, **changes), None, None)["Fit to the data"]
        for changes in ({}, {"predicted": 70, "error": 0.2}, {"predicted": 70})
    ]
    assert [("expects 70.0%" in x, "off by" in x, "misses" in x) for x in said] == [
        (True, False, True),
        (False, True, True),
        (False, False, False),
    ]
    tastes = rj.load(Path(__file__).parent / "saved" / "format6" / "tastes.fit")
    one = replace(tastes.estimate, camps={name: x[:1] for name, x in tastes.estimate.camps.items()}, rankers={})
    hinted = ["--camps auto" in words._adequacy(x, check) for x in (replace(tastes, estimate=one), tastes)]
    assert (hinted, "--camps" in said[0]) == ([True, False], False)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_works_in_a_browser_at_desktop_and_phone_widths(tmp_path):
    fitted("gibbs").save(tmp_path / "fit")
    assert main(["report", str(tmp_path / "fit"), "--out", str(tmp_path / "page.html")]) == 0
    (tmp_path / "frames.html").write_text(
        """<iframe src=page.html width=1200></iframe><iframe src=page.html width=360></iframe><pre></pre><script>
        onload = () => document.querySelector("pre").textContent = JSON.stringify([0, 1].map(at => {
          const page = frames[at].document, root = page.documentElement;
          return {title: page.title, scripts: page.scripts.length, spill: root.scrollWidth - root.clientWidth,
                  images: [...page.images].map(image => image.naturalWidth), text: page.body.innerText};
        }))</script>"""
    )
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking", "--no-proxy-server"]
    options = [
        "--headless",
        "--no-sandbox",
        "--allow-file-access-from-files",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    command = ["chromium", *options, *offline, "--dump-dom", (tmp_path / "frames.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    for found in json.loads(unescape(re.search("<pre>(.*?)</pre>", dom, re.S)[1])):
        assert (found["title"], found["scripts"], found["spill"]) == ("The consensus of 100 rankings of 10 items", 0, 0)
        assert len(found["images"]) == 6
        assert min(found["images"]) > 300
        assert SCRIPT in found["text"]


@pytest.mark.slow
def test_fit_and_compare_write_pages_with_the_command_that_made_them(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rj.write(simulation().data, "ranks.csv")
    assert (
        main(["compare", "ranks.csv", "--models", "plackett-luce,mallows", "--folds", "2", "--report", "a.html"]) == 0
    )
    assert (
        f"{capsys.readouterr().out.splitlines()[-2].split()[0]} predicts held-out rankings best"
        in (tmp_path / "a.html").read_text()
    )
    assert main(["fit", "ranks.csv", "--draws", "10", "--report", "b.html"]) == 3
    page = (tmp_path / "b.html").read_text()
    assert "did not converge" in page
    assert "rankjax fit ranks.csv --draws 10 --report b.html" in page
    assert main(["fit", "ranks.csv", "--report", "ranks.csv"]) == 2
