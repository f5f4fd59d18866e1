"""The model files of other runtimes: how each is recognized, and what is kept of one."""

import importlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from nntrain.formats.contents import Contents


class Foreign(NamedTuple):
    """A format. Its package, named after the extension, is imported only when it is needed."""

    mark: bytes
    """A pattern for the first bytes."""
    exports: bool = True
    """Whether a model that has no original can be written, by the package's `export.encode`."""


FOREIGN = {
    "tflite": Foreign(rb".{4}TFL3"),
    "ms": Foreign(rb".{4}MSL2"),
    "bolt": Foreign(rb".{4}\x7f\x69\x11\x00", exports=False),
    # ONNX has no mark, but starts with its IR version and then another field of the model.
    "onnx": Foreign(rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]"),
}


def recognize(head: bytes, source: Path | bytes) -> str | None:
    for name, format in FOREIGN.items():
        if re.match(format.mark, head, re.DOTALL):
            return name
    if head[2:4] == b"\0\0" and b"\0" not in head[:1]:  # The offset of a FlatBuffer's root.
        content = source.read_bytes() if isinstance(source, Path) else source
        if importlib.import_module("nntrain.interop.ms").recognizes(content):  # The old schema.
            return "ms"
    return None


@dataclass(frozen=True)
class Original:
    """A foreign file. Its bytes are kept, as the file may be gone by the end of training."""

    format: str
    content: bytes
    folder: Path | None

    @classmethod
    def of(cls, format: str, source: Path | bytes) -> Self:
        if isinstance(source, bytes):
            return cls(format, source, None)
        return cls(format, source.read_bytes(), source.absolute().parent)


@dataclass(frozen=True)
class Imported(Contents):
    """What a foreign file holds, with the file itself, to write the weights back into."""

    original: Original | None = None
