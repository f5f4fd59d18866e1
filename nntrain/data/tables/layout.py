"""The decoder of tables: how their columns become a model's inputs. It is saved with the model."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from nntrain.data.decoder import Decoder, is_channels_first
from nntrain.data.ports import (
    Array,
    Port,
    Rows,
    Signature,
    fits,
    format_list,
    is_array_tuple,
    is_frame,
)
from nntrain.data.tables.cells import Decimal, Kind, find_column
from nntrain.data.tables.features import Column, Features
from nntrain.data.tables.from_python import NamedColumns, by_column, named_cells, row_cells
from nntrain.data.tables.notation import Notation
from nntrain.data.tables.paths import FORMATS, TableFiles, TableInMemory, Tables
from nntrain.data.tables.reader import TableReader
from nntrain.data.tables.table import TIME, VIRTUAL, Table
from nntrain.data.tables.text import FileTokenizer, Tokenizer, WordTokenizer
from nntrain.data.tables.typed import ArrayReader
from nntrain.data.tables.windows import Windowed, Windows, time_order
from nntrain.errors import DataError, note

_APART = "took {} as a category of its own"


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
    decimal: Decimal | None = None
    separator: str = ""
    time: str = ""
    """The column that puts the rows of a forecast in order."""
    from_end: bool = False
    """Whether the windows to predict on are placed so that the last one has the last row."""
    step_count: int = 1
    """The number of rows that a forecast is for, the last of which is at `horizon`."""
    tag_separator: str = ""
    """What stands between the tags in a label's cell, if a sample has any number of them."""

    def __post_init__(self) -> None:
        counts = (self.window, self.stride - 1, self.horizon, self.step_count - 1)
        if not all((*self.inputs, *self.labels)) or not 0 <= min(counts) <= max(counts) < 2**31:
            raise ValueError("the table's layout lacks columns, or has a count out of range")

    @property
    def steps(self) -> range:
        """How far after a window's last row its labels lie."""
        return range(self.horizon + 1 - self.step_count, self.horizon + 1)

    def kinds(self) -> dict[str, Kind | None]:
        """The kind of each input column, and of the `group` column."""
        group: dict[str, Kind | None] = {self.group: "category"} if self.group else {}
        return group | {column.name: column.kind for columns in self.inputs for column in columns}

    def read(self, files: Tables, labels: Mapping[str, Kind | None]) -> Table:
        """Read the input columns as training did, and also the columns in `labels`."""
        if files.header is None:
            files = replace(files, header=self.header)
        kinds = {**labels, **self.kinds()}
        reader = files.open(kinds)
        # New data often comes from a single subject, so it may lack the group column.
        used = any(column.name == self.group for columns in self.inputs for column in columns)
        if self.group and not (used or find_column(self.group, reader.names)):
            del kinds[self.group]
            if self.window:
                note(f"{reader.path} has no column {self.group!r}, so each file is one group")
        return self.fill(files, reader, kinds, labelled=bool(labels))

    def fill(
        self,
        files: Tables,
        reader: TableReader,
        kinds: Mapping[str, Kind | None],
        *,
        labelled: bool,
    ) -> Table:
        """Read the columns in `kinds` from `files`, the first of which `reader` has opened."""
        time = self.time if find_column(self.time, reader.names) else ""
        if self.time and not time:
            note(f"{reader.path} has no column {self.time!r}, so its last row counts as the latest")
        table = Table(
            kinds,
            self.missing,
            self.case_sensitive,
            notation=self._notation(),
            time=time,
            keep_rows=files.captioned and not labelled,
        )
        # A row of empty cells is a sample to predict, but it has no label, and in a log no time.
        keep_empty = len(reader.names) == 1 if self.window else not labelled
        return files.fill(table, reader, keep_empty=keep_empty)

    def _notation(self) -> Notation:
        columns = [column for each in (*self.inputs, *self.labels) for column in each]
        orders = {column.name: column.date_order for column in columns if column.date_order}
        units = {column.name: column.unit for column in columns if column.unit}
        return Notation(self.decimal, self.separator, orders, units)

    def with_labels_of(self, other: Decoder | None) -> Self:
        if not self.inputs and isinstance(other, type(self)):
            return other  # This one only brought a checkpoint's tokenizer, which `other` has taken.
        other = other if isinstance(other, Layout) else Layout()
        return replace(self, labels=other.labels, tag_separator=other.tag_separator)

    def of_inputs(self, kept: Sequence[int]) -> Self:
        return replace(self, inputs=tuple(self.inputs[n] for n in kept if n < len(self.inputs)))

    def tokenizer_of(self, column: Column) -> Tokenizer:
        return self.file_tokenizer or WordTokenizer(column.values)

    @cached_property
    def file_tokenizer(self) -> Tokenizer | None:
        return FileTokenizer(self.tokenizer) if self.tokenizer else None

    def windows(self, table: Table, labels: Sequence[str] = ()) -> Windows | None:
        """The windows to predict on, or those that have a value in all the columns `labels`."""
        if not self.window:
            return None
        # Windows never cross from one file or group to another.
        runs = np.searchsorted(table.file_starts, np.arange(table.count), "right")
        if self.group in table.kinds:
            groups, names = table.categories(self.group, np.arange(table.count))
            runs = runs * len(names) + groups
        # The rows of several groups may alternate, as in a log that is sorted by time.
        order = np.argsort(runs, kind="stable")
        if table.time:
            order = time_order(runs, table.column(TIME), table.time)
        horizon, from_end = (self.horizon, False) if labels else (0, self.from_end)
        try:
            windows = Windows(runs, order, self.window, self.stride, horizon, from_end)
        except DataError as error:
            raise DataError(f"{table.title}: {error.message}") from None
        for name in (name for name in labels if name not in VIRTUAL):
            known = ~windows.have_any(np.isnan(table.column(name)), self.steps)
            if known.any() and (count := np.count_nonzero(~known)):
                note(f"{table.title}: {count} windows are left out, as their {name!r} is missing")
                windows.keep(known)
        return windows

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

    def arranged(self, values: Array, columns: Sequence[Column], port: Port) -> Array:
        """A value for each feature of a row, in a shape that broadcasts against a sample."""
        if self.is_transposed(columns, port):
            return values.reshape(-1, 1, 1)
        if port.shape[-1] == len(values):
            return values
        return np.tile(values, self.window or 1).reshape(port.shape)

    def measured(self, index: int, port: Port) -> Array:
        columns = self.inputs[index]
        numbers = np.repeat([c.kind == "number" for c in columns], [c.width for c in columns])
        return self.arranged(numbers, columns, port)

    def _report_missing(self, table: Table) -> None:
        counts = table.missing_counts
        columns = {c.name: c for each in self.inputs for c in each if counts[c.name]}
        apart = [name for name, c in columns.items() if c.kind == "category" and c.fill < 0]
        filled = [name for name in columns if name not in apart]
        by_mean = all(columns[name].kind != "category" for name in filled)
        fill = "the training rows' mean" + " or most frequent category" * (not by_mean)
        for names, action in ((filled, f"filled {{}} with {fill}"), (apart, _APART)):
            if total := sum(counts[name] for name in names):
                listed = format_list([f"{counts[name]} in {name!r}" for name in names])
                what = action.format(f"{total} missing cell{'s' * (total > 1)}")
                note(f"{table.title}: {what}: {listed}")

    def decode(self, x: Any, signature: Signature) -> Sequence[Array] | None:
        texts = "text" in self.kinds().values()
        named = isinstance(x, str) and x.lower().endswith(tuple(FORMATS)) and not texts
        if named or isinstance(x, os.PathLike):
            table = self.read(TableFiles(Path(x)), {})
        elif is_frame(x):
            table = self.read_python(ArrayReader.of_frame(x))
        elif cells := self._cells_of(by_column(x), signature):
            table = self.read_python(ArrayReader(list(cells), list(cells.values())))
        else:
            return None
        arrays = self.arrays(table, self.windows(table), signature.inputs)
        return [
            array[np.arange(array.shape[0])].reshape(-1, *port.shape)
            for array, port in zip(arrays, signature.inputs)
        ]

    def read_python(self, reader: ArrayReader) -> Table:
        layout = replace(self, decimal=self.decimal or "point")
        return layout.read(TableInMemory(reader), {})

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
        cells = named_cells(x, [*self.kinds(), *filter(None, [self.time])])
        if lacking := [name for name in kinds if name not in cells]:
            if {str(key).lower() for key in x.keys()} == {port.name for port in signature.inputs}:  # noqa: SIM118
                return None
            raise DataError(f"the samples lack the column {lacking[0]!r}; add it")
        return cells
