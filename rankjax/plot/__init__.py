"""Figures for papers, drawn with matplotlib. Each returns its figure.

`ax` is the axes to draw on, an array of them for a figure with several panels, or an empty figure to fill. `top`
limits a figure to the first items of the consensus.
"""

from rankjax.plot.checks import chains, comparison, em, predictive_check, prior_posterior
from rankjax.plot.items import consensus, effects, locations, priors, utilities
from rankjax.plot.matrices import adjacent, biases, odds, pairwise, rank_probabilities
from rankjax.plot.rankers import distances, noise_accuracy, noises
from rankjax.plot.tastes import camps, segments, taste_map

__all__ = [
    "adjacent",
    "biases",
    "camps",
    "chains",
    "comparison",
    "consensus",
    "distances",
    "effects",
    "em",
    "locations",
    "noise_accuracy",
    "noises",
    "odds",
    "pairwise",
    "predictive_check",
    "prior_posterior",
    "priors",
    "rank_probabilities",
    "segments",
    "taste_map",
    "utilities",
]
