"""The weights and one-step formulas of RNN, LSTM and GRU, shared by their layers and cells."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from nntrain.config import Count, Fraction
from nntrain.graph import ShapeError, Value
from nntrain.layers.activations import Activation
from nntrain.layers.base import Weighted
from nntrain.layers.scope import Scope
from nntrain.ops import recurrent
from nntrain.ops.cells import LstmCell, TanhCell
from nntrain.ops.routing import split

State = tuple[Value, ...]
"""The hidden state, and for an LSTM the cell state."""


class Weights(NamedTuple):
    weight_ih: Value
    weight_hh: Value
    bias_ih: Value | None
    bias_hh: Value | None

    @property
    def bias(self) -> Value | None:
        if self.bias_ih and self.bias_hh:
            return self.bias_ih + self.bias_hh
        return self.bias_ih


def affine(x: Value, matrix: Value, bias: Value | None) -> Value:
    return x @ matrix + bias if bias else x @ matrix


@dataclass(frozen=True, kw_only=True)
class Recurrence(Weighted):
    gates: ClassVar[int] = 1
    states: ClassVar[int] = 1

    unit: Count
    """The size of the state."""
    hidden_state_activation: Activation = Activation.TANH
    """The activation that gives the new state."""
    integrate_bias: bool = False
    """Has one bias, instead of one for the input and one for the state."""
    dropout_rate: Fraction = 0.0
    """The fraction of each new hidden state that is dropped in training."""

    def weights(self, scope: Scope, features: int, prefix: str = "") -> Weights:
        width = self.gates * self.unit
        weight_ih = self.matrix(scope, f"{prefix}weight_ih", (features, width))
        weight_hh = self.matrix(scope, f"{prefix}weight_hh", (self.unit, width))
        names = ["bias_h"] if self.integrate_bias else ["bias_ih", "bias_hh"]
        biases = [self.bias(scope, prefix + name, width) for name in names if not self.disable_bias]
        return Weights(weight_ih, weight_hh, *[*biases, None, None][:2])

    def project(self, x: Value, weights: Weights) -> Value:
        """Compute the part of a step that does not depend on the state."""
        return affine(x, weights.weight_ih, weights.bias)

    def step(self, projected: Value, state: State, weights: Weights) -> State:
        raise NotImplementedError

    def fused(self, x: Value, weights: Weights, sequences: bool) -> Value | None:
        """Run all steps as one fused op, or return None if no op supports these settings."""
        raise NotImplementedError

    def advance(self, scope: Scope, projected: Value, state: State, weights: Weights) -> State:
        hidden, *others = self.step(projected, state, weights)
        return scope.dropout(hidden, self.dropout_rate), *others

    def single_step(self, scope: Scope, x: Value, *state: Value) -> State:
        if any(each.shape != (*x.shape[:-1], self.unit) for each in state):
            raise ShapeError(f"needs an input, then states as wide as unit = {self.unit}")
        weights = self.weights(scope, x.shape[-1])
        return self.advance(scope, self.project(x, weights), state, weights)


class RnnRecurrence(Recurrence):
    def step(self, projected: Value, state: State, weights: Weights) -> State:
        return (self.hidden_state_activation(projected + state[0] @ weights.weight_hh),)

    def fused(self, x: Value, weights: Weights, sequences: bool) -> Value | None:
        if self.hidden_state_activation != Activation.TANH:
            return None
        return recurrent.recur(TanhCell(), x, *weights[:2], weights.bias, sequences=sequences)


@dataclass(frozen=True, kw_only=True)
class GatedRecurrence(Recurrence):
    recurrent_activation: Activation = Activation.SIGMOID
    """The activation of the gates."""

    @property
    def has_default_activations(self) -> bool:
        return (self.hidden_state_activation, self.recurrent_activation) == ("tanh", "sigmoid")

    def blocks(self, x: Value) -> Iterable[Value]:
        return split(x, [self.unit] * (x.shape[-1] // self.unit), -1)


class LstmRecurrence(GatedRecurrence):
    gates, states = 4, 2

    def step(self, projected: Value, state: State, weights: Weights) -> State:
        gate, activation = self.recurrent_activation, self.hidden_state_activation
        hidden, cell = state
        i, f, g, o = self.blocks(projected + hidden @ weights.weight_hh)
        cell = gate(f) * cell + gate(i) * activation(g)
        return gate(o) * activation(cell), cell

    def fused(self, x: Value, weights: Weights, sequences: bool) -> Value | None:
        if not self.has_default_activations:
            return None
        return recurrent.recur(LstmCell(), x, *weights[:2], weights.bias, sequences=sequences)


@dataclass(frozen=True, kw_only=True)
class GruRecurrence(GatedRecurrence):
    gates = 3

    reset_after: bool = True
    """Applies the reset gate after the product with the state, as PyTorch does; else before it."""

    def project(self, x: Value, weights: Weights) -> Value:
        return affine(x, weights.weight_ih, weights.bias_ih if self.reset_after else weights.bias)

    def step(self, projected: Value, state: State, weights: Weights) -> State:
        gate, (hidden,) = self.recurrent_activation, state
        z, r, g = self.blocks(projected)
        if self.reset_after:
            to_z, to_r, to_g = self.blocks(affine(hidden, weights.weight_hh, weights.bias_hh))
            to_g *= gate(r + to_r)
        else:
            weight_zr, weight_g = split(weights.weight_hh, [2 * self.unit, self.unit], 1)
            to_z, to_r = self.blocks(hidden @ weight_zr)
            to_g = (gate(r + to_r) * hidden) @ weight_g
        candidate = self.hidden_state_activation(g + to_g)
        return (candidate + gate(z + to_z) * (hidden - candidate),)

    def fused(self, x: Value, weights: Weights, sequences: bool) -> Value | None:
        if not (self.has_default_activations and self.reset_after):
            return None
        return recurrent.gru(x, *weights, sequences=sequences)
