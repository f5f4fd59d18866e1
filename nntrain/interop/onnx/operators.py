"""The table of the ONNX operators that become layers."""

from nntrain.interop.importing.node import Converter
from nntrain.interop.onnx import (
    convolution,
    elementwise,
    indexing,
    normalization,
    products,
    qdq,
    reductions,
    shapes,
)
from nntrain.interop.onnx.attention import attention
from nntrain.interop.onnx.node import OnnxNode
from nntrain.interop.onnx.recurrent import recurrent

OPERATORS: dict[str, Converter[OnnxNode]] = {
    **convolution.OPERATORS,
    **elementwise.OPERATORS,
    **indexing.OPERATORS,
    **normalization.OPERATORS,
    **products.OPERATORS,
    **qdq.OPERATORS,
    **reductions.OPERATORS,
    **shapes.OPERATORS,
    **dict.fromkeys(("LSTM", "GRU", "RNN"), recurrent),
    "Attention": attention,
}
