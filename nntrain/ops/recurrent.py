"""A whole recurrent layer as one op, for the usual activations.

Each step is one product: a matrix of all the weights, times the state, the input and a row of ones
stacked up. Samples are the columns, so every gate comes out as one contiguous plane.

Sequences are (batch, 1, step, feature). Weights and gates are in NNTrainer's order. The result has
every step, or only the last.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from nntrain.graph import BATCH, Array, Call, Copy, Op, Spec, Value
from nntrain.graph.kernels import copy, fill, flush, product, reshaped
from nntrain.ops.cells import Cell, GruCell, LstmCell, Step, TanhCell
from nntrain.ops.routing import concat, split

_SPAN = 8
"""So many steps share one product for the weights' gradient."""


def rnn(
    x: Value, weight_ih: Value, weight_hh: Value, bias: Value | None, *, sequences: bool
) -> Value:
    return _recur(TanhCell(), x, _stack(weight_hh, weight_ih, bias), sequences)


def lstm(
    x: Value, weight_ih: Value, weight_hh: Value, bias: Value | None, *, sequences: bool
) -> Value:
    i, f, g, o = split(_stack(weight_hh, weight_ih, bias), [weight_hh.shape[0]] * 4, 1)
    return _recur(LstmCell(), x, concat([i, f, o, g], 1), sequences)


def gru(
    x: Value,
    weight_ih: Value,
    weight_hh: Value,
    bias_ih: Value | None,
    bias_hh: Value | None,
    *,
    sequences: bool,
) -> Value:
    """With the reset gate applied after the product, which leaves the candidate in two parts."""
    sizes = [2 * weight_hh.shape[0], weight_hh.shape[0]]
    gates_x, from_x = split(_stack(weight_hh.full(0), weight_ih, bias_ih), sizes, 1)
    gates_h, from_h = split(_stack(weight_hh, weight_ih.full(0), bias_hh), sizes, 1)
    return _recur(GruCell(), x, concat([gates_x + gates_h, from_x, from_h], 1), sequences)


def _stack(of_state: Value, of_input: Value, bias: Value | None) -> Value:
    row = (1, of_state.shape[1])
    return concat([of_state, of_input, bias.reshape(*row) if bias else of_state.full(0, row)], 0)


def _recur(cell: Cell, x: Value, matrix: Value, sequences: bool) -> Value:
    return Recur(cell, sequences)(x, matrix.contiguous((1, 0)))


@dataclass(frozen=True)
class Recurrence(Op):
    cell: Cell
    sequences: bool
    unread: frozenset[str] = frozenset()

    def without(self, results: Collection[str]) -> Self:
        return replace(self, unread=frozenset(results))

    def rounds(self, x: Spec, *_: Spec) -> int:
        return x.shape[2]

    def steps(
        self, count: int, matrix: Array, stacks: Array, gates: Array, memory: Array, work: Array
    ) -> Iterator[tuple[Array, Step]]:
        """Each step's stack and planes. Buffers with room for fewer steps are used in turn."""
        unit = matrix.shape[1] // self.cell.gates
        stacks, memory = _planes(stacks, len(matrix)), _planes(memory, unit)
        gates, (work,) = (_planes(x, self.cell.gates, unit) for x in (gates, work))
        for t in range(count):
            states = stacks[t, :unit], stacks[t + 1, :unit]
            memories = memory[t % len(memory)], memory[(t + 1) % len(memory)]
            yield stacks[t], Step(gates[t % len(gates)], *states, *memories, work)


def _room(size: int, like: Spec) -> Spec:
    return Spec.of((BATCH, size), like.dtype)._replace(tiled=True)


def _planes(room: Array, *shape: int) -> Array:
    """A tile's block, taken as (step, *shape, sample)."""
    return reshaped(room, -1, *shape, len(room))


