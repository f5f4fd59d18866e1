"""Random flips, shifts and crops. Each is a function of the seed, the epoch and the sample."""

from dataclasses import dataclass

import numpy as np

from nntrain.data.ports import Array
from nntrain.data.sampling import splitmix64


@dataclass(frozen=True)
class Augmentation:
    flip: bool
    shift: tuple[int, int]
    crop: float

    def __bool__(self) -> bool:
        return self.flip or any(self.shift) or self.crop < 1

    def apply(self, pictures: Array, rows: Array, seed: int, epoch: int) -> Array:
        """Augment pictures of shape (n, channels, height, width). A shift repeats the edge."""
        key = np.random.SeedSequence((seed, epoch, 1)).generate_state(6, np.uint64)
        draws = (splitmix64(splitmix64(rows.astype(np.uint64))[:, None] + key) >> 11) / 2.0**53
        flipped, zoom, down, across, top, left = draws.T[:, :, None]
        side = np.sqrt(self.crop + (1 - self.crop) * zoom)
        ys = _coordinates(pictures.shape[2], side, top, self.shift[0], down)
        xs = _coordinates(pictures.shape[3], side, left, self.shift[1], across)
        if self.flip:
            xs = np.where(flipped < 0.5, xs[:, ::-1], xs)
        if self.crop < 1:
            return np.stack(
                [_interpolate(_interpolate(p, y, 1), x, 2) for p, y, x in zip(pictures, ys, xs)]
            )
        whole = zip(pictures, np.rint(ys).astype(np.intp), np.rint(xs).astype(np.intp))
        return np.stack([picture.take(y, 1).take(x, 2) for picture, y, x in whole])


def _coordinates(size: int, side: Array, start: Array, limit: int, draw: Array) -> Array:
    """For each picture, the source coordinate of each new pixel along one axis."""
    centres = (np.arange(size) + 0.5) * side - 0.5 + (1 - side) * size * start
    return np.clip(centres + np.floor(draw * (2 * limit + 1)) - limit, 0, size - 1)


def _interpolate(picture: Array, places: Array, axis: int) -> Array:
    below = places.astype(np.intp)
    weight = (places - below).astype(np.float32).reshape(-1, *[1] * (2 - axis))
    above = picture.take(below + 1, axis, mode="clip")
    return picture.take(below, axis) * (1 - weight) + above * weight
