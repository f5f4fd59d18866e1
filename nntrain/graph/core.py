"""Values, ops, and the primitives behind a value's operators, which all refer to one another.

A value is *per-sample* (axis 0 is the batch) or *shared* (the same for every sample). An op that
makes a shared value from per-sample ones sums over the samples: only there do samples meet.
"""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nntrain.graph.spec import BATCH, Array, Shape, ShapeError, Spec, broadcast, show


class Site(NamedTuple):
    """The layer that a node belongs to, and whether it is part of the backward pass."""

    layer: str = ""
    backward: bool = False


_site = ContextVar("site", default=Site())  # noqa: B039, as a Site is immutable
_serials = itertools.count()


@contextmanager
def building(site: Site) -> Iterator[None]:
    """Give this site to the nodes that are made in the block."""
    token = _site.set(site)
    try:
        yield
    finally:
        _site.reset(token)


class Partition(NamedTuple):
    """An axis of each input and of the results along which an op's work can be divided.

    An input without an axis is read whole by every part.
    """

    inputs: tuple[int | None, ...]
    output: int


@dataclass(frozen=True)
class Op:
    """What an operation means: its results, its gradient and its decomposition.

    How it runs is a back end's business. Equal ops compute equal results, so an op with fields of
    its own is a frozen dataclass too.
    """

    def results(self, *inputs: Any, **_: Any) -> Spec | tuple[Spec, ...]:
        """The specs of what it computes, given the specs of its inputs."""
        raise NotImplementedError

    def grad(self, *values: Any, **_: Any) -> Sequence[Value | None]:
        """Given `(dy, y, *inputs)`, each input's gradient; broadcast axes are summed later.

        With several results, `dy` and `y` are tuples, and a `dy` that nothing reads is None.
        """
        raise NotImplementedError(f"uses {type(self).__name__}, which has no gradient")

    def decompose(self, *inputs: Any, **_: Any) -> Value | Sequence[Value] | None:
        """The same results in terms of simpler ops. A primitive has none."""
        return None

    def flops(self, *inputs: Any, **_: Any) -> int:
        """The arithmetic that it does in matrix products, for one sample."""
        return 0

    def partition(self, *inputs: Any, **_: Any) -> Partition | None:
        """How workers can divide it other than by samples, if they can."""
        return None

    @property
    def merge(self) -> np.ufunc:
        """How a shared result is put together from those of several tiles."""
        return np.add

    @property
    def overwrites(self) -> int:
        """So many of its first inputs are arrays that it changes; its results are those arrays."""
        return 0

    def apply(self, *inputs: Value) -> tuple[Value, ...]:
        specs = self.results(*(x.spec for x in inputs))
        return Node(self, inputs, [specs] if isinstance(specs, Spec) else specs).outputs

    def __call__(self, *inputs: Value) -> Value:
        return self.apply(*inputs)[0]


class Node:
    """An op applied to values. Nodes can always run in the order of their serial numbers."""

    __slots__ = ("inputs", "op", "outputs", "serial", "site")

    def __init__(self, op: Op, inputs: tuple[Value, ...], results: Iterable[Spec]) -> None:
        self.op, self.inputs = op, inputs
        self.site, self.serial = _site.get(), next(_serials)
        self.outputs = tuple(Value(self, spec, self._base(n)) for n, spec in enumerate(results))

    def _base(self, result: int) -> Value | None:
        if isinstance(self.op, View):
            return self.inputs[0].base
        return self.inputs[result].base if result < self.op.overwrites else None

    def clone(self, inputs: tuple[Value, ...]) -> tuple[Value, ...]:
        """The results of the same op on other inputs."""
        if all(new.spec == old.spec for new, old in zip(inputs, self.inputs)):
            return Node(self.op, inputs, [y.spec for y in self.outputs]).outputs
        return self.op.apply(*inputs)

    @property
    def specs(self) -> list[Spec]:
        return [x.spec for x in self.inputs]

    @property
    def computes(self) -> bool:
        return not isinstance(self.op, Leaf | View)

    @property
    def per_sample(self) -> bool:
        return any(x.spec.per_sample for x in (*self.inputs, *self.outputs))

    @property
    def sums(self) -> list[Value]:
        """Its results that are sums over the samples."""
        return [y for y in self.outputs if not y.spec.per_sample] if self.per_sample else []

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(show(x.shape) for x in self.inputs)}) of {self.site.layer}"


