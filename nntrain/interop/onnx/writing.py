"""The original file with the trained weights, and with the sizes of a new input or head."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nntrain.data import Preprocessing
from nntrain.errors import FormatError
from nntrain.graph import Array
from nntrain.interop.importing import Part, Tensor, Tuned
from nntrain.interop.importing.writing import Use
from nntrain.interop.onnx.call import Call
from nntrain.interop.onnx.file import File, Slot, package

LARGEST_FILE = 2**31 - 1


def write_back(file: File, tuned: Tuned) -> bytes:
    editor = _Editor(file.model.graph)
    _put_weights(editor, tuned)
    if tuned.reshaped:
        _put_shapes(editor, file, tuned.tensors)
    editor.sweep()
    _put_metadata(file.model, tuned.metadata)
    if preprocessing := tuned.contents.preprocessing:
        _put_scaling(editor, file, tuned, preprocessing)
    if sum(x.nbytes for x in file.constants.values()) > LARGEST_FILE:
        raise FormatError("an ONNX file holds 2 GB at most; save the model as .safetensors")
    return file.model.SerializeToString()


class _Editor:
    """Changes a graph's constants, however its nodes come by them."""

    def __init__(self, graph: Any) -> None:
        self.graph, self.onnx = graph, package()
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}
        self.readers = Counter(name for node in graph.node for name in node.input)
        self.readers.update(each.name for each in graph.output)
        self.names = {*self.initializers, *self.readers, *(x for n in graph.node for x in n.output)}
        self.left: set[str] = set()

    def fresh(self, stem: str) -> str:
        name = next(x for n in itertools.count(1) if (x := f"{stem}_{n}") not in self.names)
        self.names.add(name)
        return name

    def add(self, stem: str, array: Array) -> str:
        name = self.fresh(stem)
        self.graph.initializer.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def put(self, slots: Sequence[Slot], array: Array) -> None:
        """Make some readers of one value read an array, and leave its other readers as they are."""
        name = slots[0].name
        if name in self.initializers and self.readers[name] == len(slots):
            self.initializers[name].CopyFrom(self.onnx.numpy_helper.from_array(array, name))
            for listed in self.graph.input:  # Old files list their initializers as inputs.
                if listed.name == name:
                    _resize(listed, array.shape, 0)
            return
        new = self.add(name, array)
        for slot in slots:
            self.graph.node[slot.node].input[slot.index] = new
        self.readers[name] -= len(slots)
        self.left.add(name)

    def sweep(self) -> None:
        """Remove what has lost its last reader."""
        for index in reversed(range(len(self.graph.node))):
            node = self.graph.node[index]
            if self.left.intersection(node.output) and not any(
                self.readers[x] for x in node.output
            ):
                self.readers.subtract(node.input)
                self.left.update(node.input)
                del self.graph.node[index]
        gone = {name for name in self.left if name in self.initializers and not self.readers[name]}
        for listing in (self.graph.initializer, self.graph.input):
            _remove(listing, lambda each: each.name in gone)


def _remove(listing: Any, unwanted: Callable[[Any], bool]) -> None:
    for index in reversed(range(len(listing))):
        if unwanted(listing[index]):
            del listing[index]


def _put_weights(editor: _Editor, tuned: Tuned) -> None:
    by_value: defaultdict[Any, list[Use]] = defaultdict(list)
    for use in _with_parts_joined(tuned):
        by_value[use.key].append(use)
    for key, uses in by_value.items():
        if any(use.changed for use in uses):
            dtype = tuned.tensors[key.name].array.dtype
            for slots, array in _by_array(uses):
                editor.put(slots, array.astype(dtype, copy=False))


def _with_parts_joined(tuned: Tuned) -> list[Use]:
    """Each part comes as the whole constant, in which it alone has changed."""
    wholes: dict[tuple[int, int], Use] = {}
    for use in tuned.weights:
        if isinstance(use.key, Part) and use.changed:
            slot = use.key.whole
            others = wholes.get((slot.node, slot.index), use).array
            array = np.where(use.array == tuned.tensors[slot.name].array, others, use.array)
            wholes[slot.node, slot.index] = use._replace(key=slot, array=array)
    return [*(use for use in tuned.weights if not isinstance(use.key, Part)), *wholes.values()]


def _by_array(uses: Sequence[Use]) -> list[tuple[list[Slot], Array]]:
    """The readers of a constant, in groups whose layers have trained it alike."""
    groups: list[tuple[list[Slot], Array]] = []
    seen: dict[tuple[int, int], Use] = {}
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
            _resize(each, tensor.shape, 1)
    for node in file.nodes:
        if node.operator == "Reshape" and isinstance(y := tensors.get(node.output), Tensor):
            written = Call(node, [tensors[x.name] for x in node.inputs], file.opset).target_shape()
            if any(old not in (-1, new) for old, new in zip(written, y.shape)):
                shape = [-1 if axis == y.batch_axis else n for axis, n in enumerate(y.shape)]
                editor.put(node.inputs[1:], np.array(shape, np.int64))


def _resize(value: Any, shape: Sequence[int], start: int) -> None:
    """Sizes that the file leaves free stay free."""
    for dimension, size in list(zip(value.type.tensor_type.shape.dim, shape))[start:]:
        if dimension.dim_value > 0:
            dimension.dim_value = size


def _put_metadata(model: Any, changes: Mapping[str, str | None]) -> None:
    _remove(model.metadata_props, lambda entry: entry.key in changes)
    for key, text in changes.items():
        if text:
            model.metadata_props.add(key=key, value=text)


def _put_scaling(editor: _Editor, file: File, tuned: Tuned, preprocessing: Preprocessing) -> None:
    """Take in what training standardized, so that inputs and outputs keep their units."""
    declared = {each.name: each for each in (*editor.graph.input, *editor.graph.output)}
    for is_input, ports in ((True, tuned.inputs), (False, tuned.outputs)):
        for index, name in enumerate(ports):
            affine = (preprocessing.input_affine if is_input else preprocessing.output_affine)(
                index
            )
            if affine:
                _scale(editor, declared[name], affine, tuned.tensors[name].ndim, is_input)


def _scale(editor: _Editor, port: Any, affine: Sequence[Array], rank: int, is_input: bool) -> None:
    helper, inner, between = editor.onnx.helper, editor.fresh(port.name), editor.fresh(port.name)
    dtype = helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
    if dtype.kind != "f":
        raise FormatError(f"{port.name!r} holds whole numbers; train without standardizing it")
    for node in editor.graph.node:
        for names in (node.input, node.output):
            names[:] = [inner if name == port.name else name for name in names]
    scale, shift = (
        editor.add(port.name, x.reshape(x.shape[max(x.ndim - rank, 0) :]).astype(dtype))
        for x in affine
    )
    first, last = (port.name, inner) if is_input else (inner, port.name)
    added = (
        helper.make_node("Mul", [first, scale], [between]),
        helper.make_node("Add", [between, shift], [last]),
    )
    for offset, node in enumerate(added):
        editor.graph.node.insert(offset if is_input else len(editor.graph.node), node)
