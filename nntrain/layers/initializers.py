"""Weight initializers."""

import enum
import math

import numpy as np

from nntrain.graph import Array, Shape


def fans(shape: Shape) -> tuple[int, int]:
    """Return the fan-in and fan-out of a weight, as NNTrainer derives them from its shape."""
    filters, channels, height, width = (1, 1, 1, 1, *shape)[-4:]
    if filters * channels == 1:
        return width if height == 1 else height, width
    return channels * height * width, filters * height * width


class Initializer(enum.StrEnum):
    ZEROS = "zeros"
    ONES = "ones"
    NONE = "none"
    LECUN_NORMAL = "lecun_normal"
    LECUN_UNIFORM = "lecun_uniform"
    XAVIER_NORMAL = "xavier_normal"
    XAVIER_UNIFORM = "xavier_uniform"
    HE_NORMAL = "he_normal"
    HE_UNIFORM = "he_uniform"

    def fill(self, values: Array, fans: tuple[int, int], rng: "np.random.Generator") -> None:
        """Fill a flat array in place, without allocating a temporary one."""
        family, _, distribution = self.partition("_")
        if not distribution:
            values.fill(self is Initializer.ONES)
            return
        variance = {"lecun": 1 / fans[0], "xavier": 2 / sum(fans), "he": 2 / fans[0]}[family]
        if distribution == "normal":
            rng.standard_normal(dtype=values.dtype, out=values)
            values *= math.sqrt(variance)
        else:
            # NNTrainer's lecun_uniform lacks the factor 3.
            limit = math.sqrt(variance if family == "lecun" else 3 * variance)
            rng.random(dtype=values.dtype, out=values)
            values -= 0.5
            values *= 2 * limit
