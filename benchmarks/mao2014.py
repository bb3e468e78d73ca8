"""Mao, Azari Soufiani, Chen and Parkes: figures 5 and 6 on dots and puzzles, and with the sushi data 1 and 2."""

import numpy as np
from common import row, table
from papers import Paper

import rankjax as rj

paper = Paper("mao2014", __doc__, sushi="the 5000 sushi rankings, in any file with the items' English names")
table("data", "quantity", "published", "rankjax")


def three_models(data: rj.Rankings, reference: str) -> tuple[dict[str, rj.Fit], list[float]]:
    """The paper's models, and each one's root-mean-square error in the pairwise probabilities."""
    models = {
        "Mallows": rj.Mallows(),
        "Plackett-Luce": rj.PlackettLuce(),
        "Normal RUM": paper.model(reference=reference),
    }
    found = rj.compare(models, data, folds=2)
    return found.fits, found.models.set_index("model")["pairwise_rmse"][list(models)].tolist()


def listed(values: list[float] | np.ndarray) -> str:
    return ", ".join(f"{value:.3f}" for value in values)


if paper.arguments.sushi:
    fits, errors = three_models(rj.read(paper.arguments.sushi), "tuna")
    normal = fits["Normal RUM"]
    paper.save("1-sushi-pairwise", rj.plot.pairwise(fits))
    paper.save("2-sushi-utilities", rj.plot.utilities(normal))
    scale = normal.items.set_index("item")["scale"]
    row("sushi", "P(fatty tuna before tuna)", "0.692", listed([normal.pairwise().loc["fatty tuna", "tuna"]]))
    row("", "P(tuna before shrimp)", "0.554", listed([normal.pairwise().loc["tuna", "shrimp"]]))
    row("", "first and last", "fatty tuna, cucumber roll", f"{normal.consensus[0]}, {normal.consensus[-1]}")
    row("", "widest and narrowest", "sea urchin, tuna roll", f"{scale.idxmax()}, {scale.idxmin()}")
    row("", "pairwise error of Mallows, Plackett-Luce, Normal", "Normal least", listed(errors))

for figure, name, prefix, claim in ((5, "puzzles", "00025", "falls along the order"), (6, "dots", "00024", "level")):
    levels = [rj.read(path) for path in paper.arguments.data.glob(f"preflib/{prefix}-*.soc")]
    # Easiest first: the nearest puzzles, and the most widely spaced dots.
    levels.sort(key=lambda data: int(data.items[0]) / int(data.items[-1]))
    normals = {}
    for data in levels:
        fits, errors = three_models(data, data.items[0])
        label = f"{', '.join(data.items)} {'moves' if name == 'puzzles' else 'dots'}"
        normals[label] = fits["Normal RUM"]
        expected = "lowest in the middle" if name == "dots" and data is levels[-1] else claim
        row(label, "P(neighbours in the true order)", expected, listed(np.diag(normals[label].pairwise(), 1)))
        row("", "pairwise errors", "Normal least", listed(errors))
    easiest, *_, hardest = normals.values()
    paper.save(f"{figure}a-{name}-adjacent", rj.plot.adjacent(normals))
    paper.save(f"{figure}b-{name}-easiest", rj.plot.utilities(easiest))
    paper.save(f"{figure}c-{name}-hardest", rj.plot.utilities(hardest))
