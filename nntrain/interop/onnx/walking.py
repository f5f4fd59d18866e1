"""Going through a graph: each node is folded into a constant, or else becomes layers."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from nntrain.interop.importing import Builder, Const, Tensor, UnsupportedError
from nntrain.interop.onnx.call import Call, Value
from nntrain.interop.onnx.file import DTYPES, File, Node, Slot
from nntrain.interop.onnx.folding import FOLDS, fold
from nntrain.interop.onnx.naming import names_of
from nntrain.interop.onnx.operators import ARITHMETIC, OPERATORS, RELATIONS
from nntrain.interop.onnx.patterns import condensed

_OF_SHAPES = ("Shape", "Size")
_VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Identity", "Slice")
_LARGEST_WEIGHT = 1e3
"""What is added to a tensor and exceeds this is a mask."""


def build(b: Builder, file: File) -> None:
    nodes = needed(condensed(file), file.outputs)
    computed = list(_computed(nodes, file))
    live = {node.output for node in computed}
    b.refuse_unknown(
        (
            (node.operator, node.name or node.output)
            for node in nodes
            if node.operator not in (OPERATORS if node.output in live else FOLDS)
        ),
        known=(),
    )
    walk, names = _Walk(b, file), dict(zip((n.output for n in computed), names_of(computed)))
    batch = _batch_size(file, computed)
    for each in file.inputs:
        b.tensors[each.name] = b.input(each.name, each.shape and (batch, *each.shape[1:]))
    for node in nodes:
        called = names.get(node.output, (node.name or node.output,))
        with b.node(*called, operator=node.operator):
            walk.visit(node)
    for name in file.outputs:
        if name in walk.unrounded:
            raise UnsupportedError(f"rounding for its output {name!r}")
        b.output(name, b.tensors[name])
    b.metadata = {str(entry.key): str(entry.value) for entry in file.model.metadata_props}


def needed(nodes: Sequence[Node], outputs: Collection[str]) -> list[Node]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.outputs):
            wanted.update(slot.name for slot in node.inputs if slot.name)
            kept.append(node)
    return kept[::-1]


def _computed(nodes: Sequence[Node], file: File) -> Iterator[Node]:
    """The nodes that depend on the values of the inputs, not only on their shapes."""
    varying = {each.name for each in file.inputs}
    for node in nodes:
        if node.operator not in _OF_SHAPES and any(slot.name in varying for slot in node.inputs):
            varying.update(filter(None, node.outputs))
            yield node


def _batch_size(file: File, computed: Sequence[Node]) -> int:
    """What shapes are worked out for. Unlike 1, a batch of 2 shows where it goes in a reshape."""
    if fixed := [each.shape[0] for each in file.inputs if any(each.shape[:1])]:
        return fixed[0]
    targets = (n.inputs[1].name for n in computed if n.operator == "Reshape" and n.inputs[1:])
    written = (file.constants[name].reshape(-1)[:1] for name in targets if name in file.constants)
    return 1 if any(first.tolist() == [1] for first in written) else 2


class _Walk:
    def __init__(self, b: Builder, file: File) -> None:
        self.b, self.opset = b, file.opset
        b.tensors |= {name: Const(array) for name, array in file.constants.items()}
        self.weights = {name for name, array in file.constants.items() if array.dtype.kind == "f"}
        self.whole = {each.name for each in file.inputs if each.is_whole}
        self.unrounded: set[str] = set()
        """Fractions that were cast to whole numbers. An embedding truncates them by itself."""
        self.features: set[str] = set()
        """The values that weights have gone into."""

    def visit(self, node: Node) -> None:
        values = [self._value(slot) for slot in node.inputs]
        call = Call(node, values, self.opset, bool(values) and self._is_whole(node.inputs[0].name))
        if node.operator in _OF_SHAPES or not any(isinstance(x, Tensor) for x in values):
            if node.operator not in FOLDS:
                raise UnsupportedError("constants for all inputs")
            results: Sequence[Value] = fold(call, self.b.batch)
            if node.operator == "Identity" and node.inputs[0].name in self.weights:
                self.weights.add(node.output)  # Exporters store equal weights only once.
        else:
            call = self._with_fixed_formulas(call)
            result = OPERATORS[node.operator](self.b, call)
            results = result if isinstance(result, Sequence) else [result]
            self._follow(call)
        self.b.tensors.update(zip(node.outputs, results))

    def _value(self, slot: Slot) -> Value | None:
        if not slot.name:
            return None
        if slot.name not in self.b.tensors:
            raise UnsupportedError(f"{slot.name!r}, a further output of its operator")
        value = self.b.tensors[slot.name]
        return replace(value, key=slot) if slot.name in self.weights else value

    def _is_whole(self, name: str) -> bool:
        value = self.b.tensors.get(name)
        return value.array.dtype.kind != "f" if isinstance(value, Const) else name in self.whole

    def _with_fixed_formulas(self, call: Call) -> Call:
        """Masks and the input's normalization look like weights in a file, but must not train."""
        operator = call.node.operator
        if operator not in (*ARITHMETIC, *RELATIONS, "Where"):
            return call
        learned = operator in ARITHMETIC and any(x.name in self.features for x in call.node.inputs)
        values = [
            Const(x.array)
            if isinstance(x, Const) and not (learned and (np.abs(x.array) < _LARGEST_WEIGHT).all())
            else x
            for x in call.values
        ]
        return replace(call, values=values)

    def _follow(self, call: Call) -> None:
        node = call.node
        has_weights = any(isinstance(x, Const) and x.key and x.ndim > 1 for x in call.values)
        if has_weights or any(slot.name in self.features for slot in node.inputs):
            self.features.update(node.outputs)
        if any(slot.name in self.unrounded for slot in node.inputs):
            if node.operator in _VIEWS:
                self.unrounded.update(node.outputs)
            elif node.operator != "Gather" or isinstance(call[0], Tensor):
                raise UnsupportedError("numbers that are rounded to whole ones")
        if node.operator == "Cast":
            kind = np.dtype(DTYPES[call.get("to")]).kind
            is_whole = kind != "f"
            if kind in "iu" and not call.is_whole:
                self.unrounded.update(node.outputs)
        else:
            typed = node.inputs[1 if node.operator == "Where" else 0]
            is_whole = node.operator in RELATIONS or self._is_whole(typed.name)
        if is_whole:
            self.whole.update(node.outputs)
