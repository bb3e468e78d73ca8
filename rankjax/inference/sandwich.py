"""Standard errors that allow for survey weights, and for rankers who give several rankings (Liang and Zeger, 1986).

The covariance is C S' S C, where C is the model's own and S holds each ranker's gradient. It is corrected for few
rankers, and no error is smaller than the model's own.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg, sparse, special

from rankjax.inference.covariance import Covariance


def clustered(
    own: Covariance,
    scores: sparse.csr_array,
    counts: sparse.csr_array,
    information: np.ndarray,
    shared: np.ndarray,
    design_effect: float,
) -> Covariance:
    """`scores` and `counts` are (ranker, parameter): the gradient, and the weight of the rankings that involve it.

    `information` is the sum of the squared gradients of single rankings. `shared` marks what belongs to no item.
    """
    share = sparse.csr_array(counts / np.maximum(counts.sum(axis=0), 1e-30)[None])
    # A gradient is shrunk by its own ranker's pull on the estimate, as in Bell and McCaffrey (2002).
    inflation = sparse.csr_array(((1 - np.minimum(share.data, 0.9)) ** -0.5, share.indices, share.indptr), share.shape)
    scores = sparse.csr_array(scores * inflation)
    # So few rankers give Student's distribution. The errors are widened until 1.96 of them reach its 97.5% point.
    freedom = np.maximum(1 / np.maximum((share**2).sum(axis=0), 1e-30) - 1, 4)
    widening, least = special.stdtrit(freedom, 0.975) / special.ndtri(0.975), design_effect * own.errors() ** 2
    if own.independent.any():
        # Without a matrix, each parameter's errors grow as its rankers' gradients do beside its rankings'.
        ratio = widening**2 * (scores**2).sum(axis=0) / np.maximum(information, 1e-30)
        # The shared parameters' covariances with everything are known, so theirs is the whole formula.
        pulls = scores @ (widening[:, None] * (own.factor @ own.factor[shared].T))
        ratio[shared] = (pulls**2).sum(axis=0) / np.maximum(own.errors()[shared] ** 2, 1e-30)
        return own.scaled(np.sqrt(np.maximum(ratio, design_effect)))
    scores = sparse.csr_array(scores * widening[None])
    if scores.shape[0] <= scores.shape[1]:
        root = scores.T.toarray()
    else:
        strength, direction = linalg.eigh((scores.T @ scores).toarray())
        root = direction * np.sqrt(np.maximum(strength, 0))
    factor = own.factor @ (own.factor.T @ root)
    lacking = np.sqrt(np.maximum(least - (factor**2).sum(axis=1), 0) / np.maximum(own.errors() ** 2, 1e-30))
    return replace(own, factor=np.hstack([factor, own.factor * lacking[:, None]]))
