"""Keeps NaN out of the attention that exporters spell out, so that it can train.

They hide keys behind minus infinity. A row that is all hidden then has a softmax of NaN, which they
find with IsNaN and replace. The result is finite, but its gradient is not. So the least finite
number hides the keys here, and IsNaN looks for the rows in which it hides all.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nntrain.graph.traversal import reachable
from nntrain.interop.importing import Builder, Const, Tensor, ops
from nntrain.interop.importing.node import Converter
from nntrain.interop.onnx.elementwise import LOWEST, number
from nntrain.interop.onnx.file import ParsedNode
from nntrain.interop.onnx.indexing import expanded
from nntrain.interop.onnx.node import OnnxNode

_KEEP_HIDDEN = ("Add", "Where", "Cast", "Expand", "Reshape", "Unsqueeze", "Slice", "Identity")
"""The operators through which a mask reaches its softmax."""


class AttentionMasks:
    def __init__(self, nodes: Sequence[ParsedNode]) -> None:
        self._producers = {node.output: node for node in nodes}
        tested = (self._producers.get(n.inputs[0].name) for n in nodes if n.operator == "IsNaN")
        self._guarded = {n.output: n for n in tested if n and n.operator == "Softmax"}
        scores = (node.inputs[0].name for node in self._guarded.values())
        self._scores = reachable(scores, self._sources)
        self._made_finite: set[str] = set()

    def _sources(self, name: str) -> list[str]:
        node = self._producers.get(name)
        return [slot.name for slot in node.inputs] if node and node.operator in _KEEP_HIDDEN else []

    def make_finite(self, parsed: ParsedNode, node: OnnxNode) -> None:
        """Replace minus infinity in a node's constants, if it hides keys from such a softmax."""
        if parsed.output not in self._scores or node.kind not in _KEEP_HIDDEN:
            return
        hides = [isinstance(x, Const) and np.isneginf(x.array).any() for x in node.inputs]
        if any(hides) or any(slot.name in self._made_finite for slot in parsed.inputs):
            self._made_finite.add(parsed.output)
        if node.kind == "Where":
            node.inputs = [
                Const(np.maximum(node.array(index), LOWEST)) if hides[index] else x
                for index, x in enumerate(node.inputs)
            ]

    def converter(self, parsed: ParsedNode) -> Converter[OnnxNode] | None:
        """Return the converter of an IsNaN that looks for hidden rows, and else None."""
        softmax = self._guarded.get(parsed.inputs[0].name) if parsed.operator == "IsNaN" else None
        if softmax and softmax.inputs[0].name in self._made_finite:
            return partial(_all_hidden, softmax)
        return None


def _all_hidden(softmax: ParsedNode, b: Builder, node: OnnxNode) -> Tensor:
    scores, axis = b.tensors[softmax.inputs[0].name], softmax.attributes.get("axis", -1)
    largest = ops.reduce(b, scores, "max", [axis], True)
    is_hidden = ops.rescale(b, ops.compare(b, "greater", largest, number(LOWEST)), -1, 1)
    return expanded(b, is_hidden, scores.shape)
