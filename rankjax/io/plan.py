"""The plan: every decision about how a file is read. Detection makes it, and parsing follows it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Step(NamedTuple):
    """One decision in words, and the options that would make it without a guess."""

    words: str
    options: dict[str, Any]
    #: Whether it is too ordinary for the notes that a fit prints.
    usual: bool


class Task(NamedTuple):
    """A best-worst question with a column for each item."""

    columns: list[int]
    items: list[str]
    #: The number that stands for each item in a list of those shown.
    numbers: list[str]
    #: The column that lists the items shown, or a column for each item that is filled where it was shown.
    shown: list[int]


@dataclass
class Plan:
    """Columns are known by their positions in the table."""

    steps: list[Step] = field(default_factory=list)
    layout: str = ""
    #: By the option that names them.
    columns: dict[str, list[int]] = field(default_factory=dict)
    #: Keywords of the constructors: `unranked`, `ties`, `weights_are` and `repeats`.
    meaning: dict[str, str] = field(default_factory=dict)
    #: The item of each of a wide table's columns.
    items: list[str] = field(default_factory=list)
    #: Each feature's column, or its left and right ones. "position" has none.
    features: dict[str, list[int]] = field(default_factory=dict)
    #: Whether the highest rank or score is first.
    descending: bool = False
    lowest_rank: int = 1
    #: Whether ranks must be places: whole or halves, and no more than there are items.
    places_only: bool = False
    #: Between the places of an order in one cell, or between tied items where each place has a column.
    separator: str | None = None
    #: Names in orders that stand for no choice.
    no_choice: list[str] = field(default_factory=list)
    #: "names", "scores", or for each code the position of the column that it picks. A tie is 2.
    outcomes: str | dict[str, int] = "names"
    #: Whether the first number of a result such as `2-1` is the left item's.
    left_score_first: bool = True
    #: The codes of the best and the worst, in cells that belong to an item.
    marks: tuple[str, str] | None = None
    tasks: list[Task] = field(default_factory=list)

    def say(self, words: str, /, usual: Any = False, **options: Any) -> None:
        self.steps.append(Step(words, options, bool(usual)))

    @property
    def notes(self) -> list[str]:
        return [step.words for step in self.steps if not step.usual]

    @property
    def options(self) -> dict[str, Any]:
        return {name: value for step in self.steps for name, value in step.options.items()}
