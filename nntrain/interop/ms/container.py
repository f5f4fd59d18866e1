"""Parses the bytes of a `.ms` file into plain records, and serializes them again."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from nntrain.errors import FormatError
from nntrain.graph import Array, Shape
from nntrain.interop.importing.errors import corrupt
from nntrain.interop.ms import flatbuffer, schema
from nntrain.interop.ms.schema import CURRENT, OLD, Schema

OUR_VERSION = "nntrain"
"""How the version text of our exports starts."""


@dataclass(frozen=True)
class Tensor:
    name: str = ""
    shape: Shape = ()
    """The stored shape, which may be wrong for a node's output."""
    data_type: int = schema.FLOAT32
    layout: int = schema.NHWC
    role: int = schema.NODE_OUTPUT
    data: bytes | memoryview = b""
    """The values of a constant. It is empty for any other tensor."""
    quantization: tuple[Mapping[str, Any], ...] = ()
    """The quantization parameters: one entry for the tensor, or one for each channel."""

    @classmethod
    def constant(cls, name: str, values: object) -> Self:
        array = np.asarray(values)
        data_type = {"f": schema.FLOAT32, "b": schema.BOOL}.get(array.dtype.kind, schema.INT32)
        data = array.astype(schema.DATA_TYPES[data_type]).tobytes()
        return cls(name, array.shape, data_type, role=schema.VALUE, data=data)

    def array(self, channel_axis: int = 0) -> Array:
        """A constant's values. Real numbers are float32, however they are stored."""
        if self.data_type not in schema.DATA_TYPES:
            raise FormatError(
                f"the tensor {self.name!r} has data type {self.data_type}, which holds no "
                "numbers that nntrain reads; convert the model to float32"
            )
        dtype = np.dtype(schema.DATA_TYPES[self.data_type])
        if any(each["bits"] not in (8, 16, 32) for each in self.quantization):
            raise _compressed(self.name)
        fits = math.prod(self.shape) * dtype.itemsize == len(self.data)
        if not fits or min(self.shape, default=0) < 0 or len(self.shape) > 8:
            raise corrupt(f"the data of the tensor {self.name!r} does not have its shape")
        array = np.frombuffer(self.data, dtype).reshape(self.shape)
        if dtype.kind == "f":
            return array.astype(np.float32, copy=False)
        return self._dequantized(array, channel_axis) if self.quantization else array

    def _dequantized(self, array: Array, channel_axis: int) -> Array:
        along = [1] * array.ndim
        if (count := len(self.quantization)) > 1:
            if not array.ndim or array.shape[channel_axis] != count:
                raise corrupt(f"the tensor {self.name!r} has not one scale for each channel")
            along[channel_axis] = count
        scale, zero, factor, shift = (
            np.reshape([each[key] for each in self.quantization], along)
            for key in ("scale", "zero", "factor", "shift")
        )
        return ((array - zero) * scale * factor + shift).astype(np.float32)


@dataclass(frozen=True)
class StoredNode:
    name: str
    kind: str
    inputs: tuple[int, ...]
    """Indices into the list of tensors, as are the outputs."""
    outputs: tuple[int, ...]
    stated: Mapping[str, Any] = field(default_factory=dict)
    """Its operator's fields, by the names in the schema. The others have their defaults."""

    @property
    def fields(self) -> Any:
        defaults = flatbuffer.defaults(CURRENT.operators.get(self.kind, {}))
        return SimpleNamespace(**{**defaults, **self.stated})

    def with_fields(self, **values: object) -> Self:
        return replace(self, stated={**self.stated, **values})


@dataclass(frozen=True)
class MsFile:
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    nodes: tuple[StoredNode, ...]
    tensors: tuple[Tensor, ...]
    name: str = ""
    version: str = ""
    framework: int = 0
    schema: Schema = CURRENT

    @property
    def metadata(self) -> dict[str, str]:
        """Our exports keep it as JSON in the name, the only place for text."""
        try:
            return {key: str(text) for key, text in json.loads(self.name).items()}
        except (ValueError, AttributeError, RecursionError):
            return {}


def name_with(metadata: Mapping[str, str | None]) -> str:
    kept = {key: text for key, text in metadata.items() if text}
    return json.dumps(kept) if kept else ""


def _compressed(name: str) -> FormatError:
    return FormatError(
        f"the tensor {name!r} is compressed, or kept in another file; "
        "convert the model with float32, float16 or 8-bit weights in one file"
    )


def parse(content: bytes | bytearray) -> MsFile:
    """The data of its tensors are views of `content`."""
    used = CURRENT if content[4:8] == CURRENT.identifier else OLD
    root = flatbuffer.read(content, used.root)
    if root["obfuscated"]:
        raise FormatError("it is obfuscated; use the model from before that step")
    if len(root["subgraphs"]) > 1:
        raise FormatError(
            "it has several subgraphs, for control flow, which nntrain lacks; "
            "convert the model with its branches and loops unrolled"
        )
    model = MsFile(
        root["inputs"],
        root["outputs"],
        tuple(_node(node, used) for node in root["nodes"]),
        tuple(map(_tensor, root["tensors"])),
        root["name"],
        root["version"],
        root["framework"],
        used,
    )
    if not (model.inputs and model.outputs and model.nodes):
        raise corrupt("it has no inputs, no outputs or no nodes")
    users: list[MsFile | StoredNode] = [model, *model.nodes]
    for each in users:
        if max(each.inputs + each.outputs, default=0) >= len(model.tensors):
            raise corrupt(f"{each.name!r} uses a tensor beyond the {len(model.tensors)} it has")
    return model


def _node(stored: Mapping[str, Any], used: Schema) -> StoredNode:
    number, fields = stored["primitive"]["number"], stored["primitive"].get("fields", {})
    kind = used.kinds[number] if number < len(used.kinds) else f"operator {number}"
    return StoredNode(stored["name"], kind, stored["inputs"], stored["outputs"], fields)


def _tensor(stored: Mapping[str, Any]) -> Tensor:
    if stored["huffman"] or stored["compression"] or stored["external"] or stored["clusters"]:
        raise _compressed(stored["name"])
    # Float files are full of entries that are not in use.
    is_int8 = stored["data_type"] == schema.INT8
    quantization = tuple(each for each in stored["quantization"] if each["used"] or is_int8)
    kept = ("name", "shape", "data_type", "layout", "role", "data")
    return Tensor(**{key: stored[key] for key in kept}, quantization=quantization)


def serialize(model: MsFile) -> bytes:
    nodes = [
        {
            **vars(node),
            "primitive": {"number": model.schema.kinds.index(node.kind), "fields": node.stated},
        }
        for node in model.nodes
    ]
    everything = {"nodes": range(len(nodes)), "tensors": range(len(model.tensors))}
    root = {
        **vars(model),
        "nodes": nodes,
        "tensors": [vars(tensor) for tensor in model.tensors],
        "subgraphs": [{**vars(model), **everything, "name": "main"}],
    }
    return flatbuffer.write(root, model.schema.root, model.schema.identifier)
