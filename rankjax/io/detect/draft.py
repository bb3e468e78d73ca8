"""A plan while it is being made: the options and the columns that are used so far."""

from dataclasses import dataclass, field
from typing import Any

from rankjax.data import roles
from rankjax.data.cells import label
from rankjax.data.errors import InputError, joined, likely_names, listing, shortened
from rankjax.io.options import several
from rankjax.io.plan import Plan
from rankjax.io.table import Table, code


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
            raise InputError(f"name the {option} column with --{option}; {likely_names(option, free)}")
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

    def close(self) -> None:
        if names := self.names:
            self.plan.say(f"{listing(names)} as names", usual=True, names=joined(names))
        self.options.pop("names", None)
        if unused := self.unused():
            self.plan.say(f"not used: {listing((shortened(self.table.names[at], 30) for at in unused), 6)}")
