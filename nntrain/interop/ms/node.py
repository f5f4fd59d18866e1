"""A MindSpore Lite node as the table of operators reads it, and its fused activation."""

from collections.abc import Mapping

from nntrain.interop.importing import Builder, Const, Operand, converters
from nntrain.interop.importing.node import ForeignNode
from nntrain.interop.ms.container import MsFile, StoredNode
from nntrain.interop.ms.schema import Act

ACTIVATIONS: dict[int, str] = {
    Act.NONE: "none",
    Act.LINEAR: "none",
    Act.RELU: "relu",
    Act.RELU6: "relu6",
    Act.SIGMOID: "sigmoid",
    Act.TANH: "tanh",
    Act.SOFTPLUS: "softplus",
    Act.HARD_SIGMOID: "hard_sigmoid",
    Act.HARD_SWISH: "hard_swish",
    Act.SWISH: "swish",
    Act.GELU: "gelu",
}
"""Our names for the activations that have no parameters."""


class MsNode(ForeignNode):
    """`tensors` holds the results of the nodes before this one. A weight's key is its index."""

    def __init__(self, model: MsFile, stored: StoredNode, tensors: Mapping[int, Operand]) -> None:
        def read(position: int, index: int) -> Operand:
            if index in tensors:
                return tensors[index]
            tensor = model.tensors[index]
            if not tensor.data:
                raise ValueError(f"nothing before it writes the tensor {tensor.name or index!r}")
            array = tensor.array(_channel_axis(stored) if position == 1 else 0)
            return Const(array, index if array.dtype.kind == "f" else None)

        inputs = [read(*each) for each in enumerate(stored.inputs)]
        super().__init__(stored.kind, inputs, stored.outputs, vars(stored.fields))
        self.input_types = [model.tensors[index].data_type for index in stored.inputs]


def _channel_axis(node: StoredNode) -> int:
    """Return the axis along which a node's quantized weights have one scale for each index."""
    if node.kind == "MatMulFusion":
        return -2 if node.fields.transpose_b else -1
    return -1 if node.kind == "Conv2dTransposeFusion" and node.fields.groups <= 1 else 0


def fused_activation(b: Builder, node: MsNode, y: Operand) -> Operand:
    return converters.fused_activation(b, y, ACTIVATIONS, node.get("act", Act.NONE))
