"""A label column whose cells hold any number of tags, such as `red;round`."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nntrain.data.labels import class_numbers
from nntrain.data.ports import Array, Port
from nntrain.data.tables.cells import name_key, sort_names
from nntrain.data.tables.table import Table
from nntrain.errors import DataError

SEPARATORS = ";|,"
"""The first of these that any cell has is the one that separates the tags."""


def split_tags(cell: str, separator: str) -> list[str]:
    return [tag.strip() for tag in cell.split(separator) if tag.strip()]


def holds_tags(column: Sequence[str]) -> bool:
    """Whether cells join names that also occur elsewhere. A comma is too common to tell."""
    for separator in SEPARATORS[:2]:
        tags = [tag for cell in set(column) for tag in split_tags(cell, separator)]
        if any(separator in cell for cell in column) and len(set(tags)) < len(tags):
            return True
    return False


class Tags:
    """The tags of a table's rows. A row whose cell is empty has none."""

    def __init__(self, table: Table, name: str, separator: str = "") -> None:
        self._table, self._name = table, name
        self._key = partial(name_key, case_sensitive=table.case_sensitive)
        cells = [spellings[0] for spellings in table.spellings(name)]
        used = (mark for mark in SEPARATORS if any(mark in cell for cell in cells))
        self.separator = separator or next(used, SEPARATORS[0])
        self._tags = [split_tags(cell, self.separator) for cell in (*cells, "")]
        self._codes = np.nan_to_num(table.column(name), nan=len(cells)).astype(np.intp)

    def names(self) -> tuple[str, ...]:
        """Those of all rows, since a rare tag may well be only in the held-out ones."""
        found = {self._key(tag): tag for tags in reversed(self._tags) for tag in tags}
        if len(found) < 2:
            raise DataError(
                f"{self._table.title}: the column {self._name!r} has fewer than two tags; separate "
                "them by ; or |, or remove multi_label"
            )
        return tuple(sort_names(found.values()))

    def labels(self, rows: Array, port: Port, classes: Sequence[str]) -> Array:
        """For each of `rows`, whether it has each of `classes`."""
        if port.categorical and not port.binary:
            raise DataError(
                f"a sample has any number of tags, but the output {port} chooses one class; "
                "give it 'activation = sigmoid'"
            )
        codes, first, members = np.unique(self._codes[rows], return_index=True, return_inverse=True)
        owners = np.array([at for at, code in enumerate(codes) for _ in self._tags[code]], np.intp)
        tags = [tag for code in codes for tag in self._tags[code]]

        def place(at: int) -> str:
            return self._table.place(rows[first[owners[at]]])

        marks = np.zeros((len(codes), len(classes)), bool)
        marks[owners, class_numbers(np.arange(len(tags)), tags, classes, place, self._key)] = True
        return marks[members]
