"""A table in any format, as named columns of cells that come some rows at a time."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from nntrain.data.tables.cells import Decimal, clean_name, find_column
from nntrain.errors import DataError, suggest

IN_MEMORY = "the data"
"""What messages call a table that is not in a file."""


class Chunk(NamedTuple):
    lines: Sequence[int]
    """The number by which a message names each row."""
    columns: Sequence[Sequence[str]]


class TableReader:
    has_header = True
    separator = ""
    decimal: Decimal | None = None
    """The decimal mark, where the format settles it."""
    categorical: Collection[str] = ()
    """The columns whose type says that they hold categories."""

    def __init__(self, path: str, header: Sequence[str]) -> None:
        self.path, names = path, list(map(clean_name, header))
        self.names = [name or str(at + 1) for at, name in enumerate(names)]
        self.unnamed = [str(at + 1) for at, name in enumerate(names) if not name]
        self.remarks: dict[str, str] = {}
        """What the user should be told about how the table was read, by topic."""
        if not names:
            raise DataError(f"{path} is empty; it needs named columns, and a row for each sample")

    def chunks(self) -> Iterator[Chunk]:
        """The rows of data. Each chunk has a column for each of `names`."""
        raise NotImplementedError

    def filled_chunks(self) -> Iterator[Chunk]:
        """As `chunks`, without the rows whose cells are all empty."""
        for lines, columns in self.chunks():
            empty = set(range(len(lines)))
            for column in columns:
                empty = {at for at in empty if not column[at].strip()}
            if empty:
                remark = f"{self.path}:{lines[min(empty)]}: rows of empty cells are left out"
                self.remarks.setdefault("empty", remark)
                kept = [at for at in range(len(lines)) if at not in empty]
                lines = [lines[at] for at in kept]
                columns = [[column[at] for at in kept] for column in columns]
            if lines:
                yield Chunk(lines, columns)

    def position(self, name: str) -> int:
        found = find_column(name, self.names)
        if len(found) == 1:
            return found[0]
        if found:
            raise DataError(f"{self.path} has {len(found)} columns named {name!r}; rename them")
        hint = suggest(name, self.names, "its columns are")
        if not self.has_header:
            hint = f"it has no header, so its columns are named 1 to {len(self.names)}"
        elif len(self.names) == 1 and self.separator:
            hint = (
                f"it has only {self.names[0]!r:.60}; separate cells by commas, semicolons or tabs"
            )
        raise DataError(f"{self.path} has no column {name!r}; {hint}")

    def resolve(self, name: str) -> str:
        """A column's name as the header spells it."""
        return self.names[self.position(name)]
