"""Exporting a model to TFLite, using built-in operators only."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nntrain.formats.contents import Contents
from nntrain.graph import Shape
from nntrain.interop.exporting import Listing, Operator, Tensor, list_operators
from nntrain.interop.exporting.operators import ARITHMETIC, FLOAT, Quantization, int32
from nntrain.interop.tflite.limits import MOST_CONCATENATED, report_unsupported
from nntrain.interop.tflite.schema import OUR_DESCRIPTION, TYPE_OF, Flat, tfl
from nntrain.interop.tflite.versions import raise_versions
from nntrain.interop.tflite.writing import put_metadata
from nntrain.layers.padding import same_padding
from nntrain.network import Network
from nntrain.ops.window import Pair, Window
from nntrain.version import VERSION

_DIRECT = {
    **{name: name.upper() for name in ("relu", "relu6", "tanh", "elu", "hard_swish", "exp", "log")},
    **{name: name.upper() for name in ("sqrt", "square", "sin", "cos", "floor", "ceil")},
    **{name: name.upper() for name in ("maximum", "minimum", "equal", "not_equal", "less")},
    **{name: name.upper() for name in ("less_equal", "greater", "greater_equal", "logical_and")},
    **{name: name.upper() for name in ("logical_or", "logical_not")},
    "sigmoid": "LOGISTIC",
    "negative": "NEG",
    "absolute": "ABS",
    "power": "POW",
    "rint": "ROUND",
    "where": "SELECT_V2",
    "quantize": "QUANTIZE",
    "dequantize": "DEQUANTIZE",
}
"""Operators that need no options."""

_REDUCTIONS = {"sum": "SUM", "mean": "MEAN", "max": "REDUCE_MAX", "min": "REDUCE_MIN"}


def encode(network: Network, contents: Contents) -> bytes:
    kinds = _DIRECT.keys() | _WRITERS.keys()
    listing = list_operators(network, contents, "TFLite", kinds, avoided=["power"])
    writer = _Writer(listing)
    report_unsupported(writer.flat, writer.layers)
    return writer.flat.pack()


class _Writer:
    def __init__(self, listing: Listing) -> None:
        self.flat = flat = Flat()
        self.numbers: dict[Tensor, int] = {}
        self.layers: list[str] = []
        """The layer that each of the file's operators comes from."""
        self.producers = listing.producers()
        # A transposed convolution states its output's shape, with the batch size in it.
        self.fixed_batch = any(each.kind == "convolve_transposed" for each in listing.operators)
        flat.graph.inputs = [self.number(x) for x in listing.inputs]
        for self.operator in listing.operators:
            if self.operator.kind in _DIRECT:
                self.add(_DIRECT[self.operator.kind], self.operator.inputs)
            else:
                _WRITERS[self.operator.kind](self, self.operator, *self.operator.inputs)
        flat.graph.outputs = [self.number(y) for y in listing.outputs]
        flat.graph.name, flat.model.description = "main", f"{OUR_DESCRIPTION} {VERSION}"
        put_metadata(flat, listing.metadata)
        flat.add_signature()
        raise_versions(flat)

    def number(self, x: Tensor) -> int:
        if x not in self.numbers:
            name = x.name or f"{self.operator.output.name}/{len(self.numbers)}"
            shape = tuple(map(abs, x.shape)) if self.fixed_batch else x.shape
            self.numbers[x] = (
                self.flat.add_tensor(name, shape, x.dtype)
                if x.data is None
                else self.flat.add_constant(name, x.data)
            )
            if x.quantization:
                _set_quantization(self.flat.tensors[-1], x.quantization)
        return self.numbers[x]

    def add(
        self,
        kind: str,
        inputs: Sequence[Tensor],
        options: Any = None,
        *,
        shape: Shape | None = None,
    ) -> Tensor:
        """Write the current operator, or, given a `shape`, an intermediate step of that shape."""
        y = self.operator.output
        if shape is not None:
            y = Tensor(shape, y.dtype, quantization=inputs[0].quantization)
        return self.write(kind, inputs, y, options)

    def write(self, kind: str, inputs: Sequence[Tensor], y: Tensor, options: Any) -> Tensor:
        numbers = [self.number(x) for x in inputs]
        self.flat.operators.append(self.flat.operator(kind, numbers, self.number(y), options))
        self.layers.append(self.operator.layer)
        return y

    def cast(self, x: Tensor, y: Tensor) -> Tensor:
        return self.write("CAST", [x], y, tfl.CastOptionsT(TYPE_OF[x.dtype], TYPE_OF[y.dtype]))

    def moved(self, kind: str, x: Tensor, places: Tensor, options: Any = None) -> Tensor:
        """Write an operator that only moves values, but in TFLite Micro no indices or booleans."""
        y = self.operator.output
        if x.dtype == FLOAT or x.quantization:
            return self.write(kind, [x, places], y, options)
        floats = self.cast(x, Tensor(x.shape))
        return self.cast(self.write(kind, [floats, places], Tensor(y.shape), options), y)

    def pad(self, x: Tensor, widths: Sequence[Pair], value: float, last: bool = False) -> Tensor:
        shape = None if last else tuple(n + sum(width) for n, width in zip(x.shape, widths))
        if x.quantization:  # Only a max pooling pads with another value than 0: the lowest.
            filler = replace(
                Tensor.of(np.array(-128, np.int8)), quantization=_as_int8(x.quantization)
            )
        else:
            filler = Tensor.of(np.array(value, x.dtype))
        filling = [filler] if value else []
        return self.add("PADV2" if value else "PAD", [x, int32(widths), *filling], shape=shape)

    def concat(self, parts: Sequence[Tensor], axis: int, last: bool = False) -> Tensor:
        """Join any number of parts, in groups that are small enough for TFLite Micro."""
        if len(parts) == 1 and not last:
            return parts[0]
        if len(parts) > (most := MOST_CONCATENATED):
            groups = [tuple(parts[n : n + most]) for n in range(0, len(parts), most)]
            joined = {group: self.concat(group, axis) for group in dict.fromkeys(groups)}
            return self.concat([joined[group] for group in groups], axis, last)
        shape = list(parts[0].shape)
        shape[axis] = sum(x.shape[axis] for x in parts)
        table = tfl.ConcatenationOptionsT(axis)
        return self.add("CONCATENATION", parts, table, shape=None if last else tuple(shape))

    def windowed(
        self, x: Tensor, window: Window, border: float = 0
    ) -> tuple[Tensor, dict[str, Any]]:
        """Return a window's input and options. Any padding but `same` needs a PAD first."""
        same = window.pads and _is_same(window, x.shape)
        if window.pads and not same:
            x = self.pad(x, [(0, 0), *window.padding, (0, 0)], border)
        padding = tfl.Padding.SAME if same else tfl.Padding.VALID
        return x, {"padding": padding, "strideH": window.stride[0], "strideW": window.stride[1]}


