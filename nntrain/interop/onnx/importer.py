"""Imports the graph of an ONNX file. Each node is folded into a constant or becomes layers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nntrain.errors import Error, FormatError
from nntrain.interop.importing import Builder, Const, Operand, Tensor, converters
from nntrain.interop.importing.errors import AcrossSamplesError, UnsupportedError
from nntrain.interop.importing.node import convert, live_nodes
from nntrain.interop.importing.options import OptionError
from nntrain.interop.onnx.batch import add_inputs, batch_axes, note_moved_batch
from nntrain.interop.onnx.elementwise import ARITHMETIC
from nntrain.interop.onnx.file import File, ParsedNode, Slot
from nntrain.interop.onnx.folding import FOLDABLE, fold
from nntrain.interop.onnx.masks import AttentionMasks
from nntrain.interop.onnx.naming import names_of
from nntrain.interop.onnx.node import RELATIONS, OnnxNode
from nntrain.interop.onnx.operators import OPERATORS
from nntrain.interop.onnx.patterns import fuse_patterns
from nntrain.interop.onnx.qdq import levels_of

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
    errors: list[Error] = []
    for axis in batch_axes(file, computed):
        try:
            add_inputs(b, file, computed, axis)
            return _GraphImporter(b, file, nodes, has_batch=axis is not None).run(names)
        except (FormatError, OptionError) as error:
            errors.append(error)
            b.clear()
    # That samples would mix says only that the axis was not the batch. Other errors say more.
    raise min(errors, key=lambda error: isinstance(error.__cause__ or error, AcrossSamplesError))


def _value_inputs(node: ParsedNode) -> Sequence[Slot]:
    """The inputs whose values count, and not only their shape or their type."""
    return node.inputs[: {"Shape": 0, "Size": 0, "CastLike": 1}.get(node.operator)]


def _computed(nodes: Sequence[ParsedNode], file: File) -> Iterator[ParsedNode]:
    """The nodes that depend on the values of the model's inputs."""
    varying = {each.name for each in file.inputs}
    for node in nodes:
        if any(slot.name in varying for slot in _value_inputs(node)):
            varying.update(filter(None, node.outputs))
            yield node


def _is_mask(x: Operand) -> bool:
    return isinstance(x, Const) and not (np.abs(x.array) < _LARGEST_WEIGHT).all()


class _GraphImporter:
    """Imports the nodes in order, and tracks what an ONNX file does not say about each value."""

    def __init__(
        self, b: Builder, file: File, nodes: Sequence[ParsedNode], has_batch: bool
    ) -> None:
        self.b, self.file, self.nodes, self.has_batch = b, file, nodes, has_batch
        b.tensors |= {n: Const(x, levels=levels_of(file, n)) for n, x in file.constants.items()}
        self.weights = {name for name, array in file.constants.items() if array.dtype.kind == "f"}
        self.dtypes = {each.name: each.dtype for each in file.inputs}
        self.needed = {*file.outputs, *(slot.name for node in nodes for slot in node.inputs)}
        self.needed.discard("")
        self.masks = AttentionMasks(nodes)
        self.features: set[str] = set()
        """The values that depend on a weight."""

    def run(self, names: Mapping[str, Sequence[str]]) -> None:
        b = self.b
        for node in self.nodes:
            own = names.get(node.output, [node.name or node.output])
            with b.node(*own, operator=node.operator):
                self._visit(node)
        for name in self.file.outputs:
            b.output(name, b.tensors[name])
            note_moved_batch(b, name, b.tensors[name])
        if any(each.dtype == np.float64 for each in self.file.inputs):
            b.notes.append("the file computes in float64, and the model in float32")
        b.metadata = {str(entry.key): str(entry.value) for entry in self.file.model.metadata_props}

    def _visit(self, parsed: ParsedNode) -> None:
        tensors = self.b.tensors
        inputs = [self._operand(slot) for slot in parsed.inputs]
        dtypes = [self._dtype(slot.name) for slot in parsed.inputs]
        node = OnnxNode(parsed, inputs, self.file.opset, dtypes)
        node.used = self.needed
        if any(isinstance(tensors.get(slot.name), Tensor) for slot in _value_inputs(parsed)):
            self._freeze_constants(parsed, node)
            self.masks.make_finite(parsed, node)
            converter = self.masks.converter(parsed) or OPERATORS[node.kind]
            convert(self.b, node, converter, strict=False)
            self._track_outputs(parsed, node)
        else:
            convert(self.b, node, fold, strict=False)
            if node.kind == "Identity" and parsed.inputs[0].name in self.weights:
                self.weights.add(parsed.output)  # Exporters store equal weights only once.
        node.refuse_unread_attributes()
        for name in filter(None, parsed.outputs):
            if name in self.needed and name not in tensors:
                raise UnsupportedError(f"its further output {name!r}")
            if not self.has_batch and isinstance(tensors.get(name), Tensor):
                tensors[name] = tensors[name].without_batch()

    def _operand(self, slot: Slot) -> Operand | None:
        if not slot.name:
            return None
        value = self.b.tensors[slot.name]
        return replace(value, key=slot) if slot.name in self.weights else value

    def _dtype(self, name: str) -> np.dtype:
        value = self.b.tensors.get(name)
        return value.array.dtype if isinstance(value, Const) else np.dtype(self.dtypes.get(name))

    def _freeze_constants(self, parsed: ParsedNode, node: OnnxNode) -> None:
        """Masks and the input's normalization look like weights in a file, but must not train."""
        if node.kind == "Attention" and node.has_input(3):
            node.inputs = [*node.inputs[:3], converters.frozen(node.operand(3)), *node.inputs[4:]]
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
        self.dtypes |= dict.fromkeys(parsed.outputs, node.dtype)
