"""Picking elements by index or by condition."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nntrain.errors import DataError, Origin
from nntrain.graph import BATCH, Array, Call, Op, Parts, Shape, Spec, Value, constant
from nntrain.graph.kernels import fill, flat, reshaped
from nntrain.graph.spec import broadcast
from nntrain.ops.routing import concat

_MOST_SLICES = 8


@dataclass(frozen=True)
class Indices(Op):
    """Floats as whole numbers in [0, count), which later ops trust."""

    count: int
    layer: str
    advice: str

    def buffers(self, x: Spec) -> dict[str, Spec]:
        return {"out": Spec.of(x.shape, np.intp)}

    def calls(self, x: Array, *, out: Array) -> Iterator[Call]:
        def check() -> None:
            if not (x.min() > -1 and x.max() < self.count):
                wrong = x[~((x > -1) & (x < self.count))][0]
                message = f"got the index {wrong:.10g}, but takes 0 to {self.count - 1}"
                raise DataError(f"{message}; {self.advice}", Origin(section=self.layer))

        yield check
        yield partial(np.copyto, out, x, "unsafe")


def lookup(table: Value, indices: Value) -> Value:
    """The rows of a shared table: the indices' shape, with the table's width as a last axis."""
    return Lookup()(table.contiguous(), indices.contiguous())


class Lookup(Op):
    def buffers(self, table: Spec, indices: Spec) -> dict[str, Spec]:
        return {"out": Spec.of((*indices.shape, table.shape[1]), table.dtype)}

    def calls(self, table: Array, indices: Array, *, out: Array) -> Iterator[Call]:
        yield partial(table.take, indices, 0, out, "clip")  # The default mode would copy `out`.

    def grad(self, dy: Value, y: Value, table: Value, indices: Value) -> tuple[Value, None]:
        return AddRows(table.shape[0])(indices, dy.contiguous()), None


@dataclass(frozen=True)
class AddRows(Op):
    """A table of zeros, with each row added at its index, in the order of the samples."""

    count: int

    def buffers(self, indices: Spec, rows: Spec) -> dict[str, Spec]:
        return {
            "out": Spec.of((self.count, rows.shape[-1]), rows.dtype),
            "starts": indices.like(),
            "places": Spec.of(rows.shape, np.intp),
            "packed": Spec.of(rows.shape, rows.dtype),
        }

    def calls(
        self,
        indices: Array,
        rows: Array,
        *,
        out: Array,
        starts: Array,
        places: Array,
        packed: Array,
    ) -> Iterator[Call]:
        # `add.at` is fast only along one axis. A lane's columns are no run of memory, so the axis
        # spans the other lanes' too, which no place points at.
        width, step = out.shape[1], out.strides[0] // out.itemsize
        span = as_strided(out, ((len(out) - 1) * step + width,), (out.itemsize,))
        yield fill(out)
        yield partial(np.multiply, indices, step, starts)
        yield partial(np.add, starts[..., None], np.arange(width), places)
        if not rows.flags.c_contiguous:
            yield partial(np.copyto, packed, rows)
            rows = packed
        yield partial(np.add.at, span, flat(places), flat(rows))

    def parts(self, indices: Spec, rows: Spec) -> Parts:
        return Parts((None, rows.ndim - 1), 1)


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
    return GatherElements()(x.contiguous(), places.broadcast_to(shape))


def _in_batch(places: Array, size: int, out: Array) -> Call:
    """From places in samples of this size to places in their run."""
    starts = np.arange(len(places)).reshape(-1, *(1,) * (places.ndim - 1)) * size
    return partial(np.add, places, starts, out)


class GatherElements(Op):
    """The elements at these places in each flattened sample."""

    def buffers(self, x: Spec, places: Spec) -> dict[str, Spec]:
        return {"out": Spec.of(places.shape, x.dtype), "far": Spec.of(places.shape, np.intp)}

    def calls(self, x: Array, places: Array, *, out: Array, far: Array) -> Iterator[Call]:
        yield _in_batch(places, x[0].size, far)
        yield partial(reshaped(x, -1).take, far, None, out, "clip")

    def grad(self, dy: Value, y: Value, x: Value, places: Value) -> tuple[Value, None]:
        return ScatterAddElements(x.shape[1:])(dy.contiguous(), places), None


@dataclass(frozen=True)
class ScatterAddElements(Op):
    sample: Shape

    def buffers(self, dy: Spec, places: Spec) -> dict[str, Spec]:
        out = Spec.of((BATCH, *self.sample), dy.dtype)
        return {"out": out, "far": Spec.of(places.shape, np.intp)}

    def calls(self, dy: Array, places: Array, *, out: Array, far: Array) -> Iterator[Call]:
        yield _in_batch(places, math.prod(self.sample), far)
        yield fill(out)
        yield partial(np.add.at, reshaped(out, -1), reshaped(far, -1), reshaped(dy, -1))


def select(condition: Value, a: Value, b: Value) -> Value:
    """NumPy's `where`. What is not chosen may be infinite."""
    return Select()(condition, a, b)


class Select(Op):
    def buffers(self, condition: Spec, a: Spec, b: Spec) -> dict[str, Spec]:
        return {"out": Spec.of(broadcast(condition.shape, a.shape, b.shape), a.dtype)}

    def calls(self, condition: Array, a: Array, b: Array, *, out: Array) -> Iterator[Call]:
        yield partial(np.copyto, out, b)
        yield partial(np.copyto, out, a, where=condition)

    def grad(
        self, dy: Value, y: Value, condition: Value, a: Value, b: Value
    ) -> tuple[None, Value, Value]:
        return None, dy * condition, dy * condition.map(np.logical_not)
