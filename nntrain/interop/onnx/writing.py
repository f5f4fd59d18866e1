"""Writing trained weights, and the sizes of a new input or head, into the original ONNX file."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nntrain.errors import FormatError, note
from nntrain.graph import Array
from nntrain.graph.traversal import reachable
from nntrain.interop.exporting.operators import ARITHMETIC
from nntrain.interop.importing import Part, Tensor, Tuned
from nntrain.interop.importing.writing import WeightUse
from nntrain.interop.onnx.file import File, Slot, package
from nntrain.interop.onnx.node import OnnxNode
from nntrain.interop.onnx.qdq import requantized
from nntrain.interop.scaling import PortScaling

LARGEST_FILE = 2**31 - 1


def write_back(file: File, tuned: Tuned) -> bytes:
    editor = _Editor(file.model.graph)
    _put_weights(editor, file, tuned)
    _remove_rounding(editor, file, tuned)
    if tuned.reshaped:
        _put_shapes(editor, file, tuned.tensors)
    editor.remove_dead_code()
    _put_metadata(file.model, tuned.metadata)
    for port, _ in tuned.scalings:
        _add_scaling(editor, port, tuned.tensors[port.name])
    if sum(x.nbytes for x in file.constants.values()) > LARGEST_FILE:
        raise FormatError("an ONNX file holds 2 GB at most; save the model as .safetensors")
    return file.model.SerializeToString()


class _Editor:
    """Replaces a graph's constants, whether they are initializers or are computed by nodes."""

    def __init__(self, graph: Any) -> None:
        self.graph, self.onnx = graph, package()
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}
        self.readers = Counter(name for node in graph.node for name in node.input)
        self.readers.update(each.name for each in graph.output)
        self.names = {*self.initializers, *self.readers, *(x for n in graph.node for x in n.output)}
        self.replaced: set[str] = set()

    def unique_name(self, stem: str) -> str:
        name = next(x for n in itertools.count(1) if (x := f"{stem}_{n}") not in self.names)
        self.names.add(name)
        return name

    def add(self, stem: str, array: Array) -> str:
        name = self.unique_name(stem)
        self.graph.initializer.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def put(self, slots: Sequence[Slot], array: Array) -> None:
        """Make these slots, which all read one value, read `array`. Other readers keep the old."""
        name = slots[0].name
        if name in self.initializers and self.readers[name] == len(slots):
            self.initializers[name].CopyFrom(self.onnx.numpy_helper.from_array(array, name))
            for listed in self.graph.input:  # Old files list their initializers as inputs.
                if listed.name == name:
                    _resize(listed, array.shape)
            return
        new = self.add(name, array)
        for slot in slots:
            self.graph.node[slot.node].input[slot.index] = new
        self.readers[name] -= len(slots)
        self.replaced.add(name)

    def remove_dead_code(self) -> None:
        """Remove what only served the replaced values. Other unused nodes stay as they were."""
        inputs = {y: node.input for node in self.graph.node for y in node.output if y}
        candidates = reachable(self.replaced, lambda name: inputs.get(name, ())) - {""}
        others = (node for node in self.graph.node if candidates.isdisjoint(node.output))
        roots = [*(y.name for y in self.graph.output), *(y for n in others for y in n.output)]
        live = reachable(filter(None, roots), lambda name: inputs.get(name, ())) - {""}
        _remove(self.graph.node, lambda node: live.isdisjoint(node.output))
        dead = (candidates - live).intersection(self.initializers)
        for entries in (self.graph.initializer, self.graph.input):
            _remove(entries, lambda each: each.name in dead)


def _remove(entries: Any, unwanted: Callable[[Any], bool]) -> None:
    for index in reversed(range(len(entries))):
        if unwanted(entries[index]):
            del entries[index]


def _put_weights(editor: _Editor, file: File, tuned: Tuned) -> None:
    by_value: defaultdict[Any, list[WeightUse]] = defaultdict(list)
    for use in _with_parts_joined(tuned):
        by_value[use.key].append(use)
    for key, uses in by_value.items():
        if any(use.changed for use in uses):
            dtype = tuned.tensors[key.name].array.dtype
            groups, node = _grouped_by_value(uses), file.dequantized.get(key.name)
            if node and len(groups) == 1 and len(groups[0][0]) == editor.readers[key.name]:
                is_kept = uses[0].layer not in tuned.unrounded
                if is_kept and (stored := requantized(file, node, groups[0][1])) is not None:
                    editor.put(node.inputs[:1], stored)
                    continue
            for slots, array in groups:
                editor.put(slots, array.astype(dtype, copy=False))


