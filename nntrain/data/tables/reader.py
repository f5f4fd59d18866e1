"""The table in one file: where it starts and ends, and what its columns are called."""

import re
from collections.abc import Collection, Iterator
from itertools import islice, pairwise
from pathlib import Path

from nntrain.data.tables.cells import (
    MISSING,
    clean_name,
    find_column,
    is_date,
    is_number,
    name_key,
    to_number,
)
from nntrain.data.tables.csv_file import HEAD_LINES, CsvFile, Row
from nntrain.errors import DataError, suggest, warn

_MAX_TITLE_ROWS = 40
_CHUNK_CELLS = (1 << 16, 1 << 13)
"""The first chunk decides what the columns hold. Later ones are small, to fit the CPU's cache."""
_TOTAL = r"(?i)(grand |sub)?(totals?|sum|summe|gesamt|average|mean):?"
_OTHER_FORMATS = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), "save its sheet as 'CSV UTF-8'"),
    **dict.fromkeys((".parquet", ".feather", ".json", ".jsonl"), "write the table as CSV"),
    **dict.fromkeys((".gz", ".zip", ".bz2", ".xz"), "unpack it first"),
    **{f".{kind}": f"set type = {kind}" for kind in ("npy", "npz")},
}


class TableReader:
    """`wanted` are columns that the caller expects, which help to find the header."""

    def __init__(
        self, path: Path, wanted: Collection[str], encoding: str, header: bool | None
    ) -> None:
        if advice := _OTHER_FORMATS.get(path.suffix.lower()):
            raise DataError(f"{path} is not a CSV file; {advice}")
        keys = set(map(name_key, wanted))
        self.path, self.file = path, CsvFile(path, encoding, keys)
        head = list(islice(self.file, HEAD_LINES))
        if not head:
            raise DataError(f"{path} is empty; it needs a header, and a row for each sample")
        rows = [cells for _, cells in head]
        start = 0 if header is False else _find_start(rows, keys)
        (line, first), body = head[start], rows[start + 1 :]
        self.has_header = _is_header(first, body, keys) if header is None else header
        self._first_line = line + self.has_header
        self.remark = ""
        """What the user should be told about how the file was read."""
        if start:
            self.remark = f"{path}:{line}: the table starts here; the text above it is left out"
        elif header is None and not self.has_header:
            self.remark = (
                f"{path} seems to have no header, so its columns are named by number; "
                "if it has one, set header = true"
            )
        if self.has_header:
            names = list(map(clean_name, first[: _width(first)]))
        else:
            names = [str(at + 1) for at in range(max(map(_width, rows[start:])))]
        self.names = [name or str(at + 1) for at, name in enumerate(names)]
        self.unnamed = [str(at + 1) for at, name in enumerate(names) if not name]

    def position(self, name: str) -> int:
        found = find_column(name, self.names)
        if len(found) == 1:
            return found[0]
        if found:
            raise DataError(f"{self.path} has {len(found)} columns named {name!r}; rename them")
        hint = suggest(name, self.names, "its columns are")
        if not self.has_header:
            hint = f"it has no header, so its columns are named 1 to {len(self.names)}"
        elif len(self.names) == 1:
            hint = (
                f"it has only {self.names[0]!r:.60}; separate cells by commas, semicolons or tabs"
            )
        raise DataError(f"{self.path} has no column {name!r}; {hint}")

    def resolve(self, name: str) -> str:
        """A column's name as the header spells it."""
        return self.names[self.position(name)]

    def chunks(self) -> Iterator[list[Row]]:
        """The rows of data, some at a time. Each row has one cell for each of `names`."""
        rows = map(self._check_width, self._without_totals())
        size, later_size = (max(256, cells // len(self.names)) for cells in _CHUNK_CELLS)
        while chunk := list(islice(rows, size)):
            yield chunk
            size = later_size

    def _body(self) -> Iterator[Row]:
        return (row for row in self.file if row[0] >= self._first_line)

    def _without_totals(self) -> Iterator[Row]:
        last = None
        for row in self._body():
            if last:
                yield last
            last = row
        if last and self._is_total(last[1]):
            warn(f"{self.path}:{last[0]}: this row of totals is left out")
        elif last:
            yield last

    def _is_total(self, last: list[str]) -> bool:
        """Whether the last row starts with a word such as "Total" that no other row has there."""
        at, word = next((at, cell) for at, cell in enumerate(last) if cell.strip())
        if not re.fullmatch(_TOTAL, word.strip()):
            return False
        matches = [cells[at : at + 1] == [word] for _, cells in self._body()]
        return len(matches) >= 3 and sum(matches) == 1

    def _check_width(self, row: Row) -> Row:
        (line, cells), width = row, len(self.names)
        if len(cells) == width:
            return row
        if _width(cells) <= width < len(cells):
            return line, cells[:width]
        hint = "complete the row, or remove it"
        if len(cells) > width:
            hint = f"put a cell that holds {self.file.separator!r} in quotes, or add a name"
        raise DataError(
            f"{self.path}:{line}: this row has {len(cells)} cells, but the table has {width} "
            f"columns; {hint}"
        )


def _width(cells: list[str]) -> int:
    """The number of cells up to the last one that is not blank."""
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _count_names(cells: list[str], wanted: set[str]) -> int:
    """How many of the wanted names a row has. Numbers do not count, since they may be data."""
    return sum(not is_number(key) for key in wanted.intersection(map(name_key, cells)))


def _find_start(rows: list[list[str]], wanted: set[str]) -> int:
    """Skip titles: find the first row that has the most wanted names, and fills every column."""
    filled = [{at for at, cell in enumerate(cells) if cell.strip()} for cells in rows]
    used = set[int]().union(*filled[len(rows) // 2 :])
    used = used - {0} or used  # pandas leaves the name of its index column empty.
    scores = [(_count_names(cells, wanted), used <= each) for cells, each in zip(rows, filled)]
    start = scores.index(max(scores[:_MAX_TITLE_ROWS]))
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
    if len(numbers) < 3 or repeats:
        return False
    # Numbers can be names: rising ones such as years beside a word, or the 0, 1, 2 of pandas.
    return all(a < b for a, b in pairwise(numbers)) if words else numbers == [*range(len(numbers))]
