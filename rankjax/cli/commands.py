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
from rankjax.data.files import write
from rankjax.data.files.options import OPTIONS
from rankjax.data.files.read import read_names
from rankjax.models import model_named
from rankjax.results import summary

_MOST_PAIRWISE = 500


def fit(arguments: Namespace) -> int:
    model = model_named(arguments.model or "thurstonian", arguments.settings | _given(arguments, SETTINGS))
    if arguments.distributed:
        _join_hosts()
    names = ("items", "rankers", "biases", "effects", "pairwise")
    tables = [str(Path(arguments.csv, f"{name}.csv")) for name in names] if arguments.csv else []
    if arguments.csv and not Path(arguments.csv).exists():
        write.check_writable(arguments.csv)
        Path(arguments.csv).mkdir(exist_ok=True)
    inputs = [arguments.file, arguments.truth, arguments.config, arguments.item_features]
    _check_outputs([arguments.out, arguments.checkpoint, arguments.report, *tables], inputs)
    data = rj.read(arguments.file, **_given(arguments, OPTIONS))
    truth = None if arguments.truth is None else read_names(arguments.truth, data)
    options = _given(arguments, [*RUN, "checkpoint", "checkpoint_interval"])
    options |= {name: rj.load(path) for name, path in _given(arguments, ["start", "resume"]).items()}
    if (devices := "all" if arguments.devices is None and arguments.distributed else arguments.devices) is not None:
        options["devices"] = int(devices) if str(devices).isdecimal() else devices
    result = rj.fit(model, data, key=_key(arguments), **options)
    if jax.process_index() > 0:
        return 0
    result.settings["command"] = arguments.line
    if arguments.out:
        result.save(arguments.out)
    for path in tables:
        name, small = Path(path).stem, len(data.items) <= _MOST_PAIRWISE
        if (result.estimate.predictive and small) if name == "pairwise" else len(getattr(result, name)):
            result.to_csv(path, name)
    return _show(result, truth, arguments)


def compare(arguments: Namespace) -> int:
    models = arguments.models and [model_named(name.strip(), {}) for name in arguments.models.split(",")]
    _check_outputs([arguments.report], [arguments.file, arguments.config, arguments.item_features])
    data = rj.read(arguments.file, **_given(arguments, OPTIONS))
    result = rj.compare(models, data, key=_key(arguments), **_given(arguments, ["folds"]))
    _print(result.to_dict() if arguments.json else summary.describe_comparison(result.models, data, result.folds, []))
    if arguments.report:
        result.fits[result.best].settings["command"] = arguments.line
        rj.report(result, arguments.report)
    return _status(result)


def demo(arguments: Namespace) -> int:
    from rankjax.examples import PLANETS

    _check_outputs([arguments.report], [])
    planets = arguments.example == "planets"
    if not arguments.json:
        print(text.DEMOS[arguments.example], end="\n\n", flush=True)
    model = rj.Thurstonian() if planets else rj.Thurstonian.johnson2002(bias=False)
    result = rj.fit(model, rj.example(arguments.example), key=_key(arguments))
    result.settings["command"] = arguments.line
    return _show(result, list(PLANETS) if planets else None, arguments)


def inspect(arguments: Namespace) -> int:
    _check_outputs([arguments.out], [arguments.file, arguments.config, arguments.item_features])
    data = rj.read(arguments.file, **_given(arguments, OPTIONS))
    if arguments.out:
        rj.write(data, arguments.out)
    facts = overview.overview(data)
    _print(facts if arguments.json else text.overview(facts))
    return 0


def report(arguments: Namespace) -> int:
    _check_outputs([arguments.out], [arguments.fit, arguments.truth])
    result = rj.load(arguments.fit)
    rj.report(result, arguments.out, truth=arguments.truth and read_names(arguments.truth, result.data))
    return _status(result)


def simulate(arguments: Namespace) -> int:
    _check_outputs([arguments.out, arguments.truth], [])
    options = _given(arguments, ("rankers", "items", "spread", "diversity", "kappa", "shown", "top"))
    simulation = rj.simulate(_key(arguments), **options)
    layout = "long" if arguments.shown else "ranks"
    if arguments.out:
        rj.write(simulation.data, arguments.out, layout if arguments.out.lower().endswith(".csv") else None)
    else:
        sys.stdout.write(write.csv_text(write.as_table(simulation.data, layout)))
    if arguments.truth:
        write.write_text(arguments.truth, "".join(f"{name}\n" for name in simulation.truth))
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


def _check_outputs(outputs: list[str | None], inputs: list[str | None]) -> None:
    taken = [Path(path) for path in inputs if path and path != "-"]
    for path in map(Path, filter(None, outputs)):
        for other in taken:
            if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
                raise InputError(f"writing {path} would overwrite {other}; choose another path")
        write.check_writable(path)
        taken.append(path)


def _print(result: str | dict[str, Any]) -> None:
    output = result if isinstance(result, str) else json.dumps(result, allow_nan=False)
    encoding = sys.stdout.encoding or "utf-8"
    print(output.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def _show(result: rj.Fit, truth: list[str] | None, arguments: Namespace) -> int:
    distances = None if truth is None else rj.analysis.against_truth(result, truth, key=_key(arguments))
    if arguments.json:
        extra = {} if distances is None else {"truth": distances | {"rankers": distances["rankers"].to_dict("records")}}
        _print(result.to_dict() | extra)
    else:
        _print(
            summary.describe(result, command_line=True)
            + ("" if distances is None else f"\n\n{text.distances(distances, result)}")
        )
    if arguments.report:
        rj.report(result, arguments.report, truth=truth)
    return _status(result)


def _status(result: "rj.Fit | rj.Comparison") -> int:
    for warning in result.warnings:
        print(summary.paragraph(f"rankjax: {warning}"), file=sys.stderr)
    return 0 if result.converged else 3
