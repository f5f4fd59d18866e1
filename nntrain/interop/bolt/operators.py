"""From Bolt's operators to layers. Every tensor is row-major, and images are NCHW."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from nntrain.interop.bolt import convolution, recurrent
from nntrain.interop.bolt.graph import VECTOR, WEIGHT
from nntrain.interop.bolt.node import BoltNode
from nntrain.interop.importing import Builder, Const, Operand, Tensor, converters, folding, ops
from nntrain.interop.importing.errors import UnsupportedError
from nntrain.interop.importing.node import Converter, enum_name

_SCALAR = 43
_LAYER_NORM_EPSILON = 1e-6
"""The epsilon that Bolt's CPU kernels use, whatever the file says."""


def _fully_connected(b: Builder, node: BoltNode) -> Tensor:
    if len(node.outputs) > 1:
        raise UnsupportedError("several outputs")
    x, matrix = node.x, node.kernel(node.attrs.outputs, -1)
    fitting = [n for n in range(1, x.ndim) if math.prod(x.shape[n:]) == matrix.shape[1]]
    if (kept := max(fitting, default=1)) < x.ndim - 1:
        x = ops.reshape(b, x, (*x.shape[:kept], math.prod(x.shape[kept:])))
    return ops.dense(b, x, matrix.transpose(1, 0), node.optional_weights(VECTOR))


def _along(x: Operand, axis: int, values: Const) -> Const:
    return values.reshape(-1, *(1,) * (x.ndim - 1 - range(x.ndim)[axis]))


def _scale(b: Builder, node: BoltNode) -> Tensor:
    if len(node.inputs) == 2:
        x, factor = sorted(node.operands, key=lambda x: -math.prod(x.shape))
        if isinstance(factor, Const):
            factor = _along(x, node.attrs.axis, factor)
        else:
            factor = factor.unsqueeze(*range(factor.ndim, x.ndim))
        return ops.arithmetic(b, "multiply", x, factor)
    y = node.x
    for kind, blob in (("multiply", WEIGHT), ("add", VECTOR)):
        if values := node.optional_weights(blob):
            y = ops.arithmetic(b, kind, y, _along(y, node.attrs.axis, values))
    return y


def _batch_norm(b: Builder, node: BoltNode) -> Tensor:
    factor = np.float32(node.attrs.factor or 1)
    mean, variance = (
        stored.viewed(stored.array * factor, lambda values: values / factor)
        for stored in (node.weights(WEIGHT), node.weights(VECTOR))
    )
    gamma = beta = None
    if (index := node.graph.only_reader(node.index, "Scale")) is not None:
        axes = node.attrs.axis, node.graph.file.operators[index].parameters.axis
        if len({axis % node.x.ndim for axis in axes}) == 1:
            scale = node.absorb(index)
            gamma, beta = scale.optional_weights(WEIGHT), scale.optional_weights(VECTOR)
    return ops.batch_norm(
        b, node.x, mean, variance, gamma, beta, axis=node.attrs.axis, epsilon=node.attrs.epsilon
    )


def _layer_norm(b: Builder, node: BoltNode) -> Tensor:
    gamma, beta = node.weights(WEIGHT), node.optional_weights(VECTOR)
    return ops.layer_norm(b, node.x, gamma, beta, axes=(-1,), epsilon=_LAYER_NORM_EPSILON)


def _prelu(b: Builder, node: BoltNode) -> Tensor:
    slopes = node.optional_weights(WEIGHT) or node.const(1)
    return ops.prelu(b, node.x, _along(node.x, 1, slopes))


def _eltwise(b: Builder, node: BoltNode) -> Operand:
    kinds = "add", "maximum", "minimum", "multiply", "subtract", "divide"
    y = folding.arithmetic(b, enum_name(kinds, node.attrs.mode, "mode"), node.operands)
    return converters.fused_activation(b, y, convolution.ACTIVATIONS, node.attrs.activation)


def _power(b: Builder, node: BoltNode) -> Tensor:
    base = ops.rescale(b, node.x, node.attrs.scale, node.attrs.shift)
    return ops.power(b, base, node.attrs.power)


def _axes(node: BoltNode) -> list[int]:
    return node.attrs.axes[: node.attrs.count]


def _reduction(b: Builder, node: BoltNode) -> Tensor:
    kind = enum_name({0: "sum", 1: "mean", 4: "max", 5: "min", 6: "l2"}, node.attrs.mode, "mode")
    return ops.rescale(
        b, ops.reduce(b, node.x, kind, _axes(node), node.attrs.keep), node.attrs.coefficient
    )


def _reshape(b: Builder, node: BoltNode) -> Operand:
    x = node.operand(0)
    shape = folding.zeros_copied(node.attrs.shape[: node.attrs.count], x)
    if -1 not in shape and math.prod(shape) != math.prod(x.shape) and not b.reshaped:
        # Bolt gives the input's size to the first axis where that makes the shape fit.
        candidates = ([*shape[:n], size, *shape[n + 1 :]] for n, size in enumerate(x.shape))
        shape = next((each for each in candidates if math.prod(each) == math.prod(x.shape)), shape)
    return folding.reshape(b, x, shape)


def _shared_weight(b: Builder, node: BoltNode) -> Const:
    shape = [] if node.attrs.layout == _SCALAR else node.attrs.sizes[: node.attrs.rank][::-1]
    values = node.weights(WEIGHT)
    trains = values.array.dtype.kind == "f" and values.array.size > 1
    return Const(values.array.reshape(shape), values.key if trains else None)


