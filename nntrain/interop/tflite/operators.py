"""TFLite's operators as layers."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nntrain.interop.exporting.operators import SCALING
from nntrain.interop.importing import Builder, Const, Tensor, UnsupportedError, ops
from nntrain.interop.tflite.schema import ABSENT, Flat, numbers, tfl
from nntrain.layers.padding import same_padding

_OPERATIONS = {
    "CONV_2D": ("Conv2D|conv1d|Conv1D|convolution", -1),
    "DEPTHWISE_CONV_2D": ("depthwise", 0),
    "TRANSPOSE_CONV": ("conv2d_transpose", -1),
    "FULLY_CONNECTED": ("MatMul", 0),
}
"""TensorFlow's name for an operator with weights, and which of several is the operator's own."""

_OUR_NAME = re.compile(r"(.+)/(?:convolve|convolve_transposed|dense)_\d+/[12](?:/filters)?")


class Call:
    """An operator of the file, with its inputs as far as they have been built."""

    def __init__(self, b: Builder, flat: Flat, index: int) -> None:
        self.b, self.flat, self.index = b, flat, index
        self.operator = flat.operators[index]
        self.kind = flat.kind(self.operator)
        self.output = flat.name(self.operator.outputs[0])

    @functools.cached_property
    def name(self) -> str:
        """That of the layer in Keras or in an INI file, such as `dense_1`, if the file tells it.

        A converter names a tensor `model/layer/Operation`, and joins with `;` the names of all that
        it fused or found equal.
        """
        operation, place = _OPERATIONS.get(self.kind, (r"[^/;]+", -1))
        weights = self.operator.inputs[1:2] if self.kind in _OPERATIONS else []
        for name in (*map(self.flat.name, weights), self.output):
            if own := _OUR_NAME.fullmatch(name):
                return own[1]
            if found := re.findall(rf"([^/;]+)/(?:{operation})\d*(?:;|$)", name):
                return str(found[place])
        return self.output.partition(";")[0] or self.kind

    @property
    def aliases(self) -> tuple[str, ...]:
        return (self.output, *self.output.split(";"))

    def option(self, name: str, default: Any = 0) -> Any:
        return getattr(self.operator.builtinOptions, name, default)

    def number(self, place: int) -> int:
        return self.operator.inputs[place] if place < len(self.operator.inputs) else ABSENT

    def operand(self, place: int) -> Tensor | Const:
        """Each use of a constant trains by itself: converters merge constants that are equal."""
        number = self.operator.inputs[place]
        if (data := self.flat.data(number)) is None:
            return self.b.tensors[number]
        trains = data.dtype == np.float32 and SCALING not in self.flat.name(number)
        return Const(data, (self.index, place) if trains else None)

    @property
    def operands(self) -> list[Tensor | Const]:
        return [self.operand(place) for place in range(len(self.operator.inputs))]

    def tensor(self, place: int = 0) -> Tensor:
        if not isinstance(x := self.operand(place), Tensor):
            raise UnsupportedError("a constant as its input")
        return x

    def const(self, place: int) -> Const:
        if not isinstance(x := self.operand(place), Const):
            raise UnsupportedError(f"a computed value as its input {place}")
        return x

    def bias(self, place: int) -> Const | None:
        return None if self.number(place) == ABSENT else self.const(place)

    def integers(self, place: int) -> list[int]:
        return numbers(self.const(place).array.reshape(-1))

    def stated_shape(self, place: int) -> list[int]:
        """The output's shape, from an input if that is a constant."""
        if self.flat.data(self.number(place)) is not None:
            return self.integers(place)
        return list(self.flat.shape(self.operator.outputs[0]))

    def pair(self, key: str, default: int = 1) -> list[int]:
        return [self.option(key.format(side), default) for side in "HW"]

    @property
    def padding(self) -> str:
        return "valid" if self.option("padding") == tfl.Padding.VALID else "same"

    def activated(self, y: Tensor) -> Tensor:
        kinds, fused = tfl.ActivationFunctionType, self.option("fusedActivationFunction")
        if fused == kinds.RELU_N1_TO_1:
            return ops.clip(self.b, y, -1, 1)
        names = {kinds.NONE: "none", kinds.RELU: "relu", kinds.RELU6: "relu6", kinds.TANH: "tanh"}
        if fused not in names:
            raise UnsupportedError(f"the fused activation {fused}")
        return ops.activation(self.b, y, names[fused])


