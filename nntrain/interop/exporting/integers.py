"""The operators of an integer model. They are the usual ones, on tensors that have a scale."""

from dataclasses import replace

import numpy as np

from nntrain.graph import Value
from nntrain.interop.exporting.layout import TensorView
from nntrain.interop.exporting.operators import FLOAT, Listing, Quantization, Tensor
from nntrain.interop.exporting.rules import dense
from nntrain.interop.exporting.translate import Translator, rule
from nntrain.interop.quantization.conversion import levels_of
from nntrain.interop.quantization.integers import (
    LEVEL,
    Dequantize,
    Grid,
    IntegerAdd,
    IntegerConvolve,
    IntegerDense,
    IntegerMean,
    IntegerPool,
    Product,
    Quantize,
)


def _on(grid: Grid, y: TensorView) -> TensorView:
    y.tensor.quantization = Quantization((grid.scale,), grid.zero)
    return y


@rule(Quantize)
def _quantize(t: Translator, op: Quantize, y: Value, x: Value) -> TensorView:
    source = found[0] if (found := levels_of(x)) else x
    return _on(op.grid, t.elementwise("quantize", t.view_of(source), dtype=LEVEL))


@rule(Dequantize)
def _dequantize(t: Translator, op: Dequantize, y: Value, x: Value) -> TensorView:
    return t.elementwise("dequantize", t.view_of(x), dtype=FLOAT)


def _weights(t: Translator, op: Product, weights: Tensor, *others: Value) -> list[Tensor]:
    scales, bias = (t.constants[x] for x in others)
    scales = scales[:1] if (scales == scales[0]).all() else scales
    steps = scales * np.float32(op.source.scale)
    return [
        replace(weights, quantization=Quantization(tuple(scales.tolist()))),
        replace(Tensor.of(bias), quantization=Quantization(tuple(steps.tolist()))),
    ]


@rule(IntegerConvolve)
def _convolve(t: Translator, op: IntegerConvolve, y: Value, *inputs: Value) -> TensorView:
    x, filters, *others = inputs
    weights = _weights(t, op, Tensor.of(t.constants[filters]), *others)
    fields = {"window": op.window, "groups": op.groups, "activation": op.clamp}
    tensors = [t.fetch(t.view_of(x), t.images), *weights]
    return _on(op.target, t.make("convolve", tensors, y.shape, t.images, **fields))


@rule(IntegerDense)
def _dense(t: Translator, op: IntegerDense, y: Value, *inputs: Value) -> TensorView:
    x, matrix, *others = inputs
    result = dense(t, y, x, t.constants[matrix])
    operator = t.operators[-1]
    operator.inputs[1:], operator.activation = (
        _weights(t, op, operator.inputs[1], *others),
        op.clamp,
    )
    return _on(op.target, result)


@rule(IntegerAdd)
def _add(t: Translator, op: IntegerAdd, y: Value, *inputs: Value) -> TensorView:
    return _on(op.target, t.elementwise("add", *map(t.view_of, inputs), activation=op.clamp))


@rule(IntegerPool)
def _pool(t: Translator, op: IntegerPool, y: Value, x: Value) -> TensorView:
    image = t.fetch(t.view_of(x), t.images)
    return t.make(f"{op.kind}_pool", [image], y.shape, t.images, window=op.window)


@rule(IntegerMean)
def _mean(t: Translator, op: IntegerMean, y: Value, x: Value) -> TensorView:
    tensor, frame = t.along(x, op.axes)
    axes = tuple(sorted(map(frame.index, op.axes)))
    return _on(op.target, t.make("mean", [tensor], y.shape, frame, axes=axes))


def pass_on_scales(listing: Listing) -> None:
    """An operator that only moves or picks levels gives its result the scale of its input."""
    for operator in listing.operators:
        y = operator.output
        if y.dtype == LEVEL and not y.quantization and operator.inputs:
            y.quantization = operator.inputs[0].quantization
            if y.quantization and operator.kind == "pad":
                operator.numbers = (0,)
