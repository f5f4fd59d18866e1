"""A Bolt operator as the table of operators reads it."""

from collections.abc import Sequence
from functools import cached_property

from nntrain.graph import Array
from nntrain.interop.bolt.graph import WEIGHT, Graph, Piece
from nntrain.interop.bolt.schema import PARAMETERS
from nntrain.interop.importing import Const, Operand
from nntrain.interop.importing.node import ForeignNode


class BoltNode(ForeignNode):
    """The operator at `index`. Its weights are not inputs: they lie in two flat blobs."""

    def __init__(self, graph: Graph, index: int, inputs: Sequence[Operand]) -> None:
        self.graph, self.index, self.op = graph, index, graph.file.operators[index]
        attributes = vars(self.op.parameters) if self.op.kind in PARAMETERS else {}
        super().__init__(self.op.kind, inputs, self.op.outputs, attributes)

    @cached_property
    def blobs(self) -> tuple[Array, Array]:
        return self.graph.arrays(self.op)

    def optional_weights(
        self, blob: int, span: slice = slice(None), order: int = 0
    ) -> Const | None:
        """Return a span of a blob. `order` is its position among the spans of that blob."""
        values = self.blobs[blob][span]
        return Const(values, Piece(self.op.name, blob, order)) if values.size else None

    def weights(self, blob: int, span: slice = slice(None), order: int = 0) -> Const:
        if (weights := self.optional_weights(blob, span, order)) is None:
            raise ValueError("it has too few weights")
        return weights

    def kernel(self, *shape: int, span: slice = slice(None), order: int = 0) -> Const:
        """Return a matrix or filters. They are written back flat, so a new head may resize them."""
        weights = self.weights(WEIGHT, span, order)
        return Const(weights.array.reshape(shape), weights.key)

    def absorb(self, index: int) -> "BoltNode":
        """Import a later operator as part of this one. In its own turn, it passes its input on."""
        self.graph.absorbed.add(index)
        return BoltNode(self.graph, index, ())
