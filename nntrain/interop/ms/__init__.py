"""MindSpore Lite's `.ms` files: import, and writing a trained model back."""

from nntrain.interop.ms.operators import build
from nntrain.interop.ms.saving import write_back
from nntrain.interop.ms.source import load, recognizes

__all__ = ["build", "load", "recognizes", "write_back"]