def _convolve(call: Call) -> Tensor:
    x, filters = call.tensor().channels_first(), call.const(1)
    depthwise = call.kind == "DEPTHWISE_CONV_2D"
    filters = filters.transpose(3, 0, 1, 2) if depthwise else filters.transpose(0, 3, 1, 2)
    # The groups are those of the file, even if the input has other channels now.
    groups = call.flat.shape(call.number(0))[-1] // filters.shape[1]
    return ops.conv(
        call.b,
        x,
        filters,
        call.bias(2),
        stride=call.pair("stride{}"),
        dilation=call.pair("dilation{}Factor"),
        padding=call.padding,
        groups=groups,
    ).channels_last()


def _convolve_transposed(call: Call) -> Tensor:
    filters, strides = call.const(1).transpose(3, 0, 1, 2), call.pair("stride{}")
    sides = zip(call.flat.shape(call.number(2))[1:3], call.stated_shape(0)[1:3])
    padding, extra = [], []
    for (size, wanted), extent, stride in zip(sides, filters.shape[2:], strides):
        before, after = same_padding(wanted, extent, stride) if call.padding == "same" else (0, 0)
        padding += [before, after]
        extra.append(wanted + before + after - (size - 1) * stride - extent)
    x = call.tensor(2).channels_first()
    return ops.conv_transpose(
        call.b, x, filters, call.bias(3), stride=strides, padding=padding, output_padding=extra
    ).channels_last()


def _dense(call: Call) -> Tensor:
    if call.option("weightsFormat"):
        raise UnsupportedError("shuffled weights")
    x, matrix = call.tensor(), call.const(1)
    if x.ndim != 2 and not call.option("keepNumDims"):
        is_flatten = math.prod(call.flat.shape(call.number(0))[1:]) == matrix.shape[1]
        x = ops.reshape(call.b, x, (call.b.batch, -1) if is_flatten else (-1, matrix.shape[1]))
    return ops.dense(call.b, x, matrix.transpose(1, 0), call.bias(2))


def pools_everything(flat: Flat, operator: Any) -> bool:
    """Converters write global pooling as a window, which must grow and shrink with the input."""
    options = operator.builtinOptions
    size = getattr(options, "filterHeight", 0), getattr(options, "filterWidth", 0)
    image, result = flat.shape(operator.inputs[0]), flat.shape(operator.outputs[0])
    return size == image[1:3] and result[1:3] == (1, 1)


def _pool(call: Call) -> Tensor:
    is_max = call.kind == "MAX_POOL_2D"
    if pools_everything(call.flat, call.operator):
        return ops.reduce(call.b, call.tensor(), "max" if is_max else "mean", (1, 2), True)
    return ops.pool(
        call.b,
        call.tensor().channels_first(),
        "max" if is_max else "average",
        (call.option("filterHeight"), call.option("filterWidth")),
        stride=call.pair("stride{}"),
        padding=call.padding,
    ).channels_last()


