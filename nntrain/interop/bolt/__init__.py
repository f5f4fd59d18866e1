"""Bolt's `.bolt` files: import, and writing a trained model back."""

from pathlib import Path

from nntrain.interop.bolt.container import BoltFile, parse
from nntrain.interop.bolt.importer import build
from nntrain.interop.bolt.saving import write_back

WRITES_SCALING = False

__all__ = ["WRITES_SCALING", "build", "load", "write_back"]


def load(content: bytes, folder: Path | None) -> BoltFile:
    return parse(content)
