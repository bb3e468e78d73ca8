"""What each command does. Each returns the exit status."""

import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache as once
from functools import partial
from typing import Any

import jax
import pandas as pd
from jaxtyping import PRNGKeyArray

import rankjax as rj
from rankjax.cli import cache, outputs, process, text
from rankjax.cli.arguments import RUN, SETTINGS
from rankjax.data import overview
from rankjax.data.errors import InputError
from rankjax.io import archive, write
from rankjax.io.options import OPTIONS, several
from rankjax.io.plan import Plan
from rankjax.io.read import read_names, read_with_plan
from rankjax.models import model_named
from rankjax.results import summary
from rankjax.runtime import idle
from rankjax.runtime.progress import reporting
from rankjax.truth import measure

Step = Callable[[], object]


def fit(arguments: Namespace) -> int:
    model = model_named(arguments.model or "thurstonian", arguments.settings | _given(arguments, SETTINGS))
    if arguments.distributed:
        _join_hosts()
    tables = outputs.table_paths(arguments.csv)
    outputs.check(arguments, **_given(arguments, ["out", "checkpoint", "report"]), **tables)
    data = _read(arguments)[0]
    truth = None if arguments.truth is None else read_names(arguments.truth, data)
    options = _given(arguments, [*RUN, "checkpoint", "checkpoint_interval"])
    options |= {name: rj.load(path) for name, path in _given(arguments, ["start", "resume"]).items()}
    if (devices := "all" if arguments.devices is None and arguments.distributed else arguments.devices) is not None:
        options["devices"] = int(devices) if str(devices).isdecimal() else devices
    earlier = arguments.resume or arguments.start
    with archive.opening(earlier, "saved fit") if earlier else nullcontext():
        result = _with_command(rj.fit(model, data, key=_key(arguments), **options), arguments)
    if jax.process_index() > 0:
        return 0
    files: list[Step] = [partial(outputs.save, result, arguments.out)] if arguments.out else []
    files += [partial(outputs.write_table, result, name, path) for name, path in tables.items()]
    status = _deliver(result, truth, arguments, files)
    return status if result.diagnostics.get("checkpoint_written", True) else process.BAD_INPUT


def compare(arguments: Namespace) -> int:
    models = arguments.models and [model_named(name.strip(), {}) for name in arguments.models.split(",")]
    outputs.check(arguments, report=arguments.report)
    data = _read(arguments)[0]
    result = rj.compare(models, data, key=_key(arguments), **_given(arguments, ["folds"]))
    shown = result.to_dict() if arguments.json else summary.describe_comparison(result.models, data, result.folds, [])
    steps: list[Step] = [partial(outputs.show, shown)]
    if arguments.report:
        _with_command(result.fits[result.best], arguments)
        steps.append(partial(rj.report, result, arguments.report))
    return _status(result, outputs.deliver(steps))


def demo(arguments: Namespace) -> int:
    from rankjax.examples import PLANETS

    outputs.check(arguments, report=arguments.report)
    planets = arguments.example == "planets"
    if not arguments.json:
        outputs.deliver([partial(outputs.show, f"{text.DEMOS[arguments.example]}\n")])
    key, model = _key(arguments), rj.Thurstonian() if planets else rj.Thurstonian.johnson2002(bias=False)
    # Neither model has biases, so groups would only bring a note that they are not used.
    result = rj.fit(model, replace(rj.example(arguments.example), group=None, group_names=()), key=key)
    return _deliver(_with_command(result, arguments), list(PLANETS) if planets else None, arguments)


def inspect(arguments: Namespace) -> int:
    outputs.check(arguments, out=arguments.out)
    data, plan = _read(arguments)
    facts = overview.overview(data) | {"plan": plan.options}
    steps: list[Step] = [partial(rj.write, data, arguments.out)] if arguments.out else []
    return outputs.deliver([*steps, partial(outputs.show, facts if arguments.json else text.overview(facts, plan))])


