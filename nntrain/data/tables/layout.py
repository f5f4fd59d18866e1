"""The decoder of tables: how their columns become a model's inputs. It is saved with the model."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from nntrain.data.decoder import Decoder, is_channels_first
from nntrain.data.ports import Array, Port, Rows, Signature, fits, format_list, is_array_tuple
from nntrain.data.tables.cells import Kind, find_column
from nntrain.data.tables.features import Column, Features
from nntrain.data.tables.from_python import NamedColumns, as_text, by_column, named_cells, row_cells
from nntrain.data.tables.paths import SUFFIXES, TableFiles
from nntrain.data.tables.table import Table
from nntrain.data.tables.text import FileTokenizer, Tokenizer, WordTokenizer
from nntrain.data.tables.windows import Windowed, Windows
from nntrain.errors import DataError, note


@dataclass(frozen=True, kw_only=True)
class Layout(Decoder):
    kind = "csv"

    inputs: tuple[tuple[Column, ...], ...] = ()
    """For each of the model's inputs, its columns."""
    labels: tuple[tuple[Column, ...], ...] = ()
    group: str = ""
    window: int = 0
    stride: int = 1
    horizon: int = 0
    header: bool = True
    missing: tuple[str, ...] = ()
    case_sensitive: bool = False
    tokenizer: str = ""
    """The content of a `tokenizer.json`."""

    def __post_init__(self) -> None:
        counts = (self.window, self.stride - 1, self.horizon)
        if not all((*self.inputs, *self.labels)) or not 0 <= min(counts) <= max(counts) < 2**31:
            raise ValueError("the table's layout lacks columns, or has a count out of range")

    def kinds(self) -> dict[str, Kind | None]:
        """The kind of each input column, and of the `group` column."""
        group: dict[str, Kind | None] = {self.group: "category"} if self.group else {}
        return group | {column.name: column.kind for columns in self.inputs for column in columns}

    def read(self, files: TableFiles, labels: Mapping[str, Kind | None]) -> Table:
        """Read the input columns as training did, and also the columns in `labels`."""
        if files.header is None and not self.header:
            files = replace(files, header=False)
        kinds = {**labels, **self.kinds()}
        reader = files.open(kinds)
        # New data often comes from a single subject, so it may lack the group column.
        used = any(column.name == self.group for columns in self.inputs for column in columns)
        if self.group and not (used or find_column(self.group, reader.names)):
            del kinds[self.group]
            if self.window:
                note(f"{reader.path} has no column {self.group!r}, so each file is one group")
        table = Table(kinds, self.missing, self.case_sensitive, keep_rows=not labels)
        return files.fill(table, reader)

    def with_labels_of(self, other: Decoder | None) -> Self:
        return replace(self, labels=other.labels if isinstance(other, Layout) else ())

    def tokenizer_of(self, column: Column) -> Tokenizer:
        return self.file_tokenizer or WordTokenizer(column.values)

    @cached_property
    def file_tokenizer(self) -> Tokenizer | None:
        return FileTokenizer(self.tokenizer) if self.tokenizer else None

    def windows(self, table: Table, *, labelled: bool) -> Windows | None:
        if not self.window:
            return None
        # Windows never cross from one file or group to another.
        runs = np.searchsorted(table.file_starts, np.arange(table.count), "right")
        if self.group in table.kinds:
            groups, names = table.categories(self.group)
            runs = runs * len(names) + groups
        return Windows(runs, self.window, self.stride, self.horizon * labelled)

    def arrays(self, table: Table, windows: Windows | None, ports: Sequence[Port]) -> list[Rows]:
        """The unscaled values of each input."""
        if len(ports) != len(self.inputs):
            raise DataError(f"the columns are set for {len(self.inputs)} inputs, not {len(ports)}")
        self._report_missing(table)
        arrays: list[Rows] = []
        for columns, port in zip(self.inputs, ports):
            transposed = self.is_transposed(columns, port)
            features = Features(columns, table, self.tokenizer_of)
            features.check(port)
            rows = features.cached()
            arrays.append(Windowed(rows, windows, port.shape, transposed) if windows else rows)
        return arrays

    def is_transposed(self, columns: Sequence[Column], port: Port) -> bool:
        """Check that the columns fit an input, and say whether it takes windows features first."""
        width = sum(column.width for column in columns)
        listed = format_list([c.name + f" ({c.width})" * (c.width > 1) for c in columns], 20)
        what = f"{width} values ({listed})"
        if self.window:
            return is_channels_first(port, self.window, width, f"windows of {self.window} × {what}")
        if not fits((width,), port.shape):
            raise DataError(
                f"the input {port} cannot take a row's {what}; set its input_shape = auto, "
                "or choose the columns with inputs = ... or ignore = ..."
            )
        return False

    def _report_missing(self, table: Table) -> None:
        names = dict.fromkeys(column.name for columns in self.inputs for column in columns)
        if counts := {name: count for name in names if (count := table.missing_counts[name])}:
            listed = format_list([f"{count} in {name!r}" for name, count in counts.items()])
            total = sum(counts.values())
            note(
                f"{table.title}: filled {total} missing cell{'s' * (total > 1)} with the training "
                f"rows' mean or most frequent category: {listed}"
            )

    def decode(self, x: Any, signature: Signature) -> Sequence[Array] | None:
        kinds = self.kinds()
        named = isinstance(x, str) and x.lower().endswith(SUFFIXES) and "text" not in kinds.values()
        if named or isinstance(x, os.PathLike):
            table = self.read(TableFiles(Path(x)), {})
        elif cells := self._cells_of(by_column(x), signature):
            table = Table({name: kinds[name] for name in cells}, self.missing, self.case_sensitive)
            table.add_columns(as_text(cells))
        else:
            return None
        arrays = self.arrays(table, self.windows(table, labelled=False), signature.inputs)
        return [
            array[np.arange(array.shape[0])].reshape(-1, *port.shape)
            for array, port in zip(arrays, signature.inputs)
        ]

    def _cells_of(self, x: Any, signature: Signature) -> dict[str, Array] | None:
        """The raw cells in `x` by column, or None if `x` already holds the inputs' values."""
        kinds = {column.name: column.kind for columns in self.inputs for column in columns}
        if not isinstance(x, NamedColumns):
            numeric = isinstance(x, np.ndarray) and x.dtype.kind in "biuf" and not self.missing
            whole = len(self.inputs) == 1 and set(kinds.values()) == {"number"}
            if numeric and whole and not np.isnan(x).any():
                return None
            several = isinstance(x, tuple) and len(x) == len(self.inputs) and is_array_tuple(x)
            return None if self.window or several else row_cells(x, list(kinds))
        cells = named_cells(x, list(self.kinds()))
        if lacking := [name for name in kinds if name not in cells]:
            if {str(key).lower() for key in x.keys()} == {port.name for port in signature.inputs}:  # noqa: SIM118
                return None
            raise DataError(f"the samples lack the column {lacking[0]!r}; add it")
        return cells
