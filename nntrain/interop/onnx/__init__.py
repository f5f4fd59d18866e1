"""ONNX files: read into layers, and written back with the trained weights."""

from nntrain.interop.onnx.importer import build
from nntrain.interop.onnx.qdq import load
from nntrain.interop.onnx.writing import write_back
