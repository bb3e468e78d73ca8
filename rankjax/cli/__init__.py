"""The `rankjax` command: arguments and printing, and no statistics."""

import warnings
from collections.abc import Sequence
from importlib import import_module

from rankjax.cli import process
from rankjax.cli.arguments import parse
from rankjax.data.errors import FitWarning, InputError


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 done; 2 bad input, or an output that failed; 3 results written, but not converged."""
    try:
        with process.stopping_at_once(), process.seldom_collecting():
            arguments = parse(argv)
            # A program that calls this with its own arguments may have changed rankjax in ways that no file shows.
            arguments.own_process = argv is None
            # Imported late, so that --help and mistakes in the arguments do not wait for JAX.
            command = getattr(import_module("rankjax.cli.commands"), arguments.command)
            with warnings.catch_warnings(action="ignore", category=FitWarning):
                return int(command(arguments))
    except InputError as error:
        process.complain(error.message(keywords=False))
    except MemoryError:
        process.complain("this needs more memory than the process may have")
    except KeyboardInterrupt:
        return process.INTERRUPTED
    return process.BAD_INPUT