class Value:
    """An array that does not exist yet. It has NumPy's operators, and hashes by identity."""

    __slots__ = ("base", "node", "spec")
    __array_ufunc__ = None  # So that `array * value` comes to __rmul__.

    def __init__(self, node: Node, spec: Spec, base: Value | None) -> None:
        self.node, self.spec = node, spec
        self.base: Value = base or self
        """The value that owns its memory."""

    def __repr__(self) -> str:
        return f"<{self.dtype} {self.shape} from {self.node.op}>"

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        return len(self.spec.shape)

    def map(self, ufunc: np.ufunc, *others: Operand) -> Value:
        """Apply one of NumPy's element-wise functions, such as `np.exp` or `np.maximum`."""
        return Map(ufunc)(self, *map(self._lift, others))

    def _lift(self, other: Operand) -> Value:
        return other if isinstance(other, Value) else constant(other, self.dtype)

    def __add__(self, other: Operand) -> Value:
        return self.map(np.add, other)

    def __sub__(self, other: Operand) -> Value:
        return self.map(np.subtract, other)

    def __mul__(self, other: Operand) -> Value:
        return self.map(np.multiply, other)

    def __truediv__(self, other: Operand) -> Value:
        return self.map(np.divide, other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Operand) -> Value:
        return self._lift(other) - self

    def __rtruediv__(self, other: Operand) -> Value:
        return self._lift(other) / self

    def __neg__(self) -> Value:
        return self.map(np.negative)

    def __rpow__(self, base: float) -> Value:
        return self._lift(base).map(np.power, self)

    def __abs__(self) -> Value:
        return self.map(np.absolute)

    def __pow__(self, exponent: float) -> Value:
        if exponent in (1, 2, 0.5):
            return self if exponent == 1 else self.map(np.square if exponent == 2 else np.sqrt)
        return self.map(np.power, exponent) if exponent else self.full(1)

    def __gt__(self, other: Value | float) -> Value:
        return self.map(np.greater, other)

    def __ge__(self, other: Value | float) -> Value:
        return self.map(np.greater_equal, other)

    def __lt__(self, other: Value | float) -> Value:
        return self.map(np.less, other)

    def __le__(self, other: Value | float) -> Value:
        return self.map(np.less_equal, other)

    def __matmul__(self, other: Operand) -> Value:
        return matmul(self, self._lift(other))

    def full(self, value: float, shape: Shape | None = None) -> Value:
        """One number of this value's type, in its shape or another."""
        return constant(value, self.dtype).broadcast_to(self.shape if shape is None else shape)

    def astype(self, dtype: DTypeLike) -> Value:
        return self if self.dtype == dtype else Copy(self.spec.order, np.dtype(dtype))(self)

    def contiguous(self, order: Iterable[int] | None = None) -> Value:
        """The same without gaps, with its axes in this order in memory (by default, row-major)."""
        wanted = Spec.of(self.shape, self.dtype, order)
        return self if wanted.strides == self.spec.strides else Copy(wanted.order, self.dtype)(self)

    def dense(self) -> Value:
        """The same without gaps, in whatever order it has."""
        return self.contiguous(self.spec.order)

    def _axes(self, axis: int | Iterable[int] | None) -> tuple[int, ...]:
        axes = range(self.ndim) if axis is None else [axis] if isinstance(axis, int) else list(axis)
        if not all(-self.ndim <= each < self.ndim for each in axes):
            raise ShapeError(f"{show(self.shape)} has no axis {axis}")
        return tuple(each % self.ndim for each in axes)

    def _reduce(self, op: Op, axes: tuple[int, ...], keepdims: bool) -> Value:
        y = self if all(self.shape[axis] == 1 for axis in axes) else op(self.dense())
        return y if keepdims else y.reshape(*(n for a, n in enumerate(y.shape) if a not in axes))

    def sum(self, axis: int | Iterable[int] | None = None, keepdims: bool = False) -> Value:
        axes = self._axes(axis)
        return self._reduce(Sum(axes), axes, keepdims)

    def mean(self, axis: int | Iterable[int] | None = None, keepdims: bool = False) -> Value:
        count = math.prod(self.shape[each] for each in self._axes(axis))
        mean = self.sum(axis, keepdims) * (1 / abs(count))
        return mean / sample_count(self.dtype) if count < 0 else mean

    def max(self, axis: int | Iterable[int] | None = None, keepdims: bool = False) -> Value:
        axes = self._axes(axis)
        return self._reduce(Extreme(np.maximum, axes), axes, keepdims)

    def min(self, axis: int | Iterable[int] | None = None, keepdims: bool = False) -> Value:
        axes = self._axes(axis)
        return self._reduce(Extreme(np.minimum, axes), axes, keepdims)

    def reshape(self, *shape: int) -> Value:
        """In row-major order. A per-sample value keeps BATCH first; no other size is inferred."""
        if shape == self.shape:
            return self
        if math.prod(shape) != math.prod(self.shape) or any(size < 1 for size in shape[1:]):
            raise ShapeError(f"cannot reshape {show(self.shape)} to {show(shape)}")
        return Reshape(shape)(self if self.spec.reshaped(shape) else self.contiguous())

    def transpose(self, *axes: int) -> Value:
        axes = self._axes(axes)
        if sorted(axes) != list(range(self.ndim)) or (self.spec.per_sample and axes[0]):
            raise ShapeError(f"{axes} is no order of the axes of {show(self.shape)}")
        return self if axes == tuple(range(self.ndim)) else Transpose(axes)(self)

    def swapaxes(self, first: int, second: int) -> Value:
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self.transpose(*axes)

    def broadcast_to(self, shape: Shape) -> Value:
        if broadcast(self.shape, shape) != shape:
            raise ShapeError(f"cannot broadcast {show(self.shape)} to {show(shape)}")
        return self if shape == self.shape else Broadcast(shape)(self)

    def slice(self, axis: int, start: int | None, stop: int | None = None, step: int = 1) -> Value:
        """Python's `[start:stop:step]` along one axis, which is not the batch."""
        (axis,) = self._axes(axis)
        taken = range(self.shape[axis])[start:stop:step]
        if not taken:
            raise ShapeError(f"{start}:{stop} takes nothing from axis {axis} of {show(self.shape)}")
        return self if taken == range(self.shape[axis]) else Slice(axis, taken)(self)

    def flip(self, axis: int) -> Value:
        return self.slice(axis, None, None, -1)

    def pad(self, widths: Sequence[tuple[int, int]], value: float = 0) -> Value:
        """Add cells before and after each of the last axes."""
        widths = [(0, 0)] * (self.ndim - len(widths)) + list(widths)
        if not any(map(any, widths)):
            return self
        return Pad(tuple(widths), value, self.spec.order, (1,) * self.ndim)(self)


