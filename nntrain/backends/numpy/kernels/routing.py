"""Joining arrays."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nntrain.backends.interface import Call
from nntrain.backends.numpy.registry import kernel
from nntrain.graph import Array
from nntrain.ops.routing import Concat


@kernel(Concat)
def _concat(op: Concat, *arrays: Array) -> Iterator[Call]:
    *inputs, out = arrays
    ends = np.cumsum([x.shape[op.axis] for x in inputs])
    for part, x in zip(np.split(out, ends[:-1], op.axis), inputs):
        yield partial(np.copyto, part, x)
