"""A recurrent layer with one product for each step.

That is the matrix of all weights, times a stack of the state, the input and a row of ones. Samples
are the columns, so every gate comes out as one contiguous plane. The values that are saved for the
gradient have that layout too, so the forward and the backward op are always replaced together.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nntrain.backends.interface import Call
from nntrain.backends.numpy.calls import copy, fill, flush, product, reshaped
from nntrain.backends.numpy.kernels.cells import CELL_KERNELS, StepArrays
from nntrain.backends.numpy.registry import Selection, kernel, selects
from nntrain.compiler import Needs
from nntrain.graph import BATCH, Array, Spec, Value
from nntrain.ops.cells import Cell
from nntrain.ops.recurrent import Recurrence, RecurrenceGradient, RecurrentOp
from nntrain.ops.routing import concat

_SPAN = 8
"""So many steps share one product for the weights' gradient."""


def _room(size: int, like: Spec) -> Spec:
    """So many elements for each sample, in a layout of the kernel's own."""
    return Spec.of((BATCH, size), like.dtype)._replace(tiled=True)


def _planes(room: Array, *shape: int) -> Array:
    """A tile's block, taken as (step, *shape, sample)."""
    return reshaped(room, -1, *shape, len(room))


def _steps(
    op: RecurrentOp, count: int, matrix: Array, saved: Sequence[Array], work: Array
) -> Iterator[tuple[Array, StepArrays]]:
    """Each step's stack and planes. Buffers with room for fewer steps are used in turn."""
    unit = matrix.shape[1] // op.cell.gates
    gates, (work,) = (_planes(x, op.cell.gates, unit) for x in (saved[0], work))
    stacks = _planes(saved[1], len(matrix))
    memory = _planes(saved[2], unit) if op.cell.states > 1 else stacks[:, :0]
    for t in range(count):
        states = stacks[t, :unit], stacks[t + 1, :unit]
        memories = memory[t % len(memory)], memory[(t + 1) % len(memory)]
        yield stacks[t], StepArrays(gates[t % len(gates)], *states, *memories, work)


def _swapped(cell: Cell, matrix: Value) -> Value:
    """From the cell's order of gates to its kernel's, or back."""
    gates, order = cell.by_gate(matrix), CELL_KERNELS[cell].order
    return concat([gates[n] for n in order], 1) if order else matrix


def _stack(cell: Cell, *weights: Value) -> Value:
    return _swapped(cell, concat(weights, 0)).contiguous()


@selects(Recurrence)
def _select(
    selection: Selection, op: Recurrence, results: Sequence[Value], x: Value, *weights: Value
) -> Sequence[Value]:
    saves = any(selection.graph.readers[y] for y in results[1:])
    matrix = selection.once(_stack, op.cell, *weights).contiguous((1, 0))
    return StackedRecurrence(op.cell, op.sequences, saves).apply(x, matrix)


@dataclass(frozen=True)
class StackedRecurrence(Recurrence):
    """It saves the gates, the stacks and, for an LSTM, the cell states."""

    saves: bool

    def results(self, x: Spec, matrix: Spec, *_: Spec) -> tuple[Spec, ...]:
        steps, (depth, width) = x.shape[2], matrix.shape
        kept = steps if self.saves else 1
        sizes = kept * width, (steps + 1) * depth, (kept + 1) * self.unit(matrix)
        saved = (_room(size, x) for size in sizes[: 1 + self.cell.states])
        return super().results(x, matrix)[0], *saved


def _needs(op: StackedRecurrence, x: Spec, matrix: Spec) -> Needs:
    return Needs({"work": _room(matrix.shape[1], x)}, rounds=x.shape[2])


