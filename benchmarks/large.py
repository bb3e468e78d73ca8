"""A million rankers on a CPU: the cost of a latent update beside that of small data, and a whole default fit.

The fit takes a quarter of an hour on two cores; --costs leaves it out.
"""

import resource
import sys

from common import KEY, header, row, sampling, table
from gpu import recovery

import rankjax as rj
from rankjax.data.threads import cores

header()
if "--costs" not in sys.argv:
    table("whole fit", "result", "passed", "peak GB")
    row("1,000,000 x 20, 4 chains", *recovery(1_000_000, 20), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
table("rankers x items", "ns for a latent update on one core")
for rankers, sweeps in ((10_000, 2000), (100_000, 200), (1_000_000, 64)):
    row(
        f"{rankers:,} x 20",
        1e9 * sampling(rj.Thurstonian(), rj.simulate(KEY, rankers, 20).data, sweeps, cores())[1] / (20 * rankers),
    )
