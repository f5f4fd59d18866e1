"""A CSV or TSV file as rows of cells. Nothing else in the package knows of quotes or encodings."""

import csv
import re
from collections import deque
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from nntrain.data.files import reading
from nntrain.data.tables.cells import Decimal, name_key
from nntrain.errors import DataError

Row = tuple[int, list[str]]
"""The number of the line on which a row starts, and the row's cells."""

_SEPARATORS = ",;\t|"
_ONE_COLUMN = "\x1f"  # A separator that text does not contain.
_SEP_LINE = r'(?i)"?sep=(.)"?[\r\n,;]*'
_FENCE = r"```\w*\s*"
_MAX_CELL = 2**31 - 1


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    codec = "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
    with reading(path), path.open(encoding=codec, newline="") as file:
        try:
            yield from file
        except UnicodeError:
            raise _encoding_error(path, encoding) from None


def _encoding_error(path: Path, encoding: str) -> DataError:
    return DataError(
        f"{path} is not {encoding.upper()} text; save it as UTF-8 ('CSV UTF-8' in Excel), or name "
        "its encoding, such as encoding = cp1252 or utf-16 (--encoding for predict and new)"
    )


class CsvFile:
    """`wanted` are the `name_key`s of columns that the caller expects in the header."""

    decimal: Decimal | None = None

    def __init__(self, path: Path, encoding: str, wanted: Collection[str]) -> None:
        self._path, self._encoding = path, encoding
        self.remarks: dict[str, str] = {}
        head = list(islice(read_lines(path, encoding), 40)) or [""]
        if "\0" in head[0]:  # UTF-16 can be valid UTF-8, full of zero bytes.
            raise _encoding_error(path, encoding)
        self.starts_with_quote = head[0].startswith('"')
        self._fenced = bool(re.fullmatch(_FENCE, head[0]))
        self._tabbed = path.suffix.lower() in (".tsv", ".tab")
        self._delimiter = self._find_separator(head, wanted)
        self._tabbed |= self._delimiter == "\t"
        self.separator = self._delimiter.replace(_ONE_COLUMN, "")
        csv.field_size_limit(_MAX_CELL)

    def __iter__(self) -> Iterator[Row]:
        """The rows, without blank lines, a `sep=` line and Markdown's code fences."""
        line, blank = 1, 0
        for cells, lines in self._records():
            if len(cells) <= 1 and not lines[0].strip():
                blank = line
            elif not (
                (self._fenced and re.fullmatch(_FENCE, lines[0]))
                or (line == 1 and re.fullmatch(_SEP_LINE, lines[0]))
            ):
                if blank > 1 and len(cells) == 1:
                    remark = f'{self._path}:{blank}: a blank line is no row; an empty cell is ""'
                    self.remarks.setdefault("blank", remark)
                yield line, cells
            line += len(lines)

    def _records(self) -> Iterator[tuple[list[str], list[str]]]:
        """Each row's cells and lines. How a row is read depends on it and the table's width alone.

        Programs that write tabs seldom quote cells, so there a quote may be ordinary text.
        """
        source, ahead, taken = read_lines(self._path, self._encoding), deque[str](), list[str]()
        # Strict mode refuses spaces after a closing quote, so those are removed first.
        spaces = re.compile(rf'(?<!")" +(?=[{re.escape(self._delimiter)}\r\n]|$)')

        def lines() -> Iterator[str]:
            while text := ahead.popleft() if ahead else next(source, ""):
                taken.append(text)
                yield spaces.sub('"', text) if '" ' in text else text

        def parser() -> Iterator[list[str]]:
            # Strict mode refuses a quote that is never closed, which would swallow rows.
            return csv.reader(
                lines(),
                delimiter=self._delimiter,
                skipinitialspace=self._delimiter != " ",
                strict=True,
            )

        rows, line, width = parser(), 1, 0
        while True:
            try:
                cells = next(rows)
                literal = '"' in taken[0] and self._is_literal(cells, taken, line, width)
            except StopIteration:
                return
            except csv.Error as error:
                if not (literal := self._tabbed):
                    raise DataError(
                        f"{self._path}:{line}: a cell that starts with a quote does not end with "
                        f"one ({error}); put the whole cell in quotes, and write each quote within "
                        'it as ""'
                    ) from None
            if literal:
                cells, rows = self._split(taken[0]), parser()
                ahead.extendleft(reversed(taken[1:]))
                del taken[1:]
            yield cells, taken
            line, width = line + len(taken), len(cells) if taken[0].strip() else width
            taken.clear()

    def _is_literal(self, cells: list[str], lines: list[str], line: int, width: int) -> bool:
        """Whether quotes that are valid only seem to enclose a cell. Doubts become remarks."""
        if len(lines) == 1 and len(cells) == width:
            return False
        if len(cells) != width:
            return self._tabbed and len(self._split(lines[0])) == width
        if any(len(self._split(each)) != width for each in lines if each.strip()):
            return False
        literal = self._tabbed and width > 1
        if self._tabbed or width > 1:
            self.remarks.setdefault(
                "quotes",
                f"{self._path}:{line}: the {len(lines)} lines from here could be as many rows, or "
                f"one with line breaks in quotes; they are read as {'rows' if literal else 'one'}",
            )
        return literal

    def _split(self, line: str) -> list[str]:
        return line.rstrip("\r\n").split(self._delimiter)

    def _find_separator(self, head: list[str], wanted: Collection[str]) -> str:
        """Take what the file's first line, its suffix or the wanted names say, or ask CleverCSV."""
        if stated := re.fullmatch(_SEP_LINE, head[0]):
            return stated[1]
        if "\t" not in head[0] and name_key(head[0]).strip('"') in wanted:
            return _ONE_COLUMN
        sample = "".join(line[:2000].rstrip("\r\n") + "\n" for line in head if line.strip())
        if self._tabbed and "\t" in sample:
            return "\t"
        scores = {each: _isolates(each, head, wanted) for each in _SEPARATORS if each in sample}
        candidates = [each for each, score in scores.items() if score == max(scores.values())]
        if len(candidates) <= 1:
            return candidates[0] if candidates else ","
        import clevercsv

        dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
        found = dialect.delimiter if dialect else None
        return found if found in candidates else max(candidates, key=sample.count)


def _isolates(separator: str, lines: list[str], wanted: Collection[str]) -> tuple[int, int]:
    """A score: the most wanted names that `separator` sets apart in a line, and how early."""
    counts = [
        len({name_key(cell).strip('"') for cell in line.split(separator)}.intersection(wanted))
        for line in (line if separator in line else "" for line in lines)
    ]
    return max(counts), -counts.index(max(counts))
