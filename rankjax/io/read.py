"""`read`: rankings from a file, standard input or a data frame."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rankjax.data.cells import label, labels
from rankjax.data.entries import Entries
from rankjax.data.errors import InputError, Remedy, check_choice, flags, joined, listing
from rankjax.data.rankings import Rankings
from rankjax.io import detect, sources
from rankjax.io.detect.draft import Draft
from rankjax.io.formats import FORMATS
from rankjax.io.item_features import with_feature_table
from rankjax.io.options import CHOICES, GROUPS, OPTIONS, SWITCHES, missing, several
from rankjax.io.parse import parse
from rankjax.io.plan import Plan
from rankjax.io.table import Grid, Table

#: Remedies are tried on about so many of a table's first cells.
_TRIED_CELLS = 100_000


def read(source: Any, *, distributed: bool = False, **options: Any) -> Rankings:
    """Read rankings. The result's `notes` say how they were read.

    Args:
        source: the path of a CSV, TSV, Excel, Parquet, JSON Lines, PrefLib, BLT, ABIF or TREC file, or of a zip of
            one; "-" for standard input; an open file; or a pandas, Polars or Arrow table.
        distributed: whether all hosts of a cluster make this call, so that each can read its own rows of Parquet.
        options: the command line's reading options, such as `unranked="below"` or `layout="orders"`.
    """
    return read_with_plan(source, options, distributed=distributed)[0]


def read_with_plan(source: Any, options: dict[str, Any], *, distributed: bool = False) -> tuple[Rankings, Plan]:
    options, plan = _checked(options), Plan()
    whole = options.keys() & {"item_features", "attributes", "ranker_attributes"}
    item_features, attributes = options.pop("item_features", None), options.pop("ranker_attributes", None)
    wanted = None if attributes is None else options.pop("attributes", None)
    if distributed and not whole and isinstance(source, (str, os.PathLike)):
        from rankjax.io.hosts import read_together

        if together := read_together(source, options, lambda grid, plan: _from_grid(grid, dict(options), plan)[0]):
            return together
    with _naming(source):
        found = sources.opened(source, options, plan)
        if isinstance(found, Grid):
            with _trying_remedies(found, options):
                data, declared = _from_grid(found, dict(options), plan)
        else:
            entries, implied = FORMATS[found.format].parse(found.text, options, plan)
            _take_meaning(options, plan)
            data, declared = _rankings(entries, implied, options, plan), entries.declared
    if item_features is not None:
        data = _with_item_features(data, item_features, declared=declared)
    return data if attributes is None else _with_attributes(data, attributes, wanted), plan


def read_names(path: str, data: Rankings) -> list[str]:
    """An order of the data's items, from a file with a name on each line."""
    with _naming(path):
        names = [name for name in labels(sources.decode(sources.content_of(path), None, Plan()).split("\n")) if name]
        # A spreadsheet puts quotes around a name that holds a comma.
        names = [name if name in data.items else name.removeprefix('"').removesuffix('"') for name in names]
        data.order_of(names)
    return names


def _checked(given: dict[str, Any]) -> dict[str, Any]:
    """The options as the command line would give them. False switches a guess off."""
    if unknown := sorted(given.keys() - OPTIONS.keys()):
        raise InputError(f"unknown reading option {listing(unknown)}; the options are {listing(OPTIONS, 50)}")
    options = {}
    for name, value in given.items():
        if name == "header" and isinstance(value, int) and value < 2:
            value = "yes" if value else "no"
        elif value is False and name in ("ranker", "group", "weight", "tie"):
            value = "none"
        if value is None or value is False:
            continue
        options[name] = str(value) if name in CHOICES else value
        if name in (*CHOICES, *SWITCHES):
            check_choice(name, options[name], CHOICES.get(name, (True, False)))
    return options


def _take_meaning(options: dict[str, Any], plan: Plan) -> None:
    plan.meaning |= {name: options.pop(name) for name in GROUPS["what the rankings mean"] if name in options}


def _from_grid(grid: Grid, options: dict[str, Any], plan: Plan) -> tuple[Rankings, bool]:
    """The rankings, and whether the table declares its items."""
    _take_meaning(options, plan)
    draft = detect.start(grid, options, plan)
    try:
        attributes = _attribute_columns(draft)
        detect.finish(draft)
        entries, implied = parse(draft.table, plan)
        implied |= {} if attributes is None else {"attributes": attributes}
        if implied.get("unranked") == "absent" and plan.meaning.get("unranked") == "below":
            raise InputError(
                f"in a table of {plan.layout}, items left out are always absent; drop the option --unranked"
            )
        draft.table.memo.clear()
        data = _rankings(entries, implied, options, plan)
    except InputError as error:
        error.row = error.row and int(draft.table.body.index[min(error.row, len(draft.table.body)) - 1])
        error.transposed = "transpose" in plan.options
        raise
    skipped = data.skipped + (0 if plan.layout == "long" else draft.table.skipped)
    return replace(data, skipped=skipped), entries.declared


