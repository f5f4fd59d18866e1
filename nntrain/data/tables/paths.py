"""Finding and reading all the files that a table's `path` names."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nntrain.data.folders import class_of, find_files, natural_order
from nntrain.data.tables.cells import Decimal
from nntrain.data.tables.reader import TableReader
from nntrain.data.tables.table import FOLDER, Table
from nntrain.errors import DataError, note

SUFFIXES = (".csv", ".tsv", ".tab")


@dataclass(frozen=True)
class TableFiles:
    """One file, those under a folder, or those that match a pattern with `*`."""

    path: Path
    encoding: str = "utf-8"
    header: bool | None = None
    decimal: Decimal | None = None

    @property
    def root(self) -> Path:
        """The part of the path before any `*`."""
        upwards = (self.path, *self.path.parents)
        return next(each for each in upwards if "*" not in str(each) or each.exists())

    @cached_property
    def paths(self) -> list[Path]:
        if (root := self.root) == self.path:
            return find_files(root, SUFFIXES, "tables")
        pattern = str(self.path.relative_to(root)).replace("[", "[[]")
        try:
            found = [path for path in root.glob(pattern) if path.is_file()]
        except ValueError as error:
            raise DataError(f"{self.path} is not a valid pattern ({error})") from None
        shown = [p for p in found if not any(part[0] == "." for part in p.relative_to(root).parts)]
        if not shown:
            raise DataError(f"no file matches {self.path}; check the pattern")
        return sorted(shown, key=lambda path: natural_order(str(path)))

    def folder_of(self, path: Path) -> str | None:
        return class_of(path, self.root)

    def open(self, wanted: Collection[str], path: Path | None = None) -> TableReader:
        """Open one of the files, by default the first."""
        names = [name for name in wanted if name != FOLDER]
        return TableReader(path or self.paths[0], names, self.encoding, self.header)

    def fill(self, table: Table, first: TableReader) -> Table:
        """Add the rows of all files to `table`. `first` is the reader of the first file."""
        remarks: list[str] = []
        for path in self.paths:
            reader = first if first.path == path else self.open(table.kinds, path)
            table.add_file(reader, self.folder_of(path), self.decimal)
            remarks += filter(None, [reader.remark])
        if remarks:
            more = len(remarks) - 1
            note(remarks[0] + f" (likewise in {more} more file{'s' * (more > 1)})" * (more > 0))
        if not table.count:
            raise DataError(f"{self.path} has a header but no rows; add a row for each sample")
        return table
