"""The command line's arguments, and config files that stand in for them."""

import argparse
import re
import shlex
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rankjax import __version__
from rankjax.data.errors import InputError, flags, listing, shortened
from rankjax.io.options import CHOICES, GROUPS, OPTIONS, SWITCHES
from rankjax.models import MODELS


def _camps(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


#: Options that set the field of the same name in a model.
SETTINGS: dict[str, dict[str, Any]] = {
    "noise": {
        "choices": ("ranker", "item", "shared"),
        "help": "Thurstonian models: what has a noise of its own",
    },
    "bias": {
        "action": argparse.BooleanOptionalAction,
        "help": "Thurstonian models: a bias for each item in each group",
    },
    "method": {
        "choices": ("auto", "gibbs", "marginal", "exact", "mcem"),
        "help": "Thurstonian models: auto, gibbs or marginal, for the same posterior; normal-rum: exact or mcem",
    },
    "camps": {"metavar": "N|auto", "type": _camps, "help": "tastes: the number of camps (default: 1)"},
    "scales": {"choices": ("item", "shared"), "help": "normal-rum: a scale for each item, or one for all"},
    "reference": {"metavar": "ITEM", "help": "normal-rum and plackett-luce: measure from this item"},
}
#: Options that are passed on to `fit`.
RUN = {
    "chains": "the number of Markov chains (default: 4, or as many as fill a GPU)",
    "warmup": "sweeps that tune each chain and are discarded",
    "draws": "draws of each chain (default: until converged)",
    "max_sweeps": "the cap on each chain of a run that goes on until converged",
}


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The arguments. Those that were not given come from the config file, or are None."""
    parser = argparse.ArgumentParser(
        prog="rankjax", description="Consensus, uncertainty and reliability from rankings."
    )
    parser.add_argument("--version", action="version", version=f"rankjax {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, (purpose, add) in _COMMANDS.items():
        add(
            subparsers.add_parser(
                name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.", allow_abbrev=False
            )
        )
    words = list(sys.argv[1:] if argv is None else argv)
    arguments = parser.parse_args(_with_negative_codes(words))
    arguments.settings, arguments.line = {}, shlex.join(["rankjax", *words])
    if getattr(arguments, "config", None):
        _apply_config(arguments, subparsers.choices[arguments.command], subparsers.choices["fit"])
    return arguments


def _with_negative_codes(words: list[str]) -> list[str]:
    """argparse takes a value such as `-1,0,1` for an option, unless `=` joins it to its own."""
    joined: list[str] = []
    for word in words:
        if joined[-1:] in (["--missing"], ["--outcomes"]) and re.match(r"-\d", word):
            word = f"{joined.pop()}={word}"
        joined.append(word)
    return joined


def _add_common(parser: argparse.ArgumentParser, *, seed: bool = True) -> None:
    parser.add_argument("--json", action="store_true", default=None, help="print JSON instead of text")
    if seed:
        parser.add_argument("--seed", type=int, help="the random seed (default: 0)")


def _add_page(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", metavar="PAGE.html", help="also write a page with the answer, figures and tables")


def _add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", help="a file that rankjax fit --out wrote")
    parser.add_argument("--out", metavar="PAGE.html", required=True, help="the page to write")
    parser.add_argument("--truth", metavar="FILE", help="the true order, a name on each line, to measure distances to")


def _add_predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", help="a file that rankjax fit --out wrote")
    parser.add_argument("--items", metavar="A,B,...", help="the items on offer (default: all)")
    parser.add_argument("--ranker", metavar="NAME", help="a ranker in the fit (default: a new one)")
    parser.add_argument("--segment", metavar="NAME", help="the new ranker's, such as Gender=Female, camp=2 or a group")
    parser.add_argument("--top", type=int, metavar="K", help="also the chance of a place among the first K")
    _add_common(parser, seed=False)


def _add_reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        help="CSV, TSV, Excel, Parquet, JSON Lines, PrefLib, BLT, ABIF, TREC, or a zip of one; - for standard input",
    )
    parser.add_argument("--config", metavar="FILE.toml", help="options from a file; those given here take precedence")
    for heading, options in GROUPS.items():
        group = parser.add_argument_group(f"reading: {heading}")
        for name, (takes, purpose) in options.items():
            details: dict[str, Any] = {"choices": CHOICES.get(name), "metavar": takes or None}
            details = {"action": "store_true", "default": None} if name in SWITCHES else details
            group.add_argument(flags({name: True}), help=purpose, **details)


def _add_fit(parser: argparse.ArgumentParser) -> None:
    _add_common(parser)
    parser.add_argument("--model", choices=list(MODELS), help="default: thurstonian")
    for name, details in SETTINGS.items():
        parser.add_argument(flags({name: True}), **details)
    for name, purpose in RUN.items():
        parser.add_argument(flags({name: True}), type=int, metavar="N", help=purpose)
    parser.add_argument("--start", metavar="FIT", help="start from a saved fit of the same model to earlier data")
    parser.add_argument("--resume", metavar="FIT", help="go on with the chains of a saved fit of this same data")
    parser.add_argument("--checkpoint", metavar="PATH", help="keep the work done in this file, and carry on from it")
    parser.add_argument("--checkpoint-interval", type=int, metavar="SECONDS", help="default: 60")
    parser.add_argument("--devices", metavar="N|all", help="run on several devices (default: 1)")
    parser.add_argument(
        "--distributed", action="store_true", default=None, help="join the other hosts of a Slurm job or TPU slice"
    )
    parser.add_argument("--truth", metavar="FILE", help="the true order, a name on each line, to measure distances to")
    parser.add_argument("--out", metavar="FIT", help="save the fit to this file")
    _add_page(parser)
    parser.add_argument("--csv", metavar="FOLDER", help="write the tables as CSV files into this folder")
    _add_reading(parser)


def _add_compare(parser: argparse.ArgumentParser) -> None:
    _add_common(parser)
    parser.add_argument(
        "--models", metavar="A,B,...", help="default: normal-rum, plackett-luce, mallows, thurstonian and tastes"
    )
    parser.add_argument("--folds", type=int, metavar="N", help="default: 5")
    _add_page(parser)
    _add_reading(parser)


def _add_inspect(parser: argparse.ArgumentParser) -> None:
    _add_common(parser, seed=False)
    parser.add_argument("--out", metavar="FILE", help="write the rankings as .csv, .soc, .soi, .toc or .toi")
    _add_reading(parser)


def _add_demo(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("example", nargs="?", choices=("planets", "primates"), default="planets")
    _add_page(parser)
    _add_common(parser)


def _add_simulate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, help="the random seed (default: 0)")
    parser.add_argument("--rankers", type=int, default=100, metavar="N", help="default: 100")
    parser.add_argument("--items", type=int, default=10, metavar="N", help="default: 10")
    parser.add_argument("--spread", type=float, default=1.0, help="the locations' standard deviation (default: 1)")
    parser.add_argument(
        "--diversity", type=float, default=0.5, help="the log noises' standard deviation (default: 0.5)"
    )
    parser.add_argument("--kappa", type=float, help="make ties, between neighbours about this close")
    parser.add_argument("--shown", type=int, metavar="K", help="show each ranker K random items")
    parser.add_argument("--top", type=int, metavar="K", help="list only each ranker's first K items")
    parser.add_argument("--out", metavar="FILE", help="a .csv or PrefLib file (default: ranks on standard output)")
    parser.add_argument(
        "--truth", dest="truth_out", metavar="FILE", help="also write the true order, a name on each line"
    )


_COMMANDS = {
    "demo": ("fit built-in data", _add_demo),
    "fit": ("find the consensus of a file of rankings, how sure it is, and who is reliable", _add_fit),
    "compare": ("find which model predicts a file of rankings best", _add_compare),
    "inspect": ("show how a file is read, and what is in it", _add_inspect),
    "predict": ("give each item's chance of coming first or last, from a saved fit", _add_predict),
    "report": ("write a page about a saved fit", _add_report),
    "simulate": ("write rankings drawn from the Thurstonian model", _add_simulate),
}


def _apply_config(arguments: argparse.Namespace, parser: argparse.ArgumentParser, fit: argparse.ArgumentParser) -> None:
    path = arguments.config
    try:
        config = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{shortened(path, 200)}: {getattr(error, 'strerror', None) or error}") from error
    # `inspect` shows how a config for `fit` reads the file, so it accepts all of that command's keys.
    source = fit if arguments.command == "inspect" else parser
    actions = {action.dest: action for action in source._actions if action.option_strings}
    del actions["help"], actions["config"]
    arguments.settings = config.pop("settings", {}) if source is fit else {}
    if not isinstance(arguments.settings, dict):
        raise InputError(f"{path}: settings must be a table, under the heading [settings]")
    for key, value in config.items():
        name = key.replace("-", "_")
        if name not in actions:
            raise InputError(f"{path}: unknown key {key!r}; the keys are {listing(sorted([*actions, 'settings']), 60)}")
        action = actions[name]
        kind = bool if action.nargs == 0 else action.type or str
        if kind is str and type(value) is int and name in (*OPTIONS, "devices"):
            value = str(value)
        kind = type(value) if kind is _camps else kind
        if type(value) is not kind or (action.choices and value not in action.choices):
            expected = (
                f"one of {listing(action.choices, 20)}"
                if action.choices
                else ("true or false" if kind is bool else "a whole number" if kind is int else "text")
            )
            raise InputError(f"{path}: {key} must be {expected}, not {value!r}")
        if getattr(arguments, name, False) is None and (arguments.command != "inspect" or name in OPTIONS):
            setattr(arguments, name, value)
