"""Best-worst answers (MaxDiff, tricot): a row for each task, or Qualtrics' row for each respondent."""

import re
from collections import Counter
from string import ascii_lowercase

from rankjax.data.errors import InputError, Remedy, joined, listing
from rankjax.io.detect import qualtrics
from rankjax.io.detect.columns import free_columns
from rankjax.io.detect.draft import Draft
from rankjax.io.detect.headings import end_named, item_names, tag_of
from rankjax.io.detect.names import ask_about_padding, unify_names
from rankjax.io.detect.people import plan_people
from rankjax.io.options import several
from rankjax.io.plan import Task
from rankjax.io.table import Table, code

_BEST, _WORST, _ENDS = ("best", "most"), ("worst", "least"), {"best", "worst"}


def is_best_worst(draft: Draft) -> bool:
    table = draft.table
    picks = table.named(*_BEST), table.named(*_WORST)
    return (None not in picks and "columns" not in draft.options and bool(_shown(table, set(picks)))) or bool(
        _tasks(draft)
    )


def plan(draft: Draft) -> None:
    draft.plan.say("best-worst answers", layout="best-worst")
    if tasks := _tasks(draft):
        _plan_tasks(draft, tasks)
        return
    table = draft.table
    picks = [draft.required("best", table.named(*_BEST))]
    picks += [at for at in [draft.role("worst", table.named(*_WORST))] if at is not None]
    if not (shown := draft.roles("shown")):
        if not (shown := _shown(table, draft.used)):
            raise InputError("name the columns of the items that were shown with --shown A,B,C")
        draft.assign("shown", shown)
    unify_names(draft, shown + picks)
    ask_about_padding(draft, shown)
    _plan_picks(draft, shown, picks)
    draft.plan_unordered_middle()
    plan_people(draft)


def _shown(table: Table, taken: set[int | None] | set[int]) -> list[int]:
    """The one run of columns whose headings differ only in a last letter or number, and whose rows repeat no name."""
    runs: dict[str, list[int]] = {}
    for at, name in enumerate(table.names):
        stem = name.rstrip("0123456789") if name[-1:].isdigit() else name[:-1]
        if at not in taken and name:
            runs.setdefault(stem, []).append(at)

    def are_items(run: list[int]) -> bool:
        rows = [[text for text in row if text] for row in table.sample_rows(run)]
        return len(run) > 2 and all(len(set(row)) == len(row) for row in rows)

    found = list(filter(are_items, runs.values()))
    return found[0] if len(found) == 1 else []


def _plan_picks(draft: Draft, shown: list[int], picks: list[int]) -> None:
    given, table = draft.options.pop("outcomes", None), draft.table
    if given is None:
        rows = table.sample_rows(shown)
        picked = [(text, row) for at in picks for text, row in zip(table.sample[at], rows, strict=True) if text]
        count, names = len(shown), "names"
        codes = [list(ascii_lowercase[:count]), [str(at + 1) for at in range(count)], [str(at) for at in range(count)]]
        # Under headings such as `variety_b`, that letter is the code, wherever the column stands.
        endings = [re.sub(r".*?([a-z]|\d+)$", r"\1", code(table.names[at])) for at in shown]
        if own := next((each for each in codes if sorted(each) == sorted(endings)), None):
            codes = [[each[own.index(ending)] for ending in endings] for each in codes]
        codes.append([code(table.names[at]) for at in shown])
        readings = {names: [row.index(text) if text in row else None for text, row in picked]}
        for each in codes:
            readings[joined(each)] = [each.index(code(text)) if code(text) in each else None for text, _ in picked]
        # Positions count from 1 unless there is a 0.
        if all(code(text) != "0" for text, _ in picked):
            readings.pop(joined(codes[2]))
        fewest = min(found.count(None) for found in readings.values())
        best = {tuple(found): name for name, found in reversed(readings.items()) if found.count(None) == fewest}
        if len(best) > 1 and 2 * fewest < len(picked):
            remedies = (
                Remedy({"outcomes": name}, "by name" if name == names else "by position") for name in best.values()
            )
            raise InputError("the best and the worst could be given by name or by position", *remedies)
        given = next(iter(best.values())) if 2 * fewest < len(picked) else names
    if given == "names":
        draft.plan.say("picked by name", outcomes="names")
        return
    if len(set(texts := list(map(code, several(given))))) != len(shown) or len(texts) != len(shown):
        raise InputError(f"--outcomes takes names, or a code for each of the {len(shown)} columns of --shown")
    draft.plan.outcomes = {text: at for at, text in enumerate(texts)}
    draft.plan.say(f"picked as {listing(texts)}", outcomes=joined(texts))


