"""Finding the activations that a format has operators for in their arithmetic."""

import functools
from collections.abc import Collection

import numpy as np

from nntrain.graph import BATCH, Copy, Input, Spec, Value
from nntrain.layers import Activation


def find_activation(y: Value, kinds: Collection[str]) -> tuple[str, Value] | None:
    """If `y` is one of these activations of a value: its name, and that value."""
    for name, pattern in _patterns().items():
        found: list[Value] = []
        if name in kinds and _matches(pattern, y, found):
            return name, found[0]
    return None


@functools.cache
def _patterns() -> dict[str, Value]:
    x = Input("x", Spec.of((BATCH, 2), np.float32))()
    skipped = (Activation.NONE, Activation.SOFTMAX, Activation.LOG_SOFTMAX)
    return {str(each): each(x) for each in Activation if each not in skipped}


def _matches(pattern: Value, y: Value, found: list[Value]) -> bool:
    while isinstance(y.node.op, Copy) and y.dtype == y.node.inputs[0].dtype:
        y = y.node.inputs[0]
    if isinstance(pattern.node.op, Input):
        found.append(y)
        return y is found[0]
    pairs = zip(pattern.node.inputs, y.node.inputs)
    return pattern.node.op == y.node.op and all(_matches(*pair, found) for pair in pairs)
