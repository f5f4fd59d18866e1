"""Constant folding of ONNX nodes whose inputs are known at import, such as arithmetic on shapes."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nntrain.graph import Array
from nntrain.interop.importing import Builder, Const, Operand, UnsupportedError, folding
from nntrain.interop.onnx import shapes
from nntrain.interop.onnx.node import OnnxNode

Fold = Callable[[OnnxNode], Array]


def _elementwise(function: Callable[..., Array]) -> Fold:
    return lambda node: folding.elementwise(function, [*map(node.const, range(len(node.inputs)))])


def _divide(x: Array, y: Array) -> Array:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _range(node: OnnxNode) -> Array:
    start, stop, step = (node.array(index).item() for index in range(3))
    folding.checked_shape([math.ceil((stop - start) / step)], node.inputs)
    return np.arange(start, stop, step, dtype=node.array(0).dtype)


def _constant_of_shape(node: OnnxNode) -> Array:
    value = np.reshape(node.get("value", np.float32(0)), ())
    return np.broadcast_to(value, folding.checked_shape(node.numbers(0), node.inputs))


def _expand(node: OnnxNode) -> Array:
    shape = np.broadcast_shapes(node.operand(0).shape, tuple(node.numbers(1)))
    return np.broadcast_to(node.array(0), folding.checked_shape(shape, node.inputs))


def _tile(node: OnnxNode) -> Array:
    folding.checked_shape([*node.operand(0).shape, *node.numbers(1)], node.inputs)
    return np.tile(node.array(0), node.numbers(1))


def _gather_elements(node: OnnxNode) -> Array:
    x, indices, axis = node.array(0), node.array(1), node.get("axis", 0)
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return x[tuple(index)]


def _gather_nd(node: OnnxNode) -> Array:
    x, indices = node.array(0), node.array(1)
    if node.get("batch_dims"):
        raise UnsupportedError("batch_dims")
    folding.checked_shape([*indices.shape[:-1], *x.shape[indices.shape[-1] :]], node.inputs)
    return x[tuple(np.moveaxis(indices, -1, 0))]


def _reduce(function: Callable[..., Array]) -> Fold:
    def fold(node: OnnxNode) -> Array:
        axes = tuple(node.numbers(1, "axes", ())) or None
        x = node.array(0)
        return function(x, axes, keepdims=bool(node.get("keepdims", 1))).astype(x.dtype)

    return fold


def _shape(node: OnnxNode) -> Array:
    return np.array(node.operand(0).shape[node.get("start") : node.get("end")], np.int64)


def _trilu(node: OnnxNode) -> Array:
    return (np.triu if node.get("upper", 1) else np.tril)(node.array(0), *node.numbers(1, "", [0]))


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Exp": np.exp,
    "Log": np.log,
    "Sin": np.sin,
    "Cos": np.cos,
    "IsNaN": np.isnan,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Reciprocal": np.reciprocal,
    "Where": np.where,
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "Not": np.logical_not,
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Pow": lambda x, y: np.power(x, y).astype(x.dtype),
    "Min": lambda *arrays: functools.reduce(np.minimum, arrays),
    "Max": lambda *arrays: functools.reduce(np.maximum, arrays),
}
_FOLDS: dict[str, Fold] = {
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Expand": _expand,
    "Tile": _tile,
    **{name: _elementwise(function) for name, function in _FUNCTIONS.items()},
    "Identity": lambda node: node.array(0),
    "Dropout": lambda node: node.array(0),
    **dict.fromkeys(
        ("Cast", "CastLike"), lambda node: node.array(0).astype(node.dtype, copy=False)
    ),
    "Shape": _shape,
    "Size": lambda node: np.array(math.prod(node.operand(0).shape)),
    "Mod": lambda node: _elementwise(np.fmod if node.get("fmod") else np.mod)(node),
    "ReduceProd": _reduce(np.prod),
    "ReduceSum": _reduce(np.sum),
    "ReduceMax": _reduce(np.max),
    "ReduceMin": _reduce(np.min),
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Trilu": _trilu,
}
FOLDABLE = {*_FOLDS, *shapes.OPERATORS, "Gather"}
_SELECTIONS = ("Gather", "GatherElements", "GatherND", "Slice", "Expand", "Tile")
"""The operators whose result consists of elements of their first input."""


def _evaluate(b: Builder, node: OnnxNode) -> Operand | Sequence[Operand]:
    if node.kind in shapes.OPERATORS:
        return shapes.OPERATORS[node.kind](b, node)
    if node.kind == "Gather":
        return folding.gather(b, node.const(0), node.const(1), node.get("axis", 0))
    return Const(np.asarray(_FOLDS[node.kind](node)))


def fold(b: Builder, node: OnnxNode) -> Operand | Sequence[Operand]:
    """Compute a node's outputs. A weight that is only rearranged or sliced remains trainable."""
    if node.kind not in FOLDABLE:
        raise UnsupportedError("constants for all inputs")
    result, source = _evaluate(b, node), node.operand(0)
    if isinstance(result, Const) and isinstance(source, Const) and source.key is not None:
        if node.kind in _SELECTIONS:
            indices = source_indices(b, node)
            return result if _repeats(indices, b.batch) else source.select(indices)
        if node.kind in ("Cast", "CastLike", "Dropout") and result.array.dtype.kind == "f":
            return replace(source, array=result.array)
    return result


def source_indices(b: Builder, node: OnnxNode) -> Array:
    """Return, for each element that a node selects, its flat index in the node's first input."""
    shape = folding.checked_shape(node.operand(0).shape, node.inputs)
    numbered = copy.copy(node)
    numbered.inputs = [Const(np.arange(math.prod(shape)).reshape(shape)), *node.inputs[1:]]
    result = _evaluate(b, numbered)
    assert isinstance(result, Const)
    return result.array


def _repeats(indices: Array, batch: int) -> bool:
    """Whether one sample reads an element of a weight twice. The copies would train apart."""
    if indices.shape[:1] == (batch,) and (indices == indices[0]).all():
        indices = indices[:1]
    return np.unique(indices).size < indices.size
