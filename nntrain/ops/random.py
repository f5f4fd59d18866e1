"""Random numbers that depend on a sample's position in the run, and on nothing else.

So masks are the same for any tiles, workers, ranks and virtual batches, a resumed run needs no
saved generator, and a mask can be drawn again instead of kept.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from nntrain.graph import BATCH, Input, Op, Role, Spec, Value


def uniform(like: Spec, seed: int, stream: int, dtype: DTypeLike = np.float32) -> Value:
    """Per-sample numbers in [0, 1), with the shape and layout of `like`."""
    # One step of the generator yields two float32, so a sample takes an even number of them.
    width = like.size + like.size % 2
    position = Input("", Spec.of((BATCH,), np.int64), Role.POSITION)()
    draws = Uniform(seed, stream, width)(position).slice(1, 0, like.size)
    ordered = draws.reshape(*(like.shape[axis] for axis in like.order))
    return ordered.transpose(*map(like.order.index, range(like.ndim))).astype(dtype)


@dataclass(frozen=True)
class Uniform(Op):
    """The float32 draws of NumPy's `PCG64([seed, stream])`, `width` for each position in turn."""

    seed: int
    stream: int
    width: int

    def results(self, position: Spec) -> Spec:
        return Spec.of((BATCH, self.width), np.float32)
