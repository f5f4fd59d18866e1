"""The rows of one or more files, parsed once into a matrix of float64."""

import json
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from nntrain.data.ports import Array, Rows, chunks
from nntrain.data.tables import cells
from nntrain.data.tables.cells import Decimal, Kind, name_key
from nntrain.data.tables.reader import TableReader
from nntrain.data.tables.storage import SpillBuffer
from nntrain.errors import DataError

FOLDER = "(folder)"
"""The name of a virtual column, which holds the class folder of each row's file."""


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
    """

    def __init__(
        self,
        kinds: Mapping[str, Kind | None],
        missing: Collection[str] = (),
        case_sensitive: bool = False,
        *,
        keep_rows: bool = False,
    ) -> None:
        self.kinds, self.count, self.case_sensitive = dict(kinds), 0, case_sensitive
        self.index = {name: i for i, name in enumerate(kinds)}
        self.missing_counts = Counter[str]()
        self.files: list[str] = []
        self.file_starts: list[int] = []
        self._missing, self._keep_rows = missing, keep_rows
        markers = cells.missing_markers(missing, "category")
        self._categories = {name: Categories(markers, case_sensitive) for name in kinds}
        self._numbers, self._texts = SpillBuffer(), SpillBuffer()
        self._header: dict[str, str] = {}

    def add_file(self, reader: TableReader, folder: str | None, decimal: Decimal | None) -> None:
        positions = {name: reader.position(name) for name in self.kinds if name != FOLDER}
        self._header |= {
            key: name for name in reader.names if (key := name_key(name)) not in self._header
        }
        self.files.append(str(reader.path))
        self.file_starts.append(self.count)
        for chunk in reader.chunks():
            lines, rows = zip(*chunk)
            every = list(zip(*rows))
            columns: dict[str, Sequence[str]] = {name: every[at] for name, at in positions.items()}
            columns[FOLDER] = [folder or ""] * len(rows)
            for name, kind in self.kinds.items():
                self.kinds[name] = kind or cells.kind_of(columns[name], self._missing)
            decimal = decimal or self._find_decimal(columns, lines, reader.file.separator)
            offsets = self._store_rows(reader.names, rows) if self._keep_rows else 0
            self._add(columns, lines, decimal or "point", offsets)

    def add_columns(self, columns: Mapping[str, Sequence[str]]) -> None:
        """Add cells that came from Python. Messages count their rows from 0."""
        count = max(map(len, columns.values()))
        self.files.append("")
        self.file_starts.append(self.count)
        self._add(columns, range(count), "point", 0)

    def _store_rows(self, names: Sequence[str], rows: Sequence[list[str]]) -> Array:
        """Store raw rows, in the column order of all files together, and return their offsets."""
        keys = list(map(name_key, names))
        if keys != list(self._header):
            by_key = (dict(zip(keys, row)) for row in rows)
            rows = [[row.get(key, "") for key in self._header] for row in by_key]
        return self._texts.add_texts(list(map(json.dumps, rows)))

    def _find_decimal(
        self, columns: Mapping[str, Sequence[str]], lines: Sequence[int], separator: str
    ) -> Decimal | None:
        """The first number that allows only one mark decides. None means that none needs a mark."""
        ambiguous = []
        for name in (name for name, kind in self.kinds.items() if kind == "number"):
            marked = (cell for cell in columns[name] if "." in cell or "," in cell)
            for cell in cells.present_cells(marked, self._missing):
                if len(marks := cells.decimal_marks(cell)) == 1:
                    return marks[0]
                if marks:
                    ambiguous.append((name, cell))
        for name, cell in ambiguous:
            # Only locales that separate cells by semicolons write a thousand as 1.000.
            if "," in cell or separator == ";":
                place = _place(self.files[-1], lines[columns[name].index(cell)])
                raise DataError(
                    f"{place}: {cell.strip()!r} in the column {name!r} may have decimals or "
                    "thousands; set decimal = point or comma (--decimal for predict and new)"
                )
        return "point" if ambiguous else None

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
                out[:], bad = cells.parse_column(columns[name], kind, decimal, self._missing)
                if bad is not None:
                    place = _place(self.files[-1], lines[bad])
                    raise _bad_cell(place, name, columns[name][bad], kind, decimal)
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

    def categories(self, name: str) -> tuple[Array, list[str]]:
        """A complete column of any kind as a code for each row, and the name of each code."""
        column = self.complete_column(name)
        if self.kinds[name] == "category":
            return column.astype(np.int32), [each[0] for each in self.spellings(name)]
        distinct, numbers = np.unique(column, return_inverse=True)
        return numbers, list(map(cells.format_number, distinct))

    def complete_column(self, name: str) -> Array:
        column = self.column(name)
        for row in np.flatnonzero(np.isnan(column))[:1]:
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
        return (self.files[0] or "the samples") + f" and {more} more" * (more > 0)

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
    return f"{file}:{line}" if file else f"row {line}"


def _bad_cell(place: str, name: str, cell: str, kind: Kind, decimal: Decimal) -> DataError:
    start = f"{place}: {cell.strip()!r:.60} in the column {name!r}"
    if kind == "date":
        return DataError(
            f"{start} is not a date with the year first; write dates as 2024-01-31, "
            "or list the column in ignore = ..."
        )
    if cells.to_number(cell, decimal) is not None or "inf" in cell.lower():
        return DataError(f"{start} is too large for float32; correct the cell, or empty it")
    if cells.is_number(cell):
        return DataError(f"{start} lacks the decimal {decimal} of the other numbers; correct it")
    return DataError(
        f"{start} is not a number; correct or empty the cell, remove the row if it is not data, "
        "or list the column in categories = ... or ignore = ..."
    )
