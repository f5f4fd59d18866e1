"""The `padding` key of convolutions and pooling."""

from typing import Annotated, Literal

from nntrain.config import AtLeast, PropertyError
from nntrain.graph import Shape
from nntrain.ops.window import Pair, Window

PadWidth = Annotated[int, AtLeast(0)]
Padding = tuple[PadWidth, ...] | Literal["valid", "same"]


def window_for(
    image: Shape, size: Pair, stride: Pair, padding: Padding, dilation: Pair = (1, 1)
) -> Window:
    """Build the sliding window for an input whose shape ends in height and width."""
    match padding:
        case "valid":
            pads = (0, 0), (0, 0)
        case "same":
            extent = Window(size, stride, dilation).extent
            down, across = map(same_padding, image[-2:], extent, stride)
            pads = down, across
        case (all_sides,):
            pads = (all_sides, all_sides), (all_sides, all_sides)
        case (rows, columns):
            pads = (rows, rows), (columns, columns)
        case (top, bottom, left, right):
            pads = (top, bottom), (left, right)
        case _:
            raise PropertyError("padding", "padding must be valid, same, or 1, 2 or 4 numbers")
    return Window(size, stride, dilation, pads)


def same_padding(size: int, extent: int, stride: int) -> Pair:
    """Return the padding that gives ceil(size / stride) outputs. Any extra one goes at the end."""
    total = max((size - 1) // stride * stride + extent - size, 0)
    return total // 2, total - total // 2