def _resize(call: Call) -> Tensor:
    x, before = call.tensor().channels_first(), call.flat.shape(call.number(0))[1:3]
    size = [new * now // old for new, now, old in zip(call.integers(1), x.shape[2:], before)]
    coordinates = "half_pixel" if call.option("halfPixelCenters") else "asymmetric"
    coordinates = "align_corners" if call.option("alignCorners") else coordinates
    kind = "bilinear" if call.kind == "RESIZE_BILINEAR" else "nearest"
    return ops.resize(call.b, x, size, kind, coordinates=coordinates).channels_last()


def _rearrange_blocks(call: Call) -> Tensor:
    x, side = call.tensor(), call.option("blockSize")
    batch, height, width, _ = x.shape
    if call.kind == "DEPTH_TO_SPACE":
        parts, result = (height, width, side, side), (height * side, width * side)
    else:
        parts, result = (height // side, side, width // side, side), (height // side, width // side)
    blocks = ops.reshape(call.b, x, (batch, *parts, -1)).transpose(0, 1, 3, 2, 4, 5)
    return ops.reshape(call.b, blocks, (batch, *result, -1))


def _matmul(call: Call) -> Tensor:
    a, b = (
        x.transpose(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2) if call.option(key) else x
        for x, key in zip(call.operands, ("adjX", "adjY"))
    )
    a, b = (
        x.reshape(*x.shape[-2:]) if isinstance(x, Const) and set(x.shape[:-2]) == {1} else x
        for x in (a, b)
    )
    return ops.matmul(call.b, a, b)


def _arithmetic(call: Call, kind: str) -> Tensor:
    first, *others = call.operands
    for other in others:
        first = ops.arithmetic(call.b, kind, first, other)
    if not isinstance(first, Tensor):
        raise UnsupportedError("a constant as its input")
    return first


_RELATIONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


def _compare(call: Call, kind: str) -> Tensor:
    a, b = (Const(x.array) if isinstance(x, Const) else x for x in call.operands)  # None trains.
    return ops.compare(call.b, kind, a, b)


def _power(call: Call) -> Tensor:
    exponent, *others = np.unique(call.const(1).array)
    if others:
        raise UnsupportedError("several exponents")
    return ops.power(call.b, call.tensor(), exponent)


def _softmax(call: Call) -> Tensor:
    return ops.softmax(call.b, ops.rescale(call.b, call.tensor(), call.option("beta", 1)), -1)


def _l2_normalize(call: Call) -> Tensor:
    b, x = call.b, call.tensor()
    squares = ops.clip(b, ops.reduce(b, ops.power(b, x, 2), "sum", [-1], True), 1e-12, None)
    return ops.arithmetic(b, "multiply", x, ops.power(b, squares, -0.5))


def _reduce(call: Call, kind: str) -> Tensor:
    axes = sorted(set(call.tensor().counted(set(call.integers(1)))))
    return ops.reduce(call.b, call.tensor(), kind, axes, call.option("keepDims"))


def _pad(call: Call) -> Tensor:
    mode = (
        ("reflect", "symmetric")[call.option("mode")] if call.kind == "MIRROR_PAD" else "constant"
    )
    value = 0 if call.number(2) == ABSENT else call.const(2).array.item()
    x, widths = call.tensor(), call.const(1).array.tolist()
    if mode != "constant" and any(max(width) > size for width, size in zip(widths, x.shape)):
        raise ValueError(f"it cannot mirror {widths} cells of {x.shape}")
    return ops.pad(call.b, x, widths, mode, value)


def _slice(call: Call) -> Tensor:
    x = call.tensor()
    for axis, (start, size) in enumerate(zip(call.integers(1), call.integers(2))):
        x = ops.slice(call.b, x, axis, start, None if size < 0 else start + size)
    return x


def _strided_slice(call: Call) -> Tensor:
    if call.option("ellipsisMask") or call.option("newAxisMask") or call.option("offset"):
        raise UnsupportedError("an ellipsis, a new axis or an offset")
    x, gone = call.tensor(), []
    for axis, (start, stop, step) in enumerate(zip(*map(call.integers, (1, 2, 3)))):
        from_edge, to_edge, shrinks = (
            call.option(f"{name}Mask") >> axis & 1 for name in ("begin", "end", "shrinkAxis")
        )
        if shrinks:
            x = ops.slice(call.b, x, axis, start, start + 1 or None)
            gone.append(axis)
        else:
            ends = None if from_edge else start, None if to_edge else stop
            x = ops.slice(call.b, x, axis, *ends, step)
    return x.squeeze(*gone) if gone else x


def _cut(b: Builder, x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    sizes = [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes]
    starts = itertools.accumulate(sizes, initial=0)
    return [ops.slice(b, x, axis, start, start + size) for start, size in zip(starts, sizes)]


def _split(call: Call) -> list[Tensor]:
    (axis,), x, count = call.integers(0), call.tensor(1), len(call.operator.outputs)
    return _cut(call.b, x, axis, [x.shape[axis] // count] * count)


def _unpack(call: Call) -> list[Tensor]:
    x, axis = call.tensor(), call.option("axis")
    return [part.squeeze(axis) for part in _cut(call.b, x, axis, [1] * len(call.operator.outputs))]


def _pack(call: Call) -> Tensor:
    axis, places = call.option("axis"), range(len(call.operator.inputs))
    return ops.concat(call.b, [call.tensor(place).unsqueeze(axis) for place in places], axis)


def _tile(call: Call) -> Tensor:
    x = call.tensor()
    for axis, count in enumerate(call.integers(1)):
        x = ops.tile(call.b, x, axis, count)
    return x


def _gather(call: Call) -> Tensor:
    x, axis = call.operand(0), call.option("axis")
    if call.option("batchDims") or (isinstance(x, Const) and (axis or x.ndim != 2)):
        raise UnsupportedError("indices other than constants or a table's rows")
    if isinstance(x, Const):
        return ops.embedding(call.b, call.tensor(1), x)
    return ops.take(call.b, x, call.const(1).array, axis)


def _cast(call: Call) -> Tensor:
    """Layers compute in float32, and an embedding cuts off fractions by itself."""
    flat, y = call.flat, call.operator.outputs[0]
    readers = {flat.kind(operator) for operator in flat.operators if y in operator.inputs}
    if flat.dtype(y) != np.float32 and readers != {"GATHER"}:
        raise UnsupportedError(f"a cast to {flat.dtype(y)}")
    return call.tensor()


Rule = Callable[[Call], Tensor | list[Tensor]]


def _with(function: Callable[..., Tensor], *arguments: Any) -> Rule:
    """An operator of one input, without options."""
    return lambda call: function(call.b, call.tensor(), *arguments)


def _each(function: Callable[[Call, str], Tensor], **kinds: str) -> dict[str, Rule]:
    return {name: functools.partial(function, kind=kind) for name, kind in kinds.items()}  # type: ignore[call-arg]


OPERATORS: dict[str, Rule] = {
    "CONV_2D": _convolve,
    "DEPTHWISE_CONV_2D": _convolve,
    "TRANSPOSE_CONV": _convolve_transposed,
    "FULLY_CONNECTED": _dense,
    "BATCH_MATMUL": _matmul,
    **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D"), _pool),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _resize),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), _rearrange_blocks),
    **{
        name.upper(): _with(ops.activation, name)
        for name in ("relu", "relu6", "tanh", "elu", "hard_swish", "log_softmax")
    },
    "LOGISTIC": _with(ops.activation, "sigmoid"),
    "RELU_N1_TO_1": _with(ops.clip, -1, 1),
    "RELU_0_TO_1": _with(ops.clip, 0, 1),
    "LEAKY_RELU": lambda c: ops.leaky_relu(c.b, c.tensor(), c.option("alpha")),
    "PRELU": lambda c: ops.prelu(c.b, c.tensor(), c.const(1)),
    "GELU": lambda c: ops.activation(
        c.b, c.tensor(), "tanh_gelu" if c.option("approximate") else "gelu"
    ),
    "SOFTMAX": _softmax,
    "L2_NORMALIZATION": _l2_normalize,
    **{
        name.upper(): _with(ops.unary, name) for name in ("abs", "exp", "log", "sqrt", "sin", "cos")
    },
    "NEG": _with(ops.unary, "negative"),
    "SQUARE": _with(ops.power, 2),
    "RSQRT": _with(ops.power, -0.5),
    "POW": _power,
    **_each(_arithmetic, ADD="add", ADD_N="add", SUB="subtract", MUL="multiply", DIV="divide"),
    **_each(_arithmetic, MAXIMUM="maximum", MINIMUM="minimum"),
    **_each(_compare, **{name.upper(): name for name in _RELATIONS}),
    "SELECT_V2": lambda c: ops.where(c.b, *c.operands),
    "SQUARED_DIFFERENCE": lambda c: ops.power(c.b, _arithmetic(c, "subtract"), 2),
    **_each(_reduce, MEAN="mean", SUM="sum", REDUCE_MAX="max", REDUCE_MIN="min"),
    "RESHAPE": lambda c: ops.reshape(c.b, c.tensor(), c.stated_shape(1)),
    "SQUEEZE": lambda c: c.tensor().squeeze(*numbers(c.option("squeezeDims", None))),
    "EXPAND_DIMS": lambda c: c.tensor().unsqueeze(*c.integers(1)),
    "TRANSPOSE": lambda c: c.tensor().transpose(*c.integers(1)),
    "CONCATENATION": lambda c: ops.concat(c.b, c.operands, c.option("axis")),
    "PACK": _pack,
    "UNPACK": _unpack,
    "SPLIT": _split,
    "SPLIT_V": lambda c: _cut(c.b, c.tensor(), c.integers(2)[0], c.integers(1)),
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), _pad),
    "TILE": _tile,
    "GATHER": _gather,
    "CAST": _cast,
}
