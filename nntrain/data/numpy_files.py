"""NumPy's `.npy` and `.npz` files. Large arrays stay on disk, unless they are compressed."""

import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from nntrain.config import InputPath
from nntrain.data import files
from nntrain.data.ports import Port, Rows, Signature
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.samples import ArraySamples, Samples
from nntrain.data.source import sources
from nntrain.data.varied import Augmented
from nntrain.errors import DataError, suggest

_USUAL_INPUTS = ("x", "inputs", "input", "data", "images", "features", "arr_0")
_USUAL_LABELS = ("y", "labels", "label", "target", "targets", "arr_1")


@sources.register("npy")
@dataclass(frozen=True, kw_only=True)
class Npy(Augmented):
    """One array of inputs and one of labels, each in a `.npy` file, with a row for each sample."""

    path: InputPath
    """The inputs."""
    labels: InputPath | None = None
    """The labels: class numbers, names, or rows in the output's shape."""

    def open(self, signature: Signature, learned: Preprocessing | None) -> Samples:
        if self.labels is None and signature.labels:
            raise DataError("a .npy file holds only the inputs; add 'labels = FILE.npy'")
        y = _read_npy(self.labels) if self.labels else None
        return ArraySamples(_read_npy(self.path), y, self.classes)


@sources.register("npz")
@dataclass(frozen=True, kw_only=True)
class Npz(Augmented):
    """Arrays in a `.npz` file, with a row for each sample."""

    path: InputPath
    """The file."""
    inputs: tuple[str, ...] = ()
    """The arrays for the model's inputs; by default `x`, or those named after the inputs."""
    label: tuple[str, ...] = ()
    """The arrays for its labels; by default `y`, or those named after the outputs."""

    def open(self, signature: Signature, learned: Preprocessing | None) -> Samples:
        with _parsing(self.path, ".npz"), zipfile.ZipFile(self.path) as archive:
            members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}

            def read(key: str, ports: Sequence[Port], usual: Sequence[str]) -> tuple[Rows, ...]:
                stated = self.inputs if key == "inputs" else self.label
                names = stated or self._default_names(key, ports, usual, list(members))
                if missing := [name for name in names if name not in members]:
                    hint = suggest(missing[0], members)
                    raise DataError(f"{self.path} has no array {missing[0]!r}; {hint}")
                return tuple(self._read(archive, members[name]) for name in names)

            x = read("inputs", signature.inputs, _USUAL_INPUTS)
            y = read("label", signature.labels, _USUAL_LABELS) if signature.labels else None
        return ArraySamples(x, y, self.classes)

    def _default_names(
        self, key: str, ports: Sequence[Port], usual: Sequence[str], names: list[str]
    ) -> list[str]:
        lower = {name.lower(): name for name in names}
        if len(ports) == 1 and (found := [lower[name] for name in usual if name in lower]):
            return found[:1]
        if all(port.name.lower() in lower for port in ports):
            return [lower[port.name.lower()] for port in ports]
        if key == "inputs" and len(names) == 1:
            return names
        raise DataError(
            f"{self.path} holds the arrays {', '.join(names)}; say which to use with '{key} = ...'"
        )

    def _read(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Rows:
        start = None
        if not member.compress_type:
            with self.path.open("rb") as file:
                # A member's data follows a local header of 30 bytes, its name and an extra field.
                file.seek(member.header_offset + 26)
                start = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
        with archive.open(member) as file:
            return _read_array(file, member.file_size, self.path, start)


def _read_npy(path: Path) -> Rows:
    with _parsing(path, ".npy"), path.open("rb") as file:
        return _read_array(file, path.stat().st_size, path, 0)


@contextmanager
def _parsing(path: Path, suffix: str) -> Iterator[None]:
    """Turn the exceptions that a damaged file causes into a `DataError`."""
    in_header = (ValueError, SyntaxError, tokenize.TokenError)
    in_archive = (EOFError, RuntimeError, struct.error, zlib.error, zipfile.BadZipFile)
    try:
        with files.reading(path):
            yield
    except in_header + in_archive as error:
        raise DataError(
            f"{path} is not a valid {suffix} file ({error}); check the type, or save it again"
        ) from None


def _read_array(file: IO[bytes], length: int, path: Path, start: int | None) -> Rows:
    """Read the array in `file`. A large one stays on disk if `start` gives its offset in `path`."""
    npy = np.lib.format
    old = npy.read_magic(file) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    size = math.prod(shape) * dtype.itemsize
    if dtype.hasobject:
        raise ValueError("it holds Python objects, not numbers or text")
    if size > length - file.tell():
        raise ValueError(f"it is too short for an array of shape {shape}")
    if (
        start is not None
        and size > files.MAX_BYTES_IN_MEMORY
        and dtype.kind in "biuf"
        and not fortran
    ):
        return files.FileArray(path, shape, dtype, start + file.tell(), size // shape[0])
    file.seek(0)
    return npy.read_array(file)
