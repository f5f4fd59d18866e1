"""Transforms of pictures. Those that move pixels move all pictures of a sample alike."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from nntrain.data.augment import Purpose, Random, Subject, per_sample
from nntrain.data.ports import Array, Shape, as_sample_shape
from nntrain.errors import ConfigError, Origin, warn

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Picture(NamedTuple):
    """How the pixels lie in an input or a label."""

    shape: Shape
    channels_last: bool = False
    zoom: int = 1
    """Its pixels along one side of a pixel of the first picture."""
    may_be_mask: bool = False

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

    def is_mask(self, planes: Array) -> bool:
        """Whether a sample's pixels name classes, so that nothing lies between two of them."""
        return self.may_be_mask and (planes.dtype.kind != "f" or not (planes % 1).any())


class Scene:
    """The pictures of a sample, by their place among its inputs and labels."""

    def __init__(self, subject: Subject, keys: Sequence[str], moves: bool, origin: Origin) -> None:
        """`keys` are those that ask for pictures, and `moves` says whether any moves pixels."""
        inputs, labels = subject.signature.inputs, subject.signature.labels
        found = [index for index, port in enumerate(inputs) if _has_pixels(port.shape)]
        if not found:
            raise ConfigError(
                f"{keys[0]} needs pictures, but the input {inputs[0]} is flat; "
                "give it a height and a width, and flatten = true",
                origin,
            )
        self._first, self._pictures = found[0], dict[int, Picture]()
        first = inputs[self._first]
        self.channels = first.shape[0]
        for index, (port, array) in enumerate(zip(inputs + labels, subject.arrays)):
            # A flat output may be given whole pictures as its labels, as an autoencoder's is.
            shape = port.shape if _has_pixels(port.shape) else as_sample_shape(array.shape[1:])
            classes_last = port.categorical and port is not first
            if picture := Picture.matching(first.shape, shape, classes_last):
                may_be_mask = port.categorical or port.bounded
                self._pictures[index] = picture._replace(may_be_mask=may_be_mask)
            elif moves and (
                min(shape[-2:]) > 1 or (port.size == first.size and not port.categorical)
            ):
                message = f"{keys[0]} moves {first}, but not {port}, whose shape differs"
                warn(f"{message}; if it shows the same scene, give it that shape", origin)

    def _change(
        self, batch: list[Array], change: Callable[[Array, Picture], Array], every: bool
    ) -> None:
        """Change the first picture or `every` one, as (samples, channels, height, width)."""
        for index, picture in self._pictures.items():
            if index < len(batch) and (every or index == self._first):
                array, channels = batch[index], -1 if picture.channels_last else 1
                planes = np.moveaxis(array.reshape(-1, *picture.shape), channels, 1)
                changed = np.moveaxis(change(planes, picture), 1, channels)
                batch[index] = changed.reshape(array.shape)

    def move(
        self, flip: bool, shift: tuple[int, int], crop: float, batch: list[Array], random: Random
    ) -> None:
        """Flip, shift and crop in one resampling. A shift repeats the edge."""
        flipped, area, down, across, top, left = random.uniform(Purpose.MOVE, 6).T[:, :, None]
        side = np.sqrt(crop + (1 - crop) * area)

        def moved(planes: Array, picture: Picture) -> Array:
            ys = _coordinates(planes.shape[2], side, top, _offsets(shift[0], down) * picture.zoom)
            xs = _coordinates(
                planes.shape[3], side, left, _offsets(shift[1], across) * picture.zoom
            )
            if flip:
                xs = np.where(flipped < 0.5, xs[:, ::-1], xs)
            results = []
            for p, y, x in zip(planes, ys, xs):
                sample = _nearest if crop == 1 or picture.is_mask(p) else _linear
                results.append(sample(sample(p, y, 1), x, 2))
            return np.stack(results)

        self._change(batch, moved, every=True)

    def rotate(self, degrees: float, batch: list[Array], random: Random) -> None:
        """Turn about the centre. The corners repeat the edge."""
        from scipy.ndimage import rotate

        angles = (2 * random.uniform(Purpose.ROTATE, 1)[:, 0] - 1) * degrees

        def turned(planes: Array, picture: Picture) -> Array:
            results = planes.astype(np.promote_types(planes.dtype, np.float32))
            for p, angle in zip(results, angles):
                order = 0 if picture.is_mask(p) else 1
                p[...] = rotate(p, angle, (1, 2), reshape=False, order=order, mode="nearest")
            return results

        self._change(batch, turned, every=True)

    def jitter(
        self, ranges: tuple[float, float, float], bgr: bool, batch: list[Array], random: Random
    ) -> None:
        """Vary the brightness, the contrast and the saturation, in that order."""
        factors = (1 + (2 * random.uniform(Purpose.COLOR, 3) - 1) * ranges).astype(np.float32)
        luma = (_LUMA[::-1] if bgr else _LUMA)[:, None, None]

        def jittered(planes: Array, _: Picture) -> Array:
            brightness, contrast, saturation = (per_sample(each, planes) for each in factors.T)
            weights = luma if self.channels == 3 else np.float32(1 / self.channels)
            grey = (planes * weights).sum(1, keepdims=True)
            mean = grey.mean((2, 3), keepdims=True)
            return brightness * (mean + contrast * (grey - mean + saturation * (planes - grey)))

        self._change(batch, jittered, every=False)

    def erase(self, most: float, batch: list[Array], random: Random) -> None:
        """In half of the pictures, fill a rectangle with the picture's mean colour."""
        chosen, area, aspect, top, left = random.uniform(Purpose.ERASE, 5).T
        side, stretch = np.sqrt(most * area) * (chosen < 0.5), 3 ** (aspect - 0.5)

        def erased(planes: Array, _: Picture) -> Array:
            rows, columns = (
                stripes(size, np.minimum(share, 1) * size, start)
                for size, share, start in zip(
                    planes.shape[2:], (side * stretch, side / stretch), (top, left)
                )
            )
            covered = rows[:, None, :, None] & columns[:, None, None, :]
            return np.where(covered, planes.mean((2, 3), keepdims=True), planes)

        self._change(batch, erased, every=False)


def stripes(size: int, lengths: Array, starts: Array) -> Array:
    """For each sample, a mask of consecutive places among `size`. `starts` go from 0 to 1."""
    whole = np.floor(lengths)[:, None]
    places = np.arange(size) - np.floor(starts[:, None] * (size - whole + 1))
    return (places >= 0) & (places < whole)


def _has_pixels(shape: Shape) -> bool:
    return len(shape) == 3 and shape[:2] != (1, 1)


def _offsets(limit: int, draw: Array) -> Array:
    return np.floor(draw * (2 * limit + 1)) - limit


def _coordinates(size: int, side: Array, start: Array, offsets: Array) -> Array:
    """For each picture, the source coordinate of each new pixel along one axis."""
    centres = (np.arange(size) + 0.5) * side - 0.5 + (1 - side) * size * start
    return np.clip(centres + offsets, 0, size - 1)


def _nearest(picture: Array, places: Array, axis: int) -> Array:
    return picture.take(np.rint(places).astype(np.intp), axis)


def _linear(picture: Array, places: Array, axis: int) -> Array:
    below = places.astype(np.intp)
    weight = (places - below).astype(np.float32).reshape(-1, *[1] * (2 - axis))
    above = picture.take(below + 1, axis, mode="clip")
    return picture.take(below, axis) * (1 - weight) + above * weight
