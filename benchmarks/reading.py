"""Reading and validating files, beside `pandas.read_csv`, and how time and memory grow with the rows.

python benchmarks/reading.py
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import KEY, first_and_warm, header, row, table

import rankjax as rj
from rankjax.io.write import as_table

# Linux's high-water mark of resident memory, in kB, before and after reading in a fresh process.
_MEMORY = """
import re, sys
from rankjax import read
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
read(sys.argv[1], **{})
print(peak() - before)
"""


def write(path: Path, layout: str, rows: int) -> dict[str, str]:
    """A file of about this many rows. Returns its reading options."""
    rankings = rows // 20 if layout == "long" else rows
    data = rj.simulate(
        KEY, rankings, 20, shown=2 if layout == "pairs" else None, kappa=0.01 if layout == "cells" else None
    ).data
    if layout == "preflib":
        rj.write(data, path)
    elif layout in ("ranks", "scores"):
        ranks = pd.DataFrame(data.to_ranks(), columns=data.items)
        (
            ranks.astype(int)
            if layout == "ranks"
            else (100 / ranks + np.random.default_rng(0).random(ranks.shape) / 10).round(6)
        ).to_csv(path, index=False)
    else:
        as_table(data, "orders" if layout == "cells" else layout).to_csv(path, index=False)
    return {"layout": "scores"} if layout == "scores" else {}


def measure(layout: str, rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.soc" if layout == "preflib" else "data.csv")
        options = write(path, layout, rows)
        seconds = min(first_and_warm(lambda: rj.read(path, **options), 5)[1:])
        peer = min(first_and_warm(lambda: pd.read_csv(path, comment="#" if layout == "preflib" else None), 5)[1:])
        memory = subprocess.check_output([sys.executable, "-c", _MEMORY.format(options), path])
        megabytes = path.stat().st_size / 1e6
    row(layout, f"{rows:,}", megabytes, seconds, int(memory) / 1e3, peer, seconds / peer)


if __name__ == "__main__":
    header("pandas")
    table("layout, 20 items", "rows", "file MB", "seconds", "added MB", "pandas.read_csv s", "x pandas")
    for name, most in {
        "ranks": 10**6,
        "orders": 200_000,
        "scores": 200_000,
        "long": 10**6,
        "pairs": 10**6,
        "cells": 20_000,
        "preflib": 50_000,
    }.items():
        for count in (most // 10, most):
            measure(name, count)
