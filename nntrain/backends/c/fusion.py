"""Fusing element-wise ops with one another, with a product before them or a reduction after them.

Nodes join a group until something outside it reads one of its values. The group then runs where its
last node stood, and only the values that others read go to memory.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nntrain.backends.c.formula import Formula, cost_of, has_type, is_elementwise, is_number
from nntrain.backends.c.products import is_product
from nntrain.compiler import Graph
from nntrain.graph import Extreme, Node, Op, Pad, Partition, Shape, Spec, Sum, Value, building
from nntrain.ops.routing import Concat

_MAX_COST = 160
"""The instructions of a formula. Longer ones run out of registers, and are slow to compile."""
_MAX_EPILOGUE = 14
"""The same after a product, where each register of the block gets a copy of the formula."""


class Sink(NamedTuple):
    """How values of a formula become one result of a fused op."""

    spec: Spec
    op: Op | None = None
    """A reduction, a padding or a concatenation; without one, the value is stored as it is."""
    values: int = 1


@dataclass(frozen=True)
class Fused(Op):
    shape: Shape
    formula: Formula
    sinks: tuple[Sink, ...]
    product: Op | None = None
    """If there is one, it takes the first two inputs, and gives the formula's first argument."""

    def results(self, *_: Spec) -> tuple[Spec, ...]:
        return tuple(sink.spec for sink in self.sinks)

    def flops(self, *inputs: Spec) -> int:
        return self.product.flops(*inputs[:2]) if self.product else 0

    @property
    def merge(self) -> np.ufunc:
        return next((sink.op.merge for sink in self.sinks if _reduces(sink.op) and sink.op), np.add)

    def partition(self, *inputs: Spec) -> Partition | None:
        own = self.product and self.product.partition(*inputs[:2])
        if not own or any(
            sink.spec.shape[own.output] != self.shape[own.output] for sink in self.sinks
        ):
            return None
        axes = (own.output - len(self.shape) + x.ndim for x in inputs[2:])
        others = (n if n >= 0 and x.shape[n] > 1 else None for x, n in zip(inputs[2:], axes))
        return Partition((*own.inputs, *others), own.output)


def _reduces(op: Op | None) -> bool:
    return isinstance(op, Sum | Extreme)


def _is_sink(node: Node) -> bool:
    is_even = (
        isinstance(node.op, Concat)
        and len({x.shape for x in node.inputs}) == 1
        and len(node.inputs) <= 8
    )
    fits = is_even or isinstance(node.op, Sum | Extreme | Pad)
    return fits and all(has_type(x.dtype) and x.dtype == node.outputs[0].dtype for x in node.inputs)


