"""The keys of augmentation, and the lists of transforms that they stand for."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from nntrain.config import Above, AtLeast, AtMost, NonNegative, PropertyError
from nntrain.data.augment import Augmentation, Measurements, Subject, Transform
from nntrain.data.picture_transforms import Scene
from nntrain.data.source import Source
from nntrain.errors import Origin

_Share = Annotated[float, AtLeast(0), AtMost(1)]


@dataclass(frozen=True, kw_only=True)
class Varied(Source):
    """A source whose samples training can vary at random."""

    gain: NonNegative = 0.0
    """Multiply each training sample by a factor from 1 / (1 + gain) to 1 + gain."""
    noise: NonNegative = 0.0
    """Add Gaussian noise of this deviation to the training inputs, as the model sees them."""
    mixup: NonNegative = 0.0
    """Blend each training sample and its label with another, in shares from Beta(mixup, mixup)."""

    def augmentation(self, subject: Subject, origin: Origin) -> Augmentation | None:
        for port in subject.signature.inputs:
            if self.mixup and (port.categorical or port.bounded):
                message = f"mixup cannot blend the indices or weights in the input {port}"
                raise PropertyError("mixup", f"{message}; remove it")
        transforms = self.transforms(subject, origin)
        if self.noise:
            transforms.append(partial(_measurements(subject, "noise").add_noise, self.noise))
        return Augmentation(transforms, self.mixup) if transforms or self.mixup else None

    def transforms(self, subject: Subject, origin: Origin) -> list[Transform]:
        """Those that come before `noise` and `mixup`, in their order."""
        return [partial(_measurements(subject, "gain").amplify, self.gain)] if self.gain else []

    def _given(self, *keys: str) -> list[str]:
        return [key for key in keys if getattr(self, key) != getattr(type(self), key)]


@dataclass(frozen=True, kw_only=True)
class Movable(Varied):
    """A source whose samples may have a height and a width, as spectrograms have."""

    flip: bool = False
    """Mirror half of the training pictures, left to right."""
    shift: tuple[Annotated[int, AtLeast(0)], Annotated[int, AtLeast(0)]] = (0, 0)
    """Move each training picture by up to this many pixels: vertically, horizontally."""
    crop: Annotated[float, Above(0), AtMost(1)] = 1.0
    """Zoom into a random part of each training picture, with at least this share of its area."""

    def _moves(self, subject: Subject, origin: Origin) -> list[Transform]:
        if not (keys := self._given("flip", "shift", "crop")):
            return []
        return [partial(Scene(subject, keys, True, origin).move, self.flip, self.shift, self.crop)]


@dataclass(frozen=True, kw_only=True)
class Augmented(Movable):
    """A source whose samples may be pictures."""

    rotate: Annotated[float, AtLeast(0), AtMost(180)] = 0.0
    """Turn each training picture by up to this many degrees, either way."""
    brightness: _Share = 0.0
    """Vary each training picture's brightness by up to this share."""
    contrast: _Share = 0.0
    """Vary its contrast by up to this share."""
    saturation: _Share = 0.0
    """Vary the strength of its colours by up to this share."""
    erase: _Share = 0.0
    """In half of the training pictures, blank a rectangle of up to this share of the area."""

    def transforms(self, subject: Subject, origin: Origin) -> list[Transform]:
        transforms = self._moves(subject, origin)
        if keys := self._given("rotate", "brightness", "contrast", "saturation", "erase"):
            scene = Scene(subject, keys, bool(self.rotate), origin)
            if self.saturation and scene.channels != 3:
                message = f"saturation needs 3 channels, and the pictures have {scene.channels}"
                raise PropertyError("saturation", f"{message}; remove it")
            if self.rotate:
                transforms.append(partial(scene.rotate, self.rotate))
            if any(ranges := (self.brightness, self.contrast, self.saturation)):
                bgr = bool(subject.learned.decoder and subject.learned.decoder.bgr)
                transforms.append(partial(scene.jitter, ranges, bgr))
            if self.erase:
                transforms.append(partial(scene.erase, self.erase))
        return transforms + super().transforms(subject, origin)


def _measurements(subject: Subject, key: str) -> Measurements:
    if not (found := Measurements(subject)):
        message = f"{key} varies numbers, but the inputs hold only categories or tokens; remove it"
        raise PropertyError(key, message)
    return found
