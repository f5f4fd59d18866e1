"""Storing float32 values in 16 bits."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

import numpy as np

from nntrain.graph import Array, Call, Op, Spec, Value

Half = Literal["float16", "bfloat16"]


def narrow(x: Value, half: Half) -> Value:
    return x.astype(np.float16) if half == "float16" else ToBfloat16()(x)


def widen(x: Value) -> Value:
    return x.astype(np.float32) if x.dtype == np.float16 else FromBfloat16()(x)


class ToBfloat16(Op):
    """The upper half of each float32, rounded to the nearest."""

    def buffers(self, x: Spec) -> dict[str, Spec]:
        return {"out": x.like(dtype=np.uint16), "bits": x.like(dtype=np.uint32)}

    def calls(self, x: Array, *, out: Array, bits: Array) -> Iterator[Call]:
        yield partial(np.add, x.view(np.uint32), np.uint32(0x8000), bits)
        yield partial(np.right_shift, bits, np.uint32(16), bits)
        yield partial(np.copyto, out, bits, "unsafe")


class FromBfloat16(Op):
    def buffers(self, x: Spec) -> dict[str, Spec]:
        return {"out": x.like(dtype=np.float32)}

    def calls(self, x: Array, *, out: Array) -> Iterator[Call]:
        bits = out.view(np.uint32)
        yield partial(np.copyto, bits, x)
        yield partial(np.left_shift, bits, np.uint32(16), bits)
