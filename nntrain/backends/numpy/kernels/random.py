"""Random numbers from NumPy's own generator."""

from collections.abc import Iterator

import numpy as np

from nntrain.backends.interface import Call
from nntrain.backends.numpy.calls import (
    flat,
)
from nntrain.backends.numpy.registry import kernel
from nntrain.graph import Array
from nntrain.ops.random import Uniform


@kernel(Uniform)
def _uniform(op: Uniform, position: Array, out: Array) -> Iterator[Call]:
    bits = np.random.PCG64([op.seed, op.stream])
    generator, start, draws = np.random.Generator(bits), bits.state, flat(out)

    def draw() -> None:
        bits.state = start
        bits.advance(position.item(0) * op.width // 2)
        generator.random(dtype=np.float32, out=draws)

    yield draw
