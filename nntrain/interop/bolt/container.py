"""Parses the bytes of a `.bolt` file into plain records, and serializes them again."""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any, Self, TypeVar

import numpy as np

from nntrain.errors import FormatError
from nntrain.graph import Array, Shape
from nntrain.interop.bolt import schema
from nntrain.interop.importing.errors import corrupt

T = TypeVar("T")

MAGIC = struct.pack("<i", 1141119)
NAME_BYTES = 128
OWN_BUFFER = -1
"""The memory slot of a tensor that shares its buffer with no other."""

INT8, UINT32, INT32, FLOAT16, FLOAT16_INT8, FLOAT32, FLOAT32_INT8 = 1, 2, 3, 4, 5, 6, 9
_PLAIN = {0: "u1", UINT32: "<u4", INT32: "<i4", FLOAT16: "<f2", FLOAT32: "<f4", 11: "<i8"}

Blob = bytes | memoryview


@dataclass(frozen=True)
class Input:
    name: str
    data_type: int
    layout: int
    shape: Shape
    """Outermost first, so it starts with the batch."""


@dataclass(frozen=True)
class Operator:
    name: str
    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    slots: tuple[int, ...]
    """The converter's buffer for each input, then for each output."""
    scales: tuple[Blob, ...]
    """The ranges of its tensors, for int8 inference."""
    stored: bytes
    """The raw bytes of its parameters."""

    @property
    def parameters(self) -> Any:
        """The parameters, named as in `schema.PARAMETERS`. Those that an older file lacks are 0."""
        record = self._record()
        return SimpleNamespace(**{name: record[name][0].tolist() for name in record.dtype.names})

    def with_parameters(self, **values: object) -> Self:
        record = self._record()
        for name, value in values.items():
            record[name] = value
        stored = record.tobytes() + self.stored[record.nbytes :]
        return replace(self, stored=stored[: len(self.stored)])

    def _record(self) -> Any:
        dtype = schema.PARAMETERS[self.kind]
        return np.frombuffer(bytearray(self.stored.ljust(dtype.itemsize, b"\0")), dtype, 1)


@dataclass(frozen=True)
class Weights:
    """The two blobs of weights of the operator that has the same name."""

    name: str
    data_type: int
    weight: Blob
    vector: Blob
    scales: tuple[Blob, ...] = ()

    @classmethod
    def of(cls, name: str, weight: Array, vector: Array) -> Self:
        return cls(name, FLOAT32, weight.astype("<f4").tobytes(), vector.astype("<f4").tobytes())

    def arrays(self, model_type: int) -> tuple[Array, Array]:
        """The weight and the vector, flat. Real numbers are float32, however they are stored."""
        if plain := _PLAIN.get(self.data_type):
            return self._array(self.weight, plain), self._array(self.vector, plain)
        if self.data_type not in (INT8, FLOAT16_INT8, FLOAT32_INT8):
            raise FormatError(
                f"the weights of {self.name!r} have data type {self.data_type}, and only float32, "
                "float16 and int8 are read; convert the model to one of these"
            )
        scale = self._array(self.scales[0] if self.scales else b"", "<f4")
        if self.weight and not (scale.size == 1 and 1e-30 < scale[0] < np.inf):
            raise corrupt(f"the int8 weights of {self.name!r} have no single, positive scale")
        weight = np.frombuffer(self.weight, "i1") * (1 / scale[0] if self.weight else np.float32(1))
        wide = self.data_type if self.data_type != INT8 else model_type
        return weight, self._array(self.vector, "<f2" if wide in (FLOAT16, FLOAT16_INT8) else "<f4")

    def _array(self, blob: Blob, dtype: str) -> Array:
        if len(blob) % np.dtype(dtype).itemsize:
            raise corrupt(f"the weights of {self.name!r} end in the middle of a number")
        array = np.frombuffer(blob, dtype)
        return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array


