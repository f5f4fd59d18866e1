"""Pictures, with a folder for each class."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, Self, runtime_checkable

import numpy as np

from nntrain.config import Above, AtMost, ByteSize, InputPath, Positive, PropertyError
from nntrain.data.decoder import Decoder
from nntrain.data.folders import FileDecoder, FolderSamples, check_group, only_input
from nntrain.data.ports import Array, Shape, Signature, as_sample_shape
from nntrain.data.preprocessing import Coding, Preprocessing
from nntrain.data.samples import Samples, Selection, Shapes
from nntrain.data.scaling import Granularity, Scaling
from nntrain.data.source import sources
from nntrain.data.varied import Augmented
from nntrain.errors import DataError, require

SUFFIXES = (
    ".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".avif", ".tif", ".tiff",
    ".ppm", ".pgm",
)  # fmt: skip
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "AVIF", "TIFF", "PPM")
_MAX_AUTO_SIDE = 224
_ORIENTATION = 0x0112


@sources.register("images")
@dataclass(frozen=True, kw_only=True)
class Images(Augmented):
    """Pictures of any size, in a folder for each class. Pixels are read as 0 to 255."""

    path: InputPath
    """The folder that holds the classes' folders."""
    group: str | None = None
    """A regular expression that finds the patient in a file's path. A split keeps each whole."""
    resize: Literal["crop", "stretch"] = "crop"
    """How a picture gets the input's proportions: by cutting its ends off, or by stretching."""
    central: Annotated[float, Above(0), AtMost(1)] = 1.0
    """The share of the width and height that is kept; ImageNet models often want 0.875."""
    color: Literal["rgb", "bgr", "grey", "gray"] | None = None
    """The channels; by default `rgb` for an input with three, and `grey` for one."""
    scale: Positive = 1 / 255
    """What pixels are multiplied by."""
    mean: tuple[float, ...] = ()
    """What is then subtracted: one number, or one for each channel."""
    deviation: tuple[Positive, ...] = ()
    """What they are then divided by: one number, or one for each channel."""
    cache: ByteSize = ByteSize(256 << 20)  # noqa: RUF009
    """The most memory for decoded pictures; the rest are decoded again each epoch."""

    retired = {"std": "write deviation", "colour": "write color"}  # noqa: RUF012

    def __post_init__(self) -> None:
        super().__post_init__()
        check_group(self.group, self.split_by)
        if self.standardize and (self.mean or self.deviation):
            message = "standardize measures the mean and deviation; remove it, or those two"
            raise PropertyError("standardize", message)

    def open(self, signature: Signature, learned: Preprocessing | None) -> Samples:
        return ImageSamples(self, labelled=bool(signature.labels))


@runtime_checkable
class PillowImage(Protocol):
    def getbands(self) -> tuple[str, ...]: ...


