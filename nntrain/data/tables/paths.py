"""The tables of a data set: all the files that a `path` names, or one table in memory."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nntrain.data.folders import class_of, find_files, natural_order
from nntrain.data.tables.cells import Decimal, name_key
from nntrain.data.tables.csv_file import CsvFile
from nntrain.data.tables.dates import DateOrder
from nntrain.data.tables.grid import GridReader
from nntrain.data.tables.reader import TableReader
from nntrain.data.tables.table import FILE, FOLDER, VIRTUAL, Table
from nntrain.data.tables.typed import JsonLinesReader, ParquetReader
from nntrain.data.tables.workbook import Sheet
from nntrain.errors import DataError, note

SUFFIXES = {
    "csv": (".csv", ".tsv", ".tab"),
    "parquet": (".parquet", ".pq"),
    "excel": (".xlsx", ".xlsm"),
    "jsonl": (".jsonl", ".ndjson"),
}
"""The suffixes of each type of source."""
FORMATS = {suffix: name for name, suffixes in SUFFIXES.items() for suffix in suffixes}
OTHER_FORMATS = {
    **dict.fromkeys((".xls", ".ods", ".numbers"), "save it as .xlsx"),
    **dict.fromkeys((".feather", ".json"), "write the table as CSV, Parquet or JSON Lines"),
    **dict.fromkeys((".gz", ".zip", ".bz2", ".xz"), "unpack it first"),
    **{f".{kind}": f"set type = {kind}" for kind in ("npy", "npz")},
}


@dataclass(frozen=True, kw_only=True)
class Tables:
    """Tables with the same columns, and what the user has said about how to read them."""

    header: bool | None = None
    decimal: Decimal | None = None
    dates: DateOrder | None = None
    captioned: bool = False
    """Whether rows without labels keep their cells, to stand beside their predictions."""

    def readers(self, wanted: Collection[str], limit: int | None = None) -> Iterator[TableReader]:
        """Open each table, or about `limit` of them. `wanted` columns help to find a header."""
        raise NotImplementedError

    def open(self, wanted: Collection[str]) -> TableReader:
        return next(self.readers(wanted))

    def class_names(self, column: str) -> list[str]:
        """For each table, the class that the virtual column `FOLDER` or `FILE` has."""
        return [""]

    def fill(self, table: Table, first: TableReader, *, keep_empty: bool) -> Table:
        """Add all rows to `table`. `first` is the reader of the first file."""

        def whole_column(name: str) -> Iterator[str]:
            for reader in self.readers(table.kinds):
                for chunk in reader.chunks():
                    yield from chunk.columns[reader.position(name)]

        remarks: dict[str, list[str]] = {}
        folders, files = self.class_names(FOLDER), self.class_names(FILE)
        readers = self.readers(table.kinds) if len(files) > 1 else [first]
        if self.dates:
            table.notation.date_orders |= dict.fromkeys([*table.kinds, table.time], self.dates)
        for reader, folder, file in zip(readers, folders, files):
            chunks = reader.chunks() if keep_empty else reader.filled_chunks()
            try:
                table.add(reader, chunks, {FOLDER: folder, FILE: file}, self.decimal, whole_column)
            except DataError:
                for remark in reader.remarks.values():  # How it was read may be the cause.
                    note(remark)
                raise
            for topic, remark in reader.remarks.items():
                remarks.setdefault(topic, []).append(remark)
        for remark, *others in remarks.values():
            more = len(others)
            note(remark + f" (likewise in {more} more file{'s' * (more > 1)})" * (more > 0))
        if not table.count:
            raise DataError(f"{table.title} has a header but no rows; add a row for each sample")
        return table


@dataclass(frozen=True)
class TableInMemory(Tables):
    reader: TableReader

    def readers(self, wanted: Collection[str], limit: int | None = None) -> Iterator[TableReader]:
        yield self.reader


@dataclass(frozen=True)
class TableFiles(Tables):
    """One file, those under a folder, or those that match a pattern with `*`."""

    path: Path
    format: str = "csv"
    """The format that a folder is searched for, and that of a file whose suffix names none."""
    encoding: str = "utf-8"
    sheet: str | None = None

    @property
    def root(self) -> Path:
        """The part of the path before any `*`."""
        upwards = (self.path, *self.path.parents)
        return next(each for each in upwards if "*" not in str(each) or each.exists())

    @cached_property
    def paths(self) -> list[Path]:
        if (root := self.root) == self.path:
            return find_files(root, SUFFIXES[self.format], "tables")
        pattern = str(self.path.relative_to(root)).replace("[", "[[]")
        try:
            found = [path for path in root.glob(pattern) if path.is_file()]
        except ValueError as error:
            raise DataError(f"{self.path} is not a valid pattern ({error})") from None
        shown = [p for p in found if not any(part[0] == "." for part in p.relative_to(root).parts)]
        if not shown:
            raise DataError(f"no file matches {self.path}; check the pattern")
        return sorted(shown, key=lambda path: natural_order(str(path)))

    def class_names(self, column: str) -> list[str]:
        if column == FILE:  # Both apple_1.csv and apple (2).csv hold apples.
            return [re.sub(r"(?<=.)[ _.-]+\(?\d+\)?$", "", path.stem) for path in self.paths]
        root = self.root
        return [class_of(path, root) or "" for path in self.paths]

    def readers(self, wanted: Collection[str], limit: int | None = None) -> Iterator[TableReader]:
        keys = {name_key(name) for name in wanted if name not in VIRTUAL}
        step = len(self.paths) // limit + 1 if limit else 1
        return (self._open(path, keys) for path in self.paths[::step])

    def _open(self, path: Path, wanted: set[str]) -> TableReader:
        suffix = path.suffix.lower()
        kind = FORMATS.get(suffix, self.format)
        if kind == "csv" and suffix in OTHER_FORMATS:
            raise DataError(f"{path} is not a CSV file; {OTHER_FORMATS[suffix]}")
        if kind == "parquet":
            return ParquetReader(path)
        if kind == "jsonl":
            return JsonLinesReader(path, self.encoding)
        if kind == "excel":
            return GridReader(
                path, Sheet(path, self.sheet, wanted, self.decimal), wanted, self.header
            )
        return GridReader(path, CsvFile(path, self.encoding, wanted), wanted, self.header)
