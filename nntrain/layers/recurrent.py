"""Recurrent layers over whole sequences, and cells that take a single step."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nntrain.config import AtLeast, AtMost, Count, PropertyError
from nntrain.graph import BATCH, Value
from nntrain.layers.axes import require_sequence
from nntrain.layers.base import layers
from nntrain.layers.initializers import Initializer
from nntrain.layers.limits import check_constant_size, check_unrolled
from nntrain.layers.recurrence import (
    GruRecurrence,
    LstmRecurrence,
    Recurrence,
    RnnRecurrence,
    State,
    Weights,
)
from nntrain.layers.scope import Scope
from nntrain.ops.indexing import lookup, select
from nntrain.ops.routing import concat, split
from nntrain.ops.sequences import Packing, reorder


@dataclass(frozen=True, kw_only=True)
class SequenceLayer(Recurrence):
    return_sequences: bool = False
    """Outputs the state after every step, not only after the last."""
    reverse: bool = False
    """Reads from the last step to the first. A returned sequence keeps the input's order."""
    bidirectional: bool = False
    """Also reads in reverse, with weights of its own, and outputs the two states side by side."""
    full_reverse: bool = False
    """Without `return_sequences`, the reverse half reads all steps instead of only the last."""

    def __post_init__(self) -> None:
        if self.reverse and self.bidirectional:
            raise PropertyError("reverse", "bidirectional reads in reverse too; remove reverse")

    def lower(self, scope: Scope, x: Value) -> Value:
        require_sequence(x)
        steps, features = x.shape[-2:]
        rows, mask = x.reshape(BATCH, 1, steps, features), scope.row_mask(x)
        y = self._read(scope, rows, mask, self.weights(scope, features), self.reverse)
        if self.bidirectional:
            weights = self.weights(scope, features, "reverse_")
            if self.return_sequences or self.full_reverse:
                back = self._read(scope, rows, mask, weights, reverse=True)
            else:
                back = self._first_in_reverse(scope, rows, mask, weights)
            y = concat([y, back], -1)
        y = y.reshape(*x.shape[:-2], *y.shape[-2:])
        return scope.masked(y, scope.mask(x)) if self.return_sequences else y

    def _read(
        self, scope: Scope, x: Value, mask: Value | None, weights: Weights, reverse: bool
    ) -> Value:
        if reverse:
            return self._read(scope, x.flip(2), mask and mask.flip(1), weights, False).flip(2)
        if mask is None:
            return self._run(scope, x, weights, self.return_sequences)
        # With the real steps moved to the front, no padding comes before any of them.
        targets, sources = Packing().apply(mask)
        y = self._run(scope, reorder(x, sources, targets), weights, sequences=True)
        if self.return_sequences:
            return reorder(y, targets, sources)
        steps = mask.shape[1]
        check_constant_size(steps)
        is_last = mask.sum(1, keepdims=True).map(np.equal, np.arange(1, steps + 1))
        return is_last.astype(y.dtype).reshape(BATCH, 1, 1, steps) @ y

    def _first_in_reverse(
        self, scope: Scope, x: Value, mask: Value | None, weights: Weights
    ) -> Value:
        if mask is None:
            return self._run(scope, x.slice(2, -1), weights, sequences=False)
        targets, sources = Packing().apply(mask.flip(1))
        y = self._run(scope, reorder(x.flip(2), sources, targets).slice(2, 0, 1), weights, False)
        return y * mask.max(1).reshape(BATCH, 1, 1, 1)

    def _run(self, scope: Scope, x: Value, weights: Weights, sequences: bool) -> Value:
        if not scope.is_random(self.dropout_rate) and (y := self.fused(x, weights, sequences)):
            return y
        check_unrolled(x.shape[2], "steps with dropout or with other than the usual keys")
        state, outputs = (x.full(0, (BATCH, 1, 1, self.unit)),) * self.states, []
        for projected in split(self.project(x, weights), [1] * x.shape[2], 2):
            state = self.advance(scope, projected, state, weights)
            outputs.append(state[0])
        return concat(outputs, 2) if sequences else state[0]


