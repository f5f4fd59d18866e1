"""ONNX files: read into layers, and written back with the trained weights."""

from nntrain.formats.onnx.file import load
from nntrain.formats.onnx.walking import build
from nntrain.formats.onnx.writing import write_back

WRITES_SCALING = True

__all__ = ["WRITES_SCALING", "build", "load", "write_back"]
