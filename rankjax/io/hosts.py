"""One Parquet file, read by several hosts together.

Each host reads and validates only its own rows. Every host gets the whole fit, and a fit holds its data, so the hosts
then send each other the rankings, which take about two bytes for each entry.
"""

import io
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
from jax.experimental.multihost_utils import process_allgather
from pyarrow import parquet

from rankjax.data import ragged
from rankjax.data.cells import encode
from rankjax.data.errors import InputError
from rankjax.data.rankings import Rankings
from rankjax.io import archive, detect, sources
from rankjax.io.plan import Plan
from rankjax.io.table import Grid

#: A host looks so many rows past its own for the end of a ranking, and finds the layout in as many.
_MARGIN = 20_000
#: The arrays that the hosts' parts join end to end, and the names that some of them index. All else must be equal.
_JOINED = ("length", "item", "tier", "tailed", "weight", "ranker", "group", "features")
_NAMES = {"item": "items", "ranker": "ranker_names", "group": "group_names"}


def read_together(
    path: Any, options: dict[str, Any], parse: Callable[[Grid, Plan], Rankings]
) -> tuple[Rankings, Plan] | None:
    """Every host must call this. None, on all of them, unless every part reads without an error and in the same way."""
    if jax.process_count() == 1:
        return None
    plan = Plan()
    plan.say("a Parquet table")
    try:
        frame, keys = _own_rows(path, options)
        data = parse(sources.from_frame(frame), plan)
        own = {x.name: getattr(data, x.name) for x in fields(data)} | {"keys": keys, "options": plan.options}
    except (InputError, OSError, pa.ArrowException):
        own = {}
    parts = _exchange(own)
    return (_joined(parts), plan) if all(parts) and _agree(parts) else None


def _own_rows(path: Any, options: dict[str, Any]) -> tuple[pd.DataFrame, np.ndarray]:
    """An equal share of the rows, moved to whole rankings; and in a long table, a hash of each of those."""
    with parquet.ParquetFile(path) as file:
        rows, host = file.metadata.num_rows, jax.process_index()
        first, last = (rows * at // jax.process_count() for at in (host, host + 1))
        low, high = max(first - 1, 0), min(last + _MARGIN, rows)
        frame = _rows(file, low, high).to_pandas()
    draft = detect.start(sources.from_frame(frame.iloc[:_MARGIN]), dict(options), Plan())
    detect.finish(draft)
    if draft.plan.layout != "long":
        return frame.iloc[first - low : last - low], np.zeros(0, np.uint64)
    names = [draft.table.body.columns[at] for role in ("ranking", "ranker") for at in draft.plan.columns.get(role, [])]
    keys = pd.util.hash_pandas_object(sources.from_frame(frame).cells[names], index=False).to_numpy()
    starts = np.append(np.flatnonzero(ragged.changes(keys)), len(keys))
    own = slice(*starts[np.searchsorted(starts, [first - low, last - low])])
    return frame.iloc[own], pd.unique(keys[own])


def _rows(file: parquet.ParquetFile, low: int, high: int) -> pa.Table:
    """Only the row groups that hold these rows are read."""
    ends = np.cumsum([0, *(file.metadata.row_group(at).num_rows for at in range(file.num_row_groups))])
    groups = np.flatnonzero((ends[1:] > low) & (ends[:-1] < high))
    batches, row = [], int(ends[groups[0]]) if len(groups) else 0
    for batch in file.iter_batches(row_groups=groups.tolist()):
        if row + len(batch) > low:
            batches.append(batch[max(low - row, 0) : high - row])
        if (row := row + len(batch)) >= high:
            break
    return pa.Table.from_batches(batches, file.schema_arrow)


def _exchange(own: dict[str, Any]) -> list[dict[str, Any]]:
    """Every host's, in order."""
    indices = {name: own[name] for name in ("length", "item", "tier", "ranker", "group") if own.get(name) is not None}
    archive.dump(
        file := io.BytesIO(), own | {name: x.astype(np.min_scalar_type(x.max())) for name, x in indices.items()}
    )
    content = np.frombuffer(file.getbuffer(), np.uint8)
    # Without double precision, JAX would cut a size to 32 bits.
    sizes = process_allgather(np.array([len(content)], np.int64).view(np.uint8)).view(np.int64).ravel()
    every = process_allgather(np.pad(content, (0, sizes.max() - len(content))))
    return [archive.restored(io.BytesIO(row[:size])) for row, size in zip(every, sizes, strict=True)]


def _agree(parts: Sequence[dict[str, Any]]) -> bool:
    first, keys = parts[0], np.concatenate([part["keys"] for part in parts])
    same = first.keys() - {*_JOINED, *_NAMES.values(), "keys", "skipped"}
    return (
        all(np.array_equal(part[name], first[name]) for part in parts for name in same)
        and all(set(part["items"]) == set(first["items"]) for part in parts)
        and len(pd.unique(keys)) == len(keys)
        # A note that starts with a count is true of one part only.
        and not any(note[0].isdigit() for note in first["notes"])
    )


def _joined(parts: Sequence[dict[str, Any]]) -> Rankings:
    whole = Rankings(**{x.name: archive.with_tuples(parts[0][x.name]) for x in fields(Rankings)})
    changes: dict[str, Any] = {"skipped": sum(part["skipped"] for part in parts)}
    for name in (name for name in _JOINED if parts[0][name] is not None):
        values = [part[name] for part in parts]
        if (labels := _NAMES.get(name)) is not None:
            every = pd.Series([label for part in parts for label in part[labels]], dtype=object)
            codes, changes[labels] = encode(every, by_value=name != "item")
            recodes = np.split(codes, np.cumsum([len(part[labels]) for part in parts])[:-1])
            values = [recode.take(each) for recode, each in zip(recodes, values, strict=True)]
        changes[name] = np.concatenate(values, dtype=np.int32 if values[0].dtype.kind in "iu" else None)
    return replace(whole, **changes)
