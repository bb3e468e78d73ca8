"""PrefLib files: the current format, and the one used before 2022."""

import re
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data import ragged
from rankjax.data.cells import TAIL, label
from rankjax.data.entries import Entries
from rankjax.data.errors import InputError
from rankjax.data.limits import check_memory
from rankjax.data.rankings import Rankings
from rankjax.io.formats.ballots import Ballots, numbered_lines
from rankjax.io.plan import Plan

SUFFIXES, DESCRIPTION = (".soc", ".soi", ".toc", ".toi"), "PrefLib orders with counts"

_TIER = r"(?:\d{1,18}|\{ *(?:\d{1,18}(?: *, *\d{1,18})*)? *\})"
_ORDER = re.compile(rf"(?:{_TIER}(?: *, *{_TIER})*)?", re.ASCII)
_COUNT = re.compile(r"[+-]?\d+(\.\d*)?", re.ASCII)
_TOKEN = re.compile(r"0*(\d+|[{}])")
_NAME = re.compile(r"ALTERNATIVE NAME (\d{1,18})", re.ASCII)

Lines = list[tuple[int, str]]


def looks_like(text: str) -> bool:
    current = r"(#.*\n)*# ?(NUMBER ALTERNATIVES|ALTERNATIVE NAME \d+):"
    return bool(re.match(rf"\s*({current}|\d+ *\n1,.*[^\d,\s].*\n2,)", text))


def parse(text: str, options: dict[str, Any], plan: Plan) -> tuple[Entries, dict[str, Any]]:
    lines = numbered_lines(text)
    old = not lines[0][1].startswith("#") and ":" not in lines[0][1]
    header, names, body = _old_header(lines) if old else _header(lines)
    ballots = Ballots()
    imbued = header.get("MODIFICATION TYPE", "").lower() == "imbued"
    for number, line in body:
        count, separator, order = (part.strip() for part in line.partition("," if old else ":"))
        if not (separator and _COUNT.fullmatch(count) and _ORDER.fullmatch(order)):
            example = "3,1,{2,4}" if old else "3: 1,{2,4}"
            raise InputError(f"expected a count and an order, such as {example!r}, not {line[:60]!r}", row=number)
        ballots.add(number, float(count), *_tiers(order, imbued))
    _check_totals(header, len(names), ballots.counts)
    if not names and _COUNT.fullmatch(claimed := header.get("NUMBER ALTERNATIVES", "")):
        check_memory(f"naming {claimed} items", 200 * float(claimed))
        names = {number: str(number) for number in range(1, int(float(claimed)) + 1)}
    known = names or {number: str(number) for number in sorted(map(int, set(ballots.tokens)))}
    implied: dict[str, Any] = {"weights": ballots.counts}
    if imbued and TAIL in ballots.ranks:
        if options.get("unranked") == "absent":
            raise InputError("in an imbued PrefLib file, items left out are always below; drop the option --unranked")
        implied["unranked"] = "below"
        plan.say("the file is imbued, so a last group in braces is unranked")
    return ballots.entries({str(number): name for number, name in known.items()}), implied


def _tiers(order: str, imbued: bool) -> tuple[list[str], list[float]]:
    tokens = _TOKEN.findall(order)
    if "{" not in order:
        return tokens, list(range(len(tokens)))
    ids, places, place, inside = [], [], 0, False
    for token in tokens:
        inside = token == "{" or (inside and token != "}")
        if token.isdigit():
            ids.append(token)
            places.append(float(place))
        place += not inside
    if imbued and order.endswith("}"):
        places = [TAIL if value == place - 1 else value for value in places]
    return ids, places


def _header(lines: Lines) -> tuple[dict[str, str], dict[int, str], Lines]:
    header: dict[str, str] = {}
    names: dict[int, str] = {}
    for number, line in lines:
        if line.startswith("#"):
            key, _, value = (part.strip() for part in line[1:].partition(":"))
            if match := _NAME.fullmatch(key):
                _add_name(names, match[1], value, number)
            header[key] = value
    return header, names, [(number, line) for number, line in lines if not line.startswith("#")]


