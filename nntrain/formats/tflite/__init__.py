"""TFLite (LiteRT) files: in, back into the original, out, and to int8."""

from nntrain.formats.tflite.reading import build, load
from nntrain.formats.tflite.writing import write_back

WRITES_SCALING = True

__all__ = ["WRITES_SCALING", "build", "load", "write_back"]
