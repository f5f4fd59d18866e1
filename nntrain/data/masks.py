"""Labels that are pictures: a mask for each picture, whose pixel values are the classes."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from nntrain.config import InputPath, PropertyError
from nntrain.data.folders import DecodeCache, find_files
from nntrain.data.images import ImageDecoder, Images, ImageSamples, opened, upright_size
from nntrain.data.ports import Array, Rows, Signature, format_list
from nntrain.data.preprocessing import Coding, Preprocessing
from nntrain.data.samples import Samples, Selection, Shapes
from nntrain.data.source import sources
from nntrain.errors import DataError, Problems

SUFFIXES = (".png", ".bmp", ".gif", ".tif", ".tiff", ".pgm", ".ppm")
_COLOR = 1 << 24
"""A colour's value is this plus 0xRRGGBB. A grey's is its level, and a palette's its index."""
_MAX_CLASSES = 200
_MAX_ERRORS = 10
_SOFTWARE = "nntrain"


class MaskValue(int):
    """A grey level or a palette's index, such as `255`, or a colour, such as `0xff0000`."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if re.fullmatch(r"0x[0-9a-f]{6}", text.lower()):
            return cls(_color_values(np.array(list(bytes.fromhex(text[2:])))))
        if not (text.isdecimal() and int(text) < 1 << 16):
            raise ValueError("must be a pixel's value, such as 255, or a colour, such as 0xff0000")
        return cls(text)

    def __str__(self) -> str:
        return f"0x{self - _COLOR:06x}" if self >= _COLOR else str(int(self))


@sources.register("segmentation")
@dataclass(frozen=True, kw_only=True)
class Segmentation(Images):
    """Pictures, each with a mask of its size. A label is height:width:classes."""

    path: InputPath
    """The folder of the pictures."""
    masks: InputPath
    """The folder of the masks. That of `a.jpg` is `a.png` or `a_mask.png`."""
    ignore_value: MaskValue | None = None
    """The pixels that no loss or metric counts: a value such as 255, or a colour as 0xRRGGBB."""
    resize: Literal["stretch"] = "stretch"
    """Pictures are stretched, so that the mask that is predicted covers all of them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.central != 1:
            raise PropertyError("central", "a mask covers its whole picture; remove central")

    def open(self, signature: Signature, learned: Preprocessing | None) -> Samples:
        return MaskedImages(self)


