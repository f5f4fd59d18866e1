"""MindSpore Lite's `.ms` files: import, and writing a trained model back."""

from nntrain.interop.ms.importer import build
from nntrain.interop.ms.source import load, recognizes
from nntrain.interop.ms.writing import write_back
