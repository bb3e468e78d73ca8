"""Detection: from a grid and the user's options to a table and a plan.

All guessing is here. A guess that would change the result needs certain evidence; without it, the error asks. Each
guess goes into the plan with the option that overrides it.
"""

from typing import Any

from rankjax.io.detect import best_worst, header, long, orders, pairs, qualtrics, ranks, unknown
from rankjax.io.detect.columns import free_columns, several_sets
from rankjax.io.detect.draft import Draft
from rankjax.io.plan import Plan
from rankjax.io.table import Grid

_LAYOUTS = {
    "ranks": ranks.plan_ranks,
    "scores": ranks.plan_scores,
    "orders": orders.plan,
    "long": long.plan,
    "pairs": pairs.plan,
    "best-worst": best_worst.plan,
}


def start(grid: Grid, options: dict[str, Any], plan: Plan) -> Draft:
    """Find the table in the grid."""
    draft = Draft(header.table_in(grid, options, plan), options, plan)
    qualtrics.clean(draft)
    return draft


def finish(draft: Draft) -> None:
    """Find the rankings in the table."""
    layout = draft.options.pop("layout", None)
    draft.plan.layout, draft.inferred = layout or _layout(draft), layout is None
    _LAYOUTS[draft.plan.layout](draft)
    draft.close()


def _layout(draft: Draft) -> str:
    table, given = draft.table, draft.options.keys()
    if given & {"left", "right", "winner", "loser", "counts"}:
        return "pairs"
    if "shown" in given:
        return "best-worst"
    if "score" in given and not given & {"item", "ranking"} and len(draft.listed("score")) == 2:
        return "pairs"
    if given & {"ranking", "item", "rank", "score"} or ("columns" not in given and long.is_long(table)):
        return "long"
    if given & {"best", "worst"} or best_worst.is_best_worst(draft):
        return "best-worst"
    if "outcomes" in given or pairs.is_pairs(table):
        return "pairs"
    if "columns" not in given and (scored := unknown.matches_without_winners(table)):
        raise scored
    columns, chosen = free_columns(draft)
    found = {}
    if listing := orders.columns_of_orders(draft, columns):
        found["orders"] = listing
    if not table.header:
        if sum(map(table.is_numeric, columns)) > 1:
            raise orders.ranks_or_orders("with no header", headerless=True)
        if not found and orders.name_columns(draft, columns):
            return "orders"
    if blocks := ranks.blocks(draft, columns, chosen):
        found["ranks"] = blocks
    if len(found) > 1:
        raise several_sets(draft, [group for groups in found.values() for group in groups])
    if not found:
        raise unknown.error(draft, columns)
    return next(iter(found))
