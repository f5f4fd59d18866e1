"""A CSV or TSV file as rows of cells. Nothing else in the package knows of quotes or encodings."""

import csv
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from nntrain.data.files import reading
from nntrain.data.tables.cells import name_key
from nntrain.errors import DataError

Row = tuple[int, list[str]]
"""The number of the line on which a row starts, and the row's cells."""

HEAD_LINES = 200
_SEPARATORS = ",;\t|"
_ONE_COLUMN = "\x1f"  # A separator that text does not contain.
_SEP_LINE = r'(?i)"?sep=(.)"?[\r\n,;]*'


class CsvFile:
    """`wanted` are the `name_key`s of columns that the caller expects in the header."""

    def __init__(self, path: Path, encoding: str, wanted: Collection[str]) -> None:
        self._path, self._encoding = path, encoding
        head = list(islice(self._lines(), HEAD_LINES))
        if head and "\0" in head[0]:  # UTF-16 can be valid UTF-8, full of zero bytes.
            raise self._encoding_error()
        self.separator = self._find_separator(head, wanted) if head else ","
        # Programs that write tabs seldom quote cells, so there a quote may be ordinary text.
        self._quoted = self.separator != "\t" or self._has_valid_quotes(head)

    def __iter__(self) -> Iterator[Row]:
        """The rows, without blank ones, a `sep=` line and Markdown's code fences."""
        reader, line = self._parse(self._lines(), self._quoted), 1
        try:
            for cells in reader:
                is_fence = len(cells) == 1 and cells[0].startswith("```")
                blank = is_fence or not any(map(str.strip, cells))
                if not (blank or (line == 1 and cells[0].lower().startswith("sep="))):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise DataError(
                f"{self._path}:{line}: a cell that starts with a quote does not end with one "
                f'({error}); put the whole cell in quotes, and write each quote within it as ""'
            ) from None

    def _lines(self) -> Iterator[str]:
        encoding = "utf-8-sig" if self._encoding.lower() in ("utf-8", "utf8") else self._encoding
        with reading(self._path), self._path.open(encoding=encoding, newline="") as file:
            try:
                yield from file
            except UnicodeError:
                raise self._encoding_error() from None

    def _encoding_error(self) -> DataError:
        return DataError(
            f"{self._path} is not {self._encoding.upper()} text; save it as 'CSV UTF-8', or name "
            "its encoding, such as encoding = cp1252 or utf-16 (--encoding for predict and new)"
        )

    def _find_separator(self, head: list[str], wanted: Collection[str]) -> str:
        """Take what the file's first line, its suffix or the wanted names say, or ask CleverCSV."""
        if stated := re.fullmatch(_SEP_LINE, head[0]):
            return stated[1]
        if len(wanted) == 1 and name_key(head[0]).strip('"') in wanted:
            return _ONE_COLUMN
        sample = "".join(line[:2000].rstrip("\r\n") + "\n" for line in head[:40] if line.strip())
        if self._path.suffix.lower() in (".tsv", ".tab") and "\t" in sample:
            return "\t"
        present = [each for each in _SEPARATORS if each in sample]
        candidates = [each for each in present if _isolates(each, head[:40], wanted)] or present
        if len(candidates) <= 1:
            return candidates[0] if candidates else ","
        import clevercsv

        dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
        found = dialect.delimiter if dialect else None
        return found if found in candidates else max(candidates, key=sample.count)

    def _has_valid_quotes(self, head: list[str]) -> bool:
        try:
            list(self._parse(iter(head), quoted=True))
        except csv.Error as error:
            # The head may end in the middle of a quoted cell.
            return len(head) == HEAD_LINES and "end of data" in str(error)
        return True

    def _parse(self, lines: Iterator[str], quoted: bool) -> Any:
        # Strict mode refuses a quote that is never closed, which would otherwise swallow rows.
        # It also refuses spaces after a closing quote, so those are removed first.
        spaces = re.compile(rf'(?<!")" +(?=[{re.escape(self.separator)}\r\n]|$)')
        return csv.reader(
            (spaces.sub('"', line) if '" ' in line else line for line in lines),
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=self.separator != " ",
            strict=True,
        )


def _isolates(separator: str, lines: list[str], wanted: Collection[str]) -> bool:
    """Whether splitting some line at `separator` gives one of the wanted names."""
    cells = (cell for line in lines if separator in line for cell in line.split(separator))
    return any(name_key(cell).strip('"') in wanted for cell in cells)
