"""The formats of other runtimes, and what is kept of a file that was imported from one."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from nntrain.formats.contents import Contents


class Foreign(NamedTuple):
    """A format. Its code is the package of the same name, which is imported only when needed."""

    magic: bytes
    """A regular expression for a file's first bytes."""
    exports: bool = True
    """Whether any model can be written in it, and not only one that was imported from it."""
    holds_scaling: bool = False
    """Whether writing a model back into its original also adds the model's standardization."""


FOREIGN = {
    "tflite": Foreign(rb".{4}TFL3", holds_scaling=True),
    "ms": Foreign(rb".{4}MSL2"),
    "bolt": Foreign(rb".{4}\x7f\x69\x11\x00", exports=False),
    # ONNX has no magic number, but starts with its IR version and another field of the model.
    "onnx": Foreign(rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]", holds_scaling=True),
}


@dataclass(frozen=True)
class Original:
    """An imported file. Its bytes are kept, since the file may be gone when training ends."""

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
    """An imported model, together with the file that its weights can be written back into."""

    original: Original | None = None
