"""Thirteen rankings of 24 quarterbacks: what explains them, and where would four more have stood?

python examples/quarterbacks.py FOLDER

The folder holds nfl_qb_ranks.csv and nfl_qb_covariates.csv: the data of Li, Yi and Liu, from the R package PAMA.
"""

import sys
from pathlib import Path

import pandas as pd

import rankjax as rj

ranks, statistics = (pd.read_csv(Path(sys.argv[1], f"nfl_qb_{name}.csv")) for name in ("ranks", "covariates"))
statistics = statistics[["Pct", "Yds/G", "TD%", "Int%", "RYds/G"]].set_axis(ranks.columns)

# Four players are kept from the model. Their rows of features stay, so the fit predicts them.
unseen = ranks.columns[2::6]
fit = rj.fit(rj.Thurstonian(), rj.Rankings.from_ranks(ranks.drop(columns=unseen)).with_item_features(statistics))
predicted = fit.predict().assign(mean_rank_given=ranks[unseen].mean().to_numpy())
print(fit.effects.round(3), predicted.round(2), sep="\n\n")
