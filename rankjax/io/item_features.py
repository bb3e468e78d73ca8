"""A table of item features."""

from dataclasses import replace

import pandas as pd

from rankjax.data.cells import labels
from rankjax.data.errors import InputError, listing
from rankjax.data.rankings import Rankings
from rankjax.io.table import Table

_NOT_FEATURES = ("", "id", "index", "unnamed: 0")


def with_feature_table(data: Rankings, table: Table, *, declared: bool) -> Rankings:
    """The data with the table's features. Rows without names follow the items' order, if the data declared one."""
    filled = [at for at in range(len(table.names)) if table.values(at)]
    naming = table.named("item")
    if naming is None:
        # Further right, a column of numbers may match the items' numbers by chance.
        candidates = [at for at in filled if at == filled[0] or not table.is_numeric(at)]
        found = {at: len(set(data.items) & set(labels(table.column(at)))) for at in candidates}
        naming = max(found, key=lambda at: (found[at], not table.is_numeric(at)))
        naming = None if table.is_numeric(naming) and found[naming] < len(data.items) else naming
    if naming is None and not declared:
        raise InputError(f"a column must name the items: {listing(data.items, 4)}")
    unused = [at for at in filled if at != naming and table.names[at].casefold() in _NOT_FEATURES]
    if not (columns := [table.numbers(at) for at in filled if at != naming and at not in unused]):
        raise InputError("expected a column that names the items, and one for each feature")
    frame = pd.concat(columns, axis=1)
    data = data.with_item_features(frame if naming is None else frame.set_axis(labels(table.column(naming))))
    note = (
        f"item features {listing(frame.columns, 4)}, matched by {'the order of the rows' if naming is None else 'name'}"
    )
    if unused:
        note += f", without {listing(table.names[at] or 'the unnamed column' for at in unused)}"
    return replace(data, notes=(*data.notes, note))
