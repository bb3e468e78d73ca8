"""Writing rankings and tables."""

import io
from pathlib import Path

import numpy as np
import pandas as pd

from rankjax.data import attributes
from rankjax.data.cells import as_text
from rankjax.data.errors import InputError, check_choice, listing
from rankjax.data.features import values_by_entry
from rankjax.data.rankings import Rankings
from rankjax.io.atomic import PathLike, replacing
from rankjax.io.formats import preflib
from rankjax.io.read import read


def csv_text(table: pd.DataFrame, *, index: bool = False) -> str:
    """A table as CSV in which no name can run as a formula."""
    safe = table.apply(lambda column: column if pd.api.types.is_numeric_dtype(column) else column.map(as_text))
    return safe.rename(columns=as_text, index=as_text).to_csv(index=index, lineterminator="\n")


def write_text(path: PathLike, text: str) -> None:
    # Without a byte-order mark, Excel takes a CSV file for a legacy encoding.
    marked = Path(path).suffix.lower() == ".csv" and not text.isascii()
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8-sig" if marked else "utf-8", newline="")


def write(data: Rankings, path: PathLike, layout: str | None = None) -> None:
    """Write rankings as PrefLib (.soc, .soi, .toc, .toi) or CSV. Whatever would be lost is refused.

    The CSV layouts are "ranks", "orders", "pairs" and "long", the default, which holds everything.
    """
    suffix = Path(path).suffix.lower()
    if not (data.whole_counts or data.survey):
        raise InputError("fractional counts would be read back as survey weights; multiply them up to whole numbers")
    check_choice("the file's suffix", suffix, (".csv", *preflib.SUFFIXES))
    if (data.feature_names or data.item_feature_names) and (suffix != ".csv" or layout not in (None, "long")):
        raise InputError("only a CSV file in the layout 'long' can hold features")
    if data.attribute_names and (suffix != ".csv" or layout not in (None, "long")):
        raise InputError("only a CSV file in the layout 'long' can hold the rankers' attributes")
    if suffix != ".csv" and layout is not None:
        raise InputError("a PrefLib file has only one layout")
    if suffix != ".csv":
        return write_text(path, preflib.format(data, Path(path).name))
    text = csv_text(as_table(data, layout or "long"))
    if layout not in (None, "long") and not _survives(data, text, layout):
        raise InputError(f"these rankings would not be read back the same from the layout {layout!r}; use 'long'")
    return write_text(path, text)


def _survives(data: Rankings, text: str, layout: str | None) -> bool:
    """Only the long layout has room for everything, and for any names."""
    try:
        back = read(
            io.StringIO(text),
            layout=layout,
            unranked=None if data.complete else "below" if data.below else "absent",
            weights_are=None if (data.weight == 1).all() else "survey" if data.survey else "counts",
        )
    except InputError:
        return False

    def entries(rankings: Rankings) -> list[np.ndarray]:
        item = data.index_of(rankings.items)[rankings.item]
        return [
            rankings.length,
            rankings.weight,
            rankings.tier,
            item[np.lexsort((item, rankings.tier, rankings.row))],
        ]

    same_labels = (sorted(back.items), back.ranker_count, len(back.group_names)) == (
        sorted(data.items),
        data.ranker_count,
        len(data.group_names),
    )
    return same_labels and all(map(np.array_equal, entries(back), entries(data)))


def as_table(data: Rankings, layout: str) -> pd.DataFrame:
    check_choice("layout", layout, ("long", "ranks", "orders", "pairs"))
    names = np.array(data.items, object)
    extra = {} if data.ranker is None else {"ranker": np.array(data.ranker_names, object)[data.ranker]}
    extra = extra or ({} if data.group is None or layout == "long" else {"ranker": np.arange(len(data)) + 1})
    extra |= {} if data.group is None else {"group": np.array(data.group_names, object)[data.group]}
    extra |= {} if (data.weight == 1).all() else {"weight" if data.survey else "count": data.weight}
    if layout in ("long", "ranks"):
        rank = pd.Series(data.midranks()).map("{:.10g}".format).mask(data.in_tail, "DNF").to_numpy(object)
    if layout == "long":
        table = pd.DataFrame({"ranking": data.row + 1, "item": names[data.item], "rank": rank})
        table = table.assign(**{name: values[data.row] for name, values in extra.items()})
        if features := data.item_feature_names + data.feature_names:
            if clash := {name.casefold() for name in features} & {*table.columns, "ranker", "group", "weight", "count"}:
                raise InputError(f"a feature is called {clash.pop()!r}, like a column that is needed")
            table[list(features)] = values_by_entry(data, features)
        taken = {name.casefold() for name in (*table.columns, "ranker", "group", "weight", "count")}
        for name, values in attributes.as_columns(data).items():
            if name.casefold() in taken:
                raise InputError(f"an attribute is called {name!r}, like a column that is needed")
            table[name] = values[data.row]
        # An item that nobody ranked gets a row without a rank, in the first ranking.
        unseen = np.delete(names, np.unique(data.item))
        rest = table.iloc[[0] * len(unseen)].assign(item=unseen, rank="")
        if data.item_features is not None and len(unseen):
            raise InputError(f"the features of items that nobody ranked would be lost: {listing(unseen)}")
        return pd.concat([table, rest])
    if data.tailed.any() and layout != "ranks":
        raise InputError(f"the layout {layout!r} cannot hold items that finished in unknown order; use 'long'")
    if layout == "ranks":
        if clash := extra.keys() & {name.casefold() for name in data.items}:
            raise InputError(f"an item is called {clash.pop()!r}, like a column that is needed; use the layout 'long'")
        cells = np.full((len(data), len(names)), "", object)
        cells[data.row, data.item] = rank
        return pd.concat([pd.DataFrame(extra), pd.DataFrame(cells, columns=names)], axis=1)
    if layout == "pairs":
        if data.below or (data.length != 2).any():
            raise InputError("the layout 'pairs' needs rankings of two items each; use 'long'")
        winner, loser = names[data.item.reshape(-1, 2)].T
        return pd.DataFrame({"winner": winner, "loser": loser, "tie": data.tier_count == 1, **extra})
    if data.has_ties:
        if any(mark in name for name in data.items for mark in "=>"):
            raise InputError("orders with ties cannot hold names with '=' or '>'; use the layout 'long'")
        return pd.DataFrame(
            {
                **extra,
                "order": [data.in_words(row).removesuffix(" > (the rest)") + " >" for row in range(len(data))],
            }
        )
    cells = np.full((len(data), max(int(data.length.max()), 2)), "", object)
    cells[data.row, data.tier] = names[data.item]
    return pd.concat(
        [
            pd.DataFrame(extra),
            pd.DataFrame(cells, columns=[f"choice {at + 1}" for at in range(cells.shape[1])]),
        ],
        axis=1,
    )
