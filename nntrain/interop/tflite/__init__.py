"""TFLite (LiteRT) files: import, write-back, export and int8 quantization."""

from nntrain.interop.tflite.reading import build, load
from nntrain.interop.tflite.writing import write_back

WRITES_SCALING = True

__all__ = ["WRITES_SCALING", "build", "load", "write_back"]
