"""Which columns hold the rankings, and in what layout. Whatever is not certain is refused, with the remedy."""

import re

import numpy as np

from rankjax.data.cells import parse_number
from rankjax.data.errors import InputError, listing
from rankjax.io.headings import is_bookkeeping, place_of
from rankjax.io.table import Table


def infer_layout(table: Table, columns: list[int], chosen: bool) -> str:
    """The layout of these columns. If not `chosen` by the user, some of them may be unrelated."""
    found = {}
    if places := place_groups(table, columns):
        group = next(iter(places.values()))
        if all(table.is_numeric(column) for column in group if table.values(column)):
            if _could_be_places(table, group):
                raise InputError(_ambiguous(f"under headings such as {table.names[group[0]]!r}"))
        else:
            found["orders"] = group
    if lists := list_columns(table, columns):
        found["orders"] = lists
    numeric = [column for column in columns if table.is_numeric(column)]
    if not table.has_header and len(numeric) > 1:
        raise InputError(_ambiguous("with no header (if the first row is one, add --header yes)"))
    if not table.has_header and not found and name_columns(table, columns):
        return "orders"
    if blocks := rank_blocks(table, columns, chosen):
        found["ranks"] = blocks[0]
    if len(found) > 1:
        raise several(table, list(found.values()))
    if found:
        return next(iter(found))
    raise InputError(
        f"cannot tell how this table holds rankings; its columns are {listing(table.names, 12)}. Say which it is:\n"
        "  --layout ranks     a column for each item, holding its rank (add --transpose if items are rows)\n"
        "  --layout scores    the same, holding scores\n"
        "  --layout orders    each row lists items, first to last\n"
        "  --ranking COL --item COL --rank COL    a row for each item of each ranking\n"
        "  --left COL --right COL --winner COL    a row for each comparison\n"
        "and pick the columns with --columns if there are others"
    )


def _ambiguous(where: str) -> str:
    return (
        f"this table has numbers {where}, so it could hold ranks or orders. Say which:\n"
        "  --layout ranks     a column is an item, and a cell is its rank\n"
        "  --layout orders    a column is a place, and a cell is the item in that place"
    )


def several(table: Table, groups: list[list[int]]) -> InputError:
    lines = [
        f"  --columns {group[0] + 1}-{group[-1] + 1}    "
        f"{table.names[group[0]][:50]!r} to {table.names[group[-1]][-30:]!r}"
        for group in groups[:10]
    ]
    return InputError(
        "more than one set of columns could be the ranking. Choose with --columns, by position or by text:\n"
        + "\n".join(lines)
    )


def _could_be_places(table: Table, group: list[int]) -> bool:
    """Bare numbers are places only if they count from 0 or 1; otherwise they are years or ids."""
    names = table.item_names(group)
    return not all(map(str.isdigit, names)) or sorted(map(int, names)) in (
        list(range(len(names))),
        list(range(1, len(names) + 1)),
    )


def place_groups(table: Table, columns: list[int]) -> dict[str, list[int]]:
    """Columns headed like `Choice 1`, `Choice 2`, in the order of their places, by question."""
    groups: dict[str, list[tuple[int, int]]] = {}
    for column in columns if table.has_header else ():
        if found := place_of(table.names[column]):
            groups.setdefault(found[0], []).append((found[1], column))
    return {
        question: [column for _, column in sorted(members)] for question, members in groups.items() if len(members) > 1
    }


def check_places(table: Table, columns: list[int]) -> None:
    """Places must run from the first without a gap, or a column of the order has gone unrecognised."""
    places = [found[1] for column in columns if (found := place_of(table.names[column]))]
    if places[0] > 1 or places != list(range(places[0], places[0] + len(places))):
        names = listing(table.names[column] for column in columns)
        raise InputError(
            f"the places of {names} do not run 1, 2, 3 and so on; pick the order's columns with --columns FIRST-LAST"
        )


def list_columns(table: Table, columns: list[int]) -> list[int]:
    """Columns whose cells list items that recur: `a;b;c`, `a > b = c`, or a real list."""

    def holds_lists(column: int) -> bool:
        texts = table.values(column)
        if any(isinstance(cell, (list, tuple, np.ndarray)) for cell in table.body.iloc[:50, column]):
            return True
        parts = [part.strip() for text in texts for part in re.split("[;>=]", text) if part.strip()]
        recurring = (len(table.body) == 1 and len(parts) > 2) or len(set(parts)) < len(parts)
        return 3 * sum(bool(re.search(r"\S ?[;>]", text)) for text in texts) > len(texts) and recurring

    return [column for column in columns if holds_lists(column)]


def name_columns(table: Table, columns: list[int]) -> list[int]:
    """The columns that share their values with another, as the places of an order do."""
    seen = {column: set(table.values(column)) for column in columns}
    owners: dict[str, int] = {}
    for values in seen.values():
        for value in values:
            owners[value] = owners.get(value, 0) + 1
    sharing = [column for column, values in seen.items() if any(owners[value] > 1 for value in values)]
    if not sharing:
        return []
    # A first column that shares nothing holds the rankers' names, unless it is one item that is always first.
    first = table.values(columns[0])
    if columns[0] in sharing or len(set(first)) == 1 < len(first):
        return columns
    if table.is_numeric(columns[0]) or len(set(first)) < len(first) or len(first) <= len(columns):
        raise InputError(
            f"cannot tell whether the first column ({listing(first, 3)}) holds items, names or counts; "
            f"say --columns 1-{columns[-1] + 1}, or --ranker 1, or --weight 1"
        )
    return columns[1:]