class MaskedImages(ImageSamples):
    _source: Segmentation

    def __init__(self, source: Segmentation) -> None:
        super().__init__(source, labelled=False)
        masks = find_files(source.masks, SUFFIXES, "masks")
        if source.masks.resolve() == source.path.resolve():
            masks = [path for path in masks if path.stem.endswith("_mask")]
        apart = {path.resolve() for path in masks}
        self.paths = [path for path in self.paths if path.resolve() not in apart]
        self.count, self._palette = len(self.paths), dict[int, tuple[list[int], Path]]()
        by_name = {_name(path, source.masks): path for path in masks}
        self._masks: list[Path] = []
        with Problems() as problems:
            for path in self.paths:
                with problems.gather():
                    self._masks.append(self._mask_of(path, by_name))
                if len(problems.errors) == _MAX_ERRORS:
                    break

    def _mask_of(self, picture: Path, by_name: dict[str, Path]) -> Path:
        name = _name(picture, self._source.path)
        if not (mask := by_name.get(name) or by_name.get(f"{name}_mask")):
            expected = self._source.masks / f"{name}.png"
            raise DataError(f"{picture} has no mask; add {expected}, or remove the picture")
        wanted, given = _size(picture), _size(mask)
        if wanted != given:
            raise DataError(
                f"the mask {mask} is {given[0]} × {given[1]} pixels, but {picture} is "
                f"{wanted[0]} × {wanted[1]}; give the mask its picture's size"
            )
        return mask

    @cached_property
    def values(self) -> tuple[int, ...]:
        """The values that stand for classes, in all masks."""
        found = set[int]()
        for path in self._masks:
            pixels, palette = _read_mask(path)
            found.update(used := np.unique(pixels).tolist())
            if len(found) > _MAX_CLASSES:
                raise DataError(
                    f"with {path}, the masks have over {_MAX_CLASSES} values; save them with one "
                    "value for each class, and without smoothing"
                )
            for index in used if palette else ():
                color = palette[3 * index : 3 * index + 3]
                known, first = self._palette.setdefault(index, (color, path))
                if color != known:
                    raise DataError(
                        f"{first} and {path} give the index {index} different colours; save the "
                        "masks with one palette, or as RGB"
                    )
        values = tuple(sorted(found - {self._source.ignore_value}))
        if len(values) < 2:
            raise DataError(f"the masks in {self._source.masks} mark nothing: all pixels are alike")
        return values

    def classes_of(self, rows: Selection) -> tuple[str, ...]:
        values, stated = [str(MaskValue(value)) for value in self.values], self._source.classes
        if stated and len(stated) != len(values):
            raise DataError(
                f"classes has {len(stated)} names, but the masks have {len(values)} values "
                f"({format_list(values)}); give a name for each, in that order"
            )
        return stated or tuple(values)

    def infer_shapes(self, rows: Selection, unsized: Signature) -> Shapes:
        return super().infer_shapes(rows, unsized)[0], (len(self.classes_of(rows)),)

    def fit(self, rows: Selection, signature: Signature) -> Preprocessing:
        fitted, ignored = super().fit(rows, signature), self._source.ignore_value
        assert isinstance(fitted.decoder, ImageDecoder)
        colors = [self._palette.get(index, ([0] * 3,))[0] for index in range(256)]
        decoder = replace(
            fitted.decoder,
            mask_values=self.values,
            mask_ignored=None if ignored is None else int(ignored),
            mask_palette=tuple(np.ravel(colors).tolist()) if self._palette else (),
        )
        return replace(
            fitted, label_codings=(Coding(classes=self.classes_of(rows)),), decoder=decoder
        )

    def labels(self, signature: Signature, learned: Preprocessing) -> list[Rows]:
        decoder, ports = learned.decoder, signature.labels
        if not ports:
            return []
        if not (isinstance(decoder, ImageDecoder) and decoder.mask_values):
            raise DataError("the model was not trained on masks; train a new one")
        if len(ports) > 1 or len(ports[0].shape) != 3 or not ports[0].categorical:
            raise DataError(
                f"masks need one output of height:width:classes, not {ports[0]}; end the model "
                "with a permute of 2,3,1, a fully_connected of unit = auto, and a cross_dice"
            )
        height, width, units = ports[0].shape
        own = self._source.ignore_value
        ignored = decoder.mask_ignored if own is None else own

        def read(path: Path) -> Array:
            numbers = _class_numbers(path, decoder.mask_values, ignored)
            rows, columns = map(_nearest, numbers.shape, (height, width))
            return numbers[rows][:, columns]

        numbers = DecodeCache(self._masks, read, (height, width), self._source.cache // 4)
        return [_OneHotPixels(numbers, units)]

    def verify(self, arrays: Sequence[Rows], rows: Selection) -> None:
        for array in arrays:
            super().verify([array], rows)


class _OneHotPixels:
    """An ignored pixel, whose number is -1, is all zeros. With one unit, that is class 1."""

    def __init__(self, numbers: Rows, units: int) -> None:
        self._numbers, self._units = numbers, np.arange(units) + (units == 1)
        self.shape = (*numbers.shape, units)

    def __getitem__(self, rows: Array) -> Array:
        return self._numbers[rows][..., np.newaxis] == self._units


def _name(path: Path, root: Path) -> str:
    relative = path.relative_to(root) if path != root else Path(path.name)
    return unicodedata.normalize("NFC", relative.with_suffix("").as_posix())


def _size(path: Path) -> tuple[int, int]:
    with opened(path) as image:
        return upright_size(image)


def _nearest(old: int, new: int) -> Array:
    return ((np.arange(new) + 0.5) * old / new).astype(np.intp)


def _color_values(rgb: Array) -> Array:
    red, green, blue = np.moveaxis(rgb.astype(np.int32), -1, 0)
    return np.where((red == green) & (red == blue), red, _COLOR | red << 16 | green << 8 | blue)


def _read_mask(path: Path) -> tuple[Array, list[int]]:
    """Each pixel's value, and the palette if there is one. What is transparent counts as black."""
    from PIL import ImageOps

    with opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode in ("L", "P") or image.mode.startswith("I"):
            return np.asarray(image, np.int32), image.getpalette() or []
        rgba = np.asarray(image.convert("RGBA"))
    return _color_values(rgba[..., :3]) * (rgba[..., 3] > 0), []


def _class_numbers(path: Path, values: Sequence[int], ignored: int | None) -> Array:
    pixels, _ = _read_mask(path)
    numbers = np.searchsorted(values, pixels).clip(max=len(values) - 1).astype(np.int16)
    unknown = (np.array(values)[numbers] != pixels) & (pixels != ignored)
    for value in pixels[unknown][:1]:
        known = format_list([str(MaskValue(each)) for each in values])
        raise DataError(
            f"the mask {path} has the value {MaskValue(value)}, which is none of the model's "
            f"({known}); correct it, or make it the ignore_value"
        )
    return np.where(pixels == ignored, -1, numbers)


def save_mask(path: Path, decoder: ImageDecoder, picture: Path, scores: Array) -> None:
    """Save a prediction of height:width:classes as a PNG of the picture's own size."""
    from PIL import Image, PngImagePlugin

    size, values = _size(picture), np.array(decoder.mask_values)
    planes = np.moveaxis(scores, -1, 0) if scores.shape[-1] > 1 else [1 - scores, scores]
    best, pixels = np.full(size[::-1], -np.inf, np.float32), np.zeros(size[::-1], np.int32)
    for value, plane in zip(values, planes):
        small = Image.fromarray(plane.reshape(scores.shape[:2]).astype(np.float32))
        large = np.asarray(small.resize(size, Image.Resampling.BILINEAR))
        pixels[large > best], best = value, np.maximum(best, large)
    stored: Any = pixels.astype(np.uint8 if values.max() < 256 else np.uint16)
    if values.max() >= _COLOR:
        colors = np.where(pixels < _COLOR, pixels * 0x010101, pixels)
        stored = (colors[..., np.newaxis] >> [16, 8, 0]).astype(np.uint8)
    image, info = Image.fromarray(stored), PngImagePlugin.PngInfo()
    if decoder.mask_palette and image.mode == "L":
        image.putpalette(decoder.mask_palette)
    info.add_text("Software", _SOFTWARE)
    image.save(path, "PNG", pnginfo=info)


def is_predicted(mask: Path) -> bool:
    """Whether nntrain wrote this file, so that replacing it loses nobody's work."""
    with opened(mask) as image:
        return image.info.get("Software") == _SOFTWARE
