"""The table in a grid of cells: where it starts and ends, and what its columns are called."""

import math
import re
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path

from nntrain.data.tables.cells import MISSING, is_number, name_key, to_number
from nntrain.data.tables.csv_file import CsvFile, Row
from nntrain.data.tables.dates import is_date
from nntrain.data.tables.reader import Chunk, TableReader
from nntrain.data.tables.workbook import Sheet
from nntrain.errors import DataError, warn

_HEAD_ROWS = 200
_MAX_TITLE_ROWS = 40
_CHUNK_CELLS = (1 << 16, 1 << 13)
"""The first chunk decides what the columns hold. Later ones are small, to fit the CPU's cache."""
_TOTAL = r"(?i)(grand |sub)?(totals?|sum|summe|gesamt|average|mean):?"


class GridReader(TableReader):
    """`wanted` are the `name_key`s of columns that the caller expects, which help to find them."""

    def __init__(
        self, path: Path, grid: CsvFile | Sheet, wanted: set[str], header: bool | None
    ) -> None:
        self._grid, self.separator, self.decimal = grid, grid.separator, grid.decimal
        head = list(islice((row for row in grid if _width(row[1])), _HEAD_ROWS))
        if not head:
            raise DataError(f"{path} is empty; it needs a header, and a row for each sample")
        rows = [cells for _, cells in head]
        if header is not False and _has_row_names(rows, grid.starts_with_quote):
            rows[0], header = ["", *rows[0]], True
        start = 0 if header is False else _find_start(rows, wanted)
        line, first, body = head[start][0], rows[start], rows[start + 1 :]
        self.has_header = _is_header(first, body, wanted) if header is None else header
        self._first_line = line + self.has_header
        names = first[: _width(first)] if self.has_header else range(max(map(_width, rows[start:])))
        super().__init__(str(path), [n if isinstance(n, str) else str(n + 1) for n in names])
        self.remarks = grid.remarks
        if start:
            remark = f"{path}:{line}: the table starts here; the text above it is left out"
            self.remarks["start"] = remark
        if header is None and not self.has_header:
            self.remarks["header"] = (
                f"{path} seems to have no header, so its columns are named by number; "
                "if it has one, set header = true"
            )
        elif header is None and any(map(is_number, first)) and not _count_names(first, wanted):
            remark = f"{path}:{line} is taken as the header; if it is a sample, set header = false"
            self.remarks["header"] = remark

    def chunks(self) -> Iterator[Chunk]:
        rows = map(self._check_width, self._data_rows())
        size, later_size = (max(256, cells // len(self.names)) for cells in _CHUNK_CELLS)
        while chunk := list(islice(rows, size)):
            lines, cells = zip(*chunk)
            yield Chunk(lines, list(zip(*cells)))
            size = later_size

    def _body(self) -> Iterator[Row]:
        return (row for row in self._grid if row[0] >= self._first_line)

    def _data_rows(self) -> Iterator[Row]:
        """The body without what spreadsheets leave below it: totals, and several empty rows."""
        width = len(self.names)
        last, empty = None, list[int]()
        for row in self._body():
            # A table with one column has no bare separators, so its empty cells are meant.
            if not any(map(str.strip, row[1])) and len(row[1]) > 1:
                empty.append(row[0])
                continue
            if last:
                yield last
            if empty:
                yield from ((line, [""] * width) for line in empty)
                empty = []
            last = row
        if last and self._is_total(*last):
            warn(f"{self.path}:{last[0]}: this row of totals is left out")
        elif last:
            yield last
        if len(empty) == 1 or not last:
            yield from ((line, [""] * width) for line in empty)
        elif empty:
            self.remarks["end"] = f"{self.path}:{empty[0]}: empty rows at the end are left out"

    def _is_total(self, line: int, last: list[str]) -> bool:
        """Whether the last row starts with a word such as "Total", and is not like a sample."""
        at, word = next(((at, cell) for at, cell in enumerate(last) if cell.strip()), (0, ""))
        if not re.fullmatch(_TOTAL, word.strip()):
            return False
        sums, count = [0.0] * len(last), 0
        for cells in (cells for number, cells in self._body() if number < line and _width(cells)):
            if cells[at : at + 1] == [word]:
                return False
            sums = [total + _amount(cell) for total, cell in zip(sums, cells)]
            count += 1
        if count < 2:
            return False
        summarizes = any(
            total and math.isclose(_amount(cell), total / divisor, rel_tol=0.01)
            for total, cell in zip(sums, last)
            for divisor in (1, count)
        )
        return summarizes or any(sums[at : at + 1]) or (at == 0 and _width(last) < len(self.names))

    def _check_width(self, row: Row) -> Row:
        (line, cells), width = row, len(self.names)
        if len(cells) == width:
            return row
        if _width(cells) <= width < len(cells):
            return line, cells[:width]
        hint = "complete the row, or remove it"
        if len(cells) > width:
            hint = f"put a cell that holds {self.separator!r} in quotes, or add a name"
        raise DataError(
            f"{self.path}:{line}: this row has {len(cells)} cells, but the table has {width} "
            f"columns; {hint}"
        )


def _width(cells: list[str]) -> int:
    """The number of cells up to the last one that is not blank."""
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _amount(cell: str) -> float:
    return to_number(cell, "point") or to_number(cell, "comma") or 0.0


def _has_row_names(rows: list[list[str]], quoted: bool) -> bool:
    """Whether every row starts with a name that has no cell in the header, as R writes them."""
    header, *body = rows
    if {len(row) for row in body} != {len(header) + 1} or any(map(is_number, header[-1:])):
        return False
    names = [row[0] for row in body]
    counted = len(names) > 2 and names == [str(at + 1) for at in range(len(names))]
    title = len(header) == 1 and not is_number(names[0])
    filled = any(row[-1].strip() for row in body)
    return filled and not title and (counted or (quoted and len(set(names)) == len(names)))


def _count_names(cells: list[str], wanted: set[str]) -> int:
    """How many of the wanted names a row has. Numbers do not count, since they may be data."""
    return sum(not is_number(key) for key in wanted.intersection(map(name_key, cells)))


def _find_start(rows: list[list[str]], wanted: set[str]) -> int:
    """Skip titles: find the first row that has the most wanted names, and fills every column."""
    filled = [{at for at, cell in enumerate(cells) if cell.strip()} for cells in rows]
    used = set[int]().union(*filled[len(rows) // 2 :])
    used = used - {0} or used  # pandas leaves the name of its index column empty.
    candidates = zip(rows[:_MAX_TITLE_ROWS], filled)
    scores = [(_count_names(cells, wanted), used <= each) for cells, each in candidates]
    start = scores.index(max(scores))
    # A header that lacks a name does not fill every column, so the first sample has won instead.
    if start and not scores[start][0] and any(map(is_number, rows[start])):
        mostly_filled = 2 * len(filled[start - 1] & used) > len(used)
        if mostly_filled and not any(map(is_number, rows[start - 1])):
            return start - 1
    return start


def _is_header(cells: list[str], body: list[list[str]], wanted: set[str]) -> bool:
    """Whether the first row names the columns. The manual lists these rules, in this order."""
    words = [
        (cell, [row[at] for row in body if at < len(row)])
        for at, cell in enumerate(cells)
        if not (is_number(cell) or is_date(cell) or name_key(cell) in ("", *MISSING))
    ]
    if _count_names(cells, wanted) or any(any(map(is_number, below)) for _, below in words):
        return True
    repeats = max((below.count(word) for word, below in words), default=0)
    numbers = [to_number(cell, "point") or 0.0 for cell in cells if is_number(cell)]
    if not numbers:
        return repeats < 2 or cells in body
    if repeats:
        return False
    # Numbers can be names, as years and wavelengths are, or the 0, 1, 2 of pandas.
    if any(len(below) >= 4 * len(set(below)) > 0 for _, below in words):
        return True
    steps = {b - a for a, b in pairwise(numbers)}
    if all(n % 1 == 0 and 1900 <= n <= 2100 for n in numbers) and steps in ({1}, {-1}):
        return True
    return len(numbers) >= 3 and (min(steps) > 0 if words else numbers == [*range(len(numbers))])
