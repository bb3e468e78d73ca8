"""The pure layer under `fit`. Everything here works inside `jit`, `vmap` and `scan`."""

from rankjax.kernels.gibbs import init as gibbs_init
from rankjax.kernels.gibbs import step as gibbs_step
from rankjax.kernels.luce import plackett_luce_log_prob
from rankjax.kernels.normal import normal_log_prob
from rankjax.kernels.truncated import truncated_normal

__all__ = ["gibbs_init", "gibbs_step", "normal_log_prob", "plackett_luce_log_prob", "truncated_normal"]
