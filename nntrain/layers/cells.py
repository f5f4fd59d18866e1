"""Recurrent layers that take a single step."""

from dataclasses import dataclass
from typing import Annotated

from nntrain.config import AtLeast, AtMost, Count, PropertyError
from nntrain.graph import Value
from nntrain.layers.base import layers
from nntrain.layers.initializers import Initializer
from nntrain.layers.recurrence import GruRecurrence, LstmRecurrence, RnnRecurrence, State
from nntrain.layers.scope import Scope
from nntrain.ops.indexing import lookup, select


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