@dataclass(frozen=True)
class BoltFile:
    version: int
    name: str
    data_type: int
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    operators: tuple[Operator, ...]
    """In running order."""
    weights: tuple[Weights, ...]
    content: bytes = field(default=b"", compare=False, repr=False)
    """The original bytes. Bolt leaves stray bytes in unused fields, which the records drop."""


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content, self.position = memoryview(content), 0

    @property
    def left(self) -> int:
        return len(self.content) - self.position

    def take(self, size: int) -> memoryview:
        if size > self.left:
            raise corrupt(
                f"{size:,} bytes are needed at byte {self.position:,}, but {self.left:,} remain"
            )
        self.position += size
        return self.content[self.position - size : self.position]

    def word(self) -> int:
        return int.from_bytes(self.take(4), "little")

    def name(self) -> str:
        return bytes(self.take(NAME_BYTES)).partition(b"\0")[0].decode(errors="surrogateescape")

    def counted(self, read: Callable[[], T], least_bytes: int) -> tuple[T, ...]:
        count = self.word()
        if count * least_bytes > self.left:
            raise corrupt(f"the count {count:,} before byte {self.position:,} exceeds its size")
        return tuple(read() for _ in range(count))

    def names(self) -> tuple[str, ...]:
        return self.counted(self.name, NAME_BYTES)

    def scales(self) -> tuple[Blob, ...]:
        return self.counted(lambda: self.take(4 * self.word()), 4)

    def input(self, name: str, version: int) -> Input:
        data_type, layout, rank = self.word(), self.word(), self.word()
        sizes = [self.word() for _ in range(schema.stored_rank(version))]
        if rank > len(sizes) or 0 in sizes[:rank]:
            raise corrupt(f"the input {name!r} has an empty axis, or too many")
        return Input(name, data_type, layout, tuple(reversed(sizes[:rank])))

    def operator(self, sizes: Mapping[str, int]) -> Operator:
        name, number = self.name(), self.word()
        if number >= len(schema.KINDS):
            raise corrupt(f"the operator {name!r} has the unknown type {number:,}")
        kind = schema.KINDS[number]
        if (size := sizes.get(kind)) is None:
            raise FormatError(
                f"the operator {name!r} is a {kind} in an old form, which today's Bolt "
                "cannot read either; convert the model again"
            )
        inputs, outputs = self.names(), self.names()
        slots = np.frombuffer(self.take(4 * len(inputs + outputs)), "<i4").tolist()
        scales = self.scales()
        return Operator(name, kind, inputs, outputs, tuple(slots), scales, bytes(self.take(size)))

    def weights(self) -> Weights:
        total, name, data_type = self.word(), self.name(), self.word()
        weight, vector = self.take(self.word()), self.take(self.word())
        if total != len(weight) + len(vector):
            raise corrupt(f"the sizes of the weights of {name!r} do not add up")
        return Weights(name, data_type, weight, vector, self.scales())

    def body(
        self, start: int, sizes: Mapping[str, int]
    ) -> tuple[tuple[Operator, ...], tuple[Weights, ...]]:
        self.position = start
        operators = self.counted(lambda: self.operator(sizes), NAME_BYTES)
        weights = self.counted(self.weights, NAME_BYTES)
        if self.left:
            raise corrupt(f"{self.left:,} bytes follow the last weights")
        return operators, weights


def parse(content: bytes) -> BoltFile:
    """The weights stay views of `content`."""
    reader = _Reader(content)
    version = reader.word()
    if reader.take(4) != MAGIC:
        raise FormatError("it is not a Bolt model: it lacks Bolt's magic number; check the file")
    if not schema.OLDEST <= version <= schema.NEWEST:
        raise FormatError(
            f"it has Bolt's version {version}, and nntrain reads {schema.OLDEST} to "
            f"{schema.NEWEST}; convert the model with a release of Bolt from that time"
        )
    name, data_type = reader.name(), reader.word()
    inputs = tuple(reader.input(each, version) for each in reader.names())
    outputs = reader.names()
    header, start = (version, name, data_type, inputs, outputs), reader.position
    usual, *others = schema.parameter_bytes(version)
    for sizes in others:
        with suppress(FormatError):
            return BoltFile(*header, *reader.body(start, sizes), content)
    return BoltFile(*header, *reader.body(start, usual), content)


def serialize(model: BoltFile) -> bytes:
    return b"".join(_pieces(model))


def _pieces(model: BoltFile) -> Iterator[Blob]:
    yield from (_words(model.version), MAGIC, _name(model.name), _words(model.data_type))
    yield _names([each.name for each in model.inputs])
    for each in model.inputs:
        unused = (0,) * (schema.stored_rank(model.version) - len(each.shape))
        yield _words(each.data_type, each.layout, len(each.shape), *each.shape[::-1], *unused)
    yield from (_names(model.outputs), _words(len(model.operators)))
    for op in model.operators:
        yield from (_name(op.name), _words(schema.KINDS.index(op.kind)))
        yield from (_names(op.inputs), _names(op.outputs), _words(*op.slots))
        yield from (*_scales(op.scales), op.stored)
    yield _words(len(model.weights))
    for record in model.weights:
        yield from (_words(len(record.weight) + len(record.vector)), _name(record.name))
        yield from (_words(record.data_type, len(record.weight)), record.weight)
        yield from (_words(len(record.vector)), record.vector, *_scales(record.scales))


def _words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}I", *(value % 2**32 for value in values))


def _name(name: str) -> bytes:
    return name.encode(errors="surrogateescape").ljust(NAME_BYTES, b"\0")


def _names(names: Sequence[str]) -> bytes:
    return _words(len(names)) + b"".join(map(_name, names))


def _scales(scales: Sequence[Blob]) -> Iterable[Blob]:
    yield _words(len(scales))
    for scale in scales:
        yield from (_words(len(scale) // 4), scale)
