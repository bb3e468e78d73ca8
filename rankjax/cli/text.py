"""Text that only the command line prints."""

from typing import Any

import pandas as pd

from rankjax.data.errors import flags, listing
from rankjax.io.plan import Plan
from rankjax.models.base import interval
from rankjax.results.fit import Fit
from rankjax.results.summary import TextTable, count, paragraph
from rankjax.truth import Distances, table_of_sets

DEMOS = {
    "planets": "Sixty simulated rankers of mixed skill order the planets by size. The model is not told the answer.",
    "primates": "Thirty studies rank primate genera by cognitive ability (Johnson, Deaner and van Schaik, 2002).",
}


def distances(found: Distances, fit: Fit) -> str:
    people = found.rankers["distance"]
    rows = {f"{fit.model} consensus": f"{found.consensus}"}
    if found.draws is not None:
        rows["  over the draws"] = "{mean:.1f} ({low:.0f} to {high:.0f})".format(**interval(found.draws))
    rows |= {
        "Borda count": f"{found.borda}",
        "best ranker": f"{people.min():g}",
        "median ranker": f"{people.median():g}",
        "worst ranker": f"{people.max():g}",
        "chance": f"{found.pairs / 2:g}",
    }
    columns = {"Distance to the truth": rows, "pairs wrong": rows.values()}
    sets = table_of_sets(found)
    return str(TextTable("", columns, tuple(columns))) + ("" if sets is None else f"\n\n{sets.title}\n{sets}")


def shares(table: pd.DataFrame, asked: dict[str, Any]) -> str:
    def percent(name: str) -> list[str]:
        return [f"{chance:.1%}" for chance in table[name]]

    interval = list(map("{} to {}".format, percent("first_low"), percent("first_high")))
    columns = {"item": table["item"], "first": percent("first"), "95% interval": interval, "last": percent("last")}
    columns |= {f"top {asked['top']}": percent("top")} if "top" in asked else {}
    who = f"ranker {asked['ranker']}" if "ranker" in asked else "a new ranker"
    who += f" of the segment {asked['segment']}" if "segment" in asked else ""
    return f"Chances among {count(len(table), 'item')}, for {who}\n\n{TextTable('', columns, ('item',))}"


def overview(facts: dict[str, Any], plan: Plan) -> str:
    lengths, sets, coverage = facts["listed"], facts["sets"], facts["coverage"]
    span = f"{lengths['min']}" if lengths["min"] == lengths["max"] else f"{lengths['min']} to {lengths['max']}"
    lines = [
        f"{count(facts['rankings'], 'ranking')} of {count(facts['items'], 'item')} "
        f"by {count(facts['rankers'], 'ranker')}"
        + (f" in {count(facts['groups'], 'group')}" if facts["groups"] else "")
        + f"; {facts['skipped']:,} skipped.",
        f"Each lists {span} items, and {facts['with_ties']:,.10g} have ties.",
        "All compared items are connected."
        if len(sets) == 1
        else f"The items fall into {len(sets)} sets that are never compared.",
        *([f"Never compared: {listing(facts['unranked_items'])}."] if facts["unranked_items"] else []),
    ]
    shown = coverage[:40]
    columns = {
        "item": [row["item"] for row in shown],
        "listed in": [f"{row['listed_in']:,.10g}" for row in shown],
        "mean rank": [f"{row['mean_rank']:.2f}" if "mean_rank" in row else "" for row in shown],
    }
    rest = f"\n... and {len(coverage) - len(shown):,} more (see --json)" if len(coverage) > len(shown) else ""
    first = [f"  {words[:400]}{' ...' if len(words) > 400 else ''}" for words in facts["first_rankings"]]
    steps = [("Read as", "as with the option")] + [(f"  {step.words}", flags(step.options)) for step in plan.steps]
    steps += [(f"  {note}", "") for note in facts["read_as"][len(plan.notes) :]]
    width = min(max(len(words) for words, option in steps if option), 64)
    sections = [
        [f"{words:{width}}  {option}".rstrip() for words, option in steps],
        map(paragraph, lines),
        ["The first rankings, first to last:", *first],
        [str(TextTable("", columns, ("item",))) + rest],
    ]
    return "\n\n".join("\n".join(section) for section in sections)
