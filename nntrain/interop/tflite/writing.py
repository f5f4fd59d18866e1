"""A tuned model, back in the file that it came from."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from nntrain.data import Preprocessing
from nntrain.errors import warn
from nntrain.graph import Array
from nntrain.interop.exporting.operators import SCALING
from nntrain.interop.importing import Tensor, Tuned
from nntrain.interop.tflite.operators import pools_everything
from nntrain.interop.tflite.quantize import quantize
from nntrain.interop.tflite.reading import File
from nntrain.interop.tflite.rounding import round_weights
from nntrain.interop.tflite.runtime import to_file
from nntrain.interop.tflite.schema import Flat, numbers, text, tfl, with_attachments
from nntrain.interop.tflite.widening import restore

_SHAPE_INPUTS = {
    "RESHAPE": (1, slice(None)),
    "TRANSPOSE_CONV": (0, slice(None)),
    "RESIZE_BILINEAR": (1, slice(1, 3)),
    "RESIZE_NEAREST_NEIGHBOR": (1, slice(1, 3)),
}
"""Which input of an operator holds which sizes of its output."""


def write_back(file: File, tuned: Tuned) -> bytes:
    flat, calibration = file.flat, tuned.contents.calibration
    learned = tuned.contents.preprocessing or Preprocessing()
    is_scaled = any(each.scaling for each in (*learned.input_codings, *learned.label_codings))
    # Without `calibration`, the caller asks for float32 inside.
    as_it_was = not (tuned.changed or tuned.reshaped or tuned.metadata or is_scaled)
    if as_it_was and (calibration or not file.is_quantized):
        return file.content
    _resize(flat, tuned)
    for (index, place), array in tuned.arrays.items():
        _replace(flat, flat.operators[index], place, array)
    _add_scalings(file, tuned, learned)
    _put_metadata(flat, tuned.metadata)
    restore(flat, file.ends)
    flat.drop_unused()
    samples = calibration() if calibration and file.is_quantized else []
    if samples:
        round_weights(flat)
    elif calibration and file.is_quantized:
        warn(
            "the original is int8, but without a training set to calibrate on, this file "
            "computes in float32; add a [train_set], or call set_dataset"
        )
    content = with_attachments(flat.pack(), file.content)
    return quantize(content, samples, tuned.new_head) if samples else content


def _replace(flat: Flat, operator: Any, place: int, array: Array) -> None:
    """Give an operator a constant of its own, as others may share the tensor or its buffer."""
    number = operator.inputs[place]
    if (old := flat.data(number)) is None or not np.array_equal(array, old):
        is_shared = sum(each.inputs.count(number) for each in flat.operators) > 1
        name = flat.name(number) + (f"/{len(flat.tensors)}" if is_shared else "")
        operator.inputs[place] = flat.add_constant(name, array)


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
            tensor.shapeSignature = _with_free_sizes(shape, signature)
    for operator in pools:
        options = operator.builtinOptions
        options.filterHeight, options.filterWidth = flat.shape(operator.inputs[0])[1:3]
        options.padding = tfl.Padding.VALID
    for operator in flat.operators:
        if operator.outputs[0] in changed and flat.kind(operator) in _SHAPE_INPUTS:
            place, part = _SHAPE_INPUTS[flat.kind(operator)]
            shape = changed[operator.outputs[0]][part]
            if stated := numbers(getattr(operator.builtinOptions, "newShape", None)):
                operator.builtinOptions.newShape = _with_free_sizes(shape, stated)
            if operator.inputs[place:] and (old := flat.data(operator.inputs[place])) is not None:
                _replace(flat, operator, place, np.array(_with_free_sizes(shape, old), old.dtype))


def _with_free_sizes(shape: tuple[int, ...], before: Any) -> list[int]:
    return [-1 if old == -1 else size for size, old in zip(shape, before)]


def _add_scalings(file: File, tuned: Tuned, learned: Preprocessing) -> None:
    """What training learned of the data goes inside, so the app still deals in raw values."""
    flat, trace = file.flat, tuned.network.trace
    inputs, outputs = list(flat.graph.inputs), list(flat.graph.outputs)

    def step(kind: str, x: int, y: int, values: Array, sample: tuple[int, ...]) -> Any:
        whole = np.broadcast_to(values.astype(np.float32), (1, *sample))
        name = f"{flat.name(y)}{SCALING}{kind}"
        constant = flat.add_constant(name, to_file(whole, (1, *flat.shape(y)[1:])))
        return flat.operator(kind, [x, constant], y, getattr(tfl, f"{kind.title()}OptionsT")())

    for name, x, coding in zip(tuned.inputs, trace.inputs.values(), learned.input_codings):
        if scaling := coding.scaling:
            index = _place(name, file.ends.inputs)
            inner, between, outer = _two_more(flat, inputs[index])
            flat.operators[:0] = (
                step("SUB", outer, between, scaling.mean, x.shape[1:]),
                step("MUL", between, inner, 1 / scaling.deviation, x.shape[1:]),
            )
            inputs[index] = outer
    for name, y, coding in zip(tuned.outputs, trace.outputs.values(), learned.label_codings):
        if scaling := coding.scaling:
            index = _place(name, file.ends.outputs)
            inner, between, outer = _two_more(flat, outputs[index])
            flat.operators += (
                step("MUL", inner, between, scaling.deviation, y.shape[1:]),
                step("ADD", between, outer, scaling.mean, y.shape[1:]),
            )
            outputs[index] = outer
    flat.move_ends(inputs, outputs)


def _place(name: str, ends: list[Any]) -> int:
    return [text(end.name) for end in ends].index(name)


def _two_more(flat: Flat, number: int) -> tuple[int, int, int]:
    """A tensor, one like it, and one that takes over its name."""
    name, count = flat.name(number), len(flat.tensors)
    flat.tensors += (copy.copy(flat.tensors[number]) for _ in range(2))
    flat.tensors[number].name, flat.tensors[count].name = f"{name}/{number}", f"{name}/{count}"
    return number, count, count + 1


def _put_metadata(flat: Flat, changes: Mapping[str, str | None]) -> None:
    kept = [each for each in flat.model.metadata or [] if text(each.name) not in changes]
    added = (tfl.MetadataT(key, flat.add_buffer(x.encode())) for key, x in changes.items() if x)
    flat.model.metadata = [*kept, *added]
