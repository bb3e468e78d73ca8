"""Lee, Steyvers and Miller (2014) on their 15 tasks. The supplement prints no values, so JAGS is the reference."""

import shutil

import jags
import numpy as np
import pandas as pd
from common import row, table
from papers import Paper
from scipy import stats

import rankjax as rj

paper = Paper("lee2014", __doc__)
table(
    "task",
    "rankers x items",
    "rankjax",
    "JAGS",
    "Borda",
    "median person",
    "chance",
    "noise v accuracy",
    "largest gap in a location",
)
totals = np.zeros(3)
for path in sorted(paper.arguments.data.glob("crowds/*.csv")):
    # The columns are in the true order, which must not leak into a tie-break.
    ranks = pd.read_csv(path)
    truth, data = list(ranks.columns), rj.Rankings.from_ranks(ranks.sample(frac=1, axis=1, random_state=0))
    fit = rj.fit(paper.model(), data, chains=paper.config["chains"])
    found = rj.analysis.against_truth(fit, truth)
    paper.save(f"{path.stem}-locations", rj.plot.locations(fit))
    paper.save(f"{path.stem}-distances", rj.plot.distances(fit, truth))
    paper.save(f"{path.stem}-noise", rj.plot.noise_accuracy(fit, truth))

    # The JAGS script takes an even number of items.
    theirs, gap = None, ""
    if shutil.which("jags") and len(truth) % 2 == 0:
        location = jags.run(data, sweeps=10_000, thin=5).draws["location"].mean(axis=(0, 1))
        theirs = int(np.triu(np.subtract.outer(*[location[data.index_of(truth)]] * 2) < 0).sum())
        gap = f"{np.max(np.abs(location - fit.estimate.location) / fit.estimate.items['location_sd']):.2f} sd"
        totals += found["consensus"], theirs, found["borda"]
    people = found["rankers"]
    correlation = stats.spearmanr(fit.rankers["noise"], people["accuracy"]).statistic
    ours = f"{found['consensus']}{'' if fit.converged else ' (not converged)'}"
    distances = (
        ours,
        "" if theirs is None else theirs,
        found["borda"],
        f"{people['distance'].median():g}",
        f"{found['chance']:g}",
    )
    row(path.stem, f"{len(data)} x {len(truth)}", *distances, f"{correlation:.2f}", gap)
row("all with JAGS", "", *map(int, totals), "", "", "", "")
