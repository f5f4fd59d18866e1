"""Bolt's `.bolt` files: import, and writing a trained model back."""

from pathlib import Path

from nntrain.interop.bolt.container import BoltFile, parse
from nntrain.interop.bolt.operators import build
from nntrain.interop.bolt.saving import write_back

__all__ = ["build", "load", "write_back"]


def load(content: bytes, folder: Path | None) -> BoltFile:
    return parse(content)