def _old_header(lines: Lines) -> tuple[dict[str, str], dict[int, str], Lines]:
    number, first = lines[0]
    if not re.fullmatch(r"\d{1,9}", first, re.ASCII) or len(lines) < int(first) + 2:
        raise InputError(
            f"expected a PrefLib header, or a number of items and then their names, not {first[:60]!r}",
            row=number,
        )
    count = int(first)
    names: dict[int, str] = {}
    for number, line in lines[1 : count + 1]:
        key, _, name = (part.strip() for part in line.partition(","))
        if not re.fullmatch(r"\d{1,18}", key, re.ASCII):
            raise InputError(f"expected an item's number and name, not {line[:60]!r}", row=number)
        _add_name(names, key, name, number)
    number, totals = lines[count + 1]
    if totals.count(",") != 2:
        raise InputError(f"expected the numbers of voters, votes and distinct orders, not {totals[:60]!r}", row=number)
    _, votes, orders = totals.split(",")
    return {"NUMBER VOTERS": votes.strip(), "NUMBER UNIQUE ORDERS": orders.strip()}, names, lines[count + 2 :]


def _add_name(names: dict[int, str], key: str, name: str, row: int) -> None:
    if int(key) in names:
        raise InputError(f"item {key} is named twice", row=row)
    names[int(key)] = label(name) or key


def _check_totals(header: dict[str, str], items: int, counts: list[float]) -> None:
    found = {"NUMBER UNIQUE ORDERS": len(counts), "NUMBER VOTERS": sum(counts)} | (
        {"NUMBER ALTERNATIVES": items} if items else {}
    )
    for key, actual in found.items():
        claimed = header.get(key, "")
        if _COUNT.fullmatch(claimed) and not np.isclose(float(claimed), actual, rtol=1e-12, atol=1e-6):
            raise InputError(
                f"the header gives {key.lower()} as {claimed}, but the file has {actual:.15g}; "
                "it may be cut short or edited"
            )


def format(data: Rankings, name: str) -> str:
    """The text of a file with this name. Its suffix says what orders it may hold, and its header what they are."""
    kind = name.lower()[-3:]
    imbued = data.below and not data.complete and kind == "toc"
    for lost, what in (
        (data.ranker is not None and data.ranker_count < data.total, "who gave which ranking"),
        (data.group is not None, "groups"),
        (not data.whole_counts, "survey weights or fractional counts"),
        (data.tailed.any(), "items that finished in unknown order"),
        (kind[0] == "s" and data.has_ties, "ties"),
        (kind[2] == "c" and not data.complete and not imbued, "rankings that leave items out"),
        (imbued and data.has_ties, "both ties and unranked items"),
    ):
        if lost:
            raise InputError(f"a .{kind} file cannot hold {what}; write a .csv file")
    data = data.with_tails() if imbued else data
    # A tie has one spelling: its items in the order of their numbers, and no braces around a single one.
    data = replace(data, item=data.item[np.lexsort((data.item, data.tier, data.row))])
    opens = ragged.changes(data.row, data.tier)
    closes = np.append(opens[1:], True)
    braced = ~(opens & closes)
    tokens = (
        np.where(opens & braced, "{", "").astype(object)
        + (data.item + 1).astype(str).astype(object)
        + np.where(closes & braced, "}", "")
    )
    orders = (
        pd.Series(data.weight)
        .groupby([",".join(part) for part in np.split(tokens, data.start[1:-1])], sort=False)
        .sum()
        .sort_values(ascending=False, kind="stable")
    )
    header = {
        "FILE NAME": label(name),
        "TITLE": label(Path(name).stem),
        "DESCRIPTION": "",
        "DATA TYPE": f"{'t' if braced.any() else 's'}o{'c' if data.complete else 'i'}",
        "MODIFICATION TYPE": "imbued" if imbued else "original",
        "RELATES TO": "",
        "RELATED FILES": "",
        "PUBLICATION DATE": date.today(),
        "MODIFICATION DATE": date.today(),
        "NUMBER ALTERNATIVES": len(data.items),
        "NUMBER VOTERS": data.total,
        "NUMBER UNIQUE ORDERS": len(orders),
    } | {f"ALTERNATIVE NAME {number}": item for number, item in enumerate(data.items, 1)}
    lines = [f"# {key}: {value}" for key, value in header.items()]
    return "\n".join([*lines, *(f"{count:.0f}: {order}" for order, count in orders.items()), ""])
