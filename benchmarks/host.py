"""The host's share of a large Gibbs fit: its seconds outside the compiled calls, which no accelerator shortens.

python benchmarks/host.py [RANKERS ITEMS]
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from unittest import mock

from common import KEY, header, timed

import rankjax as rj
from rankjax.inference import chains, moments
from rankjax.runtime.placement import Placement


def main(rankers: int = 1_000_000, items: int = 20) -> None:
    header()
    data, compiled = rj.simulate(KEY, rankers, items).data, []

    def counted(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            result, seconds = timed(lambda: function(*arguments, **keywords))
            compiled.append(seconds)
            return result

        return call

    # With one chain running at a time, the calls' seconds add up.
    with (
        mock.patch.object(Placement, "call", counted(Placement.call)),
        mock.patch.object(moments, "summarise", counted(moments.summarise)),
        mock.patch.object(chains, "cores", return_value=1),
    ):
        for _ in range(3):
            compiled.clear()
            options = {"chains": 4, "warmup": 0, "draws": 8, "progress": False}
            seconds = timed(lambda: rj.fit(rj.Thurstonian(method="gibbs"), replace(data), **options))[1]  # noqa: B023
            print(f"{rankers:,} x {items}: {seconds - sum(compiled):.2f} s on the host")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
