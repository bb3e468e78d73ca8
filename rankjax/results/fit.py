"""`Fit`: the one result type."""

from functools import cached_property
from typing import Any

import pandas as pd

from rankjax.io.atomic import PathLike
from rankjax.results import storage, summary
from rankjax.results.answers import Answers
from rankjax.results.checks import checks


class Fit(Answers):
    """A fitted model. Rank 1 is first, and a higher location is earlier.

    Arrays and matrices list items in the data's order, with NaN where the data says nothing: for an item that
    nobody ranked, and for two items of different sets.
    """

    @cached_property
    def checks(self) -> pd.DataFrame:
        """A row for each pattern that could mislead this fit: `check`, whether it `passed`, and a `message`."""
        return checks(self)

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON. A key that the model has no value for is left out."""
        return super().to_dict() | {"checks": self.checks.to_dict("records")}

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
