"""The options of `read`."""

from typing import Any

#: Every reading option, with its help. The command line and config files use the same names.
OPTIONS = {
    "layout": "how the table holds rankings; inferred where that is certain",
    "unranked": "whether items left out were not on offer, or come after all listed ones",
    "ties": "whether tied items were nearly equal, or in an order that was not recorded",
    "repeats": "what to do when a ranking names an item twice: stop, or keep its first mention",
    "columns": "the columns whose heading holds this text, or FIRST-LAST by position from 1",
    "header": "whether the first row is a header; inferred by default",
    "transpose": "items are rows, and rankings are columns",
    "sheet": "a spreadsheet's sheet, by name or by number from 1",
    "lower_is_better": "lower scores come first",
    "ranking": "long tables: the column that says which ranking a row belongs to",
    "item": "long tables: the column of items",
    "rank": "long tables: the column of ranks",
    "score": "long tables: a column of scores, instead of ranks",
    "ranker": "the column that says who gave each ranking",
    "group": "the column of groups whose rankings share biases",
    "weight": "the column of counts or weights",
    "weights_are": "counts of rankings, or survey weights; by default fractions are survey weights",
    "left": "pairs: the column of one item",
    "right": "pairs: the column of the other",
    "winner": "pairs: the column that names the winner, or says left, right or tie",
    "loser": "pairs: the column of losers, instead of --left and --right",
    "tie": "pairs: with --loser, a column that says whether they tied",
    "counts": "pairs: LEFT_WINS,RIGHT_WINS[,TIES], columns of counts, instead of --winner",
    "features": "columns with a feature of each row's item, as A,B in long tables or A_LEFT:A_RIGHT,... in pairs",
    "position": "pairs: estimate the effect of being on the left, or at home",
    "item_features": "a table with a row for each item: its name, then its features",
}
CHOICES: dict[str, tuple[Any, ...]] = {
    "layout": ("ranks", "orders", "long", "pairs", "scores"),
    "unranked": ("absent", "below"),
    "ties": ("close", "unordered"),
    "weights_are": ("counts", "survey"),
    "repeats": ("error", "first"),
    "header": ("yes", "no", True, False),
    "position": (True, False),
    "transpose": (True, False),
    "lower_is_better": (True, False),
}