def _as_int8(levels: Quantization) -> Quantization:
    return levels._replace(zero=levels.zero - 128)


def _set_quantization(tensor: Any, quantization: Quantization) -> None:
    if tensor.type == tfl.TensorType.UINT8:
        tensor.type, quantization = tfl.TensorType.INT8, _as_int8(quantization)
    scales, zero, axis = quantization
    tensor.quantization = tfl.QuantizationParametersT(
        scale=list(scales), zeroPoint=[zero] * len(scales), quantizedDimension=axis
    )


def _is_same(window: Window, image: Shape) -> bool:
    return window.padding == tuple(map(same_padding, image[1:3], window.extent, window.stride))


def _fused(operator: Operator) -> dict[str, int]:
    number = getattr(tfl.ActivationFunctionType, operator.activation.upper())
    return {"fusedActivationFunction": number}


def _convolve(w: _Writer, operator: Operator, x: Tensor, filters: Tensor, bias: Tensor) -> None:
    window, groups = operator.window, operator.groups
    x, options = w.windowed(x, window)
    options |= _fused(operator)
    options["dilationHFactor"], options["dilationWFactor"] = window.dilation
    if 1 < groups == x.shape[-1]:
        filters = replace(
            Tensor.of(filters.values.swapaxes(0, 3)),
            name=f"{bias.name}/filters",
            quantization=filters.quantization and filters.quantization._replace(axis=3),
        )
        table = tfl.DepthwiseConv2DOptionsT(depthMultiplier=bias.shape[0] // groups, **options)
        w.add("DEPTHWISE_CONV_2D", [x, filters, bias], table)
    else:
        w.add("CONV_2D", [x, filters, bias], tfl.Conv2DOptionsT(**options))


def _convolve_transposed(
    w: _Writer, operator: Operator, x: Tensor, filters: Tensor, bias: Tensor
) -> None:
    """TFLite's operator has no groups and no dilation, so both become zeros in the filters."""
    window, shape = operator.window, operator.output.shape
    whole = np.zeros((shape[-1], *window.extent, x.shape[-1]), np.float32)
    whole[:, :: window.dilation[0], :: window.dilation[1]] = operator.ungrouped_filters()
    same = _is_same(window, shape)
    crops = window.pads and not same
    uncropped = (shape[0], *window.padded(shape[1:3]), shape[-1]) if crops else shape
    padding = tfl.Padding.SAME if same else tfl.Padding.VALID
    table = tfl.TransposeConvOptionsT(padding, *window.stride[::-1], **_fused(operator))
    inputs = [int32([1, *uncropped[1:]]), Tensor.of(whole), x, bias]
    y = w.add("TRANSPOSE_CONV", inputs, table, shape=uncropped if crops else None)
    if crops:
        (top, _), (left, _) = window.padding
        w.add("SLICE", [y, int32([0, top, left, 0]), int32(shape)])


def _dense(w: _Writer, operator: Operator, x: Tensor, *weights: Tensor) -> None:
    table = tfl.FullyConnectedOptionsT(keepNumDims=len(x.shape) > 2, **_fused(operator))
    w.add("FULLY_CONNECTED", [x, *weights], table)


def _pool_options(window: Window, options: dict[str, Any]) -> Any:
    return tfl.Pool2DOptionsT(filterHeight=window.size[0], filterWidth=window.size[1], **options)


def _max_pool(w: _Writer, operator: Operator, x: Tensor) -> None:
    # After a ReLU, padding with zeros cannot change the maximum, and every runtime supports it.
    source = w.producers.get(x)
    rectified = source and {source.kind, source.activation} & {"relu", "relu6"}
    x, options = w.windowed(x, operator.window, 0 if rectified else float(np.finfo(FLOAT).min))
    w.add("MAX_POOL_2D", [x], _pool_options(operator.window, options))


def _average_pool(w: _Writer, operator: Operator, x: Tensor) -> None:
    window = operator.window
    if x.quantization and window.pads and not _is_same(window, x.shape):
        # The correction below has no exact form in integers.
        y, floats = operator.output, w.write("DEQUANTIZE", [x], Tensor(x.shape), None)
        w.operator = replace(operator, output=Tensor(y.shape, name=f"{y.name}/float"))
        _average_pool(w, w.operator, floats)
        w.write("QUANTIZE", [w.operator.output], y, None)
        return
    padded, options = w.windowed(x, window)
    shape = None if padded is x else operator.output.shape
    y = w.add("AVERAGE_POOL_2D", [padded], _pool_options(window, options), shape=shape)
    if padded is not x:  # Correct the average for the zeros that were added.
        cells = window.real_cells(x.shape[1:3]).transpose(0, 2, 3, 1).astype(np.float32)
        fractions = cells / window.cells
        w.add("MUL", [y, Tensor.of(1 / fractions)], tfl.MulOptionsT())


def _arithmetic(w: _Writer, operator: Operator, *inputs: Tensor) -> None:
    name = ARITHMETIC[operator.kind]
    w.add(name.upper(), inputs, getattr(tfl, f"{name}OptionsT")(**_fused(operator)))


def _reduce(w: _Writer, operator: Operator, x: Tensor) -> None:
    w.add(_REDUCTIONS[operator.kind], [x, int32(operator.axes)], tfl.ReducerOptionsT(True))


def _slice(w: _Writer, operator: Operator, x: Tensor) -> None:
    (axis,), taken, rank = operator.axes, operator.taken, len(x.shape)
    limits = np.array([[0] * rank, [0] * rank, [1] * rank])
    limits[:, axis] = taken.start, taken.stop, taken.step
    whole = (1 << rank) - 1
    others = whole ^ (1 << axis)
    # A negative end would count from the back of the axis.
    table = tfl.StridedSliceOptionsT(beginMask=others, endMask=whole if taken.stop < 0 else others)
    w.add("STRIDED_SLICE", [x, *map(int32, limits)], table)


def _tile(w: _Writer, operator: Operator, x: Tensor) -> None:
    """TFLite Micro has no TILE, and its BROADCAST_TO would fix the batch size."""
    axes = [axis for axis, count in enumerate(operator.repeats) if count > 1] or [0]
    for axis in axes:
        x = w.concat([x] * operator.repeats[axis], axis, last=axis == axes[-1])


def _reshape(w: _Writer, operator: Operator, x: Tensor) -> None:
    shape = operator.output.shape
    w.add("RESHAPE", [x, int32(shape)], tfl.ReshapeOptionsT(list(shape)))


_WRITERS: dict[str, Callable[..., object]] = {
    "convolve": _convolve,
    "convolve_transposed": _convolve_transposed,
    "dense": _dense,
    "max_pool": _max_pool,
    "average_pool": _average_pool,
    "matmul": lambda w, op, *inputs: w.add("BATCH_MATMUL", inputs, tfl.BatchMatMulOptionsT()),
    "softmax": lambda w, op, x: w.add("SOFTMAX", [x], tfl.SoftmaxOptionsT(beta=1.0)),
    "leaky_relu": lambda w, op, x: w.add("LEAKY_RELU", [x], tfl.LeakyReluOptionsT(alpha=0.01)),
    "transpose": lambda w, op, x: w.moved("TRANSPOSE", x, int32(op.axes)),
    "concat": lambda w, op, *xs: w.concat(xs, *op.axes, last=True),
    "pad": lambda w, op, x: w.pad(x, op.widths, *op.numbers, last=True),
    "gather": lambda w, op, *inputs: w.moved("GATHER", *inputs, tfl.GatherOptionsT(*op.axes)),
    "gather_elements": lambda w, op, *xs: w.add("GATHER", xs, tfl.GatherOptionsT(1, batchDims=1)),
    "slice": _slice,
    "tile": _tile,
    "reshape": _reshape,
    "cast": lambda w, op, x: w.cast(x, op.output),
    **dict.fromkeys(ARITHMETIC, _arithmetic),
    **dict.fromkeys(_REDUCTIONS, _reduce),
}
