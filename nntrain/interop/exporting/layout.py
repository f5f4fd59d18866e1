"""Which tensor holds a value, and in what order.

A transpose or a reshape in the model only changes that record. An operator is written when a
reader needs another order than the tensor has, so transposes that cancel never appear.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nntrain.graph import Array, Shape, Spec
from nntrain.interop.exporting.operators import Operator, Tensor
from nntrain.ops.window import CHANNELS_LAST

Frame = tuple[int, ...]
"""A value's axes as a tensor has them. Those left out have size 1."""


@dataclass(frozen=True)
class TensorView:
    """A value that is the tensor's memory as `spec` walks it, reshaped to `shape`."""

    tensor: Tensor
    spec: Spec
    shape: Shape

    @staticmethod
    def of(tensor: Tensor, shape: Shape, frame: Iterable[int]) -> "TensorView":
        frame = tuple(frame)
        order = (*frame, *(axis for axis in range(len(shape)) if axis not in frame))
        return TensorView(tensor, Spec.of(shape, tensor.dtype, order), shape)

    def reshaped(self, shape: Shape) -> "TensorView":
        return TensorView(self.tensor, self.spec.reshaped(shape) or self.spec, shape)

    def lies_like(self, other: "TensorView") -> bool:
        return (self.spec.shape, self.spec.strides) == (other.spec.shape, other.spec.strides)

    def frame(self, needed: Collection[int] = ()) -> Frame:
        """A frame with the needed axes that moves no data and, if it can, is the tensor's own."""
        spec, rank = self.spec, len(self.shape)
        if spec.shape != self.shape:
            return tuple(range(rank))
        least = tuple(a for a in spec.order if a == 0 or spec.shape[a] != 1 or a in needed)
        vector = (0, rank - 1) if set(least) <= {0, rank - 1} and rank > 1 else least
        for frame in (
            CHANNELS_LAST if rank == 4 else least,
            tuple(range(rank)),
            spec.order,
            vector,
        ):
            if _lies_in(spec, frame) and sizes(spec.shape, frame) == self.tensor.shape:
                return frame
        return least

    def arranged(self, constant: Array) -> Array:
        """A constant that broadcasts against the value, made to broadcast against the tensor."""
        if constant.size == 1:
            return constant.reshape((1,) * len(self.tensor.shape))
        whole = np.broadcast_to(constant, _one(self.shape))
        array = whole.reshape(_one(self.spec.shape)).transpose(self.spec.order)
        array = array.reshape(_one(self.tensor.shape))
        for axis in range(array.ndim):
            first = array.take([0], axis)
            array = first if (array == first).all() else array
        return array


class Builder:
    """The operators so far. The model's indices become whole numbers of the type `integer`."""

    def __init__(self, integer: np.dtype[Any]) -> None:
        self.integer = integer
        self.operators: list[Operator] = []
        self.layer = ""
        self._moved: dict[tuple[Tensor, Shape, Frame], Tensor] = {}

    def emit(
        self, kind: str, inputs: Sequence[Tensor], shape: Shape, dtype: Any = None, **fields: Any
    ) -> Tensor:
        output = Tensor(shape, self.file_type(dtype or inputs[0].dtype))
        inputs = [
            x if x.dtype == self.file_type(x.dtype) else Tensor.of(x.values.astype(self.integer))
            for x in inputs
        ]
        self.operators.append(Operator(kind, inputs, output, self.layer, **fields))
        return output

    def file_type(self, dtype: Any) -> np.dtype[Any]:
        return self.integer if dtype == np.intp else np.dtype(dtype)

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return x if x.shape == shape else self._move("reshape", x, shape)

    def _move(self, kind: str, x: Tensor, shape: Shape, axes: Frame = ()) -> Tensor:
        if x.data is not None:
            return Tensor.of(x.data.transpose(axes) if axes else x.data.reshape(shape))
        if (x, shape, axes) not in self._moved:
            self._moved[x, shape, axes] = self.emit(kind, [x], shape, axes=axes)
        return self._moved[x, shape, axes]

    def settled(self, x: TensorView) -> TensorView:
        """The same with no reshape left to do."""
        if x.spec.shape == x.shape:
            return x
        unshaped = replace(x, shape=x.spec.shape)
        return TensorView.of(
            self._ordered(unshaped, range(x.spec.ndim)), x.shape, range(len(x.shape))
        )

    def fetch(self, x: TensorView, frame: Sequence[int], shape: Shape | None = None) -> Tensor:
        """The value as a tensor with these axes, and then in `shape` if one is given."""
        return self.reshape(self._ordered(x, frame), shape or sizes(x.shape, frame))

    def _ordered(self, x: TensorView, frame: Sequence[int]) -> Tensor:
        """A tensor of any shape that has the value's elements in this order."""
        runs = _runs(x.spec.shape, x.shape)
        if runs is None:
            return self._ordered(self.settled(x), frame)
        wanted = [axis for each in frame for axis in runs[each]]
        if _lies_in(x.spec, wanted):
            return x.tensor
        now = replace(x, shape=x.spec.shape).frame()
        ones = [axis for axis in now if axis not in wanted]
        same_axes = x.spec.shape == x.shape and sorted(frame) == sorted(now)
        wanted = list(frame) if same_axes else wanted + ones
        source = self.reshape(x.tensor, sizes(x.spec.shape, now))
        axes = tuple(map(now.index, wanted))
        return self._move("transpose", source, sizes(x.spec.shape, wanted), axes)


def sizes(shape: Shape, frame: Iterable[int]) -> Shape:
    return tuple(shape[axis] for axis in frame)


def framed(constant: Array, rank: int, frame: Frame) -> Array:
    """A constant that broadcasts against values of this rank, as a tensor in their frame."""
    constant = constant.reshape((1,) * (rank - constant.ndim) + constant.shape)
    others = (axis for axis in range(rank) if axis not in frame)
    return constant.transpose(*frame, *others).reshape(sizes(constant.shape, frame))


def _one(shape: Shape) -> Shape:
    return tuple(map(abs, shape))


def _lies_in(spec: Spec, frame: Iterable[int]) -> bool:
    """Whether the axes that count are in this order in memory."""
    return [a for a in frame if spec.shape[a] != 1] == [a for a in spec.order if spec.shape[a] != 1]


def _runs(fine: Shape, coarse: Shape) -> list[list[int]] | None:
    """For each axis of `coarse`, the axes of `fine` that it merges; None if it cuts one."""
    axes = (axis for axis, size in enumerate(fine) if size != 1)
    runs: list[list[int]] = []
    for size in map(abs, coarse):
        run = [next(axes)] if not runs and coarse[0] < 0 else []
        while size > 1:
            run.append(axis := next(axes))
            size, rest = divmod(size, fine[axis])
            if rest:
                return None
        runs.append(run)
    return runs
