"""The weights and the step of each recurrent family, for sequences and cells alike."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from nntrain.config import Count, Fraction
from nntrain.graph import ShapeError, Value
from nntrain.layers.activations import Activation
from nntrain.layers.base import Weighted
from nntrain.layers.scope import Scope
from nntrain.ops import recurrent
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
