"""Bolt's `.bolt` files: import, and writing a trained model back."""

from pathlib import Path

from nntrain.interop.bolt.container import BoltFile, parse
from nntrain.interop.bolt.importer import build
from nntrain.interop.bolt.writing import write_back


def load(content: bytes, folder: Path | None) -> BoltFile:
    return parse(content)
