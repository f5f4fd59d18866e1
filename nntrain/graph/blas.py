"""The BLAS that NumPy calls."""

import functools
from typing import Any

import numpy  # noqa: F401, which loads the library
from threadpoolctl import ThreadpoolController


@functools.cache
def libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers
