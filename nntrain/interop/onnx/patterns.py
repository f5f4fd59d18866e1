"""Recognizes functions that exporters write as several nodes, so that each becomes one layer."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nntrain.interop.onnx.file import File, ParsedNode, Slot

Pattern = str | float | tuple[Any, ...]
"""A pattern is a name that binds any value, a number, or an operator with its input patterns."""
Found = Mapping[str, Any]
"""The slot that each name is bound to, and under `axes` those of all its reductions."""

_CENTERED = ("Sub", "x", ("ReduceMean", "x"))
_DEVIATION = ("Sqrt", ("Add", ("ReduceMean", ("Pow", _CENTERED, 2.0)), "epsilon"))
_GATE = ("Add", ("Erf", ("Div", "x", math.sqrt(2))), 1.0)
_SHIFTED = ("Sub", "x", ("ReduceMax", "x"))
_RANGE = ("Sub", ("ReduceMax", "x"), ("ReduceMin", "x"))
_TINY = float(np.finfo(np.float32).tiny)

BATCH_MIN_MAX = "nntrain.BatchMinMax"
"""What our export writes for an input with `normalization = true`. ONNX has no name for it."""

_PATTERNS: list[tuple[str, Pattern]] = [
    ("Swish", ("Mul", "x", ("Sigmoid", "x"))),
    ("HardSwish", ("Mul", "x", ("HardSigmoid", "x"))),
    ("Mish", ("Mul", "x", ("Tanh", ("Softplus", "x")))),
    ("Gelu", ("Mul", ("Mul", "x", _GATE), 0.5)),
    ("Gelu", ("Mul", ("Mul", "x", 0.5), _GATE)),
    ("Gelu", ("Mul", "x", ("Mul", _GATE, 0.5))),
    ("LayerNormalization", ("Add", ("Mul", ("Div", _CENTERED, _DEVIATION), "gamma"), "beta")),
    ("LogSoftmax", ("Sub", _SHIFTED, ("Log", ("ReduceSum", ("Exp", _SHIFTED))))),
    (BATCH_MIN_MAX, ("Div", ("Sub", "x", ("ReduceMin", "x")), ("Max", _RANGE, _TINY))),
]


def fuse_patterns(file: File) -> list[ParsedNode]:
    """Replace the last node of each pattern with the whole function. The rest is dead code."""
    matcher = _Matcher(file)
    return [matcher.fuse_patterns(node) for node in file.nodes]


class _Matcher:
    def __init__(self, file: File) -> None:
        self.constants, self.opset = file.constants, file.opset
        self.shapes = {each.name: each.shape for each in file.inputs}
        self.producers = {node.output: node for node in file.nodes}

    def fuse_patterns(self, node: ParsedNode) -> ParsedNode:
        for operator, pattern in _PATTERNS:
            for found in self._matches(pattern, Slot(node.output, -1, -1), {}):
                if (keys := self._attributes(operator, found)) is not None:
                    inputs = tuple(found[name] for name in ("x", "gamma", "beta") if name in found)
                    return replace(node, operator=operator, inputs=inputs, attributes=keys)
        return node

    def _attributes(self, operator: str, found: Found) -> dict[str, Any] | None:
        """The attributes of the whole function, or None if it cannot stand for what was found."""
        axes = found.get("axes", [])
        if operator == "LayerNormalization":
            arrays = [self.constants.get(found[name].name) for name in ("gamma", "beta")]
            fits = all(x is not None and x.ndim == 1 and x.size > 1 for x in arrays)
            epsilon = self._number(found["epsilon"])
            return {"epsilon": epsilon} if fits and axes == [-1] and epsilon is not None else None
        if operator == "LogSoftmax":  # Before operator set 13, it takes several axes together.
            return {"axis": axes[0]} if len(axes) == 1 and self.opset >= 13 else None
        if operator == BATCH_MIN_MAX:
            shape = self.shapes.get(found["x"].name, ())
            return {} if shape[:1] == (0,) and axes == list(range(len(shape))) else None
        return {}

    def _number(self, slot: Slot) -> float | None:
        array = self.constants.get(slot.name)
        return float(array.item()) if array is not None and array.size == 1 else None

    def _matches(self, pattern: Pattern, slot: Slot, found: Found) -> Iterator[Found]:
        if isinstance(pattern, str):
            if found.get(pattern, slot) == slot:
                yield {pattern: slot, **found}
        elif isinstance(pattern, float):
            if math.isclose(self._number(slot) or 0, pattern, rel_tol=1e-6):
                yield found
        elif pattern[0].startswith("Reduce"):
            node = self.producers.get(slot.name)
            if node and node.operator == pattern[0] and (axes := self._axes(node)):
                inner = self._matches(pattern[1], node.inputs[0], {"axes": axes, **found})
                yield from (each for each in inner if each["axes"] == axes)
        elif inputs := self._inputs(self.producers.get(slot.name), pattern[0], len(pattern) - 1):
            for first, *rest in (inputs, inputs[::-1])[: 1 + (pattern[0] in ("Add", "Mul"))]:
                for partial in self._matches(pattern[1], first, found):
                    yield from self._matches(pattern[2], rest[0], partial) if rest else [partial]

    def _axes(self, node: ParsedNode) -> list[int]:
        """The axes of a reduction, if it lists and keeps them."""
        keys, inputs = node.attributes, node.inputs
        axes = self.constants.get(inputs[1].name, ()) if inputs[1:] else keys.get("axes", ())
        return np.ravel(axes).tolist() if inputs and keys.get("keepdims", 1) else []

    def _inputs(self, node: ParsedNode | None, operator: str, count: int) -> tuple[Slot, ...]:
        """The inputs of a node, if it is the operator in the form that the patterns mean."""
        if node is None or node.operator != operator:
            return ()
        keys, inputs = node.attributes, node.inputs
        if operator == "HardSigmoid" and not is_usual_hard_sigmoid(keys):
            return ()
        return inputs if len(inputs) == count else ()


def is_usual_hard_sigmoid(keys: Mapping[str, Any]) -> bool:
    """Whether it has PyTorch's slope, which is ours but not ONNX's default."""
    return (
        math.isclose(keys.get("alpha", 0.2), 1 / 6, rel_tol=1e-6) and keys.get("beta", 0.5) == 0.5
    )