Operand = Value | float | Array


class Role(enum.Enum):
    """What a buffer that the caller fills or reads is for."""

    DATA = enum.auto()
    LABEL = enum.auto()
    MASK = enum.auto()
    """1 for the rows of a label that are not padding."""
    OUTPUT = enum.auto()
    LOSS = enum.auto()
    """The batch's mean loss: of one layer, or without a name the total."""
    SAMPLE_COUNT = enum.auto()
    """The samples in the batch, on all ranks together."""
    GRAD_SCALE = enum.auto()
    """The gradient of the objective in each sample's loss."""
    POSITION = enum.auto()
    """Each sample's number among all that training has seen. It decides the random numbers."""
    ROW = enum.auto()
    """Each sample's number within its batch."""
    SCALAR = enum.auto()
    """A number that changes from step to step, such as the learning rate."""


class Key(NamedTuple):
    """The name of a program's input or output."""

    role: Role
    name: str = ""


class Leaf(Op):
    """A value that no op computes."""

    spec: Spec

    def results(self) -> Spec:
        return self.spec


@dataclass(frozen=True)
class Input(Leaf):
    """Filled by the caller before each run."""

    name: str
    spec: Spec
    role: Role = Role.DATA

    @property
    def key(self) -> Key:
        return Key(self.role, self.name)


