"""FlatBuffers, as far as `.ms` files use them: tables to and from dicts.

Reading is done here because the `flatbuffers` package checks no bounds. It does the writing.
"""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nntrain.errors import FormatError, require
from nntrain.interop.importing.errors import corrupt


class Field(NamedTuple):
    """A field of a table. One whose kind is None is skipped.

    The kind is a `struct` format letter, `str`, `bytes`, a table or a union. A list of one letter
    or of one table is a vector.
    """

    kind: Any
    default: float = 0


Table = Mapping[str, Field]
"""The fields of a table, in the order of their slots."""


@dataclass(frozen=True)
class Union:
    """A table whose fields depend on the number in the slot before it."""

    tables: Mapping[int, Table]


def table(**fields: Any) -> Table:
    """Each field is given as its kind, or as its kind and default."""
    return {
        name: Field(*field) if isinstance(field, tuple) else Field(field)
        for name, field in fields.items()
    }


def read(content: bytes | bytearray, root: Table) -> dict[str, Any]:
    """Fields of the kind `bytes` are views of `content`."""
    reader = _Reader(content)
    return reader.table(reader.follow(0), root)


class _Reader:
    def __init__(self, content: bytes | bytearray) -> None:
        self.content = memoryview(content)
        # Many offsets may point at one large vector, so the total that is read is limited.
        self.budget = 2 * len(content)

    def view(self, position: int, size: int) -> memoryview:
        if position < 0 or position + size > len(self.content):
            raise corrupt(f"it refers to byte {position + size:,} of {len(self.content):,}")
        return self.content[position : position + size]

    def number(self, position: int, letter: str) -> Any:
        return struct.unpack(f"<{letter}", self.view(position, struct.calcsize(f"<{letter}")))[0]

    def follow(self, position: int) -> int:
        return position + self.number(position, "I")

    def vector(self, position: int, item_bytes: int) -> memoryview:
        items = self.view(position + 4, self.number(position, "I") * item_bytes)
        self.budget -= len(items)
        if self.budget < 0:
            raise corrupt("its counts exceed its size")
        return items

    def table(self, position: int, fields: Table) -> dict[str, Any]:
        vtable = position - self.number(position, "i")
        count = min(max(self.number(vtable, "H") // 2 - 2, 0), len(fields))
        offsets = struct.unpack(f"<{count}H", self.view(vtable + 4, 2 * count))
        values: dict[str, Any] = {}
        for (name, (kind, default)), offset in zip(fields.items(), offsets + (0,) * len(fields)):
            if isinstance(kind, Union):
                kind = kind.tables.get(next(reversed(values.values())), {})
            if isinstance(kind, str):
                values[name] = self.number(position + offset, kind) if offset else default
            elif kind is not None:
                values[name] = (
                    self.referred(self.follow(position + offset), kind) if offset else _absent(kind)
                )
        return values

    def referred(self, position: int, kind: Any) -> Any:
        if kind is bytes:
            return self.vector(position, 1)
        if kind is str:
            return str(self.vector(position, 1), errors="surrogateescape")
        if not isinstance(kind, list):
            return self.table(position, kind)
        if isinstance(item := kind[0], str):
            items = self.vector(position, struct.calcsize(f"<{item}"))
            return tuple(np.frombuffer(items, f"<{item}").tolist())
        places = range(position + 4, position + 4 + len(self.vector(position, 4)), 4)
        return tuple(self.table(self.follow(place), item) for place in places)


def _absent(kind: Any) -> Any:
    if isinstance(kind, Mapping):
        return defaults(kind)
    return () if isinstance(kind, list) else kind()


def defaults(fields: Table) -> dict[str, Any]:
    return {
        name: default if isinstance(kind, str) else _absent(kind)
        for name, (kind, default) in fields.items()
        if kind is not None and not isinstance(kind, Union)
    }


_SCALARS = {
    "?": "Bool", "b": "Int8", "B": "Uint8", "i": "Int32", "I": "Uint32", "q": "Int64",
    "f": "Float32", "d": "Float64",
}  # fmt: skip


def write(values: Mapping[str, Any], root: Table, identifier: bytes | None) -> bytes:
    """Fields that `values` lacks are left out, as are empty ones."""
    flatbuffers = require("flatbuffers", "ms", "writing a new .ms file")
    builder = flatbuffers.Builder()
    try:
        builder.Finish(_write_table(builder, values, root), identifier)
    except flatbuffers.builder.BuilderSizeError:
        raise FormatError("a .ms file holds at most 2 GiB; use a smaller model") from None
    return bytes(builder.Output())


def _write_table(builder: Any, values: Mapping[str, Any], fields: Table) -> int:
    names, offsets = list(fields), {}
    for slot, (name, (kind, _)) in enumerate(fields.items()):
        if isinstance(kind, Union):
            kind = kind.tables.get(values[names[slot - 1]], {})
        if isinstance(kind, Mapping):
            offsets[slot] = _write_table(builder, values[name], kind)
        elif not isinstance(kind, str | None) and len(values.get(name, ())):
            offsets[slot] = _write_vector(builder, values[name], kind)
    builder.StartObject(len(fields))
    for slot, (name, (kind, default)) in enumerate(fields.items()):
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        elif isinstance(kind, str) and name in values:
            getattr(builder, f"Prepend{_SCALARS[kind]}Slot")(slot, values[name], default)
    return builder.EndObject()


def _write_vector(builder: Any, items: Any, kind: Any) -> int:
    if kind is str:
        return builder.CreateString(items, errors="surrogateescape")
    if kind is bytes:
        builder.Prep(16, len(items))  # A runtime computes on the weights where they lie.
        return builder.CreateByteVector(bytes(items))
    if isinstance(kind[0], str):
        return builder.CreateNumpyVector(np.array(items, kind[0]))
    offsets = [_write_table(builder, item, kind[0]) for item in items]
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()
