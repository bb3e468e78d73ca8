"""What each command does. Each returns the exit status."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import jax
from jaxtyping import PRNGKeyArray
from platformdirs import user_cache_dir

import rankjax as rj
from rankjax.cli import text
from rankjax.cli.arguments import RUN, SETTINGS
from rankjax.data import overview
from rankjax.data.errors import InputError
from rankjax.io import write
from rankjax.io.atomic import check_writable
from rankjax.io.options import OPTIONS
from rankjax.io.read import read_names, read_with_plan
from rankjax.models import model_named
from rankjax.results import summary
from rankjax.truth import measure

#: The tables that --csv may write. That of all pairs is left out past so many items.
_TABLES, _MOST_PAIRWISE = ("items", "rankers", "biases", "effects", "pairwise"), 500
#: The arguments that name a file to read. A fit to start from or resume is read whole, and may be written over.
_INPUTS = ("file", "fit", "config", "item_features", "truth")


def fit(arguments: Namespace) -> int:
    model = model_named(arguments.model or "thurstonian", arguments.settings | _given(arguments, SETTINGS))
    if arguments.distributed:
        _join_hosts()
    tables = {name: str(Path(arguments.csv, f"{name}.csv")) for name in _TABLES} if arguments.csv else {}
    if arguments.csv and not Path(arguments.csv).exists():
        check_writable(arguments.csv)
        Path(arguments.csv).mkdir(exist_ok=True)
    _check_outputs(arguments, arguments.out, arguments.checkpoint, arguments.report, *tables.values())
    data = rj.read(arguments.file, **_given(arguments, OPTIONS))
    truth = None if arguments.truth is None else read_names(arguments.truth, data)
    options = _given(arguments, [*RUN, "checkpoint", "checkpoint_interval"])
    options |= {name: rj.load(path) for name, path in _given(arguments, ["start", "resume"]).items()}
    if (devices := "all" if arguments.devices is None and arguments.distributed else arguments.devices) is not None:
        options["devices"] = int(devices) if str(devices).isdecimal() else devices
    result = _with_command(rj.fit(model, data, key=_key(arguments), **options), arguments)
    if jax.process_index() > 0:
        return 0
    if arguments.out:
        result.save(arguments.out)
    for name in _tables_of(result) if tables else ():
        result.to_csv(tables[name], name)
    return _show(result, truth, arguments)


def compare(arguments: Namespace) -> int:
    models = arguments.models and [model_named(name.strip(), {}) for name in arguments.models.split(",")]
    _check_outputs(arguments, arguments.report)
    data = rj.read(arguments.file, **_given(arguments, OPTIONS))
    result = rj.compare(models, data, key=_key(arguments), **_given(arguments, ["folds"]))
    _print(result.to_dict() if arguments.json else summary.describe_comparison(result.models, data, result.folds, []))
    if arguments.report:
        _with_command(result.fits[result.best], arguments)
        rj.report(result, arguments.report)
    return _status(result)


def demo(arguments: Namespace) -> int:
    from rankjax.examples import PLANETS

    _check_outputs(arguments, arguments.report)
    planets = arguments.example == "planets"
    if not arguments.json:
        print(text.DEMOS[arguments.example], end="\n\n", flush=True)
    model = rj.Thurstonian() if planets else rj.Thurstonian.johnson2002(bias=False)
    result = rj.fit(model, rj.example(arguments.example), key=_key(arguments))
    return _show(_with_command(result, arguments), list(PLANETS) if planets else None, arguments)


def inspect(arguments: Namespace) -> int:
    _check_outputs(arguments, arguments.out)
    data, plan = read_with_plan(arguments.file, _given(arguments, OPTIONS))
    if arguments.out:
        rj.write(data, arguments.out)
    facts = overview.overview(data) | {"plan": plan.options}
    _print(facts if arguments.json else text.overview(facts, plan))
    return 0


def report(arguments: Namespace) -> int:
    _check_outputs(arguments, arguments.out)
    result = rj.load(arguments.fit)
    rj.report(result, arguments.out, truth=arguments.truth and read_names(arguments.truth, result.data))
    return _status(result)


def simulate(arguments: Namespace) -> int:
    _check_outputs(arguments, arguments.out, arguments.truth_out)
    options = _given(arguments, ("rankers", "items", "spread", "diversity", "kappa", "shown", "top"))
    simulation = rj.simulate(_key(arguments), **options)
    layout = "long" if arguments.shown else "ranks"
    if arguments.out:
        rj.write(simulation.data, arguments.out, layout if arguments.out.lower().endswith(".csv") else None)
    else:
        sys.stdout.write(write.csv_text(write.as_table(simulation.data, layout)))
    if arguments.truth_out:
        write.write_text(arguments.truth_out, "".join(f"{name}\n" for name in simulation.truth))
    return 0


def _join_hosts() -> None:
    try:
        jax.distributed.initialize()
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"--distributed needs a cluster that JAX knows, such as Slurm or a TPU slice ({error})"
        ) from error


def _given(arguments: Namespace, names: Any) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}


def _key(arguments: Namespace) -> PRNGKeyArray:
    """The key for the seed. Every command that computes starts here, so this also opens the compilation cache."""
    if not 0 <= (arguments.seed or 0) < 2**32:
        raise InputError(f"the seed must be from 0 to {2**32 - 1}")
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", user_cache_dir("rankjax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return jax.random.key(arguments.seed or 0)


def _with_command(result: rj.Fit, arguments: Namespace) -> rj.Fit:
    result.settings["command"] = arguments.line
    return result


def _tables_of(result: rj.Fit) -> list[str]:
    estimate = result.estimate
    pairwise = estimate.predictive and len(result.data.items) <= _MOST_PAIRWISE
    found = (True, estimate.rankers, estimate.biases, estimate.effects, pairwise)
    return [name for name, present in zip(_TABLES, found, strict=True) if present]


def _check_outputs(arguments: Namespace, *outputs: str | None) -> None:
    inputs = (getattr(arguments, name, None) for name in _INPUTS)
    taken = [Path(path) for path in inputs if path and path != "-"]
    for path in map(Path, filter(None, outputs)):
        for other in taken:
            if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
                raise InputError(f"writing {path} would overwrite {other}; choose another path")
        check_writable(path)
        taken.append(path)


def _print(result: str | dict[str, Any]) -> None:
    output = result if isinstance(result, str) else json.dumps(result, allow_nan=False)
    encoding = sys.stdout.encoding or "utf-8"
    print(output.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def _show(result: rj.Fit, truth: list[str] | None, arguments: Namespace) -> int:
    distances = None if truth is None else measure(result, truth, _key(arguments))
    if arguments.json:
        extra = {"truth": distances.to_dict() | {"rankers": distances.rankers.to_dict("records")}} if distances else {}
        _print(result.to_dict() | extra)
    else:
        _print(
            summary.describe(result, result.checks, command_line=True)
            + ("" if distances is None else f"\n\n{text.distances(distances, result)}")
        )
    if arguments.report:
        rj.report(result, arguments.report, truth=distances)
    return _status(result)


def _status(result: "rj.Fit | rj.Comparison") -> int:
    for warning in result.warnings:
        print(summary.paragraph(f"rankjax: {warning}"), file=sys.stderr)
    return 0 if result.converged else 3