def _tasks(draft: Draft) -> list[Task]:
    """Qualtrics' questions that take two marks at most, and ask for both ends or are asked several times."""
    table = draft.table
    if len(table.header) < 2:
        return []
    groups: dict[str, list[int]] = {}
    for at in free_columns(draft)[0]:
        if tag := tag_of(table.header, at):
            groups.setdefault(tag, []).append(at)
    tasks, asked = [], Counter(table.names[columns[0]] for columns in groups.values())
    for tag, columns in groups.items():
        rows = [[text for text in row if text] for row in table.sample_rows(columns)]
        marks, heading = {text for row in rows for text in row}, table.names[columns[0]]
        question = heading.rpartition(" - ")[0].casefold().split()
        # The top two of a ranking are marked in the same way.
        likely = (set(map(end_named, question)) >= _ENDS or asked[heading] > 1) and "rank" not in question
        likely = likely and draft.plan.meaning.get("unranked") != "below"
        meant = likely or set(map(end_named, marks)) == _ENDS or "best" in draft.options
        meant = meant or (draft.plan.layout == "best-worst" and not draft.inferred)
        if meant and len(columns) > 2 and len(marks) == 2 and all(len(set(row)) == len(row) for row in rows):
            orders = {table.header[0][at]: at for at in draft.extras if qualtrics.is_display_order(table, at)}
            numbers = [table.header[0][at].rpartition("_")[2] for at in columns]
            listed = [orders[name] for name in (f"DO-Q-{tag}", f"{tag}_DO") if name in orders]
            each = [orders[name] for number in numbers if (name := f"{tag}_DO_{number}") in orders]
            shown = listed[:1] or (each if len(each) == len(columns) else [])
            tasks.append(Task(columns, item_names(table, columns), numbers, shown))
    return tasks


def _plan_tasks(draft: Draft, tasks: list[Task]) -> None:
    table, options, plan = draft.table, draft.options, draft.plan
    if columns := options.pop("columns", None):
        plan.say(f"the questions with {columns!r}", usual=True, columns=columns)
    if options.get("shown") == "all":
        plan.say("every item was shown", shown=options.pop("shown"))
        tasks = [task._replace(shown=[]) for task in tasks]
    elif not all(task.shown for task in tasks):
        raise InputError(
            "these best-worst questions do not say which items were shown; export them with the viewing order",
            Remedy({"shown": "all"}, "each question showed all of its items"),
            *([Remedy({"layout": "ranks"}, "they are ranks, not best and worst")] if len(tasks) == 1 else []),
        )
    plan.tasks = tasks
    draft.used.update(at for task in tasks for at in (*task.columns, *task.shown))
    plan.say(f"{len(tasks)} questions for each respondent")
    marks = sorted({text for task in tasks for at in task.columns for text in table.values(at)})
    ends = {end_named(text): text for text in marks}
    if "best" in options:
        best = str(options.pop("best"))
        draft.plan_marks(best, str(options.pop("worst", next(text for text in marks if code(text) != code(best)))))
    elif ends.keys() == {"best", "worst"}:
        draft.plan_marks(ends["best"], ends["worst"])
    else:
        raise InputError(
            f"these best-worst answers are coded {listing(marks)}, and the export does not say which code is the best. "
            "Look at the question's columns in Qualtrics, or export the choices as text",
            *(
                Remedy({"best": best, "worst": worst}, f"{best} is the best")
                for best, worst in (marks[:2], marks[1::-1])
            ),
        )
    draft.role("ranker", qualtrics.respondents(table))
    plan_people(draft)
