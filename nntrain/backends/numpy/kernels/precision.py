"""Reading bits as another type."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nntrain.backends.interface import Call
from nntrain.backends.numpy.registry import kernel
from nntrain.graph import Array
from nntrain.ops.precision import Bitcast, FromBfloat16, ToBfloat16


@kernel(Bitcast)
def _bitcast(op: Bitcast, x: Array, out: Array) -> Iterator[Call]:
    yield partial(np.copyto, out, x.view(op.dtype))


@kernel(ToBfloat16, scratch=lambda op, x: {"bits": x.like(dtype=np.uint32)})
def _to_bfloat16(op: ToBfloat16, x: Array, out: Array, *, bits: Array) -> Iterator[Call]:
    yield partial(np.add, x.view(np.uint32), np.uint32(0x8000), bits)
    yield partial(np.right_shift, bits, np.uint32(16), bits)
    yield partial(np.copyto, out, bits, "unsafe")


@kernel(FromBfloat16)
def _from_bfloat16(op: FromBfloat16, x: Array, out: Array) -> Iterator[Call]:
    bits = out.view(np.uint32)
    yield partial(np.copyto, bits, x)
    yield partial(np.left_shift, bits, np.uint32(16), bits)
