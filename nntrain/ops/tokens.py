"""Cross-entropy over a large vocabulary, whose logits exist only a chunk at a time."""

from collections.abc import Iterator

import numpy as np

from nntrain.graph import Copy, Op, Spec, Value, outer
from nntrain.ops.indexing import lookup
from nntrain.ops.routing import concat

CHUNK = 2048
"""The tokens of the vocabulary whose logits are computed together."""

_LEAST_EXPONENT = -60.0  # Smaller probabilities change no sum, and make subnormal products.


def token_cross_entropy(x: Value, table: Value, bias: Value, tokens: Value) -> Value:
    """Each row's loss for the logits `x @ table.T + bias`, where the right answers are `tokens`.

    This is an online softmax: the sums so far are rescaled whenever a chunk raises the maximum.
    One of them, the mean of the table's rows under the probabilities, is all that the gradient
    of `x` needs, so with a frozen table no logit is computed twice.
    """
    top = x.full(np.finfo(x.dtype).min, (*x.shape[:-1], 1))
    total, mean = top.full(0), x.full(0)
    for rows, logits in _chunks(x, table, bias):
        before, top = top, top.map(np.maximum, logits.max(-1, keepdims=True))
        weights, rescale = _exp(logits - top), _exp(before - top)
        total = total * rescale + weights.sum(-1, keepdims=True)
        mean = mean * rescale + weights @ rows
    log_total = LogSumExp()(x, table, bias, top + total.map(np.log), mean / total)
    right = (x * lookup(table, tokens)).sum(-1, keepdims=True)
    return log_total - right - lookup(bias.reshape(*bias.shape, 1), tokens)


def _chunks(x: Value, table: Value, bias: Value) -> Iterator[tuple[Value, Value]]:
    """Yield each chunk's rows of the table, and its logits."""
    for start in range(0, table.shape[0], CHUNK):
        rows, offsets = (each.slice(0, start, start + CHUNK) for each in (table, bias))
        yield rows, x @ rows.swapaxes(0, 1) + offsets


def _exp(x: Value) -> Value:
    return x.map(np.maximum, _LEAST_EXPONENT).map(np.exp)


class LogSumExp(Op):
    """It passes on the result of the chunks, and sends its gradient past them."""

    def results(self, x: Spec, table: Spec, bias: Spec, result: Spec, mean: Spec) -> Spec:
        return result.like()

    def decompose(self, x: Value, table: Value, bias: Value, result: Value, mean: Value) -> Value:
        return result

    def grad(
        self, dy: Value, y: Value, x: Value, table: Value, bias: Value, result: Value, mean: Value
    ) -> tuple[Value, Value, Value, None, None]:
        # Without the copy, the compiler would see the same logits, and keep them all instead.
        again, of_table, of_bias = Copy(x.spec.order, x.dtype)(x), [], []
        for _, logits in _chunks(again, table, bias):
            of_logits = _exp(logits - y) * dy
            of_table.append(outer(of_logits, x))
            of_bias.append(of_logits.sum(range(x.ndim - 1)))
        return mean * dy, concat(of_table, 0), concat(of_bias, 0), None, None
