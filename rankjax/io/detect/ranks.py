"""Tables with a column for each item, of ranks or of scores."""

import re

import numpy as np

from rankjax.data.cells import parse_number, rank_label
from rankjax.data.entries import count_from_zero
from rankjax.data.errors import InputError, Remedy, listing
from rankjax.io.detect.columns import free_columns, several_sets, spans
from rankjax.io.detect.draft import Draft
from rankjax.io.detect.headings import (
    NAME_HEADINGS,
    end_named,
    is_bookkeeping,
    is_plain_end,
    is_remark,
    item_names,
    may_be_item,
    questions,
    says_one_is_last,
)
from rankjax.io.detect.people import take_wide
from rankjax.io.options import missing
from rankjax.io.table import Table


def plan_ranks(draft: Draft) -> None:
    table, (columns, chosen) = draft.table, free_columns(draft)
    found = blocks(draft, columns, chosen)
    if len(found) > 1:
        raise several_sets(draft, found)
    columns = found[0] if found else _numeric_columns(draft, columns, chosen)
    large = [] if found or chosen else [at for at in columns if _typical_rank(table, at) > len(columns)]
    if 0 < len(large) < len(columns):
        codes = {text for at in large for text in table.values(at) if (parse_number(text, "rank") or 0) > len(columns)}
        rest = Remedy({"columns": spans([at for at in columns if at not in large])}, "the others are the items")
        raise InputError(
            f"the numbers under {listing(table.names[at] for at in large)} are too large to be ranks",
            *map(missing, codes if len(codes) == 1 else ()),
            rest,
        )
    # Where most rows are valid ranks, a larger or fractional number is a code, a slip or a total.
    draft.plan.items, draft.plan.places_only = item_names(table, columns), bool(found)
    take_wide(draft, columns, "ranks, with a column for each item,")
    ranks = sample_ranks(table, columns)
    plan_first_rank(draft, columns, (ranks == 0).sum(axis=1)[np.isfinite(ranks).any(axis=1)])


def plan_scores(draft: Draft) -> None:
    columns = _numeric_columns(draft, *free_columns(draft), counted=False)
    draft.plan.items = item_names(draft.table, columns)
    take_wide(draft, columns, "scores, with a column for each item,")
    plan_direction(draft)


def plan_direction(draft: Draft) -> None:
    """For scores."""
    draft.plan.descending = not draft.options.pop("lower_is_better", False)
    if draft.plan.descending:
        draft.plan.say("higher is better")
    else:
        draft.plan.say("lower is better", lower_is_better=True)


def plan_first_rank(draft: Draft, columns: list[int], zeros: np.ndarray) -> None:
    """`zeros` holds the number of zeros in some or all of the rankings."""
    table, plan = draft.table, draft.plan
    first, words = draft.options.pop("first_rank", None), ""
    labelled = _reversing_labels(table, columns) if first is None else []
    if certain := [text for text in labelled if is_plain_end(rank_label(text))]:
        first, words = "highest", f", as {certain[0]!r} says"
    elif first is None and (said := [*labelled, *filter(None, (says_one_is_last(table.names[at]) for at in columns))]):
        raise which_end(said[0])
    elif first is None and zeros.any():
        # Python counts from 0, and R writes 0 for an item that is not ranked.
        asked = (plan.layout == "ranks" and (draft.inferred or "unranked" in plan.meaning)) or plan.meaning.get(
            "unranked"
        ) == "below"
        if asked or not count_from_zero(zeros):
            first_place = [Remedy({"first_rank": "0"}, "ranks count from 0")] if zeros.all() else []
            raise InputError("0 is not a rank unless ranks count from it", missing("0"), *first_place)
        first = "0"
    plan.descending, plan.lowest_rank = first == "highest", 0 if first in ("0", "highest") else 1
    known = {"highest": f"the highest rank is first{words}", "0": "ranks count from 0"}
    plan.say(known.get(first, "rank 1 is first"), usual=first not in known, first_rank=first or "1")


