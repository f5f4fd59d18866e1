"""Clipping and softmax."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nntrain.backends.interface import Call
from nntrain.backends.numpy.calls import (
    clamp,
    flush,
    total,
)
from nntrain.backends.numpy.registry import kernel
from nntrain.graph import Array
from nntrain.ops.activation import Clip, Softmax


@kernel(Clip, in_place=True)
def _clip(op: Clip, x: Array, out: Array) -> Iterator[Call]:
    if op.low > -np.inf or op.high == np.inf:
        yield from clamp(np.maximum, x, op.low, out)
        x = out
    if op.high < np.inf:
        yield from clamp(np.minimum, x, op.high, out)


@kernel(Softmax, scratch=lambda op, x: {"row": x.reduced(op.axis)}, in_place=True)
def _softmax(op: Softmax, x: Array, out: Array, *, row: Array) -> Iterator[Call]:
    yield partial(np.maximum.reduce, x, op.axis, None, row, True)
    yield partial(np.subtract, x, row, out)
    yield partial(np.exp, out, out)
    yield from flush(out) if op.flushed else ()
    yield total(out, [op.axis], row)
    yield partial(np.divide, out, row, out)
