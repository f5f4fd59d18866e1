"""The ONNX operators that rearrange, join and slice. They take constants as well as tensors."""

from nntrain.interop.importing import Builder, Operand, folding
from nntrain.interop.importing.node import Converter
from nntrain.interop.onnx.node import OnnxNode


def _transpose(b: Builder, node: OnnxNode) -> Operand:
    x = node.operand(0)
    return x.transpose(*node.get("perm", range(x.ndim)[::-1]))


def _slice(b: Builder, node: OnnxNode) -> Operand:
    starts, ends = node.numbers(1, "starts"), node.numbers(2, "ends")
    axes = node.numbers(3, "axes", range(len(starts)))
    steps = node.numbers(4, default=[1] * len(starts))
    spans = zip(axes, map(slice, starts, ends, steps), strict=True)
    return folding.sliced(b, node.operand(0), spans)


def _split(b: Builder, node: OnnxNode) -> list[Operand]:
    sizes = node.numbers(1, "split", ())
    return folding.split(b, node.operand(0), node.get("axis", 0), len(node.outputs), sizes)


OPERATORS: dict[str, Converter[OnnxNode]] = {
    "Reshape": lambda b, node: folding.reshape(b, node.operand(0), node.target_shape()),
    "Flatten": lambda b, node: folding.flatten(b, node.operand(0), node.get("axis", 1)),
    "Squeeze": lambda b, node: node.operand(0).squeeze(*node.numbers(1, "axes", ())),
    "Unsqueeze": lambda b, node: node.operand(0).unsqueeze(*node.numbers(1, "axes")),
    "Transpose": _transpose,
    "Concat": lambda b, node: folding.concat(b, node.operands, node.get("axis")),
    "Slice": _slice,
    "Split": _split,
}
