"""Writing a fine-tuned model back into the TFLite file that it was imported from."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from nntrain.errors import warn
from nntrain.graph import Array, Shape
from nntrain.interop.exporting.operators import ARITHMETIC, FLOAT, SCALING
from nntrain.interop.importing import Tensor, Tuned
from nntrain.interop.importing.writing import with_free_sizes
from nntrain.interop.scaling import PortScaling
from nntrain.interop.tflite.dequantize import restore
from nntrain.interop.tflite.operators import pools_everything
from nntrain.interop.tflite.quantize import quantize
from nntrain.interop.tflite.reading import File
from nntrain.interop.tflite.rounding import round_weights
from nntrain.interop.tflite.runtime import to_file
from nntrain.interop.tflite.schema import Flat, numbers, text, tfl, with_attachments
from nntrain.interop.tflite.versions import raise_versions

_SHAPE_INPUTS = {
    "RESHAPE": (1, slice(None)),
    "TRANSPOSE_CONV": (0, slice(None)),
    "RESIZE_BILINEAR": (1, slice(1, 3)),
    "RESIZE_NEAREST_NEIGHBOR": (1, slice(1, 3)),
}
"""For each operator, the input that states its output's shape, and the axes that it covers."""


def write_back(file: File, tuned: Tuned) -> bytes:
    flat, calibration, is_quantized = file.flat, tuned.calibration, file.stored.is_quantized
    is_unchanged = not (tuned.changed or tuned.reshaped or tuned.metadata or tuned.scalings)
    # Without `calibration` the caller wants float32, so an int8 original cannot serve as it is.
    if is_unchanged and (calibration or not is_quantized):
        return file.content
    if calibration and is_quantized and (integers := file.stored.with_weights(flat, tuned)):
        put_metadata(integers, tuned.metadata)
        integers.drop_unused()
        return with_attachments(integers.pack(), file.content)
    _resize(flat, tuned)
    for (index, position), array in tuned.arrays.items():
        _replace_constant(flat, flat.operators[index], position, array)
    for port, shape in tuned.scalings:
        _add_scaling(file, port, shape)
    put_metadata(flat, tuned.metadata)
    restore(flat, file.ends)
    flat.drop_unused()
    raise_versions(flat)
    samples = calibration() if calibration and is_quantized else []
    if samples:
        round_weights(flat)
    elif calibration and is_quantized:
        warn(
            "the original is int8, but without a training set to calibrate on, this file "
            "computes in float32; add a [train_set], or call set_dataset"
        )
    content = with_attachments(flat.pack(), file.content)
    if not samples:
        return content
    return quantize(content, samples, tuned.new_head, file.stored.kept_ranges(tuned))


def _replace_constant(flat: Flat, operator: Any, position: int, array: Array) -> None:
    """Give an operator a constant of its own, as others may share the tensor or its buffer."""
    number = operator.inputs[position]
    if (old := flat.data(number)) is None or not np.array_equal(array, old):
        is_shared = sum(each.inputs.count(number) for each in flat.operators) > 1
        name = flat.name(number) + (f"/{len(flat.tensors)}" if is_shared else "")
        operator.inputs[position] = flat.add_constant(name, array)


def _resize(flat: Flat, tuned: Tuned) -> None:
    pools = [each for each in flat.operators if pools_everything(flat, each)]
    changed = {
        number: x.shape
        for number, x in tuned.tensors.items()
        if isinstance(x, Tensor) and x.shape != flat.shape(number)
    }
    for number, shape in changed.items():
        tensor = flat.tensors[number]
        tensor.shape = list(shape)
        if signature := numbers(tensor.shapeSignature):
            tensor.shapeSignature = with_free_sizes(shape, signature)
    for operator in pools:
        options = operator.builtinOptions
        options.filterHeight, options.filterWidth = flat.shape(operator.inputs[0])[1:3]
        options.padding = tfl.Padding.VALID
    for operator in flat.operators:
        if operator.outputs[0] in changed and flat.kind(operator) in _SHAPE_INPUTS:
            position, part = _SHAPE_INPUTS[flat.kind(operator)]
            shape = changed[operator.outputs[0]][part]
            options = operator.builtinOptions
            if isinstance(options, tfl.ReshapeOptionsT) and (stated := numbers(options.newShape)):
                options.newShape = with_free_sizes(shape, stated)
            if (
                operator.inputs[position:]
                and (old := flat.data(operator.inputs[position])) is not None
            ):
                _replace_constant(
                    flat, operator, position, np.array(with_free_sizes(shape, old), old.dtype)
                )


def _add_scaling(file: File, port: PortScaling, shape: Shape) -> None:
    """Insert the scaling after an input or before an output. The port keeps its name."""
    flat = file.flat
    inputs, outputs = list(flat.graph.inputs), list(flat.graph.outputs)
    side, declared = (inputs, file.ends.inputs) if port.is_input else (outputs, file.ends.outputs)
    position = [text(tensor.name) for tensor in declared].index(port.name)
    inner, between, outer = side[position], len(flat.tensors), len(flat.tensors) + 1
    flat.tensors += (copy.copy(flat.tensors[inner]) for _ in range(2))
    for number in (inner, between):
        flat.tensors[number].name = f"{flat.name(outer)}/{number}"
    chain = (outer, between, inner) if port.is_input else (inner, between, outer)
    for index, (kind, values) in enumerate(port.steps(FLOAT).items()):
        name, x, y = ARITHMETIC[kind], chain[index], chain[index + 1]
        sample = np.broadcast_to(values, (1, *shape))
        array = to_file(sample, (1, *flat.shape(y)[1:]))
        constant = flat.add_constant(f"{flat.name(y)}{SCALING}{name.upper()}", array)
        operator = flat.operator(name.upper(), [x, constant], y, getattr(tfl, f"{name}OptionsT")())
        flat.operators.insert(index if port.is_input else len(flat.operators), operator)
    side[position] = outer
    flat.move_ends(inputs, outputs)


def put_metadata(flat: Flat, changes: Mapping[str, str | None]) -> None:
    kept = [each for each in flat.model.metadata or [] if text(each.name) not in changes]
    added = (tfl.MetadataT(key, flat.add_buffer(x.encode())) for key, x in changes.items() if x)
    flat.model.metadata = [*kept, *added]
