"""Reading bits as another type, and values that are stored in 16 bits."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nntrain.backends.interface import Call
from nntrain.backends.numpy.kernels.core import matmul
from nntrain.backends.numpy.registry import kernel
from nntrain.graph import Array, Spec
from nntrain.ops.precision import Bitcast, FromBfloat16, ToBfloat16, WideningMatMul

_WIDENED = 1 << 17
"""The elements of a matrix that are widened at a time, which then stay in the cache."""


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


def _widening_scratch(op: WideningMatMul, a: Spec, b: Spec) -> dict[str, Spec]:
    columns = min(b.shape[-1], max(256, _WIDENED // b.shape[-2]))
    return {"wide": Spec.of((*b.shape[:-1], columns), a.dtype, b.order)}


@kernel(WideningMatMul, scratch=_widening_scratch)
def _widening_matmul(
    op: WideningMatMul, a: Array, b: Array, out: Array, *, wide: Array
) -> Iterator[Call]:
    step = wide.shape[-1]
    for start in range(0, b.shape[-1], step):
        part = b[..., start : start + step]
        block = wide[..., : part.shape[-1]]
        if b.dtype == np.float16:
            yield partial(np.copyto, block, part)
        else:
            yield from _from_bfloat16(FromBfloat16(), part, block)
        yield from matmul(op, a, block, out[..., start : start + step])