def which_end(said: str) -> InputError:
    return InputError(
        f"the table says {said!r}, so 1 may not be first",
        Remedy({"first_rank": "highest"}, "the highest number is first"),
        Remedy({"first_rank": "1"}, "1 is first"),
    )


def _reversing_labels(table: Table, columns: list[int]) -> list[str]:
    """The cells such as `5 (best)` or `1 (worst)`, which suggest that the highest rank is first."""
    numbers = {text: parse_number(text, "rank") for at in columns for text in set(table.values(at))}
    ranks = {text: number for text, number in numbers.items() if number is not None and np.isfinite(number)}
    lowest = min(ranks.values(), default=0)
    ends = {text: end for text in sorted(ranks) if (end := end_named(rank_label(text)))}
    if any(end == "best" and ranks[text] == lowest for text, end in ends.items()):
        return []
    ends_at = {"worst": lowest, "best": max(ranks.values(), default=0)}
    return [text for text, end in ends.items() if ranks[text] == ends_at[end] and len(ranks) > 1]


def _numeric_columns(draft: Draft, columns: list[int], chosen: bool, *, counted: bool = True) -> list[int]:
    """For a layout that the user named: every column of numbers that is not plainly something else."""
    table = draft.table
    if chosen:
        return columns
    asked = questions(table, columns)
    numeric = [at for at in columns if table.is_numeric(at) or not table.values(at)]
    numeric = [at for at in numeric if table.names[at].casefold() not in ("", *NAME_HEADINGS)]
    numeric = _items_among(table, numeric) if counted else numeric
    if len(asked) > 1 and sum(map(len, asked)) >= len(numeric):
        raise several_sets(draft, asked)
    if len(numeric) < 2:
        raise InputError(f"expected a column of numbers for each item; the columns are {listing(table.names)}")
    return numeric


def sample_ranks(table: Table, columns: list[int]) -> np.ndarray:
    """(row, column) numbers. A column's only negative number is a code, and counts as a blank."""
    for column in columns:
        if ("ranks", column) not in table.memo:
            number = {text: parse_number(text.replace(",", "."), "rank") for text in set(table.sample[column])}
            ranks = np.array([number[text] for text in table.sample[column]], float)
            table.memo["ranks", column] = np.where((ranks < 0) & (len(set(ranks[ranks < 0])) == 1), np.nan, ranks)
    return np.array([table.memo["ranks", column] for column in columns]).reshape(len(columns), -1).T


def _typical_rank(table: Table, column: int) -> float:
    ranks = sample_ranks(table, [column])
    return float(np.median(ranks[np.isfinite(ranks)])) if np.isfinite(ranks).any() else 0.0


def are_ticks(table: Table, columns: list[int]) -> bool:
    """Whether the columns hold only 1 for a ticked box, with 0 or a blank for the others."""
    ranks = sample_ranks(table, columns)
    return bool(np.isin(ranks[~np.isnan(ranks)], (0, 1)).all() and ((ranks == 1).sum(axis=1) > 1).any())


