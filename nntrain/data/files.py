"""Rows of binary files, read straight into arrays.

Files are not memory-mapped: mapped pages count as resident, so memory would grow with the file.
"""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np

from nntrain import forks
from nntrain.data.ports import Array, Shape
from nntrain.errors import DataError

MAX_BYTES_IN_MEMORY = 4 << 20
"""A file up to this size is simply held in memory."""
_SEEKING = forks.Lock()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn errors in reading `path` into a `DataError`."""
    try:
        yield
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}; check the file") from None
    except UnicodeError:
        raise DataError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def read_at(file: FileIO, targets: Sequence[Sequence[Any]], offsets: Sequence[int]) -> int:
    """Fill each list of buffers from its offset in the file. Return the number of bytes read."""
    if hasattr(os, "preadv"):
        return sum(map(partial(os.preadv, file.fileno()), targets, offsets))
    total = 0
    with _SEEKING:
        for buffers, offset in zip(targets, offsets):
            file.seek(offset)
            total += sum(file.readinto(buffer) or 0 for buffer in buffers)
    return total


def truncated(path: Path) -> DataError:
    return DataError(f"{path} became shorter while it was read; do not change it during a run")


@dataclass(frozen=True)
class FileArray:
    """An array in a file, whose rows start at `offset` and lie `stride` bytes apart."""

    path: Path
    shape: Shape
    dtype: np.dtype[Any]
    offset: int
    stride: int
    file: FileIO | None = None
    """An open file to read from. Without one, `path` is opened for each read."""

    def __getitem__(self, rows: Array) -> Array:
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        out = np.empty((len(rows), size), np.uint8)
        offsets = (rows.astype(np.int64) * self.stride + self.offset).tolist()
        unbroken = size == self.stride and (np.diff(rows) == 1).all()
        with reading(self.path), nullcontext(self.file) if self.file else FileIO(self.path) as file:
            targets = [[out.reshape(-1)]] if unbroken else [[row] for row in out]
            if read_at(file, targets, offsets) != out.size:
                raise truncated(self.path)
        return out.view(self.dtype).reshape(len(rows), *self.shape[1:])
