"""MindSpore Lite's `.ms` files: import, and writing a trained model back."""

from nntrain.interop.ms.importer import build
from nntrain.interop.ms.saving import write_back
from nntrain.interop.ms.source import load, recognizes

WRITES_SCALING = False

__all__ = ["WRITES_SCALING", "build", "load", "recognizes", "write_back"]
