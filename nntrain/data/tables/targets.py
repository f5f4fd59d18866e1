"""A table's labels: classes or amounts."""

from collections.abc import Sequence

import numpy as np

from nntrain.data.labels import Locate, dense_labels, unknown_class
from nntrain.data.ports import Array, Port, Rows, format_list
from nntrain.data.tables.cells import name_key, sort_names, to_number
from nntrain.data.tables.table import Table
from nntrain.errors import DataError, note

_FEW_ROWS = 40
"""In so few rows, whole numbers that seldom repeat may still be classes."""


def find_classes(table: Table, name: str, rows: Array, port: Port) -> tuple[str, ...] | None:
    """The classes in a label column's training rows, or None if it holds amounts."""
    if table.kinds[name] != "category" and not port.categorical:
        return None
    numbers, names = table.categories(name)
    counts = np.bincount(numbers[rows], minlength=len(names))
    seen = sort_names([each for each, count in zip(names, counts) if count])
    units = port.shape[-1] if port.shape else max(len(seen), 2)
    if table.kinds[name] == "category":
        if len(seen) > max(units, 2):
            rare = int(np.argmin(np.where(counts, counts, np.inf)))
            raise DataError(
                f"the column {name!r} has {len(seen)} classes, but the output {port} has room for "
                f"{max(units, 2)}; set its unit = auto, or correct the labels: the rarest is "
                f"{names[rare]!r}, as in {table.place(int(np.argmax(numbers == rare)))}"
            )
        return _at_least_two(seen, name)
    fractions = (np.array(seen, float) % 1).any()
    if fractions and port.shape and (units == 1 or len(seen) > units):
        return None
    plain = tuple(map(str, range(max(units, 2))))
    numbered = set(seen) <= set(plain)
    if not numbered and 2 * len(seen) > max(len(rows), 0 if fractions else _FEW_ROWS):
        raise DataError(
            f"the column {name!r} holds amounts, not classes; set loss = mse, and remove the "
            "last layer's activation"
        )
    if numbered or len(seen) != len(plain):
        return plain
    if port.shape:
        note(f"the column {name!r} does not count from 0, so its classes are {format_list(seen)}")
    return tuple(seen)


def _at_least_two(classes: list[str], name: str) -> tuple[str, ...]:
    if len(classes) < 2:
        raise DataError(
            f"all training rows have the label {classes[0]!r} in the column {name!r}; add rows of "
            "another class, or list all classes in classes = ..."
        )
    return tuple(classes)


def label_values(
    table: Table,
    names: Sequence[str],
    rows: Array | None,
    port: Port,
    classes: Sequence[str] | None,
) -> Rows:
    """The dense labels in the columns `names`, for `rows` or for all."""
    chosen = slice(None) if rows is None else rows

    def place(sample: int) -> str:
        return table.place(sample if rows is None else rows[sample])

    if classes and len(names) == 1:
        numbers, spellings = table.categories(names[0])
        found = _class_numbers(numbers[chosen], spellings, classes, table.case_sensitive, place)
        return dense_labels(found, port, classes, place)
    for name in names:
        if table.kinds[name] == "category":
            raise DataError(f"the label column {name!r} holds names; it needs an output of its own")
    columns = [table.complete_column(name)[chosen] for name in names]
    return dense_labels(np.stack(columns, axis=1), port, None, place)


def _class_numbers(
    numbers: Array, spellings: Sequence[str], classes: Sequence[str], exact: bool, place: Locate
) -> Array:
    """A label names its class. Where no class is named by a number, it may also count them."""
    known = {name_key(name, exact): at for at, name in enumerate(classes)}
    if not any(to_number(name, "point") is not None for name in classes):
        known = {str(at): at for at in range(len(classes))} | known
    found = np.array([known.get(name_key(name, exact), -1) for name in spellings])[numbers]
    for sample in np.flatnonzero(found < 0)[:1]:
        raise unknown_class(spellings[numbers[sample]], classes, place(sample))
    return found
