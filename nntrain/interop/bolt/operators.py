"""From Bolt's operators to layers. Every tensor is row-major, and images are NCHW."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nntrain.interop.bolt import convolution, recurrent
from nntrain.interop.bolt.container import BoltFile, corrupt
from nntrain.interop.bolt.steps import VECTOR, WEIGHT, Graph, Step
from nntrain.interop.importing import Builder, Const, Tensor, UnsupportedError, ops

_SCALAR = 43
_LAYER_NORM_EPSILON = 1e-6
"""What the CPU kernels use, whatever the file says."""


def build(b: Builder, file: BoltFile) -> None:
    """Names can be written again, so `b.tensors` also has each input, and each operator's place."""
    b.refuse_unknown(((op.kind, op.name) for op in file.operators), _OPERATORS)
    for each in file.inputs:
        b.tensors[each] = b.tensors[each.name] = b.input(each.name, each.shape)
    graph, taken = Graph(file), set[int]()
    for place, op in enumerate(file.operators):
        if op.kind == "None":
            continue
        step = Step(b, graph, place, taken)
        with b.node(op.name, operator=op.kind):
            result = step.x if place in taken else _OPERATORS[op.kind](step)
            outputs = result if isinstance(result, list) else [result]
            b.tensors.update(zip(op.outputs, outputs, strict=True))
            b.tensors[place] = outputs[0]
    for name in file.outputs:
        if name not in b.tensors:
            raise corrupt(f"no operator writes its output {name!r}")
        b.output(name, b.tensors[name])


def _fully_connected(s: Step) -> Tensor:
    if len(s.op.outputs) > 1:
        raise UnsupportedError("several outputs")
    x, matrix = s.x, s.shaped(s.p.outputs, -1)
    fitting = [n for n in range(1, x.ndim) if math.prod(x.shape[n:]) == matrix.shape[1]]
    if (kept := max(fitting, default=1)) < x.ndim - 1:
        x = ops.reshape(s.b, x, (*x.shape[:kept], math.prod(x.shape[kept:])))
    return ops.dense(s.b, x, matrix.transpose(1, 0), s.piece(VECTOR))


def _along(x: Tensor, axis: int, values: Const) -> Const:
    return values.reshape(-1, *(1,) * (x.ndim - 1 - x.counted([axis])[0]))


def _scale(s: Step) -> Tensor:
    if len(s.inputs) == 2:
        y, factor = sorted(s.inputs, key=lambda x: -math.prod(x.shape))
        if isinstance(factor, Const):
            factor = _along(y, s.p.axis, factor)
        else:
            factor = factor.unsqueeze(*range(factor.ndim, y.ndim))
        return ops.arithmetic(s.b, "multiply", y, factor)
    y = s.x
    for kind, blob in (("multiply", WEIGHT), ("add", VECTOR)):
        if values := s.piece(blob):
            y = ops.arithmetic(s.b, kind, y, _along(y, s.p.axis, values))
    return y


def _batch_norm(s: Step) -> Tensor:
    factor = np.float32(s.p.factor or 1)
    mean, variance = (
        stored.viewed(stored.array * factor, lambda values: values / factor)
        for stored in (s.needed(WEIGHT), s.needed(VECTOR))
    )
    gamma = beta = None
    if (place := s.graph.only_reader(s.place, "Scale")) is not None:
        axes = s.p.axis, s.graph.file.operators[place].parameters.axis
        if len({axis % s.x.ndim for axis in axes}) == 1:
            scale = s.take(place)
            gamma, beta = scale.piece(WEIGHT), scale.piece(VECTOR)
    return ops.batch_norm(s.b, s.x, mean, variance, gamma, beta, axis=s.p.axis, epsilon=s.p.epsilon)


def _layer_norm(s: Step) -> Tensor:
    gamma, beta = s.needed(WEIGHT), s.piece(VECTOR)
    return ops.layer_norm(s.b, s.x, gamma, beta, axes=(-1,), epsilon=_LAYER_NORM_EPSILON)


def _prelu(s: Step) -> Tensor:
    slopes = s.piece(WEIGHT) or s.inputs[1]
    return ops.prelu(s.b, s.x, _along(s.x, 1, slopes))


def _chosen(options: dict[int, str], mode: int) -> str:
    if mode not in options:
        raise UnsupportedError(f"the mode {mode}")
    return options[mode]


