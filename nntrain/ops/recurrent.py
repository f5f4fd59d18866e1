"""A whole recurrent layer as one op, for the usual activations.

Sequences are (batch, 1, step, feature). The op takes a matrix for the state, one for the input, and
a row of biases. Each has a block of columns for each of the cell's gates.
"""

from dataclasses import dataclass

from nntrain.graph import BATCH, Op, Spec, Value, outer
from nntrain.ops.cells import Cell, GruCell, Values
from nntrain.ops.routing import concat, split
from nntrain.ops.scan import scan


def recur(
    cell: Cell, x: Value, weight_ih: Value, weight_hh: Value, bias: Value | None, *, sequences: bool
) -> Value:
    return Recurrence(cell, sequences)(x, weight_hh, weight_ih, _row(bias, weight_hh))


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
    unit = weight_hh.shape[0]

    def for_input(w: Value) -> Value:
        return concat([w, w.full(0, (w.shape[0], unit))], 1)

    def for_state(w: Value) -> Value:
        gates, candidate = split(w, [2 * unit, unit], 1)
        return concat([gates, candidate.full(0), candidate], 1)

    bias = for_input(_row(bias_ih, weight_hh)) + for_state(_row(bias_hh, weight_hh))
    return Recurrence(GruCell(), sequences)(x, for_state(weight_hh), for_input(weight_ih), bias)


def _row(bias: Value | None, matrix: Value) -> Value:
    shape = (1, matrix.shape[1])
    return bias.reshape(*shape) if bias else matrix.full(0, shape)


@dataclass(frozen=True)
class RecurrentOp(Op):
    cell: Cell
    sequences: bool
    """Whether the output has the state after every step, or only after the last."""

    def unit(self, matrix: Spec | Value) -> int:
        return matrix.shape[1] // self.cell.gates


class Recurrence(RecurrentOp):
    """After the output come each step's gates and the states before it, for the gradient."""

    def results(self, x: Spec, matrix: Spec, *_: Spec) -> tuple[Spec, ...]:
        steps, unit = x.shape[2], self.unit(matrix)
        out = Spec.of((BATCH, 1, steps if self.sequences else 1, unit), x.dtype)
        widths = matrix.shape[1], *[unit] * self.cell.states
        return out, *(Spec.of((BATCH, steps, width), x.dtype) for width in widths)

    def decompose(self, x: Value, of_state: Value, of_input: Value, bias: Value) -> Values:
        (_, _, steps, features), unit, count = x.shape, self.unit(of_state), self.cell.states

        def step(*arguments: Value) -> Values:
            *state, projected, weights = arguments
            gates, new = self.cell.forward(self.cell.by_gate(projected + state[0] @ weights), state)
            return concat(gates, 1), *state, *new[: self.sequences], *new

        # The inputs' products need no state, so they are done for all steps at once.
        projected = x.reshape(BATCH, steps, features) @ of_input + bias
        results = scan(step, [x.full(0, (BATCH, unit))] * count, [projected], [of_state])
        saved, out = results[: 1 + count], results[1 + count]
        return out.reshape(BATCH, 1, steps if self.sequences else 1, unit), *saved

    def grad(self, dy: Values, y: Values, x: Value, *weights: Value) -> Values:
        op = RecurrenceGradient(self.cell, self.sequences)
        dx, dweights = op.apply(x, *weights, dy[0], *y[1:])
        return dx, *split(dweights, [w.shape[0] for w in weights], 0)

    def flops(self, x: Spec, *weights: Spec) -> int:
        return 2 * x.shape[2] * sum(w.size for w in weights)


class RecurrenceGradient(RecurrentOp):
    """Backpropagation through time: the gradient of the input, and those of the weights stacked."""

    def results(self, x: Spec, matrix: Spec, *_: Spec) -> tuple[Spec, Spec]:
        shape = self.unit(matrix) + x.shape[3] + 1, matrix.shape[1]
        return Spec.of(x.shape, x.dtype), Spec.of(shape, matrix.dtype)

    def decompose(
        self, x: Value, of_state: Value, of_input: Value, bias: Value, dy: Value, *saved: Value
    ) -> Values:
        (_, _, steps, features), unit, count = x.shape, self.unit(of_state), self.cell.states

        def step(*arguments: Value) -> Values:
            dnew, (gates, *state, weights) = list(arguments[:count]), arguments[count:]
            if self.sequences:
                dnew[0] += state.pop()
            dgates, (dh, *others) = self.cell.backward(self.cell.by_gate(gates), state, dnew)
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

    def flops(self, x: Spec, *others: Spec) -> int:
        return 4 * x.shape[2] * self.results(x, *others)[1].size
