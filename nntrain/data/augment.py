"""Random flips, shifts and crops. Each is a function of the seed, the epoch and the sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from nntrain.data.ports import Array, Shape
from nntrain.data.sampling import splitmix64


class Picture(NamedTuple):
    """How the pixels lie in an input or a label."""

    shape: Shape
    channels_last: bool = False
    zoom: int = 1
    """Its pixels along one side of a pixel of the first picture."""

    @classmethod
    def matching(cls, first: Shape, shape: Shape, classes_last: bool) -> Self | None:
        """`shape` as a picture of the same scene as `first`, if its height and width say so."""
        height, width = first[-2:]
        if len(shape) != 3 or shape[:2] == (1, 1):
            return None
        for last in (True, False) if classes_last else (False, True):
            plane = shape[:2] if last else shape[1:]
            zoom = plane[1] // width
            if plane == (height * zoom, width * zoom) and (zoom == 1 or height > 1):
                return cls(shape, last, zoom)
        if shape[:2] == (1, height * width):  # A row for each pixel.
            return cls((height, width, shape[-1]), channels_last=True)
        return None


@dataclass(frozen=True)
class Augmentation:
    flip: bool
    shift: tuple[int, int]
    crop: float
    pictures: Sequence[Picture | None] = ()
    """For each input and then each label: its pixels, or None if it stays as it is."""

    def __bool__(self) -> bool:
        return self.flip or any(self.shift) or self.crop < 1

    def apply(self, arrays: Sequence[Array], rows: Array, seed: int, epoch: int) -> list[Array]:
        """Move all pictures of a sample alike, be they inputs or labels."""
        key = np.random.SeedSequence((seed, epoch, 1)).generate_state(6, np.uint64)
        draws = (splitmix64(splitmix64(rows.astype(np.uint64))[:, None] + key) >> 11) / 2.0**53
        results = list(arrays)
        for index, (array, picture) in enumerate(zip(arrays, self.pictures)):
            if picture:
                channels = -1 if picture.channels_last else 1
                planes = np.moveaxis(array.reshape(-1, *picture.shape), channels, 1)
                moved = np.moveaxis(self._moved(planes, draws, picture.zoom), 1, channels)
                results[index] = moved.reshape(array.shape)
        return results

    def _moved(self, pictures: Array, draws: Array, zoom: int) -> Array:
        """Augment pictures of shape (n, channels, height, width). A shift repeats the edge."""
        flipped, area, down, across, top, left = draws.T[:, :, None]
        side = np.sqrt(self.crop + (1 - self.crop) * area)
        ys = _coordinates(pictures.shape[2], side, top, _offsets(self.shift[0], down) * zoom)
        xs = _coordinates(pictures.shape[3], side, left, _offsets(self.shift[1], across) * zoom)
        if self.flip:
            xs = np.where(flipped < 0.5, xs[:, ::-1], xs)
        if self.crop < 1:
            return np.stack(
                [_interpolate(_interpolate(p, y, 1), x, 2) for p, y, x in zip(pictures, ys, xs)]
            )
        whole = zip(pictures, np.rint(ys).astype(np.intp), np.rint(xs).astype(np.intp))
        return np.stack([picture.take(y, 1).take(x, 2) for picture, y, x in whole])


def _offsets(limit: int, draw: Array) -> Array:
    return np.floor(draw * (2 * limit + 1)) - limit


def _coordinates(size: int, side: Array, start: Array, offsets: Array) -> Array:
    """For each picture, the source coordinate of each new pixel along one axis."""
    centres = (np.arange(size) + 0.5) * side - 0.5 + (1 - side) * size * start
    return np.clip(centres + offsets, 0, size - 1)


def _interpolate(picture: Array, places: Array, axis: int) -> Array:
    below = places.astype(np.intp)
    weight = (places - below).astype(np.float32).reshape(-1, *[1] * (2 - axis))
    above = picture.take(below + 1, axis, mode="clip")
    return picture.take(below, axis) * (1 - weight) + above * weight
