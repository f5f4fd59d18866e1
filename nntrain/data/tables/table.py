"""The cells of one or more files, parsed once into a matrix of float64 with a row for each row."""

import json
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from nntrain.data.ports import Array, Rows, chunks
from nntrain.data.tables import cells
from nntrain.data.tables.cells import Decimal, Kind, name_key
from nntrain.data.tables.sheet import Chunk, Sheet
from nntrain.data.tables.spool import Spool
from nntrain.errors import DataError, suggest

FOLDER = "(folder)"
"""A column that any table can be asked for: the folder of the class that its file lies in."""


class Names:
    """The distinct names in a column, numbered as they come. Spellings of one share a number."""

    def __init__(self, gaps: Collection[str], case_sensitive: bool) -> None:
        self._gaps, self._case_sensitive = gaps, case_sensitive
        self._by_cell: dict[str, float] = {}
        self._by_key: dict[str, int] = {}
        self._counts = Counter[str]()

    def number(self, column: Sequence[str]) -> Array:
        self._counts.update(column)
        for cell in dict.fromkeys(column):
            if cell not in self._by_cell:
                key = name_key(cell, self._case_sensitive)
                gap = key.casefold() in self._gaps
                self._by_cell[cell] = (
                    np.nan if gap else self._by_key.setdefault(key, len(self._by_key))
                )
        return np.fromiter(map(self._by_cell.__getitem__, column), np.float64, len(column))

    @cached_property
    def spellings(self) -> list[list[str]]:
        """For each number, its spellings, with the commonest first."""
        found: list[dict[str, None]] = [{} for _ in self._by_key]
        for cell, _ in self._counts.most_common():
            if not np.isnan(number := self._by_cell[cell]):
                found[int(number)][name_key(cell, case_sensitive=True)] = None
        return [list(each) for each in found]


