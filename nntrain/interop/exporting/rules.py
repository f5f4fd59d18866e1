"""The operators of the ops that file formats have a counterpart of."""

from collections.abc import Sequence

import numpy as np

from nntrain.graph import (
    BATCH,
    Array,
    Broadcast,
    Copy,
    Extreme,
    Map,
    MatMul,
    Pad,
    Reshape,
    Slice,
    Sum,
    Transpose,
    Value,
)
from nntrain.interop.exporting.layout import Frame, TensorView, sizes
from nntrain.interop.exporting.operators import FLOAT, Tensor
from nntrain.interop.exporting.translate import Operand, Result, Translator, rule
from nntrain.ops.activation import Clip, Erf, Softmax, Softplus
from nntrain.ops.cells import GruCell, LstmCell, TanhCell
from nntrain.ops.convolution import Convolve, ConvolveTransposed
from nntrain.ops.indexing import Gather, Select, take_along
from nntrain.ops.pooling import MaxPool
from nntrain.ops.recurrent import Recurrence
from nntrain.ops.routing import Concat
from nntrain.ops.standardization import Standardize
from nntrain.ops.window import Im2Col

_LARGEST_ONE_HOT = 2**22
"""The most cells of a matrix that selects a sample's rows, in a format with no operator for it."""


@rule(Copy)
def _copy(t: Translator, op: Copy, y: Value, x: Value) -> Result:
    return t.cast(t.view_of(x), y.dtype)


@rule(Reshape)
def _reshape(t: Translator, op: Reshape, y: Value, x: Value) -> Result:
    return t.view_of(x).reshaped(y.shape)


@rule(Transpose)
def _transpose(t: Translator, op: Transpose, y: Value, x: Value) -> Result:
    view = t.settled(t.view_of(x))
    return TensorView(view.tensor, op.results(view.spec), y.shape)


@rule(Broadcast)
def _broadcast(t: Translator, op: Broadcast, y: Value, x: Value) -> Result:
    view = t.settled(t.view_of(x).reshaped((1,) * (y.ndim - x.ndim) + x.shape))
    if y.spec.per_sample and not x.spec.per_sample:
        view = t.for_each_sample(view)
    frame = view.frame([axis for axis, size in enumerate(y.shape) if size != 1])
    return t.make("tile", [t.fetch(view, frame)], y.shape, frame)


@rule(Slice)
def _slice(t: Translator, op: Slice, y: Value, x: Value) -> Result:
    tensor, frame = t.along(x, [op.axis])
    return t.make("slice", [tensor], y.shape, frame, axes=(frame.index(op.axis),), taken=op.taken)


@rule(Pad)
def _pad(t: Translator, op: Pad, y: Value, x: Value) -> Result:
    if max(op.steps) > 1:
        return None
    tensor, frame = t.along(x, [axis for axis, width in enumerate(op.widths) if any(width)])
    widths = tuple(op.widths[axis] for axis in frame)
    return t.make("pad", [tensor], y.shape, frame, widths=widths, numbers=(op.value,))


@rule(Concat)
def _concat(t: Translator, op: Concat, y: Value, *inputs: Value) -> Result:
    widest = max(inputs, key=lambda x: (x not in t.constants, x.spec.size))
    frame = t.settled(t.view_of(widest)).frame([op.axis])
    tensors = [t.fetch(t.view_of(x), frame) for x in inputs]
    return t.make("concat", tensors, y.shape, frame, axes=(frame.index(op.axis),))


@rule(Gather)
def _gather(t: Translator, op: Gather, y: Value, table: Value, indices: Value) -> Result:
    if not table.spec.per_sample:
        tensor, frame = t.along(indices, [])
        inputs = [t.fetch(t.view_of(table), (0, 1)), tensor]
        return t.make("gather", inputs, y.shape, (*frame, y.ndim - 1), axes=(0,))
    count, height = indices.spec.size, table.shape[1]
    is_lacking = "gather_elements" not in t.kinds and indices not in t.constants
    if is_lacking and count * height <= _LARGEST_ONE_HOT:
        column = indices.astype(FLOAT).reshape(BATCH, count, 1)
        one_hot = column.map(np.equal, np.arange(height, dtype=FLOAT)).astype(FLOAT)
        return (one_hot @ table).reshape(*y.shape)
    if table.shape[2] > 1:
        return take_along(table, indices.reshape(BATCH, indices.spec.size, 1), 1).reshape(*y.shape)
    rows, shape = (
        t.fetch(t.view_of(table), range(3), (BATCH, table.spec.size)),
        (BATCH, y.spec.size),
    )
    if indices in t.constants:
        known = Tensor.of(t.constants[indices].reshape(-1).astype(np.int32))
        taken = t.emit("gather", [rows, known], shape, axes=(1,))
    else:
        taken = t.emit(
            "gather_elements",
            [rows, t.fetch(t.view_of(indices), range(indices.ndim), shape)],
            shape,
        )
    return TensorView.of(taken, y.shape, range(y.ndim))


