"""Scaled dot-product attention, laid out so that its softmax runs along long rows."""

from collections.abc import Callable

from nntrain.graph import Value, matmul
from nntrain.ops.activation import softmax

_KEYS_OUTERMOST = (0, 3, 1, 2)
"""A reduction across long rows vectorizes; along a short innermost axis it is ten times slower."""


def attend(
    query: Value,
    key: Value,
    value: Value,
    scale: float = 1,
    mask: Value | None = None,
    dropout: Callable[[Value], Value] = lambda weights: weights,
) -> tuple[Value, Value, Value]:
    """The result, and the weights before and after dropout.

    Operands are (batch, head, position, feature), and may be views of one projection; the result is
    laid out like `value`, so its heads join without a copy. The mask is added to the scores.
    """
    scores = matmul(query if scale == 1 else query * scale, key.swapaxes(2, 3), _KEYS_OUTERMOST)
    weights = softmax(scores if mask is None else scores + mask, flushed=True)
    dropped = dropout(weights)
    return matmul(dropped, value, value.spec.order), weights, dropped