@kernel(StackedRecurrence, needs=_needs)
def _recurrence(
    op: StackedRecurrence, x: Array, matrix: Array, out: Array, *saved: Array, work: Array
) -> Iterator[Call]:
    stacks, unit = _planes(saved[1], len(matrix)), out.shape[-1]
    yield fill(stacks[0, :unit])
    yield from (fill(_planes(memory, unit)[0]) for memory in saved[2:])
    yield partial(np.copyto, stacks[:-1, unit:-1], x[:, 0].transpose(1, 2, 0))
    yield fill(stacks[:, -1], 1)
    for stack, step in _steps(op, x.shape[2], matrix, saved, work):
        yield from product(matrix.T, stack, reshaped(step.gates, -1, len(x)))
        yield from CELL_KERNELS[op.cell].forward(step)
    yield partial(np.copyto, out[:, 0], stacks[-out.shape[2] :, :unit].transpose(2, 0, 1))


@selects(RecurrenceGradient)
def _select_gradient(
    selection: Selection, op: RecurrenceGradient, results: Sequence[Value], x: Value, *rest: Value
) -> Sequence[Value]:
    wanted = (bool(selection.graph.readers[y]) for y in results)
    stacked = StackedRecurrenceGradient(op.cell, op.sequences, *wanted)
    dx, dmatrix = stacked.apply(x, selection.once(_stack, op.cell, *rest[:3]), *rest[3:])
    return dx, _swapped(op.cell, dmatrix)


@dataclass(frozen=True)
class StackedRecurrenceGradient(RecurrenceGradient):
    of_input: bool
    of_matrix: bool


def _gradient_needs(op: StackedRecurrenceGradient, x: Spec, matrix: Spec, *_: Spec) -> Needs:
    (depth, width), span = matrix.shape, min(_SPAN, x.shape[2])
    sizes = {"work": width, "dz": width, "dstack": depth, "carry": op.unit(matrix)}
    sizes |= {"recent_dz": span * width, "recent_stacks": span * depth}
    rooms = {name: _room(size, x) for name, size in sizes.items()}
    return Needs({"part": matrix.like(), **rooms}, rounds=x.shape[2])


@kernel(StackedRecurrenceGradient, needs=_gradient_needs)
def _gradient(
    op: StackedRecurrenceGradient, x: Array, matrix: Array, dy: Array, *rest: Array, **rooms: Array
) -> Iterator[Call]:
    *saved, dx, dmatrix = rest
    count, (depth, width), unit = x.shape[2], matrix.shape, dy.shape[-1]
    (dz,), (carry,) = _planes(rooms["dz"], width), _planes(rooms["carry"], unit)
    dstack = _planes(rooms["dstack"], depth)[0, : -1 if op.of_input else unit]
    dh, recent = dstack[:unit], reshaped(rooms["recent_dz"], width, -1, len(x))
    yield from (fill(dh), fill(carry))
    steps = list(_steps(op, count, matrix, saved, rooms["work"]))
    for t, (_, step) in reversed(list(enumerate(steps))):
        if op.sequences or t == count - 1:
            yield partial(np.add, dh, dy[:, 0, t - count].T, dh)
        if t % 4 == 0:  # A vanishing gradient must not turn subnormal, which is slow.
            yield from (*flush(dh), *flush(carry))
        yield from CELL_KERNELS[op.cell].backward(step, dh, carry, reshaped(dz, -1, unit, len(x)))
        yield from product(matrix[: len(dstack)], dz, dstack)
        if op.of_input:
            yield partial(np.copyto, dx[:, 0, t], dstack[unit:].T)
        if op.of_matrix:
            yield copy(dz, recent[:, t % _SPAN])
            if t % _SPAN == 0:
                yield from _add_span(_planes(saved[1], depth)[t:count], recent, dmatrix, rooms)


def _add_span(
    stacks: Array, recent: Array, total: Array, rooms: dict[str, Array]
) -> Iterator[Call]:
    """Add the first span of these steps to the gradient, or start it if that is the last span."""
    part, (count, depth, samples) = rooms["part"], stacks[:_SPAN].shape
    joined = reshaped(rooms["recent_stacks"], depth, -1, samples)[:, :count]
    yield copy(stacks[:count].transpose(1, 0, 2), joined)
    starts = len(stacks) <= _SPAN
    dz = reshaped(recent[:, :count], len(recent), -1)
    yield from product(reshaped(joined, depth, -1), dz.T, total if starts else part)
    if not starts:
        yield partial(np.add, total, part, total)
