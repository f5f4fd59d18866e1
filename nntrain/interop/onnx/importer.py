"""Imports the graph of an ONNX file. Each node is folded into a constant or becomes layers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nntrain.interop.importing import Builder, Const, Operand, Tensor, UnsupportedError, converters
from nntrain.interop.importing.node import convert, live_nodes
from nntrain.interop.onnx.file import DTYPES, File, ParsedNode, Slot
from nntrain.interop.onnx.folding import FOLDABLE, fold
from nntrain.interop.onnx.naming import names_of
from nntrain.interop.onnx.node import OnnxNode
from nntrain.interop.onnx.operators import ARITHMETIC, OPERATORS, RELATIONS
from nntrain.interop.onnx.patterns import fuse_patterns

_SHAPE_QUERIES = ("Shape", "Size")
_VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Identity", "Slice")
_LARGEST_WEIGHT = 1e3
"""A constant operand with a value this large is taken for a mask, and not for a weight."""


def build(b: Builder, file: File) -> None:
    nodes = fuse_patterns(file)
    edges = (([slot.name for slot in node.inputs if slot.name], node.outputs) for node in nodes)
    nodes = [nodes[index] for index in live_nodes(edges, file.outputs)]
    computed = list(_computed(nodes, file))
    names = dict(zip((node.output for node in computed), names_of(computed)))
    unknown = (
        (node.operator, node.name or node.output)
        for node in nodes
        if node.operator not in (OPERATORS if node.output in names else FOLDABLE)
    )
    b.refuse_unknown(unknown, known=())
    importer, batch = _GraphImporter(b, file), _batch_size(file, computed)
    for each in file.inputs:
        b.tensors[each.name] = b.input(each.name, each.shape and (batch, *each.shape[1:]))
    for node in nodes:
        with b.node(*names.get(node.output, [node.name or node.output]), operator=node.operator):
            importer.visit(node)
    for name in file.outputs:
        if name in importer.unrounded:
            raise UnsupportedError(f"rounding for its output {name!r}")
        b.output(name, b.tensors[name])
    b.metadata = {str(entry.key): str(entry.value) for entry in file.model.metadata_props}


def _computed(nodes: Sequence[ParsedNode], file: File) -> Iterator[ParsedNode]:
    """The nodes that depend on the values of the inputs, not only on their shapes."""
    varying = {each.name for each in file.inputs}
    for node in nodes:
        if node.operator not in _SHAPE_QUERIES and any(
            slot.name in varying for slot in node.inputs
        ):
            varying.update(filter(None, node.outputs))
            yield node


def _batch_size(file: File, computed: Sequence[ParsedNode]) -> int:
    """Choose the batch size of the shapes. Unlike 1, a 2 can be traced through a reshape."""
    if fixed := [each.shape[0] for each in file.inputs if any(each.shape[:1])]:
        return fixed[0]
    targets = (n.inputs[1].name for n in computed if n.operator == "Reshape" and n.inputs[1:])
    written = (file.constants[name].reshape(-1)[:1] for name in targets if name in file.constants)
    return 1 if any(first.tolist() == [1] for first in written) else 2


def _is_mask(x: Operand) -> bool:
    return isinstance(x, Const) and not (np.abs(x.array) < _LARGEST_WEIGHT).all()


class _GraphImporter:
    """Imports the nodes in order, and tracks what an ONNX file does not say about each value."""

    def __init__(self, b: Builder, file: File) -> None:
        self.b, self.opset = b, file.opset
        b.tensors |= {name: Const(array) for name, array in file.constants.items()}
        self.weights = {name for name, array in file.constants.items() if array.dtype.kind == "f"}
        self.integers = {each.name for each in file.inputs if each.is_integer}
        self.unrounded: set[str] = set()
        """The floats that were cast to integers. Only an embedding, which truncates, may read them.
        """
        self.features: set[str] = set()
        """The values that depend on a weight."""

    def visit(self, parsed: ParsedNode) -> None:
        inputs = [self._operand(slot) for slot in parsed.inputs]
        is_integer = bool(inputs) and self._is_integer(parsed.inputs[0].name)
        node = OnnxNode(parsed, inputs, self.opset, is_integer)
        if node.kind in _SHAPE_QUERIES or not any(isinstance(x, Tensor) for x in inputs):
            convert(self.b, node, fold, strict=False)
            if node.kind == "Identity" and parsed.inputs[0].name in self.weights:
                self.weights.add(parsed.output)  # Exporters store equal weights only once.
        else:
            self._freeze_constants(parsed, node)
            convert(self.b, node, OPERATORS[node.kind], strict=False)
            self._track_outputs(parsed, node)

    def _operand(self, slot: Slot) -> Operand | None:
        if not slot.name:
            return None
        if slot.name not in self.b.tensors:
            raise UnsupportedError(f"{slot.name!r}, a further output of its operator")
        value = self.b.tensors[slot.name]
        return replace(value, key=slot) if slot.name in self.weights else value

    def _is_integer(self, name: str) -> bool:
        value = self.b.tensors.get(name)
        return value.array.dtype.kind != "f" if isinstance(value, Const) else name in self.integers

    def _freeze_constants(self, parsed: ParsedNode, node: OnnxNode) -> None:
        """Masks and the input's normalization look like weights in a file, but must not train."""
        if node.kind not in (*ARITHMETIC, *RELATIONS, "Where"):
            return
        trains = node.kind in ARITHMETIC and any(x.name in self.features for x in parsed.inputs)
        node.inputs = [
            x if trains and not _is_mask(x) else converters.frozen(x) for x in node.operands
        ]

    def _track_outputs(self, parsed: ParsedNode, node: OnnxNode) -> None:
        has_weights = any(isinstance(x, Const) and x.key and x.ndim > 1 for x in node.inputs)
        if has_weights or any(slot.name in self.features for slot in parsed.inputs):
            self.features.update(parsed.outputs)
        if any(slot.name in self.unrounded for slot in parsed.inputs):
            if node.kind in _VIEWS:
                self.unrounded.update(parsed.outputs)
            elif node.kind != "Gather" or isinstance(node.operand(0), Tensor):
                raise UnsupportedError("numbers that are rounded to whole ones")
        if node.kind == "Cast":
            kind = np.dtype(DTYPES[node.get("to")]).kind
            is_integer = kind != "f"
            if kind in "iu" and not node.is_integer:
                self.unrounded.update(parsed.outputs)
        else:
            typed = parsed.inputs[1 if node.kind == "Where" else 0]
            is_integer = node.kind in RELATIONS or self._is_integer(typed.name)
        if is_integer:
            self.integers.update(parsed.outputs)