@dataclass(eq=False)
class _Group:
    shape: Shape
    backward: bool
    nodes: list[Node]
    product: Node | None = None
    reduction: Op | None = None
    cost: int = 0
    is_open: bool = True
    reads: set[Value] = field(default_factory=set)

    def fits(self, other: "_Group") -> bool:
        if (self.shape, self.backward) != (other.shape, other.backward):
            return False
        if self.product and other.product:
            return False
        if self.product or other.product:
            return (
                not (self.reduction or other.reduction) and self.cost + other.cost <= _MAX_EPILOGUE
            )
        alike = not (self.reduction and other.reduction) or self.reduction == other.reduction
        return alike and self.cost + other.cost <= _MAX_COST


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.roots = graph, {y.base for y in graph.roots}
        self.readers: dict[Value, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for x in node.inputs if node.computes else ():
                self.readers[x.base].append(node)
        self.groups: dict[Node, _Group] = {}
        self.new: dict[Value, Value] = {}
        recent: _Group | None = None
        for node in graph.nodes:
            if node.computes:
                recent = self.place(node, recent)

    def alone(self, node: Node) -> _Group | None:
        """A group of this one node, if it can be in one."""
        (y, *_), backward = node.outputs, node.site.backward
        if is_product(node.op):
            return _Group(y.shape, backward, [node], node, is_open=not node.sums)
        reads = {x for x in node.inputs if x.spec.size == node.inputs[0].spec.size > 1}
        if _is_sink(node):
            reduction = node.op if _reduces(node.op) else None
            return _Group(node.inputs[0].shape, backward, [node], None, reduction, 1, reads=reads)
        if not is_elementwise(node):
            return None
        # What only a reduction reads belongs with that, not in the epilogue of a product.
        (only, *others), reduction = self.readers[y] or [node], None
        if not others and _reduces(only.op) and only.inputs[0] is y and y not in self.roots:
            reduction = only.op
        return _Group(y.shape, backward, [node], None, reduction, cost_of(node.op), reads=reads)

    def place(self, node: Node, recent: _Group | None) -> _Group | None:
        group = self.alone(node)
        makers = [(x, maker) for x in node.inputs if (maker := self.groups.get(x.base.node))]
        for x, maker in makers:
            in_register = x is x.base and not _is_sink(x.node)
            if not (group and in_register) or group.product:
                maker.is_open = False
        if node.op.overwrites:  # Nothing that reads an array may move past a change to it.
            for each in self.groups.values():
                each.is_open = False
        if group is None:
            return None
        self.groups[node] = group
        for maker in dict.fromkeys(maker for _, maker in reversed(makers)):
            self.join(group, maker)
            maker.is_open = False
        # Two passes over the same array become one.
        if recent and not (recent.product or group.product) and recent.reads & group.reads:
            self.join(group, recent)
        return group

    def join(self, group: _Group, other: _Group) -> None:
        if other.is_open and group.fits(other):
            group.nodes, other.is_open = other.nodes + group.nodes, False
            group.product = group.product or other.product
            group.reduction = group.reduction or other.reduction
            group.cost += other.cost
            group.reads |= other.reads
            self.groups.update(dict.fromkeys(other.nodes, group))

    def rewritten(self) -> Graph:
        for node in self.graph.nodes:
            group = self.groups.get(node)
            if group and node is group.nodes[-1]:
                self.emit(group)
            elif node.computes and not group:
                self.clone(node)
        return self.graph.mapped({y: self.value(y) for y in self.graph.roots})

    def clone(self, node: Node) -> None:
        inputs = tuple(map(self.value, node.inputs))
        with building(node.site):
            self.new.update(zip(node.outputs, node.clone(inputs)))

    def value(self, x: Value) -> Value:
        """Leaves and views are copied when they are first needed."""
        if x not in self.new:
            self.clone(x.node)
        return self.new[x]

    def emit(self, group: _Group) -> None:
        members, product = set(group.nodes), group.product
        nodes = sorted(members - {product}, key=lambda node: node.serial)
        steps = [node for node in nodes if not _is_sink(node)]
        made = [node.outputs[0] for node in (*filter(None, [product]), *nodes)]
        kept = [y for y in made if y in self.roots or not members.issuperset(self.readers[y])]
        # The first result may overwrite an input, and holds a product's totals between its chunks.
        kept.sort(key=lambda y: (_reduces(y.node.op), y.dtype.kind != "f", _is_sink(y.node)))
        if product and (kept[0].dtype != made[0].dtype or isinstance(kept[0].node.op, Concat)):
            kept.insert(0, made[0])
            kept = list(dict.fromkeys(kept))
        sinks = [
            Sink(y.spec, y.node.op, len(y.node.inputs)) if _is_sink(y.node) else Sink(y.spec)
            for y in kept
        ]
        results = [x for y in kept for x in (y.node.inputs if _is_sink(y.node) else [y])]
        read = dict.fromkeys(x for node in nodes for x in node.inputs if x.node not in members)
        # Only by its inputs can the compiler tell that a reduction goes over the samples.
        loads = [x for x in read if not is_number(x) or (group.reduction and x.spec.per_sample)]
        formula = Formula.of([*made[: bool(product)], *loads], steps, results)
        op = Fused(group.shape, formula, tuple(sinks), product.op if product else None)
        inputs: Sequence[Value] = [
            self.value(x) for x in (*(product.inputs if product else ()), *loads)
        ]
        with building((product or group.nodes[-1]).site):
            self.new.update(zip(kept, op.apply(*inputs)))


def fuse(graph: Graph) -> Graph:
    return _Fuser(graph).rewritten()
