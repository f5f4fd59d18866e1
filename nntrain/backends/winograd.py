"""The matrices of Winograd's convolution, on six points along each axis.

With a kernel of 3, a patch of 4x4 outputs takes 36 products and not 144. Along one axis, they are
`evaluation(outputs).T @ ((evaluation(kernel) @ filter) * (reading() @ inputs))`.
"""

import numpy as np

from nntrain.graph import Array
from nntrain.ops.window import Window

POINTS = 6


def suits(window: Window) -> bool:
    return window.stride == window.dilation == (1, 1) and {*window.size} <= {2, 3, 4, 5}


def outputs_of(kernel: int) -> int:
    """Of a patch, along an axis."""
    return POINTS + 1 - kernel


def evaluation(terms: int) -> Array:
    """From a polynomial's coefficients to its values. These points lose the least to rounding."""
    finite = np.vander([0, 1, -1, 0.5, -2], terms, increasing=True)
    return np.vstack([finite, np.eye(terms)[-1]])


def reading(inputs: int = POINTS) -> Array:
    """From the inputs of a patch to its points."""
    matrix = np.linalg.inv(evaluation(inputs)).T
    return np.where(abs(matrix) > 1e-9, matrix, 0)
