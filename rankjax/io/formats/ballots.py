"""What the formats with a count and an order on each line have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from rankjax.data import ragged
from rankjax.data.entries import Entries, item_codes


@dataclass
class Ballots:
    """Orders as they are gathered, line by line."""

    counts: list[float] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    tokens: list[str] = field(default_factory=list)
    ranks: list[float] = field(default_factory=list)

    def add(self, line: int, count: float, tokens: Sequence[str], ranks: Sequence[float]) -> None:
        self.counts.append(count)
        self.lines.append(line)
        self.lengths.append(len(tokens))
        self.tokens += tokens
        self.ranks += ranks

    def entries(self, names: dict[str, str], *, declared: bool = True) -> Entries:
        """`names` holds the name of each token."""
        row = ragged.owners(np.array(self.lengths, int))
        source = np.array(self.lines, int)[row] - 1
        item, _ = item_codes(pd.Series(self.tokens, dtype=object), list(names), source)
        rank = np.array(self.ranks, float)
        return Entries(tuple(names.values()), len(self.counts), row, item, rank, source, declared=declared)


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """Those that are not blank."""
    return [(number, line.strip()) for number, line in enumerate(text.expandtabs(1).split("\n"), 1) if line.strip()]
