"""The loss of a language model."""

from dataclasses import dataclass

import numpy as np

from nntrain.graph import BATCH, Map, MatMul, ShapeError, Value
from nntrain.layers.base import layers
from nntrain.layers.losses import Loss
from nntrain.layers.scope import Scope
from nntrain.ops.activation import Softmax
from nntrain.ops.loss import softmax_cross_entropy
from nntrain.ops.tokens import token_cross_entropy


@layers.register("cross_tokens")
@dataclass(frozen=True, kw_only=True)
class CrossTokens(Loss):
    """Cross-entropy with a token number as each row's label, averaged over the rows that count.

    A row with a negative label does not count. Straight behind a `fully_connected` or
    `tied_embedding` layer, it computes the logits a chunk at a time. It outputs its input in a
    prediction, and each row's loss in training and evaluation.
    """

    gives_logits = True

    def lower(self, scope: Scope, x: Value) -> Value:
        if x.ndim < 3:
            raise ShapeError("needs logits of 1:steps:tokens")
        is_softmax = isinstance(op := x.node.op, Softmax) and op.axis == x.ndim - 1
        logits, count = x.node.inputs[0] if is_softmax else x, x.shape[-1]
        label = scope.label(x.shape[:-1])
        advice = "correct the label, or give the model as many outputs as there are tokens"
        tokens = scope.indices(label.map(np.maximum, 0), count, advice)
        if factors := _affine(logits):
            rows = token_cross_entropy(*factors, tokens)
        else:
            one_hot = tokens.reshape(*tokens.shape, 1).map(np.equal, np.arange(count))
            rows = softmax_cross_entropy(logits, one_hot.astype(x.dtype))[1]
        counts = (label >= 0).astype(x.dtype).reshape(*rows.shape)
        counts = counts * mask if (mask := scope.mask(x)) else counts
        rows, axes = rows * counts, range(1, x.ndim)
        scope.add_loss(rows.sum(axes) / counts.sum(axes).map(np.maximum, 1))
        labels, output = scope.trace.labels, rows.reshape(BATCH, *label.shape[1:])
        labels[scope.layer] = labels[scope.layer]._replace(tokens=count, output=output)
        return x


def _affine(y: Value) -> tuple[Value, Value, Value] | None:
    """`x`, `table` and `bias`, if `y` is `x @ table.T + bias`."""
    bias = y.full(0, y.shape[-1:])
    if y.node.op == Map(np.add) and y.node.inputs[1].shape == bias.shape:
        y, bias = y.node.inputs
    if not (isinstance(y.node.op, MatMul) and y.node.inputs[1].ndim == 2):
        return None
    x, matrix = y.node.inputs
    return (x, matrix.swapaxes(0, 1), bias) if matrix.shape[1:] == bias.shape else None
