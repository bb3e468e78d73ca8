"""Formats that are not tables. Each has `SUFFIXES`, a `DESCRIPTION`, `looks_like` and `parse`.

`parse(text, options, plan)` removes the options that it uses, and returns the entries with the keywords that the file
implies for the constructor.
"""

from types import ModuleType

from rankjax.io.formats import abif, blt, preflib, trec

FORMATS: dict[str, ModuleType] = {"preflib": preflib, "blt": blt, "abif": abif, "trec": trec}