def _rankings(entries: Entries, implied: dict[str, Any], options: dict[str, Any], plan: Plan) -> Rankings:
    if unused := [*options, *(["repeats"] if entries.distinct and "repeats" in plan.meaning else [])]:
        kind = f"this table of {plan.layout}" if plan.layout else "this kind of file"
        raise InputError(f"the option {flags({unused[0]: True})} does not apply to {kind}")
    data = Rankings.from_entries(entries, **(implied | plan.meaning), notes=plan.notes)
    for note in data.notes[len(plan.notes) :]:
        plan.say(note)
    if not data.complete:
        words = "items left out come after the listed ones" if data.below else "items left out were absent"
        plan.say(words, **{} if "unranked" in plan.options else {"unranked": "below" if data.below else "absent"})
    if data.tailed.any():
        plan.say(f"{np.count_nonzero(data.in_tail):,} entries, such as DNF, come behind the rest in unknown order")
    for name in sorted(plan.meaning.keys() - plan.options.keys()):
        plan.say("as given", usual=True, **{name: plan.meaning[name]})
    return replace(data, notes=tuple(plan.notes))


@contextmanager
def _trying_remedies(grid: Grid, options: dict[str, Any]) -> Iterator[None]:
    """Keep only the remedies that read the start of the table, or lead to another question.

    If none does, the table has a second fault, and they all stay, unless they were mere suggestions beside a hint.
    """
    try:
        yield
    except InputError as error:
        rows = max(_TRIED_CELLS // max(grid.cells.shape[1], 1), 100)
        start = replace(grid, cells=grid.cells.iloc[:rows])
        offered = ([] if error.cell is None else [missing(error.cell)]) + error.remedies
        remedies = [_adding(options, remedy) for remedy in offered]
        working = [remedy for remedy in remedies if _answers(error, start, _checked(options | remedy.options))]
        error.remedies = working if working or error.hint else remedies
        raise


def _adding(options: dict[str, Any], remedy: Remedy) -> Remedy:
    """A remedy that lists cells keeps those that are listed already."""
    lists = remedy.options.keys() & options.keys() & {"missing", "names"}
    both = {name: joined([*several(options[name]), *several(remedy.options[name])]) for name in lists}
    return Remedy(remedy.options | both, remedy.meaning)


def _answers(question: InputError, grid: Grid, options: dict[str, Any]) -> bool:
    try:
        _from_grid(grid, options, Plan())
    except InputError as error:
        return bool(error.remedies or error.cell) and not error.hint and error.cause != question.cause
    return True


@contextmanager
def _naming(source: Any) -> Iterator[None]:
    """Add a file's name to the errors that do not have one yet."""
    try:
        yield
    except InputError as error:
        if error.file is None and isinstance(source, (str, os.PathLike)):
            error.file = "standard input" if source == "-" else str(source)
        raise


def _attribute_columns(draft: Draft) -> pd.DataFrame | None:
    """Each is named by the heading that picked it out, where the header has several rows."""
    table, wanted = draft.table, {label(name).casefold() for name in draft.listed("attributes")}
    if not (columns := draft.roles("attributes")):
        return None
    names = [next((row[at] for row in table.header if row[at].casefold() in wanted), table.names[at]) for at in columns]
    values = [(table.numbers if table.is_numeric(at) else table.answers)(at) for at in columns]
    return pd.concat(values, axis=1).set_axis(names, axis=1)


def _with_item_features(data: Rankings, source: Any, *, declared: bool) -> Rankings:
    if not sources.is_file(source):
        return data.with_item_features(source)
    with _side_table(source, "item features", "item") as table:
        return with_feature_table(data, table, declared=declared)


def _with_attributes(data: Rankings, source: Any, wanted: Any) -> Rankings:
    """Those that are wanted, or else all. Rankers who have names are matched by a column that holds them."""
    with _side_table(source, "ranker attributes", "ranker") as table:
        naming = table.named("ranker")
        if naming is None and data.ranker_names:
            found = [len(set(data.ranker_names) & set(labels(table.column(at)))) for at in range(len(table.names))]
            if 2 * max(found) < min(data.ranker_count, len(table.body)):
                raise InputError(f"a column must name the rankers: {listing(data.ranker_names, 4)}")
            naming = int(np.argmax(found))
        every = [str(at + 1) for at in range(len(table.names)) if at != naming and table.names[at] and table.values(at)]
        frame = _attribute_columns(Draft(table, {"attributes": wanted or [f"#{at}" for at in every]}, Plan()))
        frame = pd.DataFrame() if frame is None else frame
        data = data.with_ranker_attributes(frame if naming is None else frame.assign(ranker=table.column(naming)))
    matched = "the order of the rows" if naming is None else "name"
    return replace(data, notes=(*data.notes, f"attributes {listing(data.attribute_names, 4)}, matched by {matched}"))


@contextmanager
def _side_table(source: Any, what: str, row: str) -> Iterator[Table]:
    """A table beside the rankings. The errors of its use get its name and its rows."""
    with _naming(source):
        try:
            grid = sources.opened(source, {}, Plan())
            if not isinstance(grid, Grid):
                raise InputError(f"expected a table with a row for each {row}")
            table = detect.header.table_in(grid, {"header": "yes"}, Plan())
        except InputError as error:
            raise InputError(
                f"{what} need a file with one table, a header, and a row for each {row} ({error.cause})"
            ) from error
        try:
            yield table
        except InputError as error:
            # The reading options apply to the rankings' file alone.
            error.row, error.remedies = error.row and int(table.body.index[error.row - 1]), []
            error.file = str(source) if isinstance(source, (str, os.PathLike)) else f"the {what}"
            raise
