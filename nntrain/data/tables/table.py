"""The rows of one or more files, parsed once into a matrix of float64."""

import json
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from nntrain.data.ports import Array, Rows, chunks
from nntrain.data.tables import cells
from nntrain.data.tables.cells import Decimal, Kind, name_key
from nntrain.data.tables.dates import date_orders, to_days
from nntrain.data.tables.notation import BadCellError, Notation
from nntrain.data.tables.reader import IN_MEMORY, Chunk, TableReader
from nntrain.data.tables.storage import SpillBuffer
from nntrain.data.tables.values import Numbers
from nntrain.errors import DataError

FOLDER, FILE, TIME = VIRTUAL = ("(folder)", "(file)", "(time)")
"""Virtual columns: the class that a row's folder or file names, and the row's place in time."""

WholeColumn = Callable[[str], Iterable[str]]
"""Gives a column's cells in all files, for a question that the first ones leave open."""


class Categories:
    """Gives each distinct name in a column a code. All spellings of a name share its code."""

    def __init__(self, markers: Collection[str], case_sensitive: bool) -> None:
        self._markers, self._case_sensitive = markers, case_sensitive
        self._by_cell: dict[str, float] = {}
        self._by_key: dict[str, int] = {}
        self._counts = Counter[str]()

    def encode(self, column: Sequence[str]) -> Array:
        self._counts.update(column)
        for cell in dict.fromkeys(column):
            if cell not in self._by_cell:
                key = name_key(cell, self._case_sensitive)
                missing = key.casefold() in self._markers
                code = np.nan if missing else self._by_key.setdefault(key, len(self._by_key))
                self._by_cell[cell] = code
        return np.fromiter(map(self._by_cell.__getitem__, column), np.float64, len(column))

    @cached_property
    def spellings(self) -> list[list[str]]:
        """The spellings of each code, with the most frequent first."""
        found: list[dict[str, None]] = [{} for _ in self._by_key]
        for cell, _ in self._counts.most_common():
            if not np.isnan(number := self._by_cell[cell]):
                found[int(number)][name_key(cell, case_sensitive=True)] = None
        return [list(each) for each in found]


