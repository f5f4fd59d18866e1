"""Entries that the formats' tables of operators have in common."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from nntrain.interop.importing import folding, ops
from nntrain.interop.importing.builder import Builder
from nntrain.interop.importing.errors import UnsupportedError
from nntrain.interop.importing.node import Converter, ForeignNode, enum_name
from nntrain.interop.importing.tensors import Const, Operand, Tensor

Y = TypeVar("Y", Tensor, Operand)


def apply(function: Callable[..., Tensor], *arguments: object) -> Converter[ForeignNode]:
    """Make the converter of an operator that has one input and no attributes."""
    return lambda b, node: function(b, node.x, *arguments)


def _comparison(relation: str) -> Converter[ForeignNode]:
    return lambda b, node: ops.compare(b, relation, *map(frozen, node.operands))


def _arithmetic(kind: str) -> Converter[ForeignNode]:
    return lambda b, node: folding.arithmetic(b, kind, node.operands)


def frozen(x: Operand) -> Operand:
    """Drop the key of a constant, so that it neither trains nor is written back."""
    return Const(x.array) if isinstance(x, Const) else x


def cast(b: Builder, x: Tensor, old: np.dtype[Any], new: np.dtype[Any]) -> Tensor:
    """Layers hold all types as floats, so a cast only makes truth values or drops fractions."""
    if new.kind == "b" and old.kind != "b":
        return ops.compare(b, "not_equal", x, Const(np.zeros((), np.float32)))
    return ops.unary(b, x, "round", mode="trunc") if old.kind == "f" != new.kind else x


def power(b: Builder, x: Operand, exponents: Operand) -> Tensor:
    if isinstance(x, Tensor) and isinstance(exponents, Const) and exponents.array.size == 1:
        return ops.power(b, x, exponents.array.item())
    return ops.elementwise(b, "pow", [frozen(x), frozen(exponents)])


def fused_activation(b: Builder, y: Y, names: Mapping[int, str], number: int) -> Y:
    """Apply the activation that a node has fused into it. `names` is the format's enumeration."""
    name = enum_name(names, number, "activation")
    if isinstance(y, Tensor):
        return ops.activation(b, y, name)
    if name != "none":
        raise UnsupportedError("an activation of a constant")
    return y


_UNARY = ("abs", "cos", "erf", "exp", "log", "negative", "sin", "sqrt", "tan")
_ACTIVATIONS = (
    *("relu", "relu6", "elu", "gelu", "swish", "mish", "hard_swish", "softplus"),
    *("sigmoid", "hard_sigmoid", "tanh", "log_softmax"),
)
_RELATIONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")

COMMON: dict[str, Converter[ForeignNode]] = {
    **{kind: apply(ops.unary, kind) for kind in _UNARY},
    **{name: apply(ops.activation, name) for name in _ACTIVATIONS},
    **{relation: _comparison(relation) for relation in _RELATIONS},
    **{kind: _arithmetic(kind) for kind in folding.ARITHMETIC},
    **{mode: apply(partial(ops.unary, mode=mode), "round") for mode in ("floor", "ceil")},
    "round": apply(ops.unary, "round"),
    "logical_and": _arithmetic("multiply"),
    "logical_or": _arithmetic("maximum"),
    "logical_not": apply(ops.rescale, -1, 1),
    "identity": lambda b, node: node.x,
    "reciprocal": apply(ops.power, -1),
    "rsqrt": apply(ops.power, -0.5),
    "square": apply(ops.power, 2),
    "squared_difference": lambda b, node: ops.power(
        b, ops.arithmetic(b, "subtract", *node.operands), 2
    ),
}
"""The operators without attributes, which mean the same in every format."""


def common(*same: str, **renamed: str) -> dict[str, Converter[ForeignNode]]:
    """Select from `COMMON` for a format's table.

    The names in `same` differ from ours only in case and underscores, as `LessEqual` does.
    `renamed` maps the format's other names to ours.
    """
    plain = {name.replace("_", ""): name for name in COMMON}
    ours = {name: plain[name.lower().replace("_", "")] for name in same} | renamed
    return {name: COMMON[our_name] for name, our_name in ours.items()}
