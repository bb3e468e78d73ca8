"""`Fit`: the one result type."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from rankjax.io.atomic import PathLike
from rankjax.results import segments, storage, summary
from rankjax.results.answers import Answers
from rankjax.results.checks import checks
from rankjax.results.shares import shares


class Fit(Answers):
    """A fitted model. Rank 1 is first, and a higher location is earlier.

    Arrays and matrices list items in the data's order, with NaN where the data says nothing: for an item that
    nobody ranked, and for two items of different sets.
    """

    @cached_property
    def checks(self) -> pd.DataFrame:
        """A row for each pattern that could mislead this fit: `check`, whether it `passed`, and a `message`."""
        return checks(self)

    def by(self, division: str) -> pd.DataFrame:
        """The table of items for each segment: by "camp", by "group", or by one of the rankers' attributes."""
        return segments.by(self, division)

    def differences(self, division: str) -> pd.DataFrame:
        """For each item and pair of segments: its location in `segment` less that in `other`, with a 95% interval."""
        return segments.differences(self, division)

    def shares(
        self, items: Sequence[Any] | None = None, ranker: Any = None, segment: Any = None, top: int | None = None
    ) -> pd.DataFrame:
        """Each item's chance of coming `first`, with a 95% interval, and `last`, when only these items are on offer.

        Args:
            items: by default all, in the order of the consensus.
            ranker: one who is in the fit. By default the chances are those of a new ranker.
            segment: that of the new ranker, such as "Female", "Gender=Female", "camp=2" or a group.
            top: with 3, the column `top` has the chance of a place among the first three.
        """
        return shares(self, items, ranker, segment, top)

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON. A key that the model has no value for is left out."""
        divisions = segments.divisions(self)
        parts = {"segments": {name: self.by(name).to_dict("records") for name in divisions}} if divisions else {}
        return super().to_dict() | parts | {"checks": self.checks.to_dict("records")}

    def to_datatree(self, *, log_likelihood: bool = True, draws: int | None = None) -> Any:
        """The draws as an `xarray.DataTree` for ArviZ, with each ranking's log-likelihood unless that is declined.

        `draws` thins each chain to at most so many. By default, enough remain for the log-likelihood to take seconds.
        """
        # Imported late, because xarray is slow to import.
        from rankjax.results.datatree import to_datatree

        return to_datatree(self, log_likelihood, draws)

    def save(self, path: PathLike) -> None:
        """Write one file, whole or not at all, from which `rankjax.load` restores this fit."""
        storage.save(self, path)

    def __str__(self) -> str:
        return summary.describe(self, self.checks)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return summary.describe_in_html(self, self.checks)


def load(path: PathLike) -> Fit:
    """A fit that `Fit.save` or `rankjax fit --out` wrote."""
    return Fit(*storage.load(path))
