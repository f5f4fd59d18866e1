"""Bounds far beyond real models, so that a mistyped size is refused at once.

Whether a model fits this machine is another question, which the memory plan answers.
"""

import math

from nntrain.graph import Shape, ShapeError
from nntrain.graph.spec import show

MOST_PIECES = 20_000
MOST_CONSTANTS = 1 << 26
MOST_VALUES = 1 << 44


def check_pieces(count: int, what: str) -> None:
    """Before a loop that adds to the graph for each of so many things."""
    if count > MOST_PIECES:
        raise ShapeError(f"takes {MOST_PIECES:,} {what} at most, not {count:,}; use fewer")


def check_table(*shape: int) -> None:
    """Before a constant of this shape is computed."""
    if (size := math.prod(shape)) > MOST_CONSTANTS:
        message = f"would need a table of {size:,} numbers, and {MOST_CONSTANTS:,} is the most"
        raise ShapeError(f"{message}; use smaller sizes")


def check_size(shape: Shape, what: str) -> None:
    if abs(math.prod(shape)) > MOST_VALUES:
        raise ShapeError(
            f"would have {what} of {show(shape)}, which fits no machine; use smaller sizes"
        )
