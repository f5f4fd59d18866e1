"""TFLite (LiteRT) files: import, write-back, export and int8 quantization."""

from nntrain.interop.tflite.reading import build, load
from nntrain.interop.tflite.writing import write_back
