"""The classic data sets of pictures: the UCI digits, and IDX files such as those of MNIST."""

import gzip
import io
import math
import re
import shutil
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nntrain.config import InputPath
from nntrain.data.files import reading
from nntrain.data.ports import Array, Signature
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.samples import ArraySamples, Samples
from nntrain.data.source import sources
from nntrain.data.varied import Augmented
from nntrain.errors import DataError, require

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


@sources.register("digits")
@dataclass(frozen=True, kw_only=True)
class Digits(Augmented):
    """The 1,797 handwritten UCI digits that scikit-learn ships: 1:8:8 pixels, from 0 to 16."""

    def open(self, signature: Signature, learned: Preprocessing | None) -> Samples:
        digits = require("sklearn.datasets", "digits", "type = digits").load_digits()
        pixels = digits.images.astype(np.uint8)
        return ArraySamples(pixels, digits.target, self.classes, images=True, numbered=True)


@sources.register("idx")
@dataclass(frozen=True, kw_only=True)
class Idx(Augmented):
    """Pictures and class numbers in two IDX files, gzipped (`.gz`) or not. Bytes stay 0 to 255."""

    path: InputPath
    """The pictures, such as `train-images-idx3-ubyte.gz`."""
    labels: InputPath | None = None
    """The labels; by default the file beside it with `labels-idx1` for `images-idx3`."""

    def open(self, signature: Signature, learned: Preprocessing | None) -> Samples:
        x = _read_idx(self.path)
        if not signature.labels:
            return ArraySamples(x, None, images=True)
        name = re.sub(r"images(.)idx3", r"labels\1idx1", self.path.name)
        labels = self.labels or self.path.with_name(name)
        if labels == self.path or not labels.exists():
            raise DataError(f"found no labels beside {self.path}; add 'labels = FILE'")
        return ArraySamples(x, _read_idx(labels), self.classes, images=True, numbered=True)


def _read_idx(path: Path) -> Array:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with reading(path), opener(path, "rb") as file:
            zero, code, rank = struct.unpack(">HBB", file.read(4))
            if zero or code not in _TYPES or not 0 < rank <= 4:
                raise ValueError("it lacks the header; a gzipped one needs the suffix .gz")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            # Copying in chunks neither trusts the header's size nor holds the data twice.
            shutil.copyfileobj(file, buffer := io.BytesIO())
        content = buffer.getbuffer()
        if len(content) != (size := math.prod(shape) * np.dtype(_TYPES[code]).itemsize):
            raise ValueError(f"its header promises {size} bytes, and {len(content)} follow")
        return np.frombuffer(content, _TYPES[code]).reshape(shape)
    except (ValueError, EOFError, struct.error, zlib.error) as error:
        raise DataError(f"{path} is not a valid IDX file ({error}); download it again") from None
