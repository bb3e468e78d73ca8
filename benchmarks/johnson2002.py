"""Johnson, Deaner and van Schaik (2002) on the primate table: figures 1 to 5, and the values in sections 4 and 5."""

import numpy as np
from common import row, table
from papers import Paper, primate_tables, span

import rankjax as rj

paper = Paper("johnson2002", __doc__, needs_data=False)
long, with_planted = primate_tables()
data = paper.read(long)
models = {
    "with biases": paper.model(),
    "without (80% prior)": paper.model(bias=False),
    "50% prior": paper.model(bias=False, delta=0.453, beta=0.147),
    "95% prior": paper.model(bias=False, delta=2.446, beta=1.582),
}
fits = {name: rj.fit(model, data) for name, model in models.items()}
full, reduced, *_ = fits.values()
planted = rj.fit(paper.model(), paper.read(with_planted))
check = rj.analysis.predicted_comparisons(reduced)

paper.save("1-priors", rj.plot.priors(fits))
paper.save("2-odds", rj.plot.odds(reduced))
paper.save("3-precision-mean", rj.plot.prior_posterior(reduced, paper.model(bias=False), "precision_mean"))
paper.save("4-precision-shape", rj.plot.prior_posterior(reduced, paper.model(bias=False), "precision_shape"))
paper.save("5-predictive-check", rj.plot.predictive_check(check))
paper.save("biases", rj.plot.biases(full))
paper.save("biases-planted", rj.plot.biases(planted))

kappa, precision = reduced.parameters["kappa"], reduced.rankers.set_index("ranker")["precision"]
noisy, odds = ["15", "25", "29"], rj.analysis.posterior_odds(reduced)
scales = {name: found["median"] ** -2 for name, found in planted.parameters.items() if name.startswith("bias_scale")}
tenth, bias = scales.pop("bias_scale[planted]"), planted.biases.query("group == 'planted'").set_index("item")["bias"]
moved = max(np.abs(fit.estimate.location - reduced.estimate.location).max() for fit in list(fits.values())[2:])
table("quantity", "published", "rankjax")
row("leading genera", "the great apes and Ateles", ", ".join(reduced.consensus[:4]))
row("kappa", "0.26 (0.13 to 0.47)", "{mean:.2f} ({low:.2f} to {high:.2f})".format(**kappa))
row("comparisons predicted, of 229", 194, f"{check.predicted:.0f}")
row("the same with biases", 194, f"{rj.analysis.predicted_comparisons(full).predicted:.0f}")
row("replicas that are predicted no better", "about half", f"{check.p_value:.0%}")
row("odds of Gorilla over Eulemur", "9 to 19", f"{odds.loc['Gorilla', 'Eulemur']:.0f}")
row("largest change in a location under other priors", "small", f"{moved:.2f}")
row("least precise procedures", "15, 25, 29", ", ".join(sorted(precision.nsmallest(3).index)))
row("their precisions", "0.9, 0.8, 1.8", ", ".join(f"{x:.1f}" for x in precision[noisy]))
row("the other precisions", "2.9 to 6.2", span(precision.drop(noisy)))
row("mean of the precisions, with biases", 4.6, f"{full.parameters['precision_mean']['mean']:.1f}")
row("mean of the biases' precisions", 32, f"{full.parameters['bias_precision_mean']['mean']:.1f}")
row("planted paradigm's median precision", 0.04, f"{tenth:.2g}")
row("the other paradigms'", "13 to 37", span(list(scales.values())))
genera = ["Macaca", "Pan", "Pongo", "Hylobates"]
row(f"its biases for {', '.join(genera)}", "7.8, 2.8, -4.0, -6.5", ", ".join(f"{x:.1f}" for x in bias[genera]))
row("all converged", "", all(fit.converged for fit in (*fits.values(), planted)))
