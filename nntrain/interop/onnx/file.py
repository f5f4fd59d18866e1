"""An ONNX file, parsed into nodes and arrays. Nothing here knows what an operator means."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nntrain.errors import FormatError, require
from nntrain.graph import Array

OLDEST_OPSET = 7
"""Older files have another rule of broadcasting."""

DTYPES: dict[int, type] = {
    1: np.float32,
    10: np.float16,
    11: np.float64,
    9: np.bool_,
    2: np.uint8,
    3: np.int8,
    4: np.uint16,
    5: np.int16,
    6: np.int32,
    7: np.int64,
    12: np.uint32,
    13: np.uint64,
}


@dataclass(frozen=True)
class Slot:
    """One input of one node. Slots that read the same value are equal."""

    name: str
    node: int = field(compare=False)
    index: int = field(compare=False)


@dataclass(frozen=True)
class ParsedNode:
    operator: str
    name: str
    inputs: tuple[Slot, ...]
    """An input that the file leaves out has an empty name."""
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    metadata: Mapping[str, str] = field(default_factory=dict)

    @property
    def output(self) -> str:
        """The first output that has a name. It identifies the node."""
        return next(filter(None, self.outputs))


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int, ...]
    """A free size is 0."""
    dtype: np.dtype


@dataclass(frozen=True)
class File:
    model: Any
    """The `ModelProto`, with its external data read in."""
    opset: int
    inputs: list[Input]
    outputs: list[str]
    nodes: list[ParsedNode]
    constants: dict[str, Array]
    """Initializers, and the values of `Constant` nodes."""
    dequantized: Mapping[str, ParsedNode] = field(default_factory=dict)
    """The constants that the file stores as integers, each with its `DequantizeLinear`."""


def package() -> Any:
    return require("onnx", "onnx", "an ONNX file")


def load(content: bytes, folder: Path | None) -> File:
    onnx = package()
    from google.protobuf.message import DecodeError

    try:
        model = onnx.ModelProto.FromString(content)
        opset = _opset(model)
        _read_external_data(model, folder)
        return _parsed(model, opset)
    except (DecodeError, ValueError, TypeError, LookupError, OverflowError) as error:
        raise _corrupt(str(error)) from None


def _corrupt(reason: str) -> FormatError:
    return FormatError(f"it is cut short, corrupt, or no ONNX file ({reason}); use another copy")


def _opset(model: Any) -> int:
    versions = [each.version for each in model.opset_import if each.domain in ("", "ai.onnx")]
    if not (model.graph.output and model.opset_import):
        raise _corrupt("it names no operator set" if model.graph.output else "it has no graph")
    if not versions:  # All of its operators are of other domains, and will be refused by name.
        return OLDEST_OPSET
    if versions[0] < OLDEST_OPSET:
        raise FormatError(
            f"it has operator set {versions[0]}, and nntrain reads {OLDEST_OPSET} and later; "
            "raise it with onnx.version_converter"
        )
    return versions[0]


def _read_external_data(model: Any, folder: Path | None) -> None:
    attributes = (attribute.t for node in model.graph.node for attribute in node.attribute)
    for tensor in (*model.graph.initializer, *attributes):
        if tensor.data_location == tensor.EXTERNAL:
            place = {entry.key: entry.value for entry in tensor.external_data}
            size = math.prod(tensor.dims) * np.dtype(_dtype(tensor)).itemsize
            tensor.raw_data = _read(folder, place["location"], int(place.get("offset", 0)), size)
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")


def _read(folder: Path | None, location: str, offset: int, size: int) -> bytes:
    if folder is None:
        raise FormatError(f"its weights are in the file {location!r}; give its path, not its bytes")
    try:
        path = (folder / location).resolve()
    except RuntimeError:  # Links that lead in a circle.
        path = folder
    if not path.is_relative_to(folder.resolve()):
        raise FormatError(
            f"its weights are in {location!r}, which leads outside its folder; "
            "put the model and that file into one folder, as files and not as links"
        )
    if not path.is_file():
        raise FormatError(f"its weights are in {location!r}, which is missing; put that beside it")
    if min(offset, size) < 0 or offset + size > path.stat().st_size:
        raise FormatError(f"its weights in {location!r} are cut short; use another copy")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def type_name(number: int) -> str:
    return package().TensorProto.DataType.Name(number)


def _dtype(tensor: Any) -> type:
    if tensor.data_type not in DTYPES:
        kind = type_name(tensor.data_type)
        raise FormatError(f"{tensor.name!r} is of type {kind}; export the model in float32")
    return DTYPES[tensor.data_type]


def _array(tensor: Any) -> Array:
    _dtype(tensor)
    if tensor.data_location or min(tensor.dims, default=0) < 0:
        raise ValueError(f"{tensor.name!r} has no valid shape or place")
    return package().numpy_helper.to_array(tensor)


def _parsed(model: Any, opset: int) -> File:
    graph = model.graph
    if graph.sparse_initializer:
        raise FormatError("it has sparse initializers; export the model with dense ones")
    constants = {str(tensor.name): _array(tensor) for tensor in graph.initializer}
    nodes = []
    for index, proto in enumerate(graph.node):
        node = _node(proto, index)
        if node.operator == "Constant":
            ((form, value),) = node.attributes.items()
            constants[node.outputs[0]] = _literal(form, value)
        else:
            nodes.append(node)
    inputs = [_input(each) for each in graph.input if each.name not in constants]
    outputs = [str(each.name) for each in graph.output]
    _check_order(nodes, [*constants, *(each.name for each in inputs)], outputs)
    return File(model, opset, inputs, outputs, nodes, constants)


def _literal(form: str, value: Any) -> Array:
    if form in ("sparse_value", "value_string", "value_strings"):
        raise FormatError(f"it has a Constant with a {form}; export the model with dense numbers")
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ValueError("a constant holds no numbers")
    is_listed = not isinstance(value, np.ndarray) and array.dtype.kind == "f"
    return array.astype(np.float32) if is_listed else array


def _node(proto: Any, index: int) -> ParsedNode:
    domain = "" if proto.domain in ("", "ai.onnx") else f"{proto.domain}."
    return ParsedNode(
        f"{domain}{proto.op_type}",
        str(proto.name),
        tuple(Slot(str(name), index, place) for place, name in enumerate(proto.input)),
        tuple(map(str, proto.output)),
        {str(attribute.name): _attribute(attribute) for attribute in proto.attribute},
        {str(entry.key): str(entry.value) for entry in proto.metadata_props},
    )


def _attribute(proto: Any) -> Any:
    if proto.type == proto.TENSOR:
        return _array(proto.t)
    value = package().helper.get_attribute_value(proto)
    return value.decode() if isinstance(value, bytes) else value


def _input(proto: Any) -> Input:
    tensor = proto.type.tensor_type
    if tensor.elem_type not in DTYPES or not tensor.HasField("shape"):
        lacked = tensor.elem_type and tensor.elem_type not in DTYPES
        what = f"of type {type_name(tensor.elem_type)}" if lacked else "no array with a shape"
        raise FormatError(f"its input {proto.name!r} is {what}; export it as an array of float32")
    shape = tuple(max(dimension.dim_value, 0) for dimension in tensor.shape.dim)
    return Input(str(proto.name), shape, np.dtype(DTYPES[tensor.elem_type]))


def _check_order(nodes: Iterable[ParsedNode], given: Iterable[str], outputs: Iterable[str]) -> None:
    """Check that each value is written once, before it is read, so the graph has no cycle."""
    known = {"", *given}
    for node in nodes:
        if unknown := [slot.name for slot in node.inputs if slot.name not in known]:
            raise ValueError(f"{node.operator} reads {unknown[0]!r}, which nothing before it makes")
        if not any(node.outputs) or known.intersection(filter(None, node.outputs)):
            raise ValueError(f"{node.operator} {node.name!r} has no output of its own")
        known.update(node.outputs)
    if unknown := [name for name in outputs if not name or name not in known]:
        raise ValueError(f"nothing makes its output {unknown[0]!r}")