@dataclass(frozen=True)
class Weight(Leaf):
    """A layer's weight. It is kept from run to run, outside the arena."""

    name: str
    spec: Spec


@dataclass(frozen=True)
class State(Leaf):
    """Another array that is kept from run to run, such as the flat gradient or Adam's moments."""

    name: str
    spec: Spec


@dataclass(frozen=True, repr=False)
class Constant(Leaf):
    data: bytes
    spec: Spec

    @property
    def array(self) -> Array:
        return np.frombuffer(self.data, self.spec.dtype).reshape(self.spec.shape)

    def __repr__(self) -> str:
        return f"Constant({self.array.item() if self.spec.size == 1 else show(self.spec.shape)})"


def constant(value: ArrayLike, dtype: DTypeLike) -> Value:
    array = np.asarray(value, dtype)
    return Constant(array.tobytes(), Spec.of(array.shape, array.dtype))()


def sample_count(dtype: DTypeLike) -> Value:
    """The number of samples in the batch, on all workers and ranks together."""
    return Input("", Spec.of((), np.float64), Role.SAMPLE_COUNT)().astype(dtype)


class View(Op):
    """Its results are its input's memory, with other shapes and strides. It needs no kernel."""


@dataclass(frozen=True)
class Reshape(View):
    shape: Shape

    def results(self, x: Spec) -> Spec:
        view = x.reshaped(self.shape)
        assert view, "a reshape that would copy"
        return view

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (dy.reshape(*x.shape),)


@dataclass(frozen=True)
class Transpose(View):
    axes: tuple[int, ...]

    def results(self, x: Spec) -> Spec:
        return x.viewed((x.shape[a] for a in self.axes), (x.strides[a] for a in self.axes))

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (dy.transpose(*map(self.axes.index, range(x.ndim))),)


@dataclass(frozen=True)
class Broadcast(View):
    shape: Shape

    def results(self, x: Spec) -> Spec:
        return x.viewed(self.shape, (0,) * (len(self.shape) - x.ndim) + x.strides)

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (dy,)


@dataclass(frozen=True)
class Slice(View):
    axis: int
    taken: range

    def results(self, x: Spec) -> Spec:
        shape, strides = list(x.shape), list(x.strides)
        shape[self.axis] = len(self.taken)
        strides[self.axis] *= self.taken.step
        return x.viewed(shape, strides, self.taken.start * x.strides[self.axis])

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (spread(dy, self.axis, self.taken, x.shape[self.axis]).contiguous(x.spec.order),)


def spread(x: Value, axis: int, taken: range, size: int) -> Value:
    """The transpose of a slice: `size` zeros along an axis, with the values of `x` at `taken`."""
    x, taken = (x, taken) if taken.step > 0 else (x.flip(axis), taken[::-1])
    widths, steps = [(0, 0)] * x.ndim, [1] * x.ndim
    widths[axis], steps[axis] = (taken[0], size - 1 - taken[-1]), taken.step
    return x if len(taken) == size else Pad(tuple(widths), 0, x.spec.order, tuple(steps))(x)


@dataclass(frozen=True)
class Pad(Op):
    """A copy of its input amid cells of one value. Along each axis, it lands `steps` apart."""

    widths: tuple[tuple[int, int], ...]
    value: float
    order: tuple[int, ...]
    steps: tuple[int, ...]

    def inside(self, shape: Shape) -> list[slice]:
        """Where an input of this shape lands. For the batch, that is everywhere."""
        return [
            slice(None) if size == BATCH else slice(before, before + (size - 1) * step + 1, step)
            for size, (before, _), step in zip(shape, self.widths, self.steps)
        ]

    def results(self, x: Spec) -> Spec:
        ends = zip(self.inside(x.shape), self.widths)
        return Spec.of(
            ((part.stop or BATCH) + after for part, (_, after) in ends), x.dtype, self.order
        )

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        for axis, part in enumerate(self.inside(x.shape)):
            if part.stop:
                dy = dy.slice(axis, part.start, part.stop, part.step)
        return (dy,)


