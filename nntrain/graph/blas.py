"""The BLAS that NumPy calls."""

import functools
from typing import Any

import numpy  # noqa: F401, which loads the library
from threadpoolctl import ThreadpoolController


@functools.cache
def libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@functools.cache
def small_product() -> int:
    """Up to so many multiplications, a product uses its operands where they lie; 0 if none does.

    OpenBLAS has such kernels for AVX-512. They are a third faster than its usual ones, which first
    pack both operands.
    """
    kinds = {getattr(library, "architecture", "") for library in libraries()}
    return 100**3 if kinds & {"SkylakeX", "Cooperlake", "SapphireRapids"} else 0