def _gather(b: Builder, node: BoltNode) -> Operand:
    data, indices = node.operands
    if node.attrs.by_element or node.attrs.axis >= data.ndim:
        raise UnsupportedError("indices for each element, or for several axes")
    return folding.gather(b, data, indices, node.attrs.axis)


def _slice(b: Builder, node: BoltNode) -> list[Tensor]:
    count, size = len(node.outputs), node.x.shape[node.attrs.axis]
    points: Sequence[int | None] = node.attrs.points[:count]
    if not any(points):
        points = range(size // count, size + 1, size // count)
    elif count > 1:
        points = [*points[:-1], None]
    spans = (slice(*span).indices(size) for span in itertools.pairwise([0, *points]))
    return [ops.slice(b, node.x, node.attrs.axis, *span) for span in spans]


def _strided_slice(b: Builder, node: BoltNode) -> Tensor:
    attrs, y = node.attrs, node.x
    if any(attrs.other_masks) or len(node.inputs) > 1:
        raise UnsupportedError("computed bounds, or new and dropped axes")
    for axis in range(y.ndim):
        start = None if attrs.from_start[axis] else attrs.begin[axis]
        stop = None if attrs.to_end[axis] else attrs.end[axis]
        y = ops.slice(b, y, axis, start, stop, attrs.step[axis])
    return y


def _pad(b: Builder, node: BoltNode) -> Tensor:
    if node.x.ndim != 4 or any(node.attrs.depth):
        raise UnsupportedError("an input that is no image")
    mode = enum_name(("constant", "reflect", "edge", "symmetric"), node.attrs.mode, "mode")
    widths = [(0, 0), *zip(node.attrs.pads[::2], node.attrs.pads[1::2])]
    return ops.pad(b, node.x, widths, mode=mode, value=node.attrs.value)


def _resize(b: Builder, node: BoltNode) -> Tensor:
    attrs = node.attrs
    if attrs.zoom > 0 or len(node.inputs) > 1:
        raise UnsupportedError("a computed size")
    method = enum_name(("bilinear", "nearest"), attrs.mode, "mode")
    kinds = "align_corners", "half_pixel", "half_pixel", "asymmetric"
    scaled = [int(size * factor) for size, factor in zip(node.x.shape[2:], attrs.scales[2:])]
    size = attrs.sizes if attrs.size_count else scaled
    coordinates = enum_name(kinds, attrs.coordinates, "coordinate mode")
    return ops.resize(b, node.x, size, method, coordinates=coordinates)


def _depth_to_space(b: Builder, node: BoltNode) -> Tensor:
    outermost = not node.attrs.mode.startswith(b"DCR")
    return ops.depth_to_space(b, node.x, node.attrs.block, channels_outermost=outermost)


def _matmul(b: Builder, node: BoltNode) -> Tensor:
    first, second, *bias = node.operands
    x = folding.matmul_operand(first, node.attrs.transpose_a)
    y = folding.matmul_operand(second, node.attrs.transpose_b)
    product = ops.matmul(b, x, y)
    return ops.arithmetic(b, "add", product, *bias) if bias else product


OPERATORS: dict[str, Converter[BoltNode]] = {
    **converters.common("Abs", "Cos", "Erf", "Exp", "Log", "Reciprocal", "Sin", Neg="negative"),
    **converters.common("Gelu", "Mish", "Relu6", "Sigmoid", "Softplus", "Swish", "TanH"),
    **converters.common(HSigmoid="hard_sigmoid", HSwish="hard_swish"),
    **converters.common(Dropout="identity", SqDiff="squared_difference"),
    "BatchNorm": _batch_norm,
    "ChannelResize": convolution.channel_resize,
    "Clip": lambda b, node: ops.clip(b, node.x, node.attrs.low, node.attrs.high),
    "Concat": lambda b, node: folding.concat(b, node.operands, node.attrs.axis),
    "Conv": convolution.convolution,
    "Deconvolution": convolution.deconvolution,
    "Depth2Space": _depth_to_space,
    "Eltwise": _eltwise,
    "Elu": lambda b, node: ops.elu(b, node.x, node.attrs.alpha),
    "FC": _fully_connected,
    "Flatten": lambda b, node: folding.flatten(b, node.x, node.attrs.axis),
    "Gather": _gather,
    "HSwishNoDiv": lambda b, node: ops.rescale(b, ops.activation(b, node.x, "hard_swish"), 6),
    "LayerNorm": _layer_norm,
    "LogSoftmax": lambda b, node: ops.softmax(b, node.x, node.attrs.axis, log=True),
    "MatMul": _matmul,
    "Pad": _pad,
    "Pooling": convolution.pooling,
    "Power": _power,
    "PRelu": _prelu,
    "Reduction": _reduction,
    "Relu": lambda b, node: ops.leaky_relu(b, node.x, node.attrs.slope),
    "Reshape": _reshape,
    "Resize": _resize,
    "RNN": recurrent.recurrent,
    "Scale": _scale,
    "SharedWeight": _shared_weight,
    "Slice": _slice,
    "Softmax": lambda b, node: ops.softmax(b, node.x, node.attrs.axis),
    "Squeeze": lambda b, node: node.operand(0).squeeze(*_axes(node)),
    "TfSlice": _strided_slice,
    "Transpose": lambda b, node: node.operand(0).transpose(*_axes(node)),
    "Unsqueeze": lambda b, node: node.operand(0).unsqueeze(*_axes(node)),
}
