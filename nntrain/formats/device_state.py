"""What a model has learned on a device, as its C function `save` writes it.

In order, and little-endian: the magic number; the version and the manifest's length, as uint32; the
manifest, as JSON; three int64 counters; float32 values; and the CRC-32 of all that.
"""

import json
import struct
import zlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nntrain.errors import FormatError
from nntrain.graph import Array

MAGIC, VERSION = b"NNTSTATE", 1
_START, _COUNTERS, _CHECKSUM = struct.Struct("<8sII"), struct.Struct("<3q"), struct.Struct("<I")


class Counters(NamedTuple):
    steps: int
    samples: int
    classes: int
    """Those in use, if the classifier can grow; otherwise 0."""


class Stored(NamedTuple):
    """Where a weight lies among the values, in elements."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def view(self, values: Array) -> Array:
        strides = [values.itemsize * stride for stride in self.strides]
        return np.ndarray(self.shape, values.dtype, values, values.itemsize * self.offset, strides)


class Manifest(NamedTuple):
    """It is the same in every state of one model, so a device only compares its bytes."""

    fingerprint: str
    weights: Mapping[str, Stored]
    optimizer: Mapping[str, int]
    """Where each part of its state starts. From there on, it is laid out like the weights."""
    classes: int
    """Those of the model before it grew on the device; 0 if it cannot."""

    def heading(self) -> bytes:
        text = json.dumps(self._asdict(), separators=(",", ":")).encode()
        return _START.pack(MAGIC, VERSION, len(text)) + text

    def file_size(self, values: int) -> int:
        return len(self.heading()) + _COUNTERS.size + 4 * values + _CHECKSUM.size


def read(content: bytes) -> tuple[Manifest, Counters, Array]:
    body, checksum = content[: -_CHECKSUM.size], content[-_CHECKSUM.size :]
    if len(body) < _START.size or checksum != _CHECKSUM.pack(zlib.crc32(body)):
        raise FormatError(
            "this state from a device is damaged: its checksum is wrong; "
            "copy exactly the bytes that the device saved"
        )
    _, version, length = _START.unpack_from(body)
    if version != VERSION:
        raise FormatError(
            f"this state has version {version}, and this nntrain reads {VERSION}; upgrade nntrain"
        )
    end = _START.size + length
    manifest = Manifest(**json.loads(body[_START.size : end]))
    weights = {name: Stored(n, (*a,), (*b,)) for name, (n, a, b) in manifest.weights.items()}
    counters = Counters(*_COUNTERS.unpack_from(body, end))
    values = np.frombuffer(body, "<f4", offset=end + _COUNTERS.size).astype(np.float32)
    return manifest._replace(weights=weights), counters, values
