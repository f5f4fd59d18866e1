"""How a matrix of weights is laid out."""

from nntrain.graph import Shape

LARGE_MATRIX = 1 << 17
"""From so many elements on, a matrix no longer stays in the cache between its products."""


def matrix_order(shape: Shape) -> tuple[int, int]:
    """How (inputs, units) is best stored: a large one unit by unit, so that it streams."""
    return (1, 0) if shape[0] * shape[1] >= LARGE_MATRIX else (0, 1)
