"""One step of each recurrent family, and the layers that take a single step."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

from nntrain.config import AtLeast, AtMost, Count, Fraction, PropertyError
from nntrain.graph import ShapeError, Value
from nntrain.layers.activations import Activation
from nntrain.layers.base import Weighted, layers
from nntrain.layers.scope import Scope
from nntrain.ops import recurrent
from nntrain.ops.indexing import select
from nntrain.ops.routing import split

State = tuple[Value, ...]
"""The hidden state, and for an LSTM the cell state."""


class Weights(NamedTuple):
    of_input: Value
    of_state: Value
    input_bias: Value | None
    state_bias: Value | None

    @property
    def bias(self) -> Value | None:
        if self.input_bias and self.state_bias:
            return self.input_bias + self.state_bias
        return self.input_bias


def affine(x: Value, matrix: Value, bias: Value | None) -> Value:
    return x @ matrix + bias if bias else x @ matrix


@dataclass(frozen=True, kw_only=True)
class Recurrent(Weighted):
    gates: ClassVar[int] = 1
    states: ClassVar[int] = 1

    unit: Count
    """The size of the state."""
    hidden_state_activation: Activation = Activation.TANH
    """Makes the new state."""
    integrate_bias: bool = False
    """Has one bias, instead of one for the input and one for the state."""
    dropout_rate: Fraction = 0.0
    """The share of each new hidden state that is dropped in training."""

    def weights(self, scope: Scope, features: int, prefix: str = "") -> Weights:
        width = self.gates * self.unit
        of_input = self.matrix(scope, f"{prefix}weight_ih", (features, width))
        of_state = self.matrix(scope, f"{prefix}weight_hh", (self.unit, width))
        names = ["bias_h"] if self.integrate_bias else ["bias_ih", "bias_hh"]
        biases = [self.bias(scope, prefix + name, width) for name in names if not self.disable_bias]
        return Weights(of_input, of_state, *[*biases, None, None][:2])

    def project(self, x: Value, weights: Weights) -> Value:
        """The part of a step that does not depend on the state."""
        return affine(x, weights.of_input, weights.bias)

    def step(self, projected: Value, state: State, weights: Weights) -> State:
        raise NotImplementedError

    def fused(self, x: Value, weights: Weights, sequences: bool) -> Value | None:
        """All steps as one op, if there is one for these settings."""
        raise NotImplementedError

    def advance(self, scope: Scope, projected: Value, state: State, weights: Weights) -> State:
        hidden, *others = self.step(projected, state, weights)
        return scope.dropout(hidden, self.dropout_rate), *others

    def once(self, scope: Scope, x: Value, *state: Value) -> State:
        if any(each.shape != (*x.shape[:-1], self.unit) for each in state):
            raise ShapeError(f"needs an input, then states as wide as unit = {self.unit}")
        weights = self.weights(scope, x.shape[-1])
        return self.advance(scope, self.project(x, weights), state, weights)


@dataclass(frozen=True, kw_only=True)
class Plain(Recurrent):
    def step(self, projected: Value, state: State, weights: Weights) -> State:
        return (self.hidden_state_activation(projected + state[0] @ weights.of_state),)

    def fused(self, x: Value, weights: Weights, sequences: bool) -> Value | None:
        if self.hidden_state_activation != Activation.TANH:
            return None
        return recurrent.rnn(x, *weights[:2], weights.bias, sequences=sequences)


@dataclass(frozen=True, kw_only=True)
class Gated(Recurrent):
    recurrent_activation: Activation = Activation.SIGMOID
    """Makes the gates."""

    @property
    def is_usual(self) -> bool:
        return (self.hidden_state_activation, self.recurrent_activation) == ("tanh", "sigmoid")

    def blocks(self, x: Value) -> Iterable[Value]:
        return split(x, [self.unit] * (x.shape[-1] // self.unit), -1)


@dataclass(frozen=True, kw_only=True)
class LongShortTerm(Gated):
    gates, states = 4, 2

    def step(self, projected: Value, state: State, weights: Weights) -> State:
        gate, squash = self.recurrent_activation, self.hidden_state_activation
        hidden, cell = state
        i, f, g, o = self.blocks(projected + hidden @ weights.of_state)
        cell = gate(f) * cell + gate(i) * squash(g)
        return gate(o) * squash(cell), cell

    def fused(self, x: Value, weights: Weights, sequences: bool) -> Value | None:
        if not self.is_usual:
            return None
        return recurrent.lstm(x, *weights[:2], weights.bias, sequences=sequences)


@dataclass(frozen=True, kw_only=True)
class GatedUnit(Gated):
    gates = 3

    reset_after: bool = True
    """Applies the reset gate after the product with the state, as PyTorch does; else before it."""

    def project(self, x: Value, weights: Weights) -> Value:
        return affine(x, weights.of_input, weights.input_bias if self.reset_after else weights.bias)

    def step(self, projected: Value, state: State, weights: Weights) -> State:
        gate, (hidden,) = self.recurrent_activation, state
        z, r, g = self.blocks(projected)
        if self.reset_after:
            to_z, to_r, to_g = self.blocks(affine(hidden, weights.of_state, weights.state_bias))
            to_g *= gate(r + to_r)
        else:
            of_gates, of_candidate = split(weights.of_state, [2 * self.unit, self.unit], 1)
            to_z, to_r = self.blocks(hidden @ of_gates)
            to_g = (gate(r + to_r) * hidden) @ of_candidate
        candidate = self.hidden_state_activation(g + to_g)
        return (candidate + gate(z + to_z) * (hidden - candidate),)

    def fused(self, x: Value, weights: Weights, sequences: bool) -> Value | None:
        if not (self.is_usual and self.reset_after):
            return None
        return recurrent.gru(x, *weights, sequences=sequences)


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
