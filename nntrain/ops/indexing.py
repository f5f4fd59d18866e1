"""Gathering elements by index or by condition."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nntrain.errors import DataError, Origin
from nntrain.graph import BATCH, Op, Partition, Spec, Value, constant
from nntrain.graph.spec import broadcast
from nntrain.ops.routing import concat

_MOST_SLICES = 8


@dataclass(frozen=True)
class Indices(Op):
    """Floats as whole numbers in [0, count), which later ops trust."""

    count: int
    layer: str
    advice: str

    def results(self, x: Spec) -> Spec:
        return Spec.of(x.shape, np.intp)

    def decompose(self, x: Value) -> Value:
        """Without the check, which only a back end that can stop a run makes."""
        return x.astype(np.intp)

    def error(self, index: float) -> DataError:
        message = f"got the index {index:.10g}, but takes 0 to {self.count - 1}; {self.advice}"
        return DataError(message, Origin(section=self.layer))


def lookup(table: Value, indices: Value) -> Value:
    """The rows of a table: the indices' shape, with the table's width as a last axis."""
    return Gather()(table.contiguous(), indices.contiguous())


class Gather(Op):
    """Rows of a table (row, width) that all samples share, or of each one's (batch, row, width)."""

    def results(self, table: Spec, indices: Spec) -> Spec:
        return Spec.of((*indices.shape, table.shape[-1]), table.dtype)

    def grad(self, dy: Value, y: Value, table: Value, indices: Value) -> tuple[Value, None]:
        return ScatterAdd(table.shape[:-1])(indices, dy.contiguous()), None


@dataclass(frozen=True)
class ScatterAdd(Op):
    """The transpose of `Gather`: a table of zeros, with each row added at its index, in order."""

    rows: tuple[int, ...]
    """The table's shape without its width."""

    def results(self, indices: Spec, rows: Spec) -> Spec:
        return Spec.of((*self.rows, rows.shape[-1]), rows.dtype)

    def partition(self, indices: Spec, rows: Spec) -> Partition | None:
        return None if BATCH in self.rows else Partition((None, rows.ndim - 1), 1)


def take(x: Value, indices: Sequence[int], axis: int) -> Value:
    """NumPy's `take`, for indices from 0 that are known now."""
    runs: list[range] = []
    for index in indices:
        last = runs[-1] if runs else range(0)
        if last and index != last[-1] and (len(last) == 1 or index == last[-1] + last.step):
            step = index - last[-1]
            runs[-1] = range(last.start, index + step, step)
        else:
            runs.append(range(index, index + 1))
    if len(runs) > _MOST_SLICES:
        shape = (1,) * axis + (-1,) + (1,) * (x.ndim - 1 - axis)
        return take_along(x, constant(np.reshape(indices, shape), np.intp), axis)
    return concat([take_range(x, run, axis) for run in runs], axis)


def pad_with_own(
    x: Value, axis: int, width: tuple[int, int], mode: Literal["reflect", "symmetric", "edge"]
) -> Value:
    """NumPy's `pad` along one axis, in the modes that repeat the cells of `x`."""
    cells = np.pad(np.arange(x.shape[axis]), width, mode)
    ends = cells[: width[0]].tolist(), cells[len(cells) - width[1] :].tolist()
    before, after = ([take(x, end, axis)] if end else [] for end in ends)
    return concat([*before, x, *after], axis)


def take_range(x: Value, taken: range, axis: int) -> Value:
    return x.slice(axis, taken.start, taken.stop if taken.stop >= 0 else None, taken.step)


def take_along(x: Value, indices: Value, axis: int) -> Value:
    """NumPy's `take_along_axis`, within each sample."""
    others = x.spec.reduced(axis).shape
    shape = broadcast(others, indices.shape)
    strides = Spec.of(x.shape, x.dtype).strides
    places = indices * strides[axis]
    for other, size in itertools.islice(enumerate(others), 1, None):
        if size > 1:
            places += (np.arange(size) * strides[other]).reshape(-1, *(1,) * (x.ndim - 1 - other))
    cells = x.contiguous().reshape(BATCH, x.spec.size, 1)
    return Gather()(cells, places.broadcast_to(shape)).reshape(*shape)


def select(condition: Value, a: Value, b: Value) -> Value:
    """NumPy's `where`. What is not chosen may be infinite."""
    return Select()(condition, a, b)


class Select(Op):
    def results(self, condition: Spec, a: Spec, b: Spec) -> Spec:
        return Spec.of(broadcast(condition.shape, a.shape, b.shape), a.dtype)

    def grad(
        self, dy: Value, y: Value, condition: Value, a: Value, b: Value
    ) -> tuple[None, Value, Value]:
        return None, dy * condition, dy * condition.map(np.logical_not)
