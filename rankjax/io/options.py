"""The options of `read`."""

import csv
from typing import Any

from rankjax.data.errors import Remedy, joined

#: Every reading option, under a heading: what it takes, and its help. Commands and config files use these names.
GROUPS: dict[str, dict[str, tuple[str, str]]] = {
    "what the rankings mean": {
        "unranked": ("", "whether items left out were not on offer, or come after all listed ones"),
        "ties": ("", "whether tied items were nearly equal, or in an order that was not recorded"),
        "repeats": ("", "what to do when a ranking names an item twice: stop, or keep its first mention"),
        "weights_are": ("", "counts of rankings, or survey weights; by default fractions are survey weights"),
    },
    "finding the table": {
        "format": ("", "by default as the contents or the suffix show"),
        "encoding": ("NAME", "the text's encoding, such as cp1251, if not UTF-8, UTF-16 or Windows-1252"),
        "delimiter": ("MARK", "what separates the cells of a row: one character, tab or space"),
        "sheet": ("SHEET", "a workbook's sheet, or a file in a zip, by name or by number from 1"),
        "skip_rows": ("N", "the number of title rows, not counting blank ones"),
        "header": ("", "whether the first row is a header, or that the first 2 or 3 are"),
        "transpose": ("", "items are rows, and rankings are columns"),
        "query": ("ID", "TREC runs: read only this query"),
    },
    "columns (by heading, or by position from 1; none switches a guess off)": {
        "layout": ("", "how the table holds rankings; inferred where that is certain"),
        "columns": ("TEXT", "the columns whose heading holds this text, or positions such as 2-5,7"),
        "ranker": ("COL", "who gave each ranking"),
        "group": ("COL", "groups whose rankings share biases"),
        "weight": ("COL", "counts or weights"),
        "ranking": ("COLS", "long tables: the column, or columns, that say which ranking a row belongs to"),
        "item": ("COL", "long tables: the items"),
        "rank": ("COL", "long tables: the ranks"),
        "score": ("COLS", "long tables: scores, instead of ranks. Pairs: the scores of the two sides, as LEFT,RIGHT"),
        "left": ("COL", "pairs: one item"),
        "right": ("COL", "pairs: the other"),
        "winner": ("COL", "pairs: the winner's name or side, a code such as H or 1-0, or a tie"),
        "loser": ("COL", "pairs: the losers, instead of --left and --right"),
        "tie": ("COL", "pairs: with --loser, whether they tied"),
        "counts": ("COLS", "pairs: LEFT_WINS,RIGHT_WINS[,TIES], instead of --winner"),
        "shown": ("COLS", "best-worst: the items that were shown"),
        "best": ("COL", "best-worst: the best, by name, letter or position. With --score or Qualtrics, its code"),
        "worst": ("COL", "best-worst: the worst, in the same way"),
    },
    "cells": {
        "missing": ("A,B", "cells that mean no answer or no choice"),
        "names": ("A,B", "cells that are names as they stand, whatever they look like"),
        "first_rank": ("", "the rank of the first item"),
        "lower_is_better": ("", "lower scores come first"),
        "outcomes": (
            "CODES",
            "pairs: LEFT,TIE,RIGHT, names or scores. Best-worst: a code for each item shown, or names",
        ),
        "separator": ("MARK", "orders: what separates the names within a cell; space, line, list or none too"),
        "decimal": ("", "the decimal mark. The other one then marks thousands"),
        "previews": ("", "Qualtrics: keep the responses that are marked as previews, tests or spam"),
    },
    "features": {
        "features": ("COLS", "a feature of each row's item, as A,B in long tables or A_LEFT:A_RIGHT,... in pairs"),
        "position": ("", "pairs: estimate the effect of being on the left, or at home"),
        "item_features": ("FILE", "a table with a row for each item: its name, then its features"),
    },
    "attributes of the rankers": {
        "attributes": ("COLS", "columns that describe the rankers, such as Age,Gender"),
        "ranker_attributes": ("FILE", "a table with a row for each ranker, and their names in a column 'ranker'"),
    },
}
OPTIONS = {name: details for group in GROUPS.values() for name, details in group.items()}
CHOICES: dict[str, tuple[str, ...]] = {
    "layout": ("ranks", "orders", "long", "pairs", "scores", "best-worst"),
    "unranked": ("absent", "below"),
    "ties": ("close", "unordered"),
    "weights_are": ("counts", "survey"),
    "repeats": ("error", "first"),
    "format": ("text", "json", "preflib", "blt", "abif", "trec"),
    "header": ("yes", "no", "2", "3"),
    "first_rank": ("0", "1", "highest"),
    "decimal": ("point", "comma"),
}
SWITCHES = ("transpose", "lower_is_better", "previews", "position")


def several(value: Any) -> list[str]:
    """The values of an option that takes a list. This undoes `joined`."""
    if isinstance(value, (list, tuple)):
        return [str(each) for each in value]
    return [text.strip() for text in next(csv.reader([" ".join(str(value).splitlines())], skipinitialspace=True))]


def missing(text: str) -> Remedy:
    return Remedy({"missing": joined([text])}, f"{text!r} stands for no answer")
