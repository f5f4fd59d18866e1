"""Layers that preprocess or augment samples."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from nntrain.config import AtLeast, AtMost, Positive
from nntrain.graph import BATCH, ShapeError, Value
from nntrain.layers.axes import require_image, require_sequence
from nntrain.layers.base import Layer, layers
from nntrain.layers.limits import check_constant_size
from nntrain.layers.scope import Scope
from nntrain.ops.activation import relu
from nntrain.ops.indexing import pad_with_own, select

_PER_SAMPLE = (BATCH, 1, 1, 1)


@layers.register("masking")
@dataclass(frozen=True, kw_only=True)
class Masking(Layer):
    """Marks as padding each row of a sequence that holds only `mask_value`, and zeroes it.

    With a second input, which has one number for each row, that number is compared instead.
    """

    mask_value: float = 0.0
    """The value that padded rows are filled with."""

    def lower(self, scope: Scope, x: Value, marks: Value | None = None) -> Value:
        require_sequence(x)
        if marks and marks.spec.size != x.shape[-2]:
            raise ShapeError("needs one number for each row as its second input")
        compared = marks.reshape(*x.shape[:-1], 1) if marks else x
        differs = scope.verbatim(compared).map(np.not_equal, self.mask_value)
        mask = differs.astype(x.dtype).max(-1, keepdims=True)
        return scope.masked(x * mask, mask)


@layers.register("preprocess_flip")
@dataclass(frozen=True, kw_only=True)
class Flip(Layer):
    """In training, mirrors half of the images at random, in each direction that is allowed."""

    flip_direction: Literal["horizontal", "vertical", "horizontal_and_vertical"] = (
        "horizontal_and_vertical"
    )
    """`horizontal` swaps left and right."""

    def lower(self, scope: Scope, x: Value) -> Value:
        require_image(x)
        for direction, axis in (("horizontal", 3), ("vertical", 2)):
            if scope.training and direction in self.flip_direction:
                x = select(scope.uniform(_PER_SAMPLE) < 0.5, x.flip(axis), x)
        return x


@layers.register("preprocess_translate")
@dataclass(frozen=True, kw_only=True)
class Translate(Layer):
    """In training, shifts each image by a random, fractional offset. Borders are mirrored."""

    random_translate: Annotated[float, AtLeast(-1), AtMost(1)] = 0.0
    """The greatest shift, as a fraction of the width and of the height."""

    def lower(self, scope: Scope, x: Value) -> Value:
        require_image(x)
        check_constant_size(3 * max(x.shape[2:]) ** 2)
        if not scope.training or abs(self.random_translate) < 1e-5:
            return x
        across = self._shifted(scope, x)
        return self._shifted(scope, across.swapaxes(2, 3)).swapaxes(2, 3)

    def _shifted(self, scope: Scope, x: Value) -> Value:
        width = x.shape[3]
        reach = abs(self.random_translate) * width
        margin = math.ceil(reach)
        wide = pad_with_own(x, 3, (margin, margin), "symmetric")
        distances = np.arange(-margin, width + margin)[:, None] - np.arange(width)
        shift = (scope.uniform(_PER_SAMPLE) * 2 - 1) * reach
        return wide @ relu(1 - abs(shift + distances))


@layers.register("preprocess_l2norm")
@dataclass(frozen=True, kw_only=True)
class UnitLength(Layer):
    """Divides each sample by its Euclidean length."""

    epsilon: Positive = 0.001
    """This is added to the length, to avoid a division by zero."""

    def lower(self, scope: Scope, x: Value) -> Value:
        # The gradient of a square root is infinite at zero.
        squares = (x**2).sum(range(1, x.ndim), keepdims=True) + float(np.finfo(x.dtype).tiny)
        return x / (squares**0.5 + self.epsilon)