def _eltwise(s: Step) -> Tensor:
    kinds = "add", "maximum", "minimum", "multiply", "subtract", "divide"
    combine = functools.partial(ops.arithmetic, s.b, _chosen(dict(enumerate(kinds)), s.p.mode))
    return convolution.activated(s.b, functools.reduce(combine, s.inputs), s.p.activation)


def _power(s: Step) -> Tensor:
    return ops.power(s.b, ops.rescale(s.b, s.x, s.p.scale, s.p.shift), s.p.power)


def _axes(s: Step) -> list[int]:
    return s.p.axes[: s.p.count]


def _reduction(s: Step) -> Tensor:
    kind = _chosen({0: "sum", 1: "mean", 4: "max", 5: "min", 6: "l2"}, s.p.mode)
    if kind == "l2":
        squares = ops.reduce(s.b, ops.power(s.b, s.x, 2), "sum", _axes(s), s.p.keep)
        y = ops.unary(s.b, squares, "sqrt")
    else:
        y = ops.reduce(s.b, s.x, kind, _axes(s), s.p.keep)
    return ops.rescale(s.b, y, s.p.coefficient)


def _reshape(s: Step) -> Tensor | Const:
    x = s.inputs[0]
    shape = [size or x.shape[axis] for axis, size in enumerate(s.p.shape[: s.p.count])]
    if -1 not in shape and math.prod(shape) != math.prod(x.shape) and not s.b.reshaped:
        # Bolt gives the input's size to the first axis where that makes the shape fit.
        mended = ([*shape[:n], size, *shape[n + 1 :]] for n, size in enumerate(x.shape))
        shape = next((each for each in mended if math.prod(each) == math.prod(x.shape)), shape)
    return x.reshape(*shape) if isinstance(x, Const) else ops.reshape(s.b, x, shape)


def _flatten(s: Step) -> Tensor:
    shape = s.x.shape
    return ops.reshape(s.b, s.x, (math.prod(shape[: s.p.axis]), math.prod(shape[s.p.axis :])))


def _squeezing(function: Callable[..., Any], method: Callable[..., Tensor]) -> Callable[..., Any]:
    def apply(s: Step) -> Tensor | Const:
        if isinstance(x := s.inputs[0], Const):
            return x.reshape(*function(x.array, tuple(_axes(s)) or None).shape)
        return method(x, *_axes(s))

    return apply


def _shared_weight(s: Step) -> Const:
    shape = [] if s.p.layout == _SCALAR else s.p.sizes[: s.p.rank][::-1]
    values = s.needed(WEIGHT)
    trains = values.array.dtype.kind == "f" and values.array.size > 1
    return Const(values.array.reshape(shape), values.key if trains else None)


def _gather(s: Step) -> Tensor:
    data, indices = s.inputs
    if s.p.by_element or s.p.axis >= data.ndim:
        raise UnsupportedError("indices for each element, or for several axes")
    if isinstance(indices, Const):
        return ops.take(s.b, s.x, indices.array, s.p.axis)
    if not isinstance(data, Const) or s.p.axis % data.ndim:
        raise UnsupportedError("computed indices into anything but the rows of a table")
    return ops.embedding(s.b, indices, data)


