"""The state of reading one table: which options and columns have been used, and what was found."""

import re
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from rankjax.data.cells import encode, read_numbers
from rankjax.data.errors import InputError, listing
from rankjax.io.headings import NAME_HEADINGS, is_count
from rankjax.io.table import Table


@dataclass
class Reading:
    """A table being read. Options are removed as they are used, so that none can be ignored."""

    table: Table
    options: dict[str, Any]
    #: Keywords for `Rankings.from_entries`.
    found: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    used: set[int] = field(default_factory=set)

    def role(self, option: str, *headings: str) -> int | None:
        """The column that an option names or, without the option, an unused one with a usual heading."""
        name = self.options.pop(option, None)
        column = self.table.named(*headings) if name is None else self.table.find(str(name), option)
        if column is None or (name is None and column in self.used):
            return None
        self.used.add(column)
        self.notes.append(f"{option} from {self.table.names[column]!r}")
        return column

    def required(self, option: str, *headings: str) -> int:
        column = self.role(option, *headings)
        if column is None:
            raise InputError(
                f"name the {option} column with --{option}; the columns are {listing(self.table.names, 20)}"
            )
        return column

    def features(self) -> list[str]:
        """What the option `features` lists. A heading may itself hold commas."""
        given = self.options.pop("features", [])
        if isinstance(given, str):
            given = [given] if self.table.named(given.casefold()) is not None else given.split(",")
        if given:
            self.notes.append(f"features from {listing(given)}")
        return [str(name).strip() for name in given]

    def feature(self, name: str) -> pd.Series:
        self.used.add(column := self.table.find(name, "features"))
        return self.table.numbers(column)

    def per_row(self, *, counted: bool = True) -> dict[str, pd.Series]:
        """The ranker, group and weight of each row. If `counted`, a usual heading is enough for the weight."""
        names = [name.casefold() for name in self.table.names]
        counts = [
            name
            for at, name in enumerate(names)
            if counted and is_count(name) and at not in self.used and self.table.is_numeric(at)
        ]
        if any(re.match(r"(height|bmi)\b", name) for name in names):
            counts = [name for name in counts if "weight" not in name]
        if len(counts) > 1 and "weight" not in self.options:
            raise InputError(f"any of {listing(counts)} could hold the counts; name one with --weight")
        roles = {
            "ranker": ["ranker"],
            "group": ["group"] if "ranking" in names or "ranker" in names else [],
            "weight": counts,
        }
        columns = {role: self.role(role, *headings) for role, headings in roles.items()}
        read = {"ranker": self.table.column, "group": self.table.column, "weight": self.table.numbers}
        found = {role: read[role](column) for role, column in columns.items() if column is not None}
        if "weight" in found and "weights_are" not in self.options:
            _check_counts(found["weight"])
        return found

    def free_columns(self) -> tuple[list[int], bool]:
        """The columns that may hold the rankings, and whether the user chose them."""
        taken = {
            self.table.find(str(self.options[role]), role)
            for role in ("ranker", "group", "weight")
            if role in self.options
        }
        text = self.options.get("columns")
        columns = range(len(self.table.names)) if text is None else self.table.select(str(text))
        free = [
            at
            for at in columns
            if at not in taken and (self.table.values(at) or (self.table.has_header and self.table.names[at]))
        ]
        free = [at for at in free if text is not None or not self.table.is_index(at)]
        if not free:
            raise InputError("no column is left to hold the rankings")
        return free, text is not None

    def take_wide(self, columns: list[int], what: str) -> None:
        """Note that these columns hold the rankings, and find the rankers' names and counts among the rest."""
        self.options.pop("columns", None)
        self.used.update(columns)
        span = f"columns {min(columns) + 1}-{max(columns) + 1}" if len(columns) > 1 else f"column {columns[0] + 1}"
        self.notes.append(f"{what} in {span}")
        self.found |= {
            f"{role}s": values for role, values in self.per_row(counted=not what.startswith("scores")).items()
        }
        if "rankers" in self.found or "weights" in self.found:
            return
        column = self.table.named(*NAME_HEADINGS)
        column = 0 if column is None and min(columns) == 1 else column
        if column is not None and column not in self.used:
            if not self.table.has_header and self.table.is_numeric(column):
                raise InputError("the first column could hold counts or rankers; say --weight 1 or --ranker 1")
            codes, names = encode(self.table.column(column))
            if len(names) == len(codes):
                self.used.add(column)
                self.found["rankers"] = self.table.column(column)
                self.notes.append(f"rankers' names from column {column + 1}")


def _check_counts(column: pd.Series) -> None:
    """Survey weights are often multiplied up to whole numbers, so a heading that says weight leaves those open."""
    heading = str(column.name)
    if not re.search(r"weight|wgt|wght|(?<![a-z])p?wt", heading.casefold()) or "count" in heading.casefold():
        return
    values = read_numbers(column, "weight", heading)
    if (values > 1).any() and not (values % 1 > 0).any():
        raise InputError(
            f"the column {heading!r} holds whole numbers. If each says how many gave that ranking, use --weights-are "
            "counts; if they are survey weights, use --weights-are survey (weights_are=)"
        )