def blocks(draft: Draft, columns: list[int], chosen: bool) -> list[list[int]]:
    """The sets of columns whose rows are valid ranks, such as 1,2,2,4 or 1,2,2,3 or 1,2.5,2.5,4."""
    table = draft.table
    named = [column for column in columns if table.names[column]]
    candidates = [column for column in named if table.is_numeric(column) or not table.values(column)]

    def shares(block: list[int]) -> tuple[float, float]:
        return _valid_shares(sample_ranks(table, block)) if len(block) > 1 else (0.0, 0.0)

    def valid(block: list[int]) -> bool:
        return shares(block)[0] >= 0.75 and not are_ticks(table, block)

    if chosen:
        return [_without_blank_ends(draft, columns, True)] if candidates == columns and valid(columns) else []
    candidates = [column for column in candidates if _typical_rank(table, column) <= len(candidates)]
    asked = [_without_blank_ends(draft, block, True) for block in questions(table, candidates) if valid(block)]
    candidates = _without_blank_ends(draft, candidates, "unranked" in draft.plan.meaning)
    # Plain item names may hold " - " too, so those are questions only if the columns are not ranks as a whole.
    certain = len(table.header) > 1 or all(re.search(r"\]$|!!", table.names[block[0]]) for block in asked)
    if asked and (certain or shares(candidates)[1] < 0.95):
        return asked
    plain = _items_among(table, candidates)
    if valid(candidates) and shares(plain)[1] < 0.95 and shares(candidates)[0] > shares(plain)[0]:
        return [candidates]
    # A column such as "Weight" or "Total" that completes every ranking is an item.
    certain_items = set(plain)
    doubtful = [at for at in candidates if at in certain_items or may_be_item(table.names[at])]
    if doubtful != plain and shares(doubtful)[1] == 1 and valid(doubtful):
        # So is one with blanks, which counts cannot have.
        blank = np.isnan(sample_ranks(table, doubtful))
        if not blank.any() or blank[~blank.all(axis=1)][:, ~np.isin(doubtful, plain)].any(axis=0).all():
            return [doubtful]

    # Unrelated numbers may stand on either side. If they happen to read as ties, two blocks are returned.
    trims = sorted(((a, b) for a in range(5) for b in range(5)), key=sum)
    windows = [plain[a : len(plain) - b] for a, b in trims if a + b < len(plain) - 1]

    def separate(block: list[int]) -> bool:
        """Whether a trimmed block stands on its own: its rows use every place, so that no item can be missing."""
        return shares(block)[1] >= 0.95 and np.nanmax(sample_ranks(table, block), initial=0) >= len(block)

    best = next((block for block in windows if valid(block) and (block == plain or separate(block))), None)
    if best is None:
        return []
    _check_neighbours(table, best, named)
    tied = shares(best)[1] < 0.5
    strict = [block for block in windows if tied and len(best) > len(block) and shares(block)[1] >= 0.95]
    return [best, *strict[:1]]


def _without_blank_ends(draft: Draft, block: list[int], are_items: bool) -> list[int]:
    """A blank column at either end is an item that nobody ranked if rankings leave items out anyway, or `are_items`."""
    table = draft.table
    block = [at for at in block if table.values(at) or not is_remark(table.names[at])]
    answered = [at for at, column in enumerate(block) if table.values(column)]
    inner = block[answered[0] : answered[-1] + 1] if answered else []
    if are_items or not inner:
        return block if inner else []
    return inner if np.isin(np.isnan(sample_ranks(table, inner)).sum(axis=1), (0, len(inner))).all() else block


def _items_among(table: Table, columns: list[int]) -> list[int]:
    """The columns less those at either end that hold counts or names. Between items, `Weight` is an item."""
    plain = [at for at, column in enumerate(columns) if not is_bookkeeping(table.names[column])]
    return columns[plain[0] : plain[-1] + 1] if plain else []


def _check_neighbours(table: Table, block: list[int], columns: list[int]) -> None:
    """A column beside the ranks that is mostly one code, and otherwise ranks that fit, is an item with bad cells."""
    for column in {block[0] - 1, block[-1] + 1} & set(columns):
        ranks = sample_ranks(table, [*block, column])
        fitting = ranks[:, -1] <= len(block) + 1
        codes = {text for text, fits in zip(table.sample[column], fitting, strict=True) if text and not fits}
        fits = fitting.any() and _valid_shares(ranks[fitting])[1] == 1
        if len(codes) == 1 and fits and not is_bookkeeping(table.names[column]):
            other, text = Remedy({"columns": spans(block)}, "this column is not an item"), codes.pop()
            raise InputError(f"{text!r} is not a rank", missing(text), other, column=table.names[column])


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
