"""What a command writes: checked before the work starts, and then each written whatever becomes of the others."""

import json
import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from rankjax.cli import process
from rankjax.data.errors import InputError, printable
from rankjax.io.atomic import check_writable, writing
from rankjax.results.fit import Fit

#: The arguments that name a file to read.
_INPUTS = ("file", "fit", "config", "item_features", "ranker_attributes", "truth", "start", "resume")
#: The tables that --csv may write, each with its first heading.
TABLES = {
    "items": "item",
    "rankers": "ranker",
    "biases": "item",
    "effects": "feature",
    "pairwise": "item",
    "camps": "camp",
    "utilities": "ranker",
}
_MOST_PAIRWISE = 500


def check(arguments: Namespace, **outputs: str | None) -> None:
    """Refuse outputs that cannot be written, or that are an input, standard input or output, or each other.

    Only `--out` may be the fit to resume, because the result holds all of that.
    """
    given = {name: getattr(arguments, name, None) for name in _INPUTS}
    taken = {name: (path, _identity(path)) for name, path in given.items() if path and path != "-"}
    streams = {"standard output": sys.stdout} | ({"standard input": sys.stdin} if "-" in given.values() else {})
    taken |= {name: (name, _identity(stream)) for name, stream in streams.items()}
    for name, path in outputs.items():
        if path:
            check_writable(path)
            for role, (other, identity) in taken.items():
                if identity == _identity(path) and (name, role) != ("out", "resume"):
                    raise InputError(f"writing {path} would overwrite {other}; choose another path")
            taken[f"output {name}"] = path, _identity(path)


def _identity(file: str | IO[str] | None) -> object:
    """The same for all names of one file."""
    with suppress(OSError, ValueError, AttributeError):
        found = os.stat(file if isinstance(file, str) else file.fileno())  # type: ignore[union-attr]
        return found.st_dev, found.st_ino
    return os.path.normcase(os.path.realpath(file)) if isinstance(file, str) and "\0" not in file else None


def table_paths(folder: str | None) -> dict[str, str]:
    """Makes the folder."""
    if not folder:
        return {}
    with writing(folder) as target:
        target.mkdir(exist_ok=True)
    return {name: str(Path(folder, f"{name}.csv")) for name in TABLES}


def write_table(result: Fit, name: str, path: str) -> None:
    """If the fit has no such table, one that an earlier fit left there is deleted."""
    estimate = result.estimate
    pairwise = estimate.predictive and len(result.data.items) <= _MOST_PAIRWISE
    present = {
        "rankers": estimate.rankers,
        "biases": estimate.biases,
        "effects": estimate.effects,
        "pairwise": pairwise,
        "camps": estimate.camps,
        "utilities": estimate.utilities,
    }
    if present.get(name, True):
        result.to_csv(path, name)
        return
    with writing(path), suppress(FileNotFoundError):
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            ours = file.readline(100).startswith(f"{TABLES[name]},")
        if ours:
            os.unlink(path)


def save(result: Fit, path: str) -> None:
    """A fit that cannot go where it should goes to the folder for temporary files."""
    try:
        result.save(path)
    except InputError as error:
        with suppress(InputError, OSError):
            result.save(spare := Path(tempfile.mkdtemp(prefix="rankjax-"), "saved.fit"))
            error.cause += f"; the fit is saved as {spare} instead"
        raise


def show(result: str | dict[str, Any]) -> None:
    """Print text or JSON."""
    output = printable(result) if isinstance(result, str) else json.dumps(result, allow_nan=False)
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    try:
        print(output.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except OSError as error:
        process.discard(sys.stdout)
        if isinstance(error, BrokenPipeError):
            raise
        raise InputError(f"standard output cannot be written ({error.strerror})") from error


def deliver(steps: Iterable[Callable[[], object]]) -> int:
    """Take every step, and return the exit status of the worst failure, or 0."""
    statuses = set()
    with process.cleaning_up():
        for step in steps:
            try:
                step()
            except BrokenPipeError:
                statuses.add(process.CLOSED_PIPE)
            except (InputError, MemoryError) as error:
                process.complain(error.message(keywords=False) if isinstance(error, InputError) else "out of memory")
                statuses.add(process.BAD_INPUT)
    return min(statuses, default=0)
