"""Random numbers that depend on a sample's place in the run, and on nothing else.

So masks are the same for any tiles, lanes, ranks and virtual batches, a resumed run needs no saved
generator, and a mask can be drawn again instead of kept.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from nntrain.graph import BATCH, Array, Call, Input, Op, Spec, Value
from nntrain.graph.kernels import flat


def uniform(like: Spec, seed: int, stream: int, dtype: DTypeLike = np.float32) -> Value:
    """Per-sample numbers in [0, 1), with the shape and layout of `like`."""
    # One step of the generator yields two float32, so a sample takes an even number of them.
    width = like.size + like.size % 2
    place = Input("place", Spec.of((BATCH,), np.int64))()
    draws = Uniform(seed, stream, width)(place).slice(1, 0, like.size)
    ordered = draws.reshape(*(like.shape[axis] for axis in like.order))
    return ordered.transpose(*map(like.order.index, range(like.ndim))).astype(dtype)


@dataclass(frozen=True)
class Uniform(Op):
    seed: int
    stream: int
    width: int

    def buffers(self, place: Spec) -> dict[str, Spec]:
        return {"out": Spec.of((BATCH, self.width), np.float32)}

    def calls(self, place: Array, *, out: Array) -> Iterator[Call]:
        bits = np.random.PCG64([self.seed, self.stream])
        generator, start, draws = np.random.Generator(bits), bits.state, flat(out)

        def draw() -> None:
            bits.state = start
            bits.advance(place.item(0) * self.width // 2)
            generator.random(dtype=np.float32, out=draws)

        yield draw
