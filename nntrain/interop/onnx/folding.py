"""Nodes whose inputs are all known at import, such as the arithmetic on shapes."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nntrain.graph import Array
from nntrain.interop.importing import Const, UnsupportedError
from nntrain.interop.onnx.call import Call
from nntrain.interop.onnx.file import DTYPES

MOST_VALUES = 2**25
"""In a constant that is larger than its inputs. A few bytes of a file could ask for any amount."""

Fold = Callable[[Call], Array | list[Array]]


def _bounded(shape: Sequence[int], call: Call) -> tuple[int, ...]:
    most = max([MOST_VALUES, *(math.prod(x.shape) for x in call.values if isinstance(x, Const))])
    if math.prod(shape) > most:
        raise ValueError(f"it would make a constant of the shape {tuple(shape)}")
    return tuple(shape)


def _elementwise(function: Callable[..., Array]) -> Fold:
    def fold(call: Call) -> Array:
        arrays = [call.array(index) for index in range(len(call.values))]
        _bounded(np.broadcast_shapes(*(x.shape for x in arrays)), call)
        return function(*arrays)

    return fold


def _divide(x: Array, y: Array) -> Array:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _range(call: Call) -> Array:
    start, stop, step = (call.array(index).item() for index in range(3))
    _bounded([math.ceil((stop - start) / step)], call)
    return np.arange(start, stop, step, dtype=call.array(0).dtype)


def _filled(call: Call) -> Array:
    value = np.reshape(call.get("value", np.float32(0)), ())
    return np.broadcast_to(value, _bounded(call.numbers(0), call))


def _expand(call: Call) -> Array:
    shape = np.broadcast_shapes(call[0].shape, tuple(call.numbers(1)))
    return np.broadcast_to(call.array(0), _bounded(shape, call))


def _tile(call: Call) -> Array:
    _bounded([*call[0].shape, *call.numbers(1)], call)
    return np.tile(call.array(0), call.numbers(1))


def _gather(call: Call) -> Array:
    x, indices, axis = call.array(0), call.array(1), call.get("axis", 0)
    _bounded([x.size // x.shape[axis], indices.size], call)
    return x.take(indices, axis)


def _gather_elements(call: Call) -> Array:
    x, indices, axis = call.array(0), call.array(1), call.get("axis", 0)
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    return x[tuple(places)]


def _gather_cells(call: Call) -> Array:
    x, indices = call.array(0), call.array(1)
    if call.get("batch_dims"):
        raise UnsupportedError("batch_dims")
    _bounded([*indices.shape[:-1], *x.shape[indices.shape[-1] :]], call)
    return x[tuple(np.moveaxis(indices, -1, 0))]


def _concat(call: Call) -> Array:
    arrays = [call.array(index) for index in range(len(call.values))]
    _bounded([sum(x.size for x in arrays)], call)
    return np.concatenate(arrays, call.get("axis"))


def _cut(x: Array, axis: int, taken: slice) -> Array:
    return x.swapaxes(0, axis)[taken].swapaxes(0, axis)


def _slice(call: Call) -> Array:
    return functools.reduce(lambda x, each: _cut(x, *each), call.slices(), call.array(0))


def _reduce(function: Callable[..., Array]) -> Fold:
    def fold(call: Call) -> Array:
        axes = tuple(call.numbers(1, "axes", ())) or None
        return function(call.array(0), axes, keepdims=bool(call.get("keepdims", 1)))

    return fold


def _trilu(call: Call) -> Array:
    return (np.triu if call.get("upper", 1) else np.tril)(call.array(0), *call.numbers(1, "", [0]))


_RESHAPES: dict[str, Fold] = {
    "Reshape": lambda call: call.array(0).reshape(call.target_shape()),
    "Flatten": lambda c: c.array(0).reshape(math.prod(c[0].shape[: c.get("axis", 1)]), -1),
    "Squeeze": lambda call: call.array(0).squeeze(tuple(call.numbers(1, "axes", ())) or None),
    "Unsqueeze": lambda call: np.expand_dims(call.array(0), call.numbers(1, "axes")),
}
_SELECTIONS: dict[str, Fold] = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_cells,
    "Slice": _slice,
    "Expand": _expand,
    "Tile": _tile,
}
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
FOLDS: dict[str, Fold] = {
    **_RESHAPES,
    **_SELECTIONS,
    **{name: _elementwise(function) for name, function in _FUNCTIONS.items()},
    "Identity": lambda call: call.array(0),
    "Dropout": lambda call: call.array(0),
    "Transpose": lambda call: call.array(0).transpose(call.order()),
    "Cast": lambda call: call.array(0).astype(DTYPES[call.get("to")], copy=False),
    "CastLike": lambda call: call.array(0).astype(call.array(1).dtype, copy=False),
    "Shape": lambda c: np.array(c[0].shape[c.get("start") : c.get("end")], np.int64),
    "Size": lambda call: np.array(math.prod(call[0].shape)),
    "Mod": lambda call: _elementwise(np.fmod if call.get("fmod") else np.mod)(call),
    "Split": lambda c: [_cut(c.array(0), c.get("axis", 0), piece) for piece in c.pieces()],
    "ReduceProd": _reduce(np.prod),
    "ReduceSum": _reduce(np.sum),
    "ConstantOfShape": _filled,
    "Range": _range,
    "Concat": _concat,
    "Trilu": _trilu,
}


def fold(call: Call, batch: int) -> list[Const]:
    """A node's outputs. A weight that is only rearranged or selected from stays a weight."""
    operator, source = call.node.operator, call.given(0)
    result = FOLDS[operator](call)
    arrays = [np.asarray(x) for x in (result if isinstance(result, list) else [result])]
    if isinstance(source, Const) and source.key is not None:
        if operator in _RESHAPES:
            return [source.reshape(*arrays[0].shape)]
        if operator == "Transpose":
            return [source.transpose(*call.order())]
        if operator in _SELECTIONS:
            return [_selected(call, source, arrays[0], batch)]
        if operator in ("Cast", "Dropout") and arrays[0].dtype.kind == "f":
            return [replace(source, array=arrays[0])]
    return [Const(array) for array in arrays]


def places(call: Call) -> Array:
    """For a node that selects from its first input, the flat place there of each result."""
    every = np.arange(math.prod(_bounded(call[0].shape, call))).reshape(call[0].shape)
    values = [Const(every), *call.values[1:]]
    return np.asarray(_SELECTIONS[call.node.operator](replace(call, values=values)))


def _selected(call: Call, source: Const, array: Array, batch: int) -> Const:
    """Some of a weight's values, such as the positions that a short sequence has."""
    taken = places(call)
    once = taken[:1] if taken.shape[:1] == (batch,) and (taken == taken[0]).all() else taken
    if np.unique(once).size < once.size:
        return Const(array)  # Its copies of one value would train apart.

    def back(x: Array) -> Array:
        whole = source.array.astype(x.dtype, order="C")
        whole.put(taken, x)
        return whole

    return source.viewed(array, back)
