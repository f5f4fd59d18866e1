"""Dequantizing a file to float32, and restoring the types of its inputs and outputs later."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from nntrain.graph import Array
from nntrain.interop.tflite.schema import Flat, numbers, tfl

_FLOAT = tfl.TensorType.FLOAT32
_WITH_ACTIVATION = (
    tfl.Conv2DOptionsT,
    tfl.DepthwiseConv2DOptionsT,
    tfl.FullyConnectedOptionsT,
    tfl.AddOptionsT,
)


@dataclass(frozen=True)
class Ports:
    """A file's input and output tensors as an app sees them: name, type, scale and zero point."""

    inputs: list[Any]
    outputs: list[Any]


def quantization_of(tensor: Any) -> tuple[int, float, int] | None:
    """The type, the scale and the zero point of a quantized tensor."""
    params = tensor.quantization
    if tensor.type == _FLOAT or not params or params.scale is None or not len(params.scale):
        return None
    return tensor.type, float(params.scale[0]), sum(numbers(params.zeroPoint)[:1])


def computes_in_integers(flat: Flat) -> bool:
    """Whether activations are quantized, and not only the weights or the inputs and outputs."""
    working = (op for op in flat.operators if flat.kind(op) not in ("QUANTIZE", "DEQUANTIZE"))
    return any(quantization_of(flat.tensors[operator.outputs[0]]) for operator in working)


def dequantize(flat: Flat) -> Ports:
    """Make every tensor float32, and return the inputs and outputs as they were."""
    graph = flat.graph
    ends = Ports(
        *([copy.copy(flat.tensors[n]) for n in side] for side in (graph.inputs, graph.outputs))
    )
    bypassed: dict[int, int] = {}
    for operator in list(flat.operators):
        operator.inputs = [bypassed.get(n, n) for n in operator.inputs]
        if flat.kind(operator) in ("QUANTIZE", "DEQUANTIZE") and operator.inputs:
            bypassed[operator.outputs[0]] = operator.inputs[0]
            flat.operators.remove(operator)
        else:
            _restore_activation(flat, operator)
    flat.move_ends(graph.inputs, [bypassed.get(n, n) for n in graph.outputs])
    for number, tensor in enumerate(flat.tensors):
        if quantization_of(tensor) or tensor.type == tfl.TensorType.FLOAT16:
            if (stored := flat.data(number)) is not None:
                tensor.buffer = flat.add_buffer(_dequantized(flat, number, stored).tobytes())
            tensor.type, tensor.quantization = _FLOAT, None
    return ends


def _restore_activation(flat: Flat, operator: Any) -> None:
    """Put back a ReLU that the converter dropped because the integers' range clips alike."""
    options, y, kinds = operator.builtinOptions, operator.outputs[0], tfl.ActivationFunctionType
    if isinstance(options, _WITH_ACTIVATION) and (params := quantization_of(flat.tensors[y])):
        _, scale, zero = params
        limits = np.iinfo(flat.dtype(y))
        if zero == limits.min and options.fusedActivationFunction == kinds.NONE:
            is_six = abs((limits.max - zero) * scale - 6) <= scale
            options.fusedActivationFunction = kinds.RELU6 if is_six else kinds.RELU


def _dequantized(flat: Flat, number: int, stored: Array) -> Array:
    if not quantization_of(flat.tensors[number]):
        return stored.astype(np.float32)
    scales, zeros = parameters_of(flat, number)
    return ((stored.astype(np.float64) - zeros) * scales).astype(np.float32)


def parameters_of(flat: Flat, number: int) -> tuple[Array, Array]:
    """A quantized tensor's scales and zero points, in shapes that broadcast against it."""
    params, shape = flat.tensors[number].quantization, [1] * len(flat.shape(number))
    if len(params.scale) > 1:
        # Some converters give a bias the axis of its filters.
        shape[min(params.quantizedDimension, len(shape) - 1)] = -1
    zeros = np.array(0) if params.zeroPoint is None else params.zeroPoint.reshape(shape)
    return params.scale.reshape(shape), zeros


def restore(flat: Flat, ends: Ports) -> None:
    """Add a conversion at each input and output that is not quantized as the app expects."""
    inputs = [_restored(flat, *pair, True) for pair in zip(flat.graph.inputs, ends.inputs)]
    outputs = [_restored(flat, *pair, False) for pair in zip(flat.graph.outputs, ends.outputs)]
    flat.move_ends(inputs, outputs)


def _restored(flat: Flat, number: int, wanted: Any, is_input: bool) -> int:
    inner = flat.tensors[number]
    if quantization_of(inner) == quantization_of(wanted):
        inner.name = wanted.name
        return number
    outer = copy.copy(inner)
    outer.name, outer.type, outer.quantization = wanted.name, wanted.type, wanted.quantization
    inner.name = f"{flat.name(number)}/inside"
    flat.tensors.append(outer)
    pair = (len(flat.tensors) - 1, number)
    source, target = pair if is_input else pair[::-1]
    kind = "QUANTIZE" if quantization_of(flat.tensors[target]) else "DEQUANTIZE"
    operator = flat.operator(kind, [source], target)
    flat.operators.insert(0 if is_input else len(flat.operators), operator)
    return pair[0]