@dataclass(frozen=True, kw_only=True)
class ImageDecoder(FileDecoder):
    kind, noun, suffixes = "images", "pictures", SUFFIXES

    resize: Literal["crop", "stretch"] = "crop"
    central: float = 1.0
    bgr: bool = False
    bicubic: bool = False
    library: Literal["", "transformers", "timm"] = ""
    """For a checkpoint: the library whose pixels it must give."""
    mask_values: tuple[int, ...] = ()
    """For segmentation: each class's value in a mask, as `masks.MaskValue` has it."""
    mask_ignored: int | None = None
    mask_palette: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not 0 < self.central <= 1:
            raise ValueError("central must be above 0 and at most 1")

    def with_labels_of(self, other: Decoder | None) -> Self:
        masks = other if isinstance(other, ImageDecoder) else ImageDecoder()
        whole = replace(self, resize="stretch", central=1.0) if masks.mask_values else self
        return replace(
            whole,
            mask_values=masks.mask_values,
            mask_ignored=masks.mask_ignored,
            mask_palette=masks.mask_palette,
        )

    def decode(self, x: Any, signature: Signature) -> Sequence[Array] | None:
        images = x if isinstance(x, list | tuple) else [x]
        if images and all(isinstance(image, PillowImage) for image in images):
            with _decoding("from Python"):
                return [np.stack([self._pixels(each, _image_shape(signature)) for each in images])]
        return super().decode(x, signature)

    def reader(self, signature: Signature) -> Callable[[Path], Array]:
        return partial(self._read, shape=_image_shape(signature))

    def _read(self, path: Path, shape: Shape) -> Array:
        with opened(path) as image:
            # A JPEG decodes much faster at a fraction of its size. Twice the final size is sharp.
            if not self.library:
                image.draft(None, (round(2 * max(shape[1:]) / self.central),) * 2)
            return self._pixels(image, shape)

    def _pixels(self, image: Any, shape: Shape) -> Array:
        """Rotate, crop and resize a picture to `shape`. Its values go from 0 to 255."""
        from PIL import Image, ImageOps

        channels, height, width = shape
        plain = _plain(ImageOps.exif_transpose(image), channels)
        box: tuple[float, ...] = self._box(plain.size, width / height)
        if self.library and self.resize == "crop" and width == height:
            box = self._whole_pixel_box(plain.size, width)
        resampling = Image.Resampling.BICUBIC if self.bicubic else Image.Resampling.BILINEAR
        pixels = np.asarray(plain.resize((width, height), resampling, box))
        planes = np.broadcast_to(np.atleast_3d(pixels).transpose(2, 0, 1), shape)
        return np.ascontiguousarray(planes[::-1] if self.bgr else planes)

    def _box(self, size: tuple[int, int], aspect: float) -> tuple[float, float, float, float]:
        width, height = (side * self.central for side in size)
        if self.resize == "crop":
            width, height = min(width, height * aspect), min(height, width / aspect)
        left, top = (size[0] - width) / 2, (size[1] - height) / 2
        return left, top, size[0] - left, size[1] - top

    def _whole_pixel_box(self, size: tuple[int, int], side: int) -> tuple[float, ...]:
        """The square that remains if a picture is first resized whole, and then cropped."""
        shorter, rounded = int(side / self.central + 1e-6), round if self.library == "timm" else int
        resized = [shorter * length // min(size) for length in size]
        return tuple(
            (rounded((new - side) / 2) + offset) * old / new
            for offset in (0, side)
            for old, new in zip(size, resized)
        )


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    with _decoding(path) as pillow:
        pillow.init()
        with pillow.open(path, formats=[name for name in _FORMATS if name in pillow.OPEN]) as image:
            if (image.format, image.mode) == ("TIFF", "I"):
                raise ValueError("its pixels are signed or 32-bit integers, of no agreed range")
            yield image


def upright_size(image: Any) -> tuple[int, int]:
    """The width and height of an opened picture, once it is turned as its metadata says."""
    return image.size[::-1] if image.getexif().get(_ORIENTATION, 1) in (5, 6, 7, 8) else image.size


@contextmanager
def _decoding(name: object) -> Iterator[Any]:
    """Yield Pillow's `Image` module, and turn its exceptions into a `DataError`."""
    pillow = require("PIL.Image", "images", "reading pictures")
    try:
        yield pillow
    except (OSError, ValueError, SyntaxError, EOFError, pillow.DecompressionBombError) as error:
        reason = (isinstance(error, OSError) and error.strerror) or str(error).partition(" '")[0]
        raise DataError(f"cannot read the picture {name}: {reason}; replace or remove it") from None


def _plain(image: Any, channels: int) -> Any:
    """The picture in grey or RGB, on white where it is transparent."""
    from PIL import Image

    if image.mode.startswith("I"):
        # Pillow's own conversion would clip 16 bits at 255.
        return Image.fromarray(np.asarray(image, np.float32) / 257)
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers, which have no agreed range")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if channels == 1 else "RGB")


def _image_shape(signature: Signature) -> Shape:
    port = only_input(signature, "pictures")
    shape = as_sample_shape(port.shape)
    if len(shape) != 3 or shape[0] not in (1, 3) or (shape[1] == 1 and shape[2] > 16):
        raise DataError(
            f"the input {port} cannot take pictures; set its input_shape = 3:height:width, or "
            "1:height:width for grey, and flatten = true if a fully_connected layer follows"
        )
    return shape


class ImageSamples(FolderSamples):
    decoder_type = ImageDecoder

    def __init__(self, source: Images, *, labelled: bool) -> None:
        require("PIL.Image", "images", "reading pictures")
        super().__init__(source.path, source.classes, source.cache, labelled, source.group)
        self._source = source

    def infer_shapes(self, rows: Selection, unsized: Signature) -> Shapes:
        sizes, coloured = [], False
        for row in rows[:: -(-len(rows) // 64)]:
            with opened(self.paths[row]) as image:
                sizes.append(upright_size(image)[::-1])
                coloured |= image.mode[0] not in "1LIF" or image.mode == "LAB"
        size = np.median(sizes, axis=0)
        height, width = np.ceil(size * min(1, _MAX_AUTO_SIDE / size.max()) - 0.5).clip(1)
        coloured = self._source.color in ("rgb", "bgr") if self._source.color else coloured
        shape = (3 if coloured else 1, int(height), int(width))
        return (shape,), (len(self.classes_of(rows) or ()),)

    def fit(self, rows: Selection, signature: Signature) -> Preprocessing:
        source, channels = self._source, _image_shape(signature)[0]
        if source.color and (source.color in ("rgb", "bgr")) != (channels == 3):
            raise DataError(
                f"color = {source.color} does not fit the input {signature.inputs[0]}; "
                "rgb and bgr need 3 channels, and grey 1"
            )
        if not {len(source.mean), len(source.deviation)} <= {0, 1, channels}:
            raise DataError(f"mean and deviation take one number, or {channels} for the channels")
        mean, deviation = (
            np.broadcast_to(values, channels).reshape(-1, 1, 1) / source.scale
            for values in (source.mean or 0.0, source.deviation or 1.0)
        )
        return Preprocessing(
            (Coding(None if source.standardize else Scaling(mean, deviation)),),
            (Coding(classes=self.classes_of(rows)),),
            ImageDecoder(resize=source.resize, central=source.central, bgr=source.color == "bgr"),
        )

    def adopt(self, given: Preprocessing, own: Preprocessing) -> Preprocessing:
        adopted = super().adopt(given, own)
        scaled = given.input_coding(0).scaling
        return adopted if scaled else replace(adopted, input_codings=own.input_codings)

    def granularity(self, shape: Shape) -> Granularity:
        return "channel"
