"""Recurrent layers that take a single step."""

from dataclasses import dataclass
from typing import Annotated

from nntrain.config import AtLeast, AtMost, Count, PropertyError
from nntrain.graph import Value
from nntrain.layers.base import layers
from nntrain.layers.scope import Scope
from nntrain.layers.steps import GatedUnit, LongShortTerm, Plain, State
from nntrain.ops.indexing import select


@layers.register("rnncell")
@dataclass(frozen=True, kw_only=True)
class RnnCell(Plain):
    """One step of `rnn`: from an input and a state to the new state."""

    def lower(self, scope: Scope, x: Value, hidden: Value) -> State:
        return self.once(scope, x, hidden)


@layers.register("grucell")
@dataclass(frozen=True, kw_only=True)
class GruCell(GatedUnit):
    """One step of `gru`: from an input and a state to the new state."""

    def lower(self, scope: Scope, x: Value, hidden: Value) -> State:
        return self.once(scope, x, hidden)


@layers.register("lstmcell")
@dataclass(frozen=True, kw_only=True)
class LstmCell(LongShortTerm):
    """One step of `lstm`: from an input, a hidden and a cell state to the two new states."""

    def lower(self, scope: Scope, x: Value, hidden: Value, cell: Value) -> State:
        return self.once(scope, x, hidden, cell)


@layers.register("zoneout_lstmcell")
@dataclass(frozen=True, kw_only=True)
class ZoneoutLstmCell(LongShortTerm):
    """An `lstmcell` whose states, in training, keep some of their old values at random."""

    hidden_state_zoneout_rate: Annotated[float, AtLeast(0), AtMost(1)] = 0.0
    """The share of the hidden state that is kept."""
    cell_state_zoneout_rate: Annotated[float, AtLeast(0), AtMost(1)] = 0.0
    """The share of the cell state that is kept."""
    max_timestep: Count | None = None
    """Ignored: each cell draws its own random numbers."""
    timestep: Annotated[int, AtLeast(0)] | None = None
    """Ignored, like `max_timestep`."""
    test: bool = False
    """Must be false: NNTrainer's own tests use it to store masks among the weights."""

    def __post_init__(self) -> None:
        if self.test:
            message = "test = true, which stores the random masks as weights, is not supported"
            raise PropertyError("test", f"{message}; remove it, and set seed in [Model] instead")

    def lower(self, scope: Scope, x: Value, hidden: Value, cell: Value) -> State:
        rates = self.hidden_state_zoneout_rate, self.cell_state_zoneout_rate
        return tuple(
            select(scope.uniform(new) < rate, old, new) if scope.is_random(rate) else new
            for old, new, rate in zip((hidden, cell), self.once(scope, x, hidden, cell), rates)
        )