def _sample_ranks(table: Table, column: int) -> np.ndarray:
    number = {text: parse_number(text.replace(",", "."), "rank") for text in set(table.sample[column])}
    return np.array([number[text] for text in table.sample[column]], float)


def typical_rank(table: Table, column: int) -> float:
    ranks = _sample_ranks(table, column)
    return float(np.median(ranks[np.isfinite(ranks)])) if np.isfinite(ranks).any() else 0.0


def rank_blocks(table: Table, columns: list[int], chosen: bool) -> list[list[int]]:
    """The sets of columns whose rows are valid ranks, such as 1,2,2,4 or 1,2,2,3 or 1,2.5,2.5,4."""
    named = [column for column in columns if table.names[column]]
    candidates = [column for column in named if table.is_numeric(column) or not table.values(column)]
    ranks = {column: _sample_ranks(table, column) for column in candidates}

    def shares(block: list[int]) -> tuple[float, float]:
        return _valid_shares(np.array([ranks[column] for column in block]).T) if len(block) > 1 else (0.0, 0.0)

    def valid(block: list[int]) -> bool:
        return shares(block)[0] >= 0.75

    def without_blank_ends(block: list[int]) -> list[int]:
        """A blank column at either end is an item that nobody ranked only if rankings leave items out anyway."""
        answered = [at for at, column in enumerate(block) if table.values(column)]
        inner = block[answered[0] : answered[-1] + 1] if answered else []
        blanks = np.isnan([ranks[column] for column in inner]).sum(axis=0)
        return inner if np.isin(blanks, (0, len(inner))).all() else block

    if chosen:
        return [without_blank_ends(columns)] if len(candidates) == len(columns) and valid(columns) else []
    candidates = without_blank_ends([column for column in candidates if typical_rank(table, column) <= len(candidates)])
    asked = [without_blank_ends(block) for block in table.questions(candidates).values() if valid(block)]
    # Plain item names may hold " - " too, so those are questions only if the columns are not ranks as a whole.
    if asked and (shares(candidates)[1] < 0.95 or all(table.names[block[0]].endswith("]") for block in asked)):
        return asked
    plain = items_among(table, candidates)
    if valid(candidates) and shares(plain)[1] < 0.95 and shares(candidates)[0] > shares(plain)[0]:
        return [candidates]

    # Unrelated numbers may stand on either side. If they happen to read as ties, two blocks are returned.
    trims = sorted(((a, b) for a in range(5) for b in range(5)), key=sum)
    windows = [plain[a : len(plain) - b] for a, b in trims if a + b < len(plain) - 1]
    best = next(
        (block for block in windows if valid(block) and (block == plain or _separate(block, shares(block)[1], ranks))),
        None,
    )
    if best is None:
        return []
    _check_neighbours(table, best, named)
    tied = shares(best)[1] < 0.5
    strict = [block for block in windows if tied and len(best) > len(block) and shares(block)[1] >= 0.95]
    return [best, *strict[:1]]


def items_among(table: Table, columns: list[int]) -> list[int]:
    """The columns less those at either end that hold counts or names. Between items, `Weight` is an item."""
    plain = [at for at, column in enumerate(columns) if not is_bookkeeping(table.names[column])]
    return columns[plain[0] : plain[-1] + 1] if plain else []


def _check_neighbours(table: Table, block: list[int], columns: list[int]) -> None:
    """A column beside the ranks that is mostly one code, and otherwise ranks that fit, is an item with bad cells."""
    for column in {block[0] - 1, block[-1] + 1} & set(columns):
        ranks = _sample_ranks(table, column)
        fitting = ranks <= len(block) + 1
        codes = {text for text, fits in zip(table.sample[column], fitting, strict=True) if text and not fits}
        together = np.array([_sample_ranks(table, at)[fitting] for at in (*block, column)]).T
        if (
            len(codes) == 1
            and fitting.any()
            and not is_bookkeeping(table.names[column])
            and _valid_shares(together)[1] == 1
        ):
            cause = f"{codes.pop()!r} is not a rank; leave unranked items blank, or pick the items with --columns"
            raise InputError(cause, column=table.names[column])


def _separate(block: list[int], strict: float, ranks: dict[int, np.ndarray]) -> bool:
    """Whether a trimmed block stands on its own: its rows use every place, so that no item can be missing."""
    places = np.array([ranks[column] for column in block])
    return strict >= 0.95 and np.nanmax(places, initial=0) >= len(block)


def _valid_shares(ranks: np.ndarray) -> tuple[float, float]:
    """The shares of the answered rows that are valid ranks, and that are valid without ties."""
    ranks = np.sort(np.where(np.isfinite(ranks), ranks, np.nan), axis=1)
    ranks = ranks[~np.isnan(ranks[:, 0])]
    if not len(ranks):
        return 0.0, 0.0
    ranks += (ranks[:, 0] == 0).all()
    place = np.arange(1, ranks.shape[1] + 1)[None]
    new = np.diff(ranks, axis=1, prepend=-np.inf) != 0
    first = np.maximum.accumulate(np.where(new, place, 0), axis=1)
    last = np.minimum.accumulate(np.where(np.roll(new, -1, axis=1), place, place.size)[:, ::-1], axis=1)[:, ::-1]
    fits = [
        ((ranks == style) | np.isnan(ranks)).all(axis=1)
        for style in (place, first, np.cumsum(new, axis=1), (first + last) / 2)
    ]
    return float(max(fit.mean() for fit in fits)), float(fits[0].mean())
