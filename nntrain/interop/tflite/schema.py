"""A TFLite file as the objects of LiteRT's schema, and the edits that we make to them."""

import io
import struct
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nntrain.errors import FormatError, require
from nntrain.graph import Array, Shape

tfl: Any = require("ai_edge_litert.schema_py_generated", "tflite", "a TFLite file")
flatbuffers: Any = require("flatbuffers", "tflite", "a TFLite file")

IDENTIFIER = b"TFL3"
OUR_DESCRIPTION = "nntrain"
"""The first word of an exported model's description."""
ABSENT = -1
"""The tensor number of an optional input that is left out."""


def _names(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


_OPERATORS, _TYPES = _names(tfl.BuiltinOperator), _names(tfl.TensorType)
_DTYPES = {
    getattr(tfl.TensorType, name.upper()): np.dtype(name)
    for name in (
        "float16",
        "float32",
        "float64",
        "bool",
        "uint8",
        "int8",
        "int16",
        "int32",
        "int64",
    )
}
TYPE_OF = {dtype: number for number, dtype in _DTYPES.items()}


class _AligningBuilder(flatbuffers.Builder):  # type: ignore[misc]
    def CreateNumpyVector(self, x: Array) -> int:
        # The schema asks for it and microcontrollers need it, but its Python code leaves it out.
        if x.dtype == np.uint8:
            self.Prep(16, x.nbytes)
        return super().CreateNumpyVector(x)


@contextmanager
def corruption_refused() -> Iterator[None]:
    """Report as corruption the errors that the schema's unchecked code raises on a bad offset."""
    try:
        yield
    except (struct.error, ValueError, TypeError, LookupError, OverflowError) as error:
        raise FormatError(f"it is cut short or corrupt ({error}); use another copy") from None


class Flat:
    """A model and its main graph. Tensors are known by their numbers in that graph."""

    def __init__(self, model: Any = None) -> None:
        self.model = model or tfl.ModelT(3, [], [tfl.SubGraphT()], buffers=[tfl.BufferT()])
        self.graph = self.model.subgraphs[0]
        self.tensors: list[Any] = self.graph.tensors or []
        self.operators: list[Any] = self.graph.operators or []
        self.graph.tensors, self.graph.operators = self.tensors, self.operators
        for each in (self.graph, *self.operators):
            each.inputs, each.outputs = numbers(each.inputs), numbers(each.outputs)

    @staticmethod
    def parse(content: bytes) -> "Flat":
        if content[4:8] != IDENTIFIER:
            raise FormatError(
                "it is not a TFLite file: it lacks the identifier TFL3; check the path"
            )
        with corruption_refused():
            flat = Flat(tfl.ModelT.InitFromPackedBuf(content, 0))
            for buffer in flat.model.buffers:
                if buffer.offset > 1:  # The data lies behind the flatbuffer.
                    buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
            for code in flat.model.operatorCodes or []:
                code.builtinCode = max(code.builtinCode, code.deprecatedBuiltinCode)
            flat._check()
        return flat

    def _check(self) -> None:
        for operator in self.operators:
            self.kind(operator)
            if not operator.outputs or ABSENT in operator.outputs:
                raise ValueError("an operator has no output")
        if ABSENT in self.graph.inputs + self.graph.outputs:
            raise ValueError("an input or output is missing")
        for each in (self.graph, *self.operators):
            if not all(ABSENT <= n < len(self.tensors) for n in each.inputs + each.outputs):
                raise ValueError("it names a tensor that it lacks")
        if not all(tensor.buffer < len(self.model.buffers) for tensor in self.tensors):
            raise ValueError("it names a buffer that it lacks")

    def pack(self) -> bytes:
        builder = _AligningBuilder(1024)
        builder.Finish(self.model.Pack(builder), IDENTIFIER)
        return bytes(builder.Output())

    def kind(self, operator: Any) -> str:
        code = self.model.operatorCodes[operator.opcodeIndex]
        if code.builtinCode == tfl.BuiltinOperator.CUSTOM:
            return f"CUSTOM {text(code.customCode)}"
        return _OPERATORS.get(code.builtinCode, f"number {code.builtinCode}")

    def name(self, tensor: int) -> str:
        return text(self.tensors[tensor].name)

    def shape(self, tensor: int) -> Shape:
        return tuple(numbers(self.tensors[tensor].shape))

    def dtype(self, tensor: int) -> np.dtype[Any]:
        return self.dtype_of(self.tensors[tensor])

    @staticmethod
    def dtype_of(tensor: Any) -> np.dtype[Any]:
        if (number := tensor.type) not in _DTYPES:
            raise FormatError(
                f"its tensor {text(tensor.name)!r} has the type {_TYPES.get(number, number)}, "
                "which nntrain lacks; export the model in float32 or int8"
            )
        return _DTYPES[number]

    def data(self, tensor: int) -> Array | None:
        """A constant's values as they are stored. None for any other tensor."""
        data = None if tensor == ABSENT else self.model.buffers[self.tensors[tensor].buffer].data
        if data is None or not len(data):
            return None
        if self.tensors[tensor].sparsity:
            raise FormatError("it has sparse weights, which nntrain lacks; export it without those")
        try:
            return data.view(self.dtype(tensor)).reshape(self.shape(tensor))
        except ValueError:
            message = f"its tensor {self.name(tensor)!r} is cut short or corrupt; use another copy"
            raise FormatError(message) from None

    def add_buffer(self, content: bytes) -> int:
        self.model.buffers.append(tfl.BufferT(np.frombuffer(content, np.uint8)))
        return len(self.model.buffers) - 1

    def add_tensor(self, name: str, shape: Shape, dtype: np.dtype[Any]) -> int:
        """A size of -1 is free, and is 1 until the caller resizes the inputs."""
        signature = list(shape) if -1 in shape else None
        sizes = [abs(size) for size in shape]
        self.tensors.append(tfl.TensorT(sizes, TYPE_OF[dtype], name=name, shapeSignature=signature))
        return len(self.tensors) - 1

    def add_constant(self, name: str, array: Array) -> int:
        tensor = self.add_tensor(name, array.shape, array.dtype)
        self.tensors[tensor].buffer = self.add_buffer(array.tobytes())
        return tensor

    def operator(self, kind: str, inputs: Sequence[int], output: int, options: Any = None) -> Any:
        """A new operator, which the caller puts in its place."""
        codes, number = self.model.operatorCodes, getattr(tfl.BuiltinOperator, kind)
        if number not in (known := [code.builtinCode for code in codes]):
            known.append(number)
            old = min(number, tfl.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
            codes.append(tfl.OperatorCodeT(deprecatedBuiltinCode=old, builtinCode=number))
        table = getattr(tfl.BuiltinOptions, type(options).__name__[:-1]) if options else 0
        return tfl.OperatorT(known.index(number), list(inputs), [output], table, options)

    def add_signature(self) -> None:
        """Add the default signature, whose arguments have the names of the tensors."""
        inputs, outputs = (
            [tfl.TensorMapT(self.name(tensor), tensor) for tensor in side]
            for side in (self.graph.inputs, self.graph.outputs)
        )
        self.model.signatureDefs = [tfl.SignatureDefT(inputs, outputs, "serving_default")]

    def move_ends(self, inputs: list[int], outputs: list[int]) -> None:
        """Make other tensors the inputs and outputs, in the signatures too."""
        places = dict(zip(self.graph.inputs + self.graph.outputs, inputs + outputs))
        for entry in self.signature_entries():
            entry.tensorIndex = places[entry.tensorIndex]
        self.graph.inputs, self.graph.outputs = inputs, outputs

    def drop_unused(self) -> None:
        """Remove the tensors, and empty the buffers, that edits have left behind."""
        users = (self.graph, *self.operators)
        kept = sorted({n for each in users for n in each.inputs + each.outputs} - {ABSENT})
        places = {ABSENT: ABSENT, **{old: new for new, old in enumerate(kept)}}
        self.tensors[:] = [self.tensors[old] for old in kept]
        for each in users:
            each.inputs = [places[n] for n in each.inputs]
            each.outputs = [places[n] for n in each.outputs]
        for entry in self.signature_entries():
            entry.tensorIndex = places[entry.tensorIndex]
        holders = [x for graph in self.model.subgraphs for x in graph.tensors or []]
        used = {each.buffer for each in (*holders, *(self.model.metadata or []))}
        for number, buffer in enumerate(self.model.buffers):
            # The quantizer would take an empty vector for a constant.
            if number not in used or not np.size(buffer.data):
                buffer.data = None

    def signature_entries(self) -> list[Any]:
        signatures = [each for each in self.model.signatureDefs or [] if not each.subgraphIndex]
        return [entry for s in signatures for entry in (*(s.inputs or []), *(s.outputs or []))]


def with_attachments(content: bytes, original: bytes) -> bytes:
    """Append the original's ZIP archive, in which apps look for labels and vocabularies."""
    if not zipfile.is_zipfile(io.BytesIO(original)):
        return content
    joined = io.BytesIO(content)
    with zipfile.ZipFile(io.BytesIO(original)) as old, zipfile.ZipFile(joined, "a") as new:
        for member in old.infolist():
            new.writestr(member, old.read(member))
    return joined.getvalue()


def numbers(vector: Any) -> list[int]:
    return [] if vector is None else [int(number) for number in vector]


def text(stored: bytes | str | None) -> str:
    return stored.decode(errors="replace") if isinstance(stored, bytes) else stored or ""
