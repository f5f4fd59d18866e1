"""Making a file float32 throughout, and giving it its own inputs and outputs again afterwards."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from nntrain.graph import Array
from nntrain.interop.tflite.schema import Flat, numbers, tfl

_FLOAT = tfl.TensorType.FLOAT32


@dataclass(frozen=True)
class Ends:
    """A file's input and output tensors as an app sees them: name, type, scale and zero point."""

    inputs: list[Any]
    outputs: list[Any]


def coding(tensor: Any) -> tuple[int, float, int] | None:
    """The type, the scale and the zero point of a quantized tensor."""
    stated = tensor.quantization
    if tensor.type == _FLOAT or not stated or stated.scale is None or not len(stated.scale):
        return None
    return tensor.type, float(stated.scale[0]), sum(numbers(stated.zeroPoint)[:1])


def computes_in_integers(flat: Flat) -> bool:
    """As opposed to a file that only stores its weights so, or only converts at its ends."""
    working = (op for op in flat.operators if flat.kind(op) not in ("QUANTIZE", "DEQUANTIZE"))
    return any(coding(flat.tensors[operator.outputs[0]]) for operator in working)


def widen(flat: Flat) -> Ends:
    graph = flat.graph
    ends = Ends(
        *([copy.copy(flat.tensors[n]) for n in side] for side in (graph.inputs, graph.outputs))
    )
    same: dict[int, int] = {}
    for operator in list(flat.operators):
        operator.inputs = [same.get(n, n) for n in operator.inputs]
        if flat.kind(operator) in ("QUANTIZE", "DEQUANTIZE") and operator.inputs:
            same[operator.outputs[0]] = operator.inputs[0]
            flat.operators.remove(operator)
        else:
            _state_activation(flat, operator)
    flat.move_ends(graph.inputs, [same.get(n, n) for n in graph.outputs])
    for number, tensor in enumerate(flat.tensors):
        if coding(tensor) or tensor.type == tfl.TensorType.FLOAT16:
            if (stored := flat.data(number)) is not None:
                tensor.buffer = flat.add_buffer(_real(flat, number, stored).tobytes())
            tensor.type, tensor.quantization = _FLOAT, None
    return ends


def _state_activation(flat: Flat, operator: Any) -> None:
    """Converters drop a ReLU where the range of the integers does its work."""
    options, y, kinds = operator.builtinOptions, operator.outputs[0], tfl.ActivationFunctionType
    stated = coding(flat.tensors[y])
    if stated and flat.kind(operator) in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD"):
        _, scale, zero = stated
        limits = np.iinfo(flat.dtype(y))
        if zero == limits.min and getattr(options, "fusedActivationFunction", None) == kinds.NONE:
            is_six = abs((limits.max - zero) * scale - 6) <= scale
            options.fusedActivationFunction = kinds.RELU6 if is_six else kinds.RELU


def _real(flat: Flat, number: int, stored: Array) -> Array:
    if not coding(flat.tensors[number]):
        return stored.astype(np.float32)
    stated, shape = flat.tensors[number].quantization, [1] * stored.ndim
    if len(stated.scale) > 1:
        # Some converters give a bias the axis of its filters.
        shape[min(stated.quantizedDimension, stored.ndim - 1)] = -1
    zeros = 0 if stated.zeroPoint is None else stated.zeroPoint.reshape(shape)
    return ((stored.astype(np.float64) - zeros) * stated.scale.reshape(shape)).astype(np.float32)


def restore(flat: Flat, ends: Ends) -> None:
    """Convert at each end whose numbers are not coded as the app codes them."""
    inputs = [_restored(flat, *pair, True) for pair in zip(flat.graph.inputs, ends.inputs)]
    outputs = [_restored(flat, *pair, False) for pair in zip(flat.graph.outputs, ends.outputs)]
    flat.move_ends(inputs, outputs)


def _restored(flat: Flat, number: int, wanted: Any, is_input: bool) -> int:
    inner = flat.tensors[number]
    if coding(inner) == coding(wanted):
        inner.name = wanted.name
        return number
    outer = copy.copy(inner)
    outer.name, outer.type, outer.quantization = wanted.name, wanted.type, wanted.quantization
    inner.name = f"{flat.name(number)}/inside"
    flat.tensors.append(outer)
    pair = (len(flat.tensors) - 1, number)
    source, target = pair if is_input else pair[::-1]
    kind = "QUANTIZE" if coding(flat.tensors[target]) else "DEQUANTIZE"
    operator = flat.operator(kind, [source], target, version=2)
    flat.operators.insert(0 if is_input else len(flat.operators), operator)
    return pair[0]
