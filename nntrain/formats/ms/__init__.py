"""MindSpore Lite's `.ms` files: import, and writing a trained model back."""

from nntrain.formats.ms.operators import build
from nntrain.formats.ms.saving import write_back
from nntrain.formats.ms.source import load, recognizes

__all__ = ["build", "load", "recognizes", "write_back"]