@rule(Select)
def _select(t: Translator, op: Select, y: Value, *inputs: Value) -> Result:
    return t.elementwise("where", *_operands(t, inputs), dtype=y.dtype)


def _operands(t: Translator, inputs: Sequence[Value]) -> list[Operand]:
    """If only constants have the batch axis of the result, they must really get it."""
    batched = any(x.spec.per_sample and x not in t.constants for x in inputs)
    return [t.operand(x) if batched or not x.spec.per_sample else t.view_of(x) for x in inputs]


@rule(Map)
def _map(t: Translator, op: Map, y: Value, *inputs: Value) -> Result:
    *types, _ = op.ufunc.resolve_dtypes((*(x.dtype for x in inputs), None))
    if types != [x.dtype for x in inputs]:
        return op(*map(Value.astype, inputs, types))
    x, lacking = inputs[0], None if op.ufunc.__name__ in t.kinds else op.ufunc
    if lacking is np.sign:
        return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
    if lacking is np.rint:
        return _nearest(x)
    if lacking is np.power and inputs[1] in t.constants and x.shape == y.shape:
        exponent, *others = np.unique(t.constants[inputs[1]]).tolist()
        if not others:
            return _power(x, exponent)
    return _function(t, op, y, *inputs)


def _nearest(x: Value) -> Value:
    """The nearest whole number, which for a half is the even one."""
    below = x.map(np.floor)
    fraction, is_odd = x - below, below - (below * 0.5).map(np.floor) * 2
    return below + (fraction > 0.5) + fraction.map(np.equal, 0.5) * is_odd


def _power(x: Value, exponent: float) -> Value:
    """A power as products and a root where the exponent allows that, and else by a logarithm."""
    if exponent in (0, 0.5, 1, 2):
        return x**exponent
    if exponent * 2 % 1:
        return (x.map(np.log) * exponent).map(np.exp)
    if exponent < 0:
        return 1 / _power(x, -exponent)
    if rest := exponent % 1 or exponent % 2:
        return _power(x, exponent - rest) * x**rest
    return _power(x, exponent / 2) ** 2


@rule(Softplus, Erf)
def _function(t: Translator, op: Map | Softplus | Erf, y: Value, *inputs: Value) -> Result:
    kind = op.ufunc.__name__ if isinstance(op, Map) else type(op).__name__.lower()
    if kind not in t.kinds and op.decompose(*inputs):
        return None
    return t.elementwise(kind, *_operands(t, inputs), dtype=y.dtype)


@rule(Clip)
def _clip(t: Translator, op: Clip, y: Value, x: Value) -> Result:
    if "clip" not in t.kinds:
        return None
    return t.elementwise("clip", t.view_of(x), numbers=(op.low, op.high))


@rule(Softmax)
def _softmax(t: Translator, op: Softmax, y: Value, x: Value) -> Result:
    tensor, frame = t.innermost(x, [op.axis])
    return t.make("softmax", [tensor], y.shape, frame)


@rule(Standardize)
def _standardize(t: Translator, op: Standardize, y: Value, x: Value) -> Result:
    # ONNX Runtime 1.23 refuses to normalize a single value.
    if not op.centred or "standardize" not in t.kinds or x.shape[-1] == 1:
        return None
    tensor, frame = t.innermost(x, [x.ndim - 1])
    return t.make("standardize", [tensor], y.shape, frame, numbers=(op.epsilon,))