@dataclass(frozen=True)
class Copy(Op):
    """Changes the layout or the type."""

    order: tuple[int, ...]
    dtype: np.dtype[Any]

    def results(self, x: Spec) -> Spec:
        return Spec.of(x.shape, self.dtype, self.order)

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        # A gradient in its value's layout keeps the backward pass as regular as the forward one.
        dy = dy.astype(x.dtype)
        return (dy.contiguous(x.spec.order) if x.spec.is_dense else dy,)


_GRADIENTS: dict[np.ufunc, Callable[..., tuple[Value | None, ...]]] = {
    np.add: lambda dy, y, a, b: (dy, dy),
    np.subtract: lambda dy, y, a, b: (dy, -dy),
    np.multiply: lambda dy, y, a, b: (dy * b, dy * a),
    np.divide: lambda dy, y, a, b: (da := dy / b, -(da * y)),
    np.power: lambda dy, y, a, b: (dy * b * a.map(np.power, b - 1), dy * y * a.map(np.log)),
    np.maximum: lambda dy, y, a, b: (dy * (a > b), dy * (a <= b)),
    np.minimum: lambda dy, y, a, b: (dy * (a < b), dy * (a >= b)),
    np.negative: lambda dy, y, x: (-dy,),
    np.absolute: lambda dy, y, x: (dy * x.map(np.sign),),
    np.square: lambda dy, y, x: (dy * 2 * x,),
    np.sqrt: lambda dy, y, x: (dy * 0.5 / y,),
    np.exp: lambda dy, y, x: (dy * y,),
    np.expm1: lambda dy, y, x: (dy * (y + 1),),
    np.log: lambda dy, y, x: (dy / x,),
    np.log1p: lambda dy, y, x: (dy / (x + 1),),
    np.tanh: lambda dy, y, x: (dy * (1 - y**2),),
    np.sin: lambda dy, y, x: (dy * x.map(np.cos),),
    np.cos: lambda dy, y, x: (-dy * x.map(np.sin),),
    np.tan: lambda dy, y, x: (dy * (1 + y**2),),
    **dict.fromkeys((np.sign, np.floor, np.ceil, np.rint, np.trunc), lambda dy, y, x: (None,)),
}

_IDENTITIES: dict[np.ufunc, Callable[..., Value]] = {
    np.negative: lambda x: x * -1,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.expm1: lambda x: x.map(np.exp) - 1,
    np.log1p: lambda x: (x + 1).map(np.log),
    np.tan: lambda x: x.map(np.sin) / x.map(np.cos),
    np.trunc: lambda x: x.map(np.sign) * abs(x).map(np.floor),
    np.not_equal: lambda a, b: a.map(np.equal, b).map(np.logical_not),
}
"""Functions in terms of commoner ones, for a file format that lacks them."""


@dataclass(frozen=True)
class Map(Op):
    """One of NumPy's element-wise functions, with broadcasting."""

    ufunc: np.ufunc

    def results(self, *inputs: Spec) -> Spec:
        shape = broadcast(*(x.shape for x in inputs))
        dtype = self.ufunc.resolve_dtypes((*(x.dtype for x in inputs), None))[-1]
        # The result is laid out like the operand that is broadcast along the fewest axes.
        model = max(inputs, key=lambda x: (x.ndim == len(shape), sum(map(bool, x.strides))))
        return Spec.of(shape, dtype, model.order if model.ndim == len(shape) else None)

    def grad(self, dy: Value, y: Value, *inputs: Value) -> tuple[Value | None, ...]:
        if self.ufunc not in _GRADIENTS:
            raise ShapeError(f"uses np.{self.ufunc.__name__}, which has no gradient here")
        return _GRADIENTS[self.ufunc](dy, y, *inputs)

    def decompose(self, *inputs: Value) -> Value | None:
        return _IDENTITIES[self.ufunc](*inputs) if self.ufunc in _IDENTITIES else None


@dataclass(frozen=True)
class Sum(Op):
    axes: tuple[int, ...]

    def results(self, x: Spec) -> Spec:
        return x.reduced(*self.axes)

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (dy.broadcast_to(x.shape),)


