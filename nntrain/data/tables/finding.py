"""The files that a table's path names."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nntrain.data.folders import class_of, find_files, natural_order
from nntrain.data.tables.cells import Decimal
from nntrain.data.tables.sheet import Sheet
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
            raise DataError(f"{self.path} is no sound pattern ({error})") from None
        shown = [p for p in found if not any(part[0] == "." for part in p.relative_to(root).parts)]
        if not shown:
            raise DataError(f"no file matches {self.path}; check the pattern")
        return sorted(shown, key=lambda path: natural_order(str(path)))

    def folder_of(self, path: Path) -> str | None:
        return class_of(path, self.root)

    def sheets(self, wanted: Collection[str]) -> Iterator[Sheet]:
        return (self._sheet(path, wanted) for path in self.paths)

    def _sheet(self, path: Path, wanted: Collection[str]) -> Sheet:
        return Sheet(path, [name for name in wanted if name != FOLDER], self.encoding, self.header)

    def fill(self, table: Table, first: Sheet | None = None) -> Table:
        """Read all rows. `first` is the first file, if it is open already."""
        remarks = []
        for path in self.paths:
            opened = first if first and first.path == path else None
            sheet = opened or self._sheet(path, table.kinds)
            table.add_sheet(sheet, self.folder_of(path), self.decimal)
            remarks += sheet.remarks[-1:]
        if remarks:
            more = len(remarks) - 1
            note(remarks[0] + f" (and so in {more} more file{'s' * (more > 1)})" * (more > 0))
        if not table.count:
            raise DataError(f"{self.path} has a header but no rows; add a row for each sample")
        return table