def _slice(s: Step) -> list[Tensor]:
    count, size = len(s.op.outputs), s.x.shape[s.p.axis]
    points: Sequence[int | None] = s.p.points[:count]
    if not any(points):
        points = range(size // count, size + 1, size // count)
    elif count > 1:
        points = [*points[:-1], None]
    spans = (slice(*span).indices(size) for span in itertools.pairwise([0, *points]))
    return [ops.slice(s.b, s.x, s.p.axis, *span) for span in spans]


def _strided_slice(s: Step) -> Tensor:
    p, y = s.p, s.x
    if any(p.other_masks) or len(s.op.inputs) > 1:
        raise UnsupportedError("computed bounds, or new and dropped axes")
    for axis in range(y.ndim):
        start = None if p.from_start[axis] else p.begin[axis]
        y = ops.slice(s.b, y, axis, start, None if p.to_end[axis] else p.end[axis], p.step[axis])
    return y


def _pad(s: Step) -> Tensor:
    if s.x.ndim != 4 or any(s.p.depth):
        raise UnsupportedError("an input that is no image")
    mode = _chosen(dict(enumerate(("constant", "reflect", "edge", "symmetric"))), s.p.mode)
    widths = [(0, 0), *zip(s.p.pads[::2], s.p.pads[1::2])]
    return ops.pad(s.b, s.x, widths, mode=mode, value=s.p.value)


def _resize(s: Step) -> Tensor:
    p = s.p
    if p.zoom > 0 or len(s.op.inputs) > 1:
        raise UnsupportedError("a computed size")
    method = _chosen({0: "bilinear", 1: "nearest"}, p.mode)
    kinds = "align_corners", "half_pixel", "half_pixel", "asymmetric"
    scaled = [int(size * factor) for size, factor in zip(s.x.shape[2:], p.scales[2:])]
    size = p.sizes if p.size_count else scaled
    return ops.resize(
        s.b, s.x, size, method, coordinates=_chosen(dict(enumerate(kinds)), p.coordinates)
    )


def _depth_to_space(s: Step) -> Tensor:
    outermost = not s.p.mode.startswith(b"DCR")
    return ops.depth_to_space(s.b, s.x, s.p.block, channels_outermost=outermost)


def _matmul(s: Step) -> Tensor:
    first, second, *bias = s.inputs
    x, y = (
        each.transpose(*range(each.ndim - 2), each.ndim - 1, each.ndim - 2) if turned else each
        for each, turned in ((first, s.p.transpose_a), (second, s.p.transpose_b))
    )
    product = ops.matmul(s.b, x, y)
    return ops.arithmetic(s.b, "add", product, *bias) if bias else product


def _relu(s: Step) -> Tensor:
    return ops.leaky_relu(s.b, s.x, s.p.slope) if s.p.slope else ops.activation(s.b, s.x, "relu")


def _activation(name: str) -> Callable[[Step], Tensor]:
    return lambda s: ops.activation(s.b, s.x, name)


def _unary(name: str) -> Callable[[Step], Tensor]:
    return lambda s: ops.unary(s.b, s.x, name)


_OPERATORS: dict[str, Callable[[Step], Any]] = {
    "Abs": _unary("abs"),
    "BatchNorm": _batch_norm,
    "ChannelResize": convolution.channel_resize,
    "Clip": lambda s: ops.clip(s.b, s.x, s.p.low, s.p.high),
    "Concat": lambda s: ops.concat(s.b, s.inputs, s.p.axis),
    "Conv": convolution.convolution,
    "Cos": _unary("cos"),
    "Deconvolution": convolution.deconvolution,
    "Depth2Space": _depth_to_space,
    "Dropout": lambda s: s.x,
    "Eltwise": _eltwise,
    "Elu": lambda s: ops.elu(s.b, s.x, s.p.alpha),
    "Erf": _unary("erf"),
    "Exp": _unary("exp"),
    "FC": _fully_connected,
    "Flatten": _flatten,
    "Gather": _gather,
    "Gelu": _activation("gelu"),
    "HSigmoid": _activation("hard_sigmoid"),
    "HSwish": _activation("hard_swish"),
    "HSwishNoDiv": lambda s: ops.rescale(s.b, ops.activation(s.b, s.x, "hard_swish"), 6),
    "LayerNorm": _layer_norm,
    "Log": _unary("log"),
    "LogSoftmax": lambda s: ops.softmax(s.b, s.x, s.p.axis, log=True),
    "MatMul": _matmul,
    "Mish": _activation("mish"),
    "Neg": _unary("negative"),
    "None": lambda s: [],
    "Pad": _pad,
    "Pooling": convolution.pooling,
    "Power": _power,
    "PRelu": _prelu,
    "Reciprocal": lambda s: ops.power(s.b, s.x, -1),
    "Reduction": _reduction,
    "Relu": _relu,
    "Relu6": _activation("relu6"),
    "Reshape": _reshape,
    "Resize": _resize,
    "RNN": recurrent.recurrent,
    "Scale": _scale,
    "SharedWeight": _shared_weight,
    "Sigmoid": _activation("sigmoid"),
    "Sin": _unary("sin"),
    "Slice": _slice,
    "Softmax": lambda s: ops.softmax(s.b, s.x, s.p.axis),
    "Softplus": _activation("softplus"),
    "SqDiff": lambda s: ops.power(s.b, ops.arithmetic(s.b, "subtract", *s.inputs), 2),
    "Squeeze": _squeezing(np.squeeze, Tensor.squeeze),
    "Swish": _activation("swish"),
    "TanH": _activation("tanh"),
    "TfSlice": _strided_slice,
    "Transpose": lambda s: s.inputs[0].transpose(*_axes(s)),
    "Unsqueeze": _squeezing(np.expand_dims, Tensor.unsqueeze),
}
