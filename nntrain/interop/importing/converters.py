"""Entries that the formats' tables of operators have in common."""

from collections.abc import Callable, Mapping

from nntrain.interop.importing import folding, ops
from nntrain.interop.importing.builder import Builder
from nntrain.interop.importing.errors import UnsupportedError
from nntrain.interop.importing.node import Converter, ForeignNode, enum_name
from nntrain.interop.importing.tensors import Const, Operand, Tensor

RELATIONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


def apply(function: Callable[..., Tensor], *arguments: object) -> Converter[ForeignNode]:
    """Make the converter of an operator that has one input and no attributes."""
    return lambda b, node: function(b, node.x, *arguments)


def activation(name: str) -> Converter[ForeignNode]:
    return apply(ops.activation, name)


def unary(kind: str) -> Converter[ForeignNode]:
    return apply(ops.unary, kind)


def arithmetic(kind: str) -> Converter[ForeignNode]:
    return lambda b, node: folding.arithmetic(b, kind, node.operands)


def comparison(relation: str) -> Converter[ForeignNode]:
    """Make the converter of a comparison. Its constants have no gradient, so they do not train."""
    return lambda b, node: ops.compare(b, relation, *map(frozen, node.operands))


def frozen(x: Operand) -> Operand:
    """Drop the key of a constant, so that it neither trains nor is written back."""
    return Const(x.array) if isinstance(x, Const) else x


def identity(b: Builder, node: ForeignNode) -> Tensor:
    return node.x


def squared_difference(b: Builder, node: ForeignNode) -> Tensor:
    return ops.power(b, ops.arithmetic(b, "subtract", *node.operands), 2)


def fused_activation(b: Builder, y: Operand, names: Mapping[int, str], number: int) -> Operand:
    """Apply the activation that a node has fused into it. `names` is the format's enumeration."""
    name = enum_name(names, number, "activation")
    if isinstance(y, Tensor):
        return ops.activation(b, y, name)
    if name != "none":
        raise UnsupportedError("an activation of a constant")
    return y
