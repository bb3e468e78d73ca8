"""A plan while it is being made: the options and columns used so far, and those that any layout may have."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankjax.data import roles
from rankjax.data.cells import encode, encode_together, label, read_numbers
from rankjax.data.errors import InputError, Remedy, joined, likely_columns, listing, shortened
from rankjax.io.detect.headings import LOOSE_COUNTS, NAME_HEADINGS
from rankjax.io.options import missing, several
from rankjax.io.plan import Plan
from rankjax.io.table import DOTTED, SAMPLE, Table, code, distinct_texts

_SPAN = r"[0-9]{1,9}(-[0-9]{1,9})?"


@dataclass
class Draft:
    """Options are removed as they are used, so that none can be ignored."""

    table: Table
    options: dict[str, Any]
    plan: Plan
    used: set[int] = field(default_factory=set)
    #: Columns that a survey tool adds to a question, and that hold no answers to it.
    extras: set[int] = field(default_factory=set)
    #: Whether the layout was inferred.
    inferred: bool = False

    @property
    def names(self) -> list[str]:
        """The cells that the user declared to be names."""
        return several(self.options.get("names", []))

    def unused(self) -> list[int]:
        table = self.table
        columns = (at for at in range(len(table.names)) if at not in self.used)
        return [at for at in columns if table.values(at) or (table.header and table.names[at])]

    def listed(self, option: str) -> list[str]:
        """What an option lists. A heading may itself hold commas."""
        given = self.options.get(option, [])
        whole = isinstance(given, str) and self.table.named(label(given).casefold()) is not None
        return [given] if whole else several(given)

    def assign(self, option: str, columns: list[int]) -> None:
        self.plan.columns[option] = columns
        self.used.update(columns)
        references = list(map(self.table.reference, columns))
        words = listing(self.table.names[at] for at in columns) if self.table.header else f"column {references[0]}"
        words = words if words != "''" else f"column {columns[0] + 1}"
        self.plan.say(f"{option} from {words}", **{option: joined(references) if len(columns) > 1 else references[0]})

    def role(self, option: str, usual: int | None = None) -> int | None:
        """The column that an option names or, without the option, the usual one if that is free."""
        if (name := self.options.pop(option, None)) is None:
            column = None if usual in self.used else usual
        elif name == "none" and self.table.named("none") is None:
            self.plan.say(f"no {option}", usual=True, **{option: name})
            return None
        else:
            column = self.table.find(str(name), option)
        if column is not None:
            self.assign(option, [column])
        return column

    def roles(self, option: str) -> list[int]:
        """The columns that an option lists."""
        if columns := [self.table.find(name, option) for name in self.listed(option)]:
            self.assign(option, columns)
        self.options.pop(option, None)
        return columns

    def required(self, option: str, usual: int | None = None) -> int:
        if (column := self.role(option, self.usual(option) if usual is None else usual)) is None:
            free = [self.table.names[at] for at in self.unused()]
            raise InputError(f"name the {option} column with --{option}; {likely_columns(option, free)}")
        return column

    def usual(self, role: str) -> int | None:
        return None if role in self.options else roles.usual(role, self.table.frame, self.used)

    def plan_features(self, sides: int) -> None:
        names = self.listed("features")
        self.options.pop("features", None)
        for name in names:
            if len(parts := name.split(":") if sides == 2 else [name]) != sides:
                raise InputError(f"a feature of pairs has a column for each side; write {name!r} as LEFT:RIGHT")
            columns = [self.table.find(part, "features") for part in parts]
            self.plan.features[name if sides == 2 else self.table.names[columns[0]]] = columns
            self.used.update(columns)
        if names:
            self.plan.say(f"features from {listing(names)}", features=joined(names))

    def plan_people(self, *, weighted: bool = True) -> None:
        """The ranker, group and weight of each row. If `weighted`, a heading may be enough for the weight."""
        for role in ("ranker", "group"):
            self.role(role, self.usual(role))
        self.plan_weight(self._likely_weight() if weighted and "weight" not in self.options else None)

    def plan_weight(self, usual: int | None) -> None:
        """Survey weights are often multiplied up to whole numbers, so a heading that says weight leaves those open."""
        if (column := self.role("weight", usual)) is None or "weights_are" in self.plan.meaning:
            return
        heading = self.table.names[column]
        if not re.search(r"weight|wgt|wght|(?<![a-z])p?wt", heading.casefold()) or "count" in heading.casefold():
            return
        values = self._numbers(column)
        survey = Remedy({"weights_are": "survey"}, "they are survey weights")
        other = [] if usual is None else [Remedy({"weight": False}, "they are something else")]
        items = self.plan.columns.get("columns", [])
        if other and {column - 1, column + 1} & set(items) and values.max(initial=0) <= len(items) + 1:
            other.append(Remedy({"columns": spans(sorted([*items, column]))}, "they are an item's ranks"))
        if (values > 1).any() and not (values % 1 > 0).any():
            counts = Remedy({"weights_are": "counts"}, "each says how many gave that ranking")
            raise InputError(f"the column {heading!r} holds whole numbers", counts, survey, *other)
        # Survey weights mostly average 1. Others are taken only if the table measures nothing else.
        if other and len(values) and not 0.2 < values.mean() < 5 and any(map(self.table.is_numeric, self._unnamed())):
            raise InputError(f"the column {heading!r} averages {values.mean():.3g}", survey, *other)

    def _unnamed(self) -> list[int]:
        return [at for at in self.unused() if self.table.names[at].casefold() not in ("", *NAME_HEADINGS)]

    def _numbers(self, column: int) -> np.ndarray:
        values = read_numbers(self.table.numbers(column, answers=False), "weight", self.table.names[column])
        return values[~np.isnan(values)]

    def _likely_weight(self) -> int | None:
        table = self.table
        numeric = [at for at in self.unused() if table.is_numeric(at)]
        if (column := roles.usual("weight", table.frame, set(range(len(table.names))) - set(numeric))) is not None:
            return column
        loose = [at for at in numeric if table.names[at].casefold() in LOOSE_COUNTS and not self.is_index(at, True)]
        if not loose:
            return None
        # A tally lists each ranking once, with nothing but its count.
        if self.unused() == loose[:1] and "columns" in self.plan.columns and len(set(self._numbers(loose[0]))) > 1:
            rows = list(zip(*(table.sample[at] for at in self.plan.columns["columns"]), strict=True))
            if len(set(rows)) == len(rows):
                return loose[0]
        raise InputError(
            f"the column {table.names[loose[0]]!r} could hold counts",
            *(Remedy({"weight": table.reference(at)}, "each says how many gave that ranking") for at in loose),
            Remedy({"weight": False}, "it holds something else"),
        )

    def plan_unordered_middle(self) -> None:
        if "ties" not in self.plan.meaning:
            self.plan.meaning["ties"] = "unordered"
            self.plan.say("the items between best and worst are unordered", ties="unordered")

    def plan_marks(self, best: str, worst: str) -> None:
        if not best or code(best) == code(worst):
            raise InputError("--best and --worst take the two codes that mark the best and the worst item")
        self.plan.marks = code(best), code(worst)
        self.plan.say(f"{best!r} marks the best", best=best)
        if worst:
            self.plan.say(f"{worst!r} the worst", worst=worst)
        self.plan_unordered_middle()

    def is_index(self, column: int, anywhere: bool = False) -> bool:
        """Whether a column numbers the rows. Unless it may be `anywhere`, it is first and goes further than a rank."""
        table, values = self.table, self.table.sample[column] if anywhere or column == 0 else []
        numbers = [int(text) for text in values if re.fullmatch("[0-9]{1,18}", text)]
        if not table.header or not len(numbers) == len(values) > 2:
            return False
        steps = np.diff(numbers)
        counting = (steps == 1).all() if len(table.body) <= SAMPLE else (steps > 0).all()
        if anywhere:
            return bool(counting)
        # In a transposed table it is the file's header, which may be years.
        years = "transpose" in self.plan.options and (steps > 0).all() and 1800 < numbers[0] < numbers[-1] < 2200
        if not (counting or years) or numbers[-1] < len(table.names):
            return False
        # With as many rows as items, the first item's ranks may happen to count up.
        places = {str(at + 1) for at in range(len(table.names))}
        rows = [[code(text) for text in row if text] for row in zip(*table.sample, strict=True)]
        return not all(len(set(row)) == len(row) and places.issuperset(row) for row in rows)

    def free_columns(self) -> tuple[list[int], bool]:
        """The columns that may hold the rankings, and whether the user chose them."""
        table, text = self.table, self.options.get("columns")
        given = {role: str(self.options.get(role, "none")) for role in ("ranker", "group", "weight")}
        taken = {table.find(name, role) for role, name in given.items() if name != "none"}
        free = [at for at in self.unused() if at not in taken]
        if text is None:
            free = [at for at in free if at not in self.extras and not self.is_index(at)]
        else:
            free = [at for at in self._select(str(text)) if at in set(free)]
        if not free:
            raise InputError("no column is left to hold the rankings")
        return free, text is not None

    def _select(self, text: str) -> list[int]:
        table = self.table
        if re.fullmatch(f"{_SPAN}(,{_SPAN})*", text) and not text.isdecimal():
            spans = [list(map(int, span.split("-"))) for span in text.split(",")]
            if not all(1 <= span[0] <= span[-1] <= len(table.names) for span in spans):
                raise InputError(f"--columns {text} is not a range within the {len(table.names)} columns")
            return list(dict.fromkeys(at for span in spans for at in range(span[0] - 1, span[-1])))
        rows = [table.names, *(row for row in table.header if not row[0].startswith("{"))]
        found = [
            at
            for at, cells in enumerate(zip(*rows, strict=True))
            if label(text).casefold() in " ".join(cells).casefold()
        ]
        if not found:
            raise InputError(f"--columns: no heading holds {text!r}; {likely_columns(text, table.names)}")
        return [at for at in found if at not in self.extras] or found

    def several(self, groups: list[list[int]]) -> InputError:
        names = self.table.names
        ends = [dict.fromkeys(repr(shortened(names[at], 50)) for at in (group[0], group[-1])) for group in groups]
        remedies = [
            Remedy({"columns": spans(group)}, " to ".join(end)) for group, end in zip(groups, ends, strict=True)
        ]
        return InputError(
            "more than one set of columns could be the ranking. Choose by position or by text:", *remedies[:10]
        )

    def take_wide(self, columns: list[int], what: str) -> None:
        """Note that these columns hold the rankings, and find the rankers' names and counts among the rest."""
        table, plan, named = self.table, self.plan, "ranker" in self.options
        self.options.pop("columns", None)
        self.used.update(columns)
        plan.columns["columns"] = columns
        where = f"columns {spans(columns)}" if len(columns) > 1 else f"column {columns[0] + 1}"
        plan.say(f"{what} in {where}", layout=plan.layout, columns=spans(columns))
        self.plan_people(weighted=plan.layout != "scores")
        if named or plan.columns.keys() & {"ranker", "weight"}:
            return
        column = table.named(*NAME_HEADINGS)
        column = 0 if column is None and min(columns) == 1 else column
        if column is not None and column not in self.used:
            if not table.header and table.is_numeric(column):
                raise InputError(
                    "the first column could hold counts or rankers",
                    Remedy({"weight": "1"}, "each says how many gave that ranking"),
                    Remedy({"ranker": "1"}, "each says who gave it"),
                )
            codes, names = encode(table.column(column))
            if len(names) == len(codes):
                self.assign("ranker", [column])

    def unify_names(self, columns: list[int]) -> None:
        """A program that saves numbered items writes `2.0` in the columns that have blanks, and `2` in the others."""
        texts = [distinct_texts(self.table.column(at)) for at in columns]
        dotted = {text for each in texts for text in each.filter(pc.match_substring(each, ".0")).to_pylist()}
        dotted = {label(text) for text in dotted if DOTTED.fullmatch(label(text))}
        if dotted and not dotted & set(self.names):
            names = {name for at in columns for name in encode(self.table.answers(at))[1]}
            if twins := sorted(text for text in dotted & names if text.partition(".")[0] in names):
                self.table = replace(self.table, whole_names=True)
                self.plan.say(f"{twins[0]!r} is {twins[0].partition('.')[0]!r}, and so on (--names keeps them apart)")

    def ask_about_padding(self, columns: list[int]) -> None:
        """`NA` is a name if it also comes in the first of these columns, which is never padded."""
        words = pa.array(["NA", "N/A", "NaN", "nan", "null", "NULL", "None"], pa.large_string())
        if any(pc.any(pc.is_in(distinct_texts(self.table.column(at)), words)).as_py() for at in columns[1:]):
            item, names = encode_together(list(map(self.table.answers, columns)))
            for at, name in enumerate(names):
                named = ((item[:, 0] == at) & (item[:, 1] != at)).any() or name in self.names
                if (
                    name in words.to_pylist()
                    and not named
                    and (rows := (item[:, 1:] == at).any(axis=1) & (item[:, 0] != at)).any()
                ):
                    keep = Remedy({"names": name}, "it is an item")
                    raise InputError(
                        f"{name!r} could be an item or an empty place", missing(name), keep, row=int(rows.argmax()) + 1
                    )

    def close(self) -> None:
        if names := self.names:
            self.plan.say(f"{listing(names)} as names", usual=True, names=joined(names))
        self.options.pop("names", None)
        if unused := self.unused():
            self.plan.say(f"not used: {listing((shortened(self.table.names[at], 30) for at in unused), 6)}")


def spans(columns: list[int]) -> str:
    """Positions as `--columns` takes them."""
    runs = np.split(np.array(columns) + 1, np.flatnonzero(np.diff(columns) != 1) + 1)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 or len(runs) == 1 else str(run[0]) for run in runs)
