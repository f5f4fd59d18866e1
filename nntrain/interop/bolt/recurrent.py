"""Bolt's RNN operator, whose one matrix multiplies the input joined to the state."""

from collections.abc import Mapping

import numpy as np

from nntrain.graph import Array
from nntrain.interop.bolt.container import Operator
from nntrain.interop.bolt.node import BoltNode
from nntrain.interop.importing import Builder, Const, Part, Tensor, UnsupportedError, ops

_LSTM, _GRU, _GRU_RESET_AFTER = 1, 2, 3
_TANH = 6


def _directions(op: Operator) -> tuple[str, ...]:
    return ("", "reverse_") if op.parameters.bidirectional else ("",)


def _swap_gates(op: Operator, values: Array) -> Array:
    """Convert either way between Bolt's order of LSTM gates (i, g, f, o) and ours (i, f, g, o)."""
    if op.parameters.mode != _LSTM:
        return values
    return values.reshape(4, -1)[[0, 2, 1, 3]].reshape(values.shape)


def _forget_bias(op: Operator) -> Array:
    attrs = op.parameters
    gates = [0, attrs.forget_bias, 0, 0] if attrs.mode == _LSTM else [0, 0, 0]
    return np.repeat(np.array(gates, np.float32), attrs.units)


def recurrent(b: Builder, node: BoltNode) -> Tensor:
    attrs, op = node.attrs, node.op
    if attrs.mode not in (_LSTM, _GRU, _GRU_RESET_AFTER) or attrs.activation != _TANH:
        raise UnsupportedError("a cell other than an LSTM's or a GRU's with tanh")
    if (
        attrs.steps < 0
        or attrs.projection > 0
        or any(attrs.zoneout)
        or len(op.inputs + op.outputs) > 2
    ):
        raise UnsupportedError("a state of the caller's, a projection or zoneout")
    rows, directions = attrs.units * (4 if attrs.mode == _LSTM else 3), _directions(op)
    matrices = node.blobs[0].reshape(len(directions), rows, node.x.shape[-1] + attrs.units)
    vectors = node.blobs[1].reshape(len(directions), -1)
    weights = {}
    for prefix, matrix, vector in zip(directions, matrices, vectors):
        weights[f"{prefix}weight_ih"], weights[f"{prefix}weight_hh"] = np.split(
            _swap_gates(op, matrix).T, [-attrs.units]
        )
        if attrs.mode == _GRU_RESET_AFTER:
            weights[f"{prefix}bias_ih"] = vector[:rows]
            weights[f"{prefix}bias_hh"] = np.pad(vector[rows:], (2 * attrs.units, 0))
        else:
            weights[f"{prefix}bias_h"] = _swap_gates(op, vector) + _forget_bias(op)
    y = b.layer(
        "lstm" if attrs.mode == _LSTM else "gru",
        [ops.plain(b, node.x.unsqueeze(1))],
        {name: Const(array, Part(op.name, name)) for name, array in weights.items()},
        unit=attrs.units,
        return_sequences=True,
        bidirectional=attrs.bidirectional or None,
        integrate_bias=attrs.mode != _GRU_RESET_AFTER,
        reset_after=None if attrs.mode == _LSTM else attrs.mode == _GRU_RESET_AFTER,
    )
    return y.squeeze(1)


def joined(op: Operator, weights: Mapping[str, Array]) -> tuple[Array, Array]:
    """The operator's weight and vector, from the layer's weights."""
    matrices, vectors = [], []
    for prefix in _directions(op):
        matrix = np.vstack([weights[f"{prefix}weight_ih"], weights[f"{prefix}weight_hh"]])
        matrices.append(_swap_gates(op, matrix.T))
        if op.parameters.mode == _GRU_RESET_AFTER:
            # The two biases of the update and reset gates are only ever added.
            gates, candidate = np.split(weights[f"{prefix}bias_hh"], [2 * op.parameters.units])
            vectors += [weights[f"{prefix}bias_ih"] + np.pad(gates, (0, len(candidate))), candidate]
        else:
            vectors.append(_swap_gates(op, weights[f"{prefix}bias_h"] - _forget_bias(op)))
    return np.concatenate(matrices), np.concatenate(vectors)