class Recur(Recurrence):
    """The matrix is (state + input + 1, gates · unit)."""

    results = ("out", "stacks", "gates", "memory")

    def buffers(self, x: Spec, matrix: Spec) -> dict[str, Spec]:
        count, (depth, width) = x.shape[2], matrix.shape
        unit, kept = width // self.cell.gates, 1 if {"gates", "memory"} <= self.unread else count
        return {
            "out": Spec.of((BATCH, 1, count if self.sequences else 1, unit), x.dtype),
            "stacks": _room((count + 1) * depth, x),
            "gates": _room(kept * width, x),
            "memory": _room((kept + 1 if self.cell.has_memory else 1) * unit, x),
            "work": _room(width, x),
        }

    def calls(self, x: Array, matrix: Array, *, out: Array, **rooms: Array) -> Iterator[Call]:
        stacks, unit = _planes(rooms["stacks"], len(matrix)), out.shape[-1]
        yield fill(stacks[0, :unit])
        yield fill(_planes(rooms["memory"], unit)[0])
        yield partial(np.copyto, stacks[:-1, unit:-1], x[:, 0].transpose(1, 2, 0))
        yield fill(stacks[:, -1], 1)
        for stack, step in self.steps(x.shape[2], matrix, **rooms):
            yield from product(matrix.T, stack, reshaped(step.gates, -1, len(x)))
            yield from self.cell.forward(step)
        yield partial(np.copyto, out[:, 0], stacks[-out.shape[2] :, :unit].transpose(2, 0, 1))

    def grad(
        self, dy: tuple[Value, ...], y: tuple[Value, ...], x: Value, matrix: Value
    ) -> tuple[Value, ...]:
        by_rows = matrix.node.inputs[0] if isinstance(matrix.node.op, Copy) else matrix
        return RecurBack(self.cell, self.sequences).apply(x, by_rows.contiguous(), dy[0], *y[1:])

    def flops(self, x: Spec, matrix: Spec) -> int:
        return 2 * x.shape[2] * matrix.size


class RecurBack(Recurrence):
    results = ("dx", "dmatrix")

    def buffers(self, x: Spec, matrix: Spec, *_: Spec) -> dict[str, Spec]:
        (depth, width), span = matrix.shape, min(_SPAN, x.shape[2])
        return {
            "dx": Spec.of(x.shape, x.dtype),
            "dmatrix": matrix.like(),
            "part": matrix.like(),
            "work": _room(width, x),
            "dz": _room(width, x),
            "dstack": _room(depth, x),
            "carry": _room(width // self.cell.gates, x),
            "recent_dz": _room(span * width, x),
            "recent_stacks": _room(span * depth, x),
        }

    def calls(
        self,
        x: Array,
        matrix: Array,
        dy: Array,
        stacks: Array,
        gates: Array,
        memory: Array,
        *,
        dx: Array,
        **rooms: Array,
    ) -> Iterator[Call]:
        count, (depth, width), unit = x.shape[2], matrix.shape, dy.shape[-1]
        (dz,), (carry,) = _planes(rooms["dz"], width), _planes(rooms["carry"], unit)
        dstack = _planes(rooms["dstack"], depth)[0, : unit if "dx" in self.unread else -1]
        dh, recent = dstack[:unit], reshaped(rooms["recent_dz"], width, -1, len(x))
        yield from (fill(dh), fill(carry))
        steps = list(self.steps(count, matrix, stacks, gates, memory, rooms["work"]))
        for t, (_, step) in reversed(list(enumerate(steps))):
            if self.sequences or t == count - 1:
                yield partial(np.add, dh, dy[:, 0, t - count].T, dh)
            if t % 4 == 0:  # A vanishing gradient must not get slow.
                yield from (*flush(dh), *flush(carry))
            yield from self.cell.backward(step, dh, carry, reshaped(dz, -1, unit, len(x)))
            yield from product(matrix[: len(dstack)], dz, dstack)
            if "dx" not in self.unread:
                yield partial(np.copyto, dx[:, 0, t], dstack[unit:].T)
            if "dmatrix" not in self.unread:
                yield copy(dz, recent[:, t % _SPAN])
                if t % _SPAN == 0:
                    yield from self._add_span(_planes(stacks, depth)[t:count], recent, rooms)

    @staticmethod
    def _add_span(stacks: Array, recent: Array, rooms: dict[str, Array]) -> Iterator[Call]:
        """Add the first span of these steps to the gradient, or start it if it is last."""
        total, part, (count, depth, samples) = rooms["dmatrix"], rooms["part"], stacks[:_SPAN].shape
        joined = reshaped(rooms["recent_stacks"], depth, -1, samples)[:, :count]
        yield copy(stacks[:count].transpose(1, 0, 2), joined)
        starts = len(stacks) <= _SPAN
        dz = reshaped(recent[:, :count], len(recent), -1)
        yield from product(reshaped(joined, depth, -1), dz.T, total if starts else part)
        if not starts:
            yield partial(np.add, total, part, total)

    def flops(self, x: Spec, matrix: Spec, *_: Spec) -> int:
        return 4 * x.shape[2] * matrix.size