class Table:
    """A number is itself, a category its number in `names`, a text its offset, and a gap NaN.

    `kinds` has the columns to read, by name; where it has None, the cells decide.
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
        self.gaps = Counter[str]()
        self.files: list[str] = []
        self.file_starts: list[int] = []
        self._missing, self._keep_rows = missing, keep_rows
        gaps = cells.gaps_of(missing, "category")
        self._names = {name: Names(gaps, case_sensitive) for name in kinds}
        self._numbers, self._texts = Spool(), Spool()
        self._header: dict[str, str] = {}

    def add_sheet(self, sheet: Sheet, folder: str | None, decimal: Decimal | None) -> None:
        positions = {name: position_of(name, sheet) for name in self.kinds if name != FOLDER}
        self._header |= {
            key: name for name in sheet.names if (key := name_key(name)) not in self._header
        }
        self.files.append(str(sheet.path))
        self.file_starts.append(self.count)
        for chunk in sheet.chunks():
            every = list(zip(*chunk.rows))
            columns: dict[str, Sequence[str]] = {name: every[at] for name, at in positions.items()}
            columns[FOLDER] = [folder or ""] * len(chunk.rows)
            self._settle_kinds(columns)
            decimal = decimal or self._find_decimal(columns, sheet, chunk)
            self._add(columns, chunk.lines, decimal or "point", self._kept(sheet, chunk))

    def add_columns(self, columns: Mapping[str, Sequence[str]]) -> None:
        """Add cells from Python, whose rows are then counted from 0."""
        count = max(map(len, columns.values()))
        self.files.append("")
        self.file_starts.append(self.count)
        self._add(columns, range(count), "point", np.zeros(count))

    def _kept(self, sheet: Sheet, chunk: Chunk) -> Array:
        if not self._keep_rows:
            return np.zeros(len(chunk.rows))
        keys = list(map(name_key, sheet.names))
        if keys == list(self._header):
            return self._texts.add_texts(list(map(json.dumps, chunk.rows)))
        rows = (dict(zip(keys, row)) for row in chunk.rows)
        return self._texts.add_texts(
            [json.dumps([r.get(k, "") for k in self._header]) for r in rows]
        )

    def _settle_kinds(self, columns: Mapping[str, Sequence[str]]) -> None:
        for name, kind in self.kinds.items():
            self.kinds[name] = kind or cells.kind_of(columns[name], self._missing)

    def _find_decimal(
        self, columns: Mapping[str, Sequence[str]], sheet: Sheet, chunk: Chunk
    ) -> Decimal | None:
        numeric = [name for name, kind in self.kinds.items() if kind == "number"]
        votes = {name: cells.decimal_votes(columns[name]) for name in numeric}
        points = sum(vote.points for vote in votes.values())
        commas = sum(vote.commas for vote in votes.values())
        if points or commas:
            return "comma" if commas > points else "point"
        for name, (_, _, doubtful) in votes.items():
            # Thousands get a point only where decimals get a comma, and so cells a semicolon.
            for cell in (each for each in doubtful if "," in each or sheet.separator == ";"):
                raise DataError(
                    f"{sheet.place(chunk.lines[columns[name].index(cell)])}: {cell.strip()!r} in "
                    f"the column {name!r} has decimals or thousands, and no other cell tells "
                    "which; set decimal = point or comma (--decimal for predict and new)"
                )
        return "point" if any(vote.doubtful for vote in votes.values()) else None

    def _add(
        self,
        columns: Mapping[str, Sequence[str]],
        lines: Sequence[int],
        decimal: Decimal,
        kept: Array,
    ) -> None:
        block = np.full((len(lines), len(self.kinds) + 2), np.nan)
        block[:, -2], block[:, -1] = lines, kept
        for (name, kind), out in zip(self.kinds.items(), block.T):
            if kind == "text":
                out[:] = self._texts.add_texts(list(columns[name]))
            elif kind == "category":
                out[:] = self._names[name].number(columns[name])
            elif kind:
                gaps = cells.gaps_of(self._missing, kind)
                out[:], bad = cells.to_numbers(columns[name], kind, decimal, gaps)
                if bad is not None:
                    place = _place(self.files[-1], lines[bad])
                    raise _bad_cell(place, name, columns[name][bad], kind, decimal)
        self.gaps.update(dict(zip(self.kinds, np.isnan(block).sum(axis=0).tolist())))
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
        return self._names[name].spellings

    def categories(self, name: str) -> tuple[Array, list[str]]:
        """A column without gaps as a number for each row, and the names that these stand for."""
        column = self.whole_column(name)
        if self.kinds[name] == "category":
            return column.astype(np.int32), [each[0] for each in self.spellings(name)]
        distinct, numbers = np.unique(column, return_inverse=True)
        return numbers, list(map(cells.spell_number, distinct))

    def whole_column(self, name: str) -> Array:
        column = self.column(name)
        for row in np.flatnonzero(np.isnan(column))[:1]:
            if name == FOLDER:
                raise DataError(f"{self.file_of(row)} has no label; move it to a class's folder")
            if row in self.file_starts and self.gaps[name] <= len(self.files):
                raise DataError(
                    f"{self.place(row)}: the first row has no value in the column {name!r}; "
                    "if it holds units or a second header, remove it, and else fill it in"
                )
            more = f" and {self.gaps[name] - 1} more" * (self.gaps[name] > 1)
            raise DataError(
                f"{self.place(row)}: this row has no value in the column {name!r}, which cannot be "
                f"guessed; fill in or remove this row{more} (missing = ... says what is no value)"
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
        """The header, and the rows as their files had them, if they were kept."""
        header = list(self._header.values())
        kept = map(json.loads, self.texts(self.values[rows][:, -1]))
        found = [row + [""] * (len(header) - len(row)) for row in kept]
        if len(self.files) == 1:
            return header, found
        return ["file", *header], [[self.file_of(at), *row] for at, row in zip(rows, found)]


def _place(file: str, line: int) -> str:
    return f"{file}:{line}" if file else f"row {line}"


def find_column(name: str, names: Sequence[str]) -> list[int]:
    """Where a header has a name: as it is written, or else in another letter case."""
    exact = [at for at, each in enumerate(names) if each == name]
    return exact or [at for at, each in enumerate(names) if name_key(each) == name_key(name)]


def position_of(name: str, sheet: Sheet) -> int:
    found = find_column(name, sheet.names)
    if len(found) > 1:
        raise DataError(f"{sheet.path} has {len(found)} columns named {name!r}; rename them")
    if not found:
        raise _no_column(name, sheet)
    return found[0]


def _no_column(name: str, sheet: Sheet) -> DataError:
    hint = suggest(name, sheet.names, "its columns are")
    if not sheet.has_header:
        hint = f"it has no header, so its columns are named 1 to {len(sheet.names)}"
    elif len(sheet.names) == 1:
        hint = f"it has only {sheet.names[0]!r:.60}; separate cells by commas, semicolons or tabs"
    return DataError(f"{sheet.path} has no column {name!r}; {hint}")


def _bad_cell(place: str, name: str, cell: str, kind: Kind, decimal: Decimal) -> DataError:
    start = f"{place}: {cell.strip()!r:.60} in the column {name!r}"
    if kind == "date":
        return DataError(
            f"{start} is no date with the year first; write dates as 2024-01-31, "
            "or list the column in ignore = ..."
        )
    if cells.to_number(cell, decimal) is not None or "inf" in cell.lower():
        return DataError(f"{start} is too large for float32; correct the cell, or empty it")
    if cells.is_number(cell):
        return DataError(f"{start} lacks the decimal {decimal} of the other numbers; correct it")
    return DataError(
        f"{start} is no number; correct or empty the cell, remove a row that is no sample, "
        "or list the column in categories = ... or ignore = ..."
    )
