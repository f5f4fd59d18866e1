"""Readers of tables that name their columns and type their values: frames, Parquet, JSON Lines."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from nntrain.data.files import reading
from nntrain.data.ports import Array, Frame
from nntrain.data.tables.csv_file import read_lines
from nntrain.data.tables.reader import IN_MEMORY, Chunk, TableReader
from nntrain.data.tables.values import to_cells
from nntrain.errors import DataError, require

_CHUNK_ROWS = 4096


def _is_categorical(dtype: object) -> bool:
    """Whether a type of pandas, Polars or Arrow is one for categories."""
    return str(dtype).lower().startswith(("categor", "enum", "dictionary"))


class ArrayReader(TableReader, Frame):
    """Columns in memory. Messages count their rows from 0."""

    def __init__(
        self, names: Sequence[str], arrays: Sequence[Array], categorical: Collection[int] = ()
    ) -> None:
        super().__init__(IN_MEMORY, names)
        self.arrays, self.categorical = arrays, [self.names[at] for at in categorical]
        self._categorical_at = categorical
        if len({len(array) for array in arrays}) > 1 or not len(arrays[0]):
            raise DataError(
                "each column needs one cell for each sample, and there must be a sample"
            )

    @classmethod
    def of_frame(cls, frame: Any, *, index: bool = True) -> Self:
        """A pandas or Polars frame. With `index`, an index that has a name is a column too."""
        if isinstance(frame, cls):
            return frame
        if hasattr(type(frame), "collect"):
            frame = frame.collect()
        if hasattr(type(frame), "get_columns"):
            named = [(series.name, series) for series in frame.get_columns()]
        else:
            levels = [n for n in frame.index.names if index and n is not None and n not in frame]
            named = [*((n, frame.index.get_level_values(n)) for n in levels), *frame.items()]
        categorical = [at for at, (_, each) in enumerate(named) if _is_categorical(each.dtype)]
        return cls([str(n) for n, _ in named], [np.asarray(each) for _, each in named], categorical)

    def take(self, rows: Array | slice) -> Self:
        return type(self)(self.names, [array[rows] for array in self.arrays], self._categorical_at)

    def with_columns(self, more: Mapping[str, Array]) -> Self:
        names, arrays = [*self.names, *more], [*self.arrays, *more.values()]
        return type(self)(names, arrays, self._categorical_at)

    def chunks(self) -> Iterator[Chunk]:
        rows = range(len(self.arrays[0]))
        for start in rows[::_CHUNK_ROWS]:
            part = slice(start, start + _CHUNK_ROWS)
            yield Chunk(rows[part], [to_cells(array[part]) for array in self.arrays])


class ParquetReader(TableReader):
    """A Parquet file, which is read a batch at a time. Messages count its rows from 1."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open() as file:
            fields = list(file.schema_arrow)
        names = ["" if each.name.startswith("__index_level_") else each.name for each in fields]
        super().__init__(str(path), names)
        self.categorical = [n for n, each in zip(self.names, fields) if _is_categorical(each.type)]

    @contextmanager
    def _open(self) -> Iterator[Any]:
        arrow, parquet = (require(m, "parquet", "Parquet") for m in ("pyarrow", "pyarrow.parquet"))
        with reading(self._path), self._path.open("rb") as file:
            try:
                yield parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
            except (arrow.ArrowException, OSError) as error:
                message = f"{self._path} is not a Parquet file that can be read ({error})"
                raise DataError(f"{message}; write it again") from None

    def chunks(self) -> Iterator[Chunk]:
        line = 1
        with self._open() as file:
            for batch in file.iter_batches(_CHUNK_ROWS, use_threads=False):
                columns = [to_cells(_from_arrow(column)) for column in batch.columns]
                yield Chunk(range(line, line + len(batch)), columns)
                line += len(batch)


def _from_arrow(column: Any) -> Array | list[Any]:
    # NumPy would turn whole numbers beside a null into floats, which lose the digits of long codes.
    kind = str(column.type)
    whole = kind.startswith(("int", "uint")) and not column.null_count
    direct = whole or kind.startswith(("float", "double", "timestamp", "duration"))
    return column.to_numpy(zero_copy_only=False) if direct else column.to_pylist()


class JsonLinesReader(TableReader):
    """An object on each line. The columns are all keys, and an absent key is a missing value."""

    def __init__(self, path: Path, encoding: str) -> None:
        self._path, self._encoding = path, encoding
        self._keys = list(dict.fromkeys(key for _, row in self._objects() for key in row))
        super().__init__(str(path), self._keys)

    def _objects(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(read_lines(self._path, self._encoding), 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
                if not isinstance(row, dict):
                    raise ValueError(f"it holds {line.strip():.20}")
            except (ValueError, RecursionError) as error:
                raise DataError(
                    f"{self._path}:{number}: this line is not a JSON object "
                    f'({getattr(error, "msg", error)}); write one on each line, as {{"a": 1}}'
                ) from None
            yield number, row

    def chunks(self) -> Iterator[Chunk]:
        objects = self._objects()
        while chunk := list(islice(objects, _CHUNK_ROWS)):
            lines, rows = zip(*chunk)
            yield Chunk(lines, [to_cells([row.get(key) for row in rows]) for key in self._keys])
