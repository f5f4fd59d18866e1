"""Bounds far beyond real models, so that a mistyped size is refused at once.

Whether a model fits this machine is another question, which the memory plan answers.
"""

import math

from nntrain.graph import Shape, ShapeError
from nntrain.graph.spec import show

MAX_UNROLLED = 20_000
MAX_CONSTANT_SIZE = 1 << 26
MAX_TENSOR_SIZE = 1 << 44


def check_unrolled(count: int, what: str) -> None:
    """Call this before a loop that adds `count` copies of some ops to the graph."""
    if count > MAX_UNROLLED:
        raise ShapeError(f"takes {MAX_UNROLLED:,} {what} at most, not {count:,}; use fewer")


def check_constant_size(*shape: int) -> None:
    """Call this before computing a constant of this shape."""
    if (size := math.prod(shape)) > MAX_CONSTANT_SIZE:
        message = f"would need a table of {size:,} numbers, and {MAX_CONSTANT_SIZE:,} is the most"
        raise ShapeError(f"{message}; use smaller sizes")


def check_size(shape: Shape, what: str) -> None:
    if abs(math.prod(shape)) > MAX_TENSOR_SIZE:
        raise ShapeError(
            f"would have {what} of {show(shape)}, which fits no machine; use smaller sizes"
        )
