"""A whole recurrent layer as one op, for the usual activations.

Sequences are (batch, 1, step, feature). Weights and gates are in NNTrainer's order. The op takes
them as one matrix, whose rows are those for the state, those for the input, and the bias.
"""

from dataclasses import dataclass

from nntrain.graph import BATCH, Copy, Op, Spec, Value, outer
from nntrain.ops.cells import Cell, GruCell, LstmCell, TanhCell, Values
from nntrain.ops.routing import concat, split
from nntrain.ops.scan import scan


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
    return Recurrence(cell, sequences)(x, matrix.contiguous((1, 0)))


def _by_rows(matrix: Value) -> Value:
    """The matrix as it was before `_recur` laid it out by columns, which suits only NumPy."""
    return matrix.node.inputs[0] if isinstance(matrix.node.op, Copy) else matrix


@dataclass(frozen=True)
class RecurrentOp(Op):
    cell: Cell
    sequences: bool
    """Whether the output has the state after every step, or only after the last."""

    def unit(self, matrix: Spec | Value) -> int:
        return matrix.shape[1] // self.cell.gates

    def by_gate(self, x: Value) -> Values:
        return split(x, [x.shape[-1] // self.cell.gates] * self.cell.gates, -1)


class Recurrence(RecurrentOp):
    """After the output come each step's gates and the states before it, for the gradient."""

    def results(self, x: Spec, matrix: Spec) -> tuple[Spec, ...]:
        steps, unit = x.shape[2], self.unit(matrix)
        out = Spec.of((BATCH, 1, steps if self.sequences else 1, unit), x.dtype)
        widths = matrix.shape[1], *[unit] * self.cell.states
        return out, *(Spec.of((BATCH, steps, width), x.dtype) for width in widths)

    def decompose(self, x: Value, matrix: Value) -> Values:
        (_, _, steps, features), unit, count = x.shape, self.unit(matrix), self.cell.states
        of_state, of_input, bias = split(_by_rows(matrix), [unit, features, 1], 0)

        def step(*arguments: Value) -> Values:
            *state, projected, weights = arguments
            gates, new = self.cell.forward(self.by_gate(projected + state[0] @ weights), state)
            return concat(gates, 1), *state, *new[: self.sequences], *new

        # The inputs' products need no state, so they are done for all steps at once.
        projected = x.reshape(BATCH, steps, features) @ of_input + bias
        results = scan(step, [x.full(0, (BATCH, unit))] * count, [projected], [of_state])
        saved, out = results[: 1 + count], results[1 + count]
        return out.reshape(BATCH, 1, steps if self.sequences else 1, unit), *saved

    def grad(self, dy: Values, y: Values, x: Value, matrix: Value) -> Values:
        op = RecurrenceGradient(self.cell, self.sequences)
        return op.apply(x, _by_rows(matrix).contiguous(), dy[0], *y[1:])

    def flops(self, x: Spec, matrix: Spec) -> int:
        return 2 * x.shape[2] * matrix.size


class RecurrenceGradient(RecurrentOp):
    """Backpropagation through time: the gradients of the input and of the matrix."""

    def results(self, x: Spec, matrix: Spec, *_: Spec) -> tuple[Spec, Spec]:
        return Spec.of(x.shape, x.dtype), matrix.like()

    def decompose(self, x: Value, matrix: Value, dy: Value, *saved: Value) -> Values:
        (_, _, steps, features), unit, count = x.shape, self.unit(matrix), self.cell.states
        of_state, of_input, _ = split(matrix, [unit, features, 1], 0)

        def step(*arguments: Value) -> Values:
            dnew, (gates, *state, weights) = list(arguments[:count]), arguments[count:]
            if self.sequences:
                dnew[0] += state.pop()
            dgates, (dh, *others) = self.cell.backward(self.by_gate(gates), state, dnew)
            dz = concat(dgates, 1)
            return dz, dz @ weights + dh, *others

        initial, sequences = [x.full(0, (BATCH, unit))] * count, list(saved)
        if self.sequences:
            sequences.append(dy.reshape(BATCH, steps, unit))
        else:
            initial[0] = dy.reshape(BATCH, unit)
        dz = scan(step, initial, sequences, [of_state.swapaxes(0, 1)], reverse=True)[0]
        rows = [saved[1], x.reshape(BATCH, steps, features), x.full(1, (BATCH, steps, 1))]
        return (dz @ of_input.swapaxes(0, 1)).reshape(*x.shape), outer(concat(rows, 2), dz)

    def flops(self, x: Spec, matrix: Spec, *_: Spec) -> int:
        return 4 * x.shape[2] * matrix.size
