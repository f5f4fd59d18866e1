"""The part of a graph that no input reaches, computed once by the NumPy back end."""

from collections.abc import Mapping

from nntrain.backends import allocate, view
from nntrain.backends.numpy.evaluation import evaluate
from nntrain.graph import Array, Constant, Input, Node, Value, View, Weight

_ONE_SAMPLE = range(1)


class Constants:
    """A per-sample constant, such as a first state of zeros, is held for one sample."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self._weights = weights
        self._memory: dict[Value, Array] = {}

    def __contains__(self, value: Value) -> bool:
        return value.base in self._memory

    def __getitem__(self, value: Value) -> Array:
        return view(self._memory[value.base], value.spec, 0, _ONE_SAMPLE)

    def compute(self, node: Node) -> bool:
        """Take in the node's results, if they are constant."""
        op = node.op
        if isinstance(op, Input) or not all(x in self for x in node.inputs):
            return False
        if isinstance(op, Weight | Constant):
            (y,) = node.outputs
            self._memory[y] = allocate(y.spec.nbytes)
            self[y][...] = self._weights[op.name] if isinstance(op, Weight) else op.array
        elif not isinstance(op, View):
            evaluate(node, self._memory, _ONE_SAMPLE)
        return True