class Table:
    """Holds a number or date as its value, a category as its code, and a text as its offset.

    A missing cell is NaN. Two more columns hold each row's line number and, with `keep_rows`, the
    offset of its raw cells. `kinds` names the columns to read; a kind of None is inferred.
    The column `time` fills `TIME` as far as it can be parsed, since it need not be an input.
    """

    def __init__(
        self,
        kinds: Mapping[str, Kind | None],
        missing: Collection[str] = (),
        case_sensitive: bool = False,
        *,
        notation: Notation | None = None,
        time: str = "",
        keep_rows: bool = False,
    ) -> None:
        self.kinds: dict[str, Kind | None] = {**kinds, TIME: "number"} if time else dict(kinds)
        self.count, self.case_sensitive = 0, case_sensitive
        self.notation, self.time = notation or Notation(), time
        self.index = {name: i for i, name in enumerate(self.kinds)}
        self.missing_counts = Counter[str]()
        self.files: list[str] = []
        self.file_starts: list[int] = []
        self._missing, self._keep_rows = missing, keep_rows
        markers = cells.missing_markers(missing, "category")
        self._categories = {name: Categories(markers, case_sensitive) for name in kinds}
        self._numbers, self._texts = SpillBuffer(), SpillBuffer()
        self._header: dict[tuple[str, int], str] = {}
        self._searched: set[str] = set()

    def add(
        self,
        reader: TableReader,
        chunks: Iterable[Chunk],
        classes: Mapping[str, str],
        decimal: Decimal | None,
        whole_column: WholeColumn,
    ) -> None:
        """Add a reader's `chunks`. `classes` holds their values for `FOLDER` and `FILE`."""
        real = [name for name in (*self.kinds, self.time) if name and name not in VIRTUAL]
        positions = {name: reader.position(name) for name in real}
        keys = _unique_keys(reader.names)
        self._header |= {k: name for k, name in zip(keys, reader.names) if k not in self._header}
        self.files.append(reader.path)
        self.file_starts.append(self.count)
        decimal = decimal or reader.decimal
        for lines, every in chunks:
            columns = {name: every[at] for name, at in positions.items()}
            columns |= {name: [value] * len(lines) for name, value in classes.items()}
            self._settle(columns, reader, whole_column)
            if self.time:
                columns[TIME] = self._times(columns[self.time])
            numeric = {n: columns[n] for n, kind in self.kinds.items() if kind == "number"}
            offsets = self._store_rows(keys, every) if self._keep_rows else 0
            try:
                decimal = decimal or self.notation.find_decimal(
                    numeric, reader.separator, self._missing
                )
                self._add(columns, lines, decimal or "point", offsets)
            except BadCellError as bad:
                place, cell = _place(reader.path, lines[bad.index]), columns[bad.name][bad.index]
                message = f"{place}: {cell.strip()!r:.60} in the column {bad.name!r} {bad}"
                raise DataError(message) from None
        if decimal:
            self.notation.decimal, self.notation.separator = decimal, reader.separator

    def _settle(
        self, columns: Mapping[str, Sequence[str]], reader: TableReader, whole_column: WholeColumn
    ) -> None:
        """Find the kinds, units and orders of dates that are not known yet."""
        for name in (name for name, kind in self.kinds.items() if kind is None):
            if name in reader.categorical:
                self.kinds[name] = "category"
            elif isinstance(column := columns[name], Numbers):
                self.kinds[name] = None if np.isnan(column.values).all() else "number"
            elif unit := cells.unit_of(column, self._missing):
                self.kinds[name], self.notation.units[name] = "number", unit
            else:
                self.kinds[name] = cells.kind_of(column, self._missing)
        for name in [self.time, *(name for name, kind in self.kinds.items() if kind == "date")]:
            settled = not name or name in self._searched or name in self.notation.date_orders
            # A date that starts with its year, as most do, has no order to find.
            if not settled and any(date_orders(c) for c in columns[name] if not c[:4].isdecimal()):
                self._searched.add(name)
                self.notation.settle_date_order(name, whole_column(name))

    def _times(self, column: Sequence[str]) -> Numbers:
        # Dates that leave their order open mostly rise and fall alike in either.
        order = self.notation.date_orders.get(self.time, "day_first")
        times = [to_days(cell, order) or cells.to_number(cell, "point") for cell in column]
        return Numbers(np.array(times, np.float64))

    def _store_rows(self, keys: list[tuple[str, int]], columns: Sequence[Sequence[str]]) -> Array:
        """Store raw rows, in the column order of all files together, and return their offsets."""
        by_key, absent = dict(zip(keys, columns)), [""] * len(columns[0])
        rows = zip(*(by_key.get(key, absent) for key in self._header))
        return self._texts.add_texts(list(map(json.dumps, rows)))

    def _add(
        self,
        columns: Mapping[str, Sequence[str]],
        lines: Sequence[int],
        decimal: Decimal,
        row_offsets: Array | int,
    ) -> None:
        block = np.full((len(lines), len(self.kinds) + 2), np.nan)
        block[:, -2], block[:, -1] = lines, row_offsets
        for (name, kind), out in zip(self.kinds.items(), block.T):
            if kind == "text":
                out[:] = self._texts.add_texts(list(columns[name]))
            elif kind == "category":
                out[:] = self._categories[name].encode(columns[name])
            elif kind:
                out[:] = self.notation.parse(name, columns[name], kind, decimal, self._missing)
        self.missing_counts.update(dict(zip(self.kinds, np.isnan(block).sum(axis=0).tolist())))
        self._numbers.write(block.tobytes())
        self.count += len(block)

    @cached_property
    def values(self) -> Rows:
        return self._numbers.matrix(len(self.kinds) + 2)

    def blocks(self, rows: Array | range) -> Iterator[Array]:
        return (self.values[piece] for piece in chunks(rows, len(self.kinds)))

    def column(self, name: str) -> Array:
        at = self.index[name]
        return np.concatenate([block[:, at].copy() for block in self.blocks(range(self.count))])

    def spellings(self, name: str) -> list[list[str]]:
        return self._categories[name].spellings

    def categories(self, name: str, rows: Array) -> tuple[Array, list[str]]:
        """A column of any kind as a code for each of `rows`, and the name of each code."""
        column = self.complete_column(name, rows)
        if self.kinds[name] == "category":
            return column.astype(np.int32), [each[0] for each in self.spellings(name)]
        distinct, numbers = np.unique(column, return_inverse=True)
        return numbers, list(map(cells.format_number, distinct))

    def complete_column(self, name: str, rows: Array) -> Array:
        """A column's values in `rows`, none of which may be missing."""
        column = self.column(name)[rows]
        for row in rows[np.isnan(column)][:1]:
            if name == FOLDER:
                raise DataError(f"{self.file_of(row)} has no label; move it to a class's folder")
            count = self.missing_counts[name]
            raise DataError(
                f"{self.place(row)}: this row has no value in the column {name!r} (such rows: "
                f"{count}); fill it in, or remove the row, which may hold units or a second header "
                "(missing = ... lists the cells that count as no value)"
            )
        return column

    def texts(self, offsets: Array) -> list[str]:
        return self._texts.texts(offsets)

    @property
    def title(self) -> str:
        more = len(self.files) - 1
        return self.files[0] + f" and {more} more" * (more > 0)

    def file_of(self, row: int) -> str:
        return self.files[bisect_right(self.file_starts, row) - 1]

    def place(self, row: int) -> str:
        return _place(self.file_of(row), int(self.values[np.array([row])][0, -2]))

    def cells_of(self, rows: Array) -> tuple[list[str], list[list[str]]]:
        """The header, and the raw cells of `rows`. This needs `keep_rows`."""
        header = list(self._header.values())
        kept = map(json.loads, self.texts(self.values[rows][:, -1]))
        found = [row + [""] * (len(header) - len(row)) for row in kept]
        if len(self.files) == 1:
            return header, found
        return ["file", *header], [[self.file_of(at), *row] for at, row in zip(rows, found)]


def _place(file: str, line: int) -> str:
    return f"row {line}" if file == IN_MEMORY else f"{file}:{line}"


def _unique_keys(names: Sequence[str]) -> list[tuple[str, int]]:
    """Each name's key, with the number of names up to it that have the same."""
    counts, keys = Counter[str](), []
    for key in map(name_key, names):
        counts[key] += 1
        keys.append((key, counts[key]))
    return keys
