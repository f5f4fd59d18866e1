"""How the cells of a column become a model's numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nntrain.data.ports import Array, Port, Rows, chunks
from nntrain.data.tables.cells import Kind, name_key
from nntrain.data.tables.dates import DATE_PARTS, DateOrder, date_parts
from nntrain.data.tables.table import Table
from nntrain.data.tables.text import Tokenizer, padded
from nntrain.errors import DataError, warn

Form = Literal["value", "one_hot", "index", "tokens", "mask", "zeros", "missing", "date_parts"]
_FORMS: dict[Kind, tuple[Form, ...]] = {
    "number": ("value", "missing"),
    "date": ("value", "missing", "date_parts"),
    "category": ("value", "one_hot", "index"),
    "text": ("tokens", "mask", "zeros"),
}

MAX_CACHED_VALUES = 1 << 21
"""Up to this many features are computed once and kept. More are computed for each batch."""
_MAX_TOKENS = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Column:
    name: str
    kind: Kind = "number"
    form: Form = "value"
    """The encoding. An `index` counts from 1, and is 0 for a category that training never saw."""
    fill: float = 0.0
    """What replaces a missing cell: the mean, or a category's position, where -1 is for none."""
    values: tuple[str, ...] = ()
    """The categories, or the vocabulary."""
    length: int = 1
    """The number of tokens."""
    date_order: DateOrder | None = None
    unit: str = ""
    """What followed each number in training, such as `kg`."""

    def __post_init__(self) -> None:
        known = self.kind != "category" or -1 <= self.fill < max(len(self.values), 1)
        if not (known and self.form in _FORMS.get(self.kind, ())):
            raise ValueError(f"the column {self.name!r} has fields that do not agree")
        if not 0 < self.length <= _MAX_TOKENS:
            raise ValueError(f"the column {self.name!r} has an invalid length")

    @property
    def width(self) -> int:
        widths = {"one_hot": len(self.values), "date_parts": len(DATE_PARTS)}
        return widths.get(self.form, self.length)

    @property
    def is_numeric(self) -> bool:
        """Whether its values lie on a scale, as opposed to marks, indices and tokens."""
        return self.form in ("value", "date_parts")


class Features:
    """The rows of a table, as the numbers that one input takes."""

    def __init__(
        self, columns: Sequence[Column], table: Table, tokens: Callable[[Column], Tokenizer]
    ) -> None:
        self._table = table
        starts = np.cumsum([0, *(column.width for column in columns)])
        self.shape = (table.count, int(starts[-1]))
        placed = list(zip(columns, starts.tolist()))
        plain = [(column, start) for column, start in placed if column.form == "value"]
        self._plain = [column for column, _ in plain]
        self._from = np.array([table.index[column.name] for column in self._plain], np.intp)
        self._to = np.array([start for _, start in plain], np.intp)
        self._fills = np.array([column.fill for column in self._plain])
        self._categories = [(c, at, self._positions(c)) for c, at in placed if c.kind == "category"]
        self._derived = [(c, at) for c, at in placed if c.form in ("missing", "date_parts")]
        self._texts = [(c, at, tokens(c)) for c, at in placed if c.kind == "text"]

    def _positions(self, column: Column) -> Array:
        """Map the table's codes to positions in `column`, or -1. The last entry is the fill."""
        exact = self._table.case_sensitive
        known = {name_key(value, exact): at for at, value in enumerate(column.values)}
        names = [each[0] for each in self._table.spellings(column.name)]
        positions = [known.get(name_key(name, exact), -1) for name in names]
        if unseen := [name for name, at in zip(names, positions) if at < 0]:
            row = int(np.argmax(self._table.column(column.name) == names.index(unseen[0])))
            more = f" (nor {len(unseen) - 1} more)" * (len(unseen) > 1)
            warn(
                f"{self._table.place(row)}: training never saw {unseen[0]!r}{more} in the column "
                f"{column.name!r}; such a cell counts as none of the known categories"
            )
        return np.array([*positions, int(column.fill)])

    def check(self, port: Port) -> None:
        """Refuse indices that the embedding behind `port` lacks."""
        sizes = [(c, len(c.values) + 1) for c, _, _ in self._categories if c.form == "index"]
        sizes += [(c, tokens.size) for c, _, tokens in self._texts if c.form == "tokens"]
        for column, size in sizes:
            if size > port.index_count > 0:
                raise DataError(
                    f"the column {column.name!r} needs {size} indices, but the embedding after "
                    f"{port.name!r} has {port.index_count}; set its in_dim = {size}"
                )
        for column in self._plain if port.categorical else ():
            values = self._table.column(column.name)
            valid = (values >= 0) & (values < (port.index_count or np.inf)) & (values % 1 == 0)
            for row in np.flatnonzero(~valid)[:1]:
                raise DataError(
                    f"{self._table.place(row)}: {values[row]:g} in the column {column.name!r} is "
                    f"not an index of the embedding after {port.name!r}; raise its in_dim, or list "
                    "the column in categories = ..., which numbers its values"
                )

    def cached(self) -> Rows:
        if self.shape[0] * self.shape[1] > MAX_CACHED_VALUES:
            return self
        return np.concatenate([self[rows] for rows in chunks(range(self.shape[0]), self.shape[1])])

    def __getitem__(self, rows: Array) -> Array:
        block, out = self._table.values[rows], np.zeros((len(rows), self.shape[1]))
        numbers = block[:, self._from]
        out[:, self._to] = np.where(np.isnan(numbers), self._fills, numbers)
        for column, start in self._derived:
            cells = block[:, self._table.index[column.name]]
            if column.form == "missing":
                out[:, start] = np.isnan(cells)
            else:
                # Evenly spread parts get the mean 0 and the deviation 1.
                parts = date_parts(np.where(np.isnan(cells), column.fill, cells))
                out[:, start : start + column.width] = (parts - 0.5) * 12**0.5
        for column, start, positions in self._categories:
            codes = block[:, self._table.index[column.name]]
            found = positions[np.where(np.isnan(codes), -1, codes).astype(np.intp)]
            if column.form == "index":
                out[:, start] = found + 1
            else:
                out[found >= 0, start + found[found >= 0]] = 1
        for column, start, tokens in self._texts:
            if column.form != "zeros":
                texts = self._table.texts(block[:, self._table.index[column.name]])
                mask = column.form == "mask"
                out[:, start : start + column.length] = padded(
                    tokens, texts, column.length, mask=mask
                )
        return out