@dataclass(frozen=True)
class Extreme(Op):
    """The maximum or minimum over some axes. Ties share the gradient."""

    ufunc: np.ufunc
    axes: tuple[int, ...]
    recomputed: bool = False
    """The backward pass finds the extreme anew, since its input may have been rounded since."""

    @property
    def merge(self) -> np.ufunc:
        return self.ufunc

    def results(self, x: Spec) -> Spec:
        return x.reduced(*self.axes)

    def grad(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        winners = x.map(np.equal, Extreme(self.ufunc, self.axes, recomputed=True)(x)).astype(
            x.dtype
        )
        return (winners * (dy / winners.sum(self.axes, keepdims=True)),)


def _is_matrix(x: Spec) -> bool:
    """Whether the last two axes lie by rows or by columns, as products need them."""
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    by_rows = (across == 1 or columns == 1) and (down >= columns or rows == 1)
    by_columns = (down == 1 or rows == 1) and (across >= abs(rows) or columns == 1)
    return by_rows or by_columns


def _is_table(x: Spec) -> bool:
    """Whether all but the last axis, the batch too, are the rows of one matrix."""
    rows = [stride for size, stride in zip(x.shape[:-1], x.strides) if size != 1]
    packed = x.shape[-1] == 1 or x.strides[-1] == 1
    return packed and x.merges(range(x.ndim - 1)) and all(step >= x.shape[-1] for step in rows)


def _table(x: Value) -> Value:
    return x if _is_table(x.spec) else x.contiguous()


def matmul(a: Value, b: Value, order: tuple[int, ...] | None = None) -> Value:
    """`a @ b`, with the result's axes in this order in memory where a product can write that."""
    ranks_fit = min(a.ndim, b.ndim) >= 2 and BATCH not in (*a.shape[-1:], *b.shape[-2:])
    if not ranks_fit or a.shape[-1] != b.shape[-2]:
        raise ShapeError(f"cannot multiply {show(a.shape)} by {show(b.shape)}")
    b = b if _is_matrix(b.spec) else b.contiguous()
    if b.ndim == 2 and a.spec.per_sample:
        return MatMul(None)(_table(a), b)
    a = a if _is_matrix(a.spec) else a.contiguous()
    if order and not _is_matrix(MatMul(order).results(a.spec, b.spec)):
        order = None
    return MatMul(order)(a, b)


@dataclass(frozen=True)
class MatMul(Op):
    """The matrix product over the last two axes. The others broadcast."""

    order: tuple[int, ...] | None

    def results(self, a: Spec, b: Spec) -> Spec:
        shape = (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        return Spec.of(shape, a.dtype, self.order)

    def grad(self, dy: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
        def like(x: Value) -> tuple[int, ...] | None:
            return x.spec.order if x.ndim == dy.ndim else None

        da = matmul(dy, b.swapaxes(-1, -2), like(a))
        if b.ndim == 2 and a.spec.per_sample:
            transposed = b.spec.order == (1, 0)
            return da, outer(dy, a).transpose(1, 0) if transposed else outer(a, dy)
        return da, matmul(a.swapaxes(-1, -2), dy, like(b))

    def flops(self, a: Spec, b: Spec) -> int:
        return 2 * self.results(a, b).size * a.shape[-1]

    def partition(self, a: Spec, b: Spec) -> Partition | None:
        return Partition((None, 1), a.ndim - 1) if b.ndim == 2 else None


def outer(a: Value, b: Value) -> Value:
    """`a.T @ b`, where all axes but the last are rows: the gradient of a weight matrix."""
    return Outer()(_table(a), _table(b))


class Outer(Op):
    """The sum of the outer products of two tables' rows."""

    def results(self, a: Spec, b: Spec) -> Spec:
        return Spec.of((a.shape[-1], b.shape[-1]), a.dtype)

    def flops(self, a: Spec, b: Spec) -> int:
        return 2 * a.size * b.shape[-1]

    def partition(self, a: Spec, b: Spec) -> Partition:
        return Partition((a.ndim - 1, None), 0)
