"""A sheet of an Excel workbook as rows of cells, read by openpyxl."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from nntrain.data.files import reading
from nntrain.data.tables.cells import Decimal
from nntrain.data.tables.csv_file import Row
from nntrain.data.tables.values import to_cell
from nntrain.errors import DataError, require, suggest


class Sheet:
    """The sheet `name`, or else the first visible one that has cells. It is held in memory."""

    separator, starts_with_quote = "", False

    def __init__(self, path: Path, name: str | None, decimal: Decimal | None) -> None:
        self._path = path
        self.decimal: Decimal | None = decimal or "point"
        self.remarks: dict[str, str] = {}
        load = require("openpyxl", "excel", "an Excel workbook").load_workbook
        with reading(path), path.open("rb") as file, warnings.catch_warnings():
            # Its warnings are about styles and extensions, which only saving would lose.
            warnings.filterwarnings("ignore", module="openpyxl")
            try:
                with closing(load(file, read_only=True, data_only=True)) as book:
                    self._rows = self._read(book.worksheets, name)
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

    def _read(self, sheets: list[Any], name: str | None) -> list[Row]:
        chosen = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        if name and not (chosen := [s for s in sheets if s.title.casefold() == name.casefold()]):
            hint = suggest(name, [sheet.title for sheet in sheets], "its sheets are")
            raise DataError(f"{self._path} has no sheet {name!r}; {hint}")
        for sheet in chosen:
            sheet.reset_dimensions()  # Some programs state a wrong size.
            numbered = enumerate(sheet.iter_rows(values_only=True), 1)
            rows = [(line, list(map(self._cell, values))) for line, values in numbered if values]
            if any(any(cells) for _, cells in rows):
                if len(chosen) > 1:
                    self.remarks["sheet"] = (
                        f"{self._path}: reading the sheet {sheet.title!r} of {len(chosen)}; "
                        "sheet = ... names another (--sheet for predict and new)"
                    )
                return rows
        return []

    def _cell(self, value: object) -> str:
        with_comma = isinstance(value, float) and self.decimal == "comma"
        return to_cell(value).replace(".", ",") if with_comma else to_cell(value)