@rule(Recurrence)
def _recur(t: Translator, op: Recurrence, y: Value, x: Value, *weights: Value) -> Result:
    kind = {LstmCell: "lstm", GruCell: "gru", TanhCell: "rnn"}[type(op.cell)]
    if kind not in t.kinds:
        return None
    inputs = [t.fetch(t.view_of(x), (0, 2, 3)), *(Tensor.of(t.constants[w]) for w in weights)]
    return t.make(kind, inputs, y.shape, (0, 2, 3) if op.sequences else (0, 3))


@rule(Sum, Extreme)
def _reduce(t: Translator, op: Sum | Extreme, y: Value, x: Value) -> Result:
    if isinstance(x.node.op, Im2Col) and op == Sum((1,)):
        return _window_sums(t, x.node.op, y, x.node.inputs[0])
    if x.dtype == bool:  # Runtimes reduce numbers.
        return op(x.astype(FLOAT)).astype(bool)
    kind = "sum" if isinstance(op, Sum) else op.ufunc.__name__[:3]
    axes = [axis for axis in op.axes if x.shape[axis] != 1]
    tensor, frame = t.along(x, axes)
    return t.make(kind, [tensor], y.shape, frame, axes=tuple(sorted(map(frame.index, axes))))


@rule(MatMul)
def _matmul(t: Translator, op: MatMul, y: Value, a: Value, b: Value) -> Result:
    if b in t.constants and b.ndim == 2:
        return dense(t, y, a, t.constants[b].T)
    # Operands of equal rank suit every runtime, and axes of size 1 only cost reshapes.
    last = (y.ndim - 2, y.ndim - 1)
    frame = tuple(axis for axis, size in enumerate(y.shape) if size != 1 or axis in last)
    return t.make(
        "matmul", [t.in_frame(t.operand(x), y.ndim, frame) for x in (a, b)], y.shape, frame
    )


def dense(t: Translator, y: Value, x: Value, matrix: Array) -> TensorView:
    frame: Frame
    if x.spec.per_sample and x.spec.size == x.shape[-1]:
        # A flattened image stays as it lies, and the matrix's columns are reordered to match.
        view, frame = t.view_of(x), (0, y.ndim - 1)
        places = view.arranged(np.arange(x.spec.size)).reshape(-1)
        tensor, matrix = t.reshape(view.tensor, (BATCH, x.spec.size)), matrix[:, places]
    else:
        tensor, frame = t.innermost(x, [x.ndim - 1])
    return t.make("dense", [tensor, *_weights(matrix)], y.shape, frame)


def _weights(weights: Array) -> list[Tensor]:
    return [Tensor.of(weights), Tensor.of(np.zeros(len(weights), FLOAT))]


@rule(Convolve, ConvolveTransposed)
def _convolve(
    t: Translator, op: Convolve | ConvolveTransposed, y: Value, x: Value, w: Value
) -> Result:
    if w not in t.constants:
        return None
    kind, filters = "convolve", t.constants[w]
    if isinstance(op, ConvolveTransposed):
        by_group = filters.reshape(op.groups, -1, *filters.shape[1:]).swapaxes(1, 2)
        kind, filters = "convolve_transposed", by_group.reshape(-1, *by_group.shape[2:])
    inputs = [t.fetch(t.view_of(x), t.images), *_weights(filters.transpose(0, 2, 3, 1))]
    return t.make(kind, inputs, y.shape, t.images, window=op.window, groups=op.groups)


@rule(MaxPool)
def _max_pool(t: Translator, op: MaxPool, y: Value, x: Value) -> Result:
    return t.make(
        "max_pool", [t.fetch(t.view_of(x), t.images)], y.shape, t.images, window=op.window
    )


@rule(Im2Col)
def _im2col(t: Translator, op: Im2Col, y: Value, x: Value) -> Result:
    """A single cell is its own sum. More are known only by the sum that follows."""
    return _window_sums(t, op, y, x) if op.window.cells == 1 else None


def _window_sums(t: Translator, op: Im2Col, y: Value, x: Value) -> TensorView | None:
    """Runtimes pool means. The factor that makes sums of them cancels the model's own."""
    window, shape = op.window, sizes(y.shape, (0, 2, 3, 4))
    if op.border and window.pads:
        return None
    means = t.make(
        "average_pool", [t.fetch(t.view_of(x), t.images)], shape, t.images, window=window
    )
    return t.elementwise("multiply", means, window.real_cells(x.shape).astype(FLOAT)).reshaped(
        y.shape
    )
