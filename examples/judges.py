"""LLM judges rank four answers at a time. Which judges are reliable, and which favour the answer shown first?"""

import numpy as np
import pandas as pd

import rankjax as rj

# Simulated: each judge's noise, and its liking for the first position.
JUDGES = {"careful": (0.5, 0.0), "hasty": (1.0, 1.0), "erratic": (2.0, 0.0)}
rng, quality, rows = np.random.default_rng(0), np.linspace(1.2, -1.2, 8), []
for judge, (noise, liking) in JUDGES.items():
    for prompt in range(150):
        shown = rng.choice(8, 4, replace=False)
        utility = rng.normal(quality[shown] + liking * (np.arange(4) == 0), noise)
        ranks = 1 + np.argsort(np.argsort(-utility))
        rows += [(prompt, judge, f"model {m}", at, rank) for at, (m, rank) in enumerate(zip(shown, ranks, strict=True))]
votes = pd.DataFrame(rows, columns=["prompt", "judge", "model", "position", "rank"])

# One feature for each judge gives each a position bias of its own.
first = {f"first, for {judge}": (votes["position"] == 0) & (votes["judge"] == judge) for judge in JUDGES}
data = rj.Rankings.from_long(votes, ranking="prompt", item="model", ranker="judge", features=first, unranked="absent")
fit = rj.fit(rj.Thurstonian(), data)
print(fit)
