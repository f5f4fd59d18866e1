"""The version that a TFLite operator needs for its types, ranks and options.

A runtime that is too old for a file then says so, and does not fail inside a kernel.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nntrain.interop.tflite.schema import Flat

_FOR_INT8 = {
    **dict.fromkeys(("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"), 2),
    **dict.fromkeys(("ABS", "EXP", "LOG", "SQRT", "RSQRT", "BATCH_MATMUL", "DEQUANTIZE"), 2),
    **dict.fromkeys(("RELU", "RELU6", "TANH", "LOGISTIC", "GELU", "SOFTMAX", "LOG_SOFTMAX"), 2),
    **dict.fromkeys(("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"), 2),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "L2_NORMALIZATION"), 2),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), 2),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "TRANSPOSE_CONV"), 2),
    **dict.fromkeys(("CONCATENATION", "PACK", "UNPACK", "SPLIT", "SPLIT_V", "GATHER"), 2),
    **dict.fromkeys(("SLICE", "STRIDED_SLICE", "TRANSPOSE", "PAD", "PADV2", "MIRROR_PAD"), 2),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "TILE", "CAST"), 3),
    "FULLY_CONNECTED": 4,
}
_FOR_TYPE = {
    "int8": _FOR_INT8,
    "int16": {"DEQUANTIZE": 3},
    "int32": {"ABS": 5},
    "bool": {"GATHER": 3, "TRANSPOSE": 3, "STRIDED_SLICE": 3, "PAD": 5, "PADV2": 5},
}
_FOR_FIVE_AXES = {"TRANSPOSE": 4, "STRIDED_SLICE": 4, "PAD": 4, "PADV2": 4, "SLICE": 5}
_FOR_BROADCASTING_FIVE_AXES = {"DIV": 2, "SUB": 3, "MAXIMUM": 3, "MINIMUM": 3}


def raise_versions(flat: Flat) -> None:
    """Give each kind of operator at least the version that all of its uses need."""
    for operator in flat.operators:
        code = flat.model.operatorCodes[operator.opcodeIndex]
        code.version = max(code.version, 1, *_needed(flat, operator))


def _has_several_scales(tensor: Any) -> bool:
    return bool(tensor.quantization) and np.size(tensor.quantization.scale) > 1


def _needed(flat: Flat, operator: Any) -> Iterator[int]:
    kind, options = flat.kind(operator), operator.builtinOptions
    if not operator.inputs:
        return
    x = operator.inputs[{"SPLIT": 1, "TRANSPOSE_CONV": 2}.get(kind, 0)]
    y, shapes = operator.outputs[0], [flat.shape(each) for each in operator.inputs]
    yield _FOR_TYPE.get(flat.dtype(x).name, {}).get(kind, 1)
    if (rank := len(flat.shape(y))) > 4:
        yield _FOR_FIVE_AXES.get(kind, 1)
        if len(set(shapes)) > 1:
            yield _FOR_BROADCASTING_FIVE_AXES.get(kind, 1)
    match kind:
        case "CONV_2D" if shapes[0][-1] != shapes[1][-1]:  # It has groups.
            yield 6
        case "DEPTHWISE_CONV_2D" if max(options.dilationHFactor, options.dilationWFactor) > 1:
            yield 2
        case "TRANSPOSE_CONV" if operator.inputs[3:]:  # It has a bias.
            yield 4 if options.fusedActivationFunction else 3
        case "FULLY_CONNECTED" if _has_several_scales(flat.tensors[operator.inputs[1]]):
            yield 12
        case "FULLY_CONNECTED" if options and options.keepNumDims:
            yield 5
        case "GATHER" if options and options.batchDims:
            yield 5
        case "TRANSPOSE" if rank > 5:
            yield 8 if rank > 6 else 6
        case "QUANTIZE" if flat.dtype(y) == np.int16:
            yield 2
        case "MUL" if flat.dtype(y) == np.int8:
            a, b, product = (flat.tensors[n].quantization.scale[0] for n in (*operator.inputs, y))
            yield 3 if a * b >= product else 2
