"""A table's labels: classes or regression targets."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nntrain.data.labels import class_numbers, dense_labels
from nntrain.data.ports import Array, Port, Rows, format_list
from nntrain.data.tables.cells import name_key, sort_names, to_number
from nntrain.data.tables.table import Table
from nntrain.errors import DataError, note

_FEW_ROWS = 40
"""With this many rows or fewer, whole numbers that seldom repeat may still be classes."""


def find_classes(table: Table, name: str, rows: Array, port: Port) -> tuple[str, ...] | None:
    """The classes in a label column's training rows, or None for regression targets."""
    if table.kinds[name] != "category" and not port.categorical:
        return None
    numbers, names = table.categories(name, rows)
    counts = np.bincount(numbers, minlength=len(names))
    seen = sort_names([each for each, count in zip(names, counts) if count])
    units = port.shape[-1] if port.shape else max(len(seen), 2)
    if table.kinds[name] == "category":
        if len(seen) > max(units, 2):
            rare = int(np.argmin(np.where(counts, counts, np.inf)))
            raise DataError(
                f"the column {name!r} has {len(seen)} classes, but the output {port} has room for "
                f"{max(units, 2)}; set its unit = auto, or correct the labels: the rarest is "
                f"{names[rare]!r}, as in {table.place(rows[np.argmax(numbers == rare)])}"
            )
        if len(seen) < 2:
            raise DataError(
                f"all training rows have the label {seen[0]!r} in the column {name!r}; add rows "
                "of another class, or list all classes in classes = ..."
            )
        return tuple(seen)
    fractions = (np.array(seen, float) % 1).any()
    if fractions and port.shape and (units == 1 or len(seen) > units):
        return None
    plain = tuple(map(str, range(max(units, 2))))
    numbered = set(seen) <= set(plain)
    if not numbered and 2 * len(seen) > max(len(rows), 0 if fractions else _FEW_ROWS):
        raise DataError(
            f"the column {name!r} holds regression targets, not classes; set loss = mse, and "
            "remove the last layer's activation"
        )
    if numbered or len(seen) != len(plain):
        return plain
    if port.shape:
        note(f"the column {name!r} does not count from 0, so its classes are {format_list(seen)}")
    return tuple(seen)


def label_values(
    table: Table, names: Sequence[str], rows: Array, port: Port, classes: Sequence[str] | None
) -> Rows:
    """The dense labels in the columns `names` of `rows`."""

    def place(sample: int) -> str:
        return table.place(rows[sample])

    if classes and len(names) == 1:
        codes, labels = table.categories(names[0], rows)
        # Where no class has a number as its name, a label may also be a class's position.
        if not any(to_number(name, "point") is not None for name in classes):
            by_position = {str(at): name for at, name in enumerate(classes)}
            labels = [by_position.get(label, label) for label in labels]
        key = partial(name_key, case_sensitive=table.case_sensitive)
        found = class_numbers(codes, labels, classes, place, key)
        return dense_labels(found, port, classes, place)
    for name in names:
        if table.kinds[name] == "category":
            raise DataError(f"the label column {name!r} holds names; it needs an output of its own")
    columns = [table.complete_column(name, rows) for name in names]
    return dense_labels(np.stack(columns, axis=1), port, None, place)
