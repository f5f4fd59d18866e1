"""What the generator knows of a processor."""

import functools
import platform
from typing import NamedTuple


class Machine(NamedTuple):
    width: int
    """The lanes of a vector. With 1, the code is plain C99."""
    registers: int
    flags: tuple[str, ...] = ()
    """What tells a compiler that it may use those vectors."""

    @property
    def panel(self) -> int:
        """The columns of which six rows fill most of the registers."""
        return self.width * self.registers // 8


AVX512 = Machine(16, 32, ("-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mfma"))
AVX2 = Machine(8, 16, ("-mavx2", "-mfma"))
SSE2 = Machine(4, 16)
NEON = Machine(4, 32)
SCALAR = Machine(1, 32)


@functools.cache
def cpu_features() -> frozenset[str]:
    """NumPy has asked the processor and the operating system already."""
    from numpy._core._multiarray_umath import __cpu_features__

    return frozenset(name for name, present in __cpu_features__.items() if present)


def this_machine() -> Machine:
    features = cpu_features()
    if {"AVX512F", "AVX512VL", "AVX512BW", "AVX512DQ"} <= features:
        return AVX512
    if {"AVX2", "FMA3"} <= features:
        return AVX2
    return NEON if platform.machine().lower() in ("aarch64", "arm64") else SSE2
