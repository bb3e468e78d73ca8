"""Which columns hold the rankings, and in what layout. Whatever is not certain is refused, with the remedy."""

import re
from itertools import pairwise

import numpy as np

from rankjax.data.cells import parse_number
from rankjax.data.errors import InputError, listing
from rankjax.data.files.table import Table

COUNT_NAMES = ("count", "counts", "weight", "frequency", "freq", "n", "votes", "voters")
NAME_NAMES = ("ranker", "name", "respondent", "participant", "judge", "voter", "subject", "person", "rater", "id")

_PLACE_WORD = r"(?:rank(?:ing|ed)?|choice|pref(?:erence)?|place|pos(?:ition)?|pick|top|#)"
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
_PLACE = re.compile(
    rf"(?<![a-z]){_PLACE_WORD}[ _.#-]*(\d{{1,6}})(?!\d)"
    rf"|(?:^|[\[ ])(\d{{1,6}})(?:st|nd|rd|th)(?=\]?$|[ _]{_PLACE_WORD})"
    rf"|(?:^|[\[ ])({'|'.join(_ORDINALS)})(?=\]?$|[ _]{_PLACE_WORD})"
    r"|(?:^|\[)(\d{1,6})\]?$",
    re.ASCII,
)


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
    lines = [f"  --columns {group[0] + 1}-{group[-1] + 1}    {table.names[group[0]][:70]!r}" for group in groups[:10]]
    return InputError("more than one set of columns could be the ranking. Choose with --columns, by position or by text:\n" + "\n".join(lines))


def _could_be_places(table: Table, group: list[int]) -> bool:
    """Bare numbers are places only if they count from 0 or 1; otherwise they are years or ids."""
    names = table.item_names(group)
    return not all(map(str.isdigit, names)) or sorted(map(int, names)) in (list(range(len(names))), list(range(1, len(names) + 1)))


def place_groups(table: Table, columns: list[int]) -> dict[str, list[int]]:
    """Columns headed like `Choice 1`, `Choice 2`, in the order of their places, by question."""
    groups: dict[str, list[tuple[int, int]]] = {}
    for column in columns if table.has_header else ():
        name = table.names[column].casefold()
        if matches := list(_PLACE.finditer(name)):
            word = next(filter(None, matches[-1].groups()))
            place = int(word) if word.isdigit() else _ORDINALS.index(word) + 1
            groups.setdefault(name[: matches[-1].start()], []).append((place, column))
    ordered = {question: sorted(members) for question, members in groups.items() if len(members) > 1}
    for members in ordered.values():
        if any(a[0] == b[0] for a, b in pairwise(members)):
            names = listing(table.names[at] for _, at in members)
            raise InputError(f"some of {names} stand for the same place; pick the ranking's columns with --columns")
    return {question: [column for _, column in members] for question, members in ordered.items()}


def list_columns(table: Table, columns: list[int]) -> list[int]:
    """Columns whose cells list items that recur: `a;b;c`, `a > b = c`, or a real list."""

    def holds_lists(column: int) -> bool:
        texts = table.values(column)
        if any(isinstance(cell, (list, np.ndarray)) for cell in table.body.iloc[:50, column]):
            return True
        parts = [part.strip() for text in texts for part in re.split("[;>=]", text) if part.strip()]
        recurring = len(texts) == 1 or len(set(parts)) < len(parts)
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
    # Only a first column whose values all differ can be the rankers' names. An item may always be first or last.
    first = columns[0]
    named = first not in sharing and len(seen[first]) == len(table.values(first))
    return columns[1 if named else 0 :] if sharing else []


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

    if chosen:
        return [columns] if len(candidates) == len(columns) and valid(columns) else []
    candidates = [column for column in candidates if typical_rank(table, column) <= len(candidates)]
    questions = list(table.questions(candidates).values())
    if shares(candidates)[1] < 0.95 and (blocks := [block for block in questions if valid(block)]):
        return blocks
    plain = [column for column in candidates if table.names[column].casefold() not in (*COUNT_NAMES, *NAME_NAMES)]
    if shares(candidates)[1] >= 0.95 and shares(plain)[1] < 0.95:
        return [candidates]

    # Unrelated numbers may stand on either side. If they happen to read as ties, two blocks are returned.
    trims = sorted(((a, b) for a in range(5) for b in range(5)), key=sum)
    windows = [plain[a : len(plain) - b] for a, b in trims if a + b < len(plain) - 1]
    best = next((block for block in windows if valid(block) and (block == plain or _separate(block, shares(block)[1], ranks))), None)
    if best is None:
        return []
    tied = shares(best)[1] < 0.5
    strict = [block for block in windows if tied and len(best) > len(block) > 2 and shares(block)[1] >= 0.95]
    return [best, *strict[:1]]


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
    fits = [((ranks == style) | np.isnan(ranks)).all(axis=1) for style in (place, first, np.cumsum(new, axis=1), (first + last) / 2)]
    return float(max(fit.mean() for fit in fits)), float(fits[0].mean())