def predict(arguments: Namespace) -> int:
    result = rj.load(arguments.fit)
    items = None if arguments.items is None else several(arguments.items)
    with archive.opening(arguments.fit, "saved fit"):
        table = result.shares(items, arguments.ranker, arguments.segment, arguments.top)
    asked = {"model": result.model, "converged": result.converged} | _given(arguments, ["ranker", "segment", "top"])
    shown = asked | {"items": table.to_dict("records")} if arguments.json else text.shares(table, asked)
    return _status(result, outputs.deliver([partial(outputs.show, shown)]))


def report(arguments: Namespace) -> int:
    outputs.check(arguments, report=arguments.out)
    result = rj.load(arguments.fit)
    truth = arguments.truth and read_names(arguments.truth, result.data)
    with archive.opening(arguments.fit, "saved fit"):
        return _status(result, outputs.deliver([partial(rj.report, result, arguments.out, truth=truth)]))


def simulate(arguments: Namespace) -> int:
    outputs.check(arguments, data=arguments.out, truth=arguments.truth_out)
    options = _given(arguments, ("rankers", "items", "spread", "diversity", "kappa", "shown", "top"))
    simulation = rj.simulate(_key(arguments), **options)
    layout, steps = "long" if arguments.shown else "ranks", list[Step]()
    if arguments.out:
        steps.append(
            partial(
                rj.write, simulation.data, arguments.out, layout if arguments.out.lower().endswith(".csv") else None
            )
        )
    else:
        steps.append(partial(outputs.show, write.csv_text(write.as_table(simulation.data, layout)).removesuffix("\n")))
    if arguments.truth_out:
        steps.append(partial(write.write_text, arguments.truth_out, "".join(f"{name}\n" for name in simulation.truth)))
    return outputs.deliver(steps)


def _read(arguments: Namespace) -> tuple[rj.Rankings, Plan]:
    with reporting(None, "reading the file"):
        distributed = bool(getattr(arguments, "distributed", False))
        return read_with_plan(arguments.file, _given(arguments, OPTIONS), distributed=distributed)


def _join_hosts() -> None:
    # That service takes SIGTERM for a notice, and lets the process run on.
    jax.config.update("jax_enable_preemption_service", False)
    gpus = 0 if "JAX_LOCAL_DEVICE_IDS" in os.environ else idle.gpus_of_lone_task()
    try:
        jax.distributed.initialize(local_device_ids=list(range(gpus)) if gpus > 1 else None)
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
    cache.open_cache(traced=arguments.own_process)
    return jax.random.key(arguments.seed or 0)


def _with_command(result: rj.Fit, arguments: Namespace) -> rj.Fit:
    result.settings["command"] = arguments.line
    return result


def _deliver(result: rj.Fit, truth: list[str] | None, arguments: Namespace, files: Sequence[Step] = ()) -> int:
    """Files come before the text, which a pager may hold up."""
    distances = once(lambda: None if truth is None else measure(result, truth, jax.random.key(arguments.seed or 0)))

    def show() -> None:
        found = distances()
        if arguments.json:
            parts = found.to_dict().items() if found else ()
            plain = {name: x.to_dict("records") if isinstance(x, pd.DataFrame) else x for name, x in parts}
            outputs.show(result.to_dict() | ({"truth": plain} if plain else {}))
        else:
            described = summary.describe(result, result.checks, command_line=True)
            outputs.show(described if found is None else f"{described}\n\n{text.distances(found, result)}")

    page = [lambda: rj.report(result, arguments.report, truth=distances())] if arguments.report else []
    return _status(result, outputs.deliver([*files, show, *page]))


def _status(result: "rj.Fit | rj.Comparison", failure: int) -> int:
    for warning in result.warnings:
        process.complain(summary.paragraph(warning))
    return failure or (0 if result.converged else process.NOT_CONVERGED)
