"""BLT, the ballot format of STV counting programs (Hill, Wichmann and Woodall, 1987).

The numbers of candidates and seats; any withdrawn candidates, as negative numbers; a line for each ballot, with its
count, its candidates and a 0; a 0 alone; the names; and a title. `2=3` is a tie, and `-` or an inner 0 is a skipped
place.
"""

import re
from typing import Any

import numpy as np

from rankjax.data.cells import label
from rankjax.data.entries import Entries
from rankjax.data.errors import InputError, listing
from rankjax.io.formats.ballots import Ballots, numbered_lines
from rankjax.io.plan import Plan

SUFFIXES, DESCRIPTION = (".blt",), "BLT ballots"

_BALLOT = re.compile(r"(?:\([^)]*\) *)?(\d+(?:\.\d*)?)((?: +(?:-|\d+(?:=\d+)*))*)", re.ASCII)
_NAME = re.compile(r'"((?:[^"\n]|"")*)"|#.*|(\S.*)')


def looks_like(text: str) -> bool:
    return bool(re.match(r"\s*(#.*\n)*\d+ +\d+ *(#.*)?\n((-\d+ *)+(#.*)?\n)?(\(.*\) *)?\d+ [-=\d ]+ 0 *(#.*)?\n", text))


def parse(text: str, options: dict[str, Any], plan: Plan) -> tuple[Entries, dict[str, Any]]:
    lines = ((number, line) for number, line in numbered_lines(text) if not line.startswith("#"))
    number, first = next(lines, (1, ""))
    if not (sizes := re.fullmatch(r"(\d{1,6}) +\d+ *(#.*)?", first, re.ASCII)):
        raise InputError(f"expected the numbers of candidates and seats, not {first[:60]!r}", row=number)
    ballots, withdrawn = Ballots(), set()
    for number, whole in lines:
        line = whole.partition("#")[0].strip()
        if line == "0":
            break
        if re.fullmatch(r"(-\d{1,9} *)+", line, re.ASCII) and not ballots.counts:
            withdrawn |= {-int(token) - 1 for token in line.split()}
        elif ballot := _BALLOT.fullmatch(line):
            tiers = [tier.split("=") for tier in ballot[2].split() if tier not in ("-", "0")]
            ranks = [place for place, tier in enumerate(tiers) for _ in tier]
            ballots.add(number, float(ballot[1]), [token for tier in tiers for token in tier], ranks)
        else:
            raise InputError(f"expected a ballot such as '3 1 2=4 0', or a last 0, not {line[:60]!r}", row=number)
    rows = [[label(x[2] or x[1].replace('""', '"')) for x in _NAME.finditer(line) if x.lastindex] for _, line in lines]
    # Beside the title there is a name for each candidate, unless each line also gives a party.
    parties = sum(map(len, rows)) > int(sizes[1]) + 1 and len(rows) >= int(sizes[1])
    found = [name for row in rows for name in (row[:1] if parties else row)]
    names = dict(zip(map(str, range(1, int(sizes[1]) + 1)), found, strict=False))
    if len(names) < int(sizes[1]):
        raise InputError(f"expected a last 0 and {sizes[1]} names, and found {len(names)}; the file may be cut short")
    entries = ballots.entries(names)
    if (gone := np.isin(np.arange(len(names)), list(withdrawn))).any():
        plan.say(f"without the withdrawn {listing(np.array(entries.items, object)[gone])}")
        entries = entries.without(gone)
    return entries, {"weights": ballots.counts, "weights_are": "counts", "unranked": "below"}
