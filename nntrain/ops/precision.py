"""Rounding float32 values to 16 bits."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from nntrain.graph import Array, MatMul, Op, Spec, Value

Half = Literal["float16", "bfloat16"]

STORAGE: dict[str, type] = {"float16": np.float16, "bfloat16": np.uint16}


def narrow(x: Value, half: Half) -> Value:
    """`x` as it is stored in 16 bits. NumPy has no bfloat16, so that is held in uint16."""
    return x.astype(np.float16) if half == "float16" else ToBfloat16()(x)


def widen(x: Value) -> Value:
    return x.astype(np.float32) if x.dtype == np.float16 else FromBfloat16()(x)


def narrow_array(x: Array, dtype: np.dtype[Any]) -> Array:
    """`narrow` for an array, given the type that holds the result."""
    if dtype == np.float16:
        return np.asarray(x, dtype)
    bits = np.asarray(x, np.float32).view(np.uint32) + 0x8000
    return np.right_shift(bits, 16, bits).astype(dtype)


def widen_array(x: Array) -> Array:
    if x.dtype == np.float16:
        return x.astype(np.float32)
    return np.left_shift(x, 16, dtype=np.uint32).view(np.float32)


class WideningMatMul(MatMul):
    """A product whose second operand is stored in 16 bits."""

    def decompose(self, a: Value, b: Value) -> Value:
        return MatMul(self.order)(a, widen(b))


@dataclass(frozen=True)
class Bitcast(Op):
    """The same bits as another type of the same size."""

    dtype: np.dtype[Any]

    def results(self, x: Spec) -> Spec:
        return x.like(dtype=self.dtype)


class ToBfloat16(Op):
    """The upper half of each float32, rounded to the nearest."""

    def results(self, x: Spec) -> Spec:
        return x.like(dtype=np.uint16)

    def decompose(self, x: Value) -> Value:
        bits = Bitcast(np.dtype(np.uint32))(x)
        return (bits + 0x8000).map(np.right_shift, 16).astype(np.uint16)


class FromBfloat16(Op):
    def results(self, x: Spec) -> Spec:
        return x.like(dtype=np.float32)

    def decompose(self, x: Value) -> Value:
        return Bitcast(np.dtype(np.float32))(x.astype(np.uint32).map(np.left_shift, 16))