@layers.register("rnn")
@dataclass(frozen=True, kw_only=True)
class Rnn(SequenceLayer, RnnRecurrence):
    """Elman's recurrent layer: 1:T:F to 1:1:unit, or to 1:T:unit. The state starts at zero."""


@layers.register("lstm")
@dataclass(frozen=True, kw_only=True)
class Lstm(SequenceLayer, LstmRecurrence):
    """Long short-term memory: 1:T:F to 1:1:unit, or to 1:T:unit. Gates are stored as i, f, g, o."""

    max_timestep: Count | None = None
    """Ignored: all steps are read."""


@layers.register("gru")
@dataclass(frozen=True, kw_only=True)
class Gru(SequenceLayer, GruRecurrence):
    """Gated recurrent unit: 1:T:F to 1:1:unit, or to 1:T:unit. Gates are stored as z, r, g."""


@layers.register("rnncell")
@dataclass(frozen=True, kw_only=True)
class RnnCell(RnnRecurrence):
    """One step of `rnn`: from an input and a state to the new state."""

    def lower(self, scope: Scope, x: Value, hidden: Value) -> State:
        return self.single_step(scope, x, hidden)


@layers.register("grucell")
@dataclass(frozen=True, kw_only=True)
class GruCell(GruRecurrence):
    """One step of `gru`: from an input and a state to the new state."""

    def lower(self, scope: Scope, x: Value, hidden: Value) -> State:
        return self.single_step(scope, x, hidden)


@layers.register("lstmcell")
@dataclass(frozen=True, kw_only=True)
class LstmCell(LstmRecurrence):
    """One step of `lstm`: from an input, a hidden and a cell state to the two new states."""

    def lower(self, scope: Scope, x: Value, hidden: Value, cell: Value) -> State:
        return self.single_step(scope, x, hidden, cell)


@layers.register("zoneout_lstmcell")
@dataclass(frozen=True, kw_only=True)
class ZoneoutLstmCell(LstmRecurrence):
    """An `lstmcell` whose states, in training, keep some of their old values at random."""

    hidden_state_zoneout_rate: Annotated[float, AtLeast(0), AtMost(1)] = 0.0
    """The fraction of the hidden state that is kept."""
    cell_state_zoneout_rate: Annotated[float, AtLeast(0), AtMost(1)] = 0.0
    """The fraction of the cell state that is kept."""
    max_timestep: Count = 1
    """With `test`, the number of steps that the masks cover."""
    timestep: Annotated[int, AtLeast(0)] = 0
    """With `test`, this cell's step."""
    test: bool = False
    """Takes the masks from two untrained weights, with a row for each step and sample."""

    def __post_init__(self) -> None:
        if self.test and self.timestep >= self.max_timestep:
            raise PropertyError("timestep", "timestep counts from 0; raise max_timestep above it")

    def lower(self, scope: Scope, x: Value, hidden: Value, cell: Value) -> State:
        rates = self.hidden_state_zoneout_rate, self.cell_state_zoneout_rate
        states = zip((hidden, cell), self.single_step(scope, x, hidden, cell))
        if self.test:
            return tuple(
                self._stored(scope, name, *pair) for name, pair in zip(("hidden", "cell"), states)
            )
        return tuple(
            select(scope.uniform(new) < rate, old, new) if scope.is_random(rate) else new
            for (old, new), rate in zip(states, rates)
        )

    def _stored(self, scope: Scope, state: str, old: Value, new: Value) -> Value:
        batch, rows = scope.batch_rows()
        shape = (self.max_timestep * batch, self.unit)
        masks = scope.weight(f"{state}_state_zoneout_mask", shape, Initializer.NONE, trained=False)
        if not scope.training:
            return new
        return old + (new - old) * lookup(masks, rows + self.timestep * batch).reshape(*new.shape)
