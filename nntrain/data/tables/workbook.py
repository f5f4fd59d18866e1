"""A sheet of an Excel workbook as rows of cells, read by openpyxl."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from nntrain.data.files import reading
from nntrain.data.tables.cells import Decimal, name_key
from nntrain.data.tables.csv_file import Row
from nntrain.data.tables.values import to_cell
from nntrain.errors import DataError, require, suggest


class Sheet:
    """The sheet `name`, or else the likeliest one to have the `wanted` columns, held in memory."""

    separator, starts_with_quote = "", False

    def __init__(
        self, path: Path, name: str | None, wanted: Collection[str], decimal: Decimal | None
    ) -> None:
        self._path = path
        self.decimal: Decimal | None = decimal or "point"
        self.remarks: dict[str, str] = {}
        load = require("openpyxl", "excel", "an Excel workbook").load_workbook
        with reading(path), path.open("rb") as file, warnings.catch_warnings():
            # Its warnings are about styles and extensions, which only saving would lose.
            warnings.filterwarnings("ignore", module="openpyxl")
            try:
                with closing(load(file, read_only=True, data_only=True)) as book:
                    self._rows = list(self._read(self._choose(book.worksheets, name, wanted)))
            except DataError:
                raise
            except Exception as error:  # A damaged file fails in zipfile, the XML parser or later.
                raise DataError(
                    f"{path} is not an Excel workbook that can be read ({error}); save it again "
                    "as .xlsx, without a password"
                ) from None

    def __iter__(self) -> Iterator[Row]:
        width = max((len(cells) for _, cells in self._rows), default=0)
        return ((line, cells + [""] * (width - len(cells))) for line, cells in self._rows)

    def _choose(self, sheets: list[Any], name: str | None, wanted: Collection[str]) -> Any:
        if name:
            if named := [sheet for sheet in sheets if sheet.title.casefold() == name.casefold()]:
                return named[0]
            hint = suggest(name, [sheet.title for sheet in sheets], "its sheets are")
            raise DataError(f"{self._path} has no sheet {name!r}; {hint}")

        def likelihood(sheet: Any) -> tuple[int, bool, bool]:
            head = [cells for _, cells in islice(self._read(sheet), 40) if any(cells)]
            names = {name_key(cell) for cells in head for cell in cells}.intersection(wanted)
            return len(names), sum(len(cells) > 1 for cells in head) > 1, bool(head)

        visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        chosen = max(visible, key=likelihood)
        if len(visible) > 1:
            self.remarks["sheet"] = (
                f"{self._path}: reading the sheet {chosen.title!r} of {len(visible)}; "
                "sheet = ... names another (--sheet for predict and new)"
            )
        return chosen

    def _read(self, sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()  # Some programs state a wrong size.
        numbered = enumerate(sheet.iter_rows(values_only=True), 1)
        return ((line, list(map(self._cell, values))) for line, values in numbered if values)

    def _cell(self, value: object) -> str:
        with_comma = isinstance(value, float) and self.decimal == "comma"
        return to_cell(value).replace(".", ",") if with_comma else to_cell(value)
