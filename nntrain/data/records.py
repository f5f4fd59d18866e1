"""NNTrainer's raw records."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import FileIO
from itertools import accumulate
from pathlib import Path

import numpy as np

from nntrain.config import InputPath
from nntrain.data import files
from nntrain.data.labels import strata_of
from nntrain.data.ports import Array, Rows, Signature, check_finite, format_shape
from nntrain.data.preprocessing import Coding, Preprocessing
from nntrain.data.samples import Fill, Samples, Selection
from nntrain.data.source import sources
from nntrain.data.varied import Augmented
from nntrain.errors import DataError, warn

_FLOAT = np.dtype("<f4")


@sources.register("file")
@dataclass(frozen=True, kw_only=True)
class Records(Augmented):
    """Records with no header: each input, then each label, as little-endian float32."""

    path: InputPath
    """The file."""

    def open(self, signature: Signature, learned: Preprocessing | None) -> Samples:
        if not signature.inputs[0].shape:
            raise DataError("raw records do not store their shapes; write them in place of auto")
        return RecordSamples(self.path, signature, self.classes)


class _Field:
    """One input or label of all records. It is checked as it is read, as the file may be huge."""

    def __init__(self, stored: Rows, what: str) -> None:
        self.stored, self.what, self.shape = stored, what, stored.shape

    def __getitem__(self, rows: Array) -> Array:
        self.check(values := self.stored[rows], rows)
        return values

    def check(self, values: Array, rows: Array) -> None:
        """`values` were read from these rows."""
        # The product is the quickest pass. Where it only overflows, the search finds nothing.
        if not math.isfinite(np.vdot(values, values)):
            check_finite(self.stored, self.what, rows)


class RecordSamples(Samples):
    def __init__(self, path: Path, signature: Signature, classes: tuple[str, ...]) -> None:
        ports = (*signature.inputs, *signature.labels)
        *starts, self._size = accumulate((4 * port.size for port in ports), initial=0)
        self._path, self._input_count, self._classes = path, len(signature.inputs), classes
        with files.reading(path), FileIO(path) as file:
            length = file.seek(0, 2)
        self.count, spare = divmod(length, self._size)
        layout = (
            f"{self._size} bytes ({' + '.join(format_shape(port.shape) for port in ports)} float32)"
        )
        if not self.count:
            raise DataError(
                f"{path} has {length} bytes, less than one record of {layout}; "
                "check the file, input_shape and the last layer's unit"
            )
        if spare:
            warn(
                f"{path} ends with {spare} spare bytes after {self.count} records of {layout}; "
                "they are ignored, so check input_shape and the last layer's unit"
            )
        nouns = ["input"] * len(signature.inputs) + ["label of"] * len(signature.labels)
        self._fields = [
            _Field(
                files.FileArray(path, (self.count, *port.shape), _FLOAT, start, self._size),
                f"{path}: the {noun} {port.name!r}",
            )
            for port, start, noun in zip(ports, starts, nouns)
        ]
        self._arrays: list[Rows] = [*self._fields]
        self._held: list[Array] = []
        if length <= files.MAX_BYTES_IN_MEMORY:
            self._held = [array[np.arange(self.count)] for array in self._arrays]
            self._arrays = [*self._held]

    def verify(self, arrays: Sequence[Rows], rows: Selection) -> None:
        for field in () if self._held else self._fields:
            check_finite(field.stored, field.what, rows)

    def fit(self, rows: Selection, signature: Signature) -> Preprocessing:
        return Preprocessing((), (Coding(classes=self._classes or None),))

    def inputs(self, signature: Signature, learned: Preprocessing) -> list[Rows]:
        return self._arrays[: self._input_count]

    def labels(self, signature: Signature, learned: Preprocessing) -> list[Rows]:
        return self._arrays[self._input_count :]

    def strata(self) -> Array | None:
        labels = self._arrays[self._input_count :]
        return strata_of(labels[0]) if labels else None

    @contextmanager
    def direct_reader(self, buffers: Sequence[Array]) -> Iterator[Fill | None]:
        if any(buffer.dtype != _FLOAT for buffer in buffers):
            yield None
        elif self._held:
            yield self._copier(buffers)
        else:
            with files.reading(self._path), FileIO(self._path) as file:
                yield self._reader(file, buffers)

    def _copier(self, buffers: Sequence[Array]) -> Fill:
        pairs = list(zip(self._held, buffers))

        def fill(rows: Array) -> None:
            for array, buffer in pairs:
                # The mode "clip" writes in place, whereas the default mode makes a copy.
                array.take(rows, 0, buffer[: len(rows)], "clip")

        return fill

    def _reader(self, file: FileIO, buffers: Sequence[Array]) -> Fill:
        """Read each record straight into the buffers, with one system call."""
        targets = [[row.data.cast("B") for row in rows] for rows in zip(*buffers)]
        size, stride = sum(map(len, targets[0])), self._size

        def fill(rows: Array) -> None:
            if files.read_at(file, targets, (rows * stride).tolist()) != size * len(rows):
                raise files.truncated(self._path)
            for field, buffer in zip(self._fields, buffers):
                field.check(buffer[: len(rows)], rows)

        return fill
