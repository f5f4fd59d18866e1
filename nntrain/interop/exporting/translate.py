"""From ops to operators. An op that has no rule, or whose rule declines, is decomposed."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from nntrain.graph import BATCH, Array, Node, Op, Shape, Value, ancestors, building
from nntrain.graph.spec import broadcast
from nntrain.interop.constants import Constants
from nntrain.interop.exporting.activations import find_activation
from nntrain.interop.exporting.layout import Builder, Frame, TensorView, framed, sizes
from nntrain.interop.exporting.operators import Tensor
from nntrain.ops.window import CHANNELS_LAST

Operand = TensorView | Array
Result = TensorView | Value | Sequence[TensorView | Value] | None
"""Each result of an op, as a tensor view or in terms of other ops. None if the rule declines."""

Rule = TypeVar("Rule", bound=Callable[..., Result])
_RULES: dict[type[Op], Callable[..., Result]] = {}


def rule(*ops: type[Op]) -> Callable[[Rule], Rule]:
    """Register a function of `(translator, op, first result, *inputs)` for these ops."""

    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(ops, function))
        return function

    return register


class Translator(Builder):
    """It also writes operators that nothing will read, such as the parts of an activation."""

    def __init__(
        self,
        weights: Mapping[str, Array],
        kinds: Collection[str],
        channels_last: bool,
        integer: np.dtype[Any],
    ) -> None:
        super().__init__(integer)
        self.kinds, self.constants = kinds, Constants(weights)
        self.images: Frame = CHANNELS_LAST if channels_last else (0, 1, 2, 3)
        """The frame of convolution and pooling."""
        self.values: dict[Value, TensorView] = {}
        self._done: set[Value] = set()
        self._exact: dict[Tensor, Tensor] = {}
        """For the floats that were cast from whole numbers: those."""

    def translate(self, values: Iterable[Value]) -> None:
        for node in self._new_nodes(values):
            if node.outputs[0] not in self.values and not self.constants.compute(node):
                self.layer = node.site.layer
                with building(node.site):
                    self._keep(node, self._result(node))

    def _new_nodes(self, values: Iterable[Value]) -> list[Node]:
        nodes = ancestors(values, self._done)
        self._done.update(y for node in nodes for y in node.outputs)
        return nodes

    def _result(self, node: Node) -> Result:
        op, y = node.op, node.outputs[0]
        if found := find_activation(y, self.kinds):
            return self.elementwise(found[0], self.view_of(found[1]))
        if type(op) in _RULES and (result := _RULES[type(op)](self, op, y, *node.inputs)):
            return result
        if decomposed := op.decompose(*node.inputs):
            return decomposed
        # It is refused later, unless nothing reads it.
        inputs = [self.values[x].tensor for x in node.inputs if x in self.values]
        return [
            TensorView.of(
                self.emit(type(op).__name__, inputs, y.shape, y.dtype), y.shape, range(y.ndim)
            )
            for y in node.outputs
        ]

    def _keep(self, node: Node, result: Result) -> None:
        for y, each in zip(node.outputs, result if isinstance(result, Sequence) else [result]):
            if isinstance(each, Value):
                self.translate([each])
            if each:
                self.values[y] = self.view_of(each) if isinstance(each, Value) else each

    def operand(self, x: Value) -> Operand:
        return self.constants[x] if x in self.constants else self.values[x]

    def view_of(self, x: Value) -> TensorView:
        """Even a constant. One that every sample has takes its batch size from an input."""
        if x not in self.values:
            view = TensorView.of(
                Tensor.of(self.constants[x]), self.constants[x].shape, range(x.ndim)
            )
            self.values[x] = self.for_each_sample(view) if x.spec.per_sample else view
        return self.values[x]

    def for_each_sample(self, x: TensorView) -> TensorView:
        first = next(iter(self.values.values())).tensor
        row = self.reshape(first, (BATCH, abs(math.prod(first.shape))))
        cell = self.emit("slice", [row], (BATCH, 1), axes=(1,), taken=range(1))
        cells = TensorView.of(cell, (BATCH,) + (1,) * (len(x.shape) - 1), [0])
        cells = self.cast(cells, x.tensor.dtype)
        zeros = self.elementwise("multiply", cells, np.zeros((), x.tensor.dtype))
        return self.elementwise("add", zeros, x)

    def cast(self, x: TensorView, dtype: np.dtype[Any]) -> TensorView:
        for known in (x.tensor, self._exact.get(x.tensor)):
            if known and known.dtype == self.file_type(dtype):
                return replace(x, tensor=known)
        y = self.emit("cast", [x.tensor], x.tensor.shape, dtype)
        if x.tensor.dtype.kind == "i" and y.dtype.kind == "f":
            self._exact[y] = x.tensor
        return replace(x, tensor=y)

    def elementwise(
        self, kind: str, *operands: Operand, dtype: Any = None, **fields: Any
    ) -> TensorView:
        shape = broadcast(*(x.shape for x in operands))
        if kind in ("add", "multiply") and not isinstance(operands[0], TensorView):
            operands = operands[::-1]
        views = [x for x in operands if isinstance(x, TensorView)]
        lead = max(views, key=lambda x: (BATCH in x.shape, abs(math.prod(x.shape))))
        if all(x.shape == shape and x.lies_like(lead) for x in views):
            # Where all lie alike, the order does not matter.
            physical = lead.tensor.shape
            inputs = [
                self.reshape(x.tensor, physical)
                if isinstance(x, TensorView)
                else Tensor.of(lead.arranged(x))
                for x in operands
            ]
            return replace(lead, tensor=self.emit(kind, inputs, physical, dtype, **fields))
        needed = [axis for axis, size in enumerate(shape) if size != 1]
        frame = self.settled(_raised(lead, len(shape))).frame(needed)
        inputs = [self.in_frame(x, len(shape), frame) for x in operands]
        return self.make(kind, inputs, shape, frame, dtype, **fields)

    def in_frame(self, x: Operand, rank: int, frame: Frame) -> Tensor:
        if isinstance(x, TensorView):
            return self.fetch(_raised(x, rank), frame)
        return Tensor.of(framed(x, rank, frame))

    def along(self, x: Value, axes: Collection[int]) -> tuple[Tensor, Frame]:
        """The value as it lies, in a frame that has these axes."""
        view = self.settled(self.view_of(x))
        frame = view.frame(axes)
        return self.fetch(view, frame), frame

    def innermost(self, x: Value, axes: Sequence[int]) -> tuple[Tensor, Frame]:
        """The value in a frame that ends in these axes."""
        view = self.settled(self.view_of(x))
        frame = (*(axis for axis in view.frame(axes) if axis not in axes), *axes)
        return self.fetch(view, frame), frame

    def make(
        self,
        kind: str,
        inputs: Sequence[Tensor],
        shape: Shape,
        frame: Frame,
        dtype: Any = None,
        **fields: Any,
    ) -> TensorView:
        """Write an operator whose result is a value of this shape, in this frame."""
        return TensorView.of(
            self.emit(kind, inputs, sizes(shape, frame), dtype, **fields), shape, frame
        )


def _raised(x: TensorView, rank: int) -> TensorView:
    return x.reshaped((1,) * (rank - len(x.shape)) + x.shape)
