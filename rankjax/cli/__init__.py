"""The `rankjax` command: arguments and printing, and no statistics."""

import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from rankjax.cli.arguments import parse
from rankjax.data.errors import FitWarning, InputError


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 done; 2 bad input; 3 results written, but not converged."""
    try:
        arguments = parse(argv)
        # Imported late, so that --help and mistakes in the arguments do not wait for JAX.
        command = getattr(import_module("rankjax.cli.commands"), arguments.command)
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            status = command(arguments)
        sys.stdout.flush()
        return int(status)
    except InputError as error:
        print(f"rankjax: {error.message(keywords=False)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
