"""One CSV or TSV file as people save it: its separator, its header, and its rows of cells."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from nntrain.data.files import reading
from nntrain.data.tables.cells import MISSING, is_date, is_number, name_key, tidy, to_number
from nntrain.errors import DataError, warn

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_HEAD_LINES = 200
_CHUNK_CELLS = (1 << 16, 1 << 13)
"""The first chunk decides what the columns hold. Later ones are small, to stay in the cache."""
_TOTAL = r"(?i)(grand |sub)?(totals?|sum|summe|gesamt|average|mean):?"
_OTHER_FORMATS = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), "save its sheet as 'CSV UTF-8'"),
    **dict.fromkeys((".parquet", ".feather", ".json", ".jsonl"), "write the table as CSV"),
    **dict.fromkeys((".gz", ".zip", ".bz2", ".xz"), "unpack it first"),
    **{f".{kind}": f"set type = {kind}" for kind in ("npy", "npz")},
}

Row = tuple[int, list[str]]
"""A line number, and the cells that start there."""


class Chunk(NamedTuple):
    lines: Sequence[int]
    rows: Sequence[list[str]]


class Sheet:
    """A file's table. `wanted` are names that its header should have, which help to find it."""

    def __init__(
        self,
        path: Path,
        wanted: Collection[str] = (),
        encoding: str = "utf-8",
        header: bool | None = None,
    ) -> None:
        if advice := _OTHER_FORMATS.get(path.suffix.lower()):
            raise DataError(f"{path} is no CSV file; {advice}")
        self.path, self._encoding, self._quoted = path, encoding, True
        self.remarks: list[str] = []
        """What was guessed, and the user should hear."""
        self._wanted = set(map(name_key, wanted))
        with self._lines() as lines:
            head = list(islice(lines, _HEAD_LINES))
        if head and "\0" in head[0]:  # It decodes, but no text holds it.
            raise self._undecodable()
        self.separator = self._find_separator(head)
        # Programs that write tabs seldom quote, so there a text may well start with a quote.
        self._quoted = self.separator != "\t" or self._quotes_are_sound(head)
        with self._lines() as lines:
            rows = list(islice(self._rows(lines), _HEAD_LINES))
        self._read_header(rows, header)

    def place(self, line: int) -> str:
        return f"{self.path}:{line}"

    def chunks(self) -> Iterator[Chunk]:
        """The rows under the header, each with a cell for each name."""
        with self._lines() as lines:
            rows = (row for row in self._rows(lines) if row[0] >= self._first_line)
            first, size = (max(256, cells // len(self.names)) for cells in _CHUNK_CELLS)
            before, current = list[Row](), list(islice(rows, first))
            while current:
                following = list(islice(rows, 1))
                if not following and self._is_total(before + current):
                    warn(f"{self.place(current.pop()[0])}: this row of totals is left out")
                if current:
                    yield Chunk([line for line, _ in current], self._even(current))
                before, current = current[-20:], following + list(islice(rows, size - 1))

    @contextmanager
    def _lines(self) -> Iterator[Iterator[str]]:
        encoding = "utf-8-sig" if self._encoding.lower() in ("utf-8", "utf8") else self._encoding
        with reading(self.path), self.path.open(encoding=encoding, newline="") as file:
            try:
                yield file
            except UnicodeError:
                raise self._undecodable() from None

    def _undecodable(self) -> DataError:
        return DataError(
            f"{self.path} is not {self._encoding.upper()} text; save it as 'CSV UTF-8', or name "
            "its encoding, such as encoding = cp1252 or utf-16 (--encoding for predict and new)"
        )

    def _find_separator(self, head: list[str]) -> str:
        if head and (stated := re.fullmatch(r'(?i)"?sep=(.)"?[\r\n,;]*', head[0])):
            return stated[1]
        if len(self._wanted) == 1 and head and name_key(head[0]).strip('"') in self._wanted:
            return _NO_SEPARATOR
        sample = "".join(line[:2000].rstrip("\r\n") + "\n" for line in head[:40] if line.strip())
        if self.path.suffix.lower() in (".tsv", ".tab") and "\t" in sample:
            return "\t"
        present = [each for each in _SEPARATORS if each in sample]
        naming = [each for each in present if any(self._names(line, each) for line in head[:40])]
        if len(candidates := naming or present) <= 1:
            return candidates[0] if candidates else ","
        import clevercsv

        dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
        found = dialect.delimiter if dialect else None
        return found if found in candidates else max(candidates, key=sample.count)

    def _names(self, line: str, separator: str) -> bool:
        keys = {name_key(cell).strip('"') for cell in line.split(separator)}
        return bool(self._wanted & keys) and len(keys) > 1

    def _quotes_are_sound(self, head: list[str]) -> bool:
        try:
            list(self._reader(head))
        except csv.Error as error:
            return len(head) == _HEAD_LINES and "end of data" in str(error)
        return True

    def _reader(self, lines: Iterable[str]) -> Any:
        # Strict, since a quote that is never closed would swallow rows in silence.
        spaces = re.compile(rf'(?<!")" +(?=[{re.escape(self.separator)}\r\n]|$)')
        return csv.reader(
            (spaces.sub('"', line) if '" ' in line else line for line in lines),
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self._quoted else csv.QUOTE_NONE,
            skipinitialspace=self.separator != " ",
            strict=True,
        )

    def _rows(self, lines: Iterable[str]) -> Iterator[Row]:
        """The rows that hold anything."""
        reader, line = self._reader(lines), 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)) and not (len(cells) == 1 and cells[0][:3] == "```"):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise DataError(
                f"{self.place(line)}: a cell that starts with a quote does not end with one "
                f'({error}); put the whole cell in quotes, and write each quote within it as ""'
            ) from None

    def _read_header(self, rows: list[Row], header: bool | None) -> None:
        if rows and re.match(r"(?i)sep=", rows[0][1][0]):
            rows = rows[1:]
        if not rows:
            raise DataError(f"{self.path} is empty; it needs a header, and a row for each sample")
        at = 0 if header is False else self._find_header([cells for _, cells in rows])
        (line, cells), body = rows[at], [cells for _, cells in rows[at + 1 :]]
        if header is None:
            header = bool(self._named(cells)) or not _is_data(cells, body)
            if not header:
                self.remarks.append(
                    f"{self.path} seems to have no header, so its columns are named by number"
                )
        self.has_header, self._first_line = header, line + header
        if at:
            self.remarks.append(
                f"{self.place(line)}: the table starts here; the text above it is left out"
            )
        width = max(_width(row) for row in ([cells] if header else [cells, *body]))
        self.names = [tidy(cell) if header else "" for cell in [*cells, *[""] * width][:width]]
        self.unnamed = {i for i, name in enumerate(self.names) if header and not name}
        self.names = [name or str(number) for number, name in enumerate(self.names, 1)]

    def _named(self, cells: list[str]) -> int:
        """How many of the wanted names a row has. Numbers prove nothing: they may be data."""
        return sum(not is_number(key) for key in self._wanted.intersection(map(name_key, cells)))

    def _find_header(self, rows: list[list[str]]) -> int:
        """The first row with the wanted names and a cell over each column: titles have fewer."""
        body = rows[len(rows) // 2 :]
        used = {i for cells in body for i, cell in enumerate(cells) if cell.strip()}
        # pandas leaves the name of its index empty.
        used -= {0} if len(used) > 1 else set()

        def merit(at: int) -> tuple[int, bool, bool]:
            cells = rows[at]
            covered = sum(i < len(cells) and bool(cells[i].strip()) for i in used)
            worded = not any(map(is_number, cells))
            return self._named(cells), covered == len(used), worded and 2 * covered > len(used)

        merits = [merit(at) for at in range(min(len(rows), 40))]
        best = max(range(len(merits)), key=lambda at: merits[at][:2])
        # A header that lacks a name is still better than the first row of data.
        if best and not merits[best][0] and not merits[best][2] and merits[best - 1][2]:
            return best - 1
        return best

    def _even(self, rows: list[Row]) -> list[list[str]]:
        width = len(self.names)
        for line, cells in rows:
            if len(cells) < width or (len(cells) > width and _width(cells) > width):
                hint = f"put a cell that holds {self.separator!r} in quotes, or add a name"
                raise DataError(
                    f"{self.place(line)}: this row has {len(cells)} cells, and the table "
                    f"{width} columns; "
                    + (hint if len(cells) > width else "complete the row, or remove it")
                )
            del cells[width:]
        return [cells for _, cells in rows]

    def _is_total(self, rows: list[Row]) -> bool:
        """Whether the last row starts with a word such as "Total", which no row above has there."""
        at, word = next((i, cell) for i, cell in enumerate(rows[-1][1]) if cell.strip())
        if len(rows) < 3 or not re.fullmatch(_TOTAL, word.strip()):
            return False
        return not any(cells[at : at + 1] == [word] for _, cells in rows[:-1])


def _width(cells: list[str]) -> int:
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _is_data(cells: list[str], body: list[list[str]]) -> bool:
    """Whether a first row is a sample. A header may have numbers too, such as years, but rising."""
    numbers = [to_number(cell, "point") or 0.0 for cell in cells if is_number(cell)]
    words = {
        i: cell
        for i, cell in enumerate(cells)
        if not (is_number(cell) or is_date(cell) or name_key(cell) in ("", *MISSING))
    }
    below = {i: [row[i] for row in body if i < len(row)] for i in words}
    if any(any(map(is_number, column)) for column in below.values()):
        return False
    if not numbers:
        return cells not in body and any(column.count(words[i]) > 1 for i, column in below.items())
    rising = len(numbers) > 2 and all(a < b for a, b in pairwise(numbers))
    if not words:
        return not (rising and numbers == list(range(len(numbers))))
    return not rising or any(words[i] in column for i, column in below.items())