def _remove_rounding(editor: _Editor, file: File, tuned: Tuned) -> None:
    """Behind a new head the file's ranges no longer hold, so that part stays in float32."""
    stale = {
        node.output
        for node in file.nodes
        if node.operator == "QuantizeLinear"
        and isinstance(y := tuned.tensors.get(node.output), Tensor)
        and y.source.layer in tuned.unrounded
    }
    if outputs := stale.intersection(file.outputs):
        raise FormatError(
            f"its output {min(outputs)!r} holds integers with the old head's scale; "
            "save the model as .safetensors, and convert that"
        )
    for node in editor.graph.node:
        if not stale.isdisjoint([*node.output, *node.input[:1]]):
            editor.replaced.update(node.input[1:])
            node.op_type = "Identity"
            del node.input[1:], node.attribute[:]
    if stale:
        del editor.graph.value_info[:]
        note("the layers that were not trained within the file's ranges are written in float32")


def _with_parts_joined(tuned: Tuned) -> list[WeightUse]:
    """Merge the weights that are parts of one constant into a single use of that constant."""
    wholes: dict[tuple[int, int], WeightUse] = {}
    for use in tuned.weights:
        if isinstance(use.key, Part) and use.changed:
            slot = use.key.whole
            others = wholes.get((slot.node, slot.index), use).array
            array = np.where(use.array == tuned.tensors[slot.name].array, others, use.array)
            wholes[slot.node, slot.index] = use._replace(key=slot, array=array)
    return [*(use for use in tuned.weights if not isinstance(use.key, Part)), *wholes.values()]


def _grouped_by_value(uses: Sequence[WeightUse]) -> list[tuple[list[Slot], Array]]:
    """Group the slots that read a constant by the value that training gave it."""
    groups: list[tuple[list[Slot], Array]] = []
    seen: dict[tuple[int, int], WeightUse] = {}
    for use in uses:
        slot = use.key
        assert isinstance(slot, Slot)
        if (other := seen.setdefault((slot.node, slot.index), use)) is not use:
            use.check_agrees(other)
        elif same := next((x for x, array in groups if np.array_equal(array, use.array)), None):
            same.append(slot)
        else:
            groups.append(([slot], use.array))
    return groups


def _put_shapes(editor: _Editor, file: File, tensors: Mapping[str, Any]) -> None:
    del editor.graph.value_info[:]
    for each in (*editor.graph.input, *editor.graph.output):
        if isinstance(tensor := tensors.get(each.name), Tensor):
            _resize(each, tensor.shape, tensor.batch_axis)
    for node in file.nodes:
        if node.operator == "Reshape" and isinstance(y := tensors.get(node.output), Tensor):
            written = OnnxNode(
                node, [tensors[x.name] for x in node.inputs], file.opset
            ).target_shape()
            if any(old not in (-1, new) for old, new in zip(written, y.shape)):
                shape = [-1 if axis == y.batch_axis else n for axis, n in enumerate(y.shape)]
                editor.put(node.inputs[1:], np.array(shape, np.int64))


def _resize(value: Any, shape: Sequence[int], batch_axis: int = -1) -> None:
    """Set the declared sizes but the batch's. Those that the file leaves free stay free."""
    for axis, (dimension, size) in enumerate(zip(value.type.tensor_type.shape.dim, shape)):
        if dimension.dim_value > 0 and axis != batch_axis:
            dimension.dim_value = size


def _put_metadata(model: Any, changes: Mapping[str, str | None]) -> None:
    _remove(model.metadata_props, lambda entry: entry.key in changes)
    for key, text in changes.items():
        if text:
            model.metadata_props.add(key=key, value=text)


def _add_scaling(editor: _Editor, port: PortScaling, tensor: Tensor) -> None:
    """Insert the scaling after an input or before an output. The port keeps its name."""
    graph, helper = editor.graph, editor.onnx.helper
    declared = next(each for each in (*graph.input, *graph.output) if each.name == port.name)
    dtype = helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
    if dtype.kind != "f":
        raise FormatError(f"{port.name!r} holds whole numbers; train without standardizing it")
    inner, between = editor.unique_name(port.name), editor.unique_name(port.name)
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [inner if name == port.name else name for name in names]
    chain = (port.name, between, inner) if port.is_input else (inner, between, port.name)
    for index, (kind, x) in enumerate(port.steps(dtype).items()):
        x = x.reshape(((1,) * tensor.ndim + x.shape)[x.ndim :])
        if tensor.batch_axis > 0:
            x = np.moveaxis(x, 0, tensor.batch_axis)
        constant = editor.add(port.name, x)
        node = helper.make_node(ARITHMETIC[kind], [chain[index], constant], [chain[index + 1]])
        graph.node.insert(index if port.is_input else len(graph.node), node)
